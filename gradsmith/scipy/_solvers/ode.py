"""`solve_ivp` and `odeint`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import integrate

from gradsmith.frontend import lifetime, nests
from gradsmith.numpy._array import Array, lift, unwrap, wrap
from gradsmith.numpy._values import is_tracing
from gradsmith.scipy._solvers.calls import Call, pinned, solver
from gradsmith.scipy._solvers.trajectories import Problem, Recorded, Tolerances, Traced
from runtime.graph.recording import mode
from runtime.kernels import flows
from runtime.operators.registry import ops

_ODEINT_TOLERANCE = 1.49012e-8
_METHODS = ("RK23", "RK45", "DOP853", "Radau", "BDF", "LSODA")
_MOST_LOOKS = 8  # At a dense solution in a trace, where each solves the problem again.
# What generated code raises where the user's own function would, in its own way.
_VALUE_ERRORS = (ArithmeticError, LookupError, RuntimeError, ValueError)


class Solution:
    """A dense solution, in place of SciPy's `OdeSolution`."""

    def __init__(self, states: Traced | Recorded, ts: Array, values: Callable[[Any], Any]) -> None:
        self._states, self.ts, self._values = states, ts, values
        self._trace, self._looks = mode.interceptor, 0
        self.t_min, self.t_max = np.minimum(ts[0], ts[-1]), np.maximum(ts[0], ts[-1])
        self.n_segments, self.ascending = ts.shape[0] - 1, ts[-1] >= ts[0]
        lifetime.note_attribute(self, lifetime.ALL)

    def __call__(self, t: ArrayLike) -> Array:
        if is_tracing():
            from gradsmith._compiler.ir.origins import Untraceable

            self._looks += 1
            if (
                self._trace is not mode.interceptor
                or self._trace.in_region
                or self._looks > _MOST_LOOKS
            ):
                raise Untraceable("it reads a dense solution many times. Pass the times at once")
        times = np.atleast_1d(lift(t, np.float64))
        states = self._states.at(times, self._values(times).T).T
        return states if lift(t).ndim else states[:, 0]


def _option(call: Call, name: str, default: float) -> Any:
    return default if call[name] is None else call.plain(call[name])


def _band(call: Call, *names: str) -> int | None:
    widths = [call[name] for name in names if call[name] is not None]
    return max(widths) if widths else None


def _solved(
    call: Call, problem: Problem, run: Callable[[Traced | None], Any]
) -> tuple[Any, Traced | None]:
    """SciPy's result, and the problem's graphs if it has any."""
    if not (call.sources or is_tracing()):
        result = run(None)  # Its calls may show what the function reads from further away.
        return result, problem.traced() if call.sources else None
    traced = problem.traced()
    try:
        return run(traced), traced
    except _VALUE_ERRORS:
        if is_tracing() or traced is None or not traced.gives_values:
            raise
    return run(None), None


def _shapes(
    size: int, is_fixed: bool, path: tuple[Any, ...], example: ArrayLike
) -> tuple[Any, ...]:
    """The numbers of steps and of events depend on values."""
    name = path[0]
    if name in ("t_events", "y_events", "sol"):
        return (None, size) if name == "y_events" else (None,)
    is_open = name in ("t", "y") and not is_fixed
    return (*np.shape(example)[:-1], None) if is_open else np.shape(example)


def _between(start: ArrayLike, steps: Array, end: ArrayLike) -> Array:
    """The ends of SciPy's steps, of which the first and the last may move."""
    if not nests.carries([start, end]):
        return steps
    count = wrap(ops.cumsum(ops.ones_like(unwrap(steps)), 0))
    return pinned(steps, np.where(count == 1, lift(start), np.where(count == count[-1], end, 0.0)))


