"""Switching the recording of the graph on and off, in this thread alone."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Generator
from typing import Any, TypeVar, cast

from runtime.graph import escapes
from runtime.graph.recording import mode, switched, undoing
from runtime.scopes import Scope

_Function = TypeVar("_Function", bound=Callable[..., Any])


def is_grad_enabled() -> bool:
    """Whether operators record a graph in this thread."""
    return mode.enabled


def _checked(enabled: Any) -> bool:
    if not isinstance(enabled, bool):
        raise TypeError(f"the mode must be a bool, got {type(enabled).__name__}")
    return enabled


class _Switch(Scope):
    """A context manager and a decorator."""

    enabled: bool

    def __new__(cls, *arguments: Any, **keywords: Any) -> Any:
        if arguments and callable(arguments[0]):  # `@no_grad`, without the brackets.
            return cls()(arguments[0])
        return super().__new__(cls)

    def __enter__(self) -> None:
        self.at_end(undoing("enabled"))
        _swap(self.enabled)

    def __call__(self, function: _Function) -> _Function:
        if inspect.isclass(function) or inspect.iscoroutinefunction(function):
            raise TypeError(f"{type(self).__name__} decorates plain functions and generators")

        def call(*arguments: Any, **keywords: Any) -> Any:
            return _call(self.enabled, function, *arguments, **keywords)

        def generate(*arguments: Any, **keywords: Any) -> Any:
            return (yield from _resumed(self.enabled, function(*arguments, **keywords)))

        wrapper = generate if inspect.isgeneratorfunction(function) else call
        return cast(_Function, functools.wraps(function)(wrapper))


def _call(enabled: bool, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    if not enabled:
        escapes.note()
    with switched(enabled=enabled):
        return function(*arguments, **keywords)


def _resumed(enabled: bool, generator: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
    """The mode holds while the generator runs, and not while its consumer does."""
    resume: Any = generator.send
    message: Any = None
    while True:
        try:
            item = _call(enabled, resume, message)
        except StopIteration as stop:
            return stop.value
        try:
            resume, message = generator.send, (yield item)
        except BaseException as thrown:  # GeneratorExit too: it is the generator's to handle.
            resume, message = generator.throw, thrown


class no_grad(_Switch):
    """Record no graph in this block or function."""

    enabled = False


class enable_grad(_Switch):
    """Record a graph in this block or function, even inside `no_grad`."""

    enabled = True


class inference_mode(_Switch):
    """`no_grad` if `mode` is true, and otherwise `enable_grad`."""

    def __init__(self, mode: bool = True) -> None:
        self.enabled = not _checked(mode)


class set_grad_enabled(_Switch):
    """Switch recording at once. As a context manager or a decorator, it also switches back."""

    def __init__(self, mode: bool) -> None:
        self.enabled = _checked(mode)
        self._undo: Callable[[], None] | None = undoing("enabled")
        _swap(self.enabled)

    def __enter__(self) -> None:
        self.at_end(self._undo or undoing("enabled"))
        self._undo = None
        _swap(self.enabled)

    def __call__(self, function: _Function) -> _Function:
        if self._undo is not None:
            self._undo()
            self._undo = None
        return super().__call__(function)


def _swap(enabled: bool) -> None:
    if not enabled:
        escapes.note()
    mode.swap(enabled=enabled)
