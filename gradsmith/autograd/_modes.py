"""Options of the backward pass. Each holds for the passes that this thread starts in its block."""

from collections.abc import Iterator

from runtime.graph.recording import switched
from runtime.scopes import scope


@scope
def sorted_accumulation(enabled: bool = True) -> Iterator[None]:
    """Add the gradients of each value in descending order of the operations that used it."""
    with switched(sorted=bool(enabled)):
        yield


@scope
def strong_zero(enabled: bool = True) -> Iterator[None]:
    """Let an incoming gradient of exactly zero give zero, even against NaN or infinity."""
    with switched(strong_zero=bool(enabled)):
        yield
