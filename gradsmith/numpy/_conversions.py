"""The ways out of a `gradsmith.numpy.ndarray`: to numbers, text and plain arrays."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from types import UnionType
from typing import Any, ClassVar, Literal

import numpy as np

from gradsmith.numpy._values import (
    Holder,
    NotDifferentiable,
    constant_values,
    is_differentiable,
    plain,
    values_of,
)
from runtime.dispatch import layouts
from runtime.operators import meaning

NUMBER = 2  # In `_scalar`: it stands for one of Python's numbers, and not for one of NumPy's.


def is_constant(array: Holder) -> bool:
    """Whether its values are all there is to it."""
    return array._tensor._edge is None and array._tensor._box is None


def is_instance(array: Conversions, kinds: Any) -> bool:
    """Whether what it stands for is an instance, or else whether our own class is asked for."""
    if isinstance(kinds, tuple | UnionType):
        choices = kinds if isinstance(kinds, tuple) else kinds.__args__
        return any(is_instance(array, kind) for kind in choices)
    if issubclass(array._plain_type(), kinds):
        return True
    return isinstance(array, kinds) and not issubclass(np.ndarray, kinds)


def _refused(name: str) -> Any:
    def method(self: Conversions, *arguments: object, **keywords: object) -> None:
        raise NotDifferentiable(f"ndarray.{name} deals in raw memory, which keeps no derivative")

    return method


class Conversions(Holder):
    __slots__ = ()
    # The front end puts its own here, since code that it cannot follow may format an array too.
    on_spelling: ClassVar[Callable[[object], object]] = id

    def _as_plain(self, values: np.ndarray) -> Any:
        """An array of its values as what the program would have had without us."""
        if values.ndim or not self._scalar:
            return values
        return values.item() if self._scalar == NUMBER else values[()]

    def _plain_type(self) -> type:
        return np.ndarray if self.ndim else type(self._as_plain(np.zeros((), self.dtype)))

    def _outline(self: Any) -> Any:
        """A plain array with its shape, dtype and strides. Its memory is never touched."""
        layouts.note_choice(self._tensor)
        found = layouts.geometry(self._tensor)
        if found is None:
            return np.empty(self.shape, self.dtype)
        return np.lib.stride_tricks.as_strided(np.empty(1, self.dtype), *found)

    @property
    def flags(self) -> Any:
        return self._outline().flags

    @property
    def strides(self) -> tuple[int, ...]:
        return tuple(self._outline().strides)

    @property
    def base(self) -> Any:
        view = self._tensor._view
        return None if view is None else meaning.for_numpy(view.base)

    def setflags(self, *flags: bool | None, **named: bool | None) -> None:
        """Taken for the sake of code that locks its tables. Nothing is locked."""
        self._outline().setflags(*flags, **named)

    def item(self: Any, *index: int | tuple[int, ...]) -> Any:
        """One element. It stays a differentiable scalar if it is one, so no gradient is lost."""
        if not index and self.size != 1:
            raise ValueError("can only convert an array of size 1 to a Python scalar")
        key = index[0] if len(index) == 1 else index or 0
        element = self[key] if isinstance(key, tuple) else self.flat[key]
        if is_constant(element):
            return values_of(element._tensor, "item()").item()
        element._scalar = NUMBER
        return element

    def tolist(self: Any) -> Any:
        if is_constant(self):
            return values_of(self._tensor, "tolist()").tolist()
        return [row.tolist() for row in self] if self.ndim else self.item()

    def tobytes(self, order: str = "C") -> bytes:
        return bytes(constant_values(self._tensor, "tobytes()").tobytes(order))

    resize, byteswap, tofile = map(_refused, ("resize", "byteswap", "tofile"))

    def is_integer(self: Any) -> bool:
        return bool(self % 1 == 0)

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> Any:
        values = constant_values(self._tensor, "converting to a plain ndarray")
        if copy is False:
            raise ValueError("a gradsmith array cannot become a plain ndarray without a copy")
        array = np.array(values, dtype)
        array.flags.writeable = bool(copy)  # A write to what passes for an alias would be lost.
        return array

    def __array_namespace__(self, *, api_version: Any = None) -> Any:
        np.empty(0).__array_namespace__(api_version=api_version)  # We have NumPy's versions.
        return importlib.import_module("gradsmith.array_api")

    def __dlpack__(self, **options: Any) -> object:
        return np.array(self).__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return np.empty(0).__dlpack_device__()

    def to_device(self, device: Literal["cpu"], /, *, stream: object = None) -> Any:
        np.empty(0).to_device(device, stream=stream)
        return self

    def __bool__(self) -> bool:
        return bool(values_of(self._tensor, "a branch"))

    def __int__(self) -> int:
        return int(values_of(self._tensor, "int()"))

    def __index__(self) -> int:
        if self.ndim or self.dtype.kind not in "iu":
            raise TypeError("only integer scalar arrays can be converted to a scalar index")
        return int(self)

    def __float__(self) -> float:
        return float(constant_values(self._tensor, "converting to a Python float"))

    def __complex__(self) -> complex:
        return complex(constant_values(self._tensor, "converting to a Python complex"))

    def __hash__(self) -> int:
        if self.ndim or not self._scalar:
            raise TypeError("unhashable type: 'numpy.ndarray'")
        if is_differentiable(self._tensor):
            raise NotDifferentiable(
                "a differentiated value cannot be the key of a dict or a member of a set: what is "
                "found under it would not move with it. Compute the result each time, or use "
                "functools.lru_cache, which is passed over for such values."
            )
        return hash(values_of(self._tensor, "hash()")[()])

    def __round__(self: Any, ndigits: int | None = None) -> Any:
        return int(self.round()) if ndigits is None else self.round(ndigits)

    def __floor__(self: Any) -> int:
        return int(np.floor(self))

    def __ceil__(self: Any) -> int:
        return int(np.ceil(self))

    def __trunc__(self) -> int:
        return int(self)

    def __reduce__(self) -> Any:
        return np.array, (plain(self, "pickling"),)

    def _spelled(self) -> Any:
        Conversions.on_spelling(self)
        return values_of(self._tensor, "printing")

    def __repr__(self) -> str:
        return f"gradsmith.numpy.{np.asarray(self._spelled())!r}"

    def __str__(self) -> str:
        return str(self._spelled())

    def __format__(self, spec: str) -> str:
        return format(self._spelled(), spec)
