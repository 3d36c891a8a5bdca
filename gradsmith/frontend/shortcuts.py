"""Lets a loop that can meet no differentiable value run as it was written, at its own speed.

Such a loop is kept twice, and the names that it reads decide between the two each time it starts.
"""

from __future__ import annotations

import ast
import builtins
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from gradsmith.frontend.members import global_names
from gradsmith.frontend.nests import NUMBERS
from gradsmith.frontend.origins import Origin, module_of, origin_of
from gradsmith.frontend.rewriting import Dispatched, hook, reader_of
from gradsmith.frontend.shadows import seen
from gradsmith.frontend.source import Definition, copied

# What these do is not told by the names in a loop, or must not be written twice.
_OPEN_ENDED = (
    *(ast.Yield, ast.YieldFrom, ast.Await, ast.Import, ast.ImportFrom, ast.Global, ast.Nonlocal),
    *(ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda),
)
_INERT = NUMBERS | {str, bytes, type(None), range, np.ufunc, type(np.sum)}
_REFLECTIVE = frozenset({"eval", "exec", "globals", "locals", "vars", "__import__"})
_PACKAGES = frozenset({"builtins", "math", "cmath", "itertools", "random", "numpy", "scipy"})
_LONGEST = 4096  # Items. Looking through a longer list may cost more than the loop.
_DEEPEST = 4


class WithShortcuts(Dispatched):
    """`Dispatched`, for a dispatcher that need not see what is done with plain values."""

    in_function, assumes = True, False

    def visit_ClassDef(self, node: ast.ClassDef) -> Any:
        outer, self.in_function = self.in_function, False
        super().visit_ClassDef(node)
        self.in_function = outer
        return node

    def visit_FunctionDef(self, node: Definition) -> Any:
        outer, self.in_function = self.in_function, True
        super().visit_FunctionDef(node)
        self.in_function = outer
        return node

    def _either(self, node: ast.expr | ast.stmt, rewrite: Callable[[Any], Any]) -> Any:
        parts = list(ast.walk(node))
        if not self.in_function or any(isinstance(part, _OPEN_ENDED) for part in parts):
            return rewrite(node)
        names = {part.id for part in parts if isinstance(part, ast.Name)}
        if "super" in names:
            return rewrite(node)
        test = hook("is_plain", reader_of(sorted(names), at=node), at=node)
        if isinstance(node, ast.expr):
            return ast.copy_location(ast.IfExp(test, copied(node), rewrite(node)), node)
        return ast.copy_location(ast.If(test, [copied(node)], [rewrite(node)]), node)

    def visit_For(self, node: Any) -> Any:
        return self._either(node, super().visit_For)

    def visit_While(self, node: Any) -> Any:
        return self._either(node, super().visit_While)

    def visit_ListComp(self, node: ast.ListComp | ast.SetComp | ast.DictComp) -> Any:
        return self._either(node, self.generic_visit)

    visit_SetComp = visit_DictComp = visit_ListComp

    def visit_Call(self, node: ast.Call) -> ast.expr:
        """A generator runs later, unless it goes straight into a function that uses it up."""
        is_consumed = getattr(node.func, "id", None) in ("sum", "min", "max", "any", "all", "list")
        if is_consumed and node.args and isinstance(node.args[0], ast.GeneratorExp):
            return self._either(node, super().visit_Call)
        return super().visit_Call(node)


def reads_only_plain(function: types.FunctionType, depth: int = 0) -> bool:
    """Whether all that a function can reach by its cells, globals and defaults is plain."""
    for cell in function.__closure__ or ():
        try:
            value = cell.cell_contents
        except ValueError:  # The loop has yet to bind it.
            continue
        if type(value) not in _INERT and value is not function and not _is_plain(value, depth):
            return False
    names, namespace = global_names(function.__code__), function.__globals__
    values = [*map(namespace.get, names), function.__defaults__, function.__kwdefaults__]
    return names.isdisjoint(_REFLECTIVE) and all(
        value is function or _is_plain(value, depth) for value in values
    )


def _is_plain(value: Any, depth: int) -> bool:
    kind = type(value)
    if kind in _INERT:
        return True
    if kind is np.ndarray:
        return not value.dtype.hasobject and seen(value) is value
    if depth >= _DEEPEST:
        return False
    if kind in (list, tuple, dict):
        items = [*value, *value.values()] if kind is dict and len(value) <= _LONGEST else value
        return len(value) <= _LONGEST and (
            _INERT.issuperset(map(type, items))
            or (len(value) <= 64 and all(_is_plain(item, depth + 1) for item in items))
        )
    if kind.__module__.startswith("numpy.random."):
        return True
    if kind is types.ModuleType:
        return value.__name__.partition(".")[0] in _PACKAGES
    if kind is types.FunctionType and origin_of(value.__code__.co_filename) is Origin.USER:
        return reads_only_plain(value, depth + 1)
    if kind is types.BuiltinFunctionType:
        return value.__self__ is None or (
            value.__self__ is not builtins and _is_plain(value.__self__, depth)
        )
    is_importable = kind is type or (kind is types.FunctionType and not value.__closure__)
    return is_importable and module_of(value).partition(".")[0] in _PACKAGES
