"""What `dim` means to a reduction.

None and the empty list name every axis. A tensor with no axes accepts 0 and -1, and has nothing
to reduce.
"""

import functools
import math
from typing import Any

import numpy as np


def one(ndim: int, dim: int) -> int:
    """`dim` counted from the front."""
    bound = ndim or 1
    if not -bound <= dim < bound:
        raise IndexError(f"dim {dim} is out of range: expected {-bound} to {bound - 1}")
    return dim % bound


def reduced(ndim: int, dim: Any) -> tuple[int, ...]:
    """The axes that `dim` names, in ascending order."""
    return _reduced(ndim, tuple(dim) if isinstance(dim, list) else dim)


@functools.lru_cache(maxsize=1024)
def _reduced(ndim: int, dim: int | tuple[int, ...] | None) -> tuple[int, ...]:
    if dim is None or dim == ():
        return tuple(range(ndim))
    found = sorted(one(ndim, d) for d in (dim if isinstance(dim, tuple) else (dim,)))
    if len(set(found)) < len(found):
        raise ValueError(f"dim names an axis twice: {dim}")
    return tuple(found) if ndim else ()


def count(shape: tuple[int, ...], dim: tuple[int, ...] | None) -> Any:
    """How many elements go into each result."""
    return math.prod(shape if dim is None else [shape[at] for at in reduced(len(shape), dim)])


def kept_shape(shape: tuple[int, ...], dim: tuple[int, ...] | None) -> tuple[int, ...]:
    """The shape of the result under `keepdim`."""
    kept = list(shape)
    for axis in reduced(len(shape), dim):
        kept[axis] = 1
    return tuple(kept)


def dropped_shape(shape: tuple[int, ...], dim: int | tuple[int, ...] | None) -> tuple[int, ...]:
    """The shape of the result without `keepdim`."""
    dropped = list(shape)
    for axis in reversed(reduced(len(shape), dim)):
        del dropped[axis]
    return tuple(dropped)


def spread(x: np.ndarray, shape: tuple[int, ...], dim: tuple[int, ...] | None) -> Any:
    """A result repeated over the axes that were reduced, as a read-only view."""
    if x.ndim:
        return np.broadcast_to(x.reshape(kept_shape(shape, dim)), shape)
    # A scalar lends read-only memory, in a fifth of the time that np.broadcast_to takes.
    return np.ndarray(shape, x.dtype, x.tobytes(), 0, (0,) * len(shape))


def broadcast(size: tuple[int, ...], shape: tuple[int, ...]) -> tuple[int, ...]:
    """The axes of `shape` along which `size` is repeated to fill it."""
    extra = len(shape) - len(size)
    if extra < 0 or any(n not in (1, shape[extra + at]) for at, n in enumerate(size)):
        raise ValueError(f"size {tuple(size)} does not broadcast to shape {tuple(shape)}")
    repeated = [extra + at for at, n in enumerate(size) if n != shape[extra + at]]
    return (*range(extra), *repeated)


def moved_last(
    shape: tuple[int, ...], dim: tuple[int, ...] | None
) -> tuple[tuple[int, ...], tuple[int, ...], tuple[int, ...]]:
    """The order that puts the reduced axes last, its inverse, and the shape that merges them."""
    over = reduced(len(shape), dim)
    order = (*(axis for axis in range(len(shape)) if axis not in over), *over)
    back = tuple(order.index(axis) for axis in range(len(shape)))
    return order, back, (*dropped_shape(shape, dim), count(shape, dim))


def result(
    kept: Any, shape: tuple[int, ...], dim: int | tuple[int, ...] | None, keepdim: bool
) -> Any:
    """The result of a reduction of an array of this shape, from one that kept the axes."""
    return kept if keepdim else kept.reshape(dropped_shape(shape, dim))
