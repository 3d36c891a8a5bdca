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


BY_NAME: dict[str, Operator] = {}


def _check(holds: object, error: str, message: str) -> None:
    if not holds:
        raise ValueError(message)


def _operator(name: str, forward: Callable[..., object] | None, **arguments: str) -> Operator:
    listed = ", ".join(f"{kind} {argument}" for argument, kind in arguments.items())
    BY_NAME[name] = Operator(f"{name}({listed})", None, arguments, forward=forward)
    return BY_NAME[name]


# The same values, with no gradient. Only derivation reads it, and simplification removes it.
# With True for a second argument they have no tangent either, as after the user's `detach()`.
DETACH = _operator("detach", lambda value, *_: value, self="Tensor")
EXTENT = _operator("extent", lambda value, axis: value.shape[axis], self="Tensor", axis="int")
COMPUTE = _operator(
    "compute", lambda a, sign, b: ARITHMETIC[sign](a, b), left="int", sign="str", right="int"
)
# An integer with no axes as a Size, which may stand in a key or a shape.
NUMBER = _operator("number", int, self="Tensor")
REQUIRE = _operator("require", _require, left="int", relation="str", right="int")
REQUIRE_SHAPE = _operator(
    "require_shape",
    lambda value, shape: _require(value.shape, "==", shape),
    self="Tensor",
    shape="int[]",
)
# A condition of the user's. Where it fails, the function is run eagerly, and raises its own error.
CHECK = _operator("check", _check, holds="Tensor", error="str", message="str")
# In an export: return these, unless one of them after the first has a NaN.
FINISH = _operator("finish", None, results="Tensor[]")
# `self` with `value` added to a part: the sum of a gradient and that of a slice or an index.
ADD_TO_SLICE = _operator("add_to_slice", None, self="Tensor", key="Index", value="Tensor")
ADD_AT = _operator("add_at", None, self="Tensor", indices="Tensor?[]", value="Tensor")
for _adding in (ADD_TO_SLICE, ADD_AT):
    _adding.kind, _adding.dtype = frozenset(["linear"]), ("self",)
# A tape is an immutable linked list of records, with no axes and the dtype `object`. A record may
# hold any values. The Sizes in their shapes come before them, in the same record.
TAPE = _operator("tape", lambda: None)
PUSH = _operator("push", lambda tape, values: (tape, *values), tape="Tensor", values="Tensor[]")
POP = _operator("pop", lambda tape: tape, tape="Tensor")  # The rest, and then the last record.
POP.returns = tuple


@functools.lru_cache(maxsize=1024)
def label(operator: Operator) -> str:
    """A built-in operator's name with its overload, as in `mul.Scalar`, and "" for any other."""
    function = operator.function
    built_in = function is not None and function.__module__.startswith(f"{registry.BUILT_IN}.")
    return operator.schema.partition("(")[0] if built_in else ""


@functools.lru_cache(maxsize=1024)
def built_in(name: str) -> Operator:
    """The operator that has this label."""
    overloads = registry.built_in().operators(name.partition(".")[0])
    return next(operator for operator in overloads if label(operator) == name)
