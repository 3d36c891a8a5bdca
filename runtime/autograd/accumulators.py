"""Accumulators add up the gradients that reach a node. Each belongs to one backward pass."""

from __future__ import annotations

from collections import deque
from typing import Any

import numpy as np

from runtime.autograd import parts
from runtime.dispatch import views
from runtime.dispatch.gradients import ZERO, Gradients, fitted, zeros
from runtime.graph.nodes import Node, Share
from runtime.graph.recording import mode
from runtime.kernels import blocks, buffers
from runtime.kernels.patches import Patch
from runtime.memory.ownership import unshared
from runtime.operators.registry import ops

_IN_PLACE = 1 << 10  # Elements. Below this, asking who owns a buffer costs more than a new one.


class Eager:
    """Adds each gradient as it arrives, in place once it owns the buffer.

    A patch, the gradient of a slice or of some rows, is added into its region. A loop over `x[i]`
    then costs the size of `x` once, and not once for each turn.
    """

    def __init__(self, tensors: bool) -> None:
        self.tensors = tensors
        self.sums: dict[Node, Any] = {}
        self.own: dict[int, Any] = {}  # By id, the tensors that may be written in place.
        self.waiting: dict[Node, list[Any]] = {}  # Shares and ZERO, which are in no sum.

    def add(self, edge: Node, grad: object, source: int) -> None:
        """Take a gradient for `edge` from the node whose stamp is `source`."""
        if isinstance(grad, Patch):
            if edge.rule.view is None or not self._added_behind_views(edge, grad):
                grad.add_to(self._own_sum(edge))
            return
        if type(grad) is Share or grad is ZERO:
            self.wait_for(edge).append(grad)
            return
        grad = fitted(grad, edge)
        total = self.sums.pop(edge, None)
        if total is None:
            total = grad
        elif self.tensors:
            self.own.pop(id(total), None)
            total = total + grad
        elif total.size < _IN_PLACE:
            total = total + grad
        elif not unshared(total):
            total = blocks.apply_ufunc(np.add, total, grad)
        elif total.size < blocks.LARGE:
            total += grad
        else:
            blocks.apply_ufunc(np.add, total, grad, spare=total)
        self.sums[edge] = total

    def _own_sum(self, edge: Node) -> Any:
        """The sum so far, as one that nothing else holds."""
        total = self.sums.pop(edge, None)
        if total is None:
            total = zeros(edge.shape, edge.dtype, self.tensors)
        elif self.tensors:
            total = total if self.own.get(id(total)) is total else ops.clone(total)
        elif not unshared(total):
            total = buffers.copy(total)
        if self.tensors:
            self.own[id(total)] = total
        self.sums[edge] = total
        return total

    def _added_behind_views(self, edge: Node, patch: Patch) -> bool:
        """Each turn of a loop over `x.T[i]` has a view of its own, and they share the sum of `x`."""
        if type(self) is not Eager or mode.monitors or not parts.is_large(edge.shape, patch.values):
            return False
        base, region = parts.behind_views(edge, self.waiting)
        total = self._own_sum(base)
        view = region.view_of(total) if self.tensors else region.view_of_array(total)
        if self.tensors and views.base_of(view) is not total:
            return False
        if view is not None:
            patch.add_to(view)
        return view is not None

    def wait_for(self, node: Node) -> list[Any]:
        """Until it is taken, this also keeps the node off the engine's short path."""
        return self.waiting.setdefault(node, [])

    def take(self, node: Node) -> Any:
        """The node's whole gradient: ZERO if it is known to be that, and None if there is none."""
        waiting = self.waiting.pop(node, ())
        shares = [part for part in waiting if part is not ZERO]
        if not shares:
            return self.sums.pop(node, ZERO if waiting else None)
        assert node.extras is not None
        grads = Gradients([port[1:3] for port in node.extras.ports], self.tensors)
        for share in shares:
            grads[share.index] = share.grad
        return grads


class Sorted(Eager):
    """Adds in descending order of the forward operations, whatever order they arrive in."""

    def __init__(self, tensors: bool) -> None:
        super().__init__(tensors)
        self.arrivals: dict[Node, list[tuple[int, Any]]] = {}

    def add(self, edge: Node, grad: object, source: int) -> None:
        self.arrivals.setdefault(edge, []).append((source, grad))

    def take(self, node: Node) -> Any:
        arrivals = deque(sorted(self.arrivals.pop(node, ()), key=lambda arrival: -arrival[0]))
        while arrivals:
            super().add(node, arrivals.popleft()[1], 0)
        return super().take(node)
