"""Everything that a function can read besides its arguments.

Python's work on such things is invisible to a trace. So they are found beforehand, by following
closures, globals and attributes under the names that the code uses. A trace holds only while they
are as they were, and a trace that fails leaves them as they were.
"""

from __future__ import annotations

import collections
import functools
import gc
import io
import operator
import sys
import types
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from gradsmith._compiler import ir, origins
from gradsmith._compiler.bytecode import reading_of
from gradsmith._compiler.origins import is_library
from gradsmith._compiler.streams import state_of
from gradsmith._tensors import is_wrapped
from runtime import registry
from runtime.generator import Generator
from runtime.tensor import Tensor

MISSING = object()
ATOMS = (
    *(bool, int, float, complex, str, bytes, range, slice, type(None)),
    *(np.number, np.bool_, np.datetime64, np.dtype),
)
ARRAYS = (np.ndarray, np.void)  # A row of a structured array is a view of it.
_HOLDERS = (collections.UserDict, collections.UserList, collections.ChainMap)
_COMPILED = "gradsmith._compiler.functions"
_BY_TEXT = frozenset(("getattr", "vars", "__dict__", "asdict", "astuple", "attrgetter"))


class Place:
    """One thing that was found, and the way to it from the thing that holds it."""

    __slots__ = ("before", "holder", "ignored", "key", "name", "value", "way")

    def __init__(self, holder: Place | None, way: str, key: Any, name: str, value: Any) -> None:
        self.holder, self.way, self.key, self.name, self.value = holder, way, key, name, value
        self.before: Any = None  # A copy of what it held, if it is a container or an array.
        self.ignored = False

    def current(self) -> Any:
        holder: Any = self.holder.value if self.holder else None
        if self.way == "entry":
            return vars(holder).get(self.key, MISSING)
        if self.way == "global":
            return holder.__globals__.get(self.key, MISSING)
        if self.way == "attribute":
            return attribute(holder, self.key)
        return self.value

    def is_filled_in(self) -> bool:
        """Whether it changed only from None or from lacking an entry."""
        if _is_rebound(self):
            return self.value is None or self.value is MISSING
        return isinstance(self.before, dict) and bool(self._new_keys())

    def _new_keys(self) -> list[Any]:
        entries = self.value if isinstance(self.value, dict) else vars(self.value)
        return [key for key in entries if key not in self.before]

    def title(self) -> str:
        """What to call a place that has changed."""
        is_object = isinstance(self.before, dict) and not isinstance(self.value, dict)
        added = self._new_keys() if is_object else []
        return added[0] if added else self.name or "an argument"

    def put_back(self) -> None:
        assert self.holder is not None
        holder = self.holder.value
        if self.way == "attribute" or isinstance(holder, type):
            if self.value is MISSING:
                delattr(holder, self.key)
            else:
                setattr(holder, self.key, self.value)
            return
        entries = holder.__globals__ if self.way == "global" else vars(holder)
        if self.value is MISSING:
            del entries[self.key]
        else:
            entries[self.key] = self.value


def attribute(holder: Any, name: str) -> Any:
    try:
        return getattr(holder, name)
    except (AttributeError, ValueError):  # The second is what an empty cell raises.
        return MISSING


def is_container(value: Any) -> bool:
    """One of SciPy's sparse formats only poses as a dict."""
    is_listed = isinstance(value, list | tuple | collections.deque | dict)
    return is_listed and not type(value).__module__.startswith("scipy.sparse")


def same_atom(one: Any, other: Any) -> bool:
    return type(one) is type(other) and ir.key_of(one) == ir.key_of(other)


def same_contents(array: Any, copy: Any) -> bool:
    if not isinstance(array, ARRAYS) or (array.shape, array.dtype) != (copy.shape, copy.dtype):
        return False
    array = np.asarray(array)  # A masked array would hide some of them.
    if array.nbytes < 1 << 14 or array.dtype.kind not in "fiub" or array.itemsize > 8:
        return bool(array.tobytes() == copy.tobytes())
    bits = f"u{array.itemsize}"  # NaN must equal itself, and 0.0 must not equal -0.0.
    return bool((array.view(bits) == copy.view(bits)).all())


