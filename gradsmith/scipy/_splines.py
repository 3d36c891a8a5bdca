"""The B-splines of `scipy.interpolate`, in one variable and on grids."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import interpolate

from gradsmith.frontend import nests, original, rewritten
from gradsmith.frontend.registry import implements
from gradsmith.numpy._array import Array, Real, lift, unwrap, wrap
from gradsmith.numpy._promotion import at_least
from gradsmith.numpy._shapes import moveaxis
from gradsmith.scipy._operands import require
from gradsmith.scipy._pieces import beside, fields, on_points
from runtime.dispatch.boxes import detach
from runtime.operators.registry import ops
from runtime.tensor import Tensor

# For each point, the numbers of the B-splines that are alive there, and their values.
Basis = tuple[Array, Array]
End = str | Sequence[tuple[int, ArrayLike]] | None  # The derivatives that are given at one end.
_NAMED_ENDS = {"clamped": [(1, 0.0)], "natural": [(2, 0.0)], "not-a-knot": None}


def _basis(t: Array, k: int, x: Array, nu: int) -> Basis:
    # Beyond the ends the outer intervals go on, and those of no width do not count.
    first = np.searchsorted(t, t[k : k + 1], "right") - 1
    last = np.searchsorted(t, t[len(t) - k - 1 : len(t) - k]) - 1
    left = np.minimum(np.maximum(np.searchsorted(t, x, "right") - 1, first), last)[:, None]
    values, x = np.full((len(x), 1), float(nu <= k)), x[:, None]
    for degree in range(1, k + 1):
        low, high = t[left + np.arange(1 - degree, 1)], t[left + np.arange(1, degree + 1)]
        share = values / (high - low)
        down, up = (-degree, degree) if degree > k - nu else (high - x, x - low)
        values = np.pad(down * share, [(0, 0), (0, 1)]) + np.pad(up * share, [(0, 0), (1, 0)])
    return left + np.arange(-k, 1), values


def _combined(basis: Basis, c: Array) -> Array:
    return np.sum(beside(basis[1], chosen := c[basis[0]]) * chosen, 1)


def _evaluated(
    t: Array, c: Array, k: int, x: ArrayLike, nu: int, extrapolate: bool | str, axis: int
) -> Array:
    edges = t[k : len(t) - k]
    return on_points(lambda x: _combined(_basis(t, k, x, nu), c), edges, x, extrapolate, axis)


@implements(interpolate.BSpline.__init__)
def _init_spline(self: interpolate.BSpline, t: ArrayLike, *given: object, **named: object) -> None:
    """SciPy counts the distinct knots, which a trace cannot. So it checks the rest on other knots."""
    t = lift(t, np.float64)
    original(interpolate.BSpline.__init__)(
        self, np.arange(t.size).reshape(t.shape), *given, **named
    )
    require(np.isfinite(t[1:] - t[:-1]) & (t[1:] >= t[:-1]), "Knots must be finite, and in order.")
    require(t[self.k] < t[len(t) - self.k - 1], "Need at least two internal knots.")
    rewritten(setattr)(self, "t", t.copy())


@implements(interpolate.BSpline.__call__)
def _call_spline(
    self: interpolate.BSpline, x: ArrayLike, nu: int = 0, extrapolate: bool | str | None = None
) -> Array:
    extrapolate = self.extrapolate if extrapolate is None else extrapolate
    t, c = fields(self, "t", "c")
    return _evaluated(t, c, self.k, x, nu, extrapolate, self.axis)


@implements(interpolate.BSpline.integrate)
def _integrate(
    self: interpolate.BSpline, a: Real, b: Real, extrapolate: bool | str | None = None
) -> Array:
    extrapolate = self.extrapolate if extrapolate is None else extrapolate
    t, c = fields(rewritten(self.antiderivative)(), "t", "c")
    k = self.k + 1
    limits, start, stop = lift([a, b], np.float64), t[k], t[len(t) - k - 1]
    inside = limits if extrapolate else np.clip(limits, start, stop)
    ends = _evaluated(t, c, k, inside, 0, extrapolate or True, 0)
    if extrapolate != "periodic":
        return ends[1] - ends[0]
    turns, period = (limits - start) // (stop - start), _evaluated(
        t, c, k, [start, stop], 0, True, 0
    )
    return ends[1] - ends[0] + (turns[1] - turns[0]) * (period[1] - period[0])


@implements(interpolate.splev)
def _splev(x: ArrayLike, tck: Any, der: int = 0, ext: int = 0) -> Any:
    is_object = isinstance(tck, interpolate.BSpline)
    t, c, k = (*fields(tck, "t", "c"), tck.k) if is_object else (lift(tck[0]), lift(tck[1]), tck[2])
    if c.ndim != 1 or (is_object and ext) or not 0 <= der <= k:
        return NotImplemented
    x, start, stop = lift(x, np.float64), t[k], t[len(t) - k - 1]
    if ext == 2:
        require((start <= x) & (x <= stop), "Found x value not in the domain")
    is_held = ext == 3 and not der  # FITPACK lets a derivative go on beyond the ends.
    values = _evaluated(t, c, k, np.clip(x, start, stop) if is_held else x, der, True, 0)
    return np.where((x < start) | (x > stop), 0, values) if ext == 1 else values


@implements(interpolate.UnivariateSpline.__call__)
def _call_fitted(
    self: interpolate.UnivariateSpline, x: ArrayLike, nu: int = 0, ext: int | str | None = None
) -> Array:
    knots, c = self.get_knots(), self.get_coeffs()
    k, ext = len(c) - len(knots) + 1, self.ext if ext is None else ext
    ext = ["extrapolate", "zeros", "raise", "const"].index(ext) if isinstance(ext, str) else ext
    return _splev(x, (np.pad(knots, k, "edge"), c, k), nu, ext)


def _not_a_knot(x: Array, k: int) -> Array:
    inner, skipped = (x, k // 2 + 1) if k % 2 else ((x[1:] + x[:-1]) / 2, k // 2)
    return np.concatenate([x[[0] * (k + 1)], inner[skipped:-skipped], x[[-1] * (k + 1)]])


def _periodic_knots(x: Array, k: int) -> Array:
    period = x[:-1] if k % 2 else np.concatenate([x[:1], (x[1:-1] + x[:-2]) / 2])
    turns, places = np.divmod(np.arange(-k, len(x) + k), len(period))
    return period[places] + turns * (x[-1] - x[0])


def _triplets(basis: Basis) -> list[Tensor]:
    alive, values = basis
    rows = np.repeat(np.arange(alive.shape[0]), alive.shape[1])
    return [unwrap(lift(part).reshape(-1)) for part in (values, rows, alive)]


def _coefficients(basis: Basis, sides: Array) -> Array:
    """Those of the spline whose values, or derivatives, are `sides` where the basis was taken."""
    triplets = _triplets((basis[0], lift(basis[1], sides.dtype)))
    columns = unwrap(sides.reshape(len(sides), -1))
    return wrap(ops._sparse_solve(*triplets, columns, "{}", False, "exact")).reshape(sides.shape)


def _periodic(x: Array, y: Array, k: int) -> tuple[Any, Any]:
    """The knots and coefficients. B-splines that are a period apart have one coefficient."""
    require(np.isclose(y[0], y[-1], atol=1e-15), "First and last points do not match")
    t, count = _periodic_knots(x, k), len(x) - 1
    alive, values = _basis(t, k, x[:-1], 0)
    return t, _coefficients((alive % count, values), y[:-1])[np.arange(count + k) % count]


@implements(interpolate.make_interp_spline)
def _make_interp_spline(
    x: ArrayLike,
    y: ArrayLike,
    k: int = 3,
    t: ArrayLike | None = None,
    bc_type: str | tuple[End, End] | None = None,
    axis: int = 0,
    check_finite: bool = True,
) -> Any:
    x, y = lift(x, np.float64), lift(y, at_least(float, y))
    y, axis = moveaxis(y, axis, 0), range(y.ndim)[axis]
    if x.shape != y.shape[:1]:
        raise ValueError(f"Shapes of x {x.shape} and y {y.shape} are incompatible")
    if check_finite:
        x, y = (wrap(ops._finite(unwrap(array))) for array in (x, y))
    require(x[1:] > x[:-1], "Expect x to be a 1D strictly increasing sequence.")
    made = functools.partial(rewritten(interpolate.BSpline.construct_fast), k=k, axis=axis)
    is_periodic = isinstance(bc_type, str) and bc_type == "periodic"
    ends = (bc_type, bc_type) if bc_type is None or isinstance(bc_type, str) else bc_type
    left, right = ([] if is_periodic else _conditions(end) for end in ends)
    if k < 2 and t is None and not (left or right):
        return made(np.concatenate([x[:k], x, x[-1:]]), y.copy())
    if is_periodic and t is None:
        return made(*_periodic(x, y, k), extrapolate="periodic")
    if t is None:
        t = np.concatenate([x[[0] * k], x, x[[-1] * k]]) if left or right else _not_a_knot(x, k)
    t = lift(t, np.float64).copy()
    if k < 1 or is_periodic or len(t) - k - 1 != len(x) + len(left) + len(right):
        raise ValueError(
            f"{len(t)} knots of degree {k} do not suit {len(x)} points and the conditions {bc_type}"
        )
    require(t[1:] >= t[:-1], "Expect t to be a 1-D sorted array_like.")
    require((t[k] <= x[0]) & (x[-1] <= t[-k]), "The points must lie between the knots.")
    equations = [(x, 0, y)]
    for end, conditions in ((x[:1], left), (x[-1:], right)):
        for nu, value in conditions:
            equations.append((end, nu, np.broadcast_to(lift(value, y.dtype), (1, *y.shape[1:]))))
    bases = zip(*(_basis(t, k, points, nu) for points, nu, _ in equations), strict=True)
    alive, values = map(np.concatenate, bases)
    return made(t, _coefficients((alive, values), np.concatenate([e[2] for e in equations])))


def _conditions(end: End) -> list[tuple[int, Any]]:
    if isinstance(end, str) and end not in _NAMED_ENDS:
        raise ValueError(f"Unknown boundary condition: {end}")
    return list((_NAMED_ENDS[end] if isinstance(end, str) else end) or ())


def _product(first: Basis, second: Basis, count: int) -> Basis:
    """Of two bases at the same points. The second has `count` functions."""
    alive = first[0][:, :, None] * count + second[0][:, None, :]
    values = first[1][:, :, None] * second[1][:, None, :]
    return alive.reshape(len(alive), -1), values.reshape(len(alive), -1)


def _on_grid(
    knots: list[Any], degrees: Sequence[int], points: Array, orders: Sequence[int]
) -> Basis:
    whole: Basis = np.zeros((len(points), 1), int), np.ones((len(points), 1))
    for t, k, x, nu in zip(knots, map(int, degrees), points.T, orders, strict=True):
        whole = _product(whole, _basis(t, k, x, int(nu)), len(t) - k - 1)
    return whole


@implements(interpolate.NdBSpline.__call__)
def _call_on_grid(
    self: interpolate.NdBSpline | _GridSpline,
    xi: ArrayLike,
    *,
    nu: Sequence[int] | None = None,
    extrapolate: bool | None = None,
) -> Array:
    knots, (c,) = [*map(lift, rewritten(getattr)(self, "t"))], fields(self, "c")
    xi, count = lift(xi, np.float64), len(knots)
    if xi.shape[-1] != count:
        raise ValueError(f"the points have {xi.shape[-1]} coordinates, and the spline {count}")
    points = xi.reshape(-1, count)
    basis = _on_grid(knots, self.k, points, [0] * count if nu is None else nu)
    values = _combined(basis, c.reshape(-1, *c.shape[count:]))
    if not (self.extrapolate if extrapolate is None else extrapolate):
        for t, k, x in zip(knots, self.k, points.T, strict=True):
            values = np.where(beside((x < t[k]) | (x > t[-k - 1]), values), np.nan, values)
    return values.reshape(xi.shape[:-1] + values.shape[1:])


@dataclass
class _GridSpline:
    """In place of an `NdBSpline`, whose constructor reads the knots' values."""

    t: tuple[Any, ...]
    c: Any
    k: tuple[int, ...]
    extrapolate: bool = True

    def __call__(self, xi: ArrayLike, nu: Sequence[int] | None = None) -> Array:
        if nests.holds([xi, self.t, self.c]):
            return _call_on_grid(self, xi, nu=nu)
        return interpolate.NdBSpline(self.t, self.c, self.k)(xi, nu=nu)


def through_grid(grid: list[Any], values: Array, k: int, options: str | None) -> Any:
    """The spline that interpolates, found one axis at a time.

    SciPy iterates to a tolerance. Given its `options`, the value is that one, and the derivative exact.
    """
    c = values = lift(values, at_least(float, values))
    knots = [_not_a_knot(x, k) for x in grid]
    for axis, (t, x) in enumerate(zip(knots, grid, strict=True)):
        c = moveaxis(_coefficients(_basis(t, k, x, 0), moveaxis(c, axis, 0)), 0, axis)
    if options is not None and c.dtype.kind == "f":
        points = np.stack(np.meshgrid(*grid, indexing="ij"), -1).reshape(-1, len(grid))
        basis = _on_grid(knots, [k] * len(grid), points, [0] * len(grid))
        triplets = [*map(detach, _triplets(basis))]
        found = [
            ops._iterative_solve(*triplets, detach(unwrap(side)), [], [], "gcrotmk", options)[0]
            for side in values.reshape(len(points), -1).T
        ]
        c = wrap(ops.stack(found, 1)).reshape(c.shape) + (c - wrap(detach(unwrap(c))))
    return _GridSpline(tuple(knots), c, (k,) * len(grid))
