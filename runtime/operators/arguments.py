"""Checks and converts what a caller passes, by the types of a schema."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from runtime.dtypes import NOT_COMPLEX, NUMBERS, PUBLIC, DType, scalar_type
from runtime.generator import Generator, numpy_generator
from runtime.tensor import Symbolic, Tensor


class _Missing:
    def __repr__(self) -> str:
        return "<required>"


MISSING: Any = _Missing()
# What a subclass may define and still be an ndarray in all but name.
_HARMLESS = frozenset(
    """__new__ __init__ __doc__ __repr__ __str__ __format__ __reduce__ __reduce_ex__ __setstate__
    __array_finalize__ __array_wrap__ __array_priority__ __hash__ __class_getitem__""".split()
)
_SUBCLASSES = {
    "matrix": ("np.matrix", "pass np.asarray(m) and write `@`"),
    "MaskedArray": ("a masked array", "pass array.filled(value), or use np.where with its mask"),
}


class Held:
    """An `Object` on its way through code that would look into a list or a tuple."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __repr__(self) -> str:
        return f"<{type(self.value).__name__}>"


def _expected(what: str, value: object) -> TypeError:
    if value is MISSING:
        return TypeError("it is required")
    return TypeError(f"expected {what}, got {type(value).__name__}")


class Wrapped(Protocol):
    """A `gradsmith.numpy.ndarray`, which the runtime knows only by this method."""

    def __gradsmith_tensor__(self) -> Tensor: ...


def is_wrapped(value: object) -> bool:
    """Whether this is a `gradsmith.numpy.ndarray`."""
    return hasattr(type(value), "__gradsmith_tensor__")


def as_tensor(value: Any) -> Any:
    """What stands for a Tensor, before promotion: a Tensor, an ndarray or a Python number."""
    if isinstance(value, Tensor) or type(value) in NUMBERS:
        return value
    if isinstance(value, np.ndarray):
        return plain_array(value)
    if isinstance(value, np.generic | Symbolic | int | float | complex):
        return as_scalar(value)
    if is_wrapped(value):
        return value.__gradsmith_tensor__()
    raise _expected("a Tensor", value)


@functools.cache
def check_meaning(kind: type) -> None:
    """Refuse a subclass of ndarray whose operators or methods mean something else."""
    if not issubclass(kind, np.ndarray) or kind is np.memmap:
        return
    for base in kind.__mro__[: kind.__mro__.index(np.ndarray)]:
        if changed := sorted(vars(base).keys() & set(dir(np.ndarray)) - _HARMLESS):
            usual = base.__qualname__, "pass np.asarray(array) if its plain values are meant"
            name, advice = _SUBCLASSES.get(base.__name__, usual)
            raise TypeError(
                f"{name} has its own {changed[0]}, so it would lose its meaning here; {advice}"
            )


def plain_array(array: np.ndarray) -> np.ndarray:
    """`array` if a tensor can hold it."""
    if type(array) is not np.ndarray:
        kind: type = type(array)
        check_meaning(kind)
        array = np.asarray(array)
    if array.dtype not in PUBLIC:
        if array.dtype.newbyteorder() not in PUBLIC:
            raise TypeError(f"a tensor cannot hold {array.dtype} values")
        array = array.astype(array.dtype.newbyteorder())
    return array


def as_scalar(value: Any) -> Any:
    if type(value) in NUMBERS or isinstance(value, Symbolic):
        return value
    value = value.__gradsmith_tensor__() if is_wrapped(value) else value
    if isinstance(value, Tensor) and value.numel() == 1:
        if value._edge is not None or value._box is not None:
            value = value._constant("a number")
        return as_scalar(value.item())
    if isinstance(value, np.generic | np.ndarray) and value.ndim == 0 and value.dtype in PUBLIC:
        return value.item()
    kind: Any
    for kind in (int, float, complex):
        if isinstance(value, kind):
            return kind(value)
    raise _expected("a number", value)


def as_float(value: object) -> Any:
    number = as_scalar(value)
    if type(number) is complex:
        raise _expected("a real number", number)
    return number if isinstance(number, Symbolic) else float(number)


