"""The tracer that runs both arms of a branch, and one step of a loop for all of them.

An arm may assign to variables and write to arrays. Both are taken back when it ends, and become
outputs of its region. If it leaves any other mark, the function cannot be traced.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import CellType

import numpy as np

from gradsmith._compiler import ir
from gradsmith._compiler.control import differences, merging
from gradsmith._compiler.control.merging import Absent, Plan
from gradsmith._compiler.control.sharing import Sharing
from gradsmith._compiler.guards.staging import Unrolled, WorldTracer
from gradsmith._compiler.ir import origins
from gradsmith._compiler.ir.origins import Untraceable
from gradsmith._compiler.trace import regions
from gradsmith._compiler.trace.tracing import Runner, Scope
from gradsmith.frontend import lifetime
from runtime.dispatch import boxes, layouts, views
from runtime.dispatch.regions import Region
from runtime.dtypes import NUMBERS, PUBLIC
from runtime.graph.nodes import rebind
from runtime.graph.recording import mode
from runtime.scopes import ensured, scope
from runtime.tensor import Tensor, make, set_payload

Cells = Mapping[str, CellType]  # The variables that a statement may change.
Held = dict[
    int, tuple[Tensor, Tensor]
]  # By their ids: bases, each with what it holds at some time.

_MOST_REGIONS = 400  # Each takes some ten milliseconds to compile, and a `for` is unrolled.
_DEEPEST = 32  # A recursion that ends on a value would never end here.
# In nodes. Unrolled code is faster, since a loop's backward computes each step again.
_MOST_UNROLLED, _MOST_EXPORTED = 20_000, 400
FEW = 16  # Steps.
_MOST_TRIES = 32  # For one loop.


class _Wider(BaseException):
    """A step has changed more than its loop was taken to carry."""


class Measuring(WorldTracer):
    """A tracer that can tell when a loop is too long to unroll."""

    @property
    def work(self) -> int:
        return len(self.scope.nodes)

    def is_too_long(self, items: range, before: int) -> bool:
        """`before` is what `work` was before the first step, which has just ended."""
        most = _MOST_EXPORTED if self.naming else _MOST_UNROLLED
        is_countable = max(abs(items.start), abs(items.stop)) < 2**62
        return is_countable and len(items) > FEW and len(items) * (self.work - before) > most


class Stager(Measuring):
    checks_integers = True

    def __init__(self, run: Runner, unrolled: Unrolled) -> None:
        super().__init__(run, unrolled)
        self.sharing = Sharing()
        self.before: dict[Scope, Held] = {}  # What each open region has written to, outside it.
        self.blanks: set[ir.Value] = set()  # Outputs of regions that nothing will read.
        self.count = 0
        self.is_keeping = False  # Whether a loop that could be unrolled is open.

    @property
    def work(self) -> int:
        return super().work + self.count * (_MOST_UNROLLED // _MOST_REGIONS)

    def keeps(self, items: range, before: int) -> bool:
        return self.is_too_long(items, before) and self._line() not in self.unrolled

    def _line(self) -> ir.Origin | None:
        return origins.origin_of(origins.user_frame())

    @scope
    def or_else_unrolled(self) -> Iterator[None]:
        """If the loop cannot be kept, the trace begins again, and unrolls it."""
        line = self._line()
        try:
            with ensured(setattr, self, "is_keeping", self.is_keeping):
                self.is_keeping = True
                yield
        except Untraceable:
            if not self.is_spoilt:
                self.is_spoilt, self.unrolled[line] = True, None
            raise

    def branch(self, holds: Tensor, arms: Sequence[Callable[[], object]], cells: Cells) -> None:
        with self._statement(arms, cells) as (first, check):
            taken, ways = bool(self.lifted(holds)._box.example), []
            for arm, case in zip(arms, (True, False), strict=True):
                with self.inner(taken == case) as region, self._undone(cells, first):
                    arm()
                    ways.append((region, _contents(cells), _now(self.before[region])))
                check()
            ends = [end for _, end, _ in ways]
            plans = [merging.common(values) for values in zip(*ends, strict=True)]
            bases = list({key: pair[0] for way in ways for key, pair in way[2].items()}.values())

            def outputs(end: Sequence[object], written: Held) -> list[Tensor]:
                with self._undone(cells, first):
                    for base, tensor in written.values():
                        self._install(base, tensor)
                    return self._outputs(plans, end, bases)

            then, otherwise = (functools.partial(outputs, *way[1:]) for way in ways)
            results = regions.branched(self, holds, then, otherwise, [way[0] for way in ways])
            self._inputs(results, plans, cells, bases, ends)

    def loop(
        self, holds: Tensor, step: Callable[[], Tensor], cells: Cells, length: int | None = None
    ) -> None:
        """`step` says whether to go on, unless there is a `length`.

        The carries grow until a step changes nothing else.
        """
        with self._statement(step, cells) as (first, check):
            ends, written = [first], dict[int, Tensor]()

            def planned() -> tuple[list[Plan], list[int]]:
                return [merging.common(values) for values in zip(*ends, strict=True)], [*written]

            def body(carries: list[Tensor], rows: list[Tensor]) -> list[Tensor]:
                with self._undone(cells, first):
                    self._inputs(carries[1:], plans, cells, bases, [first])
                    goes_on = step()
                    ends.append(_contents(cells))
                    written.update({key: pair[0] for key, pair in self.before[self.scope].items()})
                    if planned() != (plans, keys):
                        raise _Wider
                    self._refuse_carried_aliases(plans, (first, ends[-1]), bases)
                    return [goes_on, *self._outputs(plans, ends[-1], bases)]

            for _ in range(_MOST_TRIES):
                self._spend()
                (plans, keys), bases = planned(), [*written.values()]
                given, results = [holds, *self._outputs(plans, first, bases)], None
                with contextlib.suppress(_Wider):
                    if length is None:
                        results = regions.repeated(self, body, given)
                    else:
                        results = regions.looped(self, body, given, [], length, False)
                check()
                if results is not None:
                    return self._inputs(results[1:], plans, cells, bases, [first, ends[-1]])
            raise Untraceable("a loop on a value changes something new on each step")

    @scope
    def _statement(
        self, code: object, cells: Cells
    ) -> Iterator[tuple[list[object], Callable[[], None]]]:
        """What the variables hold, and a check that `code` has left everything else as it was."""

        def check() -> None:
            if footprint is None or (self.footprint(code), mode.enabled) != (footprint, enabled):
                raise Untraceable("a branch or a loop on a value has a side effect")

        self._spend()
        if mode.levels or boxes.batch.get():
            raise Untraceable("it branches on a value in forward mode or under vmap")
        try:
            for value in (first := _contents(cells)):  # A write to a plain array would be unseen.
                if type(value) is np.ndarray and value.dtype in PUBLIC and value.flags.writeable:
                    lifetime.writable(value)
            footprint, enabled = self.footprint(code), mode.enabled
            yield first, check
        except Exception as error:  # The user's handlers must not see what only one way raises.
            where = origins.raised_at(error.__traceback__)
            raise Untraceable(f"tracing raised {type(error).__name__}: {error}", where) from error

    def _spend(self) -> None:
        self.count += 1
        if self.count > _MOST_REGIONS or len(self.before) > _DEEPEST:
            raise Untraceable("it branches on values too often")

    @scope
    def _undone(self, cells: Cells, first: Sequence[object]) -> Iterator[None]:
        """Lets the current region change the variables, and write to tensors from outside it."""

        def undo() -> None:
            _assign(cells, first)
            for base, tensor in self.before.pop(region).values():
                _hold(base, tensor)

        self.before[region := self.scope] = {}
        with ensured(undo):
            yield

    def _outputs(
        self, plans: Sequence[Plan], values: Sequence[object], bases: Sequence[Tensor]
    ) -> list[Tensor]:
        leaves = _leaves(plans, values)
        given = [*itertools.starmap(merging.as_tensor, leaves), *bases]
        tensors = [_copy(self.lifted(tensor)) for tensor in given]
        for (slot, value), tensor in zip(leaves, tensors, strict=False):
            self.has_numbers |= type(value) in NUMBERS and slot.dtype.itemsize >= 8
            if value is Absent.NOTHING:
                self.blanks.add(tensor._box.value)
        if not mode.enabled and any(tensor._edge for tensor in tensors):
            raise Untraceable("a branch under no_grad may leave a tensor its history")
        return tensors

    def _inputs(
        self,
        tensors: Sequence[Tensor],
        plans: Sequence[Plan],
        cells: Cells,
        bases: Sequence[Tensor],
        ends: Iterable[Sequence[object]],
    ) -> None:
        """The reverse of `_outputs`. `ends` has what the variables held on each way here."""
        supply = iter(tensors)
        _assign(cells, [merging.built(plan, supply) for plan in plans])
        for base, tensor in zip(bases, supply, strict=True):
            self._install(base, layouts.lay(tensor, layouts.strided(base).strides))
        for end in ends:
            for (slot, source), merged in zip(_leaves(plans, end), tensors, strict=False):
                self.sharing.note(slot, merged, source)

    def _refuse_carried_aliases(
        self, plans: Sequence[Plan], ends: Iterable[Sequence[object]], bases: Sequence[Tensor]
    ) -> None:
        for slot, value in (leaf for end in ends for leaf in _leaves(plans, end)):
            if (
                slot.form in ("array", "tensor")
                and (tensor := merging.tensor_in(value)) is not None
            ):
                own = views.base_of(tensor)
                sharers = [own, getattr(tensor._box, "pick", None), *self.sharing.others(own)]
                if sharers[1] or {*map(id, sharers)} & {*map(id, bases)}:
                    raise Untraceable("a loop carries a view of an array that it writes to")

    def _install(self, base: Tensor, tensor: Tensor) -> None:
        self._note_write(base)
        _hold(base, tensor)

    def overwrite(self, base: Tensor, region: Region, value: Tensor) -> Tensor:
        if self.is_keeping and region.indices is not None:
            raise Untraceable("each step would save a whole array, to change a part")
        return super().overwrite(base, region, value)

    def may_write(self, base: Tensor) -> None:
        if self.sharing.others(base):
            raise Untraceable(
                "it writes to an array that a branch or a loop may have made an alias"
            )
        self._note_write(base)

    def _note_write(self, base: Tensor) -> None:
        box = base._box
        if self.scope not in self.before or (box is not None and box.pick):
            super().may_write(base)
        elif box is None or box.scope is not self.scope:
            self.before[self.scope].setdefault(id(base), (base, _copy(base)))

    def check_graph(self, graph: ir.Graph, wanted: Sequence[bool]) -> None:
        if self.count and self.world.code.may_identify:
            raise Untraceable("it branches on a value, and may ask whether two objects are one")
        if self.has_numbers and any(map(differences.may_widen, ir.walk(graph.nodes))):
            raise Untraceable("a Python number that depends on values may promote unlike an array")
        variables = {*itertools.compress(graph.inputs, wanted)}
        if not mode.numpy and differences.sometimes_reached(graph, self.blanks) & variables:
            raise Untraceable("a branch on a value decides whether a tensor gets a gradient")


def _leaves(plans: Sequence[Plan], values: Sequence[object]) -> list[tuple[merging.Slot, object]]:
    return [*itertools.chain(*map(merging.leaves, plans, values))]


def _contents(cells: Cells) -> list[object]:
    """After a `return`, no variable that is unbound will be read."""
    empty = CellType()
    values = {name: cell.cell_contents for name, cell in cells.items() if cell != empty}
    absent = Absent.NOTHING if values.get(merging.RUNNING) is False else Absent.UNBOUND
    return [values.get(name, absent) for name in cells]


def _assign(cells: Cells, values: Iterable[object]) -> None:
    for cell, value in zip(cells.values(), values, strict=True):
        cell.cell_contents = value
        if value is Absent.UNBOUND:
            del cell.cell_contents


def _now(held: Held) -> Held:
    return {key: (base, _copy(base)) for key, (base, _) in held.items()}


def _copy(tensor: Tensor) -> Tensor:
    return make(tensor._payload, tensor._edge)


def _hold(base: Tensor, tensor: Tensor) -> None:
    set_payload(base, tensor._payload)
    rebind(base, tensor._edge)
    views.invalidate(base)
