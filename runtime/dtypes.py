"""PyTorch's dtypes and promotion rules. Inside the runtime a dtype is NumPy's."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike


class DType:
    """An element type. It equals the matching NumPy dtype, and NumPy accepts it as one."""

    __slots__ = ("dtype", "is_complex", "is_floating_point", "is_signed", "itemsize", "kind")

    def __init__(self, name: str) -> None:
        self.dtype = np.dtype(name)
        self.kind = self.dtype.kind
        self.itemsize = self.dtype.itemsize
        self.is_floating_point = self.kind == "f"
        self.is_complex = self.kind == "c"
        self.is_signed = self.kind in "ifc"

    def __repr__(self) -> str:
        return f"gradsmith.{self.dtype.name}"

    def __eq__(self, other: object) -> bool:
        if isinstance(other, DType):
            return self is other
        return isinstance(other, np.dtype | type) and self.dtype == other

    def __hash__(self) -> int:
        return hash(self.dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return public_dtype, (self.dtype.name,)


_NAMES = (
    *("bool", "uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64"),
    *("float16", "float32", "float64", "complex64", "complex128"),
)
PUBLIC: dict[Any, DType] = {np.dtype(name): DType(name) for name in _NAMES}
REAL = frozenset(dtype for dtype in PUBLIC if dtype.kind == "f")
NOT_COMPLEX = frozenset(dtype for dtype in PUBLIC if dtype.kind != "c")
NUMBERS = frozenset((bool, int, float, complex))

_BOOL, _INT64 = np.dtype(bool), np.dtype(np.int64)
_CATEGORY = {"b": 0, "u": 1, "i": 1, "f": 2, "c": 3}
_default: np.dtype[Any] = np.dtype(np.float32)


def scalar_type(value: object) -> Any:
    """The NumPy dtype that `value` names, if tensors can hold it. None stays None."""
    if type(value) is DType:
        return value.dtype
    if value is None:
        return None
    if not isinstance(value, np.dtype | type) or np.dtype(value) not in PUBLIC:
        raise TypeError(f"expected a dtype such as gradsmith.float32, got {value!r}")
    return np.dtype(value)


def public_dtype(dtype: DTypeLike) -> DType:
    return PUBLIC[np.dtype(dtype)]


def default_dtype() -> np.dtype:
    return _default


def get_default_dtype() -> DType:
    """The dtype that Python floats become."""
    return PUBLIC[_default]


def set_default_dtype(dtype: DTypeLike) -> None:
    """Choose the dtype that Python floats become."""
    global _default
    if scalar_type(dtype) not in REAL:
        raise TypeError(f"the default dtype must be a floating-point one, got {dtype!r}")
    _default = scalar_type(dtype)


def number_dtype(number: complex) -> np.dtype:
    if isinstance(number, int):
        return _BOOL if isinstance(number, bool) else _INT64
    return _default if isinstance(number, float) else np.promote_types(_default, np.complex64)


def promote_types(first: np.dtype, second: np.dtype) -> np.dtype:
    """Unlike in NumPy, an integer never widens a floating-point type."""
    if first == second:
        return first
    low, high = sorted((first, second), key=lambda dtype: _CATEGORY[dtype.kind])
    return high if low.kind in "bui" and high.kind in "fc" else np.promote_types(low, high)


def result_type(operands: Iterable[Any]) -> Any:
    """The dtype of arithmetic on arrays and Python numbers.

    Arrays with axes outrank 0-d arrays, which outrank numbers. A lower rank counts only where it
    is of a higher category: bool, then integer, then floating, then complex.
    """
    ranks: list[Any] = [None, None, None]
    for operand in operands:
        if type(operand) in NUMBERS:
            rank, dtype = 2, number_dtype(operand)
        else:
            rank, dtype = 0 if operand.shape else 1, operand.dtype
        ranks[rank] = dtype if ranks[rank] is None else promote_types(ranks[rank], dtype)
    return _combine(ranks[0], _combine(ranks[1], ranks[2]))


def _combine(higher: np.dtype | None, lower: np.dtype | None) -> np.dtype | None:
    if higher is None or lower is None:
        return lower if higher is None else higher
    if _CATEGORY[lower.kind] <= _CATEGORY[higher.kind]:
        return higher
    return np.promote_types(higher, np.complex64) if higher.kind == "f" else lower


def can_cast(source: np.dtype, target: np.dtype) -> bool:
    """Whether a result may be stored in place without dropping to a lower category."""
    return _CATEGORY[source.kind] <= _CATEGORY[target.kind]
