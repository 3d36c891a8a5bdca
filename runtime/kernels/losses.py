"""Losses, and the checks of their labels. Scores are matrices with one row for each label."""

from collections.abc import Callable

import numpy as np

from runtime.kernels import buffers, summation, threads

# Up to this many bytes, the forward pass keeps the slopes. Past it, as for a language model's
# vocabulary, they would be the largest array of the whole step, so backward computes them afresh.
KEPT_BYTES = 1 << 23
_BLOCK_BYTES = 1 << 19


def pick_labels(scores: np.ndarray, labels: np.ndarray, ignore_index: int) -> np.ndarray:
    """Each row's score at its label, and zero where the label is ignored."""
    columns, ignored = _columns(scores.shape, labels, ignore_index)
    picked = scores[np.arange(len(columns)), columns]
    if ignored is not None:
        picked[ignored] = 0
    return picked


def spread_labels(
    values: np.ndarray, labels: np.ndarray, classes: int, ignore_index: int
) -> np.ndarray:
    """The transpose of `pick_labels`."""
    result = buffers.zeros((len(labels), classes), values.dtype)
    (rows,) = np.nonzero(labels != ignore_index)
    result[rows, labels[rows]] = values[rows]
    return result


def one_hot(labels: np.ndarray, classes: int) -> np.ndarray:
    if labels.dtype.kind not in "iu":
        raise TypeError(f"expected integer labels, got {labels.dtype}")
    if classes == -1:
        if labels.size == 0:
            raise ValueError("cannot infer the number of classes from an empty tensor")
        classes = int(labels.max()) + 1
    wrong = labels[(labels < 0) | (labels >= classes)]
    if wrong.size:
        raise ValueError(f"label {wrong[0]} is out of bounds for {classes} classes")
    result = buffers.zeros((labels.size, classes), np.int64)
    result[np.arange(labels.size), labels.reshape(-1)] = 1
    return result.reshape(*labels.shape, classes)


@np.errstate(all="ignore")
def cross_entropy(
    scores: np.ndarray, labels: np.ndarray, ignore_index: int, reduction: str
) -> tuple[np.ndarray, np.ndarray]:
    """The loss, and for `cross_entropy_backward` each row's slopes or an empty array."""
    if scores.dtype.kind != "f":
        raise TypeError(f"expected floating-point scores, got {scores.dtype}")
    columns, ignored = _columns(scores.shape, labels, ignore_index)
    if scores.nbytes < buffers.SMALLEST:
        losses, slopes = _row_losses(scores, columns, None)
    else:
        keep, losses = scores.nbytes <= KEPT_BYTES, np.empty(len(scores), scores.dtype)
        slopes = buffers.empty(scores.shape if keep else (0,), scores.dtype)

        def block(rows: slice) -> None:
            out = slopes[rows] if keep else _pooled(scores[rows])
            losses[rows] = _row_losses(scores[rows], columns[rows], out)[0]

        _in_blocks(block, scores)
    count = len(losses)
    if ignored is not None:
        losses[ignored] = 0
        count -= int(np.count_nonzero(ignored))
    if reduction == "none":
        return losses, slopes
    total = np.add.reduce(losses)
    return (total / count if reduction == "mean" else total), slopes


def cross_entropy_backward(
    grad: np.ndarray,
    scores: np.ndarray,
    labels: np.ndarray,
    slopes: np.ndarray,
    ignore_index: int,
    reduction: str,
) -> np.ndarray:
    ignored = labels == ignore_index
    skipped = int(np.count_nonzero(ignored))
    if reduction == "none":
        grad = grad[:, None]
    elif reduction == "mean":
        grad = grad / max(1, len(labels) - skipped)
    if slopes.ndim == 2:
        result = np.multiply(slopes, grad, _pooled(slopes))
    else:
        result = buffers.empty(scores.shape, scores.dtype)
        columns = _columns(scores.shape, labels, ignore_index)[0]
        factors = np.broadcast_to(grad, (len(scores), 1))

        def block(rows: slice) -> None:
            _row_losses(scores[rows], columns[rows], result[rows])
            result[rows] *= factors[rows]

        _in_blocks(block, scores)
    if skipped:
        result[ignored] = 0
    return result


