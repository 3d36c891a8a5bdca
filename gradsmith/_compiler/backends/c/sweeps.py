"""Makes one sweep of several maps that write windows of an array, as a stencil's backward does.

Each is cut into the core that all the windows share, and thin borders. The cores then write the very
same elements, so `fusion` joins them, and the array is gathered in one pass. Any map may be cut in
any way, so nothing here decides a result.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from gradsmith._compiler.backends.c.steps import Buffer, Map, Step, View, buffers_read
from gradsmith._compiler.backends.c.views import (
    Box,
    boxed,
    corner_of,
    may_overlap,
    piece_of,
    temporary,
)

_SMALLEST = 1 << 10  # Elements. A smaller array stays in the first cache anyway.
_LEAST_SHARE = 0.6  # Of each window, that the core must be.
_MOST_LINES = 6  # Of the maps that are cut along with one, since they make its terms.


def gathered(steps: Sequence[Step]) -> Sequence[Step]:
    cuts = {step: box for run in _runs(steps) for step, box in run.cores()}
    if not cuts:
        return steps
    cutter = _Cutter(steps)
    for step, core in cuts.items():
        whole = tuple(map(range, step.shape))
        if core != whole:
            terms = cutter.terms_of(step)
            for box in (core, *_borders(whole, core)):
                cutter.cut(step, terms, box)
    kept = [[*cutter.pieces[step], *[step] * (step not in cutter.replaced)] for step in steps]
    return [step for group in kept for step in group]


def _size(box: Box) -> int:
    return math.prod(map(len, box))


class _Run:
    """Maps that write overlapping windows, which are measured from the first one's corner."""

    def __init__(self, first: Map) -> None:
        self.origin, self.core = first.writes[0], tuple(map(range, first.shape))
        self.corners = {first: [0] * len(first.shape)}

    def takes(self, step: Map) -> bool:
        view = step.writes[0]
        corner = (
            corner_of(view, self.origin, round) if view.strides == self.origin.strides else None
        )
        if corner is None:
            return False
        sides = zip(self.core, corner, step.shape, strict=True)
        core = tuple(range(max(own.start, at), min(own.stop, at + n)) for own, at, n in sides)
        largest = max(math.prod(other.shape) for other in (*self.corners, step))
        if _size(core) < _LEAST_SHARE * largest:
            return False
        self.core, self.corners[step] = core, corner
        return True

    def cores(self) -> Iterator[tuple[Map, Box]]:
        for step, corner in self.corners.items() if len(self.corners) > 1 else ():
            sides = zip(self.core, corner, strict=True)
            yield step, tuple(range(own.start - at, own.stop - at) for own, at in sides)


def _is_sweep(step: Step) -> bool:
    if not isinstance(step, Map) or step.reduction or len(step.writes) > 1:
        return False
    return step.writes[0].is_static and math.prod(step.shape) >= _SMALLEST


def _runs(steps: Sequence[Step]) -> list[_Run]:
    runs: list[_Run] = []
    open_runs: dict[Buffer, _Run] = {}
    for step in steps:
        own = step.writes if _is_sweep(step) else ()
        for view in (*step.reads, *step.writes):
            run = open_runs.get(view.buffer)
            if run and view not in own and may_overlap(view, boxed(run.origin, run.core)):
                del open_runs[view.buffer]
        if own and isinstance(step, Map):
            run = open_runs.get(own[0].buffer)
            if not (run and run.takes(step)):
                runs.append(run := _Run(step))
                open_runs[own[0].buffer] = run
    return runs


def _borders(whole: Box, core: Box) -> Iterator[Box]:
    for axis, (outer, inner) in enumerate(zip(whole, core, strict=True)):
        for side in (range(outer.start, inner.start), range(inner.stop, outer.stop)):
            if side:
                yield (*core[:axis], side, *whole[axis + 1 :])


class _Cutter:
    def __init__(self, steps: Sequence[Step]) -> None:
        writers = Counter(view.buffer for step in steps for view in step.writes)
        self.readers = Counter(buffer for step in steps for buffer in {*buffers_read(step)})
        self.makers: dict[View, tuple[Map, int]] = {}  # And the place of each.
        self.places = {step: at for at, step in enumerate(steps)}
        for at, step in enumerate(steps):
            if isinstance(step, Map) and _is_sweep(step) and writers[step.writes[0].buffer] == 1:
                self.makers[step.writes[0]] = step, at
        self.pieces: dict[Step, list[Map]] = defaultdict(list)  # They run just before that step.
        self.replaced: set[Step] = set()

    def terms_of(self, step: Map) -> list[Map]:
        """The maps that are worth repeating for its pieces, in order. Their results need no memory."""
        found: dict[Map, int] = {}
        waiting, lines = [step], 0
        while waiting:
            for view in (reader := waiting.pop()).reads:
                maker, at = self.makers.get(view, (step, 0))
                if maker is step or maker in found or at > self.places[reader]:
                    continue
                streams = {read for read in maker.reads if any(read.strides)}
                forms = [line.form for line in maker.formula.lines]
                is_cheap = len(streams) <= 1 and not any("/" in f or "(" in f for f in forms)
                lines += len(forms)
                if (is_cheap or self.readers[view.buffer] == 1) and maker.formula.exact:
                    if lines <= _MOST_LINES:
                        found[maker] = at
                        waiting.append(maker)
        return sorted(found, key=found.__getitem__)

    def cut(self, step: Map, terms: Sequence[Map], box: Box) -> None:
        moved: dict[View, View] = {}
        for term in terms:
            moved[term.writes[0]] = temporary(box, term.writes[0].dtype)
            self.pieces[term].append(piece_of(term, box, moved))
        self.pieces[step].append(piece_of(step, box, moved))
        self.replaced.add(step)
