"""The few operators that graphs need and the table has no use for."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

from runtime.operators import registry
from runtime.operators.operator import Operator

ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": operator.pow,
    "min": min,
    "max": max,
}
COMPARISONS: dict[str, Callable[[Any, Any], object]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
# What an operator raises for values that it cannot take.
VALUE_ERRORS = (ArithmeticError, LookupError, RuntimeError, ValueError)


class SizeChanged(ValueError):
    """A size that depends on values is not as the trace assumed."""


def _require(left: object, relation: str, right: object) -> None:
    if not COMPARISONS[relation](left, right):
        raise SizeChanged(f"the trace assumed that {left} {relation} {right}")


def _check(holds: object, error: str, message: str) -> None:
    if not holds:
        raise ValueError(message)


BY_NAME: dict[str, Operator] = {}


def _operator(schema: str, forward: Callable[..., object] | None = None, **facts: Any) -> Operator:
    made = Operator(schema, None, forward=forward, **facts)
    return BY_NAME.setdefault(made.name, made)


# The same values, with no gradient. Only derivation reads it, and simplification removes it.
# With True for a second argument they have no tangent either, as after the user's `detach()`.
DETACH = _operator("detach(Tensor self)", lambda value, *_: value)
EXTENT = _operator("extent(Tensor self, int axis)", lambda value, axis: value.shape[axis])
COMPUTE = _operator(
    "compute(int left, str sign, int right)", lambda a, sign, b: ARITHMETIC[sign](a, b)
)
# An integer with no axes as a Size, which may stand in a key or a shape.
NUMBER = _operator("number(Tensor self)", int)
REQUIRE = _operator("require(int left, str relation, int right)", _require)
REQUIRE_SHAPE = _operator(
    "require_shape(Tensor self, int[] shape)", lambda x, shape: _require(x.shape, "==", shape)
)
# A condition of the user's. Where it fails, the function is run eagerly, and raises its own error.
CHECK = _operator("check(Tensor holds, str error, str message)", _check)
# In an export: return these, unless one of them after the first has a NaN.
FINISH = _operator("finish(Tensor[] results)")
# `self` with `value` added to a part: the sum of a gradient and that of a slice or an index.
ADD_TO_SLICE, ADD_AT = (
    _operator(schema, kind=["linear"], dtype=["self"])
    for schema in (
        "add_to_slice(Tensor self, Index key, Tensor value)",
        "add_at(Tensor self, Tensor?[] indices, Tensor value)",
    )
)
# A tape is an immutable linked list of records, with no axes and the dtype `object`. A record may
# hold any values. The Sizes in their shapes come before them, in the same record.
TAPE = _operator("tape()", lambda: None)
PUSH = _operator("push(Tensor tape, Tensor[] values)", lambda tape, values: (tape, *values))
# It gives the rest of the tape, and then the values of the last record.
POP = _operator("pop(Tensor tape)", lambda tape: tape, returns=tuple)


@functools.lru_cache(maxsize=1024)
def built_in(name: str) -> Operator:
    """The operator with this name and overload, such as `mul.Scalar`."""
    overloads = registry.built_in().operators(name.partition(".")[0])
    return next(operator for operator in overloads if operator.built_in == name)
