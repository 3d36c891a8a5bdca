"""The twin of any value, and what a trace has done to the twins."""

from __future__ import annotations

import collections
import contextvars
import enum
import functools
import inspect
import re
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from gradsmith._compiler.guards import data, purity
from gradsmith._compiler.guards.classes import Classes, can_be_twinned
from gradsmith._compiler.guards.code import Code, Watching
from gradsmith._compiler.guards.effects import Effects
from gradsmith._compiler.guards.guards import ATOMS, MISSING, Place, is_constant
from gradsmith._compiler.guards.sealing import Sealed
from gradsmith._compiler.guards.twins import Change, Twins, is_function
from gradsmith._compiler.ir import Origin
from gradsmith._compiler.ir.origins import Unsettled, Untraceable
from gradsmith._tensors import is_wrapped
from gradsmith.frontend import registry
from runtime.generator import Generator
from runtime.tensor import Tensor

_FIELD = type(vars(collections.namedtuple("Record", "field"))["field"])
_METHODS = (types.FunctionType, property, classmethod, staticmethod)
_INERT = (object, _FIELD, re.Pattern, types.NotImplementedType, types.UnionType, types.GenericAlias)


class World(Twins):
    """Everything outside a function, as one trace of it has seen it."""

    def __init__(self, stand_in: Callable[[Tensor], Tensor], dispatcher: Watching) -> None:
        super().__init__(stand_in)
        self.effects = Effects(self)
        self.code = Code(self, self.effects, dispatcher)
        self.classes = Classes(self)

    def _made(self, value: Any, place: Place) -> Any:
        kind, name = type(value), place.name
        homes = {base.__module__ for base in kind.__mro__}
        if issubclass(kind, Tensor):
            return data.tensor(self, value, place)
        if is_wrapped(value):
            return data.wrapped(self, value, place)
        if kind in (np.ndarray, np.void):
            return data.array(self, value, place)
        if kind is Generator:
            return data.generator(self, value, place)
        if issubclass(kind, types.ModuleType):
            return self.code.module(value)
        if hasattr(kind, "_uncompiled"):
            return self.fixed(kind._uncompiled(value), name)
        if kind.__module__.startswith("numba.") and hasattr(value, "__wrapped__"):
            function = self.fixed(value.__wrapped__, name)  # Its Python original.
            return np.vectorize(function) if hasattr(value, "nin") else function
        if id(value) in registry.ENTRIES and not purity.is_trusted(purity.home_of(value)):
            return value  # An entry of a table replaces it.
        if kind in _INERT or kind.__module__ == "typing" or kind.__module__.startswith("runtime."):
            return value
        if kind.__name__ == "SuperLU":  # SciPy's factors cannot change.
            return value
        if issubclass(kind, (enum.Enum, *ATOMS)):
            self.kind(kind)
            self._guard_attributes(value)
            return value
        if kind is contextvars.ContextVar:
            return types.SimpleNamespace(get=self.effects.query(value.get))
        if "logging" in homes and hasattr(kind, "isEnabledFor"):
            return self.effects.logger(value)
        if issubclass(kind, type) or purity.is_trusted(kind.__module__):
            twin = self._callable(value, place) if callable(value) else self._descriptor(value)
            if twin is not MISSING:
                return twin
        return data.instance(self, self.classes, value, place)

    def _callable(self, value: Any, place: Place) -> Any:
        kind, name, guards = type(value), place.name, self.guards
        if kind is types.MethodType or (kind is types.BuiltinMethodType and not is_function(value)):
            return self._method(value, place)
        if (twin := self.effects.stand_in(value)) is not None:
            return twin
        if kind is functools.partial:
            parts = [(part, getattr(value, part)) for part in ("func", "args", "keywords")]
            function, arguments, keywords = (
                self.twin(item, guards.read(f"{place.code}.{part}", name)) for part, item in parts
            )
            return functools.partial(function, *arguments, **keywords)
        if kind is np.ufunc:  # One from `frompyfunc` hides a function.
            return value if any("O" not in t for t in value.types) else self.sealed(value, name)
        is_closed = kind is types.FunctionType and not value.__closure__
        is_trusted = purity.is_trusted(purity.home_of(value))
        if is_trusted and (issubclass(kind, type) or is_closed or purity.is_published(value)):
            return self.code.published(value, name)
        if kind is types.FunctionType:
            return self.code.function(value, name)
        if issubclass(kind, type):
            return self._class(value)
        if kind is not staticmethod and inspect.isroutine(value):
            return self.code.published(value, name) if is_trusted else self.sealed(value, name)
        return self._descriptor(value)

    def _class(self, kind: type) -> Any:
        if not issubclass(kind, (enum.Enum, *ATOMS)):
            return self.classes.twin(kind) if can_be_twinned(kind) else self.sealed(kind, "")
        # Its instances are their own twins, so it stays too. What it holds is still guarded.
        self.remember(kind, kind)
        for base in kind.__mro__:
            if not purity.is_trusted(base.__module__):
                self._guard_attributes(base)
        for member in kind if issubclass(kind, enum.Enum) else ():
            self._guard_attributes(member)
        return kind

    def _guard_attributes(self, value: object) -> None:
        """It is its own twin, so the twins of its attributes are made only for their guards."""
        entries = getattr(value, "__dict__", None)
        if entries is None:
            return
        known = self.guards.known(entries)
        self.guards.fail_if(f"len({known}) != {len(entries)}")
        for name, item in list(entries.items()):
            is_pythons = name[0] == name[-1] == "_" and type(item) not in _METHODS
            if not is_pythons or (name == "_value_" and not is_constant(item)):
                self.twin(item, self.guards.read(f"{known}[{name!r}]", name))

    def _method(self, method: Any, place: Place) -> Any:
        guards, name = self.guards, place.name
        owner = self.twin(method.__self__, guards.read(f"{place.code}.__self__", name))
        if type(owner) is Sealed:
            return owner
        if type(method) is types.MethodType:
            function = self.twin(method.__func__, guards.read(f"{place.code}.__func__", name))
            return types.MethodType(function, owner)
        guards.pin(guards.read(f"{place.code}.__name__", name), method.__name__)
        return getattr(owner, method.__name__)

    def _descriptor(self, value: Any) -> Any:
        kind, held = type(value), self.fixed
        if kind is property:
            return property(held(value.fget), held(value.fset), held(value.fdel))
        if kind in (staticmethod, classmethod):
            return kind(held(value.__func__))
        if kind is functools.cached_property:
            twin = functools.cached_property(held(value.func))
            twin.attrname = value.attrname
            return twin
        return MISSING

    def changes(self) -> list[Change]:
        return [change for watcher in list(self.watchers) for change in watcher()]

    def _guard_absences(self) -> None:
        """That two things are not one, or that a tensor lacks an attribute, if the code may ask."""
        guards = self.guards
        if not self.read.isdisjoint(("getattr", "hasattr", "vars", "AttributeError")):
            for place, tensor, _ in self.tensors:
                names = guards.known(data.own_names(tensor))
                guards.fail_if(f"{guards.known(data.own_names)}({place.code}) != {names}")
        mutable = [
            place.code
            for key, place in self._places.items()
            if issubclass(type(self._twins[key][0]), list | dict | set | np.ndarray)
        ]
        if self.code.may_identify and len(mutable) > 1:
            guards.fail_if(f"len({{*map(id, ({', '.join(mutable)}))}}) != {len(mutable)}")

    def settle(self, start: Origin | None) -> None:
        """Add to the effects each change that can be made again on every call. Refuse the rest."""
        self._guard_absences()
        code, kept = self.code, []
        for name, value in self.tallied:
            if name in self.read or id(value) in self._twins:
                kept.append(Change(name))
        for change in self.changes():
            # A trace that read the old value would never be used again.
            is_useful = change.fills_in or change.name in code.changed.keys() - self.read
            if change.store is not None and is_constant(change.after) and is_useful:
                self.pending.append(functools.partial(change.store, change.after))
            else:
                kept.append(change)
        if kept:
            refusal = Unsettled if all(change.fills_in for change in kept) else Untraceable
            name = min(kept, key=lambda change: change.fills_in).name
            what = f"`{name}`" if name else "something in an argument"
            raise refusal(
                f"it changes {what}, which outlives the call", code.changed.get(name, start)
            )
