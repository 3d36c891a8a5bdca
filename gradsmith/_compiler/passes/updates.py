"""How a graph reads and overwrites the parts of an array."""

from collections import defaultdict
from typing import Any

from gradsmith._compiler import ir
from gradsmith._compiler.ir import Branch, Call, Graph, Node, Value

# The calls that give their first argument with a part changed.
PUT = ir.Pattern("_slice_put | index_put | add_to_slice | add_at | diagonal_scatter")


_KEYED = ir.Pattern("_slice | _slice_put | add_to_slice")
_DEEPEST = 64  # Writes that wait for each other.


def _overwritten(node: Node) -> tuple[Value, ...]:
    if isinstance(node, Call):
        return node.operands[:1] if PUT.fits(node) else ()
    arguments = node.arguments if isinstance(node, Branch) else node.arguments[: node.carries]
    return tuple(value for value in arguments if value.shape)


def directions(graph: Graph, array: Value) -> set[int]:
    """The last axis of each part that the graph uses of an array, or of what writes make of it."""
    forms, found, rank = {array}, set[int](), len(array.shape)
    for node in graph.nodes:
        for at in [at for at, value in enumerate(node.operands) if value in forms]:
            key: Any = node.arguments[1] if _KEYED.fits(node) and not at else ()
            if isinstance(node, ir.Nested) and not node.carries <= at < node.varying:
                found.update(*[directions(region, region.inputs[at]) for region in node.regions])
                forms.update(value for value in node.outputs if value.shape == array.shape)
            elif len(key) == rank and None not in key:
                ranges = [
                    axis for axis, part in enumerate(key) if not isinstance(part, int | Value)
                ]
                found.update(ranges[-1:])
                forms.update(node.outputs if PUT.fits(node) else ())
            else:
                found.add(rank - 1)
    return found


def readers_first(graph: Graph) -> Graph:
    """Moves the readers of an array before the node that overwrites it, which then needs no copy."""
    nodes = graph.nodes
    targets = [*map(_overwritten, nodes)]
    if not any(targets):
        return graph
    needs: list[int] = []  # For each node, a bit for itself and each that must run before it.
    makers: dict[Value, int] = {}
    bases: dict[Value, Value] = {}
    readers: dict[Value, list[int]] = defaultdict(list)  # Of each array, or of a view of it.
    effects, own = 0, {value for node in nodes for value in node.outputs}
    for at, node in enumerate(nodes):
        needed = 1 << at
        for value in (*node.operands, *node.sizes):
            needed |= needs[makers[value]] if value in makers else 0
        if node.has_effect or not node.is_static or node.regions:
            needed |= effects
        needs.append(needed)
        effects = needed if node.has_effect else effects
        new = [size for size in node.sizes if size in own and size not in makers]  # By an EXTENT.
        makers.update(dict.fromkeys((*node.outputs, *new), at))
        for base in {bases.get(value, value) for value in node.operands}.difference(targets[at]):
            readers[base].append(at)
        if isinstance(node, Call) and "view" in node.operator.kind:
            bases.update(dict.fromkeys(node.outputs, bases.get(node.operands[0], node.operands[0])))
    order: list[int] = []
    done = 0

    def place(wanted: int, waiting: int) -> None:
        nonlocal done
        while left := wanted & ~done:
            bit = left & -left
            at = bit.bit_length() - 1
            for target in targets[at] if waiting.bit_count() < _DEEPEST else ():
                for reader in readers[target]:
                    if not needs[reader] & (waiting | bit):
                        place(needs[reader], waiting | bit)
            order.append(at)
            done |= bit

    place((1 << len(nodes)) - 1, 0)
    return Graph(graph.inputs, tuple(nodes[at] for at in order), graph.outputs)
