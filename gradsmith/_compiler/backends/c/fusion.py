"""Orders steps, and gathers maps into loops.

Each step gets the earliest place that its inputs allow: a phase, in which C and NumPy alternate,
and a level within it. A map that reads just the element which another wrote stays on its level.
The maps of one level and one shape then form a loop, in which such values never reach memory.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gradsmith._compiler import ir
from gradsmith._compiler.backends.c.steps import (
    Buffer,
    Control,
    Foreign,
    Map,
    Procedure,
    Routine,
    Step,
    View,
)

# Bounds on one loop keep the C compiler's time linear, and let an unrolled recurrence come out as
# many calls of a few loops.
_LINES_OF_SCALARS = 120
_LINES_OF_SMALL_LOOP = 24
_LINES_OF_LOOP = 160
_STREAMS = 24
_SMALL = 1 << 10

Place = tuple[int, int]


@dataclass(frozen=True, eq=False)
class Loop:
    maps: tuple[Map, ...]
    reads: tuple[View, ...]  # From memory.
    writes: tuple[View, ...]  # To memory.


Fused = Loop | Routine | Control | Foreign


@dataclass(frozen=True, eq=False)
class Phase:
    is_foreign: bool
    steps: tuple[Fused, ...]  # Foreign steps, or else loops, routines and controls.


def scheduled(procedures: Sequence[Procedure]) -> list[list[Phase]]:
    """The last goes first, since it decides what the earlier ones must leave in memory."""
    needed: set[Buffer] = set()
    schedules = []
    for procedure in reversed(procedures):
        needed.update(view.buffer for view in procedure.outputs)
        steps = _live(procedure.steps, set(needed))
        phases = [(is_foreign, list(_grouped(levels))) for is_foreign, levels in _phases(steps)]
        for _, groups in phases:
            needed.update(view.buffer for group in groups for view in _loaded(group))
        schedules.append(
            [
                Phase(kind, tuple(_fused(group, needed) for group in groups))
                for kind, groups in phases
            ]
        )
    return schedules[::-1]


def _live(steps: Sequence[Step], needed: set[Buffer]) -> list[Step]:
    kept = []
    for step in reversed(steps):
        if isinstance(step, Foreign) or any(view.buffer in needed for view in step.writes):
            needed.update(view.buffer for view in step.reads)
            kept.append(step)
    return kept[::-1]


def _sources(steps: Sequence[Step]) -> dict[Step, dict[Step, bool]]:
    """What each step waits for, and whether the two can run together."""
    writers: dict[Buffer, list[Step]] = defaultdict(list)
    sources: dict[Step, dict[Step, bool]] = {}
    effect = None
    for step in steps:
        found = sources[step] = {}
        for view in step.reads:
            for writer in writers[view.buffer]:
                found[writer] = found.get(writer, True) and _is_direct(writer, step, view)
        for view in step.writes:
            if isinstance(step, Map | Routine) and step.updates:
                found.update(dict.fromkeys(writers.pop(view.buffer, ()), False))
            writers[view.buffer].append(step)
        if isinstance(step, Foreign) and step.node.has_effect:
            if effect is not None:
                found.setdefault(effect, True)
            effect = step
        elif effect is not None and isinstance(step, Control) and _may_not_end(step):
            found[effect] = False  # The check before it may be what makes it end.
    return sources


def _may_not_end(step: Control) -> bool:
    return any(isinstance(node, ir.While) for node in ir.walk([step.node]))


def _is_direct(writer: Step, reader: Step, view: View) -> bool:
    if isinstance(writer, Foreign) and isinstance(reader, Foreign):
        pairs = zip(reader.values, reader.reads, strict=True)
        return all(read.buffer.given is value for value, read in pairs if read == view)
    if isinstance(writer, Map) and isinstance(reader, Map):
        return view in writer.writes and not writer.reduction
    return False


def _phases(steps: Sequence[Step]) -> Iterator[tuple[bool, list[list[Step]]]]:
    sources = _sources(steps)
    places: dict[Step, Place] = {}
    readers: dict[Step, dict[Step, bool]] = defaultdict(dict)
    for step in steps:
        is_foreign = isinstance(step, Foreign)
        place = (int(is_foreign), 0)
        for source, direct in sources[step].items():
            readers[source][step] = direct
            phase, level = places[source]
            if phase % 2 != is_foreign:
                place = max(place, (phase + 1, 0))
            elif is_foreign:
                place = max(place, (phase if direct else phase + 2, 0))
            else:
                place = max(place, (phase, level if direct else level + 1))
        places[step] = place
    # A map moves down to its first reader, so that its result need not wait in memory.
    for step in reversed(steps):
        if isinstance(step, Map) and readers[step] and all(readers[step].values()):
            places[step] = min(places[reader] for reader in readers[step])
        elif readers[step] and not any(view.buffer.constant is None for view in step.reads):
            # So does a fill, as far as it can, and is then still in the cache.
            phase, level = min(places[reader] for reader in readers[step])
            if isinstance(step, Map) and not sources[step] and level:
                places[step] = phase, level - 1
    phases: dict[int, dict[int, list[Step]]] = defaultdict(lambda: defaultdict(list))
    for step in steps:
        phases[places[step][0]][places[step][1]].append(step)
    for phase, levels in sorted(phases.items()):
        yield bool(phase % 2), [levels[level] for level in sorted(levels)]


def _grouped(levels: list[list[Step]]) -> Iterator[Sequence[Step]]:
    for level in levels:
        alike: dict[object, list[Step]] = defaultdict(list)
        for step in level:
            alike[step.shape if isinstance(step, Map) else step].append(step)
        for steps in alike.values():
            yield from _bounded(_maps(steps)) if len(steps) > 1 else [steps]


def _maps(steps: Sequence[Step]) -> list[Map]:
    return [step for step in steps if isinstance(step, Map)]


def _bounded(maps: list[Map]) -> Iterator[list[Map]]:
    size = maps[0].writes[0].size
    most = _LINES_OF_LOOP if size > _SMALL else _LINES_OF_SMALL_LOOP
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


def _loaded(group: Sequence[Step]) -> list[View]:
    written: set[View] = set()
    loaded: dict[View, None] = {}
    for step in group:
        loaded.update({view: None for view in step.reads if view not in written})
        written.update(step.writes)
    return list(loaded)


def _fused(group: Sequence[Step], needed: set[Buffer]) -> Fused:
    if not isinstance(group[0], Map):
        return group[0]
    stored = [view for step in group for view in step.writes if view.buffer in needed]
    return Loop(tuple(_maps(group)), tuple(_loaded(group)), tuple(stored))
