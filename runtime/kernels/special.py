"""Special functions where SciPy's are slow, and derivatives where the textbook formula cancels.

The derivatives work in float64 and round once.
"""

import math

import numpy as np
import scipy.special as sp

# Past this argument a continued fraction of this depth is exact in float64.
_ERFCX_TAIL, _ERFCX_DEPTH = 3, 50

# erf(x) = x P(x * x) / Q(x * x) on [-4, 4], fitted to a relative error of 2.5e-8. Highest first.
_ERF_P = (1.986794801e-6, 2.845634475e-4, 3.883250046e-3, 0.05310145729, 0.1935429169, 1.128379139)
_ERF_Q = (3.742017467e-5, 1.185547666e-3, 0.01520706431, 0.1153491082, 0.5048555008, 1.0)
_VECTORISED = 1 << 11


def erf(x: np.ndarray) -> np.ndarray:
    if x.dtype != np.float32 or x.size < _VECTORISED:
        return sp.erf(x).astype(x.dtype, copy=False)
    x = x.clip(-4, 4)
    square = x * x
    value = _polynomial(_ERF_P, square)
    value *= x
    value /= _polynomial(_ERF_Q, square)
    return value.clip(-1, 1, out=value)


def _polynomial(coefficients: tuple[float, ...], x: np.ndarray) -> np.ndarray:
    value = x * coefficients[0]
    for coefficient in coefficients[1:-1]:
        value += coefficient
        value *= x
    value += coefficients[-1]
    return value


@np.errstate(all="ignore")
def erfcx_ratio(x: np.ndarray, order: int) -> np.ndarray:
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
