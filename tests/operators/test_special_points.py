"""Slopes and curvatures at the ends of a domain, at removable singularities and in far tails."""

import itertools
import math

import mpmath as mp
import numpy as np
import pytest
import scipy.special as sp

import gradsmith as gs
import gradsmith.nn.functional as F
from runtime.operators.registry import ops

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def betainc(a, b, x):
    return mp.betainc(a, b, 0, x, regularized=True)


def stdtr(df, t):
    return 0.5 + t * mp.hyp2f1(0.5, (df + 1) / 2, 1.5, -t * t / df) / mp.beta(df / 2, 0.5) / df**0.5


def log_share(x, y):
    return -mp.log1p(mp.exp(y - x))


def on_a_row(function):
    return lambda *items: function(gs.stack(items)[None]).flatten()[0]


SATURATED = [(20, 0), (50, -1), (-50, 0)]

# An operator, its reference, and points. An element in a list is held constant.
CASES = {
    "rgamma": (sp.rgamma, mp.rgamma, [(0,), (-1,), (-20,), (1e-9,), (-1 + 1e-9,), (30,)]),
    "gammainc": (
        sp.gammainc,
        lambda a, x: mp.gammainc(a, 0, x, regularized=True),
        [([1], 0), (2, 0), (3, 0), (1e-9, 1e-3), (1e-9, 2), ([3], 1e-30)],
    ),
    "betainc": (
        sp.betainc,
        betainc,
        [([1], 2, 0), (2, 3.5, 0), (2, [1], 1), (3, 2, 1), ([600], [600], 0), (1e-5, 2, 0.5)],
    ),
    "betaincc": (sp.betaincc, lambda a, b, x: 1 - betainc(a, b, x), [(2, 2, 0), (2, 2, 1)]),
    "beta": (sp.beta, mp.beta, [(-0.5, 0.5), (-0.5, -1.5), (1e12, 1)]),
    "betaln": (sp.betaln, lambda a, b: mp.log(mp.beta(a, b)), [(1e12, 0.5), (1e-9, 300)]),
    "stdtr": (sp.stdtr, stdtr, [(0.5, 0), (5, 0), (1e4, 1)]),
    "rel_entr": (sp.rel_entr, lambda x, y: 0 * y, [([0], 0)]),
    "k0e": (sp.k0e, lambda x: mp.besselk(0, x) * mp.exp(x), [(1e9,)]),
    "k1e": (sp.k1e, lambda x: mp.besselk(1, x) * mp.exp(x), [(1e9,)]),
    "ive": (sp.ive, lambda v, x: mp.besseli(v, x) / mp.exp(abs(x)), [(2.5, 1e6), ([3], -1e6)]),
    "kve": (sp.kve, lambda v, x: mp.besselk(v, x) * mp.exp(x), [(1.25, 1e6)]),
    "softmax": (on_a_row(lambda x: x.softmax(1)), lambda x, y: mp.sigmoid(x - y), SATURATED),
    "log_softmax": (on_a_row(lambda x: x.log_softmax(1)), log_share, SATURATED),
    "cross_entropy": (
        on_a_row(lambda x: -F.cross_entropy(x, gs.tensor([0]))),
        log_share,
        SATURATED,
    ),
    "a certain 0": (F.binary_cross_entropy, lambda p, _: -mp.log1p(-p), [(0, [0]), (1e-35, [0])]),
    "a certain 1": (F.binary_cross_entropy, lambda p, _: -mp.log(p), [(1, [1]), (1e-35, [1])]),
    "tanhshrink": (ops._tanhshrink, lambda x: x - mp.tanh(x), [(1e-9,)]),
}


def exact(function, point, variables):
    """A partial derivative by differences that go down from 1 and up from anywhere else."""
    with mp.workdps(110):
        steps = [mp.mpf(min(1, abs(x) or 1)) / 10**20 * (-1 if x == 1 else 1) for x in point]
        total = 0
        for taken in itertools.product((1, 0), repeat=len(variables)):
            moved = [mp.mpf(x) for x in point]
            for count, variable in zip(taken, variables, strict=True):
                moved[variable] += count * steps[variable]
            total += (-1) ** taken.count(0) * function(*moved)
        return float(mp.re(total) / math.prod(steps[variable] for variable in variables))


