"""Products, solves and factorisations in C, against eager mode, which calls BLAS and LAPACK."""

import ctypes
import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
import scipy.special

import gradsmith as gs
from gradsmith._compiler.backends.c import support, toolchain
from runtime.operators.registry import ops

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def results(function, arrays):
    inputs = [gs.tensor(array, requires_grad=True) for array in arrays]
    outputs, rng = function(*inputs), np.random.default_rng(1)
    seeds = [gs.tensor(rng.normal(size=o.shape), dtype=o.dtype) for o in outputs]
    return [t.detach().numpy() for t in (*outputs, *gs.autograd.grad(outputs, inputs, seeds))]


def assert_all_in_c(function, *cases):
    compiled = gs.compile(function, backend="c", fullgraph=True)
    for arrays in cases:
        pairs = zip(results(compiled, arrays), results(function, arrays), strict=True)
        for got, expected in pairs:
            tolerance = 1000 * np.finfo(expected.dtype).eps
            scale = np.abs(expected[np.isfinite(expected)]).max(initial=0.01)
            np.testing.assert_allclose(got, expected, tolerance, tolerance * scale, strict=True)
    assert "numpy_" not in compiled.source()


def systems(a, b):
    n, linalg = a.shape[-1], gs.linalg
    a = (a / n**0.5 + 3 * gs.eye(n, dtype=a.dtype)).flip(-1)  # So that rows are exchanged.
    lower = linalg.cholesky(a @ a.mT)
    return (
        linalg.solve(a, b),
        linalg.inv(a.mT),
        linalg.slogdet(a)[0] * linalg.slogdet(a)[1],
        linalg.solve_triangular(lower.mT, b[..., :1], upper=True),
        linalg.solve_triangular(lower / 9, b, upper=False, unitriangular=True),
        gs.cholesky_solve(b, linalg.cholesky(a.mT @ a, upper=True), upper=True),
    )


@pytest.mark.parametrize(
    "shape, dtype", [((2, 3, 3), np.float32), ((20, 20), np.float64), ((50, 50), np.float64)]
)
def test_solves_and_factorisations_agree_with_lapack(shape, dtype):
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=s).astype(dtype) for s in (shape, (shape[-1], 4))]
    assert_all_in_c(systems, arrays)


def test_a_determinant_has_its_gradient_at_any_rank_and_scale():
    rng = np.random.default_rng(0)
    whole, scales = rng.normal(size=(5, 5)), np.array([1e200, 1e200, 1, 1e-200, 1e-150])
    ranks = [np.vstack([whole[:rank], np.zeros((5 - rank, 5))])[::-1] for rank in (4, 3, 0)]
    cases = [[a.copy()] for a in (whole, *ranks, np.diag(scales)[::-1])]
    assert_all_in_c(lambda a: [gs.linalg.det(a), gs.linalg.det(a[:2, :2] / 1e100)], *cases)


@pytest.mark.parametrize(
    "function, message", [(gs.linalg.inv, "is singular"), (gs.linalg.cholesky, "order 2")]
)
def test_a_matrix_that_cannot_be_factorised_raises_as_in_eager_mode(function, message):
    compiled = gs.compile(lambda a: function(a * 1.0), backend="c", fullgraph=True)
    compiled(gs.eye(3))
    with pytest.raises(np.linalg.LinAlgError, match=message):
        compiled(gs.ones(3, 3))


def test_products_of_elements_keep_their_gradients_at_zeros_and_out_of_range():
    compiled = gs.compile(lambda x: x.prod(0) + 2 * x.cumprod(0)[-1], backend="c", fullgraph=True)
    columns = [2, 3, -4, 5, 1], [2, 0, 3, 5, 1], [0, 2, 0, 1, 1], [1e-200, 1e-200, 1e200, 1e150, 1]
    has_range = np.finfo(np.longdouble).maxexp > 1024  # Eager mode needs that.
    for column, run in itertools.product(columns, [compiled, *[compiled.function] * has_range]):
        x = gs.tensor(column, dtype=gs.float64, requires_grad=True)
        run(x).backward()
        others = [math.prod(map(Fraction, column[:at] + column[at + 1 :])) for at in range(5)]
        np.testing.assert_allclose(x.grad, [float(3 * exact) for exact in others], 1e-12)
    assert "numpy_" not in compiled.source()


