"""All of `scipy.special`. Its ufuncs reach the table by themselves, and these functions do here."""

from typing import Any

import numpy as np
import scipy.special
from numpy.lib.array_utils import normalize_axis_tuple

from gradsmith.numpy import stop_gradient
from gradsmith.numpy._array import inexact, unwrap, wrap
from gradsmith.numpy._values import plain
from gradsmith.scipy._routing import in_place_of, passed_through
from runtime.registry import ops

__all__ = ["log_softmax", "logsumexp", "multigammaln", "polygamma", "softmax"]


def __getattr__(name: str) -> Any:
    return passed_through(scipy.special, name)


def _axes(axis: Any, rank: int) -> tuple[int, ...]:
    return tuple(range(rank)) if axis is None else normalize_axis_tuple(axis, rank)


def _peak(a: Any, axes: tuple[int, ...]) -> Any:
    """A constant to subtract, after which no exponential overflows."""
    peak = np.max(stop_gradient(a).real, axes, keepdims=True, initial=-np.inf)
    return np.where(np.isfinite(peak), peak, 0)


@in_place_of(scipy.special.logsumexp)
def logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    """`log(sum(b * exp(a)))` without overflow, or that of the sum's magnitude and its sign."""
    a = np.atleast_1d(inexact(a))
    if b is None and not return_sign and a.dtype.kind == "f" and (axes := _axes(axis, a.ndim)):
        return wrap(ops.logsumexp(unwrap(a), axes, keepdims), True)
    weights = inexact(1 if b is None else b)
    if b is None or type(b) in (int, float):
        weights = weights.astype(a.dtype)
    a, weights = np.broadcast_arrays(a, weights)
    axes = _axes(axis, a.ndim)
    peak = _peak(np.where(weights == 0, -np.inf, a), axes)
    # A term of weight zero adds nothing, however large it is.
    limit = float(np.log(np.finfo(a.dtype).max)) - 1
    shifted = np.where((weights == 0) & ~((a - peak).real < limit), limit, a - peak)
    total = np.sum(weights * np.exp(shifted), axes, keepdims=keepdims)
    peak = peak.reshape(total.shape)
    with np.errstate(divide="ignore", invalid="ignore"):
        if return_sign:
            return np.log(np.abs(total)) + peak, np.sign(total)
        return np.log(total) + peak


@in_place_of(scipy.special.softmax)
def softmax(x: Any, axis: Any = None) -> Any:
    """`exp(x) / sum(exp(x))` over `axis`, by default over all of them."""
    x = inexact(x)
    axes = _axes(axis, x.ndim)
    if len(axes) == 1 and x.dtype.kind == "f":
        return wrap(ops.softmax(unwrap(x), axes[0]))
    terms = np.exp(x - _peak(x, axes))
    return terms / np.sum(terms, axes, keepdims=True)


@in_place_of(scipy.special.log_softmax)
def log_softmax(x: Any, axis: Any = None) -> Any:
    """The logarithm of `softmax`, which stays finite where that underflows."""
    x = inexact(x)
    axes = _axes(axis, x.ndim)
    if len(axes) == 1 and x.dtype.kind == "f":
        return wrap(ops.log_softmax(unwrap(x), axes[0]))
    shifted = x - _peak(x, axes)
    return shifted - np.log(np.sum(np.exp(shifted), axes, keepdims=True))


@in_place_of(scipy.special.polygamma)
def polygamma(n: Any, x: Any) -> Any:
    """The `n`-th derivative of `digamma` at `x`."""
    orders, x = np.asarray(plain(n, "the order of polygamma")), inexact(x)
    if (orders != orders.astype(int)).any():
        raise ValueError("polygamma: the order must be a whole number")
    result = np.broadcast_to(x, np.broadcast_shapes(orders.shape, x.shape))
    for order in np.unique(orders):
        chosen = orders == order
        term = ops.polygamma(int(order), unwrap(np.where(chosen, x, 1)))
        result = np.where(chosen, wrap(term), result)
    return result[()]


@in_place_of(scipy.special.multigammaln)
def multigammaln(a: Any, d: int) -> Any:
    """The logarithm of the multivariate gamma function of dimension `d`, and NaN off its domain."""
    a = inexact(a)
    return wrap(
        ops.mvlgamma(unwrap(a * np.where(a > (d - 1) / 2, 1, np.nan).astype(a.dtype)), d), True
    )
