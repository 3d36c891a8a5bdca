"""SciPy's functions at the ends of their domains, in far tails, and at its own special cases."""

import os
import subprocess
import sys

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from scipy.spatial.distance import cdist, mahalanobis

import gradsmith as gs


def skewed_tail(x, a):
    scaled = mp.quad(lambda s: mp.exp(-x * x * s * (2 * a + s) / 2) / (1 + (a + s) ** 2), [0, 1, 9])
    return mp.log(scaled / mp.pi) - x * x * (1 + a * a) / 2


CASES = {
    "binom": (lambda p: stats.binom.pmf(1, 4, p), lambda p: 4 * p * (1 - p) ** 3, [0, 1]),
    "binom of all": (lambda p: stats.binom.pmf(3, 4, p), lambda p: 4 * p**3 * (1 - p), [0, 1]),
    "binom of many": (lambda p: stats.binom.pmf(900, 2000, p), lambda p: 0 * p, [0, 1]),
    "binom.cdf": (lambda p: stats.binom.cdf(1, 3, p), lambda p: 1 - 3 * p**2 + 2 * p**3, [0, 1]),
    "binom.logpmf": (lambda p: stats.binom.logpmf(0, 3, p), lambda p: 3 * mp.log1p(-p), [0]),
    "binom.logcdf": (lambda p: stats.binom.logcdf(0, 3, p), lambda p: 3 * mp.log1p(-p), [0]),
    "bernoulli": (lambda p: stats.bernoulli.pmf(0, p), lambda p: 1 - p, [0, 1]),
    "poisson": (lambda m: stats.poisson.pmf(2, m), lambda m: m * m * mp.exp(-m) / 2, [0, 1]),
    "poisson.sf": (lambda m: stats.poisson.sf(0, m), lambda m: -mp.expm1(-m), [0]),
    "geom": (lambda p: stats.geom.pmf(2, p), lambda p: p * (1 - p), [1]),
    "geom.cdf": (lambda p: stats.geom.cdf(2, p), lambda p: 1 - (1 - p) ** 2, [1]),
    "nbinom": (lambda p: stats.nbinom.pmf(1, 3, p), lambda p: 3 * p**3 * (1 - p), [1]),
    "gamma": (lambda x: stats.gamma.pdf(x, 2), lambda x: x * mp.exp(-x), [0, 1, 900]),
    "gamma.cdf": (lambda x: stats.gamma.cdf(x, 1), lambda x: -mp.expm1(-x), [0]),
    "gamma at 0": (
        lambda a: stats.gamma.pdf(0, a + 1.5, 0, a) + stats.gamma.cdf(0, a, 0, a),
        mp.sign,
        [0.3, 2],
    ),
    "beta": (lambda x: stats.beta.pdf(x, 2, 3), lambda x: 12 * x * (1 - x) ** 2, [0, 1]),
    "beta.sf": (lambda x: stats.beta.sf(x, 1, 2), lambda x: (1 - x) ** 2, [0, 1]),
    "chi2": (lambda x: stats.chi2.pdf(x, 4), lambda x: x * mp.exp(-x / 2) / 4, [0]),
    "weibull": (lambda x: stats.weibull_min.pdf(x, 2), lambda x: 2 * x * mp.exp(-x * x), [0]),
    "expon.logsf": (lambda x: stats.expon.logsf(x), lambda x: -x, [0, 1e4]),
    "gumbel": (lambda x: stats.gumbel_r.pdf(x) + stats.gumbel_r.cdf(x), mp.sign, [-800]),
    "t": (lambda x: stats.t.logpdf(x, 3), lambda x: -2 * mp.log1p(x * x / 3), [0, 1, -1e8]),
    "t.cdf in df": (lambda df: stats.t.cdf(0, df), mp.sign, [3]),
    "norm.logsf": (lambda x: stats.norm.logsf(x), lambda x: mp.log(mp.ncdf(-x)), [-9, 0, 1e3]),
    "genlogistic": (
        lambda x: stats.genlogistic.logpdf(x, 2),
        lambda x: -x - 3 * mp.log1p(mp.exp(-x)),
        [0],
    ),
    "gennorm": (lambda x: stats.gennorm.cdf(x, 2), lambda x: mp.erf(x) / 2, [0, 0.02]),
    "gennorm.ppf": (lambda q: stats.gennorm.ppf(q, 2), lambda q: mp.erfinv(2 * q - 1), [0.5, 0.9]),
    "genextreme": (
        lambda c: stats.genextreme.logcdf(1.0, c),
        lambda c: -mp.exp(-mp.hyp2f1(1, 1, 2, c)),
        [0, 1e-9],
    ),
    "skewnorm": (lambda a: stats.skewnorm.logpdf(1.0, a), lambda a: mp.log(mp.ncdf(a)), [0]),
    "skewnorm.logcdf": (lambda x: stats.skewnorm.logcdf(x, 3), lambda x: skewed_tail(x, 3), [-4]),
    "dirichlet": (lambda x: stats.dirichlet.pdf(x, [2, 2]), lambda x: 6 * x * (1 - x), [0]),
    "multinomial": (
        lambda p: stats.multinomial.pmf([1, 2], 3, np.r_[p, 1 - p]),
        lambda p: 3 * p * (1 - p) ** 2,
        [0],
    ),
    "log_softmax": (
        lambda x: special.log_softmax(np.r_[x, 0, 0, 0].reshape(2, 2))[0, 0],
        lambda x: -mp.log1p(3 * mp.exp(-x)),
        [50],
    ),
    "boxcox_llf": (
        lambda p: stats.boxcox_llf(p[0], np.array([1, np.e])),
        lambda p: p - 2 * mp.log(mp.hyp1f1(1, 2, p)),
        [0],
    ),
    "distances": (
        lambda x: cdist(np.outer(x, [1, 2]), [[0, 0]]) ** 2 + mahalanobis(x, [0], [[3]]) ** 2,
        lambda x: 8 * x * x,
        [0],
    ),
}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.sweep
def test_two_derivatives_agree_with_mpmath(name):
    ours, exact, points = CASES[name]
    slope = gs.func.grad(lambda x: np.sum(ours(x)))
    at = np.array(points, float)
    with mp.workdps(45):
        step = mp.mpf(10) ** -12
        for order, found in enumerate([slope, gs.func.grad(lambda x: slope(x).sum())], 1):
            expected = [float(mp.diff(exact, mp.mpf(x), order, h=step)) for x in points]
            assert_allclose(found(at), expected, rtol=1e-8, atol=1e-12 if 0 in expected else 1e-22)


