"""Gradients in flight. In one pass they are all arrays, or all tensors."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from runtime import kernels
from runtime.errors import describe
from runtime.graph.nodes import Node
from runtime.kernels import buffers, threads
from runtime.kernels.patches import Patch
from runtime.operators.registry import ops
from runtime.tensor import ARRAYS, Array, Shape, Tensor

Gradient = Tensor | Array

_SHARE = 1 << 19  # The elements that repay a thread.
_FEW = 1 << 11  # Past this many terms, adding them one after another is slow and loses digits.


class _Zero:
    """A gradient that is known to be zero. It is never multiplied, so it never meets infinity."""

    shape = NotImplemented  # Unlike any edge's, which takes it off the engine's short path.

    def __repr__(self) -> str:
        return "ZERO"


ZERO = _Zero()


class Expected:
    """Stands for an edge where a body is run outside a graph."""

    def __init__(self, like: Tensor | Node) -> None:
        source = like._payload if isinstance(like, Tensor) else like
        self.shape, self.dtype = source.shape, source.dtype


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

    def mapped(self, change: Callable[[Any], object], tensors: bool) -> Gradients:
        grads = Gradients(self.likes, tensors)
        grads[:] = [grad if grad is None else change(grad) for grad in self]
        return grads


def each_gradient(grad: object, change: Callable[[Any], Any], tensors: bool) -> Any:
    """`grad`, or each gradient in it, changed to a tensor or an array. None and ZERO stay."""
    if type(grad) is Gradients:
        return grad.mapped(change, tensors)
    if type(grad) is list:
        return [each_gradient(item, change, tensors) for item in grad]
    return grad if grad is None or grad is ZERO else change(grad)


def has_nan(grad: object) -> bool:
    """Whether a gradient, or any in a list, holds a NaN."""
    if type(grad) is np.ndarray:
        if 0 < grad.size < 2 * _SHARE:
            largest = grad.item(grad.argmax())  # It is NaN if any is, and is quickest to find.
            return bool(largest != largest)
        found: list[bool] = []
        parts = np.array_split(grad.ravel("K"), grad.size // _SHARE) if grad.size else []
        count = threads.count(len(parts))
        threads.each(lambda part: found.append(has_nan(part)), parts, count, uses_blas=False)
        return any(found)
    if isinstance(grad, Tensor):
        return has_nan(grad._array) if grad._box is None else bool(grad._box.has_nan())
    if isinstance(grad, list | tuple):
        return any(map(has_nan, grad))
    if type(grad) is Patch:
        return has_nan(grad.values)
    return bool(grad != grad)


def zeros(shape: Shape, dtype: np.dtype, tensors: bool) -> Any:
    return ops.zeros(shape, dtype=dtype) if tensors else buffers.zeros(shape, dtype)


def or_zeros(tangent: Any, primal: Any) -> Any:
    """A gradient or tangent, or zeros like its tensor if it is None. Lists go item by item."""
    if type(primal) is list:
        return list(map(or_zeros, tangent or [None] * len(primal), primal))
    if tangent is None and primal is not None:
        return ops.zeros(primal.shape, dtype=primal.dtype)
    return tangent


def fitted(grad: object, edge: Node | Expected) -> Any:
    """Undo the broadcast and the cast that an input went through."""
    shape, dtype = edge.shape, edge.dtype
    if isinstance(grad, ARRAYS):
        if grad.shape != shape:
            axes = _known_broadcast_axes(grad.shape, shape)
            if axes and (grad.size > _FEW or grad.itemsize == 2):
                grad = kernels.reduction.total(grad, axes)
            elif axes:
                grad = np.add.reduce(grad, axes)
            if grad.shape != shape:
                grad = grad.reshape(shape)
        if grad.dtype != dtype:
            grad = (grad if dtype.kind == "c" else grad.real).astype(dtype)
        return grad
    if not isinstance(grad, Tensor):
        raise RuntimeError(f"a gradient must be a tensor, got {describe(grad)}")
    if grad._payload.shape != shape:
        axes = _broadcast_axes(grad._payload.shape, shape)
        grad = ops.reshape(ops.sum(grad, axes) if axes else grad, shape)
    return grad if grad._payload.dtype == dtype else ops._cast(grad, dtype)


def _broadcast_axes(shape: Shape, source: Shape) -> tuple[int, ...]:
    """The axes of `shape` that were added or stretched to make it from `source`."""
    extra = len(shape) - len(source)
    # A source may have more axes, if they are ones, as in `x[0] = y[None]`.
    padded = (*[None] * extra, *source[max(-extra, 0) :])
    pairs = list(zip(shape, padded, strict=True))
    if any(goal != 1 for goal in source[: max(-extra, 0)]) or any(
        goal not in (None, 1, size) for size, goal in pairs
    ):
        raise RuntimeError(
            f"a gradient of shape {list(shape)} does not fit an input of shape {list(source)}"
        )
    return tuple(axis for axis, (size, goal) in enumerate(pairs) if size != goal)


_known_broadcast_axes = functools.lru_cache(maxsize=1024)(_broadcast_axes)
