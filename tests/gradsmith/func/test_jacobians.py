"""Dense Jacobians in batches, and sparse ones by colours."""

import numpy as np
import pytest
from scipy import integrate, optimize, sparse

import gradsmith as gs
from gradsmith import func
from runtime.autograd.batching import jacobians

close = np.testing.assert_allclose
rng = np.random.default_rng(0)
BAND = np.eye(6, k=1) - 2 * np.eye(6)
SPARSE_BAND = sparse.csr_array(BAND)


@pytest.mark.parametrize("jacobian", [func.jacrev, func.jacfwd])
def test_chunks_give_the_same_matrix(jacobian, monkeypatch):
    monkeypatch.setattr(jacobians, "MOST_ELEMENTS", 60)
    a, b = rng.normal(size=5), rng.normal(size=2)
    by_a, by_b = jacobian(lambda a, b: np.outer(a, a).sum(1) * b[0], (0, 1))(a, b)
    close(by_a, (np.eye(5) * a.sum() + a[:, None]) * b[0])
    close(by_b, np.outer(a * a.sum(), [1, 0]))


@pytest.mark.parametrize("jacobian", [func.jacrev, func.jacfwd, func.sparse_jacobian])
def test_an_infinite_slope_stays_on_the_diagonal(jacobian):
    found = sparse.csr_array(jacobian(np.sqrt)(np.array([0.0, 4.0]))).toarray()
    assert found.tolist() == [[np.inf, 0], [0, 0.25]]


def test_a_batch_of_rows_keeps_exact_zeros_and_tips():
    found = func.jacrev(np.sqrt, chunk_size=2)(np.array([0.0, 4.0]))
    assert found.tolist() == [[np.inf, 0], [0, 0.25]]
    slope = func.grad(lambda x: np.cos(np.linalg.norm(np.abs(x))))
    close(func.jacrev(slope, chunk_size=3)(np.zeros(3)), -np.eye(3))


def test_a_hook_is_shown_one_row_at_a_time():
    seen = []

    def watched(x):
        y = x * 2
        y.register_hook(lambda grad: seen.append(grad.tolist()))
        return y

    func.jacrev(watched)(gs.ones(50))
    assert seen == np.eye(50).tolist()


def test_a_graph_does_not_grow_with_its_jacobian():
    def source(n):
        compiled = gs.compile(func.hessian(lambda x: np.sum(np.tanh(np.cumsum(x)))), fullgraph=True)
        compiled(np.ones(n))
        return compiled.source()

    assert source(100).count("\n") == source(110).count("\n")


def test_a_batch_of_cotangents():
    x, seeds = gs.arange(3.0).requires_grad_(), gs.randn(4, 3)
    (found,) = gs.autograd.grad(x * x, x, seeds, is_grads_batched=True)
    close(found.numpy(), (2 * seeds * x).detach().numpy())


def test_linearize_calls_the_function_once():
    calls, x = [], rng.normal(size=3)
    value, push = func.linearize(lambda x: calls.append(1) or np.sin(x) * x[0], x)
    close(value, np.sin(x) * x[0])
    close(func.vmap(push)(np.eye(3)).T, np.diag(np.cos(x) * x[0]) + np.outer(np.sin(x), [1, 0, 0]))
    assert len(calls) == 1
    assert np.isnan(func.linearize(lambda x: np.cbrt(x) ** 3, 0.0)[1](1.0))  # Never a silent 0.


def stored(x):
    r = np.zeros(6)
    r[1:] = x[:-1] ** 2
    r[[0, 0, 2]] += x[3:]
    return r


def assembled(x):
    r = np.zeros(6)
    np.add.at(r, [0, 0, 1, 5], x[:4] ** 2)
    return r


EXACT = {
    "a stencil": lambda x: np.diff(np.pad(x, 1), 2) + np.roll(x, 2) ** 2,
    "a convolution": lambda x: np.convolve(x**2, [1.0, -2.0, 1.0], "same"),
    "a grid": lambda x: np.exp(x.reshape(2, 3).T).sum(1),
    "joined": lambda x: np.concatenate([x[::-2], np.tile(x[:2], 2), np.repeat(x[4:], 2)]),
    "a constant matrix": lambda x: np.tanh(BAND @ x) + x @ BAND,
    "a sparse matrix": lambda x: SPARSE_BAND @ np.sin(x),
    "an arrow": lambda x: np.append(x[0] * x, np.sum(x**2)),
    "a constant": lambda x: np.ones(2),
    "stored": stored,
    "assembled": assembled,
}


