"""Fourier transforms against NumPy's, and their gradients against the definition of an adjoint."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gradsmith as gs

KINDS = ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"]


def draw(name, shape, seed=0):
    real, imag = np.random.default_rng(seed).normal(size=(2, *shape))
    return real if name.startswith(("rfft", "ihfft")) else real + 1j * imag


def check(name, shape, *options):
    reference, signal, probe = getattr(np.fft, name), draw(name, shape), draw(name, shape, 1)
    x = gs.tensor(signal, requires_grad=True)
    result = getattr(gs.fft, name)(x, *options)
    assert_allclose(result.detach().numpy(), reference(signal, *options), atol=1e-12, strict=True)
    seed = draw("fft" if result.is_complex() else "rfft", result.shape, 2)
    result.backward(gs.tensor(seed))
    expected = np.vdot(seed, reference(probe, *options)).real
    assert_allclose(np.vdot(x.grad.numpy(), probe).real, expected, atol=1e-11)


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize("norm", [None, "forward", "ortho"])
def test_one_dimension_at_every_length(name, norm):
    for n in (None, 1, 2, 5, 8, 11):
        check(name, (6, 2), n, 0, norm)


@pytest.mark.parametrize("name", ["fftn", "ifftn", "rfftn", "irfftn", "fft2", "irfft2"])
@pytest.mark.parametrize("sizes", [None, (3, 7), (6, 2)])
def test_several_dimensions_in_any_order(name, sizes):
    check(name, (4, 2, 5), sizes, (2, 0))


@pytest.mark.parametrize("name", KINDS)
def test_single_precision_and_integers_give_single_precision(name):
    for x in (gs.ones(4), gs.arange(4)):
        assert getattr(gs.fft, name)(x).real.dtype == gs.float32


@pytest.mark.parametrize("n", [1, 4, 5])
def test_frequencies_and_shifts_agree_with_numpy(n):
    for name in ("fftfreq", "rfftfreq"):
        assert_allclose(
            getattr(gs.fft, name)(n, 0.25).numpy(), getattr(np.fft, name)(n, 0.25), 1e-6
        )
    for name in ("fftshift", "ifftshift"):
        assert getattr(gs.fft, name)(gs.arange(n)).tolist() == list(getattr(np.fft, name)(range(n)))


@pytest.mark.parametrize(
    "call, reason",
    [
        (lambda x: gs.fft.fft(x, 0), "at least one point"),
        (lambda x: gs.fft.fft(x, dim=2), "out of bounds"),
        (lambda x: gs.fft.fft(x, norm="unit"), "norm"),
        (lambda x: gs.fft.fftn(x, dim=(0, -2)), "repeated"),
        (lambda x: gs.fft.fftn(x, (2,), (0, 1)), "same length"),
        (lambda x: gs.fft.rfft(x * 1j), "real"),
    ],
)
def test_bad_arguments_name_their_cause(call, reason):
    with pytest.raises(RuntimeError, match=reason):
        call(gs.ones(3, 3))
