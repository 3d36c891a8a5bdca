"""Takes a sum before the negation or the product whose elements it adds, so that those are fewer.

The gradient of anything that was broadcast is such a sum.
"""

from __future__ import annotations

import functools

from gradsmith._compiler import ir
from gradsmith._compiler.ir import Call, Value
from gradsmith._compiler.passes.rules.parts import Simpler, instead

_LARGE = 1 << 12  # Elements.
_RULES = ir.Rules[Value | list[Call]]()


@ir.stage
def summed_early(program: ir.Program) -> ir.Program:
    """Only the backward changes, so the value has the user's own order of operations."""
    early = functools.partial(ir.rewritten, _RULES)
    return ir.Program(program.forward, program.backward and ir.throughout(program.backward, early))


def _pair(call: Call, terms: Value, name: str, *others: object) -> Simpler:
    """The sum of these terms, and then a call of it, if there are enough for that to pay."""
    summed = call.operands[0]
    if not call.is_static or summed.size < _LARGE or summed.dtype.kind != "f":
        return None
    total = ir.call("sum", terms, *call.arguments[1:], origin=call.origin)
    return [total, *instead(call, name, *total.outputs, *others)]


@_RULES.on("sum(neg(x), _, _, None)")
def _of_negated(call: Call, _: ir.Rewriting, x: Value) -> Simpler:
    return _pair(call, x, "rsub.Scalar", 0, 1)


@_RULES.on("sum(product := matmul(rows, matrix), [0], _, None)")
def _of_rows(call: Call, _: ir.Rewriting, product: Value, rows: Value, matrix: Value) -> Simpler:
    is_plain = rows.is_static and product.is_static and len(rows.shape) == len(matrix.shape) == 2
    is_cheaper = is_plain and rows.size <= 2 * product.size
    return _pair(call, rows, "matmul", matrix) if is_cheaper else None
