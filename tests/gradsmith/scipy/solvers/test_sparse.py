import tracemalloc
import types

import numpy as np
import pytest
from scipy import integrate, sparse
from scipy.sparse import csgraph, linalg

import gradsmith as gs
from gradsmith import func
from runtime import kernels

pytestmark = pytest.mark.filterwarnings(
    "ignore::PendingDeprecationWarning", "ignore::scipy.sparse.SparseEfficiencyWarning"
)
close = np.testing.assert_allclose
ROWS, COLUMNS = np.array([[2, 0, 1, 0, 2, 1, 2], [2, 0, 1, 1, 0, 2, 2]])
SPREAD = np.random.default_rng(0).uniform(0, 0.3, (7, 3)) + np.c_[ROWS == COLUMNS]
DENSE = np.array([[2.0, 0, 1], [0, 3, 0], [1, 0, 4]])
PLAIN, V = sparse.csr_array(DENSE), np.array([1.0, -2, 3])
SIDES, FACTORS = sparse.csc_array(np.eye(6, 4, -1)), linalg.splu(sparse.csc_array(DENSE[::-1]))
POINT = [0.8, 0.6, 0.3]


def made(p, kind=sparse.csr_array):
    return kind((SPREAD @ p**2, (ROWS, COLUMNS)), shape=(3, 3))


def by_elements(p):
    matrix = alias = sparse.lil_matrix((3, 3))
    matrix[2, 1] = 5
    for i in range(2):
        matrix[i, i] += p[i]
        matrix[-1, i] -= p[2] * p[i]
        matrix[np.ix_([i, i + 1], [i, i + 1])] += p[i] ** 2 * DENSE[:2, :2]
    matrix[0, :] = 0
    matrix.setdiag(p[:2], 1)
    return alias.tocsr()


def scaled_data(p):
    matrix = sparse.csr_array(DENSE)
    matrix.data *= p[0]
    other = made(p)
    other.data[1:] = np.sin(other.data[1:])
    other *= p[1]
    return matrix.T + other


def with_boundary(p, kind):
    matrix = kind(made(p))
    matrix[0, :] = 0
    matrix[:, [0]] = 0
    matrix[0, 0] = 1
    matrix[1:, 1:] = matrix[1:, 1:] + p[0] * sparse.eye(2)
    return matrix


def by_lists(p):
    matrix = made(p).tolil()
    matrix.rows[1], matrix.data[1] = [0, 1], [1.0, p[1] * matrix.data[2][0]]
    return matrix


def by_keys(p):
    matrix = sparse.dok_array((3, 3))
    matrix[2, 1] = 5
    for i in range(2):
        matrix[i, i] = p[i]
        matrix[-1, i] -= p[2] * matrix[i, i]
    matrix[0, 1:] = p[:2] ** 2
    matrix[0, 1] = 7
    return matrix.tocsr() + made(p).todok()


def scaled_in_place(p):
    matrix = alias = PLAIN.copy()
    matrix *= p[0]
    return alias if isinstance(matrix, sparse.csr_array) else None


def normalised(p):
    weights = made(p, sparse.csr_matrix)
    return sparse.diags(np.asarray(1 / weights.sum(axis=1)).ravel()) * weights


