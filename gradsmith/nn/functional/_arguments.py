"""Checks and conversions of arguments that many functions share."""

import functools
import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Any, Concatenate, ParamSpec, SupportsIndex, TypeVar

from runtime.tensor import Tensor

Ints = int | Sequence[int]

_P = ParamSpec("_P")
_R = TypeVar("_R")


def in_each_rank(function: Callable[Concatenate[int, _P], _R]) -> list[Callable[_P, _R]]:
    """From `_name(rank, ...)`, the functions `name1d(...)`, `name2d(...)` and `name3d(...)`."""

    def of_rank(rank: int, axes: str) -> Callable[_P, _R]:
        def ranked(*args: _P.args, **kwargs: _P.kwargs) -> _R:
            return function(rank, *args, **kwargs)

        ranked.__name__ = ranked.__qualname__ = f"{function.__name__[1:]}{rank}d"
        ranked.__module__ = function.__module__
        ranked.__doc__ = (function.__doc__ or "").format(rank=rank, axes=axes)
        vars(ranked)["__signature__"] = inspect.signature(functools.partial(function, rank))
        return ranked

    return [of_rank(1, "length"), of_rank(2, "height, width"), of_rank(3, "depth, height, width")]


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
