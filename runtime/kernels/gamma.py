"""The gamma function's relatives, and their derivatives."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.special as sp

# Double-exponential quadrature on (0, inf): the trapezoid rule in t, with v = exp(t - exp(-t)).
_STEP = 1 / 12
_T = np.arange(-3.6, 4.6, _STEP)
_NODES = np.exp(_T - np.exp(-_T))
_WEIGHTS = _STEP * _NODES * (1 + np.exp(-_T))
_LEGENDRE = np.polynomial.legendre.leggauss(4)

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)
_VECTORISED = 1 << 8  # From this size on, fifty array calls beat SciPy's zeta.
_SERIES = np.arange(1, 22)  # Enough terms x ** k / k! for x < 1.


def lgamma(x: np.ndarray) -> np.ndarray:
    """SciPy gives minus infinity at minus infinity, where C and PyTorch give plus infinity."""
    value = sp.gammaln(x)
    return np.where(value == -math.inf, math.inf, value).astype(x.dtype, copy=False)


@np.errstate(all="ignore")
def polygamma(n: int, x: np.ndarray) -> np.ndarray:
    """(-1) ** (n + 1) * n! times the sum of (x + k) ** -(n + 1) over k >= 0."""
    if n < 0:
        raise ValueError(f"n cannot be negative, got {n}")
    if n == 0:
        return sp.digamma(x).astype(x.dtype, copy=False)
    wide, sign = np.asarray(x, np.promote_types(x.dtype, np.float64)), (-1) ** (n + 1)
    is_own = wide.dtype.kind == "c" or (n == 1 and wide.size >= _VECTORISED)
    zeta = _zeta if is_own else sp.zeta
    negative = wide.real < 0
    total = np.asarray(zeta(n + 1, np.where(negative, 1 - wide, wide)))
    if negative.any():
        # SciPy would take -x steps. The sum over all integers k has period 1: that, less k < 0.
        offset = wide[negative] - np.round(wide[negative].real)
        periodic = offset ** -(n + 1) + zeta(n + 1, 1 + offset) + sign * zeta(n + 1, 1 - offset)
        total[negative] = periodic - sign * total[negative]
    return (sign * sp.gamma(n + 1) * total).astype(x.dtype)


def _zeta(power: int, x: np.ndarray) -> np.ndarray:
    """The first terms of the sum of (x + k) ** -power, and Euler and Maclaurin's for the rest."""
    count = 5 * power
    inverse = 1 / (x + count)
    square, series = inverse * inverse, 0
    for j, bernoulli in reversed(list(enumerate(_BERNOULLI, 1))):
        series = (series + bernoulli * math.comb(power + 2 * j - 2, 2 * j - 1) / (2 * j)) * square
    total = inverse ** (power - 1) * (1 / (power - 1) + inverse / 2 + series)
    for k in reversed(range(count)):
        total += (1 / (x + k)) ** power
    return total


@np.errstate(all="ignore")
def polygamma_gap(n: int, x: np.ndarray, step: np.ndarray) -> np.ndarray:
    """`polygamma(n, x) - polygamma(n, x + step)`. A short step is integrated over instead."""
    dtype = np.result_type(x, step)
    x, step = np.broadcast_arrays(np.asarray(x, np.float64), np.asarray(step, np.float64))
    gap = np.asarray(polygamma(n, x) - polygamma(n, x + step))
    short = 100 * abs(step) < np.where(x > 0, x, abs(x - np.round(x)))  # From the nearest pole.
    if short.any():
        (nodes, weights), half = _LEGENDRE, step[short] / 2
        slopes = polygamma(n + 1, x[short][:, None] + half[:, None] * (nodes + 1))
        gap[short] = -half * (slopes @ weights)
    return gap.astype(dtype)


def _of_exponential(slopes: Sequence[Any]) -> list[Any]:
    """A function's derivatives over itself, from those of its logarithm, by f' = (log f)' f."""
    found: list[Any] = [1]
    for n in range(len(slopes)):
        found.append(sum(math.comb(n, k) * slopes[k] * found[n - k] for k in range(n + 1)))
    return found


