"""Discrete Fourier transforms, under the names of `torch.fft`. They load SciPy on first use."""

from typing import TYPE_CHECKING, Any

import generated
from runtime import dtypes
from runtime.methods import creation
from runtime.operators.registry import ops
from runtime.tensor import Tensor

if TYPE_CHECKING:
    from generated import fft_fft as fft
    from generated import fft_fft2 as fft2
    from generated import fft_fftn as fftn
    from generated import fft_fftshift as fftshift
    from generated import fft_hfft as hfft
    from generated import fft_hfft2 as hfft2
    from generated import fft_hfftn as hfftn
    from generated import fft_ifft as ifft
    from generated import fft_ifft2 as ifft2
    from generated import fft_ifftn as ifftn
    from generated import fft_ifftshift as ifftshift
    from generated import fft_ihfft as ihfft
    from generated import fft_ihfft2 as ihfft2
    from generated import fft_ihfftn as ihfftn
    from generated import fft_irfft as irfft
    from generated import fft_irfft2 as irfft2
    from generated import fft_irfftn as irfftn
    from generated import fft_rfft as rfft
    from generated import fft_rfft2 as rfft2
    from generated import fft_rfftn as rfftn

__all__ = [
    "fft",
    "fft2",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "hfft2",
    "hfftn",
    "ifft",
    "ifft2",
    "ifftn",
    "ifftshift",
    "ihfft",
    "ihfft2",
    "ihfftn",
    "irfft",
    "irfft2",
    "irfftn",
    "rfft",
    "rfft2",
    "rfftfreq",
    "rfftn",
]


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


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    function = globals()[name] = getattr(generated, f"fft_{name}")
    return function


def __dir__() -> list[str]:
    return list(__all__)
