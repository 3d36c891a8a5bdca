"""Initialisers, clipping, flat vectors, normalised weights and padding, against mathematics."""

import math

import numpy as np
import pytest
from scipy import stats

import gradsmith as gs
from gradsmith import nn
from gradsmith.nn.utils import rnn


def with_gradients(*grads):
    parameters = [nn.Parameter(gs.zeros(len(grad))) for grad in grads]
    for parameter, grad in zip(parameters, grads, strict=True):
        parameter.grad = gs.tensor(grad)
    return parameters


@pytest.mark.parametrize("shape", [(3, 7), (7, 3), (4, 2, 3)])
def test_orthogonal_matrix_has_equal_singular_values(shape):
    matrix = nn.init.orthogonal_(gs.empty(shape), gain=2).flatten(1).numpy()
    np.testing.assert_allclose(np.linalg.svd(matrix, compute_uv=False), 2, rtol=1e-5)


@pytest.mark.parametrize(("a", "b"), [(-2, 2), (0, math.inf), (30, 31), (-math.inf, -30)])
def test_truncated_normal_is_right_far_into_the_tails(a, b):
    gs.manual_seed(0)
    drawn = nn.init.trunc_normal_(gs.empty(4000, dtype=gs.float64), 1, 2, a, b).numpy()
    assert stats.kstest(drawn, stats.truncnorm((a - 1) / 2, (b - 1) / 2, 1, 2).cdf).pvalue > 1e-4


def test_dirac_eye_and_sparse():
    layer, x = nn.Conv1d(4, 4, 3, padding=1, groups=2, bias=False), gs.randn(1, 4, 5)
    nn.init.dirac_(layer.weight, groups=2)
    assert layer(x).tolist() == x.tolist()
    assert nn.init.eye_(gs.empty(1, 2)).tolist() == [[1, 0]]
    assert (nn.init.sparse_(gs.empty(10, 3), 0.25) == 0).sum(0).tolist() == [3, 3, 3]


def test_initialisers_follow_their_generator_and_leave_a_leaf():
    first, second = (
        nn.init.kaiming_normal_(
            nn.Parameter(gs.empty(3, 3)), generator=gs.Generator().manual_seed(5)
        )
        for _ in range(2)
    )
    assert first.tolist() == second.tolist() and first.is_leaf and first.requires_grad


@pytest.mark.parametrize(("order", "norm"), [(2, 13), (1, 19), ("inf", 12)])
def test_clipping_scales_all_gradients_as_one_vector(order, norm):
    a, b = with_gradients([3.0, -4.0], [12.0])
    unused = nn.Parameter(gs.ones(1))
    assert nn.utils.clip_grad_norm_(iter([a, b, unused]), 100, order).item() == norm
    assert a.grad.tolist() == [3, -4]
    nn.utils.clip_grad_norm_([a, b], norm / 2, order)
    assert a.grad.tolist() + b.grad.tolist() == pytest.approx([1.5, -2, 6])


def test_clipping_values_and_non_finite_norms():
    (p,) = with_gradients([math.inf, -3.0, 0.5])
    with pytest.raises(RuntimeError, match="non-finite"):
        nn.utils.clip_grad_norm_(p, 1, error_if_nonfinite=True)
    nn.utils.clip_grad_value_(p, 1)
    assert p.grad.tolist() == [1, -1, 0.5]


def test_parameters_go_to_a_vector_and_back():
    layer = nn.Linear(2, 2)
    nn.utils.vector_to_parameters(gs.arange(6.0), layer.parameters())
    assert layer.bias.tolist() == [4, 5]
    with pytest.raises(ValueError, match="6 values"):
        nn.utils.vector_to_parameters(gs.zeros(7), layer.parameters())
    assert nn.utils.parameters_to_vector(layer.parameters()).tolist() == list(range(6))


def test_weight_norm_comes_and_goes_without_changing_the_layer():
    layer, x = nn.Linear(3, 2), gs.ones(3)
    expected = pytest.approx(layer(x).tolist(), abs=1e-6)
    assert nn.utils.weight_norm(layer)(x).tolist() == expected
    assert nn.utils.remove_weight_norm(layer)(x).tolist() == expected
    assert sorted(layer.state_dict()) == ["bias", "weight"]


def test_spectral_norm_reaches_one_and_allows_two_calls_before_backward():
    gs.manual_seed(0)
    layer = nn.utils.spectral_norm(nn.Linear(3, 4), n_power_iterations=50)
    (layer(gs.ones(3)) - layer(gs.zeros(3))).sum().backward()
    weight = nn.utils.remove_spectral_norm(layer).weight.detach().numpy()
    assert np.linalg.norm(weight, 2) == pytest.approx(1, rel=1e-4)


def test_packing_orders_by_time_and_round_trips():
    sequences = [gs.tensor([1]), gs.tensor([2, 3, 4]), gs.tensor([5, 6])]
    packed = rnn.pack_sequence(sequences, enforce_sorted=False)
    assert (packed.data.tolist(), packed.batch_sizes.tolist()) == ([2, 5, 1, 3, 6, 4], [3, 2, 1])
    assert [s.tolist() for s in rnn.unpack_sequence(packed)] == [s.tolist() for s in sequences]
    assert rnn.pad_sequence(sequences, True, 9, "left").tolist() == [
        [9, 9, 1],
        [2, 3, 4],
        [9, 5, 6],
    ]
    with pytest.raises(RuntimeError, match="enforce_sorted"):
        rnn.pack_sequence(sequences)


def test_a_spectral_norm_from_a_stored_pickle_still_runs():
    layer = nn.utils.spectral_norm(nn.Linear(2, 2, bias=False))
    (hook,) = layer._call_hooks
    hook.function.__dict__ = {"name": "weight", "iterations": 30, "eps": 1e-12, "dim": 0}
    layer.weight_orig.data = gs.tensor([[4.0, 0.0], [0.0, 1.0]])
    assert layer(gs.ones(2)).tolist() == pytest.approx([1, 0.25])
