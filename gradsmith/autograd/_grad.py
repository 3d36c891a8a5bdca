"""`grad` as users call it. Its results can be differentiated again even where they are constant."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from typing import Any

from runtime import backward
from runtime.gradients import ZERO
from runtime.graph import Node
from runtime.recording import announce
from runtime.tensor import Tensor, make


class GradBackward(Node):
    """Ties a gradient to its input by a term that is exactly zero."""

    __slots__ = ()
    inputs = ("gradient", "input")

    @staticmethod
    def on_arrays(grad: Any, wanted: Any, saved: Any, options: Any) -> tuple[Any, Any]:
        return grad, ZERO

    on_tensors = on_arrays


@functools.wraps(backward.grad, assigned=("__doc__",))
def grad(
    outputs: Any,
    inputs: Any,
    grad_outputs: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *options: Any,
    **keywords: Any,
) -> Any:
    inputs = list(inputs) if isinstance(inputs, Iterator) else inputs
    found = backward.grad(
        outputs, inputs, grad_outputs, retain_graph, create_graph, *options, **keywords
    )
    if not create_graph:
        return found
    if isinstance(inputs, Mapping):
        return {key: _tied(found[key], inputs[key]) for key in found}
    return tuple(map(_tied, found, [inputs] if isinstance(inputs, Tensor) else inputs))


def _tied(gradient: Tensor | None, input: Tensor) -> Tensor | None:
    if gradient is None or gradient._box is not None:
        return gradient
    node = GradBackward()
    node.start((gradient._edge, input._edge), gradient._array.shape, gradient._array.dtype)
    announce(node)
    return make(gradient._array, node)
