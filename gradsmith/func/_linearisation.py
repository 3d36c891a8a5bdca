"""The Jacobian of a residual at a solver's answer, and whether the theorem applies there."""

from __future__ import annotations

import contextvars
import math
from collections.abc import Callable

import numpy as np

from gradsmith.func._boundary import Variable
from gradsmith.func._implicit import Array, Map, probing, solving, values
from runtime.autograd import engine, planning
from runtime.graph.nodes import Node, producer
from runtime.graph.recording import switched
from runtime.memory import write_log
from runtime.operators.registry import ops
from runtime.scopes import ensured
from runtime.tensor import Tensor, make, wrap

_SINGULAR = "the Jacobian at the answer is singular or nearly so"
_DENSE = 300  # Unknowns. Beyond this an iteration is tried before the Jacobian is formed.
_LARGEST = 5000


class NoDerivative(RuntimeError):
    """The answer has no derivative, or none that can be found."""


class Linearisation:
    """One recorded call of a function from vectors to vectors."""

    def __init__(self, function: Map, point: Array) -> None:
        start = write_log.tick()
        self.point = wrap(point.copy())
        variable = Variable(self.point)
        with ensured(setattr, variable, "open", False), switched(enabled=True):
            self.image = ops.clone(function(ops.clone(self.point)))
        # Passes stop at what the function closes over, since the history behind that is not ours.
        self.closure: list[Node] = []
        counts: planning.Counts = {} if self.image._edge is None else {self.image._edge: 0}
        plan, waiting = {}, list(counts)
        while waiting:
            node = waiting.pop()
            if is_old := producer(node)[0].seq < start:
                self.closure.append(node)
            plan[node] = (None,) * len(node.edges) if is_old else node.edges
            for edge in filter(None, plan[node]):
                waiting += [] if edge in counts else [edge]
                counts[edge] = counts.get(edge, 0) + 1
        self._pruned = counts, plan
        self._targets = [make(np.zeros(e.shape, e.dtype), e) for e in self.closure] + [self.point]
        self._transposed: Linearisation | None = None

    def _pass(self, seed: Tensor, create_graph: bool) -> dict[Node, Tensor]:
        if self.image._edge is None:
            return {}
        context = contextvars.copy_context()
        context.run(probing.set, True)
        return context.run(
            engine.run,
            [self.image],
            [seed],
            self._targets,
            retain_graph=True,
            create_graph=create_graph,
            accumulate=False,
            pruned=self._pruned,
        )

    def gradients(self, seed: Array) -> tuple[Array, dict[Node, Array]]:
        """`seed @ J`, and the gradients of the closed-over values."""
        found = self._pass(wrap(seed.astype(self.image._payload.dtype)), False)
        others = {edge: values(gradient) for edge, gradient in found.items()}
        return others.pop(self.point._edge, np.zeros(self.point.shape)), others

    def product(self, vector: Array, transpose: bool) -> Array:
        if transpose:
            return self.gradients(vector)[0]

        def pulled(seed: Tensor) -> Tensor:
            return self._pass(seed, True).get(self.point._edge, ops.zeros_like(self.point))

        if self._transposed is None:  # The pullback is linear, and its own pullback is J.
            self._transposed = Linearisation(pulled, np.ones_like(values(self.image)))
        return self._transposed.product(vector, True)

    def inverse(self) -> Map:
        """J^-1. A small singular system raises NoDerivative here, and a large one when it is used."""
        size, precision = self.point.numel(), float(np.finfo(self.point._array.dtype).eps)
        diagonal = self.product(np.ones(size), True).astype(float)
        trial = np.random.default_rng(0).uniform(1, 2, size)
        if np.allclose(self.product(trial, True), diagonal * trial, 100 * precision, 0):
            if not np.all(np.isfinite(diagonal) & (diagonal != 0)):
                raise NoDerivative(_SINGULAR)
            divisor = wrap(diagonal.astype(self.point._array.dtype))
            return lambda x: x / divisor
        if size > _DENSE:
            return solving(self._iteration(precision))
        matrix = wrap(self._inverted(precision).astype(self.point._array.dtype))
        return lambda x: ops.matmul(matrix, x)

    def _inverted(self, precision: float) -> Array:
        matrix = np.array([self.product(row, True) for row in np.eye(self.point.numel())], float)
        with np.errstate(all="ignore"):  # The units of equations and unknowns must not matter.
            rows = np.abs(matrix).max(1, keepdims=True)
            columns = np.abs(matrix / rows).max(0, keepdims=True)
            matrix = matrix / rows / columns
        if not np.isfinite(matrix).all() or not np.linalg.cond(matrix, 1) < 0.01 / precision:
            raise NoDerivative(_SINGULAR)
        return np.asarray(np.linalg.inv(matrix) / columns.T / rows.T)

    def _iteration(self, precision: float) -> Callable[[Array, bool], Array]:
        from scipy.sparse.linalg import LinearOperator, gmres

        size, rtol = self.point.numel(), precision**0.7
        formed: list[Array] = []

        def solve(right: Array, transpose: bool) -> Array:
            if not formed:
                matrix = LinearOperator(
                    (size, size), lambda v: self.product(v, transpose), dtype=float
                )
                unit = right.astype(float) / (scale := np.abs(right).max())
                rounds = 1 if size <= _LARGEST else 10
                found, _ = gmres(matrix, unit, rtol=rtol, restart=200, maxiter=rounds)
                miss = np.linalg.norm(matrix @ found - unit) / np.linalg.norm(unit)
                if miss <= (10 * rtol if size <= _LARGEST else math.sqrt(rtol)):
                    return np.asarray(found * scale)
                if size > _LARGEST:
                    raise NoDerivative(f"{_SINGULAR} (GMRES left a residual of {miss:.3g})")
                formed.append(self._inverted(precision))
            return np.asarray((formed[0].T if transpose else formed[0]) @ right)

        return solve


def inverse_at_root(residual: Map, x: Array, slack: float) -> Map:
    """J^-1, provided that a simple root lies within `slack` of `x`. Else it raises NoDerivative."""
    here = Linearisation(residual, x)
    inverse = here.inverse()
    step = values(inverse(wrap(values(here.image))))
    distance = np.abs(step).max(initial=0)
    if not distance <= slack:
        raise NoDerivative(
            f"the solver did not converge: its answer is about {distance:.3g} from a solution"
        )
    if np.any(x - step != x):
        # Near a multiple root, one Newton step changes the Jacobian by half or more.
        there = Linearisation(residual, x - step)
        trial = np.random.default_rng(0).uniform(1, 2, x.size)
        turned = there.product(trial, True)
        size = np.abs(before := here.product(trial, True)) + np.abs(before).mean() / 100
        if not np.all(np.abs(turned - before) <= size / 4):
            raise NoDerivative(f"{_SINGULAR}, or the solver did not converge")
        # At a jump, the step brings no root nearer. Only a step as small as noise may fail to.
        again = np.abs(values(inverse(wrap(values(there.image))))).max()
        if again > distance / 2 and distance > 1e-2 * np.abs(x).max() + 1e-6:
            raise NoDerivative(
                "the solver did not converge to a point where the function is smooth"
            )
    return inverse
