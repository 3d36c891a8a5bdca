"""The order of a graph's nodes, for passes that move work from one place to another."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from gradsmith._compiler import ir
from gradsmith._compiler.ir import primitives

# A check with no effect, which stands where a forward ends and its backward begins.
TURN = ir.Call(primitives.REQUIRE, (None, "==", None), ())


def is_finish(node: ir.Node) -> bool:
    return isinstance(node, ir.Call) and node.operator is primitives.FINISH


def as_one(program: ir.Program, change: Callable[[ir.Graph], ir.Graph]) -> ir.Program:
    """Applies a pass to both graphs as one. What it puts before the TURN is the forward."""
    forward, backward = program.forward, program.backward
    if backward is None:
        return ir.Program(change(forward))
    inputs, count = (*forward.inputs, *backward.inputs), len(forward.outputs)
    nodes = (*forward.nodes, TURN, *backward.nodes)
    whole = change(ir.Graph(inputs, nodes, (*forward.outputs, *backward.outputs)))
    at = whole.nodes.index(TURN)
    return ir.Program(
        ir.Graph(forward.inputs, whole.nodes[:at], whole.outputs[:count]),
        ir.Graph(backward.inputs, whole.nodes[at + 1 :], whole.outputs[count:]),
    )


def makers_in(nodes: Iterable[ir.Node]) -> dict[ir.Value, ir.Node]:
    return {value: node for node in nodes for value in node.outputs}


def lengths_in(graph: ir.Graph) -> dict[ir.Value, ir.Value]:
    """The Sizes that an EXTENT defines, each with the value whose length it is."""
    extents = [n for n in graph.nodes if getattr(n, "operator", None) is primitives.EXTENT]
    return {node.outputs[0]: node.operands[0] for node in extents}


def needs(node: ir.Node, lengths: Mapping[ir.Value, ir.Value]) -> list[ir.Value]:
    """What must be known before a node: its operands, and the Sizes that it does not decide."""
    sizes = [size for size in node.sizes if lengths.get(size) not in node.outputs]
    return [*node.operands, *(size for size in sizes if size not in node.outputs)]


def depends(
    values: Iterable[ir.Value], on: Collection[ir.Value], makers: Mapping[ir.Value, ir.Node]
) -> bool:
    """Whether any of these values is one of those, or is computed from one."""
    stack, seen = list(values), set()
    while stack:
        if (value := stack.pop()) in on:
            return True
        if (node := makers.get(value)) is not None and node not in seen:
            seen.add(node)
            stack += node.operands
    return False


def ordered(nodes: Sequence[ir.Node]) -> tuple[ir.Node, ...]:
    """The nodes as they stand, except that one moves up to the first that needs it."""
    makers, lengths = makers_in(nodes), lengths_in(ir.Graph((), tuple(nodes), ()))
    placed: dict[ir.Node, None] = {}
    stack, begun = list(reversed(nodes)), set()
    while stack:
        if (node := stack[-1]) in begun:
            placed[stack.pop()] = None
        else:
            begun.add(node)
            before = [makers[value] for value in needs(node, lengths) if value in makers]
            stack += [other for other in reversed(before) if other not in begun]
    return tuple(placed)


def closed(
    own: Sequence[ir.Value], nodes: Iterable[ir.Node], outputs: Iterable[ir.Value]
) -> tuple[ir.Graph, tuple[ir.Value, ...]]:
    """A region with these inputs and then one for all else that it reads, and what that is.

    It has values of its own.
    """
    graph = ir.without_dead_code(ir.Graph(tuple(own), tuple(nodes), tuple(outputs)))
    outer = ir.free_values(graph, sizes=True)
    return fresh(ir.Graph((*own, *outer), graph.nodes, graph.outputs)), outer


def fresh(graph: ir.Graph) -> ir.Graph:
    """A copy of a closed graph that shares no value with it."""
    defined = [*graph.inputs, *(value for node in graph.nodes for value in node.outputs)]
    names: dict[ir.Value, ir.Value] = {
        size: ir.like(size, {}) for size in defined if type(size) is ir.Size
    }
    names.update({value: ir.like(value, names) for value in defined if value not in names})
    nodes = [
        ir.substituted(node, names).replace(outputs=tuple([names[v] for v in node.outputs]))
        for node in graph.nodes
    ]
    inputs, outputs = (tuple([names.get(v, v) for v in vs]) for vs in (graph.inputs, graph.outputs))
    return ir.Graph(inputs, tuple(nodes), outputs)
