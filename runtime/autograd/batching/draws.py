"""The generators that a function under `vmap` may draw from, and their states."""

from __future__ import annotations

import pickle
import random
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from runtime.dispatch import boxes
from runtime.dispatch.general import contents
from runtime.graph.recording import mode

Source = np.random.Generator | np.random.RandomState | random.Random


class Rewinder:
    """Lets each call draw the numbers that the first one drew."""

    def __init__(self) -> None:
        self.states: dict[Source, bytes] = {}
        self.calls = 0

    def rewound(self) -> Callable[[Source], None]:
        self.calls += 1
        for source, pickled in self.states.items():
            state = pickle.loads(pickled)
            if isinstance(source, np.random.Generator):
                source.bit_generator.state = state
            elif isinstance(source, np.random.RandomState):
                source.set_state(state)
            else:
                source.setstate(state)
        return self._note

    def _note(self, source: Source) -> None:
        if self.calls > 1 and mode.interceptor is not None:
            mode.interceptor.unseen(None, "a draw that several calls of one vmap share")
        if source not in self.states:
            self.states[source] = state_of(source)


def state_of(source: Source) -> bytes:
    """In a form that can be compared."""
    if isinstance(source, np.random.Generator):
        return pickle.dumps(source.bit_generator.state)
    if isinstance(source, np.random.RandomState):
        return pickle.dumps(source.get_state(legacy=False))
    return pickle.dumps(source.getstate())


def watched(function: types.FunctionType, /, *arguments: object, **keywords: object) -> Any:
    """Calls a function that runs as it is, and tells each batch of the draws that it made."""
    sources = _within_reach(function, (arguments, keywords))
    states, batch, batches = list(map(state_of, sources)), boxes.batch.get(), []
    while batch is not None:
        batches.append(batch)
        for source in sources if batch.before_draw else ():
            batch.before_draw(source)
        batch = batch.outer
    result = function(*arguments, **keywords)
    for source, state in zip(sources, states, strict=True):
        for batch in batches if state_of(source) != state else ():
            batch.check_draw(source)
            if batch.randomness == "different":
                batch.part()
    return result


def _within_reach(function: types.FunctionType, arguments: object) -> list[Source]:
    shared = [np.random.random.__self__, random.random.__self__]  # type: ignore[attr-defined]
    waiting, found = [function, *shared, *contents(arguments)], {}
    while waiting:
        value = waiting.pop()
        if id(value) not in found:
            found[id(value)] = value
            waiting += _named_by(value, function.__globals__)
    return [
        v for v in found.values() if isinstance(v, Source) and type(v) is not random.SystemRandom
    ]


def _named_by(value: object, scope: dict[str, object]) -> list[object]:
    """What a function, its code or an object of the same module holds."""
    if isinstance(value, types.CodeType):
        return [*map(scope.get, value.co_names), *value.co_consts]
    if isinstance(value, types.FunctionType):
        cells = [c.cell_contents for c in value.__closure__ or () if _is_filled(c)]
        own = [value.__code__, *(value.__defaults__ or ())] if value.__globals__ is scope else []
        return [*cells, *own]
    if type(value).__module__ == scope.get("__name__"):
        return [*getattr(value, "__dict__", {}).values()]
    return []


def _is_filled(cell: types.CellType) -> bool:
    """An empty cell is compared without a look at the other's value."""
    return cell != types.CellType()
