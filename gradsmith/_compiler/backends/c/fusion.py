"""Orders steps, and gathers maps into loops.

Each step gets the earliest place that its inputs allow: a phase, in which C and NumPy alternate,
and a level within it. Even levels hold scalars, in their first order, and odd ones arrays. A map that
shares with another just the element at hand stays on its level. The maps of one level and one shape
then form a loop, in which such values never reach memory.
"""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gradsmith._compiler.backends.c import bands, joins, sizes, sweeps
from gradsmith._compiler.backends.c.steps import (
    INTEGERS,
    TINY,
    Buffer,
    Control,
    Foreign,
    Instruction,
    Map,
    Procedure,
    Step,
    Swap,
    View,
    buffers_read,
    buffers_written,
    cells_of,
    is_tiny,
    joined,
)
from gradsmith._compiler.backends.c.views import may_overlap

# Bounds on one loop keep the C compiler's time linear, and let an unrolled recurrence come out as
# many calls of a few loops.
_LINES_OF_SCALARS = 120
_LINES_OF_SMALL_LOOP = 24
_LINES_OF_LOOP = 160
_STREAMS = 24
_SMALL = 1 << 10
_LONGEST_HISTORY = 96  # Of uses of one buffer, each of which is compared with the next.

Place = tuple[int, float]
Waits = dict[Step, bool]  # Other steps, and whether each can share a loop with this one.


@dataclass(frozen=True, eq=False)
class Phase:
    is_foreign: bool
    steps: tuple[Step, ...]  # Foreign steps, or else any others but maps.


class _Use(NamedTuple):
    step: Step
    view: View | None  # None stands for any part.
    writes: bool


def scheduled(procedures: Sequence[Procedure]) -> list[list[Phase]]:
    """The last goes first, since it decides what the earlier ones must leave in memory."""
    needed: set[Buffer] = set()
    schedules = []
    for procedure in reversed(procedures):
        needed.update(view.buffer for view in procedure.outputs)
        schedules.append(_schedule(procedure.steps, needed, 1))
    return schedules[::-1]


def _schedule(steps: Sequence[Step], needed: set[Buffer], tiny: int) -> list[Phase]:
    """Adds to `needed` what it reads from memory. Maps of `tiny` elements count as scalars."""
    steps = _live(joins.forwarded(_live(steps, set(needed)), needed), set(needed))
    steps = _live(sweeps.gathered(steps), set(needed))
    sources = _sources(steps)
    phases, found = [], _phases(steps, sources, tiny)
    for at, (phase, levels) in reversed([*enumerate(found)]):
        earlier = [step for _, before in found[:at] for level in before for step in level]
        kept = needed.union(buffers_written(*earlier))
        groups = [group for level in levels for group in _grouped(level, sources, tiny)]
        fused = [step for group in reversed(groups) if (step := _fused(group, needed))]
        phases.append(Phase(bool(phase % 2), tuple(bands.banded(fused[::-1], kept))))
    return [phase for phase in reversed(phases) if phase.steps]


def _is_needed(step: Step, needed: set[Buffer]) -> bool:
    is_read = any(view.buffer in needed for view in step.writes)
    return is_read or step.has_effect or isinstance(step, Foreign)


def _live(steps: Sequence[Step], needed: set[Buffer]) -> list[Step]:
    kept = []
    for step in reversed(steps):
        if _is_needed(step, needed):
            needed.update(buffers_read(step))
            kept.append(step)
    return kept[::-1]


def _sources(steps: Sequence[Step]) -> dict[Step, Waits]:
    histories: dict[Buffer, _History] = defaultdict(_History)
    changing = {*buffers_written(*steps)}
    sources: dict[Step, Waits] = {}
    effect = check = None
    for step in steps:
        found = sources[step] = {}
        is_vague = isinstance(step, Control | Swap)
        uses = [(cell, _Use(step, None, False)) for cell in dict.fromkeys(cells_of(step))]
        for views, writes in ((step.reads, False), (step.writes, True)):
            uses += [(v.buffer, _Use(step, None if is_vague else v, writes)) for v in views]
        for buffer, use in uses:
            if buffer in changing and buffer is not INTEGERS:
                histories[buffer].add(use, found)
        if check is not None:  # What follows a check may rely on it.
            found[check] = False
        if effect is not None and (step.has_effect or isinstance(step, Control)):
            found.setdefault(effect, isinstance(step, Foreign) and isinstance(effect, Foreign))
        if step.has_effect:
            effect, check = step, step if isinstance(step, Instruction) else check
    return sources


class _History:
    """The uses of one buffer that a later one may have to wait for."""

    def __init__(self) -> None:
        self.reads: list[_Use] = []
        self.writes: list[_Use] = []

    def add(self, use: _Use, found: Waits) -> None:
        """Notes in `found` what this use waits for."""
        if len(self.writes) + use.writes * len(self.reads) > _LONGEST_HISTORY:
            use = _Use(use.step, None, True)
        view = use.view
        for other in (*self.writes, *self.reads) if use.writes else self.writes:
            if other.step is not use.step:
                if view is None or other.view is None or may_overlap(view, other.view):
                    found[other.step] = found.get(other.step, True) and _is_direct(other, use)
        if use.writes:
            covers = view is None or view.fills_buffer
            self.reads, self.writes = (
                [other for other in uses if not covers and other.view != view]
                for uses in (self.reads, self.writes)
            )
        (self.writes if use.writes else self.reads).append(use)


