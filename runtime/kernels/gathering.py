"""Gathers and scatters along one axis, and the checks on their indices."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from runtime.kernels import buffers, indexing
from runtime.kernels.shapes import WHOLE, Key, Shape, axis_of, require_ndim


def positions(index: np.ndarray, size: int, wrap: bool) -> np.ndarray:
    """A copy of `index` within [0, size). A negative one counts from the end only with `wrap`."""
    if index.dtype.kind not in "iu":
        if index.size:
            raise TypeError(f"indices must be integers, not {index.dtype}")
        return np.zeros(index.shape, np.int64)
    result = np.array(index, np.int64, order="C")
    # Seen as unsigned, a negative index is huge, so one pass checks both ends.
    if result.size and result.view(np.uint64).max() >= size:
        low, high = int(index.min()), int(index.max())
        if high >= size or low < (-size if wrap else 0):
            raise IndexError(
                f"index {high if high >= size else low} is out of range for size {size}"
            )
        result %= size
    return result


def offsets_along(index: np.ndarray, shape: Shape, dim: int) -> np.ndarray:
    """The row-major offset of the element that each index names along `dim`."""
    axis = axis_of(dim, len(shape))
    if not index.size:
        return np.zeros(index.shape, np.int64)
    sizes, spans = shape or (1,), index.shape or (1,)
    if len(spans) != len(sizes):
        raise ValueError(f"the index has {index.ndim} dimensions, and the tensor {len(shape)}")
    offsets = positions(index, sizes[axis], False)
    if (step := math.prod(sizes[axis + 1 :])) != 1:
        offsets *= step
    step = 1
    for at in range(len(sizes) - 1, -1, -1):
        if at != axis and spans[at] > sizes[at]:
            raise ValueError(f"the index is larger than the tensor in dimension {at}")
        if at != axis and spans[at] > 1:
            trailing = (1,) * (len(sizes) - at - 1)
            offsets += np.arange(0, spans[at] * step, step).reshape(-1, *trailing)
        step *= sizes[at]
    return offsets


def index_select(array: np.ndarray, dim: int, index: np.ndarray) -> np.ndarray:
    axis = axis_of(dim, array.ndim)
    require_ndim(index.ndim, 0, 1)
    if not array.ndim:
        return index_select(array.reshape(1), 0, index).reshape(())
    return indexing.take(array, positions(index.reshape(-1), array.shape[axis], False), axis)


def add_selected(total: np.ndarray, values: np.ndarray, dim: int, index: np.ndarray) -> None:
    """The transpose of `index_select`, which has checked the index."""
    if values.size:
        indices = [None] * axis_of(dim, total.ndim) + [index.reshape(-1)]
        indexing.add_indexed(np.atleast_1d(total), values, indices)


def _as_vector(index: np.ndarray, shape: Shape, dim: int) -> np.ndarray | None:
    """The vector that `index` was expanded from, if it names whole slices. That is much cheaper."""
    if index.ndim < 2 or index.ndim != len(shape) or 0 not in index.strides or not index.size:
        return None
    axis = axis_of(dim, len(shape))
    others = [at for at in range(len(shape)) if at != axis]
    if any(index.shape[at] != shape[at] or (index.strides[at] and shape[at] > 1) for at in others):
        return None
    return index[tuple(WHOLE if at == axis else 0 for at in range(len(shape)))]


def gather(array: np.ndarray, dim: int, index: np.ndarray) -> np.ndarray:
    vector = _as_vector(index, array.shape, dim)
    if vector is not None:
        return index_select(array, dim, vector)
    offsets = offsets_along(index, array.shape, dim)
    if array.flags.c_contiguous or offsets.size * 8 >= array.size:
        return indexing.take(array.reshape(-1), offsets, 0)
    return array.flat[offsets]  # Slower for each element, but it does not copy the rest.


def add_gathered(total: np.ndarray, values: np.ndarray, dim: int, index: np.ndarray) -> None:
    """The transpose of `gather`."""
    vector = _as_vector(index, total.shape, dim)
    if vector is not None:
        add_selected(total, values, dim, positions(vector, total.shape[dim], False))
    elif total.flags.c_contiguous:
        offsets = offsets_along(index, total.shape, dim).reshape(-1)
        np.add.at(total.reshape(-1), offsets, values.reshape(-1))
    else:
        total += summed(add_gathered, values, total.shape, dim, index)


def summed(
    add: Callable[..., Any], values: np.ndarray, shape: Shape, dim: int, index: np.ndarray
) -> np.ndarray:
    total = buffers.zeros(shape, values.dtype)
    add(total, values, dim, index)
    return total


def scatter_add(array: np.ndarray, dim: int, index: np.ndarray, values: np.ndarray) -> np.ndarray:
    total = buffers.copy(array)
    add_gathered(total, values, dim, index)
    return total


def source_key(source: Shape, index: Shape) -> Key:
    """The corner of a scatter's source, at least 1-D, that its index covers."""
    sizes, spans = source or (1,), index or (1,)
    if not math.prod(spans):
        return (slice(0),)
    if len(spans) != len(sizes) or any(a > b for a, b in zip(spans, sizes, strict=True)):
        raise ValueError(f"an index of shape {list(index)} does not fit in the source")
    return tuple(WHOLE if a == b else slice(a) for a, b in zip(spans, sizes, strict=True))


