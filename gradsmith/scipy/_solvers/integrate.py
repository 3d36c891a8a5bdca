"""`scipy.integrate`: adaptive quadrature. Initial value problems are in `ode`."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import integrate

from gradsmith.frontend import rewritten
from gradsmith.frontend.registry import refuses
from gradsmith.numpy._array import Real, lift
from gradsmith.scipy._solvers import ode  # noqa: F401  (It registers its calls.)
from gradsmith.scipy._solvers.calls import Call, assumed_value, flat, solver
from gradsmith.scipy._solvers.quadrature import Integrals, Part, between, weighted
from runtime.tensor import Tensor


def _limits(a: Real, b: Real, points: Sequence[Any] | None) -> list[Any]:
    """The ends, and in their order the points that lie between them."""
    if points is None or not len(points):
        return [a, b]
    inner, start, end = lift(points, np.float64), lift(a), lift(b)
    is_inside = (np.minimum(start, end) < inner) & (inner < np.maximum(start, end))
    order = np.argsort(np.where(is_inside, np.where(end < start, -inner, inner), np.inf))
    return [a, *inner[order[: int(assumed_value(np.sum(is_inside)))]], b]


@solver(integrate.quad, integrate.quad_vec)
def _quad(call: Call) -> Any:
    value, error, *rest = result = call.run()
    if not call.sources:
        return result
    integrals, callback = Integrals(call, value), call.callback(call["func"] or call["f"])
    dtype = integrals.dtype

    def function(x: Real) -> Tensor:
        return flat(callback(x), dtype)

    if call["weight"] is None:
        limits = _limits(call["a"], call["b"], call["points"])
        parts = [between(function, *ends) for ends in itertools.pairwise(limits)]
    else:
        parts = weighted(function, call["a"], call["b"], call["weight"], call["wvar"])
    return integrals.result(parts, value, error), error, *rest


@solver(integrate.dblquad, integrate.tplquad)
def _multiple(call: Call) -> Any:
    value, error = result = call.run()
    if not call.sources:
        return result
    integrals, function = Integrals(call, value), call.callback(call["func"])
    names = [("a", "b"), ("gfun", "hfun"), ("qfun", "rfun")]
    ranges = [(call[low], call[high]) for low, high in names if low in call.given]

    def part(*outer: Real) -> Part:
        limits = [rewritten(x)(*outer) if callable(x) else x for x in ranges[len(outer)]]
        return between(functools.partial(within, *outer), *limits)

    def within(*outer: Real) -> Tensor:
        if len(outer) == len(ranges):
            return flat(function(*reversed(outer)))
        return integrals.total([part(*outer)])

    return integrals.result([part()], value, error), error


# SciPy's own code in the modules of these would be followed step by step.
_STEPPERS = integrate.ode, integrate.odeint, integrate.quad, integrate.quad_vec, integrate.solve_bvp
for _module in (integrate.RK45.__module__.rpartition(".")[0], *(f.__module__ for f in _STEPPERS)):
    refuses(
        _module,
        "its steps adapt to the values. Use solve_ivp, odeint, quad, quad_vec, dblquad or tplquad, "
        "which are covered.",
    )
