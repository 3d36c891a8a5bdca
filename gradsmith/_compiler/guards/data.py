"""The twins of tensors, arrays, containers and other objects that hold data."""

from __future__ import annotations

import collections
import functools
import io
import pickle
import types
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

import numpy as np

from gradsmith._compiler.guards import purity
from gradsmith._compiler.guards.classes import Classes, can_be_twinned, native_base, storage_of
from gradsmith._compiler.guards.guards import MISSING, Place, is_constant, same_items
from gradsmith._compiler.guards.namespaces import Namespace
from gradsmith._compiler.guards.twins import Captured, Change, Twins
from gradsmith._compiler.ir import Array
from gradsmith._compiler.ir.origins import Untraceable
from gradsmith._compiler.trace.tracing import source_of
from gradsmith._transforms._boundary import for_numpy, is_scalar
from gradsmith.frontend.members import slots_of
from gradsmith.frontend.shadows import seen
from gradsmith.numpy._array import ndarray
from runtime.generator import Generator
from runtime.memory import strides
from runtime.memory.ownership import root_of
from runtime.tensor import Tensor, make

# What gives the values in a box. A solver's callback is traced in the midst of other transforms.
unboxing = ContextVar[Callable[[Tensor], Array] | None]("unboxing", default=None)
_MUTABLE = (list, dict, set, collections.deque)
_COPIED = (*_MUTABLE, tuple, frozenset, object, types.SimpleNamespace)
_REGISTRIES = ("_parameters", "_buffers", "_modules")


def tensor(world: Twins, value: Tensor, place: Place) -> Any:
    """An input of the graph, so that its values are read on each call."""
    guards, code = world.guards, place.code
    if value._box is None:
        array = value._array
        guards.fail_if(
            f"type({code}) is not {guards.known(type(value))} "
            f"or (array := {code}._array).shape != {array.shape} "
            f"or array.dtype != {guards.known(array.dtype)} "
            f"or {code}._edge {'is' if value._edge else 'is not'} None"
        )
        twin = world.stand_in(value)
    elif (example_of := unboxing.get()) is not None:
        example = example_of(value)
        guards.fail_if(
            f"(box := {code}._box).shape != {example.shape} "
            f"or box.dtype != {guards.known(example.dtype)} or box.is_batched()"
        )
        twin = world.stand_in(make(example, source_of(example)))
    else:  # It is dual or sharded.
        return world.sealed(value, place.name)
    world.tensors.append(Captured(place, value, twin))
    twin.__class__ = world.kind(type(value))  # The stand-in is new, and the trace's own.
    twin = world.arguments.get(id(value), twin)  # Each call checks that they are still one.
    entries = vars(twin)
    world.remember(value, twin)
    space = _Attributes(world, vars(value), entries, f"{code}.__dict__")
    for name in own_names(value):
        space.fetch(name)
    return twin


def own_names(tensor: Tensor) -> list[str]:
    """The attributes that the user has put on a tensor."""
    return [name for name in vars(tensor) if not hasattr(Tensor, name)]


class _Attributes(Namespace):
    """A tensor's own. No store to them is put off, since the next call may find another tensor."""

    def changes(self) -> Iterator[Change]:
        for change in super().changes():
            if not hasattr(Tensor, change.name):
                yield change._replace(store=None)


def wrapped(world: Twins, value: ndarray, place: Place) -> Any:
    guards = world.guards
    guards.fail_if(f"type({place.code}) is not {guards.known(type(value))}")
    inner = guards.read(f"{place.code}._tensor", place.name)
    twin = world.twin(value._tensor, inner)
    return for_numpy(twin, is_scalar(value)) if issubclass(type(twin), Tensor) else twin


def array(world: Twins, value: np.ndarray | np.void, place: Place) -> Any:
    """A read-only copy. Plain NumPy work on it cannot be seen, so every element is guarded."""
    guards, code = world.guards, place.code
    guards.fail_if(f"type({code}) is not {guards.known(type(value))}")
    if (shadow := seen(value)) is not value:
        return world.twin(shadow, guards.read(f"{guards.known(seen)}({code})", place.name))
    if value.dtype.hasobject and value.dtype != object:
        return world.sealed(value, place.name)
    if value.dtype == object:
        guards.fail_if(f"{code}.shape != {value.shape}")
        items = _items(world, list(value.flat), f"{code}.flat", place.name)
        twin = np.fromiter(items, object, value.size).reshape(value.shape)
    else:
        whole = np.asarray(value)
        is_dense = whole.flags.forc or whole.dtype.kind not in "biufc"
        if whole.flags.c_contiguous and whole.size and whole.dtype.kind in "biufc":
            twin = np.ndarray(whole.shape, whole.dtype, raw := whole.tobytes())
            is_alike = (
                f"{code}.shape == {whole.shape} and {code}.dtype == {guards.known(whole.dtype)}"
            )
            is_same = (
                f"({is_alike} and {guards.known(raw)}.startswith({code}))"  # At memcmp's speed.
            )
        else:
            twin = whole.copy("K") if is_dense else strides.copy_with(whole, whole.strides)
            is_same = f"same_contents({code}, {guards.known(twin)})"
        guards.fail_if(f"{code}.strides != {value.strides} or not {is_same}")
        world.arrays.append(Captured(place, value, twin))
        world.buffers.add(id(root_of(twin)))
    twin.flags.writeable = False
    return twin if type(value) is np.ndarray else twin[()]


