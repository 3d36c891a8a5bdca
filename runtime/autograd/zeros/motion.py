"""Which elements of a saved value stand still while the differentiated inputs move.

In `sqrt(a * times * b)` the product `a * times` is differentiated, and yet its zeros are exact. The
nodes behind a value show that: sent forward through them, a tangent is an exact zero there.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Container, Sequence
from typing import Any

from runtime.autograd.parts import step_of
from runtime.autograd.zeros.marks import is_marked, live_in, marked
from runtime.autograd.zeros.masks import Mask, all_of, any_of, settled, spread
from runtime.autograd.zeros.transposition import Pull, transposed
from runtime.dispatch import general, saved
from runtime.dispatch.boxes import detach, has_tangent
from runtime.dispatch.gradients import Expected
from runtime.dispatch.writes import CopySlices
from runtime.graph.nodes import Node
from runtime.graph.recording import mode, switched
from runtime.operators.registry import ops
from runtime.tensor import Tensor

# Looking behind a node that is neither pointwise nor a view costs the size of its inputs, which may
# be far more than the node did, as in a loop over `x[indices]`. Past this many such nodes the rest
# count as moving, which keeps the cost linear.
_MOST_COSTLY = 256
_CHEAP = 1 << 15  # Elements that cost no more than the look itself.


class Motion:
    """What moves in one pass: the nodes `within` it, or if that is None all that has a history.

    `starts` move by themselves, and so does all that is no younger than the stamp `since`.
    """

    def __init__(
        self, within: Container[Node] | None, starts: Container[Node], since: int, pull: Pull
    ) -> None:
        self.within, self.starts, self.since, self.pull = within, starts, since, pull
        self.moving: dict[Node, Mask] = {}
        self.opened: dict[Node, tuple[Any, ...]] = {}  # Opening may run a checkpoint again.
        self.costly = 0

    def forget(self) -> None:
        self.moving.clear()
        self.opened.clear()

    def saved_by(self, node: Node) -> Sequence[Any]:
        """What the node saved, with all that is not constant marked as a coefficient."""
        values = self.opened.pop(node, None) or saved.tensors(node, saved.payloads(node))
        return self._marked(node, values, self._moving) if node.inputs else values

    def coefficient(self, value: Tensor, moving: Callable[[Node], Mask] | None = None) -> Tensor:
        """The value with its exact zeros marked, or as it is if it is a constant."""
        is_followed = self._follows(value._edge)
        if not (is_followed or has_tangent(value)):
            return value
        live = False if value._box is None else value._box.moving()
        if live is not True:
            live = any_of([live, settled(value != 0)])
        if live is not True and is_followed:
            live = any_of([(moving or self._moving)(value._edge), live])
        return marked(value, live, flows=False)

    def _marked(
        self, node: Node, values: Sequence[Any], moving: Callable[[Node], Mask]
    ) -> list[Any]:
        def one(is_input: bool, value: Tensor) -> Tensor:
            if is_input or self._follows(value._edge):
                return self.coefficient(value, moving)
            return marked(value, flows=False)  # An output with no gradient may vary all the same.

        return [
            general.each_tensor([value], functools.partial(one, name in node.inputs))[0]
            for name, value in zip(node.saves, values, strict=False)
        ]

    def _follows(self, edge: Node | None) -> bool:
        return edge is not None and (self.within is None or edge in self.within)

    def _moving(self, last: Node) -> Mask:
        stack = [last]
        while stack:
            node = stack[-1]
            if node in self.moving:
                stack.pop()
                continue
            edges = [edge for edge in node.edges if self._follows(edge)]
            if not edges or not self._can_see_into(node):
                self.moving[node] = True
            elif unknown := [edge for edge in edges if edge not in self.moving]:
                stack += unknown
            else:
                self.moving[node] = self._through(node)
        return self.moving[last]

    def _can_see_into(self, node: Node) -> bool:
        return (
            node not in self.starts
            and node.seq > self.since
            and node.saved is not None
            and node.shape is not None
            and node.repeatable
            and bool(node.inputs)
            and not node.opaque_inputs
            # A formula may call its own operator without end.
            and (node.pointwise or not mode.transposing)
            and (self.costly < _MOST_COSTLY or not _is_costly(node))
        )

    def _through(self, node: Node) -> Mask:
        masks = [self._follows(edge) and self.moving[edge] for edge in node.edges]
        if not node.saved and node.pointwise and any(mask is True for mask in masks):
            return True
        if (step := step_of(node)) is not None:
            if isinstance(masks[0], bool):
                return masks[0]
            return settled(step.apply(spread(masks[0], node.edges[0].shape)))
        self.costly += _is_costly(node)
        try:
            self.opened[node] = saved.tensors(node, saved.payloads(node))
            values = self._marked(node, self.opened[node], lambda e: self.moving.get(e, True))
            values = general.each_tensor(values, detach)  # Their tangents would ask all this again.
            with switched(enabled=False, observers=(), monitors=(), careful=False):
                tangent = self._tangent(node, values, masks)
        except RuntimeError:  # If the pass needs this node, it will raise the same.
            return True
        # The slope of `sign` is a constant zero, but its value is 0 at one point alone.
        return live_in(tangent) if is_marked(tangent) else True

    def _tangent(self, node: Node, values: Sequence[Any], masks: Sequence[Mask]) -> Any:
        def unit(like: Node, mask: Mask) -> Tensor:
            return marked(ops.ones(like.shape, dtype=like.dtype), mask, rough=True)

        pairs = list(zip(node.edges, masks, strict=True))
        if not node.pointwise:
            tangents = [unit(edge, mask) if self._follows(edge) else None for edge, mask in pairs]
            return transposed(self.pull, node, [node], False, tangents, values, node.options)[0]
        lives = []
        for at, (edge, mask) in enumerate(pairs):
            if self._follows(edge):
                only = [Expected(edge) if k == at else None for k in range(len(pairs))]
                term = node.on_tensors(unit(node, mask), only, values, node.options)[at]
                if not is_marked(term):
                    return None
                lives.append(all_of([mask, live_in(term)]))
        return unit(node, any_of(lives))


def _is_costly(node: Node) -> bool:
    if node.pointwise or step_of(node) is not None:
        return False
    sizes = [edge.shape for edge in (node, *node.edges) if edge is not None]
    if not all(type(size) is int for shape in sizes for size in shape):
        return True
    # A write has the shape of its whole array.
    own = 0 if type(node) is CopySlices else math.prod(node.shape)
    return max(map(math.prod, sizes)) > _CHEAP + 4 * own
