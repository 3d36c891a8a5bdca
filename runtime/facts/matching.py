"""Lays one form of an entry's `axes` over the shapes of a call.

Sizes may be symbols. They are only passed on, or compared by the caller's `equal`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from runtime.facts.notation import ALIGNED, BATCH, Form, Item, Term

Size = Any  # An int, a symbol or an `Unknown`.
Shape = tuple[Size, ...]
Labels = tuple[str | None, ...]  # A label for each axis, or None where it is needed whole.
Equal = Callable[[Size, Size], bool]
Parts = list[tuple[Item, list[int]]]  # Each item of a term, with the positions of its axes.


@dataclass(frozen=True, eq=False)
class Unknown:
    """A size that only a run can tell."""

    masks: tuple[Any, ...] = ()  # Those whose true elements it counts, if that is what it is.
    part: tuple[slice, Size] | None = None  # Or else the slice whose length it is, and of what.


class Misfit(ValueError):
    """It is worded only if it is shown, since a trace takes a symbol that is printed to be read."""

    def __str__(self) -> str:
        return str(self.args[0].format(", ".join(map(str, self.args[1:]))))


class Axis(NamedTuple):
    label: str | None
    size: Size


class Match:
    """`names` holds the call's arguments, and what the entry's `where` makes of them."""

    def __init__(
        self,
        form: Form,
        operands: Sequence[tuple[Term, Shape]],
        names: Mapping[str, Any],
        equal: Equal,
    ) -> None:
        self.form, self.operands, self.names, self.equal = form, operands, names, equal
        self.places: dict[str, tuple[int, ...]] = {}  # The axes that each option names.
        self.runs: dict[str, list[Axis]] = {}
        self.whole: set[str | None] = set()
        given = [(term, self._shape(term.sized_by)) for term in form.outputs if term.sized_by]
        known = [*given, *operands]
        # Ranks go first, so that a form which fails on them has compared no symbols.
        parts = [self._parts(term, shape, known) for term, shape in known]
        for (term, shape), found in zip(known, parts, strict=True):
            for item, positions in () if term.key else found:
                self._bind(item, [shape[at] for at in positions])
        labelled = [
            self._labelled(term, shape, found)
            for (term, shape), found in zip(known, parts, strict=True)
        ]
        self.padding = [
            self._padding(term, shape, found)
            for (term, shape), found in zip(operands, parts[len(given) :], strict=True)
        ]
        self.inputs, supply = labelled[len(given) :], iter(labelled)
        self.outputs = [
            next(supply) if term.sized_by else self._made(term) for term in form.outputs
        ]

    def _shape(self, name: str) -> Shape:
        return tuple(getattr(self.names[name], "shape", self.names[name]))

    def _place(self, option: str, rank: int) -> tuple[int, ...]:
        """A tensor with no axes accepts 0 and -1, which then name nothing."""
        if option not in self.places:
            value = self.names.get(option)
            dims = (value,) if isinstance(value, int) else value or range(rank)
            for dim in dims:
                if not -max(rank, 1) <= dim < max(rank, 1):
                    raise ValueError(f"dimension {dim} is out of range for {rank} axes")
            found = tuple(dim % rank for dim in dims) if rank else ()
            if len(set(found)) < len(found):
                raise ValueError(f"`{option}` names an axis twice: {value}")
            self.places[option] = found
        return self.places[option]

    def _parts(self, term: Term, shape: Shape, known: Sequence[tuple[Term, Shape]]) -> Parts:
        """The positions of each item. Options count among the axes of the largest operand."""
        rank = len(shape)
        if any(item.place for item in term.items):
            rank = max(len(size) for other, size in known if other.items == term.items)
        free, found = list(range(rank)), []
        for item in (item for item in term.items if item.place):
            found.append((item, [at for at in self._place(item.place, rank) if at in free]))
            free = [at for at in free if at not in found[-1][1]]
        loose = [item for item in term.items if not item.place]
        runs = [item for item in loose if item.is_run]
        elastic = next((item for item in runs if item.name not in self.names), runs and runs[0])
        counts = {item: len(self.names[item.name]) for item in runs if item is not elastic}
        spare = len(free) - sum(counts.get(item, 1) for item in loose if item is not elastic)
        if spare < 0 or (spare and not elastic):
            wanted = f"{'at least ' * bool(elastic)}{rank - spare}"
            raise Misfit(f"expected an input with {wanted} axes, got shape {{}}", shape)
        for item in loose:
            count = spare if item is elastic else counts.get(item, 1)
            found.append((item, free[:count]))
            free = free[count:]
        lacking = rank - len(shape)
        return [(item, [at - lacking for at in ats if at >= lacking]) for item, ats in found]

    def _bind(self, item: Item, sizes: list[Size]) -> None:
        if item.name == "_":
            return
        run = self.runs.setdefault(item.name, [])
        if item.name.isdigit() and not run:
            run.append(Axis(None, int(item.name)))
        for back, size in enumerate(reversed(sizes), 1):
            if back > len(run):
                run.insert(0, Axis(f"{item.name}#{back}", size))
            elif item.name == ALIGNED:
                if not self._same(run[-back].size, size):
                    self.whole.add(run[-back].label)
            elif item.is_run:
                run[-back] = run[-back]._replace(size=self._broadcast(run[-back].size, size))
            elif not self._same(run[-back].size, size):
                raise self._misfit()
            if item.is_whole:
                self.whole.add(run[-back].label)

    def _same(self, first: Size, second: Size) -> bool:
        return first is second or self.equal(first, second)

    def _broadcast(self, first: Size, second: Size) -> Size:
        if _is_one(first) or _is_one(second):
            return second if _is_one(first) else first
        if self._same(first, second) or self.equal(second, 1):
            return first
        if self.equal(first, 1):
            return second
        raise self._misfit()

    def _misfit(self) -> ValueError:
        return Misfit("the shapes {} do not fit together", *(shape for _, shape in self.operands))

    def _labelled(self, term: Term, shape: Shape, parts: Parts) -> list[Axis]:
        axes = [Axis(None, size) for size in shape]
        for item, positions in parts:
            run = self._made(term) if term.key else self.runs.get(item.name, [])
            for at, line in zip(positions[::-1], run[::-1], strict=False):
                if not _is_one(shape[at]) or _is_one(line.size):
                    axes[at] = Axis(line.label, shape[at])
            if item.name == ALIGNED:
                self.whole.update(line.label for line in run[: len(run) - len(positions)])
        return axes

    def _padding(self, term: Term, shape: Shape, parts: Parts) -> Shape:
        """The axes of size 1 that broadcasting puts in front of an operand."""
        if term.key:
            return (1,) * (len(self._made(term)) - len(shape))
        lacking = [len(self.runs.get(item.name, ())) - len(ats) for item, ats in parts]
        return (1,) * sum(count for count in lacking if count > 0)

    def _made(self, term: Term) -> list[Axis]:
        """The axes of an output. A run of unknown length is one axis whose size is None."""
        if term.is_cache:
            return [Axis(None, None)]
        if term.key:
            return self._subscripted(self.runs[BATCH], self.names[term.key])
        parts = [(item, self._axes(item)) for item in term.items]
        axes = [axis for item, run in parts if not item.place for axis in run]
        rank = sum(len(run) for _, run in parts)
        placed: dict[int, Axis] = {}
        for item, run in parts:
            if item.place:
                positions = self._place(item.place, rank)
                if item.name in ("1", "?"):
                    run = [run[0]._replace(size=1 if item.name == "1" else Unknown())] * len(
                        positions
                    )
                elif not positions and run and not _is_one(run[0].size):
                    positions = (0,)
                placed.update(zip(positions, run, strict=False))
        for at in sorted(placed):
            axes.insert(at, placed[at])
        return axes

    def _axes(self, item: Item) -> list[Axis]:
        if item.name.isdigit():
            return [Axis(None, int(item.name))]
        if item.name in self.runs:
            run = self.runs[item.name]
            self.whole.update(axis.label for axis in run if item.is_whole)
            return run
        value = self.names.get(item.name)
        if value is None:
            return [Axis(None, None if item.is_run else Unknown())]
        return [Axis(None, size) for size in (value if item.is_run else [value])]

    def _subscripted(self, axes: list[Axis], key: Sequence[Any]) -> list[Axis]:
        """NumPy's `x[key]`, for a tuple of slices and the like, or a list of arrays and None."""
        if isinstance(key, list):
            key = [slice(None) if index is None else index for index in key]
        widths = list(map(_width, key))
        if sum(widths) > len(axes):
            raise ValueError(f"too many indices for {len(axes)} axes")
        rest, result = list(axes), []
        picks: list[Shape] = []
        ends = []  # How many axes of the result precede each array among the indices.
        for index, width in zip(key, widths, strict=True):
            count = len(axes) - sum(widths) if index is Ellipsis else width
            used, rest = rest[:count], rest[count:]
            if index is None:
                result.append(Axis(None, 1))
            elif index is Ellipsis or (
                isinstance(index, slice) and _takes_all(index, used[0].size)
            ):
                result += used
            else:
                self.whole.update(axis.label for axis in used)
                if isinstance(index, slice):
                    result.append(Axis(None, _length(index, used[0].size)))
                elif hasattr(index, "shape"):
                    picks.append((Unknown((index,)),) if index.dtype.kind == "b" else index.shape)
                    ends.append(len(result))
        first = ends[0] if len(set(ends)) == 1 else 0
        block = [Axis(None, size) for size in self._block(picks)]
        return [*result[:first], *block, *result[first:], *rest]

    def _block(self, shapes: list[Shape]) -> list[Size]:
        block: list[Size] = [1] * max(map(len, shapes), default=0)
        for shape in shapes:
            for at, size in enumerate(shape, len(block) - len(shape)):
                pair = block[at], size
                if Unknown in map(type, pair) and not any(map(_is_one, pair)):
                    block[at] = Unknown(tuple(m for n in pair for m in getattr(n, "masks", ())))
                else:
                    block[at] = self._broadcast(*pair)
        return block


def _is_one(size: Size) -> bool:
    return type(size) is int and size == 1


def _width(index: Any) -> int:
    """How many axes an index uses up."""
    if index is None or index is Ellipsis:
        return 0
    return len(index.shape) if hasattr(index, "shape") and index.dtype.kind == "b" else 1


def _length(index: slice, size: Size) -> Size:
    ends = (size, index.start, index.stop, index.step)
    is_static = all(type(n) is int or n is None for n in ends)
    return len(range(size)[index]) if is_static else Unknown(part=(index, size))


def _takes_all(index: slice, size: Size) -> bool:
    if not (index.step is None or _is_one(index.step)):
        return False
    return (index.start is index.stop is None) or (
        type(size) is int and _length(index, size) == size
    )