def generator(world: Twins, value: Generator, place: Place) -> Generator:
    """Operators may draw from it, which the graph repeats. Its own methods are refused."""

    def refuse(*arguments: object) -> None:
        raise Untraceable(f"it seeds the generator `{place.name}`, or reads its state")

    world.guards.pin(world.guards.read(f"{place.code}._numpy", place.name), value._numpy)
    world.generators.append(lambda: value)
    twin = Generator.__new__(Generator)
    methods = (name for name in vars(Generator) if not name.startswith("_"))
    vars(twin).update(dict.fromkeys(methods, refuse), _numpy=value._numpy)
    return twin


def instance(world: Twins, classes: Classes, value: Any, place: Place) -> Any:
    """A container, or an object of the twin of its class."""
    kind, guards, code = type(value), world.guards, place.code
    base, is_trusted = native_base(kind), purity.is_trusted(kind.__module__)
    if kind is types.MappingProxyType:
        return kind(world.twin(dict(value), guards.read(f"dict({code})", place.name)))
    if not can_be_twinned(kind) or any(map(_is_resource, kind.__mro__)):
        return world.sealed(value, place.name)
    if is_trusted and base not in _MUTABLE and purity.is_published(value):
        return value
    is_native = base is object and not hasattr(value, "__dict__") and not slots_of(kind)
    if base not in _COPIED or (is_trusted and (is_native or kind.__module__.startswith("pandas"))):
        return _pickled(world, value, place)
    if not (is_trusted and place.is_fixed):
        guards.fail_if(f"type({code}) is not {guards.known(kind)}")
    twin_kind = world.kind(kind)
    if kind is types.SimpleNamespace:
        twin_kind = classes.simple_namespace
    if base in (tuple, frozenset):
        items = _items(world, list(base.__iter__(value)), _native(world, value, code), place.name)
        twin = base.__new__(twin_kind, items)
    else:
        twin = base.__new__(twin_kind)
    world.remember(value, twin)
    if base in _MUTABLE:
        _fill(world, value, twin, place)
    _slots(world, value, twin, place)
    if kind.__dictoffset__:
        _attributes(world, classes, value, twin, place)
    return twin


def _is_resource(kind: type) -> bool:
    """Whether a trusted class's instances stand for something that a copy would not."""
    if not purity.is_trusted(kind.__module__):
        return False
    is_random = f"{kind.__module__}.".startswith(purity.RANDOM_MODULES)
    return is_random or "__del__" in vars(kind) or purity.is_impure(kind)


def _native(world: Twins, value: object, code: str, method: str = "__iter__") -> str:
    if type(value) is storage_of(type(value)) or type(value).__module__.startswith("gradsmith."):
        return code if method == "__iter__" else f"{code}.{method}()"
    return f"{world.guards.known(getattr(storage_of(type(value)), method))}({code})"


def _items(world: Twins, items: list[Any], code: str, names: str | list[str]) -> list[Any]:
    guards = world.guards
    if not items:
        guards.fail_if(f"[*{code}]")
    elif len(items) > 3 and all(map(is_constant, items)):
        guards.fail_if(f"not same_items([*{code}], {guards.known(items)})")
    else:
        places = guards.unpacked(code, [names] * len(items) if isinstance(names, str) else names)
        return [world.twin(item, place) for item, place in zip(items, places, strict=True)]
    return items


