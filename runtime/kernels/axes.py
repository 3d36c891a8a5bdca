"""What `dim` means to a reduction.

None and the empty list name every axis. A tensor with no axes accepts 0 and -1, and has nothing
to reduce.
"""

import functools
import math
from collections.abc import Sequence

import numpy as np

from runtime.kernels.shapes import Shape, axes_of

Dims = int | Shape | None


def reduced(ndim: int, dim: Dims | Sequence[int]) -> Shape:
    """The axes that `dim` names, in ascending order."""
    return _reduced(ndim, tuple(dim) if isinstance(dim, list) else dim)


@functools.lru_cache(maxsize=1024)
def _reduced(ndim: int, dim: Dims) -> Shape:
    if dim is None or dim == ():
        return tuple(range(ndim))
    found = sorted(axes_of(dim if isinstance(dim, tuple) else (dim,), ndim))
    return tuple(found) if ndim else ()


def count(shape: Shape, dim: Dims) -> int:
    """How many elements go into each result."""
    return math.prod(shape if dim is None else [shape[at] for at in reduced(len(shape), dim)])


def kept_shape(shape: Shape, dim: Dims) -> Shape:
    """The shape of the result under `keepdim`."""
    kept = list(shape)
    for axis in reduced(len(shape), dim):
        kept[axis] = 1
    return tuple(kept)


def dropped_shape(shape: Shape, dim: Dims) -> Shape:
    """The shape of the result without `keepdim`."""
    dropped = list(shape)
    for axis in reversed(reduced(len(shape), dim)):
        del dropped[axis]
    return tuple(dropped)


def spread(x: np.ndarray, shape: Shape, dim: Dims) -> np.ndarray:
    """A result repeated over the axes that were reduced, as a read-only view."""
    if x.ndim:
        return np.broadcast_to(x.reshape(kept_shape(shape, dim)), shape)
    # A scalar lends read-only memory, in a fifth of the time that np.broadcast_to takes.
    return np.ndarray(shape, x.dtype, x.tobytes(), 0, (0,) * len(shape))


def broadcast(size: Shape, shape: Shape) -> Shape:
    """The axes of `shape` along which `size` is repeated to fill it."""
    extra = len(shape) - len(size)
    if extra < 0 or any(n not in (1, shape[extra + at]) for at, n in enumerate(size)):
        raise ValueError(f"size {tuple(size)} does not broadcast to shape {tuple(shape)}")
    repeated = [extra + at for at, n in enumerate(size) if n != shape[extra + at]]
    return (*range(extra), *repeated)


def moved_last(shape: Shape, dim: Dims) -> tuple[Shape, Shape, Shape]:
    """The order that puts the reduced axes last, its inverse, and the shape that merges them."""
    over = reduced(len(shape), dim)
    order = (*(axis for axis in range(len(shape)) if axis not in over), *over)
    back = tuple(order.index(axis) for axis in range(len(shape)))
    return order, back, (*dropped_shape(shape, dim), count(shape, dim))


def result(kept: np.ndarray, shape: Shape, dim: Dims, keepdim: bool) -> np.ndarray:
    """The result of a reduction of an array of this shape, from one that kept the axes."""
    return kept if keepdim else kept.reshape(dropped_shape(shape, dim))
