"""Losses for real-valued targets."""

import math
import warnings

from gradsmith.nn.functional._reduction import chosen, reduced
from runtime.operators.registry import ops
from runtime.tensor import Tensor


def mse_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """The squared error."""
    losses = _error("mse_loss", input, target).square()
    return _weighted(losses, weight, chosen(reduction, size_average, reduce))


def l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """The absolute error."""
    losses = _error("l1_loss", input, target).abs()
    return _weighted(losses, weight, chosen(reduction, size_average, reduce))


def huber_loss(
    input: Tensor,
    target: Tensor,
    reduction: str = "mean",
    delta: float = 1.0,
    weight: Tensor | None = None,
) -> Tensor:
    """Half the squared error up to an error of `delta`, and from there on a straight line."""
    if delta <= 0:
        raise RuntimeError(f"huber_loss: delta must be positive, got {delta}")
    losses = ops._huber(_error("huber_loss", input, target), delta)
    return reduced(_times(losses, weight), chosen(reduction, None, None))


def smooth_l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    beta: float = 1.0,
) -> Tensor:
    """`huber_loss` with `delta=beta`, over `beta`: the absolute error with a rounded tip."""
    if beta < 0:
        raise RuntimeError(f"smooth_l1_loss: beta must not be negative, got {beta}")
    error = _error("smooth_l1_loss", input, target)
    losses = ops._huber(error, beta) / beta if beta else error.abs()
    return reduced(losses, chosen(reduction, size_average, reduce))


def poisson_nll_loss(
    input: Tensor,
    target: Tensor,
    log_input: bool = True,
    full: bool = False,
    size_average: bool | None = None,
    eps: float = 1e-8,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Minus the log-likelihood of the counts `target`, given the rate or its logarithm.

    `full` adds Stirling's approximation of log(target!), for counts above 1.
    """
    losses = input.exp() - target * input if log_input else input - target * (input + eps).log()
    if full:
        few = target <= 1
        count = target.masked_fill(few, 1)
        stirling = count * count.log() - count + 0.5 * (2 * math.pi * count).log()
        losses = losses + stirling.masked_fill(few, 0)
    return reduced(losses, chosen(reduction, size_average, reduce))


def gaussian_nll_loss(
    input: Tensor,
    target: Tensor,
    var: Tensor | float,
    full: bool = False,
    eps: float = 1e-6,
    reduction: str = "mean",
) -> Tensor:
    """Minus the log-likelihood of `target` under a normal with mean `input` and variance `var`.

    A variance under `eps` counts as `eps`, and gets the gradient that `eps` would.
    """
    variance = var if isinstance(var, Tensor) else input.new_full((1,) * input.ndim, var)
    if variance.shape == input.shape[:-1] and input.ndim:
        variance = variance.unsqueeze(-1)
    if variance.ndim != input.ndim or any(
        v not in (1, n) for v, n in zip(variance.shape, input.shape, strict=True)
    ):
        raise ValueError(
            f"gaussian_nll_loss: var of shape {tuple(variance.shape)} does not fit an input of "
            f"shape {tuple(input.shape)}"
        )
    variance = ops._floored_variance(variance, eps)
    losses = 0.5 * (variance.log() + (input - target).square() / variance)
    if full:
        losses = losses + 0.5 * math.log(2 * math.pi)
    return reduced(losses, chosen(reduction, None, None))


def _error(name: str, input: Tensor, target: Tensor) -> Tensor:
    if input.shape != target.shape:
        warnings.warn(
            f"{name}: the target's shape {tuple(target.shape)} differs from the input's, "
            f"{tuple(input.shape)}. They are broadcast, which is rarely what was meant",
            stacklevel=3,
        )
    return input - target


def _times(losses: Tensor, weight: Tensor | None) -> Tensor:
    if weight is not None and weight.shape != losses.shape:
        raise ValueError(
            f"expected a weight of shape {tuple(losses.shape)}, got {tuple(weight.shape)}"
        )
    return losses if weight is None else losses * weight


def _weighted(losses: Tensor, weight: Tensor | None, reduction: str) -> Tensor:
    losses = _times(losses, weight)
    if weight is not None and reduction == "mean":
        return losses.sum() / weight.sum()
    return reduced(losses, reduction)
