"""NumPy's names, with what its dispatch cannot reach made to work."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from gradsmith.numpy._array import is_scalar, lift, ndarray, wrap
from gradsmith.numpy._registry import FUNCTIONS
from gradsmith.numpy._values import has_wrapped, holds
from runtime.dtypes import PUBLIC
from runtime.graph.recording import mode
from runtime.operators.registry import ops
from runtime.tensor import Symbolic

# What these make is often filled in afterwards, so inside a transform it must be able to hold
# differentiable values. They give memory of their own.
_FILLED = frozenset(
    getattr(np, name)
    for name in """zeros ones empty full zeros_like ones_like empty_like full_like eye identity
    array copy diag""".split()
)
# These have one array, and their implementations take it for a wrapped one.
_NEEDS_WRAPPED = (
    frozenset(
        getattr(np, name)
        for name in """reshape ravel transpose swapaxes moveaxis rollaxis matrix_transpose expand_dims
    squeeze flip fliplr flipud rot90 diagonal real imag unstack resize sort_complex trim_zeros
    real_if_close apply_along_axis apply_over_axes astype""".split()
    )
    | {np.fft.fftshift, np.fft.ifftshift, np.linalg.matrix_transpose}
)


def _filled(
    function: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any]
) -> Any:
    """A new array inside a transform. Indices, masks and text stay plain, for NumPy to use."""
    result = function(*arguments, **keywords)
    owned = type(result) is np.ndarray and result.flags.owndata
    if not owned or any(result is value for value in (*arguments, *keywords.values())):
        return result
    if result.dtype.kind not in "fc" or result.dtype not in PUBLIC:
        return result
    if function in (np.array, np.copy) and type(arguments[0] if arguments else None) is np.ndarray:
        return FUNCTIONS[function](*arguments, **keywords)  # A trace reads the original afresh.
    if function in (np.zeros, np.ones, np.empty, np.zeros_like, np.ones_like, np.empty_like):
        value = int(function in (np.ones, np.ones_like))
        return FUNCTIONS[np.full](
            result.shape, value, result.dtype, "F" if result.flags.fnc else "C"
        )
    return wrap(ops.clone(lift(result)._tensor))


@functools.cache
def widened(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, finding wrapped arrays in every argument and inside lists."""
    implementation = FUNCTIONS[function]
    array_at = 2 if function is np.apply_along_axis else 0

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: object) -> Any:
        if function in _NEEDS_WRAPPED:
            arguments = tuple(
                lift(value) if at == array_at and has_wrapped([value]) else value
                for at, value in enumerate(arguments)
            )
        elif keywords.get("like") is not None:
            return function(*arguments, **keywords)
        elif has_wrapped([*arguments, *keywords.values()]):
            return implementation(*arguments, **keywords)
        elif mode.transforms and function in _FILLED:
            return _filled(function, arguments, keywords)
        return function(*arguments, **keywords)

    return call


def attribute(module: ModuleType, namespace: dict[str, Any], name: str) -> Any:
    """The `__getattr__` of a module that mirrors one of NumPy's."""
    if name.startswith("_") and name != "__version__":
        raise AttributeError(f"module {namespace['__name__']!r} has no attribute {name!r}")
    value = getattr(module, name)
    covered = callable(value) and value in FUNCTIONS
    namespace[name] = widened(value) if covered else value
    return namespace[name]


def isscalar(element: object) -> bool:
    """Whether this is a number, or a differentiable value that stands for one."""
    if isinstance(element, ndarray):
        return is_scalar(element)
    return isinstance(element, Symbolic) or bool(np.isscalar(element))


class Concatenator:
    """`np.r_` or `np.c_`, which may be given differentiable values."""

    def __init__(self, original: Any, join: Callable[..., Any]) -> None:
        self._original, self._join = original, join

    def __getitem__(self, key: object) -> Any:
        items = key if isinstance(key, tuple) else (key,)
        if not holds(items):
            return self._original[key]
        if any(isinstance(item, str) for item in items):
            raise NotImplementedError("r_ and c_ take no directive beside differentiable values")
        return self._join([np.r_[item] if isinstance(item, slice) else item for item in items])


r_ = Concatenator(np.r_, lambda parts: np.concatenate([np.atleast_1d(lift(p)) for p in parts]))
c_ = Concatenator(np.c_, lambda parts: np.column_stack([lift(p) for p in parts]))
