"""Elementwise functions that no single operator stands for."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gradsmith.numpy._array import Array, coerce, deliver, inexact, lift, ndarray, wrap
from gradsmith.numpy._promotion import at_least, common_dtype
from gradsmith.numpy._registry import implements
from gradsmith.numpy._ufuncs import NO_VALUE
from gradsmith.numpy._values import holds, operand, tensor_of, unaliased
from runtime.operators.registry import ops


@implements(np.divmod)
def divmod_(x1: ndarray, x2: ndarray) -> Any:
    return x1 // x2, x1 % x2


@implements(np.modf)
def modf(x: ndarray) -> tuple[ndarray, Array]:
    return wrap(ops.frac(tensor_of(np.where(np.isinf(x), 0, x))), True), np.trunc(x)


@implements(np.ldexp)
def ldexp(x1: ndarray, x2: ArrayLike) -> ndarray:
    return wrap(ops.ldexp(x1._tensor, lift(x2, x1.dtype)._tensor), True)


@implements(np.frexp)
def frexp(x: ndarray) -> Any:
    exponent = wrap(ops._binary_exponent(x._tensor), True)
    return ldexp(x, -exponent), exponent


@implements(np.heaviside)
def heaviside(x1: ArrayLike, x2: ArrayLike) -> Array:
    return np.where(x1 == 0, x2, np.maximum(np.sign(x1), 0))[()]


@implements(np.clip)
def clip(
    a: ArrayLike,
    a_min: ArrayLike | None = NO_VALUE,
    a_max: ArrayLike | None = NO_VALUE,
    out: Array | None = None,
    *,
    min: ArrayLike = NO_VALUE,
    max: ArrayLike = NO_VALUE,
) -> Array:
    if (a_min is NO_VALUE) != (a_max is NO_VALUE):
        raise TypeError("clip() needs both `a_min` and `a_max`, or neither")
    if a_min is not NO_VALUE and not (min is NO_VALUE and max is NO_VALUE):
        raise ValueError("clip: pass `min` and `max`, or `a_min` and `a_max`, but not both")
    given = (min, max) if a_min is NO_VALUE else (a_min, a_max)
    bounds = [None if bound is NO_VALUE else bound for bound in given]
    present = [bound for bound in bounds if bound is not None]
    a = lift(a, common_dtype(coerce(a), *present))
    if not present:
        return deliver(+a, out)
    if not all(type(bound) in (int, float) for bound in present):
        bounds = [bound if bound is None else operand(bound, a.dtype) for bound in bounds]
    return deliver(wrap(ops.clamp(a._tensor, *bounds), True), out)


@implements(np.round, np.around)
def round_(a: ArrayLike, decimals: int = 0, out: Array | None = None) -> Array:
    a = lift(a)
    if a.dtype.kind == "c":
        return deliver(round_(a.real, decimals) + 1j * round_(a.imag, decimals), out)
    if a.dtype.kind != "f" and decimals >= 0:
        return deliver(a.copy(), out)
    if not decimals:
        return deliver(np.rint(a), out)
    scale = 10.0 ** abs(decimals)  # The table's `round` with decimals would not fuse into C.
    result = np.rint(a * scale) / scale if decimals > 0 else np.rint(a / scale) * scale
    return deliver(lift(result, a.dtype), out)


@implements(np.fix)
def fix(x: ArrayLike, out: Array | None = None) -> Array:
    return deliver(np.trunc(lift(x)), out)


@implements(np.angle)
def angle(z: ArrayLike, deg: bool = False) -> Array:
    z = inexact(z)
    radians = wrap(ops.angle(z._tensor), True)
    return radians * (180 / np.pi) if deg else radians


@implements(np.sinc)
def sinc(x: ArrayLike) -> ndarray:
    return wrap(ops.sinc(inexact(x)._tensor), True)


@implements(np.i0)
def i0(x: ArrayLike) -> ndarray:
    return wrap(ops.i0(inexact(x)._tensor), True)


@implements(np.nan_to_num)
def nan_to_num(
    x: ArrayLike,
    copy: bool = True,
    nan: ArrayLike = 0.0,
    posinf: ArrayLike | None = None,
    neginf: ArrayLike | None = None,
) -> Any:
    x = result = lift(x)
    if x.dtype.kind == "c":
        parts = (nan_to_num(part, True, nan, posinf, neginf)._tensor for part in (x.real, x.imag))
        result = wrap(ops.complex(*parts))
    elif x.dtype.kind == "f":
        limits = np.finfo(x.dtype)
        for found, value in [
            (np.isnan(x), nan),
            (x == np.inf, limits.max if posinf is None else posinf),
            (x == -np.inf, limits.min if neginf is None else neginf),
        ]:
            result = lift(np.where(found, lift(value, x.dtype), result))
    result = wrap(unaliased(result._tensor, x._tensor), True)
    return result if copy or not x.ndim else deliver(result, x)


@implements(np.real_if_close)
def real_if_close(a: ndarray, tol: float = 100) -> Array:
    if a.dtype.kind != "c":
        return a
    bound = tol * np.finfo(a.dtype).eps if tol > 1 else tol
    return a.real if (abs(a.imag) < bound).all() else a


def _complex_if(x: ArrayLike, outside: Callable[..., Any]) -> Array:
    """`x`, made complex if it is real and any element is outside the real domain."""
    x = inexact(x)
    widen = x.dtype.kind == "f" and outside(x).any()
    return x.astype(at_least(np.complex64, x)) if widen else x


def _extended(
    function: Callable[..., Any], ufunc: np.ufunc, outside: Callable[[ndarray], Any]
) -> None:
    implements(function)(lambda x: ufunc(_complex_if(x, outside)))


def _negative(x: ndarray) -> Array:
    return x < 0


for _name in ("sqrt", "log", "log2", "log10"):
    _extended(getattr(np.emath, _name), getattr(np, _name), _negative)
for _name in ("arccos", "arcsin", "arctanh"):
    _extended(getattr(np.emath, _name), getattr(np, _name), lambda x: abs(x) > 1)


@implements(np.emath.logn)
def logn(n: ArrayLike, x: ArrayLike) -> Array:
    return np.log(_complex_if(x, _negative)) / np.log(_complex_if(n, _negative))


@implements(np.emath.power)
def extended_power(x: ArrayLike, p: ArrayLike) -> Array:
    return _complex_if(x, _negative) ** (p if holds(p) else np.asarray(p))
