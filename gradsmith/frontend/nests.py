"""Looks for differentiable arrays among the values that a call is given."""

from __future__ import annotations

import copy
import dataclasses
import types
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from gradsmith.frontend.members import parts_of
from gradsmith.frontend.shadows import STAND_INS, seen
from gradsmith.numpy._array import ndarray
from gradsmith.numpy._labelled import is_labelled
from gradsmith.numpy._values import is_differentiable, values_of
from runtime.tensor import Tensor

NUMBERS: frozenset[type] = frozenset(
    {int, float, complex, bool, *(np.dtype(c).type for c in "?bBhHiIlLqQefdgFDG")}
)
NUMERIC = NUMBERS | {ndarray}
# Values of these types have nothing inside them.
ATOMS = NUMBERS | {str, bytes, type(None), type(...), range, type, np.ufunc, types.ModuleType}
_PLAIN = ATOMS | {np.ndarray}
_ORDINARY, _ORDINARY_OR_PLAIN = ATOMS | {ndarray}, _PLAIN | {ndarray}
_OPAQUE = (np.ndarray, ndarray, Tensor, type)
_NESTS = (list, tuple, dict, deque)
_DEEPEST = 64  # NumPy's limit on axes. A nest that is deeper has itself inside.


def arrays_in(values: Iterable[Any], objects: int = 0, depth: int = 0) -> Iterator[ndarray]:
    """Those in these values and their nests, and in attributes and closures `objects` deep."""
    for value in values:
        if type(value) in ATOMS:
            continue
        if isinstance(value, np.ndarray):
            value = seen(value)
        if isinstance(value, ndarray):
            yield value
        elif isinstance(value, _NESTS):
            items = value.values() if isinstance(value, dict) else value
            if depth < _DEEPEST and not _all_plain(items):
                yield from arrays_in(items, objects, depth + 1)
        elif objects and not is_opaque(value) and not _all_plain(parts := parts_of(value)):
            yield from arrays_in(parts, objects - 1, depth + 1)


def is_opaque(value: object) -> bool:
    """Whether it is an array, a table or a class, whose attributes no search need look at."""
    return isinstance(value, _OPAQUE) or is_labelled(value)


def kinds_in(values: Iterable[Any]) -> set[type] | None:
    """The types in an ordinary call, of numbers and arrays and flat lists of them. Else None."""
    kinds = set(map(type, values))
    if list in kinds or tuple in kinds:
        kinds -= {list, tuple}
        for value in values:
            if type(value) is list or type(value) is tuple:
                kinds.update(map(type, value))
    return kinds if kinds <= (_ORDINARY if STAND_INS else _ORDINARY_OR_PLAIN) else None


def _all_plain(items: Iterable[Any]) -> bool:
    return (ATOMS if STAND_INS else _PLAIN).issuperset(map(type, items))


def holds(values: Iterable[Any], objects: int = 0) -> bool:
    return next(arrays_in(values, objects), None) is not None


def carries(values: Iterable[Any], objects: int = 0) -> bool:
    """Whether a derivative would be lost if these were taken as plain values."""
    return any(is_differentiable(array._tensor) for array in arrays_in(values, objects))


def needs_shadow(values: Iterable[Any]) -> bool:
    """Whether these have more to them than a plain array can hold: a derivative, or a trace."""
    return any(a._tensor._edge is not None or a._tensor._box is not None for a in arrays_in(values))


def is_record(value: object) -> bool:
    return dataclasses.is_dataclass(type(value))


def mapped(value: Any, change: Callable[[Any], Any], fresh: bool = False, depth: int = 0) -> Any:
    """`value` with its leaves changed. A nest is copied if a leaf did change, or if `fresh`."""
    if type(value) is ndarray:
        return change(value)
    if type(value) in ATOMS or depth > _DEEPEST:
        return value
    if isinstance(value, dict):
        keys, items = list(value.keys()), list(value.values())
    elif isinstance(value, _NESTS):
        items = value  # type: ignore[assignment]
    elif fresh and is_record(value):
        keys = [field.name for field in dataclasses.fields(value) if hasattr(value, field.name)]
        items = [getattr(value, key) for key in keys]
    else:
        return change(value)
    if ATOMS.issuperset(map(type, items)):
        return value
    changed = [mapped(item, change, fresh, depth + 1) for item in items]
    if not fresh and all(new is old for new, old in zip(changed, items, strict=True)):
        return value
    if isinstance(value, list | tuple | deque):
        return type(value)(*changed) if hasattr(value, "_fields") else type(value)(changed)
    result = copy.copy(value)
    store = type(value).__setitem__ if isinstance(value, dict) else object.__setattr__
    for key, item in zip(keys, changed, strict=True):
        store(result, key, item)
    return result


def all_seen(value: object) -> Any:
    """`seen`, for every array in a nest."""
    return mapped(value, seen) if STAND_INS else value


def current_values(value: object, purpose: str) -> Any:
    """A nest with a plain copy of each differentiable array, for a use that needs no derivative."""

    def copied(leaf: object) -> Any:
        leaf = seen(leaf)
        if not isinstance(leaf, ndarray):
            return leaf
        return leaf._as_plain(np.array(values_of(leaf._tensor, purpose)))

    return mapped(value, copied)
