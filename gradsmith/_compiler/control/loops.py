"""The tracer that runs one step of a loop for all of them.

What a loop carries is found by trying: a step is traced again until it changes nothing else.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from gradsmith._compiler.control import lists, merging, sharing
from gradsmith._compiler.control.merging import NOTHING, UNBOUND, Absent, Held, Plan
from gradsmith._compiler.control.sharing import FOREVER, Fact
from gradsmith._compiler.control.stager import MOST_TRIES, Cells, Stager, Statement, is_lost
from gradsmith._compiler.ir.origins import Untraceable
from gradsmith._compiler.trace import regions, sizes
from gradsmith._compiler.trace.carried import Number
from runtime.dispatch import layouts
from runtime.operators.registry import ops
from runtime.tensor import Tensor

_INT = np.dtype(np.int64)
_LONGEST_TAIL = 8
Step = Callable[[Any], Tensor | None]  # From the loop's variable, to whether to go on.


class Span(NamedTuple):
    """A range. Its ends and its length may be symbols."""

    start: Any
    stop: Any
    step: int
    length: Any

    @property
    def end(self) -> Any:
        """The first number of the progression that is not in the range."""
        return self.start + self.length * self.step

    def after(self, done: int) -> Span:
        return Span(self.start + done * self.step, self.stop, self.step, self.length - done)


class _Wider(BaseException):
    """A step has changed more than its loop was taken to carry."""


def loop(
    tracer: Stager, step: Step, code: object, cells: Cells, span: Span | None, holds: Tensor | None
) -> None:
    """A Scan over `span`, or with `holds`, which says whether to begin, a While."""
    with tracer.statement(code, cells) as statement:
        trial, count = _Loop(tracer, statement, step, span, holds), tracer.count
        for _ in range(MOST_TRIES):
            tracer.count = count
            with contextlib.suppress(_Wider):
                return trial.run()
        raise Untraceable("a loop changes something new on each step")


class _Loop:
    def __init__(
        self,
        tracer: Stager,
        statement: Statement,
        step: Step,
        span: Span | None,
        holds: Tensor | None,
    ) -> None:
        self.tracer, self.statement, self.step, self.span = tracer, statement, step, span
        self.is_entered = holds is None or not tracer.entered(holds)._box.varies
        self.own: list[Tensor] = []  # The carries that are no variables: a condition and a counter.
        if span is not None:
            self.is_entered &= sizes.bounds_of(span.length)[0] > 0
        if holds is not None and span is not None:
            counter = ops.full((), span.start, dtype=_INT)
            self.own = [self._is_inside(holds, counter), counter]
        elif holds is not None:
            self.own = [holds]
        self.ends: list[list[Held]] = []
        self.written: dict[Tensor, None] = {}
        self.lost: dict[Tensor, None] = {}
        self.facts: set[Fact] = set()
        self.tails: dict[int, int] = {}  # How many of each growing list's last items a step reads.
        self.gains: dict[int, Any] = {}  # How many it gains in a step, or None if that varies.

    def _is_inside(self, going: Tensor, counter: Tensor) -> Tensor:
        assert self.span is not None
        is_before = (ops.lt if self.span.step > 0 else ops.gt)(counter, self.span.stop)
        return ops.logical_and(going, is_before)

    def _held(self) -> list[Held]:
        growing, depth = self.statement.around.growing, self.statement.depth
        tails = (
            lists.last(growing[at], back)
            for at, count in self.tails.items()
            for back in range(count, 0, -1)
        )
        return [*self.statement.held(), *(merging.held(item, depth) for item in tails)]

    def _planned(self) -> list[Plan]:
        return [merging.common(ways) for ways in zip(self.first, *self.ends, strict=True)]

    def run(self) -> None:
        tracer, span = self.tracer, self.span
        self.first = self._held()
        self.plans = plans = self._planned()
        self.bases = [base for base in self.written if base not in self.lost]
        entry = tracer.sharing.facts(merging.leaves(plans, self.first))
        self.facts |= (entry := sharing.lasting(entry, self.statement.depth))
        given = [*self.own, *tracer.outputs(plans, self.first, self.bases)]
        if self.own:
            results = regions.repeated(tracer, self._body, given)
        else:
            assert span is not None
            steps = ops.arange(span.start, span.end, span.step, dtype=_INT)
            length = span.length if type(span.length) is int else None
            results = regions.looped(tracer, self._body, given, [steps], length, False)
        self._leave(results[len(self.own) :], self.exit | (set() if self.is_entered else entry))

    def _body(self, carries: list[Tensor], rows: list[Tensor]) -> list[Tensor]:
        results, around = None, self.statement.around
        try:
            with self.tracer.undone(self.statement):
                results = self._step(carries, rows)
        except lists.TooShort as short:
            if not any(short.run is run for run in self.runs):
                raise
            at = next(at for at, run in enumerate(self.runs) if run is short.run)
            self.tails[at] = self.tails.get(at, 0) + 1
            self.ends, self.facts = [], set()
            if self.tails[at] > _LONGEST_TAIL:
                lists.refuse()
        if around.has_grown():
            self.ends, self.facts, results = [], set(), None
        if results is None:
            raise _Wider
        return results

    def _step(self, carries: list[Tensor], rows: list[Tensor]) -> list[Tensor] | None:
        """None if the loop must carry more."""
        tracer, statement, plans, span = self.tracer, self.statement, self.plans, self.span
        self.inputs = carries[len(self.own) :]
        values = tracer.merged(iter(self.inputs), plans, self.facts, self.bases, self.lost)
        statement.assign(values)
        counter = None if span is None else self._counter((rows or carries[1:])[0], span)
        starts = self._open_lists(values[len(statement.variables) :], counter)
        going = self.step(None if counter is None else Number(counter))
        added = statement.appended(starts)
        self.ends.append(end := self._held())
        known = len(self.written), len(self.lost), dict(self.gains)
        for base in tracer.before[tracer.scope]:
            (self.lost if is_lost(base) else self.written)[base] = None
        stacks = self._rows(added)
        if self._planned() != plans:
            self.facts = set()
            return None
        # A variable that a step only assigns to is still there after the last.
        self.late = [
            merging.common([NOTHING, way]) if plan == UNBOUND and self.is_entered else UNBOUND
            for plan, way in zip(plans, end, strict=True)
        ]
        leaves = [*merging.leaves([*plans, *self.late], end * 2)]
        self.moves = self._moves(leaves)
        outer = tracer.before[tracer.scope]
        self.exit = sharing.lasting(tracer.sharing.facts(leaves), statement.depth, outer)
        count = len(self.inputs) - len(self.bases)
        facts = {fact for fact in self.exit if fact[0] < count}
        if known != (len(self.written), len(self.lost), self.gains) or not facts <= self.facts:
            self.facts |= facts
            return None
        own = [] if going is None else [going]
        if self.own and counter is not None and span is not None:
            counter = ops.add(counter, span.step)
            own = [self._is_inside(own[0], counter), counter]
        carried = tracer.outputs([*plans, *self.late], end * 2, self.bases)
        results = regions.Wider([*own, *carried[:count], *carried[len(leaves) :]])
        results += [*carried[count : len(leaves)], *stacks]
        results.extra = len(leaves) - count
        return results

    def _counter(self, tensor: Tensor, span: Span) -> Tensor:
        """The loop's variable. Its example is from the middle, where no length is special."""
        box, (first, stop) = tensor._box, map(sizes.bounds_of, (span.start, span.stop))
        low, high = (first[0], stop[1] - 1) if span.step > 0 else (stop[0] + 1, first[1])
        middle = sizes.example_of(span.start) + sizes.example_of(span.length) // 2 * span.step
        known = low, max(low, high)
        box.symbol = self.tracer.sizes.number(box.value, middle, known, False, box.scope)
        box.example = np.asarray(box.symbol.example)
        return tensor

    def _open_lists(self, tails: Sequence[object], counter: Tensor | None) -> list[list[Any]]:
        """Make each growing list what it is in the middle of the loop, and give copies of those."""
        growing, supply, span = self.statement.around.growing, iter(tails), self.span
        last = {at: [next(supply) for _ in range(count)] for at, count in self.tails.items()}
        self.runs = []
        for at, items in enumerate(growing):
            tail, gain, count = last.get(at, []), self.gains.setdefault(at, 1), None
            if any(item is Absent.UNBOUND for item in tail):
                lists.refuse()
            if counter is not None and span is not None and gain is not None:
                count = (counter._box.symbol - span.start) // span.step * gain - len(tail)
            self.runs.append(lists.Run("", None, count=count))
            lists.note(items).extend([self.runs[-1], *tail])
        return [[*items] for items in growing]

    def _rows(self, added: Sequence[list[Any]]) -> list[Tensor]:
        """What a step appends to the lists."""
        stacks, self.stacked, self.widths = [], {}, dict.fromkeys(range(len(added)), 1.0)
        for at, items in enumerate(added):
            self.tracer.keep(items)
            if len(items) == 1 and type(items[0]) is not lists.Run:
                form, row = lists.as_row(items[0])
                self.stacked[at], self.gains[at] = (form, 0), 1
                stacks.append(row)
            elif items:
                run = lists.for_region(items)
                parts = [run.rows, run.mask][: 1 + (run.mask is not None)]
                self.stacked[at] = run.form, len(parts)
                self.widths[at] = sizes.bounds_of(run.full_mask.shape[0])[1]
                self.gains[at] = run.count if type(run.count) is int else None
                stacks += [part for part in parts if part is not None]
            else:
                self.gains[at] = 0
        written = (base for base in self.written if not is_lost(base))
        if any(FOREVER in self.tracer.sharing.others(base) for base in written):
            raise Untraceable("a loop writes to an array that it has appended to a list")
        return stacks

    def _moves(self, leaves: Sequence[tuple[merging.Slot, object]]) -> dict[int, int]:
        """The variables that only exchange their arrays, each with the one whose array it takes."""
        places = {id(tensor): at for at, tensor in enumerate(self.inputs)}
        found = (places.get(id(merging.tensor_in(value))) for _, value in leaves)
        moves = {at: to for at, to in enumerate(found) if to is not None and leaves[at][0].shape}
        while (taken := {*moves.values()} & {*moves}) != {*moves}:
            moves = {at: moves[at] for at in taken}
        return moves

    def _exchanged(self, results: list[Tensor], facts: set[Fact]) -> set[Fact]:
        """After a known number of exchanges, each variable holds a known one of the first arrays."""
        firsts = [merging.tensor_in(value) for _, value in merging.leaves(self.plans, self.first)]
        bases = {
            at: base for at in self.moves if (base := firsts[at]) is not None and base in self.lost
        }
        if self.own or type(self.span and self.span.length) is not int:
            return facts
        if len({*bases.values()}) < len(self.moves):
            return facts
        for at in self.moves:
            cycle = [at]
            while self.moves[cycle[-1]] != at:
                cycle.append(self.moves[cycle[-1]])
            base = bases[cycle[self.span.length % len(cycle)]]  # type: ignore[union-attr]
            self.tracer.install(base, layouts.lay(results[at], layouts.strided(base).strides))
            results[at] = base
            del self.lost[base]
        return {fact for fact in facts if fact[0] not in self.moves or type(fact[1]) is int}

    def _leave(self, results: list[Tensor], facts: set[Fact]) -> None:
        tracer, statement = self.tracer, self.statement
        facts = self._exchanged(results, facts)
        count = len(self.inputs)
        slots, extra = count - len(self.bases), len([*merging.leaves(self.late, self.ends[-1])])
        ordered = [*results[:slots], *results[count : count + extra], *results[slots:count]]
        plans = [*self.plans, *self.late]
        values = tracer.merged(iter(ordered), plans, facts, self.bases, self.lost)
        pairs = zip(self.plans, values, values[len(self.plans) :], strict=False)
        statement.assign(late if plan == UNBOUND else value for plan, value, late in pairs)
        stacks: Iterator[Tensor] = iter(results[count + extra :])
        for at, (form, parts) in self.stacked.items():
            made = [lists.flattened(next(stacks)) for _ in range(parts)] or [next(stacks)]
            lists.note(statement.around.growing[at]).append(run := lists.Run(form, *made))
            if self.span is not None:
                run.most = sizes.bounds_of(self.span.length)[1] * self.widths[at]
