"""Multi-head attention."""

from __future__ import annotations

import math

from numpy.typing import DTypeLike

from gradsmith import _core as gs
from gradsmith.nn import functional as F
from gradsmith.nn import init
from gradsmith.nn._construction import new_parameter
from gradsmith.nn._linear import Linear
from gradsmith.nn._module import Module
from runtime.devices import DeviceLike
from runtime.tensor import Tensor


def _additive(name: str, mask: Tensor, dtype: DTypeLike, *shapes: tuple[int, ...]) -> Tensor:
    """A mask as a term of the scores. In a boolean one, True forbids."""
    if tuple(mask.shape) not in shapes:
        expected = " or ".join(map(str, shapes))
        raise RuntimeError(f"{name} has shape {tuple(mask.shape)}, but should be {expected}")
    if mask.dtype == gs.bool:
        return gs.zeros(tuple(mask.shape), dtype=dtype).masked_fill(mask, -math.inf)
    if not mask.is_floating_point():
        raise TypeError(f"{name} must be boolean or floating, not {mask.dtype}")
    return mask.to(dtype)


class MultiheadAttention(Module):
    """Attention in `num_heads` subspaces of width `embed_dim // num_heads` (Vaswani et al., 2017)."""

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: DeviceLike = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__()
        if embed_dim <= 0 or num_heads <= 0 or embed_dim % num_heads:
            raise ValueError(f"{embed_dim=} must be positive and divisible by {num_heads=}")
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.kdim = embed_dim if kdim is None else kdim
        self.vdim = embed_dim if vdim is None else vdim
        self.dropout, self.batch_first, self.add_zero_attn = dropout, batch_first, add_zero_attn
        stacked = self.kdim == self.vdim == embed_dim
        for name, shape, wanted in [
            ("in_proj_weight", (3 * embed_dim, embed_dim), stacked),
            ("q_proj_weight", (embed_dim, embed_dim), not stacked),
            ("k_proj_weight", (embed_dim, self.kdim), not stacked),
            ("v_proj_weight", (embed_dim, self.vdim), not stacked),
            ("in_proj_bias", (3 * embed_dim,), bias),
            ("bias_k", (1, 1, embed_dim), add_bias_kv),
            ("bias_v", (1, 1, embed_dim), add_bias_kv),
        ]:
            self.register_parameter(name, new_parameter(shape, device, dtype, wanted))
        self.out_proj = Linear(embed_dim, embed_dim, bias, device, dtype)
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        for name, parameter in self.named_parameters():
            if name.endswith("proj_weight"):
                init.xavier_uniform_(parameter)
            elif name in ("bias_k", "bias_v"):
                init.xavier_normal_(parameter)
            elif name.endswith("bias"):
                init.zeros_(parameter)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """Returns the output, and the attention weights if they are needed.

        `is_causal` is a promise that `attn_mask` is the causal mask.
        """
        self._check(query, key, value)
        if is_causal and attn_mask is None:
            raise RuntimeError(
                "is_causal is a hint about attn_mask, which is missing: "
                "make one with Transformer.generate_square_subsequent_mask"
            )
        batched = query.dim() == 3
        q, k, v = (self._batch_first(x) for x in self._project(query, key, value))
        mask = self._mask(attn_mask, key_padding_mask, q, k.shape[1], batched)
        k, v, mask = self._add_extra_keys(k, v, mask)
        q, k, v = (
            x.unflatten(2, (self.num_heads, self.head_dim)).transpose(1, 2) for x in (q, k, v)
        )
        dropout, weights = self.dropout if self.training else 0.0, None
        if need_weights:
            scores = (q / math.sqrt(self.head_dim)) @ k.transpose(2, 3)
            weights = F.dropout((scores if mask is None else scores + mask).softmax(-1), dropout)
            mixed = weights @ v
            weights = weights.mean(1) if average_attn_weights else weights
            weights = weights if batched else weights.squeeze(0)
        elif is_causal and key_padding_mask is None:
            mixed = F.scaled_dot_product_attention(q, k, v, None, dropout, is_causal=True)
        else:
            mixed = F.scaled_dot_product_attention(q, k, v, mask, dropout)
        # (batch, heads, time, width) goes back to the caller's order of axes.
        mixed = mixed.permute(0, 2, 1, 3) if self.batch_first else mixed.permute(2, 0, 1, 3)
        output = F.linear(mixed.flatten(2), self.out_proj.weight, self.out_proj.bias)
        return output if batched else output.squeeze(0 if self.batch_first else 1), weights

    def _check(self, query: Tensor, key: Tensor, value: Tensor) -> None:
        batch_axis = 0 if self.batch_first else 1
        if not (
            query.dim() == key.dim() == value.dim() in (2, 3)
            and key.shape[:-1] == value.shape[:-1]
            and (query.dim() == 2 or query.shape[batch_axis] == key.shape[batch_axis])
            and (query.shape[-1], key.shape[-1], value.shape[-1])
            == (self.embed_dim, self.kdim, self.vdim)
        ):
            raise RuntimeError(
                f"query {tuple(query.shape)}, key {tuple(key.shape)} and value "
                f"{tuple(value.shape)} do not fit attention with embed_dim={self.embed_dim}, "
                f"kdim={self.kdim}, vdim={self.vdim} and batch_first={self.batch_first}"
            )

    def _project(self, query: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, ...]:
        weight, bias = self.in_proj_weight, self.in_proj_bias
        if weight is None:
            weights = (self.q_proj_weight, self.k_proj_weight, self.v_proj_weight)
        elif query is key is value:
            return tuple(F.linear(query, weight, bias).chunk(3, -1))
        else:
            weights = weight.chunk(3)
        biases = (None,) * 3 if bias is None else bias.chunk(3)
        return tuple(map(F.linear, (query, key, value), weights, biases))

    def _batch_first(self, x: Tensor) -> Tensor:
        if x.dim() == 2:
            return x.unsqueeze(0)
        return x if self.batch_first else x.transpose(0, 1)

    def _mask(
        self, pairs: Tensor | None, padding: Tensor | None, q: Tensor, keys: int, batched: bool
    ) -> Tensor | None:
        """Both masks as one term that broadcasts to (batch, heads, queries, keys)."""
        batch, queries, _ = q.shape
        if pairs is not None:
            per_head = (batch * self.num_heads, queries, keys)
            pairs = _additive("attn_mask", pairs, q.dtype, (queries, keys), per_head)
            if pairs.dim() == 3:
                pairs = pairs.reshape(batch, self.num_heads, queries, keys)
        if padding is None:
            return pairs
        shape = (batch, keys) if batched else (keys,)
        padding = _additive("key_padding_mask", padding, q.dtype, shape).reshape(batch, 1, 1, keys)
        return padding if pairs is None else pairs + padding

    def _add_extra_keys(
        self, k: Tensor, v: Tensor, mask: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        extra = [] if self.bias_k is None else [(self.bias_k, self.bias_v)]
        if self.add_zero_attn:
            extra.append((gs.zeros(1, 1, self.embed_dim, dtype=k.dtype),) * 2)
        for key, value in extra:
            k = gs.cat([k, key.expand(k.shape[0], 1, -1)], 1)
            v = gs.cat([v, value.expand(v.shape[0], 1, -1)], 1)
            mask = None if mask is None else F.pad(mask, (0, 1))
        return k, v, mask
