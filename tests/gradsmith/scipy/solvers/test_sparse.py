import tracemalloc
import types

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse import linalg

import gradsmith as gs
from gradsmith import func

close = np.testing.assert_allclose
ROWS, COLUMNS = np.array([[2, 0, 1, 0, 2, 1, 2], [2, 0, 1, 1, 0, 2, 2]])
SPREAD = np.random.default_rng(0).uniform(0, 0.3, (7, 3)) + np.c_[ROWS == COLUMNS]
DENSE = np.array([[2.0, 0, 1], [0, 3, 0], [1, 0, 4]])
PLAIN, V = sparse.csr_array(DENSE), np.array([1.0, -2, 3])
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


MATRICES = {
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


ARRAYS = {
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


def test_backward_reuses_the_factors(monkeypatch):
    calls, splu = [], linalg.splu
    monkeypatch.setattr(linalg, "splu", lambda matrix: calls.append(1) or splu(matrix))
    func.hessian(lambda p: linalg.spsolve(made(p), p).sum())(V)
    assert len(calls) == 1


def test_a_compiled_function_sees_its_matrix_change():
    model = types.SimpleNamespace(matrix=sparse.csr_array(np.eye(3)))
    gradient = func.grad(gs.compile(lambda p: V @ (model.matrix @ p)))
    close(gradient(V), V)
    model.matrix = sparse.csr_array(2 * np.eye(3)[::-1])
    close(gradient(V), 2 * V[::-1])
    model.matrix.indices[:], model.matrix.data[:] = [0, 1, 2], 3
    close(gradient(V), 3 * V)


def test_assembly_products_and_solves_compile():
    def f(p):
        return linalg.spsolve(made(p), made(p).T @ (PLAIN @ p)).sum()

    compiled = gs.compile(f, fullgraph=True)
    for point in (V, np.array(POINT)):
        close(func.grad(compiled)(point), func.grad(f)(point))


def test_nothing_is_made_dense():
    n = 20_000

    def f(diagonal):
        matrix = sparse.diags([-1.0, diagonal, -1.0], [-1, 0, 1], (n, n), "csc")
        return linalg.spsolve(matrix, np.ones(n)).sum()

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
        (lambda p: linalg.eigsh(sparse.diags(p[[0, 0, 1, 2]]), 1)[0], RuntimeError, "repeated"),
        (lambda p: linalg.eigs(made(p), 1)[0], TypeError, "eigs"),
        (lambda p: made(p).max(), TypeError, "max"),
        (lambda p: made(p, sparse.csr_matrix).todense() * DENSE, TypeError, "np.matrix"),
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


def test_a_sparse_result_is_refused():
    with pytest.raises(TypeError, match="an output"):
        func.jvp(made, (V,), (V,))
