"""The methods of Series and DataFrames that may meet a differentiated value."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from gradsmith.frontend import nests
from gradsmith.frontend.registry import Arguments, Keywords, Thunk, adapts, refuses
from gradsmith.numpy._array import lift
from gradsmith.numpy._labelled import Labelled, gathered, is_labelled, labelled
from gradsmith.numpy._registry import Unsupported

if TYPE_CHECKING:
    from gradsmith.frontend.dispatcher import Dispatcher


@adapts("pandas")
def _method(d: Dispatcher, method: Any, given: Arguments, named: Keywords) -> Thunk | None:
    name = getattr(method, "__name__", "")
    if not given or not is_labelled(given[0]) or not hasattr(given[0], "axes"):
        return None
    if name in ("apply", "map") and len(given) > 1 and callable(given[1]):
        if nests.holds((*given[1:], named), objects=3):
            return lambda: _applied(d, method, given, named)
    elif name in vars(Labelled) and name != "__setitem__" and nests.holds((*given[1:], named)):
        ours = getattr(labelled(given[0]), name)
        return d.known(method, ours, *nests.all_seen((given[1:], named)))
    return None


def _applied(d: Dispatcher, method: Any, given: Arguments, named: Keywords) -> Any:
    """pandas arranges the results' positions, and the results then go where those have gone."""
    results: list[Any] = []

    def position(*arguments: Any, **keywords: Any) -> int:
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
