"""Norms and variances. Each tries the plain sum of powers, and rescales if that left the range."""

import math

import numpy as np

from runtime.kernels import axes, buffers, extrema, reduction


def check(dtype: np.dtype, order: float, wanted: np.dtype | None) -> None:
    reduction.check_inexact(dtype)
    if isinstance(order, complex):
        raise TypeError(f"the order of a norm must be real, got {order}")
    if wanted is not None and (wanted.kind != dtype.kind or wanted.itemsize < dtype.itemsize):
        raise TypeError(f"dtype must be {np.dtype(dtype)} or a wider one of its kind, got {wanted}")


def _sum_of_squares(x: np.ndarray, dim: axes.Dims, keepdim: bool) -> np.ndarray:
    if x.dtype.kind == "c":
        return _sum_of_squares(x.real, dim, keepdim) + _sum_of_squares(x.imag, dim, keepdim)
    pooled = x.nbytes >= buffers.SMALLEST and x.flags.c_contiguous
    squares = np.multiply(x, x, out=buffers.empty(x.shape, x.dtype)) if pooled else x * x
    return reduction.total(squares, dim, keepdim)


@np.errstate(over="ignore")
def length(x: np.ndarray, dim: axes.Dims, keepdim: bool) -> np.ndarray:
    if x.dtype == np.float16:
        return length(x.astype(np.float32), dim, keepdim).astype(x.dtype)
    squared = _sum_of_squares(x, dim, keepdim)
    return (
        np.sqrt(squared)
        if reduction.is_in_range(squared)
        else power_norm(np.abs(x), 2, dim, keepdim)
    )


@np.errstate(all="ignore")
def length_backward(
    grad: np.ndarray, x: np.ndarray, norm: np.ndarray, dim: axes.Dims
) -> np.ndarray:
    factor = grad / norm
    if reduction.is_in_range(norm) and reduction.is_in_range(np.abs(factor) + (grad == 0)):
        return factor * x
    if not x.size:
        return x
    peak = extrema.extreme(np.maximum, np.maximum(abs(x.real), abs(x.imag)), dim, True)
    x = x / np.where(peak == 0, 1, peak)
    return grad * (x / np.where(peak == 0, 1, length(x, dim, True)))


@np.errstate(all="ignore")
def power_norm(size: np.ndarray, p: float, dim: axes.Dims, keepdim: bool) -> np.ndarray:
    """The norm of magnitudes, in units of the one that contributes most."""
    if p > 0 and not size.size:
        return reduction.total(size, dim, keepdim)
    peak = extrema.extreme(np.maximum if p > 0 else np.minimum, size, dim, True)
    unit = np.where((peak > 0) & (peak < math.inf), peak, 1)
    kept = reduction.total((size / unit) ** p, dim, True) ** (1 / p) * unit
    return axes.result(kept, size.shape, dim, keepdim)


def weight(
    shape: tuple[int, ...],
    dim: axes.Dims,
    unbiased: bool | None,
    correction: float | None,
) -> float:
    """One over the degrees of freedom of a variance."""
    if unbiased is not None and correction is not None:
        raise TypeError("give `unbiased` or `correction`, and not both")
    if correction is None:
        correction = 1 if unbiased is None else int(unbiased)
    freedom = axes.count(shape, dim) - correction
    return 1 / freedom if freedom > 0 else math.inf


@np.errstate(invalid="ignore")
def centered(x: np.ndarray, dim: axes.Dims) -> np.ndarray:
    """`x` less its mean. The second pass removes the mean's rounding error, so equal values give 0."""
    deviations = x - reduction.mean(x, dim, True)
    deviations -= reduction.mean(deviations, dim, True)
    return deviations


@np.errstate(over="ignore", invalid="ignore")
def variance(x: np.ndarray, dim: axes.Dims, keepdim: bool, weight: float) -> np.ndarray:
    deviations = centered(x, dim)
    squared = _sum_of_squares(deviations, dim, keepdim)
    if np.isinf(squared).any():
        return (length(deviations, dim, keepdim) * math.sqrt(weight)) ** 2
    return squared * weight
