"""Simplifications. Each is a function from a graph to a graph that gives the same values."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from gradsmith._compiler import ir
from gradsmith._compiler.ir import primitives
from gradsmith._compiler.passes import identities
from runtime.dispatch import general

_FEW = 4096  # Elements.


def without_dead_code(graph: ir.Graph) -> ir.Graph:
    needed = set(graph.outputs)
    kept = []
    for node in reversed(graph.nodes):
        if not needed.isdisjoint(node.outputs) or node.has_effect:
            if isinstance(node, ir.Scan):
                node = _trimmed(node, needed)
            needed.update(node.operands)
            kept.append(node)
    return ir.Graph(graph.inputs, tuple(reversed(kept)), graph.outputs)


def _trimmed(node: ir.Scan, needed: set[ir.Value]) -> ir.Scan:
    """The loop without the outputs, carries and arguments that nothing needs."""
    inputs = node.body.inputs
    outputs = {at for at, value in enumerate(node.outputs) if value in needed}
    while True:
        results = tuple(node.body.outputs[at] for at in sorted(outputs))
        body = without_dead_code(ir.Graph(inputs, node.body.nodes, results))
        read = {*results, *(value for inner in body.nodes for value in inner.operands)}
        carried = {at for at in range(node.carries) if inputs[at] in read or at in outputs}
        if carried <= outputs:
            break
        outputs |= carried
    kept = [at for at, value in enumerate(inputs) if value in read or at in carried]
    return dataclasses.replace(
        node,
        body=ir.Graph(tuple(inputs[at] for at in kept), body.nodes, results),
        carries=len(carried),
        sequences=sum(0 <= at - node.carries < node.sequences for at in kept),
        arguments=tuple(node.arguments[at] for at in kept),
        outputs=tuple(node.outputs[at] for at in sorted(outputs)),
    )


def hoisted(graph: ir.Graph, may_move: Callable[[ir.Node], bool] = bool) -> ir.Graph:
    """The graph with what is the same on every step of a loop computed before it."""
    nodes: list[ir.Node] = []
    for node in graph.nodes:
        if isinstance(node, ir.Scan):
            body, split = hoisted(node.body, may_move), node.carries + node.sequences
            outer = dict(zip(body.inputs[split:], node.arguments[split:], strict=True))
            inside = []
            for inner in body.nodes:
                fixed = all(v in outer or v.constant is not None for v in inner.operands)
                if fixed and may_move(inner):
                    made = tuple(dataclasses.replace(value) for value in inner.outputs)
                    nodes.append(dataclasses.replace(ir.substituted(inner, outer), outputs=made))
                    outer.update(zip(inner.outputs, made, strict=True))
                else:
                    inside.append(inner)
            body = ir.Graph((*body.inputs[:split], *outer), tuple(inside), body.outputs)
            arguments = (*node.arguments[:split], *outer.values())
            node = _trimmed(
                dataclasses.replace(node, body=body, arguments=arguments), {*node.outputs}
            )
        nodes.append(node)
    return ir.Graph(graph.inputs, tuple(nodes), graph.outputs)


class _Rewriter:
    """Folds constants, applies identities and merges equal calls, all in one walk."""

    def __init__(self, fold_arrays: bool = True) -> None:
        self.fold_arrays = fold_arrays
        self.replaced: dict[ir.Value, ir.Value] = {}
        self.makers: dict[ir.Value, ir.Call] = {}
        self.calls: dict[Any, ir.Node] = {}
        self.scalars: dict[Any, ir.Value] = {}

    def rewritten(self, graph: ir.Graph) -> ir.Graph:
        nodes: list[ir.Node] = []
        for node in graph.nodes:
            node = ir.substituted(node, self.replaced)
            if isinstance(node, ir.Scan):
                nodes.append(self._loop(node))
            else:
                self._add(node, nodes)
        outputs = tuple(self.replaced.get(value, value) for value in graph.outputs)
        return ir.Graph(graph.inputs, tuple(nodes), outputs)

    def _loop(self, node: ir.Scan) -> ir.Scan:
        inner, split = _Rewriter(self.fold_arrays), node.carries + node.sequences
        first: dict[ir.Value, ir.Value] = {}
        for value, given in zip(node.body.inputs[split:], node.arguments[split:], strict=True):
            same = given if given.constant is not None else first.setdefault(given, value)
            if same is not value:
                inner.replaced[value] = same
        body = inner.rewritten(node.body)
        stacked: dict[ir.Value, ir.Value] = {}
        for row, output in zip(
            body.outputs[node.carries :], node.outputs[node.carries :], strict=True
        ):
            if stacked.setdefault(row, output) is not output:
                self._replace((output,), (stacked[row],))
        return dataclasses.replace(node, body=body)

    def _add(self, node: ir.Call, nodes: list[ir.Node]) -> None:
        if node.operator is primitives.FINISH:  # What seldom runs must not burden what precedes it.
            self.calls.clear()
        if node.is_random:
            return nodes.append(node)
        if all([value.constant is not None for value in node.operands]) and self._folded(node):
            return
        simpler = identities.simpler(node, self.makers)
        if isinstance(simpler, ir.Value):
            return self._replace(node.outputs, (simpler,))
        if simpler is not None:
            for part in simpler:
                self._add(ir.substituted(part, self.replaced), nodes)
            return
        key = ir.key_of(node.arguments)
        earlier = self.calls.setdefault((node.operator, key), node)
        if earlier is not node:
            return self._replace(node.outputs, earlier.outputs)
        if len(node.outputs) == 1:
            self.makers[node.outputs[0]] = node
        nodes.append(node)

    def _replace(self, old: tuple[ir.Value, ...], new: tuple[ir.Value, ...]) -> None:
        for one, other in zip(old, new, strict=True):
            self.replaced[one] = other
            if other.constant is None or other.shape:
                other.suggest_name(one.name)

    def _folded(self, node: ir.Call) -> bool:
        """Compute a call now, unless its result would take more room than its arguments."""
        if node.operator.function is None or not node.is_static:
            return False
        room = max((value.size for value in node.operands), default=1)
        if not self.fold_arrays:
            room = 1 if room <= _FEW else -1
        if any(value.size > room for value in node.outputs):
            return False
        with np.errstate(all="ignore"):
            given = ir.mapped(node.arguments, lambda value: np.asarray(value.constant))
            results = [ir.constant(array) for array in general.evaluate(node.operator, given)]
        for at, value in enumerate(results):
            if not value.shape:
                results[at] = self.scalars.setdefault(
                    (value.dtype, value.constant.tobytes()), value
                )
        self._replace(node.outputs, tuple(results))
        return True


def simplified(graph: ir.Graph, fold_arrays: bool = True) -> ir.Graph:
    """Constants, identities, common subexpressions and dead code. No DETACH is left.

    Without `fold_arrays` the user's data stays as it was given, and only scalars are folded.
    """
    return without_dead_code(hoisted(_Rewriter(fold_arrays).rewritten(graph)))


def simplified_program(program: ir.Program) -> ir.Program:
    """The same for both graphs together, so that the backward reuses what the forward has."""
    if program.backward is None:
        return ir.Program(simplified(program.forward), None)
    rewriter = _Rewriter()
    forward = hoisted(rewriter.rewritten(program.forward))
    backward = without_dead_code(hoisted(rewriter.rewritten(program.backward)))
    needed = (*forward.outputs, *ir.free_values(backward))
    nodes = without_dead_code(ir.Graph(forward.inputs, forward.nodes, needed)).nodes
    return ir.Program(ir.Graph(forward.inputs, nodes, forward.outputs), backward)
