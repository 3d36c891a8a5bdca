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
from runtime import kernels
from runtime.operators.registry import ops
from runtime.tensor import Tensor

_SAFETY, _LEAST, _MOST = 0.9, 0.2, 10  # Factors of the step.


@ir.stage
def stepped(program: ir.Program, backend: ir.Backend) -> ir.Program:
    """The program, whose solvers have their steps built by this back end."""
    nodes = ir.walk([node for graph in program.graphs for node in graph.nodes])
    if not any([isinstance(node.operator, Solver) for node in nodes]):
        return program
    stepper = functools.partial(_method, backend)

    def changed(node: ir.Node) -> Iterator[ir.Node]:
        if isinstance(node.operator, Solver):
            node = node.replace(operator=node.operator.stepped_by(stepper))
        yield node

    return ir.Program(*(ir.replaced(graph, changed) for graph in program.graphs))


def _method(backend: ir.Backend, method: recipes.Method, invariants: list[Array]) -> type:
    from scipy import integrate

    base, field = getattr(integrate, method.name), method.field.callback
    assert isinstance(field, Callback)

    def attempt(follows: bool, is_kept: bool) -> Callable[..., tuple[Any, ...]]:
        def built() -> Callable[..., tuple[Any, ...]]:
            graph = _attempt(base, field, follows, is_kept).graph
            return backend(ir.Program(simplified(graph))).forward

        return field.once((base, is_kept), built)

    members = {"built": staticmethod(attempt), "invariants": invariants}
    return type(method.name, (_Steps, base), members)


def _attempt(method: Any, field: Callback, follows: bool, is_kept: bool) -> Callback:
    """One step: from the times, the state, its slope and the tolerances, to the next state, the
    stages and the error.

    A field that `follows` a trajectory is given a `Piece` of that, whose ends are among the times.
    A step that `is_kept` also gives the coefficients of its own.
    """

    def attempt(times: Tensor, y: Tensor, slope: Tensor, limits: Tensor, *rest: Tensor) -> Any:
        t, h, start, end = times
        stages = [slope]

        def mixed(weights: Sequence[float]) -> Tensor:
            terms = [k * float(w) for k, w in zip(stages, weights, strict=False) if w]
            return functools.reduce(Tensor.__add__, terms)

        def stage(weights: Sequence[float], fraction: float) -> Tensor:
            now, state, given = t + float(fraction) * h, y + mixed(weights) * h, list(rest)
            if follows:
                x = 2 * (now - start) / (end - start) - 1
                given[0] = functools.reduce(lambda total, c: total * x + c, [*rest[0]][::-1])
            stages.extend(field(now, state, *given))
            return state

        *_, state = map(stage, [*method.A[1:], method.B], [*method.C[1:], 1])
        scale = limits[0] + ops.maximum(ops.abs(y), ops.abs(state)) * limits[1]
        if hasattr(method, "E5"):
            fifth, third = (ops.sum((mixed(e) / scale) ** 2) for e in (method.E5, method.E3))
            spread = ops.sqrt((fifth + 0.01 * third) * y.numel())
            error = ops.where(spread == 0, 0.0, ops.abs(h) * fifth / spread)
        else:
            error = ops.sqrt(ops.sum((mixed(method.E) * h / scale) ** 2) / y.numel())
        found = [state, ops.stack(stages), error]
        if not is_kept:
            return found
        extras = getattr(method, "A_EXTRA", ()), getattr(method, "C_EXTRA", ())
        for pair in zip(*extras, strict=True):
            stage(*pair)
        first, *others = (mixed(row) * h if row.any() else 0 * y for row in _interpolation(method))
        return [*found, ops.stack([y + first, *others])]

    t, y, *rest = field.examples
    if follows:
        rest[0] = np.outer(np.arange(len(kernels.flows.POINTS)) == 0, rest[0])
    return sketched(attempt, [np.array([t, 0, 0, 1]), y, 0 * y, np.ones((2, y.size)), *rest])


def _interpolation(method: Any) -> Array:
    """From the stages to the coefficients of the change in the state, for a step of 1.

    A derivative takes the steps of RK45 or of DOP853.
    """
    if not hasattr(method, "D"):
        return kernels.flows.RK45_TO_POWERS
    x = (kernels.flows.POINTS[:, None] + 1) / 2
    first, last = np.eye(method.D.shape[1])[[0, method.n_stages]]
    change = np.pad(method.B, (0, len(first) - len(method.B)))
    total = np.zeros_like(first)
    terms = [change, first - change, 2 * change - first - last, *method.D]
    for at, term in reversed(list(enumerate(terms))):
        total = (total + term) * (1 - x if at % 2 else x)
    return kernels.flows.TO_POWERS @ total


class _Steps:
    """It comes before one of SciPy's methods among the bases of a class."""

    built: Callable[[bool, bool], Callable[..., tuple[Any, ...]]]
    invariants: list[Array]

    def __init__(self: Any, fun: Any, *arguments: Any, **options: Any) -> None:
        super().__init__(fun, *arguments, **options)  # type: ignore[call-arg]
        self.piece = getattr(fun, "piece", None)
        self.attempt = self.built(self.piece is not None, hasattr(fun, "is_kept"))
        self.limits = np.empty((2, self.n))
        self.limits[0], self.limits[1] = self.atol, self.rtol
        self.direction, self.h_abs = float(self.direction), float(self.h_abs)

    def _step_impl(self: Any) -> tuple[bool, str | None]:
        t, sign, bound, given = float(self.t), self.direction, self.t_bound, self.invariants
        ends = 0.0, 1.0
        if self.piece is not None:  # The step stays within one piece.
            *ends, coefficients = self.piece(t)
            bound, given = sign * min(sign * bound, sign * ends[0]), [coefficients, *given]
        least = 10 * abs(math.nextafter(t, sign * math.inf) - t)
        length = self.max_step if self.h_abs > self.max_step else max(self.h_abs, least)
        most = _MOST
        while length >= least:
            end = t + sign * length
            end = bound if sign * (end - bound) > 0 else end
            h = end - t
            found = self.attempt(np.array((t, h, *ends)), self.y, self.f, self.limits, *given)
            y, stages, error = found[0], found[1], float(found[2])
            self.nfev += self.n_stages
            factor = _SAFETY * error**self.error_exponent if error else most
            if error < 1:
                self.h_previous, self.y_old, self.h_abs = h, self.y, abs(h) * min(most, factor)
                if end == bound and factor > 1:
                    self.h_abs = max(self.h_abs, length)
                self.t, self.y, self.f = end, y, stages[-1]
                if len(found) > 3:
                    self.coefficients = found[3]
                elif hasattr(self, "K_extended"):  # Its dense output adds stages after these.
                    self.K[...] = stages
                else:
                    self.K = stages
                return True, None
            length, most = abs(h) * max(_LEAST, factor), 1
        return False, self.TOO_SMALL_STEP
