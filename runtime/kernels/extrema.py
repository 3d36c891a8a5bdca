"""Largest and smallest values, and where they are. NaN is more extreme than any number."""

from collections.abc import Callable
from typing import Any

import numpy as np

from runtime.kernels import axes, buffers, reduction, shapes

_SHORT_ROW = 32  # NumPy pays a fixed cost for each row, which a transposed copy avoids.
_MANY_ROWS = 1 << 11


def _check(x: np.ndarray, dim: axes.Dims) -> None:
    reduction.check_ordered(x)
    if not x.size and not axes.count(x.shape, dim):
        raise IndexError("there is no extreme of no elements: a reduced dimension has size 0")


def extreme(ufunc: np.ufunc, x: np.ndarray, dim: axes.Dims, keepdim: bool) -> np.ndarray:
    _check(x, dim)
    over = axes.reduced(x.ndim, dim)
    if x.size >= _MANY_ROWS and over == (x.ndim - 1,) and x.shape[-1] <= _SHORT_ROW:
        found = ufunc.reduce(buffers.copy(np.moveaxis(x, -1, 0)), 0)
        return found[..., None] if keepdim else found
    return ufunc.reduce(x, over, keepdims=keepdim)


def ties(x: np.ndarray, extremes: np.ndarray, dim: axes.Dims) -> np.ndarray:
    found = x == extremes.reshape(axes.kept_shape(x.shape, dim))
    return found | np.isnan(x) if np.isnan(extremes).any() else found


def position(find: Callable[..., Any], x: np.ndarray, dim: int | None, keepdim: bool) -> np.ndarray:
    _check(x, dim)
    axis = None if dim is None else shapes.axis_of(dim, x.ndim)
    return find(x, axis if x.ndim else None, keepdims=keepdim)


def with_position(
    find: Callable[..., Any], x: np.ndarray, dim: int, keepdim: bool
) -> tuple[np.ndarray, np.ndarray]:
    indices = position(find, x, dim, True)
    values = np.take_along_axis(x, indices, dim) if x.ndim else x
    return axes.result(values, x.shape, dim, keepdim), axes.result(indices, x.shape, dim, keepdim)


def running(ufunc: np.ufunc, x: np.ndarray, dim: int) -> tuple[np.ndarray, np.ndarray]:
    axis = shapes.axis_of(dim, x.ndim)
    reduction.check_ordered(x)
    if not x.ndim:
        return x, np.zeros((), np.int64)
    values = ufunc.accumulate(x, axis)
    steps = np.arange(x.shape[axis]).reshape(-1, *[1] * (x.ndim - axis - 1))
    return values, np.maximum.accumulate(((x == values) | (x != x)) * steps, axis)
