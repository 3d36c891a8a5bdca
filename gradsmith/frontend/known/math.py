"""`math` and `cmath`, as NumPy's functions of one number."""

from __future__ import annotations

import cmath
import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from gradsmith.frontend import lifetime, nests
from gradsmith.frontend.assumptions import never
from gradsmith.frontend.dispatcher import Dispatcher
from gradsmith.frontend.nests import NUMBERS
from gradsmith.frontend.registry import Arguments, Callee, Keywords, Thunk, adapts
from gradsmith.frontend.shadows import seen
from gradsmith.numpy import stop_gradient
from gradsmith.numpy._array import Array, Real, as_number, lift, ndarray, wrap
from gradsmith.numpy._values import hides_values, is_tracing
from runtime.dispatch.boxes import is_batched
from runtime.operators.registry import ops


def _covers(original: Callee, compute: Callable[..., Any], kind: type, sequences: int = 0) -> None:
    """`compute` takes numbers of this kind, or as many lists of them as `sequences` says."""

    def number(value: object) -> Any:
        value = seen(value)
        return as_number(value, kind) if isinstance(value, ndarray) else value

    def differentiated(*given: Any, **named: object) -> Any:
        # Where NumPy would give NaN, Python raises, and programs rely on it.
        if not is_tracing() and not any(is_batched(a._tensor) for a in nests.arrays_in([given])):
            original(*nests.current_values(given, "math"), **nests.current_values(named, "math"))
        numbers = [[*map(number, v)] if sequences else number(v) for v in given]
        result = compute(*numbers, **named)
        if isinstance(result, ndarray) and result.dtype.kind in "fc":
            if (call := lifetime.current.get()) is not None and call.may_catch:
                # The compiled call then fails, and is made again eagerly, where Python raises.
                failed = never(~np.isfinite(result), f"{original.__name__} is not finite")
                result = np.where(failed, np.nan, result)
            return as_number(result, float if result.dtype.kind == "f" else complex)
        return result

    @adapts(original)
    def adapter(d: Dispatcher, function: Callee, given: Arguments, named: Keywords) -> Thunk:
        if not named and NUMBERS.issuperset(map(type, given)):
            return d.opaque(function, given, named)
        if sequences:
            given = tuple(list(d.iterate(items)) for items in given)
        else:
            given = tuple(_converted(d, value) for value in given)
        if nests.needs_shadow((*given, named)):
            return d.known(function, differentiated, given, named)
        return d.generic(function, given, named)


def _converted(d: Dispatcher, value: object) -> Any:
    method = None if type(value) is ndarray else d.method(value, "__float__")
    return method() if method else value


def _operator(name: str) -> Callable[[Any], Any]:
    return lambda x: wrap(getattr(ops, name)(x._tensor), True)


def _log(x: Real, base: Real | None = None) -> Any:
    return np.log(x) if base is None else np.log(x) / np.log(base)


def _hypot(*sides: Array) -> Any:
    return np.hypot(*sides) if len(sides) == 2 else np.linalg.norm(lift(list(sides)))


def _frexp(x: ndarray) -> tuple[ndarray, int]:
    mantissa, exponent = np.frexp(x)
    return lift(mantissa), int(exponent)


def _fsum(terms: list[Real]) -> Real:
    """The slope is that of any sum. The value is the exact one wherever Python can see the terms."""
    total = np.sum(lift(terms))
    if hides_values() or not np.isfinite(total):
        return total
    return math.fsum(nests.current_values(terms, "math.fsum")) + (total - stop_gradient(total))


def _isclose(a: Real, b: Real, *, rel_tol: Real = 1e-9, abs_tol: Real = 0.0) -> Any:
    close = abs(a - b) <= np.maximum(rel_tol * np.maximum(abs(a), abs(b)), abs_tol)
    return (a == b) | (close & np.isfinite(a) & np.isfinite(b))


_SHARED = {
    **{name: getattr(np, name) for name in "exp sqrt log10 sin cos tan sinh cosh tanh".split()},
    **{name: getattr(np, name) for name in "isnan isinf isfinite".split()},
    **{f"a{name}": getattr(np, f"arc{name}") for name in "sin cos tan sinh cosh tanh".split()},
    "log": _log,
    "isclose": _isclose,
}
_REAL = {
    **{name: getattr(np, name) for name in "exp2 expm1 log2 log1p cbrt fabs fmod".split()},
    **{name: getattr(np, name) for name in "copysign degrees ldexp modf nextafter radians".split()},
    **{name: _operator(name) for name in ("erf", "erfc", "lgamma")},
    "atan2": np.arctan2,
    "pow": operator.pow,
    "gamma": _operator("_gamma"),
    "hypot": _hypot,
    "frexp": _frexp,
    "remainder": lambda x, y: x - np.rint(x / y) * y,
}
for _name, _compute in (_SHARED | _REAL).items():
    _covers(getattr(math, _name), _compute, float)
for _name, _compute in _SHARED.items():
    _covers(getattr(cmath, _name), _compute, complex)
_covers(cmath.phase, np.angle, complex)
_covers(cmath.polar, lambda z: (abs(z), np.angle(z)), complex)
_covers(cmath.rect, lambda r, phi: r * np.exp(1j * phi), float)
_covers(math.fsum, _fsum, float, 1)
_covers(math.dist, lambda p, q: np.linalg.norm(lift(p) - lift(q)), float, 2)
if hasattr(math, "sumprod"):
    _covers(math.sumprod, lambda p, q: lift(p) @ lift(q), float, 2)


@adapts(math.prod)
def _prod(d: Dispatcher, function: Callee, given: Arguments, named: Keywords) -> Thunk:
    def product(factors: object, /, *, start: object = 1) -> Any:
        return functools.reduce(functools.partial(d.binary, "mul"), d.iterate(factors), start)

    return functools.partial(product, *given, **named)
