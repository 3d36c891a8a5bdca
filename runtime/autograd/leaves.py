"""Finished gradients, on their way to `.grad` or to the caller. Each is an array or a tensor."""

from __future__ import annotations

from typing import Any

import numpy as np

from runtime.dispatch import layouts
from runtime.dispatch.gradients import Gradient
from runtime.graph.nodes import AccumulateGrad
from runtime.graph.recording import mode
from runtime.kernels import buffers
from runtime.memory import strides, write_log
from runtime.operators.registry import ops
from runtime.tensor import Tensor, make, wrap


def kept(grad: Gradient, owned: bool, tensor: Tensor) -> Tensor:
    """The gradient as a tensor that shares memory with no other, and is laid out like `tensor`."""
    if isinstance(grad, Tensor):
        box = tensor._box or grad._box
        result = ops.clone(grad if box is None else box.as_gradient(grad, tensor))
    else:
        result = wrap(grad if owned and grad.flags.c_contiguous else buffers.copy(grad))
    if tensor._box is None:
        array = tensor._array
        if array.ndim < 2 or (array.flags.c_contiguous and id(array) not in strides.promises):
            return result
    return layouts.lay_out("first", result, tensor)


def add_to_grad(tensor: Tensor, grad: Gradient, owned: bool) -> None:
    old = tensor._grad
    if old is None:
        tensor._grad = kept(grad, owned, tensor)
    elif (
        isinstance(grad, Tensor)
        or old._edge
        or old._box
        or not write_log.addressable(old).flags.writeable
    ):
        tensor._grad = ops.add(
            old if mode.enabled else make(old._payload), kept(grad, owned, tensor)
        )
    else:
        total = write_log.writable(old)
        np.add(total, grad, out=total)


def add_to_leaf(node: AccumulateGrad, grad: Any, owned: bool) -> Tensor | None:
    """The leaf that took the gradient, unless it is gone or has another history by now."""
    leaf = node.tensor()
    if leaf is None or leaf._edge is not node:
        return None
    with node.lock:
        # The usual case stands here once more, since a small network feels each call.
        if owned and leaf._grad is None and leaf._box is None and grad.flags.c_contiguous:
            if grad.ndim < 2 or (leaf._array.flags.c_contiguous and not strides.promises):
                leaf._grad = wrap(grad)
                return leaf
        add_to_grad(leaf, grad, owned)
    return leaf
