"""Linear algebra at singular, repeated and extreme matrices, and at sizes with their own paths."""

import itertools

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal

import gradsmith as gs
from gradsmith import linalg


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def values(tensor):
    return tensor.detach().numpy()


def gradient(function, array):
    x = gs.tensor(array, requires_grad=True)
    return values(gs.autograd.grad(function(x), x)[0])


def tangent(function, array, direction):
    return values(gs.func.jvp(function, (gs.tensor(array),), (gs.tensor(direction),))[1])


def slope(function, array, direction, step=1e-6):
    ahead, behind = (function(gs.tensor(array + h * direction)) for h in (step, -step))
    return values(ahead - behind) / (2 * step)


def check_slope(function, array, direction):
    expected = slope(function, array, direction)
    assert_allclose((gradient(function, array) * direction).sum(), expected, 1e-5, 1e-7)
    assert_allclose(tangent(function, array, direction), expected, 1e-5, 1e-7)


def with_spectrum(spectrum, dtype=np.float64):
    basis = np.linalg.qr(normal(len(spectrum), len(spectrum)))[0]
    return (basis * spectrum @ basis.T).astype(dtype)


def replaced_rows(matrix, directions):
    """The determinant's derivative along all `directions`, from its linearity in each row."""
    total = 0
    for rows in itertools.permutations(range(len(matrix)), len(directions)):
        changed = matrix.copy()
        for row, direction in zip(rows, directions, strict=True):
            changed[row] = direction[row]
        total += np.linalg.det(changed)
    return total


@pytest.mark.parametrize("order", [1, 2, 3, 4, 6])
@pytest.mark.parametrize("lacking", [0, 1, 2, 3])
@pytest.mark.parametrize("unit", [1, 1j])
def test_determinant_to_third_order_at_any_rank(order, lacking, unit):
    rank = max(order - lacking, 0)
    matrix = (normal(order, rank) + unit * normal(order, rank, seed=2)) @ normal(
        rank, order, seed=1
    )
    directions = normal(3, order, order, seed=3)
    x = gs.tensor(matrix, requires_grad=True)
    value = linalg.det(x).real
    for count, direction in enumerate(directions, 1):
        (grad,) = gs.autograd.grad(value, x, create_graph=True)
        value = (grad * gs.tensor(direction)).sum().real
        assert_allclose(value.item(), replaced_rows(matrix, directions[:count]).real, 1e-9, 1e-9)


@pytest.mark.parametrize(
    "diagonal, dtype",
    [([1e120] * 3, "f8"), ([1e-120] * 3, "f8"), ([1e15] * 3, "f4"), ([1e200, 1e-200, 0], "f8")],
)
@pytest.mark.filterwarnings("error")
def test_cofactors_stay_in_range_where_the_determinant_does_not(diagonal, dtype):
    expected = np.diag(np.roll(diagonal, 1) * np.roll(diagonal, 2))
    assert_allclose(gradient(linalg.det, np.diag(diagonal).astype(dtype)), expected, 1e-6)


def test_one_singular_matrix_spoils_only_its_own_log_determinant():
    grad = gradient(
        lambda x: linalg.slogdet(x).logabsdet.sum(), np.stack([np.ones((2, 2)), np.eye(2)])
    )
    assert not np.isfinite(grad[0]).any()
    assert_array_equal(grad[1], np.eye(2))


@pytest.mark.parametrize(
    "function", [linalg.inv, linalg.cholesky, lambda x: linalg.solve(x, x[0, 0])]
)
def test_a_failed_factorisation_names_its_matrix(function):
    with pytest.raises(linalg.LinAlgError, match=r"matrix at \[1\]"):
        function(gs.stack([gs.eye(2), gs.ones(2, 2)]))


def test_status_variants_report_in_place_of_raising():
    stack = gs.stack([gs.eye(2), gs.ones(2, 2)])
    for function in (linalg.cholesky_ex, linalg.inv_ex):
        result, info = function(stack)
        assert info.tolist() == [0, 2]
        assert gs.equal(result[0], gs.eye(2)) and result[1].isnan().all()