def rows_shape(shape: Shape, dim: int, index: Shape, source: Shape | None = None) -> Shape:
    """The shape, at least 1-D, of the slices that a vector of indices names. A source has it too."""
    if len(index) > 1:
        raise ValueError(f"the index must be a vector, not of shape {list(index)}")
    sizes = list(shape or (1,))
    sizes[axis_of(dim, len(shape))] = math.prod(index)
    if source is not None and list(source or (1,)) != sizes:
        raise ValueError(f"the source must have shape {sizes}, not {list(source)}")
    return tuple(sizes)


def broadcast_except(first: Shape, second: Shape, dim: int) -> tuple[Shape, Shape]:
    if len(first) != len(second):
        raise ValueError(f"the index has {len(second)} dimensions, and the tensor {len(first)}")
    axis = axis_of(dim, len(first))
    rest = np.broadcast_shapes(*((*s[:axis], *s[axis + 1 :]) for s in (first, second)))
    before, after = rest[:axis], rest[axis:]
    return (*before, *first[axis : axis + 1], *after), (*before, *second[axis : axis + 1], *after)


def require_mask(dtype: np.dtype) -> None:
    if dtype.kind != "b":
        raise TypeError(f"the mask must be boolean, not {dtype}")


def mask_positions(mask: np.ndarray, available: int) -> np.ndarray:
    require_mask(mask.dtype)
    found = np.flatnonzero(mask)
    if len(found) > available:
        raise ValueError(f"the mask picks {len(found)} elements, but the source has {available}")
    return found


def reduction(name: str, *allowed: str) -> str:
    if name not in allowed:
        raise ValueError(f"reduce must be one of {', '.join(allowed)}, not {name!r}")
    return {"add": "sum", "multiply": "prod"}.get(name, name)


def doublings(count: int) -> list[int]:
    """1, 2, 4 and so on, below `count`."""
    return [1 << power for power in range(max(count - 1, 0).bit_length())]


def reduce_at(
    ufunc: np.ufunc, array: np.ndarray, offsets: np.ndarray, source: np.ndarray, include_self: bool
) -> np.ndarray:
    """A copy of a vector, with each of `source` combined into its offset."""
    result = np.array(array)
    if not include_self:
        result[offsets] = 1 if ufunc is np.multiply else source
    with np.errstate(all="ignore"):
        ufunc.at(result, offsets, source)
    return result


def shares(
    array: np.ndarray,
    offsets: np.ndarray,
    source: np.ndarray,
    result: np.ndarray,
    include_self: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """The part that each element of `array` and of `source` has in a maximum. Ties share evenly."""
    own = ((array == result) | np.isnan(array)).astype(result.dtype)
    if not include_self:
        own[offsets] = 0
    given = ((source == result[offsets]) | np.isnan(source)).astype(result.dtype)
    counts = own.copy()
    np.add.at(counts, offsets, given)
    return own / counts, given / counts[offsets]
