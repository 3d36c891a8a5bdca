"""The short pass of a compiled loss does what the engine does."""

import numpy as np
import pytest

import gradsmith as gs
from runtime.autograd import engine


@pytest.fixture
def loss():
    return gs.compile(lambda x, y: (x * x * y).sum())


@pytest.fixture
def no_engine(monkeypatch):
    """Call it after tracing, which runs the engine."""
    return lambda: monkeypatch.delattr(engine, "run")


def leaves():
    return gs.tensor([1.0, 2.0], requires_grad=True), gs.tensor(3.0, requires_grad=True)


def test_gradients_are_set_and_then_added_in_place(loss, no_engine):
    x, y = leaves()
    first, second = loss(x, y), loss(x, y)
    no_engine()
    first.backward()
    assert (x.grad.tolist(), y.grad.item()) == ([6, 12], 5)
    old = x.grad
    second.backward()
    assert x.grad is old and (x.grad.tolist(), y.grad.item()) == ([12, 24], 10)
    assert gs.is_grad_enabled() and (x * 2).requires_grad


def test_two_leaves_never_share_a_gradient():
    x, y = gs.ones(2, requires_grad=True), gs.ones(2, requires_grad=True)
    gs.compile(lambda x, y: (x + y).exp().sum())(x, y).backward()
    assert not np.shares_memory(x.grad.numpy(), y.grad.numpy())
    assert gs.equal(x.grad, y.grad)


def test_hooks_run_on_the_root_and_on_leaves(loss):
    x, y = leaves()
    value = loss(x, y)
    value.register_hook(lambda grad: grad * 2)
    value.backward()
    assert y.grad.item() == 10
    x, y = leaves()
    x.register_hook(lambda grad: -grad)
    loss(x, y).backward()
    assert x.grad.tolist() == [-6, -12]


def test_a_repeated_leaf_gets_the_sum(loss):
    x, _ = leaves()
    loss(x, x).backward()
    assert x.grad.tolist() == [3, 12]


def test_the_graph_is_freed_unless_it_is_retained(loss):
    x, y = leaves()
    value = loss(x, y)
    value.backward(retain_graph=True)
    value.backward()
    with pytest.raises(RuntimeError, match="retain_graph"):
        value.backward()
    assert y.grad.item() == 10


def test_an_overwritten_input_is_an_error(loss):
    x, y = leaves()
    value = loss(x, y)
    with gs.no_grad():
        x.mul_(2)
    with pytest.raises(RuntimeError, match="in-place"):
        value.backward()


def test_a_failure_names_the_node_and_leaves_no_trace(loss, no_engine):
    x, y = leaves()
    value = loss(x, y)
    no_engine()
    value._edge.options[0].backward = lambda *arrays: 1 / 0
    with pytest.raises(ZeroDivisionError, match="CompiledBackward"):
        value.backward()
    assert x.grad is None and gs.is_grad_enabled() and (x * 2).requires_grad


def test_a_backward_that_runs_one_is_not_called_again_to_mend_its_nan(loss):
    x, y = leaves()

    class Root(gs.autograd.Function):
        @staticmethod
        def forward(ctx, z):
            ctx.save_for_backward(z)
            return z.sqrt()

        @staticmethod
        def backward(ctx, grad):
            with gs.enable_grad():
                loss(x, y).backward()
            return grad / (2 * ctx.saved_tensors[0].sqrt())

    Root.apply(gs.tensor([0.0, 1.0], requires_grad=True))[1].backward()
    assert x.grad.tolist() == [6, 12]