class Surroundings:
    """What can be reached from some roots, as it is now."""

    def __init__(self, roots: Sequence[Any]) -> None:
        self.places: list[Place] = []
        self.first: dict[int, Place] = {}
        self.tensors: list[Place] = []
        self.streams: list[tuple[str, Any, Any]] = []  # Random generators, with their states.
        self.obstacle: origins.Untraceable | None = None
        self.names: set[str] = {"forward"}
        self._read: set[str] = set()
        self._constructed: set[type] = set()
        self._objects: list[tuple[Place, set[str]]] = []
        self._pending = [Place(None, "root", None, "", root) for root in roots]
        self._explore()
        parents = (p for p in self.places if type(p.value).__module__.startswith("numpy.random"))
        if "spawn" in self.names and any(place.key != "_numpy" for place in parents):
            self.obstacle = origins.Untraceable("it may spawn random generators")

    def add_settings(self, formula: types.FunctionType) -> None:
        """What a pack's formula reads of the modules that it imports, their functions aside."""
        reading = reading_of(formula.__code__)
        for module in map(formula.__globals__.get, sorted(reading.globals)):
            if isinstance(module, types.ModuleType) and not is_library(module.__name__):
                self.places.append(root := Place(None, "root", None, module.__name__, module))
                for name in sorted(reading.names & vars(module).keys()):
                    if not callable(vars(module)[name]):
                        self._found(root, "entry", name, vars(module)[name])
        self._explore()

    def _explore(self) -> None:
        while self._pending:
            while self._pending:
                self._visit(self._pending.pop())
            for place, done in self._objects:  # Code that was found later may use more names.
                self._entries(place, done)

    def _found(self, holder: Place, way: str, key: Any, value: Any, name: str = "") -> None:
        name = name or (holder.name if way == "item" else key)
        self._pending.append(Place(holder, way, key, name, value))

    def _visit(self, place: Place) -> None:
        value = place.value
        self.places.append(place)
        if isinstance(value, ATOMS) or value is MISSING:
            return
        if isinstance(value, type) and place.name not in ("__class__", "__bases__"):
            self._constructed.update(value.__mro__)
        if self.first.setdefault(id(value), place) is not place:
            return
        if isinstance(value, Tensor):
            place.before = value._payload, value._edge
            self.tensors.append(place)
            self._objects.append((place, {name for name in vars(value) if name[0] == "_"}))
            if not is_library(type(value).__module__):
                self._attributes(place, "__class__")
        elif is_wrapped(value):
            self._found(place, "attribute", "_tensor", value._tensor, place.name)
        elif isinstance(value, ARRAYS):
            place.before = np.array(np.asarray(value))
            self._members(place, value.flat if value.dtype == object else ())
            self._object(place)
        elif is_container(value):
            place.before = dict(value) if isinstance(value, dict) else list(value)
            if not is_library(type(value).__module__):
                self._attributes(place, "__class__", *["__dict__"] * hasattr(value, "__dict__"))
            self._members(place, value if isinstance(value, dict) else ())
            pairs = value.items() if isinstance(value, dict) else enumerate(value)
            for key, item in pairs:
                if not isinstance(item, ATOMS):
                    self._found(place, "item", key, item, key if type(key) is str else "")
        elif isinstance(value, set | bytearray):
            place.before = value.copy()
            self._members(place, value)
        elif isinstance(value, frozenset):
            self._members(place, value)
        elif isinstance(value, types.MappingProxyType):
            self._members(place, gc.get_referents(value))  # Nothing else gives its mapping.
        elif isinstance(value, types.FunctionType):
            self._function(place)
        elif isinstance(value, types.MethodType):
            self._attributes(place, "__func__", "__self__")
        elif isinstance(value, types.BuiltinMethodType):
            self._attributes(place, "__self__")
        elif isinstance(value, functools.partial):
            self._attributes(place, "func", "args", "keywords")
        elif isinstance(value, property):
            self._attributes(place, "fget")
        elif isinstance(value, types.CellType):
            self._found(
                place, "attribute", "cell_contents", attribute(value, "cell_contents"), place.name
            )
        elif isinstance(value, Generator):
            self._found(place, "attribute", "_numpy", value._numpy, place.name)
        elif (state := state_of(value)) is not None:
            self.streams.append((place.name, value, state))
        elif issubclass(type(value), Iterator) and not issubclass(type(value), io.IOBase):
            reason = f"it can reach the iterator `{place.name}`, whose state cannot be guarded"
            self.obstacle = origins.Untraceable(reason)
        else:
            self._object(place)

    def _members(self, place: Place, members: Any) -> None:
        """Things that stay where they are for as long as their holder is unchanged."""
        for member in members:
            if not isinstance(member, ATOMS):
                self._pending.append(Place(None, "root", None, place.name, member))

    def _attributes(self, place: Place, *names: str) -> None:
        for name in names:
            self._found(place, "attribute", name, attribute(place.value, name))

    def _function(self, place: Place) -> None:
        function, module = place.value, place.value.__globals__.get("__name__")
        library = is_library(module)
        if library and module.partition(".")[0] != "gradsmith":
            return self._attributes(place, *(vars(function).keys() & {"__wrapped__", "registry"}))
        code = function.__code__
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if not (library and isinstance(attribute(cell, "cell_contents"), type)):
                self._pending.append(Place(None, "root", None, name, cell))
        # A pack is as fixed as our own table.
        if library or (module or "").rpartition(".")[0] in registry.packs:
            return
        reading = reading_of(code)
        self.names |= reading.names
        self._read |= reading.read
        for name in sorted(reading.globals):
            self._found(place, "global", name, function.__globals__.get(name, MISSING))
        for name in sorted(reading.imports & sys.modules.keys()):
            self._pending.append(Place(None, "root", None, name, sys.modules[name]))
        self._attributes(place, *filter(functools.partial(getattr, function), _DEFAULTS))
        if vars(function):
            self._objects.append((place, set()))

    def _object(self, place: Place) -> None:
        value = place.value
        if isinstance(value, types.ModuleType | type):
            if is_library(value.__module__ if isinstance(value, type) else value.__name__):
                return
            if isinstance(value, type):
                self._attributes(place, "__bases__")
        elif type(value).__module__.startswith("runtime."):
            return  # Operators fill in their records on first use, and never change their meaning.
        elif type(value).__module__ == "gradsmith._compiler.modules":
            return self._attributes(place, "_compiled_call")
        elif type(value).__module__ == _COMPILED:
            return self._attributes(place, "function")
        else:
            if not is_library(type(value).__module__):
                self._attributes(place, "__class__")
            if isinstance(value, staticmethod | classmethod) or "cache_info" in dir(type(value)):
                self._attributes(place, "__wrapped__")
            for kind in type(value).__mro__:
                slots = [n for n, v in vars(kind).items() if type(v) is types.MemberDescriptorType]
                if "__slots__" in vars(kind):
                    self._attributes(place, *(name for name in slots if name[:2] != "__"))
        if hasattr(value, "__dict__"):
            self._objects.append((place, set()))

    def _entries(self, place: Place, done: set[str]) -> None:
        """Our own classes read any of their attributes, and other code those that it names."""
        value = place.value
        entries = vars(value)
        is_instance = not isinstance(value, type | types.ModuleType | types.FunctionType)
        homes = {kind.__module__.partition(".")[0] for kind in type(value).__mro__}
        by_text = not self.names.isdisjoint(_BY_TEXT) and not isinstance(value, Tensor)
        is_holder = not {*type(value).__mro__}.isdisjoint(_HOLDERS)
        everything = is_instance and (by_text or is_holder or "gradsmith" in homes)
        if is_instance and place.before is None:
            place.before = dict(entries)
        # Special methods, and those that override a library's, are called without being named.
        unused = () if isinstance(value, type) and value in self._constructed else _CONSTRUCTION
        bases = value.__mro__ if isinstance(value, type) else ()
        inherited = {name for base in bases if is_library(base.__module__) for name in vars(base)}
        is_foreign = is_instance and is_library(type(value).__module__)
        is_numeric = is_instance and bool(homes & {"numpy", "scipy"})
        for name, item in list(entries.items()):
            special = isinstance(value, type) and isinstance(item, types.FunctionType)
            special = (
                special and (name.startswith("__") or name in inherited) and name not in unused
            )
            data = (is_foreign and isinstance(item, np.ndarray)) or (is_numeric and _is_state(item))
            if name not in done and (everything or special or data or name in self.names):
                done.add(name)
                self._found(place, "entry", name, item)

    def changes(self) -> list[Place]:
        """The places that hold something else now."""
        return [place for place in self.places if _is_rebound(place) or _is_altered(place)]

    def is_read(self, place: Place) -> bool:
        """Whether the code does more with a place than count in it or append to it."""
        holder = place.holder
        ours = holder and type(holder.value).__module__.startswith("gradsmith.")
        is_shared = not isinstance(place.value, ATOMS)
        names = {
            p.name for p in self.places if p is place or (is_shared and p.value is place.value)
        }
        return bool(ours or names & self._read or names - self.names)

    def restore(self) -> None:
        for place in self.changes():
            if _is_rebound(place):
                place.put_back()
            if _is_altered(place):
                _refill(place.value, place.before)


