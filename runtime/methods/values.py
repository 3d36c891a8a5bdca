"""Taking values out of a tensor, which is where a gradient could be cut without a word."""

from __future__ import annotations

from typing import Any

from runtime.dispatch import boxes
from runtime.dispatch.boxes import has_tangent, is_batched
from runtime.graph.recording import mode
from runtime.operators.registry import ops
from runtime.tensor import Tensor


def is_differentiated(tensor: Tensor) -> bool:
    """Whether an operator that is applied to this tensor now would carry a derivative on."""
    return (tensor._edge is not None and mode.enabled) or has_tangent(tensor)


def values_of(tensor: Tensor, purpose: str) -> Any:
    """An ndarray or a NumPy scalar, whether or not the tensor is being differentiated."""
    box = tensor._box
    if box is not None:
        return box.concrete(purpose)
    note_unseen(tensor, purpose)
    return tensor._array


def picked(whole: Tensor, indices: list[Tensor | None]) -> Tensor:
    """`whole[indices]`, where integers would have given a view had a trace or a batch not hidden them."""
    row = ops.index(whole, indices)
    if is_batched(row):
        boxes.batch.get().picked(row, whole, indices)
    return row


def note_unseen(tensor: Tensor | None, purpose: str) -> None:
    """Tell a trace of a use of a tensor's values, or of autograd's state, that is no operator."""
    if mode.interceptor is not None:
        mode.interceptor.unseen(tensor, purpose)
