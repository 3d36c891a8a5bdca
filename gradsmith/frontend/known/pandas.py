"""The methods of Series and DataFrames that may meet a differentiated value."""

from __future__ import annotations

import sys
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np

from gradsmith.frontend import lifetime, nests, spellings
from gradsmith.frontend.dispatcher import Dispatcher
from gradsmith.frontend.known.printing import checked_read
from gradsmith.frontend.registry import Arguments, Callee, Keywords, Thunk, adapts, refuses
from gradsmith.frontend.shadows import STAND_INS, unseen_use
from gradsmith.numpy._array import lift
from gradsmith.numpy._labelled import Labelled, bare, gathered, has_axes, is_labelled, labelled
from gradsmith.numpy._registry import Unsupported
from gradsmith.numpy._values import NotDifferentiable, dtype_of

_ONLY_DOUBLES = "a Series or a DataFrame can hold only float64. Keep other columns in another one."


@adapts("pandas")
def _method(d: Dispatcher, method: Callee, given: Arguments, named: Keywords) -> Thunk | None:
    name = getattr(method, "__name__", "")
    lifetime.refuse_outdated(*given)
    if name in ("read_csv", "read_table", "read_json") and spellings.has_any():
        return checked_read(method, given, d.opaque(method, given, named))
    if name in ("Series", "DataFrame") and nests.needs_shadow((*given[:1], named.get("data"))):
        return d.known(method, partial(_table, method), *nests.all_seen((given, named)))
    if not given or not is_labelled(given[0]) or not hasattr(given[0], "axes"):
        return None
    if STAND_INS and type(getattr(type(given[0]), name, None)) is FunctionType:
        _check_unshadowed(given[0], name)
    if name == "map" and len(given) == 2 and nests.needs_shadow(given[1:]):
        if isinstance(lookup := given[1], dict):
            lookup = _table(type(given[0]), nests.all_seen(lookup))
        return lambda: gathered(lookup.values, given[0].map(lookup._positions()))
    if name in ("apply", "map") and len(given) > 1 and callable(given[1]):
        if nests.holds((*given[1:], named), objects=3):
            return lambda: _applied(d, method, given, named)
    elif name in vars(Labelled) and name != "__setitem__" and nests.holds((*given[1:], named)):
        ours = getattr(labelled(given[0]), name)
        return d.known(method, ours, *nests.all_seen((given[1:], named)))
    return None


def _check_unshadowed(table: Any, name: str) -> None:
    """A table that shares an array's memory would skip the NaN that is there for now."""
    if name in ("__getitem__", "__getattr__", "__len__") or name[0] == "_" != name[1]:
        return
    columns = [table] if table.ndim == 1 else [column for _, column in table.items()]
    if nests.holds([column.values for column in columns]):
        raise NotDifferentiable(unseen_use("read"))


def _table(kind: Callee, data: Any, *given: object, **named: object) -> Any:
    """pandas makes a table of positions, and so decides on the labels and the order."""
    parts: list[Any] = []

    def positions(part: Any) -> Any:
        values, start = lift(bare(part), np.float64), sum(p.size for p in parts)
        parts.append(values.ravel())
        places = start + np.arange(values.size).reshape(values.shape)
        if has_axes(part):
            pandas = sys.modules["pandas"]
            return (pandas.Series if places.ndim == 1 else pandas.DataFrame)(places, *part.axes)
        return places[()]

    columns = list(data.values()) if isinstance(data, dict) else [data]
    if any(dtype_of(bare(column)) != np.float64 for column in columns):
        raise NotDifferentiable(f"beside differentiated values, {_ONLY_DOUBLES}")
    is_named = isinstance(data, dict)
    places = {key: positions(part) for key, part in data.items()} if is_named else positions(data)
    return gathered(np.concatenate(parts), kind(places, *given, **named))


def _applied(d: Dispatcher, method: Callee, given: Arguments, named: Keywords) -> Any:
    """pandas arranges the results' positions, and the results then go where those have gone."""
    results: list[Any] = []

    def position(*arguments: object, **keywords: object) -> int:
        results.append(d.callback(given[1])(*arguments, **keywords))
        return len(results) - 1

    positions = method(given[0], position, *given[2:], **named)
    if not nests.holds(results):
        return positions.map(results.__getitem__)
    if any(np.ndim(result) for result in results):
        raise Unsupported("apply: with differentiated values, each result must be a number")
    return gathered(lift(results), positions)


refuses(
    "pandas",
    "pandas cannot hold a differentiated value. Keep such values in arrays, and take the columns "
    "that go with them from the table.",
)
