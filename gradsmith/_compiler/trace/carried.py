"""A Python number that is a value of the graph, since a loop or a branch changes it."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from gradsmith._compiler.ir.origins import Untraceable
from gradsmith._compiler.trace import bounds, sizes
from gradsmith._compiler.trace.sizes import Symbol
from gradsmith._compiler.trace.traced import Traced, identity_of
from gradsmith.numpy._array import lift, ndarray, wrap
from runtime.graph.recording import mode
from runtime.operators.registry import ops
from runtime.tensor import Tensor

LARGEST = 2.0**62  # Below this, what a double says of an integer shows that it fits an int64.
_ARITHMETIC = "add sub mul truediv floordiv mod pow lshift rshift".split()
_HARMLESS = "add sub floordiv mod rshift and or xor".split()  # With a constant on the right.
_LOGIC = "and or xor".split()
_COMPARISONS = "eq ne lt le gt ge".split()
# The operators and ufuncs that take a Python integer which the array's dtype cannot hold.
_ANY_INTEGER = (*_COMPARISONS, "truediv", "equal", "less", "greater")


class Number(ndarray):
    """A NumPy scalar, except that among Python's numbers a bool counts, as in `True + True`."""

    __slots__ = ()

    def __init__(self, tensor: Tensor) -> None:
        self._tensor, self._scalar = tensor, True
        if tensor.dtype != bool and hasattr(mode.interceptor, "weak"):
            mode.interceptor.weak.add(identity_of(tensor))

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> Any:
        return other // self, other % self

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        if method == "__call__" and len(inputs) == 2 and not all(type(v) is Number for v in inputs):
            inputs = tuple(map(weakly, inputs, inputs[::-1], [ufunc.__name__] * 2))
        return super().__array_ufunc__(ufunc, method, *inputs, **keywords)

    def _plain_type(self) -> type:
        return type(self.dtype.type(0).item())


def number(size: object) -> Any:
    """A symbol as a Number, which can be compared without being fixed. Anything else as it is."""
    size = sizes.resolved(size)
    return Number(ops.full((), size, dtype=size.value.dtype)) if type(size) is Symbol else size


def _bounds(value: Any) -> bounds.Bounds:
    if type(value) in (bool, int, float):
        return value, value
    box = value._tensor._box if isinstance(value, ndarray) else None
    is_index = type(box) is Traced and box.dtype.kind == "i" and not box.shape
    return sizes.bounds_of(box.as_size()) if is_index else bounds.ANY  # type: ignore[union-attr]


def weakly(value: Any, other: object, name: str) -> object:
    """A Python number takes the dtype of an array, as far as that is of its own kind."""
    dtype = getattr(other, "dtype", None)
    if type(value) is not Number or not isinstance(dtype, np.dtype) or isinstance(other, Tensor):
        return value
    dtype = np.result_type(dtype, value._plain_type()()) if dtype.kind in "iufc" else value.dtype
    if dtype == value.dtype or (dtype.kind in "iu" and name.endswith(_ANY_INTEGER)):
        return value
    if dtype.kind in "iu":
        limits, (low, high) = np.iinfo(dtype), _bounds(value)
        if low < limits.min or high > limits.max:
            fits = (value >= limits.min) & (value <= min(limits.max, 2**62))
            mode.interceptor.check(fits._tensor, "OverflowError", f"an integer is not a {dtype}")
    return wrap(ops._cast(value._tensor, dtype), True)


def _operand(value: object, counts: bool) -> object:
    if type(value) is Number:
        array = wrap(value._tensor, True)
        return array.astype(np.int64) if counts and array.dtype.kind == "b" else array
    return int(value) if counts and type(value) is bool else value


def _check(name: str, function: Callable[..., Any], given: list[Any], result: ndarray) -> None:
    """Stop the graph where Python would raise, or would give what this dtype cannot hold."""
    check = mode.interceptor.check
    if name in ("truediv", "floordiv", "mod") and not bounds.decided(_bounds(given[1]), "!="):
        check(lift(given[1] != 0)._tensor, "ZeroDivisionError", "division by zero")
    if name == "pow" and result.dtype.kind == "f" and _bounds(given[0])[0] < 0:
        base, power = given
        if (is_fraction := power % 1 > 0) is not False:
            is_real = np.logical_not((base < 0) & is_fraction)
            check(lift(is_real)._tensor, "ValueError", "a power of a negative number is complex")
    # What takes one operand at most changes its sign.
    if result.dtype.kind != "i" or len(given) == 1 or max(map(abs, _bounds(result))) < 2**62:
        return
    may_grow = name in ("mul", "pow", "lshift") or (name == "add" and int not in map(type, given))
    if may_grow and mode.interceptor.in_region:
        mode.interceptor.may_overflow = True
        if mode.interceptor.is_cautious:
            raise Untraceable("a Python integer outgrows an int64, or becomes a fraction")
    if name not in _HARMLESS or type(given[-1]) is not int or abs(given[-1]) > 2**32:
        # Doubles tell where an int64 overflows or stands for a fraction.
        if name in ("lshift", "rshift"):
            check(lift(given[1] >= 0)._tensor, "ValueError", "negative shift count")
            rough = given[0] * 2.0 ** given[1] * (name == "lshift")
        else:
            rough = 0.0 if name in _LOGIC else function(*(value * 1.0 for value in given))
        check_int64(lift((abs(rough) < LARGEST) & (rough == np.floor(rough)))._tensor)


def check_int64(fits: Tensor) -> None:
    mode.interceptor.check(fits, "OverflowError", "an integer is not an int64")


def _method(name: str, counts: bool, reflected: bool = False) -> Callable[..., object]:
    function = getattr(operator, f"__{name}__")

    def method(*operands: object) -> object:
        operands = tuple(map(number, operands))[:: -1 if reflected else 1]
        is_python = all(type(value) in (Number, bool, int, float, complex) for value in operands)
        given: list[Any] = [
            _operand(weakly(value, None if is_python else other, name), counts and is_python)
            for value, other in zip(operands, operands[::-1], strict=True)
        ]
        if name == "pow" and is_python and -np.inf < _bounds(given[1])[0] < 0:
            if all(lift(value).dtype.kind == "i" for value in given):
                if _bounds(given[1])[1] > 0:
                    raise Untraceable("a power of Python's integers may be an int or a float")
                given[0] = given[0] * 1.0
        result = function(*given)
        if is_python:
            _check(name, function, given, result)
        return Number(result._tensor) if is_python else result

    return method


for _name in (*_ARITHMETIC, *_LOGIC):
    for _prefix in ("", "r", "i"):
        _new = _method(_name, _name in _ARITHMETIC, _prefix == "r")
        setattr(Number, f"__{_prefix}{_name}__", _new)
for _name in (*_COMPARISONS, "neg", "pos", "abs", "invert"):
    setattr(Number, f"__{_name}__", _method(_name, _name not in _COMPARISONS))
