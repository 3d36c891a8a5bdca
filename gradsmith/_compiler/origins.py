"""Where the user's code ends and a library's begins, and the refusal that names the user's line."""

from __future__ import annotations

import functools
import linecache
import os
import sys
import sysconfig
from types import FrameType, TracebackType

from gradsmith._compiler.ir import Origin
from runtime.recording import mode

OURS = frozenset(("gradsmith", "runtime", "generated"))
_LIBRARIES = OURS | {"numpy", "scipy", "builtins"}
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


def text_of(origin: Origin) -> str:
    return linecache.getline(origin.file, origin.line).strip()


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
