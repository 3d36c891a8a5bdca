"""Sends a function's source along with it, since another process may have no way to find that."""

from __future__ import annotations

import functools
import sys
import types
from collections.abc import Iterator
from typing import Any

from gradsmith.frontend.members import global_names, parts_of
from gradsmith.frontend.origins import Origin, origin_of
from gradsmith.frontend.source import Source, source_of


def sources_for(function: object) -> list[Source]:
    """Those of the functions that this one leads to, and that cannot be imported by name."""
    found = (source_of(f.__code__, f.__globals__) for f in _functions(function, {}))
    return [source for source in found if source is not None]


def _is_importable(value: type | types.FunctionType) -> bool:
    module = getattr(value, "__module__", None)
    found: Any = sys.modules.get(module) if module and module != "__main__" else None
    for part in value.__qualname__.split("."):
        found = getattr(found, part, None)
    return found is value


def _functions(value: object, visited: dict[int, Any]) -> Iterator[types.FunctionType]:
    if id(value) in visited or isinstance(value, types.ModuleType):
        return
    visited[id(value)] = value
    parts: list[object] = []
    if isinstance(value, types.FunctionType | type) and _is_importable(value):
        return
    if isinstance(value, types.FunctionType | types.MethodType | functools.partial):
        parts += parts_of(value)
    elif isinstance(value, type):
        parts += [*vars(value).values(), *value.__bases__]
    elif isinstance(value, dict | list | tuple):
        parts += [type(value), *(value.values() if isinstance(value, dict) else value)]
    elif isinstance(value, property | staticmethod | classmethod):
        parts += (getattr(value, name, None) for name in ("fget", "fset", "__func__"))
    elif callable(value) or not _is_importable(type(value)):
        parts += [type(value), *parts_of(value)]
    if type(value) is types.FunctionType and origin_of(value.__code__.co_filename) is Origin.USER:
        yield value
        parts += map(value.__globals__.get, global_names(value.__code__))
    for part in parts:
        yield from _functions(part, visited)