@np.errstate(all="ignore")
def reciprocal_derivative(x: np.ndarray, order: int) -> np.ndarray:
    """A derivative of 1 / gamma(x). On the left that is gamma(1 - x) sin(pi x) / pi."""
    wide = np.asarray(x, np.float64)
    left = wide < 0.5
    right = np.where(left, 1 - wide, wide)
    signs = [np.where(left, (-1) ** (n + 1), -1) for n in range(order)]
    ratios = _of_exponential([sign * polygamma(n, right) for n, sign in enumerate(signs)])
    whole = np.round(wide)
    parity, angle = 1 - 2 * (whole % 2), math.pi * (wide - whole)
    sine, cosine = parity * np.sin(angle), parity * np.cos(angle)
    product = 0
    for k in range(order + 1):
        product += math.comb(order, k) * math.pi ** (k - 1) * sine * ratios[order - k]
        sine, cosine = cosine, -sine
    value = np.where(left, sp.gamma(right) * product, sp.rgamma(right) * ratios[order])
    return np.where((wide == math.inf) | (left & (product == 0)), 0, value).astype(x.dtype)


def _in_shape(a: np.ndarray, order: int) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
    """A derivative of x ** a / gamma(a), as x ** a * exp(scale) times a polynomial in log(x).

    Small shapes take the derivatives of 1 / gamma as they are, since their ratios have poles.
    """
    small = a < 1
    centre = np.where(small, 0, sp.digamma(a))
    terms = _of_exponential([-polygamma(n, a) if n else 0 for n in range(order)])
    if small.any():
        terms = [np.where(small, reciprocal_derivative(a, n), t) for n, t in enumerate(terms)]

    def polynomial(log_x: np.ndarray) -> np.ndarray:
        total = terms[0]
        for n in range(1, order + 1):
            # A leading coefficient of 0 must stay so against an infinite logarithm.
            total = np.where(total == 0, 0, total * (log_x - centre))
            total = total + math.comb(order, n) * terms[n]
        return total

    return np.where(small, 0, -sp.gammaln(a)), polynomial


@np.errstate(all="ignore")
def density_derivative(a: np.ndarray, x: np.ndarray, order: int) -> np.ndarray:
    """A derivative in `a` of x ** (a - 1) * exp(-x) / gamma(a)."""
    dtype = np.result_type(a, x)
    a, x = np.asarray(a, np.float64), np.asarray(x, np.float64)
    scale, polynomial = _in_shape(a, order)
    size, factor = np.exp(sp.xlogy(a - 1, x) - x + scale), polynomial(np.log(x))
    density = np.where((size == 0) | (factor == 0) | (x == math.inf), 0, size * factor)
    return np.where(x >= 0, density, math.nan).astype(dtype)


@np.errstate(all="ignore")
def lower_derivative(a: np.ndarray, x: np.ndarray, order: int) -> np.ndarray:
    """A derivative in `a` of the density's integral up to `x`.

    Its integral over everything is 0, so we may take the side that leads away from the mode, where
    nothing cancels. The variable is log(t / x), in units of the distance over which it decays.
    A small shape has no mode, and near 0 the integral is the sum of the densities of a + 1, a + 2...
    """
    dtype = np.result_type(a, x)
    a, x = np.broadcast_arrays(np.asarray(a, np.float64), np.asarray(x, np.float64))
    log_x, (scale, polynomial) = np.log(x), _in_shape(a, order)
    unit = np.where(x < a, -1, 1) / np.maximum(abs(a - x), np.sqrt(x))
    start, total = a * log_x - x + scale, np.zeros(unit.shape)
    for node, weight in zip(_NODES, _WEIGHTS, strict=True):
        step = unit * node
        total += weight * np.exp(start + a * step - x * np.expm1(step)) * polynomial(log_x + step)
    total, near = np.asarray(-unit * total), (a < 1) & (x < 1)
    if near.any():
        total[near] = density_derivative(a[near][:, None] + _SERIES, x[near][:, None], order).sum(1)
    flat = ((x == 0) | (x == math.inf)) & (a > 0)
    return np.where(flat, 0, np.where(a < 0, math.nan, total)).astype(dtype)