def test_large_solve_reuses_its_factors_to_second_order():
    matrix, direction, sides = (
        normal(60, 60) + 20 * np.eye(60),
        normal(60, 60, seed=1),
        normal(60, 2),
    )

    def loss(x):
        return linalg.solve(x, gs.tensor(sides) + x[:, :2]).pow(3).sum()

    check_slope(loss, matrix, direction)
    check_slope(lambda x: gs.func.grad(loss)(x).square().sum(), matrix, direction)
    with pytest.raises(linalg.LinAlgError, match="singular"):
        linalg.solve(gs.ones(60, 60), gs.ones(60))


@pytest.mark.parametrize("upper", [False, True])
@pytest.mark.parametrize("unit", [False, True])
@pytest.mark.parametrize("count", [2, 50])
def test_triangular_solve_reads_only_its_triangle(upper, unit, count):
    stack, sides = normal(count, 3, 3) + 5 * np.eye(3), normal(3, 2)
    read = np.triu(stack, unit) if upper else np.tril(stack, -unit)
    given = gs.tensor(np.where(read == 0, np.nan, read))
    result = linalg.solve_triangular(given, gs.tensor(sides), upper=upper, unitriangular=unit)
    assert_allclose(values(result), np.linalg.solve(read + unit * np.eye(3), sides))


def test_a_cholesky_factor_on_the_wrong_side_is_an_error():
    with pytest.raises(RuntimeError, match="triangular"):
        gs.cholesky_solve(gs.ones(2, 1), gs.ones(2, 2).triu())


DECOMPOSITIONS = {
    "eigh": linalg.eigh,
    "eig": linalg.eig,
    "svd": lambda x: linalg.svd(x)[1::-1],
}


def by_size(name, x):
    """Real values, ascending, and the squares of their vectors' elements."""
    found, vectors = DECOMPOSITIONS[name](x)
    order = found.real.argsort()
    return found.real[order], (vectors * vectors.conj()).real[:, order]


