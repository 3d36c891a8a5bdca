"""The twin of a set of named things, filled in as the names are used."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from gradsmith._compiler.guards import effects
from gradsmith._compiler.guards.guards import MISSING, Place, is_constant, same_constant
from gradsmith._compiler.guards.twins import Change, Twins
from gradsmith._compiler.ir.origins import Untraceable
from gradsmith.frontend.members import is_bound


class Namespace:
    """The attributes of an object, or the globals of a module."""

    def __init__(self, world: Twins, original: Any, twin: Any, code: str) -> None:
        """`original` and `twin` are dicts, and `code` is how the guard gets the first."""
        self.world, self.original, self.twin, self.code = world, original, twin, code
        self.given: dict[str, Any] = {}
        world.watchers.append(self.changes)

    def fetch(self, name: str) -> None:
        """Give `name` its value, unless it has one or the trace has removed that."""
        if name not in self.given and name not in self.twin:
            self.give(name, self.made(name))

    def fetch_all(self) -> None:
        if "" not in self.given:
            self.given[""] = MISSING
            self.world.guards.fail_if(f"len({self.code}) != {len(self.original)}")
            for name in list(self.original):
                self.fetch(name)

    def give(self, name: str, value: object) -> None:
        self.given[name] = value
        if value is not MISSING:
            self.put(name, value)

    def put(self, name: str, value: object) -> None:
        self.twin[name] = value

    def storer(self, name: str) -> Callable[[Any], object]:
        return functools.partial(self.original.__setitem__, name)

    def loader(self, name: str) -> Callable[[], Any]:
        return functools.partial(self.original.__getitem__, name)

    def place(self, name: str, is_missing: bool) -> Place:
        key = str.__repr__(name)
        return Place(self.code + (f".get({key}, MISSING)" if is_missing else f"[{key}]"), name)

    def entries(self) -> tuple[Mapping[str, Any], Mapping[str, Any]]:
        """What the original and the twin hold now."""
        return self.original, self.twin

    def made(self, name: str) -> Any:
        world, value = self.world, self.entries()[0].get(name, MISSING)
        place = self.place(name, value is MISSING)
        if value is MISSING:
            world.guards.fail_if(f"{place.code} is not MISSING")
            return MISSING
        if type(value) not in (int, float, list) or not world.only_tallies(name):
            return world.twin(value, place)
        world.guards.fail_if(f"type({place.code}) is not {type(value).__name__}")
        world.tallied.append((name, value))

        def note(how: str, item: object) -> None:
            if not is_constant(item):
                raise Untraceable(f"it keeps in `{name}` a value that can change between calls")
            effect = functools.partial(effects.tally, self.loader(name), self.storer(name), how)
            world.pending.append(functools.partial(effect, item))

        return effects.Tally(name, type(value), note)

    def changes(self) -> Iterator[Change]:
        original, twin = self.entries()
        for name in {**twin, **self.given}:
            before, after = self.given.get(name, MISSING), twin.get(name, MISSING)
            is_pythons = name[:2] == name[-2:] == "__"  # It keeps its own caches there.
            if after is not before and not same_constant(after, before) and not is_pythons:
                yield Change(name, after, original.get(name) is None, self.storer(name))


class ClassNamespace(Namespace):
    """The attributes of a class, which are read through a proxy and set through the class."""

    def __init__(self, world: Twins, original: type, twin: type) -> None:
        super().__init__(world, vars(original), vars(twin), world.guards.known(vars(original)))
        self.classes = original, twin

    def put(self, name: str, value: object) -> None:
        type.__setattr__(self.classes[1], name, value)

    def storer(self, name: str) -> Callable[[Any], object]:
        return functools.partial(setattr, self.classes[0], name)


class CellNamespace(Namespace):
    """One variable of a closure."""

    def __init__(self, world: Twins, name: str, original: types.CellType) -> None:
        super().__init__(world, original, types.CellType(), world.guards.known(original))
        self.name = name

    def fetch(self, name: str) -> None:
        original, twin = self.entries()
        if original and not self.given and not twin:
            self.give(name, self.made(name))
        elif not original:
            self.world.guards.fail_if(f"{self.world.guards.known(is_bound)}({self.code})")

    def put(self, name: str, value: object) -> None:
        self.twin.cell_contents = value

    def storer(self, name: str) -> Callable[[Any], object]:
        return functools.partial(setattr, self.original, "cell_contents")

    def loader(self, name: str) -> Callable[[], Any]:
        return functools.partial(getattr, self.original, "cell_contents")

    def place(self, name: str, is_missing: bool) -> Place:
        return Place(f"{self.code}.cell_contents", name)

    def entries(self) -> tuple[Mapping[str, Any], Mapping[str, Any]]:
        return self._held(self.original), self._held(self.twin)

    def _held(self, cell: types.CellType) -> dict[str, Any]:
        return {self.name: cell.cell_contents} if is_bound(cell) else {}
