"""Softmax, its logarithm and their gradients, along one axis."""

import numpy as np

from runtime.kernels import layouts, shapes, summation


@np.errstate(all="ignore")
def softmax(x: np.ndarray, dim: int) -> np.ndarray:
    axis = _axis(x, dim)
    if x.ndim == 0 or x.size == 0:
        return np.exp(x - x)
    result = np.subtract(x, summation.peak(x, axis), layouts.empty_like(x))
    np.exp(result, result)
    result /= summation.total(result, (axis,))
    return result


@np.errstate(all="ignore")
def log_softmax(x: np.ndarray, dim: int) -> np.ndarray:
    axis = _axis(x, dim)
    if x.ndim == 0 or x.size == 0:
        return x - x
    # Shifting twice is cheaper than holding a second array of this size.
    peak = summation.peak(x, axis)
    result = np.subtract(x, peak, layouts.empty_like(x))
    normalizer = np.log(summation.total(np.exp(result, result), (axis,)))
    np.subtract(x, peak, result)
    result -= normalizer
    return result


def softmax_backward(grad: np.ndarray, result: np.ndarray, dim: int) -> np.ndarray:
    """The slope of a dominant share cancels. The slopes add up to 0, so a second step finds it."""
    if result.ndim == 0:
        return result * (grad - grad * result)
    axes = (dim % result.ndim,)
    out = np.subtract(grad, summation.inner(grad, result, axes), layouts.empty_like(result))
    out -= summation.inner(out, result, axes)
    out *= result
    return out


def log_softmax_backward(grad: np.ndarray, result: np.ndarray, dim: int) -> np.ndarray:
    if result.ndim == 0:
        return grad - np.exp(result) * grad
    axes = (dim % result.ndim,)
    shares = np.exp(result, layouts.empty_like(result))
    out = np.multiply(shares, summation.total(grad, axes), layouts.empty_like(result))
    np.subtract(grad, out, out)
    shares *= summation.total(out, axes)  # As above.
    return np.subtract(out, shares, out)


def _axis(x: np.ndarray, dim: int) -> int:
    if x.dtype.kind != "f":
        raise TypeError(f"expected floating-point numbers, got {x.dtype}")
    return shapes.axis_of(dim, x.ndim)