@pytest.mark.parametrize("name", DECOMPOSITIONS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_vectors_of_a_repeated_value_are_refused(name, dtype):
    for matrix in (with_spectrum([2, 2, 5], dtype), np.diag([2, 2, 5]).astype(dtype)):

        def loss(x):
            return (by_size(name, x)[1][:, 0] * gs.arange(1, 4)).sum()

        with pytest.raises(RuntimeError, match="repeated"):
            gradient(loss, matrix)
        with pytest.raises(RuntimeError, match="repeated"):
            tangent(loss, matrix, np.ones_like(matrix))


@pytest.mark.parametrize("name", DECOMPOSITIONS)
def test_values_and_other_vectors_keep_their_derivative_beside_a_repeated_value(name):
    matrix, direction = with_spectrum([2, 2, 5]), with_spectrum([1, 2, 3])[::-1, ::-1].copy()
    check_slope(lambda x: by_size(name, x)[0].square().sum(), matrix, direction)
    check_slope(lambda x: by_size(name, x)[1][0, 2] + by_size(name, x)[0].sum(), matrix, direction)


@pytest.mark.parametrize("matrix", [with_spectrum([2, 2, 5]), np.diag([0.0, 0, 1])])
def test_a_matrix_function_at_a_repeated_value_is_not_plausibly_wrong(matrix):
    def rebuilt(x):
        found, vectors = linalg.eigh(x)
        return (vectors * found @ vectors.T * gs.arange(9).reshape(3, 3)).sum()

    with pytest.raises(RuntimeError, match="repeated.*matrix_exp"):
        gradient(rebuilt, matrix)


def test_a_cotangent_that_cancels_at_a_repeated_value_gives_no_zero():
    def by_eig(a):
        values, vectors = linalg.eig(a)
        return ((vectors * values.exp()) @ linalg.inv(vectors)).real[0, 1]

    def by_eigh(a):
        values, vectors = linalg.eigh(a)
        return ((vectors * values.log()) @ vectors.T)[0, 1]

    def by_svd(a):
        u, values, vh = linalg.svd(a)
        return ((u * values.log()) @ vh)[0, 1]

    for function in (by_eig, by_eigh, by_svd):
        with pytest.raises(RuntimeError, match="repeated"):
            gradient(function, np.diag([1.0, 1.0, 3.0]))


def logarithm_beside_a_top_vector(a):
    """At diag(1, 1, 3) every cotangent of the repeated value is a computed zero."""
    values, vectors = np.linalg.eigh(a)
    return ((vectors * np.log(values)) @ vectors.T)[0, 1] + vectors[0, 2] * vectors[2, 2]


def top_vector(a):
    vectors = np.linalg.eigh(a)[1]
    return vectors[0, 2] * vectors[2, 2]


def exported(function):
    module = {}
    exec(gs.export(function, np.diag([1.0, 2, 3])), module)
    return lambda a: module["value_and_grad"](a)[1][0]


@pytest.mark.parametrize(
    "transform",
    [
        gs.func.grad,
        gs.func.jacfwd,
        lambda f: gs.func.grad(gs.compile(f, fullgraph=True)),
        lambda f: gs.compile(gs.func.grad(f), fullgraph=True),
        exported,
    ],
)
def test_only_an_exact_zero_leaves_a_repeated_vector_unused(transform):
    matrix = np.diag([1.0, 1, 3])
    with pytest.raises(RuntimeError, match="repeated"):
        transform(logarithm_beside_a_top_vector)(matrix)
    assert_allclose(transform(top_vector)(matrix), [[0, 0, 0], [0, 0, 0], [0.5, 0, 0]])


def test_a_matrix_function_that_is_flat_at_the_repeated_value_has_its_gradient():
    def positive_part(a):
        found, vectors = linalg.eigh(a + a.T)
        return (vectors * found.clamp(min=0) @ vectors.T * gs.arange(9).reshape(3, 3)).sum()

    matrix, direction, step = with_spectrum([-2, -2, 5]), normal(3, 3), 1e-6
    ends = [positive_part(gs.tensor(matrix + h * direction)).item() for h in (step, -step)]
    slope = (gradient(positive_part, matrix) * direction).sum()
    assert_allclose(slope, (ends[0] - ends[1]) / (2 * step), 1e-6)


@pytest.mark.parametrize("transform", [gs.func.grad, gs.func.jacfwd])
@pytest.mark.parametrize(
    ("function", "slope"),
    [
        (scipy.linalg.logm, 1 / 4),
        (scipy.linalg.sqrtm, 1 / 4),
        (lambda a: scipy.linalg.fractional_matrix_power(a, -1.5), -1.5 / 32),
    ],
)
def test_the_functions_to_use_instead_have_their_gradient_there(function, slope, transform):
    weights = normal(2, 2)
    found = transform(lambda a: np.sum(weights * function(a)))(4 * np.eye(2))
    assert_allclose(found, slope * weights, 1e-12)


def test_a_real_matrix_without_a_real_root_is_an_error():
    with pytest.raises(linalg.LinAlgError, match="complex dtype"):
        linalg.matrix_sqrt(-gs.eye(2))


def test_a_tall_matrix_of_low_rank_that_is_rebuilt_loses_no_term():
    def rebuilt(a):
        u, found, vh = linalg.svd(a, full_matrices=False)
        return ((u * found) @ vh)[2].sum()

    with pytest.raises(RuntimeError, match="repeated"):
        gradient(rebuilt, np.array([[1.0, 0], [0, 0], [0, 0]]))


@pytest.mark.parametrize("function", [linalg.eigvalsh, linalg.svdvals])
def test_curvature_at_repeated_zeros_is_not_plausibly_wrong(function):
    def across(x):
        return gs.func.grad(lambda y: function(y).square().sum())(x)[0, 1]

    assert np.isnan(gradient(across, np.diag([0.0, 0, 1]))).any()


def test_defective_eigenvalues_have_no_finite_derivative():
    basis = normal(2, 2)
    for matrix in ([[1.0, 1], [0, 1]], basis @ [[1, 1], [0, 1]] @ np.linalg.inv(basis)):
        assert np.isnan(gradient(lambda x: linalg.eigvals(x)[0].real, np.array(matrix))).all()


def test_null_vectors_of_a_tall_matrix():
    matrix = normal(5, 2) @ normal(2, 3, seed=1)
    check_slope(lambda x: linalg.svd(x).Vh[2, 0] ** 2, matrix, normal(5, 3, seed=2))
    with pytest.raises(RuntimeError, match="singular value of 0"):
        gradient(lambda x: linalg.svd(x).U[0, 2] ** 2, matrix)


def test_a_loss_of_a_complex_phase_is_an_error():
    matrix = normal(3, 3) + 1j * normal(3, 3, seed=1)
    for function in DECOMPOSITIONS.values():
        with pytest.raises(RuntimeError, match="phase"):
            gradient(lambda x, f=function: f(x)[1].imag.sum(), matrix)


@pytest.mark.parametrize("basis", [lambda x: linalg.svd(x).U, lambda x: linalg.qr(x, "complete").Q])
def test_a_completed_basis_is_differentiable_as_a_subspace_only(basis):
    check_slope(lambda x: basis(x)[0, 2:].square().sum(), normal(4, 2), normal(4, 2, seed=1))
    with pytest.raises(RuntimeError, match="arbitrary"):
        gradient(lambda x: basis(x)[0, 3], normal(4, 2))


def test_qr_of_dependent_columns_has_no_finite_derivative():
    matrix = normal(4, 1) * [1, 3]
    assert np.isnan(gradient(lambda x: linalg.qr(x).Q.sum(), matrix)).all()


@pytest.mark.parametrize("spectrum", [[3, 2, 0.7], [2, 2, 0.7, 0.7], [3, 2, 0]])
def test_pseudoinverse_follows_the_subspace_that_a_tolerance_keeps(spectrum):
    size = len(spectrum)
    weights = gs.tensor(normal(size + 1, size))
    matrix = np.linalg.qr(normal(size + 1, size))[0].T * np.array(spectrum)[:, None]
    check_slope(
        lambda x: (linalg.pinv(x, atol=1.0) * weights).sum(), matrix, normal(size, size + 1, seed=4)
    )


def test_least_squares_agrees_with_numpy():
    matrix, sides = normal(6, 3), normal(6, 2, seed=1)
    ours = linalg.lstsq(gs.tensor(matrix), gs.tensor(sides), driver="gelsd")
    for got, expected in zip(ours, np.linalg.lstsq(matrix, sides), strict=True):
        assert_allclose(values(got), expected)


@pytest.mark.parametrize("scale", [0, 1e-8, 1, 30])
def test_matrix_exponential_and_its_derivative_agree_with_scipy(scale):
    stack, seed = normal(2, 4, 4) * [[[scale]], [[1]]], normal(4, 4, seed=1) * 1e30
    grad = gradient(lambda x: (linalg.matrix_exp(x) * gs.tensor(seed)).sum(), stack)
    for at, matrix in enumerate(stack):
        value, expected = scipy.linalg.expm_frechet(matrix.T, seed)
        assert_allclose(values(linalg.matrix_exp(gs.tensor(stack)))[at], value.T, 1e-9)
        assert_allclose(grad[at], expected, 1e-9)


def test_matrix_exponential_of_nearly_defective_and_skewed_matrices():
    close = gs.tensor(np.array([[10, 1], [0, 10 + 1e-13]]))
    assert_allclose(linalg.matrix_exp(close)[0, 1].item(), np.exp(10), 1e-12)
    skewed = gs.tensor(np.array([[1, 1e12], [0, -1]]))
    assert_allclose(
        values(linalg.matrix_exp(skewed)), [[np.e, 1e12 * np.sinh(1)], [0, 1 / np.e]], 1e-13
    )


@pytest.mark.parametrize("function", [linalg.svdvals, linalg.matrix_exp, linalg.pinv])
def test_an_infinity_gives_nan_in_its_own_matrix(function):
    stack = gs.stack([gs.eye(3), gs.eye(3)])
    stack[1, 0, 1] = np.inf
    result = function(stack)
    assert result[0].isfinite().all() and result[1].isnan().all()


@pytest.mark.parametrize("p", [None, 1, np.inf, "fro", "nuc"])
def test_condition_number_agrees_with_numpy(p):
    stack = np.stack([normal(3, 3), np.diag([1.0, 2, 0])])
    with np.errstate(divide="ignore"):
        found = values(linalg.cond(gs.tensor(stack), p))
    assert_allclose(found, [np.linalg.cond(stack[0], p), np.inf])


@pytest.mark.parametrize("name", ["inv", "det", "cholesky", "eig", "eigh", "svd", "qr", "pinv"])
def test_vectors_and_integers_are_refused(name):
    with pytest.raises(RuntimeError, match="2 dimensions"):
        getattr(linalg, name)(gs.ones(3))
    with pytest.raises(RuntimeError, match="float32"):
        getattr(linalg, name)(gs.eye(3, dtype=gs.int64))


def test_every_public_name_exists():
    assert all(callable(getattr(linalg, name)) for name in linalg.__all__)
