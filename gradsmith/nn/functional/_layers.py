"""Affine layers and embeddings."""

from runtime.graph.recording import switched
from runtime.operators.registry import ops
from runtime.tensor import Tensor


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input @ weight.T + bias`."""
    if weight.ndim == 1:
        result = ops.linear(input, weight.unsqueeze(0)).squeeze(-1)
    elif bias is None or bias.ndim == 1:
        return ops.linear(input, weight, bias)
    else:
        result = ops.linear(input, weight)
    return result if bias is None else result + bias.expand(result.shape)


def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input1 @ weight[k] @ input2 + bias[k]`, for each output feature k."""
    features = (*input1.shape[-1:], *input2.shape[-1:])
    if weight.ndim != 3 or weight.shape[1:] != features or input1.shape[:-1] != input2.shape[:-1]:
        shapes = ", ".join(str(tuple(t.shape)) for t in (input1, input2, weight))
        raise RuntimeError(f"bilinear: expected shapes (..., m), (..., n), (k, m, n), got {shapes}")
    pairs = input1.unsqueeze(-1) * input2.unsqueeze(-2)
    return linear(pairs.flatten(-2), weight.flatten(1), bias)


def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """The rows of `weight` at the indices `input`.

    Row `padding_idx` gets no gradient. With `max_norm`, rows that are looked up and are longer are
    first shortened, in place.
    """
    if sparse:
        raise NotImplementedError(
            "embedding: sparse gradients are not supported: pass sparse=False"
        )
    if max_norm is not None:
        with switched(enabled=False):
            rows = ops.embedding(weight, input)
            norms = rows.norm(norm_type, -1, keepdim=True)
            weight[input] = ops.where(norms > max_norm, rows * (max_norm / (norms + 1e-7)), rows)
    return ops.embedding(weight, input, _padding_row(padding_idx, weight), scale_grad_by_freq)


def embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    """The "sum", "mean" or "max" of bags of embeddings. An empty bag gives zeros.

    The bags are the rows of a 2D `input`, or the runs of a 1D one that start at `offsets`.
    """
    if mode not in ("sum", "mean", "max"):
        raise ValueError(f"embedding_bag: mode must be 'sum', 'mean' or 'max', got {mode!r}")
    if input.ndim != (2 if offsets is None else 1):
        raise ValueError("embedding_bag: expected a 2D input, or a 1D input with offsets")
    if offsets is None:
        offsets, include_last_offset = ops.arange(len(input)) * input.shape[1], False
    count, indices = len(offsets) - include_last_offset, input.reshape(-1)
    rows = embedding(indices, weight, None, max_norm, norm_type, scale_grad_by_freq, sparse)
    if per_sample_weights is not None:
        if mode != "sum" or per_sample_weights.shape != input.shape:
            raise ValueError(
                "embedding_bag: per_sample_weights needs mode='sum' and the input's shape"
            )
        rows = rows * per_sample_weights.reshape(-1, 1)
    # Padding, and whatever follows the last offset, goes to one extra bag that is then dropped.
    bags = ops._bag_numbers(offsets, len(indices))
    bags = bags.masked_fill(indices == _padding_row(padding_idx, weight), count)
    if mode == "max":
        winners = ops._bag_argmax(rows, bags, count)
        return ops._constant_pad(rows, (0, 0, 0, 1), 0).gather(0, winners)
    sums = ops._add_rows(rows, bags, count + 1)[:count]
    if mode == "sum":
        return sums
    return sums / ops._add_rows(rows.new_ones((len(rows), 1)), bags, count + 1)[:count].clamp_min(1)


def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """A new last axis that is 1 at each label and 0 elsewhere. By default it just fits them."""
    return ops.one_hot(tensor, num_classes)


def _padding_row(padding_idx: int | None, weight: Tensor) -> int:
    if padding_idx is None:
        return -1
    if not -len(weight) <= padding_idx < len(weight):
        raise IndexError(f"padding_idx {padding_idx} is out of range for {len(weight)} rows")
    return padding_idx % len(weight)
