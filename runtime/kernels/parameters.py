"""Derivatives of special functions in their parameters, which have no closed form."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.special as sp

from runtime.kernels import gamma

_ROWS = 256  # Elements at a time, so that their nodes stay in the cache.

# Double-exponential quadrature over the positive half of the line.
_STEP = 1 / 32
_GRID = np.arange(-3.8, 3.3, _STEP)
_NODES = np.exp(np.pi / 2 * np.sinh(_GRID))
_WEIGHTS = (_NODES * np.cosh(_GRID) * (np.pi / 2 * _STEP))[:, None]


def beta_moment(
    first: np.ndarray, second: np.ndarray, logit: np.ndarray, powers: tuple[int, ...], upper: bool
) -> np.ndarray:
    """The integral of powers of the centred `log(t)` and `log(1 - t)` over a tail of a beta law.

    The density's derivative in a shape is the density times one of those logarithms. As a function
    of `logit(t)` it is smooth and log-concave, so quadrature away from its mode converges fast.

    The tail that holds the mode is given less the whole integral. That changes no derivative of the
    distribution function, since those of the whole are 0, and leaves nothing to cancel.
    """

    def moment(a: np.ndarray, b: np.ndarray, point: np.ndarray) -> np.ndarray:
        centres = gamma.polygamma_gap(0, a, b), gamma.polygamma_gap(0, b, a)
        log_total = sp.betaln(a, b)

        def outwards(start: np.ndarray, direction: np.ndarray) -> np.ndarray:
            share, rest = sp.expit(start), sp.expit(-start)
            decay = np.abs(a * rest - b * share) + np.sqrt((a + b) * share * rest)
            length = 1 / np.maximum(decay, 1)
            nodes = start + direction * length * _NODES
            left, right = sp.log_expit(nodes), sp.log_expit(-nodes)
            values = np.exp(a * left + b * right - log_total)
            values *= (left - centres[0]) ** powers[0] * (right - centres[1]) ** powers[1]
            return np.where(np.isinf(start), 0, values @ _WEIGHTS * length)

        mode = np.log(np.where((a > 0) & (b > 0), a / b, np.nan))
        side = np.sign(point - mode) + (point == mode)
        far = outwards(point, side)
        return np.where((side > 0) == upper, far, -far)

    return _by_columns(moment, first, second, logit)


def _by_columns(function: Callable[..., Any], *arrays: np.ndarray) -> np.ndarray:
    """`function` on columns of the broadcast elements, in double precision."""
    result = np.empty(np.broadcast_shapes(*map(np.shape, arrays)), np.result_type(*arrays))
    columns = [np.broadcast_to(a, result.shape).astype(float).reshape(-1, 1) for a in arrays]
    with np.errstate(all="ignore"):
        for start in range(0, result.size, _ROWS):
            part = slice(start, start + _ROWS)
            result.reshape(-1, 1)[part] = function(*(column[part] for column in columns))
    return result
