"""The interpreter that runs an operator on a batch: by a rule if there is one, or else in a loop."""

from __future__ import annotations

import copy
import functools
import gc
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from runtime.autograd.batching import plans, terms, written
from runtime.autograd.batching.members import ESCAPED, Batched, Members, Memory, Outside, Pick
from runtime.autograd.batching.plans import Stacks
from runtime.dispatch import boxes, general, layouts, views, writes
from runtime.dispatch.regions import Region
from runtime.dispatch.saved import buffers_of
from runtime.dtypes import REAL
from runtime.errors import BadValue
from runtime.facts import Facts
from runtime.graph.nodes import Node, Refusal, rebind
from runtime.graph.recording import announce, mode, switched
from runtime.kernels.blocks import LARGE
from runtime.memory import strides, write_log
from runtime.memory.ownership import root_of
from runtime.operators.operator import Operator
from runtime.operators.registry import ops
from runtime.scopes import ensured, scope
from runtime.tensor import Tensor, make, set_payload

RANDOMNESS = ("error", "same", "different")


class Batch(Members):
    """One call of `vmap`, or one chunk of it."""

    def __init__(self, size: int, randomness: str) -> None:
        super().__init__(size)
        self.randomness, self.outer = randomness, boxes.batch.get()
        # The tensors that were plain until a batched value was written to them, as they were then.
        self.converted: list[tuple[weakref.ref[Tensor], Any, Node | None]] = []
        self.handed_out: dict[int, Any] = {}
        self.before_draw: Callable[[Any], None] | None = None  # It is given the generator.
        self.stamps: dict[tuple[int, int], int] = {}

    def entered(self, stack: Tensor) -> Tensor:
        """The tensor that stands for each item along the first axis of `stack`."""
        box = Batched(self, stack)
        box.memory = Memory(is_own=False)
        if stack.ndim > 1 and not layouts.is_plainly_row_major(stack) and self.size:
            lying = layouts.strided(stack)
            box.outline = None if lying is None else strides.settled(lying)[0]
        return make(box, Outside([stack._edge], box) if stack._edge and mode.enabled else None)

    def stack_of(self, tensor: Tensor) -> Tensor:
        """The stack of a batched tensor. Any other is returned as it is."""
        box, edge = tensor._box, tensor._edge
        if box is None or box.interpreter is not self:
            return tensor
        if box.pick is not None:
            box.pick.check()
        if type(edge) is Refusal:  # What has no derivative for a member has none for the stack.
            return make(box.payload, Refusal(edge.edges, box.payload, *edge.options))
        return make(box.payload, edge and box.edge)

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

    def expands(self, operator: Operator, arguments: Sequence[Any]) -> bool:
        if "pointwise" in operator.kind or written.written_rule(operator):
            return False
        return self._derived(operator, arguments) is None

    def short_call(self, operator: Operator, given: Sequence[Any]) -> Tensor | None:
        """A pointwise call whose arguments need no conversion, or else None."""
        if "pointwise" not in operator.kind or not _is_simple(operator):
            return None
        dtype, is_batched = None, False
        for kind, value in zip(operator.types, given, strict=True):
            if kind != "Tensor":
                if kind != "Scalar" or type(value) not in (int, float):
                    return None
                continue
            if not isinstance(value, Tensor) or not (value._box is None or self.holds(value)):
                return None
            own, is_batched = (value._box or value._array).dtype, is_batched or bool(value._box)
            if own is not dtype and (dtype is not None or own not in REAL):
                return None
            dtype = own
        return self.call(operator, given)[0] if is_batched and not mode.interceptor else None

    def call(self, operator: Operator, arguments: Sequence[Any]) -> list[Tensor]:
        if not self.open:
            raise RuntimeError(ESCAPED)
        tensors = general.tensors_in(arguments)
        if operator.is_random:
            return self._drawn(operator, arguments, tensors)
        results: Any = self.is_lazy and terms.applied(self, operator, arguments)
        is_view, is_recorded = "view" in operator.kind, False
        if mode.enabled and operator.backward is not None:
            is_recorded = any([tensor._edge for tensor in tensors])
            if is_recorded and not is_view:
                arguments = self._for_saving(operator, arguments)
        if results:
            pass
        elif operator.function is ops.clone and tensors[0]._box.memory is None:
            results = [Batched(self, self.stack_of(tensors[0]))]  # It never changes.
            results[0].is_sound = tensors[0]._box.is_sound
        else:
            stacks = general.each_tensor(arguments, self.stack_of)
            results = list(map(self._box, self._stacks(operator, list(arguments), stacks)))
            if len(operator.factors) == 2 and mode.current_pass is not None:
                results[0].is_sound = _is_sound_product(results[0].payload, stacks)
        if is_recorded or mode.unrecorded is not None:
            outputs = general.recorded(operator, arguments, results)
            if (node := general.node_of(outputs)) is not None:
                node.extend().boxed = any(map(_is_sharded, results))
        else:
            outputs = list(map(make, results))
        if is_view:
            self._viewed(operator, arguments, results)
        elif any([len(box.shape) > 1 for box in results]):
            _lay_out(operator, outputs, tensors)
        return outputs

    def _for_saving(self, operator: Operator, arguments: Sequence[Any]) -> list[Any]:
        """The arguments, with a copy of each that the call may save and a write may then change."""

        def private(tensor: Tensor) -> Tensor:
            box = tensor._box
            if not self.holds(tensor) or box.memory is None or not box.memory.is_own:
                return tensor
            stack, box = ops.clone(self.stack_of(tensor)), copy.copy(box)
            box.payload, box.edge, box.memory = stack._payload, stack._edge, None
            return make(box, tensor._edge)

        assert operator.backward is not None
        pairs, saves = zip(operator.names, arguments, strict=True), operator.backward.saves
        return [general.each_tensor([v], private)[0] if name in saves else v for name, v in pairs]

    def _box(self, stack: Tensor | None) -> Any:
        if stack is None:
            return ops.zeros((0,))._payload
        if self.holds(stack):  # A written rule has worked on members.
            return Batched(self, self.stack_of(stack))
        return Batched(self, stack)

    def _stacks(self, operator: Operator, members: list[Any], stacks: list[Any]) -> Stacks:
        if "pointwise" in operator.kind and operator.axes is None:
            places = [at for at in operator.tensor_positions if members[at] is not None]
            rank, given = max([len(members[at]._payload.shape) for at in places]), list(stacks)
            for at in places:
                if stacks[at] is not members[at]:
                    given[at] = plans.padded(stacks[at], rank)
            if rank == 2 and operator.function is ops.mul_tensor:
                if (product := written.outer_product(*given)) is not None:
                    return [product]
            return list(operator.unpacked(operator.call(given)))
        if operator.name == "_at_tip" and not operator.is_users:
            return self._marked(operator, members, stacks)
        if self.size and (by_hand := written.written_rule(operator)):
            if (found := by_hand(written.Call(operator, members, stacks, self.size))) is not None:
                return found
        if rule := self._derived(operator, members):
            return rule(stacks)
        return self.looped(operator, members)

    def _derived(self, operator: Operator, members: Sequence[Any]) -> plans.Rule | None:
        if operator.function is None or written.couples_members(operator, list(members)):
            return None
        batched = tuple(map(self.holds, general.tensors_in(members)))
        return plans.derived_rule(operator, members, batched, self.size)

    def looped(
        self,
        operator: Operator,
        members: list[Any],
        options: Callable[[int], list[Any]] = lambda _: [],
    ) -> Stacks:
        """One call for each member. `options` may give each its own last arguments."""
        if not self.size:
            raise BadValue("vmap: it runs once for each member, and the batch is empty")
        tensors = general.tensors_in(members)
        parts = [ops.unbind(self.stack_of(t), 0) if self.holds(t) else None for t in tensors]
        call = operator.call if operator.function else lambda a: general.general_call(operator, a)
        results = []
        for k in range(self.size):
            supply = (
                t if part is None else part[k] for t, part in zip(tensors, parts, strict=True)
            )
            given, own = general.each_tensor(members, lambda _, s=supply: next(s)), options(k)
            results.append(operator.unpacked(call([*given[: len(given) - len(own)], *own])))
        caches = Facts(operator, members).caches if operator.axes and "~" in operator.axes else ()
        shapes = [[t.shape for at, t in enumerate(r) if at not in caches] for r in results]
        if self.has_drawn and operator.axes and Facts(operator, members).depends_on_values:
            self.part()
        if other := next((found for found in shapes if found != shapes[0]), None):
            self.part(np.array([self.number(tuple(found)) for found in shapes]))
            raise RuntimeError(
                f"vmap: the members of the batch give results of different shapes, "
                f"{[*map(list, shapes[0])]} and {[*map(list, other)]}. In place of `x[mask]`, "
                "which keeps a different number of elements in each, write `where(mask, x, 0)`."
            )
        columns = enumerate(zip(*results, strict=True))
        return [None if at in caches else ops.stack(list(column), 0) for at, column in columns]

    def _marked(self, operator: Operator, members: list[Any], stacks: list[Any]) -> Stacks:
        """A marker's cotangent must have the shape of its cone: see `runtime.autograd.cones`."""
        call = written.Call(operator, members, stacks, self.size)
        if call.is_batched(2):
            return [operator.call([*map(call.stack, range(3)), *members[3:]])]
        # The members share the cone, so each is a first pass of its own.
        stamp = members[-1]
        return self.looped(
            operator, members, lambda k: [self.stamps.setdefault((stamp, k), write_log.tick())]
        )

    def _viewed(self, operator: Operator, arguments: Sequence[Any], results: list[Any]) -> None:
        source = arguments[0]._box
        lying = source.strided()
        try:
            found = operator.unpacked(operator.forward(lying, *arguments[1:]))
        except (AttributeError, TypeError):  # A size is a value of a graph.
            found = [None] * len(results)
        for box, outline in zip(results, found, strict=True):
            box.outline, box.memory, box.is_sound = outline, source.memory, source.is_sound
            box.is_alias = outline is None or views.shares_memory(outline, lying)
            box.pick = source.pick if box.is_alias else None
            if not box.is_alias and box.memory is not None:  # Its stack may be a view all the same.
                box.memory.is_own = False

    def picked(self, row: Tensor, whole: Tensor, indices: list[Tensor | None]) -> None:
        """Make `row`, which is `whole[indices]`, act as a view."""
        base, box = views.base_of(whole), row._box
        if isinstance(base._box, Batched) and base._box.memory is not None:
            base._box.memory.is_own = False
        target = whole if isinstance(box, Batched) else None
        while hasattr(box, "primal"):
            box = box.primal
        if isinstance(box, Batched):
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

    def _drawn(
        self, operator: Operator, arguments: Sequence[Any], tensors: list[Tensor]
    ) -> list[Tensor]:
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
            view = self._stacks(operator, [member, *options], [view, *options])[at]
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
        node = writes.CopySlices()
        node.start((base._edge, value._edge), box.shape, box.dtype)
        node.options = (region._replace(indices=None),)
        node.saved = (general.payloads_of(region.indices),) if region.indices else ()
        node.extend()
        announce(node)
        return make(box, node)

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


