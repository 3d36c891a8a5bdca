"""The affine layer, as single matrix products however many leading axes its input has."""

import math

import numpy as np

from runtime.kernels import buffers, layouts, products, summation


def linear(x: np.ndarray, weight: np.ndarray, bias: np.ndarray | None = None) -> np.ndarray:
    """`x @ weight.T + bias`, for a matrix `weight` and a vector `bias`."""
    if weight.ndim != 2 or not x.ndim or x.shape[-1] != weight.shape[1]:
        raise ValueError(
            f"an input of shape {x.shape} and a weight of shape {weight.shape} cannot be "
            "multiplied: expected (..., in_features) and (out_features, in_features)"
        )
    if x.dtype != weight.dtype or (bias is not None and bias.dtype != x.dtype):
        found = ", ".join(str(a.dtype) for a in (x, weight, bias) if a is not None)
        raise TypeError(f"input, weight and bias must have the same dtype, got {found}")
    result = project(x, weight.T)
    if bias is not None:
        if bias.ndim != 1 or len(bias) not in (len(weight), 1):
            raise ValueError(
                f"a bias of shape {bias.shape} does not fit {len(weight)} output features"
            )
        result += bias
    return result


def project(x: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """`x @ matrix`."""
    if x.ndim != 2:
        return project(_rows(x), matrix).reshape(*x.shape[:-1], matrix.shape[1])
    if len(matrix) > 1 and len(x) * matrix.shape[1] * x.itemsize < buffers.SMALLEST:
        return x.dot(matrix)  # As `matmul` would, after checks that a small layer feels.
    return products.matmul(x, matrix)


def outer_sum(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The outer products of the last axes of `a` and `b`, summed over all other axes."""
    return project(a.T, b) if a.ndim == 2 else project(_rows(a).T, _rows(b))


def row_sum(x: np.ndarray) -> np.ndarray:
    """The sum over all axes but the last."""
    if x.ndim != 2:
        x = _rows(x)
    return summation.ones(len(x), x.dtype).dot(x)


def _rows(x: np.ndarray) -> np.ndarray:
    return layouts.as_matrix(x, math.prod(x.shape[:-1]), x.shape[-1])
