"""Algebraic identities that hold for every IEEE value, signed zeros and infinities included.

So `x * 1` and `x + -y` are here, and `x + 0`, `x * 0` and `x - x` are not.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

from gradsmith._compiler import ir
from gradsmith._compiler.ir import primitives
from gradsmith._compiler.ir.primitives import built_in, label

Makers = Mapping[ir.Value, ir.Call]
Simpler = ir.Value | list[ir.Call] | None

_RESHAPES = ("reshape", "unsqueeze", "squeeze", "flatten")
_REPEATS = ("expand", "_spread")


def simpler(node: ir.Call, makers: Makers) -> Simpler:
    """A value that equals the call's result, or calls to make in its place, or None."""
    if node.operator is primitives.DETACH:
        return node.operands[0]
    rule = _RULES.get(label(node.operator))
    found = rule(node, makers) if rule else None
    if found is None and "pointwise" in node.operator.kind and len(node.outputs) == 1:
        if node.outputs[0].shape and label(node.operator):
            return _without_repeats(node, makers)
    return found


def _call(name: str, node: ir.Call, *arguments: Any) -> list[ir.Call]:
    return [ir.Call(built_in(name), arguments, node.outputs, node.origin)]


def _alike(value: ir.Value, node: ir.Call) -> bool:
    return value.shape == node.outputs[0].shape and value.dtype == node.outputs[0].dtype


def _made_by(value: Any, makers: Makers, *names: str) -> ir.Call | None:
    maker = makers.get(value)
    return maker if maker is not None and label(maker.operator) in names else None


def _number(argument: Any) -> Any:
    if isinstance(argument, ir.Value):
        return None if argument.shape else argument.constant
    return argument


def _unchanged(node: ir.Call, makers: Makers) -> Simpler:
    return node.operands[0] if _alike(node.operands[0], node) else None


def _reshape(node: ir.Call, makers: Makers) -> Simpler:
    maker = _made_by(node.operands[0], makers, *_RESHAPES)
    if maker is not None and node.is_static and maker.is_static:
        return _call("reshape", node, maker.operands[0], node.outputs[0].shape)
    return _unchanged(node, makers)


def _slice(node: ir.Call, makers: Makers) -> Simpler:
    value, key = node.arguments
    if all(item is ... or item == slice(None) for item in key):
        return value
    maker = _made_by(value, makers, "stack")
    if maker is not None and maker.arguments[1] == 0 and key[1:] in ((), (...,)):
        if type(key[0]) is int:
            return maker.arguments[0][key[0]]
    return None


def _negative(node: ir.Call, makers: Makers) -> Simpler:
    maker = _made_by(node.operands[0], makers, "neg")
    return None if maker is None else maker.operands[0]


def _product(node: ir.Call, makers: Makers) -> Simpler:
    """Signs move outwards, where a sum can absorb them."""
    if node.outputs[0].dtype.kind != "f":
        return None
    left, right = node.arguments
    pairs = [(left, right), (right, left)] if node.operator.name == "mul" else [(left, right)]
    for value, factor in pairs:
        number = _number(factor)
        if number is not None and number in (1, -1) and isinstance(value, ir.Value):
            if _alike(value, node):
                return value if number == 1 else _call("neg", node, value)
    for at, value in enumerate(node.arguments):
        maker = _made_by(value, makers, "neg")
        if maker is not None and value.shape == node.outputs[0].shape:
            inner = ir.Value(value.shape, value.dtype)
            arguments = (left, maker.operands[0]) if at else (maker.operands[0], right)
            first = ir.Call(node.operator, arguments, (inner,), node.origin)
            return [first, *_call("neg", node, inner)] if not value.shape else None
    return None


def _sum(node: ir.Call, makers: Makers) -> Simpler:
    left, right, alpha = node.arguments
    if type(alpha) is not int or alpha != 1 or node.outputs[0].dtype.kind != "f":
        return None
    adds, number = node.operator.name == "add", _number(right)
    if number == 0 and math.copysign(1, number) == (-1 if adds else 1) and _alike(left, node):
        return left
    if maker := _made_by(right, makers, "neg"):
        return _call("sub.Tensor" if adds else "add.Tensor", node, left, maker.operands[0], 1)
    if adds and type(right) is ir.Value and (maker := _made_by(left, makers, "neg")):
        return _call("sub.Tensor", node, right, maker.operands[0], 1)
    return None


def _power(node: ir.Call, makers: Makers) -> Simpler:
    is_real = node.outputs[0].dtype.kind == "f"
    return _unchanged(node, makers) if is_real and _number(node.arguments[1]) == 1 else None


def _selection(node: ir.Call, makers: Makers) -> Simpler:
    """Its last operand matters only to exact zeros, which have been followed by now."""
    incoming, mask, _ = node.arguments
    return _call("where.self", node, mask, incoming, ir.constant(incoming.dtype.type(0)))


def _without_repeats(node: ir.Call, makers: Makers) -> Simpler:
    """A pointwise call broadcasts a single element by itself, if another operand has the shape."""
    shape = node.outputs[0].shape
    for value in node.operands:
        maker = _made_by(value, makers, *_REPEATS)
        if maker is not None and not maker.operands[0].shape:
            if any(other.shape == shape and other is not value for other in node.operands):
                return [ir.substituted(node, {value: maker.operands[0]})]
    return None


_RULES: dict[str, Callable[[ir.Call, Makers], Simpler]] = {
    **dict.fromkeys(("clone", "_cast", *_REPEATS), _unchanged),
    **dict.fromkeys(_RESHAPES, _reshape),
    **dict.fromkeys(("mul.Tensor", "mul.Scalar", "div.Tensor", "div.Scalar"), _product),
    **dict.fromkeys(("add.Tensor", "add.Scalar", "sub.Tensor", "sub.Scalar"), _sum),
    "_let_through": _selection,
    "_slice": _slice,
    "neg": _negative,
    "pow.Scalar": _power,
}
