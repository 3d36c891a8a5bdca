"""Reading and rearranging graphs, in ways that need to know nothing of any operator."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from gradsmith._compiler.ir.graphs import (
    Call,
    Graph,
    Nested,
    Node,
    Program,
    Size,
    Value,
    like,
    mapped,
    sizes_in,
)
from gradsmith._compiler.ir.primitives import DETACH

_Node = TypeVar("_Node", bound=Node)
_Nested = TypeVar("_Nested", bound=Nested)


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


def makers_in(nodes: Iterable[Node]) -> dict[Value, Node]:
    return {value: node for node in nodes for value in node.outputs}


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


def renamed(node: _Node, names: dict[Value, Value]) -> _Node:
    """`substituted`, where Sizes may be replaced too.

    An output whose shape has such a Size is made anew, and `names` is told of it.
    """
    node = substituted(node, names)
    if node.is_static or names.keys().isdisjoint(sizes_in(node.outputs)):
        return node
    return node.replace(outputs=_reshaped(node.outputs, names))  # type: ignore[return-value]


def _reshaped(values: Iterable[Value], names: dict[Value, Value]) -> tuple[Value, ...]:
    made = []
    for value in values:
        is_changed = not names.keys().isdisjoint(sizes_in([value]))
        made.append(like(value, names) if is_changed else value)
        if is_changed:
            names.setdefault(value, made[-1])
    return tuple(made)


def reading(graph: Graph, replacements: Mapping[Value, Value]) -> Graph:
    """The graph, reading other values. If those are Sizes, its shapes have them too."""
    names = dict(replacements)
    inputs = _reshaped(graph.inputs, names)
    nodes = tuple([renamed(node, names) for node in graph.nodes])
    return Graph(inputs, nodes, tuple(names.get(v, v) for v in graph.outputs))


def copied(
    nodes: Sequence[Node], names: dict[Value, Value], inputs: Iterable[Value] = ()
) -> list[Node]:
    """The nodes with new outputs and `inputs`, of which `names` is told. It has the rest to read."""
    defined = [*inputs, *(value for node in nodes for value in node.outputs)]
    # The Sizes come first, because a shape may come before its EXTENT.
    for value in sorted(defined, key=lambda value: type(value) is not Size):
        names[value] = like(value, names)
    return [
        substituted(node, names).replace(outputs=tuple([names[v] for v in node.outputs]))
        for node in nodes
    ]


def fresh(graph: Graph) -> Graph:
    """A copy of a closed graph that shares no value with it."""
    names: dict[Value, Value] = {}
    nodes = copied(graph.nodes, names, graph.inputs)
    inputs, outputs = (tuple([names.get(v, v) for v in vs]) for vs in (graph.inputs, graph.outputs))
    return Graph(inputs, tuple(nodes), outputs)


def inlined(body: Graph, node: Node) -> Iterator[Node]:
    """A copy of `body`, which reads the node's operands and defines its outputs."""
    names = dict(zip(body.inputs, node.operands, strict=True))
    for part in copied(body.nodes, names):
        yield part if part.origin else part.replace(origin=node.origin)
    for inner, outer in zip(body.outputs, node.outputs, strict=True):
        yield Call(DETACH, (names.get(inner, inner),), (outer,), node.origin)


def free_values(graph: Graph, sizes: bool = False) -> tuple[Value, ...]:
    """What a graph reads and does not define, constants aside, in order of first use.

    With `sizes` that includes those in its shapes, each before any value whose shape it is in.
    """
    defined = {*graph.inputs, *(value for node in graph.nodes for value in node.outputs)}
    read = [*(value for node in graph.nodes for value in node.operands), *graph.outputs]
    if sizes:
        shaped = [size for node in graph.nodes for size in node.sizes]
        read = [*sizes_in(graph.inputs), *shaped, *sizes_in(graph.outputs), *read]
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
    """The Sizes in the shapes of what is left are needed, though nothing may read them."""
    needed = {*graph.outputs, *sizes_in(graph.outputs)}
    while True:
        kept, dropped = [], set[Value]()
        for node in reversed(graph.nodes):
            if not needed.isdisjoint(node.outputs) or node.has_effect:
                if isinstance(node, Nested):
                    node = trimmed(node, needed)
                needed.update(node.operands, node.sizes)
                kept.append(node)
            else:
                dropped.update(node.outputs)
        if needed.isdisjoint(dropped):  # Or else it is the EXTENT of an output that is not read.
            return Graph(graph.inputs, tuple(reversed(kept)), graph.outputs)


def trimmed(node: _Nested, needed: Collection[Value]) -> _Nested:
    """The node without the outputs, carries and arguments that nothing needs."""
    outputs = {at for at, value in enumerate(node.outputs) if value in needed}
    while True:
        regions = [
            without_dead_code(Graph(r.inputs, r.nodes, _picked(r.outputs, outputs)))
            for r in node.regions
        ]
        read = {v for r in regions for v in free_values(Graph((), r.nodes, r.outputs), True)}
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
