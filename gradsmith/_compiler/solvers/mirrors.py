"""Lasting copies of the local functions that a model makes afresh on each call.

A guard knows a function by its identity. So a callback is traced through a copy, whose cells are
filled again for each later callback of the same code. The guard then says if the graph still holds.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from types import CellType, FunctionType
from typing import TypeGuard, TypeVar

from runtime.scopes import ensured, scope

_Item = TypeVar("_Item")
_EMPTY = CellType()


class Outline:
    """A function, the local functions that it closes over, and all their cells."""

    def __init__(self, function: FunctionType) -> None:
        self.functions, self.cells = [function], list[CellType]()
        self.places: dict[int, int] = {id(function): 0}  # Of each of those, by its id.
        for each in self.functions:
            for cell in each.__closure__ or ():
                self._note(cell, self.cells)
                if _is_local(inner := _contents(cell)):
                    self._note(inner, self.functions)

    def _note(self, item: _Item, found: list[_Item]) -> None:
        if id(item) not in self.places:
            self.places[id(item)] = len(found)
            found.append(item)

    @property
    def key(self) -> Hashable:
        """Equal for two outlines that one mirror serves."""
        return tuple(
            (id(f.__code__), id(f.__globals__), *[self.places[id(c)] for c in f.__closure__ or ()])
            for f in self.functions
        )


class Mirror:
    def __init__(self, outline: Outline) -> None:
        self.cells = [CellType() for _ in outline.cells]
        self.functions = [
            FunctionType(
                f.__code__,
                f.__globals__,
                closure=tuple(self.cells[outline.places[id(c)]] for c in f.__closure__ or ()),
            )
            for f in outline.functions
        ]

    @scope
    def of(self, outline: Outline) -> Iterator[FunctionType]:
        """The copy of the outline's first function, for the length of a block."""
        with ensured(self._empty):
            for own, cell in zip(self.cells, outline.cells, strict=True):
                if (inner := _contents(cell)) is not _EMPTY:
                    is_copied = _is_local(inner)
                    own.cell_contents = (
                        self.functions[outline.places[id(inner)]] if is_copied else inner
                    )
            for copy, function in zip(self.functions, outline.functions, strict=True):
                copy.__defaults__, copy.__kwdefaults__ = (
                    function.__defaults__,
                    function.__kwdefaults__,
                )
                vars(copy).update(vars(function))
            yield self.functions[0]

    def _empty(self) -> None:
        for cell in self.cells:
            del cell.cell_contents
        for copy in self.functions:
            copy.__defaults__ = copy.__kwdefaults__ = None
            vars(copy).clear()


def _contents(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return _EMPTY


def _is_local(value: object) -> TypeGuard[FunctionType]:
    """One that is marked, as a library marks its own, must stay what it is."""
    if type(value) is not FunctionType or hasattr(value, "__wrapped__"):
        return False
    return "<" in value.__code__.co_qualname
