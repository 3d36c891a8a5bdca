"""A function that takes its source with it when it is pickled, as joblib and Dask do."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any


class Shipped:
    def __init__(self, function: Callable[..., Any], sources: Sequence[Any] = ()) -> None:
        self.function = function
        if sources:
            from gradsmith.frontend.source import receive

            receive(sources)

    def __reduce__(self) -> tuple[Any, ...]:
        from gradsmith.frontend.shipping import sources_for

        return Shipped, (self.function, sources_for(self.function))