MATRICES = {
    "boundary": lambda p: with_boundary(p, sparse.lil_matrix) + with_boundary(p, sparse.csr_array),
    "lists": by_lists,
    "keys": by_keys,
    "in place": scaled_in_place,
    "np.matrix": normalised,
    "bsr": lambda p: sparse.bsr_array((np.outer(p[:2], p[1:])[None], [1], [0, 1]), shape=(2, 4)),
    "entrywise": lambda p: abs(-made(p)).sqrt() + made(p)[[0]].multiply(DENSE) / made(p).max(),
    "laplacian": lambda p: csgraph.laplacian(made(p)) + csgraph.laplacian(made(p), True),
    "sparse sides": lambda p: linalg.spsolve(sparse.block_diag([made(p), PLAIN], "csc"), SIDES),
    "inverse": lambda p: linalg.inv(made(p, sparse.csc_array)) + linalg.expm(made(p).tocsc()),
    "coo": lambda p: made(p, sparse.coo_matrix),
    "csc": lambda p: made(p, sparse.csc_array).T.tolil(),
    "unsorted": lambda p: sparse.csr_array((p**2, [2, 0, 1], [0, 2, 2, 3]))[:, :2],
    "dense": lambda p: sparse.csr_matrix(np.outer(p - 0.8, p)),
    "diags": lambda p: sparse.diags([p[:2], p**2, -1.0], [-1, 0, 2], shape=(3, 3)),
    "one diagonal": lambda p: sparse.diags_array(p) @ PLAIN - PLAIN @ made(p),
    "stencil": lambda p: sparse.diags([p[0], -2 * p[1], 1], [-1, 0, 1], (4, 4), "csc"),
    "spdiags": lambda p: sparse.spdiags(np.outer(p, p), [-1, 0, 1], 3, 3),
    "dia": lambda p: sparse.dia_array((np.outer(p, p), [-1, 0, 2]), shape=(3, 3)),
    "kron": lambda p: sparse.kron(sparse.eye(2) * p[0], made(p)[:2], "csr"),
    "kronsum": lambda p: sparse.kronsum(made(p)[:2, :2], PLAIN),
    "blocks": lambda p: sparse.bmat([[made(p, sparse.coo_array), None], [PLAIN, made(p) / p[0]]]),
    "stacks": lambda p: sparse.vstack([sparse.triu(made(p)), sparse.block_diag([made(p)])]),
    "slices": lambda p: made(p)[[2, 0, 2]][:, 1:],
    "elementwise": lambda p: made(p) * PLAIN + made(p) ** 2 + PLAIN * p + made(p) * p[:, None],
    "matrix product": lambda p: made(p, sparse.csr_matrix) * made(p, sparse.csc_matrix) ** 2,
    "elements": by_elements,
    "data": scaled_data,
}


def factored(p):
    factors = linalg.splu(made(p + 0.2j, sparse.csc_array))
    return abs(sum(factors.solve(V * p + 0j, trans) for trans in "NTH"))


def modes(p):
    roots, vectors = linalg.eigsh(made(p) @ made(p).T, 2, PLAIN * p[0], sigma=0)
    return roots + vectors**2


def chain(p, size=6):
    springs = 1 + np.cos(np.arange(size + 1) * p[0]) * p[1]
    return sparse.diags([-springs[1:-1], springs[1:] + springs[:-1], -springs[1:-1]], [-1, 0, 1])


def lowest(matrix, **options):
    roots, vectors = linalg.eigsh(matrix, 2, **options)
    return roots + abs(vectors) ** 2


def matrix_free(p):
    operator = linalg.LinearOperator((3, 3), lambda v: (2 + p) * v + p[0] * np.roll(v, 1))
    return linalg.gmres(operator + linalg.aslinearoperator(made(p)), p, rtol=1e-13)[0]


def preconditioned(p):
    factors = linalg.spilu(made(p, sparse.csc_array))
    inverse = linalg.LinearOperator((3, 3), factors.solve)
    x, info = linalg.bicgstab(made(p), p, p**2, rtol=1e-13, M=inverse)
    assert info == 0
    return x


