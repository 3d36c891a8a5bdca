"""All of `scipy.stats`, with differentiable densities and tails for the common distributions.

Those of one variable have `logpdf` and `pdf` (or `logpmf` and `pmf`), `cdf`, `sf`, `logcdf` and
`logsf`, which are differentiable in all their continuous arguments.
"""

import math
from typing import Any

import numpy as np
import scipy.special as sp
import scipy.stats

from gradsmith.scipy import linalg
from gradsmith.scipy._distribution import Distribution, Law, doubles, nan_unless, univariate
from gradsmith.scipy._routing import passed_through

__all__ = [
    "bernoulli",
    "beta",
    "binom",
    "cauchy",
    "chi2",
    "dirichlet",
    "expon",
    "gamma",
    "geom",
    "gumbel_r",
    "halfnorm",
    "invgamma",
    "laplace",
    "logistic",
    "lognorm",
    "multivariate_normal",
    "nbinom",
    "norm",
    "pareto",
    "poisson",
    "t",
    "uniform",
    "weibull_min",
]

_LOG_ROOT_TAU = math.log(math.tau) / 2


def __getattr__(name: str) -> Any:
    return passed_through(scipy.stats, name)


def _from_zero(*shapes: Any) -> tuple[float, float]:
    return 0.0, np.inf


def _above_zero(*shapes: Any) -> tuple[float, float]:
    return math.ulp(0), np.inf


def _unit_interval(*shapes: Any) -> tuple[float, float]:
    return 0.0, 1.0


def _symmetric(name: str, log_density: Any, cdf: Any, logcdf: Any = None) -> Distribution:
    logsf = None if logcdf is None else lambda z: logcdf(-z)
    law = Law(log_density, cdf, lambda z, *shapes: cdf(-z, *shapes), logcdf=logcdf, logsf=logsf)
    return univariate(name, law)


def _by_log_tail(name: str, log_density: Any, logsf: Any, support: Any) -> Distribution:
    law = Law(
        log_density,
        cdf=lambda *point: -np.expm1(logsf(*point)),
        sf=lambda *point: np.exp(logsf(*point)),
        logsf=logsf,
        support=support,
        inside=2.0,
    )
    return univariate(name, law)


def _laplace_cdf(z: Any) -> Any:
    # Not `abs`, whose slope of 0 at 0 would hide the density there.
    nearer = np.exp(np.where(z < 0, z, -z)) / 2
    return np.where(z < 0, nearer, 1 - nearer)


def _laplace_logcdf(z: Any) -> Any:
    return np.where(z < 0, z - math.log(2), np.log1p(-np.exp(np.where(z < 0, z, -z)) / 2))


norm = _symmetric("norm", lambda z: -z * z / 2 - _LOG_ROOT_TAU, sp.ndtr, sp.log_ndtr)
laplace = _symmetric("laplace", lambda z: -np.abs(z) - math.log(2), _laplace_cdf, _laplace_logcdf)
logistic = _symmetric(
    "logistic", lambda z: sp.log_expit(z) + sp.log_expit(-z), sp.expit, sp.log_expit
)
cauchy = _symmetric(
    "cauchy",
    lambda z: -2 * np.log(np.hypot(1, z)) - math.log(math.pi),
    lambda z: np.arctan2(1, -z) / math.pi,
)


def _t_log_density(z: Any, df: Any) -> Any:
    normal = df == np.inf
    df = np.where(normal, 1.0, df)
    value = -(df + 1) / 2 * np.log1p(z * z / df) - np.log(df) / 2 - sp.betaln(df / 2, 0.5)
    return np.where(normal, -z * z / 2 - _LOG_ROOT_TAU, value)


