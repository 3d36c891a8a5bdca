"""Arrays that keep the order in which another array's axes lie in memory.

NumPy is several times faster when all operands of a call share one order. Convolutions put the
batch axis last, and the kernels that follow them keep it there.
"""

import numpy as np
from numpy.typing import DTypeLike

from runtime.kernels import buffers


def axis_order(array: np.ndarray) -> list[int]:
    """The axes from outermost in memory to innermost. A broadcast array counts as C-ordered."""
    strides = array.strides
    if array.flags.c_contiguous or any(
        s == 0 and n > 1 for s, n in zip(strides, array.shape, strict=True)
    ):
        return list(range(array.ndim))
    return sorted(range(array.ndim), key=lambda axis: -abs(strides[axis]))


def empty_like(
    model: np.ndarray, dtype: DTypeLike | None = None, shape: tuple[int, ...] | None = None
) -> np.ndarray:
    """A dense, uninitialised array with the axis order of `model`."""
    dtype = model.dtype if dtype is None else dtype
    shape = model.shape if shape is None else shape
    if model.flags.c_contiguous:
        return buffers.empty(shape, dtype)
    order = axis_order(model)
    dense = buffers.empty(tuple(shape[axis] for axis in order), dtype)
    return dense.transpose([order.index(axis) for axis in range(len(order))])


def zeros_like(
    model: np.ndarray, dtype: np.dtype | None = None, shape: tuple[int, ...] | None = None
) -> np.ndarray:
    result = empty_like(model, dtype, shape)
    result.ravel("K").view(np.uint8).fill(0)  # Bytes are filled by memset, twice as fast.
    return result


def arranged_like(array: np.ndarray, model: np.ndarray) -> np.ndarray:
    """`array` in the axis order of `model`, copied only if it has another."""
    if array.strides == model.strides or axis_order(array) == axis_order(model):
        return array
    result = empty_like(model, array.dtype, array.shape)
    result[...] = array
    return result


def flat(array: np.ndarray, model: np.ndarray) -> np.ndarray:
    """The elements of `array` in the memory order of `model`: a view if it is laid out so."""
    return np.asarray(array).transpose(axis_order(model)).reshape(-1)


def as_matrix(array: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """`array` reshaped, with the copy that this may need taken from the pool."""
    if array.shape == (rows, columns):
        return array
    return (array if array.flags.c_contiguous else buffers.copy(array)).reshape(rows, columns)
