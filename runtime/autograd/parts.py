"""Gradients that are added into a view of a larger sum, so that a loop over parts stays linear."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from runtime.dispatch import views, writes
from runtime.dispatch.regions import Region, Step
from runtime.graph.nodes import Edges, Node
from runtime.kernels import indexing
from runtime.kernels.patches import Patch
from runtime.operators.operator import Operator
from runtime.operators.registry import built_in, ops
from runtime.tensor import Tensor, make, wrap

LARGE = 1 << 11  # Elements. A smaller sum is cheaper to make anew than to write to.
_LARGE_MEMBER = 1 << 6
_MOST_STEPS = 3
_RESHAPES = frozenset({"squeeze", "unsqueeze", "flatten", "ravel"})
_GATHERS = frozenset({"IndexBackward0", "IndexSelectBackward0"})


def is_large(shape: tuple[int, ...], grad: Any) -> bool:
    """Whether a sum of this shape is worth writing to. In a batch it stands for many."""
    return math.prod(shape) >= (LARGE if getattr(grad, "_box", None) is None else _LARGE_MEMBER)


def step_of(node: Node) -> Step | None:
    """The call that took this node's value as a view of its input, if no element is in it twice."""
    operator = node.rule.view
    if operator is None or operator.returns is not None or node.edges[0] is None:
        return None
    if node.edges[0].dtype != node.dtype:
        return None
    if is_reshape(operator):  # Its node notes the shape of its input, and not its options.
        return Step(built_in().operators("reshape")[0], (node.shape,), 0)
    options = dict(zip(node.rule.notes, node.options, strict=True))
    # Any other view with more axes than its input may be of windows that overlap.
    may_overlap = operator.name != "_slice" and len(node.shape) > len(node.edges[0].shape)
    if may_overlap or not options.keys() >= {*operator.names[1:]}:
        return None
    return Step(operator, tuple(options[name] for name in operator.names[1:]), 0)


def is_reshape(operator: Operator) -> bool:
    """Whether this view keeps all the elements in their order."""
    return operator.axes == "reshape" or operator.name in _RESHAPES


def behind_views(edge: Node, waiting: dict[Node, Any]) -> tuple[Node, Region]:
    """The value of which this one is a view, past those whose own gradient nobody asks for."""
    steps: tuple[Step, ...] = ()
    while len(steps) < _MOST_STEPS and not _is_watched(edge) and edge not in waiting:
        if (step := step_of(edge)) is None or (source := edge.edges[0]) is None:
            break
        steps, edge = (step, *steps), source
    return edge, Region(steps)


def _is_watched(node: Node) -> bool:
    extras = node.extras
    return extras is not None and bool(extras.hooks or extras.retained or extras.needs_operators)


def as_patch(node: Node, grad: Tensor, saved: Sequence[Any]) -> Patch | None:
    """The gradient of a view or of some rows on tensors, unless they are much of their input."""
    source = node.edges[0]
    if source is None or not is_large(source.shape, grad):
        return None
    if math.prod(source.shape) < 4 * grad.numel() or (grad._box and grad._box.is_cheap_to_pad()):
        return None
    if node.rule.view:
        step = step_of(node)
        return step and Patch(_add_to_view, grad, step)
    if node.name() == "IndexSelectBackward0":
        if not source.shape or len(saved[0].shape) != 1:
            return None
        saved = [[None] * (node.options[0] % len(source.shape)) + [saved[0]]]
    return Patch(
        _add_to_rows, grad, [index if index is None else make(index) for index in saved[0]]
    )


def is_part(node: Node) -> bool:
    """Whether `as_patch` knows this kind of node."""
    is_gathered = node.name() in _GATHERS and node.rule.__module__.startswith("generated.")
    return is_gathered or (node.rule.view is not None and node.rule.view.returns is None)


def _add_to_view(total: Tensor, values: Tensor, step: Step) -> None:
    view = step.apply(total)
    writes.overwrite(view, view + values)


def _add_to_rows(total: Tensor, values: Tensor, indices: list[Tensor | None]) -> None:
    writes.overwrite(total, values, indices, accumulate=True)


def through_write(
    node: Node, grad: Tensor, wanted: Edges, saved: Sequence[Any]
) -> tuple[Tensor, Tensor | None] | None:
    """`CopySlices.on_tensors` in place, for a gradient that nothing else holds."""
    region: Region = node.options[0]
    view = region.view_of(grad)
    if views.base_of(view) is not grad:
        return None
    indices = [index if index is None else make(index) for index in saved[0]] if saved else None
    part = None
    if indices is None:
        part = ops.clone(view) if wanted[1] else None
    elif any([index._box for index in indices if index is not None]):
        return None
    elif wanted[1]:
        part = ops.index(view, indices)
        last = np.True_ if region.accumulate else indexing.survivors(view.shape, saved[0])
        part = part if last is np.True_ else ops.where(wrap(last), part, 0)
    if not region.accumulate:
        writes.overwrite(view, ops.zeros((), dtype=view.dtype), indices)
    return grad, part
