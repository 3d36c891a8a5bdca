"""Whose code a function is, which decides whether it is rewritten."""

from __future__ import annotations

import enum
import functools
import os
import site
import sys
import sysconfig
import types
from types import FrameType

import generated
import runtime


class Origin(enum.Enum):
    USER = "Always rewritten."
    LIBRARY = "An installed package. Rewritten where a differentiable value can reach it."
    STANDARD = "Python's own, which only passes values around or uses their operators."
    OURS = "It knows differentiable values already."


def _folder(path: str) -> str:
    return os.path.join(os.path.realpath(path), "")


_OURS = tuple(
    _folder(os.path.dirname(str(path)))
    for path in (os.path.dirname(__file__), generated.__file__, runtime.__file__)
)
_INSTALLED = tuple(map(_folder, [*site.getsitepackages(), site.getusersitepackages()]))
_STANDARD = _folder(sysconfig.get_path("stdlib"))


@functools.cache
def origin_of(filename: str) -> Origin:
    if filename.startswith("<"):
        return Origin.STANDARD if filename.startswith("<frozen") else Origin.USER
    if filename.endswith((".pyx", ".pxi", ".pxd")):  # Cython names its files in tracebacks.
        return Origin.LIBRARY
    path = os.path.realpath(filename)
    if path.startswith(_OURS):
        return Origin.OURS
    if path.startswith(_INSTALLED) or f"{os.sep}site-packages{os.sep}" in path:
        return Origin.LIBRARY
    return Origin.STANDARD if path.startswith(_STANDARD) else Origin.USER


@functools.cache
def installed_module(filename: str) -> str:
    """The dotted name of the module in this file, if it is an installed package's. Else ""."""
    path = os.path.realpath(filename)
    for folder in _INSTALLED:
        if path.startswith(folder) and origin_of(filename) is Origin.LIBRARY:
            return path.removeprefix(folder).removesuffix(".py").replace(os.sep, ".")
    return ""


def library_of(filename: str) -> str | None:
    """The name of the installed package that has this file."""
    return installed_module(filename).partition(".")[0] or None


def module_of(function: object) -> str:
    """The name of the module that a callable, or else its class, comes from."""
    module = getattr(function, "__module__", None)
    if not isinstance(module, str):
        owner = getattr(function, "__objclass__", None) or getattr(function, "__self__", function)
        module = (owner if isinstance(owner, type) else type(owner)).__module__
    return str(module)


def name_of(function: object) -> str:
    """The dotted name by which a user would know a callable."""
    name = getattr(function, "__qualname__", None) or getattr(function, "__name__", None)
    if isinstance(function, types.BuiltinFunctionType) and "pybind11" in str(name):
        name = function.__name__
    name = name and str(name).removeprefix("function ")  # As f2py calls its own.
    public = []
    for part in module_of(function).split("."):
        if part.startswith("_") or part == "builtins":
            break
        public.append(part)
    return ".".join([*public, str(name or type(function).__name__)])


def users_frame() -> tuple[FrameType | None, int]:
    """The innermost frame of the user's own, and its `stacklevel` as the caller would give it."""
    frame: FrameType | None = sys._getframe(1)
    level = 1
    while frame is not None and origin_of(frame.f_code.co_filename) is not Origin.USER:
        frame, level = frame.f_back, level + 1
    return frame, level
