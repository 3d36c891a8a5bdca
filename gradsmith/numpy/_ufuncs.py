"""The methods of ufuncs: `reduce`, `accumulate`, `reduceat`, `outer` and `at`."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import ArrayLike, DTypeLike

from gradsmith.numpy import _indexing
from gradsmith.numpy._array import Array, call_ufunc, coerce, deliver, destination, lift, wrap
from gradsmith.numpy._layouts import as_numpy_lays_out
from gradsmith.numpy._options import Axes
from gradsmith.numpy._promotion import common_dtype, joint_dtype, reduction_dtype
from gradsmith.numpy._registry import UFUNC_METHODS
from gradsmith.numpy._shapes import along
from gradsmith.numpy._values import cast, dtype_of, plain
from runtime.operators.registry import ops

NO_VALUE: Any = np._NoValue


def reduced_axes(axis: Axes | None, ndim: int) -> tuple[int, ...]:
    if type(axis) is int and -ndim <= axis < ndim:
        return (axis % ndim,)
    if axis is None or (ndim == 0 and axis in (0, -1)):
        return tuple(range(ndim))
    return normalize_axis_tuple(axis, ndim)


def kept_shape(shape: Sequence[int], axes: Sequence[int]) -> tuple[int, ...]:
    return tuple(1 if at in axes else size for at, size in enumerate(shape))


def lanes_of(a: Array, axes: tuple[int, ...]) -> Any:
    """`a` with these axes made one, and that one last."""
    rest = [at for at in range(a.ndim) if at not in axes]
    if len(axes) == 1 and axes[0] == a.ndim - 1:
        return a
    sizes = (*(a.shape[at] for at in rest), math.prod(a.shape[at] for at in axes))
    return a.transpose([*rest, *axes]).reshape(sizes)


def _accumuland(
    ufunc: np.ufunc, array: ArrayLike, dtype: DTypeLike | None, out: Array | None
) -> Any:
    if dtype is None:
        dtype = reduction_dtype(ufunc, dtype_of(array) if out is None else joint_dtype(array, out))
    return lift(array, dtype)


_REDUCERS = {
    np.add: "sum",
    np.multiply: "prod",
    np.maximum: "amax",
    np.minimum: "amin",
    np.logaddexp: "logsumexp",
    np.logical_and: "all",
    np.logical_or: "any",
}


def _reduced(ufunc: np.ufunc, a: Any, axes: tuple[int, ...]) -> Any:
    if not axes:
        return a.copy()
    if ufunc in (np.maximum, np.minimum) and a.dtype.kind == "c":
        lanes = lanes_of(a, axes)
        best = (np.argmax if ufunc is np.maximum else np.argmin)(lanes, -1, keepdims=True)
        return np.take_along_axis(lanes, best, -1)[..., 0]
    if ufunc in _REDUCERS:
        return wrap(cast(getattr(ops, _REDUCERS[ufunc])(a._tensor, axes), a.dtype), True)
    lanes = lanes_of(a, axes)
    if ufunc in (np.fmax, np.fmin) and a.dtype.kind == "f":
        missing = np.isnan(lanes)
        sign, extreme = (-1, np.max) if ufunc is np.fmax else (1, np.min)
        best = extreme(np.where(missing, sign * np.inf, lanes), -1)
        return np.where(missing.all(-1), np.nan, best)
    if not lanes.shape[-1]:
        return lift(ufunc.reduce(np.empty(lanes.shape, a.dtype), -1)).copy()
    first, *rest = np.moveaxis(lanes, -1, 0)
    return functools.reduce(ufunc, rest, first.copy())


def reduce(
    ufunc: np.ufunc,
    array: ArrayLike,
    axis: Axes | None = 0,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
    keepdims: bool = False,
    initial: ArrayLike = NO_VALUE,
    where: ArrayLike = True,
) -> Array:
    out = out[0] if isinstance(out, tuple) else out
    a = _accumuland(ufunc, array, dtype, out)
    shape = a.shape
    axes = reduced_axes(axis, len(shape))
    if len(axes) > 1 and ufunc not in _REDUCERS:
        ufunc.reduce(np.ones((1, 1), a.dtype), None)  # NumPy refuses this where order matters.
    started = initial is not NO_VALUE and initial is not None
    if where is not True and where is not NO_VALUE:
        idempotent = ufunc in (np.maximum, np.minimum, np.fmax, np.fmin)
        if ufunc.identity is None and not (started and idempotent):
            raise ValueError(f"{ufunc.__name__} has no identity, so `where` needs `initial`")
        neutral = lift(initial if idempotent else ufunc.identity, a.dtype)
        a = np.where(np.broadcast_to(coerce(where), a.shape), a, neutral)
    if started:
        lanes = lanes_of(a, axes)
        first = np.full((*lanes.shape[:-1], 1), initial, a.dtype, like=a)
        result = _reduced(ufunc, np.concatenate([first, lanes], -1), (lanes.ndim - 1,))
    elif ufunc.identity is None and any(
        type(a.shape[at]) is int and not a.shape[at] for at in axes
    ):
        raise ValueError(
            f"zero-size array to reduction operation {ufunc.__name__} which has no identity"
        )
    else:
        result = _reduced(ufunc, a, axes)
    if keepdims is not NO_VALUE and keepdims:
        result = result.reshape(kept_shape(shape, axes))
    result = wrap(result._tensor, True)
    return result if out is None else deliver(result, out, "unsafe")


_SCANS = {np.add: "cumsum", np.multiply: "cumprod", np.logaddexp: "logcumsumexp"}


def accumulate(
    ufunc: np.ufunc,
    array: ArrayLike,
    axis: int = 0,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
) -> Array:
    out = out[0] if isinstance(out, tuple) else out
    a = _accumuland(ufunc, array, dtype, out)
    axis = normalize_axis_index(axis, a.ndim)
    result: Array
    if ufunc in _SCANS:
        result = lift(getattr(ops, _SCANS[ufunc])(a._tensor, axis), a.dtype)
    elif ufunc in (np.maximum, np.minimum):
        result = wrap((ops.cummax if ufunc is np.maximum else ops.cummin)(a._tensor, axis)[0])
    elif a.shape[axis]:
        result = np.stack(list(itertools.accumulate(np.moveaxis(a, axis, 0), ufunc)), axis)
    else:
        result = a.copy()
    return deliver(result, out, "unsafe")


def reduceat(
    ufunc: np.ufunc,
    array: ArrayLike,
    indices: ArrayLike,
    axis: int = 0,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
) -> Array:
    out = out[0] if isinstance(out, tuple) else out
    a = _accumuland(ufunc, array, dtype, out)
    axis = normalize_axis_index(axis, a.ndim)
    starts = np.asarray(plain(indices, "the indices of reduceat")).tolist()
    if not all(0 <= start < a.shape[axis] for start in starts):
        raise IndexError(f"an index is out of bounds in {ufunc.__name__}.reduceat")
    runs = itertools.pairwise([*starts, a.shape[axis]])
    parts = [_reduced(ufunc, a[along(axis, slice(i, max(i + 1, j)))], (axis,)) for i, j in runs]
    return deliver(np.stack(parts, axis) if parts else a[along(axis, [])], out, "unsafe")


def outer(ufunc: np.ufunc, first: ArrayLike, second: ArrayLike, **keywords: Any) -> Array:
    first, second = coerce(first), coerce(second)
    return call_ufunc(ufunc, first[(..., *[None] * second.ndim)], second, **keywords)


def at(ufunc: np.ufunc, a: ArrayLike, indices: ArrayLike, *operands: ArrayLike) -> None:
    a, indices, *others = destination(a, indices, *operands)
    if isinstance(a, np.ndarray):
        ufunc.at(a, indices, *others)
        return
    gathers = _indexing.split_key(indices, a.ndim)[1] is not None
    if not gathers:
        a[indices] = ufunc(a[indices], *others)
    elif ufunc in (np.add, np.subtract) and common_dtype(a, *others).kind == a.dtype.kind:
        value = lift(others[0], a.dtype)
        _indexing.write(a._tensor, indices, value if ufunc is np.add else -value, accumulate=True)
    else:
        # Each round takes the first remaining visit to each element, so none has a duplicate.
        places = np.arange(a.size).reshape(a.shape)[plain(indices, f"{ufunc.__name__}.at")]
        others = [np.broadcast_to(coerce(other), places.shape).reshape(-1) for other in others]
        places, pending = places.reshape(-1), np.arange(places.size)
        while pending.size:
            firsts = np.unique(places[pending], return_index=True)[1]
            now, pending = pending[firsts], np.delete(pending, firsts)
            key = np.unravel_index(places[now], a.shape)
            a[key] = ufunc(a[key], *(other[now] for other in others))


for _method in (reduce, accumulate, reduceat, outer, at):
    UFUNC_METHODS[_method.__name__] = as_numpy_lays_out(
        getattr(np.ufunc, _method.__name__), _method
    )
