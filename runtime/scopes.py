"""`with` blocks whose end is certain, wherever Ctrl-C lands.

Python may raise KeyboardInterrupt between any two instructions: in `__enter__` after the change,
on the first line of `__exit__`, or halfway through a `finally`. One thing does hold. A `with`
statement takes its `__exit__` before it enters, and lets go of it when control leaves. So each
statement is given an `__exit__` of its own, which is watched by a weak reference. If it is let go
before it has run to its end, the block is ended there and then. Ending a block twice must therefore
be harmless, and so must ending one that never quite began.

Write `with ensured(undo):` for `try ... finally: undo()`, and `@scope` for
`contextlib.contextmanager`. A `contextlib.ExitStack` gives no such promise.
"""

from __future__ import annotations

import contextlib
import contextvars
import functools
import itertools
import threading
from collections.abc import Callable, Iterator
from typing import Any, Generic, ParamSpec, TypeVar
from weakref import ref

import numpy as np

_Arguments = ParamSpec("_Arguments")
_Value = TypeVar("_Value")
_Entry = tuple["Scope", int, Callable[[], object]]  # A block, when it began, and what ends it.
_stamp = itertools.count().__next__


class _Thread(threading.local):
    def __init__(self) -> None:
        self.entries: list[_Entry] = []  # Not kept on the scopes, which threads may share.


_thread = _Thread()


class _WatchedExit:
    def __get__(self, block: Scope | None, owner: type[Scope]) -> Callable[..., bool | None]:
        entries = _thread.entries
        if block is None:
            return lambda block, *exception: block._leave(entries, [], *exception)
        watch: list[object] = []
        # A traceback keeps the arguments of a frame alive. A partial is never among them.
        leave = functools.partial(block._leave, entries, watch)
        watch.append(ref(leave, functools.partial(_abandon, entries, block, _stamp())))
        return leave


def _abandon(entries: list[_Entry], block: Scope, since: int, _: object) -> None:
    for entry in entries[::-1]:
        if entry[0] is block and entry[1] > since:
            entry[2]()
            entries.remove(entry)


class Scope:
    """A context manager whose `__enter__` calls `at_end`, and only then changes anything."""

    __slots__ = ()
    __exit__ = _WatchedExit()

    def at_end(self, undo: Callable[[], object]) -> None:
        _thread.entries.append((self, _stamp(), undo))

    def _leave(self, entries: list[_Entry], watch: list[object], *exception: object) -> bool | None:
        at = len(entries) - 1
        while at >= 0 and entries[at][0] is not self:  # Generators may leave out of order.
            at -= 1
        if at >= 0:
            entry = entries[at]
            entry[2]()
            entries.remove(entry)
        watch.clear()  # A callback would swallow an interrupt, so none runs after a proper end.
        return None


class ensured(Scope):
    """Call `undo(*arguments)` after the block, and again if that call is cut short."""

    __slots__ = ("_undo",)

    def __init__(self, undo: Callable[..., object], *arguments: object) -> None:
        self._undo = functools.partial(undo, *arguments)

    def __enter__(self) -> None:
        self.at_end(self._undo)


class errstate(Scope):
    """`np.errstate`, whose own block an interrupt can leave open."""

    __slots__ = ("_call", "_errors")

    def __init__(self, *, call: Callable[..., object] | None = None, **errors: str) -> None:
        self._call, self._errors = call, errors

    def __enter__(self) -> None:
        self.at_end(functools.partial(_set_errstate, np.geterr(), np.geterrcall()))
        _set_errstate(self._errors, self._call or np.geterrcall())


def _set_errstate(errors: Any, call: Any) -> None:
    np.seterr(**errors)
    if call is not np.geterrcall():
        np.seterrcall(call)


_managed = contextlib.contextmanager(lambda generator: generator)


class _Generated(Scope, Generic[_Value]):
    def __init__(self, start: Callable[[], Iterator[_Value]]) -> None:
        self._start = start

    def __enter__(self) -> _Value:
        generator: Any = self._start()
        self.at_end(generator.close)
        self._manager = _managed(generator)
        return self._manager.__enter__()

    def _leave(self, entries: list[_Entry], watch: list[object], *exception: Any) -> bool | None:
        try:
            return self._manager.__exit__(*exception)
        finally:
            super()._leave(entries, watch)

    def __call__(self, function: Any) -> Any:
        @functools.wraps(function)
        def within(*arguments: Any, **keywords: Any) -> Any:
            with _Generated(self._start):
                return function(*arguments, **keywords)

        return within


def scope(
    function: Callable[_Arguments, Iterator[_Value]],
) -> Callable[_Arguments, _Generated[_Value]]:
    """`contextlib.contextmanager`, whose generator is never left waiting at its `yield`."""

    @functools.wraps(function)
    def manager(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Generated[_Value]:
        return _Generated(functools.partial(function, *arguments, **keywords))

    return manager


# A copy of this runs a call without NumPy's warnings, at a tenth of the cost of `np.errstate`.
QUIET = contextvars.Context()
QUIET.run(np.seterr, all="ignore")
