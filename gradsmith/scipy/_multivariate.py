"""Distributions of vectors and matrices.

SciPy whitens by eigenvectors, which have no derivative where eigenvalues repeat, as in a multiple
of the identity. A Cholesky factor has one. The other families run as SciPy wrote them.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import scipy.stats
from numpy.typing import ArrayLike

from gradsmith.frontend.assumptions import assumed
from gradsmith.frontend.registry import implements
from gradsmith.numpy import stop_gradient
from gradsmith.numpy._array import Array, Real, lift
from gradsmith.scipy import linalg
from gradsmith.scipy import special as sp
from gradsmith.scipy._continuous import LOG_ROOT_TAU
from gradsmith.scipy._masks import double, may_hold, nan_unless, seen, select
from gradsmith.scipy._powers import is_whole, power

_CUTOFF = 1e6 * np.finfo(float).eps  # SciPy drops eigenvalues below this share of the largest.


def as_matrix(cov: ArrayLike, size: int) -> Array:
    """A covariance that may be given as a number or as its diagonal."""
    cov = double(cov)
    return np.diag(cov * np.ones(size)) if cov.ndim < 2 else cov


class _Spread:
    """A covariance, given as a number, a diagonal or the lower triangle of a matrix.

    A singular one is differentiated among those of its rank. Its null space is filled with a
    multiple of the identity, whose share is then taken out of the determinant.
    """

    def __init__(self, cov: ArrayLike, size: int, singular: bool = False) -> None:
        cov = as_matrix(cov, size)
        if cov.shape != (size, size):
            raise ValueError(f"a covariance of shape {cov.shape} does not fit {size} dimensions")
        self.rank: Any = size
        self.null, filled = None, 0.0
        if singular:
            cov = np.tril(cov) + np.tril(cov, -1).T
            inverse = np.linalg.pinv(cov, _CUTOFF)
            null = np.eye(size) - inverse @ cov
            self.rank = np.rint(size - stop_gradient(np.trace(null)))
            self.null = np.where(self.rank < size, null, 0.0)
            self.reach = 1e3 * _CUTOFF * np.linalg.norm(stop_gradient(cov), 2)
            fill = 1 / np.maximum(stop_gradient(np.trace(inverse)), 1e-300)
            cov, filled = cov + fill * self.null, (size - self.rank) * np.log(fill) / 2
        self.factor = linalg.cholesky(cov, lower=True)
        self.log_root = np.sum(np.log(np.diagonal(self.factor))) - filled

    def whitened(self, rows: Array) -> Array:
        rows = rows if self.null is None else rows - rows @ self.null
        columns = rows.reshape(-1, rows.shape[-1]).T
        white = linalg.solve_triangular(self.factor, columns, lower=True, check_finite=False)
        return white.T.reshape(rows.shape)

    def squared_length(self, rows: Array) -> Array:
        white = self.whitened(rows)
        total = np.sum(white * white, -1)
        if self.null is None:
            return total
        off = np.linalg.norm(stop_gradient(rows @ self.null), axis=-1) > self.reach
        return select(seen(off), np.inf, total)


def centre(mean: ArrayLike | None, cov: ArrayLike) -> Array:
    mean = np.zeros(np.shape(double(cov))[:1] or 1) if mean is None else double(mean)
    if mean.ndim > 1 and mean.size > 1:
        raise ValueError(f"a mean must be a vector, got shape {mean.shape}")
    return mean.reshape(-1)


def _offsets(x: ArrayLike, mean: Array) -> Array:
    """As in SciPy, points lie along the last axis."""
    x = double(x)
    points = x.reshape(-1, 1) if mean.size == 1 and x.ndim < 2 else np.atleast_1d(x)
    if points.shape[-1] not in (1, mean.size):
        raise ValueError(f"points of shape {x.shape} do not lie in {mean.size} dimensions")
    return points - mean


def _normal(
    x: ArrayLike, mean: ArrayLike | None = None, cov: ArrayLike = 1, allow_singular: bool = False
) -> Any:
    if isinstance(cov, scipy.stats.Covariance):
        return NotImplemented
    mean = centre(mean, cov)
    spread = _Spread(1 if cov is None else cov, mean.size, allow_singular)
    volume = spread.log_root + spread.rank * LOG_ROOT_TAU
    return np.squeeze(-0.5 * spread.squared_length(_offsets(x, mean)) - volume)[()]


def _normal_entropy(mean: ArrayLike | None = None, cov: ArrayLike = 1) -> Any:
    if isinstance(cov, scipy.stats.Covariance):
        return NotImplemented
    spread = _Spread(cov, centre(mean, cov).size, singular=True)
    return lift(spread.log_root + spread.rank * (LOG_ROOT_TAU + 0.5))


def _student(
    x: ArrayLike,
    loc: ArrayLike | None = None,
    shape: ArrayLike = 1,
    df: ArrayLike = 1,
    allow_singular: bool = False,
) -> Any:
    loc, df = centre(loc, shape), double(1 if df is None else df)
    spread = _Spread(shape, loc.size, allow_singular)
    squared = spread.squared_length(_offsets(x, loc))
    normal = seen(df) == np.inf
    finite = select(normal, 1.0, df)
    power = (finite + loc.size) / 2
    volume = sp.gammaln(finite / 2) - sp.gammaln(power) + loc.size / 2 * np.log(finite / 2)
    value = select(normal, -0.5 * squared, -power * np.log1p(squared / finite) - volume)
    value = value - spread.log_root - loc.size * LOG_ROOT_TAU
    return np.squeeze(nan_unless(seen(df) > 0, value))[()]


def _matrix_normal(
    X: ArrayLike, mean: ArrayLike | None = None, rowcov: ArrayLike = 1, colcov: ArrayLike = 1
) -> Array:
    if mean is None:
        mean = np.zeros([(np.shape(double(cov)) or (1,))[0] for cov in (rowcov, colcov)])
    X, mean = double(X), double(mean)
    if mean.ndim != 2 or X.shape[-2:] != mean.shape:
        raise ValueError(f"matrices of shape {X.shape} do not fit a mean of shape {mean.shape}")
    height, width = mean.shape
    rows, columns = _Spread(rowcov, height), _Spread(colcov, width)
    squared = np.sum(rows.squared_length(columns.whitened(X - mean).mT), -1)
    volume = width * rows.log_root + height * columns.log_root + mean.size * LOG_ROOT_TAU
    return np.squeeze(-0.5 * squared - volume)[()]


def _inverse_wishart(x: ArrayLike, df: Real, scale: ArrayLike) -> Any:
    """SciPy's calls BLAS itself. Matrices lie along the first two axes."""
    scale = double(scale)
    size = len(scale) if scale.ndim else 1
    spread, x = _Spread(scale, size), double(x)
    x = np.diag(x) if x.ndim == 1 and size > 1 else x
    factors = np.linalg.cholesky(np.moveaxis(x.reshape(size, size, -1), -1, 0))
    if not assumed(np.all(seen(double(df)) > size - 1)):
        raise ValueError(
            "Degrees of freedom must be greater than the dimension of scale matrix minus 1."
        )
    ratio = np.linalg.solve(factors, spread.factor)
    log_roots = np.sum(np.log(np.linalg.diagonal(factors)), -1)
    volume = df * (size * np.log(2) / 2 - spread.log_root) + sp.multigammaln(df / 2, size)
    return np.squeeze(-np.sum(ratio * ratio, (1, 2)) / 2 - (df + size + 1) * log_roots - volume)[()]


