"""Derivatives of Bessel functions, in the argument and in the order. They work in float64."""

import functools
import math
from typing import Any

import numpy as np
import scipy.special as sp
from numpy.polynomial import chebyshev

# A family's slope is its neighbours in order, below and above, and itself, with these weights.
_WEIGHTS = {
    "jv": (0.5, -0.5, 0),
    "yv": (0.5, -0.5, 0),
    "iv": (0.5, 0.5, 0),
    "kv": (-0.5, -0.5, 0),
    "ive": (0.5, 0.5, -1),
    "kve": (-0.5, -0.5, 1),
}
_QUICKER = {("ive", 0): sp.i0e, ("ive", 1): sp.i1e, ("kve", 0): sp.k0e, ("kve", 1): sp.k1e}
_TAIL, _TERMS = 30, 30  # Past this plus the order's square, the asymptotic series is exact.
_CHEBYSHEV = chebyshev.chebpts1(18)


@np.errstate(all="ignore")
def derivative(
    order: np.ndarray | int, x: np.ndarray, family: str, by_order: int, times: int
) -> np.ndarray:
    """SciPy's function `family`, differentiated `by_order` times in the order, and `times` in x.

    For the scaled families the weights give a second difference of nearly equal values when |x| is
    large. There the asymptotic series is differentiated term by term.
    """
    dtype = np.result_type(order, x)
    x = np.asarray(x, np.float64)
    order = order if type(order) is int else np.asarray(order, np.float64)
    below, above, own = _WEIGHTS[family]
    rows = np.array([_in_order(order + n, x, family, by_order) for n in range(-times, times + 1)])
    for _ in range(times):
        centre = own * np.sign(x) * rows[1:-1] if own else 0
        rows = below * rows[:-2] + above * rows[2:] + centre
    value = np.asarray(rows[0])
    if own and (tail := abs(x) > _TAIL + order * order).any():
        order, x = (np.broadcast_to(given, tail.shape)[tail] for given in (order, x))
        # Left of 0, only I of a whole order is real, and has that order's parity.
        parity = (-1.0) ** (order + times) if family == "ive" and not by_order else math.nan
        value[tail] = np.where(x > 0, 1, parity) * _asymptotic(order, abs(x), own, by_order, times)
    return value.astype(dtype)


def _in_order(order: Any, x: np.ndarray, family: str, times: int) -> np.ndarray:
    """The function is entire in its order.

    Over an interval in which it grows or turns by no more than a small factor, a Chebyshev
    interpolant therefore equals it to rounding.
    """
    function = getattr(sp, family)
    if not times:
        quicker = type(order) is int and _QUICKER.get((family, abs(order)))
        return quicker(x) if quicker else function(order, x)
    radius = np.where(x == 0, abs(order) / 2, 2 / (np.pi + np.arcsinh((abs(order) + 1) / abs(x))))
    nodes = zip(_CHEBYSHEV, _slopes(times), strict=True)
    return sum(weight * function(order + radius * at, x) for at, weight in nodes) / radius**times


@functools.cache
def _slopes(times: int) -> np.ndarray:
    """The weights that give an interpolant's derivative at 0 from its values at the nodes."""
    basis = np.linalg.inv(chebyshev.chebvander(_CHEBYSHEV, len(_CHEBYSHEV) - 1))
    return np.asarray(chebyshev.chebval(0, chebyshev.chebder(basis, times)))


def _asymptotic(
    order: np.ndarray, x: np.ndarray, sign: int, by_order: int, times: int
) -> np.ndarray:
    """Each term is the last times sign * (4 order² - (2k + 1)²) / (8 (k + 1) x).

    A term is held as its Taylor coefficients in the order.
    """
    term = np.zeros((by_order + 1, len(x)))
    term[0] = math.sqrt(math.pi / 2) if sign > 0 else 1 / math.sqrt(2 * math.pi)
    series = np.zeros_like(x)
    for k in range(_TERMS):
        series += term[-1] * math.prod(-k - 0.5 - j for j in range(times))
        grown = term * (4 * order * order - (2 * k + 1) ** 2)
        grown[1:] += 8 * order * term[:-1]
        grown[2:] += 4 * term[:-2]
        term = grown / x * (sign / (8 * k + 8))
    return series * math.factorial(by_order) * x ** (-0.5 - times)
