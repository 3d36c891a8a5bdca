"""Scaled dot-product attention, a block of queries at a time.

Query, key and value share their leading axes, of which there is at least one. A block's scores stay
in the cache, and under a causal mask it never visits the keys that lie ahead of all its queries.
"""

import functools
import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from runtime.kernels import buffers, layouts, threads

_QUERIES_PER_BLOCK = 64
_BLOCK_BYTES = 1 << 19
_SHARE = 1 << 17  # Weights, for each thread at the least.

Index = tuple[Any, ...]


class Block(NamedTuple):
    queries: Index
    keys: Index
    shape: tuple[int, ...]  # Of its weights: (..., keys, queries).
    place: slice  # Of its weights, among those of all blocks.


@np.errstate(all="ignore")
def attention(
    query: np.ndarray,
    key: np.ndarray,
    value: np.ndarray,
    mask: np.ndarray | None,
    causal: bool,
    scale: float,
) -> tuple[np.ndarray, np.ndarray]:
    """The result, and for `attention_backward` the blocks' weights in one row or an empty array.

    The weights are kept only while they are no larger than the other arrays that backward needs,
    so memory grows linearly with the length of the sequence.
    """
    result = layouts.empty_like(query, shape=(*query.shape[:-1], value.shape[-1]))
    if key.shape[-2] == 0:
        result.fill(0)
    groups, needed = _groups(query, key, causal)
    keep = needed <= query.size + key.size + value.size
    kept = buffers.empty((needed if keep else 0,), query.dtype)
    bias = _bias(mask, query, key)

    def attend(group: list[Block]) -> None:
        for queries, keys, shape, place in group:
            weights = kept[place].reshape(shape) if keep else buffers.empty(shape, query.dtype)
            _weights(query, key, bias, causal, scale, queries, keys, weights)
            np.matmul(weights.swapaxes(-1, -2), value[keys], result[queries])

    threads.each(attend, groups, threads.count(needed // _SHARE))
    return result, kept


@np.errstate(all="ignore")
def attention_backward(
    grad: np.ndarray,
    query: np.ndarray,
    key: np.ndarray,
    value: np.ndarray,
    mask: np.ndarray | None,
    kept: np.ndarray,
    causal: bool,
    scale: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The gradients of query, key and value."""
    if 0 in grad.strides:  # BLAS cannot read a broadcast operand.
        grad = buffers.copy(grad)
    groups, needed = _groups(query, key, causal)
    # The last block of queries comes first. Where it sees every key, it starts the sums.
    is_covered = needed and (not causal or query.shape[-2] >= key.shape[-2])
    make = layouts.empty_like if is_covered else layouts.zeros_like
    grad_query, grad_key, grad_value = make(query), make(key), make(value)
    bias = None if kept.size else _bias(mask, query, key)

    def attend(group: list[Block]) -> None:
        for at, (queries, keys, shape, place) in enumerate(reversed(group)):
            weights = kept[place].reshape(shape) if kept.size else buffers.empty(shape, query.dtype)
            if not kept.size:
                _weights(query, key, bias, causal, scale, queries, keys, weights)
            into = _add_product if at else np.matmul
            into(weights, grad[queries], grad_value[keys])
            scores = buffers.empty(shape, query.dtype)
            np.matmul(value[keys], _columns(grad[queries], scale), scores)
            scores -= np.einsum("...kq,...kq->...q", scores, weights)[..., None, :]
            scores *= weights
            np.matmul(scores.swapaxes(-1, -2), key[keys], grad_query[queries])
            into(scores, query[queries], grad_key[keys])

    threads.each(attend, groups, threads.count(needed // _SHARE))
    return grad_query, grad_key, grad_value


@np.errstate(all="ignore")
def attention_weights(
    query: np.ndarray, key: np.ndarray, mask: np.ndarray | None, causal: bool, scale: float
) -> np.ndarray:
    """The whole matrix of weights, with a row for each query."""
    result = buffers.zeros((*query.shape[:-1], key.shape[-2]), query.dtype)
    bias = _bias(mask, query, key)
    for queries, keys, shape, _ in itertools.chain(*_groups(query, key, causal)[0]):
        weights = buffers.empty(shape, query.dtype)
        _weights(query, key, bias, causal, scale, queries, keys, weights)
        result[(*queries[:-1], keys[-2])] = weights.swapaxes(-1, -2)
    return result


def _groups(query: np.ndarray, key: np.ndarray, causal: bool) -> tuple[list[list[Block]], int]:
    """The blocks of each group of samples, and how many weights there are in all."""
    batch, *heads, length, _ = query.shape
    if not (length and key.shape[-2]):
        return [], 0
    widest = math.prod(heads) * key.shape[-2] * min(length, _QUERIES_PER_BLOCK) * query.itemsize
    step = max(1, _BLOCK_BYTES // max(1, widest))
    groups: list[list[Block]] = []
    count = 0
    for start in range(0, batch, step):
        samples = slice(start, start + step)
        groups.append([])
        for first in range(0, length, _QUERIES_PER_BLOCK):
            last = min(first + _QUERIES_PER_BLOCK, length)
            seen = min(last, key.shape[-2]) if causal else key.shape[-2]
            shape = (min(step, batch - start), *heads, seen, last - first)
            queries, keys = (
                (samples, ..., slice(*ends), slice(None)) for ends in ((first, last), (seen,))
            )
            groups[-1].append(Block(queries, keys, shape, slice(count, count + math.prod(shape))))
            count += math.prod(shape)
    return groups, count


def _weights(
    query: np.ndarray,
    key: np.ndarray,
    bias: np.ndarray | None,
    causal: bool,
    scale: float,
    queries: Index,
    keys: Index,
    out: np.ndarray,
) -> np.ndarray:
    np.matmul(key[keys], _columns(query[queries], scale), out)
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


def _columns(rows: np.ndarray, scale: float) -> np.ndarray:
    """A scaled transpose. BLAS multiplies by a small dense one twice as fast as by a view."""
    return np.multiply(rows.mT, scale, buffers.empty(rows.mT.shape, rows.dtype))


def _bias(mask: np.ndarray | None, query: np.ndarray, key: np.ndarray) -> np.ndarray | None:
    """The mask as a term to add to the scores."""
    if mask is None:
        return None
    if mask.dtype == np.bool_:
        mask = np.array([-np.inf, 0], query.dtype).take(mask.view(np.uint8))
    return np.broadcast_to(mask, (*query.shape[:-1], key.shape[-2]))


@functools.cache
def _future(dtype: np.dtype) -> np.ndarray:
    """-inf where the key, by row, comes after the query, by column, and NaN elsewhere.

    `fmin` passes over NaN, so it hides even a score that is NaN, and leaves the others alone.
    """
    return np.where(np.tri(_QUERIES_PER_BLOCK, k=-1), -np.inf, np.nan).astype(dtype)


def _add_product(a: np.ndarray, b: np.ndarray, total: np.ndarray) -> None:
    total += np.matmul(a, b, layouts.empty_like(total))
