"""The twins of the user's classes: a parallel hierarchy, whose attributes are twinned when used.

So Python itself does the looking up, and `super()`, `match`, properties and special methods all
find twins.
"""

from __future__ import annotations

import abc
import collections
import functools
import types
from collections.abc import Callable
from typing import Any

from gradsmith._compiler.guards import purity
from gradsmith._compiler.guards.namespaces import ClassNamespace, Namespace
from gradsmith._compiler.guards.twins import Twins
from gradsmith._compiler.ir.origins import Untraceable
from gradsmith.frontend.calls import Deferred

_LEFT_OUT = frozenset(("__dict__", "__weakref__", "__abstractmethods__", "_abc_impl"))  # Python's.
_UNCALLED = ("__init_subclass__", "__del__")  # They would run for what is only a twin.
_TAKE_EVERYTHING = frozenset(("__dict__", "__reduce__", "__reduce_ex__", "__getstate__", "__dir__"))


class _Entry(Deferred):
    """Stands in a twin class for an attribute, until that is used."""

    def __init__(self, fetch: Callable[[], Any]) -> None:
        self.fetch = fetch

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        value = self.fetch()
        get = getattr(type(value), "__get__", None)
        return value if get is None else get(value, instance, owner)


class _DataEntry(_Entry):
    def __set__(self, instance: object, value: object) -> None:
        descriptor = self.fetch()
        type(descriptor).__set__(descriptor, instance, value)

    def __delete__(self, instance: object) -> None:
        descriptor = self.fetch()
        type(descriptor).__delete__(descriptor, instance)


def _refuse_subclass(kind: type, **options: object) -> None:
    if "__twin__" not in vars(kind):
        raise Untraceable("it defines a subclass of a class that has __init_subclass__")


def _refuse_instance(kind: type, *arguments: object, **keywords: object) -> None:
    raise Untraceable(f"it makes a {kind.__name__}, which has __del__")


def native_base(kind: type) -> Any:
    """The class written in C that gives instances of `kind` their memory."""
    builtin = types.BuiltinFunctionType
    return next(base for base in kind.__mro__ if type(vars(base).get("__new__")) is builtin)


def storage_of(kind: type) -> Any:
    """The class whose methods reach a container's items, whatever a subclass makes of them."""
    is_ordered = issubclass(kind, collections.OrderedDict)
    return collections.OrderedDict if is_ordered else native_base(kind)


def can_be_twinned(kind: type) -> bool:
    homes = type(kind).__module__, native_base(kind).__module__
    return all(map(purity.is_trusted, homes))


class Classes:
    """The twin classes of one world, and the instances that stand for objects outside it."""

    def __init__(self, world: Twins) -> None:
        self.world = world
        self.instances: dict[int, Namespace] = {}
        body = {
            "__eq__": lambda one, other: vars(one) == getattr(other, "__dict__", None),
            "__repr__": lambda one: repr(types.SimpleNamespace(**vars(one))),
        }
        # Of a SimpleNamespace too, only what is read is guarded.
        self.simple_namespace = self._watching(
            type("SimpleNamespace", (types.SimpleNamespace,), body)
        )

    def twin(self, kind: type) -> type:
        world, guards = self.world, self.world.guards
        bases = tuple(world.kind(base) for base in kind.__bases__)
        # A new attribute may hide one of a base class, or answer `hasattr`.
        guards.fail_if(f"len({guards.known(vars(kind))}) != {len(vars(kind))}")

        def fetch(name: str) -> Any:
            entry = body[name]
            if entry is space.given[name]:
                value = space.made(name)
                if space.twin.get(name) is entry:
                    space.give(name, value)
            return space.twin[name]

        body: dict[str, Any] = {"__qualname__": kind.__qualname__, "__twin__": True}
        later: dict[str, Any] = {}
        for name, value in list(vars(kind).items()):
            if name in _LEFT_OUT or name in _UNCALLED or type(value) is types.MemberDescriptorType:
                continue
            if name[:2] == name[-2:] == "__" and not hasattr(type(value), "__get__"):
                body[name] = value
            else:
                entry = _DataEntry if hasattr(type(value), "__set__") else _Entry
                later[name] = entry(functools.partial(fetch, name))
        if "__init_subclass__" in vars(kind):
            body["__init_subclass__"] = classmethod(_refuse_subclass)
        if "__del__" in vars(kind):
            later.pop("__new__", None)
            body["__new__"] = _refuse_instance
        if isinstance(kind, abc.ABCMeta):  # It may have virtual subclasses.
            body["__subclasshook__"] = classmethod(
                lambda cls, other: cls is twin
                and issubclass(world.original(other) or other, kind)
                or NotImplemented
            )
        twin: Any = type(kind)(kind.__name__, bases, body)
        world.remember(kind, twin)
        body |= later
        space = ClassNamespace(world, kind, twin)
        space.given.update(vars(twin))
        for name, entry in later.items():
            space.give(name, entry)
        if isinstance(kind, abc.ABCMeta):
            twin.__abstractmethods__ = kind.__abstractmethods__
        if "__getattribute__" not in later:
            self._watching(twin)
        return twin

    def _watching(self, twin: Any) -> type:
        instances = self.instances

        def attribute(instance: Any, name: str) -> Any:
            if (space := instances.get(id(instance))) is not None:
                space.fetch_all() if name in _TAKE_EVERYTHING else space.fetch(name)
            return super(twin, instance).__getattribute__(name)

        def delete(instance: Any, name: str) -> None:
            if (space := instances.get(id(instance))) is not None:
                space.fetch(name)
            super(twin, instance).__delattr__(name)

        twin.__getattribute__ = attribute
        if "__delattr__" not in vars(twin):
            twin.__delattr__ = delete
        return twin

    def is_lazy(self, kind: type) -> bool:
        """Whether every attribute of an instance is asked for through the twin of `kind`."""
        own = [base for base in kind.__mro__ if not purity.is_trusted(base.__module__)]
        is_plain = not any("__getattribute__" in vars(base) for base in own)
        return kind is types.SimpleNamespace or (bool(own) and is_plain)
