"""Sizes, ranges and checks. Integer arithmetic is kept as a polynomial, and costs no step."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gradsmith._compiler import ir
from gradsmith._compiler.backends.c import sizes
from gradsmith._compiler.backends.c.builder import Builder
from gradsmith._compiler.backends.c.elements import binary
from gradsmith._compiler.backends.c.sizes import Int
from gradsmith._compiler.backends.c.steps import INTEGER, INTEGERS, View, integer
from gradsmith._compiler.ir import Call, Size, Value
from gradsmith._compiler.ir.primitives import ARITHMETIC

RULES = ir.Rules[bool]()

_BAD_VALUE = "gs_fail(GS_BAD_VALUE)"
_LONGEST = 400  # Characters of a polynomial. A longer one gets a variable.
_WHOLE: dict[str, Callable[[Int, Int], Int]] = {
    **{sign: ARITHMETIC[sign] for sign in "+-*"},
    "//": sizes.quotient,
    "%": sizes.remainder,
    "min": sizes.smaller,
    "max": sizes.larger,
}
_REAL = {
    **{sign: f"(double){{0}} {sign} {{1}}" for sign in "+-*/"},
    "min": "{1} < {0} ? {1} : {0}",
    "max": "{1} > {0} ? {1} : {0}",
}


def _is_whole(*numbers: object) -> bool:
    return all(
        x.dtype == INTEGER and not x.shape if isinstance(x, Value) else isinstance(x, int)
        for x in numbers
    )


def _view(builder: Builder, number: Any) -> View:
    return builder.view(number) if isinstance(number, Value) else builder.constant(number)


def _fits(number: Int) -> bool:
    return -sizes.WIDEST - 1 <= sizes.least(number) and sizes.most(number) <= sizes.WIDEST


def _equals(builder: Builder, call: Call, number: Int) -> bool:
    result = call.outputs[0]
    if len(str(number)) > _LONGEST:
        number = builder.variable(integer(number), sizes.least(number), sizes.most(number))
    if result in builder.views:  # A shape has defined it.
        builder.require(builder.number(result), "==", number)
    else:
        builder.views[result] = integer(number)
    return True


@RULES.on("number(x)")
def _number(call: Call, builder: Builder, x: Value) -> bool:
    return _equals(builder, call, builder.number(x))


@RULES.on("extent(x, axis)")
def _extent(call: Call, builder: Builder, x: Value, axis: int) -> bool:
    return _equals(builder, call, builder.view(x).shape[axis])


@RULES.on("compute(a, sign, b)")
def _compute(call: Call, builder: Builder, a: Any, sign: str, b: Any) -> bool | None:
    result = call.outputs[0]
    is_whole = _is_whole(a, b, result)
    if sign == "**" and is_whole and b == 2:
        sign, b = "*", a
    if sign not in (_WHOLE if is_whole else _REAL) or (not is_whole and result.dtype != float):
        return None
    if sign in ("/", "//", "%") and not (
        _is_whole(b) and sizes.follows(builder.number(b), "!=", 0)
    ):
        builder.check("{0} != 0", [_view(builder, b)], _BAD_VALUE)
        if b == 0:
            return None
    if not is_whole:
        terms = [_view(builder, a), _view(builder, b)]
        builder.map(binary(_REAL[sign], result.dtype), terms, builder.results(call))
        return True
    left, right = builder.number(a), builder.number(b)
    number = _WHOLE[sign](left, right)
    if sign in ("+", "-", "*") and not _fits(number):  # Python's integers do not wrap.
        name = {"+": "add", "-": "sub", "*": "mul"}[sign]
        overflows = f"__builtin_{name}_overflow({{0}}, {{1}}, &(int64_t){{{{0}}}})"
        builder.check(f"!{overflows}", [integer(left), integer(right)], _BAD_VALUE)
    return _equals(builder, call, number)


def _on_counters(sign: str, reflected: bool = False) -> Callable[..., bool | None]:
    def rule(call: Call, builder: Builder, a: Value, b: Any) -> bool | None:
        views = [*map(builder.view, call.operands)]
        if not _is_whole(a, b, *call.outputs) or any(
            view.buffer is not INTEGERS and view.buffer.constant is None for view in views
        ):
            return None
        number = _WHOLE[sign](*map(builder.number, (b, a) if reflected else (a, b)))
        return _equals(builder, call, number) if _fits(number) else None

    return rule


RULES.on("add(a, b, 1)")(_on_counters("+"))
RULES.on("sub(a, b, 1)")(_on_counters("-"))
RULES.on("rsub(a, b, 1)")(_on_counters("-", reflected=True))
RULES.on("mul(a, b)")(_on_counters("*"))


@RULES.on("arange.start(start, end, step)")
def _range(call: Call, builder: Builder, start: Any, end: Any, step: Any) -> bool | None:
    result = call.outputs[0]
    if not _is_whole(start, end, step) or (call.is_static and result.dtype != INTEGER):
        return None
    first, last, stride = map(builder.number, (start, end, step))
    if isinstance(stride, int):
        length = sizes.steps_between(first, last, stride)
    else:
        builder.require(stride, "!=", 0, _BAD_VALUE)
        length = sizes.larger(-sizes.quotient(first - last, stride), 0)
    view = View(INTEGERS, first, (length,), (stride,))
    builder.views[result] = view if result.dtype == INTEGER else builder.copy(view, result.dtype)
    return True


@RULES.on("full(_, value)")
def _full(call: Call, builder: Builder, value: Any) -> bool | None:
    result = call.outputs[0]
    if not isinstance(value, Size):
        element = builder.constant(call.operator.forward((), value, result.dtype))
    elif value.dtype == result.dtype:
        element = builder.view(value)
    elif result.dtype.kind == "f":
        element = builder.copy(builder.view(value), result.dtype)
    else:
        return None
    builder.views[result] = element.broadcast(builder.shape(result))
    return True


@RULES.on("require(a, relation, b)")
def _require(call: Call, builder: Builder, a: Any, relation: str, b: Any) -> bool:
    if _is_whole(a, b):
        builder.require(builder.number(a), relation, builder.number(b))
    else:
        terms = [_view(builder, a), _view(builder, b)]
        builder.check(f"{{0}} {relation} {{1}}", terms, "gs_fail(GS_BAD_SIZE)")
    return True


@RULES.on("require_shape(x, shape)")
def _require_shape(call: Call, builder: Builder, x: Value, shape: Any) -> bool:
    for actual, wanted in zip(builder.view(x).shape, shape, strict=True):
        builder.require(actual, "==", builder.number(wanted))
    return True


@RULES.on("check(holds)")
def _check(call: Call, builder: Builder, holds: Value) -> bool | None:
    view = builder.view(holds).squeezed()
    if view.shape or view.dtype != np.bool_:
        return None
    builder.check("{0}", [view], _BAD_VALUE)
    return True
