"""A gradient of exactly zero gives zero under `strong_zero`, and no other NaN is hidden."""

import numpy as np
import pytest

import gradsmith as gs
from gradsmith import autograd
from gradsmith.nn import functional as F

WEIGHT = gs.tensor([[1.0, 2.0, 3.0], [0.5, -1.0, 2.0], [2.0, 0.0, 1.0]]).double()
ROWWISE = {
    "sqrt": gs.sqrt,
    "log": gs.log,
    "square": lambda x: x * x,
    "matmul": lambda x: (x @ WEIGHT) * (x @ WEIGHT),
    "softmax": lambda x: x.softmax(1),
    "logsumexp": lambda x: x.logsumexp(1, keepdim=True),
    "layer_norm": lambda x: F.layer_norm(x, (3,), eps=0.0),
    "std": lambda x: x.std(1, keepdim=True),
    "unit": lambda x: x / x.norm(dim=1, keepdim=True),
    "prod": lambda x: x.prod(1, keepdim=True),
    "cumprod": lambda x: x.cumprod(1),
    "cdist": lambda x: gs.cdist(x, WEIGHT),
    "outer": lambda x: x[:, :, None] @ x[:, None],
    "logdet": lambda x: gs.diag_embed(x).logdet(),
    "amax": lambda x: x.amax(1, keepdim=True),
}


def leaf(values):
    return gs.tensor(np.array(values, float), requires_grad=True)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("bad", [0.0, np.nan, np.inf])
@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("function", ROWWISE.values(), ids=ROWWISE)
def test_a_row_that_the_loss_ignores_gets_zero(function, create_graph, bad):
    good = leaf([[1.0, 2.0, 4.0]])
    (expected,) = autograd.grad((function(good) ** 2).sum(), good)
    x = leaf([[1.0, 2.0, 4.0], [bad] * 3])
    with autograd.strong_zero():
        (found,) = autograd.grad((function(x)[0] ** 2).sum(), x, create_graph=create_graph)
    np.testing.assert_allclose(found.detach(), [expected[0].tolist(), [0, 0, 0]], atol=1e-12)


def test_missing_data_does_not_reach_a_shared_weight():
    w, data = leaf([1.0, 2.0]), gs.tensor([[3.0, 4.0], [np.nan, 1.0]]).double()
    with autograd.strong_zero():
        (data @ w)[0].backward()
    assert w.grad.tolist() == [3, 4]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", ["sqrt", "matmul", "softmax", "std", "prod"])
def test_a_nan_that_the_loss_depends_on_stays(name):
    x = leaf([[1.0, 2.0, 4.0], [np.nan] * 3, [np.nan] * 3])
    with autograd.strong_zero():
        ROWWISE[name](x)[:2, 0].sum().backward()
    assert x.grad[1, 0].isnan()
    assert x.grad[2].tolist() == [0, 0, 0]


def test_a_gradient_that_happens_to_be_zero_keeps_its_second_derivative():
    x = leaf(0.0)
    with autograd.strong_zero():
        (slope,) = autograd.grad(x.sin() ** 2, x, create_graph=True)
        assert autograd.grad(slope, x)[0].item() == 2


def test_it_is_off_by_default():
    x = leaf([0.0, 1.0])
    x.sqrt()[1].backward()
    assert x.grad[0].isnan()
