"""Views and joins of arrays, and the arithmetic on shapes behind them."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from runtime.kernels import buffers

Shape = tuple[int, ...]
Key = tuple[Any, ...]
WHOLE = slice(None)


def axis_of(dim: int, ndim: int) -> int:
    """`dim` counted from the front. As in PyTorch, a 0-d array has the dimensions 0 and -1."""
    count = ndim or 1
    if not -count <= dim < count:
        raise IndexError(f"dimension {dim} is out of range [{-count}, {count - 1}]")
    return dim % count


def real_axis(dim: int, ndim: int) -> int:
    """The same, for an axis that must exist."""
    if not ndim:
        raise IndexError("a 0-d tensor has no dimensions")
    return axis_of(dim, ndim)


def axes_of(dims: Sequence[int], ndim: int) -> Shape:
    axes = tuple([axis_of(dim, ndim) for dim in dims])
    if len(set(axes)) != len(axes):
        raise ValueError(f"a dimension appears twice in {list(dims)}")
    return axes


def require_ndim(ndim: int, low: int, high: float = math.inf) -> None:
    if not low <= ndim <= high:
        wanted = f"at least {low}" if high == math.inf else f"{low} to {high}"
        raise ValueError(f"expected {low if low == high else wanted} dimensions, not {ndim}")


def cast(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if array.dtype.kind == "c" and dtype.kind not in "cb":
        array = array.real
    with np.errstate(all="ignore"):
        return array.astype(dtype)


def reshape(array: np.ndarray, shape: Shape) -> np.ndarray:
    if shape and min(shape) < -1:
        raise ValueError(f"{min(shape)} is not a size")
    if array.nbytes >= buffers.SMALLEST and not array.flags.c_contiguous:
        try:
            return np.reshape(array, shape, copy=False)
        except ValueError:
            array = buffers.copy(array)
    return array.reshape(shape)


def expand(array: np.ndarray, size: Shape) -> np.ndarray:
    array = np.asarray(array)
    extra = len(size) - array.ndim
    if extra < 0:
        raise ValueError(f"{len(size)} sizes are too few for {array.ndim} dimensions")
    shape, strides = list(size), [0] * len(size)
    for at, (old, step) in enumerate(zip(array.shape, array.strides, strict=True), extra):
        if size[at] == old or size[at] == -1:
            shape[at], strides[at] = old, step
        elif old != 1:
            raise ValueError(f"dimension {at} has size {old}, so it cannot become {size[at]}")
    if shape and min(shape) < 0:
        raise ValueError(f"{min(shape)} is not a size for a new or repeated dimension")
    if math.prod(shape) == array.size:
        return array.reshape(shape)
    if not array.flags.c_contiguous or not array.size:
        return np.broadcast_to(array, shape)
    view = np.ndarray(shape, array.dtype, array, 0, strides)  # Three times as fast.
    view.setflags(write=False)
    return view


def inferred(shape: Shape, sizes: Shape) -> Shape:
    """`sizes` with its -1 worked out, so that it has as many elements as `shape`."""
    total, known = math.prod(shape), math.prod(n for n in sizes if not _is_open(n))
    found = tuple(total // known if _is_open(n) and known != 0 else n for n in sizes)
    if all(type(n) is int for n in (*shape, *sizes)):
        if math.prod(found) != total or min(found, default=0) < 0 or sizes.count(-1) > 1:
            raise ValueError(f"cannot reshape {list(shape)} into {list(sizes)}")
    return found


def expanded(shape: Shape, sizes: Shape) -> Shape:
    """`sizes` with the old size in place of each -1."""
    pairs = zip(padded(shape, len(sizes)), sizes, strict=True)
    return tuple(old if _is_open(new) else new for old, new in pairs)


def _is_open(size: Any) -> bool:
    return type(size) is int and size == -1


def transpose(array: np.ndarray, dim0: int, dim1: int) -> np.ndarray:
    if array.ndim:
        return array.swapaxes(dim0, dim1)
    axis_of(dim0, 0), axis_of(dim1, 0)
    return array[...]


def inverse_permutation(dims: Shape) -> Shape:
    return tuple(sorted(range(len(dims)), key=lambda at: dims[at] % len(dims)))


def moved(ndim: int, source: Shape, destination: Shape) -> Shape:
    """The permutation that takes some axes to new places and keeps the order of the rest."""
    if len(source) != len(destination):
        raise ValueError("source and destination must name equally many dimensions")
    placed = dict(zip(axes_of(destination, ndim), axes_of(source, ndim), strict=True))
    rest = (axis for axis in range(ndim) if axis not in placed.values())
    return tuple(placed[at] if at in placed else next(rest) for at in range(ndim))


def squeezed(shape: Shape, dims: Shape | None) -> Shape:
    axes = range(len(shape)) if dims is None else axes_of(dims, len(shape))
    return tuple([size for axis, size in enumerate(shape) if size != 1 or axis not in axes])


def unsqueezed(shape: Shape, dim: int) -> Shape:
    sizes = list(shape)
    sizes.insert(axis_of(dim, len(shape) + 1), 1)
    return tuple(sizes)


def flattened(shape: Shape, start_dim: int, end_dim: int) -> Shape:
    start, end = axis_of(start_dim, len(shape)), axis_of(end_dim, len(shape)) + 1
    if start >= end:
        raise ValueError("start_dim cannot come after end_dim")
    return (*shape[:start], math.prod(shape[start:end]), *shape[end:])


def unflattened(shape: Shape, dim: int, sizes: Shape) -> Shape:
    axis = real_axis(dim, len(shape))
    known = math.prod(size for size in sizes if size != -1)
    parts = [shape[axis] // known if size == -1 and known else size for size in sizes]
    if not parts or sizes.count(-1) > 1 or min(parts) < 0 or math.prod(parts) != shape[axis]:
        raise ValueError(f"sizes {list(sizes)} do not multiply to {shape[axis]}")
    return (*shape[:axis], *parts, *shape[axis + 1 :])


def padded(shape: Shape, ndim: int) -> Shape:
    """With leading ones, up to `ndim` axes."""
    return (1,) * (ndim - len(shape)) + tuple(shape)


def broadcast(shapes: Sequence[Shape]) -> Shape:
    return np.broadcast_shapes(*shapes)


def select_key(shape: Shape, dim: int, index: int) -> Key:
    return (WHOLE,) * real_axis(dim, len(shape)) + (index, ...)


def slice_key(shape: Shape, dim: int, start: int | None, end: int | None, step: int = 1) -> Key:
    return (WHOLE,) * real_axis(dim, len(shape)) + (slice(start, end, step),)


def narrow_key(shape: Shape, dim: int, start: int, length: int) -> Key:
    size = shape[real_axis(dim, len(shape))]
    if not -size <= start <= size:
        raise IndexError(f"start {start} is out of range for size {size}")
    start += size if start < 0 else 0
    if not 0 <= length <= size - start:
        raise ValueError(f"length {length} from {start} does not fit in size {size}")
    return slice_key(shape, dim, start, start + length)


def unbind_keys(shape: Shape, dim: int) -> list[Key]:
    before = (WHOLE,) * real_axis(dim, len(shape))
    return [(*before, index, ...) for index in range(shape[dim])]


def between_keys(shape: Shape, dim: int, cuts: Sequence[int]) -> list[Key]:
    """The slices between these positions, which may overlap."""
    return [slice_key(shape, dim, *ends) for ends in itertools.pairwise([0, *cuts, None])]


def split_sizes(shape: Shape, dim: int, each: int) -> Shape:
    """Parts of `each`, and what is left."""
    size = shape[real_axis(dim, len(shape))]
    if each < 0 or (size and not each):
        raise ValueError(f"cannot split size {size} into parts of {each}")
    return tuple(min(each, size - start) for start in range(0, size, each or 1)) or (0,)


def chunk_sizes(shape: Shape, dim: int, chunks: int) -> Shape:
    if chunks <= 0:
        raise ValueError(f"the number of chunks must be positive, not {chunks}")
    size = shape[real_axis(dim, len(shape))]
    return split_sizes(shape, dim, -(-size // chunks)) if size else (0,) * chunks


def section_sizes(shape: Shape, dim: int, sections: int, exact: bool = False) -> Shape:
    """Exactly `sections` parts, the longer ones first."""
    if sections <= 0:
        raise ValueError(f"the number of sections must be positive, not {sections}")
    each, longer = divmod(shape[real_axis(dim, len(shape))], sections)
    if exact and longer:
        raise ValueError(f"size {shape[dim]} is not divisible by {sections}")
    return (each + 1,) * longer + (each,) * (sections - longer)


def split(array: np.ndarray, sizes: Shape, dim: int) -> list[np.ndarray]:
    before = (WHOLE,) * real_axis(dim, array.ndim)
    if sum(sizes) != array.shape[dim] or (sizes and min(sizes) < 0):
        raise ValueError(f"sizes {list(sizes)} do not add up to {array.shape[dim]}")
    ends = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [array[(*before, slice(start, end))] for start, end in ends]


def cat(arrays: Sequence[np.ndarray], dim: int) -> np.ndarray:
    """As in PyTorch, arrays of shape (0,) fit anywhere."""
    if not arrays:
        raise ValueError("expected at least one tensor")
    parts = [array for array in arrays if array.shape != (0,)]
    if not parts:
        return arrays[0]
    first = parts[0]
    size = (first.nbytes + parts[-1].nbytes) * len(parts) // 2  # Roughly.
    if size < buffers.SMALLEST or any(p.ndim != first.ndim for p in parts):
        return np.ascontiguousarray(np.concatenate(parts, dim))
    shape = list(first.shape)
    shape[real_axis(dim, first.ndim)] = sum(part.shape[dim] for part in parts)
    return np.concatenate(parts, dim, buffers.empty(tuple(shape), np.result_type(*parts)))


def cat_sizes(shapes: Sequence[Shape], dim: int) -> Shape:
    return tuple([0 if shape == (0,) else shape[dim] for shape in shapes])


def joined(shapes: Sequence[Shape], dim: int) -> Shape:
    """The shape that `cat` gives."""
    rank = max(map(len, shapes))
    parts, axis = [shape for shape in shapes if len(shape) == rank], real_axis(dim, rank)
    return (*parts[0][:axis], sum(shape[axis] for shape in parts), *parts[0][axis + 1 :])


def stack(arrays: Sequence[np.ndarray], dim: int) -> np.ndarray:
    if not arrays:
        raise ValueError("expected at least one tensor")
    shape = arrays[0].shape
    for at, array in enumerate(arrays):
        if array.shape != shape:
            raise ValueError(f"tensor {at} has shape {list(array.shape)}, not {list(shape)}")
    axis = axis_of(dim, len(shape) + 1)
    if not axis and arrays[0].nbytes * len(arrays) < buffers.SMALLEST:
        return np.array(arrays)
    dtype = np.result_type(*{array.dtype for array in arrays})
    return np.stack(arrays, axis, buffers.empty((*shape[:axis], len(arrays), *shape[axis:]), dtype))
