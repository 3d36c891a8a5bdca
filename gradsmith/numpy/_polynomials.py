"""Polynomials as arrays of coefficients, the highest power first."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gradsmith.numpy._array import Array, coerce, inexact, lift, ndarray, wrap
from gradsmith.numpy._linalg import real_if_all_are
from gradsmith.numpy._promotion import joint_dtype
from gradsmith.numpy._registry import implements
from gradsmith.numpy._values import is_tracing
from runtime.operators.registry import ops


def poly1d(c_or_r: Any, r: bool = False, variable: str | None = None) -> Any:
    """NumPy's class, with the leading zeros kept that it would drop along with their derivatives."""
    if isinstance(c_or_r, np.poly1d):
        c_or_r, variable = c_or_r.coeffs, variable or c_or_r.variable
    coefficients = np.atleast_1d(poly(c_or_r) if r else coerce(c_or_r))
    if coefficients.ndim > 1:
        raise ValueError("Polynomial must be 1d only.")
    made = np.poly1d([0.0], variable=variable)
    vars(made)["coeffs"] = coefficients if len(coefficients) else made.coeffs
    return made


def _coefficients(p: ArrayLike) -> Any:
    return p.coeffs if isinstance(p, np.poly1d) else p


def _keeping_class(function: Callable[..., Any]) -> Callable[..., Any]:
    """Given a `poly1d`, it gives one."""

    @functools.wraps(function)
    def call(*args: ArrayLike, **kwargs: object) -> Any:
        result = function(*map(_coefficients, args), **kwargs)
        if not any(isinstance(value, np.poly1d) for value in args):
            return result
        return tuple(map(poly1d, result)) if isinstance(result, tuple) else poly1d(result)

    return call


@implements(np.polyval)
def polyval(p: ArrayLike, x: ArrayLike) -> Array:
    if isinstance(x, np.poly1d):
        composed, *rest = lift(_coefficients(p))
        for coefficient in rest:
            composed = polyadd(polymul(composed, x.coeffs), coefficient)
        return poly1d(composed)
    x = coerce(x)
    value = np.zeros_like(lift(x))
    for coefficient in coerce(_coefficients(p)):
        value = value * x + coefficient
    return value


def _padded(a1: ArrayLike, a2: ArrayLike) -> list[Any]:
    pair = [np.atleast_1d(lift(p)) for p in (a1, a2)]
    length = max(map(len, pair))
    return [np.pad(p, (length - len(p), 0)) for p in pair]


@implements(np.polyadd)
@_keeping_class
def polyadd(a1: ArrayLike, a2: ArrayLike) -> Array:
    return np.add(*_padded(a1, a2))


@implements(np.polysub)
@_keeping_class
def polysub(a1: ArrayLike, a2: ArrayLike) -> Array:
    return np.subtract(*_padded(a1, a2))


@implements(np.polymul)
@_keeping_class
def polymul(a1: ArrayLike, a2: ArrayLike) -> Array:
    """Leading zeros that may vary are kept, since the product has a derivative in them."""
    pair = [coerce(p) for p in (a1, a2)]
    first, second = (np.poly1d(p).coeffs if isinstance(p, np.ndarray) else p for p in pair)
    return np.convolve(first, second)


@implements(np.polydiv)
@_keeping_class
def polydiv(u: ArrayLike, v: ArrayLike) -> Any:
    """The remainder keeps leading zeros, for the reason that `polymul` does."""
    u, v = (np.atleast_1d(inexact(p)) for p in (u, v))
    rest = u.astype(joint_dtype(u, v))
    steps = max(len(u) - len(v) + 1, 0)
    quotient = np.zeros_like(rest, shape=max(steps, 1))
    for at in range(steps):
        quotient[at] = factor = rest[at] / v[0]
        rest[at : at + len(v)] -= factor * v
    return quotient, rest[min(steps, len(u) - 1) :]


