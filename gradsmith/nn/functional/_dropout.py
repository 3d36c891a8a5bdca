"""Dropout of elements and of whole channels."""

from gradsmith.nn.functional._activations import SELU_ALPHA, SELU_SCALE
from gradsmith.nn.functional._arguments import is_batched, require_floating
from runtime.operators.registry import ops
from runtime.tensor import Tensor


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """In training, zero each element with probability `p` and divide the rest by `1 - p`."""
    return _drop(input, input.ndim, p, training, inplace)


def dropout1d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """`dropout` of whole channels, for an input of shape ([batch,] channels, length)."""
    return _drop(input, 1 + is_batched(input, 1, "dropout1d"), p, training, inplace)


def dropout2d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """`dropout` of whole channels, for an input of shape (batch, channels, ...)."""
    return _drop(input, 2, p, training, inplace)


def dropout3d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """`dropout` of whole channels, for an input of shape ([batch,] channels, *three axes)."""
    return _drop(input, 1 + is_batched(input, 3, "dropout3d"), p, training, inplace)


def alpha_dropout(
    input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False
) -> Tensor:
    """Dropout for `selu`, which keeps a mean of 0 and a variance of 1."""
    return _saturate(input, input.ndim, p, training, inplace)


def feature_alpha_dropout(
    input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False
) -> Tensor:
    """`alpha_dropout` of whole channels, for an input of shape (batch, channels, ...)."""
    return _saturate(input, 2, p, training, inplace)


def _survivors(input: Tensor, axes: int, p: float, training: bool) -> Tensor | None:
    """A mask that is drawn anew along the first `axes` axes, or None if nothing is dropped."""
    if not 0 <= p <= 1:
        raise ValueError(f"dropout probability has to be between 0 and 1, but got {p}")
    if not training or p == 0:
        return None
    require_floating(input, "dropout")
    if input.ndim < axes:
        raise RuntimeError(f"dropout of channels needs at least 2 dimensions, got {input.ndim}")
    return ops.rand((*input.shape[:axes], *(1,) * (input.ndim - axes))) >= p


def _drop(input: Tensor, axes: int, p: float, training: bool, inplace: bool) -> Tensor:
    kept = _survivors(input, axes, p, training)
    if kept is None:
        return input
    return (ops._dropout_ if inplace else ops._dropout)(input, kept, 1 / (1 - p) if p < 1 else 0.0)


def _saturate(input: Tensor, axes: int, p: float, training: bool, inplace: bool) -> Tensor:
    """Set dropped elements to the lower limit of `selu`, then standardise the mixture."""
    kept = _survivors(input, axes, p, training)
    if kept is None:
        return input
    limit = -SELU_ALPHA * SELU_SCALE
    scale = ((1 - p) * (1 + p * limit**2)) ** -0.5 if p < 1 else 0.0
    result = (ops.where(kept, input, limit) - p * limit) * scale
    return input.copy_(result) if inplace else result
