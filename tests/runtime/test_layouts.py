"""Layouts that kernels choose cannot be seen, and long chains of views stay cheap."""

import contextlib
import random

import numpy as np
import pytest

import gradsmith as gs
from runtime.autograd.planning import count_dependencies
from runtime.memory import strides

F = gs.nn.functional


@pytest.mark.parametrize("size", [4, 96])
@pytest.mark.parametrize("alias", ["flatten", "ravel", "contiguous", "detach"])
def test_what_follows_a_convolution_is_row_major(alias, size):
    y = F.conv2d(gs.ones(8, 1, size, size), gs.ones(2, 1, 1, 1))
    y = F.max_pool2d(F.relu(y, inplace=True) * 2, 2).tanh()
    assert y.is_contiguous()
    getattr(y, alias)().view(-1)[1] = -1
    assert y[0, 0, 0, 1] == -1 and y.numpy().flags.c_contiguous


def test_a_convolution_s_result_is_not_moved_on_its_way_through_a_network(monkeypatch):
    monkeypatch.setattr(strides, "copy_with", lambda *_: pytest.fail("an array was moved"))
    weight = gs.ones(2, 2, 3, 3, requires_grad=True)
    y = F.conv2d(gs.ones(8, 2, 10, 10), weight, padding=1)
    y = F.batch_norm(y, None, None, training=True).relu_() + y
    assert F.conv2d(F.max_pool2d(y, 2), weight).shape == (8, 2, 3, 3)


def test_gradients_out_of_a_convolution_can_be_viewed():
    x = gs.ones(4, 2, 3, 3, requires_grad=True)
    y, seen = x * 1, []
    y.register_hook(lambda grad: seen.append(grad.view(-1)))
    (grad,) = gs.autograd.grad(F.conv2d(y, gs.ones(1, 2, 1, 1)).sum(), x)
    assert grad.view(-1).tolist() == seen[0].tolist() == [1] * 72


def test_a_copy_keeps_gaps_without_the_memory_that_they_take():
    part = np.arange(1e6).reshape(1000, 1000)[::-1, :3]
    copy = strides.copy_with(part, part.strides)
    np.testing.assert_array_equal(copy, part)
    assert copy.base.nbytes < 3 * part.nbytes and copy.strides[0] < -3 * copy.strides[1]


def test_a_write_through_detach_changes_values_and_not_derivatives():
    def loss(x):
        y = x * 3
        y.detach()[1:].zero_()
        return (y + 1).square().sum()

    x = gs.ones(2)
    assert gs.func.grad(loss)(x).tolist() == [24, 6]
    assert [value.item() for value in gs.func.jvp(loss, (x,), (x,))] == [17, 30]
    assert gs.func.jvp(gs.func.grad(loss), (x,), (x,))[1].tolist() == [18, 18]


def test_an_exported_function_refuses_another_layout_only_if_that_matters():
    def exported(function):
        module = {}
        exec(gs.export(function, np.ones((2, 3))), module)
        return module["value_and_grad"](np.ones((2, 3), order="F"))[0]

    def through_ravel(x):
        y = x * 1
        y.ravel()[0] = 0
        return y.sum()

    def beside_ravel(x):
        y = np.zeros(6, like=x)
        y.reshape(2, 3).ravel()[1:] = x.ravel()[1:]
        return y.sum()

    assert exported(beside_ravel) == 5
    with pytest.raises(ValueError, match="strides"):
        exported(through_ravel)


TURNS = {
    "slice": lambda x: x[1:],
    "transpose": lambda x: x.T[:, 1:].T,
    "split": lambda x: x.split([1, len(x) - 1])[1],
    "reshape": lambda x: x.reshape(-1)[2:].reshape(-1, 2),
}


@pytest.mark.parametrize("turn", TURNS)
def test_a_write_does_not_retrace_every_view_before_it(turn):
    leaf = gs.ones(101, 2, requires_grad=True)
    x = base = leaf * 1
    for _ in range(100):
        x = TURNS[turn](x)
        x[0] *= 2
    assert len(count_dependencies([base._edge])) < 100 * 20
    base.sum().backward()
    assert leaf.grad.tolist() == [[1, 1], *[[2, 2]] * 100]


@pytest.mark.parametrize("seed", range(30))
def test_a_long_chain_of_views_reaches_the_elements_that_numpy_s_does(seed):
    rng = random.Random(seed)
    choices = [
        *[lambda a: a[1:], lambda a: a[::-1], lambda a: a[..., ::2], lambda a: a[None]],
        *[
            lambda a: a.T,
            lambda a: a.swapaxes(0, -1),
            lambda a: a.squeeze(),
            lambda a: a[..., None],
        ],
        *[lambda a: a.reshape(-1), lambda a: a.reshape(len(a), -1), lambda a: a[:, -1]],
    ]
    start, steps = np.ones((6, 8, 10), order=rng.choice("CF")), []
    view = start
    while len(steps) < 20:
        step = rng.choice(choices)
        with contextlib.suppress(IndexError):
            if step(view).size > 3 and np.shares_memory(step(view), start):
                view = step(view)
                steps.append(step)

    def written(x):
        view = x
        for step in steps:
            view = step(view)
        view *= np.arange(2.0, view.size + 2).reshape(view.shape)
        return x

    slopes = gs.func.grad(lambda x: written(x).sum())(start)
    np.testing.assert_array_equal(slopes, written(start.copy("K")))
