"""Accumulators add up the gradients that reach a node. Each belongs to one backward pass."""

from __future__ import annotations

import math
from collections import deque
from typing import Any

import numpy as np

from runtime.gradients import ZERO, Gradients, fitted
from runtime.graph import Node, Share
from runtime.kernels import blocks, buffers
from runtime.kernels.patches import Patch
from runtime.ownership import unshared

_IN_PLACE = 1 << 10  # Elements. Below this, asking who owns a buffer costs more than a new one.


class _Waiting:
    """What has reached a node and is not in its sum yet."""

    __slots__ = ("parts", "size")

    def __init__(self) -> None:
        self.parts: list[Any] = []
        self.size = 0


class Eager:
    """Adds each gradient as it arrives, in place once it owns the buffer.

    A patch, the gradient of a slice or of some rows, waits until there is a dense gradient to add
    it to, or until an array's worth is waiting. A loop over `x[i]` then costs the size of `x` once,
    and not once for each turn.
    """

    def __init__(self, tensors: bool) -> None:
        self.tensors = tensors
        self.sums: dict[Node, Any] = {}
        self.waiting: dict[Node, _Waiting] = {}

    def add(self, edge: Node, grad: Any, source: int) -> None:
        """Take a gradient for `edge` from the node whose stamp is `source`."""
        if type(grad) is Share or grad is ZERO or isinstance(grad, Patch):
            waiting = self.wait_for(edge)
            waiting.parts.append(grad)
            if isinstance(grad, Patch):
                waiting.size += grad.size
                if edge in self.sums or waiting.size > math.prod(edge.shape):
                    self._settle(edge, waiting)
            return
        grad = fitted(grad, edge)
        total = self.sums.pop(edge, None)
        if total is None:
            total = grad
        elif self.tensors or total.size < _IN_PLACE:
            total = total + grad
        elif unshared(total):
            total += grad
        else:
            total = blocks.apply_ufunc(np.add, total, grad)
        self.sums[edge] = total

    def wait_for(self, node: Node) -> _Waiting:
        """Until it is taken, this also keeps the node off the engine's short path."""
        return self.waiting.get(node) or self.waiting.setdefault(node, _Waiting())

    def take(self, node: Node) -> Any:
        """The node's whole gradient: ZERO if it is known to be that, and None if there is none."""
        waiting = self.waiting.pop(node, None)
        if waiting is None or not waiting.parts:
            return self.sums.pop(node, None)
        shares = [part for part in waiting.parts if type(part) is Share]
        if shares:
            assert node.extras is not None
            grads = Gradients([port[1:3] for port in node.extras.ports], self.tensors)
            for share in shares:
                grads[share.index] = share.grad
            return grads
        self._settle(node, waiting)
        return self.sums.pop(node, ZERO)

    def _settle(self, node: Node, waiting: _Waiting) -> None:
        patches = [part for part in waiting.parts if isinstance(part, Patch)]
        if patches:
            waiting.parts, waiting.size = [], 0
            total = self.sums.pop(node, None)
            if total is None:
                total = buffers.zeros(node.shape, node.dtype)
            elif not unshared(total):
                total = buffers.copy(total)
            for patch in patches:
                patch.add_to(total)
            self.sums[node] = total


class Sorted(Eager):
    """Adds in descending order of the forward operations, whatever order they arrive in."""

    def __init__(self, tensors: bool) -> None:
        super().__init__(tensors)
        self.arrivals: dict[Node, list[tuple[int, Any]]] = {}

    def add(self, edge: Node, grad: Any, source: int) -> None:
        self.arrivals.setdefault(edge, []).append((source, grad))

    def take(self, node: Node) -> Any:
        arrivals = deque(sorted(self.arrivals.pop(node, ()), key=lambda arrival: -arrival[0]))
        while arrivals:
            # Patches that are waiting came earlier. Alone they can go on waiting, in their order.
            if node in self.waiting and not isinstance(arrivals[0][1], Patch):
                self._settle(node, self.waiting[node])
            super().add(node, arrivals.popleft()[1], 0)
        return super().take(node)
