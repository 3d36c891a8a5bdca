"""All of `scipy.special`. Its ufuncs reach the table by themselves, and these functions do here."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.special
from numpy.typing import ArrayLike

from gradsmith.frontend.registry import implements, refuses
from gradsmith.numpy import stop_gradient
from gradsmith.numpy._array import Array, deliver, inexact, lift, ndarray, unwrap, wrap
from gradsmith.numpy._options import Axes
from gradsmith.numpy._registry import only
from gradsmith.numpy._shapes import moveaxis
from gradsmith.numpy._ufuncs import lanes_of, reduced_axes
from gradsmith.numpy._values import plain
from gradsmith.scipy._routing import in_place_of, passed_through
from runtime.operators.registry import ops
from runtime.tensor import Tensor

__all__ = ["log_softmax", "logsumexp", "multigammaln", "polygamma", "softmax"]


def __getattr__(name: str) -> Any:
    found = passed_through(scipy.special, name)
    # Under SCIPY_ARRAY_API=1 SciPy wraps its ufuncs in functions that hide them from dispatch.
    inner = getattr(found, "__wrapped__", None)
    globals()[name] = inner if isinstance(inner, np.ufunc) else found
    return globals()[name]


def _peak(a: ArrayLike, axes: tuple[int, ...]) -> Array:
    """A constant to subtract, after which no exponential overflows."""
    peak = np.max(stop_gradient(a).real, axes, keepdims=True, initial=-np.inf)
    return np.where(np.isfinite(peak), peak, 0)


@in_place_of(scipy.special.logsumexp)
def logsumexp(
    a: ArrayLike,
    axis: Axes | None = None,
    b: ArrayLike | None = None,
    keepdims: bool = False,
    return_sign: bool = False,
) -> Any:
    """`log(sum(b * exp(a)))` without overflow, or that of the sum's magnitude and its sign."""
    a = np.atleast_1d(inexact(a))
    if (
        b is None
        and not return_sign
        and a.dtype.kind == "f"
        and (axes := reduced_axes(axis, a.ndim))
    ):
        return wrap(ops.logsumexp(unwrap(a), axes, bool(keepdims)), True)
    weights: Any = inexact(1 if b is None else b)
    if b is None or type(b) in (int, float):
        weights = weights.astype(a.dtype)
    a, weights = np.broadcast_arrays(a, weights)
    axes = reduced_axes(axis, a.ndim)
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


def _over_lanes(
    operator: Callable[[Tensor, int], Tensor], x: ndarray, axes: tuple[int, ...]
) -> Array:
    """An operator of one axis, over several."""
    if len(axes) == 1:
        return wrap(operator(unwrap(x), axes[0]))
    last = range(x.ndim - len(axes), x.ndim)
    lanes = wrap(operator(unwrap(lanes_of(x, axes)), -1))
    return moveaxis(lanes.reshape(moveaxis(x, axes, last).shape), last, axes)[()]


@in_place_of(scipy.special.softmax)
def softmax(x: ArrayLike, axis: Axes | None = None) -> Array:
    """`exp(x) / sum(exp(x))` over `axis`, by default over all of them."""
    x = inexact(x)
    if x.dtype.kind == "c":
        return np.exp(log_softmax(x, axis))
    return _over_lanes(ops.softmax, x, reduced_axes(axis, x.ndim))


@in_place_of(scipy.special.log_softmax)
def log_softmax(x: ArrayLike, axis: Axes | None = None) -> Array:
    """The logarithm of `softmax`, which stays finite where that underflows."""
    x = inexact(x)
    axes = reduced_axes(axis, x.ndim)
    if x.dtype.kind == "c":
        shifted = x - _peak(x, axes)
        return shifted - np.log(np.sum(np.exp(shifted), axes, keepdims=True))
    return _over_lanes(ops.log_softmax, x, axes)


@in_place_of(scipy.special.polygamma)
def polygamma(n: ArrayLike, x: ArrayLike) -> Array:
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
def multigammaln(a: ArrayLike, d: int) -> ndarray:
    """The logarithm of the multivariate gamma function of dimension `d`, and NaN off its domain."""
    a = inexact(a)
    return wrap(
        ops.mvlgamma(unwrap(a * np.where(a > (d - 1) / 2, 1, np.nan).astype(a.dtype)), d), True
    )


@implements(scipy.special.zeta)
def _zeta(x: ArrayLike, q: ArrayLike | None = None, out: Array | None = None) -> Array:
    x = unwrap(inexact(x))
    result = ops._riemann_zeta(x) if q is None else ops._hurwitz_zeta(x, unwrap(inexact(q)))
    return deliver(wrap(result, True), out)


@implements(scipy.special.lambertw)
def _lambertw(z: ArrayLike, k: int = 0, tol: float = 1e-8) -> ndarray:
    return wrap(ops._lambertw(unwrap(lift(z, np.complex128)), k), True)


def _spherical_bessel(family: str, n: ArrayLike, z: ArrayLike, derivative: bool = False) -> ndarray:
    operator = ops._spherical_bessel_slope if derivative else ops._spherical_bessel
    return wrap(operator(unwrap(lift(n, np.int64)), unwrap(inexact(z)), family), True)


for _family in ("jn", "yn", "in", "kn"):
    implements(getattr(scipy.special, f"spherical_{_family}"))(partial(_spherical_bessel, _family))


def _spherical_harmonic(
    n: ArrayLike, m: ArrayLike, theta: ArrayLike, phi: ArrayLike, *, diff_n: int = 0
) -> Any:
    """By a Gegenbauer polynomial and a power of the sine, which are smooth at the poles."""
    only("scipy.special.sph_harm_y", "diff_n", diff_n, 0)
    n, m = (np.asarray(plain(value, "the indices of sph_harm_y")) for value in (n, m))
    k = np.minimum(np.abs(m), n)
    halves = scipy.special.gammaln([n - k + 1, n + k + 1, k + 0.5 + 0 * n])
    size = np.exp((halves[0] - halves[1]) / 2 + halves[2] + k * np.log(2)) * np.sqrt(2 * n + 1)
    size = size / (2 * np.pi) * (-1.0) ** np.maximum(m, 0) * (np.abs(m) <= n)
    polar = np.sin(theta) ** k * scipy.special.eval_gegenbauer(n - k, k + 0.5, np.cos(theta))
    return size * polar * np.exp(1j * m * lift(phi))


if hasattr(scipy.special, "sph_harm_y"):  # From SciPy 1.15.
    implements(scipy.special.sph_harm_y)(_spherical_harmonic)

refuses(scipy.special.diric, "write it as sin(n * x / 2) / (n * sin(x / 2))")
