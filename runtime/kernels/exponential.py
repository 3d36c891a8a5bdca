"""Sums of exponentials, taken relative to the largest term, and other uses of the logarithm."""

import math
from typing import Any

import numpy as np

from runtime.kernels import axes, extrema, reduction, shapes

_FEW = 64  # Up to this many doubles, one call of NumPy's is quicker than five, and as accurate.


@np.errstate(invalid="ignore", over="ignore")
def gap(x: Any, y: Any) -> np.ndarray:
    """`x - y`, and 0 between equal infinities."""
    difference = np.subtract(x, y)
    return np.where(x == y, 0, difference) if _may_be_nan(difference) else difference


def _may_be_nan(x: Any) -> bool:
    """Only an array repays a search."""
    return not isinstance(x, np.ndarray) or bool(np.isnan(x).any())


@np.errstate(invalid="ignore", over="ignore")
def logaddexp(x: Any, y: Any) -> np.ndarray:
    if np.result_type(x, y).kind != "c":
        return np.logaddexp(x, y)
    ordered = np.real(x) >= np.real(y)
    high, low = np.where(ordered, x, y), np.where(ordered, y, x)
    return np.where(low.real == -math.inf, high, high + np.log1p(np.exp(gap(low, high))))


def _relative(x: np.ndarray, dim: axes.Dims) -> tuple[np.ndarray, np.ndarray]:
    """`exp(x - peak)`, and the peak."""
    peak = extrema.extreme(np.maximum, x.real, dim, True)
    terms = np.asarray(x - peak if np.isfinite(peak).all() else gap(x, peak))
    return np.exp(terms, out=terms), peak


@np.errstate(invalid="ignore", over="ignore")
def logsumexp(x: np.ndarray, dim: axes.Dims, keepdim: bool) -> np.ndarray:
    if not x.size:
        return reduction.total(x, dim, keepdim) - math.inf
    if type(x) is np.ndarray and x.size <= _FEW and x.dtype == np.float64:
        over = axes.reduced(x.ndim, dim)
        return np.logaddexp.reduce(x, over, keepdims=keepdim)  # type: ignore[call-overload]
    terms, peak = _relative(x, dim)
    kept = np.log(reduction.total(terms, dim, True)) + peak
    return axes.result(kept, x.shape, dim, keepdim)


@np.errstate(over="ignore")
def shares(x: np.ndarray, dim: tuple[int, ...]) -> np.ndarray:
    """Each term's part of `sum(exp(x), dim)`."""
    if not x.size:
        return x
    terms, _ = _relative(x, dim)
    terms /= reduction.total(terms, dim, True)
    return terms


@np.errstate(invalid="ignore", over="ignore")
def logcumsumexp(x: np.ndarray, dim: int) -> np.ndarray:
    axis = shapes.axis_of(dim, x.ndim)
    if not x.ndim:
        return x
    if x.dtype.kind != "c":
        return np.logaddexp.accumulate(x, axis, np.float64).astype(x.dtype, copy=False)
    result = np.array(x)
    rows = np.moveaxis(result, axis, 0)
    for at in range(1, len(rows)):
        rows[at] = logaddexp(rows[at - 1], rows[at])
    return result


@np.errstate(divide="ignore", invalid="ignore")
def logit(x: np.ndarray, eps: float | None) -> np.ndarray:
    if eps is not None and eps >= 0:
        x = np.where(x < eps, eps, np.where(x > 1 - eps, 1 - eps, x))
    return np.log(x / (1 - x))


@np.errstate(divide="ignore", invalid="ignore")
def times_log(x: Any, y: Any, log: np.ufunc) -> np.ndarray:
    """`x * log(y)`, which is 0 where `x` is, unless `y` is NaN."""
    product = x * log(y, dtype=np.result_type(x, y))
    return np.where((x == 0) & (y == y), 0, product) if _may_be_nan(product) else product