@pytest.mark.parametrize(
    "call, name",
    [
        (lambda k: stats.kappa4.logpdf(0.3, 0.5, k), "kappa4"),
        (lambda skew: stats.pearson3.logpdf(0.3, skew), "pearson3"),
        (lambda c: stats.genextreme.mean(c), "genextreme"),
        (lambda p: stats.power_divergence([1.0, 2.0], lambda_=p)[0], "power_divergence"),
        (
            lambda x: stats.landau.pdf(x) if hasattr(stats, "landau") else special.kei(x),
            "landau|kei",
        ),
    ],
)
def test_what_would_lose_a_derivative_raises_and_names_itself(call, name):
    with pytest.raises(TypeError, match=name):
        gs.func.grad(call)(0.0)


def test_a_compiled_function_checks_for_the_special_case_on_each_call():
    def density(k):
        return stats.kappa4.logpdf(0.3, 0.5, k)

    slope = gs.func.grad(gs.compile(density, fullgraph=True))
    assert_allclose(slope(np.array(0.2)), gs.func.grad(density)(0.2))
    with pytest.raises((TypeError, ValueError), match="special case"):
        slope(np.array(0.0))


class Tilted(stats.rv_continuous):
    def _pdf(self, x, tilt):
        return 1 + tilt * (2 * x - 1)


class Stepped(stats.rv_continuous):
    def _pdf(self, x, edge):
        return np.where(x < edge, 2.0, 1.0) / (1 + edge)


def test_a_family_with_only_a_density_gets_tails_and_quantiles():
    family = Tilted(a=0, b=1)
    x = np.array([0.2, 0.9])
    assert_allclose(gs.func.jacrev(lambda tilt: family.sf(x, tilt))(0.5), x * (1 - x))
    median = family.ppf(0.5, 0.5)
    expected = median * (1 - median) / family.pdf(median, 0.5)
    assert_allclose(gs.func.grad(lambda tilt: family.ppf(0.5, tilt))(0.5), expected)


def test_a_density_with_a_jump_is_not_integrated():
    with pytest.raises(TypeError, match="too rough"):
        gs.func.grad(lambda edge: Stepped(a=0, b=1).cdf(0.3, edge))(0.2)


def test_eig_has_the_dtype_that_the_installed_numpy_gives():
    matrix, seen = np.diag([1.0, 2.0]), []

    def dtypes(a):
        seen.append(
            [np.linalg.eigvals(a).dtype, np.linalg.eig(a)[1].dtype, np.roots(a[1] - 1).dtype]
        )
        return a.sum()

    dtypes(matrix)
    gs.func.grad(dtypes)(matrix)
    assert seen[0] == seen[1]


def test_scipy_s_array_api_flag_changes_no_result(tmp_path):
    program = tmp_path / "model.py"
    program.write_text(
        "import numpy as np, gradsmith as gs, gradsmith.scipy.special as ours\n"
        "from scipy import fft, special, stats\n"
        "def loss(x):\n"
        "    total = stats.entropy(x, np.ones(3)) + special.xlogy(np.ones(3), x) + fft.dct(x)\n"
        "    return np.sum(total + ours.expit(x) + stats.fisk.logpdf(x, 2) + stats.skew(x))\n"
        "x = np.array([0.2, 0.3, 0.9])\n"
        "slopes = [(loss(x + step) - loss(x - step)) / 2e-6 for step in 1e-6 * np.eye(3)]\n"
        "np.testing.assert_allclose(gs.func.grad(loss)(x), slopes, 1e-6)\n"
    )
    environment = {**os.environ, "SCIPY_ARRAY_API": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, program], check=True, env=environment)


def test_a_frozen_distribution_has_its_covariance_as_a_matrix():
    slope = gs.func.grad(lambda v: stats.multivariate_normal([0, 0, 0], v).cov.sum())(2.0)
    assert slope == 3


def test_a_support_that_scipy_fills_in_is_known_in_a_batch():
    def tail(k):
        return stats.kappa4.cdf(np.array([-2.0, 0.3, 9.0]), 0.5, k)

    shapes = np.array([0.2, 0.4])
    assert_allclose(gs.func.vmap(tail)(shapes), [*map(tail, shapes)])
