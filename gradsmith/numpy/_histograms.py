"""Histograms. Counts are steps in the samples, and are linear in the weights."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gradsmith.numpy._array import Array, coerce, inexact, lift, wrap
from gradsmith.numpy._options import ShapeLike
from gradsmith.numpy._registry import implements
from gradsmith.numpy._values import dtype_of, holds, plain, values_of
from runtime.operators.registry import ops


def _binned(slots: Array | Sequence[Any], weights: Array, shape: ShapeLike) -> Array:
    totals = np.zeros(shape, weights.dtype, like=weights)
    np.add.at(totals, slots, weights)
    return totals


@implements(np.bincount)
def bincount(x: Any, /, weights: ArrayLike | None = None, minlength: int = 0) -> Array:
    if weights is not None and np.shape(weights) != np.shape(x):
        raise ValueError("The weights and list don't have the same length.")
    counts: Array
    if holds(x):  # The length depends on the values, so an operator must find it.
        counts = wrap(ops._count_bins(lift(x)._tensor, minlength))
    else:
        counts = np.bincount(x, minlength=minlength)
    return counts if weights is None else _binned(x, lift(weights, float), counts.shape[0])


def _histogram(columns: list[Any], edges: list[Any], weights: Array, density: bool | None) -> Array:
    # Each axis has a further slot at either end, for the samples that fall outside.
    slots = tuple(
        np.where(x == ends[-1], len(ends) - 1, np.searchsorted(ends, x, side="right"))
        for x, ends in zip(columns, edges, strict=True)
    )
    totals = _binned(slots, weights, [len(ends) + 1 for ends in edges])
    totals = totals[(slice(1, -1),) * len(edges)]
    if density:
        totals = totals / totals.sum()
        for widths in np.ix_(*map(np.diff, edges)):
            totals = totals / widths
    return totals


@implements(np.histogram)
def histogram(
    a: ArrayLike,
    bins: ArrayLike = 10,
    range: tuple[float, float] | None = None,
    density: bool | None = None,
    weights: ArrayLike | None = None,
) -> Any:
    a = lift(a)
    if weights is not None and np.shape(weights) != a.shape:
        raise ValueError("weights should have the same shape as a.")
    edges = histogram_bin_edges(a, bins, range, weights)
    mass = np.ones_like(a, np.intp) if weights is None else lift(weights)
    return _histogram([a.reshape(-1)], [edges], mass.reshape(-1), density), edges


@implements(np.histogramdd)
def histogramdd(
    sample: ArrayLike,
    bins: Any = 10,
    range: Sequence[Any] | None = None,
    density: bool | None = None,
    weights: ArrayLike | None = None,
) -> Any:
    columns = np.atleast_2d(lift(sample).T if hasattr(sample, "shape") else lift(sample))
    if columns.ndim != 2:
        raise ValueError("histogramdd: the sample must be a matrix, or one vector for each axis")
    count = len(columns)
    bins = bins if np.iterable(bins) else [bins] * count
    ranges = [None] * count if range is None else range
    if len(bins) != count or len(ranges) != count:
        raise ValueError("histogramdd: `bins` and `range` need an item for each dimension")
    edges = list(map(histogram_bin_edges, columns, bins, ranges))
    mass = np.ones_like(columns[0], float) if weights is None else lift(weights, float)
    return _histogram(list(columns), edges, mass, density), edges


@implements(np.histogram2d)
def histogram2d(
    x: Array,
    y: Array,
    bins: Any = 10,
    range: Sequence[Any] | None = None,
    density: bool | None = None,
    weights: ArrayLike | None = None,
) -> Any:
    if hasattr(bins, "__len__") and len(bins) > 2:
        bins = [bins, bins]
    totals, edges = histogramdd([x, y], bins, range, density, weights)
    return totals, *edges


@implements(np.histogram_bin_edges)
def histogram_bin_edges(
    a: ArrayLike,
    bins: Any = 10,
    range: tuple[float, float] | None = None,
    weights: ArrayLike | None = None,
) -> Array:
    if np.ndim(bins):
        return coerce(bins) if holds(bins) else np.histogram_bin_edges([], bins)
    if isinstance(bins, str):
        if weights is not None:
            raise TypeError(
                "Automated estimation of the number of bins is not supported for weighted data"
            )
        purpose = "choosing the number of bins"
        values, ends = plain((a, range), purpose, values_of)
        bins = len(np.histogram_bin_edges(values, bins, ends)) - 1
    if range is not None and not holds(range):
        return np.histogram_bin_edges(np.empty(0, dtype_of(a)), bins, range)
    low, high = map(inexact, (np.min(a), np.max(a)) if range is None else range)
    margin = (low == high).astype(low.dtype) / 2
    return np.linspace(low - margin, high + margin, bins + 1)
