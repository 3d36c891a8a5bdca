"""The record of which twin stands for which value, which every maker of twins writes to."""

from __future__ import annotations

import abc
import collections
import functools
import types
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from gradsmith._compiler.guards import purity
from gradsmith._compiler.guards.guards import MISSING, Guards, Place, is_constant
from gradsmith._compiler.guards.sealing import Sealed
from gradsmith._tensors import is_wrapped
from runtime.generator import default_generator
from runtime.tensor import Tensor

Effect = Callable[[], object]

_REPLACEABLE = (Tensor, np.ndarray, np.void, list, tuple, dict, set, frozenset, collections.deque)


class Change(NamedTuple):
    """Something that a trace did to a twin."""

    name: str
    after: object = MISSING
    fills_in: bool = False  # Whether nothing, or None, was there.
    store: Callable[[Any], object] | None = None  # Does the same to the original.

    def mark(self) -> object:
        """Equal for as long as the twin is not changed again."""
        return self.after if is_constant(self.after) else id(self.after)


class Captured(NamedTuple):
    """A tensor or an array from outside."""

    place: Place
    original: Any
    twin: Any


class Twins(abc.ABC):
    """The twins that one trace has made, and what their makers have noted.

    `stand_in` makes the input of the graph that takes a tensor's place.
    """

    def __init__(self, stand_in: Callable[[Tensor], Tensor]) -> None:
        self.stand_in = stand_in
        self.guards = Guards()
        self.pending: list[Effect] = []  # What has been put off until the graph has run.
        self.read: set[str] = set()  # The names that any code of the trace may read,
        self.tally_names: set[str] = set()  # and those that it counts in or appends to.
        self.globals: dict[int, dict[str, Any]] = {}  # A module's own, by the id of their twin.
        self.tensors: list[Captured] = []
        self.arrays: list[Captured] = []
        self.arguments: dict[int, Tensor] = {}  # The stand-ins, by the id of each tensor passed.
        self.buffers: set[int] = set()  # The ids of the arrays' twins.
        self.generators = [default_generator]  # Each gives a generator that outlives the call.
        self.tallied: list[tuple[str, object]] = []
        self.watchers: list[Callable[[], Iterator[Change]]] = []
        # By the original's id. The original is held too, so that the id stays its own.
        self._twins: dict[int, tuple[object, Any]] = {}
        self._places: dict[int, Place] = {}
        self._originals: dict[int, Any] = {}

    def twin(self, value: object, place: Place) -> Any:
        """What the trace is given for `value`, which the guard will look for at `place`."""
        if is_constant(value):
            self.guards.pin(place, value)
            return value
        kind = type(value)
        if id(value) in self._places:
            self.guards.fail_if(f"{place.code} is not {self._places[id(value)].code}")
        elif issubclass(kind, _REPLACEABLE) or is_wrapped(value) or kind is types.MethodType:
            # Another may stand there, if it is like this one.
            place = self._places[id(value)] = self.guards.held(place)
        elif kind is types.BuiltinMethodType and not is_function(value):
            place = self.guards.held(place)
        else:
            self.guards.pin(place, value)
            place = place if place.is_fixed else self.guards.fixed(value, place.name)
        return self.once(value, functools.partial(self._made, value, place))

    def once(self, value: object, make: Callable[[], object]) -> Any:
        if id(value) not in self._twins:
            self.remember(value, make())
        return self._twins[id(value)][1]

    def remember(self, value: object, twin: object) -> None:
        """A twin is known before it is filled, since what it holds may hold it."""
        self._twins[id(value)] = value, twin
        self._originals[id(twin)] = value

    def fixed(self, value: object, name: str = "") -> Any:
        """The twin of something that is known to be the same on every call."""
        return value if is_constant(value) else self.twin(value, self.guards.fixed(value, name))

    def kind(self, kind: type) -> Any:
        return kind if purity.is_trusted(kind.__module__) else self.fixed(kind, kind.__name__)

    def known_twin(self, value: object) -> Any:
        return self._twins.get(id(value), (value, value))[1]

    def is_twin(self, value: object) -> bool:
        return id(value) in self._originals

    def original(self, twin: object) -> Any:
        """What `twin` stands for, which must now stay the same object. Or else None."""
        value = self._originals.get(id(twin))
        if id(value) in self._places:
            self.guards.pin(self._places[id(value)], value)
        return value

    def sealed(self, value: object, name: str) -> Sealed:
        what = f"`{name}`" if name else f"a {type(value).__name__}"
        trouble = "whose effects cannot be seen" if callable(value) else "which cannot be guarded"
        return Sealed(f"it uses {what}, {trouble}", lambda: self.kind(type(value)))

    def only_tallies(self, name: str) -> bool:
        return name in self.tally_names and name not in self.read

    def real_globals(self, private: dict[str, Any]) -> dict[str, Any]:
        return self.globals.get(id(private), private)

    @abc.abstractmethod
    def _made(self, value: object, place: Place) -> Any:
        """A new twin, by whichever maker suits the value."""


def is_function(builtin: object) -> bool:
    """Whether something written in C is bound to no object."""
    return issubclass(
        type(getattr(builtin, "__self__", None)), types.ModuleType | type | types.NoneType
    )
