"""The spline interpolation of `scipy.ndimage`, in the image and in the coordinates."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from gradsmith.frontend.registry import implements
from gradsmith.numpy._array import Array, lift, ndarray, unwrap, wrap
from gradsmith.numpy._shapes import moveaxis
from gradsmith.numpy._values import plain, values_of
from gradsmith.scipy._operands import Output, delivered
from runtime.operators.registry import ops

# How the spline's coefficients go on beyond the edges, for each mode.
_BEYOND = dict.fromkeys(("mirror", "constant", "grid-constant", "wrap"), "mirror")
_BEYOND |= dict.fromkeys(("reflect", "grid-mirror", "nearest"), "reflect")
_BEYOND["grid-wrap"] = "grid-wrap"
_MARGIN = 12  # Pixels that SciPy adds where the filter has no exact condition for the edge.


def _filtered(image: ndarray, order: int, axes: Iterable[int], mode: str) -> Array:
    if image.dtype.kind == "c":
        real, imaginary = (_filtered(x, order, axes, mode) for x in (image.real, image.imag))
        return real + 1j * imaginary
    image = lift(image, np.float64)
    for axis in axes if order > 1 else ():
        rows = ops._spline_filter(unwrap(moveaxis(image, axis, -1)), order, _BEYOND[mode])
        image = moveaxis(wrap(rows), -1, axis)
    return image


def _check(order: int, mode: str) -> None:
    if not 0 <= order <= 5 or mode not in _BEYOND:
        raise RuntimeError(f"a spline of order {order} in the mode {mode!r} is not supported")


@implements(ndimage.spline_filter1d)
def _spline_filter1d(
    input: ArrayLike,
    order: int = 3,
    axis: int = -1,
    output: Output = np.float64,
    mode: str = "mirror",
) -> Any:
    _check(order, mode)
    return delivered(_filtered(image := lift(input), order, [axis], mode), image, output)


def _weights(fraction: Array, order: int) -> Array:
    """The values of the cardinal B-splines that are alive, this far along an interval."""
    values = np.ones_like(fraction := fraction[:, None])
    for degree in range(1, order + 1):
        rising = (fraction + np.arange(degree - 1, -1, -1)) / degree * values
        values = np.pad(values - rising, [(0, 0), (0, 1)]) + np.pad(rising, [(0, 0), (1, 0)])
    return values


def _folded(places: Array, size: int, mode: str) -> Array:
    """The pixels that stand for these, which may lie beyond the edges."""
    if mode in ("nearest", "grid-constant") or size == 1:
        return np.clip(places, 0, size - 1)
    if mode == "grid-wrap":
        return places % size
    is_reflected = _BEYOND[mode] == "reflect"
    places = places % (period := 2 * size - 2 * (not is_reflected))
    return np.minimum(places, period - is_reflected - places)


@implements(ndimage.map_coordinates)
def _map_coordinates(
    input: ArrayLike,
    coordinates: ArrayLike,
    output: Output | None = None,
    order: int = 3,
    mode: str = "constant",
    cval: ArrayLike = 0.0,
    prefilter: bool = True,
) -> Array:
    _check(order, mode)
    image, points = lift(input), lift(coordinates, np.float64)
    if points.ndim < 2 or len(points) != image.ndim:
        raise RuntimeError("invalid shape for coordinate array")
    c: Any = image
    margin = 0
    if prefilter and order > 1:
        if mode in ("nearest", "grid-constant"):
            c, margin = np.pad(c, _MARGIN, "edge"), _MARGIN
        if mode == "grid-constant":
            c = np.where(np.pad(np.ones(image.shape, bool), margin), c, cval)
        c = _filtered(c, order, range(c.ndim), mode)
    if mode == "grid-constant":  # Every pixel beyond the edge is then one in this frame.
        c, margin = np.where(np.pad(np.ones(c.shape, bool), 1), np.pad(c, 1), cval), margin + 1
    count = points.size // image.ndim
    alive, weights, inside = np.zeros((count, 1), int), np.ones((count, 1)), True
    for x, size in zip(points.reshape(image.ndim, count) + margin, c.shape, strict=True):
        is_inside = (x >= 0) & (x <= size - 1)
        if mode == "wrap" and size > 1:
            x = np.where(is_inside, x, x % (size - 1))
        elif mode == "constant":
            x, inside = np.where(is_inside, x, 0), inside & is_inside
        x = x + (0.0 if order % 2 else 0.5)
        start = np.floor(wrap(unwrap(x).detach()))
        if order == 1 and mode in ("constant", "wrap"):  # The last pixel takes the slope inside.
            start = np.minimum(start, size - 2)
        taps = _folded(start.astype(int)[:, None] + (np.arange(order + 1) - order // 2), size, mode)
        alive = (alive[:, :, None] * size + taps[:, None, :]).reshape(count, -1)
        weights = (weights[:, :, None] * _weights(x - start, order)[:, None, :]).reshape(count, -1)
    values = np.sum(c.reshape(-1)[alive] * weights, 1)
    values = np.where(inside, values, cval) if mode == "constant" else values
    return delivered(values.reshape(points.shape[1:]), image, output)


@implements(ndimage.affine_transform)
def _affine_transform(
    input: ArrayLike,
    matrix: ArrayLike,
    offset: ArrayLike = 0.0,
    output_shape: Sequence[int] | None = None,
    output: Output | None = None,
    *given: Any,
    **named: Any,
) -> Array:
    image, matrix = lift(input), lift(matrix, np.float64)
    if output_shape is None:
        output_shape = output.shape if isinstance(output, Array) and output.ndim else image.shape
    if matrix.ndim == 2 and matrix.shape[1] == (count := image.ndim) + 1:
        matrix, offset = matrix[:count, :count], matrix[:count, count]
    grid = np.indices(output_shape, float).reshape(len(output_shape), -1)
    points = matrix @ grid if matrix.ndim == 2 else matrix[:, None] * grid
    points = points + lift(offset, np.float64).reshape(-1, 1)
    return _map_coordinates(image, points.reshape(-1, *output_shape), output, *given, **named)


@implements(ndimage.shift)
def _shift(input: ArrayLike, shift: ArrayLike, *given: Any, **named: Any) -> Array:
    image = lift(input)
    return _affine_transform(image, np.ones(image.ndim), -lift(shift), image.shape, *given, **named)


@implements(ndimage.zoom)
def _zoom(
    input: ArrayLike, zoom: ArrayLike, *given: Any, grid_mode: bool = False, **named: Any
) -> Array:
    image = lift(input)
    factors = plain(zoom, "the factor of scipy.ndimage.zoom", values_of)
    old = np.array(image.shape)
    new = np.round(old * np.asarray(factors)).astype(int)
    scale = old / new if grid_mode else (old - 1) / np.maximum(new - 1, 1)
    offset = (scale - 1) / 2 * grid_mode
    return _affine_transform(image, scale, offset, tuple(new.tolist()), *given, **named)
