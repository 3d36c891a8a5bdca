"""Adds to a callback the two outcomes that `kernels.switches.watch` reads."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np

from gradsmith._compiler import ir
from gradsmith._compiler.ir import primitives, recipes
from gradsmith._compiler.ir.origins import Untraceable
from gradsmith._compiler.solvers.callbacks import Callback, sketched
from gradsmith._transforms._switches import Kind, kind_of, outcome_of
from runtime.kernels import switches
from runtime.operators.registry import ops
from runtime.tensor import Tensor, wrap

_ZERO = ir.constant([0.0, 0.0])


def watched(callback: Callback, moving: Sequence[int], kinks: bool) -> Callback | None:
    """It gives the callback's value and the outcomes, or is None if no switch reads these inputs."""

    def made() -> Callback | None:
        marker, graph = _Marker(kinks), callback.graph
        marked = marker.marked(graph, {graph.inputs[at] for at in moving})
        return Callback(ir.shown("watched", marked), callback.examples) if marker.count else None

    return callback.once(("watched", kinks, *moving), made)


def watch(function: recipes.Function, size: int, is_kink: bool, remedy: str) -> recipes.Invocation:
    return recipes.Invocation(switches.watch, (function, size, switches.reason(is_kink, remedy)))


class _Marker:
    def __init__(self, kinks: bool) -> None:
        self.kinks, self.count = kinks, 0

    def marked(self, graph: ir.Graph, moving: Collection[ir.Value]) -> ir.Graph:
        """The graph with its outcomes as one more output."""
        live, nodes, total = set(moving), list[ir.Node](), _ZERO
        for node in graph.nodes:
            mark = None
            if live.isdisjoint(node.operands):
                nodes.append(node)
                continue
            live.update(node.outputs)
            if isinstance(node, ir.Nested):
                nodes.append(node := self._nested(node, live))
                mark = node.outputs[node.carries - 1 if isinstance(node, ir.Loop) else -1]
            else:
                nodes.append(node)
                if any(v.is_inexact and v in live for v in node.operands) and self._is_switch(node):
                    nodes += self._outcome(node, mark := ir.Value(_ZERO.shape, _ZERO.dtype))
            if mark is not None:
                nodes.append(ir.call("add.Tensor", total, mark, 1))
                total = nodes[-1].outputs[0]
        return ir.Graph(graph.inputs, tuple(nodes), (*graph.outputs, total))

    def _is_switch(self, node: ir.Call) -> bool:
        if not node.operator.built_in or not node.outputs:
            return False
        kind = kind_of(node.operator, node.arguments, node.outputs)
        if node.operator.forward in (np.equal, np.not_equal) and len(node.operands) == 1:
            return False  # A value passes through a number in no time.
        return kind is Kind.JUMP or (kind is Kind.KINK and self.kinks)

    def _outcome(self, node: ir.Call, mark: ir.Value) -> list[ir.Node]:
        if not node.is_static:
            raise Untraceable("a solver's callback has a size that depends on values", node.origin)
        self.count += 1
        random = np.random.default_rng(self.count)

        def number(*given: Tensor) -> list[Tensor]:
            supply = iter(given)
            arguments = ir.mapped(node.arguments, lambda _: next(supply))
            outcome = ops._cast(outcome_of(node.operator, arguments, list(supply)), _ZERO.dtype)
            # No sum of some of the weights is that of others.
            weights = wrap(np.asarray(random.uniform(1, 2, outcome.shape)))
            return [ops.sum(outcome * weights) * wrap(np.array([1.0, 0.0]))]

        values = (*node.operands, *node.outputs)
        body = sketched(number, [np.ones(value.shape, value.dtype) for value in values]).graph
        return list(ir.inlined(body, ir.Call(primitives.DETACH, values, (mark,), node.origin)))

    def _nested(self, node: ir.Nested, live: Collection[ir.Value]) -> ir.Nested:
        """A branch gives its arm's outcomes last, and a loop adds up its steps' in a last carry."""
        mark, split = ir.Value(_ZERO.shape, _ZERO.dtype), node.carries
        before = self.count
        regions = [
            self.marked(
                region,
                [
                    value
                    for at, value in enumerate(region.inputs)
                    if node.arguments[at] in live or (at < split and value.is_inexact)
                ],
            )
            for region in node.regions
        ]
        if not isinstance(node, ir.Loop):
            if self.count > before and node.arguments[0] not in live:
                arm, taken = regions[0], ir.constant([0.0, self.count**0.5])
                fixed = ir.call("add.Tensor", arm.outputs[-1], taken, 1)
                outputs = *arm.outputs[:-1], *fixed.outputs
                regions[0] = ir.Graph(arm.inputs, (*arm.nodes, fixed), outputs)
            return node.with_regions(regions, outputs=(*node.outputs, mark))
        (body,), earlier = regions, ir.Value(_ZERO.shape, _ZERO.dtype)
        total = ir.call("add.Tensor", earlier, body.outputs[-1], 1)
        loop = node.with_regions([ir.Graph(body.inputs, (*body.nodes, total), body.outputs[:-1])])
        return loop.with_carry(_ZERO, earlier, total.outputs[0], mark)
