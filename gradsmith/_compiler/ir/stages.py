"""Lets a test or a reader see what each stage of the compiler makes."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import ParamSpec, TypeVar

from gradsmith._compiler.ir.graphs import Graph, Program

Watcher = Callable[[str, Graph | Program], object]
_Code = TypeVar("_Code", Graph, Program)
_Arguments = ParamSpec("_Arguments")

_watchers: ContextVar[tuple[Watcher, ...]] = ContextVar("watchers", default=())


@contextlib.contextmanager
def watching(watcher: Watcher) -> Iterator[None]:
    """Within the block, `watcher` is called with the name and the result of every stage."""
    token = _watchers.set((*_watchers.get(), watcher))
    try:
        yield
    finally:
        _watchers.reset(token)


def shown(name: str, code: _Code) -> _Code:
    for watcher in _watchers.get():
        watcher(name, code)
    return code


def stage(function: Callable[_Arguments, _Code]) -> Callable[_Arguments, _Code]:
    """Marks a pass, so that its results are shown under its name."""

    @functools.wraps(function)
    def run(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Code:
        return shown(function.__name__, function(*arguments, **keywords))

    return run
