import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose

import gradsmith as gs
from gradsmith.scipy import stats

POINTS = np.array([-np.inf, -2, 0.4, 0.9, 1.7, 2.5, 6, np.inf])
COUNTS = np.array([-1, 0, 1, 2.5, 3, 7, 9])
TAILS = ["cdf", "sf", "logcdf", "logsf"]

CONTINUOUS = {
    **dict.fromkeys("norm laplace logistic cauchy expon uniform gumbel_r halfnorm".split(), ()),
    **dict.fromkeys(["lognorm", "weibull_min", "pareto"], (1.3,)),
    "gamma": (2.5,),
    "chi2": (3,),
    "invgamma": (2.5,),
    "t": (4,),
    "beta": (2, 0.7),
}
DISCRETE = {
    "poisson": (2.5,),
    "bernoulli": (0.3,),
    "geom": (0.3,),
    "binom": (7, 0.3),
    "nbinom": (3, 0.4),
}


def both(name, method, call):
    ours, theirs = (getattr(getattr(module, name), method) for module in (stats, scipy.stats))
    return (lambda *arrays: call(ours, *arrays)), (lambda *arrays: call(theirs, *arrays))


@pytest.mark.parametrize("name, shapes", CONTINUOUS.items())
def test_continuous_distributions_on_and_off_their_support(check, name, shapes):
    for method in ("logpdf", "pdf"):
        check(*both(name, method, lambda f, *args: f(*args)), POINTS[1:-1], *shapes, 0.2, 1.4)
    for method in TAILS:
        check(*both(name, method, lambda f, *args: f(*args)), POINTS, *shapes, 0.2, 1.4)


@pytest.mark.parametrize("name, shapes", DISCRETE.items())
def test_discrete_distributions(check, name, shapes):
    for method in ("logpmf", "pmf", *TAILS):
        check(*both(name, method, lambda f, p: f(COUNTS, *shapes[:-1], p)), shapes[-1])


def test_slopes_at_awkward_points():
    assert_allclose(gs.func.grad(stats.laplace.cdf)(0.0), 0.5)
    assert_allclose(gs.func.grad(stats.norm.logcdf)(-1e4), 1e4, 1e-7)
    assert_allclose(gs.func.grad(lambda mu: stats.poisson.logpmf(0, mu))(0.0), -1)
    assert_allclose(gs.func.grad(lambda p: stats.bernoulli.logpmf(1, p))(1.0), 1)


def test_a_bad_parameter_gives_nan_and_no_plausible_slope():
    value, grad = gs.func.value_and_grad(lambda scale: stats.norm.cdf(1, 0, scale))(-1.0)
    assert np.isnan(value) and np.isnan(grad)


def test_frozen_distributions_and_the_rest_of_scipy():
    assert_allclose(gs.func.grad(lambda mu: stats.norm(mu, scale=2).logpdf(3))(1.0), 0.5)
    assert stats.norm(1, 2).ppf(0.5) == stats.norm.ppf(0.5, 1) == 1
    assert stats.pearsonr is scipy.stats.pearsonr


@pytest.mark.parametrize("method", ["logpdf", "pdf"])
@pytest.mark.parametrize("shape", [(3,), (4, 3), (2, 1, 3)])
def test_multivariate_normal(check, method, shape):
    rng = np.random.default_rng(0)
    pair = both("multivariate_normal", method, lambda f, *args: f(*args))
    for cov in (2.0, [1, 2, 3], rng.normal(size=(3, 3)) + 6 * np.eye(3)):
        check(*pair, rng.normal(size=shape), rng.normal(size=3), cov)
    check(*pair, rng.normal(size=4), 0.5, 2.0)


def test_dirichlet(check):
    pair = both("dirichlet", "logpdf", lambda f, *args: f(*args))
    check(*pair, [0.2, 0.5], [1.5, 0.7, 3])
    check(*pair, [[0.2, 0.1], [0.5, 0.3]], [1.5, 0.7, 3])


def test_a_density_that_vanishes_at_the_end_of_its_support_has_a_slope_there():
    grid = np.linspace(0, 1, 5)
    for mass in (
        lambda s: stats.gamma.pdf(grid, 3, scale=s),
        lambda s: stats.beta.pdf(grid, 1 + s, 3),
    ):
        expected = (mass(1.5 + 1e-6) - mass(1.5 - 1e-6)) / 2e-6
        np.testing.assert_allclose(gs.func.jacrev(mass)(1.5), expected, atol=1e-8)
