"""The tables in which `lowering` looks for a routine.

A routine takes the call, the builder, its pattern's names and its options. It adds its steps and
returns True, or else changes no value and leaves the call to the general rules.
"""

import functools
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from gradsmith._compiler import ir
from gradsmith._compiler.backends.c.builder import Builder

_Routine = TypeVar("_Routine", bound=Callable[..., bool | None])

ANY_LENGTHS = ir.Rules[bool]()
KNOWN_LENGTHS = ir.Rules[bool]()  # For calls whose shapes and strides are all plain integers.


def covers(call: ir.Call) -> bool:
    return ANY_LENGTHS.covers(call) or KNOWN_LENGTHS.covers(call)


def on(pattern: str, **options: object) -> Callable[[_Routine], _Routine]:
    """Declares a routine for lengths that may vary."""

    def declare(routine: _Routine) -> _Routine:
        ANY_LENGTHS.on(pattern)(functools.partial(routine, **options))
        return routine

    return declare


def on_floats(pattern: str, **options: object) -> Callable[[_Routine], _Routine]:
    """Declares a routine for floats of one precision, whose lengths are known and not 0."""

    def declare(routine: _Routine) -> _Routine:
        @KNOWN_LENGTHS.on(pattern)
        def rule(call: ir.Call, builder: Builder, **bound: object) -> bool | None:
            return _is_on_floats(call) and routine(call, builder, **bound, **options)

        return routine

    return declare


def _is_on_floats(call: ir.Call) -> bool:
    """Only what a kernel has kept for its backward may be empty."""
    first = call.operands[0]
    if first.dtype not in (np.float32, np.float64) or not call.outputs[0].size:
        return False
    for name, argument in zip(call.operator.names, call.arguments, strict=True):
        if isinstance(argument, ir.Value) and name != "kept" and not argument.size:
            return False
    kinds = (first.dtype, *map(np.dtype, (np.int64, np.int32, np.uint8, bool)))
    return all(value.dtype in kinds for value in (*call.operands, *call.outputs))
