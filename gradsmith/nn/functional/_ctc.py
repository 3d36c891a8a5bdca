"""Connectionist temporal classification: the likelihood of a labelling over all its alignments."""

import math
from collections.abc import Sequence

import numpy as np

from gradsmith.nn.functional._reduction import chosen, reduced
from runtime.operators.registry import ops
from runtime.tensor import Tensor

# The logarithm of "impossible". With -inf, the slopes of logsumexp would be NaN.
_NEVER = -1e30


def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor | Sequence[int],
    target_lengths: Tensor | Sequence[int],
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """Minus the log-likelihood of `targets`, for `log_probs` of shape (time, [batch,] classes).

    The targets are padded rows, or all joined in one row. "mean" first divides each loss by its
    target's length. A target that cannot be aligned has an infinite loss and a NaN gradient, or
    with `zero_infinity` zero for both.
    """
    reduction = chosen(reduction, None, None)
    if log_probs.ndim not in (2, 3):
        raise RuntimeError(f"ctc_loss: expected 2D or 3D log_probs, got {log_probs.ndim}D")
    batched = log_probs.ndim == 3
    log_probs = log_probs if batched else log_probs.unsqueeze(1)
    durations, lengths = (
        ops.reshape(n if isinstance(n, Tensor) else np.array(n), (-1,))
        for n in (input_lengths, target_lengths)
    )
    states = ops._ctc_states(targets, durations, lengths, log_probs.shape, blank)
    likelihood = _log_likelihood(log_probs, states, durations, lengths)
    impossible = likelihood < _NEVER / 2
    if zero_infinity:
        losses = -likelihood.masked_fill(impossible, 0)
    else:
        losses = -likelihood * likelihood.new_ones(likelihood.shape).masked_fill(
            impossible, math.inf
        )
    if reduction == "mean":
        losses = losses / lengths.clamp_min(1)
    return reduced(losses if batched else losses.squeeze(0), reduction)


def _log_likelihood(
    log_probs: Tensor, states: Tensor, durations: Tensor, lengths: Tensor
) -> Tensor:
    """The forward algorithm over `states`: each target's labels, with a blank around each."""
    emissions = log_probs.gather(2, states.expand(len(log_probs), *states.shape)).clamp_min(_NEVER)
    # A path may skip a state only between two different labels.
    no_skip = states == ops._constant_pad(states, (2, -2), -1)
    alpha = ops._constant_pad(
        log_probs.new_zeros((len(states), 1)), (0, states.shape[1] - 1), _NEVER
    )
    for time, emission in enumerate(emissions.unbind(0)):
        stepped = ops._constant_pad(alpha, (1, -1), _NEVER)
        skipped = ops._constant_pad(alpha, (2, -2), _NEVER).masked_fill(no_skip, _NEVER)
        arrived = ops.stack([alpha, stepped, skipped]).logsumexp(0) + emission
        alpha = ops.where((durations > time).unsqueeze(1), arrived, alpha)
    # It ends on the last label or on the blank after it.
    ends = ops.stack([2 * lengths, 2 * lengths + 1], 1)
    return ops._constant_pad(alpha, (1, 0), _NEVER).gather(1, ends).logsumexp(1)
