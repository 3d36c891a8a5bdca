"""Distances between embeddings, and the margin losses that compare them."""

from collections.abc import Callable

import numpy as np

from gradsmith.nn.functional._reduction import chosen, reduced
from runtime.operators.registry import ops
from runtime.tensor import Tensor


def pairwise_distance(
    x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Tensor:
    """The p-norm of `x1 - x2 + eps` along the last axis."""
    return (x1 - x2 + eps).norm(p, -1, keepdim=keepdim)


def pdist(input: Tensor, p: float = 2.0) -> Tensor:
    """The p-norm distance of each row of a matrix from each later row."""
    if input.ndim != 2 or p < 0:
        raise RuntimeError(f"pdist: expected a matrix and p >= 0, got {input.ndim}D and p={p}")
    first, second = np.triu_indices(len(input), 1)
    return (ops.embedding(input, first) - ops.embedding(input, second)).norm(p, -1)


def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosine of the angle between vectors along `dim`. A norm under `eps` counts as `eps`."""
    if eps < 0:
        raise RuntimeError(f"cosine_similarity: eps must not be negative, got {eps}")
    a, b = (
        x / x.norm(2, dim, keepdim=True).clamp_min(eps) for x in ops.broadcast_tensors([x1, x2])
    )
    return (a * b).sum(dim)


def margin_ranking_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0.0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """By how much `input1` fails to lead by `margin` where `target` is 1, or to trail where -1."""
    if not input1.ndim == input2.ndim == target.ndim:
        raise RuntimeError(
            "margin_ranking_loss: inputs and target must have equally many dimensions"
        )
    losses = (margin - target * (input1 - input2)).clamp_min(0)
    return reduced(losses, chosen(reduction, size_average, reduce))


def hinge_embedding_loss(
    input: Tensor,
    target: Tensor,
    margin: float = 1.0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The distance `input` where `target` is 1, and its shortfall from `margin` where -1."""
    apart = ops.where(target != 1, (margin - input).clamp_min(0), 0.0)
    losses = apart + ops.where(target != -1, input, 0.0)
    return reduced(losses, chosen(reduction, size_average, reduce))


def cosine_embedding_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0.0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """1 - cosine where `target` is 1, and the cosine's excess over `margin` where -1."""
    if target.ndim > 1 or not input1.ndim == input2.ndim == target.ndim + 1:
        raise RuntimeError(
            "cosine_embedding_loss: expected inputs ([batch,] size), target ([batch])"
        )
    lengths = [x.square().sum(-1) + 1e-12 for x in (input1, input2)]
    cosine = (input1 * input2).sum(-1) / (lengths[0] * lengths[1]).sqrt()
    apart = ops.where(target == -1, (cosine - margin).clamp_min(0), 0.0)
    losses = apart + ops.where(target == 1, 1 - cosine, 0.0)
    return reduced(losses, chosen(reduction, size_average, reduce))


def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2.0,
    eps: float = 1e-6,
    swap: bool = False,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """By how much `positive` fails to be nearer to `anchor` than `negative` is, by `margin`."""
    return triplet_margin_with_distance_loss(
        anchor,
        positive,
        negative,
        distance_function=lambda a, b: pairwise_distance(a, b, p, eps),
        margin=margin,
        swap=swap,
        reduction=chosen(reduction, size_average, reduce),
    )


def triplet_margin_with_distance_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    *,
    distance_function: Callable[[Tensor, Tensor], Tensor] | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
) -> Tensor:
    """`triplet_margin_loss` for any distance. With `swap`, `positive` may serve as the anchor."""
    if margin <= 0:
        raise ValueError(f"triplet loss: margin must be positive, got {margin}")
    if not anchor.ndim == positive.ndim == negative.ndim:
        raise RuntimeError("triplet loss: the three inputs must have equally many dimensions")
    distance = distance_function or pairwise_distance
    apart = distance(anchor, negative)
    if swap:
        apart = apart.minimum(distance(positive, negative))
    losses = (margin + distance(anchor, positive) - apart).clamp_min(0)
    return reduced(losses, chosen(reduction, None, None))