def _is_direct(earlier: _Use, later: _Use) -> bool:
    first, second = earlier.step, later.step
    if isinstance(first, Foreign) and isinstance(second, Foreign):
        pairs = zip(second.values, second.reads, strict=True)
        return all(read.buffer.given is value for value, read in pairs if read == later.view)
    if isinstance(first, Map) and isinstance(second, Map) and later.view is not None:
        is_total = (earlier.writes and first.reduction) or (later.writes and second.reduction)
        return earlier.view == later.view and not is_total
    return False


def _is_scalar(step: Step, tiny: int) -> bool:
    if isinstance(step, Map):
        return is_tiny(step.shape, tiny)
    return isinstance(step, Instruction | Swap)


def _phases(
    steps: Sequence[Step], sources: dict[Step, Waits], tiny: int
) -> list[tuple[int, list[list[Step]]]]:
    """The number of each phase, and the steps on each of its levels."""
    places = _earliest(steps, sources, tiny)
    _postpone(places, sources)
    phases: dict[int, dict[float, list[Step]]] = defaultdict(lambda: defaultdict(list))
    for step, (phase, level) in places.items():
        phases[phase][level].append(step)
    return [(at, [levels[n] for n in sorted(levels)]) for at, levels in sorted(phases.items())]


def _earliest(steps: Sequence[Step], sources: dict[Step, Waits], tiny: int) -> dict[Step, Place]:
    places: dict[Step, Place] = {}
    for step in steps:
        is_foreign = isinstance(step, Foreign)
        place: Place = (int(is_foreign), 0)
        for source, direct in sources[step].items():
            phase, level = places[source]
            if phase % 2 != is_foreign:
                place = max(place, (phase + 1, 0))
            elif is_foreign:
                place = max(place, (phase if direct else phase + 2, 0))
            else:
                place = max(place, (phase, level if direct else level + level % 2))
        is_odd = not is_foreign and not _is_scalar(step, tiny)
        places[step] = place[0], place[1] + (place[1] % 2 != is_odd)
    return places


def _postpone(places: dict[Step, Place], sources: dict[Step, Waits]) -> None:
    """Moves those maps on arrays that gain from running later."""
    followers: dict[Step, Waits] = defaultdict(dict)
    for step, waits in sources.items():
        for source, direct in waits.items():
            followers[source][step] = direct
    maps = [step for step, (_, level) in places.items() if isinstance(step, Map) and level % 2]
    # One that only overwrites what others read goes last, and so holds none of them back.
    phase, level = max(places.values(), default=(0, 0))
    for step in maps:
        waits = sources[step]
        if not followers[step] and places[step][0] == phase and not any(waits.values()):
            if any(_reads_from(other, step) for other in waits):
                places[step] = phase, level + 1 + level % 2
    # A map moves down to its first reader, so that its result need not wait in memory.
    for step in reversed(maps):
        if later := followers[step]:
            latest = min(places[s] if direct else _before(places[s]) for s, direct in later.items())
            is_joined = any(direct and places[s] == latest for s, direct in later.items())
            # So does a fill, as far as it can, and is then still in the cache.
            is_fill = all(view.buffer.constant is not None for view in step.reads)
            if is_joined or (is_fill and 0 < latest[1] < math.inf):
                places[step] = latest


def _reads_from(reader: Step, writer: Step) -> bool:
    read = {view.buffer for view in reader.reads} - {*buffers_written(reader)}
    return not read.isdisjoint(buffers_written(writer))


def _before(place: Place) -> Place:
    """The last level of arrays that runs before a place."""
    phase, level = place
    return (phase - 1, math.inf) if phase % 2 else (phase, level - 1 - level % 2)


def _grouped(level: list[Step], sources: dict[Step, Waits], tiny: int) -> Iterator[Sequence[Step]]:
    runs: dict[object, list[Step]] = defaultdict(list)
    key: object = None
    for step in level:
        if not isinstance(step, Map):
            key = step
        elif not _is_scalar(step, tiny):
            key = step.shape
        elif not (
            isinstance(key, Map) and key.shape == step.shape and len(runs[key]) < _LINES_OF_SCALARS
        ):
            key = step
        elif any(not direct and other in runs[key] for other, direct in sources[step].items()):
            key = step
        runs[key].append(step)
    for steps in runs.values():
        yield from _bounded(_maps(steps), tiny) if len(steps) > 1 else [steps]


def _maps(steps: Sequence[Step]) -> list[Map]:
    return [step for step in steps if isinstance(step, Map)]


def _bounded(maps: list[Map], tiny: int) -> Iterator[list[Map]]:
    size = sizes.usual(math.prod(maps[0].shape))
    most = _LINES_OF_LOOP if size > _SMALL or tiny > 1 else _LINES_OF_SMALL_LOOP
    group: list[Map] = []
    known: set[View] = set()
    lines = streams = 0
    for step in maps:
        if (lines >= most or streams >= _STREAMS) if size > 1 else lines >= _LINES_OF_SCALARS:
            yield group
            group, lines, streams, known = [], 0, 0, set()
        group.append(step)
        lines += max(1, len(step.formula.lines))
        streams += sum(view not in known and any(view.strides) for view in step.reads)
        known.update(step.reads, step.writes)
    yield group


def _fused(group: Sequence[Step], needed: set[Buffer]) -> Step | None:
    """One step for a group, unless nothing needs it."""
    step = group[0]
    if isinstance(step, Map):
        step = joined(_maps(group), needed)
    if not _is_needed(step, needed):
        return None
    if isinstance(step, Control):
        bodies = []
        for body in step.bodies:
            phases = _schedule(body, {*buffers_written(step)}, TINY)
            bodies.append(tuple(inner for phase in phases for inner in phase.steps))
        step = dataclasses.replace(step, bodies=tuple(bodies))
    needed.update(buffers_read(step))
    return step
