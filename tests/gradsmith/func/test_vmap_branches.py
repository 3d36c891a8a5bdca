"""Under `vmap` each member takes its own branches and its own number of steps."""

import random

import numpy as np
import pytest
from scipy import integrate, optimize, sparse

import gradsmith as gs
from gradsmith import func

rng = np.random.default_rng(0)
close = np.testing.assert_allclose


def root(a):
    x = a
    while abs(x * x - a) > 1e-12 * a:
        x = (x + a / x) / 2
    return x


def swallowing(a):
    try:
        return a if a > 2 else a * a
    except BaseException:
        return 0.0


def picks_a_row(a):
    table = np.ones((3, 2))
    table[int(a) % 3][1] = a
    return table.sum()


FUNCTIONS = {
    "while": root,
    "builtins": lambda a: max(a, 3.0) * min(a, 2 * a - 4) + round(a),
    "a constant arm": lambda a: np.sin(a) if a > 3 else 0.0,
    "a mask": lambda a: (a * np.arange(6.0))[a * np.arange(6.0) > 5].sum(),
    "a bare except": swallowing,
    "an integer": picks_a_row,
    "fixed_point": lambda a: func.fixed_point(lambda x: 1 + np.sin(x) / (a + 1), 1.0),
    "brentq": lambda a: optimize.brentq(lambda x: x**3 - a, 0, 3, xtol=1e-14),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_values_and_gradients_are_those_of_a_loop(name):
    function, batch = FUNCTIONS[name], rng.uniform(0.5, 6, 3 if name in [*FUNCTIONS][-2:] else 20)
    slopes = [func.grad(function)(a) for a in batch]
    close(func.vmap(function)(batch), [function(a) for a in batch])
    close(func.vmap(func.grad(function))(batch), slopes)
    close(func.grad(lambda b: func.vmap(function)(b).sum())(batch), slopes)
    close(func.jvp(func.vmap(function), (batch,), (np.ones(len(batch)),))[1], slopes, 1e-7, 1e-12)


def test_members_that_agree_stay_together():
    calls = []
    function = func.vmap(lambda x: calls.append(1) or (x if x > 0 else -2 * x))
    batch = rng.normal(size=500)
    close(function(batch), np.where(batch > 0, batch, -2 * batch))
    assert len(calls) == 3
    close(function(np.abs(batch)), np.abs(batch))
    assert len(calls) == 4


def test_nested_batches_part_at_each_level():
    grid = rng.uniform(1, 9, (3, 4))
    close(func.vmap(func.vmap(root), out_dims=1)(grid), np.sqrt(grid).T)


@pytest.mark.parametrize("make", [np.array, gs.tensor])
@pytest.mark.parametrize("size", [3, 40])
def test_a_write_reaches_the_members_that_make_it(make, size):
    def clear(row):
        row[1] += 1
        if row[0] > 0:
            row[0] = 0
        return row.sum()

    start = rng.normal(size=(size, 2))
    batch = make(start)
    func.vmap(clear)(batch)
    close(np.asarray(batch), np.c_[np.minimum(start[:, 0], 0), start[:, 1] + 1])


def test_a_number_beside_a_tensor_keeps_its_dtype():
    assert func.vmap(lambda x: x if x > 0 else 0.0)(gs.tensor([1.0, -1.0])).dtype == gs.float32


def test_a_branch_on_a_draw_does_not_favour_the_likelier_arm():
    source = np.random.default_rng(1)
    function = func.vmap(lambda x: x + (1 if source.random() < 0.2 else 0), randomness="different")
    assert abs(np.mean([function(np.zeros(2)) for _ in range(200)]) - 0.2) < 0.05


def test_members_that_part_share_the_same_draw():
    function = func.vmap(lambda x: gs.rand(()) * (1 if x > 0 else -1), randomness="same")
    first, second = function(gs.tensor([1.0, -1.0]))
    assert first == -second


def test_compiled_chunks_share_the_same_draw():
    function = func.vmap(lambda x: x + gs.rand(()), randomness="same", chunk_size=2)
    with pytest.warns(UserWarning, match="runs eagerly"):
        assert len({*gs.compile(function)(gs.zeros(4)).tolist()}) == 1


class Noisy(gs.nn.Module):
    def forward(self, x):
        return x + np.random.normal()  # noqa: NPY002


unseen = eval("lambda: np.random.normal()")
FOREIGN = {
    "a helper without source": lambda x: x + unseen(),
    "a library's helper": lambda x: x + float(sparse.random(1, 1, 1.0).sum()),
    "a generator": lambda x: x + rng.normal(),
    "a tensor of draws": lambda x: x + gs.tensor(rng.normal(size=2)).sum(),
    "from_numpy": lambda x: x + gs.from_numpy(rng.normal(size=2)).sum(),
    "random": lambda x: x + random.random(),
    "a module": gs.nn.Sequential(Noisy()),
    "no source": eval("lambda x: x + rng.normal()"),
    "inside grad": func.grad(lambda x: x * rng.normal()),
}


@pytest.mark.parametrize("name", FOREIGN)
def test_tensor_code_does_not_share_foreign_draws(name):
    with pytest.raises(RuntimeError, match="randomness"):
        func.vmap(FOREIGN[name])(gs.zeros(3))
    assert len({*func.vmap(FOREIGN[name], randomness="different")(gs.zeros(3)).tolist()}) == 3


def test_chunks_share_the_draws_of_a_helper_without_source():
    mapped = func.vmap(FOREIGN["a helper without source"], randomness="same", chunk_size=2)
    assert len({*mapped(gs.zeros(5)).tolist()}) == 1


def test_a_compiled_batch_of_solvers_runs_member_by_member():
    def decayed(rate):
        return integrate.solve_ivp(lambda t, y: -rate * y, (0, 1), [1.0], rtol=1e-8).y[0, -1]

    slopes = gs.compile(func.vmap(func.grad(decayed)), fullgraph=True)
    for rates in np.array([[0.5, 1.0, 2.0], [3.0, 0.1, 0.7]]):
        assert np.allclose(slopes(rates), -np.exp(-rates), atol=1e-5)