@implements(scipy.stats.multivariate_normal.cdf)
def _normal_cdf(
    x: ArrayLike,
    mean: ArrayLike | None = None,
    cov: ArrayLike = 1,
    *others: object,
    **options: object,
) -> Any:
    """In two dimensions it is Plackett's integral, over the angle whose sine is the correlation."""
    if isinstance(cov, scipy.stats.Covariance) or options.get("lower_limit") is not None:
        return NotImplemented
    mean = centre(mean, cov)
    if mean.size != 2:
        return NotImplemented
    factor = _Spread(1 if cov is None else cov, 2).factor
    offsets = _offsets(x, mean)
    scales = np.sqrt(np.sum(factor * factor, 1))
    scores = np.clip(offsets, -40 * scales, 40 * scales) / scales
    h, k = scores[..., :1], scores[..., 1:]
    angle = np.arctan2(factor[1, 0], factor[1, 1])
    nodes, weights = _crowded_rule()
    sine, cosine = np.sin(angle * nodes), np.cos(angle * nodes)
    excess = np.exp(-(((h - k * sine) / cosine) ** 2 + k * k) / 2) @ weights * angle / (2 * np.pi)
    return np.squeeze(np.prod(sp.ndtr(scores), -1) + excess)[()]


@cache
def _crowded_rule() -> tuple[Any, Any]:
    """Gauss's rule on pieces of [0, 1] that shrink towards 1, where a strong correlation acts."""
    nodes, weights = np.polynomial.legendre.leggauss(16)
    ends = np.append(1 - 0.4 ** np.arange(12), 1)
    halves = np.diff(ends)[:, None] / 2
    return (ends[:-1, None] + halves * (nodes + 1)).ravel(), (halves * weights).ravel()


