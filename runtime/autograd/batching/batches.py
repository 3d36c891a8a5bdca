"""One batch from its start to its end: what enters and leaves it, its draws and its writes."""

from __future__ import annotations

import gc
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from runtime.autograd.batching import plans, terms
from runtime.autograd.batching.members import ESCAPED, Batched, Memory, Outside, Pick
from runtime.autograd.batching.plans import Stacks
from runtime.autograd.batching.stacking import Stacking
from runtime.dispatch import boxes, general, layouts, views, writes
from runtime.dispatch.regions import Region
from runtime.facts import Facts
from runtime.graph.nodes import Node, Refusal, rebind
from runtime.graph.recording import mode, switched
from runtime.memory import strides, write_log
from runtime.memory.ownership import root_of
from runtime.operators.operator import Operator
from runtime.operators.registry import ops
from runtime.scopes import Scope, ensured, scope
from runtime.tensor import Payload, Tensor, make, set_payload

RANDOMNESS = ("error", "same", "different")


class Batch(Stacking):
    """One call of `vmap`, or one chunk of it."""

    def __init__(self, size: int, randomness: str) -> None:
        super().__init__(size)
        self.randomness, self.outer = randomness, boxes.batch.get()
        # The tensors that were plain until a batched value was written to them, as they were then.
        self.converted: list[tuple[weakref.ref[Tensor], Any, Node | None]] = []
        self.handed_out: dict[int, Any] = {}
        self.before_draw: Callable[[Any], None] | None = None  # It is given the generator.

    def entered(self, stack: Tensor) -> Tensor:
        """The tensor that stands for each item along the first axis of `stack`."""
        box = Batched(self, stack)
        box.memory = Memory(is_own=False)
        if stack.ndim > 1 and not layouts.is_plainly_row_major(stack) and self.size:
            lying = layouts.strided(stack)
            box.outline = None if lying is None else strides.settled(lying)[0]
        return make(box, Outside([stack._edge], box) if stack._edge and mode.enabled else None)

    def left(self, tensor: Tensor) -> Tensor:
        """The stack of any result, as a tensor that shares memory with no other."""
        if tensor._box is not None and tensor._box.interpreter.level > self.level:
            tensor = ops.clone(tensor)  # Its level of forward mode has closed.
        if not self.holds(tensor):
            return ops.clone(plans.repeated(tensor, self.size))
        stack = self.stack_of(tensor)
        if tensor._box.memory is None and _is_packed(stack._payload):
            root = root_of(stack._array)
            if id(root) not in self.handed_out and root.nbytes == stack._array.nbytes:
                self.handed_out[id(root)] = root
                return stack
        return ops.clone(stack)

    def call(self, operator: Operator, arguments: Sequence[Any]) -> list[Tensor]:
        if not self.open:
            raise RuntimeError(ESCAPED)
        return (self._drawn if operator.is_random else super().call)(operator, arguments)

    def picked(self, row: Tensor, whole: Tensor, indices: list[Tensor | None]) -> None:
        """Make `row`, which is `whole[indices]`, act as a view."""
        base, box = views.base_of(whole), boxes.innermost(row)
        if isinstance(base._box, Batched) and base._box.memory is not None:
            base._box.memory.is_own = False
        if isinstance(box, Batched):
            target = whole if box is row._box else None
            box.pick = Pick(target, indices, base, base._payload, write_log.tick())

    def check_draw(self, source: object) -> None:
        if self.before_draw is not None:
            self.before_draw(source)
        self.has_drawn = self.randomness == "different"
        if self.randomness == "error":
            raise RuntimeError(
                'vmap: the function draws random numbers, and randomness="error". Pass '
                'randomness="different" to give each member its own, or "same" to share them.'
            )

    def _drawn(self, operator: Operator, arguments: Sequence[Any]) -> list[Tensor]:
        tensors = general.tensors_in(arguments)
        self.check_draw(arguments[[kind.rstrip("?") for kind in operator.types].index("Generator")])
        is_batched = any(map(self.holds, tensors))
        with inside(self.outer):
            if self.randomness == "same":
                if is_batched:
                    raise RuntimeError(
                        'vmap: with randomness="same" the members share each draw, so its '
                        'parameters cannot differ between them. Pass randomness="different".'
                    )
                return operator.unpacked(operator.call(arguments))
            sized = None if tensors else Facts(operator, arguments).shape_option
            given = list(arguments)
            if sized is not None:
                given[sized] = (self.size, *given[sized])
                stacks: Stacks = list(operator.unpacked(operator.call(given)))
            else:
                stacks = self.looped(operator, given)
        return general.recorded(operator, arguments, [self._box(stack) for stack in stacks])

    def overwrite(self, base: Tensor, region: Region, value: Tensor) -> Tensor:
        pick = base._box.pick if isinstance(base._box, Batched) else None
        result = self._written(base, region, value)
        if pick is not None:
            if pick.whole is None:
                raise RuntimeError("vmap: in forward mode, write to `a[i, j]` and not to `a[i][j]`")
            writes.overwrite(pick.whole, result, pick.indices)
            self.picked(result, pick.whole, pick.indices)
        return result

    def _written(self, base: Tensor, region: Region, value: Tensor) -> Tensor:
        if not self.holds(base):
            self.converted.append((weakref.ref(base), base._payload, base._edge))
        elif (stored := self._stored(base, region, value)) is not None:
            return stored
        lying = layouts.geometry(base)
        if lying is not None and strides.overlaps(*lying, base.element_size()):
            raise RuntimeError(
                "several elements of this tensor are one in memory; clone() it first"
            )
        result = region.replaced(base, value)
        if type(result._box) is terms.Sum and 4 * value.numel() >= base.numel():
            return result if lying is None else layouts.lay(result, lying[1])
        stack = self.stack_of(result) if self.holds(result) else plans.repeated(result, self.size)
        may_own = stack._box is None and not region.is_whole
        is_ready = stack._box is not None or (_is_packed(stack._payload) and not may_own)
        box = Batched(self, stack if is_ready else ops.clone(stack))
        box.memory = Memory(is_own=True) if may_own else None
        if not mode.enabled and base._edge is not None:  # The values change, and the history stays.
            with switched(enabled=True):
                old = self.stack_of(base) if self.holds(base) else plans.repeated(base, self.size)
            box.edge = old._edge
        result = make(box, result._edge)
        return result if lying is None else layouts.lay(result, lying[1])

    def _stored(self, base: Tensor, region: Region, value: Tensor) -> Tensor | None:
        """Write in place if nothing can tell, so that a loop of writes costs only its parts."""
        old, indices = base._box, region.indices
        if old.memory is None or not old.memory.is_own or region.is_whole:
            return None
        picks = [at for at, index in enumerate(indices or ()) if index is not None]
        if indices and (
            any(indices[at]._box for at in picks) or picks[-1] - picks[0] >= len(picks)
        ):
            return None
        whole = view = self.stack_of(base)
        for operator, options, at in region.steps:
            member = make(Batched(self, view))
            stacks: list[Any] = self._stacks(operator, [member, *options], [view, *options])
            view = stacks[at]
        given, rank = self.stack_of(value), view.ndim - 1
        if indices:
            indices = [None, *indices]
            rank = ops.index(boxes.detach(view), indices).ndim - 1
        if views.base_of(view) is not whole or given._box or value.dtype != base.dtype:
            return None
        if value.ndim > rank or type(whole._edge) is Refusal:
            return None
        given = plans.padded(given, rank) if self.holds(value) else given
        writes.overwrite(view, given, indices, region.accumulate)
        box = Batched(self, whole)
        box.memory, box.outline = old.memory, old.outline
        if not mode.enabled or base.dtype.kind not in "fc":
            return make(box)
        return make(box, writes.history(base, region, value))

    def close(self, tidy: Callable[[], None] | None) -> None:
        """Refuse a batched write to a tensor that outlives the call, which made it or not."""
        for clean in (tidy, gc.collect):
            if clean and any(reference() is not None for reference, _, _ in self.converted):
                clean()
        if self.restore():
            raise RuntimeError(
                "vmap: a batched value was written to an array that outlives the function, which "
                "has room for one member only. Make the array inside the function and return it, "
                "or pass it as a batched argument."
            )

    def restore(self) -> bool:
        self.open, found = False, False
        while self.converted:
            reference, payload, edge = self.converted.pop()
            if (tensor := reference()) is not None:
                set_payload(tensor, payload)
                rebind(tensor, edge)
                views.invalidate(tensor)
                found = True
        return found


