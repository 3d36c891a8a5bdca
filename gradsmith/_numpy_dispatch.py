"""Lets NumPy's functions take Tensors. `gradsmith.numpy` has them, and loads at the first call."""

from typing import Any

import runtime.methods  # noqa: F401  (It sets the default that is replaced below.)
from runtime.tensor import Tensor


def _function(self: Tensor, func: Any, types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    from gradsmith.numpy._protocols import tensor_function

    return tensor_function(func, types, args, kwargs)


def _ufunc(self: Tensor, ufunc: Any, method: str, inputs: Any, kwargs: dict[str, Any]) -> Any:
    from gradsmith.numpy._protocols import tensor_ufunc

    return tensor_ufunc(ufunc, method, inputs, kwargs)


for _name, _method in (("__array_function__", _function), ("_other_ufunc", _ufunc)):
    setattr(Tensor, _name, _method)
