"""Standardisation over some axes, then a scale and a shift.

Layer, batch, group, instance and RMS norm differ only in those axes, in how the weight and the bias
broadcast, and in whether the mean is removed.
"""

import math
from typing import Any

import numpy as np

from runtime.kernels import layouts, summation


@np.errstate(all="ignore")
def standardize(
    x: np.ndarray,
    weight: Any,
    bias: np.ndarray | None,
    axes: tuple[int, ...],
    eps: float,
    center: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The result, and the mean and the biased variance with their axes kept.

    Without `center` the mean is zero and the variance is the mean square.
    """
    if x.dtype.kind != "f":
        raise TypeError(f"normalization needs floating-point numbers, got {x.dtype}")
    for parameter in (weight, bias):
        if parameter is not None and parameter.dtype != x.dtype:
            raise TypeError(f"the input is {x.dtype} but a parameter is {parameter.dtype}")
    if x.dtype == np.float16:  # Its squares overflow from 256 on.
        result, mean, variance = standardize(*_widened(x, weight, bias), axes, eps, center)
        return result.astype(x.dtype), mean, variance
    count = math.prod(x.shape[axis] for axis in axes)
    result = layouts.empty_like(x)
    if center:
        mean = summation.total(x, axes) / count
        x = np.subtract(x, mean, result)
    variance = summation.inner(x, x, axes) / count
    if not center:
        mean = np.zeros_like(variance)
    _scale(x, 1 / np.sqrt(variance + eps), weight, result)
    if bias is not None:
        result += bias
    return result, mean, variance


@np.errstate(all="ignore")
def standardize_backward(
    grad: np.ndarray,
    x: np.ndarray,
    weight: np.ndarray | None,
    mean: np.ndarray,
    variance: np.ndarray,
    axes: tuple[int, ...],
    eps: float,
    center: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """The gradients of `x` and of the weight. Without a weight, the second is empty."""
    if x.dtype == np.float16:
        wide = standardize_backward(*_widened(grad, x, weight), mean, variance, axes, eps, center)
        return wide[0].astype(x.dtype), wide[1].astype(x.dtype)
    count = math.prod(x.shape[axis] for axis in axes)
    grad = layouts.arranged_like(grad, x)
    scale = 1 / np.sqrt(variance + eps)
    unit = layouts.empty_like(x)
    np.multiply(np.subtract(x, mean, unit) if center else x, scale, unit)

    if weight is None or _constant_along(weight, x.ndim, axes):
        # The weight factors out of the sums, which then give its own gradient too.
        overlap = summation.inner(grad, unit, axes)
        grad_weight = np.empty(0, x.dtype) if weight is None else sum_to(overlap, weight.shape)
        scale = scale if weight is None else scale * weight
    else:
        shared = _broadcast_axes(weight.shape, x.ndim)
        grad_weight = summation.inner(grad, unit, shared).reshape(weight.shape)
        grad = np.multiply(grad, weight, layouts.empty_like(x))
        overlap = summation.inner(grad, unit, axes)

    # The gradient less its components along the result and along the constant vector.
    unit *= overlap / -count
    unit += grad
    if center:
        unit -= summation.total(grad, axes) / count
    unit *= scale
    return unit, grad_weight


def sum_to(x: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The sum over the axes along which `shape` broadcasts to that of `x`."""
    return summation.total(x, _broadcast_axes(shape, x.ndim)).reshape(shape)


def _scale(x: np.ndarray, scale: np.ndarray, weight: np.ndarray | None, out: np.ndarray) -> None:
    if weight is not None and scale.size * weight.size < x.size:
        scale, weight = scale * weight, None
    np.multiply(x, scale, out)
    if weight is not None:
        out *= weight


def _broadcast_axes(shape: tuple[int, ...], rank: int) -> tuple[int, ...]:
    return tuple(axis for axis, n in enumerate((1,) * (rank - len(shape)) + shape) if n == 1)


def _constant_along(weight: np.ndarray, rank: int, axes: tuple[int, ...]) -> bool:
    return set(axes) <= set(_broadcast_axes(weight.shape, rank))


def _widened(a: Any, b: Any, c: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    a, b, c = (None if array is None else array.astype(np.float32) for array in (a, b, c))
    return a, b, c
