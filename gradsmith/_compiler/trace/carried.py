"""A Python number that is a value of the graph, since a loop or a branch changes it."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from gradsmith.numpy._array import ndarray, wrap
from runtime.graph.recording import mode
from runtime.tensor import Tensor

_ARITHMETIC = "add sub mul truediv floordiv mod pow lshift rshift".split()
_HARMLESS = "add sub floordiv mod rshift and or xor".split()  # With a constant on the right.
_LOGIC = "and or xor".split()
_COMPARISONS = "eq ne lt le gt ge".split()


class Number(ndarray):
    """A NumPy scalar, except that among Python's numbers a bool counts, as in `True + True`."""

    __slots__ = ()

    def __init__(self, tensor: Tensor) -> None:
        self._tensor, self._scalar = tensor, True
        if tensor.dtype != bool and mode.interceptor is not None:
            mode.interceptor.has_numbers = True

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> Any:
        return other // self, other % self

    def _plain_type(self) -> type:
        return type(self.dtype.type(0).item())


def _operand(value: object, counts: bool) -> object:
    if type(value) is Number:
        array = wrap(value._tensor, True)
        return array.astype(np.int64) if counts and array.dtype.kind == "b" else array
    return int(value) if counts and type(value) is bool else value


def _method(name: str, counts: bool, reflected: bool = False) -> Callable[..., object]:
    function = getattr(operator, f"__{name}__")

    def method(*operands: object) -> object:
        is_python = all(type(value) in (Number, bool, int, float, complex) for value in operands)
        given: list[Any] = [_operand(value, counts and is_python) for value in operands]
        result = function(*given[:: -1 if reflected else 1])
        if is_python and result.dtype.kind == "i" and mode.interceptor.checks_integers:
            if name not in _HARMLESS or reflected or type(given[-1]) is not int:
                # Doubles tell where an int64 overflows, is divided by zero or stands for a fraction.
                doubles = [value * 1.0 for value in given]
                rough = function(*doubles[:: -1 if reflected else 1])
                fits = (abs(rough) < 2.0**62) & (rough == np.floor(rough))
                mode.interceptor.check(fits._tensor, "OverflowError", "an integer is not an int64")
        return Number(result._tensor) if is_python else result

    return method


for _name in (*_ARITHMETIC, *_LOGIC):
    for _prefix in ("", "r", "i"):
        _new = _method(_name, _name in _ARITHMETIC, _prefix == "r")
        setattr(Number, f"__{_prefix}{_name}__", _new)
for _name in (*_COMPARISONS, "neg", "pos", "abs", "invert"):
    setattr(Number, f"__{_name}__", _method(_name, _name not in _COMPARISONS))
