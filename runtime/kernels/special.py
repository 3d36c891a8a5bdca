"""Special functions where SciPy's are slow, and derivatives where the textbook formula cancels.

The derivatives work in float64 and round once.
"""

import math
from typing import Any

import numpy as np
import scipy.special as sp

# Past these arguments a continued fraction and an asymptotic series are exact in float64.
_ERFCX_TAIL, _ERFCX_DEPTH = 3, 50
_BESSEL_TAIL, _BESSEL_TERMS = 30, 30

# erf(x) = x P(x * x) / Q(x * x) on [-4, 4], fitted to a relative error of 2.5e-8. Highest first.
_ERF_P = (1.986794801e-6, 2.845634475e-4, 3.883250046e-3, 0.05310145729, 0.1935429169, 1.128379139)
_ERF_Q = (3.742017467e-5, 1.185547666e-3, 0.01520706431, 0.1153491082, 0.5048555008, 1.0)
_VECTORISED = 1 << 11


def erf(x: Any) -> Any:
    if x.dtype != np.float32 or x.size < _VECTORISED:
        return sp.erf(x).astype(x.dtype, copy=False)
    x = x.clip(-4, 4)
    square = x * x
    value = _polynomial(_ERF_P, square)
    value *= x
    value /= _polynomial(_ERF_Q, square)
    return value.clip(-1, 1, out=value)


def _polynomial(coefficients: tuple[float, ...], x: Any) -> Any:
    value = x * coefficients[0]
    for coefficient in coefficients[1:-1]:
        value += coefficient
        value *= x
    value += coefficients[-1]
    return value


@np.errstate(all="ignore")
def erfcx_ratio(x: Any, order: int) -> Any:
    """r(n), the nth derivative of erfcx over the one before. It obeys r(n + 1) = 2x + 2n / r(n).

    For large x that recurrence cancels going up, and so converges coming down.
    """
    wide = np.asarray(x, np.float64)
    ratio = 2 * wide - 2 / math.sqrt(math.pi) / sp.erfcx(wide)
    for n in range(1, order):
        ratio = 2 * wide + 2 * n / ratio
    ratio, tail = np.asarray(ratio), wide > _ERFCX_TAIL
    if tail.any():
        far = wide[tail]
        fraction = np.zeros_like(far)
        for n in range(order + _ERFCX_DEPTH, order - 1, -1):
            fraction = n / (fraction / 2 - far)
        ratio[tail] = fraction
    return ratio.astype(x.dtype)


def bessel_i(x: Any, order: int) -> Any:
    return sp.iv(abs(order), np.asarray(x, np.float64)).astype(x.dtype)


def _scaled_bessel(order: int, x: Any) -> Any:
    return (sp.i0e, sp.i1e)[order](x) if order < 2 else sp.ive(order, x)


@np.errstate(all="ignore")
def scaled_bessel_derivative(x: Any, order: int, times: int) -> Any:
    """A derivative of f(n) = exp(-|x|) I(n), by f'(n) = (f(n - 1) + f(n + 1)) / 2 - sign(x) f(n).

    That is a second difference of nearly equal values when |x| is large. There the asymptotic
    series, a sum of powers of |x|, is differentiated term by term.
    """
    wide = np.asarray(x, np.float64)
    sign, tail = np.sign(wide), abs(wide) > _BESSEL_TAIL
    rows = np.array([_scaled_bessel(abs(order + n), wide) for n in range(-times, times + 1)])
    for _ in range(times):
        rows = (rows[:-2] + rows[2:]) / 2 - sign * rows[1:-1]
    value = np.asarray(rows[0])
    if tail.any():
        far = abs(wide[tail])
        series, term = np.zeros_like(far), np.full_like(far, 1 / math.sqrt(2 * math.pi))
        for k in range(_BESSEL_TERMS):
            series = series + term * math.prod(-k - 0.5 - j for j in range(times))
            term = term * ((2 * k + 1) ** 2 - 4 * order**2) / (8 * k + 8) / far
        value[tail] = series * far ** (-0.5 - times) * sign[tail] ** (order + times)
    return value.astype(x.dtype)
