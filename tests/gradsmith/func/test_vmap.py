"""`vmap` gives what a loop gives, or an error."""

import math
import random

import numpy as np
import pytest
from scipy import stats

import gradsmith as gs
import gradsmith.nn.functional as F
from gradsmith import func

rng = np.random.default_rng(0)
A = gs.tensor(rng.normal(size=(4, 4)))
LEAF = gs.ones(2, requires_grad=True)


def close(got, expected):
    got, expected = (v.detach().numpy() if gs.is_tensor(v) else v for v in (got, expected))
    assert np.shape(got) == np.shape(expected)
    np.testing.assert_allclose(got, expected, 1e-9, 1e-10, equal_nan=False)


def randn(*shape):
    return gs.tensor(rng.normal(size=shape))


def looped(function, in_dims=(0,)):
    def loop(*arguments):
        pairs = list(zip(arguments, in_dims, strict=True))
        size = next(x.shape[dim] for x, dim in pairs if dim is not None)
        members = [
            [x if dim is None else x.select(dim, k) for x, dim in pairs] for k in range(size)
        ]
        return gs.stack([function(*member) for member in members])

    return loop


class Cube(gs.autograd.Function):
    """Its forward and its jvp need values, and its backward can be differentiated."""

    @staticmethod
    def forward(ctx, x, scale):
        ctx.save_for_backward(x, scale)
        return gs.from_numpy(x.detach().numpy() ** 3 * scale.detach().numpy())

    @staticmethod
    def backward(ctx, grad):
        x, scale = ctx.saved_tensors
        return grad * 3 * x**2 * scale, grad * x**3

    @staticmethod
    def jvp(ctx, dx, dscale):
        x, scale = ctx.saved_tensors
        return dx * 3 * x**2 * scale + dscale * x**3


def filled(x, w):
    out = gs.zeros(3, 4, dtype=gs.float64)
    row = out[1]
    out[0] = x
    row.add_(out[0].clone().sin() * w)
    out.T[2] *= 2
    out[gs.tensor([2, 2]), gs.tensor([0, 1])] = x[:2]
    return out + row


def marched(x, w):
    u = gs.zeros(4, 4, dtype=gs.float64)
    u[0] = x
    for i in range(3):
        u[i + 1] = u[i].clone().tanh() * w
    return u


def written_through_a_copy(x, w):
    square = (x[:, None] * w).T * 2
    square.reshape(-1)[0] = 7  # It lies by columns, so this reshape is a copy.
    rows = square.contiguous()
    rows.reshape(-1)[1] = 8
    return square + rows


def picked(x, w):
    order = x.argsort()
    out = (A * w)[:, order].clone()
    out[order[0], 1:] = w[:3] * x[x.argmax()]
    return out + (x[:, None, None] * A)[order[:2], :, order[2:]].sum(0) + w[order]


def classified(x, w):
    labels = (x[:3] > 0).long()
    scores = F.linear(F.embedding(labels, A * w, scale_grad_by_freq=False), A * x, w)
    return F.cross_entropy(F.layer_norm(scores, (4,), w, w), labels)


FUNCTIONS = {
    "products": lambda x, w: (A @ x) @ A * x.dot(w) + (w @ (A * x)) + gs.mm(A * x, A * w) @ x,
    "a solve": lambda x, w: gs.linalg.solve(A + gs.diag(w) + 5 * gs.eye(4), x),
    "a convolution": lambda x, w: F.conv1d(x.view(1, 2, 2), w.view(2, 1, 2), w[:2], groups=2) ** 2,
    "no rule": lambda x, w: (x * w).median() * x.roll(1),
    "a Function": Cube.apply,
    **{f.__name__: f for f in (filled, marched, written_through_a_copy, picked, classified)},
}


def total(function):
    return lambda *arguments: function(*arguments).sin().sum()


def along(function):
    return lambda x, w: func.jvp(function, (x, w), (x.cos(), w.sin()))[1]


def both_gradients(function):
    return lambda x, w: gs.cat([g.flatten() for g in func.grad(total(function), (0, 1))(x, w)])


