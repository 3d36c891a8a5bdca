"""Normalisation layers. Each is the same operator, over other axes."""

import math

import numpy as np

from gradsmith.nn.functional._arguments import Ints, per_channel
from runtime.dispatch import layouts
from runtime.graph.recording import switched
from runtime.operators.registry import ops
from runtime.tensor import Tensor


def layer_norm(
    input: Tensor,
    normalized_shape: Ints,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Standardise over the last axes, whose shape is `normalized_shape`."""
    dims = _trailing_dims("layer_norm", input, normalized_shape, weight, bias)
    return ops._standardize(input, weight, bias, dims, eps, True)[0]


def rms_norm(
    input: Tensor,
    normalized_shape: Ints,
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Tensor:
    """Divide by the root mean square over the last axes. `eps` defaults to the dtype's epsilon."""
    dims = _trailing_dims("rms_norm", input, normalized_shape, weight, None)
    if eps is None:
        eps = float(np.finfo(np.float64 if input.real.element_size() == 8 else np.float32).eps)
    if input.is_complex():
        unit = input * ops.rsqrt(input.square().mean(dims, True) + eps)
        return unit if weight is None else unit * weight
    return ops._standardize(input, weight, None, dims, eps, False)[0]


def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Standardise each sample's groups of channels."""
    weight, bias = _channel_parameters("group_norm", input, weight=weight, bias=bias)
    batch, channels, *size = input.shape
    if num_groups < 1 or channels % num_groups:
        raise RuntimeError(f"group_norm: {channels} channels cannot form {num_groups} groups")
    split = (num_groups, channels // num_groups)
    weight, bias = (None if t is None else t.reshape(*split, 1) for t in (weight, bias))
    grouped = input.reshape(batch, *split, math.prod(size))
    return ops._standardize(grouped, weight, bias, (2, 3), eps, True)[0].reshape(input.shape)


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Standardise each channel.

    In training it uses the batch's statistics, and moves the running ones towards them in place.
    """
    if input.shape == (0,):  # An empty batch that never got a channel axis, as from `tensor([])`.
        return input.clone()
    dims = (0, *range(2, input.ndim)) if training else None
    return _channel_norm(
        "batch_norm", input, running_mean, running_var, weight, bias, dims, momentum, eps
    )


def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Standardise each channel of each sample, and update the running statistics if given."""
    dims = tuple(range(2, input.ndim)) if use_input_stats else None
    return _channel_norm(
        "instance_norm", input, running_mean, running_var, weight, bias, dims, momentum, eps
    )


def local_response_norm(
    input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Tensor:
    """Divide by `(k + alpha * m) ** beta`, with m the mean square of `size` adjacent channels."""
    if input.ndim < 3:
        raise ValueError(f"local_response_norm: expected at least 3 dimensions, got {input.ndim}")
    squares = ops._constant_pad(input.square().transpose(1, -1), (size // 2, (size - 1) // 2), 0)
    means = ops._avg_pool(squares, (size,), (1,), (0,), False, True, None).transpose(1, -1)
    return input / (k + alpha * means) ** beta


def normalize(
    input: Tensor, p: float = 2.0, dim: Ints = 1, eps: float = 1e-12, out: Tensor | None = None
) -> Tensor:
    """Divide by the p-norm along `dim`, or by `eps` if that is larger."""
    norm = input.norm(p, dim, keepdim=True).clamp_min(eps)
    return input / norm if out is None else ops.div(input, norm, out=out)


def _trailing_dims(
    name: str,
    input: Tensor,
    normalized_shape: Ints,
    weight: Tensor | None,
    bias: Tensor | None,
) -> tuple[int, ...]:
    shape = (normalized_shape,) if isinstance(normalized_shape, int) else tuple(normalized_shape)
    if not shape or input.shape[-len(shape) :] != shape:
        raise RuntimeError(
            f"{name}: normalized_shape {shape} must be the end of the input's shape, "
            f"{tuple(input.shape)}"
        )
    for label, parameter in (("weight", weight), ("bias", bias)):
        if parameter is not None and parameter.shape != shape:
            raise RuntimeError(
                f"{name}: expected a {label} of shape {shape}, got {tuple(parameter.shape)}"
            )
    return tuple(range(input.ndim - len(shape), input.ndim))


def _channel_parameters(name: str, input: Tensor, **tensors: Tensor | None) -> list[Tensor | None]:
    if input.ndim < 2:
        raise RuntimeError(
            f"{name}: expected (batch, channels, ...), got shape {tuple(input.shape)}"
        )
    return [
        None if t is None else per_channel(t, input, f"{name}: {label}")
        for label, t in tensors.items()
    ]


def _channel_norm(
    name: str,
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    dims: tuple[int, ...] | None,
    momentum: float,
    eps: float,
) -> Tensor:
    """Standardise with the input's statistics over `dims`, or if that is None the running ones."""
    mean, variance, weight, bias = _channel_parameters(
        name, input, running_mean=running_mean, running_var=running_var, weight=weight, bias=bias
    )
    if eps < 0:
        raise ValueError(f"{name}: eps must not be negative, got {eps}")
    if dims is None:
        if mean is None or variance is None:
            raise RuntimeError(f"{name}: evaluation needs running_mean and running_var")
        scale = (variance + eps).rsqrt()
        result = (input - mean) * (scale if weight is None else scale * weight)
        return layouts.lay_out("channels", result if bias is None else result + bias, input)
    count = math.prod(input.shape[dim] for dim in dims)
    if count == 1:
        raise ValueError(
            f"{name}: expected more than 1 value per channel when training, "
            f"got shape {tuple(input.shape)}"
        )
    result, mean, variance = ops._standardize(input, weight, bias, dims, eps, True)
    if input.numel():
        _blend(running_mean, mean, momentum, momentum)
        _blend(running_var, variance, momentum, momentum * count / (count - 1))
    return layouts.lay_out("channels", result, input)


def _blend(running: Tensor | None, statistic: Tensor, momentum: float, share: float) -> None:
    if running is not None:
        with switched(enabled=False):
            running.copy_(
                running * (1 - momentum) + statistic.mean(0).reshape(running.shape) * share
            )
