"""What `nn.functional` promises by mathematics alone."""

import itertools

import numpy as np
import pytest

import gradsmith as gs
import gradsmith.nn.functional as F


def leaf(values, dtype=np.float64):
    return gs.tensor(np.array(values, dtype), requires_grad=True)


def slopes(function, x):
    """The first and second derivatives of a pointwise function."""
    (first,) = gs.autograd.grad(function(x).sum(), x, create_graph=True)
    (second,) = gs.autograd.grad(first.sum(), x)
    return first.detach().numpy(), second.numpy()


def tanh_gelu(x):
    return F.gelu(x, approximate="tanh")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "function", [F.gelu, tanh_gelu, F.silu, F.mish, F.elu, F.celu, F.softplus, F.hardswish]
)
def test_far_from_the_origin_smooth_rectifiers_have_the_derivatives_of_relu(function, dtype):
    x = leaf([-1e30, -2000, 2000, 1e30], dtype)
    first, second = slopes(function, x)
    function(x).sum().backward()
    assert first.tolist() == x.grad.tolist() == [0, 0, 1, 1]
    assert second.tolist() == [0, 0, 0, 0]


@pytest.mark.parametrize(
    ("function", "x", "slope"),
    [
        (F.elu, -40, np.exp(-40)),
        (F.softplus, -40, np.exp(-40)),
        (F.logsigmoid, 40, np.exp(-40)),
        (F.silu, -40, -39 * np.exp(-40)),
        (F.softsign, 1e10, 1e-20),
        (F.gelu, -10, -7.6184e-22),
        (lambda z: F.binary_cross_entropy_with_logits(z, gs.ones(1)), 40, -np.exp(-40)),
        (lambda z: F.binary_cross_entropy(z.sigmoid(), gs.ones(1)), -40, -1),
    ],
)
def test_small_float32_slopes_survive(function, x, slope):
    x = leaf([x], np.float32)
    function(x).sum().backward()
    np.testing.assert_allclose(x.grad.numpy(), [slope], 1e-4)


def test_dropout_keeps_the_mean_and_sends_the_gradient_to_the_survivors():
    gs.manual_seed(0)
    x = leaf(np.ones(20_000))
    y = F.dropout(x, 0.75)
    y.sum().backward()
    assert set(y.tolist()) == {0, 4}
    assert y.mean().item() == pytest.approx(1, abs=0.05)
    assert x.grad.tolist() == y.tolist()
    assert F.dropout(x, 0.75, training=False) is x
    assert not F.dropout(x, 1.0).any()


@pytest.mark.parametrize(
    ("function", "rank"), [(F.dropout1d, 1), (F.dropout2d, 2), (F.dropout3d, 3)]
)
def test_channel_dropout_drops_whole_channels(function, rank):
    gs.manual_seed(0)
    x = gs.ones(4, 50, *[2] * rank)
    assert function(x, inplace=True) is x
    channels = x.numpy().reshape(200, -1)
    assert (channels == channels[:, :1]).all()
    assert set(channels[:, 0]) == {0, 2}


def test_alpha_dropout_keeps_a_standardised_input_standardised():
    gs.manual_seed(0)
    y = F.alpha_dropout(gs.randn(50_000), 0.3, training=True).numpy()
    assert (y.mean(), y.std()) == pytest.approx((0, 1), abs=0.02)


def test_attention_dropout_is_unbiased():
    gs.manual_seed(0)
    query, value = gs.randn(4000, 1, 2), gs.ones(4000, 3, 1)
    result = F.scaled_dot_product_attention(query, gs.randn(3, 2), value, dropout_p=0.5)
    assert result.mean().item() == pytest.approx(1, abs=0.05)
    assert result.std().item() > 0.3


def test_a_causal_query_is_untouched_by_a_later_key_that_is_nan():
    key, value = gs.tensor([[0.0], [0.0], [np.nan]]), gs.tensor([[1.0], [3.0], [5.0]])
    result = F.scaled_dot_product_attention(gs.ones(3, 1), key, value, is_causal=True)
    np.testing.assert_array_equal(result.numpy(), [[1], [2], [np.nan]])


def test_the_result_of_relu6_may_be_overwritten():
    x = leaf([-1, 2, 7])
    F.relu6(x).mul_(3).sum().backward()
    assert x.grad.tolist() == [0, 3, 0]


def test_rrelu_draws_its_slopes_between_the_bounds():
    gs.manual_seed(0)
    x = leaf([2.0] + [-1.0] * 500)
    F.rrelu(x, 0.1, 0.3, training=True).sum().backward()
    drawn = x.grad.numpy()[1:]
    assert x.grad[0].item() == 1
    assert 0.1 <= drawn.min() < 0.11 and 0.29 < drawn.max() <= 0.3


def test_hard_gumbel_softmax_samples_the_distribution():
    gs.manual_seed(0)
    draws = F.gumbel_softmax(gs.tensor([0.2, 0.8]).log().expand(5000, 2), hard=True)
    assert set(draws.reshape(-1).tolist()) == {0, 1}
    assert draws.mean(0).tolist() == pytest.approx([0.2, 0.8], abs=0.02)


def test_batch_norm_tracks_the_unbiased_variance():
    mean, variance = gs.zeros(1), gs.ones(1)
    y = F.batch_norm(gs.tensor([[1.0], [5.0]]), mean, variance, training=True, momentum=0.5, eps=0)
    assert (y.tolist(), mean.item(), variance.item()) == ([[-1], [1]], 1.5, 4.5)


