"""How a graph reads and overwrites the parts of an array."""

from collections import defaultdict
from typing import Any

from gradsmith._compiler import ir
from gradsmith._compiler.ir import Branch, Call, Graph, Node, Value

_DEEPEST = 64  # Writes that wait for each other.


def _overwritten(node: Node) -> tuple[Value, ...]:
    if isinstance(node, Call):
        return node.operands[:1] if ir.is_update(node) else ()
    arguments = node.arguments if isinstance(node, Branch) else node.firsts
    return tuple(value for value in arguments if value.shape)


def directions(graph: Graph, array: Value) -> set[int]:
    """The last axis of each part that the graph uses of an array, or of what writes make of it."""
    forms, found, rank = {array}, set[int](), len(array.shape)
    for node in graph.nodes:
        for at in [at for at, value in enumerate(node.operands) if value in forms]:
            is_keyed = not at and node.operator and node.operator.types[1:2] == ("Index",)
            key: Any = node.arguments[1] if is_keyed else ()
            if isinstance(node, ir.Nested) and not node.carries <= at < node.varying:
                found.update(*[directions(region, region.inputs[at]) for region in node.regions])
                forms.update(value for value in node.outputs if value.shape == array.shape)
            elif len(key) == rank and None not in key:
                ranges = [
                    axis for axis, part in enumerate(key) if not isinstance(part, int | Value)
                ]
                found.update(ranges[-1:])
                forms.update(node.outputs if ir.is_update(node) else ())
            else:
                found.add(rank - 1)
    return found


@ir.stage
def readers_first(graph: Graph) -> Graph:
    """Moves the readers of an array before the node that overwrites it, which then needs no copy."""
    nodes = graph.nodes
    targets = [*map(_overwritten, nodes)]
    if not any(targets):
        return graph
    needs: list[int] = []  # For each node, a bit for itself and each that must run before it.
    makers: dict[Value, int] = {}
    bases = ir.bases_in(nodes)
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
