"""Reading and rearranging graphs, in ways that need to know nothing of any operator."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import TypeVar

from gradsmith._compiler.ir.graphs import Call, Custom, Graph, Nested, Node, Program, Value, mapped
from gradsmith._compiler.ir.primitives import DETACH

_Node = TypeVar("_Node", bound=Node)


def walk(nodes: Iterable[Node]) -> Iterator[Node]:
    """The nodes, each followed by all that are in its regions."""
    for node in nodes:
        yield node
        for region in node.regions:
            yield from walk(region.nodes)


def uses(*graphs: Graph) -> Counter[Value]:
    """How often each value is an operand or an output."""
    read = [value for graph in graphs for node in graph.nodes for value in node.operands]
    return Counter([*read, *(value for graph in graphs for value in graph.outputs)])


def spliced(graph: Graph, change: Callable[[Node], Iterable[Node]]) -> Graph:
    """The graph with the nodes that `change` gives for each of its own."""
    nodes = tuple([new for node in graph.nodes for new in change(node)])
    return Graph(graph.inputs, nodes, graph.outputs)


def in_regions(graph: Graph, change: Callable[[Graph], Graph]) -> Graph:
    """The graph with `change` applied to every region, innermost first."""

    def changed(node: Node) -> list[Node]:
        if isinstance(node, Nested):
            node = node.with_regions(throughout(region, change) for region in node.regions)
        return [node]

    return spliced(graph, changed) if any([node.regions for node in graph.nodes]) else graph


def throughout(graph: Graph, change: Callable[[Graph], Graph]) -> Graph:
    """Applies a pass that knows nothing of regions to each of them, and then to the graph."""
    return change(in_regions(graph, change))


def replaced(graph: Graph, change: Callable[[Node], Iterable[Node]]) -> Graph:
    """`spliced`, throughout."""
    return throughout(graph, lambda part: spliced(part, change))


def substituted(node: _Node, replacements: Mapping[Value, Value]) -> _Node:
    """The node, reading other values."""
    if replacements.keys().isdisjoint(node.operands):
        return node
    arguments = mapped(node.arguments, lambda value: replacements.get(value, value))
    if isinstance(node, Call):  # This is several times faster.
        return Call(node.operator, arguments, node.outputs, node.origin)  # type: ignore[return-value]
    return node.replace(arguments=arguments)


def reading(graph: Graph, replacements: Mapping[Value, Value]) -> Graph:
    """The graph, reading other values."""
    nodes = tuple([substituted(node, replacements) for node in graph.nodes])
    return Graph(graph.inputs, nodes, tuple(replacements.get(v, v) for v in graph.outputs))


def inlined(body: Graph, node: Node) -> Iterator[Node]:
    """A copy of `body`, which reads the node's operands and defines its outputs."""
    names = dict(zip(body.inputs, node.operands, strict=True))
    for part in body.nodes:
        made = tuple(dataclasses.replace(value) for value in part.outputs)
        yield substituted(part, names).replace(outputs=made, origin=part.origin or node.origin)
        names.update(zip(part.outputs, made, strict=True))
    for inner, outer in zip(body.outputs, node.outputs, strict=True):
        yield Call(DETACH, (names.get(inner, inner),), (outer,), node.origin)


def free_values(graph: Graph) -> tuple[Value, ...]:
    """What a graph reads and does not define, constants aside, in order of first use."""
    defined = {*graph.inputs, *(value for node in graph.nodes for value in node.outputs)}
    read = [*(value for node in graph.nodes for value in node.operands), *graph.outputs]
    return tuple(dict.fromkeys(v for v in read if v not in defined and v.constant is None))


def subgraph(nodes: Iterable[Node], outputs: Iterable[Value]) -> Graph:
    """The closed graph of some nodes, whose inputs are whatever they read from elsewhere."""
    graph = Graph((), tuple(nodes), tuple(outputs))
    return dataclasses.replace(graph, inputs=free_values(graph))


def split(program: Program) -> tuple[Graph, Graph | None]:
    """Closed graphs with an Executable's signatures, in which nothing is computed twice."""
    forward, backward = program.forward, program.backward
    if backward is None:
        return forward, None
    residuals = free_values(backward)
    return (
        dataclasses.replace(forward, outputs=(*forward.outputs, *residuals)),
        dataclasses.replace(backward, inputs=(*residuals, *backward.inputs)),
    )


def without_dead_code(graph: Graph) -> Graph:
    needed = set(graph.outputs)
    kept = []
    for node in reversed(graph.nodes):
        if not needed.isdisjoint(node.outputs) or node.has_effect:
            if isinstance(node, Nested):
                node = trimmed(node, needed)
            needed.update(node.operands)
            kept.append(node)
    return Graph(graph.inputs, tuple(reversed(kept)), graph.outputs)


def trimmed(node: Nested, needed: Collection[Value]) -> Nested:
    """The node without the outputs, carries and arguments that nothing needs."""
    if isinstance(node, Custom):  # Its derivative may read any of them.
        return node.with_regions(map(without_dead_code, node.regions))
    outputs = {at for at, value in enumerate(node.outputs) if value in needed}
    while True:
        regions = [
            without_dead_code(Graph(r.inputs, r.nodes, _picked(r.outputs, outputs)))
            for r in node.regions
        ]
        read = uses(*regions)
        kept = {at for region in regions for at, v in enumerate(region.inputs) if v in read}
        kept.update(() if node.control is None else [node.control])
        carried = {at for at in kept | outputs if at < node.carries}
        if carried <= outputs:
            break
        outputs |= carried
    kept |= carried
    counts = {"carries": len(carried), "sequences": sum(at < node.varying for at in kept - carried)}
    return node.with_regions(
        (Graph(_picked(region.inputs, kept), region.nodes, region.outputs) for region in regions),
        arguments=_picked(node.arguments, kept),
        outputs=_picked(node.outputs, outputs),
        **{name: count for name, count in counts.items() if count != getattr(node, name)},
    )


def _picked(values: tuple[Value, ...], positions: Iterable[int]) -> tuple[Value, ...]:
    return tuple([values[at] for at in sorted(positions)])
