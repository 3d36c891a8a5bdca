"""What an object keeps under names, and the names that a function may look up.

The searches of the front end and of the guards differ in how far they go, but each takes its steps
from here. No step runs a property.
"""

from __future__ import annotations

import contextlib
import functools
import types
from collections.abc import Callable, Collection, Iterable
from typing import Any

from gradsmith.frontend.source import nested_codes

_EMPTY = types.CellType()


def is_bound(cell: types.CellType) -> bool:
    return cell != _EMPTY  # Only an empty cell equals an empty cell, and nothing else is compared.


def global_names(code: types.CodeType) -> set[str]:
    """Those of the code and of the functions inside it. The names of attributes are among them."""
    return {name for inner in (code, *nested_codes(code)) for name in inner.co_names}


def slots_of(kind: type) -> list[str]:
    return [
        name
        for base in kind.__mro__
        if "__slots__" in vars(base)
        for name, member in vars(base).items()
        if type(member) is types.MemberDescriptorType
    ]


def attributes_of(holder: object) -> dict[str, object]:
    """What is in its `__dict__` and its slots, or in a closure's cell."""
    if type(holder) is types.CellType:
        return {"cell_contents": holder.cell_contents} if is_bound(holder) else {}
    found = dict(getattr(holder, "__dict__", ()))
    for name in slots_of(type(holder)) if hasattr(type(holder), "__slots__") else ():
        with contextlib.suppress(AttributeError):  # It has not been set.
            found[name] = object.__getattribute__(holder, name)
    return found


def parts_of(value: object) -> Iterable[object]:
    """What an object leads to, or a function by its closure and its defaults."""
    if isinstance(value, types.FunctionType):
        cells = filter(is_bound, value.__closure__ or ())
        return [*(cell.cell_contents for cell in cells), value.__defaults__]
    if isinstance(value, types.MethodType):
        return [value.__self__, value.__func__]
    if isinstance(value, slice):
        return [value.start, value.stop, value.step]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    return attributes_of(value).values()


def change_items(
    holder: Any, keys: Iterable[object], change: Callable[[object], object]
) -> list[object]:
    """Puts `change` of these items in their places. It gives the keys of those that differ."""
    changed = []
    for key in keys:
        if (new := change(old := holder[key])) is not old:
            holder[key] = new
            changed.append(key)
    return changed


def change_attributes(
    holder: object, names: Collection[object] | None, change: Callable[[object], object]
) -> list[str]:
    """The same for attributes. None stands for all of them."""
    changed = []
    for name, old in attributes_of(holder).items():
        if (names is None or name in names) and (new := change(old)) is not old:
            _store(holder, name, new)
            changed.append(name)
    return changed


def _store(holder: object, name: str, value: object) -> None:
    """It passes over the class's own `__setattr__`, which may refuse or do more."""
    if isinstance(holder, type):
        type.__setattr__(holder, name, value)
    elif name in getattr(holder, "__dict__", ()):
        holder.__dict__[name] = value
    else:
        object.__setattr__(holder, name, value)
