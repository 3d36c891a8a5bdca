"""Takes a sum before the negation or the product whose elements it adds, so that those are fewer.

The gradient of anything that was broadcast is such a sum.
"""

from __future__ import annotations

from collections.abc import Iterator

from gradsmith._compiler import ir
from gradsmith._compiler.ir import Call, Value

_LARGE = 1 << 12  # Elements.
_RULES = ir.Rules[list[Call]]()


@ir.stage
def summed_early(program: ir.Program) -> ir.Program:
    """Only the backward changes, so the value has the user's own order of operations."""
    backward = program.backward and ir.throughout(program.backward, _early)
    return ir.Program(program.forward, backward)


def _early(graph: ir.Graph) -> ir.Graph:
    makers = {value: node for node in graph.nodes for value in node.outputs}

    def changed(node: ir.Node) -> Iterator[ir.Node]:
        found = None
        if isinstance(node, Call) and _RULES.covers(node) and node.is_static:
            terms = node.operands[0]
            if terms.size >= _LARGE and terms.dtype.kind == "f":
                found = _RULES.apply(node, makers=makers)
        yield from [node] if found is None else [*changed(found[0]), found[1]]

    result = ir.spliced(graph, changed)
    return graph if result.nodes == graph.nodes else ir.without_dead_code(result)


def _pair(call: Call, terms: Value, name: str, *others: object) -> list[Call]:
    total = ir.call("sum", terms, *call.arguments[1:], origin=call.origin)
    return [
        total,
        Call(ir.primitives.built_in(name), (*total.outputs, *others), call.outputs, call.origin),
    ]


@_RULES.on("sum(neg(x), _, _, None)")
def _of_negated(call: Call, x: Value) -> list[Call]:
    return _pair(call, x, "rsub.Scalar", 0, 1)


@_RULES.on("sum(matmul(rows, matrix), dim, _, None)")
def _of_rows(call: Call, rows: Value, matrix: Value, dim: tuple[int, ...]) -> list[Call] | None:
    is_plain = rows.is_static and len(rows.shape) == len(matrix.shape) == 2 and dim in ((0,), [0])
    is_cheaper = is_plain and rows.size <= 2 * call.operands[0].size
    return _pair(call, rows, "matmul", matrix) if is_cheaper else None