ARRAYS = {
    "matrix-free": matrix_free,
    "preconditioned": preconditioned,
    "factors from outside": lambda p: FACTORS.solve(p**2) + FACTORS.solve(p, "T"),
    "ordering": lambda p: linalg.spsolve(made(p), PLAIN[:, [0]], permc_spec="NATURAL"),
    "triangular": lambda p: linalg.spsolve_triangular(
        sparse.triu(made(p, sparse.csr_matrix), format="csr"), p, False
    ),
    "minres": lambda p: linalg.minres(chain(p, 3), p, shift=-p[0], rtol=1e-14)[0],
    "hermitian": lambda p: lowest(
        chain(p).tocsr() + p[2] * 1j * (sparse.eye(6, k=1) - sparse.eye(6, k=-1))
    ),
    "buckling": lambda p: lowest(chain(p), M=chain(p**2), sigma=0.1, mode="buckling"),
    "modes of an operator": lambda p: lowest(linalg.aslinearoperator(chain(p)), which="SA"),
    "several times": lambda p: abs(linalg.expm_multiply(3j * made(p), V, 0.1, p[0], 3)),
    "norms": lambda p: linalg.norm(made(p))
    + linalg.norm(made(p, sparse.csr_matrix), 1)
    + linalg.norm(made(p), axis=0),
    "dense matrix": lambda p: np.ravel(made(p, sparse.csr_matrix).todense().T * DENSE - p[0]),
    "products": lambda p: made(p) @ p + p @ made(p) + V @ made(p) + PLAIN.dot(p) + p @ PLAIN,
    "columns": lambda p: made(p) @ DENSE + sparse.csc_matrix(DENSE) * np.outer(p, p) + made(p),
    "sums": lambda p: made(p).sum(0) * made(p, sparse.coo_matrix).mean(1).A1 + made(p).trace(),
    "picks": lambda p: made(p)[[0, 2], [1, 1]] + made(p)[2, 2] + made(p).diagonal(1),
    "spsolve": lambda p: linalg.spsolve(made(p), p),
    "plain spsolve": lambda p: linalg.spsolve(PLAIN, np.outer(p, p)),
    "factorized": lambda p: linalg.factorized(PLAIN.tocsc())(p**2),
    "splu": factored,
    "eigsh": modes,
    "eigenvalues": lambda p: linalg.eigsh(made(p) + made(p).T, 2, return_eigenvectors=False),
    "expm_multiply": lambda p: linalg.expm_multiply(-2 * made(p), p),
    "cg": lambda p: linalg.cg(made(p) @ made(p).T, p, rtol=1e-13)[0],
    "gmres": lambda p: linalg.gmres(made(p), V, rtol=1e-13, M=sparse.diags(1 / p))[0],
}


@pytest.mark.parametrize("name", MATRICES)
def test_matrices(name, agrees):
    agrees(lambda p: MATRICES[name](p).toarray(), POINT, h=2e-3, second=False)


@pytest.mark.parametrize("name", ARRAYS)
def test_products_and_solves(name, agrees):
    agrees(ARRAYS[name], POINT, h=2e-3)


def stepped(p):
    factors, state = linalg.splu(made(p, sparse.csc_array)), p
    for _ in range(100):
        state = factors.solve(np.sin(state) + V)
    return state.sum()


@pytest.mark.parametrize("backend", [None, "numpy", "c"])
def test_a_loop_and_its_backward_share_one_factorisation(backend, monkeypatch):
    gradient = func.grad(
        gs.compile(stepped, backend=backend, fullgraph=True) if backend else stepped
    )
    close(gradient(V), func.grad(stepped)(V))
    calls, made_by = [], kernels.sparse.Factorisation
    monkeypatch.setattr(kernels.sparse, "Factorisation", lambda *a: calls.append(1) or made_by(*a))
    gradient(V + len(backend or "") + 0.5)
    assert len(calls) == 1


def test_a_compiled_function_sees_its_matrix_change():
    model = types.SimpleNamespace(matrix=sparse.csr_array(np.eye(3)))
    gradient = func.grad(gs.compile(lambda p: V @ (model.matrix @ p)))
    close(gradient(V), V)
    model.matrix = sparse.csr_array(2 * np.eye(3)[::-1])
    close(gradient(V), 2 * V[::-1])
    model.matrix.indices[:], model.matrix.data[:] = [0, 1, 2], 3
    close(gradient(V), 3 * V)


