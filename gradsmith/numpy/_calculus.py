"""Differences, integrals, interpolation and convolution of sampled functions."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import ArrayLike

from gradsmith.numpy._array import Array, Real, coerce, inexact, lift, ndarray, wrap
from gradsmith.numpy._options import Axes
from gradsmith.numpy._promotion import at_least, common_dtype, joint_dtype
from gradsmith.numpy._registry import implements, only
from gradsmith.numpy._shapes import along
from gradsmith.numpy._ufuncs import NO_VALUE, kept_shape
from gradsmith.numpy._values import check_cast, holds, tensor_of
from runtime.operators.registry import ops

_HEAD, _TAIL = slice(None, -1), slice(1, None)


@implements(np.diff)
def diff(
    a: ArrayLike,
    n: int = 1,
    axis: int = -1,
    prepend: ArrayLike = NO_VALUE,
    append: ArrayLike = NO_VALUE,
) -> Array:
    if n < 0:
        raise ValueError(f"order must be non-negative but got {n}")
    a = coerce(a)
    if n == 0:
        return a
    axis = normalize_axis_index(axis, a.ndim)
    parts = [coerce(part) for part in (prepend, a, append) if part is not NO_VALUE]
    if len(parts) > 1:
        edge = kept_shape(a.shape, [axis])
        a = np.concatenate([p if p.ndim else np.broadcast_to(p, edge) for p in parts], axis)
    for _ in range(n):
        later, earlier = a[along(axis, _TAIL)], a[along(axis, _HEAD)]
        a = later != earlier if a.dtype.kind == "b" else later - earlier
    return a


@implements(np.ediff1d)
def ediff1d(
    ary: ArrayLike, to_end: ArrayLike | None = None, to_begin: ArrayLike | None = None
) -> Array:
    steps = diff(lift(ary).reshape(-1))
    parts = [part for part in (to_begin, steps, to_end) if part is not None]
    return np.concatenate(parts, None, dtype=steps.dtype)


def _slopes(f: ndarray, spacing: Any, edge_order: int) -> Array:
    """The derivative along the first axis, of the parabola through each three neighbours."""
    if f.shape[0] <= edge_order:
        raise ValueError("gradient: an axis needs at least (edge_order + 1) elements")
    if not np.ndim(spacing):
        inner = (f[2:] - f[:-2]) / (2.0 * spacing)
        if edge_order == 1:
            first, last = (f[1:2] - f[:1]) / spacing, (f[-1:] - f[-2:-1]) / spacing
        else:
            first = (2 * f[1:2] - 1.5 * f[:1] - 0.5 * f[2:3]) / spacing
            last = (1.5 * f[-1:] - 2 * f[-2:-1] + 0.5 * f[-3:-2]) / spacing
        return np.concatenate([first, inner, last])
    if np.shape(spacing) != f.shape[:1]:
        raise ValueError("when 1d, distances must match the length of the corresponding dimension")
    points = coerce(spacing)
    points = points if points.dtype.kind in "fc" else points.astype(float)
    widths = np.diff(points).reshape(-1, *[1] * (f.ndim - 1))
    chords = diff(f, axis=0) / widths
    bends = (chords[1:] - chords[:-1]) / (widths[1:] + widths[:-1])
    first, last = chords[:1], chords[-1:]
    if edge_order == 2:
        first, last = first - bends[:1] * widths[:1], last + bends[-1:] * widths[-1:]
    return np.concatenate([first, chords[:-1] + bends * widths[:-1], last])


@implements(np.gradient)
def gradient(
    f: ArrayLike, *varargs: ArrayLike, axis: Axes | None = None, edge_order: int = 1
) -> Any:
    if edge_order not in (1, 2):
        raise ValueError("gradient: `edge_order` must be 1 or 2")
    f = inexact(f)
    axes = range(f.ndim) if axis is None else normalize_axis_tuple(axis, f.ndim)
    spacings = varargs or (1.0,)
    if len(spacings) == 1 and not np.ndim(spacings[0]):
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise TypeError("gradient: give no spacing, one number, or one spacing for each axis")
    slopes = [
        lift(_slopes(f.swapaxes(0, at) if at else f, spacing, edge_order), f.dtype)
        for at, spacing in zip(axes, spacings, strict=True)
    ]
    slopes = [
        slope.swapaxes(0, at) if at else slope for slope, at in zip(slopes, axes, strict=True)
    ]
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


@implements(np.trapezoid)
def trapezoid(
    y: ArrayLike, x: ArrayLike | None = None, dx: ArrayLike = 1.0, axis: int = -1
) -> Array:
    y = coerce(y)
    at = normalize_axis_index(axis, y.ndim)
    if x is not None and (x := coerce(x)).ndim == 1:
        dx = np.diff(x).reshape(-1, *[1] * (y.ndim - at - 1))
    elif x is not None:
        dx = np.diff(coerce(x), axis=axis)
    return (lift(dx * (y[along(at, _TAIL)] + y[along(at, _HEAD)])) / 2.0).sum(axis)


@implements(np.unwrap)
def unwrap(
    p: ArrayLike, discont: Real | None = None, axis: int = -1, *, period: float | Array = 2 * np.pi
) -> Array:
    p = lift(p, common_dtype(coerce(p), period))
    steps = diff(p, axis=axis)
    half = period / 2
    # A step of exactly half a period keeps its sign.
    turns = np.sign(steps) * np.ceil(abs(steps) / period - 0.5)
    turns = np.where(abs(steps) < (half if discont is None else discont), 0, turns)
    shifts = period * np.cumulative_sum(turns, axis=axis, include_initial=True)
    return (p - shifts).astype(p.dtype, copy=False)


def _gathered(table: Array, index: Array) -> Any:
    return lift(table)[index] if holds(index) else table[index]


@implements(np.interp)
def interp(
    x: ArrayLike,
    xp: ArrayLike,
    fp: ArrayLike,
    left: ArrayLike | None = None,
    right: ArrayLike | None = None,
    period: float | Array | None = None,
) -> ndarray:
    check_cast("interp", joint_dtype(x, xp), np.dtype(float), "safe")
    x, xp = (coerce(value).astype(float, copy=False) for value in (x, xp))
    fp = lift(fp, at_least(float, fp))
    if xp.ndim != 1 or fp.ndim != 1 or xp.shape[0] != fp.shape[0] or xp.shape == (0,):
        raise ValueError(
            "interp: `xp` and `fp` must be one-dimensional, equally long, and not empty"
        )
    if period is not None:
        period, left, right = abs(period), None, None
        x, xp = x % period, xp % period
        order = np.argsort(xp)
        xp, fp = _gathered(xp, order), fp[order]
        xp = np.concatenate([xp[-1:] - period, xp, xp[:1] + period])
        fp = np.concatenate([fp[-1:], fp, fp[:1]])
    before, after = x < xp[0], x > xp[-1]
    if xp.shape == (1,):
        result = np.broadcast_to(fp[0], x.shape).copy()
    else:
        inside = np.where(before, xp[0], np.where(after, xp[-1], x))
        cell = np.searchsorted(xp[1:-1], inside, side="right")
        start, value = _gathered(xp, cell), fp[cell]
        width = _gathered(xp, cell + 1) - start
        # Only a last cell can have no width, and there the last value holds.
        flat = width == 0
        result = value + (fp[cell + 1] - value) * ((inside - start + flat) / (width + flat))
    for outside, fill in ((before, left), (after, right)):
        if fill is not None:
            result = np.where(outside, fill, result)
    return wrap(tensor_of(result), True)


def _pair(name: str, a: ArrayLike, v: ArrayLike, mode: str) -> list[Any]:
    only(name, "mode", mode, "full", "same", "valid")
    dtype = joint_dtype(a, v)
    pair = [np.atleast_1d(lift(value, dtype)) for value in (a, v)]
    if any(array.ndim != 1 or array.shape == (0,) for array in pair):
        raise ValueError(f"{name}: both arrays must be one-dimensional, and not empty")
    return pair


@implements(np.convolve)
def convolve(a: ArrayLike, v: ArrayLike, mode: str = "full") -> Array:
    short, long = sorted(_pair("convolve", a, v, mode), key=len)
    result = wrap(ops._convolve(long._tensor, short._tensor, mode != "valid"))
    start = (len(short) - 1) // 2
    return result[start : start + len(long)] if mode == "same" else result


@implements(np.correlate)
def correlate(a: ArrayLike, v: ArrayLike, mode: str = "valid") -> Array:
    a, v = _pair("correlate", a, v, mode)
    if len(a) < len(v):  # NumPy centres "same" as it would with the two exchanged.
        return convolve(v.conj(), a[::-1], mode)[::-1]
    return convolve(a, v.conj()[::-1], mode)
