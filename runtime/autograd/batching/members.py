"""The box of a tensor that stands for every member of a batch.

Such a tensor has two histories. Its own edge leads through nodes with the shapes of one member, and
serves the derivatives that are taken inside the batch. The edge of its stack leads through the calls
that really ran, and serves those that are taken outside.

A write gives the tensor a new stack, and its views are taken again from that. So a tensor that was
plain can take a batched value. Later writes go into that stack, of which nodes save only copies.
"""

from __future__ import annotations

import copy
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from runtime.dispatch import boxes, layouts
from runtime.dispatch.boxes import Box, Interpreter
from runtime.dispatch.gradients import has_nan
from runtime.dispatch.saved import buffers_of, open_levels
from runtime.graph.nodes import Node, Refusal
from runtime.graph.recording import mode
from runtime.memory import write_log
from runtime.tensor import ARRAYS, Payload, Tensor, make

ESCAPED = (
    "vmap: this value was kept from inside the function, where it stood for a whole batch. Return "
    "it from that function."
)


class Diverged(BaseException):
    """The members cannot go on together. It is no error, so handlers for those must let it by."""

    def __init__(self, batch: Members, choices: np.ndarray | None) -> None:
        self.batch = batch
        self.choices = choices  # A number for each member, if those that agree may stay together.


class Members(Interpreter):
    """What boxes know of their batch."""

    may_part = False  # Its owner runs the members again, in groups, after `Diverged`.
    is_lazy = False  # Its values are rows or columns of a Jacobian: see `terms`.
    has_drawn = False  # The members have drawn random numbers of their own.
    diverged: Diverged | None = None

    def __init__(self, size: int) -> None:
        self.level, self.size = write_log.tick(), size
        self.open, self.failed = True, False
        self._numbers: dict[Hashable, int] = {}
        self.stamps: dict[tuple[int, int], int] = {}  # By first pass and member: see `written`.

    def holds(self, tensor: Tensor) -> bool:
        return tensor._box is not None and tensor._box.interpreter is self

    def number(self, key: Hashable) -> int:
        """A positive number, which is the same for equal keys."""
        return self._numbers.setdefault(key, len(self._numbers) + 1)

    def part(self, choices: np.ndarray | None = None) -> None:
        if self.may_part and self.size:
            self.diverged = Diverged(self, choices)
            raise self.diverged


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
    is_sound = False  # It is known to have no NaN that an exact zero could clear.
    pick: Pick | None = None

    def __init__(self, batch: Members, stack: Tensor) -> None:
        self.payload = payload = stack._box or stack._array
        self.interpreter, self.edge = batch, stack._edge
        self.shape, self.dtype = payload.shape[1:], payload.dtype

    def concrete(self, purpose: str) -> Any:
        """Printing shows the whole batch. So does all else once the function has raised."""
        batch, payload = self.interpreter, self.payload
        shows_all = purpose == "printing" or batch.failed
        if not (shows_all or batch.open):
            raise RuntimeError(ESCAPED)
        if shows_all or (batch.may_part and batch.size):
            values: Any = payload if isinstance(payload, ARRAYS) else payload.concrete(purpose)
            if shows_all:
                return values
            # To keep only the draws on which the members agree would favour the likelier ones.
            if self.dtype.kind in "fc" or values.size != batch.size or batch.has_drawn:
                batch.part()
            if (values != values[0]).any():
                batch.part(values.ravel())
            return values[0].copy()
        raise RuntimeError(
            f"{purpose} needs one value, but this one stands for a batch of {batch.size}. Choose "
            "between values with `where`."
        )

    def has_nan(self) -> bool:
        return not self.is_sound and has_nan(make(self.payload))

    def has_tangent(self) -> bool:
        return bool(open_levels) and boxes.has_tangent(make(self.payload))

    def is_batched(self) -> bool:
        return True

    def detached(self) -> Batched:
        box = copy.copy(self)
        box.payload, box.edge = boxes.detach(make(self.payload))._payload, None
        return box

    def arrays(self) -> Iterable[Any]:
        return buffers_of(self.payload)

    def strided(self) -> np.ndarray | None:
        if self.outline is None and all(type(size) is int for size in self.shape):
            self.outline = np.empty(self.shape, self.dtype)
        return self.outline

    def restrided(self, wanted: tuple[int, ...]) -> Batched:
        box = copy.copy(self)
        box.outline = layouts.restrided(self.strided(), wanted)
        return box

    def aliases(self, source: Payload) -> bool:
        return self.is_alias

    def as_gradient(self, grad: Tensor, of: Tensor) -> Tensor:
        if mode.current_pass.accumulate:
            raise RuntimeError("vmap: .grad cannot hold a batch of gradients. Use func.grad.")
        return grad
