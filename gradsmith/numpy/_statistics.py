"""Weighted averages, covariances and quantiles."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from gradsmith.numpy._array import Array, coerce, deliver, inexact, lift, ndarray, wrap
from gradsmith.numpy._options import Axes
from gradsmith.numpy._promotion import at_least, joint_dtype
from gradsmith.numpy._registry import implements
from gradsmith.numpy._ufuncs import NO_VALUE, kept_shape, lanes_of, reduced_axes
from gradsmith.numpy._values import dtype_of, holds, is_tracing
from runtime.operators.registry import ops


def _aligned(weights: Array, shape: tuple[int, ...], axis: Axes | None) -> Array:
    """Weights that have the array's shape, or that of the reduced axes, ready to broadcast."""
    if weights.shape == shape:
        return weights
    if axis is None:
        raise TypeError("Axis must be specified when shapes of a and weights differ.")
    axes = reduced_axes(axis, len(shape))
    if weights.shape != tuple(shape[at] for at in axes):
        raise ValueError(
            "Shape of weights must be consistent with shape of a along specified axis."
        )
    sizes = [size if at in axes else 1 for at, size in enumerate(shape)]
    return weights.transpose(np.argsort(axes).tolist()).reshape(sizes)


@implements(np.average)
def average(
    a: ArrayLike,
    axis: Axes | None = None,
    weights: ArrayLike | None = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> Any:
    a, keepdims = inexact(a), keepdims is not NO_VALUE and keepdims
    if weights is None:
        result = a.mean(axis, keepdims=keepdims)
        total = result.dtype.type(a.size / result.size) if returned else None
    else:
        weights = _aligned(coerce(weights), a.shape, axis)
        total = weights.sum(axis, joint_dtype(a, weights), keepdims=keepdims)
        if not holds(total) and np.any(total == 0):
            raise ZeroDivisionError("Weights sum to zero, can't be normalized")
        result = (a * weights).sum(axis, keepdims=keepdims) / total
    return (result, np.full_like(result, total)[()]) if returned else result


@implements(np.cov)
def cov(
    m: ArrayLike,
    y: ArrayLike | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: float | None = None,
    fweights: ArrayLike | None = None,
    aweights: ArrayLike | None = None,
    *,
    dtype: DTypeLike | None = None,
) -> Array:
    given = [lift(value) for value in (m, y) if value is not None]
    if any(array.ndim > 2 for array in given):
        raise ValueError("cov: an array has more than 2 dimensions")
    dtype = at_least(float, *given) if dtype is None else dtype
    rows = [np.atleast_2d(lift(array, dtype)) for array in given]
    if not rowvar:
        turned = [given[0].ndim != 1, len(rows[-1]) != 1]
        rows = [part.T if turn else part for part, turn in zip(rows, turned, strict=False)]
    data = np.concatenate(rows) if len(rows) > 1 else rows[0]
    ddof = int(not bias) if ddof is None else ddof
    factors = [coerce(w).astype(float) for w in (fweights, aweights) if w is not None]
    for factor in factors:
        if factor.shape != data.shape[1:] or (not holds(factor) and (factor < 0).any()):
            raise ValueError("cov: there must be one non-negative weight for each observation")
    if not factors:
        centred = weighted = data - data.mean(1, keepdims=True)
        freedom = data.shape[1] - ddof
    else:
        weights = factors[0] if len(factors) == 1 else factors[0] * factors[1]
        centred = data - average(data, 1, weights, keepdims=True)
        weighted, total = centred * weights, weights.sum()
        freedom = total - ddof * (1 if aweights is None else (weights * factors[-1]).sum() / total)
    freedom = max(freedom, 0) if type(freedom) is int else np.maximum(freedom, 0)
    return (centred @ weighted.T.conj() / freedom).squeeze()


@implements(np.corrcoef)
def corrcoef(
    x: ArrayLike,
    y: ArrayLike | None = None,
    rowvar: bool = True,
    bias: bool | None = None,
    ddof: float | None = None,
    *,
    dtype: DTypeLike | None = None,
) -> Array:
    covariance = cov(x, y, rowvar, dtype=dtype)
    if not covariance.ndim:
        return covariance / covariance
    deviation = np.sqrt(covariance.diagonal().real)
    result = covariance / deviation[:, None] / deviation
    if result.dtype.kind == "c":
        return result
    # Only rounding can leave the range, so the clip corrects the value and not its derivative.
    return result + wrap(ops._clipping(result._tensor))


# Hyndman and Fan's continuous estimates are at q (n + 1 - alpha - beta) + alpha, counting from 1.
_PLOTTING_POSITIONS = {
    "interpolated_inverted_cdf": (0, 1),
    "hazen": (1 / 2, 1 / 2),
    "weibull": (0, 0),
    "median_unbiased": (1 / 3, 1 / 3),
    "normal_unbiased": (3 / 8, 3 / 8),
}
_PICKING = ("lower", "higher", "nearest", "inverted_cdf", "closest_observation")


def _rank(q: Array, count: ndarray | int, method: str) -> Array:
    """Where the quantile lies among `count` sorted values, as an index with a fraction."""
    if method == "linear":
        return (count - 1) * q
    if method in _PLOTTING_POSITIONS:
        alpha, beta = _PLOTTING_POSITIONS[method]
        return np.clip(q * (count + 1 - alpha - beta) + (alpha - 1), 0, count - 1)
    return wrap(ops._stepped_rank(lift(q)._tensor.detach(), lift(count)._tensor, method))


def _interpolated(ordered: Array, q: Array, method: str, skip_nan: bool) -> Any:
    count = ordered.shape[-1]
    if skip_nan:
        count = np.maximum((~np.isnan(ordered)).sum(-1, keepdims=True), 1)
    rank = _rank(q, count, method)
    below = np.floor(rank)
    fraction = (rank - below).astype(ordered.dtype)
    index = below.astype(np.intp)
    low, high = (
        np.take_along_axis(ordered, at, -1) if skip_nan else ordered[..., at]
        for at in (index, np.minimum(index + 1, count - 1))
    )
    if not holds(q):
        high = np.where(fraction == 0, low, high)  # An infinite neighbour must not count.
    return low + (high - low) * fraction


def _weighted(ordered: Array, q: Array, weights: Array, skip_nan: bool) -> Any:
    """The first value at which the share of the weight so far is positive and reaches `q`."""
    running = np.cumsum(np.where(np.isnan(ordered), 0, weights) if skip_nan else weights, -1, float)
    share = (running / running[..., -1:])[..., None, :]
    return np.take_along_axis(ordered, ((share < q[:, None]) | (share == 0)).sum(-1), -1)


def _quantiles(
    a: ArrayLike,
    q: ArrayLike,
    axis: Axes | None,
    method: str,
    keepdims: bool,
    skip_nan: bool,
    weights: ArrayLike | None = None,
) -> ndarray:
    a, q = inexact(a), coerce(q)
    if a.dtype.kind == "c":
        raise TypeError("a must be an array of real numbers")
    if not is_tracing() or not holds(q):
        if not np.all((q >= 0) & (q <= 1)):
            raise ValueError("Quantiles must be in the range [0, 1], and percentiles in [0, 100]")
    axes = reduced_axes(axis, a.ndim)
    lanes = lanes_of(a, axes)
    order = np.argsort(lanes, stable=True)  # NaN goes last.
    ordered = np.take_along_axis(lanes, order, -1)
    if weights is None:
        result = _interpolated(ordered, q.reshape(-1), method, skip_nan)
    else:
        weights = np.broadcast_to(_aligned(lift(weights), a.shape, axis), a.shape)
        if not is_tracing() and (weights < 0).any():
            raise ValueError("Weights must be non-negative.")
        weights = np.take_along_axis(lanes_of(weights, axes), order, -1)
        result = _weighted(ordered, q.reshape(-1), weights, skip_nan)
    if not skip_nan:
        result = np.where(np.isnan(ordered[..., -1:]), np.nan, result)
    kept = keepdims is not NO_VALUE and keepdims
    shape = kept_shape(a.shape, axes) if kept else ordered.shape[:-1]
    return wrap(np.moveaxis(result, -1, 0).reshape(q.shape + shape)._tensor, True)


def _quantile(whole: int, skip_nan: bool) -> Callable[..., Any]:
    def quantile(
        a: ArrayLike,
        q: ArrayLike,
        axis: Axes | None = None,
        out: Array | None = None,
        overwrite_input: bool = False,
        method: str = "linear",
        keepdims: bool = False,
        *,
        weights: ArrayLike | None = None,
    ) -> Array:
        if weights is not None and method != "inverted_cdf":
            raise ValueError(f"Only method 'inverted_cdf' supports weights. Got: {method}.")
        result = _quantiles(a, coerce(q) / whole, axis, method, keepdims, skip_nan, weights)
        if method in _PICKING:
            result = lift(result, dtype_of(a))
        elif type(q) not in (int, float):
            result = lift(result, joint_dtype(result, q))
        return deliver(result, out)

    return quantile


def _median(skip_nan: bool) -> Callable[..., Any]:
    def median(
        a: ArrayLike,
        axis: Axes | None = None,
        out: Array | None = None,
        overwrite_input: bool = False,
        keepdims: bool = False,
    ) -> Array:
        return deliver(_quantiles(a, 0.5, axis, "linear", keepdims, skip_nan), out)

    return median


implements(np.quantile)(_quantile(1, False))
implements(np.percentile)(_quantile(100, False))
implements(np.nanquantile)(_quantile(1, True))
implements(np.nanpercentile)(_quantile(100, True))
implements(np.median)(_median(False))
implements(np.nanmedian)(_median(True))
