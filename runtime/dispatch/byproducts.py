"""Floating outputs that are not differentiable, and that a pack's derivative formulas read.

Such a value moves with the inputs, and the table does not say how. Taking it for a constant would
give a wrong second derivative, so the formula gets it with a derivative that raises when it is
used. An entry lifts this by naming the output under `locally_constant`.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from typing import Any

from runtime.dispatch.boxes import Box, Interpreter
from runtime.graph.nodes import Node, Refusal
from runtime.graph.recording import mode
from runtime.operators.operator import Operator
from runtime.tensor import Payload, Tensor, make


class _Unknown(Box, Interpreter):
    """A tangent that raises as soon as any operator is applied to it."""

    level = sys.maxsize

    def __init__(self, like: Payload, reason: str) -> None:
        self.interpreter, self.shape, self.dtype, self.reason = self, like.shape, like.dtype, reason

    def call(self, operator: Operator, arguments: Sequence[Any]) -> list[Tensor]:
        raise RuntimeError(self.reason)


def _refusing(
    value: object, reason: str | None, edges: Iterable[Any], levels: Iterable[Any]
) -> Any:
    if reason is None or not isinstance(value, Tensor) or value.dtype.kind not in "fc":
        return value
    payload, live = value._payload, [edge for edge in edges if edge is not None]
    value = make(payload, Refusal(live, payload, reason) if live and mode.enabled else None)
    for level in levels:
        value = level.dual(value, make(_Unknown(payload, reason)))
    return value


def among_saved(node: Node, values: Sequence[Any], open_levels: Iterable[Any]) -> list[Any]:
    """A node's saved tensors, as its operator body may see them."""
    levels = [level for level in open_levels if node in level.saved_tangents]
    return [
        _refusing(value, node.byproducts.get(name), node.edges, levels)
        for name, value in zip(node.saves, values, strict=True)
    ]


def among_outputs(
    operator: Operator, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
) -> list[Tensor]:
    """A call's outputs, as the formula for its tangent may see them."""
    assert operator.backward is not None
    levels = set()
    for tensor in inputs:
        box = tensor._box
        while hasattr(box, "primal"):
            levels.add(box.interpreter)
            box = box.primal
    edges = [tensor._edge for tensor in inputs]
    outermost_first = sorted(levels, key=lambda level: level.level)
    return [
        _refusing(value, operator.backward.byproducts.get(name), edges, outermost_first)
        for name, value in zip(operator.outputs, outputs, strict=True)
    ]
