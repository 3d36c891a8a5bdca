import numpy as np
import pytest

from runtime.kernels import padding, pooling, resampling


def window_of(cell, size, kernel, stride, padding, dilation):
    """The flat positions under one window, without those on the padding."""
    axes = [
        [i for i in range(c * s - p, c * s - p + k * d, d) if 0 <= i < n]
        for c, n, k, s, p, d in zip(cell, size, kernel, stride, padding, dilation, strict=True)
    ]
    return np.ravel_multi_index(np.ix_(*axes), size).reshape(-1)


def geometries(rng, count):
    for _ in range(count):
        rank = rng.integers(1, 4)
        kernel, stride, dilation = (tuple(rng.integers(1, n, rank).tolist()) for n in (4, 4, 3))
        widths = tuple(int(rng.integers(k // 2 + 1)) for k in kernel)
        size = tuple(rng.integers(5, 7, rank).tolist())
        yield size, kernel, stride, widths, dilation, bool(rng.integers(2))
    yield (4, 6), (2, 2), (2, 2), (0, 0), (1, 1), False
    yield (20, 20), (17, 17), (3, 3), (0, 0), (1, 1), False


@pytest.mark.parametrize("part_bytes", [2, 1 << 20])
def test_max_pool_takes_the_first_of_equal_values_and_sends_the_gradient_there(
    part_bytes, monkeypatch
):
    monkeypatch.setattr(pooling, "_PART_BYTES", part_bytes)
    rng = np.random.default_rng(0)
    for size, *geometry, ceil_mode in geometries(rng, 40):
        x = rng.choice([-np.inf, 0.0, 1.0, 2.0], (2, *size))
        best, choice = pooling.max_pool(x, *geometry, ceil_mode)
        indices = pooling.chosen_indices(choice, size, *geometry)
        grad, expected = rng.normal(size=best.shape), np.zeros(x.shape)
        for channel, *cell in np.ndindex(best.shape):
            window = window_of(cell, size, *geometry)
            winner = window[x[channel].flat[window].argmax()]
            assert indices[(channel, *cell)] == winner
            assert best[(channel, *cell)] == x[channel].flat[winner]
            expected[channel].flat[winner] += grad[(channel, *cell)]
        np.testing.assert_allclose(
            pooling.spread_chosen(grad, choice, size, *geometry), expected, 0, 1e-12
        )


def test_nan_wins_its_window_and_an_infinite_gradient_stays_with_the_winner():
    geometry = (2,), (2,), (0,), (1,)
    best, choice = pooling.max_pool(np.array([[np.nan, 5, 1, 2]]), *geometry, False)
    np.testing.assert_array_equal(best, [[np.nan, 2]])
    grad = pooling.spread_chosen(np.array([[3, np.inf]]), choice, (4,), *geometry)
    np.testing.assert_array_equal(grad, [[3, 0, 0, np.inf]])


def test_avg_pool_averages_each_window_and_its_gradient_is_its_transpose():
    rng = np.random.default_rng(1)
    for size, kernel, stride, widths, _, ceil_mode in geometries(rng, 25):
        x = rng.normal(size=(1, *size))
        result = pooling.avg_pool(x, kernel, stride, widths, ceil_mode, False, None)
        for cell in np.ndindex(result.shape[1:]):
            window = window_of(cell, size, kernel, stride, widths, (1,) * len(size))
            assert result[0][cell] == pytest.approx(x.flat[window].mean())
        grad = rng.normal(size=result.shape)
        back = pooling.avg_pool_backward(grad, size, kernel, stride, widths, False, None)
        assert np.vdot(back, x) == pytest.approx(np.vdot(grad, result))


def test_adaptive_windows_overlap_where_the_size_does_not_divide():
    x = np.array([[1.0, 7.0, 3.0, 2.0, 5.0]])
    assert pooling.adaptive_max_indices(x, (3,)).tolist() == [[1, 1, 4]]
    means = resampling.resample(x, 1, 5, 3, "area", 5 / 3, False, False, False)
    np.testing.assert_allclose(means, [[4, 4, 3.5]])


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact", "linear", "cubic", "area"])
@pytest.mark.parametrize("target", [3, 11])
def test_resampling_keeps_a_constant_and_has_a_transpose(mode, target):
    rng = np.random.default_rng(2)
    options = 1, 7, target, mode, 7 / target, False, False
    np.testing.assert_allclose(resampling.resample(np.ones((2, 7, 3)), *options, False), 1)
    x, grad = rng.normal(size=(2, 7, 3)), rng.normal(size=(2, target, 3))
    there, back = resampling.resample(x, *options, False), resampling.resample(grad, *options, True)
    assert np.vdot(there, grad) == pytest.approx(np.vdot(x, back))


def test_negative_padding_crops():
    x = np.arange(6).reshape(2, 3)
    assert padding.constant_pad(x, (-1, 1, 1, -1), 9).tolist() == [[9, 9, 9], [1, 2, 9]]
    with pytest.raises(ValueError, match="crop more"):
        padding.constant_pad(x, (-2, -2), 0)
