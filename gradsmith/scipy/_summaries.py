"""The statistics whose source in SciPy would lose a derivative at some value, or is compiled."""

import math
from typing import Any

import numpy as np
import scipy.stats
from numpy.typing import ArrayLike

from gradsmith.frontend.registry import implements
from gradsmith.numpy._array import Array, Real
from gradsmith.numpy._options import Axes
from gradsmith.numpy._registry import only
from gradsmith.numpy._ufuncs import reduced_axes
from gradsmith.scipy import special as sp
from gradsmith.scipy._masks import double


def _yeo_johnson(x: Real, power: Real) -> Any:
    sign = np.where(x < 0, -1.0, 1.0)
    return sign * sp.boxcox1p(sign * x, np.where(x < 0, 2 - power, power))


@implements(scipy.stats.yeojohnson)
def _yeojohnson(x: ArrayLike, lmbda: ArrayLike | None = None) -> Any:
    return NotImplemented if lmbda is None else _yeo_johnson(double(x), double(lmbda))


def _profile_likelihood(
    transformed: Array, slopes: Array, axis: Axes | None, keepdims: bool
) -> Array:
    """That of normal data after a transform, whose slopes have these logarithms."""
    count = math.prod(transformed.shape[at] for at in reduced_axes(axis, transformed.ndim))
    spread = np.log(np.var(transformed, axis, keepdims=keepdims))
    return np.sum(slopes, axis, keepdims=keepdims) - count / 2 * spread


@implements(scipy.stats.boxcox_llf)
def _boxcox_llf(
    lmb: ArrayLike,
    data: ArrayLike,
    *,
    axis: Axes | None = 0,
    keepdims: bool = False,
    nan_policy: str = "propagate",
) -> Any:
    if nan_policy != "propagate":
        return NotImplemented
    power, logarithms = double(lmb), np.log(double(data))
    # Data that are scaled to a geometric mean of 1 do not overflow, and the scale is known.
    centre = np.mean(logarithms, axis, keepdims=True)
    transformed = sp.boxcox(np.exp(logarithms - centre), power)
    return _profile_likelihood(transformed, -logarithms, axis, keepdims)


@implements(scipy.stats.yeojohnson_llf)
def _yeojohnson_llf(
    lmb: ArrayLike,
    data: ArrayLike,
    *,
    axis: Axes | None = 0,
    keepdims: bool = False,
    nan_policy: str = "propagate",
) -> Any:
    only("scipy.stats.yeojohnson_llf", "nan_policy", nan_policy, "propagate")
    power, x = double(lmb), double(data)
    sign = np.where(x < 0, -1.0, 1.0)
    slopes = (power - 1) * sign * np.log1p(sign * x)
    return _profile_likelihood(_yeo_johnson(x, power), slopes, axis, keepdims)
