"""The linear filters of `scipy.ndimage`. SciPy's source builds the rest of them on these."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from gradsmith.frontend import nests
from gradsmith.frontend.registry import implements
from gradsmith.numpy._array import Array, lift, ndarray
from gradsmith.numpy._shapes import moveaxis
from gradsmith.scipy import _resampling  # noqa: F401  (It registers the rest.)
from gradsmith.scipy._operands import Output, delivered


def _correlated(
    image: ndarray,
    weights: Array,
    output: Output,
    mode: object,
    cval: ArrayLike,
    origins: Sequence[int],
) -> Any:
    """A sum of shifted copies. SciPy says, from their numbers, which elements lie past the edges."""
    if weights.ndim != image.ndim or not isinstance(mode, str):
        return NotImplemented
    wide = image
    for axis, (size, taps) in enumerate(zip(image.shape, weights.shape, strict=True)):
        if taps > 1:
            numbers, options = np.arange(float(size)), (-1, None, mode, size, origins[axis])
            shifts = [ndimage.correlate1d(numbers, pick, *options) for pick in np.eye(taps)]
            sources = np.r_[shifts[0], [shift[-1] for shift in shifts[1:]]].astype(int)
            outside = np.zeros_like(np.take(wide, [0], axis)) + cval
            wide = np.take(np.concatenate([wide, outside], axis), sources, axis)
    total: Any = 0
    for corner in np.ndindex(weights.shape):
        window = tuple(slice(at, at + size) for at, size in zip(corner, image.shape, strict=True))
        total = total + weights[corner] * wide[window]
    return delivered(total, image, output)


@implements(ndimage.correlate1d)
def _correlate1d(
    input: ArrayLike,
    weights: ArrayLike,
    axis: int = -1,
    output: Output | None = None,
    mode: str = "reflect",
    cval: ArrayLike = 0.0,
    origin: int = 0,
) -> Array:
    image = lift(input)
    shape = [1] * image.ndim
    shape[axis] = -1
    weights = lift(weights).conj().reshape(shape)
    return _correlated(image, weights, output, mode, cval, [origin] * image.ndim)


@implements(ndimage.uniform_filter1d)
def _uniform_filter1d(input: ArrayLike, size: int, *given: Any, **named: Any) -> Array:
    return _correlate1d(input, np.full(size, 1 / size), *given, **named)


def _in_all_axes(theirs: Callable[..., Any], is_convolution: bool) -> None:
    @implements(theirs)
    def ours(
        input: ArrayLike,
        weights: ArrayLike,
        output: Output | None = None,
        mode: str = "reflect",
        cval: ArrayLike = 0.0,
        origin: ArrayLike = 0,
        *,
        axes: Any = None,
    ) -> Array:
        image, weights = lift(input), lift(weights)
        origins = np.broadcast_to(nests.current_values(origin, "an origin"), weights.ndim)
        if axes is not None and np.size(axes) < image.ndim:
            # The axes of the weights go in ascending order, and the origins in the order given.
            axes = np.atleast_1d(axes) % image.ndim
            weights = weights.reshape(weights.shape + (1,) * (image.ndim - len(axes)))
            weights = moveaxis(weights, tuple(range(len(axes))), sorted(axes.tolist()))
            origins = np.eye(image.ndim, dtype=int)[axes].T @ origins
        if is_convolution:
            origins = -origins - (np.array(weights.shape) % 2 == 0)
        weights = np.flip(weights) if is_convolution else weights.conj()
        return _correlated(image, weights, output, mode, cval, origins.tolist())


_in_all_axes(ndimage.correlate, is_convolution=False)
_in_all_axes(ndimage.convolve, is_convolution=True)
