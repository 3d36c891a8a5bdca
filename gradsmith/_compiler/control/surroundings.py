"""The objects that a branch or a loop can reach, and what it turns out to do to them.

An attribute or an item that it assigns to is a variable like any other. A list may grow. A plain
array that it writes to needs a shadow. Each is found by trying, and then the statement is traced again.
"""

from __future__ import annotations

import copy
import types
from collections.abc import Hashable
from typing import Any

import numpy as np

from gradsmith._compiler.control.merging import Absent
from gradsmith._compiler.guards.guards import same_contents, same_items
from gradsmith._compiler.guards.staging import WorldTracer
from gradsmith._compiler.ir.origins import Untraceable, is_library
from gradsmith.frontend import lifetime
from gradsmith.frontend.shadows import seen
from runtime.dtypes import PUBLIC
from runtime.graph.recording import mode
from runtime.memory.ownership import root_of
from runtime.scopes import ensured

_MOST_PLACES = 256


class Cell:
    def __init__(self, cell: types.CellType) -> None:
        self.cell = cell

    def get(self) -> Any:
        try:
            return self.cell.cell_contents
        except ValueError:
            return Absent.UNBOUND

    def set(self, value: object) -> None:
        self.cell.cell_contents = value
        if value is Absent.UNBOUND:
            del self.cell.cell_contents


class Item:
    def __init__(self, holder: Any, key: Hashable) -> None:
        self.holder, self.key = holder, key

    def get(self) -> Any:
        is_absent = isinstance(self.holder, dict) and self.key not in self.holder
        return Absent.UNBOUND if is_absent else self.holder[self.key]

    def set(self, value: object) -> None:
        if value is not Absent.UNBOUND:
            self.holder[self.key] = value
        elif isinstance(self.holder, dict) and self.key in self.holder:
            del self.holder[self.key]


Variable = Cell | Item


class Surroundings:
    def __init__(self, tracer: WorldTracer, code: object) -> None:
        self.tracer, self.code, self.enabled = tracer, code, mode.enabled
        self.scope = tracer.scope
        self.variables: list[Variable] = []
        self.growing: list[list[Any]] = []
        self._look()

    def _look(self) -> None:
        met: dict[int, Any] = {}
        self._footprint = self.tracer.footprint(self.code, met)
        if self._footprint is None:
            raise Untraceable("a branch or a loop reaches what has a state that cannot be compared")
        self._cells = [(Cell(v), Cell(v).get()) for v in met.values() if type(v) is types.CellType]
        holders = (v if type(v) in (list, dict) else _attributes(v) for v in met.values())
        self._holders = [(holder, copy.copy(holder)) for holder in holders if holder is not None]
        self._met = _arrays_among(met)
        roots = {id(root): root for root in map(root_of, self._met)}
        plain = (root for root in roots.values() if root.flags.writeable and seen(root) is root)
        self._arrays = [(root, root.copy("K")) for root in plain]

    def has_grown(self) -> bool:
        """Takes back what a try has changed, and says whether there was any such thing."""
        count = len(self.variables) + len(self.growing)
        for cell, before in self._cells:
            if cell.get() is not before:
                cell.set(before)
                self.variables.append(cell)
        for holder, before in self._holders:
            self._restore(holder, before)
        if len(self.variables) > _MOST_PLACES:
            raise Untraceable("a branch or a loop on a value assigns to too many places")
        written = [
            pair
            for pair in self._arrays
            if seen(pair[0]) is not pair[0] or not same_contents(*pair)
        ]
        for root, before in written:
            if root.dtype not in PUBLIC:
                raise Untraceable(f"a branch or a loop writes to an array of {root.dtype}")
            lifetime.make_plain(root)
            root[...] = before
            with ensured(setattr, self.tracer, "scope", self.tracer.scope):
                self.tracer.scope = self.scope
                lifetime.writable(root)
        met: dict[int, Any] = {}
        found = self.tracer.footprint(self.code, met), mode.enabled
        pairs = zip(self._met, _arrays_among(met), strict=False)  # Pickling may have made them.
        is_same = all(one is other or same_contents(one, other) for one, other in pairs)
        if found != (self._footprint, self.enabled) or not is_same:
            raise Untraceable("a branch or a loop on a value has a side effect")
        if written:
            self._look()
        return bool(written) or count < len(self.variables) + len(self.growing)

    def _restore(self, holder: Any, before: Any) -> None:
        if type(holder) is list:
            if same_items(holder, before):
                return
            if len(holder) > len(before) and same_items(holder[: len(before)], before):
                self.growing.append(holder)
            elif len(holder) == len(before):
                changed = (at for at, item in enumerate(before) if holder[at] is not item)
                self.variables += [Item(holder, at) for at in changed]
            else:
                return  # The footprint shows it.
            holder[:] = before
        elif list(holder) == list(before):  # A key that is there on only some ways could be seen.
            changed = (key for key, item in before.items() if holder[key] is not item)
            self.variables += [Item(holder, key) for key in changed]
            holder.update(before)


def _arrays_among(met: dict[int, Any]) -> list[np.ndarray]:
    return [v for v in met.values() if type(v) is np.ndarray and not v.dtype.hasobject]


def _attributes(value: object) -> dict[str, object] | None:
    is_record = type(value) is types.SimpleNamespace or not is_library(type(value).__module__)
    return getattr(value, "__dict__", None) if is_record else None
