"""Functions that build an array from the elements of others: joining, repeating and padding."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import ArrayLike, DTypeLike

from gradsmith.numpy._array import Array, coerce, deliver, lift, ndarray, wrap
from gradsmith.numpy._options import Axes, Casting, ShapeLike
from gradsmith.numpy._promotion import common_dtype, joint_dtype
from gradsmith.numpy._registry import implements
from gradsmith.numpy._shapes import along, as_shape, atleast_2d, atleast_3d, flat_or_axis
from gradsmith.numpy._values import (
    check_cast,
    dtype_of,
    holdable,
    is_tracing,
    operand,
    plain,
    unaliased,
)
from runtime.operators.arguments import is_wrapped
from runtime.operators.registry import ops


def _operands(
    name: str, arrays: Sequence[ArrayLike], dtype: DTypeLike | None, casting: Casting
) -> list[Any]:
    if not len(arrays):
        raise ValueError(f"need at least one array to {name}")
    arrays = list(arrays)
    dtypes = {dtype_of(array) for array in arrays}
    if dtype is None:
        dtype = joint_dtype(*arrays) if len(dtypes) > 1 else next(iter(dtypes))
    dtype = holdable(dtype)
    for source in dtypes:
        check_cast(name, source, dtype, casting)
    return [operand(array, dtype) for array in arrays]


@implements(np.concatenate)
def concatenate(
    arrays: Sequence[ArrayLike],
    /,
    axis: int | None = 0,
    out: Array | None = None,
    *,
    dtype: DTypeLike | None = None,
    casting: Casting = "same_kind",
) -> Array:
    if axis is None:
        arrays, axis = [coerce(array).reshape(-1) for array in arrays], 0
    parts = _operands("concatenate", arrays, dtype, casting)
    ranks = {part.ndim for part in parts}
    if 0 in ranks:
        raise ValueError("zero-dimensional arrays cannot be concatenated")
    if len(ranks) > 1:
        raise ValueError("all the input arrays must have same number of dimensions")
    joined = ops.cat(parts, normalize_axis_index(axis, ranks.pop()))
    return deliver(wrap(unaliased(joined, parts[0])), out, casting)


@implements(np.stack)
def stack(
    arrays: Sequence[ArrayLike],
    axis: int = 0,
    out: Array | None = None,
    *,
    dtype: DTypeLike | None = None,
    casting: Casting = "same_kind",
) -> Array:
    parts = _operands("stack", arrays, dtype, casting)
    stacked = ops.stack(parts, normalize_axis_index(axis, parts[0].ndim + 1))
    return deliver(wrap(unaliased(stacked, parts[0])), out, casting)


@implements(np.hstack)
def hstack(
    tup: Sequence[ArrayLike], *, dtype: DTypeLike | None = None, casting: Casting = "same_kind"
) -> Array:
    parts = [part if part.ndim else part[None] for part in map(coerce, tup)]
    return concatenate(parts, int(parts[0].ndim > 1), dtype=dtype, casting=casting)


@implements(np.vstack)
def vstack(
    tup: Sequence[ArrayLike], *, dtype: DTypeLike | None = None, casting: Casting = "same_kind"
) -> Array:
    parts = [coerce(part) for part in tup]
    if all(part.ndim == 1 for part in parts):
        return stack(parts, dtype=dtype, casting=casting)
    return concatenate([atleast_2d(part) for part in parts], dtype=dtype, casting=casting)


@implements(np.dstack)
def dstack(tup: Sequence[ArrayLike]) -> Array:
    return concatenate([atleast_3d(part) for part in tup], 2)


@implements(np.column_stack)
def column_stack(tup: Sequence[ArrayLike]) -> Array:
    parts = [coerce(part) for part in tup]
    return concatenate([part.reshape(-1, 1) if part.ndim < 2 else part for part in parts], 1)


@implements(np.append)
def append(arr: ArrayLike, values: ArrayLike, axis: int | None = None) -> Array:
    return concatenate([arr, values], axis)


def _nesting(blocks: ArrayLike) -> tuple[int, int]:
    """How deep the lists go, and how many axes the result has."""
    if isinstance(blocks, tuple):
        raise TypeError("block: only lists can be used to arrange blocks, not tuples")
    if not isinstance(blocks, list):
        return 0, np.ndim(blocks)
    found = [_nesting(item) for item in blocks]
    if len({depth for depth, _ in found}) != 1:
        raise ValueError("block: the lists must not be empty, and must be equally deep")
    depth = found[0][0] + 1
    return depth, max(depth, *(ndim for _, ndim in found))


@implements(np.block)
def block(arrays: ArrayLike) -> Array:
    depth, ndim = _nesting(arrays)

    def assembled(blocks: Any, depth: int) -> Array:
        if depth:
            return concatenate([assembled(item, depth - 1) for item in blocks], -depth)
        array = coerce(blocks)
        return array[(None,) * (ndim - array.ndim)] if array.ndim < ndim else array

    return assembled(arrays, depth) if depth else np.copy(arrays)


@implements(np.tile)
def tile(A: ArrayLike, reps: ShapeLike) -> Array:
    tensor, reps = lift(A)._tensor, as_shape(plain(reps, "the counts of numpy.tile"))
    return wrap(unaliased(ops.tile(tensor, reps), tensor))


@implements(np.repeat)
def repeat(a: ArrayLike, repeats: ArrayLike, axis: int | None = None) -> Array:
    a, axis = flat_or_axis(a, axis)
    repeats = plain(repeats, "the counts of numpy.repeat")
    if np.ndim(repeats):
        return a[along(axis, np.repeat(np.arange(a.shape[axis]), repeats))]
    before, size, after = a.shape[:axis], a.shape[axis], a.shape[axis + 1 :]
    copies = np.broadcast_to(a[along(axis + 1, None)], (*before, size, int(repeats), *after))
    return copies.copy().reshape(*before, size * int(repeats), *after)


@implements(np.resize)
def resize(a: ndarray, new_shape: ShapeLike) -> Array:
    shape = as_shape(new_shape)
    if not a.size:
        return np.zeros_like(a, shape=shape)
    return a.reshape(-1)[np.arange(math.prod(shape)) % a.size].reshape(shape)


@implements(np.roll)
def roll(a: ArrayLike, shift: ArrayLike, axis: Axes | None = None) -> Array:
    a = lift(a)
    if axis is None:
        return roll(a.reshape(-1), shift, 0).reshape(a.shape)
    shifts: dict[int, int] = {}
    axes = normalize_axis_tuple(axis, a.ndim, allow_duplicate=True)
    for by, at in np.broadcast(plain(shift, "the shift of numpy.roll"), axes):
        shifts[int(at)] = shifts.get(at, 0) + int(by)
    return wrap(unaliased(ops.roll(a._tensor, tuple(shifts.values()), tuple(shifts)), a._tensor))


@implements(np.delete)
def delete(arr: ArrayLike, obj: ArrayLike | slice, axis: int | None = None) -> Array:
    arr, axis = flat_or_axis(arr, axis)
    # In a trace the positions and the length may both vary.
    if is_tracing() and (is_wrapped(obj) or type(arr.shape[axis]) is not int):
        keep = wrap(ops.ones((arr.shape[axis],), dtype=np.dtype(bool)))
        keep[list(obj) if isinstance(obj, tuple) else obj] = False
        return arr[along(axis, keep)]
    kept = np.delete(np.arange(arr.shape[axis]), plain(obj, "the positions of numpy.delete"))
    return arr[along(axis, kept)]


@implements(np.insert)
def insert(
    arr: ArrayLike, obj: ArrayLike | slice, values: ArrayLike, axis: int | None = None
) -> Array:
    """NumPy arranges the elements' serial numbers, and one gather follows them."""
    arr, axis = flat_or_axis(arr, axis)
    values = lift(values, arr.dtype)
    old = np.arange(arr.size).reshape(arr.shape)
    new = np.arange(values.size).reshape(values.shape) + arr.size
    sources = np.insert(old, plain(obj, "the positions of numpy.insert"), new, axis)
    return concatenate([arr, values], None)[sources]


