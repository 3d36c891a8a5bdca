"""NumPy's functions and ufuncs on Tensors, which give Tensors back."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from gradsmith.numpy import _elementwise
from gradsmith.numpy._array import apply_ufunc, ndarray, wrap
from gradsmith.numpy._registry import implementation_of
from gradsmith.numpy._values import mapped, unaliased
from runtime.tensor import Tensor


def _unwrapped(result: object) -> Any:
    return mapped(result, ndarray, lambda array: array._tensor)


def tensor_ufunc(
    ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """A bare call is the operator's, with its promotion, so `array * t` agrees with `t * array`."""
    if any(map(_elementwise.is_foreign, inputs)):
        return NotImplemented
    if method == "__call__" and not kwargs:
        inputs = _unwrapped(inputs)
        function = _elementwise.operator_for(ufunc)
        if function is not None and ufunc is not np.float_power:
            result = function(*map(_elementwise.prepared, inputs))
            return unaliased(result, *inputs) if ufunc.nout == 1 else tuple(result)
    return _unwrapped(apply_ufunc(ufunc, method, *mapped((inputs, kwargs), Tensor, wrap)))


def tensor_function(
    func: Callable[..., Any], types: Collection[type], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """The function has NumPy's meaning, whatever the method of that name does."""
    if not all(issubclass(kind, Tensor | ndarray | np.ndarray) for kind in types):
        return NotImplemented
    args, kwargs = mapped((args, kwargs), Tensor, wrap)
    return _unwrapped(implementation_of(func)(*args, **kwargs))
