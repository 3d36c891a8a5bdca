"""The hooks of a module or an optimizer, and the handles that remove them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, eq=False)
class Hook:
    event: str
    function: Callable[..., Any]
    with_kwargs: bool = False
    always_call: bool = False


class HookList(list[Hook]):
    """Hooks in the order in which they run."""

    def add(
        self, event: str, function: Callable[..., Any], prepend: bool = False, **flags: bool
    ) -> RemovableHandle:
        if not callable(function):
            raise TypeError(f"a hook must be callable, not {type(function).__name__}")
        hook = Hook(event, function, **flags)
        self.insert(0 if prepend else len(self), hook)
        return RemovableHandle(self, hook)

    def on(self, event: str) -> list[Hook]:
        """A copy, so that a hook may remove itself while it runs."""
        return [hook for hook in self if hook.event == event]


class RemovableHandle:
    """Removes its hook on `remove()`, or at the end of a `with` block."""

    def __init__(self, hooks: HookList, hook: Hook) -> None:
        self._hooks, self._hook = hooks, hook

    def remove(self) -> None:
        if self._hook in self._hooks:
            self._hooks.remove(self._hook)

    def __enter__(self) -> RemovableHandle:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()
