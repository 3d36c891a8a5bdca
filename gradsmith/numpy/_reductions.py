"""Sums, extremes and moments over axes, their running forms, and those that skip NaN."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from gradsmith.numpy._array import Array, coerce, deliver, inexact, lift, ndarray, wrap
from gradsmith.numpy._options import Axes
from gradsmith.numpy._registry import implements
from gradsmith.numpy._shapes import flat_or_axis
from gradsmith.numpy._ufuncs import NO_VALUE, accumulate, kept_shape, reduce, reduced_axes
from runtime.operators.registry import ops


def _given(value: ArrayLike, default: ArrayLike) -> Any:
    return default if value is NO_VALUE else value


def _without_nan(a: ArrayLike, value: float) -> Array:
    a = lift(a)
    return np.where(np.isnan(a), value, a) if a.dtype.kind in "fc" else a


def _total(ufunc: np.ufunc, skip_nan: bool = False) -> Callable[..., Any]:
    def total(
        a: ArrayLike,
        axis: Axes | None = None,
        dtype: DTypeLike | None = None,
        out: Array | None = None,
        keepdims: bool = False,
        initial: ArrayLike = NO_VALUE,
        where: ArrayLike = True,
    ) -> Array:
        a = _without_nan(a, ufunc.identity) if skip_nan else a
        return reduce(ufunc, a, axis, dtype, out, keepdims, initial, where)

    return total


def _extreme(ufunc: np.ufunc) -> Callable[..., Any]:
    def extreme(
        a: ArrayLike,
        axis: Axes | None = None,
        out: Array | None = None,
        keepdims: bool = False,
        initial: ArrayLike = NO_VALUE,
        where: ArrayLike = True,
    ) -> Array:
        return reduce(ufunc, a, axis, None, out, keepdims, initial, where)

    return extreme


def _truth(ufunc: np.ufunc) -> Callable[..., Any]:
    def truth(
        a: ArrayLike,
        axis: Axes | None = None,
        out: Array | None = None,
        keepdims: bool = False,
        *,
        where: ArrayLike = True,
    ) -> Array:
        return reduce(ufunc, a, axis, bool, out, keepdims, NO_VALUE, where)

    return truth


def _running(ufunc: np.ufunc, skip_nan: bool = False) -> Callable[..., Any]:
    def running(
        a: ArrayLike,
        axis: int | None = None,
        dtype: DTypeLike | None = None,
        out: Array | None = None,
    ) -> Array:
        a, axis = flat_or_axis(_without_nan(a, ufunc.identity) if skip_nan else a, axis)
        return accumulate(ufunc, a, axis, dtype, out)

    return running


def _cumulative(ufunc: np.ufunc) -> Callable[..., Any]:
    def cumulative(
        x: ArrayLike,
        /,
        *,
        axis: int | None = None,
        dtype: DTypeLike | None = None,
        out: Array | None = None,
        include_initial: bool = False,
    ) -> Array:
        if axis is None and np.ndim(x) > 1:
            raise ValueError("For arrays which have more than one dimension `axis` is required.")
        x, axis = flat_or_axis(x, axis)
        result = accumulate(ufunc, x, axis, dtype)
        if include_initial:
            first = np.full_like(result, ufunc.identity, shape=kept_shape(x.shape, [axis]))
            result = np.concatenate([first, result], axis)
        return deliver(result, out)

    return cumulative


def _position(largest: bool, skip_nan: bool = False) -> Callable[..., Any]:
    def position(
        a: ArrayLike, axis: int | None = None, out: Array | None = None, *, keepdims: bool = False
    ) -> Array:
        lanes, at = flat_or_axis(a, axis)
        found = wrap(ops._arg_extreme(lanes._tensor, at, largest, skip_nan), True)
        if _given(keepdims, False):
            found = found.reshape(kept_shape(np.shape(a), reduced_axes(axis, np.ndim(a))))
        return deliver(found, out)

    return position


implements(np.sum)(_total(np.add))
implements(np.prod)(_total(np.multiply))
implements(np.nansum)(_total(np.add, skip_nan=True))
implements(np.nanprod)(_total(np.multiply, skip_nan=True))


def minmax(
    a: ArrayLike,
    axis: Axes | None = None,
    out: Array | None = None,
    keepdims: bool = False,
    initial: ArrayLike = NO_VALUE,
    where: ArrayLike = True,
) -> Any:
    starts = initial if isinstance(initial, tuple) else (initial, initial)
    return tuple(
        reduce(ufunc, a, axis, None, target, keepdims, start, where)
        for ufunc, target, start in zip(
            (np.minimum, np.maximum), out or (None, None), starts, strict=True
        )
    )


if hasattr(np, "minmax"):
    implements(np.minmax)(minmax)
implements(np.max, np.amax)(_extreme(np.maximum))
implements(np.min, np.amin)(_extreme(np.minimum))
implements(np.nanmax)(_extreme(np.fmax))
implements(np.nanmin)(_extreme(np.fmin))
implements(np.all)(_truth(np.logical_and))
implements(np.any)(_truth(np.logical_or))
implements(np.cumsum)(_running(np.add))
implements(np.cumprod)(_running(np.multiply))
implements(np.nancumsum)(_running(np.add, skip_nan=True))
implements(np.nancumprod)(_running(np.multiply, skip_nan=True))
implements(np.cumulative_sum)(_cumulative(np.add))
implements(np.cumulative_prod)(_cumulative(np.multiply))
implements(np.argmax)(_position(True))
implements(np.argmin)(_position(False))
implements(np.nanargmax)(_position(True, skip_nan=True))
implements(np.nanargmin)(_position(False, skip_nan=True))


@implements(np.count_nonzero)
def count_nonzero(a: ArrayLike, axis: Axes | None = None, *, keepdims: bool = False) -> Array:
    return lift(a, bool).sum(axis, keepdims=keepdims)


def _count(a: ndarray, axes: tuple[int, ...], keepdims: bool, where: ArrayLike) -> Any:
    """How many elements each lane has, in a form that does not widen `a`."""
    if where is True:
        return math.prod(a.shape[at] for at in axes)
    counts = np.broadcast_to(coerce(where), a.shape).sum(axes, keepdims=keepdims)
    return counts.astype(np.finfo(a.dtype).dtype)


@implements(np.mean)
def mean(
    a: ArrayLike,
    axis: Axes | None = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
    keepdims: bool = False,
    *,
    where: ArrayLike = True,
) -> Array:
    a = inexact(lift(a, dtype))
    axes, keepdims, where = reduced_axes(axis, a.ndim), _given(keepdims, False), _given(where, True)
    if axes and where is True:
        result = wrap(ops.mean(a._tensor, axes, bool(keepdims)), True)
    else:
        result = a.sum(axes, keepdims=keepdims, where=where) / _count(a, axes, keepdims, where)
    return deliver(lift(result, dtype), out, "unsafe")


def _present(a: ArrayLike, where: ArrayLike) -> Array:
    found = ~np.isnan(lift(a))
    return found if _given(where, True) is True else found & where


@implements(np.nanmean)
def nanmean(
    a: ArrayLike,
    axis: Axes | None = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
    keepdims: bool = False,
    *,
    where: ArrayLike = True,
) -> Array:
    return mean(a, axis, dtype, out, keepdims, where=_present(a, where))


def _variance(
    a: ndarray,
    axes: tuple[int, ...],
    ddof: float,
    keepdims: bool,
    where: ArrayLike,
    centre: ArrayLike,
    root: bool,
) -> Array:
    centre = mean(a, axes, keepdims=True, where=where) if centre is NO_VALUE else centre
    deviation = a - centre if where is True else np.where(where, a - centre, 0)
    freedom = _count(a, axes, keepdims, where) - ddof
    freedom = max(freedom, 0) if type(freedom) in (int, float) else np.maximum(freedom, 0)
    if root:  # As a length it cannot overflow, and its square is smooth at zero.
        size = (
            np.linalg.vector_norm(deviation, axis=axes, keepdims=keepdims)
            if axes
            else abs(deviation)
        )
        return size / freedom**0.5
    return (deviation * deviation.conj()).real.sum(axes, keepdims=keepdims) / freedom


def _spread(root: bool, skip_nan: bool = False) -> Callable[..., Any]:
    def spread(
        a: ArrayLike,
        axis: Axes | None = None,
        dtype: DTypeLike | None = None,
        out: Array | None = None,
        ddof: float = 0,
        keepdims: bool = False,
        *,
        where: ArrayLike = True,
        mean: ArrayLike = NO_VALUE,
        correction: float = NO_VALUE,
    ) -> Array:
        if correction is not NO_VALUE and ddof != 0:
            raise ValueError("ddof and correction can't be provided simultaneously.")
        a = inexact(lift(a, dtype))
        axes, ddof = reduced_axes(axis, a.ndim), _given(correction, ddof)
        where = _present(a, where) if skip_nan else _given(where, True)
        keepdims = bool(_given(keepdims, False))
        result: Array
        if axes and where is True and mean is NO_VALUE and a.dtype.kind == "f":
            operator = ops.std if root else ops.var
            result = wrap(operator(a._tensor, axes, correction=ddof, keepdim=keepdims), True)
        else:
            result = _variance(a, axes, ddof, keepdims, where, mean, root)
            if skip_nan:
                result = np.where(_count(a, axes, keepdims, where) > ddof, result, np.nan)[()]
        return deliver(result, out, "unsafe")

    return spread


implements(np.var)(_spread(False))
implements(np.std)(_spread(True))
implements(np.nanvar)(_spread(False, skip_nan=True))
implements(np.nanstd)(_spread(True, skip_nan=True))
