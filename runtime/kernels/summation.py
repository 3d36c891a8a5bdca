"""Sums and maxima that keep their axes, and avoid NumPy's cost for each short row."""

import functools
import math

import numpy as np

from runtime.kernels import buffers

# einsum adds one term after another. Past this many, float32 needs a wider accumulator.
_LONGEST_RUN = 1 << 17
# Below this size a call's fixed cost dominates, and that of a plain reduction is the lowest.
_SMALL = 1 << 11


def total(x: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    """The sum over `axes`, which are not negative."""
    if x.size < _SMALL:
        return np.add.reduce(x, axes, keepdims=True)
    return _contract(axes, x)


def inner(a: np.ndarray, b: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    """The sum of `a * b` over `axes`, for arrays of one shape."""
    if a.size < _SMALL:
        return np.add.reduce(a * b, axes, keepdims=True)
    return _contract(axes, a, b)


def peak(x: np.ndarray, axis: int) -> np.ndarray:
    """The maximum along `axis`, which is not negative and not empty."""
    if x.size >= _SMALL and x.shape[axis] <= 32 and x.strides[axis] == x.itemsize:
        across = np.maximum.reduce(buffers.copy(np.moveaxis(x, axis, 0)), 0)
        return np.expand_dims(across, axis)
    if x.ndim == 2 and axis == 1 and x.shape[1] <= 32 <= len(x):
        return np.maximum.reduce(x.T.copy(), 0)[:, None]  # The same, with fewer calls.
    return np.maximum.reduce(x, axis, keepdims=True)


@functools.lru_cache(maxsize=16)
def ones(count: int, dtype: np.dtype) -> np.ndarray:
    """A shared vector. A product with it is the fastest sum over one axis of a matrix."""
    return np.ones(count, dtype)


def _contract(axes: tuple[int, ...], *factors: np.ndarray) -> np.ndarray:
    shape, dtype = factors[0].shape, factors[0].dtype
    if math.prod(shape[axis] for axis in axes) > _LONGEST_RUN or dtype == np.float16:
        terms = factors[0] if len(factors) == 1 else np.multiply(*factors)
        return np.add.reduce(terms, axes, np.promote_types(dtype, "f8"), keepdims=True).astype(
            dtype
        )
    labels = list(range(len(shape)))
    operands = [item for factor in factors for item in (factor, labels)]
    sums = np.einsum(*operands, [axis for axis in labels if axis not in axes])
    return sums.reshape([1 if axis in axes else n for axis, n in enumerate(shape)])