def test_the_padding_row_of_an_embedding_gets_no_gradient():
    weight = leaf(np.ones((3, 1)))
    F.embedding(gs.tensor([0, 2, 0, 1]), weight, padding_idx=-1).sum().backward()
    assert weight.grad.tolist() == [[2], [1], [0]]


def test_ctc_loss_sums_over_every_alignment():
    p = np.random.default_rng(0).dirichlet(np.ones(3), 4)
    likelihood = sum(
        p[range(4), path].prod()
        for path in itertools.product(range(3), repeat=4)
        if [label for label, _ in itertools.groupby(path) if label] == [2, 2]
    )
    loss = F.ctc_loss(gs.tensor(np.log(p)), gs.tensor([2, 2]), [4], [2], reduction="sum")
    assert loss.item() == pytest.approx(-np.log(likelihood))
    too_short = (leaf(np.log(p)), gs.tensor([2, 2]), [2], [2])
    assert F.ctc_loss(*too_short).item() == np.inf
    F.ctc_loss(*too_short, zero_infinity=True).backward()
    assert not too_short[0].grad.any()


def test_a_convolution_can_be_viewed_in_any_shape():
    x = leaf(np.arange(16).reshape(2, 2, 4))
    y = F.conv1d(x, gs.eye(2, dtype=gs.float64).unsqueeze(-1))
    assert y.view(-1).tolist() == list(range(16))


def test_forward_mode_agrees_with_differences_through_the_fused_layers():
    rng = np.random.default_rng(0)
    x, direction, weight = (
        gs.tensor(rng.normal(size=s)) for s in [(2, 2, 4, 6)] * 2 + [(2, 2, 3, 3)]
    )

    def loss(x):
        h = F.max_pool2d(F.relu(F.conv2d(x, weight, padding=1)), 2)
        h = F.gelu(F.layer_norm(F.scaled_dot_product_attention(h, h, h, is_causal=True), [3]))
        return F.cross_entropy(h.flatten(1), gs.tensor([1, 7]))

    _, slope = gs.func.jvp(loss, (x,), (direction,))
    expected = (loss(x + 1e-6 * direction) - loss(x - 1e-6 * direction)) / 2e-6
    assert slope.item() == pytest.approx(expected.item(), 1e-5)


X, IMAGES, LABELS = gs.ones(2, 3), gs.ones(1, 2, 4, 4), gs.tensor([0, 3])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: F.cross_entropy(X, LABELS), "Target 3 is out of bounds"),
        (lambda: F.nll_loss(X, -LABELS), "Target -3 is out of bounds"),
        (lambda: F.nll_loss(X, LABELS.float()), "labels must be integers"),
        (lambda: F.cross_entropy(X, LABELS[:1]), "expected 2 labels"),
        (lambda: F.nll_loss(X, LABELS[:1]), "do not match scores"),
        (lambda: F.multi_margin_loss(X, LABELS), "label 3 is out of bounds"),
        (lambda: F.mse_loss(X, X, reduction="average"), "reduction must be"),
        (lambda: F.binary_cross_entropy(2 * X, X), "between 0 and 1"),
        (lambda: F.binary_cross_entropy_with_logits(X, X[0]), "must be the same"),
        (lambda: F.gaussian_nll_loss(X, X, -X), "negative"),
        (lambda: F.linear(X, X.t()), "cannot be multiplied"),
        (lambda: F.linear(X, X.double()), "same dtype"),
        (lambda: F.embedding(LABELS, X), "index 3 is out of range"),
        (lambda: F.embedding(LABELS, X, sparse=True), "sparse"),
        (lambda: F.conv2d(X, IMAGES), "expected a 3D"),
        (lambda: F.conv2d(IMAGES, IMAGES, stride=2, padding="same"), "stride of 1"),
        (lambda: F.conv2d(IMAGES, IMAGES, stride=1.5), "stride must be an int"),
        (lambda: F.conv_transpose2d(IMAGES[:, :1], IMAGES, padding=-1), "not negative"),
        (lambda: F.elu(X * 1j), "needs real numbers"),
        (lambda: F.max_pool2d(IMAGES, 5), "larger than the input"),
        (lambda: F.avg_pool2d(IMAGES, 2, padding=2), "at most half"),
        (lambda: F.layer_norm(X, [2]), "end of the input's shape"),
        (lambda: F.batch_norm(X[:1], None, None, training=True), "more than 1 value"),
        (lambda: F.batch_norm(X, None, None), "needs running_mean"),
        (lambda: F.group_norm(X, 2), "cannot form 2 groups"),
        (lambda: F.pad(X, (3, 0), "reflect"), "too large"),
        (lambda: F.interpolate(IMAGES, 2, 2), "exactly one of"),
        (lambda: F.gelu(X, approximate="fast"), "'none' or 'tanh'"),
        (lambda: F.softmax(X, 2), "out of range"),
        (lambda: F.dropout(X, 1.5), "between 0 and 1"),
        (lambda: F.scaled_dot_product_attention(X, X, X, X), "do not broadcast"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises((RuntimeError, ValueError, IndexError, TypeError), match=message):
        call()


def test_a_target_that_would_broadcast_warns():
    with pytest.warns(UserWarning, match="broadcast"):
        F.mse_loss(gs.ones(3, 1), gs.ones(3))


@pytest.mark.parametrize("name", ["relu", "leaky_relu", "relu6", "hardtanh"])
def test_the_second_derivative_of_a_rectifier_is_zero_and_not_absent(name):
    x = gs.tensor([-2.0, 0.5, 7.0], requires_grad=True)
    (slope,) = gs.autograd.grad(getattr(F, name)(x).sum(), x, create_graph=True)
    assert gs.autograd.grad(slope.sum(), x)[0].tolist() == [0, 0, 0]
