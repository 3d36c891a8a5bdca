"""`scipy.interpolate` on regular grids. Its other interpolants are in `_pieces` and `_splines`."""

from __future__ import annotations

import functools
import itertools
import json
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import interpolate

from gradsmith.frontend import rewritten
from gradsmith.frontend.registry import implements
from gradsmith.numpy._array import Array, lift
from gradsmith.scipy._operands import require
from gradsmith.scipy._pieces import beside, fields, interval
from gradsmith.scipy._splines import through_grid

_Interpolator = interpolate.RegularGridInterpolator
_DEGREES = {"slinear": 1, "cubic": 3, "quintic": 5}


def _grid_of(interpolator: interpolate.RegularGridInterpolator) -> tuple[list[Any], Any]:
    grid = [lift(axis, np.float64) for axis in rewritten(getattr)(interpolator, "grid")]
    return grid, fields(interpolator, "values")[0]


@implements(_Interpolator._construct_spline)
def _construct_spline(
    self: interpolate.RegularGridInterpolator,
    method: str,
    solver: Callable[..., Any] | None = None,
    **options: object,
) -> Any:
    """Another solver than the default is taken to be exact."""
    tolerances = json.dumps({"atol": 1e-6} | options) if solver is None else None
    return through_grid(*_grid_of(self), _DEGREES[method], tolerances)


def _between(grid: list[Any], values: Array, points: Array, is_nearest: bool) -> Array:
    sides: list[list[tuple[Any, Any]]] = []
    for axis, x in zip(grid, points.T, strict=True):
        cell = interval(axis, x)
        if len(axis) == 1:
            sides.append([(cell, 1 + 0 * x)])
            continue
        part = (x - axis[cell]) / (axis[cell + 1] - axis[cell])
        both = [(cell, 1 - part), (cell + 1, part)]
        sides.append([(cell + (part > 0.5), 1 + 0 * x)] if is_nearest else both)
    total: Any = 0
    for corner in itertools.product(*sides):
        cells, weights = zip(*corner, strict=True)
        chosen = values[cells]
        total = total + chosen * beside(functools.reduce(operator.mul, weights), chosen)
    return total


@implements(_Interpolator.__call__)
def _call_on_grid(
    self: interpolate.RegularGridInterpolator,
    xi: ArrayLike,
    method: str | None = None,
    *,
    nu: Sequence[int] | None = None,
) -> Any:
    method = method or self.method
    if method not in _DEGREES and (nu is not None or method not in ("linear", "nearest")):
        return NotImplemented
    grid, values = _grid_of(self)
    points = np.stack(np.broadcast_arrays(*map(lift, xi)), -1) if type(xi) is tuple else lift(xi)
    points = points.reshape(-1, len(grid)) if points.ndim < 2 and type(xi) is not tuple else points
    if points.shape[-1] != len(grid):
        raise ValueError(
            f"the points have {points.shape[-1]} coordinates, and the grid {len(grid)}"
        )
    shape, points = points.shape[:-1], lift(points, np.float64).reshape(-1, len(grid))
    low, high = (lift([axis[end] for axis in grid]) for end in (0, -1))
    if self.bounds_error:
        require((low <= points) & (points <= high), "One of the requested xi is out of bounds")
    if method in _DEGREES:
        spline = self._spline if method == self.method else _construct_spline(self, method)
        total = rewritten(spline)(points, nu=nu)
    else:
        total = _between(grid, values, points, method == "nearest")
    if not self.bounds_error and self.fill_value is not None:
        outside = np.any((points < low) | (points > high), 1)
        total = np.where(beside(outside, total), self.fill_value, total)
    return total.reshape(shape + total.shape[1:])


@implements(interpolate.interpn)
def _interpn(
    points: Sequence[ArrayLike],
    values: ArrayLike,
    xi: ArrayLike,
    method: str = "linear",
    *given: object,
    **named: object,
) -> Any:
    if method == "splinef2d":
        return NotImplemented
    return rewritten(rewritten(_Interpolator)(points, values, method, *given, **named))(xi)