@implements(scipy.stats.gaussian_kde.logpdf)
def _log_estimate(kde: scipy.stats.gaussian_kde, x: ArrayLike) -> Any:
    points = np.atleast_2d(double(x))
    points = points.T if len(points) == 1 and points.shape[1] == kde.d else points
    if len(points) != kde.d:
        raise ValueError(f"points have dimension {len(points)}, dataset has dimension {kde.d}")
    dataset, covariance, weights = map(double, (kde.dataset, kde.covariance, kde.weights))
    spread = _Spread(covariance, kde.d)
    gaps = spread.whitened(points.T)[:, None] - spread.whitened(dataset.T)
    mixed = sp.logsumexp(-0.5 * np.sum(gaps * gaps, -1), -1, weights)
    return mixed - spread.log_root - kde.d * LOG_ROOT_TAU


@implements(scipy.stats.gaussian_kde.evaluate)
def _estimate(kde: scipy.stats.gaussian_kde, points: ArrayLike) -> Any:
    return np.exp(_log_estimate(kde, points))


def _log_product(logarithm: Real, bases: Array, exponents: Array) -> Array:
    return logarithm + np.sum(sp.xlogy(exponents, bases), -1)


def _product(logarithm: Real, bases: Array, exponents: Array) -> Any:
    """A power of zero stays a power, since its logarithm has no slope there."""
    zero = seen(bases) == 0
    rest = _log_product(logarithm, select(zero, 1.0, bases), exponents)
    if not may_hold(zero):
        return np.exp(rest)
    return np.exp(np.minimum(rest, 700)) * np.prod(power(np.where(zero, bases, 1.0), exponents), -1)


@implements(scipy.stats.multinomial.pmf)
def _multinomial(x: ArrayLike, n: ArrayLike, p: ArrayLike) -> Any:
    x, n, p = double(x), double(n), double(p)
    counts, shares = seen(x), seen(p)
    valid = np.all(shares >= 0, -1) & (abs(shares.sum(-1) - 1) <= 1e-8) & (seen(n) >= 0)
    possible = np.all((counts >= 0) & is_whole(x), -1) & (counts.sum(-1) == seen(n))
    x = np.where(possible[..., None], x, 0.0)
    ways = sp.gammaln(n + 1) - np.sum(sp.gammaln(x + 1), -1)
    return nan_unless(valid, np.where(possible, _product(ways, p, x), 0.0))[()]


def _dirichlet(product: Callable[..., Any], x: ArrayLike, alpha: ArrayLike) -> Array:
    """As in SciPy, points lie along the first axis and may lack their last share.

    It is NaN for a point off the simplex.
    """
    x, alpha = double(x), double(alpha)
    if alpha.ndim != 1 or x.ndim not in (1, 2) or len(alpha) - len(x) not in (0, 1):
        raise ValueError(f"points of shape {x.shape} do not fit an alpha of shape {alpha.shape}")
    if len(x) < len(alpha):
        x = np.concatenate([x, 1 - np.sum(x, 0, keepdims=True)])
    shares = seen(x)
    valid = np.all(seen(alpha) > 0) & np.all(shares >= 0, 0) & (abs(shares.sum(0) - 1) <= 1e-8)
    scale = sp.gammaln(np.sum(alpha)) - np.sum(sp.gammaln(alpha))
    return np.squeeze(nan_unless(valid, product(scale, x.T, alpha - 1)))[()]


def _densities(logpdf: Callable[..., Any]) -> dict[str, Callable[..., Any]]:
    def pdf(*args: object, **kwargs: object) -> Any:
        logarithm = logpdf(*args, **kwargs)
        if logarithm is NotImplemented:
            return logarithm
        vanishes = seen(logarithm) == -np.inf
        return select(vanishes, 0.0, np.exp(logarithm))[()]

    return {"logpdf": logpdf, "pdf": pdf}


METHODS: dict[str, dict[str, Callable[..., Any]]] = {
    "multivariate_normal": {**_densities(_normal), "entropy": _normal_entropy},
    "multivariate_t": _densities(_student),
    "matrix_normal": _densities(_matrix_normal),
    "invwishart": _densities(_inverse_wishart),
    "dirichlet": {
        "logpdf": partial(_dirichlet, _log_product),
        "pdf": partial(_dirichlet, _product),
    },
}
for _name, _methods in METHODS.items():
    for _method, _ours in _methods.items():
        implements(getattr(getattr(scipy.stats, _name), _method))(_ours)
