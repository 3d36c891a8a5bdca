"""Runs a sequence of large loops a row at a time, so that what passes between them stays in the cache.

Each loop lags behind those whose rows it reads. An array that only these loops see is then a ring of
a few rows. A task takes a stretch of rows, and first fills its own rings from the rows before those.
"""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from gradsmith._compiler.backends.c import sizes
from gradsmith._compiler.backends.c.elements import COPY
from gradsmith._compiler.backends.c.sizes import Int
from gradsmith._compiler.backends.c.steps import (
    INTEGER,
    Buffer,
    Choice,
    Loop,
    Map,
    Repeat,
    Step,
    Tasks,
    View,
    buffers_read,
    buffers_written,
    integer,
    joined,
)
from gradsmith._compiler.backends.c.views import span

_LEAST_SAVED = 1 << 21  # Bytes. Less than this stays in the second cache anyway.
_SHORTEST_ROW = 256  # Elements.
_MOST_LOOPS = 64
_MOST_LAG = 8
_MOST_TASKS = 16


def banded(steps: Sequence[Step], kept: Collection[Buffer]) -> list[Step]:
    """The buffers of `kept` are read after these steps, or written before them."""
    passing = [b for b in buffers_written(*steps) if b.is_computed and b not in kept]
    if not any(b.nbytes >= _LEAST_SAVED // 8 and _pitch(b) >= _SHORTEST_ROW for b in passing):
        return [*steps]
    users: dict[Buffer, set[Step]] = defaultdict(set)
    for step in steps:
        for buffer in (*buffers_read(step), *buffers_written(step)):
            users[buffer].add(step)
    result: list[Step] = []
    start = 0
    while start < len(steps):
        run, made = _run(steps[start : start + _MOST_LOOPS]), None
        while len(run) > 1:
            loops = [loop for loop in run if loop.shape]
            rings = [
                b for b in buffers_written(*loops) if b not in kept and users[b].issubset(loops)
            ]
            if sum(b.nbytes for b in rings if _pitch(b) >= _SHORTEST_ROW) < _LEAST_SAVED:
                break
            if band := _planned([part for loop in loops for part in _apart(loop, rings)], rings):
                made = [*band.steps(), *[loop for loop in run if loop not in loops]]
                break
            run.pop()
        result += made or [steps[start]]
        start += len(run) if made else 1
    return result


def _run(steps: Sequence[Step]) -> list[Loop]:
    """The loops with which the steps begin. Those on scalars can wait until after the others."""
    run: list[Loop] = []
    read, written = set[Buffer](), set[Buffer]()
    for step in steps:
        if not isinstance(step, Loop) or any(view.cells for view in (*step.reads, *step.writes)):
            break
        if not step.shape:
            if not run:
                break
            read.update(buffers_read(step))
            written.update(buffers_written(step))
        elif not (read | written).isdisjoint(buffers_written(step)) or written & {
            *buffers_read(step)
        }:
            break
        run.append(step)
    return run


def _apart(loop: Loop, rings: Sequence[Buffer]) -> list[Loop]:
    """Borders that share a loop only because they have one shape may lie in quite different rows."""
    if 4 * math.prod(loop.shape) > max(math.prod(buffer.shape) for buffer in rings):
        return [loop]
    made = {view for step in loop.maps for view in step.writes}
    groups: list[set[View]] = []
    for step in loop.maps:
        own = made.intersection([*step.reads, *step.writes])
        met = [group for group in groups if group & own]
        groups = [*[group for group in groups if group not in met], own.union(*met)]
    parts = [[step for step in loop.maps if step.writes[0] in group] for group in groups]
    return [joined(maps, buffers_written(loop)) for maps in parts]


class _Use(NamedTuple):
    loop: Loop
    row: int  # That of the buffer, for the loop's first.
    writes: bool


def _pitch(buffer: Buffer) -> int:
    return math.prod(buffer.whole().squeezed().shape[1:])


def _lies_in_a_row(view: View) -> bool:
    low, high = span(view) or (0, 0)
    first, last = (sizes.quotient(view.offset + end, _pitch(view.buffer)) for end in (low, high))
    return first == last


def _totals(loop: Loop) -> list[Map]:
    """Its reductions to one number."""
    return [step for step in loop.maps if step.reduction and not any(step.writes[0].strides)]


def _planned(loops: Sequence[Loop], rings: Sequence[Buffer]) -> "_Band | None":
    totals = {step.writes[0].buffer for loop in loops for step in _totals(loop)}
    written = {*buffers_written(*loops)} - totals
    uses: dict[Buffer, list[_Use]] = defaultdict(list)
    thin = set()  # The loops that are one row.
    for loop in loops:
        views = [view for view in (*loop.reads, *loop.writes) if view.buffer in written]
        if any(view.buffer in totals for view in loop.reads):
            return None
        if not all(v.strides[0] == _pitch(v.buffer) and _lies_in_a_row(v.at(0)) for v in views):
            is_short = math.prod(loop.shape) <= max(map(_pitch, rings))
            if not (is_short and all(map(_lies_in_a_row, views))):
                return None
            thin.add(loop)
        for view in views:
            row = view.offset // _pitch(view.buffer)
            uses[view.buffer].append(_Use(loop, row, view in loop.writes))
    band = _Band(loops, [buffer for buffer in rings if buffer in written], uses, thin)
    return band if band.is_possible() else None


class _Band:
    def __init__(
        self,
        loops: Sequence[Loop],
        rings: Sequence[Buffer],
        uses: dict[Buffer, list[_Use]],
        thin: Collection[Loop],
    ) -> None:
        self.loops, self.rings, self.uses, self.thin = loops, rings, uses, thin
        # The time at which each does its first row. None writes a row before that row's number.
        self.lags = {k: max(v.offset // _pitch(v.buffer) for v in k.writes) for k in loops}
        self.leads = dict.fromkeys(loops, -1)  # How long before a task's stretch it must begin.

    def _time(self, use: _Use) -> int:
        """When it touches the buffer's first row."""
        return self.lags[use.loop] - use.row

    def _rows(self, loop: Loop) -> int:
        return 1 if loop in self.thin else loop.shape[0]

    def is_possible(self) -> bool:
        """A row of a shared array is touched at one time only, and so by one task."""
        for _ in range(_MOST_LAG):
            before = dict(self.lags)
            for buffer, uses in self.uses.items():
                for at, use in enumerate(uses):
                    earlier = [
                        u for u in uses[:at] if u.loop is not use.loop and (u.writes or use.writes)
                    ]
                    others = earlier if buffer in self.rings else uses
                    self.lags[use.loop] += max(map(self._time, (use, *others))) - self._time(use)
            if self.lags == before:
                break
        else:
            return False
        for loop in reversed(self.loops):
            for buffer in {*buffers_written(loop)}.intersection(self.rings):
                uses = self.uses[buffer]
                last = max(at for at, use in enumerate(uses) if use.loop is loop)
                first = min(self._time(use) for use in uses if use.loop is loop)
                waits = [
                    max(0, self.leads[u.loop]) + self._time(u) - first for u in uses[last + 1 :]
                ]
                self.leads[loop] = max([self.leads[loop], *waits])
        early = [self._filling(loop) for loop in self.loops if self.leads[loop] > 0]
        shared = self.uses.keys() - set(self.rings)
        is_apart = not any(view.buffer in shared for loop in early for view in loop.reads)
        return is_apart and max(self.leads.values()) <= _MOST_LAG

    def _filling(self, loop: Loop) -> Loop:
        return joined(loop.maps, self.rings)

    def steps(self) -> list[Step]:
        length = max(self.lags[loop] + self._rows(loop) for loop in self.loops)
        lead = max(0, *self.leads.values())
        count = max(1, min(_MOST_TASKS, length // (8 * lead or 4)))
        count = 1 << count.bit_length() - 1
        task, stretch = Buffer((), INTEGER), -(-length // count)
        start = sizes.variable(task, 0, count - 1) * stretch
        self.moved: dict[Buffer, Buffer] = {}
        for buffer in self.rings:
            times = [*map(self._time, self.uses[buffer])]
            self.moved[buffer] = Buffer((max(times) - min(times) + 1, _pitch(buffer)), buffer.dtype)
        after: list[Step] = []
        self.parts: dict[Buffer, View] = {}  # Each row's share of a total.
        for loop in self.loops:
            for step in _totals(loop):
                total, rows = step.writes[0], (self._rows(loop),)
                self.parts[total.buffer] = parts = Buffer(rows, total.dtype).whole()
                target = total._replace(shape=rows, strides=(0,))
                merge = Map(rows, COPY, (parts,), (target,), step.reduction)
                after.append(joined([merge], [total.buffer]))

        def filling(time: Int) -> list[Step]:
            early = [loop for loop in self.loops if self.leads[loop] > 0]
            return [
                self._row(k, self._filling(k), time, time - start + self.leads[k]) for k in early
            ]

        body = (
            _repeated(start - lead, lead, filling),
            _repeated(start, stretch, lambda time: [self._row(k, k, time, 0) for k in self.loops]),
        )
        writes = [buffer for buffer in self.uses if buffer not in self.rings]
        writes += [view.buffer for view in self.parts.values()]
        reads = dict.fromkeys(
            v.buffer for k in self.loops for v in k.reads if v.buffer not in self.rings
        )
        views = (integer(count), *map(Buffer.whole, reads)), tuple(map(Buffer.whole, writes))
        return [Tasks((body,), *views, False, task), *after]

    def _row(self, key: Loop, loop: Loop, time: Int, margin: Int) -> Step:
        """The loop's row for this time, if it has one and the margin is not negative."""
        index, is_thin = time - self.lags[key], key in self.thin

        def moved(view: View) -> View:
            row = view if is_thin else view.at(0)
            if view.buffer in self.parts:
                return self.parts[view.buffer].at(index).broadcast(row.shape)
            if (ring := self.moved.get(view.buffer)) is None:
                return view if is_thin else view.at(index)
            first, within = divmod(view.offset, ring.shape[1])
            place = sizes.remainder(index + first, ring.shape[0]) * ring.shape[1] + within
            return row._replace(buffer=ring, offset=place)

        def changed(step: Map) -> Map:
            reads, writes = (tuple(map(moved, views)) for views in (step.reads, step.writes))
            return dataclasses.replace(step, shape=writes[0].shape, reads=reads, writes=writes)

        part = Loop(
            tuple(map(changed, loop.maps)),
            *[tuple(dict.fromkeys(map(moved, views))) for views in (loop.reads, loop.writes)],
        )
        room = sizes.smaller(sizes.smaller(index, self._rows(key) - 1 - index), margin)
        return Choice(((part,), ()), (integer(sizes.larger(room + 1, 0)),), (), False)


def _repeated(start: Int, count: int, body: Callable[[Int], list[Step]]) -> Repeat:
    counter = Buffer((), INTEGER)
    steps = body(start + sizes.variable(counter, 0, count - 1)) if count else []
    return Repeat((tuple(steps),), (integer(count),), (), False, counter, True, False, False)
