"""Slopes and curvatures keep their relative accuracy wherever the true value is representable."""

import itertools
import math

import mpmath as mp
import numpy as np
import pytest

import gradsmith as gs

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

SMALL = [1e-300, 1e-150, 1e-30, 1e-18, 1e-8, 1e-3, 0.3, 0.9]
MODERATE = [1.7, 2.9, 3.1, 8.5, 12.0, 25.0, 31.0, 40.0, 80.0, 300.0, 700.0]
HUGE = [1e4, 1e8, 1e12, 1e18, 1e30, 1e100, 1e150, 1e300]
NEAR_ONE = [1 - 1e-3, 1 - 1e-7, 1 - 1e-15]


def both_signs(*groups):
    return [sign * x for group in groups for x in group for sign in (1, -1)]


def erfcx(x):
    return mp.exp(x * x) * mp.erfc(x)


def log_ndtr(x):
    return mp.log1p(-mp.ncdf(-x)) if x > 0 else mp.log(mp.ncdf(x))


UNARY = {
    "expm1": (mp.expm1, both_signs(SMALL, MODERATE)),
    "exp2": (lambda x: 2**x, both_signs(SMALL, MODERATE)),
    "log": (mp.log, SMALL + HUGE),
    "log2": (lambda x: mp.log(x, 2), SMALL + HUGE),
    "log10": (mp.log10, SMALL + HUGE),
    "log1p": (mp.log1p, SMALL + HUGE),
    "sqrt": (mp.sqrt, SMALL + HUGE),
    "rsqrt": (lambda x: 1 / mp.sqrt(x), SMALL + HUGE),
    "reciprocal": (lambda x: 1 / x, SMALL + HUGE),
    "tan": (mp.tan, both_signs(SMALL, MODERATE)),
    "asin": (mp.asin, both_signs(SMALL, NEAR_ONE)),
    "acos": (mp.acos, both_signs(SMALL, NEAR_ONE)),
    "atanh": (mp.atanh, both_signs(SMALL, NEAR_ONE)),
    "atan": (mp.atan, both_signs(SMALL, HUGE)),
    "asinh": (mp.asinh, both_signs(SMALL, HUGE)),
    "acosh": (mp.acosh, [1 + 1e-15, 1 + 1e-6, *MODERATE, *HUGE]),
    "tanh": (mp.tanh, both_signs(SMALL, MODERATE)),
    "sigmoid": (mp.sigmoid, both_signs(SMALL, MODERATE)),
    "logit": (lambda x: mp.log(x / (1 - x)), SMALL + NEAR_ONE),
    "sinc": (mp.sincpi, both_signs(SMALL, [0.32, 0.63, 0.65, 1.7])),
    "erf": (mp.erf, both_signs(SMALL, [3.1, 8.5])),
    "lgamma": (lambda x: mp.re(mp.loggamma(x)), [1e-8, 0.3, 8.5, 1e4, 1e18, -2.25, -1000.25]),
    "special.erfcx": (erfcx, [*both_signs([1e-8, 0.3, 2.9, 3.1, 8.5]), 300.0, 1e4, 1e8, 1e12]),
    "special.log_ndtr": (log_ndtr, [*both_signs([0.3, 4.0, 4.5, 12.0, 31.0]), -300.0, -1e4, -1e8]),
    "special.i1": (lambda x: mp.besseli(1, x), both_signs([1e-18, 1e-3, 0.3, 25.0, 80.0])),
    "special.i0e": (lambda x: mp.besseli(0, x) / mp.exp(abs(x)), both_signs(MODERATE, [1e4, 1e12])),
    "special.i1e": (lambda x: mp.besseli(1, x) / mp.exp(abs(x)), both_signs(MODERATE, [1e4, 1e12])),
}

SCALES = [
    (3e-25, 4e-25),
    (3e25, -4e25),
    (1e-12, 1.0),
    (1.0, 1e-12),
    (3e-200, 4e-200),
    (3e200, 4e200),
]
APART = [(0.0, 30.0), (70.0, -5.0), (-600.0, 1.0), (1e6, 1e6 + 1), (2.0, 2.0)]