_DEFAULTS = ("__defaults__", "__kwdefaults__")
_CONSTRUCTION = ("__init__", "__post_init__", "__repr__")


def _is_state(item: Any) -> bool:
    """Whether what an object of NumPy's or SciPy's gives may depend on this attribute of it."""
    if isinstance(item, types.FunctionType):
        return not is_library(item.__module__)
    if type(item) in (tuple, dict):
        return all(map(_is_state, item.values() if type(item) is dict else item))
    home = type(item).__module__.partition(".")[0]
    is_plain = isinstance(item, ATOMS) and not isinstance(item, str)
    return is_plain or home == "scipy" or state_of(item) is not None


def _is_rebound(place: Place) -> bool:
    current = place.current()
    if current is place.value or place.key in ("__func__", "__bases__"):
        return False
    return not (isinstance(current, ATOMS) and same_atom(current, place.value))


def _is_altered(place: Place) -> bool:
    value, before = place.value, place.before
    if before is None or isinstance(value, Tensor):
        return False
    if isinstance(value, ARRAYS):
        return not same_contents(value, before)
    if isinstance(value, set | bytearray):
        return bool(value != before)
    if not is_container(value):
        return bool(vars(value).keys() - before.keys())
    if isinstance(value, dict):
        return list(value) != list(before) or not same_items(value.values(), before.values())
    return len(value) != len(before) or not same_items(value, before)


def same_items(items: Any, before: Any) -> bool:
    return all(map(operator.is_, items, before)) or all(
        one is other or (isinstance(one, ATOMS) and same_atom(one, other))
        for one, other in zip(items, before, strict=True)
    )


def _refill(value: Any, before: Any) -> None:
    if isinstance(value, ARRAYS):
        np.asarray(value)[...] = before
    elif isinstance(value, list | collections.deque | bytearray | set | dict):
        value.clear()
        (value.update if isinstance(value, set | dict) else value.extend)(before)
    else:
        for name in vars(value).keys() - before.keys():
            del vars(value)[name]