ORDERS = {
    "alone": lambda mapped, f: mapped(f),
    "inside grad": lambda mapped, f: both_gradients(mapped(f)),
    "around grad": lambda mapped, f: mapped(both_gradients(f)),
    "inside jvp": lambda mapped, f: along(mapped(f)),
    "around jvp": lambda mapped, f: mapped(along(f)),
    "between grads": lambda mapped, f: both_gradients(mapped(both_gradients(f))),
    "around jvp of grad": lambda mapped, f: mapped(along(both_gradients(f))),
    "between jvp and grad": lambda mapped, f: along(mapped(both_gradients(f))),
}


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_it_equals_a_loop_in_any_order_of_transforms(name, order):
    for dims, shapes in {(0, None): [(3, 4), (4,)], (None, 1): [(4,), (4, 3)]}.items():
        x, w = (randn(*shape) for shape in shapes)
        got = ORDERS[order](lambda f, dims=dims: func.vmap(f, dims), FUNCTIONS[name])(x, w)
        close(got, ORDERS[order](lambda f, dims=dims: looped(f, dims), FUNCTIONS[name])(x, w))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_nested_batches_and_jacobians(name):
    function, x, w = FUNCTIONS[name], randn(2, 4), randn(3, 4)
    expected = looped(looped(function, (None, 0)), (0, None))(x, w)
    close(func.vmap(func.vmap(function, (None, 0)), (0, None))(x, w), expected)
    rows = looped(func.jacrev(function, 1, chunk_size=1), (None, 0))(x[0], w)
    for jacobian in (func.jacrev, func.jacfwd):
        close(func.vmap(jacobian(function, 1), (None, 0))(x[0], w), rows)


@pytest.mark.parametrize("name", [name for name in FUNCTIONS if name != "a Function"])
def test_it_is_compiled_with_its_gradient(name):
    function, x, w = FUNCTIONS[name], randn(3, 4), randn(4)
    compiled = gs.compile(func.vmap(both_gradients(function), (0, None)), fullgraph=True)
    compiled(randn(3, 4), randn(4))
    close(compiled(x, w), looped(both_gradients(function), (0, None))(x, w))
    close(func.vmap(gs.compile(function), (0, None))(x, w), looped(function, (0, None))(x, w))


def test_a_module_s_parameters_get_their_gradient_through_it():
    layer, x = gs.nn.Linear(4, 2).double(), randn(5, 4)
    (expected,) = gs.autograd.grad(layer(x).square().sum(), layer.weight)
    gs.vmap(layer, chunk_size=2)(x).square().sum().backward()
    close(layer.weight.grad, expected)


def test_stacked_modules_run_side_by_side():
    models, x = [gs.nn.Linear(4, 2).double() for _ in range(3)], randn(4)
    run = func.vmap(lambda *state: func.functional_call(models[0], state, x))
    close(run(*func.stack_module_state(models)), gs.stack([model(x) for model in models]))


def test_nests_and_axes():
    a, b = rng.normal(size=(2, 3)), rng.normal(size=2)
    mapped = func.vmap(
        lambda p, k=1: {"sum": p["a"] + p["b"] * k, "b": p["b"]},
        ({"a": -1, "b": None},),
        {"sum": 1, "b": None},
    )
    out = mapped({"a": a, "b": b}, k=2)
    close(out["sum"], a + 2 * b[:, None])
    close(out["b"], b)
    assert func.vmap(np.sin)(np.zeros((0, 2))).shape == (0, 2)


def test_numpy_code_fills_its_own_arrays_and_lists():
    def model(x, w):
        parts = {"rows": []}
        for k in range(2):
            row = np.ones(3)
            row[k] = x[k] * w
            parts["rows"].append(row)
        return np.array(parts["rows"])[np.argmax(x)]

    x = rng.normal(size=(4, 2))
    close(func.vmap(model, (0, None))(x, 2.0), np.array([model(row, 2.0) for row in x]))
    slope = func.grad(lambda w: func.vmap(model, (0, None))(x, w).sum())(2.0)
    close(slope, x.max(1).sum())


def test_numpy_code_with_math_and_integers():
    def model(x):
        counts, m = np.zeros(2, int), np.outer(x, x)
        counts[0] = np.argmax(x)
        row = m[np.argmin(x)]
        row[0] = math.sin(x[0])
        m[counts[0]] += 1
        return m + x[counts].sum()

    x = rng.normal(size=(4, 3))
    close(func.vmap(model)(x), np.array([model(row) for row in x]))


def test_a_picked_row_is_not_read_stale():
    def model(x):
        x = x * 1
        element = x[x.argmax()]
        x.zero_()
        return element + 1

    with pytest.raises(RuntimeError, match="pick it again"):
        func.vmap(model)(randn(2, 3))


@pytest.mark.parametrize("make", [gs.tensor, np.array])
def test_a_write_to_a_batched_argument_reaches_the_caller(make):
    def double_the_first(x):
        x[0] *= 2
        return x.sum()

    x = make(np.ones((2, 3)))
    close(func.vmap(double_the_first, 1)(x), np.full(3, 3.0))
    close(x, np.array([[2.0] * 3, [1.0] * 3]))


@pytest.mark.parametrize("make", [gs.tensor, np.array])
def test_a_write_to_an_array_from_outside_is_refused_and_undone(make):
    outside = make(np.zeros(2))

    def store(x):
        outside[0] = x
        return x

    with pytest.raises(RuntimeError, match="outlives"):
        func.vmap(store)(make(np.ones(3)))
    close(outside, np.zeros(2))


