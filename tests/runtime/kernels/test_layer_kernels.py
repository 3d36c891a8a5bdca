"""The fused kernels of a network's layers, against plain float64 formulas and differences."""

import numpy as np
import pytest
from scipy import special

from runtime.kernels import activations, attention, dense, embedding, losses, normalization, softmax


def slope_along(function, x, direction, step=1e-6):
    return (function(x + step * direction) - function(x - step * direction)) / (2 * step)


def test_float32_gelu_and_its_slope_keep_their_relative_accuracy_in_the_tail():
    x = np.linspace(-12, 12, 100_001, dtype=np.float32)
    exact = x.astype(float)
    cdf, density = special.ndtr(exact), np.exp(-exact * exact / 2) / np.sqrt(2 * np.pi)
    value, slope = activations.gelu(x)
    tolerance = 5e-7 * (1 + np.minimum(exact, 0) ** 2 / 2)
    assert (value.dtype, slope.dtype) == (np.float32, np.float32)
    assert np.all(abs(value - exact * cdf) <= tolerance * abs(exact * cdf))
    assert np.all(abs(slope - cdf - exact * density) <= tolerance * (cdf + abs(exact) * density))


def test_tanh_gelu_has_a_finite_slope_at_huge_inputs():
    def gelu(x):
        return x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))

    x = np.linspace(-6, 6, 60).reshape(6, 10).T
    np.testing.assert_allclose(activations.gelu_tanh(x), gelu(x), atol=1e-14)
    slope = activations.gelu_tanh_backward(np.broadcast_to(2.0, x.shape), x)
    np.testing.assert_allclose(slope, 2 * slope_along(gelu, x, 1), atol=1e-8)
    huge = np.array([-3e38, 3e38], np.float32)
    assert activations.gelu_tanh_backward(np.ones(2, np.float32), huge).tolist() == [0, 1]


@pytest.mark.parametrize("copies", [1, 20_000])
def test_relu_stops_an_infinite_gradient_where_it_is_off_and_keeps_the_layout(copies):
    x = np.tile(np.array([[-1.0], [0.0], [2.0], [np.nan]]), copies).T
    result = activations.relu(x)
    grad = activations.relu_backward(np.full(x.shape, np.inf), result)
    np.testing.assert_array_equal(result[-1], [0, 0, 2, np.nan])
    np.testing.assert_array_equal(grad[-1], [0, 0, np.inf, np.inf])
    assert result.T.flags.c_contiguous and grad.T.flags.c_contiguous


@pytest.mark.parametrize("shape", [(5,), (0, 5), (3, 2, 5), (4, 2000, 5)])
def test_linear_takes_any_leading_axes(shape):
    rng = np.random.default_rng(0)
    x, weight, bias = rng.normal(size=shape), rng.normal(size=(4, 5)), rng.normal(size=4)
    result = dense.linear(x, weight, bias)
    np.testing.assert_allclose(result, x @ weight.T + bias, atol=1e-12)
    rows = result.reshape(-1, 4)
    np.testing.assert_allclose(dense.outer_sum(result, x), rows.T @ x.reshape(-1, 5))
    np.testing.assert_allclose(dense.row_sum(result), rows.sum(0))


@pytest.mark.filterwarnings("ignore:invalid value")
def test_a_single_feature_of_zero_does_not_hide_an_infinite_weight():
    assert np.isnan(dense.linear(np.zeros((1, 1)), np.full((2, 1), np.inf))).all()


@pytest.mark.parametrize(("shape", "dim"), [((3, 4), 0), ((700, 5), -1), ((2, 40, 50), 1)])
def test_softmax_and_its_logarithm_do_not_overflow(shape, dim):
    rng = np.random.default_rng(1)
    x, grad, direction = rng.normal(size=(3, *shape))
    for forward, backward, exact in [
        (softmax.softmax, softmax.softmax_backward, special.softmax),
        (softmax.log_softmax, softmax.log_softmax_backward, special.log_softmax),
    ]:
        np.testing.assert_allclose(forward(x + 1000, dim), exact(x, dim))
        change = slope_along(lambda x, exact=exact: exact(x, dim), x, direction)
        pulled = backward(grad, forward(x, dim), dim)
        assert np.vdot(pulled, direction) == pytest.approx(np.vdot(grad, change))


@pytest.mark.parametrize("kept_bytes", [0, 1 << 20])
@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
def test_cross_entropy_skips_ignored_rows_whatever_they_hold(reduction, kept_bytes, monkeypatch):
    monkeypatch.setattr(losses, "KEPT_BYTES", kept_bytes)
    monkeypatch.setattr(losses, "_BLOCK_BYTES", 64)
    scores, labels = np.random.default_rng(2).normal(size=(5, 4)), np.array([3, 1, 0, 2, 3])
    used = labels != 1
    each = -special.log_softmax(scores, 1)[range(5), labels] * used
    slopes = (special.softmax(scores, 1) - np.eye(4)[labels]) * used[:, None]
    scores[1] = np.nan
    loss, kept = losses.cross_entropy(scores, labels, 1, reduction)
    factor = 0.25 if reduction == "mean" else 1
    np.testing.assert_allclose(loss, each if reduction == "none" else factor * each.sum())
    grad = losses.cross_entropy_backward(
        np.full(loss.shape, 3.0), scores, labels, kept, 1, reduction
    )
    np.testing.assert_allclose(grad, 3 * factor * slopes)


