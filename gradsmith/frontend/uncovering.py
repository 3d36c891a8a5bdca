"""Shows shadows to code that runs as it is, by putting them where their arrays were kept.

Such code would otherwise read the NaN in a shadowed array's own memory, and a comparison or a
`nansum` would hide that it had. The arrays are put back when the call ends.
"""

from __future__ import annotations

import types
from collections import deque
from collections.abc import Iterable
from typing import Any

import numpy as np

from gradsmith.frontend import lifetime
from gradsmith.frontend.nests import ATOMS
from gradsmith.frontend.origins import Origin, origin_of
from gradsmith.frontend.shadows import STAND_INS, seen
from gradsmith.frontend.source import nested_codes
from gradsmith.numpy._array import ndarray
from gradsmith.numpy._labelled import is_labelled
from runtime.tensor import Tensor

_REACH = 5  # How many nests and objects deep to look.
_LONGEST = 256  # Items. To look through a growing history at each step would take quadratic time.


def uncovered(values: Iterable[Any]) -> list[Any]:
    """The values, with a shadow for each array that they are or that they lead to."""
    values = list(values)  # A generator may yet make shadows.
    if not STAND_INS:
        return values
    met: dict[int, Any] = {}
    return [_uncovered(value, _REACH, met) for value in values]


def _uncovered(value: Any, reach: int, met: dict[int, Any]) -> Any:
    if type(value) in ATOMS or isinstance(value, np.ndarray | ndarray | Tensor | type):
        return seen(value)
    if not reach or id(value) in met or is_labelled(value):
        return value

    def items(holder: Any, keys: Iterable[Any]) -> None:
        for key in keys:
            if (new := _uncovered(old := holder[key], reach - 1, met)) is not old:
                holder[key] = new
                lifetime.note_item(holder, key)

    def attribute(holder: Any, name: str) -> None:
        try:
            old = object.__getattribute__(holder, name)
        except (AttributeError, ValueError):  # It is not yet bound.
            return
        if (new := _uncovered(old, reach - 1, met)) is not old:
            object.__setattr__(holder, name, new)
            lifetime.note_attribute(holder, name)

    if isinstance(value, tuple):
        parts = [_uncovered(part, reach - 1, met) for part in value]
        is_same = all(new is old for new, old in zip(parts, value, strict=True))
        return value if is_same else tuple.__new__(type(value), parts)
    met[id(value)] = value
    if isinstance(value, list | dict | deque):
        if len(value) <= _LONGEST or reach >= _REACH - 1:
            items(value, list(value) if isinstance(value, dict) else range(len(value)))
    elif isinstance(value, types.MethodType):
        _uncovered((value.__self__, value.__func__), reach, met)
    elif not isinstance(value, types.FunctionType):
        slots = getattr(type(value), "__slots__", ())
        for name in (*getattr(value, "__dict__", ()), *slots):
            if isinstance(name, str) and not name.startswith("__"):
                attribute(value, name)
    elif origin_of(value.__code__.co_filename) is Origin.USER:
        codes = (value.__code__, *nested_codes(value.__code__))
        items(value.__globals__, value.__globals__.keys() & {n for c in codes for n in c.co_names})
        for cell in value.__closure__ or ():
            attribute(cell, "cell_contents")
    return value
