"""Functions that pick elements, or store them, by indices and conditions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import ArrayLike

from gradsmith.numpy._array import Array, coerce, deliver, destination, lift, ndarray, wrap
from gradsmith.numpy._options import Axes, Casting
from gradsmith.numpy._promotion import common_dtype
from gradsmith.numpy._registry import implements, only
from gradsmith.numpy._shapes import along, flat_or_axis
from gradsmith.numpy._values import check_cast, operand, unaliased
from runtime.operators.registry import ops

_BOOL = np.dtype(bool)


@implements(np.where)
def where(condition: ArrayLike, x: ArrayLike | None = None, y: ArrayLike | None = None, /) -> Any:
    if x is None and y is None:
        return nonzero(condition)
    if x is None or y is None:
        raise ValueError("either both or neither of x and y should be given")
    dtype = common_dtype(x, y)
    return wrap(ops.where_self(operand(condition, _BOOL), operand(x, dtype), operand(y, dtype)))


@implements(np.argwhere)
def argwhere(a: ArrayLike) -> ndarray:
    return wrap(ops._argwhere(lift(a)._tensor))


@implements(np.nonzero)
def nonzero(a: ArrayLike) -> Any:
    if not np.ndim(a):
        raise ValueError("Calling nonzero on 0d arrays is not allowed.")
    return tuple(argwhere(a).T)


@implements(np.flatnonzero)
def flatnonzero(a: ArrayLike) -> Array:
    return nonzero(lift(a).reshape(-1))[0]


@implements(np.select)
def select(
    condlist: Sequence[ArrayLike], choicelist: Sequence[ArrayLike], default: ArrayLike = 0
) -> Array:
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError("select: there must be one choice for each of one or more conditions")
    result = lift(default, common_dtype(*choicelist, default))
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        check_cast("select", coerce(condition).dtype, _BOOL, "safe")
        result = where(condition, choice, result)
    return result


@implements(np.piecewise)
def piecewise(
    x: ArrayLike, condlist: Any, funclist: Sequence[Any], *args: object, **kw: object
) -> Array:
    """Each function sees only its own elements, so none is differentiated outside its domain."""
    x = lift(x)
    if not isinstance(condlist, list | tuple) and np.ndim(condlist) == x.ndim:
        condlist = [condlist]
    elif x.ndim and not np.ndim(condlist[0]):
        condlist = [condlist]
    conditions = [lift(condition, bool) for condition in condlist]
    if len(funclist) == len(conditions) + 1:
        conditions.append(~np.any(np.stack(conditions), axis=0))
    if len(funclist) != len(conditions):
        count = len(conditions)
        raise ValueError(
            f"with {count} condition(s), either {count} or {count + 1} functions are expected"
        )
    result = np.zeros_like(x)
    for condition, piece in zip(conditions, funclist, strict=True):
        result[condition] = piece(x[condition], *args, **kw) if callable(piece) else piece
    return result


def _in_range(name: str, indices: ArrayLike, size: int, mode: str) -> Array:
    only(name, "mode", mode, "raise", "wrap", "clip")
    indices = coerce(indices)
    if indices.size:
        check_cast(name, indices.dtype, np.dtype(np.intp), "same_kind")
    indices = indices.astype(np.intp, copy=False)
    if mode == "raise":
        return indices
    return indices % size if mode == "wrap" else np.clip(indices, 0, size - 1)


@implements(np.take)
def take(
    a: ArrayLike,
    indices: ArrayLike,
    axis: int | None = None,
    out: Array | None = None,
    mode: str = "raise",
) -> Array:
    a, axis = flat_or_axis(a, axis)
    taken = a[along(axis, _in_range("take", indices, a.shape[axis], mode))]
    return deliver(wrap(unaliased(taken._tensor, a._tensor), True), out)


def _key_along(shape: tuple[int, ...], indices: ArrayLike, axis: int) -> tuple[Any, ...]:
    indices = coerce(indices)
    if indices.ndim != len(shape):
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    if indices.dtype.kind not in "iu":
        raise IndexError("`indices` must be an integer array")
    return tuple(
        indices if at == axis else np.arange(size).reshape(-1, *[1] * (len(shape) - at - 1))
        for at, size in enumerate(shape)
    )


@implements(np.take_along_axis)
def take_along_axis(arr: ArrayLike, indices: ArrayLike, axis: int | None = -1) -> Array:
    arr, axis = flat_or_axis(arr, axis)
    return arr[_key_along(arr.shape, indices, axis)]


@implements(np.put_along_axis)
def put_along_axis(arr: ArrayLike, indices: ArrayLike, values: ArrayLike, axis: int | None) -> None:
    arr, indices, values = destination(arr, indices, values)
    if axis is None:
        np.put(arr, indices, values)
    else:
        arr[_key_along(arr.shape, indices, normalize_axis_index(axis, arr.ndim))] = values


@implements(np.choose)
def choose(
    a: ArrayLike, choices: Sequence[ArrayLike], out: Array | None = None, mode: str = "raise"
) -> Array:
    dtype = common_dtype(*choices)
    index = _in_range("choose", a, len(choices), mode)
    # A negative index must be out of range, and not count from the end.
    index = np.where(index < 0, len(choices), index)
    index, *options = np.broadcast_arrays(index, *(lift(choice, dtype) for choice in choices))
    return deliver(take_along_axis(np.stack(options), index[None], 0)[0], out)


@implements(np.compress)
def compress(
    condition: ArrayLike, a: ArrayLike, axis: int | None = None, out: Array | None = None
) -> Array:
    if np.ndim(condition) != 1:
        raise ValueError("condition must be a 1-d array")
    return take(a, np.flatnonzero(coerce(condition)), axis, out)


@implements(np.extract)
def extract(condition: ArrayLike, arr: ArrayLike) -> Array:
    return take(arr, np.flatnonzero(coerce(condition)))


@implements(np.put)
def put(a: ArrayLike, ind: ArrayLike, v: ArrayLike, mode: str = "raise") -> None:
    a, ind, v = destination(a, ind, v)
    flat = _in_range("put", ind, a.size, mode).reshape(-1)
    values = coerce(v).reshape(-1)
    if not values.size or not flat.size:
        return
    a = np.atleast_1d(a)
    key = []
    for size in a.shape[:0:-1]:
        flat, position = np.divmod(flat, size)
        key.append(position)
    a[(flat, *key[::-1])] = values if values.size == 1 else np.resize(values, flat.shape)


@implements(np.putmask)
def putmask(a: ArrayLike, /, mask: ArrayLike, values: ArrayLike) -> None:
    a, mask, values = destination(a, mask, values)
    chosen = coerce(mask).reshape(a.shape).astype(bool)
    a[chosen] = np.resize(coerce(values), a.shape)[chosen] if np.size(values) > 1 else values


@implements(np.place)
def place(arr: Array, mask: ArrayLike, vals: ArrayLike) -> None:
    if np.size(mask) != np.size(arr):
        raise ValueError("place: mask and data must be the same size")
    put(arr, np.flatnonzero(coerce(mask)), vals)


@implements(np.copyto)
def copyto(
    dst: ArrayLike, src: ArrayLike, casting: Casting = "same_kind", where: ArrayLike = True
) -> None:
    dst, src, where = destination(dst, src, where)
    weak = type(src) in (int, float, complex)
    check_cast("copyto", common_dtype(src, dst) if weak else common_dtype(src), dst.dtype, casting)
    dst[...] = src if where is True else np.where(where, coerce(src).astype(dst.dtype), dst)


@implements(np.fill_diagonal)
def fill_diagonal(a: ArrayLike, val: ArrayLike, wrap: bool = False) -> None:
    a, val = destination(a, val)
    if a.ndim < 2 or (a.ndim > 2 and len(set(a.shape)) > 1):
        raise ValueError("fill_diagonal: the array must be a matrix, or have equal sizes")
    step = sum(a.shape[-1] ** power for power in range(a.ndim))
    end = a.size if wrap or a.ndim > 2 else min(a.size, a.shape[1] ** 2)
    put(a, np.arange(0, end, step), val)


@implements(np.trim_zeros)
def trim_zeros(filt: ndarray, trim: str = "fb", axis: int | None = None) -> Any:
    if filt.ndim != 1 or axis not in (None, 0, -1):
        raise NotImplementedError("trim_zeros: gradsmith supports only one-dimensional arrays")
    only("trim_zeros", "trim", trim.lower(), "f", "b", "fb", "bf")
    kept = np.flatnonzero(np.asarray(filt != 0))
    if not kept.size:
        return filt[:0]
    return filt[
        kept[0] if "f" in trim.lower() else 0 : kept[-1] + 1 if "b" in trim.lower() else None
    ]


@implements(np.apply_along_axis)
def apply_along_axis(
    func1d: Callable[..., Any], axis: int, arr: Any, *args: object, **kwargs: object
) -> Array:
    axis = normalize_axis_index(axis, arr.ndim)
    lanes = np.moveaxis(arr, axis, -1)
    outer = lanes.shape[:-1]
    results = np.stack([lift(func1d(lanes[at], *args, **kwargs)) for at in np.ndindex(outer)])
    inner = results.ndim - 1
    results = results.reshape(outer + results.shape[1:])
    return np.moveaxis(results, range(len(outer), results.ndim), range(axis, axis + inner))


@implements(np.apply_over_axes)
def apply_over_axes(func: Callable[..., Any], a: Array, axes: Axes) -> Array:
    for given in np.atleast_1d(axes).tolist():
        axis = normalize_axis_index(given, a.ndim)
        result = func(a, axis)
        if result.ndim not in (a.ndim, a.ndim - 1):
            raise ValueError("function is not returning an array of the correct shape")
        a = result if result.ndim == a.ndim else np.expand_dims(result, axis)
    return a