@scope
def inside(batch: Batch | None) -> Iterator[None]:
    """Make this the batch that random draws belong to."""
    with ensured(boxes.batch.set, boxes.batch.get()):
        boxes.batch.set(batch)
        yield


class opened(Scope):
    """A new batch. By the end of the block, no local variable may hold a tensor that it wrote to."""

    def __init__(
        self, size: int, randomness: str = "same", tidy: Callable[[], None] | None = None
    ) -> None:
        self.batch, self.tidy = Batch(size, randomness), tidy

    def __enter__(self) -> Batch:
        self.at_end(self._end)
        boxes.batch.set(self.batch)
        return self.batch

    def _leave(self, entries: Any, watch: list[object], *exception: object) -> None:
        batch = self.batch
        try:
            batch.failed = exception[0] is not None or batch.diverged is not None
            if not batch.failed:
                batch.close(self.tidy)
            elif exception[0] is None and batch.diverged:  # A bare `except` has swallowed it.
                raise batch.diverged
        finally:
            super()._leave(entries, watch)

    def _end(self) -> None:
        boxes.batch.set(self.batch.outer)
        self.batch.restore()


def _is_packed(payload: Payload) -> bool:
    return type(payload) is np.ndarray and payload.flags.c_contiguous and payload.flags.writeable
