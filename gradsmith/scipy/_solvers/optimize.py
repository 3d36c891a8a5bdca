"""`scipy.optimize`. A root is a zero of its function, and a minimum one of the gradient."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import optimize

from gradsmith import func
from gradsmith.frontend import lifetime, nests, rewritten
from gradsmith.frontend.origins import users_frame
from gradsmith.func._implicit import Array, Map, newton_steps, values
from gradsmith.func._linearisation import Linearisation, NoDerivative, inverse_at_root
from gradsmith.numpy._array import lift, unwrap
from gradsmith.scipy._solvers.calls import Call, flat, pinned, shaped, solver
from runtime.operators.registry import ops
from runtime.tensor import Tensor, wrap

Function = Callable[[Any], Any]
# How far an answer may be from the true one, if its solver is content and if it is not. Solvers
# often give up at the answer itself, when rounding keeps them from improving on it.
_CONTENT, _DISCONTENT = 1e-2, 1e-5
_TOUCHING = 1e-6  # How near a constraint an answer lies if that binds.
_LOSSES: dict[str, Function] = {
    "linear": lambda z: z,
    "soft_l1": lambda z: 2 * (np.sqrt(1 + z) - 1),
    "huber": lambda z: np.where(z <= 1, z, 2 * np.sqrt(np.where(z <= 1, 1, z)) - 1),
    "cauchy": np.log1p,
    "arctan": np.arctan,
}


def root_of(call: Call, function: Function, found: Any, converged: bool = True) -> Any:
    """The zero of `function` that SciPy has found, with its derivatives."""
    shape, dtype = np.shape(found), np.result_type(found, 1.0)
    residual = _on_vectors(function, shape, dtype)
    return lift(
        shaped(_zero(call, residual, values(flat(found, dtype)), converged), shape, dtype), dtype
    )


def _on_vectors(function: Function, shape: tuple[int, ...], dtype: Any = np.float64) -> Map:
    return lambda x: flat(function(shaped(x, shape, dtype)), dtype)


def _zero(call: Call, residual: Map, found: Array, converged: bool) -> Tensor:
    size = np.abs(found).max(initial=0)
    x = wrap(found)
    first = residual(x)
    try:
        if first.shape != x.shape:
            raise NoDerivative(f"{first.numel()} equations do not determine {x.numel()} unknowns")
        slack = _CONTENT * (1 + size) if converged else _DISCONTENT * size
        x = newton_steps(residual, x, first, inverse_at_root(residual, found, slack), call.order)
    except NoDerivative as failure:
        why = (
            failure if converged else f"the solver reports that it did not converge, and {failure}"
        )
        return unwrap(call.failed(x, why, first))
    return unwrap(call.limited(x, call.order, None, first))


def _minimum(
    call: Call, objective: Function, found: Any, converged: bool, lower: Any, upper: Any
) -> Any:
    """A coordinate that is pressed against a bound moves with it. The rest keep a zero slope.

    The slope is that of the Lagrangian, and the multipliers of the constraints that bind are
    unknowns too.
    """
    shape, point = np.shape(found), np.array(found, float).ravel()
    size, constraints = point.size, _Constraints(call, shape)
    low, high = (ops.broadcast_to(flat(bound), point.shape) for bound in (lower, upper))

    def gradient(x: Tensor, multipliers: Tensor) -> Tensor:
        def lagrangian(x: Any) -> Any:
            total = np.sum(lift(objective(x.copy())))
            if not multipliers.numel():
                return total
            return total - lift(ops.dot(multipliers, constraints.binding(flat(x))))

        return flat(func.grad(lagrangian)(shaped(x, shape)))

    start = np.zeros(0)
    if constraints.parts:
        is_free = np.minimum(point - values(low), values(high) - point) > _TOUCHING
        start = constraints.multipliers(point, values(gradient(wrap(point), wrap(start))), is_free)
    at_low, at_high = _pressed(lambda x: gradient(x, wrap(start)), point, values(low), values(high))
    held = wrap(at_low | at_high)
    bound = ops.where(wrap(at_low), low, ops.where(wrap(at_high), high, 0.0))

    def residual(unknowns: Tensor) -> Tensor:
        x = unknowns[:size]
        slopes = ops.where(held, x - bound, gradient(x, unknowns[size:]))
        return ops.cat([slopes, constraints.binding(x)]) if start.size else slopes

    return shaped(_zero(call, residual, np.r_[point, start], converged)[:size], shape)


class _Constraints:
    """Those of `minimize`, as functions that are zero, or else not negative."""

    def __init__(self, call: Call, shape: tuple[int, ...]) -> None:
        given = call["constraints"] or ()
        self.parts: list[tuple[Map, bool]] = []
        for each in given if isinstance(given, list | tuple) else [given]:
            if not isinstance(each, dict):
                raise call.refuse(f"{type(each).__name__}, in place of a dict,")
            function, args = rewritten(each["fun"]), each.get("args", ())
            bound = _on_vectors(lambda x, f=function, args=args: f(x, *args), shape)  # type: ignore[misc]
            self.parts.append((bound, each["type"].lower() == "eq"))
        self.chosen = np.zeros(0, int)

    def binding(self, x: Tensor) -> Tensor:
        return ops.cat([function(x) for function, _ in self.parts])[wrap(self.chosen)]

    def multipliers(self, x: Array, slope: Array, is_free: Array) -> Array:
        """Chooses the constraints that the answer touches and presses on."""
        rows, chosen, is_equality = [], [], []
        for function, is_exact in self.parts:
            here = Linearisation(function, x)
            for seed, margin in zip(np.eye(here.image.numel()), values(here.image), strict=True):
                rows.append(here.product(seed, True))
                chosen.append(is_exact or margin <= _TOUCHING * np.abs(rows[-1]) @ (1 + np.abs(x)))
                is_equality.append(is_exact)
        self.chosen = np.flatnonzero(chosen)
        found = np.linalg.lstsq(np.array(rows)[self.chosen][:, is_free].T, slope[is_free])[0]
        presses = np.array(is_equality)[self.chosen] | (found > 0)
        self.chosen = self.chosen[presses]
        return np.asarray(found[presses])


def _pressed(gradient: Map, x: Array, low: Array, high: Array) -> tuple[Array, Array]:
    """Some methods stop just short of a bound. It holds those whose Newton step would cross it."""
    if np.isinf(low).all() and np.isinf(high).all():
        return np.zeros(x.shape, bool), np.zeros(x.shape, bool)
    here = Linearisation(gradient, x)
    slope = values(here.image)
    gap = np.where(slope > 0, x - low, high - x)
    held = ((gap <= _CONTENT * (1 + np.abs(x))) & (slope != 0)) | (low == high)
    for at in np.flatnonzero(held & (gap > 0)):
        held[at] = here.product(np.arange(x.size) == at, True)[at] * gap[at] <= abs(slope[at])
    return held & (slope > 0), held & (slope <= 0)


def _sides(bounds: Any) -> tuple[Any, Any]:
    return (bounds.lb, bounds.ub) if isinstance(bounds, optimize.Bounds) else bounds


def _first(function: Function, is_bundled: Any) -> Function:
    """Where a function returns its own derivatives too, we need only the value."""
    return (lambda x: function(x)[0]) if is_bundled and not callable(is_bundled) else function


def _with_root(result: Any, x: Any) -> Any:
    result.root = x
    lifetime.note_item(result, "root")
    return result


@solver(optimize.brentq, optimize.brenth, optimize.bisect, optimize.ridder, optimize.toms748)
@solver(optimize.newton)
def _scalar_root(call: Call) -> Any:
    x, *report = result = call.run(full_output=True)
    if call.sources:
        is_array = len(report) == 2
        converged = bool(np.all(report[0])) if is_array else report[0].converged
        x = root_of(call, call.callback(call["f"] or call["func"]), x, converged)
        result = result._replace(root=x) if is_array else (x, _with_root(report[0], x))
    return result if call["full_output"] else x


@solver(optimize.root_scalar)
def _root_scalar(call: Call) -> Any:
    result = call.run()
    if not call.sources:
        return result
    function = _first(call.callback(call["f"]), call["fprime"] is True or call["fprime2"] is True)
    return _with_root(result, root_of(call, function, result.root, result.converged))


@solver(optimize.fsolve)
def _fsolve(call: Call) -> Any:
    x, info, status, message = call.run(full_output=True)
    if status != 1 and not call["full_output"]:
        warnings.warn(message, RuntimeWarning, stacklevel=users_frame()[1])
    if call.sources:
        x = root_of(call, call.callback(call["func"]), x, status == 1)
        call.deliver(info, x, "fjac", "r", "qtf")
    return (x, info, status, message) if call["full_output"] else x


@solver(optimize.root)
def _root(call: Call) -> Any:
    result = call.run()
    if not call.sources:
        return result
    function = _first(call.callback(call["fun"]), call["jac"])
    fields = {}
    if str(call["method"]).lower() == "lm":  # It minimises the squares, and may leave a residual.
        free = -np.inf, np.inf
        x = _minimum(call, lambda x: lift(function(x)) ** 2, result.x, result.success, *free)
        fields["fun"] = pinned(result.fun, function(x))
    else:
        x = root_of(call, function, result.x, result.success)
    return call.deliver(result, x, "fjac", "r", "qtf", "cov_x", x=x, **fields)


@solver(optimize.fixed_point)
def _fixed_point(call: Call) -> Any:
    x = call.run()
    if not call.sources:
        return x
    function = call.callback(call["func"])
    return root_of(call, lambda x: x - lift(function(x.copy())), x)


@solver(optimize.minimize, optimize.minimize_scalar)
def _minimize(call: Call) -> Any:
    result = call.run()
    if not call.sources:
        return result
    bounds = call["bounds"]
    if bounds is None:
        bounds = -np.inf, np.inf
    elif call.original is optimize.minimize and not isinstance(bounds, optimize.Bounds):
        pairs = [(-np.inf if a is None else a, np.inf if b is None else b) for a, b in bounds]
        bounds = [a for a, _ in pairs], [b for _, b in pairs]
    objective = _first(call.callback(call["fun"]), call["jac"] is True)
    x = _minimum(call, objective, result.x, result.success, *_sides(bounds))
    value = pinned(result.fun, objective(x.copy()))
    return call.deliver(result, x, "jac", "grad", "hess", "hess_inv", "multipliers", x=x, fun=value)


def _cost(call: Call, residuals: Function) -> Function:
    loss, scale = call["loss"] or "linear", 1.0 if call["f_scale"] is None else call["f_scale"]
    rho = _first(rewritten(loss), True) if callable(loss) else _LOSSES[loss]
    return lambda x: scale**2 / 2 * np.sum(rho((np.atleast_1d(lift(residuals(x))) / scale) ** 2))


@solver(optimize.least_squares)
def _least_squares(call: Call) -> Any:
    result = call.run()
    if not call.sources:
        return result
    residuals = call.callback(call["fun"], call["kwargs"])
    cost = _cost(call, residuals)
    x = _minimum(call, cost, result.x, result.success, *_sides(call["bounds"]))
    fields = {"fun": pinned(result.fun, residuals(x.copy())), "cost": pinned(result.cost, cost(x))}
    return call.deliver(result, x, "jac", "grad", "optimality", x=x, **fields)


@solver(optimize.curve_fit)
def _curve_fit(call: Call) -> Any:
    result = call.run()
    if not call.sources:
        return result
    if call["nan_policy"] == "omit":
        raise call.refuse('`nan_policy="omit"`')
    model, points, data = rewritten(call["f"]), call["xdata"], lift(call["ydata"])
    if isinstance(points, list | tuple | np.ndarray):
        points = lift(points) if nests.holds([points]) else np.asarray(points, float)
    sigma = lift(1.0 if call["sigma"] is None else call["sigma"], np.float64)
    factor = np.linalg.cholesky(sigma) if sigma.ndim == 2 and sigma.size > 1 else None

    def residuals(parameters: Any) -> Any:
        miss = lift(model(points, *parameters)) - data
        return miss / sigma if factor is None else np.linalg.solve(factor, miss)

    x = _minimum(call, _cost(call, residuals), result[0], True, *_sides(call["bounds"]))
    if len(result) > 2:
        call.deliver(result[2], x, "fjac", "qtf", fvec=pinned(result[2]["fvec"], residuals(x)))
    return x, call.by_product(result[1], "pcov", x), *result[2:]


@solver(optimize.nnls)
def _nnls(call: Call) -> Any:
    found, distance = result = call.run()
    if not call.sources:
        return result
    matrix, target = lift(call["A"]), lift(call["b"]).reshape(-1)
    x = _minimum(call, lambda x: (matrix @ x - target) ** 2, found, True, 0.0, np.inf)
    return x, pinned(distance, np.linalg.norm(matrix @ x - target))
