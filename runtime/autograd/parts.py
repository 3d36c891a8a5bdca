"""Gradients that are added into a view of a larger sum, so that a loop over parts stays linear."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from runtime.dispatch import views, writes
from runtime.dispatch.gradients import Gradient
from runtime.dispatch.regions import Region, Step
from runtime.facts.notation import BATCH, parsed
from runtime.graph.nodes import Edges, Node, Values
from runtime.kernels import indexing
from runtime.kernels.patches import Patch
from runtime.operators.operator import Operator
from runtime.operators.registry import built_in, ops
from runtime.tensor import Payload, Tensor, make, wrap

LARGE = 1 << 11  # Elements. A smaller sum is cheaper to make anew than to write to.
_LARGE_MEMBER = 1 << 6
_MOST_STEPS = 3


def is_large(shape: tuple[int, ...], grad: Gradient) -> bool:
    """Whether a sum of this shape is worth writing to. In a batch it stands for many."""
    return math.prod(shape) >= (LARGE if getattr(grad, "_box", None) is None else _LARGE_MEMBER)


def step_of(node: Node) -> Step | None:
    """The call that took this node's value as a view of its input, if no element is in it twice."""
    operator = node.rule.view
    if operator is None or operator.returns is not None or node.edges[0] is None:
        return None
    if node.edges[0].dtype != node.dtype:
        return None
    if keeps_order(operator):  # Its node notes the shape of its input, and not its options.
        return Step(built_in().operators("reshape")[0], (node.shape,), 0)
    options = dict(zip(node.rule.notes, node.options, strict=True))
    if not options.keys() >= {*operator.names[1:]}:
        return None
    step = Step(operator, tuple(options[name] for name in operator.names[1:]), 0)
    # Any other view with more axes than its input may be of windows that overlap.
    return step if step.is_subscript or len(node.shape) <= len(node.edges[0].shape) else None


@functools.lru_cache(maxsize=1024)
def keeps_order(operator: Operator) -> bool:
    """Whether it is a view of all the elements in their order: a reshape, or only new axes of 1."""
    if "view" not in operator.kind or operator.axes is None:
        return False
    if operator.axes == "reshape":
        return True
    terms = [term for form in parsed(operator.axes) for term in (*form.inputs, *form.outputs)]
    return not any(term.key or term.sized_by for term in terms) and all(
        item.name in (BATCH, "1") for term in terms for item in term.items
    )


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


def as_patch(node: Node, grad: Tensor, saved: Values) -> Patch | None:
    """The gradient of a view or of some rows on tensors, unless they are much of their input."""
    operator = node.rule.operator
    rule = _view_patch if node.rule.view else operator and _WRITTEN.get(operator.built_in)
    if rule is None or (source := node.edges[0]) is None or not is_large(source.shape, grad):
        return None
    if type(grad) is not Tensor:  # The view has several outputs.
        return None
    if math.prod(source.shape) < 4 * grad.numel() or (grad._box and grad._box.is_cheap_to_pad()):
        return None
    return rule(node, grad, saved)


def _view_patch(node: Node, grad: Tensor, saved: Values) -> Patch | None:
    step = step_of(node)
    return step and Patch(_add_to_view, grad, step)


def _index_patch(node: Node, grad: Tensor, saved: Values) -> Patch:
    return Patch(_add_to_rows, grad, _as_tensors(saved[0]))


def _index_select_patch(node: Node, grad: Tensor, saved: Values) -> Patch | None:
    (index,), rank = saved, len(node.edges[0].shape)
    if not rank or len(index.shape) != 1:
        return None
    return Patch(_add_to_rows, grad, [*[None] * (node.options[0] % rank), make(index)])


# The table's `patch` serves arrays. These say the same as writes to a tensor, which a graph records.
_WRITTEN: dict[str, Callable[[Node, Tensor, Values], Patch | None]] = {
    "index": _index_patch,
    "index_select": _index_select_patch,
}


def _as_tensors(indices: Sequence[Payload | None]) -> list[Tensor | None]:
    return [None if index is None else make(index) for index in indices]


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
    indices = _as_tensors(saved[0]) if saved else None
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