SEVERAL = {
    "div": (lambda x, y: x / y, gs.div, SCALES),
    "hypot": (mp.hypot, gs.hypot, SCALES),
    "atan2": (mp.atan2, gs.atan2, SCALES),
    "angle": (mp.atan2, lambda y, x: gs.complex(x, y).angle(), SCALES),
    "pow": (mp.power, gs.pow, [(2.0, 0.0), (1e-20, 1.5), (1e10, -1.0), (3.0, 1.0)]),
    "logaddexp": (lambda x, y: mp.log(mp.exp(x) + mp.exp(y)), gs.logaddexp, APART),
    "logaddexp2": (lambda x, y: mp.log(2**x + 2**y, 2), gs.logaddexp2, APART),
    "logsumexp": (
        lambda x, y: mp.log(mp.exp(x) + mp.exp(y)),
        lambda x, y: gs.stack([x, y]).logsumexp(0),
        APART,
    ),
    "logcumsumexp": (
        lambda x, y: mp.log(mp.exp(x) + mp.exp(y)),
        lambda x, y: gs.stack([x, y]).logcumsumexp(0)[1],
        APART,
    ),
    "norm": (mp.hypot, lambda x, y: gs.stack([x, y]).norm(), SCALES[:2] + SCALES[4:]),
    "igammac": (
        lambda a, x: mp.gammainc(a, x, regularized=True),
        gs.igammac,
        [(0.01, 0.5), (0.3, 1e-3), (0.7, 1.5), (2.5, 60.0), (40.5, 20.0), (300.5, 290.0)],
    ),
    "cubic norm": (
        lambda x, y: mp.cbrt(abs(x) ** 3 + abs(y) ** 3),
        lambda x, y: gs.stack([x, y]).norm(3),
        SCALES[:2] + SCALES[4:],
    ),
}


def exact(function, point, variables):
    """A partial derivative by central differences, with enough digits for any cancellation."""
    decades = max(abs(math.log10(abs(x) or 1)) for x in point)
    saturation = max(abs(x) for x in (1, *point) if abs(x) <= 700)
    with mp.workdps(90 + int(4 * decades + saturation)):
        step = mp.mpf(min(1, *(abs(x) or 1 for x in point))) / 10**25
        total = 0
        for signs in itertools.product((1, -1), repeat=len(variables)):
            moved = [mp.mpf(x) for x in point]
            for sign, variable in zip(signs, variables, strict=True):
                moved[variable] += sign * step
            total += math.prod(signs) * function(*moved)
        return float(total / (2 * step) ** len(variables))


def assert_accurate(got, expected, dtype, where):
    limits = np.finfo(dtype)
    if float(limits.tiny) * 16 < abs(expected) < float(limits.max) / 16:
        tolerance = 3e-5 if dtype is np.float32 else 1e-10
        assert float(got.detach()) == pytest.approx(expected, rel=tolerance, abs=0), where
    elif abs(expected) < 1:
        assert abs(float(got.detach())) <= float(limits.tiny) * 32, where


def check_point(reference, function, point, dtype):
    rounded = [float(dtype(x)) for x in point]
    if not all(math.isclose(a, b, rel_tol=1e-6) for a, b in zip(point, rounded, strict=True)):
        return
    if any(a != b and abs(b) == 1 for a, b in zip(point, rounded, strict=True)):
        return
    leaves = [gs.tensor(np.array(x, dtype), requires_grad=True) for x in rounded]
    plain = gs.autograd.grad(function(*leaves), leaves)
    recorded = gs.autograd.grad(function(*leaves), leaves, create_graph=True)
    for i, leaf in enumerate(leaves):
        slope = exact(reference, rounded, [i])
        assert_accurate(plain[i], slope, dtype, f"slope {i} at {point}")
        assert_accurate(recorded[i], slope, dtype, f"recorded slope {i} at {point}")
        with gs.autograd.forward_ad.dual_level():
            moving = [x.detach() for x in leaves]
            moving[i] = gs.autograd.forward_ad.make_dual(moving[i], gs.ones_like(leaf))
            tangent = gs.autograd.forward_ad.unpack_dual(function(*moving)).tangent
        assert_accurate(tangent, slope, dtype, f"tangent {i} at {point}")
        row = gs.autograd.grad(recorded[i], leaves, retain_graph=True, allow_unused=True)
        for j, entry in enumerate(row):
            if entry is not None:
                curvature = exact(reference, rounded, [i, j])
                assert_accurate(entry, curvature, dtype, f"curvature {i}, {j} at {point}")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", UNARY)
