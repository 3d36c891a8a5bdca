"""Puts a transfer between ranks in the graph. Each is linear, so its gradient is its transpose."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from runtime.autograd.duals import Dual
from runtime.dispatch import general
from runtime.graph.nodes import Edges, Node, Values
from runtime.graph.recording import mode, record_general
from runtime.tensor import ARRAYS, Array, Tensor, make, wrap


class TransferBackward(Node):
    __slots__ = ()
    inputs = ("self",)
    repeatable = False  # The other ranks would not join in a second time.

    def name(self) -> str:
        return f"{self.options[0]}Backward"

    @staticmethod
    def on_arrays(grad: Array, wanted: Edges, saved: Values, options: Values) -> tuple[Any]:
        return (options[1](wrap(grad))._array,)

    @staticmethod
    def on_tensors(grad: Any, wanted: Edges, saved: Any, options: Values) -> tuple[Any]:
        return (options[1](grad),)


def linear_map(
    name: str, tensor: Tensor, apply: Callable[[Any], Any], transpose: Callable[[Tensor], Tensor]
) -> Tensor:
    """`apply` maps payloads. `transpose` maps tensors, so that it can be differentiated in turn."""
    box = tensor._box
    if type(box) is Dual:
        level = box.interpreter
        tangent = level.tangent(tensor)
        primal = linear_map(name, level.primal(tensor), apply, transpose)
        moved = None if tangent is None else linear_map(name, tangent, apply, transpose)
        return level.dual(primal, moved, is_seed=False)
    if mode.interceptor is not None or (box is not None and box.interpreter.level):
        if box is not None:
            box.concrete("communication between ranks")  # A compiled function falls back on this.
        raise RuntimeError("communication between ranks cannot be traced or batched")
    result = apply(tensor._payload)
    if not mode.enabled or tensor._edge is None:
        return make(result)
    output: Tensor = record_general(
        TransferBackward, result, (tensor._edge,), (), (name, transpose)
    )
    if output._edge is not None and not (box is None and isinstance(result, ARRAYS)):
        general.note_boxed(output._edge)
    return output
