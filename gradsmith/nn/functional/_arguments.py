"""Checks and conversions of arguments that many functions share."""

import operator
from collections.abc import Sequence
from typing import Any, SupportsIndex

from runtime.tensor import Tensor

Ints = int | Sequence[int]


def per_axis(value: Any, rank: int, name: str) -> tuple[int, ...]:
    """One integer for each of `rank` axes, from one for all or a sequence."""
    if isinstance(value, int):
        return (value,) * rank
    items = [value] if isinstance(value, SupportsIndex) and not getattr(value, "ndim", 0) else value
    try:
        values = tuple(map(operator.index, items))
    except TypeError:
        raise TypeError(f"{name} must be an int or a sequence of ints, got {value!r}") from None
    if len(values) not in (1, rank):
        raise RuntimeError(f"{name} must be one int or {rank} ints, got {value!r}")
    return values * (rank // len(values))


def is_batched(input: Tensor, rank: int, name: str) -> bool:
    """Whether a batch axis stands before the channels and the `rank` spatial axes."""
    if input.ndim not in (rank + 1, rank + 2):
        raise RuntimeError(
            f"{name}: expected a {rank + 1}D (unbatched) or {rank + 2}D (batched) input, "
            f"got shape {tuple(input.shape)}"
        )
    return input.ndim == rank + 2


def per_channel(values: Tensor, input: Tensor, name: str) -> Tensor:
    """`values` shaped to broadcast along the second axis of `input`."""
    channels = input.shape[1]
    if values.numel() != channels:
        raise RuntimeError(
            f"{name} should contain {channels} elements, one for each channel, not {values.numel()}"
        )
    return values.reshape(channels, *(1,) * (input.ndim - 2))


def require_floating(input: Tensor, name: str) -> None:
    if not input.is_floating_point():
        raise RuntimeError(f"{name}: expected a floating-point tensor, got {input.dtype}")
