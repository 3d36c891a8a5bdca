"""The function that tells whether a trace's world is as it was, as straight-line code."""

from __future__ import annotations

import operator
import types
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gradsmith._compiler import ir
from gradsmith._compiler.ir.origins import is_library

Guard = Callable[[], list[Any] | None]

MISSING = object()
ATOMS = (
    *(bool, int, float, complex, str, bytes, range, slice, type(None), types.EllipsisType),
    *(np.number, np.bool_, np.datetime64, np.dtype),
)


def is_constant(value: object) -> bool:
    """Whether it can neither change nor run code of the user's."""
    kind = type(value)
    if not issubclass(kind, (tuple, *ATOMS)) or not is_library(kind.__module__):
        return False
    return not isinstance(value, tuple) or all(map(is_constant, value))


def same_constant(one: object, other: object) -> bool:
    return type(one) is type(other) and is_constant(one) and ir.key_of(one) == ir.key_of(other)


def same_items(items: Sequence[object], before: Sequence[object]) -> bool:
    if len(items) != len(before):
        return False
    return all(map(operator.is_, items, before)) or all(
        one is other or same_constant(one, other) for one, other in zip(items, before, strict=True)
    )


def same_contents(array: ir.Array, copy: ir.Array) -> bool:
    if array.shape != copy.shape or array.dtype != copy.dtype:
        return False
    if array.nbytes < 1 << 14 or array.dtype.kind not in "fiub" or array.itemsize > 8:
        return bool(array.tobytes() == copy.tobytes())
    bits = f"u{array.itemsize}"  # NaN must equal itself, and 0.0 must not equal -0.0.
    return bool((array.view(bits) == copy.view(bits)).all())


class Place(NamedTuple):
    """Where the guard finds something."""

    code: str
    name: str  # What the user calls it.
    is_fixed: bool = False  # Whether the guard holds the thing itself, and does not look it up.


class Guards:
    """The lines of one guard. Whatever they compare with is bound to a name, never written out."""

    def __init__(self) -> None:
        tests = (same_constant, same_items, same_contents)
        self._scope: dict[str, Any] = {"MISSING": MISSING, **{f.__name__: f for f in tests}}
        self._lines: list[str] = []
        self._count = 0

    def known(self, value: object) -> str:
        name = f"known_{len(self._scope)}"
        self._scope[name] = value
        return name

    def fixed(self, value: object, name: str = "") -> Place:
        return Place(self.known(value), name, True)

    def held(self, place: Place) -> Place:
        """The same place, looked up once for several tests."""
        return place if place.code.isidentifier() else self.read(place.code, place.name)

    def read(self, expression: str, name: str) -> Place:
        return self.unpacked(expression, [name], "")[0]

    def unpacked(self, expression: str, names: Iterable[str], end: str = ",") -> list[Place]:
        """A place for each item. The guard fails if there are more or fewer."""
        places = [Place(f"found_{at}", name) for at, name in enumerate(names, self._count)]
        self._count += len(places)
        self._lines.append(f"{', '.join(place.code for place in places)}{end} = {expression}")
        return places

    def fail_if(self, test: str) -> None:
        self._lines.append(f"if {test}: return None")

    def pin(self, place: Place, value: object) -> None:
        """Require the same object, or an equal constant."""
        if not place.is_fixed:
            known = self.known(value)
            has_equals = is_constant(value) and type(value) not in (bool, type(None))
            rest = f" and not same_constant({place.code}, {known})" if has_equals else ""
            self.fail_if(f"{place.code} is not {known}{rest}")

    def function(self, results: Sequence[Place]) -> Guard:
        """It gives None, or what now stands at `results`."""
        last = f"return [{', '.join(place.code for place in results)}]"
        body = "".join(f"        {line}\n" for line in (*self._lines, last))
        scope = dict(self._scope)
        exec(f"def guard():\n    try:\n{body}    except Exception:\n        return None", scope)
        guard: Guard = scope["guard"]
        return guard
