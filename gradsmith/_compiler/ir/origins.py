"""Where the user's code ends and a library's begins, and the refusal that names the user's line."""

from __future__ import annotations

import ast
import functools
import inspect
import linecache
import os
import sys
import sysconfig
import textwrap
import warnings
from collections.abc import Callable
from types import FrameType, TracebackType

from gradsmith._compiler.ir.graphs import Origin
from runtime.graph.recording import mode

OURS = frozenset(("gradsmith", "runtime", "generated"))
_LIBRARIES = OURS | {"numpy", "scipy", "pandas", "builtins"}
_MOST_QUOTED = 6  # Lines.
_STANDARD = os.path.join(sysconfig.get_path("stdlib"), "")


@functools.cache
def is_library(module: str | None) -> bool:
    """Whether a module's code is taken to do the same whenever it is given the same."""
    root = (module or "").partition(".")[0]
    if root not in sys.stdlib_module_names:
        return root in _LIBRARIES
    return (getattr(sys.modules.get(root), "__file__", None) or _STANDARD).startswith(_STANDARD)


def user_frame() -> FrameType | None:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and is_library(frame.f_globals.get("__name__")):
        frame = frame.f_back
    return frame


def origin_of(frame: FrameType | None) -> Origin | None:
    return None if frame is None else Origin(frame.f_code.co_filename, frame.f_lineno)


def raised_at(traceback: TracebackType | None) -> Origin | None:
    """The innermost of the user's lines that an exception came through."""
    origin = None
    while traceback is not None:
        frame = traceback.tb_frame
        if not is_library(frame.f_globals.get("__name__")):
            origin = Origin(frame.f_code.co_filename, traceback.tb_lineno)
        traceback = traceback.tb_next
    return origin


def warn(message: str, origin: Origin | None = None) -> None:
    """A warning at a line of the user's, which is by default the one that is running."""
    where = origin or origin_of(user_frame()) or Origin("<unknown>", 0)
    warnings.warn_explicit(message, UserWarning, *where)


def text_of(origin: Origin) -> str:
    return linecache.getline(origin.file, origin.line).strip()


def statement_at(origin: Origin | None) -> tuple[Origin | None, list[str]]:
    """Where the statement that a line belongs to begins, and its lines."""
    if origin is None or not text_of(origin):
        return origin, []
    lines = linecache.getlines(origin.file)
    first, last = _statements(tuple(lines)).get(origin.line, (origin.line, origin.line))
    return (
        Origin(origin.file, first),
        textwrap.dedent("".join(lines[first - 1 : last])).splitlines(),
    )


@functools.lru_cache(maxsize=16)
def _statements(lines: tuple[str, ...]) -> dict[int, tuple[int, int]]:
    """The first and last line of the short, simple statement on each line."""
    try:
        tree = ast.parse("".join(lines))
    except (SyntaxError, ValueError):  # The file has changed since it was run.
        return {}
    spans = [
        (node.lineno, node.end_lineno or node.lineno)
        for node in ast.walk(tree)
        if isinstance(node, ast.stmt) and not hasattr(node, "body")
    ]
    return {
        line: (first, last)
        for first, last in spans
        if last - first < _MOST_QUOTED
        for line in range(first, last + 1)
    }


def start_of(function: Callable[..., object]) -> Origin | None:
    """Where a function of the user's begins."""
    function = getattr(function, "forward", function)
    function = inspect.unwrap(function)
    code = getattr(function, "__code__", None)
    if code is None or is_library(function.__module__):
        return None
    return Origin(code.co_filename, code.co_firstlineno)


class Untraceable(BaseException):
    """Ends a trace. Like an interrupt, it must pass through the handlers of the traced code."""

    def __init__(self, reason: str, origin: Origin | None = None) -> None:
        super().__init__(reason)
        self.reason, self.origin = reason, origin or origin_of(user_frame())
        if hasattr(mode.interceptor, "refusal"):  # A bare `except` must not make it go away.
            mode.interceptor.refusal = reason, self.origin

    def __str__(self) -> str:
        if self.origin is None:
            return self.reason
        quoted = f"\n    {text}" if (text := text_of(self.origin)) else ""
        return f"{self.reason}, at {self.origin.file}:{self.origin.line}{quoted}"


class Unsettled(Untraceable):
    """The function fills in state that was empty, as a cache does. The next call may not."""
