"""Pieces of Python source, and the way that NumPy code spells operators and constants."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gradsmith._compiler import ir

LOOSE, COMPARISON, BITWISE, SUM, PRODUCT, SIGN, TIGHT, ATOM = range(8)
INFIX = {
    "add": ("+", SUM),
    "subtract": ("-", SUM),
    "multiply": ("*", PRODUCT),
    "divide": ("/", PRODUCT),
    "bitwise_and": ("&", BITWISE),
    "bitwise_or": ("|", BITWISE),
    "less": ("<", COMPARISON),
    "less_equal": ("<=", COMPARISON),
    "greater": (">", COMPARISON),
    "greater_equal": (">=", COMPARISON),
    "equal": ("==", COMPARISON),
    "not_equal": ("!=", COMPARISON),
}
# The ufuncs that have a faster form for Python floats, besides the operators.
ON_FLOATS = {
    "absolute": "abs",
    "tanh": "math.tanh",
    "arctan": "math.atan",
    **{name: f"kernels.floats.{name}" for name in ("divide", "exp", "log", "sqrt", "sin", "cos")},
}
# The calls that are written as `x[key]`, and as an assignment to it.
SUBSCRIPT = ir.Pattern("_slice")
STORE = ir.Pattern("_slice_put | index_put | add_to_slice | add_at")
_STEPS = 100  # A guess, for a loop that does not say.


class Text(NamedTuple):
    """An expression, and how tightly it binds."""

    code: str
    rank: int = TIGHT

    def at(self, rank: int) -> str:
        return self.code if self.rank >= rank else f"({self.code})"

    def __format__(self, spec: str) -> str:
        return self.at(TIGHT) if spec else self.code


def infix(left: Text, sign: str, rank: int, right: Text) -> Text:
    """Floating-point sums and products do not associate, so the right side keeps its brackets."""
    return Text(f"{left.at(max(rank, SUM))} {sign} {right.at(rank + 1)}", rank)


def called(function: str, *arguments: object) -> Text:
    return Text(f"{function}({', '.join(map(format, arguments))})")


def number(value: complex) -> Text:
    """A Python number, exactly."""
    if isinstance(value, complex):
        return called("complex", number(value.real), number(value.imag))
    code = repr(value)
    if isinstance(value, float) and not math.isfinite(value):
        code = code.replace("inf", "np.inf").replace("nan", "np.nan")
    return Text(code, SIGN if code[0] == "-" else ATOM)


def dtype_name(dtype: np.dtype[Any]) -> str:
    return "np.bool_" if dtype.kind == "b" else f"np.{dtype.name}"


def literal(argument: object, other: Callable[[Any], Text]) -> Text:
    """An argument of a call. `other` spells values, and whatever else has no literal."""
    kind = type(argument)
    if isinstance(argument, int | float | complex) and kind in (bool, int, float, complex):
        return number(argument)
    if argument is None or kind is str:
        return Text(repr(argument), ATOM)
    if argument is ...:
        return Text("...", ATOM)
    if isinstance(argument, slice):
        parts = argument.start, argument.stop, argument.step
        return called("slice", *(literal(part, other) for part in parts))
    if isinstance(argument, list | tuple):
        items = ", ".join([literal(item, other).code for item in argument])
        return Text(f"[{items}]" if kind is list else f"({items}{',' * (len(argument) == 1)})")
    if isinstance(argument, np.integer):
        return number(int(argument))
    return other(argument)


def subscript(key: Sequence[object], other: Callable[[Any], Text]) -> str:
    """What goes between the brackets. With no Ellipsis last, one element is a scalar and a copy."""
    items = list(key)
    while items and (
        items[-1] is ... or (len(items) > 1 and ... not in items and items[-1] == slice(None))
    ):
        items.pop()

    def item(part: object) -> str:
        if type(part) is not slice:
            return literal(part, other).code
        bounds = [part.start, part.stop, *([] if part.step is None else [part.step])]
        return ":".join("" if bound is None else literal(bound, other).code for bound in bounds)

    return ", ".join(map(item, items)) or "..."


def is_double(value: ir.Value) -> bool:
    return not value.shape and value.dtype.char == "d" and type(value) is ir.Value


def scalar_work(nodes: Sequence[ir.Node]) -> int:
    """How many calls would be faster on Python floats, less how many would need a conversion."""
    total = 0
    for node in nodes:
        if isinstance(node, ir.Nested):
            steps = node.length or (_STEPS if isinstance(node, ir.Loop) else 1)
            total += steps * sum(scalar_work(region.nodes) for region in node.regions)
        elif all(map(is_double, node.operands)) and "pointwise" in node.operator.kind:
            total += 2
        elif any(map(is_double, node.outputs)):
            total -= 1
    return total
