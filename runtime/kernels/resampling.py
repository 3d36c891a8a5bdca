"""Changing the length of one axis: interpolation and adaptive averaging.

Each mode is a sparse matrix from the old positions to the new, so the gradient is its transpose,
and a NaN reaches only its neighbours.
"""

import functools
from typing import Any

import numpy as np

from runtime.kernels import indexing, layouts


def resample(
    x: np.ndarray,
    dim: int,
    source: int,
    target: int,
    mode: str,
    step: float,
    align_corners: bool,
    antialias: bool,
    transposed: bool,
) -> np.ndarray:
    """Take axis `dim` from `source` positions to `target`, or back if `transposed`.

    `step` is the distance between new positions, in old ones. The modes are "nearest",
    "nearest-exact", "linear", "cubic" and "area".
    """
    if mode.startswith("nearest") and not transposed:
        return _gather(x, dim, _nearest(source, target, mode, step))
    if x.dtype.kind != "f":
        raise TypeError(f"{mode} resampling needs floating-point numbers, got {x.dtype}")
    working = np.promote_types(x.dtype, np.float32)
    matrix = _matrix(source, target, mode, step, align_corners, antialias, working)
    order = [dim, *(axis for axis in layouts.axis_order(x) if axis != dim)]
    lines = x.transpose(order)
    product = (matrix.T if transposed else matrix) @ layouts.as_matrix(
        lines, len(lines), x.size // len(lines)
    )
    product = product.reshape(len(product), *lines.shape[1:]).transpose(np.argsort(order))
    result = layouts.empty_like(x, shape=product.shape)
    result[...] = product
    return result


def _gather(x: np.ndarray, dim: int, indices: np.ndarray) -> np.ndarray:
    order = layouts.axis_order(x)
    result = indexing.take(x.transpose(order), indices, order.index(dim))
    return result.transpose(np.argsort(order))


def _nearest(source: int, target: int, mode: str, step: float) -> np.ndarray:
    # In float32 whatever the data, since that decides which side PyTorch takes at a boundary.
    positions = np.arange(target) + (0.5 if mode == "nearest-exact" else 0)
    scaled = (positions * np.float64(np.float32(step))).astype(np.float32)
    return np.minimum(scaled.astype(np.int64), source - 1)


@functools.lru_cache(maxsize=32)
def _matrix(
    source: int,
    target: int,
    mode: str,
    step: float,
    align_corners: bool,
    antialias: bool,
    dtype: np.dtype,
) -> Any:
    from scipy.sparse import csr_array

    new = np.arange(target)[:, None]
    if align_corners:
        step = (source - 1) / (target - 1) if target > 1 else 0.0
    radius = 2 if mode == "cubic" else 1
    if mode.startswith("nearest"):
        columns = _nearest(source, target, mode, step)[:, None]
        weights = np.ones(columns.shape)
    elif mode == "area":
        first, last = new * source // target, -(-(new + 1) * source // target)
        columns = first + np.arange((last - first).max(initial=0))
        weights = (columns < last) / (last - first)
    elif antialias:  # The filter widens with the step, and is cut off at the edges.
        centres, width = (new + 0.5) * step, max(step, 1.0)
        reach = int(np.ceil(radius * width))
        columns = centres.astype(np.int64) + np.arange(-reach, reach + 1)
        weights = _filter(mode, np.abs(columns + 0.5 - centres) / width, -0.5)
        weights *= (columns >= 0) & (columns < source)
        weights /= weights.sum(1, keepdims=True)
    else:  # The edges repeat.
        centres = new * step if align_corners else (new + 0.5) * step - 0.5
        columns = np.floor(centres).astype(np.int64) + np.arange(1 - radius, radius + 1)
        weights = _filter(mode, np.abs(columns - centres), -0.75)
    used = weights != 0
    rows, columns = np.nonzero(used)[0], columns[used].clip(0, source - 1)
    return csr_array((weights[used].astype(dtype), (rows, columns)), shape=(target, source))


def _filter(mode: str, distance: np.ndarray, a: float) -> np.ndarray:
    """The triangle, or Keys's cubic with slope `a` at distance 1."""
    if mode == "linear":
        return np.maximum(1 - distance, 0)
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = a * (distance - 1) * (distance - 2) ** 2
    return np.where(distance < 1, near, np.where(distance < 2, far, 0))
