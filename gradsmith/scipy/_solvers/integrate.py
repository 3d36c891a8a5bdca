"""`scipy.integrate`: adaptive quadrature and initial value problems."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import integrate

from gradsmith.frontend import nests, rewritten
from gradsmith.func._implicit import values
from gradsmith.func._linearisation import NoDerivative
from gradsmith.numpy._array import lift, unwrap
from gradsmith.scipy._solvers import switches
from gradsmith.scipy._solvers.calls import Call, flat, pinned, shaped, solver
from gradsmith.scipy._solvers.collocation import HIGHEST_ORDER, Path, Trajectory
from gradsmith.scipy._solvers.optimize import root_of
from gradsmith.scipy._solvers.quadrature import Integral
from runtime.tensor import Tensor

_ODEINT_TOLERANCE = 1.49012e-8


class _Integrals:
    """The integrals of one call, which may lie inside each other."""

    def __init__(self, call: Call, value: Any) -> None:
        self.call, self.dtype = call, np.result_type(value, 1.0)
        self.tolerance = float(np.clip(call.plain(call["epsrel"]), 1e-10, 1e-4))
        self.order, self.size = call.order, 0.0

    def over(self, function: Callable[[Any], Tensor], *limits: Any) -> Tensor:
        parts = [Integral(function, a, b, self.tolerance) for a, b in itertools.pairwise(limits)]
        self.order = min(self.order, *(part.order for part in parts))
        self.size = sum(part.size for part in parts)
        return functools.reduce(Tensor.__add__, (part.total for part in parts))

    def result(self, compute: Callable[[], Tensor], value: Any, error: float) -> Any:
        call = self.call
        try:
            total = compute()
        except NoDerivative as failure:
            return call.failed(value, failure)
        own = shaped(total, np.shape(value), self.dtype)
        gap = np.abs(values(unwrap(own)) - value).max(initial=0)
        if not gap <= min(10 * error, 1e-3 * self.size) + 100 * self.tolerance * self.size:
            why = f"the integral did not converge: two rules differ by {gap:.3g}. Pass `points`"
            return call.failed(value, why, total)
        why = switches.reason(self.order, "Split the range there, or name the place in `points`")
        why = why if self.order < call.order else ""
        return call.limited(pinned(value, own), self.order, why, total)


@solver(integrate.quad, integrate.quad_vec)
def _quad(call: Call) -> Any:
    value, error, *rest = result = call.run()
    if not call.sources:
        return result
    if call["weight"] is not None:
        raise call.refuse("`weight`")
    a, b = call["a"], call["b"]
    start, end = call.plain((a, b))
    points = () if call["points"] is None else call["points"]
    inside = [x for x in points if min(start, end) < call.plain(x) < max(start, end)]
    inside.sort(key=call.plain, reverse=bool(end < start))
    integrals, function = _Integrals(call, value), call.callback(call["func"] or call["f"])

    def compute() -> Tensor:
        return integrals.over(lambda x: flat(function(x), integrals.dtype), a, *inside, b)

    return integrals.result(compute, value, abs(error)), error, *rest


@solver(integrate.dblquad, integrate.tplquad)
def _multiple(call: Call) -> Any:
    value, error = result = call.run()
    if not call.sources:
        return result
    integrals, function = _Integrals(call, value), call.callback(call["func"])
    names = [("a", "b"), ("gfun", "hfun"), ("qfun", "rfun")]
    ranges = [(call[low], call[high]) for low, high in names if low in call.given]

    def within(*outer: Any) -> Tensor:
        if len(outer) == len(ranges):
            return flat(function(*reversed(outer)))
        limits = [rewritten(x)(*outer) if callable(x) else x for x in ranges[len(outer)]]
        return integrals.over(functools.partial(within, *outer), *limits)

    return integrals.result(within, value, error), error


class Solution:
    """A dense solution, in place of SciPy's `OdeSolution`."""

    def __init__(
        self, call: Call, field: Callable[[Any, Any], Any], t0: Any, result: Any, **tolerances: Any
    ) -> None:
        self._call, self._dense = call, result.sol
        self._dtype = np.result_type(result.sol(result.sol.ts[0]), 1.0)
        self._order, self._why = min(call.order, HIGHEST_ORDER), ""
        self._trajectory: Trajectory | None = None
        self._seen: list[Tensor] = []
        try:
            if not result.success:
                raise NoDerivative(f"the solver failed: {result.message.rstrip('.')}")
            if result.sol.t_min == result.sol.t_max:
                if nests.carries([call["t_span"], call["t"]]):
                    raise NoDerivative("its span is empty, and may move")
                return
            self._trajectory = trajectory = self._followed(field, t0, **tolerances)
            self._seen = [trajectory.coefficients]
            if trajectory.switches.order < self._order:
                self._order = trajectory.switches.order
                remedy = "End the integration there, by its span or by an event, and start again"
                self._why = switches.reason(self._order, remedy)
        except NoDerivative as failure:
            self._order, self._why = 0, f"there is no derivative, since {failure}"

    def _followed(
        self, field: Callable[[Any, Any], Any], t0: Any, rtol: Any, atol: Any, max_step: float
    ) -> Trajectory:
        dtype, y0 = self._dtype, flat(self._call["y0"], self._dtype)

        def states(t: Any) -> Any:
            y = self._dense(t)
            return np.concatenate([y.real, y.imag]) if dtype.kind == "c" else y

        def on_vectors(t: Any, y: Tensor) -> Tensor:
            return flat(field(t, shaped(y, (-1,), dtype)), dtype).broadcast_to(y.shape)

        atol = np.resize(atol, y0.numel())
        path = Path(np.array(self._dense.ts), states, float(np.min(rtol)), atol, max_step)
        return Trajectory(on_vectors, t0, y0, path, self._order)

    def __getattr__(self, name: str) -> Any:
        if name not in ("ts", "t_min", "t_max", "n_segments", "ascending"):
            raise AttributeError(f"a differentiated OdeSolution has no attribute {name!r}")
        return getattr(self._dense, name)

    def __call__(self, t: Any) -> Any:
        return self.at(t, self._dense(self._call.plain(t)))

    def at(self, t: Any, known: Any) -> Any:
        """SciPy's states at these times, with their derivatives."""
        if not np.size(known):
            return known
        if self._trajectory is not None:
            known = pinned(known, shaped(self._trajectory(t), np.shape(known), self._dtype))
        elif self._order:  # The span is empty.
            start = lift(self._call["y0"]).reshape((-1,) + (1,) * (np.ndim(known) - 1))
            known = pinned(known, np.broadcast_to(start, np.shape(known)))
        return self._call.limited(known, self._order, self._why, *self._seen)