def test_integers_divide_and_take_powers_as_in_eager_mode():
    def arithmetic(x, m):
        n = (x * 9).long()
        return [(n // m + 10 * (n % m) + n % -3 + n**m + 2**m + m**5) * x]

    x, m = gs.linspace(-1, 1, 8, dtype=gs.float64), gs.tensor([3, -2, 1, -1, 2, -3, -1, 4])
    compiled = gs.compile(arithmetic, backend="c", fullgraph=True)
    np.testing.assert_array_equal(compiled(x, m)[0], arithmetic(x, m)[0])
    assert "numpy_" not in compiled.source()
    with pytest.raises(ValueError, match="division by zero"):
        compiled(x, m * 0)


def test_the_gamma_function_and_its_kin_keep_their_digits():
    x = np.r_[np.linspace(-4.3, 30, 400), 1.4616321449683, 1e-9, 1e15, 0, -0.0, -2, np.inf, np.nan]
    compiled = gs.compile(lambda x: (x.lgamma(), x.digamma()), backend="c", fullgraph=True)
    logarithm, slope = compiled(gs.tensor(x))
    np.testing.assert_allclose(logarithm, scipy.special.gammaln(x), 1e-13)
    np.testing.assert_allclose(slope, scipy.special.digamma(x), 1e-13)
    assert "numpy_" not in compiled.source()


def test_convolutions_and_searches_of_vectors():
    def signals(x, taps):
        points = ops._insertion_points(gs.tensor([-1.0, 0, 0, 1]).double(), x.round(), "right")
        return ops._convolve(x, taps, True), ops._convolve(x, taps, False), points * x

    rng = np.random.default_rng(0)
    assert_all_in_c(signals, [rng.normal(size=n) for n in (19, 4)])


@pytest.mark.parametrize("real, dtype", [("float", np.float32), ("double", np.float64)])
def test_the_product_is_right_at_every_edge_of_its_tiles(real, dtype):
    product, rng = support.library(toolchain.find())[f"gs_product_{real}"], np.random.default_rng(0)

    def described(array):
        steps = [ctypes.c_long(step // array.itemsize) for step in array.strides]
        return [ctypes.c_void_p(array.ctypes.data), *steps]

    sizes = [1, 3, 8, 11], [1, 5, 8, 13, 16, 21, 35], [0, 1, 37, 1100]
    for m, n, k, first, second, adds in itertools.product(*sizes, "CF", "CF", (0, 1)):
        a = np.array(rng.integers(-3, 4, (m, k)), dtype, order=first)
        b = np.array(rng.integers(-3, 4, (k, n)), dtype, order=second)
        c = np.ones((m, n + 1), dtype)
        lengths = map(ctypes.c_long, (m, n, k))
        product(*lengths, *described(a), *described(b), *described(c)[:2], adds)
        assert (c[:, :n] == a @ b + adds).all() and (c[:, n] == 1).all()


def test_many_points_times_a_small_matrix():
    def distances(points, mean, root):
        return [(((points - mean) @ root) ** 2).sum(1)]

    rng = np.random.default_rng(0)
    assert_all_in_c(distances, [rng.normal(size=s) for s in ((12000, 10), (10,), (10, 10))])


def test_a_large_singular_matrix_has_a_logarithm_of_minus_infinity():
    a = np.random.default_rng(0).normal(size=(50, 50))
    cases = [a], [a[::-1].copy()], [a * (np.arange(50) != 7)]
    compiled = gs.compile(lambda a: tuple(gs.linalg.slogdet(a)), backend="c", fullgraph=True)
    for (matrix,) in cases:
        got = [part.item() for part in compiled(gs.tensor(matrix))]
        np.testing.assert_allclose(got, np.linalg.slogdet(matrix))


def test_unsigned_integers_wrap_around_and_compare_as_in_numpy():
    def mixed(x, small, wide, signed):
        return x * (small * small - 7) + (wide + 2**63 > wide) + (signed < wide), -small

    integers = np.array([3, 2**32 - 1], "u4"), np.array([5, 2**63], "u8"), np.array([-1, 4])
    compiled = gs.compile(mixed, backend="c", fullgraph=True)
    np.testing.assert_equal(compiled(np.ones(2), *integers), mixed(np.ones(2), *integers))


def test_long_searches_give_numpys_answers():
    def searches(x):
        return x.argmax(), ops._insertion_points(gs.arange(3.0), x, "left")

    x = gs.linspace(0, 20, 5000).sin() * 3
    np.testing.assert_equal(
        [*map(np.asarray, gs.compile(searches, backend="c")(x))], [*map(np.asarray, searches(x))]
    )
