"""Gradients in flight. In one pass they are all arrays, or all tensors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from runtime.errors import describe
from runtime.kernels import buffers
from runtime.registry import ops
from runtime.tensor import ARRAYS, Tensor


class _Zero:
    """A gradient that is known to be zero. It is never multiplied, so it never meets infinity."""

    shape = NotImplemented  # Unlike any edge's, which takes it off the engine's short path.

    def __repr__(self) -> str:
        return "ZERO"


ZERO = _Zero()


class Expected:
    """Stands for an edge where a body is run outside a graph."""

    def __init__(self, like: Tensor) -> None:
        self.shape, self.dtype = like._payload.shape, like._payload.dtype


class Gradients(list[Any]):
    """The gradients of a node's several outputs, with None for each that has none."""

    def __init__(self, likes: Sequence[tuple[Any, Any]], tensors: bool) -> None:
        super().__init__([None] * len(likes))
        self.likes, self.tensors = likes, tensors

    @classmethod
    def of_outputs(cls, outputs: Sequence[Tensor], given: Mapping[int, Tensor]) -> Gradients:
        grads = cls([(t._payload.shape, t._payload.dtype) for t in outputs], tensors=True)
        for index, grad in given.items():
            grads[index] = grad
        return grads

    def filled(self, index: int) -> Any:
        """That gradient, or zeros of its output's shape and dtype."""
        grad = self[index]
        return zeros(*self.likes[index], self.tensors) if grad is None else grad

    def all_filled(self) -> list[Any]:
        return [self.filled(index) for index in range(len(self))]

    def mapped(self, change: Any, tensors: bool) -> Gradients:
        grads = Gradients(self.likes, tensors)
        grads[:] = [grad if grad is None else change(grad) for grad in self]
        return grads


def zeros(shape: Any, dtype: Any, tensors: bool) -> Any:
    return ops.zeros(shape, dtype=dtype) if tensors else buffers.zeros(shape, dtype)


def fitted(grad: Any, edge: Any) -> Any:
    """Undo the broadcast and the cast that an input went through."""
    is_tensor = isinstance(grad, Tensor)
    if not is_tensor and not isinstance(grad, ARRAYS):
        raise RuntimeError(f"a gradient must be a tensor, got {describe(grad)}")
    shape, wanted = (grad._payload if is_tensor else grad).shape, edge.shape
    if shape != wanted:
        extra = len(shape) - len(wanted)
        pairs = list(enumerate(zip(shape[extra:], wanted, strict=False), extra))
        if extra < 0 and all(size == 1 for size in wanted[:-extra]):  # As in `x[0] = y[None]`.
            return fitted(grad.reshape((1,) * -extra + tuple(shape)), edge)
        if extra < 0 or any(size != goal and goal != 1 for _, (size, goal) in pairs):
            raise RuntimeError(
                f"a gradient of shape {list(shape)} does not fit an input of shape {list(wanted)}"
            )
        axes = (*range(extra), *(axis for axis, (size, goal) in pairs if size != goal))
        grad = (ops.sum(grad, axes) if is_tensor else np.add.reduce(grad, axes)).reshape(wanted)
    if (grad._payload if is_tensor else grad).dtype != edge.dtype:
        if is_tensor:
            return ops._cast(grad, edge.dtype)
        return (grad if edge.dtype.kind == "c" else grad.real).astype(edge.dtype)
    return grad
