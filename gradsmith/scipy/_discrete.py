"""Discrete laws whose masses are smooth up to the ends of their parameters' ranges."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.stats

from gradsmith.frontend.registry import implements
from gradsmith.numpy._array import Array, Real
from gradsmith.scipy import special as sp
from gradsmith.scipy._law import Formula, law
from gradsmith.scipy._masks import seen
from gradsmith.scipy._powers import log_of_powers, powers


def _counting(name: str, parts: Callable[..., tuple[Any, ...]], **tails: Formula) -> None:
    law(
        name,
        logpmf=lambda *point: log_of_powers(*parts(*point)),
        pmf=lambda *point: powers(*parts(*point)),
        **tails,
    )


def _geometric_cdf(k: Real, p: Real) -> Array:
    small = seen(p) < 0.5
    return np.where(small, -np.expm1(k * np.log1p(-np.where(small, p, 0.0))), 1 - (1 - p) ** k)


_counting(
    "poisson",
    lambda k, mu: (-sp.gammaln(k + 1) - mu, mu, k, None),
    cdf=lambda k, mu: sp.gammaincc(k + 1, mu),
    sf=lambda k, mu: sp.gammainc(k + 1, mu),
)
_counting(
    "bernoulli",
    lambda k, p: (0.0, p, k, 1 - k),
    cdf=lambda k, p: 1 - p + 0 * k,
    sf=lambda k, p: p + 0 * k,
)
_counting(
    "binom",
    lambda k, n, p: (-np.log1p(n) - sp.betaln(n - k + 1, k + 1), p, k, n - k),
    cdf=lambda k, n, p: sp.betaincc(k + 1, np.maximum(n - k, 1), p),
    sf=lambda k, n, p: sp.betainc(k + 1, np.maximum(n - k, 1), p),
)
_counting(
    "nbinom",
    lambda k, n, p: (-np.log(n + k) - sp.betaln(n, k + 1), p, n, k),
    cdf=lambda k, n, p: sp.betainc(n, k + 1, p),
    sf=lambda k, n, p: sp.betaincc(n, k + 1, p),
)
_counting(
    "geom",
    lambda k, p: (0.0, p, 1.0, k - 1),
    cdf=_geometric_cdf,
    sf=lambda k, p: (1 - p) ** k,
    logsf=lambda k, p: k * np.log1p(-p),
)
law(
    "skellam",
    logpmf=lambda k, a, b: k / 2 * np.log(a / b)
    + np.log(sp.ive(np.abs(k), 2 * np.sqrt(a * b)))
    - (np.sqrt(a) - np.sqrt(b)) ** 2,
)


@implements(scipy.stats.nbinom._stats)
def _negative_binomial_moments(n: Real, p: Real) -> tuple[Any, ...]:
    mean = n * (1 - p) / p
    return mean, mean / p, (2 - p) / np.sqrt(n * (1 - p)), 6 / n + p / mean
