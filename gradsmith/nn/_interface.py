"""What the code beneath `Module` needs of one, stated here so that it need not import the class."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, Protocol

from gradsmith._hook_list import HookList


class ModuleLike(Protocol):
    _parameters: dict[str, Any]
    _buffers: dict[str, Any]
    _modules: dict[str, Any]
    _non_persistent_buffers_set: set[str]
    _call_hooks: HookList
    _state_hooks: HookList
    forward: Callable[..., Any]

    def named_modules(self, *, remove_duplicate: bool = True) -> Iterator[tuple[str, Any]]: ...
