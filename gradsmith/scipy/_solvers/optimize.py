"""`scipy.optimize`. A root is a zero of its function, and a minimum one of the gradient."""

from __future__ import annotations

import functools
import inspect
import operator
import warnings
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from scipy import optimize

from gradsmith import func
from gradsmith._transforms._implicit import Map, newton_steps, values
from gradsmith._transforms._linearisation import inverse_at_root, linearised
from gradsmith.frontend import lifetime, nests, rewritten
from gradsmith.frontend.dispatcher import Dispatcher
from gradsmith.frontend.origins import users_frame
from gradsmith.frontend.registry import Arguments, Callee, Keywords, Thunk, adapts
from gradsmith.numpy._array import Array, lift, ndarray, unwrap
from gradsmith.numpy._promotion import common_dtype
from gradsmith.numpy._values import is_tracing
from gradsmith.scipy._solvers.calls import Call, flat, pinned, shaped, solver
from runtime.kernels import implicit
from runtime.kernels.implicit import NoDerivative
from runtime.operators.registry import ops
from runtime.tensor import Tensor, wrap

Function = Callable[[Any], Any]
Constraint = Callable[[Tensor], tuple[Tensor, Tensor]]  # It is zero, or else not negative.
# How far an answer may be from the true one, if its solver is content and if it is not. Solvers
# often give up at the answer itself, when rounding keeps them from improving on it.
_CONTENT, _DISCONTENT = 1e-2, 1e-5
_LOSSES: dict[str, Function] = {
    "linear": lambda z: z,
    "soft_l1": lambda z: 2 * (np.sqrt(1 + z) - 1),
    "huber": lambda z: np.where(z <= 1, z, 2 * np.sqrt(np.where(z <= 1, 1, z)) - 1),
    "cauchy": np.log1p,
    "arctan": np.arctan,
}


def root_of(
    call: Call, function: Function, found: ArrayLike, converged: ArrayLike = True
) -> ndarray:
    """The zero of `function` that SciPy has found, with its derivatives."""
    shape, dtype = np.shape(found), common_dtype(lift(found), 1.0)
    residual = _on_vectors(function, shape, dtype)
    return lift(shaped(_zero(call, residual, flat(found, dtype), converged), shape, dtype), dtype)


def _on_vectors(function: Function, shape: tuple[int, ...], dtype: DTypeLike = np.float64) -> Map:
    return lambda x: flat(function(shaped(x, shape, dtype)), dtype)


def _zero(call: Call, residual: Map, x: Tensor, converged: ArrayLike) -> Tensor:
    size = ops.amax(ops.abs(x)) if x.numel() else unwrap(0.0)
    slack = ops.where(unwrap(lift(converged, bool)), _CONTENT * (1 + size), _DISCONTENT * size)
    if is_tracing():
        from gradsmith._compiler.solvers import roots

        return roots.root(residual, x, slack)
    first = residual(x)
    try:
        if first.shape != x.shape:
            raise NoDerivative(f"{first.numel()} equations do not determine {x.numel()} unknowns")
        inverse = inverse_at_root(residual, values(x), float(values(slack)))
        x = newton_steps(residual, x, first, inverse, call.order)
    except NoDerivative as failure:
        why = (
            failure if converged else f"the solver reports that it did not converge, and {failure}"
        )
        return unwrap(call.failed(x, why, first))
    return unwrap(call.limited(x, call.order, None, first))


def _minimum(
    call: Call,
    objective: Function,
    found: ArrayLike,
    converged: ArrayLike,
    lower: ArrayLike,
    upper: ArrayLike,
) -> ndarray:
    """A coordinate that is pressed against a bound moves with it. The rest keep a zero slope.

    The slope is that of the Lagrangian, and the constraints' multipliers are unknowns too.
    """
    shape, point = np.shape(found), flat(found)
    size, constraints = point.numel(), _constraints(call, shape)
    low, high = (ops.broadcast_to(flat(bound), point.shape) for bound in (lower, upper))

    def margins(x: Tensor) -> list[Tensor]:
        """The constraints, and the mask of those that are equations."""
        return [*map(ops.cat, zip(*[each(x) for each in constraints], strict=True))]

    is_equality = margins(point)[1] if constraints else wrap(np.zeros(0, bool))

    def slopes(unknowns: Tensor) -> Tensor:
        def lagrangian(x: ndarray) -> Array:
            total = np.sum(lift(objective(x.copy())))
            if not constraints:
                return total
            return total - lift(ops.dot(unknowns[size:], margins(flat(x))[0]))

        gradient = flat(func.grad(lagrangian)(shaped(unknowns[:size], shape)))
        return ops.cat([gradient, margins(unknowns[:size])[0]]) if constraints else gradient

    at_low, at_high, binding, multipliers = _active_set(slopes, point, low, high, is_equality)
    is_held = ops.cat([at_low | at_high, ~binding])
    bound = ops.where(at_low, low, ops.where(at_high, high, 0.0))
    held = ops.cat([bound, ops.zeros_like(multipliers)])
    unknowns = ops.cat([point, multipliers])
    found = _zero(call, lambda z: ops.where(is_held, z - held, slopes(z)), unknowns, converged)
    return shaped(found[:size], shape)


