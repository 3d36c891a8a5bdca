"""Everything that a function can read besides its arguments.

Python's work on such things is invisible to a trace. So they are found beforehand, by following
closures, globals and attributes under the names that the code uses. A trace holds only while they
are as they were, and a trace that fails leaves them as they were.
"""

from __future__ import annotations

import collections
import dis
import functools
import io
import itertools
import operator
import random
import sys
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from gradsmith._compiler import ir, origins
from gradsmith._compiler.origins import is_library
from gradsmith._compiler.tracing import is_wrapped
from runtime.generator import Generator
from runtime.tensor import Tensor

MISSING = object()
ATOMS = (bool, int, float, complex, str, bytes, range, slice, type(None), np.generic, np.dtype)
_LOADS = ("LOAD_DEREF", "LOAD_GLOBAL", "LOAD_NAME", "LOAD_ATTR", "LOAD_METHOD")
_PASSING = ("LOAD_CONST", "COPY", "BINARY_SUBSCR", "PRECALL", "PUSH_NULL", "LOAD_SMALL_INT")
_BY_TEXT = frozenset(("getattr", "vars", "__dict__", "asdict", "astuple", "attrgetter"))


class Reading(NamedTuple):
    """What one piece of code does with names."""

    names: frozenset[str]
    read: frozenset[str]  # Without those that it only counts in or appends to.
    globals: frozenset[str]
    imports: frozenset[str]
    unseeded: ir.Origin | None


@functools.lru_cache(maxsize=4096)
def reading_of(code: types.CodeType) -> Reading:
    steps: list[Any] = [s for s in dis.get_instructions(code) if s.opname not in _PASSING]
    names, read, unseeded = {*code.co_names, *code.co_freevars}, set(), None
    for step, following in itertools.pairwise(steps):
        counts = following.opname == "BINARY_OP" and following.argrepr.endswith("=")
        if step.opname in _LOADS and following.argval != "append":
            # In `count += 1`, and not in `total += count`, the name is where the statement starts.
            if not counts or step.positions.col_offset != following.positions.col_offset:
                read.add(step.argval)
        if step.argval == "default_rng" and following.opname == "CALL" and not following.arg:
            unseeded = ir.Origin(code.co_filename, step.positions.lineno)
    found = {step.argval for step in steps if step.opname.endswith(("_GLOBAL", "_NAME"))}
    imports = {step.argval for step in steps if step.opname == "IMPORT_NAME"}
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            more = reading_of(inner)
            names, read, found = names | more.names, read | more.read, found | more.globals
            imports, unseeded = imports | more.imports, unseeded or more.unseeded
    return Reading(
        frozenset(names), frozenset(read), frozenset(found), frozenset(imports), unseeded
    )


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


def same_atom(one: Any, other: Any) -> bool:
    return type(one) is type(other) and ir.key_of(one) == ir.key_of(other)


def same_contents(array: Any, copy: Any) -> bool:
    if not isinstance(array, np.ndarray) or (array.shape, array.dtype) != (copy.shape, copy.dtype):
        return False
    if array.nbytes < 1 << 14 or array.dtype.kind not in "fiub" or array.itemsize > 8:
        return bool(array.tobytes() == copy.tobytes())
    bits = f"u{array.itemsize}"  # NaN must equal itself, and 0.0 must not equal -0.0.
    return bool((np.asarray(array).view(bits) == copy.view(bits)).all())