def test_nothing_is_made_dense():
    n = 20_000

    def f(diagonal):
        matrix = sparse.diags([-1.0, diagonal, -1.0], [-1, 0, 1], (n, n), "csc")
        matrix = matrix.tolil()
        matrix[0, :], matrix[0, 0] = 0, 1
        inverse = linalg.inv(sparse.diags(diagonal, format="csc"))
        return linalg.spsolve(matrix.tocsc(), np.ones(n)).sum() + inverse[0, 0]

    tracemalloc.start()
    gradient = func.grad(f)(np.full(n, 4.0))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    close(gradient[n // 2], -0.25)
    assert peak < 2000 * n


def test_a_matrix_that_outlives_the_call_is_scipy_s_own():
    model = types.SimpleNamespace(filled=sparse.lil_array((2, 2)))

    def f(p):
        model.kept, model.filled[0, 1] = made(p), p[0]
        return model.kept.sum()

    func.grad(f)(V)
    assert type(model.kept) is sparse.csr_array and type(model.filled) is sparse.lil_array
    close(model.kept.toarray(), made(V).toarray())
    close(model.filled.toarray(), [[0, 1], [0, 0]])


@pytest.mark.filterwarnings("ignore::scipy.sparse.linalg.MatrixRankWarning")
@pytest.mark.parametrize(
    ("f", "error", "message"),
    [
        (lambda p: linalg.spsolve(made(p) * 0, V), RuntimeError, "singular"),
        (
            lambda p: linalg.spsolve(made(p) - sparse.diags(made(p).sum(1)), 0 * V),
            RuntimeError,
            "singular",
        ),
        (lambda p: linalg.cg(PLAIN, p, maxiter=1)[0], RuntimeError, "converge"),
        (lambda p: linalg.eigsh(sparse.diags(p[[0, 0, 1, 2]]), 1)[1], RuntimeError, "repeated"),
        (lambda p: linalg.eigs(made(p), 1)[0], TypeError, "eigs"),
        (lambda p: made(p).max(0), TypeError, "max"),
        (lambda p: linalg.spilu(made(p)).solve(V), RuntimeError, "incomplete"),
        (lambda p: linalg.splu(0 * made(p)).solve(V), RuntimeError, "singular"),
        (lambda p: made(p, sparse.csr_matrix).todense() ** 2, TypeError, "np.matrix"),
    ],
)
def test_what_has_no_derivative_says_why(f, error, message):
    with pytest.raises(error, match=message):
        func.grad(lambda p: f(p).sum())(np.array(POINT))


@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array])
def test_a_sparse_argument_gets_a_gradient_on_its_pattern(kind):
    def f(matrix):
        return (matrix @ V).sum() + linalg.spsolve(matrix.T.tocsc(), V)[1]

    matrix, expected = kind(DENSE), (DENSE != 0) * V + np.diag([0, 2 / 9, 0])
    gradient = func.grad(f)(matrix)
    assert type(gradient) is kind and gradient.nnz == matrix.nnz
    close(gradient.toarray(), expected)


def test_a_sparse_argument_in_the_other_transforms():
    def f(matrix):
        return linalg.spsolve(matrix, V)

    x, inverse, (rows, columns) = f(PLAIN), np.linalg.inv(DENSE), PLAIN.nonzero()
    by_entries = -inverse[:, rows] * x[columns]
    close(func.jvp(f, (PLAIN,), (PLAIN,))[1], -x)
    close(func.jacrev(f)(PLAIN), by_entries, atol=1e-15)
    close(func.jacfwd(f)(PLAIN), by_entries, atol=1e-15)
    close(func.vjp(f, PLAIN)[1](V)[0].data, V @ by_entries)
    close(func.hvp(lambda a: (a * a).sum(), (PLAIN,), (PLAIN,)).toarray(), 2 * DENSE)
    with pytest.raises(ValueError, match="pattern"):
        func.jvp(f, (PLAIN,), (sparse.triu(PLAIN, format="csr"),))


def test_a_compiled_function_follows_the_entries_and_the_pattern_of_its_argument():
    gradient = func.grad(gs.compile(lambda a: np.sum((a @ V) ** 2), fullgraph=True))
    for dense in (DENSE, 2 * DENSE, DENSE[::-1]):
        expected = 2 * np.outer(dense @ V, V) * (dense != 0)
        close(gradient(sparse.csr_array(dense)).toarray(), expected)


