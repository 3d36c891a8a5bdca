"""SciPy's explicit Runge-Kutta methods, with each step one call of C that has the field inlined.

They are subclasses of SciPy's own and choose their steps by its rule, so the results agree with its
own to rounding. Events, dense output and everything else stay SciPy's.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from gradsmith._compiler import ir
from gradsmith._compiler.ir import Array, recipes
from gradsmith._compiler.passes.simplification import simplified
from gradsmith._compiler.solvers.callbacks import Callback, sketched
from gradsmith._compiler.solvers.nodes import Solver
from runtime.operators.registry import ops
from runtime.tensor import Tensor

_SAFETY, _LEAST, _MOST = 0.9, 0.2, 10  # Factors of the step.


def stepped(program: ir.Program, backend: ir.Backend) -> ir.Program:
    """The program, whose solvers have their steps built by this back end."""
    stepper = functools.partial(_method, backend)

    def changed(node: ir.Node) -> Iterator[ir.Node]:
        if isinstance(node, ir.Call) and isinstance(node.operator, Solver):
            node = node.replace(operator=node.operator.stepped_by(stepper))
        yield node

    return ir.Program(*(ir.replaced(graph, changed) for graph in program.graphs))


def _method(backend: ir.Backend, method: recipes.Method, invariants: list[Array]) -> type:
    from scipy import integrate

    base, field = getattr(integrate, method.name), method.field.callback
    assert isinstance(field, Callback)

    def built() -> Callable[..., tuple[Any, ...]]:
        graph = _attempt(base, field, len(field.examples) - len(invariants) == 3).graph
        return backend(ir.Program(simplified(graph))).forward

    members = {"attempt": staticmethod(field.once(base, built)), "invariants": invariants}
    return type(method.name, (_Steps, base), members)


def _attempt(method: Any, field: Callback, follows: bool) -> Callback:
    """From the time, the step, the state, its slope and the tolerances, to the next state, the
    stages and the error. A field that `follows` a trajectory is given that at each stage too."""

    def attempt(times: Tensor, y: Tensor, slope: Tensor, limits: Tensor, *rest: Tensor) -> Any:
        t, h, stages = times[0], times[1], [slope]

        def mixed(weights: Sequence[float]) -> Tensor:
            terms = [k * float(w) for k, w in zip(stages, weights, strict=False) if w]
            return functools.reduce(Tensor.__add__, terms)

        for at, (weights, c) in enumerate(
            zip([*method.A[1:], method.B], [*method.C[1:], 1], strict=True)
        ):
            state = y + mixed(weights) * h
            given = [rest[0][at], *rest[1:]] if follows else rest
            stages += field(t + float(c) * h, state, *given)
        scale = limits[0] + ops.maximum(ops.abs(y), ops.abs(state)) * limits[1]
        if hasattr(method, "E5"):
            fifth, third = (ops.sum((mixed(e) / scale) ** 2) for e in (method.E5, method.E3))
            spread = ops.sqrt((fifth + 0.01 * third) * y.numel())
            error = ops.where(spread == 0, 0.0, ops.abs(h) * fifth / spread)
        else:
            error = ops.sqrt(ops.sum((mixed(method.E) * h / scale) ** 2) / y.numel())
        return [state, ops.stack(stages), error]

    t, y, *rest = field.examples
    rest[:1] = [np.array([x] * len(method.C)) if follows else x for x in rest[:1]]
    return sketched(attempt, [np.array([t, 0.0]), y, 0 * y, np.ones((2, y.size)), *rest])


class _Steps:
    """It comes before one of SciPy's methods among the bases of a class."""

    attempt: Callable[..., tuple[Array, Array, float]]
    invariants: list[Array]

    def __init__(self: Any, fun: Any, *arguments: Any, **options: Any) -> None:
        super().__init__(fun, *arguments, **options)
        self.along = getattr(fun, "along", None)
        self.limits = np.empty((2, self.n))
        self.limits[0], self.limits[1] = self.atol, self.rtol
        self.direction = float(self.direction)

    def _step_impl(self: Any) -> tuple[bool, str | None]:
        t, sign, given = float(self.t), self.direction, self.invariants
        least = 10 * abs(math.nextafter(t, sign * math.inf) - t)
        length = self.max_step if self.h_abs > self.max_step else max(self.h_abs, least)
        most = _MOST
        while length >= least:
            end = t + sign * length
            end = self.t_bound if sign * (end - self.t_bound) > 0 else end
            h = end - t
            if self.along is not None:
                given = [self.along(np.append(t + h * self.C[1:], end)), *self.invariants]
            y, stages, error = self.attempt(np.array((t, h)), self.y, self.f, self.limits, *given)
            self.nfev += self.n_stages
            error = float(error)
            factor = _SAFETY * error**self.error_exponent if error else most
            if error < 1:
                self.h_previous, self.y_old, self.h_abs = h, self.y, abs(h) * min(most, factor)
                self.t, self.y, self.f = end, y, stages[-1]
                if hasattr(self, "K_extended"):  # Its dense output adds stages after these.
                    self.K[...] = stages
                else:
                    self.K = stages
                return True, None
            length, most = abs(h) * max(_LEAST, factor), 1
        return False, self.TOO_SMALL_STEP
