"""Seeded random programs give, compiled and exported, what they give eagerly."""

import numpy as np
import pytest

import gradsmith as gs
from runtime.kernels import threads

SHAPES = [(), (), (4,), (3, 4), (3, 1), (3, 4)]
UNARY = [
    gs.tanh,
    gs.sin,
    gs.sigmoid,
    gs.relu,
    gs.abs,
    gs.clone,
    lambda x: -x,
    lambda x: x * 1,
    lambda x: x * -1.0 - 0,
    lambda x: 0.5 - x / 3,
    lambda x: x**2,
    lambda x: gs.exp(-x * x),
    lambda x: gs.log(x * x + 1.5),
    lambda x: gs.sqrt(x * x + 0.1),
    lambda x: x.detach() * x,
    lambda x: x.sum(),
    lambda x: x.mean(-1, keepdim=True),
    lambda x: x.amax(0) if x.ndim == 2 and x.shape[1] == 4 else x,
    lambda x: gs.softmax(x, -1),
    lambda x: gs.cumsum(x, -1),
    lambda x: x.flip(-1) if x.ndim else x,
    lambda x: x[1] if x.ndim else x,
    lambda x: x[[2, 0, 2]] if x.ndim == 2 else x,
    lambda x: x.reshape(-1)[0],
    lambda x: x.expand(3, 4),
    lambda x: x[x > 0].sum() if x.ndim else x,
    lambda x: (x[x > -3] ** 2).mean() if x.ndim else x,
]
BINARY = [
    lambda x, y: x + y,
    lambda x, y: x - y,
    lambda x, y: x * y,
    lambda x, y: -x * y + -y,
    lambda x, y: x / (y * y + 1),
    lambda x, y: gs.add(x, y, alpha=0.5),
    lambda x, y: gs.where(x > 0.1, x, y),
    lambda x, y: gs.maximum(x, y + 0.01),
    lambda x, y: gs.stack([x.sum(), y.sum(), x.mean(), y.mean()]),
    lambda x, y: (x.expand(3, 4).T @ y.expand(3, 4))[1],
    lambda x, y: gs.func.scan(lambda c, r: (gs.sin(c * r + x), c), x, y.expand(3, 4)[0])[1].sum(0),
]


def assign(target, y):
    target[1:, ::2] = y.sum()


def add_to_view(target, y):
    target.T[1].add_(y.mean())


def shift_rows(target, y):
    for row in range(2):
        target[row + 1] = gs.tanh(target[row].clone()) * y.mean()


def fill_mask(target, y):
    target[target > 0.3] = y.mean()


def scale_mask(target, y):
    target[target < 0] *= 0.5


def add_at(target, y):
    target.index_put_((gs.tensor([0, 2, 0]),), y.expand(3, 4), accumulate=True)


WRITES = [assign, add_to_view, shift_rows, fill_mask, scale_mask, add_at]


def random_program(seed, steps=14):
    rng = np.random.default_rng(seed)
    plan = [(rng.random(), *map(int, rng.integers(1 << 30, size=3))) for _ in range(steps)]

    def program(*inputs):
        values = list(inputs)
        for kind, choice, first, second in plan:
            x, y = values[first % len(values)], values[second % len(values)]
            if kind < 0.45:
                values.append(UNARY[choice % len(UNARY)](x))
            elif kind < 0.85:
                values.append(BINARY[choice % len(BINARY)](x, y))
            else:
                target = x.expand(3, 4).clone()
                row = target[2]
                WRITES[choice % len(WRITES)](target, y)
                values += [target, row]
        return sum((value * (0.3 + at)).sin().sum() for at, value in enumerate(values))

    return program


def point(seed, dtype=gs.float64):
    rng = np.random.default_rng(seed)
    return [gs.tensor(rng.normal(size=shape), dtype, requires_grad=True) for shape in SHAPES]


def results(function, inputs):
    with gs.autograd.graph.allow_mutation_on_saved_tensors():
        value = function(*inputs)
    return [value.detach(), *gs.autograd.grad(value * 1.5, inputs)]


def assert_agree(found, expected, tolerance=1e-9):
    for one, other in zip(found, expected, strict=True):
        assert (one.shape, one.dtype) == (other.shape, other.dtype)
        np.testing.assert_allclose(np.asarray(one), np.asarray(other), tolerance, tolerance)


@pytest.mark.parametrize("seed", range(24))
@pytest.mark.sweep
def test_a_compiled_program_agrees_with_eager_at_other_points(backend, seed):
    program = random_program(seed)
    compiled = gs.compile(program, backend=backend, fullgraph=True)
    for at in range(3):
        assert_agree(results(compiled, point(at)), results(program, point(at)))


