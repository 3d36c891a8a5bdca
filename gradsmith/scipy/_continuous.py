"""Continuous laws that are common, or whose formulas in SciPy cannot be differentiated."""

import math
from typing import Any

import numpy as np
import scipy.stats

from gradsmith.frontend import original
from gradsmith.frontend.assumptions import never
from gradsmith.frontend.registry import implements
from gradsmith.numpy import stop_gradient
from gradsmith.numpy._array import Array, Real, lift, ndarray, unwrap, wrap
from gradsmith.numpy._values import holds, tensor_of
from gradsmith.scipy import special as sp
from gradsmith.scipy._law import Formula, integrated, law
from gradsmith.scipy._masks import may_hold, seen, select
from gradsmith.scipy._powers import is_whole, log_of_powers, power, powers
from runtime.operators.registry import ops

LOG_ROOT_TAU = math.log(math.tau) / 2
_LOG_2 = math.log(2)
_NUMERICAL = dict.fromkeys(["cdf", "sf", "ppf", "isf"])  # All follow from the density.


def _symmetric(
    name: str,
    logpdf: Formula | None,
    cdf: Formula,
    logcdf: Formula | None = None,
    **rest: Formula | None,
) -> None:
    logsf = None if logcdf is None else lambda z: logcdf(-z)
    law(
        name,
        logpdf=logpdf,
        cdf=cdf,
        sf=lambda z, *shapes: cdf(-z, *shapes),
        logcdf=logcdf,
        logsf=logsf,
        **rest,
    )


def _by_log_tail(
    name: str, logpdf: Formula, side: str, logtail: Formula, **rest: Formula | None
) -> None:
    tails = {
        side: lambda *point: np.exp(logtail(*point)),
        "cdf" if side == "sf" else "sf": lambda *point: -np.expm1(logtail(*point)),
        f"log{side}": logtail,
    }
    law(name, logpdf=logpdf, **tails, **rest)


def _from_zero(parts: Formula, closed: Formula) -> dict[str, Formula]:
    """A density that starts as a power of the variable, from the arguments for `powers`."""
    return {
        "logpdf": lambda *point: log_of_powers(*parts(*point)),
        "pdf": lambda *point: powers(*parts(*point)),
        "closed": closed,
    }


def _always(*shapes: Real) -> bool:
    return True


def _normal(z: Real) -> ndarray:
    return wrap(ops._normal_log_density(tensor_of(z)), True)


def _mirrored(sf: Formula) -> Formula:
    """The distribution function of a positive variable with this tail that is given a random sign."""

    def cdf(z: Real, *shapes: Real) -> Array:
        # Not `abs`, whose slope of 0 at 0 would hide the density there.
        nearer = sf(np.where(z < 0, -z, z), *shapes) / 2
        return np.where(z < 0, nearer, 1 - nearer)

    return cdf


def _half_general_normal(z: Real, beta: Real) -> Any:
    """The incomplete gamma function has no slope at 0, where its series is used."""
    t = z**beta
    small = seen(t) < 1e-3
    series = sum(
        (-np.where(small, t, 0.0)) ** k / (math.factorial(k) * (k * beta + 1)) for k in range(5)
    )
    far = sp.gammaincc(1 / beta, np.where(small, 1.0, t))
    return np.where(small, 1 - z * series * sp.rgamma(1 + 1 / beta), far)


def _laplace_logcdf(z: Real) -> Array:
    return np.where(z < 0, z - _LOG_2, np.log1p(-np.exp(np.where(z < 0, z, -z)) / 2))


def _log_hypot(z: Real) -> Array:
    """log(1 + z²), which does not overflow."""
    far = np.abs(seen(z)) > 1e70
    if not may_hold(far):
        return wrap(ops._log1p_square(tensor_of(z)), True)
    near = np.where(far, 0.0, z)
    return np.where(far, 2 * np.log(np.abs(np.where(far, z, 1))), np.log1p(near * near))


