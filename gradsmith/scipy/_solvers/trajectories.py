"""The two ways to give derivatives to the states that SciPy has found.

A right side that can be traced becomes a graph, from which the compiler derives what it needs when
it needs it. Any other can only be called now, so its calls are recorded along the trajectory.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.optimize import OptimizeResult

from gradsmith._transforms._implicit import moves
from gradsmith.frontend import nests, rewritten
from gradsmith.frontend.registry import Arguments
from gradsmith.numpy._array import Array, lift, ndarray, unwrap, wrap
from gradsmith.numpy._values import is_tracing
from gradsmith.scipy._solvers.calls import Call, flat, pinned, shaped
from gradsmith.scipy._solvers.collocation import HIGHEST_ORDER, Path, Trajectory
from gradsmith.scipy._solvers.memory import Memory
from gradsmith.scipy._solvers.optimize import root_of
from gradsmith.scipy._solvers.records import MARKS
from runtime.kernels import flows, switches
from runtime.kernels.implicit import NoDerivative
from runtime.operators.registry import ops
from runtime.tensor import Tensor

if TYPE_CHECKING:
    from gradsmith._compiler.solvers.callbacks import Closure


class Tolerances(NamedTuple):
    rtol: Any
    atol: Any
    max_step: float


def _on_vectors(
    function: Callable[..., Any], args: Arguments, form: str, dtype: type
) -> Callable[[Any, Any], Any]:
    """A function of the user's, on the state as a real vector."""

    def on_vectors(t: ArrayLike, y: ndarray) -> ndarray:
        state = shaped(unwrap(y), (-1, 1) if form == "columns" else (-1,), dtype)
        result = rewritten(function)(*((state, t) if form == "state first" else (t, state)), *args)
        if form == "event":
            return wrap(ops.reshape(flat(result), ()), True)
        return wrap(ops.broadcast_to(flat(result, dtype), y.shape))

    return on_vectors


class Problem:
    """An initial value problem, with real vectors for states."""

    def __init__(
        self,
        call: Call,
        function: Callable[..., Any],
        form: str,
        t0: ArrayLike,
        events: Sequence[Any],
    ) -> None:
        self.call, self.t0, self.events = call, t0, events
        kind = complex if lift(call["y0"]).dtype.kind == "c" else float
        self.dtype = np.dtype(kind)
        self.memory = call.watched = Memory(function)
        self.y0 = flat(call["y0"], self.dtype)
        self.field, *self.conditions = (
            _on_vectors(each, call.args, its_form, kind)
            for each, its_form in [(function, form), *((event, "event") for event in events)]
        )

    def traced(self) -> Traced | None:
        from gradsmith._compiler.ir.origins import Untraceable

        try:
            return Traced(self)
        except Untraceable:
            if is_tracing():
                raise
            return None