@scope
def opened(
    size: int, randomness: str = "same", tidy: Callable[[], None] | None = None
) -> Iterator[Batch]:
    """A new batch. By the end of the block, no local variable may hold a tensor that it wrote to."""
    batch = Batch(size, randomness)
    with ensured(batch.restore), inside(batch):
        try:
            yield batch
            if batch.diverged is not None:  # A bare `except` has swallowed it.
                raise batch.diverged
        except BaseException:
            batch.failed = True
            raise
        batch.close(tidy)


@functools.lru_cache(maxsize=1024)
def _is_simple(operator: Operator) -> bool:
    """Whether the general way would hand a call on real values of one dtype over as it is."""
    if operator.forward is None or operator.backward is None or operator.returns is not None:
        return False
    return operator.promotion in (None, "common", "float", "same") and not operator.is_random


def _is_packed(payload: Any) -> bool:
    return type(payload) is np.ndarray and payload.flags.c_contiguous and payload.flags.writeable


def _is_sound_product(product: Any, stacks: list[Any]) -> bool:
    """Finite factors meet no zero with an infinity, and may be far quicker to search."""
    if type(product) is not np.ndarray or product.size < LARGE:
        return False
    factors = [tensor._array for tensor in general.tensors_in(stacks)]
    is_small = 8 * sum([factor.size for factor in factors]) < product.size
    return is_small and all([np.isfinite(factor).all() for factor in factors])


def _is_sharded(payload: Any) -> bool:
    return mode.interceptor is None and not buffers_of(payload)


def _lay_out(operator: Operator, outputs: list[Tensor], operands: list[Tensor]) -> None:
    """Give each result the strides that one member's would have, since they decide what is a view."""
    if not all(map(_is_row_major, operands)) or "columns" in operator.layout:
        for rule, output in zip(operator.layout * len(outputs), outputs, strict=False):
            layouts.lay_out(rule, output, *operands)


def _is_row_major(tensor: Tensor) -> bool:
    box = tensor._box
    if isinstance(box, Batched):
        return box.outline is None or box.outline.flags.c_contiguous
    return layouts.is_plainly_row_major(tensor)
