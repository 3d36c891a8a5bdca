"""Diagonals, windows, flips and repeats, and the shapes that they have."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import as_strided

from runtime.kernels import buffers
from runtime.kernels.shapes import WHOLE, Key, Shape, axes_of, axis_of, padded, require_ndim


def diagonal(array: np.ndarray, offset: int, dim1: int, dim2: int) -> np.ndarray:
    require_ndim(array.ndim, 2)
    view = array.diagonal(offset, *axes_of((dim1, dim2), array.ndim))
    view.setflags(write=array.flags.writeable)
    return view


def diagonal_length(rows: int, columns: int, offset: int) -> int:
    return max(0, min(rows + min(offset, 0), columns - max(offset, 0)))


def add_diagonal(total: np.ndarray, values: np.ndarray, offset: int, dim1: int, dim2: int) -> None:
    diagonal(total, offset, dim1, dim2)[...] += values


def on_diagonal(values: np.ndarray, shape: Shape, offset: int, dim1: int, dim2: int) -> np.ndarray:
    result = buffers.zeros(shape, values.dtype)
    diagonal(result, offset, dim1, dim2)[...] = values
    return result


def diagonal_scatter(
    array: np.ndarray, values: np.ndarray, offset: int, dim1: int, dim2: int
) -> np.ndarray:
    result = buffers.copy(array)
    view = diagonal(result, offset, dim1, dim2)
    require_shape(values.shape, view.shape)
    view[...] = values
    return result


def require_shape(shape: Shape, wanted: Shape) -> None:
    if tuple(shape) != tuple(wanted):
        raise ValueError(f"the source must have shape {list(wanted)}, not {list(shape)}")


def embedded(shape: Shape, offset: int, dim1: int, dim2: int) -> Shape:
    """The shape of the square matrices that have this one's last axis as a diagonal."""
    require_ndim(len(shape), 1)
    sizes = list(shape[:-1])
    for axis in sorted(axes_of((dim1, dim2), len(shape) + 1)):
        sizes.insert(axis, shape[-1] + abs(offset))
    return tuple(sizes)


def triangle(array: np.ndarray, offset: int, upper: bool) -> np.ndarray:
    require_ndim(array.ndim, 2)
    rows, columns = array.shape[-2:]
    dropped = np.tri(rows, columns, max(-rows, min(offset - upper, columns)), bool)
    result = buffers.copy(array)
    np.copyto(result, array.dtype.type(0), where=dropped if upper else ~dropped)
    return result


def block_keys(shapes: Sequence[Shape]) -> list[Key]:
    """Where each block stands in `block_diag`. A vector is one row."""
    keys, top, left = [], 0, 0
    for shape in shapes:
        require_ndim(len(shape), 0, 2)
        rows, columns = padded(shape, 2)
        keys.append((slice(top, top + rows), slice(left, left + columns)))
        top, left = top + rows, left + columns
    return keys


def block_diag(blocks: Sequence[np.ndarray]) -> np.ndarray:
    if not blocks:
        raise ValueError("expected at least one tensor")
    keys = block_keys([block.shape for block in blocks])
    dtype = np.result_type(*{block.dtype for block in blocks})
    result = buffers.zeros(tuple(part.stop for part in keys[-1]), dtype)
    for key, block in zip(keys, blocks, strict=True):
        result[key] = block
    return result


def unfold(array: np.ndarray, dim: int, size: int, step: int) -> np.ndarray:
    axis = axis_of(dim, array.ndim)
    length = array.shape[axis] if array.ndim else 1
    if not 0 <= size <= length or step <= 0:
        raise ValueError(f"windows of size {size} and step {step} do not fit in size {length}")
    if not array.ndim:
        return array[None][:size]
    shape, strides = [*array.shape, size], [*array.strides, array.strides[axis]]
    shape[axis], strides[axis] = (length - size) // step + 1, strides[axis] * step
    return as_strided(array, shape, strides, writeable=size <= step or shape[axis] == 1)


