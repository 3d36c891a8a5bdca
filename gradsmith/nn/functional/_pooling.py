"""Pooling in one, two and three dimensions."""

import math
from collections.abc import Sequence
from typing import Any

from gradsmith.nn.functional._arguments import Ints, in_each_rank, is_batched, per_axis
from runtime.operators.registry import ops
from runtime.tensor import Tensor

# An entry of None keeps that axis as it is.
OutputSize = int | Sequence[int | None]


def _adaptive_average(input: Tensor, size: tuple[int, ...]) -> Tensor:
    rank = len(size)
    old = tuple(input.shape[-rank:])
    if all(n == 1 for n in size):
        return input.mean(tuple(range(-rank, 0)), keepdim=True)
    if all(new and n % new == 0 for n, new in zip(old, size, strict=True)):
        kernel = tuple(n // new for n, new in zip(old, size, strict=True))
        return ops._avg_pool(input, kernel, kernel, (0,) * rank, False, True, None)
    for dim, (n, new) in enumerate(zip(old, size, strict=True), input.ndim - rank):
        if n != new:
            input = ops._resample(input, dim, n, new, "area", 0.0, False, False, False)
    return input


def _window(
    rank: int, name: str, input: Tensor, kernel_size: Ints, stride: Ints | None, padding: Ints
) -> tuple[tuple[int, ...], tuple[int, ...], tuple[int, ...]]:
    """The kernel's size, the stride and the padding, each for every axis."""
    is_batched(input, rank, f"{name}{rank}d")
    kernel = per_axis(kernel_size, rank, "kernel_size")
    is_default = stride is None or (isinstance(stride, Sequence) and not stride)
    stride = kernel if is_default else per_axis(stride, rank, "stride")
    return kernel, stride, per_axis(padding, rank, "padding")


def _max_pool(
    rank: int,
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The maxima of windows over ({axes}), and on request their flat indices."""
    window = _window(rank, "max_pool", input, kernel_size, stride, padding)
    dilation = per_axis(dilation, rank, "dilation")
    result, choice = ops._max_pool(input, *window, dilation, ceil_mode)
    if return_indices:
        return result, ops._chosen_indices(choice, input.shape[-rank:], *window, dilation)
    return result


def _avg_pool(
    rank: int,
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """The means of windows over ({axes})."""
    window = _window(rank, "avg_pool", input, kernel_size, stride, padding)
    return ops._avg_pool(input, *window, ceil_mode, count_include_pad, divisor_override)


def _adaptive_size(rank: int, name: str, input: Tensor, output_size: OutputSize) -> tuple[int, ...]:
    name = f"{name}{rank}d"
    is_batched(input, rank, name)
    old = input.shape[-rank:]
    if isinstance(output_size, Sequence) and len(output_size) == rank:
        output_size = [n if new is None else new for n, new in zip(old, output_size, strict=True)]
    size = per_axis(output_size, rank, "output_size")
    if min(size) < 0 or 0 in old:
        raise RuntimeError(f"{name}: cannot pool from size {tuple(old)} to size {size}")
    return size


def _adaptive_avg_pool(rank: int, input: Tensor, output_size: OutputSize) -> Tensor:
    """The means of `output_size` nearly equal windows over ({axes})."""
    return _adaptive_average(input, _adaptive_size(rank, "adaptive_avg_pool", input, output_size))


def _adaptive_max_pool(
    rank: int, input: Tensor, output_size: OutputSize, return_indices: bool = False
) -> Any:
    """The maxima of `output_size` nearly equal windows over ({axes})."""
    size = _adaptive_size(rank, "adaptive_max_pool", input, output_size)
    indices = ops._adaptive_max_indices(input, size)
    result = input.flatten(-rank).gather(-1, indices.flatten(-rank)).reshape(indices.shape)
    return (result, indices) if return_indices else result


def _lp_pool(
    rank: int,
    input: Tensor,
    norm_type: float,
    kernel_size: Ints,
    stride: Ints | None = None,
    ceil_mode: bool = False,
) -> Tensor:
    """The p-th root of the sum of p-th powers, for windows over ({axes})."""
    kernel, stride, padding = _window(rank, "lp_pool", input, kernel_size, stride, 0)
    if norm_type == 0:
        raise ValueError("lp_pool: norm_type must not be zero")
    if math.isinf(norm_type):
        sign = math.copysign(1, norm_type)
        return sign * _max_pool(rank, sign * input.abs(), kernel, stride, 0, 1, ceil_mode, False)
    sums = ops._avg_pool(
        input**norm_type, kernel, stride, padding, ceil_mode, True, None
    ) * math.prod(kernel)
    # The root has no slope at zero. Like a norm, it passes no gradient there.
    flat = sums == 0
    return ops.where(flat, 0.0, ops.where(flat, 1.0, sums) ** (1 / norm_type))


def _max_unpool(
    rank: int,
    input: Tensor,
    indices: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    """Put the maxima of `max_pool{rank}d` back at their indices, among zeros."""
    kernel, stride, padding = _window(rank, "max_unpool", input, kernel_size, stride, padding)
    if indices.shape != input.shape:
        raise RuntimeError(
            f"max_unpool: indices of shape {tuple(indices.shape)} do not match the input, "
            f"of shape {tuple(input.shape)}"
        )
    size = [
        (n - 1) * s + k - 2 * p
        for n, k, s, p in zip(input.shape[-rank:], kernel, stride, padding, strict=True)
    ]
    if output_size is not None:
        asked = list(output_size[-rank:])
        if len(output_size) not in (rank, input.ndim) or any(
            abs(a - n) >= s for a, n, s in zip(asked, size, stride, strict=True)
        ):
            raise ValueError(
                f"max_unpool: output_size {output_size} is not within a stride of {size}"
            )
        size = asked
    blank = input.new_zeros((*input.shape[:-rank], math.prod(size)))
    return blank.scatter(-1, indices.flatten(-rank), input.flatten(-rank)).unflatten(-1, size)


max_pool1d, max_pool2d, max_pool3d = in_each_rank(_max_pool)
avg_pool1d, avg_pool2d, avg_pool3d = in_each_rank(_avg_pool)
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = in_each_rank(_adaptive_max_pool)
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = in_each_rank(_adaptive_avg_pool)
lp_pool1d, lp_pool2d, lp_pool3d = in_each_rank(_lp_pool)
max_unpool1d, max_unpool2d, max_unpool3d = in_each_rank(_max_unpool)
