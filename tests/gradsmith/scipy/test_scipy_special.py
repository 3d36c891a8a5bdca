import mpmath
import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose

import gradsmith as gs
from gradsmith.scipy import special

DATA = np.random.default_rng(0).normal(size=(2, 3, 4))
SHARES = np.array([0.2, 0.55, 0.9])

UNARY = """
gamma rgamma gammaln loggamma digamma erf erfc erfcx erfi erfinv erfcinv ndtr log_ndtr ndtri expit
logit log_expit entr exp1 expi log1p expm1 exp2 j0 j1 y0 y1 i0 i1 i0e i1e k0 k1 k0e k1e
""".split()


@pytest.mark.parametrize("name", [*UNARY, "beta", "betaln", "xlogy", "xlog1py", "rel_entr"])
def test_scipys_own_ufuncs_are_differentiable(check, name):
    ufunc = getattr(scipy.special, name)
    assert getattr(special, name) is ufunc
    arrays = [SHARES, SHARES[::-1] * 3][: ufunc.nin]
    check(ufunc, ufunc, *arrays)
    assert ufunc(*(gs.tensor(array, requires_grad=True) for array in arrays)).requires_grad


@pytest.mark.parametrize("name", ["jv", "yv", "iv", "kv", "ive", "kve", "jn", "yn", "kn"])
def test_bessel_functions_are_differentiable_in_their_argument(check, name):
    ufunc = getattr(special, name)
    for order in (0, 2, np.arange(3), *[1.5] * ("v" in name)):
        check(lambda x, v=order: ufunc(v, x), lambda x, v=order: ufunc(v, x), SHARES * 5)


@pytest.mark.parametrize("name", ["logsumexp", "softmax", "log_softmax"])
@pytest.mark.parametrize("axis", [None, 1, (0, -1)])
def test_normalisers_over_any_axes(check, name, axis):
    ours, theirs = getattr(special, name), getattr(scipy.special, name)
    check(lambda x: ours(x + 800, axis), lambda x: theirs(x + 800, axis), DATA)


@pytest.mark.parametrize("keepdims", [False, True])
def test_weighted_logsumexp_with_signs_and_zero_weights(check, keepdims):
    def signed(module):
        def function(a, b):
            size, sign = module.logsumexp(a, -1, b, keepdims, return_sign=True)
            return size * sign

        return function

    check(signed(special), signed(scipy.special), DATA, [2, -3, 0, 1])


def test_a_term_of_weight_zero_cannot_overflow_logsumexp():
    loss = gs.func.value_and_grad(lambda a: special.logsumexp(a, b=[2, 0]))
    value, grad = loss(np.array([1.0, 5000]))
    assert_allclose(value, 1 + np.log(2))
    assert_allclose(grad, [1, 0])


def test_polygamma_and_multigammaln(check):
    check(
        lambda x: special.polygamma([0, 1, 3], x),
        lambda x: scipy.special.polygamma([0, 1, 3], x),
        SHARES,
    )
    check(
        lambda x: special.multigammaln(x, 3), lambda x: scipy.special.multigammaln(x, 3), SHARES + 1
    )


def test_tensors_give_tensors():
    result = special.logsumexp(gs.zeros(4, requires_grad=True))
    assert isinstance(result, gs.Tensor) and result.requires_grad
    assert_allclose(result.item(), np.log(4), 1e-6)


def slopes(function, *point):
    """The gradient and the Hessian in all arguments."""
    point = np.array(point, float)
    return [
        transform(lambda v: function(*v))(point) for transform in (gs.func.grad, gs.func.hessian)
    ]


def check_precisely(ours, exact, point):
    grad, hessian = slopes(ours, *point)
    units = np.eye(len(point), dtype=int)
    with mpmath.workdps(40):
        first = [float(mpmath.diff(exact, point, unit.tolist())) for unit in units]
        second = [float(mpmath.diff(exact, point, (units[0] + unit).tolist())) for unit in units]
    assert_allclose(grad, first, 1e-8)
    assert_allclose(hessian[0], second, 1e-6)


@pytest.mark.parametrize("point", [(0.01, 0.02), (0.01, 5), (0.3, 1e-9), (2.5, 60), (400.5, 390)])
def test_incomplete_gamma_function_in_its_shape(point):
    check_precisely(special.gammaincc, lambda a, x: mpmath.gammainc(a, x, regularized=True), point)


@pytest.mark.parametrize(
    "point",
    [(0.02, 0.03, 0.3), (0.02, 30.5, 0.01), (2.5, 1.5, 1e-9), (3.5, 0.4, 0.999), (90.5, 70.2, 0.6)],
)
def test_incomplete_beta_function_in_its_shapes(point):
    check_precisely(special.betainc, lambda a, b, x: mpmath.betainc(a, b, 0, x, True), point)


@pytest.mark.parametrize("kind", "jyik")
@pytest.mark.parametrize("point", [(0.3, 1e-8), (-2.2, 0.5), (1.5, 3), (40.3, 7), (2.7, 200)])
@pytest.mark.sweep
def test_bessel_functions_in_their_order(kind, point):
    check_precisely(getattr(special, f"{kind}v"), getattr(mpmath, f"bessel{kind}"), point)
