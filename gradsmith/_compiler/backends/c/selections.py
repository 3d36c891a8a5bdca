"""Runs both arms of a small branch in a loop, and selects. A wrong guess by the CPU costs more.

Only arithmetic that cannot fail is run so, and nobody can tell that it was.
"""

from collections.abc import Iterator

from gradsmith._compiler import ir
from gradsmith._compiler.backends.c.builder import fits
from gradsmith._compiler.backends.c.steps import TINY
from gradsmith._compiler.backends.c.translation import formula_of
from gradsmith._compiler.ir import Branch, Call, Graph, Node, Value, primitives

_MOST_WORK = 32  # Operations of both arms together.


@ir.stage
def selecting(graph: Graph) -> Graph:
    return ir.in_regions(graph, lambda region: ir.spliced(region, _selected))


def _is_tiny(value: Value) -> bool:
    return fits(value) and value.size <= TINY


def _work(node: Node) -> int:
    if not isinstance(node, Call) or not node.is_static or node.has_effect:
        return _MOST_WORK + 1
    if ir.subscripts(node.operator) or node.operator is primitives.DETACH:
        return 0
    if not all(map(_is_tiny, (*node.operands, *node.outputs))):
        return _MOST_WORK + 1
    if (
        ir.is_update(node) and "Index" in node.operator.types
    ):  # A fixed slice is never out of range.
        return node.operands[1].size
    formula = formula_of(node)
    if formula is None or not formula.exact:
        return _MOST_WORK + 1
    costs = [8 if "(" in line.form or "/" in line.form else 1 for line in formula.lines]
    return sum(costs) * node.outputs[0].size


def _selected(node: Node) -> Iterator[Node]:
    if (
        not isinstance(node, Branch)
        or not all(map(_is_tiny, node.outputs))
        or sum(_work(inner) for arm in node.regions for inner in arm.nodes) > _MOST_WORK
    ):
        yield node
        return
    results = []
    for arm in node.regions:
        names = dict(zip(arm.inputs, node.arguments, strict=True))
        yield from ir.copied(arm.nodes, names)
        results.append([names.get(value, value) for value in arm.outputs])
    for output, then, otherwise in zip(node.outputs, *results, strict=True):
        yield ir.call_giving(
            output, "where.self", node.arguments[0], then, otherwise, origin=node.origin
        )
