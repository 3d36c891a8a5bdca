"""The methods of an ndarray that are NumPy's functions under another spelling."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from gradsmith.numpy._conversions import Conversions
from gradsmith.numpy._options import Axes, ShapeLike
from gradsmith.numpy._registry import FUNCTIONS
from gradsmith.numpy._values import Holder


def _method(function: Callable[..., Any]) -> Any:
    def method(self: Holder, *arguments: object, **keywords: object) -> Any:
        return FUNCTIONS[function](self, *arguments, **keywords)

    method.__name__ = function.__name__
    method.__doc__ = f"See `numpy.{function.__name__}`."
    return method


def _spread(values: tuple[Any, ...]) -> Any:
    """The one argument of a method that takes a sequence either whole or item by item."""
    return values[0] if len(values) == 1 else values


class FlatIterator:
    """An array's elements in C order, as `array.flat` gives them."""

    def __init__(self, base: Any) -> None:
        self.base = base
        self.index = 0

    def __len__(self) -> int:
        return int(self.base.size)

    def __iter__(self) -> FlatIterator:
        return self

    def __next__(self) -> Any:
        if self.index >= len(self):
            raise StopIteration
        self.index += 1
        return self.base[np.unravel_index(self.index - 1, self.base.shape)]

    def __getitem__(self, key: object) -> Any:
        return self.base.reshape(-1)[key].copy()

    def __setitem__(self, key: Any, value: ArrayLike) -> None:
        np.put(self.base, np.arange(len(self))[key], value)

    def copy(self) -> Any:
        return self.base.flatten()


class Methods(Conversions):
    __slots__ = ()

    all = _method(np.all)
    any = _method(np.any)
    argmax = _method(np.argmax)
    argmin = _method(np.argmin)
    argpartition = _method(np.argpartition)
    argsort = _method(np.argsort)
    choose = _method(np.choose)
    cumprod = _method(np.cumprod)
    cumsum = _method(np.cumsum)
    diagonal = _method(np.diagonal)
    dot = _method(np.dot)
    max = _method(np.max)
    mean = _method(np.mean)
    min = _method(np.min)
    nonzero = _method(np.nonzero)
    prod = _method(np.prod)
    ravel = _method(np.ravel)
    repeat = _method(np.repeat)
    round = _method(np.round)
    searchsorted = _method(np.searchsorted)
    squeeze = _method(np.squeeze)
    std = _method(np.std)
    sum = _method(np.sum)
    swapaxes = _method(np.swapaxes)
    take = _method(np.take)
    trace = _method(np.trace)
    var = _method(np.var)

    @property
    def T(self) -> Any:
        return FUNCTIONS[np.transpose](self)

    @property
    def mT(self) -> Any:
        return FUNCTIONS[np.matrix_transpose](self)

    @property
    def real(self) -> Any:
        return np.real(self)

    @real.setter
    def real(self: Any, value: ArrayLike) -> None:
        np.real(self)[...] = value

    @property
    def imag(self) -> Any:
        return np.imag(self)

    @imag.setter
    def imag(self: Any, value: ArrayLike) -> None:
        if self.dtype.kind != "c":
            raise TypeError("array does not have imaginary part to set")
        np.imag(self)[...] = value

    @property
    def flat(self) -> Any:
        return FlatIterator(self)

    @flat.setter
    def flat(self, value: ArrayLike) -> None:
        FlatIterator(self)[:] = value

    def clip(
        self,
        min: ArrayLike | None = None,
        max: ArrayLike | None = None,
        out: Any = None,
        **keywords: Any,
    ) -> Any:
        return np.clip(self, min, max, out, **keywords)

    def compress(self, condition: Any, axis: int | None = None, out: Any = None) -> Any:
        return np.compress(condition, self, axis, out)

    def conjugate(self) -> Any:
        return np.conjugate(self) if self.dtype.kind == "c" else self

    conj = conjugate

    def copy(self: Any, order: Any = "C") -> Any:
        copy: Any = np.copy(self, order)
        copy._scalar = self._scalar
        return copy

    def fill(self: Any, value: ArrayLike) -> None:
        if np.ndim(value):
            raise ValueError("fill: the value must be a scalar")
        self[...] = value

    def flatten(self, order: Any = "C") -> Any:
        return np.ravel(self, order).copy()

    def partition(self: Any, *arguments: Any, **keywords: Any) -> None:
        self[...] = np.partition(self, *arguments, **keywords)

    def put(self: Any, indices: Any, values: ArrayLike, mode: Any = "raise") -> None:
        np.put(self, indices, values, mode)

    def reshape(self, *shape: ShapeLike, order: str = "C", copy: bool | None = None) -> Any:
        if not shape:
            raise TypeError("reshape() takes a shape")
        return FUNCTIONS[np.reshape](self, _spread(shape), order, copy=copy)

    def sort(self: Any, *arguments: Any, **keywords: Any) -> None:
        self[...] = np.sort(self, *arguments, **keywords)

    def transpose(self, *axes: Axes) -> Any:
        return np.transpose(self, _spread(axes) if axes else None)

    def view(self: Any, dtype: DTypeLike | None = None) -> Any:
        if dtype is not None and np.dtype(dtype) != self.dtype:
            raise TypeError("view: bits cannot be reinterpreted; use astype(), .real or .imag")
        return self[...]

    def __copy__(self) -> Any:
        return self.copy("K")

    def __deepcopy__(self, memo: object) -> Any:
        return self.copy("K")

    def __contains__(self: Any, value: object) -> bool:
        return bool((self == value).any())
