"""SciPy's own source, with its checks on values, compiles whole."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import fftpack, stats

import gradsmith as gs

POINT = np.array([0.6, 0.3, 0.8, 0.5])


def slopes(function, x):
    return [(function(x + h) - function(x - h)) / 2e-6 for h in 1e-6 * np.eye(len(x))]


def summaries(x):
    return stats.skew(x) + stats.zscore(x)[0] + stats.entropy(x) + stats.gamma(x[0]).var()


def matrices(x):
    scale = np.diag(x[:2]) + 0.1
    return stats.wishart.logpdf(np.eye(2), 3 + x[2], scale) + stats.invwishart(4, scale).logpdf(
        np.eye(2)
    )


@pytest.mark.parametrize("loss", [summaries, matrices])
@pytest.mark.sweep
def test_a_library_s_checks_do_not_stop_a_trace(loss):
    compiled = gs.func.value_and_grad(gs.compile(loss, backend="numpy", fullgraph=True))
    for x in (POINT, POINT[::-1] + 0.1):
        value, gradient = compiled(x)
        assert_allclose(value, loss(x))
        assert_allclose(gradient, slopes(loss, x), 1e-6, 1e-8)


def test_a_check_that_goes_the_other_way_is_noticed():
    compiled = gs.compile(lambda x: stats.gamma.var(x[0]), backend="numpy", fullgraph=True)
    assert_allclose([compiled(POINT), compiled(-POINT), compiled(POINT)], [0.6, np.nan, 0.6])


@pytest.mark.parametrize("name", ["fft", "ifftn", "dct", "idct", "idstn"])
def test_the_older_transforms(name):
    def loss(x):
        return abs(getattr(fftpack, name)(x)[1])

    value, gradient = gs.func.value_and_grad(loss)(POINT)
    assert_allclose(value, loss(POINT))
    assert_allclose(gradient, slopes(loss, POINT), 1e-6, 1e-8)


@pytest.mark.parametrize("correlation", [-0.9999, 0.0, 0.4, 0.99])
def test_the_normal_distribution_function_in_two_dimensions(correlation):
    def share(x):
        return stats.multivariate_normal.cdf(x[:2], cov=[[1, x[2]], [x[2], 1]])

    x = np.array([0.3, 0.2 * np.sign(correlation), correlation])
    value, gradient = gs.func.value_and_grad(share)(x)
    across = stats.norm.cdf((x[1] - correlation * x[0]) / np.sqrt(1 - correlation**2))
    density = stats.multivariate_normal.pdf(x[:2], cov=[[1, correlation], [correlation, 1]])
    assert_allclose(value, share(x), atol=1e-7)
    assert_allclose(gradient[[0, 2]], [stats.norm.pdf(x[0]) * across, density], 1e-7, 1e-10)