@pytest.mark.parametrize("name", EXACT)
def test_the_pattern_is_exact_and_is_not_read_from_the_point(name):
    jacobian, x = func.sparse_jacobian(EXACT[name]), rng.normal(size=6)
    expected = func.jacrev(EXACT[name])(x)
    assert jacobian(np.zeros(6)).nnz == np.count_nonzero(expected)
    close(jacobian(x).toarray(), expected, atol=1e-14)


@pytest.mark.parametrize(
    "function",
    [
        np.cumsum,
        np.sort,
        lambda x: np.convolve(x, [1.0, 2.0]) * np.max(x),
        lambda x: np.linalg.solve(BAND + np.diag(x**2 + 3), x),
        lambda x: np.fft.rfft(x).real * np.linalg.norm(x[:2]),
        lambda x: np.where(x > 0, x, x[::-1] ** 2) + (x[1] if x[0] > 0 else x[2]),
        lambda x: x[x > 0] * x[np.argmin(x)],
        lambda x: np.interp(x, [-9, 0, 9], x[:3]),
    ],
)
def test_no_entry_is_lost_at_a_later_point(function):
    def total(x):
        return np.sum(np.sin(function(x)))

    jacobian, hessian = func.sparse_jacobian(function), func.sparse_hessian(total)
    for x in (np.zeros(6), *rng.normal(size=(3, 6))):
        close(jacobian(x).toarray(), func.jacrev(function)(x), atol=1e-12)
        close(hessian(x).toarray(), func.hessian(total)(x), atol=1e-12)


def test_full_rows_and_columns_take_few_passes(monkeypatch):
    counts, pulled = [], jacobians.pulled
    monkeypatch.setattr(jacobians, "pulled", lambda *a: counts.append(a[2]) or pulled(*a))
    x = rng.normal(size=500)
    found = func.sparse_jacobian(EXACT["an arrow"])(x)
    close(found.toarray(), func.jacrev(EXACT["an arrow"])(x))
    assert sum(counts[:-1]) == 3


def test_a_full_column_beside_an_infinite_slope():
    jacobian, x = func.sparse_jacobian(lambda x: np.sqrt(x[1:]) + x[0]), np.ones(30)
    for x[1] in (1.0, 0.0, 1.0):
        with np.errstate(divide="ignore"):
            close(jacobian(x).toarray(), np.c_[np.ones(29), np.diag(0.5 / np.sqrt(x[1:]))])


@pytest.mark.parametrize("needs_values", [False, True])
def test_a_function_s_own_backward(needs_values):
    class Twice(gs.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * 2)
        backward = staticmethod(lambda ctx, g: gs.tensor(g.numpy() * 2) if needs_values else g * 2)

    jacobian = func.sparse_jacobian(Twice.apply)
    for _ in range(2):
        close(jacobian(gs.ones(3)).toarray(), 2 * np.eye(3))
    assert jacobian(gs.ones(3)).nnz == (9 if needs_values else 3)
    close(func.jacrev(Twice.apply, chunk_size=3)(gs.ones(3)).numpy(), 2 * np.eye(3))


def test_scipy_s_solvers_take_the_matrices():
    def decay(t, y):
        return -np.arange(1, 4) * y

    jacobian = func.sparse_jacobian(decay, argnums=1)
    found = integrate.solve_ivp(
        decay, (0, 1), np.ones(3), "BDF", jac=jacobian, rtol=1e-8, atol=1e-9
    )
    close(found.y[:, -1], np.exp(-np.arange(1, 4)), 1e-5)

    def bowl(x):
        return np.sum((x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)

    options = {"jac": func.grad(bowl), "hess": func.sparse_hessian(bowl), "method": "Newton-CG"}
    close(optimize.minimize(bowl, np.zeros(4), **options).x, 1, atol=1e-3)


def test_a_sparse_matrix_is_not_differentiated_in_silence():
    with pytest.raises(TypeError, match="cannot be differentiated"):
        func.grad(lambda x: func.sparse_jacobian(np.sin)(x).sum() + x.sum())(np.ones(2))


def test_the_hessian_product_of_a_compiled_function():
    compiled = gs.compile(lambda x: np.sum(x**4), fullgraph=True)
    x, v = np.array([1.0, 2.0]), np.array([3.0, -1.0])
    for _ in range(2):
        np.testing.assert_allclose(func.hvp(compiled, (x,), (v,)), 12 * x**2 * v)
        x = x + 1
