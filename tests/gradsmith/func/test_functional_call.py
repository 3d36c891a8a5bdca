"""A Module as a function of its parameters."""

import numpy as np
import pytest

import gradsmith as gs
from gradsmith import func, nn


def tied_model():
    model = nn.Sequential(nn.Linear(2, 2), nn.Tanh(), nn.Linear(2, 2))
    model[2].weight = model[0].weight
    return model


@pytest.mark.parametrize("convert", [gs.clone, np.array])
def test_gradients_are_those_of_backward_with_tied_weights(convert):
    model, x = tied_model(), gs.randn(3, 2)
    values = {name: convert(p.detach()) for name, p in model.named_parameters()}
    grads = func.grad(lambda v: func.functional_call(model, v, x, strict=True).sum())(values)
    assert all(parameter.grad is None for parameter in model.parameters())
    model(x).sum().backward()
    for name, parameter in model.named_parameters():
        np.testing.assert_allclose(grads[name], parameter.grad, rtol=1e-6)


def test_given_buffers_are_updated_and_the_module_s_are_not():
    norm = nn.BatchNorm1d(1, momentum=1.0)
    buffers = {name: buffer.clone() for name, buffer in norm.named_buffers()}
    func.functional_call(norm, (dict(norm.named_parameters()), buffers), gs.tensor([[1.0], [3.0]]))
    assert (buffers["running_mean"].item(), norm.running_mean.item()) == (2, 0)


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        ({"0.wieght": gs.ones(2, 2)}, {}, "no parameter or buffer"),
        ({"0.weight": gs.ones(2, 2)}, {"strict": True}, "0.bias"),
        ({"0.weight": gs.ones(2, 2), "2.weight": gs.ones(2, 2)}, {}, "tied"),
        ({"0.weight": gs.ones(2, 5)}, {}, "linear"),
    ],
)
def test_a_failed_call_leaves_the_module_as_it_was(values, options, message):
    model = tied_model()
    weight = model[0].weight
    with pytest.raises(RuntimeError, match=message):
        func.functional_call(model, values, gs.ones(2), **options)
    assert model[0].weight is model[2].weight is weight
