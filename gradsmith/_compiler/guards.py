"""The function that tells whether a trace's surroundings are as they were, as straight-line code."""

from __future__ import annotations

import types
from collections.abc import Callable, Sequence
from typing import Any

from gradsmith._compiler import surroundings
from gradsmith._compiler.origins import is_library
from gradsmith._compiler.surroundings import ARRAYS, ATOMS, MISSING, Place, Surroundings
from gradsmith._tensors import is_wrapped
from runtime.tensor import Tensor

Guard = Callable[[], list[Any] | None]


def guard_of(around: Surroundings, inputs: Sequence[Any]) -> Guard:
    """The guard gives None, or the tensors or arrays that now stand where `inputs` stood.

    Tensors, arrays and containers may be replaced by others like them. Anything else must be the
    same object.
    """
    scope: dict[str, Any] = {**vars(surroundings), "Tensor": Tensor}
    names: dict[Place, str] = {}
    lines = []

    def bound(value: Any) -> str:
        name = f"known_{len(scope)}"
        scope[name] = value
        return name

    for place in around.places:
        if place.ignored or (place.holder is not None and place.holder not in names):
            continue
        name = names[place] = f"found_{len(names)}"
        lines.append(f"{name} = {_way(place, names, bound)}")
        first = around.first.get(id(place.value), place)
        if first is not place and not isinstance(place.value, ATOMS):
            if first in names:
                lines.append(f"if {name} is not {names[first]}: return None")
        elif test := _differs(place, name, bound):
            lines.append(f"if {test}: return None")
    found = [names.get(around.first[id(tensor)]) or bound(tensor) for tensor in inputs]
    body = "".join(f"        {line}\n" for line in (*lines, f"return [{', '.join(found)}]"))
    exec(
        f"def guard():\n    try:\n{body}    except (AttributeError, LookupError, ValueError):\n        return None",
        scope,
    )
    guard: Guard = scope["guard"]
    return guard


def _way(place: Place, names: dict[Place, str], bound: Callable[[Any], str]) -> str:
    if place.holder is None:
        return bound(place.value)
    holder, key = names[place.holder], bound(place.key)
    if place.way == "item":
        return f"{holder}[{key}]"
    if place.way == "attribute":
        if place.value is MISSING or not place.key.isidentifier():
            return f"attribute({holder}, {key})"
        return f"{holder}.{place.key}"
    entries = "__globals__" if place.way == "global" else "__dict__"
    return f"{holder}.{entries}.get({key}, MISSING)"


def _differs(place: Place, name: str, bound: Callable[[Any], str]) -> str:
    value, before = place.value, place.before
    if isinstance(value, Tensor):
        payload = value._payload
        return (
            f"not isinstance({name}, Tensor) or (array := {name}._array).shape != {payload.shape} "
            f"or array.dtype != {bound(payload.dtype)} "
            f"or {name}._edge {'is' if value._edge else 'is not'} None"
        )
    if isinstance(value, ARRAYS):
        return f"not same_contents({name}, {bound(before)})"
    other_type = f"type({name}) is not {bound(type(value))}"
    if is_wrapped(value) or isinstance(value, types.MethodType):
        return other_type
    if isinstance(value, set | bytearray):
        return f"{name} != {bound(before)}"
    if surroundings.is_container(value):
        is_dict = isinstance(value, dict)
        items = list(before.values() if is_dict else before)
        keys = list(before) if is_dict else range(len(before))
        tests = [other_type, f"len({name}) != {len(items)}"]
        if is_dict and items:
            tests.append(f"list({name}) != {bound(keys)}")
        atoms = [at for at, item in enumerate(items) if isinstance(item, ATOMS)]
        if atoms:
            picked = f"[*map({name}.__getitem__, {bound([keys[at] for at in atoms])})]"
            tests.append(f"not same_items({picked}, {bound([items[at] for at in atoms])})")
        return " or ".join(tests)
    known = bound(value)
    # A new attribute may hide one of a base class, or answer `hasattr`.
    is_namespace = isinstance(value, type | types.ModuleType)
    if is_namespace and not is_library(getattr(value, "__module__", value.__name__)):
        return f"{name} is not {known} or len({name}.__dict__) != {len(vars(value))}"
    if place.holder is None and before is None:
        return ""
    if isinstance(value, ATOMS):
        return f"{name} is not {known} and not same_atom({name}, {known})"
    if before is not None:
        return f"{name} is not {known} or len({name}.__dict__) != {len(before)}"
    return f"{name} is not {known}"