def test_cross_entropy_keeps_the_small_slope_of_a_confident_row():
    _, slopes = losses.cross_entropy(np.array([[30, 0]], np.float32), np.array([0]), -100, "sum")
    np.testing.assert_allclose(slopes, [[-np.exp(-30), np.exp(-30)]], 1e-6)


@pytest.mark.parametrize("label", [-1, 4])
def test_labels_and_indices_out_of_range_are_errors(label):
    labels = np.array([0, label])
    with pytest.raises(IndexError, match=f"Target {label} is out of bounds for 4 classes"):
        losses.cross_entropy(np.zeros((2, 4)), labels, -100, "mean")
    with pytest.raises(IndexError, match=f"Target {label} is out of bounds"):
        losses.pick_labels(np.zeros((2, 4)), labels, -100)
    with pytest.raises(IndexError, match=f"index {label} is out of range for 4 rows"):
        embedding.embedding(np.zeros((4, 2)), labels)
    with pytest.raises(ValueError, match=f"label {label} is out of bounds"):
        losses.one_hot(labels, 4)


@pytest.mark.parametrize("count", [0, 1, 500])
def test_embedding_gradient_adds_rare_and_frequent_rows(count):
    rng = np.random.default_rng(3)
    indices, grad = rng.zipf(1.5, (2, count)) % 40, rng.normal(size=(2, count, 3))
    expected = np.zeros((40, 3))
    np.add.at(expected, indices, grad)
    np.testing.assert_allclose(embedding.embedding_backward(grad, indices, 40), expected)


@pytest.mark.parametrize("center", [True, False])
@pytest.mark.parametrize("width", [5, 300])
@pytest.mark.parametrize(("axes", "per_channel"), [((2,), False), ((0, 2), True), ((1, 2), True)])
def test_standardize_and_its_gradients(axes, per_channel, width, center):
    rng = np.random.default_rng(4)
    x, grad, direction = rng.normal(size=(3, 4, 3, width))
    weight, bias, nudge = rng.normal(size=(3, 3, 1) if per_channel else (3, width))

    def plain(x, weight):
        x = x - center * x.mean(axes, keepdims=True)
        return x / np.sqrt((x * x).mean(axes, keepdims=True) + 0.1) * weight + bias

    result, *statistics = normalization.standardize(x, weight, bias, axes, 0.1, center)
    np.testing.assert_allclose(result, plain(x, weight))
    pulled = normalization.standardize_backward(grad, x, weight, *statistics, axes, 0.1, center)
    along_x = slope_along(lambda x: plain(x, weight), x, direction)
    along_weight = slope_along(lambda weight: plain(x, weight), weight, nudge)
    assert np.vdot(pulled[0], direction) == pytest.approx(np.vdot(grad, along_x))
    assert np.vdot(pulled[1], nudge) == pytest.approx(np.vdot(grad, along_weight))


def test_float32_variance_survives_a_large_mean_and_a_long_axis():
    x = (1000 + np.random.default_rng(5).normal(size=(1, 1 << 20))).astype(np.float32)
    _, _, variance = normalization.standardize(x, None, None, (1,), 0.0, True)
    assert variance.item() == pytest.approx(x.var(dtype=float), 1e-6)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(("queries", "keys", "width"), [(3, 5, 8), (150, 140, 2), (70, 90, 64)])
def test_attention_by_blocks_equals_attention_at_once(queries, keys, width, causal, monkeypatch):
    monkeypatch.setattr(attention, "_BLOCK_BYTES", 1 << 17)
    rng = np.random.default_rng(6)
    arrays = [rng.normal(size=(3, 2, n, width)) for n in (queries, keys, keys)]
    mask = rng.random((3, 1, queries, keys)) < 0.8
    mask[:, :, 1] = False
    visible = mask & np.tri(queries, keys, dtype=bool) if causal else mask

    def plain(query, key, value):
        weights = np.exp(0.3 * query @ key.swapaxes(2, 3)) * visible
        return weights / np.maximum(weights.sum(-1, keepdims=True), 1e-300) @ value

    result, kept = attention.attention(*arrays, mask, causal, 0.3)
    np.testing.assert_allclose(result, plain(*arrays), atol=1e-12)
    assert kept.size <= sum(a.size for a in arrays)
    grad = rng.normal(size=result.shape)
    for i, pulled in enumerate(
        attention.attention_backward(grad, *arrays, mask, kept, causal, 0.3)
    ):
        direction = rng.normal(size=pulled.shape)
        change = slope_along(
            lambda a, i=i: plain(*arrays[:i], a, *arrays[i + 1 :]), arrays[i], direction
        )
        assert np.vdot(pulled, direction) == pytest.approx(np.vdot(grad, change))
