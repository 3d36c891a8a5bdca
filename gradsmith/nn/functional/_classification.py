"""Losses for class labels and probabilities."""

from gradsmith.nn.functional._reduction import chosen, reduced
from runtime.operators.registry import ops
from runtime.tensor import Tensor


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """The cross entropy of scores of shape ([batch,] classes, ...) with `target`.

    The target holds class labels, or probabilities in the shape of the scores. A label that is out
    of range and is not `ignore_index` is an error.
    """
    reduction = chosen(reduction, size_average, reduce)
    is_plain = weight is None and not label_smoothing
    if is_plain and input.ndim == 2 and target.ndim == 1:
        return ops._cross_entropy(input, target, ignore_index, reduction)[0]
    if not 0 <= label_smoothing <= 1:
        raise RuntimeError(f"label_smoothing must be between 0 and 1, got {label_smoothing}")
    if input.shape == target.shape:
        return _soft_cross_entropy(input, target, weight, ignore_index, reduction, label_smoothing)
    scores, labels = _as_rows(input, target)
    if is_plain:
        loss = ops._cross_entropy(scores, labels, ignore_index, reduction)[0]
        return loss.reshape(target.shape) if reduction == "none" else loss
    log_p = ops.log_softmax(scores, 1)
    losses = -ops._pick_labels(log_p, labels, ignore_index)
    shares = _label_weights(scores, labels, weight, ignore_index)
    losses = losses * shares
    if label_smoothing:
        uniform = -(log_p if weight is None else log_p * weight).mean(1)
        uniform = uniform.masked_fill(labels == ignore_index, 0)
        losses = (1 - label_smoothing) * losses + label_smoothing * uniform
    return _weighted(losses.reshape(target.shape), shares, reduction)


def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Minus the log-probability `input` of each label in `target`."""
    reduction = chosen(reduction, size_average, reduce)
    log_p, labels = _as_rows(input, target)
    losses = -ops._pick_labels(log_p, labels, ignore_index)
    shares = _label_weights(log_p, labels, weight, ignore_index)
    losses = losses if weight is None else losses * shares
    return _weighted(losses.reshape(target.shape), shares, reduction)


def binary_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The cross entropy of the probabilities `input` with those in `target`."""
    _require_same_shape("binary_cross_entropy", input, target)
    losses = _scaled(ops._binary_cross_entropy(input, target), weight)
    return reduced(losses, chosen(reduction, size_average, reduce))


def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """`binary_cross_entropy` of `sigmoid(input)`, accurate for logits of any size."""
    _require_same_shape("binary_cross_entropy_with_logits", input, target)
    if pos_weight is None:
        losses = ops._logistic_loss(input, target)
    else:
        positive = _scaled(target * ops.log_sigmoid(input), pos_weight)
        losses = (target - 1) * ops.log_sigmoid(-input) - positive
    return reduced(_scaled(losses, weight), chosen(reduction, size_average, reduce))


def kl_div(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Tensor:
    """The terms of the divergence of `target` from the log-probabilities `input`.

    Only `reduction="batchmean"` gives the Kullback-Leibler divergence of a sample on average.
    """
    losses = (
        target.exp() * (target - input) if log_target else target.xlogy(target) - target * input
    )
    if reduction == "batchmean" and size_average is None and reduce is None:
        return losses.sum() / (input.shape[0] if input.ndim else 1)
    return reduced(losses, chosen(reduction, size_average, reduce))


def soft_margin_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """log(1 + exp(-target * input)), for targets of 1 and -1."""
    return reduced(-ops.log_sigmoid(input * target), chosen(reduction, size_average, reduce))


def multilabel_soft_margin_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`binary_cross_entropy_with_logits`, averaged over the classes on the last axis."""
    losses = _scaled(ops._logistic_loss(input, target), weight).mean(-1)
    return reduced(losses, chosen(reduction, size_average, reduce))


def multi_margin_loss(
    input: Tensor,
    target: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The hinge loss of the label's score against each other class's, over the class count."""
    if p not in (1, 2) or input.ndim > 2:
        raise ValueError("multi_margin_loss: expected p of 1 or 2 and at most 2 dimensions")
    scores, labels = input if input.ndim == 2 else input.reshape(1, -1), target.reshape(-1)
    is_label = ops.one_hot(labels, scores.shape[1]) == 1
    own = ops._pick_labels(scores, labels, -1).unsqueeze(1)
    losses = (ops.relu(margin - own + scores) ** p).masked_fill(is_label, 0).mean(1)
    if weight is not None:
        losses = losses * _label_weights(scores, labels, weight, -1)
    return reduced(losses.reshape(target.shape), chosen(reduction, size_average, reduce))


def _as_rows(input: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """A matrix with the classes along its rows, and one label for each row."""
    shape = input.shape
    if len(shape) == 2 and target.shape == shape[:1]:
        return input, target
    if len(shape) == 1 and target.numel() == 1 and target.ndim <= 1:
        return input.unsqueeze(0), target.reshape(1)
    if len(shape) < 2 or target.shape != (shape[0], *shape[2:]):
        raise ValueError(
            f"labels of shape {tuple(target.shape)} do not match scores of shape {tuple(shape)}: "
            "expected (batch, ...) and (batch, classes, ...)"
        )
    return input.movedim(1, -1).flatten(0, -2), target.reshape(-1)


def _label_weights(
    scores: Tensor, labels: Tensor, weight: Tensor | None, ignore_index: int
) -> Tensor:
    """Each row's weight, which is zero if its label is ignored."""
    if weight is None:
        return labels != ignore_index
    _require_class_weights(weight, scores.shape[1])
    return ops._pick_labels(weight.expand(scores.shape), labels, ignore_index)


def _weighted(losses: Tensor, shares: Tensor, reduction: str) -> Tensor:
    if reduction != "mean":
        return reduced(losses, reduction)
    return losses.sum() / shares.sum()


def _soft_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None,
    ignore_index: int,
    reduction: str,
    label_smoothing: float,
) -> Tensor:
    if not target.is_floating_point() or ignore_index >= 0 or input.ndim == 0:
        raise RuntimeError(
            "cross_entropy: a target in the shape of the scores must hold floating-point "
            "probabilities over an axis of classes, and takes no ignore_index"
        )
    dim = min(1, input.ndim - 1)
    classes = input.shape[dim]
    if label_smoothing:
        target = target * (1 - label_smoothing) + label_smoothing / classes
    if weight is not None:
        _require_class_weights(weight, classes)
        target = target * weight.reshape(classes, *(1,) * (input.ndim - 1 - dim))
    return reduced(-(target * ops.log_softmax(input, dim)).sum(dim), reduction)


def _scaled(losses: Tensor, weight: Tensor | None) -> Tensor:
    return losses if weight is None else losses * weight.expand(losses.shape)


def _require_class_weights(weight: Tensor, classes: int) -> None:
    if weight.shape != (classes,):
        raise RuntimeError(
            f"expected one weight for each of {classes} classes, got shape {tuple(weight.shape)}"
        )


def _require_same_shape(name: str, input: Tensor, target: Tensor) -> None:
    if input.shape != target.shape:
        raise ValueError(
            f"{name}: the target's shape {tuple(target.shape)} must be the same as the input's, "
            f"{tuple(input.shape)}"
        )
