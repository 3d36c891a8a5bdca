"""NumPy's functions, called on tensors."""

from __future__ import annotations

from typing import Any

import numpy as np

from runtime.operators import registry
from runtime.tensor import Tensor

# `ndarray * tensor` arrives as a ufunc call, and means what `tensor.__rmul__` does.
_DUNDERS: dict[Any, tuple[str, str]] = {
    np.add: ("__add__", "__radd__"),
    np.subtract: ("__sub__", "__rsub__"),
    np.multiply: ("__mul__", "__rmul__"),
    np.true_divide: ("__truediv__", "__rtruediv__"),
    np.floor_divide: ("__floordiv__", "__rfloordiv__"),
    np.remainder: ("__mod__", "__rmod__"),
    np.power: ("__pow__", "__rpow__"),
    np.matmul: ("__matmul__", "__rmatmul__"),
    np.bitwise_and: ("__and__", "__rand__"),
    np.bitwise_or: ("__or__", "__ror__"),
    np.bitwise_xor: ("__xor__", "__rxor__"),
    np.left_shift: ("__lshift__", "__rlshift__"),
    np.right_shift: ("__rshift__", "__rrshift__"),
    np.less: ("__lt__", "__gt__"),
    np.less_equal: ("__le__", "__ge__"),
    np.greater: ("__gt__", "__lt__"),
    np.greater_equal: ("__ge__", "__le__"),
    np.equal: ("__eq__", "__eq__"),
    np.not_equal: ("__ne__", "__ne__"),
}
_PLAIN = (Tensor, np.ndarray, np.generic, int, float, complex)


def _plain_call(ufunc: np.ufunc, inputs: tuple[Any, ...]) -> Any:
    if ufunc in _DUNDERS:
        first, second = inputs
        if isinstance(first, Tensor):
            return getattr(first, _DUNDERS[ufunc][0])(second)
        return getattr(second, _DUNDERS[ufunc][1])(first)
    operator = registry.ufunc_operator(ufunc)
    return NotImplemented if operator is None else operator(*inputs)


class NumPyProtocols:
    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if method == "__call__" and all(isinstance(value, _PLAIN) for value in inputs):
            if not kwargs:
                result = _plain_call(ufunc, inputs)
                if result is not NotImplemented:
                    return result
            elif all(isinstance(out, np.ndarray) for out in kwargs.get("out", [None])):
                purpose = "a value to store in an ndarray (write `a = a + t`, not `a += t`)"
                arrays = [
                    value._constant(purpose)._array if isinstance(value, Tensor) else value
                    for value in inputs
                ]
                if isinstance(kwargs.get("where"), Tensor):
                    kwargs["where"] = kwargs["where"].numpy()
                return ufunc(*arrays, **kwargs)
        return self._other_ufunc(ufunc, method, inputs, kwargs)

    def _other_ufunc(self, ufunc: Any, method: str, inputs: Any, kwargs: dict[str, Any]) -> Any:
        """A call that is no single operator. `gradsmith` replaces this, and adds NumPy's functions."""
        return NotImplemented
