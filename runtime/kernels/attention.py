"""Scaled dot-product attention, a block of queries at a time.

Query, key and value share their leading axes, of which there is at least one. A block's scores stay
in the cache, and under a causal mask it never visits the keys that lie ahead of all its queries.
"""

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from runtime.kernels import buffers, layouts

_QUERIES_PER_BLOCK = 64
_BLOCK_BYTES = 1 << 19

Index = tuple[Any, ...]


@np.errstate(all="ignore")
def attention(
    query: Any, key: Any, value: Any, mask: Any, causal: bool, scale: float
) -> tuple[Any, Any]:
    """The result, and for `attention_backward` the blocks' weights in one row or an empty array.

    The weights are kept only while they are no larger than the other arrays that backward needs,
    so memory grows linearly with the length of the sequence.
    """
    result = layouts.empty_like(query, shape=(*query.shape[:-1], value.shape[-1]))
    if key.shape[-2] == 0:
        result.fill(0)
    blocks = list(_blocks(query, key, causal))
    needed = sum(math.prod(shape) for _, _, shape in blocks)
    keep = needed <= query.size + key.size + value.size
    kept = buffers.empty((needed if keep else 0,), query.dtype)
    bias, start = _bias(mask, query, key), 0
    for queries, keys, shape in blocks:
        size = math.prod(shape)
        weights = kept[start : start + size] if keep else buffers.empty((size,), query.dtype)
        weights = _weights(query, key, bias, causal, scale, queries, keys, weights.reshape(shape))
        np.matmul(weights.swapaxes(-1, -2), value[keys], result[queries])
        start += size
    return result, kept


@np.errstate(all="ignore")
def attention_backward(
    grad: Any, query: Any, key: Any, value: Any, mask: Any, kept: Any, causal: bool, scale: float
) -> tuple[Any, Any, Any]:
    """The gradients of query, key and value."""
    if 0 in grad.strides:  # BLAS cannot read a broadcast operand.
        grad = buffers.copy(grad)
    grad_key, grad_value = layouts.zeros_like(key), layouts.zeros_like(value)
    grad_query = (layouts.empty_like if key.shape[-2] else layouts.zeros_like)(query)
    bias, start = None if kept.size else _bias(mask, query, key), 0
    for queries, keys, shape in _blocks(query, key, causal):
        if kept.size:
            weights = kept[start : start + math.prod(shape)].reshape(shape)
            start += weights.size
        else:
            weights = buffers.empty(shape, query.dtype)
            _weights(query, key, bias, causal, scale, queries, keys, weights)
        _add_product(grad_value[keys], weights, grad[queries])
        scores = buffers.empty(shape, query.dtype)
        np.matmul(value[keys], grad[queries].swapaxes(-1, -2), scores)
        scores -= np.einsum("...kq,...kq->...q", scores, weights)[..., None, :]
        scores *= weights
        scores *= scale
        np.matmul(scores.swapaxes(-1, -2), key[keys], grad_query[queries])
        _add_product(grad_key[keys], scores, query[queries])
    return grad_query, grad_key, grad_value


@np.errstate(all="ignore")
def attention_weights(query: Any, key: Any, mask: Any, causal: bool, scale: float) -> Any:
    """The whole matrix of weights, with a row for each query."""
    result = buffers.zeros((*query.shape[:-1], key.shape[-2]), query.dtype)
    bias = _bias(mask, query, key)
    for queries, keys, shape in _blocks(query, key, causal):
        weights = buffers.empty(shape, query.dtype)
        _weights(query, key, bias, causal, scale, queries, keys, weights)
        result[(*queries[:-1], keys[-2])] = weights.swapaxes(-1, -2)
    return result


def _blocks(query: Any, key: Any, causal: bool) -> Iterator[tuple[Index, Index, tuple[int, ...]]]:
    """Each block's queries, its keys, and the shape of its weights: (..., keys, queries)."""
    batch, *heads, length, _ = query.shape
    if key.shape[-2] == 0:
        return
    for first in range(0, length, _QUERIES_PER_BLOCK):
        last = min(first + _QUERIES_PER_BLOCK, length)
        seen = min(last, key.shape[-2]) if causal else key.shape[-2]
        shape = (*heads, seen, last - first)
        step = max(1, _BLOCK_BYTES // max(1, math.prod(shape) * query.itemsize))
        for start in range(0, batch, step):
            samples = slice(start, start + step)
            yield (
                (samples, ..., slice(first, last), slice(None)),
                (samples, ..., slice(0, seen), slice(None)),
                (min(step, batch - start), *shape),
            )


def _weights(
    query: Any,
    key: Any,
    bias: Any,
    causal: bool,
    scale: float,
    queries: Index,
    keys: Index,
    out: Any,
) -> Any:
    np.matmul(key[keys], query[queries].swapaxes(-1, -2), out)
    out *= scale
    if bias is not None:
        out += bias[(*queries[:-1], keys[-2])].swapaxes(-1, -2)
    if causal:
        diagonal = out[..., queries[-2].start :, :]
        np.fmin(diagonal, _future(out.dtype)[: diagonal.shape[-2], : diagonal.shape[-1]], diagonal)
    # A query that may see no key has a peak of -inf, and must get zero weights rather than NaN.
    # Any other query's total is at least 1, so neither bound touches it.
    out -= np.maximum.reduce(out, -2, keepdims=True, initial=np.finfo(out.dtype).min)
    np.exp(out, out)
    out /= np.maximum(np.ones((1, out.shape[-2]), out.dtype) @ out, 1)
    return out


def _bias(mask: Any, query: Any, key: Any) -> Any:
    """The mask as a term to add to the scores."""
    if mask is None:
        return None
    if mask.dtype == np.bool_:
        mask = np.array([-np.inf, 0], query.dtype).take(mask.view(np.uint8))
    return np.broadcast_to(mask, (*query.shape[:-1], key.shape[-2]))


@functools.cache
def _future(dtype: Any) -> Any:
    """-inf where the key, by row, comes after the query, by column, and NaN elsewhere.

    `fmin` passes over NaN, so it hides even a score that is NaN, and leaves the others alone.
    """
    return np.where(np.tri(_QUERIES_PER_BLOCK, k=-1), -np.inf, np.nan).astype(dtype)


def _add_product(total: Any, a: Any, b: Any) -> None:
    total += np.matmul(a, b, layouts.empty_like(total))