def _option(call: Call, name: str, default: float) -> Any:
    return default if call[name] is None else call.plain(call[name])


@solver(integrate.solve_ivp)
def _solve_ivp(call: Call) -> Any:
    result = call.run(dense_output=True)
    if not call.sources:
        result.sol = result.sol if call["dense_output"] else None
        return result
    function, (t0, t1) = call.callback(call["fun"]), call["t_span"]
    solution = Solution(
        call,
        (lambda t, y: function(t, y[:, None])) if call["vectorized"] else function,
        t0,
        result,
        rtol=_option(call, "rtol", 1e-3),
        atol=_option(call, "atol", 1e-6),
        max_step=_option(call, "max_step", np.inf),
    )
    events = call["events"]
    for at, event in enumerate([events] if callable(events) else events or ()):
        found, condition = result.t_events[at], call.callback(event)
        if len(found):
            times = [root_of(call, lambda t, f=condition: f(t, solution(t)), x) for x in found]  # type: ignore[misc]
            result.t_events[at] = lift(times)
            result.y_events[at] = solution.at(lift(times), result.y_events[at].T).T
            if result.status == 1 and found[-1] == result.sol.ts[-1]:
                t1 = times[-1]
    t = result.t
    if call["t_eval"] is not None:
        t = pinned(t, lift(call["t_eval"])[: len(t)])
    elif result.success and nests.carries([t0, t1]):
        t = pinned(t, np.concatenate([lift([t0]), t[1:-1], lift([t1])]))
    y = solution.at(t, result.y)
    return call.deliver(result, y, t=t, y=y, sol=solution if call["dense_output"] else None)


@solver(integrate.odeint)
def _odeint(call: Call) -> Any:
    result = call.run()
    if not call.sources:
        return result
    y, times = result[0] if call["full_output"] else result, lift(call["t"])
    function = call.callback(call["func"])
    field = function if call["tfirst"] else lambda t, y: function(y, t)
    tolerances = {name: _option(call, name, _ODEINT_TOLERANCE) for name in ("rtol", "atol")}
    tolerances["max_step"] = _option(call, "hmax", 0) or np.inf
    # It keeps no trajectory between its outputs, so the same method is run again for one.
    span = call.plain((times[0], times[-1]))
    again = integrate.solve_ivp(call.plain(field), span, y[0], "LSODA", None, True, **tolerances)
    if again.success:
        reached = again.sol(call.plain(times)).T
        allowed = tolerances["atol"] + (tolerances["rtol"] + 1e-5) * np.abs(reached).max(0)
        again.success = bool(np.all(np.abs(reached - y) <= 1000 * allowed))
        again.message = "it stopped early, or a second run gives another trajectory"
    y = Solution(call, field, times[0], again, **tolerances).at(times, y.T).T
    return (y, result[1]) if call["full_output"] else y