@pytest.mark.sweep
def test_function_of_one_variable(name, dtype):
    reference, points = UNARY[name]
    function = getattr(gs.special if "." in name else gs, name.removeprefix("special."))
    for x in points:
        check_point(reference, function, (x,), dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", SEVERAL)
def test_function_of_two_variables(name, dtype):
    reference, function, points = SEVERAL[name]
    for point in points:
        check_point(reference, function, point, dtype)


@pytest.mark.parametrize("size", [8, 4096, 1 << 17])
@pytest.mark.parametrize(("name", "rate", "scale"), [("tanh", 2, 4), ("sigmoid", 1, 1)])
def test_saturating_slopes_are_the_same_at_every_size(name, rate, scale, size):
    points = np.resize(np.array([-200, -40, -12, -1, 0, 0.5, 30, np.inf], "f4"), size)
    x = gs.tensor(points, requires_grad=True)
    getattr(gs, name)(x).sum().backward()
    decay = np.exp(-rate * abs(points.astype("f8")))
    np.testing.assert_allclose(x.grad.numpy(), scale * decay / (1 + decay) ** 2, 1e-5, 1e-44)


def test_every_derivative_of_sinc_at_zero():
    x = gs.tensor(0.0, dtype=gs.float64, requires_grad=True)
    current = gs.sinc(x)
    for expected in (0, -(math.pi**2) / 3, 0, math.pi**4 / 5):
        (current,) = gs.autograd.grad(current, x, create_graph=True)
        assert current.item() == pytest.approx(expected, rel=1e-14, abs=0)


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_norm_and_deviation_survive_squares_out_of_range(scale):
    x = gs.tensor([3 * scale, -4 * scale], requires_grad=True)
    assert x.norm().item() == pytest.approx(5 * scale, rel=1e-6, abs=0)
    assert x.std(correction=0).item() == pytest.approx(3.5 * scale, rel=1e-6, abs=0)
    np.testing.assert_allclose(
        gs.autograd.grad(x.std(correction=0), x)[0].numpy(), [0.5, -0.5], 1e-6
    )


def test_norm_that_overflows_still_has_its_direction():
    x = gs.tensor([3e38, -3e38], requires_grad=True)
    x.norm().backward()
    np.testing.assert_allclose(x.grad.numpy(), [0.5**0.5, -(0.5**0.5)], 1e-6)


@pytest.mark.parametrize(("dtype", "big"), [(np.float32, 1e30), (np.float64, 1e200)])
def test_product_that_leaves_the_range_still_has_its_cofactors(dtype, big):
    for values, expected in [
        ([1 / big, 1 / big, 2], [2 / big, 2 / big, 0]),
        ([big, big, 1 / big], [1, 1, np.inf]),
        ([1 / big, 1 / big, big, big, 3], [3 * big, 3 * big, 3 / big, 3 / big, 1]),
    ]:
        x = gs.tensor(np.array(values, dtype), requires_grad=True)
        x.prod().backward()
        np.testing.assert_allclose(x.grad.numpy(), expected, 1e-6)


def test_running_product_that_overflows_later_leaves_early_gradients_alone():
    x = gs.full((3000,), 2.0, dtype=gs.float64, requires_grad=True)
    x.cumprod(0)[2].backward()
    np.testing.assert_array_equal(x.grad.numpy(), [4, 4, 4] + [0] * 2997)


def test_shares_of_huge_equal_terms_add_up_to_one():
    x = gs.full((4,), 1e20, requires_grad=True)
    x.logsumexp(0).backward()
    np.testing.assert_array_equal(x.grad.numpy(), [0.25] * 4)


@pytest.mark.parametrize(
    ("shape", "dim"), [((500_000, 3), 0), ((3, 500_000), 1), ((700, 2, 700), (0, 2))]
)
def test_long_single_precision_sums_do_not_drift(shape, dim):
    x = gs.full(shape, 0.1)
    np.testing.assert_allclose(x.mean(dim).numpy(), 0.1, 5e-6)
    np.testing.assert_allclose(x.flatten().cumsum(0)[-1].item(), 0.1 * x.numel(), 5e-6)


def test_variance_ignores_a_large_offset():
    x = gs.tensor([1e7, 1e7 + 1, 1e7 + 1], requires_grad=True)
    variance = x.var()
    variance.backward()
    assert variance.item() == pytest.approx(1 / 3, rel=1e-6)
    np.testing.assert_allclose(x.grad.numpy(), [-2 / 3, 1 / 3, 1 / 3], 1e-6)