def test_a_sparse_result_has_a_derivative_on_its_pattern():
    value, tangent = func.jvp(made, (V,), (V,))
    assert type(value) is type(tangent) is sparse.csr_array
    close(tangent.toarray(), 2 * made(V).toarray())
    close(func.vjp(lambda s: s * PLAIN, 1.0)[1](PLAIN), [np.sum(DENSE**2)])
    close(gs.compile(made, fullgraph=True)(V).toarray(), made(V).toarray())


@pytest.mark.parametrize("name", ["eigsh", "preconditioned", "factors from outside"])
def test_compiled_and_exported(name, compiles):
    compiles(ARRAYS[name])


def test_a_simple_mode_has_derivatives_beside_repeated_ones(agrees):
    """On a square the second and the third are one pair."""

    def modes_of(p):
        square = sparse.kronsum(chain(p, 3), chain(p, 3))
        return linalg.eigsh(square, 3, which="SA")

    def lowest_mode(p):
        roots, vectors = modes_of(p)
        return roots[0] + vectors[:, 0] ** 2

    agrees(lowest_mode, POINT, h=2e-3)
    with pytest.raises(RuntimeError, match="repeated"):
        func.jvp(lambda p: modes_of(p)[1][:, 1], (np.array(POINT),), (V,))


def test_a_sparse_jacobian_of_an_ode_compiles():
    def f(rate):
        matrix = -rate * sparse.eye_array(2, format="csr")
        return integrate.solve_ivp(lambda t, y: matrix @ y, (0, 1), V[:2], "BDF", jac=matrix).y[
            0, -1
        ]

    close(func.grad(gs.compile(f, fullgraph=True))(np.array(0.5)), -np.exp(-0.5), 1e-2)


def test_a_matrix_that_is_written_to_keeps_its_class_and_its_attributes():
    class Named(sparse.lil_array):
        pass

    def loss(x, matrix):
        matrix[0, 1] = x**2
        return (matrix @ V).sum()

    matrix = sparse.lil_array(DENSE)
    matrix.label = "stiffness"
    close(func.grad(loss)(3.0, matrix), 6 * V[1])
    assert (type(matrix), matrix.label, matrix[0, 1]) == (sparse.lil_array, "stiffness", 9)
    with pytest.raises(TypeError, match="Named would lose"):
        func.grad(loss)(3.0, named := Named(DENSE))
    close(named.toarray(), DENSE)


def scaled_beside_its_transpose(p, matrix):
    turned, entries = matrix.T, matrix.data
    matrix *= p[0]
    matrix /= p[1]
    return turned @ V * entries[:3]


def scaled_beside(p, other):
    kept = other(matrix := PLAIN * p[0])
    matrix *= p[1]
    return kept @ V


def dense_under_two_names(p):
    first = second = (sparse.csr_matrix(DENSE) * p[0]).todense()
    first += p[1]
    first *= p[2]
    return second.A


def built_on_shared_entries(p, kind, **options):
    entries = SPREAD @ p
    first = sparse.coo_array((entries, (ROWS, COLUMNS)), **options)
    second = kind(first, **options)
    entries *= p[0]
    first.data[0] = p[1]
    return (first + 2 * second) @ V


@pytest.mark.parametrize(
    "function",
    [
        lambda p: scaled_beside_its_transpose(p, PLAIN.copy()),
        lambda p: scaled_beside_its_transpose(p, PLAIN * p[2]),
        lambda p: scaled_beside(p, lambda matrix: matrix.tocoo()),
        lambda p: scaled_beside(p, lambda matrix: matrix.tocsc()),
        lambda p: scaled_beside(p, lambda matrix: matrix.astype(float, copy=False).real),
        dense_under_two_names,
        lambda p: built_on_shared_entries(p, sparse.coo_array),
        lambda p: built_on_shared_entries(p, sparse.coo_array, copy=True),
        lambda p: built_on_shared_entries(p, sparse.csr_array),
    ],
)
def test_entries_are_shared_where_scipy_shares_them(function, agrees):
    agrees(function, POINT, second=False)
