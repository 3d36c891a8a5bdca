"""Algebraic identities that hold for every IEEE value, signed zeros and infinities included.

So `x * 1` and `x + -y` are here, and `x + 0`, `x * 0` and `x - x` are not. Each rule gives a value
that equals the call's result, or the calls to make in its place.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from gradsmith._compiler import ir
from gradsmith._compiler.ir import Call, Value
from gradsmith._compiler.ir.patterns import Makers
from gradsmith._compiler.passes.rules import parts
from gradsmith._compiler.passes.rules.parts import Simpler, alike, instead

RULES = ir.Rules[Value | list[Call]]()
RESHAPE = "reshape | unsqueeze | squeeze | flatten"
_REPEAT = ir.Pattern(f"expand | _spread | _slice | {RESHAPE}")


def simpler(call: Call, makers: Makers) -> Simpler:
    for rules in (RULES, parts.RULES):
        if (found := rules.apply(call, makers=makers)) is not None:
            return found
    return _without_repeats(call, makers)


def _is_real(call: Call) -> bool:
    return call.outputs[0].dtype.kind == "f"


def _number(argument: object) -> Any:
    if isinstance(argument, Value):
        return None if argument.shape else argument.constant
    return argument


@RULES.on("detach(x)", "neg(neg(x))")
def _same(call: Call, x: Value) -> Simpler:
    return x


@RULES.on(f"({RESHAPE})(({RESHAPE})(x))")
def _one_reshape(call: Call, x: Value) -> Simpler:
    is_static = call.is_static and x.is_static
    return instead(call, "reshape", x, call.outputs[0].shape) if is_static else None


@RULES.on(f"({RESHAPE} | clone | _cast | expand | _spread)(x)")
def _unchanged(call: Call, x: Value) -> Simpler:
    return x if alike(x, *call.outputs) else None


@RULES.on("(mul | div.Tensor | div.Scalar)(x, factor)", "mul(factor, x)")
def _by_one(call: Call, x: object, factor: object) -> Simpler:
    number = _number(factor)
    if number is None or number not in (1, -1) or not _is_real(call):
        return None
    if not (isinstance(x, Value) and alike(x, *call.outputs)):
        return None
    return x if number == 1 else instead(call, "neg", x)


@RULES.on("(mul | div.Tensor | div.Scalar)(neg(x), factor)")
def _sign_into_number(call: Call, x: Value, factor: object) -> Simpler:
    number = _number(factor)
    if not isinstance(number, float | np.floating) or not _is_real(call):
        return None
    opposite = ir.constant(-number) if isinstance(factor, Value) else -number
    return [call.replace(arguments=(x, opposite))]


@RULES.on(
    "(mul | div.Tensor | div.Scalar)(negated := neg(x))",
    "(mul | div.Tensor | div.Scalar)(_, negated := neg(x))",
)
def _sign_outwards(call: Call, negated: Value, x: Value) -> Simpler:
    """There a sum can absorb it."""
    if call.outputs[0].shape or not _is_real(call):
        return None
    inner, (left, right) = Value((), x.dtype), call.arguments
    arguments = (x, right) if left is negated else (left, x)
    return [Call(call.operator, arguments, (inner,), call.origin), *instead(call, "neg", inner)]


@RULES.on("add(x, zero, 1)")
def _plus_nothing(call: Call, x: Value, zero: object, sign: int = -1) -> Simpler:
    """Only the zero of this sign leaves both zeros as they are."""
    number = _number(zero)
    is_neutral = _is_real(call) and number == 0 and math.copysign(1, number) == sign
    return x if is_neutral and alike(x, *call.outputs) else None


@RULES.on("sub(x, zero, 1)")
def _less_nothing(call: Call, x: Value, zero: object) -> Simpler:
    return _plus_nothing(call, x, zero, 1)


@RULES.on("add(x, neg(y), 1)", "add(neg(y), x, 1)")
def _difference(call: Call, x: object, y: Value) -> Simpler:
    return instead(call, "sub.Tensor", x, y, 1) if _is_real(call) and type(x) is Value else None


@RULES.on("sub(x, neg(y), 1)")
def _sum(call: Call, x: Value, y: Value) -> Simpler:
    return instead(call, "add.Tensor", x, y, 1) if _is_real(call) else None


@RULES.on("pow.Scalar(x, exponent)")
def _first_power(call: Call, x: Value, exponent: object) -> Simpler:
    return x if _is_real(call) and _number(exponent) == 1 and alike(x, *call.outputs) else None


@RULES.on("where.self(condition, x, y)")
def _decided(call: Call, condition: Value, x: Value, y: Value) -> Simpler:
    holds = _number(condition)
    chosen = x if holds or x is y else None if holds is None else y
    return chosen if chosen is not None and alike(chosen, *call.outputs) else None


@RULES.on("require(size, '==', size)")
def _evident(call: Call, size: Value) -> Simpler:
    return []


@RULES.on("_let_through(incoming, mask)")
def _selection(call: Call, incoming: Value, mask: Value) -> Simpler:
    """Its last operand matters only to exact zeros, which have been followed by now."""
    return instead(call, "where.self", mask, incoming, ir.constant(incoming.dtype.type(0)))


def _without_repeats(call: Call, makers: Makers) -> Simpler:
    """A pointwise call broadcasts a single element by itself, if another operand has the shape."""
    if "pointwise" not in call.operator.kind or len(call.outputs) != 1:
        return None
    shape = call.outputs[0].shape
    for value in call.operands if shape and call.operator.built_in else ():
        if _REPEAT.fits(makers.get(value)) and not (single := makers[value].operands[0]).shape:
            if any(other.shape == shape and other is not value for other in call.operands):
                return [ir.substituted(call, {value: single})]
    return None
