"""Lets maps read what was rolled, padded or concatenated where it came from, with no copy.

The maps are cut into cells at the seams. Within a cell, each such array is a view of one source.
"""

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from gradsmith._compiler.backends.c.elements import COPY
from gradsmith._compiler.backends.c.steps import Buffer, Map, Step, View, buffers_read
from gradsmith._compiler.backends.c.views import Box, boxed, corner_of, piece_of, temporary

_SMALLEST = 1 << 10  # Elements. A smaller copy costs less than the loops for the cells.
_MOST_CELLS = 27
_MOST_MAPS = 800  # In all the cells together, since each costs the C compiler time.


class _Piece(NamedTuple):
    copy: Map
    corner: list[int]
    source: View  # With all the axes of the whole.


def forwarded(steps: Sequence[Step], kept: Collection[Buffer]) -> Sequence[Step]:
    """The buffers of `kept` are read after these steps."""
    maps = [step for step in steps if isinstance(step, Map) and _is_large(step.writes[0])]
    parted = {
        s.writes[0].buffer for s in maps if s.formula == COPY and not s.writes[0].fills_buffer
    }
    for shape in {s.shape: None for s in maps if any(view.buffer in parted for view in s.reads)}:
        steps = _Cells(steps, kept, shape).steps()
    return steps


def _is_large(view: View) -> bool:
    return view.is_static and view.size >= _SMALLEST


def _piece(step: Step, whole: View) -> _Piece | None:
    if not isinstance(step, Map) or step.formula != COPY or step.reduction:
        return None
    (source,), (target,) = step.reads, step.writes
    corner = corner_of(target, whole) if target.is_static and source.dtype == target.dtype else None
    spans = dict(zip(target.strides, zip(source.shape, source.strides, strict=True), strict=True))
    if corner is None or not spans.keys() <= {*whole.strides}:
        return None
    shape, strides = zip(*[spans.get(stride, (1, 0)) for stride in whole.strides], strict=True)
    if any(at + n > whole_n for at, n, whole_n in zip(corner, shape, whole.shape, strict=True)):
        return None
    return _Piece(step, corner, source._replace(shape=shape, strides=strides))


class _Cells:
    """The maps of one shape that read joined arrays, and those that fuse with them."""

    def __init__(self, steps: Sequence[Step], kept: Collection[Buffer], shape: tuple[int, ...]):
        self.all, self.kept, self.shape = steps, kept, shape
        self.places = {step: at for at, step in enumerate(steps)}
        self.writers: dict[Buffer, list[Step]] = defaultdict(list)
        self.readers: dict[Buffer, list[Step]] = defaultdict(list)
        for step in steps:
            for buffer in buffers_read(step):
                self.readers[buffer].append(step)
            for view in step.writes:
                self.writers[view.buffer].append(step)
        self.maps = {
            s: None for s in steps if isinstance(s, Map) and s.shape == shape and not s.reduction
        }
        views = dict.fromkeys(view for step in self.maps for view in step.reads)
        self.joined = {view: pieces for view in views if (pieces := self._pieces(view))}

    def _is_private(self, view: View, maps: Collection[Step]) -> bool:
        """Whether nothing reads its buffer but these maps, through this view."""
        return view.buffer not in self.kept and all(
            step in maps and {v for v in step.reads if v.buffer is view.buffer} == {view}
            for step in self.readers[view.buffer]
        )

    def _pieces(self, view: View) -> list[_Piece] | None:
        writers = self.writers[view.buffer]
        if not 1 < len(writers) <= _MOST_CELLS or not view.fills_buffer:
            return None
        pieces = [piece for step in writers if (piece := _piece(step, view))]
        if len(pieces) < len(writers) or not self._is_private(view, self.maps):
            return None
        first, last = (self.places[self.readers[view.buffer][end]] for end in (0, -1))
        for copy, _, source in pieces:
            since = self.places[copy]
            if since >= first or any(
                since <= self.places[s] <= last for s in self.writers[source.buffer]
            ):
                return None
        return pieces

    def _cut_maps(self) -> list[Map]:
        copies = {piece.copy for pieces in self.joined.values() for piece in pieces}
        maps = [step for step in self.maps if step not in copies]
        chosen, made = set[Step](), set(self.joined)
        for step in maps:
            if not made.isdisjoint(step.reads):
                chosen.add(step)
                made.update(step.writes)
        for step in reversed(maps):
            if all(self._is_private(view, chosen) for view in step.writes):
                chosen.add(step)
        return [step for step in maps if step in chosen]

    def _cells(self) -> Iterator[Box]:
        pieces = [piece for own in self.joined.values() for piece in own]
        seams = [
            sorted(
                {0, n, *(p.corner[axis] + at for p in pieces for at in (0, p.source.shape[axis]))}
            )
            for axis, n in enumerate(self.shape)
        ]
        return itertools.product(
            *[itertools.starmap(range, itertools.pairwise(own)) for own in seams]
        )

    def _source(self, view: View, cell: Box) -> View | None:
        for _, corner, source in reversed(self.joined[view]):
            box = tuple(
                range(side.start - at, side.stop - at)
                for side, at in zip(cell, corner, strict=True)
            )
            sides = [*zip(box, source.shape, strict=True)]
            if all(side.start < n and side.stop > 0 for side, n in sides):
                is_inside = all(side.start >= 0 and side.stop <= n for side, n in sides)
                return boxed(source, box).squeezed() if is_inside else None
        return None

    def steps(self) -> Sequence[Step]:
        cells = [*itertools.islice(self._cells(), _MOST_CELLS + 1)] if self.joined else []
        maps = self._cut_maps() if cells else []
        if not maps or len(cells) > _MOST_CELLS or len(cells) * len(maps) > _MOST_MAPS:
            return self.all
        made = [
            view for step in maps for view in step.writes if len(self.writers[view.buffer]) == 1
        ]
        chosen = {*maps}
        private = [view for view in made if self._is_private(view, chosen)]
        parts: dict[Step, list[Step]] = {step: [] for step in maps}
        for cell in cells:
            moved = {view: temporary(cell, view.dtype) for view in private}
            for view in self.joined:
                if (source := self._source(view, cell)) is None:
                    return self.all
                moved.setdefault(view, source)
            for step in maps:
                parts[step].append(piece_of(step, cell, moved))
        return [part for step in self.all for part in parts.get(step, [step])]
