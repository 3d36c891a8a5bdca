"""Parameters as tensors of one shape, and the two ways to state a probability."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from gradsmith import _core as gs
from runtime.graph.recording import mode
from runtime.operators.registry import ops
from runtime.tensor import Tensor

Value = Tensor | float

lazy_property = functools.cached_property


def as_floats(*values: Value) -> list[Tensor]:
    """Numbers and integer tensors take the dtype of the first floating tensor."""
    found = [v if isinstance(v, Tensor | int | float) else gs.as_tensor(v) for v in values]
    floating = (v.dtype for v in found if isinstance(v, Tensor) and v.is_floating_point())
    dtype = next(floating, None) or gs.get_default_dtype()
    if any(isinstance(v, Tensor) and v.is_complex() for v in found):
        raise TypeError("a distribution's parameters and values must be real, not complex")
    return [
        v if isinstance(v, Tensor) and v.is_floating_point() else gs.as_tensor(v, dtype=dtype)
        for v in found
    ]


def expanded(value: Tensor, shape: Sequence[int]) -> Tensor:
    return value if value.shape == tuple(shape) else value.expand(tuple(shape))


def broadcast_all(*values: Value) -> tuple[Tensor, ...]:
    """Numbers and tensors as floating tensors of one shape."""
    tensors = as_floats(*values)
    shape = gs.broadcast_shapes(*(tensor.shape for tensor in tensors))
    return tuple(expanded(tensor, shape) for tensor in tensors)


def the_one(**alternatives: Value | None) -> tuple[str, Value]:
    """The name and the value of the alternative that was given."""
    given = [(name, value) for name, value in alternatives.items() if value is not None]
    if len(given) != 1:
        raise ValueError(f"give exactly one of {', '.join(f'`{n}`' for n in alternatives)}")
    return given[0]


def sum_last(value: Tensor, count: int) -> Tensor:
    return value.sum(tuple(range(-count, 0))) if count else value


def is_surely_finite(value: Tensor) -> bool:
    """False too where the values are hidden. It spares eager code the masks for infinities."""
    return value._box is None and mode.interceptor is None and bool(np.isfinite(value._array).all())


def times(weight: Tensor, logarithm: Tensor) -> Tensor:
    """A product in which an outcome that has no weight may have an infinite logarithm."""
    if is_surely_finite(logarithm):
        return weight * logarithm
    return weight * logarithm.masked_fill((weight == 0) & logarithm.isinf(), 0)


def ratio_or(top: Tensor, bottom: Tensor, otherwise: float) -> Tensor:
    """A moment that exists only where its denominator is positive."""
    return (top / bottom.masked_fill(bottom <= 0, 1)).masked_fill(bottom <= 0, otherwise)


def off_zero(value: Tensor) -> Tensor:
    """A value that has underflowed becomes the least that has a finite logarithm."""
    return value.clamp(min=gs.finfo(value.dtype).tiny)


def off_one(value: Tensor) -> Tensor:
    return value.clamp(max=1 - gs.finfo(value.dtype).eps / 2)


def clamp_probs(probs: Tensor) -> Tensor:
    """Probabilities of exactly 0 and 1 become their nearest neighbours."""
    return off_one(off_zero(probs))


def probs_to_logits(probs: Tensor, is_binary: bool = False) -> Tensor:
    """Log-odds, or else log-probabilities. They stay finite where a sigmoid has saturated."""
    logarithm = off_zero(probs).log()
    return logarithm - (-off_one(probs)).log1p() if is_binary else logarithm


def logits_to_probs(logits: Tensor, is_binary: bool = False) -> Tensor:
    return logits.sigmoid() if is_binary else logits.softmax(-1)


def log_gamma_draw(concentration: Tensor, shape: Sequence[int]) -> Tensor:
    """The logarithms of standard gamma variates, as doubles that follow the concentration."""
    concentration = expanded(concentration.double(), shape)
    return ops._at_gamma_quantile(concentration, ops._log_gamma_noise(concentration))


def uniform_draw(like: Tensor, shape: Sequence[int]) -> Tensor:
    """Uniform variates that are neither 0 nor 1."""
    return gs.rand(shape, dtype=like.dtype).clamp(min=gs.finfo(like.dtype).eps / 4)
