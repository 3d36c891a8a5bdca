"""The box of a tensor that stands for every member of a batch.

Such a tensor has two histories. Its own edge leads through nodes with the shapes of one member, and
serves the derivatives that are taken inside the batch. The edge of its stack leads through the calls
that really ran, and serves those that are taken outside.

A write gives the tensor a new stack, and its views are taken again from that. So no saved value
ever changes, and a tensor that was plain can take a batched value.
"""

from __future__ import annotations

import copy
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from runtime.dispatch import boxes, layouts
from runtime.dispatch.boxes import Box, Interpreter
from runtime.dispatch.gradients import has_nan
from runtime.dispatch.saved import buffers_of
from runtime.graph.nodes import Node, Refusal
from runtime.graph.recording import mode
from runtime.memory import write_log
from runtime.tensor import ARRAYS, Tensor, make

ESCAPED = (
    "vmap: this value was kept from inside the function, where it stood for a whole batch. Return "
    "it from that function."
)


class Outside(Refusal):
    """Leads from a member's history to what only its stack's history can reach."""

    __slots__ = ()

    def __init__(self, edges: Sequence[Node], like: Box) -> None:
        reason = (
            "vmap: a gradient that is taken inside the function cannot follow a batched value back "
            "to a tensor from outside. Make that tensor an argument, and use func.grad."
        )
        super().__init__(edges, like, reason)


class Memory:
    """Stands with a stack and its views while their memory may still be written in place."""

    def __init__(self, is_own: bool) -> None:
        self.is_own = is_own  # Or else it is the caller's, or something may have saved it.


class Pick(NamedTuple):
    """`whole[indices]` by batched integers. For one member it is a view, and here a copy."""

    whole: Tensor | None  # None where a write cannot be passed on.
    indices: list[Tensor | None]
    base: Tensor
    payload: Any  # What the base held when the copy was made.
    stamp: int

    def check(self) -> None:
        arrays = buffers_of(self.payload)
        is_written = any(write_log.overwritten_since(array, self.stamp) for array in arrays)
        if is_written or self.base._payload is not self.payload:
            raise RuntimeError(
                "vmap: a row that a batched index picked is read after a write to its array. Copy "
                "the row, or pick it again."
            )


class Batched(Box):
    interpreter: Any  # Its batch.
    memory: Memory | None = None
    outline: Any = None  # An array that lies in memory as one member seems to. None is row-major.
    is_alias = False
    pick: Pick | None = None

    def __init__(self, batch: Interpreter, stack: Tensor) -> None:
        self.interpreter, self.payload, self.edge = batch, stack._payload, stack._edge
        self.shape, self.dtype = self.payload.shape[1:], self.payload.dtype

    def concrete(self, purpose: str) -> Any:
        """Printing shows the whole batch. So does all else once the function has raised."""
        if purpose == "printing" or self.interpreter.failed:
            payload = self.payload
            return payload if isinstance(payload, ARRAYS) else payload.concrete(purpose)
        if not self.interpreter.open:
            raise RuntimeError(ESCAPED)
        raise RuntimeError(
            f"vmap: {purpose} needs one value, but this one differs between the members of the "
            "batch. Choose between values with `where`, or leave this argument out of the batch "
            "with in_dims=None."
        )

    def has_nan(self) -> bool:
        return has_nan(make(self.payload))

    def has_tangent(self) -> bool:
        return boxes.has_tangent(make(self.payload))

    def is_batched(self) -> bool:
        return True

    def detached(self) -> Batched:
        box = copy.copy(self)
        box.payload, box.edge = boxes.detach(make(self.payload))._payload, None
        return box

    def arrays(self) -> Iterable[Any]:
        return buffers_of(self.payload)

    def strided(self) -> Any:
        if self.outline is None and all(type(size) is int for size in self.shape):
            self.outline = np.zeros(self.shape, self.dtype)
        return self.outline

    def restrided(self, wanted: tuple[int, ...]) -> Batched:
        box = copy.copy(self)
        box.outline = layouts.restrided(self.strided(), wanted)
        return box

    def aliases(self, source: Any) -> bool:
        return self.is_alias

    def as_gradient(self, grad: Tensor, of: Tensor) -> Tensor:
        if mode.current_pass.accumulate:
            raise RuntimeError("vmap: .grad cannot hold a batch of gradients. Use func.grad.")
        return grad