@pytest.mark.parametrize("name", CASES)
def test_two_derivatives_in_both_modes(name):
    function, reference, points = CASES[name]
    for given in points:
        point = [float(np.squeeze(x)) for x in given]
        free = [at for at, x in enumerate(given) if not isinstance(x, list)]

        def of_free(x, point=point, free=free):
            items = [
                x[free.index(at)] if at in free else x.new_tensor(p) for at, p in enumerate(point)
            ]
            return function(*items)

        x = gs.tensor(np.array(point)[free])
        slopes = [exact(reference, point, [i]) for i in free]
        curvatures = [[exact(reference, point, [i, j]) for j in free] for i in free]
        floor = 1e-16 if {0, 1} & {point[-1]} and "soft" not in name else 0  # A step's own size.
        for transform, expected in [
            (gs.func.grad, slopes),
            (gs.func.jacfwd, slopes),
            (gs.func.hessian, curvatures),
        ]:
            found = transform(of_free)(x).numpy()
            np.testing.assert_allclose(found, expected, 1e-9, floor, err_msg=str(given))


@pytest.mark.parametrize("backend", ["numpy", "c"])
@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_compiled_code_keeps_the_slope_of_a_dominant_share(name, backend):
    function = gs.compile(lambda x: getattr(x, name)(0)[0], backend=backend, fullgraph=True)
    slopes = gs.func.grad(function)(gs.tensor([50.0, 0, 0]))
    np.testing.assert_allclose(slopes.numpy(), np.array([2, -1, -1]) * math.exp(-50), 1e-5)


CLAMPS = [
    lambda y: y.clamp(0, 1),
    lambda y: y.clamp_max(1),
    lambda y: gs.clamp(y.new_zeros(()), y, y.new_ones(())),
    lambda y: y.abs(),
    lambda y: y.relu(),
    F.hardsigmoid,
]


@pytest.mark.parametrize("function", CLAMPS)
def test_a_nan_that_reaches_the_value_is_not_hidden(function):
    assert gs.func.grad(lambda x: function(x.sqrt()))(gs.tensor(-1.0)).isnan()


def test_what_is_clamped_away_contributes_nothing():
    assert gs.func.grad(lambda x: x.sqrt().clamp(1, 2))(gs.tensor(0.0)) == 0


@pytest.mark.parametrize("z", [0.3 + 0.4j, -2.5 + 0.1j, -40.2 - 30j, 50 + 200j])
@pytest.mark.parametrize("n", [1, 2, 5])
def test_polygamma_of_a_complex_number(n, z):
    found = gs.polygamma(n, gs.tensor(np.array(z))).item()
    assert found == pytest.approx(complex(mp.polygamma(n, z)), rel=1e-11)


def test_a_scaled_bessel_function_without_its_scale_is_smooth_at_zero():
    zero = gs.zeros((), dtype=gs.float64)
    for scaled, curvature in ((gs.special.i0e, 0.5), (gs.special.i1e, 0)):
        hessian = gs.func.hessian(lambda x, scaled=scaled: scaled(x) * x.abs().exp())
        assert hessian(zero).item() == pytest.approx(curvature)


def test_a_quantile_has_its_slope_at_the_ends():
    values = gs.tensor([1.0, 4.0, 2.0])
    slopes = gs.func.grad(lambda q: gs.quantile(values, q).sum())(gs.tensor([0.0, 1.0]))
    assert slopes.tolist() == [2, 4]


def test_a_nan_after_the_running_product_that_is_used_does_not_reach_its_gradient():
    slopes = gs.func.grad(lambda x: x.cumprod(0)[1])(gs.tensor([2.0, 3.0, float("nan"), 5.0]))
    assert slopes.tolist() == [3, 2, 0, 0]