def _active_set(slopes: Map, x: Tensor, low: Tensor, high: Tensor, mask: Tensor) -> list[Tensor]:
    given = x, low, high, mask
    if not is_tracing():
        return [*map(wrap, implicit.active_set(linearised(slopes), *map(values, given)))]
    from gradsmith._compiler.solvers import roots

    point = ops.cat([x, ops.zeros(mask.shape, dtype=x.dtype)])
    likes = [np.zeros(t.shape, bool) for t in (x, x, mask)] + [np.zeros(mask.shape)]
    return roots.inspected(implicit.active_set, slopes, point, given, likes)


def _constraints(call: Call, shape: tuple[int, ...]) -> list[Constraint]:
    given = call["constraints"] or ()
    several = given if isinstance(given, list | tuple) else [given]
    return [functools.partial(_margins, each, shape) for each in several]


def _margins(
    given: dict[str, Any] | optimize.LinearConstraint | optimize.NonlinearConstraint,
    shape: tuple[int, ...],
    vector: Tensor,
) -> tuple[Tensor, Tensor]:
    x = shaped(vector, shape)
    if isinstance(given, dict):
        found = flat(rewritten(given["fun"])(x, *given.get("args", ())))
        return found, wrap(np.full(found.shape, given["type"].lower() == "eq"))
    is_linear = isinstance(given, optimize.LinearConstraint)
    found = flat(rewritten(operator.matmul)(given.A, x) if is_linear else rewritten(given.fun)(x))
    low, high = (ops.broadcast_to(flat(side), found.shape) for side in (given.lb, given.ub))
    is_equality = low == high
    above = ops.where(ops.isfinite(low), found - low, 1.0)
    below = ops.where(ops.isfinite(high) & ~is_equality, high - found, 1.0)
    return ops.cat([above, below]), ops.cat([is_equality, ops.zeros_like(is_equality)])


def _sides(bounds: optimize.Bounds | tuple[ArrayLike, ArrayLike]) -> tuple[Any, Any]:
    return (bounds.lb, bounds.ub) if isinstance(bounds, optimize.Bounds) else bounds


def _first(function: Function, is_bundled: object) -> Function:
    """Where a function returns its own derivatives too, we need only the value."""
    return (lambda x: function(x)[0]) if is_bundled and not callable(is_bundled) else function


def _with_root(result: optimize.RootResults, x: ndarray) -> Any:
    result.root = x
    lifetime.note_item(result, "root")
    return result


@solver(optimize.brentq, optimize.brenth, optimize.bisect, optimize.ridder, optimize.toms748)
@solver(optimize.newton)
def _scalar_root(call: Call) -> Any:
    x, *report = result = call.run(full_output=True)
    if call.sources:
        is_array = len(report) == 2
        converged = np.all(report[0]) if is_array else report[0].converged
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
    if is_tracing() and not call["full_output"]:
        call.require(status == 1, "it did not converge")
    elif not call["full_output"] and status != 1:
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
def _fixed_point(call: Call) -> Array:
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
    residuals = call.callback(call["fun"])
    cost = _cost(call, residuals)
    x = _minimum(call, cost, result.x, result.success, *_sides(call["bounds"]))
    fields = {"fun": pinned(result.fun, residuals(x.copy())), "cost": pinned(result.cost, cost(x))}
    return call.deliver(result, x, "jac", "grad", "optimality", x=x, **fields)


def _first_guess(call: Call) -> Array:
    """`curve_fit`'s own, for which it counts the parameters of a function that a trace hides."""
    count = len(inspect.getfullargspec(call["f"]).args) - 1 - inspect.ismethod(call["f"])
    low, high = (np.broadcast_to(lift(x, np.float64), count) for x in _sides(call["bounds"]))
    has_low, has_high = np.isfinite(low), np.isfinite(high)
    one_sided = np.where(has_low, low + 1, np.where(has_high, high - 1, 1.0))
    return np.where(has_low & has_high, (low + high) / 2, one_sided)


@solver(optimize.curve_fit)
def _curve_fit(call: Call) -> Any:
    result = call.run(p0=_first_guess(call)) if is_tracing() and call["p0"] is None else call.run()
    if not call.sources:
        return result
    model, points, data = rewritten(call["f"]), call["xdata"], lift(call["ydata"])
    if isinstance(points, list | tuple | np.ndarray):
        points = lift(points) if nests.holds([points]) else np.asarray(points, float)
    sigma = lift(1.0 if call["sigma"] is None else call["sigma"], np.float64)
    if call["nan_policy"] == "omit":
        kept = ~(np.isnan(data) | np.isnan(np.atleast_2d(points)).any(0))
        points, data = lift(points)[..., kept], data[kept]
        sigma = (
            sigma if sigma.size == 1 else sigma[kept] if sigma.ndim == 1 else sigma[kept][:, kept]
        )
    factor = np.linalg.cholesky(sigma) if sigma.ndim == 2 and sigma.size > 1 else None

    def residuals(parameters: ndarray) -> Array:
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


@adapts(optimize.rosen.__module__)
def _rosenbrock(d: Dispatcher, function: Callee, given: Arguments, named: Keywords) -> Thunk | None:
    """The test function lives among the searches, and is none."""
    if type(function) is FunctionType and function.__name__.startswith("rosen"):
        return d.python(function, given, named)
    return None