def _student(z: Real, df: Real) -> Array:
    normal = seen(df) == np.inf
    finite = select(normal, 1.0, df)
    volume = np.log(finite) / 2 + sp.betaln(finite / 2, 0.5)
    value = (finite + 1) / -2 * _log_hypot(z / np.sqrt(finite)) - volume
    return value if finite is df else np.where(normal, _normal(z), value)


def _hyperbolic(z: Real, p: Real, a: Real, b: Real) -> Any:
    radius, width = np.hypot(1, z), np.sqrt((a - b) * (a + b))
    volume = p * np.log(width) - np.log(sp.kve(p, width)) + width - LOG_ROOT_TAU
    bessel = np.log(sp.kve(p - 0.5, a * radius)) - a * radius
    return volume + bessel + b * z + (p - 0.5) * np.log(radius / a)


def _von_mises_cdf(z: Real, kappa: Real) -> Array:
    turns = np.rint(stop_gradient(z) / math.tau)
    within = z - turns * math.tau
    return turns + integrated(scipy.stats.vonmises, "cdf", within, kappa, ends=(-math.pi, math.pi))


_symmetric("norm", _normal, sp.ndtr, sp.log_ndtr, ppf=sp.ndtri, isf=lambda q: -sp.ndtri(q))
_symmetric(
    "laplace", lambda z: -np.abs(z) - _LOG_2, _mirrored(lambda z: np.exp(-z)), _laplace_logcdf
)
_symmetric("dgamma", None, _mirrored(lambda z, a: sp.gammaincc(a, z)))
_symmetric("dweibull", None, _mirrored(lambda z, c: np.exp(-(z**c))))
_symmetric("gennorm", None, _mirrored(_half_general_normal), ppf=None, isf=None)
_symmetric("logistic", lambda z: sp.log_expit(z) + sp.log_expit(-z), sp.expit, sp.log_expit)
_symmetric("t", _student, lambda z, df: sp.stdtr(df, z))
_symmetric(
    "cauchy",
    lambda z: -math.log(math.pi) - _log_hypot(z),
    lambda z: np.arctan2(1, -z) / math.pi,
    ppf=lambda q: -sp.cotdg(180 * q),
    isf=lambda q: sp.cotdg(180 * q),
)
law("halfcauchy", logpdf=lambda z: math.log(2 / math.pi) - _log_hypot(z), closed=_always)
law("uniform", logpdf=lambda z: 0 * z, cdf=lambda z: +z, sf=lambda z: 1 - z, closed=_always)
law("genlogistic", logpdf=lambda z, c: np.log(c) + c * sp.log_expit(z) + sp.log_expit(-z))
law(
    "halfnorm",
    closed=_always,
    logpdf=lambda z: _LOG_2 + _normal(z),
    cdf=lambda z: sp.erf(z / math.sqrt(2)),
    sf=lambda z: 2 * sp.ndtr(-z),
    logsf=lambda z: _LOG_2 + sp.log_ndtr(-z),
)
_by_log_tail("expon", np.negative, "sf", np.negative, closed=_always)
_by_log_tail(
    "weibull_min",
    side="sf",
    logtail=lambda z, c: -power(z, c),
    **_from_zero(lambda z, c: (np.log(c) - power(z, c), z, c - 1), is_whole),
)
_by_log_tail(
    "pareto",
    lambda z, b: np.log(b) - (b + 1) * np.log(z),
    "sf",
    lambda z, b: -b * np.log(z),
    closed=_always,
)
# Below -50 its tails are 0 and 1 to the last digit, and further down exp(-z) overflows.
law(
    "gumbel_r",
    logpdf=lambda z: -z - np.exp(-z),
    cdf=lambda z: np.exp(-np.exp(-np.maximum(z, -50))),
    sf=lambda z: -np.expm1(-np.exp(-np.maximum(z, -50))),
    logcdf=lambda z: -np.exp(-z),
)
law(
    "lognorm",
    logpdf=lambda z, s: _normal(np.log(z) / s) - np.log(z * s),
    cdf=lambda z, s: sp.ndtr(np.log(z) / s),
    sf=lambda z, s: sp.ndtr(-np.log(z) / s),
    logcdf=lambda z, s: sp.log_ndtr(np.log(z) / s),
    logsf=lambda z, s: sp.log_ndtr(-np.log(z) / s),
)
law(
    "gamma",
    **_from_zero(lambda z, a: (-sp.gammaln(a) - z, z, a - 1), is_whole),
    cdf=lambda z, a: sp.gammainc(a, z),
    sf=lambda z, a: sp.gammaincc(a, z),
)
law(
    "chi2",
    **_from_zero(
        lambda z, df: (-sp.gammaln(df / 2) - _LOG_2 - z / 2, z / 2, df / 2 - 1),
        lambda df: is_whole(df / 2),
    ),
    cdf=lambda z, df: sp.gammainc(df / 2, z / 2),
    sf=lambda z, df: sp.gammaincc(df / 2, z / 2),
)
law(
    "invgamma",
    logpdf=lambda z, a: -(a + 1) * np.log(z) - 1 / z - sp.gammaln(a),
    cdf=lambda z, a: sp.gammaincc(a, 1 / z),
    sf=lambda z, a: sp.gammainc(a, 1 / z),
)
law(
    "beta",
    **_from_zero(
        lambda z, a, b: (-sp.betaln(a, b), z, a - 1, b - 1), lambda a, b: is_whole(a) & is_whole(b)
    ),
    cdf=lambda z, a, b: sp.betainc(a, b, z),
    sf=lambda z, a, b: sp.betaincc(a, b, z),
    ppf=lambda q, a, b: sp.betaincinv(a, b, q),
    isf=lambda q, a, b: sp.betainccinv(a, b, q),
)
for _name in ("betaprime", "invgauss", "rdist", "rice", "semicircular", "wald"):
    law(_name, ppf=None, isf=None)  # SciPy's are compiled.