def as_int(value: object) -> Any:
    if type(value) is int or isinstance(value, Symbolic):
        return value
    if isinstance(value, bool | float) or not hasattr(value, "__index__"):
        raise _expected("an int", value)
    return operator.index(value)


def as_bool(value: object) -> bool:
    """Not even 0 or 1 will do: in `x.sum(0, 1)`, the 1 was meant for an axis."""
    if not isinstance(value, bool | np.bool_):
        raise _expected("a bool", value)
    return bool(value)


def as_str(value: object) -> str:
    if not isinstance(value, str):
        raise _expected("a str", value)
    return str(value)


def ints(value: Any) -> Any:
    """An `int[]` as a tuple. One int is a list of one, and None stays None."""
    if type(value) is tuple:
        for item in value:
            if type(item) is not int:
                return tuple(map(as_int, value))
        return value
    if type(value) is int:
        return (value,)
    if isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) == 1:
        return ints(tuple(value))
    return None if value is None else (as_int(value),)


def arrays_of(tensors: Any, gaps: bool = False) -> list[Any]:
    """The arrays of a list of plain tensors. Anything else is an AttributeError or a TypeError."""
    if type(tensors) not in (list, tuple):
        raise _expected("a list of Tensors", tensors)
    return [None if gaps and tensor is None else tensor._array for tensor in tensors]


def edges_of(tensors: Sequence[Tensor]) -> list[Any]:
    return [tensor._edge for tensor in tensors]


def are_plain(arrays: list[Any]) -> bool:
    """Whether they need no promotion, and are not complex."""
    dtypes = {array.dtype for array in arrays}
    return len(dtypes) == 1 and dtypes <= NOT_COMPLEX


def _listed(convert: Callable[[Any], Any], kind: type) -> Callable[[Any], Any]:
    def convert_each(value: object) -> Any:
        if not isinstance(value, list | tuple):
            if kind is list:
                raise _expected("a list of Tensors", value)
            value = (value,)
        return kind(map(convert, value))

    return convert_each


def _optional(convert: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda value: None if value is None else convert(value)


def _required(convert: Callable[[Any], Any], what: str) -> Callable[[Any], Any]:
    def convert_present(value: object) -> Any:
        if value is None:
            raise _expected(what, value)
        return convert(value)

    return convert_present


_CONVERTERS: dict[str, Callable[[Any], Any]] = {
    "Tensor": as_tensor,
    "Scalar": as_scalar,
    "float": as_float,
    "int": as_int,
    "bool": as_bool,
    "str": as_str,
    "ScalarType": _required(scalar_type, "a dtype"),
    "int[]": _required(ints, "a list of ints"),
    "Index": lambda key: key,
    "Object": lambda value: value.value if isinstance(value, Held) else value,
    "Held": lambda held: held,
}


def converter(kind: str) -> Callable[[Any], Any]:
    """The function that checks an argument of this schema type, and gives its one form."""
    if kind in _CONVERTERS:
        return _CONVERTERS[kind]
    if kind.startswith("Generator"):
        return numpy_generator
    if kind.endswith("?"):
        return _optional(converter(kind[:-1]))
    return _listed(converter(kind[:-2]), list if kind.startswith("Tensor") else tuple)


_INTS = (int, np.integer, Symbolic)
_EXACT: dict[str, Any] = {
    "Tensor": (Tensor, np.ndarray),
    "Scalar": (*_INTS, float, complex, np.number, np.bool_),
    "float": (*_INTS, float, np.floating),
    "int": _INTS,
    "bool": (bool, np.bool_),
    "str": str,
    "ScalarType": (DType, np.dtype, type),
    "Generator": Generator,
    "Index": object,
    "Object": object,
}


def is_exactly(kind: str, value: object) -> bool:
    """Whether `value` is of this type without conversion, which decides between overloads."""
    if kind.endswith("?"):
        return value is None or is_exactly(kind[:-1], value)
    if kind.endswith("[]"):
        if isinstance(value, list | tuple):
            return not value or is_exactly(kind[:-2], value[0])
        return kind == "int[]" and is_exactly("int", value)
    if kind == "Tensor" and is_wrapped(value):
        return True
    return isinstance(value, _EXACT[kind]) and not (kind == "int" and type(value) is bool)
