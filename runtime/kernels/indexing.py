"""Reading, writing and adding at indices.

`indices` is a list with an integer array, a mask or None (a whole axis) for each leading axis.
Where an element is written twice, the last write in row-major order of the indices stays.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from runtime.kernels import buffers
from runtime.kernels.shapes import WHOLE, Key, Shape

Indices = Sequence[np.ndarray | None]

_FEW = 256  # Elements. Up to here `np.add.at` costs less than preparing to avoid it.
_WIDE = 16  # Elements in a row. From here on, looking for duplicates among the rows pays.


def view(array: np.ndarray, key: Key) -> np.ndarray:
    part = array[key]
    return part if type(part) is np.ndarray else array[(*key, ...)]


def add_slice(total: np.ndarray, values: np.ndarray, key: Key) -> None:
    total[key] += values


def slice_backward(values: np.ndarray, shape: Shape, key: Key) -> np.ndarray:
    result = buffers.zeros(shape, values.dtype)
    result[key] = values
    return result


def slice_put(array: np.ndarray, key: Key, value: np.ndarray) -> np.ndarray:
    result = buffers.copy(array)
    part = view(result, key)
    part[...] = fitted(value, part.shape)
    return result


def fitted(value: np.ndarray, shape: Shape) -> np.ndarray:
    """`value` broadcast to `shape`. As in an assignment, it may have extra leading axes of one."""
    if value.shape == shape:
        return value
    extra = max(value.ndim - len(shape), 0)
    try:
        return np.broadcast_to(value.reshape(value.shape[extra:]), shape)
    except ValueError:
        raise ValueError(
            f"a value of shape {list(value.shape)} does not broadcast to {list(shape)}"
        ) from None


def key_of(indices: Indices) -> Key:
    # NumPy follows the memory order of the indices, and the order decides among duplicates.
    return tuple(
        [WHOLE if i is None else np.ascontiguousarray(i) if i.ndim > 1 else i for i in indices]
    )


def take(array: np.ndarray, positions: np.ndarray, axis: int) -> np.ndarray:
    """The slices at positions that are known to be in range."""
    shape = (*array.shape[:axis], *positions.shape, *array.shape[axis + 1 :])
    if not array.flags.c_contiguous:  # `take` would copy all of it first.
        return np.asarray(array[(WHOLE,) * axis + (positions,)], order="C")
    if math.prod(shape) * array.itemsize < buffers.SMALLEST:
        return array.take(positions, axis)
    # In its default mode, `take` would fill a temporary array and copy that.
    return array.take(positions, axis, buffers.empty(shape, array.dtype), "wrap")


def index(array: np.ndarray, indices: Indices) -> np.ndarray:
    last = indices[-1] if indices else None
    if last is not None and last.dtype.kind == "i" and array.size and array.flags.c_contiguous:
        axis = len(indices) - 1
        if axis < array.ndim and all(before is None for before in indices[:-1]):
            size = array.shape[axis]
            if last.size > _FEW and -size <= last.min() and last.max() < size:
                return take(array, last, axis)
            return array.take(last, axis)  # Up to three times as fast as a subscript.
    result = array[key_of(indices)]
    return result if result.flags.c_contiguous else buffers.copy(result)


class _Places(NamedTuple):
    """Offsets into a C-ordered array. Those of `array[key]` are the outer sum of the three."""

    before: list[int]  # The whole axes that precede the indexed ones in the result.
    offsets: np.ndarray
    after: list[int]


def _places(shape: Shape, indices: Indices) -> _Places:
    """For indices that are known to be in range."""
    offsets: Any = 0
    indexed: list[int] = []
    axis = 0
    for index in indices:
        if index is None:
            axis += 1
            continue
        if index.dtype.kind == "b":
            count, index = index.ndim, np.flatnonzero(index)
        else:
            count, index = 1, np.asarray(index, np.intp)
            if index.size and index.min() < 0:
                index = index % shape[axis]
        indexed += range(axis, axis + count)
        axis += count
        offsets = offsets + index * math.prod(shape[axis:])
    whole = [axis for axis in range(len(shape)) if axis not in indexed]
    together = indexed and indexed[-1] - indexed[0] == len(indexed) - 1
    first = indexed[0] if together else 0
    return _Places(whole[:first], np.asarray(offsets), whole[first:])


def _grid(shape: Shape, axes: list[int]) -> np.ndarray:
    offsets = np.zeros(1, np.intp)
    for axis in axes:
        offsets = np.add.outer(offsets, np.arange(shape[axis]) * math.prod(shape[axis + 1 :]))
    return offsets.reshape(-1)


def _are_masks(indices: Indices) -> bool:
    """Masks name no element twice."""
    return all(index is None or index.dtype.kind == "b" for index in indices)


def _are_distinct(offsets: np.ndarray) -> bool:
    ordered = np.sort(offsets, axis=None)
    return bool((ordered[1:] != ordered[:-1]).all())


def survivors(shape: Shape, indices: Indices) -> np.ndarray | np.bool_:
    """Which elements of `array[key]` no later duplicate overwrites, as a mask that broadcasts."""
    if _are_masks(indices):
        return np.True_
    _, offsets, after = _places(shape, indices)
    if _are_distinct(offsets):
        return np.True_
    flat = offsets.reshape(-1)
    order = np.argsort(flat, kind="stable")
    mask = np.ones(flat.size, bool)
    mask[order[:-1]] = flat[order[1:]] != flat[order[:-1]]
    return mask.reshape(offsets.shape + (1,) * len(after))


def add_indexed(total: np.ndarray, values: np.ndarray, indices: Indices) -> None:
    """`total[key] += values`, where every duplicate counts. The indices are in range."""
    key = key_of(indices)
    if _are_masks(indices):
        total[key] += values
        return
    if values.size <= _FEW or not total.flags.c_contiguous:
        np.add.at(total, key, values)
        return
    before, offsets, after = _places(total.shape, indices)
    if values.size >= _WIDE * offsets.size and _are_distinct(offsets):
        total[key] += values
        return
    shape = [*(total.shape[a] for a in before), *offsets.shape, *(total.shape[a] for a in after)]
    if before:
        offsets = np.add.outer(_grid(total.shape, before), offsets)
    if after:
        offsets = np.add.outer(offsets, _grid(total.shape, after))
    # Only with one axis and one dtype does `np.add.at` take its fast loop.
    values = np.broadcast_to(values.astype(total.dtype, copy=False), shape)
    np.add.at(total.reshape(-1), offsets.reshape(-1), values.reshape(-1))


def index_backward(values: np.ndarray, shape: Shape, indices: Indices) -> np.ndarray:
    result = buffers.zeros(shape, values.dtype)
    add_indexed(result, values, indices)
    return result


def store(array: np.ndarray, indices: Indices, value: np.ndarray, accumulate: bool) -> None:
    """Write or add in place. The indices are in range, and `value` fits."""
    if accumulate:
        add_indexed(array, value, indices)
    else:
        array[key_of(indices)] = np.ascontiguousarray(value) if value.ndim > 1 else value


def index_put(
    array: np.ndarray, indices: Indices, values: np.ndarray, accumulate: bool
) -> np.ndarray:
    result = buffers.copy(array)
    shape = result[key_of(indices)].shape
    values = values.astype(result.dtype, copy=False)
    store(result, indices, fitted(values, shape) if values.ndim else values, accumulate)
    return result


def written(array: np.ndarray, indices: Indices, accumulate: bool) -> np.ndarray:
    """The transpose of `index_put` in its values."""
    part = index(array, indices)
    mask = np.True_ if accumulate else survivors(array.shape, indices)
    return part if mask is np.True_ else np.where(mask, part, part.dtype.type(0))
