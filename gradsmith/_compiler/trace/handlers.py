"""Keeps a call that the function may make only to see whether it fails, as `try: cholesky(m)` does.

Where it fails, the compiled code does too, and the function is run eagerly to reach its handler.
"""

from __future__ import annotations

from gradsmith._compiler import ir
from gradsmith._compiler.ir import primitives


def keeping(call: ir.Node) -> list[ir.Node]:
    """A check of the call's result that always holds, so that no pass can drop the call."""
    if not (isinstance(call, ir.Call) and _may_fail(call)):
        return []
    calls = ir.Builder(origin=call.origin)
    holds = calls.made("ne.Scalar", calls.made("count_nonzero", call.outputs[0], None), -1)
    check = ir.Call(primitives.CHECK, (holds, "RuntimeError", "never"), (), call.origin)
    return [*calls.nodes, check]


def _may_fail(call: ir.Call) -> bool:
    """Arithmetic on floats gives NaN or infinity instead, unless a length is not what it needs."""
    operator = call.operator
    if not call.outputs or operator.function is None:
        return False
    is_arithmetic = (operator.kind or operator.factors) and call.is_static and not operator.is_users
    return not (is_arithmetic and all(value.dtype.kind in "fcb" for value in call.operands))
