"""Lets NumPy's functions take Tensors. `gradsmith.numpy` has them, and loads at the first call."""

from collections.abc import Callable, Collection
from typing import Any

import numpy as np

import runtime.methods  # noqa: F401  (It sets the default that is replaced below.)
from runtime.tensor import Tensor


def _function(
    self: Tensor,
    func: Callable[..., Any],
    types: Collection[type],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Any:
    from gradsmith.numpy._protocols import tensor_function

    return tensor_function(func, types, args, kwargs)


def _ufunc(
    self: Tensor, ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    from gradsmith.numpy._protocols import tensor_ufunc

    return tensor_ufunc(ufunc, method, inputs, kwargs)


for _name, _method in (("__array_function__", _function), ("_other_ufunc", _ufunc)):
    setattr(Tensor, _name, _method)
