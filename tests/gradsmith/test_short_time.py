"""The short-time Fourier transform and its windows, with PyTorch as the oracle."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gradsmith as gs


@pytest.mark.parametrize("name", ["hann", "hamming", "blackman", "bartlett", "kaiser"])
def test_windows_are_pytorchs(name):
    torch = pytest.importorskip("torch")
    for length in (0, 1, 2, 7, 8):
        for periodic in (False, True):
            ours, theirs = (getattr(x, f"{name}_window")(length, periodic) for x in (gs, torch))
            assert ours.dtype is gs.float32
            assert_allclose(ours, theirs, atol=1e-6)


@pytest.mark.parametrize(
    ("is_complex", "forward", "both", "inverse"),
    [
        (False, {}, {}, {}),
        (False, {"pad_mode": "constant"}, {"hop_length": 3, "normalized": True}, {"length": 37}),
        (False, {}, {"onesided": False}, {"length": 60}),
        (False, {}, {"win_length": 5}, {}),
        (False, {}, {"center": False}, {}),
        (False, {"align_to_window": True}, {"center": False, "win_length": 5}, None),
        (False, {"return_complex": False}, {}, None),
        (True, {}, {"win_length": 6}, {"return_complex": True}),
    ],
)
@pytest.mark.parametrize("n_fft", [8, 9])
def test_values_and_gradients_are_pytorchs(n_fft, is_complex, forward, both, inverse):
    found = []
    for library in (gs, pytest.importorskip("torch")):
        rng = np.random.default_rng(0)
        values = rng.normal(size=(2, 40)) + (1j * rng.normal(size=40) if is_complex else 0)
        x = library.tensor(values, requires_grad=True)
        window = library.tensor(
            rng.uniform(1, 2, both.get("win_length", n_fft)), requires_grad=True
        )
        with warnings.catch_warnings(action="ignore"):
            y = library.stft(x, n_fft, window=window, **both, **{"return_complex": True} | forward)
            results = [y * library.tensor(rng.normal(size=tuple(y.shape)))]
            if inverse is not None:
                results.append(library.istft(results[0], n_fft, window=window, **both, **inverse))
        sum((result.abs() ** 2).sum() for result in results).backward()
        found.append([value.detach().numpy() for value in (*results, x.grad, window.grad)])
    for ours, theirs in zip(*found, strict=True):
        assert_allclose(ours, theirs, atol=1e-9, strict=True)


@pytest.mark.parametrize("wrapper", [lambda f: f, gs.vmap, lambda f: gs.compile(f, fullgraph=True)])
def test_the_inverse_gives_the_signal_back(wrapper):
    def there_and_back(x):
        window = gs.hann_window(16)
        return gs.istft(gs.stft(x, 16, window=window, return_complex=True), 16, window=window)

    x = gs.linspace(-1, 1, 128).reshape(2, 64) ** 3
    assert gs.allclose(wrapper(there_and_back)(x), x, atol=1e-6)


def test_bad_arguments_are_named():
    x, window = gs.ones(32), gs.hann_window(8)
    spectra = gs.stft(x, 8, window=window, center=False, return_complex=True)
    for call, message in [
        (lambda: gs.stft(x, 8), "return_complex"),
        (lambda: gs.stft(x, 16, window=window, return_complex=True), "window has shape"),
        (lambda: gs.stft(x, 64, center=False, return_complex=True), "do not fill"),
        (lambda: gs.istft(spectra, 8, window=window, center=False), "uncovered"),
        (lambda: gs.istft(spectra, 16), "9 frequencies"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            call()
