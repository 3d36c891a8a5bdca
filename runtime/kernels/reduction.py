"""Sums, means and products, with PyTorch's dtypes."""

import math

import numpy as np

from runtime.kernels import axes, layouts, shapes

_SMALL = 1 << 11  # Below this size the cost of a call dominates.
_SHORT_ROW = 128  # NumPy's fixed cost for each row dominates up to here, and einsum has less.
_RUN = 256  # Terms that may be added one after another before rounding errors pile up.


def accumulator(x: np.ndarray, dtype: np.dtype | None) -> np.dtype:
    """The dtype of a sum or a product."""
    if dtype is not None:
        return np.dtype(dtype)
    return x.dtype if x.dtype.kind in "fc" else np.dtype(np.int64)


def cast(x: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return x if x.dtype == dtype else shapes.cast(x, dtype)


def check_inexact(dtype: np.dtype) -> None:
    if dtype.kind not in "fc":
        raise TypeError(f"expected a floating-point or complex dtype, got {np.dtype(dtype)}")


def check_ordered(x: np.ndarray) -> None:
    if x.dtype.kind == "c":
        raise TypeError("complex numbers have no order")


def is_in_range(sizes: np.ndarray) -> bool:
    """Whether no magnitude is so small that underflow cost it digits, or is infinite or NaN."""
    limits = np.finfo(sizes.dtype)
    low, high = (sizes.min(), sizes.max()) if sizes.size > 1 else (sizes, sizes)
    return not sizes.size or bool(limits.tiny / limits.eps <= low and high <= limits.max)


def total(
    x: np.ndarray,
    dim: axes.Dims = None,
    keepdim: bool = False,
    dtype: np.dtype | None = None,
) -> np.ndarray:
    over = None if dim is None else axes.reduced(x.ndim, dim)
    if dtype is not None or x.dtype.kind not in "fc":
        dtype = accumulator(x, dtype)
        if dtype.kind not in "fc":
            terms = x if x.dtype.kind in "biu" else cast(x, dtype)
            return terms.sum(over, dtype, keepdims=keepdim)
        x = cast(x, dtype)
    if x.itemsize == 2:
        return total(x.astype(np.float32), dim, keepdim).astype(x.dtype)
    if x.size < _SMALL:
        return np.add.reduce(x, axis=over, keepdims=keepdim)  # type: ignore[call-overload]
    over, order = axes.reduced(x.ndim, dim), layouts.axis_order(x)
    if x.flags.c_contiguous or not (lying := x.transpose(order)).flags.c_contiguous:
        sums = _large_total(x, over)
    else:
        places = tuple(sorted(map(order.index, over)))
        sums = _large_total(lying, places).reshape(axes.kept_shape(lying.shape, places))
        sums = sums.transpose(np.argsort(order))
    return sums.reshape((axes.kept_shape if keepdim else axes.dropped_shape)(x.shape, dim))


def _large_total(x: np.ndarray, over: tuple[int, ...]) -> np.ndarray:
    """NumPy adds pairwise only along the axis that is last in memory, and elsewhere in a row."""
    length = axes.count(x.shape, over)
    if x.flags.c_contiguous and over[-1] - over[0] == len(over) - 1:
        return _middle_total(x.reshape(math.prod(x.shape[: over[0]]), length, -1))
    if length <= _RUN:
        return np.add.reduce(x, over)
    return np.add.reduce(x, over, np.promote_types(x.dtype, np.float64)).astype(x.dtype)


def _middle_total(x: np.ndarray) -> np.ndarray:
    before, length, after = x.shape
    if after == 1 and length > _SHORT_ROW:
        return np.add.reduce(x, 1)
    if length <= _RUN:
        return np.einsum("anb->ab", x)
    # Folding the axis into long rows adds whole rows at a time, however short the last axis is.
    width = length // _RUN + 1
    whole = length - length % width
    folded = np.add.reduce(x[:, :whole].reshape(before, -1, width, after), 1)
    folded[:, : length - whole] += x[:, whole:]
    return _middle_total(folded)


def mean(
    x: np.ndarray,
    dim: axes.Dims = None,
    keepdim: bool = False,
    dtype: np.dtype | None = None,
) -> np.ndarray:
    x = x if dtype is None else cast(x, np.dtype(dtype))
    check_inexact(x.dtype)
    if x.itemsize == 2:
        return mean(x.astype(np.float32), dim, keepdim).astype(x.dtype)
    count = axes.count(x.shape, dim)
    return total(x, dim, keepdim) / count if count else total(x, dim, keepdim) * math.nan


def product(
    x: np.ndarray,
    dim: axes.Dims = None,
    keepdim: bool = False,
    dtype: np.dtype | None = None,
) -> np.ndarray:
    dtype = accumulator(x, dtype)
    return cast(x, dtype).prod(axes.reduced(x.ndim, dim), dtype, keepdims=keepdim)


def truth(ufunc: np.ufunc, x: np.ndarray, dim: axes.Dims, keepdim: bool) -> np.ndarray:
    """`all` or `any`. As in PyTorch, an empty `dim` reduces nothing here, and uint8 stays uint8."""
    over = () if dim == () else axes.reduced(x.ndim, dim)
    found = ufunc.reduce(x if x.dtype.kind == "b" else x != 0, over, keepdims=keepdim)
    return found.astype(np.uint8) if x.dtype == np.uint8 else found