t = _symmetric("t", _t_log_density, lambda z, df: sp.stdtr(df, z))
expon = _by_log_tail("expon", np.negative, np.negative, _from_zero)
weibull_min = _by_log_tail(
    "weibull_min",
    lambda z, c: np.log(c) + sp.xlogy(c - 1, z) - z**c,
    lambda z, c: -(z**c),
    _from_zero,
)
pareto = _by_log_tail(
    "pareto",
    lambda z, b: np.log(b) - (b + 1) * np.log(z),
    lambda z, b: -b * np.log(z),
    lambda b: (1.0, np.inf),
)
uniform = univariate("uniform", Law(lambda z: 0 * z, lambda z: z, lambda z: 1 - z, _unit_interval))
gumbel_r = univariate(
    "gumbel_r",
    Law(
        lambda z: -z - np.exp(-z),
        cdf=lambda z: np.exp(-np.exp(-z)),
        sf=lambda z: -np.expm1(-np.exp(-z)),
        logcdf=lambda z: -np.exp(-z),
    ),
)
halfnorm = univariate(
    "halfnorm",
    Law(
        lambda z: math.log(2) - z * z / 2 - _LOG_ROOT_TAU,
        cdf=lambda z: sp.erf(z / math.sqrt(2)),
        sf=lambda z: 2 * sp.ndtr(-z),
        support=_from_zero,
    ),
)
lognorm = univariate(
    "lognorm",
    Law(
        lambda z, s: -((np.log(z) / s) ** 2) / 2 - np.log(z) - np.log(s) - _LOG_ROOT_TAU,
        cdf=lambda z, s: sp.ndtr(np.log(z) / s),
        sf=lambda z, s: sp.ndtr(-np.log(z) / s),
        logcdf=lambda z, s: sp.log_ndtr(np.log(z) / s),
        logsf=lambda z, s: sp.log_ndtr(-np.log(z) / s),
        support=_above_zero,
    ),
)
gamma = univariate(
    "gamma",
    Law(
        lambda z, a: sp.xlogy(a - 1, z) - z - sp.gammaln(a),
        cdf=lambda z, a: sp.gammainc(a, z),
        sf=lambda z, a: sp.gammaincc(a, z),
        support=_from_zero,
    ),
)
chi2 = univariate(
    "chi2",
    Law(
        lambda z, df: sp.xlogy(df / 2 - 1, z / 2) - z / 2 - sp.gammaln(df / 2) - math.log(2),
        cdf=lambda z, df: sp.gammainc(df / 2, z / 2),
        sf=lambda z, df: sp.gammaincc(df / 2, z / 2),
        support=_from_zero,
    ),
)
invgamma = univariate(
    "invgamma",
    Law(
        lambda z, a: -(a + 1) * np.log(z) - 1 / z - sp.gammaln(a),
        cdf=lambda z, a: sp.gammaincc(a, 1 / z),
        sf=lambda z, a: sp.gammainc(a, 1 / z),
        support=_above_zero,
    ),
)
beta = univariate(
    "beta",
    Law(
        lambda z, a, b: sp.xlogy(a - 1, z) + sp.xlog1py(b - 1, -z) - sp.betaln(a, b),
        cdf=lambda z, a, b: sp.betainc(a, b, z),
        sf=lambda z, a, b: sp.betaincc(a, b, z),
        support=_unit_interval,
    ),
)


def _is_probability(p: Any) -> Any:
    return (p >= 0) & (p <= 1)


def _log_power(count: Any, logarithm: Any, of: Any) -> Any:
    """`count * logarithm(of)`. For a count of zero that is 0, and flat even at the pole."""
    return count * logarithm(np.where(count == 0, 0.5, of))


def _binomial_log_mass(k: Any, n: Any, p: Any) -> Any:
    ways = -np.log1p(n) - sp.betaln(n - k + 1, k + 1)
    return ways + _log_power(k, np.log, p) + _log_power(n - k, np.log1p, -p)