@np.errstate(all="ignore")
def binary_cross_entropy(p: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Each logarithm stops at -100, so that a certain and wrong prediction has a finite loss."""
    for name, values in (("input", p), ("target", target)):
        if not np.all((values >= 0) & (values <= 1)):
            raise ValueError(f"all elements of {name} should be between 0 and 1")
    return (target - 1) * np.maximum(np.log1p(-p), -100) - target * np.maximum(np.log(p), -100)


def floored_variance(variance: np.ndarray, eps: float) -> np.ndarray:
    if np.any(variance < 0):
        raise ValueError("gaussian_nll_loss: var has negative entries")
    return np.maximum(variance, eps)


def ctc_states(
    targets: np.ndarray,
    durations: np.ndarray,
    lengths: np.ndarray,
    shape: tuple[int, ...],
    blank: int,
) -> np.ndarray:
    """Each target as a row of labels with blanks between and around them, padded with blanks."""
    time, batch, classes = shape
    if any(array.dtype.kind not in "iu" for array in (targets, durations, lengths)):
        raise TypeError("ctc_loss: targets and lengths must be integers")
    if len(durations) != batch or len(lengths) != batch:
        raise ValueError(f"ctc_loss: expected {batch} input lengths and as many target lengths")
    if np.any(lengths < 0) or np.any((durations < 0) | (durations > time)):
        raise ValueError(f"ctc_loss: lengths must not be negative, nor inputs longer than {time}")
    longest = int(lengths.max(initial=0))
    used = np.arange(longest) < lengths[:, None]
    if targets.ndim == 2 and len(targets) == batch and targets.shape[1] >= longest:
        targets = targets[:, :longest][used]
    elif batch == 1 and targets.ndim == 1:
        targets = targets[:longest]
    if targets.shape != (lengths.sum(),):
        raise ValueError(f"ctc_loss: targets of shape {targets.shape} do not fit their lengths")
    if not 0 <= blank < classes or np.any((targets < 0) | (targets >= classes)):
        raise IndexError(f"ctc_loss: a label or the blank is out of bounds for {classes} classes")
    states = np.full((batch, 2 * longest + 1), blank)
    states[:, 1::2][used] = targets
    return states


def _row_losses(
    scores: np.ndarray, columns: np.ndarray, out: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's loss, and its gradient, which is written to `out` unless that is None."""
    rows, classes = scores.shape
    if not rows:
        return np.empty(0, scores.dtype), np.empty_like(scores)
    slopes = np.subtract(scores, summation.peak(scores, 1), out, order="C")
    flat = slopes.ravel()
    at_label = np.arange(0, rows * classes, classes)
    at_label += columns
    shifted = flat[at_label]
    np.exp(flat, flat)
    own = flat[at_label]
    # The label's slope is p - 1, which cancels for a confident row. Minus the others' sum does not.
    flat[at_label] = 0
    # Only NumPy's own sum is pairwise, which a long row needs.
    others = slopes.dot(summation.ones(classes, own.dtype)) if classes <= 1024 else slopes.sum(1)
    flat[at_label] = -others
    others += own
    slopes /= others[:, None]
    return np.log(others) - shifted, slopes


def _pooled(like: np.ndarray) -> np.ndarray | None:
    """Memory for a result, or None if it is so small that NumPy finds some faster."""
    return buffers.empty(like.shape, like.dtype) if like.nbytes >= buffers.SMALLEST else None


def _in_blocks(work: Callable[[slice], None], scores: np.ndarray) -> None:
    step = max(1, _BLOCK_BYTES // int(scores[0].nbytes))
    blocks = [slice(start, start + step) for start in range(0, len(scores), step)]
    threads.each(work, blocks, threads.count(len(blocks)))


def _columns(
    shape: tuple[int, ...], labels: np.ndarray, ignore_index: int
) -> tuple[np.ndarray, np.ndarray | None]:
    """The checked labels with 0 for those that are ignored, and a mask of those or None."""
    if labels.dtype != np.int64:
        if labels.dtype.kind not in "iu":
            raise TypeError(f"class labels must be integers, got {labels.dtype}")
        labels = labels.astype(np.int64)
    rows, classes = shape
    if labels.shape != (rows,):
        raise ValueError(f"expected {rows} labels, one for each row, got shape {labels.shape}")
    # Read as unsigned, a negative label is huge, so one maximum checks both bounds.
    unsigned = labels.view(np.uint64)
    if not 0 <= ignore_index < classes and (
        rows == 0 or unsigned.item(unsigned.argmax()) < classes
    ):
        return labels, None
    ignored = labels == ignore_index
    columns = np.where(ignored, 0, labels)
    wrong = labels[(columns < 0) | (columns >= classes)]
    if wrong.size:
        raise IndexError(f"Target {wrong[0]} is out of bounds for {classes} classes")
    return columns, ignored
