"""Padding with a constant. A negative width crops."""

from typing import Any

from runtime.kernels import layouts


def constant_pad(x: Any, widths: tuple[int, ...], value: Any) -> Any:
    """`widths` holds a (before, after) pair for each padded axis, from the last axis backwards."""
    if len(widths) % 2 or len(widths) > 2 * x.ndim:
        raise ValueError(
            f"expected two widths for each of at most {x.ndim} dimensions, got {widths}"
        )
    shape, kept, placed = list(x.shape), [slice(None)] * x.ndim, [slice(None)] * x.ndim
    for pair in range(len(widths) // 2):
        axis, (before, after) = -1 - pair, widths[2 * pair : 2 * pair + 2]
        first, last = max(-before, 0), x.shape[axis] + min(after, 0)
        shape[axis] += before + after
        if shape[axis] < 0:
            raise ValueError(f"widths {widths} crop more than there is of shape {x.shape}")
        length, start = max(last - first, 0), max(before, 0)
        kept[axis], placed[axis] = slice(first, first + length), slice(start, start + length)
    result = layouts.empty_like(x, shape=tuple(shape))
    result.fill(value)
    result[tuple(placed)] = x[tuple(kept)]
    return result
