"""The order of a graph's nodes, for passes that move work from one place to another."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from gradsmith._compiler import ir
from gradsmith._compiler.ir import primitives

# A check with no effect, which stands where a forward ends and its backward begins.
TURN = ir.Call(primitives.REQUIRE, (None, "==", None), ())


def is_finish(node: ir.Node) -> bool:
    return node.operator is primitives.FINISH


@ir.stage
def joined(forward: ir.Graph, backward: ir.Graph) -> ir.Graph:
    """One closed graph for both, with a TURN between them."""
    inputs, outputs = (*forward.inputs, *backward.inputs), (*forward.outputs, *backward.outputs)
    return ir.Graph(inputs, (*forward.nodes, TURN, *backward.nodes), outputs)


@ir.stage
def as_one(program: ir.Program, change: Callable[[ir.Graph], ir.Graph]) -> ir.Program:
    """Applies a pass to both graphs as one. What it puts before the TURN is the forward."""
    forward, backward = program.forward, program.backward
    if backward is None:
        return ir.Program(change(forward))
    whole, count = change(joined(forward, backward)), len(forward.outputs)
    at = whole.nodes.index(TURN)
    return ir.Program(
        ir.Graph(forward.inputs, whole.nodes[:at], whole.outputs[:count]),
        ir.Graph(backward.inputs, whole.nodes[at + 1 :], whole.outputs[count:]),
    )


def lengths_in(nodes: Iterable[ir.Node]) -> dict[ir.Value, ir.Value]:
    """The Sizes that an EXTENT defines, each with the value whose length it is."""
    return {n.outputs[0]: n.operands[0] for n in nodes if n.operator is primitives.EXTENT}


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
    makers, lengths = ir.makers_in(nodes), lengths_in(nodes)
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
    return ir.fresh(ir.Graph((*own, *outer), graph.nodes, graph.outputs)), outer
