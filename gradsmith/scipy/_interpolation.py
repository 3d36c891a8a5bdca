"""`scipy.interpolate`. SciPy's own source builds each interpolant, and these evaluate it."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np
from scipy import interpolate, sparse
from scipy.sparse.linalg import spsolve

from gradsmith.frontend import nests, rewritten
from gradsmith.frontend.registry import implements
from gradsmith.numpy._array import lift
from gradsmith.numpy._shapes import moveaxis


def _fields(interpolant: Any, *names: str) -> list[Any]:
    """Some are properties, whose source must be followed."""
    return [lift(rewritten(getattr)(interpolant, name)) for name in names]


def _plain(value: Any) -> Any:
    return nests.current_values(value, "the search for an interval of an interpolant")


def _interval(edges: Any, x: Any) -> Any:
    """Each is closed at its start, and the outer ones go on for ever."""
    sign = np.sign(edges[-1] - edges[0])
    return np.searchsorted(sign * edges[1:-1], sign * x, "right")


def _beside(x: Any, values: Any) -> Any:
    """`x`, with axes of length 1 for the further axes of `values`."""
    return x.reshape(x.shape + (1,) * (values.ndim - x.ndim))


def _on_points(evaluate: Any, edges: Any, x: Any, extrapolate: Any, axis: int) -> Any:
    """`evaluate` takes a vector, and gives a row for each element."""
    points = lift(x, np.float64).reshape(-1)
    if extrapolate == "periodic":
        points = edges[0] + (points - edges[0]) % (edges[-1] - edges[0])
    values = evaluate(points)
    if not extrapolate:
        outside = (points < edges.min()) | (points > edges.max())
        values = np.where(_beside(outside, values), np.nan, values)
    count = len(shape := lift(x).shape)
    values = values.reshape(shape + values.shape[1:])
    return moveaxis(values, tuple(range(count)), tuple(range(axis, axis + count)))


def _horner(c: Any, offsets: Any, nu: int) -> Any:
    """A derivative of the polynomials, or for `nu` = -1 their integrals from 0."""
    offsets, total = _beside(offsets, c[0]), np.zeros_like(c[0])
    for power in range(len(c) - 1, max(nu, 0) - 1, -1):
        factor = math.perm(power, nu) if nu >= 0 else 1 / (power + 1)
        total = total * offsets + factor * c[len(c) - 1 - power]
    return total if nu >= 0 else total * offsets


def _pieces_at(c: Any, edges: Any, x: Any, nu: int) -> Any:
    piece = _interval(edges, x)
    return _horner(c[:, piece], x - edges[piece], nu)


def _integrated(c: Any, edges: Any) -> Any:
    """The coefficients of the integral from the first edge."""
    areas = _horner(c, np.diff(edges), -1)
    starts = np.concatenate([np.zeros_like(areas[:1]), np.cumsum(areas[:-1], 0)])
    return np.concatenate([c / _beside(np.arange(len(c), 0, -1), c), starts[None]])


@implements(interpolate.PPoly.__call__)
def _call_piecewise(self: Any, x: Any, nu: int = 0, extrapolate: Any = None) -> Any:
    if not isinstance(self, interpolate.PPoly) or nu < 0:
        return NotImplemented
    c, edges = _fields(self, "c", "x")
    extrapolate = self.extrapolate if extrapolate is None else extrapolate
    return _on_points(lambda x: _pieces_at(c, edges, x, nu), edges, x, extrapolate, self.axis)


@implements(interpolate.PPoly.antiderivative)
def _antiderivative(self: Any, nu: int = 1) -> Any:
    if nu <= 0:
        return NotImplemented
    c, edges = _fields(self, "c", "x")
    for _ in range(nu):
        c = _integrated(c, edges)
    extrapolate = self.extrapolate != "periodic" and self.extrapolate
    return rewritten(self.construct_fast)(c, edges, extrapolate, self.axis)


@implements(interpolate.PPoly.integrate)
def _integrate(self: Any, a: Any, b: Any, extrapolate: Any = None) -> Any:
    c, edges = _fields(self, "c", "x")
    extrapolate = self.extrapolate if extrapolate is None else extrapolate
    c, limits = _integrated(c, edges), lift([a, b], np.float64)
    ends = _on_points(lambda x: _pieces_at(c, edges, x, 0), edges, limits, extrapolate, 0)
    if extrapolate == "periodic":
        first, last = _plain((limits - edges[0]) // (edges[-1] - edges[0]))
        return ends[1] - ends[0] + (last - first) * _pieces_at(c, edges, edges[-1:], 0)[0]
    return ends[1] - ends[0]


def _basis(t: Any, k: int, x: Any, nu: int) -> tuple[Any, Any]:
    """For each point, the numbers of the k + 1 B-splines that are alive there, and their values."""
    edges = _plain(t)[k : len(t) - k]
    wide = np.flatnonzero(np.diff(edges))
    left = k + wide[_interval(np.r_[edges[wide], edges[-1]], _plain(x))][:, None]
    values, x = np.full((len(x), 1), float(nu <= k)), x[:, None]
    for degree in range(1, k + 1):
        low, high = t[left + np.arange(1 - degree, 1)], t[left + np.arange(1, degree + 1)]
        share = values / (high - low)
        down, up = (-degree, degree) if degree > k - nu else (high - x, x - low)
        values = np.pad(down * share, [(0, 0), (0, 1)]) + np.pad(up * share, [(0, 0), (1, 0)])
    return left + np.arange(-k, 1), values


@implements(interpolate.BSpline.__call__)
def _call_spline(self: Any, x: Any, nu: int = 0, extrapolate: Any = None) -> Any:
    (t, c), k = _fields(self, "t", "c"), self.k

    def evaluate(x: Any) -> Any:
        alive, values = _basis(t, k, x, nu)
        return np.sum(_beside(values, chosen := c[alive]) * chosen, 1)

    extrapolate = self.extrapolate if extrapolate is None else extrapolate
    return _on_points(evaluate, t[k : len(t) - k], x, extrapolate, self.axis)


@implements(interpolate.make_interp_spline)
def _make_interp_spline(
    x: Any,
    y: Any,
    k: int = 3,
    t: Any = None,
    bc_type: Any = None,
    axis: int = 0,
    check_finite: bool = True,
) -> Any:
    if isinstance(bc_type, str) and bc_type == "periodic":
        return NotImplemented
    known = interpolate.make_interp_spline(*_plain((x, y, k, t, bc_type)), axis, check_finite)
    x, y = lift(x, np.float64), moveaxis(lift(y, known.c.dtype), axis, 0)
    if t is None:  # Each of SciPy's knots is a point, or lies halfway between two.
        after = np.searchsorted(_plain(x), known.t)
        t = (x[after] + x[after - (_plain(x)[after] != known.t)]) / 2
    t = lift(t, np.float64)
    if k < 2:
        return rewritten(interpolate.BSpline.construct_fast)(t, y, k, axis=known.axis)
    named = {"clamped": [(1, 0.0)], "natural": [(2, 0.0)], "not-a-knot": None}
    ends = bc_type if isinstance(bc_type, tuple | list) else (bc_type, bc_type)
    equations = [(x, 0, y)]
    for end, given in zip((x[:1], x[-1:]), ends, strict=True):
        for nu, value in (named[given] if isinstance(given, str) else given) or ():
            equations.append((end, nu, np.broadcast_to(lift(value), (1, *y.shape[1:]))))
    bases = zip(*(_basis(t, k, points, nu) for points, nu, _ in equations), strict=True)
    alive, values = map(np.concatenate, bases)
    rows = np.repeat(np.arange(len(alive)), k + 1)
    matrix = rewritten(sparse.csc_array)((values.reshape(-1), (rows, alive.ravel())))
    sides = np.concatenate([side for _, _, side in equations])
    c = rewritten(spsolve)(matrix, sides.reshape(len(sides), -1)).reshape(sides.shape)
    return rewritten(interpolate.BSpline.construct_fast)(t, c, k, axis=known.axis)


@implements(interpolate.RegularGridInterpolator.__call__)
def _call_on_grid(self: Any, xi: Any, method: str | None = None, *, nu: Any = None) -> Any:
    if (method or self.method) != "linear" or nu is not None:
        return NotImplemented
    (values,) = _fields(self, "values")
    grid = [lift(axis) for axis in rewritten(getattr)(self, "grid")]
    points = np.stack(np.broadcast_arrays(*map(lift, xi)), -1) if type(xi) is tuple else lift(xi)
    points = points.reshape(-1, len(grid)) if points.ndim < 2 and type(xi) is not tuple else points
    if points.shape[-1] != len(grid):
        raise ValueError(
            f"the points have {points.shape[-1]} coordinates, and the grid {len(grid)}"
        )
    sides, outside = [], False
    for axis, x in zip(grid, points.reshape(-1, len(grid)).T, strict=True):
        cell, outside = _interval(axis, x), outside | (x < axis[0]) | (x > axis[-1])
        part = (x - axis[cell]) / (axis[cell + 1] - axis[cell]) if len(axis) > 1 else None
        sides.append([(cell, 1 + 0 * x)] if part is None else [(cell, 1 - part), (cell + 1, part)])
    if self.bounds_error and np.any(outside):
        raise ValueError("One of the requested xi is out of bounds")
    total: Any = 0
    for corner in itertools.product(*sides):
        chosen = values[tuple(cell for cell, _ in corner)]
        total = total + chosen * _beside(math.prod(weight for _, weight in corner), chosen)
    if not self.bounds_error and self.fill_value is not None:
        total = np.where(_beside(lift(outside), total), self.fill_value, total)
    return total.reshape(points.shape[:-1] + total.shape[1:])