def _fill(world: Twins, value: Any, twin: Any, place: Place) -> None:
    storage, guards, name = storage_of(type(value)), world.guards, place.name
    items = list(storage.__iter__(value))
    code = _native(world, value, place.code)
    if not issubclass(storage, dict):
        if storage is collections.deque:
            guards.fail_if(f"{place.code}.maxlen != {value.maxlen}")
            storage.__init__(twin, (), value.maxlen)
        (set.update if storage is set else storage.extend)(twin, _items(world, items, code, name))
    elif not items:
        guards.fail_if(place.code if code == place.code else f"[*{code}]")
    else:
        if all(type(key) is str for key in items):
            guards.fail_if(f"[*{code}] != {guards.known(items)}")
        else:  # 1 equals 1.0.
            guards.fail_if(f"not same_items([*{code}], {guards.known(items)})")
        names = [_member_name(name, key) for key in items]
        code = _native(world, value, place.code, "values")
        values = _items(world, list(storage.values(value)), code, names)
        for key, item in zip(items, values, strict=True):
            key = world.fixed(key, name)
            storage.__setitem__(twin, key, item)
    if isinstance(value, collections.defaultdict):
        where = guards.read(f"{place.code}.default_factory", name)
        twin.default_factory = world.twin(value.default_factory, where)

    def contents() -> list[Any]:
        return [
            *storage.__iter__(twin),
            *(storage.values(twin) if issubclass(storage, dict) else ()),
        ]

    def changes() -> Iterator[Change]:
        if not same_items(now := contents(), before):
            has_grown = issubclass(storage, dict) and len(now) > len(before)
            yield Change(name.rpartition(".")[2], tuple(map(id, now)), has_grown)

    before = contents()
    world.watchers.append(changes)


def _member_name(holder: str, key: object) -> str:
    """A member of a Module is named for its path, as in `state_dict`."""
    if type(key) is not str:
        return holder
    path, _, last = holder.rpartition(".")
    if last == "_modules":
        return f"{path}.{key}."
    return f"{path}.{key}" if last in _REGISTRIES else key


def _slots(world: Twins, value: object, twin: object, place: Place) -> None:
    def held(holder: object) -> list[Any]:
        return [_slot(holder, name) for name in names]

    def changes() -> Iterator[Change]:
        for name, old, new in zip(names, before, held(twin), strict=True):
            if not same_items([old], [new]):
                yield Change(name, id(new), old is None or old is MISSING)

    guards = world.guards
    if names := slots_of(type(value)):
        for name, item in zip(names, held(value), strict=True):
            where = guards.read(f"{guards.known(_slot)}({place.code}, {guards.known(name)})", name)
            if (item := world.twin(item, where)) is not MISSING:
                object.__setattr__(twin, name, item)
        before = held(twin)
        world.watchers.append(changes)


def _slot(holder: object, name: str) -> Any:
    try:
        return object.__getattribute__(holder, name)
    except AttributeError:
        return MISSING


class _Members(Namespace):
    """An object's attributes. `path` leads from the outermost Module to this one."""

    path = ""

    def place(self, name: str, is_missing: bool) -> Place:
        place = super().place(name, is_missing)
        return place._replace(name=self.path + name) if name in _REGISTRIES else place


def _attributes(world: Twins, classes: Classes, value: object, twin: object, place: Place) -> None:
    original, private = (object.__getattribute__(holder, "__dict__") for holder in (value, twin))
    if isinstance(value, _MUTABLE) and type(value).__module__.startswith("gradsmith."):
        return
    # An effect stores to this very dict.
    world.guards.fail_if(f"{place.code}.__dict__ is not {(known := world.guards.known(original))}")
    space = _Members(world, original, private, known)
    space.path = place.name if place.name.endswith(".") else ""
    if classes.is_lazy(type(value)):
        classes.instances[id(twin)] = space
    else:
        space.fetch_all()


class _SelfContained(pickle.Pickler):
    """It refuses whatever would carry unguarded state or the user's code into a copy."""

    def reducer_override(self, value: object) -> Any:
        home = purity.home_of(value) if callable(value) else type(value).__module__
        if not purity.is_trusted(home) or str(home).startswith(("numpy.random", "runtime.")):
            raise pickle.PicklingError(f"it holds something of {home}")
        return NotImplemented


def _pickled(world: Twins, value: object, place: Place) -> Any:
    """A library's object whose state is not in its attributes, such as a DataFrame."""
    file, guards = io.BytesIO(), world.guards
    try:
        _SelfContained(file).dump(value)
    except (pickle.PicklingError, TypeError, AttributeError):
        return world.sealed(value, place.name)
    twin = pickle.loads(file.getvalue())
    state, before = pickle.dumps(value), pickle.dumps(twin)
    guards.fail_if(f"{guards.known(pickle.dumps)}({place.code}) != {guards.known(state)}")
    world.watchers.append(functools.partial(_repickled, twin, before, place.name))
    return twin


def _repickled(twin: object, before: bytes, name: str) -> Iterator[Change]:
    try:
        is_same = pickle.dumps(twin) == before
    except (pickle.PicklingError, TypeError, AttributeError):
        is_same = False
    if not is_same:
        yield Change(name)
