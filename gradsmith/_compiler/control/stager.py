"""The tracer that runs both arms of a branch.

An arm may assign to variables and write to arrays. Both are taken back when it ends, and become
outputs of its region. If it leaves any other mark, the function cannot be traced.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import CellType
from typing import Any, NamedTuple

from gradsmith._compiler import ir
from gradsmith._compiler.control import differences, lists, merging, sharing
from gradsmith._compiler.control.merging import Absent, Held, Plan
from gradsmith._compiler.control.sharing import FOREVER, Fact
from gradsmith._compiler.control.surroundings import Cell, Surroundings, Variable
from gradsmith._compiler.guards.guards import same_items
from gradsmith._compiler.guards.staging import Unrolled, WorldTracer
from gradsmith._compiler.ir import origins
from gradsmith._compiler.ir.origins import Untraceable
from gradsmith._compiler.trace import regions
from gradsmith._compiler.trace.scopes import Scope
from gradsmith._compiler.trace.traced import Traced, example_of
from gradsmith._compiler.trace.tracing import Runner
from runtime.dispatch import layouts, views
from runtime.graph.nodes import rebind
from runtime.graph.recording import mode
from runtime.operators.operator import Operator
from runtime.scopes import ensured, scope
from runtime.tensor import Tensor, make, set_payload

Cells = Mapping[str, CellType]  # The variables that a statement's text may change.
Contents = dict[Tensor, Tensor]  # Bases, each with what it holds at some time.

_MOST_REGIONS = 400  # Each takes some ten milliseconds to compile.
_DEEPEST = 32  # A recursion that ends on a value would never end here.
MOST_TRIES = 32  # For one statement.


class Statement:
    """The variables of a branch or a loop, and the lists that it appends to."""

    def __init__(self, tracer: Stager, code: object, cells: Cells) -> None:
        self.depth, self.running = tracer.scope.depth, cells.get(merging.RUNNING)
        self._own: list[Variable] = [*map(Cell, cells.values())]
        for variable in self._own:  # This gives plain arrays their shadows, and so spares a try.
            merging.held(variable.get(), self.depth)
        self.around = Surroundings(tracer, code)

    @property
    def variables(self) -> list[Variable]:
        return [*self._own, *self.around.variables]

    def held(self) -> list[Held]:
        """After a `return`, no variable that is unbound will be read."""
        has_returned = self.running is not None and Cell(self.running).get() is False
        values = (variable.get() for variable in self.variables)
        return [
            merging.NOTHING if v is Absent.UNBOUND and has_returned else merging.held(v, self.depth)
            for v in values
        ]

    def assign(self, values: Iterable[object]) -> None:
        for variable, value in zip(self.variables, values, strict=False):
            variable.set(value)

    def appended(self, starts: Sequence[list[Any]]) -> list[list[Any]]:
        """What each growing list has gained, since it was as in `starts`."""
        pairs = [*zip(self.around.growing, starts, strict=True)]
        if not all(same_items(items[: len(start)], start) for items, start in pairs):
            lists.refuse()
        return [items[len(start) :] for items, start in pairs]


class _Way(NamedTuple):
    """How an arm has ended."""

    scope: Scope
    held: list[Held]
    written: Contents
    appended: list[lists.Run | None]


class Stager(WorldTracer):
    def __init__(self, run: Runner, unrolled: Unrolled) -> None:
        super().__init__(run, unrolled)
        self.sharing = sharing.Sharing()
        self.promotions = differences.Promotions(self.weak)
        self.before: dict[Scope, Contents] = {}  # What each open region has written to, outside it.
        self.blanks: set[ir.Value] = set()  # Outputs of regions that nothing will read.
        self.lists: dict[int, list[Any]] = {}  # Those that may have a Run, by their ids.
        self.copied: list[tuple[object, list[Any]]] = []  # Merged lists and dicts, and their items.
        self.count = 0

    def call(self, operator: Operator, arguments: Sequence[Any]) -> list[Tensor]:
        outputs = super().call(operator, arguments)
        if self.weak and self.promotions.differ(operator, arguments, outputs):
            raise Untraceable("a Python number that depends on values may promote unlike an array")
        return outputs

    def branch(self, holds: Tensor, arms: Sequence[Callable[[], object]], cells: Cells) -> None:
        with self.statement(arms, cells) as statement:
            holds, count = self.entered(holds), self.count
            for _ in range(MOST_TRIES):
                ways, self.count = [], count
                for arm, case in zip(arms, (True, False), strict=True):
                    ways.append(self._arm(arm, regions.is_known(holds, case), statement))
                    if has_grown := statement.around.has_grown():
                        break
                if not has_grown:
                    return self._merge(holds, ways, statement)
            raise Untraceable("a branch on a value changes something new each time")

    def _arm(self, arm: Callable[[], object], runs: bool, statement: Statement) -> _Way:
        starts = [[*items] for items in statement.around.growing]
        with self.inner(runs) as region, self.undone(statement):
            arm()
            added = [self.keep(items) for items in statement.appended(starts)]
            held, written = statement.held(), {base: alias(base) for base in self.before[region]}
            gains = [lists.joined([*map(_fixed, items)]) if items else None for items in added]
            return _Way(region, held, written, gains)

    def keep(self, items: list[Any]) -> list[Any]:
        """These are about to be copied to the rows of a Run, which would miss a write to them."""
        for item in items:
            if type(item) in (list, tuple):
                self.copied += [(item, [*item])]
                self.keep(item)
            elif type(item) is not lists.Run:
                self.sharing.freeze(sharing.owner_of(item))
        return items

    def _merge(self, holds: Tensor, ways: Sequence[_Way], statement: Statement) -> None:
        plans = [merging.common(held) for held in zip(*(way.held for way in ways), strict=True)]
        lost = {base: None for way in ways for base, now in way.written.items() if is_lost(now)}
        bases = [*{base: None for way in ways for base in way.written if base not in lost}]
        pairs = [*zip(*(way.appended for way in ways), strict=True)]
        grown = {at: lists.Either(pair) for at, pair in enumerate(pairs) if pair[0] is not pair[1]}
        facts: set[Fact] = set()

        def outputs(way: _Way) -> list[Tensor]:
            with self.undone(statement):
                for base, tensor in way.written.items():
                    self.install(base, tensor)
                facts.update(self.sharing.facts(merging.leaves(plans, way.held)))
                rows = [t for at, both in grown.items() for t in both.padded(way.appended[at])]
                return [*self.outputs(plans, way.held, bases), *rows]

        then, otherwise = (functools.partial(outputs, way) for way in ways)
        results = iter(regions.branched(self, holds, then, otherwise, [way.scope for way in ways]))
        facts = sharing.lasting(facts, statement.depth)
        statement.assign(self.merged(results, plans, facts, bases, lost))
        for at, both in grown.items():
            lists.note(statement.around.growing[at]).append(both.merged(results))

    @scope
    def statement(self, code: object, cells: Cells) -> Iterator[Statement]:
        self.count += 1
        if self.count > _MOST_REGIONS or len(self.before) > _DEEPEST:
            raise Untraceable("it branches on values too often")
        try:
            yield Statement(self, code, cells)
        except Exception as error:  # The user's handlers must not see what only one way raises.
            where = origins.raised_at(error.__traceback__)
            raise Untraceable(f"tracing raised {type(error).__name__}: {error}", where) from error

    @scope
    def undone(self, statement: Statement) -> Iterator[None]:
        """Lets the current region change the variables, and write to tensors from outside it."""
        first = [variable.get() for variable in statement.variables]
        copies = [(items, [*items]) for items in statement.around.growing]

        def undo() -> None:
            statement.assign(first)
            for items, before in copies:
                items[:] = before
            for base, tensor in self.before.pop(region, {}).items():
                _hold(base, tensor)

        self.before[region := self.scope] = {}
        with ensured(undo):
            yield

    def outputs(
        self, plans: Sequence[Plan], ways: Sequence[Held], bases: Sequence[Tensor]
    ) -> list[Tensor]:
        leaves = [*merging.leaves(plans, ways)]
        self.copied += [(items, merging.contents(items)) for items in merging.lists_in(plans, ways)]
        given = [*itertools.starmap(merging.as_tensor, leaves), *bases]
        tensors = [alias(self.entered(tensor)) for tensor in given]
        for (_, value), tensor in zip(leaves, tensors, strict=False):
            if value is Absent.NOTHING:
                self.blanks.add(tensor._box.value)
        if not mode.enabled and any(tensor._edge for tensor in tensors):
            raise Untraceable("a branch under no_grad may leave a tensor its history")
        return tensors

    def merged(
        self,
        supply: Iterator[Tensor],
        plans: Sequence[Plan],
        facts: Iterable[Fact],
        bases: Iterable[Tensor],
        lost: Iterable[Tensor],
    ) -> list[object]:
        """The reverse of `outputs`: the bases get their contents, and these are the variables'."""
        taken: list[Tensor] = []
        noted = (taken.append(tensor) or tensor for tensor in supply)  # type: ignore[func-returns-value]
        values = [merging.built(plan, noted) for plan in plans]
        for base in bases:
            self.install(base, layouts.lay(next(supply), layouts.strided(base).strides))
        for base in lost:
            self.lose(base)
        self.sharing.note(facts, taken)
        for plan, value in zip(plans, values, strict=True):
            if isinstance(plan, merging.Items):
                made = merging.lists_in([plan], [merging.held(value, self.scope.depth)])
                self.copied += [(items, merging.contents(items)) for items in made]
        return values

    def install(self, base: Tensor, tensor: Tensor) -> None:
        self._note_write(base)
        _hold(base, tensor)

    def lose(self, base: Tensor) -> None:
        if not (is_lost(base) or (isinstance(base._box, Traced) and base._box.scope.closed)):
            old = self.entered(base)._box
            box = Traced(self, ir.Value((), old.dtype), example_of(old), True, tuple(old.shape))
            box.is_lost = True
            self.install(base, make(box))

    def may_write(self, base: Tensor) -> None:
        others = self.sharing.others(base)
        if FOREVER in others:
            raise Untraceable(
                "it writes to an array that a branch or a loop may have made an alias"
            )
        for other in others:
            self.lose(other)  # type: ignore[arg-type]
        self._note_write(base)

    def _note_write(self, base: Tensor) -> None:
        box = base._box
        if self.scope not in self.before:
            super().may_write(base)
        elif self.is_outer(base):
            self.before[self.scope].setdefault(base, alias(base))
        if box is None:
            self.note_plain(base)

    def returned(self, leaves: Sequence[object]) -> None:
        runs = {id(leaf) for leaf in leaves if type(leaf) is lists.Run}
        for items in self.lists.values():
            if not runs.isdisjoint(map(id, items)):
                items[:] = lists.spelt_out(items)

    def check_graph(self, graph: ir.Graph, wanted: Sequence[bool]) -> None:
        if not all(same_items(merging.contents(nest), before) for nest, before in self.copied):
            raise Untraceable("it changes a list that a branch or a loop may have made an alias")
        if self.count and self.world.code.identifies_unseen:
            raise Untraceable("it branches on a value, and may ask whether two objects are one")
        has_regions = not mode.numpy and any(node.regions for node in graph.nodes)
        if has_regions and differences.is_sometimes_reached(graph, wanted, self.blanks):
            raise Untraceable("a branch on a value decides whether a tensor gets a gradient")


def _fixed(item: object) -> object:
    return item.padded() if type(item) is lists.Run else item


def is_lost(tensor: Tensor) -> bool:
    return getattr(tensor._box, "is_lost", False)


def alias(tensor: Tensor) -> Tensor:
    return make(tensor._payload, tensor._edge)


def _hold(base: Tensor, tensor: Tensor) -> None:
    set_payload(base, tensor._payload)
    rebind(base, tensor._edge)
    views.invalidate(base)