law(
    "cosine",
    cdf=lambda z: (math.pi + z + np.sin(z)) / math.tau,
    ppf=None,
    isf=None,
    sf=lambda z: (math.pi - z - np.sin(z)) / math.tau,
)
law(
    "geninvgauss",
    logpdf=lambda z, p, b: (p - 1) * np.log(z)
    - b * (z - 1) ** 2 / (2 * z)
    - np.log(2 * sp.kve(p, b)),
    **_NUMERICAL,
)
law(
    "ncx2",
    logpdf=lambda *point: wrap(ops._noncentral_log_density(*(unwrap(lift(v)) for v in point))),
    **_NUMERICAL,
)
law("norminvgauss", **_NUMERICAL)
law("genhyperbolic", logpdf=_hyperbolic, **_NUMERICAL)
law("vonmises", cdf=_von_mises_cdf, sf=lambda z, kappa: _von_mises_cdf(-z, kappa))


def _log_power(z: Real, c: Real) -> Array:
    """log(1 + c z) / c, which is z at c = 0 and smooth there."""
    return z / sp.exprel(np.log1p(c * z))


def _pareto_density(z: Real, c: Real) -> Array:
    """The formula is inf / inf at the end of a bounded support, where the density has a limit."""
    end = seen(c) * seen(z) == -1
    limit = sp.xlogy(-1 / seen(c) - 1, 0.0)
    return select(end, limit, -(1 + c) * _log_power(select(end, 0.0, z), c))


def _extreme_density(z: Real, c: Real) -> Any:
    end = seen(c) * seen(z) == 1
    exponent = _log_power(-select(end, 0.0, z), c)
    return select(end, np.where(seen(c) == 1, 0.0, -np.inf), (1 - c) * exponent - np.exp(exponent))


