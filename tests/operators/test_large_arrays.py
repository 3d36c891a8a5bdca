"""Kernels that change method with size give the same values and gradients on both sides."""

import numpy as np
import pytest
import scipy.special as sp

import gradsmith as gs


def test_single_precision_erf_is_within_a_few_ulps():
    x = np.concatenate([np.linspace(-6, 6, 100_000), np.geomspace(1e-35, 1, 5000)]).astype("f4")
    got = gs.erf(gs.tensor(np.append(x, np.float32([np.inf, -np.inf, np.nan])))).numpy()
    np.testing.assert_allclose(got[:-3], sp.erf(x.astype("f8")), 5e-7)
    np.testing.assert_array_equal(got[-3:], [1, -1, np.nan])


def test_trigamma_of_many_points_matches_scipy():
    x = np.concatenate([np.geomspace(1e-100, 1e100, 500), np.linspace(-20.37, 30.2, 500), [np.inf]])
    np.testing.assert_allclose(gs.polygamma(1, gs.tensor(x)).numpy(), sp.polygamma(1, x), 1e-12)


@pytest.mark.parametrize("dim", [None, 0, 1, 2, (0, 1), (1, 2), (0, 2)], ids=str)
@pytest.mark.parametrize("shape", [(3, 1031, 5), (700, 4, 1), (5, 2, 300)], ids=str)
@pytest.mark.parametrize("order", ["C", "F"])
def test_reductions_match_numpy_on_every_layout(order, shape, dim):
    array = np.random.default_rng(0).normal(size=shape).copy(order)
    x = gs.from_numpy(array)
    for got, expected in [
        (x.sum(dim), array.sum(dim)),
        (x.mean(dim, keepdim=True), array.mean(dim, keepdims=True)),
        (x.amax(dim), array.max(dim)),
        (x.amin(dim, keepdim=True), array.min(dim, keepdims=True)),
        (x.var(dim, correction=0), array.var(dim)),
        (x.norm(2, dim), np.sqrt((array**2).sum(dim))),
        (x.logsumexp(dim), sp.logsumexp(array, dim)),
    ]:
        np.testing.assert_allclose(got.numpy(), expected, 1e-11, 1e-13, strict=True)


@pytest.mark.parametrize("dim", [0, 1, 2])
def test_running_operators_match_numpy(dim):
    array = np.random.default_rng(0).uniform(0.9, 1.1, (3, 5, 300))
    x = gs.from_numpy(array)
    np.testing.assert_allclose(x.cumsum(dim).numpy(), array.cumsum(dim), 1e-13)
    np.testing.assert_allclose(x.cumprod(dim).numpy(), array.cumprod(dim), 1e-13)


@pytest.mark.parametrize("length", [1, 2, 7, 64, 1001])
def test_gradient_of_a_long_running_logsumexp(length):
    array, weights = np.random.default_rng(0).normal(size=(2, length))
    x = gs.tensor(array, requires_grad=True)
    x.logcumsumexp(0).backward(gs.tensor(weights))
    expected = np.exp(array) * np.cumsum((weights / np.exp(array).cumsum())[::-1])[::-1]
    np.testing.assert_allclose(x.grad.numpy(), expected, 1e-9, 1e-14)


POINTWISE = """
x+y x.sub(y,alpha=2) x*y x/y 2/y y**x y**1.5 2**x x%y x.abs() x.sigmoid() x.sinc() x.floor() x.erf()
x.clamp(-1,1) x.clamp(-y,y) x.maximum(y) gs.where(x>0,x,y) x.masked_fill(x>0,3) x.lerp(y,y) x.hypot(y)
x.atan2(y) x.logaddexp(y) x.xlogy(y) x.addcdiv(x,y,value=2) y.digamma() gs.special.log_ndtr(x)
""".split()


@pytest.mark.parametrize("formula", POINTWISE)
def test_blocks_of_a_large_array_agree_with_a_small_one(formula):
    rng = np.random.default_rng(0)
    small = [rng.normal(size=37), rng.uniform(0.2, 2, 37), rng.normal(size=37)]
    results = []
    for repeats in (1, 2000):
        x, y, seed = (
            gs.tensor(np.tile(a, repeats).astype("f4"), requires_grad=True) for a in small
        )
        value = eval(formula, {"gs": gs, "x": x, "y": y})
        grads = gs.autograd.grad(value, (x, y), seed.detach(), allow_unused=True)
        found = [t.detach().numpy() for t in (value, *grads) if t is not None]
        results.append(np.array([a.reshape(repeats, -1)[-1] for a in found]))
    np.testing.assert_allclose(*results, 2e-6, 1e-7, strict=True)