class Surroundings:
    """What can be reached from some roots, as it is now."""

    def __init__(self, roots: Sequence[Any]) -> None:
        self.places: list[Place] = []
        self.first: dict[int, Place] = {}
        self.tensors: list[Place] = []
        self.streams: list[tuple[str, Any, Any]] = []  # Random generators, with their states.
        self.obstacle: origins.Untraceable | None = None
        self._names: set[str] = {"forward"}
        self._read: set[str] = set()
        self._objects: list[tuple[Place, set[str]]] = []
        self._pending = [Place(None, "root", None, "", root) for root in roots]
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
        if self.first.setdefault(id(value), place) is not place:
            return
        if isinstance(value, Tensor):
            place.before = value._payload, value._edge
            self.tensors.append(place)
        elif is_wrapped(value):
            self._found(place, "attribute", "_tensor", value._tensor, place.name)
        elif isinstance(value, np.ndarray):
            place.before = np.array(value)
        elif isinstance(value, list | tuple | collections.deque | dict):
            place.before = dict(value) if isinstance(value, dict) else list(value)
            if not is_library(type(value).__module__):
                self._attributes(place, "__class__", *["__dict__"] * hasattr(value, "__dict__"))
            pairs = value.items() if isinstance(value, dict) else enumerate(value)
            for key, item in pairs:
                if not isinstance(item, ATOMS):
                    self._found(place, "item", key, item, key if type(key) is str else "")
        elif isinstance(value, set | bytearray):
            place.before = value.copy()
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
        elif isinstance(value, Iterator) and not isinstance(value, io.IOBase):
            reason = f"it can reach the iterator `{place.name}`, whose state cannot be guarded"
            self.obstacle = origins.Untraceable(reason)
        else:
            self._object(place)

    def _attributes(self, place: Place, *names: str) -> None:
        for name in names:
            self._found(place, "attribute", name, attribute(place.value, name))

    def _function(self, place: Place) -> None:
        function, module = place.value, place.value.__globals__.get("__name__")
        library = is_library(module)
        if library and module.partition(".")[0] != "gradsmith":
            if hasattr(function, "__wrapped__"):
                self._attributes(place, "__wrapped__")
            return
        if module == "gradsmith._compiler.api":
            return self._attributes(place, "__wrapped__")
        code = function.__code__
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if not (library and isinstance(attribute(cell, "cell_contents"), type)):
                self._pending.append(Place(None, "root", None, name, cell))
        if library or "OPERATORS" in function.__globals__:  # A pack is as fixed as our own table.
            return
        reading = reading_of(code)
        self._names |= reading.names
        self._read |= reading.read
        if reading.unseeded:
            reason = "it makes a random generator with no seed"
            self.obstacle = origins.Untraceable(reason, reading.unseeded)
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
        elif type(value).__module__ == "gradsmith._compiler.api":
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
        ours = any(kind.__module__.startswith("gradsmith.") for kind in type(value).__mro__)
        everything = is_instance and (ours or not self._names.isdisjoint(_BY_TEXT))
        if is_instance and place.before is None:
            place.before = dict(entries)
        # Special methods, and those that override a library's, are called without being named.
        unused = _CONSTRUCTION if place.name in ("__class__", "__bases__") else ()
        bases = value.__mro__ if isinstance(value, type) else ()
        inherited = {name for base in bases if is_library(base.__module__) for name in vars(base)}
        is_foreign = is_instance and is_library(type(value).__module__)
        for name, item in list(entries.items()):
            special = isinstance(value, type) and isinstance(item, types.FunctionType)
            special = (
                special and (name.startswith("__") or name in inherited) and name not in unused
            )
            data = is_foreign and isinstance(item, np.ndarray)
            if name not in done and (everything or special or data or name in self._names):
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
        return bool(ours or names & self._read or names - self._names)

    def restore(self) -> None:
        for place in self.changes():
            if _is_rebound(place):
                place.put_back()
            if _is_altered(place):
                _refill(place.value, place.before)


_DEFAULTS = ("__defaults__", "__kwdefaults__")
_CONSTRUCTION = ("__init__", "__post_init__", "__repr__")


def _is_rebound(place: Place) -> bool:
    current = place.current()
    if current is place.value or place.key in ("__func__", "__bases__"):
        return False
    return not (isinstance(current, ATOMS) and same_atom(current, place.value))


def _is_altered(place: Place) -> bool:
    value, before = place.value, place.before
    if before is None or isinstance(value, Tensor):
        return False
    if isinstance(value, np.ndarray):
        return not same_contents(value, before)
    if isinstance(value, set | bytearray):
        return bool(value != before)
    if not isinstance(value, list | tuple | collections.deque | dict):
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
    if isinstance(value, np.ndarray):
        value[...] = before
    elif isinstance(value, list | collections.deque | bytearray | set | dict):
        value.clear()
        (value.update if isinstance(value, set | dict) else value.extend)(before)
    else:
        for name in vars(value).keys() - before.keys():
            del vars(value)[name]


def state_of(stream: Any) -> Any:
    """The state of a random generator of NumPy's or Python's, and None for anything else."""
    if isinstance(stream, random.Random):
        return None if isinstance(stream, random.SystemRandom) else stream.getstate()
    if not type(stream).__module__.startswith("numpy.random") and stream is not _legacy():
        return None
    if isinstance(stream, np.random.Generator):
        return stream.bit_generator.state
    return stream.get_state() if hasattr(stream, "get_state") else None


def _legacy() -> Any:
    return sys.modules.get("numpy.random", MISSING)


def set_state(stream: Any, state: Any) -> None:
    if isinstance(stream, np.random.Generator):
        stream.bit_generator.state = state
    else:
        change: Callable[[Any], None] = getattr(stream, "setstate", None) or stream.set_state
        change(state)
