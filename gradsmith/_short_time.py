"""The short-time Fourier transform, its inverse, and windows for them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from gradsmith import _core as gs
from gradsmith import fft
from gradsmith._checks import checked
from gradsmith.nn.functional import pad
from runtime.operators.registry import ops
from runtime.tensor import Tensor


def _window(
    symmetric: Callable[[int], np.ndarray], length: int, periodic: bool, options: dict[str, Any]
) -> Tensor:
    """A periodic window is the symmetric one that is longer by 1, without its end."""
    dtype = options.pop("dtype", None) or gs.get_default_dtype()
    if length < 0 or not dtype.is_floating_point:
        raise RuntimeError(
            f"a window needs a length of 0 or more and a floating dtype, not {length} and {dtype}"
        )
    values = symmetric(length + (periodic and length > 1))[:length]
    return gs.tensor(values, dtype=dtype, **options)


def hann_window(window_length: int, periodic: bool = True, **options: Any) -> Tensor:
    """A raised cosine. Each window also takes `dtype`, `device` and `requires_grad`."""
    return _window(np.hanning, window_length, periodic, options)


def hamming_window(
    window_length: int,
    periodic: bool = True,
    alpha: float = 0.54,
    beta: float = 0.46,
    **options: Any,
) -> Tensor:
    """`alpha - beta * cos`, over one period of the cosine."""

    def symmetric(length: int) -> np.ndarray:
        return alpha + beta * (2 * np.hanning(length) - 1) if length > 1 else np.ones(length)

    return _window(symmetric, window_length, periodic, options)


def blackman_window(window_length: int, periodic: bool = True, **options: Any) -> Tensor:
    """A sum of two cosines, with lower side lobes than Hann's."""
    return _window(np.blackman, window_length, periodic, options)


def bartlett_window(window_length: int, periodic: bool = True, **options: Any) -> Tensor:
    """A triangle."""
    return _window(np.bartlett, window_length, periodic, options)


def kaiser_window(
    window_length: int, periodic: bool = True, beta: float = 12.0, **options: Any
) -> Tensor:
    """A window whose side lobes fall as `beta` grows."""
    return _window(lambda length: np.kaiser(length, beta), window_length, periodic, options)


def _framing(
    name: str, like: Tensor, n_fft: int, hop: int | None, length: int | None, window: Tensor | None
) -> tuple[int, int, Tensor]:
    """The hop, the window's own length, and the window in the middle of a frame."""
    hop, length = n_fft // 4 if hop is None else hop, n_fft if length is None else length
    if hop < 1 or not 0 < length <= n_fft:
        raise RuntimeError(
            f"{name}: expected hop_length > 0 and 0 < win_length <= n_fft, "
            f"and got hop_length={hop}, win_length={length}, n_fft={n_fft}"
        )
    if window is None:
        window = gs.ones(length, dtype=like.real.dtype)
    if window.shape != (length,):
        raise RuntimeError(f"{name}: the window has shape {tuple(window.shape)}, not ({length},)")
    before = (n_fft - length) // 2
    return hop, length, pad(window, (before, n_fft - length - before))


def stft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
    align_to_window: bool | None = None,
) -> Tensor:
    """The spectra of overlapping frames of the last axis, with shape `(..., frequencies, frames)`."""
    if not input.ndim or not (input.is_floating_point() or input.is_complex()):
        raise RuntimeError("stft: the input must be floating or complex, and have an axis")
    hop, length, window = _framing("stft", input, n_fft, hop_length, win_length, window)
    is_complex = input.is_complex() or window.is_complex()
    if return_complex is None and not is_complex:
        raise RuntimeError("stft: a real input needs return_complex=True, or False for pairs")
    if onesided and is_complex:
        raise RuntimeError("stft: the spectrum of a complex input or window cannot be onesided")
    if center and align_to_window is not None:
        raise RuntimeError("stft: align_to_window needs center=False")
    if center:
        input = pad(input, (n_fft // 2, n_fft // 2), pad_mode)
    elif align_to_window:
        input = pad(input, ((n_fft - length) // 2, (n_fft - length + 1) // 2))
    if input.shape[-1] < n_fft:
        raise RuntimeError(f"stft: {input.shape[-1]} samples do not fill a frame of {n_fft}")
    transform = fft.fft if is_complex or onesided is False else fft.rfft
    frames = input.unfold(-1, n_fft, hop) * window
    spectra = transform(frames, norm="ortho" if normalized else "backward").mT
    return gs.view_as_real(spectra) if return_complex is False else spectra


def istft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: int | None = None,
    return_complex: bool = False,
) -> Tensor:
    """The signal whose `stft` is nearest to these spectra. `length` crops it or pads it with 0."""
    if input.ndim < 2 or not input.is_complex() or not input.shape[-1]:
        raise RuntimeError("istft: expected complex spectra of shape (..., frequencies, frames)")
    hop, _, window = _framing("istft", input, n_fft, hop_length, win_length, window)
    *batch, frequencies, count = input.shape
    onesided = frequencies != n_fft if onesided is None else onesided
    if frequencies != (expected := n_fft // 2 + 1 if onesided else n_fft):
        raise RuntimeError(f"istft: expected {expected} frequencies, and got {frequencies}")
    if onesided and return_complex:
        raise RuntimeError("istft: a onesided spectrum gives no complex signal")
    if window.is_complex() and not return_complex:
        raise RuntimeError("istft: a complex window needs return_complex=True")
    if length is not None and length < 0:
        raise RuntimeError(f"istft: length cannot be {length}")
    norm = "ortho" if normalized else "backward"
    if return_complex:
        frames = fft.ifft(input.mT, norm=norm)
    else:
        frames = fft.irfft(input.mT[..., : n_fft // 2 + 1], n_fft, norm=norm)
    total, start = n_fft + hop * (count - 1), n_fft // 2 if center else 0
    kept = slice(start, total - start if length is None else start + length)
    signal = ops._fold_windows(frames * window.conj(), (*batch, total), len(batch), n_fft, hop)
    energy = (window * window.conj()).real.expand(count, n_fft)
    cover = ops._fold_windows(energy, (total,), 0, n_fft, hop)[kept]
    message = "istft: the windows leave samples uncovered. Use center=True or a shorter hop_length"
    signal = signal[..., kept] / checked(cover, cover >= 1e-11, message, RuntimeError)
    return signal if length is None else pad(signal, (0, length - signal.shape[-1]))
