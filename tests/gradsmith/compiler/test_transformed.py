"""Transforms of a function that is already compiled."""

import cloudpickle
import numpy as np
import pytest

import gradsmith as gs
from gradsmith import func

close = np.testing.assert_allclose


def cubes(x, power=3):
    return np.sum(x**power)


def test_forward_mode_a_batch_and_a_hessian_run_compiled_code():
    compiled, x = gs.compile(cubes, fullgraph=True), np.array([1.0, 2.0])
    for point in (x, 2 * x):
        close(func.jvp(compiled, (point,), (np.ones(2),))[1], 3 * np.sum(point**2))
        close(func.jacfwd(compiled)(point), 3 * point**2)
        close(func.hessian(compiled)(point, 4), np.diag(12 * point**2))
        close(func.vmap(func.grad(compiled))(np.stack([point, x])), 3 * np.stack([point, x]) ** 2)
        close(func.grad(func.grad(compiled))(float(point[1])), 6 * point[1])
    assert [len(own.used) for own in compiled.transforms.values()] == [1] * 5
    assert "def forward" in compiled.source()


def test_a_transformed_function_reads_no_stale_state():
    settings = {"power": 2}
    slope = func.jacfwd(gs.compile(lambda x: x ** settings["power"], fullgraph=True))
    assert slope(3.0) == 6
    settings["power"] = 3
    assert slope(3.0) == 27
    assert cloudpickle.loads(cloudpickle.dumps(slope))(2.0) == 12


def test_a_module_is_differentiated_through_its_jacobian():
    layer = gs.nn.Linear(2, 1)
    func.jacfwd(gs.compile(layer, fullgraph=True))(gs.ones(2)).sum().backward()
    assert layer.weight.grad.tolist() == [[1, 1]]


def test_what_cannot_be_traced_says_so_once():
    compiled = gs.compile(lambda x: x * max(x.detach().tolist()))
    with pytest.warns(UserWarning, match="runs eagerly") as caught:
        assert func.jvp(compiled, (gs.ones(1),), (gs.ones(1),))[1] == 1
    assert len(caught) == 1


def test_a_repeated_gradient_gives_arrays_of_its_own(backend):
    calls = []

    def loss(x, unused, data, y):
        calls.append("called")
        x *= 2
        return np.sum(x + y) + np.sum(np.where(data > 0, np.sqrt(data * x), 0))

    both = func.value_and_grad(gs.compile(loss, backend=backend, fullgraph=True), (3, 0, 1))
    x = np.array([2.0, 8.0])
    for data in [np.array([1.0, 1.0])] * 3 + [np.array([1.0, -1.0])] * 3:
        value, grads = both(x, x, data, x)
        close(value, 32 + 4 * (data[1] > 0))
        close(grads, [[1, 1], [2.5, 2 + (data[1] > 0) / 4], [0, 0]])
        for grad in grads:
            grad += 100
        assert type(value) is np.float64 and x.tolist() == [2, 8]
    assert len(calls) == 6


def test_a_large_product_is_still_repaired_where_a_factor_is_infinite(backend):
    def loss(w, x):
        return np.sum(np.where(x[:, None] < 10, x[:, None] * w, 0) @ np.ones(40))

    def outer(w, x):
        return np.sum(np.where(w[0] > 0, x @ w, 0)[:20])

    for function, w in ((loss, np.ones((40, 40))), (outer, np.ones((40, 40)))):
        fast, x = gs.compile(func.grad(function), backend=backend, fullgraph=True), np.ones(40)
        for x[0] in (1.0, np.inf):
            with np.errstate(invalid="ignore"):
                expected = func.grad(function)(w, x)
            assert not np.isnan(expected).any()
            close(fast(w, x), expected)
