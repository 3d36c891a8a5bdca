"""Maximum and average pooling over the trailing axes, one position of the window at a time.

Each step is one call on strided views of the whole input, and results keep its layout. Padding is
never built. Max pooling records its `choice`, each window's winning position, as a small integer.
Positions count from the window's end, so that the first of several equal values has the largest.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from runtime.kernels import activations, layouts, windows

Sizes = tuple[int, ...]

_PART_BYTES = 1 << 20


def max_pool(
    x: np.ndarray, kernel: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes, ceil_mode: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The maxima and the choice. NaN wins, the last one if there are several."""
    size = x.shape[-len(kernel) :]
    output = _output_size(x, kernel, stride, padding, dilation, ceil_mode)
    shape = x.shape[: -len(kernel)] + output
    taps = windows.taps(size, output, kernel, stride, padding, dilation)[::-1]
    best = layouts.empty_like(x, shape=shape)
    choice = layouts.empty_like(best, counter_for(len(taps)))
    _by_planes(functools.partial(_choose, taps), len(kernel), x, best, choice)
    return best, choice


def _by_planes(work: Callable[..., None], rank: int, *arrays: np.ndarray) -> None:
    """Calls `work` on matching parts that stay in the cache, cut along an axis that is not pooled."""
    first = arrays[0]
    order = [axis for axis in layouts.axis_order(first) if first.shape[axis] > 1]
    if first.nbytes <= _PART_BYTES or not order or order[0] >= first.ndim - rank:
        return work(*arrays)
    axis, length = order[0], first.shape[order[0]]
    step = max(1, length * _PART_BYTES // first.nbytes)
    for start in range(0, length, step):  # The calls are too short for threads to gain.
        work(*[array[(*[slice(None)] * axis, slice(start, start + step))] for array in arrays])


def _choose(taps: Sequence[Any], x: np.ndarray, best: np.ndarray, choice: np.ndarray) -> None:
    if best[taps[0][0]].size < best.size:
        best.fill(-np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min)
    choice.fill(0)
    candidates, leads = layouts.empty_like(best), layouts.empty_like(best, np.bool_)
    ranks, counter = layouts.empty_like(choice), choice.dtype.type
    for rank, (into, covered) in enumerate(taps):
        if rank == 0:
            best[into] = x[covered]
            continue
        candidate, so_far, chosen = candidates[into], best[into], choice[into]
        candidate[...] = x[covered]  # Read twice below, and faster when dense.
        np.greater_equal(candidate, so_far, leads[into])
        np.maximum(so_far, candidate, out=so_far)
        np.multiply(leads[into].view(np.uint8), counter(rank), ranks[into])
        np.maximum(chosen, ranks[into], out=chosen)
    if best.size and np.isnan(best.max()):
        for rank, (into, covered) in reversed(list(enumerate(taps))):
            choice[into][np.isnan(x[covered])] = rank


def counter_for(positions: int) -> type[np.integer]:
    """The dtype of the choice among this many positions."""
    return np.uint8 if positions <= 256 else np.int16 if positions <= 1 << 15 else np.int64


def spread_chosen(
    values: np.ndarray,
    choice: np.ndarray,
    size: Sizes,
    kernel: Sizes,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
) -> np.ndarray:
    """Add each window's value at its chosen position: the gradient of `max_pool`."""
    output = choice.shape[-len(size) :]
    values = layouts.arranged_like(values, choice)
    disjoint = all(d * (k - 1) < s for k, s, d in zip(kernel, stride, dilation, strict=True))
    tiled = disjoint and kernel == stride and not any(padding)
    tiled = tiled and all(n == count * k for n, count, k in zip(size, output, kernel, strict=True))
    whole = layouts.empty_like(choice, values.dtype, choice.shape[: -len(size)] + size)
    taps = windows.taps(size, output, kernel, stride, padding, dilation)

    def spread(result: np.ndarray, values: np.ndarray, choice: np.ndarray) -> None:
        hits = layouts.empty_like(choice, np.bool_)
        shares = layouts.empty_like(choice, values.dtype)
        if not tiled:
            result.fill(0)
        for rank, (into, covered) in enumerate(reversed(taps)):
            activations.gate(values, np.equal(choice, rank, hits), shares)
            if disjoint:
                result[covered] = shares[into]
            else:
                result[covered] += shares[into]

    _by_planes(spread, len(size), whole, values, choice)
    return whole


def pick_chosen(
    x: np.ndarray, choice: np.ndarray, kernel: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes
) -> np.ndarray:
    """The element at each window's chosen position: the transpose of `spread_chosen`."""
    rank = len(kernel)
    taps = windows.taps(x.shape[-rank:], choice.shape[-rank:], kernel, stride, padding, dilation)
    result = layouts.zeros_like(choice, x.dtype)
    for position, (into, covered) in enumerate(reversed(taps)):
        result[into] += activations.gate(x[covered], choice[into] == position)
    return result


def chosen_indices(
    choice: np.ndarray, size: Sizes, kernel: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes
) -> np.ndarray:
    """The chosen positions as flat indices into the pooled axes."""
    positions = np.arange(math.prod(size)).reshape(size)
    everywhere = np.broadcast_to(positions, choice.shape[: -len(size)] + size)
    return pick_chosen(everywhere, choice, kernel, stride, padding, dilation)


def adaptive_max_indices(x: np.ndarray, output: Sizes) -> np.ndarray:
    """The flat index of the maximum of each of `output` nearly equal windows."""
    leading, size = x.shape[: -len(output)], x.shape[-len(output) :]
    positions = np.arange(math.prod(size)).reshape(size)
    result = np.empty(leading + output, np.int64)
    for cell in np.ndindex(output):
        window: list[Any] = [
            slice(i * n // m, -(-(i + 1) * n // m))
            for i, n, m in zip(cell, size, output, strict=True)
        ]
        candidates = positions[tuple(window)].reshape(-1)
        values = x[(..., *window)].reshape(*leading, len(candidates))
        result[(..., *cell)] = candidates[values.argmax(-1)]
    return result


def avg_pool(
    x: np.ndarray,
    kernel: Sizes,
    stride: Sizes,
    padding: Sizes,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor: int | None,
) -> np.ndarray:
    if x.dtype.kind != "f":
        raise TypeError(f"expected floating-point numbers, got {x.dtype}")
    if divisor == 0:
        raise ValueError("divisor_override must not be zero")
    size = x.shape[-len(kernel) :]
    output = _output_size(x, kernel, stride, padding, (1,) * len(kernel), ceil_mode)
    for axis, n, count, k, s, p in zip(
        range(-len(size), 0), size, output, kernel, stride, padding, strict=True
    ):
        x = _sum_along(x, axis, count, _line_taps(n, count, k, s, p))
    x /= divisor or _counts(size, output, kernel, stride, padding, count_include_pad, x.dtype)
    return x


def avg_pool_backward(
    grad: np.ndarray,
    size: Sizes,
    kernel: Sizes,
    stride: Sizes,
    padding: Sizes,
    count_include_pad: bool,
    divisor: int | None,
) -> np.ndarray:
    output = grad.shape[-len(size) :]
    counts = divisor or _counts(
        size, output, kernel, stride, padding, count_include_pad, grad.dtype
    )
    x = np.divide(grad, counts, layouts.empty_like(grad))
    for i in reversed(range(len(size))):
        taps = _line_taps(size[i], output[i], kernel[i], stride[i], padding[i])
        x = _sum_along(x, i - len(size), size[i], tuple((b, a) for a, b in taps))
    return x


def _line_taps(n: int, count: int, k: int, s: int, p: int) -> tuple[tuple[Any, Any], ...]:
    return windows.taps((n,), (count,), (k,), (s,), (p,), (1,))


def _sum_along(
    x: np.ndarray, axis: int, length: int, moves: tuple[tuple[Any, Any], ...]
) -> np.ndarray:
    """A box is a product of intervals, so its sum is taken one axis at a time."""
    shape = list(x.shape)
    shape[axis] = length
    result = layouts.zeros_like(x, shape=tuple(shape))
    target, source = result.swapaxes(axis, -1), x.swapaxes(axis, -1)
    for into, taken in moves:
        target[into] += source[taken]
    return result


@functools.lru_cache(maxsize=32)
def _counts(
    size: Sizes,
    output: Sizes,
    kernel: Sizes,
    stride: Sizes,
    padding: Sizes,
    include_padding: bool,
    dtype: np.dtype,
) -> np.ndarray:
    """How many elements each window averages. What overhangs the padding never counts."""
    counts = np.ones((), dtype)
    for n, count, k, s, p in zip(size, output, kernel, stride, padding, strict=True):
        starts = np.arange(count) * s - p
        low, high = (-p, n + p) if include_padding else (0, n)
        lengths = np.minimum(starts + k, high) - np.maximum(starts, low)
        counts = np.multiply.outer(counts, lengths.astype(dtype))
    return counts.flat[0] if counts.min() == counts.max() else counts


def _output_size(
    x: np.ndarray, kernel: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes, ceil_mode: bool
) -> Sizes:
    size = x.shape[-len(kernel) :]
    if x.dtype.kind not in "fiu":
        raise TypeError(f"pooling needs real numbers, got {x.dtype}")
    if 0 in size:
        raise ValueError(f"cannot pool over an empty axis of an input of shape {x.shape}")
    output = windows.output_size(size, kernel, stride, padding, dilation, ceil_mode)
    if any(p > k // 2 for p, k in zip(padding, kernel, strict=True)):
        raise ValueError(f"padding {padding} must be at most half of the kernel size {kernel}")
    return output
