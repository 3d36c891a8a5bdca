"""What an `np.matrix` is while it is differentiated. An `spmatrix` gives those for dense results."""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection
from typing import Any, NoReturn

import numpy as np
from scipy import sparse

from gradsmith.frontend import rewritten
from gradsmith.frontend.dispatcher import Dispatcher
from gradsmith.frontend.registry import ADAPTERS, Adapter, Arguments, Callee, Keywords, adapts
from gradsmith.numpy._array import Array
from gradsmith.numpy._values import NotDifferentiable

_GIVING_ARRAYS = frozenset([np.ravel, np.diag, np.diagonal, np.trace, np.shape, np.ndim, np.size])
_ALIKE = frozenset("astype conj copy flatten ravel reshape squeeze transpose".split())
_REDUCING = frozenset("max mean min sum".split())


def as_array(value: object) -> Any:
    return value.A if isinstance(value, Matrix | np.matrix) else value


def _elementwise(function: Callable[..., Any], order: int = 1) -> Callable[..., Any]:
    def method(*operands: object) -> Any:
        if any(map(sparse.issparse, operands)):
            return NotImplemented
        return Matrix(function(*map(as_array, operands[::order])))

    return method


def _in_place(operation: Callable[[Matrix, Any], Any]) -> Callable[[Matrix, Any], Any]:
    def method(self: Matrix, other: object) -> Any:
        if (result := operation(self, other)) is NotImplemented:
            return result
        rewritten(operator.setitem)(self.A, ..., result.A)
        return self

    return method


class Matrix:
    """Its `*` is a product of matrices, so it must not pass for an array unless it is asked to."""

    __array_ufunc__ = None

    def __init__(self, array: Array) -> None:
        self.A = np.atleast_2d(array)

    def _refuse(self, *given: object, **named: object) -> NoReturn:
        raise NotDifferentiable(
            "a sparse matrix gives an np.matrix here, and this use of one cannot be differentiated. "
            "Take its `.A` or `np.asarray` of it, or use a sparse array such as csr_array."
        )

    __array__ = __pow__ = __eq__ = __ne__ = __bool__ = _refuse

    def __array_function__(
        self,
        function: Callable[..., Any],
        types: Collection[type],
        given: Arguments,
        named: Keywords,
    ) -> Any:
        if function in _GIVING_ARRAYS:
            return function(*map(as_array, given), **named)
        if function.__name__ in _ALIKE | _REDUCING and given[0] is self:
            return getattr(self, function.__name__)(*given[1:], **named)
        self._refuse()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in ("shape", "ndim", "size", "dtype", "flat", "item", "tolist"):
            return getattr(self.A, name)
        if name in ("T", "real", "imag"):
            return Matrix(getattr(self.A, name))
        if name in _ALIKE:
            return lambda *given, **named: Matrix(getattr(self.A, name)(*given, **named))
        if name in _REDUCING:
            reduce = getattr(self.A, name)
            return lambda axis=None: (
                reduce() if axis is None else Matrix(reduce(axis, keepdims=True))
            )
        return self.A.reshape(-1) if name == "A1" else self._refuse()

    def __len__(self) -> int:
        return len(self.A)

    def __getitem__(self, key: Any) -> Any:
        found = self.A[key]
        is_column = found.ndim == 1 and type(key) is tuple and np.isscalar(key[-1])
        return Matrix(found[:, None] if is_column else found) if found.ndim else found

    def __setitem__(self, key: object, value: object) -> None:
        self._refuse()

    def __matmul__(self, other: object) -> Any:
        other = as_array(other)
        return Matrix(as_array(rewritten(operator.matmul)(self.A, other)))

    def __rmatmul__(self, other: object) -> Any:
        return Matrix(as_array(rewritten(operator.matmul)(as_array(other), self.A)))

    def __mul__(self, other: Any) -> Any:
        if not np.ndim(other):
            return Matrix(self.A * other)
        return self @ (other if sparse.issparse(other) else np.atleast_2d(as_array(other)))

    def __rmul__(self, other: Any) -> Any:
        return self.__rmatmul__(other) if np.ndim(other) else Matrix(other * self.A)

    dot = __matmul__
    __add__ = __radd__ = _elementwise(operator.add)
    __sub__, __rsub__ = _elementwise(operator.sub), _elementwise(operator.sub, -1)
    __truediv__, __rtruediv__ = _elementwise(operator.truediv), _elementwise(operator.truediv, -1)
    __iadd__, __isub__ = _in_place(__add__), _in_place(__sub__)
    __imul__, __itruediv__ = _in_place(__mul__), _in_place(__truediv__)
    __neg__, __abs__ = _elementwise(operator.neg), _elementwise(abs)


def _converting(adapter: Adapter) -> Adapter:
    def adapted(dispatcher: Dispatcher, function: Callee, given: Arguments, named: Keywords) -> Any:
        if given and type(given[0]) is Matrix:
            given = given[0].A, *given[1:]
        return adapter(dispatcher, function, given, named)

    return adapted


for _function in (np.array, np.asarray):  # NumPy asks no object about these two.
    adapts(_function)(_converting(ADAPTERS[id(_function)][1]))
