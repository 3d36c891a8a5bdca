# mypy: disable-error-code="misc"
"""Python's operators. The common ones pick their overload here, to save a dispatch."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from runtime.dtypes import NUMBERS
from runtime.operators.arguments import Wrapped, as_scalar, is_wrapped
from runtime.operators.registry import ops
from runtime.tensor import Symbolic, Tensor

Operand = Tensor | Wrapped | np.ndarray | np.generic | complex | Symbolic
Binary = Callable[[Any, Any], "Tensor"]

_SCALARS = (int, float, complex, np.number, np.bool_, Symbolic)
_OPERANDS = (Tensor, np.ndarray, *_SCALARS)


def _late(name: str) -> Binary:
    """An operator as a global of this module, which is quicker to reach than through `ops`."""

    def first_call(self: Tensor, other: Operand) -> Tensor:
        function = globals()[name] = getattr(ops, name)
        return function(self, other)

    return first_call


add_scalar, add_tensor = _late("add_scalar"), _late("add_tensor")
sub_scalar, sub_tensor = _late("sub_scalar"), _late("sub_tensor")
mul_scalar, mul_tensor = _late("mul_scalar"), _late("mul_tensor")
div_scalar, div_tensor = _late("div_scalar"), _late("div_tensor")
pow_scalar = _late("pow_scalar")


def _is_operand(value: object) -> bool:
    return isinstance(value, _OPERANDS) or is_wrapped(value)


def _general(name: str, first: object, second: object) -> Any:
    if _is_operand(first) and _is_operand(second):
        return getattr(ops, name)(first, second)
    return NotImplemented


def _forward(name: str) -> Binary:
    return lambda self, other: _general(name, self, other)


def _reflected(name: str) -> Binary:
    return lambda self, other: _general(name, other, self)


def _comparison(name: str) -> Binary:
    with_scalar, with_tensor = f"{name}_scalar", f"{name}_tensor"

    def compare(self: Tensor, other: Operand) -> Tensor:
        if type(other) in NUMBERS:
            return getattr(ops, with_scalar)(self, other)
        return _general(with_tensor, self, other)

    return compare


class Arithmetic:
    def __add__(self: Tensor, other: Operand) -> Tensor:
        if type(other) in NUMBERS:
            return add_scalar(self, other)
        if isinstance(other, Tensor):
            return add_tensor(self, other)
        return _general("add", self, other)

    def __sub__(self: Tensor, other: Operand) -> Tensor:
        if type(other) in NUMBERS:
            return sub_scalar(self, other)
        if isinstance(other, Tensor):
            return sub_tensor(self, other)
        return _general("sub", self, other)

    def __mul__(self: Tensor, other: Operand) -> Tensor:
        if type(other) in NUMBERS:
            return mul_scalar(self, other)
        if isinstance(other, Tensor):
            return mul_tensor(self, other)
        return _general("mul", self, other)

    def __truediv__(self: Tensor, other: Operand) -> Tensor:
        if type(other) in NUMBERS:
            return div_scalar(self, other)
        if isinstance(other, Tensor):
            return div_tensor(self, other)
        return _general("div", self, other)

    def __pow__(self: Tensor, other: Operand) -> Tensor:
        if type(other) in NUMBERS:
            return pow_scalar(self, other)
        return _general("pow", self, other)

    def __matmul__(self: Tensor, other: Operand) -> Tensor:
        if isinstance(other, Tensor):
            return ops.matmul(self, other)
        return _general("matmul", self, other)

    def __rsub__(self: Tensor, other: Operand) -> Tensor:
        if type(other) in NUMBERS:
            return ops.rsub_scalar(self, other)
        if isinstance(other, _SCALARS):
            return ops.rsub_scalar(self, as_scalar(other))
        return _general("sub", other, self)

    def __rtruediv__(self: Tensor, other: Operand) -> Tensor:
        if type(other) in NUMBERS:
            return ops._rdiv_scalar(self, other)
        if isinstance(other, _SCALARS):
            return ops._rdiv_scalar(self, as_scalar(other))
        return _general("div", other, self)

    __radd__ = __add__
    __rmul__ = __mul__
    __rdiv__ = __rtruediv__
    __rpow__ = _reflected("pow")
    __rmatmul__ = _reflected("matmul")

    __floordiv__ = _forward("floor_divide")
    __rfloordiv__ = _reflected("floor_divide")
    __mod__ = _forward("remainder")
    __rmod__ = _reflected("remainder")
    __and__ = __rand__ = _forward("bitwise_and")
    __or__ = __ror__ = _forward("bitwise_or")
    __xor__ = __rxor__ = _forward("bitwise_xor")
    __lshift__ = _forward("bitwise_left_shift")
    __rlshift__ = _reflected("bitwise_left_shift")
    __rshift__ = _forward("bitwise_right_shift")
    __rrshift__ = _reflected("bitwise_right_shift")

    __iadd__ = _forward("add_")
    __isub__ = _forward("sub_")
    __imul__ = _forward("mul_")
    __itruediv__ = _forward("div_")
    __ifloordiv__ = _forward("floor_divide_")
    __imod__ = _forward("remainder_")
    __ipow__ = _forward("pow_")
    __iand__ = _forward("bitwise_and_")
    __ior__ = _forward("bitwise_or_")
    __ixor__ = _forward("bitwise_xor_")
    __ilshift__ = _forward("bitwise_left_shift_")
    __irshift__ = _forward("bitwise_right_shift_")

    __lt__ = _comparison("lt")
    __le__ = _comparison("le")
    __gt__ = _comparison("gt")
    __ge__ = _comparison("ge")
    __eq__: Any = _comparison("eq")
    __ne__: Any = _comparison("ne")
    __hash__ = object.__hash__

    def __neg__(self: Tensor) -> Tensor:
        return ops.neg(self)

    def __pos__(self: Tensor) -> Tensor:
        return ops.positive(self)

    def __abs__(self: Tensor) -> Tensor:
        return ops.abs(self)

    def __invert__(self: Tensor) -> Tensor:
        return ops.bitwise_not(self)

    def __contains__(self: Tensor, element: object) -> bool:
        if not _is_operand(element):
            raise TypeError(f"`in` needs a Tensor or a number, got {type(element).__name__}")
        return bool(ops.any(self == element))
