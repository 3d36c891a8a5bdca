"""Padding with a constant. A negative width crops."""

import numpy as np

from runtime.kernels import layouts

Key = tuple[slice, ...]


def constant_pad(x: np.ndarray, widths: tuple[int, ...], value: float) -> np.ndarray:
    """`widths` holds a (before, after) pair for each padded axis, from the last axis backwards."""
    shape, kept, placed = regions(x.shape, widths)
    result = layouts.empty_like(x, shape=shape)
    inside = x[kept]
    if inside.shape != shape:
        result.fill(value)
    result[placed] = inside
    return result


def regions(shape: tuple[int, ...], widths: tuple[int, ...]) -> tuple[tuple[int, ...], Key, Key]:
    """The padded shape, the part of the input that is kept, and where that part goes."""
    if len(widths) % 2 or len(widths) > 2 * len(shape):
        raise ValueError(
            f"expected two widths for each of at most {len(shape)} dimensions, got {widths}"
        )
    sizes, kept = list(shape), [slice(0, size) for size in shape]
    placed = kept.copy()
    for pair in range(len(widths) // 2):
        axis, (before, after) = -1 - pair, widths[2 * pair : 2 * pair + 2]
        first, last = max(-before, 0), shape[axis] + min(after, 0)
        sizes[axis] += before + after
        if sizes[axis] < 0:
            raise ValueError(f"widths {widths} crop more than there is of shape {shape}")
        length, start = max(last - first, 0), max(before, 0)
        kept[axis], placed[axis] = slice(first, first + length), slice(start, start + length)
    return tuple(sizes), tuple(kept), tuple(placed)