_by_log_tail("genpareto", _pareto_density, "sf", lambda z, c: -_log_power(z, c))
_by_log_tail(
    "genextreme",
    _extreme_density,
    "cdf",
    lambda z, c: -np.exp(_log_power(-z, c)),
    ppf=lambda q, c: -sp.boxcox(-np.log(q), c),
    isf=lambda q, c: -sp.boxcox(-np.log1p(-q), c),
)


def _log_mass(low: Real, high: Real) -> Array:
    """The logarithm of a standard normal's mass between two points, taken in the smaller tail."""
    right = seen(low) > 0
    near, far = np.where(right, -low, high), np.where(right, -high, low)
    whole, endless = seen(near) == np.inf, seen(far) == -np.inf
    upper = select(whole, 0.0, sp.log_ndtr(select(whole, 0.0, near)))
    gap = select(endless, -1.0, sp.log_ndtr(select(endless, 0.0, far)) - upper)
    rest = np.where(gap > -0.5, np.log(-np.expm1(gap)), np.log1p(-np.exp(np.minimum(gap, -0.4))))
    return upper + select(endless, 0.0, rest)


def _truncated_quantile(below: Real, above: Real, a: Real, b: Real) -> Array:
    """The point that has shares of these logarithms below and above it."""
    right = seen(a) > 0
    start, share = np.where(right, -b, a), np.where(right, above, below) + _log_mass(a, b)
    endless = seen(start) == -np.inf
    total = np.logaddexp(sp.log_ndtr(select(endless, 0.0, start)), share)
    return np.where(right, -1.0, 1.0) * sp.ndtri_exp(select(endless, share, total))


law(
    "truncnorm",
    logpdf=lambda z, a, b: _normal(z) - _log_mass(a, b),
    cdf=lambda z, a, b: np.exp(_log_mass(a, z) - _log_mass(a, b)),
    sf=lambda z, a, b: np.exp(_log_mass(z, b) - _log_mass(a, b)),
    logcdf=lambda z, a, b: _log_mass(a, z) - _log_mass(a, b),
    logsf=lambda z, a, b: _log_mass(z, b) - _log_mass(a, b),
    ppf=lambda q, a, b: _truncated_quantile(np.log(q), np.log1p(-q), a, b),
    isf=lambda q, a, b: _truncated_quantile(np.log1p(-q), np.log(q), a, b),
)

_NODES, _WEIGHTS = np.polynomial.laguerre.laggauss(32)


def _skewed_cdf(z: Real, a: Real) -> Any:
    """In the thin tail the difference cancels, and Owen's integral from `a` upwards is used."""
    thin = (seen(z) < 0) & (seen(a) * seen(z) < -3)
    square, slant = (np.where(thin, v, 2.0)[..., None] ** 2 for v in (z, a))
    nodes = slant + 2 * _NODES / square
    terms = np.exp(-square * (1 + slant) / 2) / (math.pi * square * np.sqrt(nodes) * (1 + nodes))
    return np.where(thin, terms @ _WEIGHTS, sp.ndtr(z) - 2 * sp.owens_t(z, a))


law(
    "skewnorm",
    logpdf=lambda z, a: _LOG_2 + _normal(z) + sp.log_ndtr(a * z),
    cdf=_skewed_cdf,
    sf=lambda z, a: _skewed_cdf(-z, -a),
    ppf=None,
    isf=None,
)


def _away_from_zero(method: Formula, what: str) -> None:
    """SciPy's formula cancels as the last argument, a shape, nears 0, and then leaves it out."""
    reason = f"cannot differentiate {what} in a shape within 0.001 of 0. Start it further away."

    @implements(method)
    def checked(*args: Real) -> Any:
        *rest, shape = args
        if holds(shape):
            shape = np.where(never(np.abs(shape) < 1e-3, reason), np.nan, shape)
        return original(method)(*rest, shape)


_away_from_zero(type(scipy.stats.pearson3)._preprocess, "scipy.stats.pearson3")
_away_from_zero(type(scipy.stats.genextreme)._stats, "the moments of scipy.stats.genextreme")
