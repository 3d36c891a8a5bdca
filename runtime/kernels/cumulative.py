"""Running sums and products, and the linear recurrence that differentiates them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from runtime.kernels import axes, reduction, shapes

_RUN = 256  # Terms that may be combined one after another before rounding errors pile up.
_SAFE_LOGARITHM = 300
_WIDE_ROW = 256  # From here on, a call for each row beats NumPy's walk down each column.


def _doubled(dtype: np.dtype) -> np.dtype:
    return np.promote_types(dtype, np.float64)


def running(ufunc: np.ufunc, x: np.ndarray, dim: int, dtype: np.dtype | None = None) -> np.ndarray:
    axis, dtype = shapes.axis_of(dim, x.ndim), reduction.accumulator(x, dtype)
    x = reduction.cast(x, dtype)
    if not x.ndim:
        return x
    length = x.shape[axis]
    if dtype.kind in "fc" and (length > _RUN or dtype.itemsize == 2):
        return ufunc.accumulate(x, axis, _doubled(dtype)).astype(dtype, copy=False)
    if axis == x.ndim - 1 or x.shape[-1] < _WIDE_ROW:
        return ufunc.accumulate(x, axis, dtype)
    result = np.array(x, order="C")
    rows = np.moveaxis(result, axis, 0)
    for at in range(1, length):
        ufunc(rows[at - 1], rows[at], out=rows[at])
    return result


def reverse_cumsum(x: np.ndarray, dim: int) -> np.ndarray:
    return np.flip(running(np.add, np.flip(x, dim), dim), dim) if x.ndim else x


def shifted(x: np.ndarray, dim: int, fill: float, reverse: bool) -> np.ndarray:
    result = np.full_like(x, fill)
    if x.ndim:
        source, target = np.swapaxes(x, dim, 0), np.swapaxes(result, dim, 0)
        if reverse:
            target[:-1] = source[1:]
        else:
            target[1:] = source[:-1]
    return result


@np.errstate(all="ignore")
def recurrence(links: np.ndarray, terms: np.ndarray, dim: int, reverse: bool) -> np.ndarray:
    """h[i] = terms[i] + links[i] * h[i - 1], or h[i] = terms[i] + links[i + 1] * h[i + 1]."""
    if not terms.ndim:
        return terms
    dtype = np.result_type(links, terms)
    links, result = np.swapaxes(links, dim, 0)[1:], np.array(terms, dtype)
    rows = np.swapaxes(result, dim, 0)
    step = -1 if reverse else 1
    _solve(links[::step], rows[::step], np.multiply)
    if not np.isfinite(result).all() and np.isfinite(links).all():
        # A product of many links overflowed, which the recurrence itself need not do.
        wide = np.swapaxes(terms, dim, 0).astype(_doubled(dtype))
        _solve(links[::step].astype(wide.dtype), wide[::step], _absorbing_product)
        rows[...] = wide
    return result


def _solve(links: np.ndarray, h: np.ndarray, times: Callable[..., Any]) -> None:
    """Adds `links[i] * h[i]` to `h[i + 1]` for each i in turn, in linear work and log depth.

    Merging each pair of steps leaves a recurrence of half the length for the odd elements.
    """
    if len(h) < 2:
        return
    into_odd, into_even = links[::2], links[1::2]
    odd, even = h[1::2], h[::2]
    odd += times(into_odd, even[: len(odd)])
    _solve(times(into_odd[1:], into_even[: len(odd) - 1]), odd, times)
    even[1:] += times(into_even, odd[: len(into_even)])


def _absorbing_product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """A product in which an infinity stands for a large finite number."""
    return np.where((a == 0) | (b == 0), 0, a * b)


@np.errstate(all="ignore")
def cumprod_backward(grad: np.ndarray, x: np.ndarray, products: np.ndarray, dim: int) -> np.ndarray:
    if reduction.is_in_range(np.abs(products)):
        quotient = reverse_cumsum(grad * products, dim) / x
        if np.isfinite(quotient).all():
            return quotient
    wide = x.astype(_doubled(products.dtype))
    logs = running(np.add, np.log(np.where(wide == 0, 1, np.abs(wide))), dim)
    if np.abs(logs).max(initial=0) > _SAFE_LOGARITHM:  # The two factors below may leave the range.
        wide = wide.astype(np.promote_types(wide.dtype, np.longdouble))
    before = shifted(running(np.multiply, wide, dim), dim, 1, False)
    times = _absorbing_product if np.isfinite(x).all() and np.isfinite(grad).all() else np.multiply
    return times(before, recurrence(wide, grad, dim, True)).astype(products.dtype)


@np.errstate(all="ignore")
def cofactors(x: np.ndarray, dim: axes.Dims) -> np.ndarray:
    """For each element, the product of the others along `dim`."""
    try:
        with np.errstate(under="raise"):  # A partial product may lose digits and then recover.
            whole = reduction.product(x, dim, True)
        if reduction.is_in_range(np.abs(whole)):
            return whole / x
    except FloatingPointError:
        pass
    order, back, shape = axes.moved_last(x.shape, dim)
    moved = x.transpose(order)
    rows = moved.reshape(shape).astype(_doubled(x.dtype))
    before = shifted(np.cumprod(rows, -1), -1, 1, False)
    after = shifted(np.cumprod(rows[..., ::-1], -1), -1, 1, False)[..., ::-1]
    others = _rescued(before * after, rows)
    return others.astype(x.dtype).reshape(moved.shape).transpose(back)


def _rescued(others: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Where a partial product may have left the range, the same product by way of logarithms."""
    size = np.abs(rows)
    zero = size == 0
    logs = np.log(np.where(zero, 1, size))
    risky = np.abs(logs).sum(-1, keepdims=True)
    risky = (risky > -np.log(np.finfo(logs.dtype).tiny)) & np.isfinite(risky)
    if not risky.any():
        return others
    units = np.where(zero, 1, np.sign(rows))
    values = np.exp(logs.sum(-1, keepdims=True) - logs) * (units.prod(-1, keepdims=True) / units)
    return np.where(risky, np.where(zero.sum(-1, keepdims=True) > zero, 0, values), others)
