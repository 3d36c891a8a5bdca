"""A loop over the parts of an array costs those parts, through views and under `create_graph`."""

import numpy as np
import pytest

import gradsmith as gs
from runtime.autograd import parts
from runtime.autograd.batching.batches import Batch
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


def reshaped(x):
    x = gs.cat(x.split(8)[::-1])
    return sum((x.reshape(-1, 8)[i] * x[:, None][i, 0, :8]).sin().sum() for i in range(ROWS))


def indexed(x):
    u = x * 1
    for i in range(ROWS - 1):
        u[[i + 1, i + 1]] = u[gs.tensor([i, 0])].sin() * x.index_select(0, gs.tensor([i]))
    return (u * x).sum()


def batched_and_dual(function):
    x = gs.tensor(np.random.default_rng(0).normal(size=(ROWS, WIDTH)))
    slope, both = gs.func.grad(function), gs.stack([x, x / 2])
    outside = gs.func.grad(lambda both: gs.vmap(function)(both).sum())(both)
    found = [*gs.vmap(slope)(both), *outside]
    if function is not indexed:  # Its zeros send forward mode the careful way.
        found.append(gs.func.jvp(slope, (x,), (x,))[1])
    return [tensor.numpy() for tensor in found]


def two_orders(function):
    x = gs.tensor(np.random.default_rng(0).normal(size=(ROWS, WIDTH)), requires_grad=True)
    (plain,) = gs.autograd.grad(function(x), x)
    (first,) = gs.autograd.grad(function(x), x, create_graph=True)
    (second,) = gs.autograd.grad(first.square().sum(), x)
    return [grad.detach().numpy() for grad in (plain, first, second)]


@pytest.mark.parametrize(
    ("derivatives", "function"),
    [
        *((two_orders, f) for f in (by_columns, by_rows, marched, reshaped, indexed)),
        *((batched_and_dual, f) for f in (marched, reshaped, indexed)),
    ],
)
def test_whole_arrays_are_made_a_few_times_and_the_gradients_stay(
    derivatives, function, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setattr(parts, "is_large", lambda shape, grad: False)
        patch.setattr(Batch, "_stored", lambda *write: None)
        expected = derivatives(function)
    made, zeros, copy = [], buffers.zeros, buffers.copy
    monkeypatch.setattr(buffers, "zeros", lambda s, d: made.append(np.prod(s)) or zeros(s, d))
    monkeypatch.setattr(buffers, "copy", lambda a: made.append(a.size) or copy(a))
    np.testing.assert_allclose(derivatives(function), expected, 1e-10, 1e-10)
    assert sum(size > ROWS * WIDTH / 2 for size in made) < ROWS
