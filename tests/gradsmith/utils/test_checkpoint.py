"""A checkpoint gives the same gradients from less memory, or an error."""

import weakref

import numpy as np
import pytest

import gradsmith as gs
from gradsmith import autograd, nn
from gradsmith.utils.checkpoint import CheckpointError, checkpoint, checkpoint_sequential


def leaf(values):
    return gs.tensor(np.array(values, float), requires_grad=True)


@pytest.mark.parametrize("segments", [1, 2, 3])
def test_gradients_and_random_numbers_are_those_of_the_plain_run(segments):
    def outcome(run):
        gs.manual_seed(0)
        layers = [nn.Linear(4, 4), nn.BatchNorm1d(4), nn.ReLU(inplace=False), nn.Dropout(0.5)]
        model = nn.Sequential(*layers, nn.Linear(4, 4), nn.Tanh(), nn.Dropout(0.3), nn.Linear(4, 1))
        loss = run(model, gs.randn(8, 4)).square().sum()
        between = gs.rand(1)
        loss.backward()
        return [t.tolist() for t in (between, gs.rand(1), *(p.grad for p in model.parameters()))]

    assert outcome(lambda m, x: checkpoint_sequential(m, segments, x)) == outcome(
        nn.Module.__call__
    )


def test_activations_are_dropped_and_computed_once_more():
    activations = []

    def block(x, scale):
        hidden = (x * scale).exp()
        activations.append(weakref.ref(hidden.detach().numpy().base))
        return hidden.sin().sum()

    loss = checkpoint(block, leaf([0.1, 0.2]), scale=2.0, use_reentrant=False)
    assert activations[0]() is None
    loss.backward()
    assert [reference() for reference in activations] == [None, None]


def test_nested_checkpoints_have_second_derivatives():
    def outer(x, w):
        return checkpoint(lambda y: (y * w).sin().relu_(), x.exp()).tanh() * x

    inputs = leaf([0.1, 0.2]), leaf(0.5)
    assert autograd.gradcheck(lambda *a: checkpoint(outer, *a), inputs, check_forward_ad=True)
    assert autograd.gradgradcheck(lambda *a: checkpoint(outer, *a), inputs)


def test_a_gradient_taken_inside_a_checkpoint():
    def force(x):
        return autograd.grad(x.sin().exp(), x, create_graph=True)[0]

    assert autograd.gradcheck(lambda x: checkpoint(force, x), leaf(0.3))


def test_numpy_code_that_overwrites_its_values():
    def block(x):
        y = np.exp(x)
        y[1:] *= y[:-1]
        return y.sum()

    x = np.array([0.1, 0.2])
    found = gs.func.grad(lambda x: checkpoint(block, x))(x)
    np.testing.assert_allclose(found, [np.exp(0.1) + np.exp(0.3), np.exp(0.3)])


@pytest.mark.parametrize("change", ["argument", "captured", "rebound", "ndarray"])
def test_a_change_before_backward_is_an_error(change):
    x, state = leaf([1.0, 2.0]) * 1, {"captured": gs.ones(2), "ndarray": np.ones(2), "rebound": 1}
    y = checkpoint(lambda x: (x + state["captured"] + state["ndarray"] + state["rebound"]).sin(), x)
    state["argument"] = x
    state[change] += 1
    with pytest.raises(CheckpointError):
        y.sum().backward()


def test_a_changed_factor_that_only_scales_the_gradient_cannot_be_missed():
    x, state = leaf([1.0]), {"scale": 2.0}
    y = checkpoint(lambda x: x.sin() * state["scale"], x)
    state["scale"] = 100.0
    y.backward()
    assert x.grad.item() == pytest.approx(2 * np.cos(1))


def test_a_function_that_does_not_repeat_is_an_error():
    generator = gs.Generator().manual_seed(0)
    for block in (lambda x: x * gs.rand(2, generator=generator), lambda x: x.exp().add_(1)):
        with pytest.raises(CheckpointError):
            checkpoint(block, leaf([1.0, 2.0])).sum().backward()


class Stateful(gs.nn.Module):
    """Reads buffers that it writes and assigns, and fills a table on its first call."""

    def __init__(self):
        super().__init__()
        self.register_buffer("calls", gs.zeros(()))
        self.register_buffer("average", gs.ones(2))

    def forward(self, x):
        self.calls.add_(1)
        self.average = 0.5 * self.average + x.detach().mean(0)
        return (x * self.average * self.calls.clone()).relu_().sin()


class Tabulated(gs.nn.Module):
    table = None

    def forward(self, x):
        if self.table is None:
            self.table = gs.zeros(2)
            self.table[1] = 3.0
        return (x * self.table).sin()


@pytest.mark.parametrize(
    "layer",
    [
        lambda: gs.nn.BatchNorm1d(2, momentum=None),
        lambda: gs.nn.utils.spectral_norm(gs.nn.Linear(2, 2)),
        Stateful,
        Tabulated,
    ],
)
def test_buffers_and_gradients_are_as_without_a_checkpoint(layer):
    def run(call):
        gs.manual_seed(0)
        module, x = layer(), gs.randn(3, 2, requires_grad=True)
        call(module, call(module, x) + 1).sin().sum().backward()
        return [x.grad, *module.buffers()]

    nested = run(lambda module, x: checkpoint(checkpoint, module, x))
    for found, again, expected in zip(run(checkpoint), nested, run(lambda m, x: m(x)), strict=True):
        assert gs.equal(found, expected) and gs.equal(again, expected)
