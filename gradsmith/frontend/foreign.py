"""Calls into code that can be neither rewritten nor looked up."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from gradsmith.frontend import nests
from gradsmith.frontend.origins import name_of
from gradsmith.frontend.registry import Arguments, Callee, Keywords, Thunk
from gradsmith.numpy._array import is_scalar, ndarray
from gradsmith.numpy._values import NotDifferentiable, values_of

Opaque = Callable[[Any, Arguments, Keywords], Thunk]


def _type_of(value: object) -> str:
    """What a schema would call it."""
    if type(value) in (bool, int, str):
        return type(value).__name__
    is_numeric = isinstance(value, ndarray | np.ndarray | np.generic | float | complex)
    return "Tensor" if is_numeric or nests.carries([value]) else "Object"


def refusal(function: Callee, arguments: Arguments, reason: str | None) -> NotDifferentiable:
    name = name_of(function)
    if reason is not None:
        return NotDifferentiable(f"cannot differentiate through {name}: {reason}")
    kinds = [*map(_type_of, arguments)] or ["Tensor"]
    inputs = {f"x{at}": kind for at, kind in enumerate(kinds)}
    schema = ", ".join(f"{kind} {x}" for x, kind in inputs.items())
    tensors = [x for x, kind in inputs.items() if kind == "Tensor"]
    formulas = "".join(f"\n        {x}: grad * ...  # The derivative by {x}." for x in tensors)
    module, _, short = name.rpartition(".")
    return NotDifferentiable(
        f"cannot differentiate through {name}: it is compiled code, and no table has an entry for "
        f"it. Write one, generate it with `gradsmith ops.yaml --out myops`, and import myops:\n"
        f'    imports: ["import {module or "MODULE"}"]\n'
        f"    foreign:\n"
        f"      - name: {short}({schema}) -> Tensor\n"
        f"        replaces: {name}\n"
        f"        forward: {name}({', '.join(inputs)}){formulas}\n"
        "  To use the value alone, as a constant, pass gradsmith.numpy.stop_gradient(x)."
    )


def with_plain_arrays(
    opaque: Opaque, function: Callee, arguments: Arguments, keywords: Keywords, reason: str | None
) -> Thunk:
    """The call on plain copies, with what it writes to them passed on. No derivative may go in."""
    if nests.carries((arguments, keywords)):
        raise refusal(function, arguments, reason)
    purpose = f"a call of {name_of(function)}"
    copies: dict[int, tuple[Any, Any]] = {}

    def copied(leaf: object) -> Any:
        if not isinstance(leaf, ndarray):
            return leaf
        if id(leaf) not in copies:
            copies[id(leaf)] = leaf, nests.current_values(leaf, purpose)
        return copies[id(leaf)][1]

    thunk = opaque(function, *nests.mapped(nests.all_seen((arguments, keywords)), copied))

    def call() -> Any:
        result = thunk()
        for array, copy in copies.values():
            if isinstance(copy, np.ndarray) and not is_scalar(array):
                if copy.tobytes() != values_of(array._tensor, purpose).tobytes():
                    array[...] = copy
                if result is copy:
                    result = array
                elif isinstance(result, np.ndarray) and np.may_share_memory(result, copy):
                    result.flags.writeable = False  # A write to what passes for a view is lost.
        return result

    return call if copies else thunk


def watching_callbacks(
    function: Callee, given: object, reason: str, callback: Callable[[Any], Any]
) -> Any:
    """Arguments whose functions may not hand back a derivative, which a search would drop."""

    def watched(leaf: object) -> Any:
        if not callable(leaf) or isinstance(leaf, type | np.ufunc | types.BuiltinFunctionType):
            return leaf
        if not isinstance(leaf, types.FunctionType | types.MethodType | functools.partial):
            if not nests.carries([leaf], objects=3):
                return leaf
        inner = callback(leaf)

        @functools.wraps(leaf)
        def call(*arguments: object, **keywords: object) -> Any:
            result = inner(*arguments, **keywords)
            if nests.carries([result]):
                raise refusal(function, (), reason)
            return nests.current_values(result, f"a callback of {name_of(function)}")

        return call

    return nests.mapped(given, watched)
