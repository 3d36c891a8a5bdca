"""Matrix products, arranged so that BLAS gets few and large calls."""

import math

import numpy as np

from runtime.kernels import buffers, layouts

_NARROW = 16  # Columns below which a call of BLAS for each matrix costs more than a transposition.


def matmul(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """`a @ b`, as a new C-ordered array."""
    rank = b.ndim
    if 0 < rank < 3 and 0 < a.ndim < 3:
        # `dot` has the least overhead. With an inner size of 1 it would make 0 of 0 * inf.
        inner = len(b)
        if inner > 1 and a.size * b.size * a.itemsize < buffers.SMALLEST * inner * inner:
            return a.dot(b)
    _check(a.shape, b.shape)
    if a.dtype == b.dtype == np.float16:  # BLAS has no half precision.
        return matmul(a.astype(np.float32), b.astype(np.float32)).astype(np.float16)
    if rank < 3:
        rows = a if a.ndim == 2 else layouts.as_matrix(a, math.prod(a.shape[:-1]), len(b))
        product = _stacked(rows, b if rank == 2 else b[:, None])
        return product.reshape(a.shape[:-1] + b.shape[1:])
    if a.ndim == 1:
        return _stacked(a[None], b).reshape(b.shape[:-2] + b.shape[-1:])
    if a.ndim == 2 and b.shape[-1] < _NARROW <= len(a):
        return buffers.copy(matmul(b.mT, a.T).mT)
    return _stacked(a, b)


def _check(first: tuple[int, ...], second: tuple[int, ...]) -> None:
    if not first or not second:
        raise ValueError("both operands need at least one dimension")
    inner = second[-2] if len(second) > 1 else second[0]
    if first[-1] != inner:
        raise ValueError(
            f"shapes {first} and {second} cannot be multiplied: {first[-1]} != {inner}"
        )


def _stacked(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    batch = a.shape[:-2]
    if batch != b.shape[:-2]:
        batch = np.broadcast_shapes(batch, b.shape[:-2])
    dtype = a.dtype if a.dtype == b.dtype else np.result_type(a, b)
    result = buffers.empty((*batch, a.shape[-2], b.shape[-1]), dtype)
    if a.shape[-1] == 1:
        return np.multiply(a, b, result)
    return np.matmul(_for_blas(a), _for_blas(b), result)


def _for_blas(stack: np.ndarray) -> np.ndarray:
    """BLAS needs unit steps along one axis, which the broadcast gradient of a sum lacks."""
    row, column = stack.strides[-2:]
    rows, columns = stack.shape[-2:]
    size = stack.itemsize
    if (column == size and row >= columns * size) or (row == size and column >= rows * size):
        return stack
    return stack if stack.flags.c_contiguous else buffers.copy(stack)


def ranked(a: np.ndarray, b: np.ndarray, first: int, second: int) -> np.ndarray:
    """`a @ b` for operands that must have these numbers of axes, and that do not broadcast."""
    if a.ndim != first or b.ndim != second:
        raise ValueError(f"expected operands with {first} and {second} dimensions")
    if first == 3 and len(a) != len(b):
        raise ValueError(f"the batch sizes {len(a)} and {len(b)} differ")
    return matmul(a, b)


def cross(a: np.ndarray, b: np.ndarray, axis: int) -> np.ndarray:
    if a.ndim != b.ndim:
        raise ValueError("the operands must have the same number of dimensions")
    result = np.empty(np.broadcast_shapes(a.shape, b.shape), np.result_type(a, b))
    a, b, parts = (np.moveaxis(array, axis, 0) for array in (a, b, result))
    if len(a) != 3 or len(b) != 3:
        raise ValueError(f"dimension {axis} must have length 3")
    for i in range(3):
        parts[i] = a[i - 2] * b[i - 1] - a[i - 1] * b[i - 2]
    return result


def euclidean_distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The distance of each row of `a` to each row of `b`, mostly from one matrix product."""
    x, y = a.astype(np.float64), b.astype(np.float64)
    with np.errstate(all="ignore"):
        lengths = np.vecdot(x, x)[..., :, None] + np.vecdot(y, y)[..., None, :]
        squares = matmul(x, -2 * y.mT)
        squares += lengths
        # |x|² + |y|² - 2 x·y cancels for close points, and leaves the range for extreme ones.
        lengths *= 1e-3 if a.itemsize == 8 else 1e-7
        lengths += 1e-290
        doubtful = np.flatnonzero(~(squares > lengths))
        result = np.sqrt(squares, out=squares)
        x, y = (np.broadcast_to(v, result.shape[:-2] + v.shape[-2:]) for v in (x, y))
        step = max(1, 2**20 // max(1, x.shape[-1]))
        for start in range(0, len(doubtful), step):
            *batch, i, j = at = np.unravel_index(doubtful[start : start + step], result.shape)
            result[at] = np.hypot.reduce(x[(*batch, i)] - y[(*batch, j)], axis=-1, initial=0)
        return result.astype(a.dtype, copy=False)