def fold(windows: np.ndarray, shape: Shape, dim: int, size: int, step: int) -> np.ndarray:
    """The transpose of `unfold`. It loops over the windows or within them, whichever is fewer."""
    if not shape:
        return windows.sum()
    result = buffers.zeros(shape, windows.dtype)
    axis = axis_of(dim, len(shape))
    before: Key = (WHOLE,) * axis
    count = windows.shape[axis]
    if size <= count:
        for at in range(size):
            result[(*before, slice(at, at + count * step, step))] += windows[..., at]
    else:
        for at in range(count):
            window = np.moveaxis(windows[(*before, at)], -1, axis)
            result[(*before, slice(at * step, at * step + size))] += window
    return result


def flip(array: np.ndarray, dims: Shape) -> np.ndarray:
    axes = axes_of(dims, array.ndim)
    return buffers.copy(np.flip(array, axes) if array.ndim else array)


def roll(array: np.ndarray, shifts: Shape, dims: Shape | None) -> np.ndarray:
    if len(shifts) != (len(dims) if dims else 1):
        raise ValueError("there must be one shift for each dimension, or one and no dimensions")
    return np.roll(array, shifts, dims or None)


def require_plane(ndim: int, dims: Shape) -> None:
    require_ndim(ndim, 2)
    if len(axes_of(dims, ndim)) != 2:
        raise ValueError(f"a rotation needs two dimensions, not {list(dims)}")


def repeat_shapes(shape: Shape, repeats: Shape) -> tuple[Shape, Shape, Shape]:
    """With an axis of size 1 before each axis; with those expanded; and with the pairs merged."""
    if len(repeats) < len(shape):
        raise ValueError(f"{len(repeats)} repeats are too few for {len(shape)} dimensions")
    if repeats and min(repeats) < 0:
        raise ValueError(f"cannot repeat {min(repeats)} times")
    pairs = list(zip(repeats, padded(shape, len(repeats)), strict=True))
    return (
        tuple(size for pair in pairs for size in (1, pair[1])),
        tuple(size for pair in pairs for size in pair),
        tuple(map(math.prod, pairs)),
    )


def interleave_shapes(
    shape: Shape, axis: int, repeats: int, total: int | None
) -> tuple[Shape, Shape, Shape]:
    """The same, with the new axis after one axis."""
    if repeats < 0:
        raise ValueError(f"cannot repeat {repeats} times")
    before, size, after = tuple(shape[:axis]), shape[axis], tuple(shape[axis + 1 :])
    _check_total(size * repeats, total)
    return (
        (*before, size, 1, *after),
        (*before, size, repeats, *after),
        (*before, size * repeats, *after),
    )


def repeated_positions(repeats: np.ndarray, size: int, total: int | None) -> np.ndarray:
    if repeats.dtype.kind not in "iu" or repeats.shape not in ((), (1,), (size,)):
        raise ValueError(f"repeats must be one integer, or one for each of {size} elements")
    if repeats.size and repeats.min() < 0:
        raise ValueError(f"cannot repeat {repeats.min()} times")
    positions = np.arange(size).repeat(repeats.astype(np.intp))
    _check_total(len(positions), total)
    return positions


def _check_total(found: int, promised: int | None) -> None:
    if promised is not None and promised != found:
        raise ValueError(f"output_size is {promised}, but the repeats add up to {found}")


def grid_shapes(shapes: Sequence[Shape], indexing: str) -> tuple[list[Shape], Shape]:
    """The shape that each of `meshgrid`'s vectors takes, and the one that they all expand to."""
    if indexing not in ("ij", "xy"):
        raise ValueError(f"indexing must be 'ij' or 'xy', not {indexing!r}")
    if not shapes or max(map(len, shapes)) > 1:
        raise ValueError("expected one or more vectors or scalars")
    order = list(range(len(shapes)))
    if indexing == "xy" and len(order) > 1:
        order[:2] = 1, 0
    sizes = [math.prod(shape) for shape in shapes]
    lines = [tuple(size if k == at else 1 for k in order) for at, size in enumerate(sizes)]
    return lines, tuple(sizes[k] for k in order)
