"""What stands in for a callable, by the callable's identity, so that no import spelling matters."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable
from types import MethodType
from typing import Any, NamedTuple, TypeVar

from gradsmith.frontend.origins import module_of, name_of
from gradsmith.numpy._registry import COMPOSED_UFUNCS, FUNCTIONS, REFUSED

Function = TypeVar("Function", bound=Callable[..., Any])
Callee = Callable[..., Any]
Thunk = Callable[[], Any]
Arguments = tuple[Any, ...]
Keywords = dict[str, Any]
# Given the dispatcher and a call, it says how to make that call: by a thunk, or by None for the
# way that it would go anyway.
Adapter = Callable[[Any, Any, Arguments, Keywords], Thunk | None]


class Entry(NamedTuple):
    original: Any  # Held, so that its id stays its own.
    implementation: Callable[..., Any]
    always: bool


ENTRIES: dict[object, Entry] = {}
ADAPTERS: dict[int, tuple[Any, Adapter]] = {}
# By the dotted name of a module, for every callable from it, or of a class, for its instances.
FAMILIES: dict[str, Adapter] = {}
REASONS: dict[object, str] = {}
LIBRARIES: dict[str, str] = {}  # The module that registers a library's calls, by the library.
_modules_seen = 0


def key_of(function: object) -> object:
    """A bound method is a new object at each look, so it goes by its two parts."""
    if type(function) is MethodType:
        return id(function.__self__), id(function.__func__)
    return id(function)


def implements(*originals: object, always: bool = False) -> Callable[[Function], Function]:
    """Registers what runs in place of these, when a differentiable array is among the arguments.

    The function under a method stands for that method of every instance. An implementation may
    return NotImplemented, and the call then goes on as if there were none. With `always` it runs
    whatever the arguments are.
    """

    def register(implementation: Function) -> Function:
        for original in originals:
            ENTRIES[key_of(original)] = Entry(original, implementation, always)
        return implementation

    return register


def adapts(*originals: object) -> Callable[[Adapter], Adapter]:
    """Registers how every call of these is made. A dotted name stands for a whole family."""

    def register(adapter: Adapter) -> Adapter:
        for original in originals:
            if isinstance(original, str):
                FAMILIES[original] = adapter
            else:
                ADAPTERS[id(original)] = original, adapter
        return adapter

    return register


def refuses(original: object, reason: str) -> None:
    """No derivative may go into this callable, or into any from the module with this name."""
    REASONS[original if isinstance(original, str) else key_of(original)] = reason


def by_module(table: dict[Any, Any], module: str) -> Any:
    """What a table has for a module or for the nearest package above it, or None."""
    while module and module not in table:
        module = module.rpartition(".")[0]
    return table.get(module)


def reason_against(function: object) -> str | None:
    return REASONS.get(key_of(function)) or by_module(REASONS, module_of(function))


def load_libraries() -> None:
    """Register the calls of each library that the program has imported, and of no other."""
    global _modules_seen
    if _modules_seen != len(sys.modules):
        for library, module in list(LIBRARIES.items()):
            if library in sys.modules:
                importlib.import_module(module)
        _modules_seen = len(sys.modules)


def covered() -> list[str]:
    """The dotted names of all that is registered, in every library."""
    for module in list(LIBRARIES.values()):
        importlib.import_module(module)
    originals = [*(entry.original for entry in ENTRIES.values()), *FUNCTIONS, *COMPOSED_UFUNCS]
    originals += [original for original, _ in ADAPTERS.values()]
    return sorted(set(map(name_of, originals)) - REFUSED.keys())
