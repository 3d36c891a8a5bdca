"""The array API namespace of differentiable arrays, which `x.__array_namespace__()` gives.

NumPy's functions follow the standard, so these are NumPy's, made to return differentiable arrays
whatever they are given. An array that is made here can therefore take any other's values.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

import gradsmith.numpy as gnp
from gradsmith.numpy._array import Array, unwrap, wrap
from gradsmith.numpy._values import mapped

__array_api_version__ = np.__array_api_version__
__array_namespace_info__ = np.__array_namespace_info__

_AS_THEY_ARE = """
    bool complex64 complex128 float32 float64 int8 int16 int32 int64 uint8 uint16 uint32 uint64
    e inf nan newaxis pi broadcast_shapes isdtype
""".split()
_FUNCTIONS = """
    abs acos acosh add all any arange argmax argmin asarray asin asinh astype atan atan2 atanh
    bitwise_and bitwise_invert bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor
    broadcast_arrays broadcast_to can_cast ceil clip concat conj copysign cos cosh count_nonzero
    cumulative_prod cumulative_sum diff divide empty empty_like equal exp expand_dims expm1 eye flip
    floor floor_divide from_dlpack full full_like greater greater_equal hypot imag isfinite isin isinf
    isnan less less_equal linspace log log10 log1p log2 logaddexp logical_and logical_not logical_or
    logical_xor matmul matrix_transpose max maximum mean meshgrid min minimum moveaxis multiply
    negative nextafter nonzero not_equal ones ones_like permute_dims positive pow prod real
    reciprocal remainder repeat reshape result_type roll round searchsorted sign signbit sin sinh
    sqrt square squeeze stack std subtract sum take take_along_axis tan tanh tensordot tile tril triu
    trunc unique_all unique_counts unique_inverse unique_values unstack var vecdot where zeros
    zeros_like
""".split()
__all__ = [*_AS_THEY_ARE, *_FUNCTIONS, "argsort", "fft", "finfo", "iinfo", "linalg", "sort"]


def _held(result: object) -> Any:
    return mapped(result, (np.ndarray, np.generic, gnp.ndarray), _as_array)


def _as_array(value: Array | np.generic) -> gnp.ndarray:
    if isinstance(value, gnp.ndarray):
        return wrap(value._tensor) if value._scalar else value  # The standard has no scalars.
    return wrap(unwrap(np.asarray(value)))


def _lifted(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*args: object, **kwargs: object) -> Any:
        if kwargs.pop("device", None) not in (None, "cpu"):
            raise ValueError('the only device is "cpu"')
        result = function(*args, **kwargs)
        return _held(np.asarray(result) if type(result) is int else result)

    return call


def __getattr__(name: str) -> Any:
    if name not in _AS_THEY_ARE and name not in _FUNCTIONS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = _lifted(getattr(gnp, name)) if name in _FUNCTIONS else getattr(np, name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted(__all__)


def _extension(module: ModuleType) -> SimpleNamespace:
    names = [name for name in module.__all__ if name[0].islower()]
    return SimpleNamespace(**{name: _lifted(getattr(module, name)) for name in names})


fft, linalg = _extension(gnp.fft), _extension(gnp.linalg)


def argsort(x: Array, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Any:
    if not descending:
        return _held(np.argsort(x, axis, stable=True))
    # Equal elements keep their order, so the reversed array is sorted and the result turned back.
    return _held(x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, stable=True), axis))


def sort(x: Array, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Any:
    return _held(np.take_along_axis(x, argsort(x, axis=axis, descending=descending), axis))


def finfo(type: DTypeLike | gnp.ndarray, /) -> Any:
    return np.finfo(type.dtype if isinstance(type, gnp.ndarray) else type)


def iinfo(type: DTypeLike | gnp.ndarray, /) -> Any:
    return np.iinfo(type.dtype if isinstance(type, gnp.ndarray) else type)