@pytest.mark.parametrize("seed", range(24, 28))
def test_single_precision_stays_single(backend, seed):
    program = random_program(seed, steps=8)
    compiled = gs.compile(program, backend=backend, fullgraph=True)
    inputs = point(0, gs.float32)
    assert_agree(results(compiled, inputs), results(program, inputs), 5e-3)


@pytest.mark.parametrize("seed", range(28, 34))
def test_second_derivatives_pass_through_a_compiled_program(seed):
    program = random_program(seed, steps=8)

    def curvature(function):
        inputs = point(1)
        with gs.autograd.graph.allow_mutation_on_saved_tensors():
            grads = gs.autograd.grad(function(*inputs), inputs, create_graph=True)
            return gs.autograd.grad(sum((grad**2).sum() for grad in grads), inputs)

    assert_agree(curvature(gs.compile(program, fullgraph=True)), curvature(program))


@pytest.mark.parametrize("seed", range(34, 40))
def test_an_exported_program_agrees_with_eager(seed):
    program, module = random_program(seed, steps=8), {}
    exec(gs.export(program, *point(0)), module)
    value, grads = module["value_and_grad"](*(x.detach().numpy() for x in point(1)))
    expected = results(program, point(1))
    assert_agree([value, *(1.5 * grad for grad in grads)], [x.numpy() for x in expected])


SPECIAL = [0.0, -0.0, 1.0, -2.5, 800.0, 1e308, np.inf, -np.inf, np.nan]


def test_scalar_code_gives_infinities_nans_and_signed_zeros_as_eager_does(backend):
    def program(x, y):
        total = x
        for _ in range(40):  # Enough scalar work for Python's floats to be worth using.
            total = total * 0.5 + y
        parts = [x / y, x / 0.0, 1 / x, x.exp(), x.log(), x.sqrt(), x.sin(), x.cos(), x.tanh()]
        return gs.stack([*parts, x**2, x**0.5, x + 0, x * 0, x - x, -x * y, x - 0, x.abs(), total])

    compiled = gs.compile(program, backend=backend, fullgraph=True)
    for pair in [(x, y) for x in SPECIAL for y in SPECIAL]:
        inputs = [gs.tensor(number, gs.float64) for number in pair]
        with np.errstate(all="ignore"):
            found, expected = compiled(*inputs).numpy(), program(*inputs).numpy()
        np.testing.assert_allclose(found, expected, 1e-14)
        known = ~np.isnan(expected)
        assert (np.signbit(found) == np.signbit(expected))[known].all(), pair


@pytest.mark.parametrize("size", [2000, 70_001, 530_001])
def test_large_arrays_are_reused_and_blocked_without_harm(backend, size, monkeypatch):
    monkeypatch.setattr(threads, "count", lambda shares: 1 + (shares > 1))
    data = np.linspace(-1, 1, 2 * size).reshape(2, size)

    def program(x, y, scale):
        z = gs.tanh(x * scale + y) - data
        centred = z - z.mean(1, keepdim=True)
        return gs.sigmoid(centred * z).T * x.T + y[:1].T, z

    rng = np.random.default_rng(0)
    arrays = (
        rng.normal(size=(size, 2)).T.copy("C" if size > 1e5 else "K"),
        rng.normal(size=(2, size)),
        0.7,
    )
    inputs = [gs.as_tensor(array, gs.float64).requires_grad_() for array in arrays]
    compiled = gs.compile(program, backend=backend, fullgraph=True)
    runs = [function(*inputs) for function in (compiled, compiled, program)]
    found = [
        [out.detach(), z.detach(), *gs.autograd.grad((out**2).sum() + z.sum(), inputs)]
        for out, z in runs
    ]
    assert_agree(found[0], found[2])
    assert_agree(found[1], found[2])


@pytest.mark.parametrize("kept", [False, True])
def test_a_rectifier_before_max_pooling_gives_what_it_does_eagerly(backend, kept):
    def loss(x):
        rectified = x.relu()
        pooled = gs.nn.functional.max_pool2d(rectified, 3, 2, 1)
        return (pooled + 1).square().sum() + (rectified.sum() if kept else 0)

    values = np.random.default_rng(0).choice(
        [-2.0, -1.0, 0.0, 1.0], (2, 9, 9), p=[0.4, 0.3, 0.2, 0.1]
    )
    compiled = gs.compile(loss, backend=backend, fullgraph=True)
    found, expected = (gs.func.value_and_grad(f)(gs.tensor(values)) for f in (compiled, loss))
    assert [t.tolist() for t in found] == [t.tolist() for t in expected]
