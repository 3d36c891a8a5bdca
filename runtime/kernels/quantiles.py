"""How a gamma variate moves with its shape while its quantile stays the same."""

import numpy as np
import scipy.special as sp

_ROWS = 512  # Elements at a time, so that their terms stay in the cache.
_TERMS = np.arange(1.0, 31.0)[:, None]  # Enough of x ** k / k! for x < 4.

# Double-exponential quadrature on (0, inf): the trapezoid rule in t, with v = exp(t - exp(-t)).
_GRID = np.arange(-3.3, 4.3, 1 / 9)
_NODES = np.exp(_GRID - np.exp(-_GRID))
_WEIGHTS = _NODES * (1 + np.exp(-_GRID)) / 9
_MOMENTS = np.stack([_WEIGHTS, _WEIGHTS * _NODES])


def _by_series(a: np.ndarray, log_x: np.ndarray) -> np.ndarray:
    """The quantile is the sum of x ** (a + k) * exp(-x) / gamma(a + k + 1) over k >= 0."""
    inverses = 1 / (a + _TERMS)
    terms = np.cumprod(np.exp(log_x) * inverses, 0)
    first = (sp.digamma(a + 1) - log_x) * (1 + terms.sum(0))
    return (first + (terms * np.cumsum(inverses, 0)).sum(0)) / a


def _by_quadrature(a: np.ndarray, log_x: np.ndarray) -> np.ndarray:
    """The score's integral over the tail that leads away from the mode, in s = log(t / x)."""
    x = np.exp(log_x)
    unit = np.where(x < a, -1, 1) / np.maximum(abs(a - x), np.sqrt(x))
    s = unit * _NODES[:, None]
    mass, moment = _MOMENTS @ np.exp(np.maximum(a * s - x * np.expm1(s), -100))
    return unit * ((log_x - sp.digamma(a)) * mass + unit * moment)


@np.errstate(all="ignore")
def log_gamma_slope(shapes: np.ndarray, logarithms: np.ndarray) -> np.ndarray:
    """The derivative of log(x) in the shape. The density is divided out, so it cannot underflow."""
    result = np.empty(np.broadcast_shapes(shapes.shape, logarithms.shape))
    a, log_x = (np.broadcast_to(array, result.shape).ravel() for array in (shapes, logarithms))
    is_near = log_x < np.log(4)
    for method, chosen in ((_by_series, is_near), (_by_quadrature, ~is_near)):
        places = np.flatnonzero(chosen)
        for start in range(0, len(places), _ROWS):
            part = places[start : start + _ROWS]
            result.reshape(-1)[part] = method(a[part], log_x[part])
    return result