_PAD_KEYWORDS = {
    "constant": "constant_values",
    "linear_ramp": "end_values",
    **dict.fromkeys(["maximum", "mean", "median", "minimum"], "stat_length"),
    **dict.fromkeys(["reflect", "symmetric"], "reflect_type"),
    **dict.fromkeys(["edge", "wrap", "empty"], ""),
}
_STATISTICS: dict[str, Any] = {
    "maximum": np.max,
    "mean": np.mean,
    "median": np.median,
    "minimum": np.min,
}


def _per_side(value: ArrayLike, ndim: int) -> Array:
    return np.broadcast_to(coerce(value), (ndim, 2))


@implements(np.pad)
def pad(
    array: ArrayLike,
    pad_width: ArrayLike | dict[int, ArrayLike],
    mode: str = "constant",
    **kwargs: Any,
) -> Any:
    array = lift(array)
    if not isinstance(mode, str) or mode not in _PAD_KEYWORDS:
        raise NotImplementedError(f"pad: mode={mode!r} is not supported by gradsmith")
    if unknown := set(kwargs) - {_PAD_KEYWORDS[mode]}:
        raise ValueError(f"unsupported keyword arguments for mode '{mode}': {unknown}")
    if isinstance(pad_width, dict):
        given = {normalize_axis_index(axis, array.ndim): w for axis, w in pad_width.items()}
        pad_width = [np.broadcast_to(given.get(axis, 0), 2) for axis in range(array.ndim)]
    widths = _per_side(plain(pad_width, "the widths of numpy.pad"), array.ndim)
    if widths.dtype.kind != "i":
        raise TypeError("`pad_width` must be of integral type.")
    if (widths < 0).any():
        raise ValueError("index can't contain negative values")
    option = kwargs.get(_PAD_KEYWORDS[mode])
    padded: Array = array
    for axis, width in enumerate(widths.tolist()):
        if not any(width):
            continue
        if mode in ("edge", "wrap", "reflect", "symmetric"):
            padded = _continued(padded, axis, width, mode, option)
        else:
            sides = [_margin(padded, axis, side, width[side], mode, option) for side in (0, 1)]
            padded = concatenate([sides[0], padded, sides[1]], axis)
    return array.copy() if padded is array else padded