class Traced:
    """States whose derivatives are those of a `Flow`."""

    def __init__(self, problem: Problem) -> None:
        from gradsmith._compiler.solvers import callbacks, closures, flows

        self.problem, self.t0 = problem, unwrap(lift(problem.t0, np.float64))
        examples = [callbacks.example_of(tensor) for tensor in (self.t0, problem.y0)]
        self.field: Closure = closures.traced(problem.field, *examples)
        self.conditions = [closures.traced(each, *examples) for each in problem.conditions]
        for closure, event in zip(self.conditions, problem.events, strict=True):
            vars(closure).update({k: getattr(event, k) for k in MARKS if hasattr(event, k)})
        every = [self.field, *self.conditions]
        if not is_tracing():
            flows.rehearse([closure.callback for closure in every])
        problem.call.sources += [wrap(t) for c in every for t in c.invariants if moves(t)]
        # Whether SciPy may be given the graphs in place of the user's functions.
        self.gives_values = problem.dtype.kind == "f" and not any(c.has_effects for c in every)
        self.reads_time = flows.reads_time(self.field.callback)

    def follow(
        self,
        method: str,
        tolerances: Tolerances,
        mesh: ArrayLike | None,
        critical: ArrayLike | None,
        band: int | None,
        is_dense: bool = False,
    ) -> Traced:
        from gradsmith._compiler.solvers.flows import EXPLICIT, Flow, Given, Settings

        problem, callback = self.problem, self.field.callback
        size, rtol = problem.y0.numel(), float(np.clip(np.min(tolerances.rtol), 1e-13, 1e-3))
        band = size - 1 if band is None else min(band, size - 1)
        if method in EXPLICIT:  # The derivative is free to take the one with the fewest calls.
            method = "DOP853" if rtol < (1e-5 if size <= 100 else 1e-7) else "RK45"
        pattern = (
            None if method in EXPLICIT or size <= flows.DENSE or is_tracing() else self._pattern()
        )
        settings = Settings(method, rtol, float(tolerances.max_step), band, pattern)
        make = functools.partial(Flow, callback, (size,), settings, is_dense)
        self.flow = make() if is_dense or pattern is not None else callback.once(settings, make)
        least = np.maximum(np.ravel(tolerances.atol), 1e-30, dtype=float)
        atol = unwrap(np.tile(least, size // least.size))
        mesh, critical = (flat(() if times is None else times) for times in (mesh, critical))
        rest = atol, mesh, critical, [problem.y0], self.field.invariants
        self.given = lambda t, y: Given(t, self.t0, y, ops.ones_like(t, dtype=bool), *rest)
        return self

    def _pattern(self) -> Any:
        """What `solve_ivp` was told of the Jacobian's entries. A miss only slows its iteration."""
        call = self.problem.call
        given = call["jac_sparsity"] if call["jac"] is None else call["jac"]
        if callable(given):
            start = call.plain((self.problem.t0, lift(call["y0"], self.problem.dtype)))
            given = call.callback(given)(*start)
        is_pattern = sparse.issparse(given := call.plain(given)) or call["jac"] is None
        if given is None or not is_pattern or self.problem.dtype.kind == "c":
            return None
        found = sparse.csr_array(given, dtype=float, copy=True)
        found.data[:] = 1
        return sparse.csr_array(found + sparse.eye_array(found.shape[0]))

    def _rows(self, states: ArrayLike) -> Tensor:
        y = lift(states)
        return unwrap(np.concatenate([y.real, y.imag], 1) if y.dtype.kind == "c" else y)

    def _states(self, rows: Tensor) -> Array:
        y, count = wrap(rows), rows.shape[1] // 2
        return y[:, :count] + 1j * y[:, count:] if self.problem.dtype.kind == "c" else y

    def at(self, times: ArrayLike, states: ArrayLike) -> Array:
        """SciPy's states at these times, one in each row, with their derivatives."""
        return self._states(self.flow(self.given(flat(times), self._rows(states))))

    def event(self, index: int, times: ArrayLike, states: ArrayLike) -> tuple[Any, Any]:
        given = self.given(flat(times), self._rows(states))
        found, rows = self.flow.events(self.conditions[index], given)
        return wrap(found), self._states(rows)


class Recorded:
    """States whose derivatives are those of a `Trajectory`. `result` has a dense solution."""

    def __init__(self, problem: Problem, result: OptimizeResult, tolerances: Tolerances) -> None:
        self.problem, self._dense = problem, result.sol
        self._order, self._why = min(problem.call.order, HIGHEST_ORDER), ""
        self._trajectory: Trajectory | None = None
        self._seen: list[Tensor] = []
        try:
            if not result.success:
                raise NoDerivative(f"the solver failed: {result.message.rstrip('.')}")
            problem.memory.refuse()
            if result.sol.t_min == result.sol.t_max:
                if nests.carries([problem.call["t_span"], problem.call["t"]]):
                    raise NoDerivative("its span is empty, and may move")
                return
            self._trajectory = trajectory = self._followed(tolerances)
            self._seen = [trajectory.coefficients]
            if trajectory.switches.order < self._order:
                self._order = trajectory.switches.order
                self._why = switches.reason(self._order > 0, flows.REMEDY)
        except NoDerivative as failure:
            self._order, self._why = 0, f"there is no derivative, since {failure}"

    def _followed(self, tolerances: Tolerances) -> Trajectory:
        problem, times = self.problem, np.array(self._dense.ts)

        def states(t: ArrayLike) -> np.ndarray:
            y = self._dense(t)
            return np.concatenate([y.real, y.imag]) if problem.dtype.kind == "c" else y

        def field(t: ArrayLike, y: Tensor) -> Tensor:
            return unwrap(problem.field(t, wrap(y)))

        atol = np.resize(tolerances.atol, problem.y0.numel())
        path = Path(times, states, float(np.min(tolerances.rtol)), atol, tolerances.max_step)
        return Trajectory(field, problem.t0, problem.y0, path, self._order)

    def at(self, times: ArrayLike, states: Array) -> Array:
        if not np.size(states):
            return states
        if self._trajectory is not None:
            shape = np.shape(states)[::-1]
            states = pinned(states, shaped(self._trajectory(times), shape, self.problem.dtype).T)
        elif self._order:  # The span is empty.
            start = lift(self.problem.call["y0"]).reshape(-1)
            states = pinned(states, np.broadcast_to(start, np.shape(states)))
        return self.problem.call.limited(states, self._order, self._why, *self._seen)

    def event(self, index: int, times: np.ndarray, states: Array) -> tuple[Any, Any]:
        call = self.problem.call
        function = call.callback(self.problem.events[index])

        def condition(t: ArrayLike) -> Any:
            return function(t, self.at(t, self._dense(call.plain(t))[None])[0])

        found = lift([root_of(call, condition, time) for time in times])
        return found, self.at(found, states)