@solver(integrate.solve_ivp)
def _solve_ivp(call: Call) -> Any:
    (t0, t1), t_eval, events = call["t_span"], call["t_eval"], call["events"]
    events = [events] if callable(events) else list(events or ())
    y0 = lift(call["y0"])
    if y0.ndim != 1 or not y0.size:
        return call.run()
    problem = Problem(call, call["fun"], "columns" if call["vectorized"] else "", t0, events)
    method = getattr(call["method"], "__name__", call["method"])
    is_terminal = [bool(getattr(event, "terminal", False)) for event in events]
    changes: dict[str, Any] = {}

    def run(traced: Traced | None) -> Any:
        changes.clear()
        # Its steps show where the function has a pulse, which only one of the time can have.
        if traced is None or call["dense_output"] or (t_eval is not None and traced.reads_time):
            changes["dense_output"] = True
        if traced is not None and traced.gives_values:
            changes.update(fun=traced.field, vectorized=False, args=None)
            changes.update({"events": traced.conditions} if events else {})
        if not is_tracing():
            return call.run(**changes)
        from gradsmith.scipy._solvers.staging import stepped

        if call["method"] in (*_METHODS, *(getattr(integrate, name) for name in _METHODS)):
            changes["method"] = stepped(method, changes.get("fun"))
        is_fixed = t_eval is not None and not any(is_terminal)
        shapes = functools.partial(_shapes, y0.size, is_fixed)
        return call.staged(integrate.solve_ivp, shapes=shapes, **changes)

    result, traced = _solved(call, problem, run)
    dense, result.sol = result.sol, result.sol if call["dense_output"] else None
    if not call.sources:
        return result
    defaults = {"rtol": 1e-3, "atol": 1e-6, "max_step": np.inf}
    tolerances = Tolerances(*(_option(call, *pair) for pair in defaults.items()))
    mesh = result.t if t_eval is None else dense and dense.ts
    states: Traced | Recorded
    if is_tracing():
        call.require(result.success, "the solver failed")
    if traced is not None and (is_tracing() or result.success):
        is_dense = bool(call["dense_output"]) and not is_tracing()
        name = method if method in _METHODS else "LSODA"
        states = traced.follow(
            name, tolerances, mesh, None, _band(call, "lband", "uband"), is_dense
        )
    else:
        states = Recorded(problem, type(result)(result, sol=dense), tolerances)
    end = np.where(result.status == 0, lift(t1), 0.0)
    for at, found in enumerate(result.t_events or ()):
        if is_tracing() or len(found):
            result.t_events[at], result.y_events[at] = states.event(at, found, result.y_events[at])
            if is_terminal[at] and mesh is not None:
                is_end = (result.status == 1) & (found == mesh[-1])
                end = end + np.sum(np.where(is_end, result.t_events[at], 0.0))
    t, y = result.t, result.y
    if t_eval is None:
        t = _between(t0, t, end)
    elif nests.carries([t_eval]) and (is_tracing() or len(t)):
        t = pinned(t, lift(t_eval)[: t.shape[0]])
    y = states.at(t, y.T).T if is_tracing() or np.size(y) else y
    if not call["dense_output"]:
        return call.deliver(result, y, t=t, y=y)

    def values(times: ArrayLike) -> Array:
        if is_tracing():
            return call.staged(flows.dense, times, **changes)
        return dense(call.plain(times))

    solution = Solution(states, _between(t0, dense.ts, end), values)
    return call.deliver(result, y, t=t, y=y, sol=solution)


@solver(integrate.odeint)
def _odeint(call: Call) -> Any:
    times, jacobian = lift(call["t"], np.float64), call["Dfun"]
    if times.ndim != 1 or not times.size or not lift(call["y0"]).size:
        return call.run()
    problem = Problem(call, call["func"], "" if call["tfirst"] else "state first", times[0], ())

    def run(traced: Traced | None) -> Any:
        changes: dict[str, Any] = {} if is_tracing() else {"full_output": True}
        if traced is not None and traced.gives_values:
            changes.update(func=traced.field, tfirst=True, args=None)
            if jacobian is not None and not call["tfirst"]:
                function = call.callback(jacobian)
                changes["Dfun"] = lambda t, y: function(y, t)
        return call.run(**changes)

    result, traced = _solved(call, problem, run)
    y, report = result if isinstance(result, tuple) else (result, None)
    if call.sources:
        rtol, atol = (_option(call, name, _ODEINT_TOLERANCE) for name in ("rtol", "atol"))
        tolerances = Tolerances(rtol, atol, _option(call, "hmax", 0) or np.inf)
        states: Traced | Recorded
        if traced is None:
            states = Recorded(problem, _again(problem, times, y, tolerances), tolerances)
        else:
            states = traced.follow(
                "LSODA", tolerances, None, call["tcrit"], _band(call, "ml", "mu")
            )
        if is_tracing() or report["message"].startswith(("Integration succ", "Nothing")):
            y = states.at(times, y)
        else:
            y = call.failed(y, f"the solver failed: {report['message'].rstrip('.')}")
    return (y, report) if call["full_output"] else y


def _again(problem: Problem, times: ArrayLike, y: Array, tolerances: Tolerances) -> Any:
    """`odeint` keeps no trajectory between its outputs, so the same method is run again for one."""
    t, field = problem.call.plain((times, lambda t, y: problem.field(t, lift(y))))
    again = integrate.solve_ivp(
        field, t[[0, -1]], y[0], "LSODA", None, True, **tolerances._asdict()
    )
    if again.success:
        reached = again.sol(t).T
        allowed = tolerances.atol + (tolerances.rtol + 1e-5) * np.abs(reached).max(0)
        again.success = bool(np.all(np.abs(reached - y) <= 1000 * allowed))
        again.message = "it stopped early, or a second run gives another trajectory"
    return again