def _continued(
    array: Array, axis: int, width: Sequence[int], mode: Any, reflect_type: str | None
) -> Array:
    size = array.shape[axis]
    if reflect_type != "odd":
        return array[along(axis, np.pad(np.arange(size), width, mode))]
    # An odd reflection is linear in the elements, so its weights are the padded identity.
    weights = np.pad(np.eye(size, dtype=array.dtype), (width, (0, 0)), mode, reflect_type="odd")
    margins = weights[: width[0]], weights[width[0] + size :]
    before, after = (np.moveaxis(np.tensordot(w, array, (1, axis)), 0, axis) for w in margins)
    return concatenate([before, array, after], axis)


def _margin(
    array: Array, axis: int, side: int, width: int, mode: str, option: ArrayLike | None
) -> Array:
    """What goes before (side 0) or after (side 1) the array along one axis."""
    shape = (*array.shape[:axis], width, *array.shape[axis + 1 :])
    value = None if option is None else _per_side(option, array.ndim)[axis, side]
    if mode in _STATISTICS:
        length = array.shape[axis] if value is None else int(value)
        part = array[along(axis, slice(-length, None) if side else slice(length))]
        value = _STATISTICS[mode](part, axis, keepdims=True)
        value = value if array.dtype.kind in "fc" else np.round(value)
    elif mode == "linear_ramp":
        edge = array[along(axis, -side)]
        end = lift(0 if value is None else value, common_dtype(edge, 0.0))
        value = np.linspace(end, edge, width, endpoint=False, dtype=array.dtype, axis=axis)
        value = np.flip(value, axis) if side else value
    return np.full(shape, 0 if value is None else value, array.dtype, like=array)