poisson = univariate(
    "poisson",
    Law(
        lambda k, mu: _log_power(k, np.log, mu) - mu - sp.gammaln(k + 1),
        cdf=lambda k, mu: sp.gammaincc(k + 1, mu),
        sf=lambda k, mu: sp.gammainc(k + 1, mu),
        support=_from_zero,
        inside=0.0,
        valid=lambda mu: mu >= 0,
    ),
)
bernoulli = univariate(
    "bernoulli",
    Law(
        lambda k, p: _log_power(k, np.log, p) + _log_power(1 - k, np.log1p, -p),
        cdf=lambda k, p: 1 - p + 0 * k,
        sf=lambda k, p: p + 0 * k,
        support=_unit_interval,
        inside=0.0,
        valid=_is_probability,
    ),
)
binom = univariate(
    "binom",
    Law(
        _binomial_log_mass,
        cdf=lambda k, n, p: sp.betaincc(k + 1, np.maximum(n - k, 1), p),
        sf=lambda k, n, p: sp.betainc(k + 1, np.maximum(n - k, 1), p),
        support=lambda n, p: (0.0, n),
        inside=0.0,
        valid=lambda n, p: (n >= 0) & (np.floor(n) == n) & _is_probability(p),
    ),
)
nbinom = univariate(
    "nbinom",
    Law(
        lambda k, n, p: n * np.log(p)
        + _log_power(k, np.log1p, -p)
        - np.log(n + k)
        - sp.betaln(n, k + 1),
        cdf=lambda k, n, p: sp.betainc(n, k + 1, p),
        sf=lambda k, n, p: sp.betaincc(n, k + 1, p),
        support=_from_zero,
        inside=0.0,
        valid=lambda n, p: (n > 0) & (p > 0) & (p <= 1),
    ),
)
geom = univariate(
    "geom",
    Law(
        lambda k, p: np.log(p) + _log_power(k - 1, np.log1p, -p),
        cdf=lambda k, p: -np.expm1(k * np.log1p(-p)),
        sf=lambda k, p: (1 - p) ** k,
        logsf=lambda k, p: k * np.log1p(-p),
        support=lambda p: (1.0, np.inf),
        inside=1.0,
        valid=lambda p: (p > 0) & (p <= 1),
    ),
)


def _normal_log_density(
    x: Any, mean: Any = None, cov: Any = 1, allow_singular: bool = False
) -> Any:
    """As in SciPy, points lie along the last axis, and only the lower triangle of `cov` is read."""
    if allow_singular:
        raise NotImplementedError("multivariate_normal: a singular cov cannot be differentiated")
    x, cov = doubles(x, cov)
    (mean,) = doubles(np.zeros(cov.shape[:1] or 1) if mean is None else mean)
    size = mean.size
    if cov.ndim < 2:
        cov = np.diag(cov * np.ones(size))
    if mean.ndim > 1 or cov.shape != (size, size):
        raise ValueError(f"a mean of shape {mean.shape} does not fit a cov of shape {cov.shape}")
    points = x.reshape(-1, 1) if size == 1 and x.ndim < 2 else np.atleast_1d(x)
    if points.shape[-1] != size:
        raise ValueError(f"points of shape {x.shape} do not lie in {size} dimensions")
    factor = linalg.cholesky(cov, lower=True)
    offsets = (points - mean).reshape(-1, size).T
    white = linalg.solve_triangular(factor, offsets, lower=True, check_finite=False)
    log_volume = np.sum(np.log(np.diagonal(factor))) + size * _LOG_ROOT_TAU
    return np.squeeze((-np.sum(white * white, 0) / 2 - log_volume).reshape(points.shape[:-1]))[()]


def _dirichlet_log_density(x: Any, alpha: Any) -> Any:
    """As in SciPy, points lie along the first axis and may lack their last share.

    It is NaN for a point off the simplex.
    """
    x, alpha = doubles(x, alpha)
    if alpha.ndim != 1 or x.ndim not in (1, 2) or len(alpha) - len(x) not in (0, 1):
        raise ValueError(f"points of shape {x.shape} do not fit an alpha of shape {alpha.shape}")
    if len(x) < len(alpha):
        x = np.concatenate([x, 1 - np.sum(x, 0, keepdims=True)])
    valid = np.all(alpha > 0) & np.all(x >= 0, 0) & (np.abs(np.sum(x, 0) - 1) <= 1e-8)
    scale = sp.gammaln(np.sum(alpha)) - np.sum(sp.gammaln(alpha))
    return np.squeeze(nan_unless(valid, np.sum(sp.xlogy(alpha - 1, x.T), -1) + scale))[()]


def _multivariate(name: str, log_density: Any) -> Distribution:
    return Distribution(
        name, logpdf=log_density, pdf=lambda *args, **kwargs: np.exp(log_density(*args, **kwargs))
    )


multivariate_normal = _multivariate("multivariate_normal", _normal_log_density)
dirichlet = _multivariate("dirichlet", _dirichlet_log_density)
