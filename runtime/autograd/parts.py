"""Gradients that are added into a view of a larger sum, so that a loop over parts stays linear."""

from __future__ import annotations

import math
from typing import Any

from runtime.dispatch import writes
from runtime.dispatch.regions import Region, Step
from runtime.graph.nodes import Node
from runtime.kernels.patches import Patch
from runtime.operators.registry import ops
from runtime.tensor import Tensor

LARGE = 1 << 11  # Elements. A smaller sum is cheaper to make anew than to write to.
_MOST_STEPS = 3


def step_of(node: Node) -> Step | None:
    """The call that took this node's value as a view of its input, if no element is in it twice."""
    operator = node.rule.view
    if operator is None or operator.returns is not None or node.edges[0] is None:
        return None
    options = dict(zip(node.rule.notes, node.options, strict=True))
    if node.edges[0].dtype != node.dtype or not options.keys() >= {*operator.names[1:]}:
        return None
    # A view with more axes than its input may be of windows that overlap.
    if len(node.shape) > len(node.edges[0].shape):
        return None
    return Step(operator, tuple(options[name] for name in operator.names[1:]), 0)


def behind_views(edge: Node, waiting: dict[Node, Any]) -> tuple[Node, Region]:
    """The value of which this one is a view, past those whose own gradient nobody asks for."""
    steps: tuple[Step, ...] = ()
    while len(steps) < _MOST_STEPS and edge.extras is None and edge not in waiting:
        if (step := step_of(edge)) is None or (source := edge.edges[0]) is None:
            break
        steps, edge = (step, *steps), source
    return edge, Region(steps)


def as_patch(node: Node, grad: Tensor) -> Patch | None:
    """A view's gradient on tensors, unless the view is a large part of its input."""
    step, source = step_of(node), node.edges[0]
    if step is None or source is None or math.prod(source.shape) < max(LARGE, 4 * grad.numel()):
        return None
    return Patch(_add_to_view, grad, step)


def _add_to_view(total: Tensor, values: Tensor, step: Step) -> None:
    view = step.apply(total)
    writes.overwrite(view, view + values)


def through_write(node: Node, grad: Tensor, wanted: Any) -> tuple[Tensor, Tensor | None] | None:
    """`CopySlices.on_tensors` in place, for a gradient that nothing else holds."""
    region: Region = node.options[0]
    if region.view_of_array(grad._array) is None:
        return None
    view = region.view_of(grad)
    part = ops.clone(view) if wanted[1] else None
    writes.overwrite(view, ops.zeros((), dtype=view.dtype))
    return grad, part