def test_results_share_memory_with_nothing():
    x = randn(3, 2)
    before, (first, second) = x.clone(), func.vmap(lambda x: (x, x))(x)
    third, fourth = func.vmap(lambda x: (y := x * 1, y.clone()))(x)
    first.zero_(), third.zero_()
    for other in (x, second, fourth):
        close(other, before)


def test_exact_zeros_and_tips_are_those_of_a_loop():
    x = gs.tensor([[0.0, 0.0], [1.0, 0.0], [3.0, 4.0]], dtype=gs.float64)
    masked = func.grad(lambda x: gs.where(x > 0, x.sqrt(), 0).sum())
    close(func.vmap(masked)(x), looped(masked)(x))
    square = lambda x: gs.linalg.vector_norm(x) ** 2  # noqa: E731
    close(func.vmap(func.hessian(square))(x), np.stack([2 * np.eye(2)] * 3))
    close(func.grad(lambda x: func.vmap(func.grad(square))(x).sum())(x), np.full((3, 2), 2.0))


def helper():
    return rng.normal()


DRAWS = {
    "a factory": (gs.zeros, lambda x: x + gs.randn(())),
    "dropout": (gs.zeros, lambda x: F.dropout(x + gs.arange(60.0)).sum()),
    "a Generator": (np.zeros, lambda x: x + rng.normal()),
    "in a helper": (np.zeros, lambda x: x + helper()),
    "np.random": (np.zeros, lambda x: x + np.random.rand(2).sum()),
    "scipy.stats": (np.zeros, lambda x: x + stats.norm.rvs()),
    "random": (np.zeros, lambda x: x + random.gauss(0, 1)),
    "a batched mean": (np.zeros, lambda x: rng.normal(x, 1.0)),
}


@pytest.mark.parametrize("name", DRAWS)
def test_randomness(name):
    zeros, draw = DRAWS[name]
    with pytest.raises(RuntimeError, match="randomness"):
        func.vmap(draw)(zeros(4))
    assert len({*func.vmap(draw, randomness="different")(zeros(4)).tolist()}) > 1
    assert len({*func.vmap(draw, randomness="same", chunk_size=3)(zeros(4)).tolist()}) == 1


@pytest.mark.parametrize("height", [64, 67])
@pytest.mark.parametrize("bad", [1.0, np.inf])
def test_large_outer_products_keep_an_infinity_to_its_own_row(height, bad):
    columns, rows = rng.normal(size=(70, height)), rng.normal(size=(70, 16))
    columns[3, 4] = bad
    close(func.vmap(np.outer)(columns, rows), columns[:, :, None] * rows[:, None])
    product = func.vmap(lambda a, b: a[:, None] @ b[None])(columns, rows)
    close(product, columns[:, :, None] * rows[:, None])


def kept_for_later(x):
    kept = []
    func.vmap(lambda x: kept.append(x) or x)(x)
    return kept[0] + 1


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: func.vmap(gs.add)(x, x[:2]), r"3 for argument\[0\] and 2 for argument\[1\]"),
        (lambda x: func.vmap(gs.sin, 2)(x), r"in_dims is 2 for argument\[0\]"),
        (lambda x: func.vmap(gs.sin, (0, 0))(x), "in_dims must be"),
        (lambda x: func.vmap(gs.sin, (None,))(x), "in_dims"),
        (lambda x: func.vmap(gs.add)(x, 1.0), r"argument\[1\]"),
        (lambda x: func.vmap(gs.sin, out_dims=2)(x), "out_dims is 2"),
        (lambda x: func.vmap(gs.sin, out_dims=None)(x), "out_dims is None"),
        (lambda x: func.vmap(gs.sin, chunk_size=0), "chunk_size"),
        (lambda x: func.vmap(gs.sin, randomness="some"), "randomness"),
        (lambda x: func.vmap(lambda x: x if x[0] > 1 else (x, x))(x), "result of each member"),
        (lambda x: func.vmap(lambda x: 1 if x[0] > 1 else 2, out_dims=None)(x), "out_dims is None"),
        (lambda x: func.vmap(lambda x: x[x > 0])(x), "different shapes"),
        (lambda x: func.vmap(lambda x: x @ gs.ones(3))(x), "other=float32\\[3\\]"),
        (
            lambda x: func.vmap(lambda x: (x * LEAF).sum().backward())(x),
            "func.grad",
        ),
        (kept_for_later, "kept from inside"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises((RuntimeError, ValueError), match=message):
        mistake(gs.arange(6.0).view(3, 2))
    assert gs.randn(2).shape == (2,)
