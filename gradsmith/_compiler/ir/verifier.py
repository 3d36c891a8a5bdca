"""Checks that a graph keeps the rules on which every pass and back end relies."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Sequence

from gradsmith._compiler.ir.graphs import (
    Branch,
    Call,
    Graph,
    Nested,
    Node,
    Program,
    Scan,
    Value,
    While,
)
from gradsmith._compiler.ir.inference import inferred
from gradsmith._compiler.ir.primitives import DETACH
from gradsmith._compiler.ir.printer import printed

_verified: weakref.WeakSet[Node] = weakref.WeakSet()  # Nodes are frozen, and outlive most passes.


class Malformed(AssertionError):
    """A graph breaks a rule. It is the compiler's fault, and never the user's."""


def verify(code: Graph | Program) -> None:
    """A program's backward may read what its forward defines."""
    defined: set[Value] = set()
    for graph in (code,) if isinstance(code, Graph) else code.graphs:
        _graph(graph, defined)


def _graph(graph: Graph, defined: set[Value]) -> None:
    def fail(problem: str, node: Node | None = None) -> Malformed:
        where = "" if node is None else f", at node {graph.nodes.index(node)}"
        return Malformed(f"{problem}{where} of\n{printed(graph)}")

    def define(values: Iterable[Value], node: Node | None = None) -> None:
        for value in values:
            if value in defined or value.constant is not None:
                raise fail("a value is defined twice", node)
            defined.add(value)

    def read(values: Iterable[Value], node: Node | None = None) -> None:
        if any(value not in defined and value.constant is None for value in values):
            raise fail("a value is read where it is not defined", node)

    define(graph.inputs)
    for node in graph.nodes:
        read(node.operands, node)
        define(node.outputs, node)
        if node not in _verified:
            for region in node.regions:
                _graph(region, set())
            if problem := (_call(node) if isinstance(node, Call) else _nested(node)):
                raise fail(problem, node)
            _verified.add(node)
    read(graph.outputs)


def _agree(values: Sequence[Value | None], others: Sequence[Value]) -> bool:
    """Two sizes that depend on values may be equal without being one, so those are let pass."""
    return len(values) == len(others) and all(
        one is None
        or (
            (one.dtype, len(one.shape)) == (other.dtype, len(other.shape))
            and all(
                a == b or isinstance(a, Value) or isinstance(b, Value)
                for a, b in zip(one.shape, other.shape, strict=True)
            )
        )
        for one, other in zip(values, others, strict=True)
    )


def _call(call: Call) -> str | None:
    if len(call.arguments) != len(call.operator.names) and call.operator is not DETACH:
        return "a call has the wrong number of arguments"
    try:
        expected = inferred(call) if call.is_static else None
    except ValueError as error:
        return f"a call's arguments do not fit its operator ({error})"
    if expected is not None and not _agree(expected, call.outputs):
        return "a call's outputs are not what the table says"
    return None


def _nested(node: Nested) -> str | None:
    given, first = list(node.arguments), node.regions[0]
    sequences = node.walked
    given[node.carries : node.varying] = [Value(v.shape[1:], v.dtype) for v in sequences]
    for region in node.regions:
        if not (_agree(given, region.inputs) and _agree(first.outputs, region.outputs)):
            return "a region's inputs or outputs do not fit its node"
        if any(inner.is_random for inner in region.nodes):
            return "a region draws random numbers"
    if not _agree(inferred(node) or (), node.outputs):
        return "a node's outputs are not those of its regions"
    if not _agree(given[: node.carries], first.outputs[: node.carries]):
        return "a carry changes its shape or dtype"
    if isinstance(node, Branch | While) and (given[0].shape or given[0].dtype != bool):
        return "a condition is not one boolean"
    if isinstance(node, Scan):
        lengths = {value.shape[:1] for value in sequences}
        stated = {length for length in lengths if not isinstance(length[0], Value)}
        if not lengths if node.length is None else stated - {(node.length,)}:
            return "a loop's length is not that of its sequences"
    return None
