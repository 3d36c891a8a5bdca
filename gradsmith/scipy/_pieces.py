"""The piecewise polynomials of `scipy.interpolate`. SciPy's source builds each, and these evaluate it."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import interpolate

from gradsmith.frontend import rewritten
from gradsmith.frontend.registry import implements
from gradsmith.numpy._array import Array, Real, lift, ndarray
from gradsmith.numpy._shapes import moveaxis


def fields(interpolant: object, *names: str) -> list[Any]:
    """Some are properties, whose source must be followed."""
    return [lift(rewritten(getattr)(interpolant, name)) for name in names]


def interval(edges: Array, x: Array) -> Array:
    """Each is closed at its start, and the outer ones go on for ever."""
    sign = np.sign(edges[-1] - edges[0])
    return np.searchsorted(sign * edges[1:-1], sign * x, "right")


def beside(x: Array, values: Array) -> Array:
    """`x`, with axes of length 1 for the further axes of `values`."""
    return x.reshape(x.shape + (1,) * (values.ndim - x.ndim))


def on_points(
    evaluate: Callable[[ndarray], Array],
    edges: Array,
    x: ArrayLike,
    extrapolate: bool | str,
    axis: int,
) -> Array:
    """`evaluate` takes a vector, and gives a row for each element."""
    points = lift(x, np.float64).reshape(-1)
    if extrapolate == "periodic":
        points = edges[0] + (points - edges[0]) % (edges[-1] - edges[0])
    values = evaluate(points)
    if not extrapolate:
        outside = (points < edges.min()) | (points > edges.max())
        values = np.where(beside(outside, values), np.nan, values)
    count = len(shape := lift(x).shape)
    values = values.reshape(shape + values.shape[1:])
    return moveaxis(values, tuple(range(count)), tuple(range(axis, axis + count)))


def _horner(c: Array, offsets: Array, nu: int) -> Array:
    """A derivative of the polynomials, or for `nu` = -1 their integrals from 0."""
    offsets, total = beside(offsets, c[0]), np.zeros_like(c[0])
    for power in range(len(c) - 1, max(nu, 0) - 1, -1):
        factor = math.perm(power, nu) if nu >= 0 else 1 / (power + 1)
        total = total * offsets + factor * c[len(c) - 1 - power]
    return total if nu >= 0 else total * offsets


def _pieces_at(c: Array, edges: Array, x: Array, nu: int) -> Array:
    piece = interval(edges, x)
    return _horner(c[:, piece], x - edges[piece], nu)


def _integrated(c: Array, edges: Array) -> Array:
    """The coefficients of the integral from the first edge."""
    areas = _horner(c, np.diff(edges), -1)
    starts = np.concatenate([np.zeros_like(areas[:1]), np.cumsum(areas[:-1], 0)])
    return np.concatenate([c / beside(np.arange(len(c), 0, -1), c), starts[None]])


@implements(interpolate.PPoly.__call__)
def _call_piecewise(
    self: interpolate.PPoly, x: ArrayLike, nu: int = 0, extrapolate: bool | str | None = None
) -> Any:
    if not isinstance(self, interpolate.PPoly) or nu < 0:
        return NotImplemented
    c, edges = fields(self, "c", "x")
    extrapolate = self.extrapolate if extrapolate is None else extrapolate
    return on_points(lambda x: _pieces_at(c, edges, x, nu), edges, x, extrapolate, self.axis)


@implements(interpolate.PPoly.antiderivative)
def _antiderivative(self: interpolate.PPoly, nu: int = 1) -> Any:
    if nu <= 0:
        return NotImplemented
    c, edges = fields(self, "c", "x")
    for _ in range(nu):
        c = _integrated(c, edges)
    extrapolate = self.extrapolate != "periodic" and self.extrapolate
    return rewritten(self.construct_fast)(c, edges, extrapolate, self.axis)


@implements(interpolate.PPoly.integrate)
def _integrate(
    self: interpolate.PPoly, a: Real, b: Real, extrapolate: bool | str | None = None
) -> Array:
    c, edges = fields(self, "c", "x")
    extrapolate = self.extrapolate if extrapolate is None else extrapolate
    c, limits = _integrated(c, edges), lift([a, b], np.float64)
    ends = on_points(lambda x: _pieces_at(c, edges, x, 0), edges, limits, extrapolate, 0)
    if extrapolate == "periodic":
        first, last = (limits - edges[0]) // (edges[-1] - edges[0])
        return ends[1] - ends[0] + (last - first) * _pieces_at(c, edges, edges[-1:], 0)[0]
    return ends[1] - ends[0]
