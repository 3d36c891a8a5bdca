"""What a node keeps of its call: its `saved` values, and its `options`.

Each is picked from one sequence of the call's arguments, then its outputs, then None. The pickers
are made once, since a short path cannot afford to look names up.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from operator import itemgetter
from typing import Any

from runtime.graph.nodes import Node, Values
from runtime.memory.snapshots import kept
from runtime.tensor import ARRAYS, Tensor

Picker = Callable[[Sequence[Any]], Values]


def saver(backward: type[Node], names: Sequence[str], wanted: Collection[str]) -> Picker:
    """Picks the values that the gradients of the `wanted` inputs read, and None for the others."""
    places = [
        names.index(name) if any(reader in wanted for reader in readers) else len(names)
        for name, readers in backward.saves.items()
    ]
    copied = set(map(names.index, backward.copies))
    if not copied:
        return picker(places)

    def pick(values: Sequence[Any]) -> Values:
        return tuple(
            kept(values[at]) if at in copied and isinstance(values[at], ARRAYS) else values[at]
            for at in places
        )

    return pick


def noter(backward: type[Node], names: Sequence[str]) -> Picker:
    """Picks the options, and the metadata such as `self.shape` or `len(tensors)`."""
    notes = [
        (note[4:-1], ".", "len") if note.startswith("len(") else note.partition(".")
        for note in backward.notes
    ]
    fields = [(names.index(name), field) for name, _, field in notes]
    if not any(field for _, field in fields):
        return picker([at for at, _ in fields])
    return lambda values: tuple([_metadata(values[at], f) if f else values[at] for at, f in fields])


def picker(places: Sequence[int]) -> Picker:
    if len(places) > 1:
        return itemgetter(*places)
    # With one place that would give the item itself, and a slice of a tuple is a tuple.
    return itemgetter(slice(places[0], places[0] + 1) if places else slice(0))


def _metadata(value: object, field: str) -> object:
    if type(value) is list:
        return len(value) if field == "len" else [_metadata(item, field) for item in value]
    payload = value._payload if isinstance(value, Tensor) else value
    return None if value is None else getattr(payload, field)
