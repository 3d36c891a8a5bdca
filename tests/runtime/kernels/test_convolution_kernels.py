import numpy as np
import pytest

from runtime.kernels import convolution, windows


def by_definition(x, weight, stride, padding, dilation, groups):
    x = np.pad(x, [(0, 0), (0, 0), *((p, p) for p in padding)])
    kernel = weight.shape[2:]
    size = [
        (n - d * (k - 1) - 1) // s + 1
        for n, k, s, d in zip(x.shape[2:], kernel, stride, dilation, strict=True)
    ]
    result = np.zeros((len(x), len(weight), *size))
    channels, per_group = weight.shape[1], len(weight) // groups
    for out, channel, *position in np.ndindex(weight.shape):
        covered = (
            slice(k * d, k * d + n * s, s)
            for k, d, n, s in zip(position, dilation, size, stride, strict=True)
        )
        source = x[(slice(None), out // per_group * channels + channel, *covered)]
        result[:, out] += weight[(out, channel, *position)] * source
    return result


def random_problem(rng):
    rank, groups = rng.integers(1, 4), int(rng.integers(1, 3))
    kernel, stride, dilation = (
        tuple(rng.choice(n, rank).tolist()) for n in ([1, 2, 3], [1, 1, 2], [1, 1, 2])
    )
    padding = tuple(rng.integers(3, size=rank).tolist())
    channels, filters = rng.integers(1, 3, size=2)
    x = rng.normal(size=(rng.choice([0, 1, 3, 5]), channels * groups, *rng.integers(5, 9, rank)))
    weight = rng.normal(size=(filters * groups, channels, *kernel))
    return x, weight, (stride, padding, dilation, groups)


@pytest.fixture(params=["one band", "many bands", "shared strips", "narrow tiles"])
def banding(request, monkeypatch):
    if request.param != "one band":
        monkeypatch.setattr(convolution, "_UNPACKED", 200 * (request.param == "narrow tiles"))
        monkeypatch.setattr(convolution, "_NARROWEST", 1)
        monkeypatch.setattr(convolution, "_BAND_BYTES", 1)
        monkeypatch.setattr(convolution, "_FEW_FILTERS", 1)
        monkeypatch.setattr(
            convolution, "_FEWEST_COLUMNS", 40 * (request.param == "many bands") + 1
        )


def test_convolution_follows_its_definition_and_its_gradients_are_its_transposes(banding):
    rng = np.random.default_rng(0)
    for _ in range(60):
        x, weight, options = random_problem(rng)
        bias = rng.normal(size=len(weight))
        expected = by_definition(x, weight, *options)
        shifted = expected + bias.reshape(-1, *[1] * (x.ndim - 2))
        np.testing.assert_allclose(
            convolution.convolution(x, weight, bias, *options), shifted, 0, 1e-12
        )
        grad = rng.normal(size=expected.shape)
        grad_x = convolution.input_gradient(grad, weight, x.shape[2:], *options)
        grad_weight = convolution.weight_gradient(grad, x, weight.shape[2:], *options)
        assert (grad_x.shape, grad_weight.shape) == (x.shape, weight.shape)
        assert np.vdot(grad_x, x) == pytest.approx(np.vdot(grad, expected))
        assert np.vdot(grad_weight, weight) == pytest.approx(np.vdot(grad, expected))


def test_unfolded_patches_times_the_weight_are_the_convolution_and_fold_transposes_them():
    rng = np.random.default_rng(1)
    x, weight = rng.normal(size=(2, 3, 6, 7)), rng.normal(size=(4, 3, 2, 3))
    options = (2, 1), (1, 2), (1, 2)
    patches = convolution.unfold(x, (2, 3), *options)
    expected = by_definition(x, weight, *options, 1)
    np.testing.assert_allclose(
        weight.reshape(4, -1) @ patches, expected.reshape(2, 4, -1), 0, 1e-12
    )
    grad = rng.normal(size=patches.shape)
    folded = convolution.fold(grad, (6, 7), (2, 3), *options)
    assert np.vdot(folded, x) == pytest.approx(np.vdot(grad, patches))


@pytest.mark.parametrize(
    ("weight", "groups", "message"),
    [
        (np.ones((2, 3, 1)), 1, "to have 3 channels, but got 4"),
        (np.ones((3, 2, 1)), 2, "cannot be split into 2 groups"),
        (np.ones((2, 4, 6)), 1, "larger than the input"),
        (np.ones((2, 4, 1), "f4"), 1, "same dtype"),
    ],
)
def test_a_weight_that_does_not_fit_is_an_error(weight, groups, message):
    with pytest.raises((ValueError, TypeError), match=message):
        convolution.convolution(np.ones((1, 4, 5)), weight, None, (1,), (0,), (1,), groups)


def test_ceil_mode_adds_no_window_that_starts_beyond_the_input():
    assert windows.output_size((5, 6), (2, 3), (2, 2), (1, 0), (1, 1), True) == (3, 3)
