"""Integers, ranges and checks. Arithmetic on sizes is kept as a polynomial, and costs no step."""

from collections.abc import Callable

import numpy as np

from gradsmith._compiler.backends.c import sizes
from gradsmith._compiler.backends.c.builder import Builder, fits
from gradsmith._compiler.backends.c.elements import C_TYPES, binary
from gradsmith._compiler.backends.c.routines.rules import on
from gradsmith._compiler.backends.c.sizes import Int
from gradsmith._compiler.backends.c.steps import INTEGER, INTEGERS, View, integer
from gradsmith._compiler.ir import Call, Size, Value
from gradsmith._compiler.ir.primitives import ARITHMETIC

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


def _view(builder: Builder, number: Value | float) -> View:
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


@on("number(x)")
def _number(call: Call, builder: Builder, x: Value) -> bool:
    return _equals(builder, call, builder.number(x))


@on("extent(x, axis)")
def _extent(call: Call, builder: Builder, x: Value, axis: int) -> bool:
    return _equals(builder, call, builder.view(x).shape[axis])


@on("compute(a, sign, b)")
def _compute(
    call: Call, builder: Builder, a: Value | float, sign: str, b: Value | float
) -> bool | None:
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


@on("add(a, b, 1)", sign="+")
@on("sub(a, b, 1)", sign="-")
@on("rsub.Scalar(b, a, 1)", sign="-")
@on("mul(a, b)", sign="*")
def _on_counters(
    call: Call, builder: Builder, a: Value | int, sign: str, b: Value | int
) -> bool | None:
    views = [*map(builder.view, call.operands)]
    if not _is_whole(a, b, *call.outputs) or any(
        view.buffer is not INTEGERS and view.buffer.constant is None for view in views
    ):
        return None
    number = _WHOLE[sign](builder.number(a), builder.number(b))
    return _equals(builder, call, number) if _fits(number) else None


@on("floor_divide(a, b)", function="gs_quotient", divides=True)
@on("remainder(a, b)", function="gs_remainder", divides=True)
@on("pow(a, b)", function="integer_power", divides=False)
def _on_integers(
    call: Call, builder: Builder, a: Value | int, b: Value | int, function: str, divides: bool
) -> bool:
    """Their kernels look at the values before they compute, and so cannot be translated."""
    dtype, values = call.outputs[0].dtype, (*call.operands, *call.outputs)
    if dtype.kind != "i" or not all(fits(value) and value.dtype == dtype for value in values):
        return False
    first, second = (
        builder.view(x) if isinstance(x, Value) else builder.constant(np.array(x, dtype))
        for x in (a, b)
    )
    known = second.buffer.constant
    if divides and (known is None or not known.all()):
        given, second = builder.dense(second), builder.new(second.shape, dtype)
        builder.routine("divisor", [given], [second], count=second.size)
    formula = binary(f"({C_TYPES[dtype]}){function}({{0}}, {{1}})", dtype)
    builder.map(formula, [first, second], builder.results(call))
    return True


@on("arange.start(start, end, step)")
def _range(
    call: Call, builder: Builder, start: Value | int, end: Value | int, step: Value | int
) -> bool | None:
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


@on("full(_, value)")
def _full(call: Call, builder: Builder, value: Value | complex) -> bool | None:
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


@on("require(a, relation, b)")
def _require(
    call: Call, builder: Builder, a: Value | float, relation: str, b: Value | float
) -> bool:
    if _is_whole(a, b):
        builder.require(builder.number(a), relation, builder.number(b))
    else:
        terms = [_view(builder, a), _view(builder, b)]
        builder.check(f"{{0}} {relation} {{1}}", terms, "gs_fail(GS_BAD_SIZE)")
    return True


@on("require_shape(x, shape)")
def _require_shape(call: Call, builder: Builder, x: Value, shape: tuple[Value | int, ...]) -> bool:
    for actual, wanted in zip(builder.view(x).shape, shape, strict=True):
        builder.require(actual, "==", builder.number(wanted))
    return True


@on("check(holds)")
def _check(call: Call, builder: Builder, holds: Value) -> bool | None:
    view = builder.view(holds).squeezed()
    if view.shape or view.dtype != np.bool_:
        return None
    builder.check("{0}", [view], _BAD_VALUE)
    return True
