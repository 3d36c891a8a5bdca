"""Shows shadows to code that runs as it is, by putting them where their arrays were kept.

Such code would otherwise read the NaN in a shadowed array's own memory, and a comparison or a
`nansum` would hide that it had. The arrays are put back when the call ends.
"""

from __future__ import annotations

import operator
import types
from collections import deque
from collections.abc import Iterable
from typing import Any

from gradsmith.frontend import lifetime, members
from gradsmith.frontend.nests import ATOMS, is_opaque
from gradsmith.frontend.origins import Origin, origin_of
from gradsmith.frontend.shadows import STAND_INS, seen

_REACH = 5  # How many nests and objects deep to look.
_LONGEST = 256  # Items. To look through a growing history at each step would take quadratic time.


def uncovered(values: Iterable[Any]) -> list[Any]:
    """The values, with a shadow for each array that they are or that they lead to."""
    values = list(values)  # A generator may yet make shadows.
    if not STAND_INS:
        return values
    met: dict[int, object] = {}
    return [_uncovered(value, _REACH, met) for value in values]


def _uncovered(value: object, reach: int, met: dict[int, object]) -> object:
    if type(value) in ATOMS or is_opaque(value) or not reach or id(value) in met:
        return seen(value)

    def inner(part: object) -> object:
        return _uncovered(part, reach - 1, met)

    def items(holder: object, keys: Iterable[object]) -> None:
        for key in members.change_items(holder, keys, inner):
            lifetime.note_item(holder, key)

    def attributes(holder: object) -> None:
        for name in members.change_attributes(holder, None, inner):
            lifetime.note_attribute(holder, name)

    if isinstance(value, tuple):
        parts = list(map(inner, value))
        return value if all(map(operator.is_, parts, value)) else tuple.__new__(type(value), parts)
    met[id(value)] = value
    if isinstance(value, list | dict | deque):
        if len(value) <= _LONGEST or reach >= _REACH - 1:
            items(value, list(value) if isinstance(value, dict) else range(len(value)))
    elif isinstance(value, types.MethodType):
        _uncovered((value.__self__, value.__func__), reach, met)
    elif not isinstance(value, types.FunctionType):
        attributes(value)
    elif origin_of(value.__code__.co_filename) is Origin.USER:
        items(value.__globals__, value.__globals__.keys() & members.global_names(value.__code__))
        for cell in value.__closure__ or ():
            attributes(cell)
    return value
