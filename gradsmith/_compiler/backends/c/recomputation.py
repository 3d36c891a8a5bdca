"""Has the backward compute a value again, where that costs less than a trip through memory."""

import dataclasses

from gradsmith._compiler import ir
from gradsmith._compiler.backends.c.translation import formula_of
from gradsmith._compiler.ir import Call, Graph, Node, Program, Value

_LARGE = 1 << 14  # Elements. Smaller values wait in the cache.
_SMALLER = 4
_MOST_LINES = 48  # Of C for one value, counted as if it shared nothing with others.


@ir.stage
def recomputing(program: Program) -> Program:
    """Only exact formulas are repeated, so the backward sees the very bits that the forward saw."""
    forward, backward = program.forward, program.backward
    sizes = (value.size for node in forward.nodes if node.is_static for value in node.outputs)
    if backward is None or max(sizes, default=0) < _LARGE:
        return program
    wanted = set(ir.free_values(backward))
    # What a routine or NumPy reads has to be in memory anyway.
    stored = {v for node in backward.nodes if not _is_elementwise(node) for v in node.operands}
    stored.update(forward.outputs, backward.outputs)
    costs = dict.fromkeys(forward.inputs, 0)  # Of the values that the backward can have.
    makers: dict[Value, Node] = {}
    for node in forward.nodes:
        cost = _cost(node, costs)
        for value in node.outputs:
            if cost <= _MOST_LINES and value not in stored and value.size >= _LARGE:
                costs[value], makers[value] = cost, node
            elif value in wanted or not value.is_static or value.size < _LARGE:
                costs[value] = 0
    return Program(forward, _with_copies(backward, makers))


def _is_elementwise(node: Node) -> bool:
    return isinstance(node, Call) and formula_of(node) is not None


def _cost(node: Node, costs: dict[Value, int]) -> int:
    never = _MOST_LINES + 1
    if not isinstance(node, Call) or not node.is_static or len(node.outputs) != 1:
        return never
    if ir.subscripts(node.operator):
        # It costs nothing. But a slice of what is computed again would need that in memory.
        return 0 if costs.get(node.operands[0]) == 0 else never
    formula = formula_of(node)
    if formula is None or not formula.exact:
        return never
    # An operand that is broadcast is worth keeping in the result's place.
    size = node.outputs[0].size
    operands = {v for v in node.operands if v.constant is None and _SMALLER * v.size > size}
    return len(formula.lines) + sum(costs.get(value, never) for value in operands)


def _with_copies(backward: Graph, makers: dict[Value, Node]) -> Graph:
    copies: dict[Value, Value] = {}
    nodes: list[Node] = []

    def add(node: Node) -> None:
        for value in node.operands:
            if value in makers and value not in copies:
                copies[value] = Value(value.shape, value.dtype)
                add(makers[value].replace(outputs=(copies[value],)))
        nodes.append(ir.substituted(node, copies))

    for node in backward.nodes:
        add(node)
    return dataclasses.replace(backward, nodes=tuple(nodes))
