"""Calls a user's function through a dispatcher."""

from __future__ import annotations

import contextvars
import inspect
import linecache
import traceback
import warnings
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType
from typing import Any

import numpy as np

from gradsmith.frontend import lifetime, nests
from gradsmith.frontend.dispatcher import Dispatcher
from gradsmith.frontend.lifetime import Lifetime
from gradsmith.frontend.origins import Origin, library_of, origin_of, users_frame
from gradsmith.frontend.recalls import Recalls
from gradsmith.frontend.registry import Arguments, Callee, Keywords, Thunk
from gradsmith.frontend.shadows import results_seen, seen
from gradsmith.frontend.shortcuts import WithShortcuts, reads_only_plain
from gradsmith.frontend.source import source_of
from gradsmith.numpy._values import NotDifferentiable, refusal_in
from runtime.autograd.batching.draws import watched
from runtime.dispatch import boxes
from runtime.scopes import ensured


class _Eager(Dispatcher):
    passes = (Recalls, WithShortcuts)

    @staticmethod
    def is_plain(function: FunctionType) -> bool:
        return boxes.batch.get() is None and reads_only_plain(function)  # A batch must see draws.

    def rewrites(self, function: FunctionType, arguments: Arguments, keywords: Keywords) -> bool:
        """Our modules call those of the user, whose draws `vmap` must see too."""
        if function.__name__ in ("__call__", "call", "forward") and boxes.is_mapped():
            if function.__module__.startswith("gradsmith.nn."):
                return True
        return super().rewrites(function, arguments, keywords)

    def opaque(self, function: Callee, arguments: Arguments, keywords: Keywords) -> Thunk:
        """No rewriting shows what this code draws, so `vmap` compares the generators' states."""
        if type(function) is FunctionType and boxes.is_mapped():
            file = function.__code__.co_filename
            if self._is_users(function) or library_of(file) not in (None, "numpy"):
                return super().opaque(watched, (function, *arguments), keywords)
        return super().opaque(function, arguments, keywords)


_EAGER: Dispatcher = _Eager()
_running = contextvars.ContextVar("dispatcher", default=_EAGER)


def run(
    function: Callable[..., Any],
    arguments: Sequence[Any],
    keywords: Mapping[str, Any] | None = None,
    dispatcher: Dispatcher | None = None,
) -> Any:
    """`function(*arguments, **keywords)`, rewritten. Within a run, its dispatcher goes on."""
    dispatcher = dispatcher or _running.get()
    outer = _running.get(), lifetime.current.get()
    # A trace is a world of its own, even within a transform.
    own = Lifetime() if outer[1] is None or dispatcher is not outer[0] else None
    with ensured(_leave, *outer, own):
        _running.set(dispatcher)
        lifetime.current.set(own or outer[1])
        try:
            with _relayed_warnings():
                result = dispatcher.call(function, *arguments, **(keywords or {}))()
        except (TypeError, ValueError) as error:
            if (refusal := refusal_in(error)) is None:
                raise
            _locate(refusal.with_traceback(error.__traceback__))
            if refusal is error:
                raise
            raise refusal from None
        # The nests are copied, since those that the function keeps are about to be made plain.
        result = nests.mapped(result, seen, fresh=True)
        if (call := own or outer[1]) and call.stand_ins:
            result = nests.mapped(result, lifetime.handed_back)
        if own is not None:
            own.check(result)
    return result


def _leave(dispatcher: Dispatcher, outer: Lifetime | None, own: Lifetime | None) -> None:
    _running.set(dispatcher)
    lifetime.current.set(outer)
    if own is not None:
        own.end()
    if outer is None and np.geterrcall() is _RELAY:  # Ctrl-C can leave `errstate` open.
        np.seterr(**_changed("log", "warn"))
        np.seterrcall(None)


def rewritten(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, for code that is not rewritten to call back."""
    return _running.get().callback(function)


def original(function: Callable[..., Any]) -> Callable[..., Any]:
    """`rewritten`, passing over the implementation that is registered for `function`."""
    return lambda *given, **named: results_seen(
        _running.get().unregistered(function, given, named)()
    )


class _Relay:
    """Gives NumPy's warnings the user's line, where they would have had one of ours."""

    def write(self, text: str) -> None:
        message = text.removeprefix("Warning: ").strip()
        warnings.warn(message, RuntimeWarning, stacklevel=users_frame()[1])


_RELAY = _Relay()


def _relayed_warnings() -> np.errstate:
    if np.geterrcall() is not None:
        return np.errstate()
    return np.errstate(call=_RELAY, **_changed("warn", "log"))


def _changed(old: str, new: str) -> dict[str, Any]:
    return {kind: new for kind, action in np.geterr().items() if action == old}


def _locate(error: NotDifferentiable) -> None:
    """Put the user's line into the message, once."""
    steps = list(traceback.walk_tb(error.__traceback__))
    theirs = [step for step in steps if origin_of(step[0].f_code.co_filename) is Origin.USER]
    if error.located or not theirs:
        return
    frame, line = theirs[-1]
    code = frame.f_code
    text = linecache.getline(code.co_filename, line).strip()
    message = f'{error}\n  File "{code.co_filename}", line {line}, in {code.co_name}'
    for inner, _ in steps[steps.index(theirs[-1]) :]:
        name = inner.f_code.co_qualname
        is_call = "<locals>" not in name and not inner.f_code.co_flags & inspect.CO_GENERATOR
        if is_call and origin_of(inner.f_code.co_filename) is Origin.LIBRARY:
            package = str(inner.f_globals.get("__name__")).partition("._")[0]
            message = f"in {package}.{name}: {message}"
            break
    message += f"\n    {text}" if text else ""
    for frame, _ in theirs:
        if not frame.f_code.co_name.endswith(("comp>", "genexpr>")) and not source_of(frame.f_code):
            message += (
                f"\n  {frame.f_code.co_qualname} ran as it is, because its source is not to be had "
                "or has changed since it was imported. With the source, this may well have worked: "
                "define the function in a file or a notebook cell, or import it again."
            )
            break
    error.args, error.located = (message,), True
