"""`func.scan` stays a loop where it can, and means the same where it cannot."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gradsmith as gs
from gradsmith.func import scan


def recurrent(weights, inputs, steps=None):
    def cell(hidden, row):
        hidden = np.tanh(weights @ hidden + row)
        return hidden, {"energy": hidden @ hidden}

    last, rows = scan(cell, np.zeros(3), inputs, reverse=True)
    return last.sum() + np.sum(rows["energy"] * np.arange(len(inputs)))


def oscillator(rates, start, steps=5):
    def step(state, _):
        time, x, v = state
        v = v - 0.1 * (rates[0] * np.sin(x) + rates[1] * v - np.cos(time))
        return (time + 0.1, x + 0.1 * v, v), x

    return np.sum(scan(step, (0.0, start[0, 0], 0), length=steps)[1] ** 2)


def nested(weights, inputs):
    def outer(total, row):
        inner = scan(lambda c, x: (np.sin(c + x * weights[0, 1]), None), total, row)[0]
        return inner, inner

    return scan(outer, inputs[0, 0], inputs)[1].sum()


def writing(weights, inputs):
    def step(field, row):
        field[1:] += 0.1 * field[:-1] * row[1:]
        return field, field[-1]

    field, ends = scan(step, weights[0], inputs)
    return field.sum() + (ends**2).sum()


def point(seed):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(3, 3)), rng.normal(size=(6, 3))


def assert_same_gradients(function, other):
    for seed in range(2):
        found, expected = (
            gs.func.value_and_grad(f, (0, 1))(*point(seed)) for f in (other, function)
        )
        assert_allclose(found[0], expected[0])
        for one, two in zip(found[1], expected[1], strict=True):
            assert_allclose(one, two, atol=1e-12)


LOOPS = [recurrent, lambda w, x: oscillator(w[0], x), nested, writing]


@pytest.mark.parametrize("function", LOOPS)
def test_a_compiled_loop_agrees_with_eager(backend, function):
    compiled = gs.compile(function, backend=backend, fullgraph=True)
    assert_same_gradients(function, compiled)
    assert backend != "numpy" or "for " in compiled.source()


@pytest.mark.parametrize("function", LOOPS)
def test_higher_derivatives_of_a_loop(function):
    def steepness(*arrays):
        return sum(np.sum(grad**2) for grad in gs.func.grad(function, (0, 1))(*arrays))

    assert_same_gradients(steepness, gs.compile(steepness, fullgraph=True))
    hessians = (
        gs.func.jacrev(gs.func.grad(f))(*point(0)) for f in (function, gs.compile(function))
    )
    assert_allclose(*hessians, atol=1e-12)


@pytest.mark.parametrize("function", LOOPS)
def test_an_exported_loop_agrees_with_eager(function):
    module = {}
    exec(gs.export(function, *point(0)), module)
    value, grads = module["value_and_grad"](*point(1))
    expected = gs.func.value_and_grad(function, (0, 1))(*point(1))
    assert_allclose(value, expected[0])
    for one, two in zip(grads, expected[1], strict=True):
        assert_allclose(one, two, atol=1e-12)


def test_more_steps_give_no_more_source():
    def source(steps):
        return gs.export(
            lambda rates, start: oscillator(rates, start, steps), np.ones(2), np.ones((1, 1))
        )

    assert len(source(1000).splitlines()) == len(source(10).splitlines())


def test_a_body_with_side_effects_is_unrolled():
    def function(weights, inputs):
        seen, table = [], np.zeros(3, like=inputs)

        def counting(total, row):
            seen.append(row)
            return total + row * len(seen), None

        def storing(total, row):
            table[:] = table * weights[0] + row
            return total, None

        scan(storing, inputs[0], inputs)
        return np.sum(scan(counting, weights[0], inputs)[0] * seen[2] * table)

    with pytest.warns(UserWarning, match="unrolls a scan"):
        assert_same_gradients(function, gs.compile(function))
    with pytest.raises(RuntimeError, match="cannot keep a scan as a loop"):
        assert_same_gradients(function, gs.compile(function, fullgraph=True))


@pytest.mark.filterwarnings("ignore:.*unrolls a scan")
def test_a_random_body_draws_as_it_does_eagerly():
    def function(x):
        return scan(lambda c, _: (c * gs.rand(2), None), x, length=4)[0].sum()

    grads = []
    for candidate in (function, gs.compile(function)):
        gs.manual_seed(0)
        grads.append(gs.func.grad(candidate)(gs.ones(2)).numpy())
    assert_allclose(*grads, 1e-6)


@pytest.mark.parametrize(
    "term",
    [lambda k, n: 2 ** (-k), lambda k, n: 1 / k, lambda k, n: k * 0.1, lambda k, n: 3**k / n]
    + [lambda k, n: (k > 2) + (k > 5) - (k == 9)],
)
@pytest.mark.parametrize("grows", [False, True])
@pytest.mark.filterwarnings("ignore:.*unrolls a scan")
def test_python_integers_in_the_carry_keep_their_meaning(term, grows):
    def function(x):
        def step(carry, _):
            k, n, total = carry
            return (k + 1, n * k if grows else n, total + x * term(k, n)), None

        return scan(step, (1, 1, x * 0), length=45)[0][2]

    x = gs.ones((), dtype=gs.float64)
    assert_allclose(gs.compile(function)(x).item(), function(x).item(), 1e-13)


def test_a_number_from_the_carry_leaves_a_tensor_its_meaning():
    def function(x):
        (time, y), _ = scan(lambda c, _: ((c[0] + 0.5, c[1] + x), None), (1.0, x), length=5)
        return (time * y).std()

    x = gs.tensor([1.0, 2.0, 4.0])
    assert gs.allclose(gs.compile(function, fullgraph=True)(x), (21 * x).std())


@pytest.mark.filterwarnings("ignore:.*unrolls a scan")
def test_a_first_carry_is_not_rounded_to_the_type_of_the_next():
    def function(x):
        return scan(lambda c, row: ((row > 0, c[1] + row * c[0]), None), (0.5, 0.0), x)[0][1]

    assert gs.func.grad(gs.compile(function))(np.ones(3)).tolist() == [0.5, 1, 1]


def test_a_loop_with_a_counter_stays_a_loop():
    def function(x):
        return scan(lambda c, _: ((c[0] + 1, c[1] + x / c[0]), None), (1, x), length=500)[0][1]

    assert "in range(500)" in gs.export(function, gs.ones((), dtype=gs.float64))


def test_a_loop_whose_integer_is_multiplied_but_never_overflows_stays_a_loop(backend):
    def function(x):
        def step(carry, _):
            k, total = carry
            return ((5 * k + 1) % 97, total + x * k), None

        return scan(step, (1, x * 0), length=500)[0][1]

    compiled = gs.compile(function, backend=backend, fullgraph=True)
    expected = sum(itertools.accumulate(range(499), lambda k, _: (5 * k + 1) % 97, initial=1))
    assert gs.func.grad(compiled)(np.float64(1.0)) == expected


def test_only_outputs_that_have_a_history_require_grad():
    def function(x):
        return scan(lambda c, _: ((c[1], c[1] * x), c[0].detach()), (x.detach(),) * 2, length=3)

    (first, second), rows = gs.compile(function)(gs.ones(2, requires_grad=True))
    assert [t.requires_grad for t in (first, second, rows)] == [True, True, False]
