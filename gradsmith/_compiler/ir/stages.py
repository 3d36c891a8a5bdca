"""Lets a test or a reader see what each stage of the compiler makes."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import ParamSpec, TypeVar

from gradsmith._compiler.ir.editing import free_values
from gradsmith._compiler.ir.graphs import Graph, Program

Watcher = Callable[[str, Graph | Program], object]
_Code = TypeVar("_Code", bound=Graph | Program)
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
        result = function(*arguments, **keywords)
        if _watchers.get():
            shown(function.__name__, _closed(result, arguments[0]))
        return result

    return run


def _closed(result: Graph | Program, given: object) -> Graph | Program:
    """A backward on its own reads its forward's values, which are shown as further inputs."""
    if isinstance(result, Graph) and isinstance(given, Graph):
        return Graph((*result.inputs, *free_values(given)), result.nodes, result.outputs)
    return result
