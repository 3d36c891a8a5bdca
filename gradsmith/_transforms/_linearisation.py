"""The Jacobian of a residual at a solver's answer, and whether the theorem applies there."""

from __future__ import annotations

import contextvars

import numpy as np

from gradsmith._transforms._boundary import Variable
from gradsmith._transforms._implicit import Array, Map, probing, solving, values
from runtime.autograd import engine, planning
from runtime.graph.nodes import Node, producer
from runtime.graph.recording import switched
from runtime.kernels import implicit
from runtime.memory import write_log
from runtime.operators.registry import ops
from runtime.scopes import ensured
from runtime.tensor import Tensor, make, wrap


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


def linearised(function: Map) -> implicit.Linearised:
    def at(point: Array) -> tuple[Array, implicit.Product]:
        call = Linearisation(function, point)
        return values(call.image), call.product

    return at


def inverse_at_root(residual: Map, x: Array, slack: float) -> Map:
    """J^-1, provided that a simple root lies within `slack` of `x`. Else it raises NoDerivative."""
    found = implicit.inverse_at_root(linearised(residual), x, slack)
    if not isinstance(found, np.ndarray):
        return solving(found)
    factor = wrap(found.astype(x.dtype))
    return lambda right: right / factor if factor.dim() == 1 else ops.matmul(factor, right)
