"""NumPy's functions, called on tensors."""

from __future__ import annotations

from typing import Any

import numpy as np

from runtime.operators import registry
from runtime.tensor import Tensor

_PLAIN = (Tensor, np.ndarray, np.generic, int, float, complex)


class NumPyProtocols:
    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: object, **kwargs: Any) -> Any:
        if method == "__call__" and all(isinstance(value, _PLAIN) for value in inputs):
            if not kwargs:
                if (operator := registry.ufunc_operator(ufunc)) is not None:
                    return operator(*inputs)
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

    def _other_ufunc(
        self, ufunc: np.ufunc, method: str, inputs: tuple[object, ...], kwargs: dict[str, Any]
    ) -> Any:
        """A call that is no single operator. `gradsmith` replaces this, and adds NumPy's functions."""
        return NotImplemented
