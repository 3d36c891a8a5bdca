"""Discrete Fourier transforms, under the names of `torch.fft`. They load SciPy on first use."""

from typing import Any

import generated
from gradsmith._exports import publish
from runtime import dtypes
from runtime.methods import creation
from runtime.operators.registry import ops
from runtime.tensor import Tensor

fft = generated.fft_fft
fft2 = generated.fft_fft2
fftn = generated.fft_fftn
fftshift = generated.fft_fftshift
hfft = generated.fft_hfft
hfft2 = generated.fft_hfft2
hfftn = generated.fft_hfftn
ifft = generated.fft_ifft
ifft2 = generated.fft_ifft2
ifftn = generated.fft_ifftn
ifftshift = generated.fft_ifftshift
ihfft = generated.fft_ihfft
ihfft2 = generated.fft_ihfft2
ihfftn = generated.fft_ihfftn
irfft = generated.fft_irfft
irfft2 = generated.fft_irfft2
irfftn = generated.fft_irfftn
rfft = generated.fft_rfft
rfft2 = generated.fft_rfft2
rfftn = generated.fft_rfftn


def fftfreq(
    n: int, d: float = 1.0, *, dtype: Any = None, device: Any = None, requires_grad: bool = False
) -> Tensor:
    """The frequency of each element of the transform of `n` samples that are `d` apart."""
    return _frequencies(n, d, False, dtype, device, requires_grad)


def rfftfreq(
    n: int, d: float = 1.0, *, dtype: Any = None, device: Any = None, requires_grad: bool = False
) -> Tensor:
    """As `fftfreq`, for the non-negative frequencies that `rfft` gives."""
    return _frequencies(n, d, True, dtype, device, requires_grad)


def _frequencies(n: int, d: float, half: bool, dtype: Any, device: Any, wanted: bool) -> Tensor:
    values = ops._frequencies(n, d, dtypes.default_dtype() if dtype is None else dtype, half)
    return creation.as_tensor(values, device=device).requires_grad_(wanted)


publish(globals())
