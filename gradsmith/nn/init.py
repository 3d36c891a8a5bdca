"""Fill tensors with initial values, in place and outside the graph."""

from __future__ import annotations

import math
from typing import Any, TypeVar

import numpy as np

from gradsmith import _core as gs
from runtime.generator import Generator
from runtime.tensor import Tensor

__all__ = [
    "calculate_gain",
    "constant_",
    "dirac_",
    "eye_",
    "kaiming_normal_",
    "kaiming_uniform_",
    "normal_",
    "ones_",
    "orthogonal_",
    "sparse_",
    "trunc_normal_",
    "uniform_",
    "xavier_normal_",
    "xavier_uniform_",
    "zeros_",
]

T = TypeVar("T", bound=Tensor)

_CONVOLUTIONS = [f"conv{kind}{n}d" for kind in ("", "_transpose") for n in (1, 2, 3)]
_GAINS = dict.fromkeys(["linear", "sigmoid", *_CONVOLUTIONS], 1.0)
_GAINS |= {"tanh": 5 / 3, "relu": math.sqrt(2), "selu": 3 / 4}


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor on weights that keeps a signal's variance through `nonlinearity`."""
    if nonlinearity == "leaky_relu":
        return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    if nonlinearity not in _GAINS:
        raise ValueError(f"Unsupported nonlinearity {nonlinearity}")
    return _GAINS[nonlinearity]


def _calculate_fan_in_and_fan_out(tensor: Tensor) -> tuple[int, int]:
    # Private in PyTorch too, but custom layers commonly call it by this name.
    if tensor.dim() < 2:
        raise ValueError("fan in and fan out need a tensor of at least 2 dimensions")
    outputs, inputs, *window = tensor.shape
    return inputs * math.prod(window), outputs * math.prod(window)


def _fill(tensor: T, values: np.ndarray) -> T:
    with gs.no_grad():
        tensor.copy_(gs.tensor(values))
    return tensor


def uniform_(tensor: T, a: float = 0.0, b: float = 1.0, generator: Generator | None = None) -> T:
    with gs.no_grad():
        tensor.uniform_(a, b, generator=generator)
    return tensor


def normal_(
    tensor: T, mean: float = 0.0, std: float = 1.0, generator: Generator | None = None
) -> T:
    with gs.no_grad():
        tensor.normal_(mean, std, generator=generator)
    return tensor


def trunc_normal_(
    tensor: T,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    generator: Generator | None = None,
) -> T:
    """A normal distribution conditioned on [a, b]. The bounds are values, not multiples of std."""
    from scipy.special import log_ndtr, ndtri_exp

    if not (a < b and std > 0):
        raise ValueError(f"trunc_normal_ needs a < b and std > 0, got {a=}, {b=}, {std=}")
    # Invert the distribution function, in logarithms and in the lower tail, where it is precise.
    sign = -1 if a + b > 2 * mean else 1
    low, high = sorted(log_ndtr(sign * (bound - mean) / std) for bound in (a, b))
    u = gs.rand(tuple(tensor.shape), dtype=gs.float64, generator=generator).numpy()
    z = ndtri_exp(high + np.log1p(u * np.expm1(low - high)))
    return _fill(tensor, np.asarray(np.clip(mean + sign * std * z, a, b)))


def constant_(tensor: T, val: float) -> T:
    with gs.no_grad():
        tensor.fill_(val)
    return tensor


def ones_(tensor: T) -> T:
    return constant_(tensor, 1)


def zeros_(tensor: T) -> T:
    return constant_(tensor, 0)


def eye_(tensor: T) -> T:
    if tensor.dim() != 2:
        raise ValueError(f"eye_ needs a tensor of 2 dimensions, not {tensor.dim()}")
    return _fill(tensor, np.eye(tensor.shape[0], tensor.shape[1]))


def dirac_(tensor: T, groups: int = 1) -> T:
    """A convolution's weight that passes as many channels as it can through unchanged."""
    if tensor.dim() not in (3, 4, 5):
        raise ValueError(f"dirac_ needs a tensor of 3, 4 or 5 dimensions, not {tensor.dim()}")
    outputs, inputs, *window = tensor.shape
    if outputs % groups:
        raise ValueError(f"the {outputs} output channels must be divisible by {groups=}")
    values = np.zeros(tensor.shape)
    centre: Any = (..., *(size // 2 for size in window))
    values[centre] = np.tile(np.eye(outputs // groups, inputs), (groups, 1))
    return _fill(tensor, values)


def _uniform_with_std(tensor: T, std: float, generator: Generator | None) -> T:
    return uniform_(tensor, -math.sqrt(3) * std, math.sqrt(3) * std, generator)


def _xavier_std(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / max(sum(_calculate_fan_in_and_fan_out(tensor)), 1))


def xavier_uniform_(tensor: T, gain: float = 1.0, generator: Generator | None = None) -> T:
    """Uniform, with variance gain² · 2 / (fan in + fan out)."""
    return _uniform_with_std(tensor, _xavier_std(tensor, gain), generator)


def xavier_normal_(tensor: T, gain: float = 1.0, generator: Generator | None = None) -> T:
    """Normal, with variance gain² · 2 / (fan in + fan out)."""
    return normal_(tensor, 0.0, _xavier_std(tensor, gain), generator)


def _kaiming_std(tensor: Tensor, a: float, mode: str, nonlinearity: str) -> float:
    fans = dict(zip(("fan_in", "fan_out"), _calculate_fan_in_and_fan_out(tensor), strict=True))
    if mode.lower() not in fans:
        raise ValueError(f"mode must be 'fan_in' or 'fan_out', not {mode!r}")
    return calculate_gain(nonlinearity, a) / math.sqrt(max(fans[mode.lower()], 1))


def kaiming_uniform_(
    tensor: T,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> T:
    """Uniform, with variance gain² / fan."""
    return _uniform_with_std(tensor, _kaiming_std(tensor, a, mode, nonlinearity), generator)


def kaiming_normal_(
    tensor: T,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> T:
    """Normal, with variance gain² / fan."""
    return normal_(tensor, 0.0, _kaiming_std(tensor, a, mode, nonlinearity), generator)


def orthogonal_(tensor: T, gain: float = 1, generator: Generator | None = None) -> T:
    """A random matrix with orthonormal rows or columns. Trailing axes are flattened."""
    if tensor.dim() < 2:
        raise ValueError("orthogonal_ needs a tensor of at least 2 dimensions")
    rows, columns = tensor.shape[0], math.prod(tensor.shape[1:])
    tall = gs.randn(max(rows, columns), min(rows, columns), dtype=gs.float64, generator=generator)
    q, r = np.linalg.qr(tall.numpy())
    # A positive diagonal in r makes q uniform over the orthogonal group (Mezzadri, 2007).
    q *= gain * np.sign(np.diagonal(r))
    return _fill(tensor, (q.T if rows < columns else q).reshape(tensor.shape))


def sparse_(tensor: T, sparsity: float, std: float = 0.01, generator: Generator | None = None) -> T:
    """Normal, with the fraction `sparsity` of each column set to zero."""
    if tensor.dim() != 2:
        raise ValueError(f"sparse_ needs a tensor of 2 dimensions, not {tensor.dim()}")
    rows, columns = tensor.shape
    values = std * gs.randn(rows, columns, dtype=gs.float64, generator=generator).numpy()
    for column in values.T:
        column[gs.randperm(rows, generator=generator).numpy()[: math.ceil(sparsity * rows)]] = 0
    return _fill(tensor, values)
