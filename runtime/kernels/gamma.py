"""The gamma function's relatives, and their derivatives."""

import math
from typing import Any

import numpy as np
import scipy.special as sp

# Double-exponential quadrature on (0, inf): the trapezoid rule in t, with v = exp(t - exp(-t)).
_STEP = 1 / 12
_T = np.arange(-3.6, 4.6, _STEP)
_NODES = np.exp(_T - np.exp(-_T))
_WEIGHTS = _STEP * _NODES * (1 + np.exp(-_T))

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)
_VECTORISED = 1 << 8  # From this size on, fifty array calls beat SciPy's zeta.


def lgamma(x: Any) -> Any:
    """SciPy gives minus infinity at minus infinity, where C and PyTorch give plus infinity."""
    value = sp.gammaln(x)
    return np.where(value == -math.inf, math.inf, value).astype(x.dtype, copy=False)


@np.errstate(all="ignore")
def polygamma(n: int, x: Any) -> Any:
    """(-1) ** (n + 1) * n! times the sum of (x + k) ** -(n + 1) over k >= 0."""
    if n < 0:
        raise ValueError(f"n cannot be negative, got {n}")
    if n == 0:
        return sp.digamma(x).astype(x.dtype, copy=False)
    wide, sign = np.asarray(x, np.float64), (-1) ** (n + 1)
    negative = wide < 0
    positive = np.where(negative, 1 - wide, wide)
    fast = n == 1 and wide.size >= _VECTORISED
    total = np.asarray(_trigamma(positive) if fast else sp.zeta(n + 1, positive))
    # SciPy would take -x steps. The sum over all integers k has period 1: take that, less k < 0.
    offset = wide[negative] - np.round(wide[negative])
    periodic = offset ** -(n + 1) + sp.zeta(n + 1, 1 + offset) + sign * sp.zeta(n + 1, 1 - offset)
    total[negative] = periodic - sign * total[negative]
    return (sign * sp.gamma(n + 1) * total).astype(x.dtype)


def _trigamma(x: Any) -> Any:
    """Ten terms of the sum of (x + k) ** -2, and Euler and Maclaurin's formula for the rest."""
    inverse = 1 / (x + 10)
    square, series = inverse * inverse, 0
    for bernoulli in reversed(_BERNOULLI):
        series = (series + bernoulli) * square
    total = inverse * (1 + inverse / 2 + series)
    for k in reversed(range(10)):
        total += 1 / np.square(x + k)
    return total


def _scores(a: Any, order: int) -> Any:
    """The function from log(x) to a derivative in `a` of the gamma density, over that density.

    The density is an exponential, so Leibniz's rule on f' = (log f)' f gives each from the last.
    """
    slopes = [-polygamma(n, a) for n in range(order)]

    def score(log_x: Any) -> Any:
        logs, found = [log_x + slopes[0], *slopes[1:]], [1]
        for n in range(order):
            found.append(sum(math.comb(n, k) * logs[k] * found[n - k] for k in range(n + 1)))
        return found[-1]

    return score


@np.errstate(all="ignore")
def density_derivative(a: Any, x: Any, order: int) -> Any:
    """A derivative in `a` of x ** (a - 1) * exp(-x) / gamma(a)."""
    dtype = np.result_type(a, x)
    a, x = np.asarray(a, np.float64), np.asarray(x, np.float64)
    density = np.where(x == math.inf, 0, np.exp(sp.xlogy(a - 1, x) - x - sp.gammaln(a)))
    if order:
        density = np.where(density == 0, 0, density * _scores(a, order)(np.log(x)))
    return density.astype(dtype)


@np.errstate(all="ignore")
def lower_derivative(a: Any, x: Any, order: int) -> Any:
    """A derivative in `a` of the density's integral up to `x`.

    Its integral over everything is 0, so we may take the side that leads away from the mode, where
    nothing cancels. The variable is log(t / x), in units of the distance over which it decays.
    """
    dtype = np.result_type(a, x)
    a, x = np.asarray(a, np.float64), np.asarray(x, np.float64)
    log_x, score, below = np.log(x), _scores(a, order), x < np.maximum(a, 1)
    rate = np.where(below & (a < 1), a, np.maximum(abs(a - x), np.sqrt(x)))
    unit = np.where(below, -1, 1) / rate
    start, total = a * log_x - x - sp.gammaln(a), np.zeros(unit.shape)
    for node, weight in zip(_NODES, _WEIGHTS, strict=True):
        step = unit * node
        total += weight * np.exp(start + a * step - x * np.expm1(step)) * score(log_x + step)
    flat = ((x == 0) | (x == math.inf)) & (a > 0)
    return np.where(flat, 0, -unit * total).astype(dtype)
