"""Scaled dot-product attention."""

import math

import numpy as np

from gradsmith.nn.functional._arguments import require_floating
from gradsmith.nn.functional._dropout import dropout
from runtime.operators.registry import ops
from runtime.tensor import Tensor


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """`softmax(scale * query @ key.mT + attn_mask) @ value`.

    A boolean mask is True where a query may see a key, and `is_causal` hides later keys. A query
    that sees no key gives zeros. With `enable_gqa`, groups of query heads share a key and a value.
    """
    _check(query, key, value, attn_mask)
    if enable_gqa:
        key, value = _repeat_heads(key, query), _repeat_heads(value, query)
    if scale is None:
        scale = 1 / math.sqrt(max(1, query.shape[-1]))
    operands = [query, key, value]
    try:
        batch = np.broadcast_shapes(*(t.shape[:-2] for t in operands))
        if attn_mask is not None:
            np.broadcast_to(
                np.broadcast_to(0, attn_mask.shape), (*batch, query.shape[-2], key.shape[-2])
            )
    except ValueError:
        raise RuntimeError(_mismatch("do not broadcast", query, key, value, attn_mask)) from None
    if attn_mask is not None and attn_mask.is_floating_point():
        attn_mask = attn_mask.to(query.dtype)
    leading = batch or (1,)
    query, key, value = (
        t if t.shape[:-2] == leading else t.expand(*leading, *t.shape[-2:]) for t in operands
    )
    if dropout_p:
        result = (
            dropout(ops._attention_weights(query, key, attn_mask, is_causal, scale), dropout_p)
            @ value
        )
    else:
        result = ops._attention(query, key, value, attn_mask, is_causal, scale)[0]
    return result if batch else result.squeeze(0)


def _check(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> None:
    name = "scaled_dot_product_attention"
    require_floating(query, name)
    if not query.dtype == key.dtype == value.dtype:
        raise RuntimeError(
            f"{name}: query, key and value must have the same dtype, "
            f"got {query.dtype}, {key.dtype} and {value.dtype}"
        )
    if mask is not None and mask.dtype.kind != "b" and not mask.is_floating_point():
        raise RuntimeError(f"{name}: attn_mask must be boolean or floating, got {mask.dtype}")
    if (
        min(query.ndim, key.ndim, value.ndim) < 2
        or query.shape[-1] != key.shape[-1]
        or key.shape[-2] != value.shape[-2]
    ):
        problem = "are not of the form (..., L, E), (..., S, E), (..., S, V)"
        raise RuntimeError(_mismatch(problem, query, key, value))


def _mismatch(problem: str, *tensors: Tensor | None) -> str:
    shapes = ", ".join(str(tuple(t.shape)) for t in tensors if t is not None)
    return f"scaled_dot_product_attention: the shapes {shapes} {problem}"


def _repeat_heads(shared: Tensor, query: Tensor) -> Tensor:
    if min(shared.ndim, query.ndim) < 3 or query.shape[-3] % shared.shape[-3]:
        problem = "must have heads on the third axis from the end, a multiple as many in the query"
        raise RuntimeError(_mismatch(problem, query, shared))
    *batch, heads, length, width = shared.shape
    copies = query.shape[-3] // heads
    return shared.unsqueeze(-3).expand(*batch, heads, copies, length, width).flatten(-4, -3)
