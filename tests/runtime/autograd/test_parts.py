"""A loop over the parts of an array costs those parts, through views and under `create_graph`."""

import numpy as np
import pytest

import gradsmith as gs
from runtime.autograd import parts
from runtime.kernels import buffers

ROWS, WIDTH = 48, 64


def by_columns(x):
    return sum((x.T[i] ** 2).sum() * i for i in range(ROWS)) + x.T[1:][gs.tensor([0, 0])].sum()


def by_rows(x):
    picked = x.T.index_select(0, gs.tensor([1, 1])) + x.T.gather(0, gs.ones(2, ROWS).long())
    return sum((x[1:][i] * x[i]).sin().sum() for i in range(ROWS - 1)) + picked.square().sum()


def marched(x):
    u = x * 1
    for i in range(ROWS - 1):
        u[i + 1] = (u[i] + 0).sin() + u[i + 1, 0]
    return ((u + u) * x).sum()


def two_orders(function):
    x = gs.tensor(np.random.default_rng(0).normal(size=(ROWS, WIDTH)), requires_grad=True)
    (plain,) = gs.autograd.grad(function(x), x)
    (first,) = gs.autograd.grad(function(x), x, create_graph=True)
    (second,) = gs.autograd.grad(first.square().sum(), x)
    return [grad.detach().numpy() for grad in (plain, first, second)]


@pytest.mark.parametrize("function", [by_columns, by_rows, marched])
def test_whole_arrays_are_made_a_few_times_and_the_gradients_stay(function, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(parts, "LARGE", np.inf)
        expected = two_orders(function)
    made, zeros, copy = [], buffers.zeros, buffers.copy
    monkeypatch.setattr(buffers, "zeros", lambda s, d: made.append(np.prod(s)) or zeros(s, d))
    monkeypatch.setattr(buffers, "copy", lambda a: made.append(a.size) or copy(a))
    np.testing.assert_allclose(two_orders(function), expected, 1e-10, 1e-10)
    assert sum(size > ROWS * WIDTH / 2 for size in made) < ROWS
