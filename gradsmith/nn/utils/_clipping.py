"""Gradient clipping. `foreach` picks between equivalent loops in PyTorch, and there is one here."""

from __future__ import annotations

import math
from collections.abc import Iterable

from gradsmith import _core as gs
from gradsmith import linalg
from runtime.tensor import Tensor

Tensors = Tensor | Iterable[Tensor]


def _listed(tensors: Tensors) -> list[Tensor]:
    return [tensors] if isinstance(tensors, Tensor) else list(tensors)


def _gradients(parameters: Tensors) -> list[Tensor]:
    return [p.grad for p in _listed(parameters) if p.grad is not None]


def _norm(tensor: Tensor, order: float) -> Tensor:
    if tensor._box is None or not 0 < order < math.inf:
        return linalg.vector_norm(tensor, order)
    # A norm would gather a sharded tensor, where a sum sends one number.
    size = tensor.abs()
    return (size.double() ** order).sum().pow(1 / order).to(size.dtype)


def get_total_norm(
    tensors: Tensors,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """The norm of all the tensors' elements, taken as one vector."""
    order = float(norm_type)
    with gs.no_grad():
        norms = [_norm(t, order) for t in _listed(tensors) if t.numel()]
        total = linalg.vector_norm(gs.stack(norms), order) if norms else gs.tensor(0.0)
    if error_if_nonfinite and not math.isfinite(total.item()):
        raise RuntimeError(
            f"the total norm of order {order} is non-finite ({total.item()}), "
            "so the gradients cannot be clipped"
        )
    return total


def clip_grads_with_norm_(
    parameters: Tensors, max_norm: float, total_norm: Tensor, foreach: bool | None = None
) -> None:
    """Scale the gradients by `max_norm / total_norm` where that is below 1."""
    with gs.no_grad():
        factor = (float(max_norm) / (total_norm + 1e-6)).item()
        if not factor >= 1:  # A NaN norm spreads to every gradient, as in PyTorch.
            for grad in _gradients(parameters):
                grad.mul_(factor)


def clip_grad_norm_(
    parameters: Tensors,
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Scale the gradients so that their total norm is at most `max_norm`. Returns the old norm."""
    parameters = _listed(parameters)
    total = get_total_norm(_gradients(parameters), norm_type, error_if_nonfinite)
    clip_grads_with_norm_(parameters, max_norm, total)
    return total


def clip_grad_value_(parameters: Tensors, clip_value: float, foreach: bool | None = None) -> None:
    """Clamp every element of the gradients to ±`clip_value`."""
    with gs.no_grad():
        for grad in _gradients(parameters):
            grad.clamp_(-float(clip_value), float(clip_value))
