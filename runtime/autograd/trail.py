"""When a pass lets go of the values that its nodes saved."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from runtime.autograd.accumulators import Eager
from runtime.autograd.visits import Visitor
from runtime.autograd.zeros.marks import marked
from runtime.dispatch.gradients import has_nan
from runtime.graph.nodes import Node
from runtime.tensor import wrap

PILED = 32 << 20  # Bytes of finished gradients.


class Trail:
    """What a second pass would need: the gradients to start from, and what the nodes since saved.

    The forward pass held those too, so they matter only once gradients pile up beside them, or a
    hook may want the memory. Then the start moves on, unless a gradient has a zero to be explained.
    """

    def __init__(self, start: list[tuple[Node, Any]], retain_graph: bool) -> None:
        self.start = start
        self.ran: list[Node] | None = None if retain_graph else []
        self.tried = 0  # How many had run at the last attempt to move on.

    def free(self) -> None:
        if self.ran:
            for node in self.ran:
                node.saved = None
            self.ran.clear()

    def move_on(self, visitor: Visitor, ready: Sequence[tuple[Any, Node, Any]]) -> None:
        accumulator, ran = visitor.accumulator, self.ran
        is_due = visitor.piled > PILED
        if is_due:
            visitor.piled = 0
        if not ran or type(accumulator) is not Eager or accumulator.tensors:
            return
        if not is_due and len(ran) - self.tried < (len(accumulator.sums) + len(ready)) // 2:
            return  # Looking must cost no more than the nodes since the last look did.
        self.tried = len(ran)
        if any(accumulator.waiting.values()):
            return
        flying = [*accumulator.sums.items(), *((n, g) for _, n, g in ready if g is not None)]
        if any(has_nan(grad) or (node.edges and not grad.all()) for node, grad in flying):
            return
        self.start = [(node, marked(wrap(grad))) for node, grad in flying]
        self.tried = 0
        visitor.done.clear()
        self.free()