@implements(np.polyder)
@_keeping_class
def polyder(p: ArrayLike, m: int = 1) -> Array:
    if m < 0:
        raise ValueError("Order of derivative must be positive (see polyint)")
    p = lift(p)
    for _ in range(m):
        p = p[:-1] * np.arange(len(p) - 1, 0, -1)
    return p


@implements(np.polyint)
@_keeping_class
def polyint(p: ArrayLike, m: int = 1, k: ArrayLike | None = None) -> Array:
    if m < 0:
        raise ValueError("Order of integral must be positive (see polyder)")
    p, constants = lift(p), np.atleast_1d(coerce(0.0 if k is None else k))
    if 1 < len(constants) < m:
        raise ValueError("k must be a scalar or a rank-1 array of length 1 or >m.")
    for at in range(m):
        p = np.append(p / np.arange(len(p), 0, -1), constants[at % len(constants)])
    return p


def _are_paired(roots: ndarray) -> bool:
    """Whether complex roots come in conjugate pairs, so that their polynomial is real."""
    return bool(np.all(np.sort(roots) == np.sort(roots.conj())))


@implements(np.poly)
def poly(seq_of_zeros: ArrayLike) -> Array:
    given: Any = np.atleast_1d(inexact(seq_of_zeros))
    if given.ndim > 2:
        raise ValueError("input must be 1d or non-empty square 2d array.")
    zeros = given if given.ndim == 1 else wrap(ops.linalg_eigvals(given._tensor))
    coefficients = np.ones_like(zeros, shape=1)
    for root in zeros:
        coefficients = np.convolve(coefficients, np.stack([np.ones_like(root), -root]))
    real = given.dtype.kind == "f" or _are_paired(zeros)
    return coefficients.real.copy() if real else coefficients


@implements(np.roots)
def roots(p: ArrayLike) -> Array:
    p = np.atleast_1d(inexact(_coefficients(p)))
    if p.ndim != 1:
        raise ValueError("Input must be a rank-1 array.")
    p = p if is_tracing() else np.trim_zeros(p, "f")
    if len(p) < 2:
        return p[:0].copy()
    shift = np.eye(len(p) - 2, len(p) - 1, dtype=p.dtype)
    companion = np.concatenate([(-p[1:] / p[0])[None], shift])
    return real_if_all_are(p, [wrap(ops.linalg_eigvals(lift(companion)._tensor))])[0]


@implements(np.polyfit)
def polyfit(
    x: ArrayLike,
    y: ArrayLike,
    deg: int,
    rcond: float | None = None,
    full: bool = False,
    w: ArrayLike | None = None,
    cov: bool | str = False,
) -> Any:
    x, y = inexact(x), inexact(y)
    if deg < 0:
        raise ValueError("expected deg >= 0")
    if x.ndim != 1 or y.ndim not in (1, 2) or len(x) != len(y):
        raise TypeError("polyfit: `x` must be a vector, and `y` must have a row for each element")
    design = np.vander(x, deg + 1)
    columns = (..., *[None] * (y.ndim - 1))
    if w is not None:
        design, y = design * coerce(w)[:, None], y * coerce(w)[columns]
    rcond = len(x) * np.finfo(x.dtype).eps if rcond is None else rcond
    lengths = np.linalg.norm(design, axis=0)  # Columns of one size make a better condition number.
    design = design / lengths
    scaled, residuals, rank, singular = np.linalg.lstsq(design, y, rcond)
    coefficients = scaled / lengths[columns]
    if full:
        return coefficients, residuals, rank, singular, rcond
    if not cov:
        return coefficients
    covariance = (np.linalg.inv(design.T @ design) / np.outer(lengths, lengths))[columns]
    if cov == "unscaled":
        return coefficients, covariance
    if len(x) <= deg + 1:
        raise ValueError(
            "the number of data points must exceed order to scale the covariance matrix"
        )
    return coefficients, covariance * (residuals / (len(x) - deg - 1))
