"""Copies the kernels that exported code calls, and whatever those call, and nothing else."""

from __future__ import annotations

import ast
import copy
import functools
import importlib
import importlib.util
import inspect
import sys
from collections.abc import Collection
from typing import Any, NamedTuple, cast

import numpy as np

from gradsmith._compiler.backends.export import constants
from gradsmith._compiler.backends.python.spelling import dtype_name, number
from runtime.dtypes import PUBLIC
from runtime.errors import BadValue

_KERNELS = "runtime.kernels"
_LARGEST = 1 << 16  # Elements of a variable that is written out.
_INSTALLED = frozenset(("numpy", "scipy", *sys.stdlib_module_names))
# The pool and the threads pay only in a long-running process, and would be most of a small module.
_BUFFERS = """
import numpy as np
from numpy import empty, zeros
SMALLEST = 1 << 17
def copy(array):
    return np.array(array, order="C")
"""
_THREADS = """
def count(shares):
    return 1
def each(work, parts, threads, uses_blas=True):
    for part in parts:
        work(part)
"""
_STAND_INS = {f"{_KERNELS}.buffers": _BUFFERS, f"{_KERNELS}.threads": _THREADS}


class Names(NamedTuple):
    """What the top level of a module defines and imports."""

    module: str
    defined: dict[str, list[ast.stmt]]
    imported: dict[str, tuple[str, str]]  # The dotted path of each, and the statement.


def names_in(module: str, source: str) -> Names:
    found = Names(module, {}, {})
    for statement in ast.parse(source).body:
        if isinstance(statement, ast.Import | ast.ImportFrom):
            for alias in statement.names:
                alone = copy.copy(statement)
                alone.names = [alias]
                if isinstance(statement, ast.ImportFrom):
                    relative = "." * statement.level + (statement.module or "")
                    parent = importlib.util.resolve_name(relative, module.rpartition(".")[0])
                    name, path = alias.asname or alias.name, f"{parent}.{alias.name}"
                else:
                    name = alias.asname or alias.name.partition(".")[0]
                    path = alias.name if alias.asname else name
                before = found.imported.get(name, ("", ""))[1]
                found.imported[name] = path, f"{before}\n{ast.unparse(alone)}".strip()
        elif isinstance(statement, ast.FunctionDef | ast.ClassDef):
            found.defined.setdefault(statement.name, []).append(statement)
        else:
            for name in _bound(statement) | _altered(statement):
                found.defined.setdefault(name, []).append(statement)
    return found


def _altered(statement: ast.stmt) -> set[str]:
    """What a statement such as `table[0] = 1` or `table.sort()` may change."""
    targets = getattr(statement, "targets", [])
    if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
        targets = [statement.value.func]
    nodes = [node for target in targets for node in ast.walk(target)]
    return {node.id for node in nodes if isinstance(node, ast.Name)}


def _bound(tree: ast.AST) -> set[str]:
    """Every name that something inside binds."""
    found = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            found.add(node.id)
        elif isinstance(node, ast.arg):
            found.add(node.arg)
        elif isinstance(node, ast.alias):
            found.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, ast.FunctionDef) and node is not tree:
            found.add(node.name)
    return found


def _is_users(module: str) -> bool:
    return not module.startswith(f"{_KERNELS}.")


def _literal(value: object) -> str | None:
    """Source for plain data, or None for anything else."""
    if value is None or type(value) in (str, bytes):
        return repr(value)
    if type(value) in (bool, int, float, complex):
        return number(cast(complex, value)).code
    if type(value) is np.ndarray or isinstance(value, np.generic):
        if value.dtype not in PUBLIC or value.size > _LARGEST:
            return None
        array = np.asarray(value)
        items, dtype = ", ".join(map(constants.element, array.flat)), dtype_name(array.dtype)
        if isinstance(value, np.generic):
            return f"{dtype}({items})"
        tail = f".reshape({array.shape})" * (array.ndim != 1)
        tail += ".copy('F')" * (array.flags.f_contiguous and not array.flags.c_contiguous)
        return f"np.array([{items}], {dtype}){tail}"
    if type(value) is dict:
        pairs = _literal(list(value.items()))
        return pairs and f"dict({pairs})"
    if type(value) is list or type(value) is tuple:
        parts = [_literal(item) for item in value] if len(value) <= _LARGEST else [None]
        text = "".join(f"{part}, " for part in parts)
        return None if None in parts else f"[{text}]" if type(value) is list else f"({text})"
    return None


def _module(module: str) -> Names:
    """A user's module may have been edited and loaded again since it was last read."""
    return _read(module) if _is_users(module) else _read_once(module)


def _read(module: str) -> Names:
    try:
        source = _STAND_INS.get(module) or inspect.getsource(importlib.import_module(module))
    except (OSError, TypeError):
        raise BadValue(f"export: {module} has no Python source to copy") from None
    return names_in(module, source)


_read_once = functools.cache(_read)


def _is_module(path: str) -> bool:
    parent = path.rpartition(".")[0]
    if parent and not hasattr(importlib.import_module(parent), "__path__"):
        return False
    return importlib.util.find_spec(path) is not None


class Vendor:
    """The imports and definitions of one exported module."""

    def __init__(self, taken: Collection[str] = ()) -> None:
        self.taken = taken  # The module's own names, which a copy must not have.
        self.meanings: dict[str, str] = {}  # What each imported name stands for.
        self.imports = {"import numpy as np"}
        self.definitions: list[ast.stmt] = []  # Each comes after those that it uses.
        self.copied: dict[tuple[str, str], str] = {}
        self.done: set[ast.stmt] = set()
        self.modules = functools.cache(_module)

    def users_copies(self) -> list[tuple[tuple[str, str], str]]:
        """The module and the name of each thing that was copied from a user's code, and its copy."""
        return [(place, copy) for place, copy in self.copied.items() if _is_users(place[0])]

    def resolved(self, tree: Any, names: Names) -> Any:
        """A copy of the tree that refers to copies, and has no annotations."""
        return _Resolver(self, names).visit(copy.deepcopy(tree))

    def reference(self, path: str, rest: list[str]) -> tuple[str, list[str]]:
        """The text for a dotted path into code that is not installed, and the attributes left."""
        while _is_module(path) and rest:
            path, rest = f"{path}.{rest[0]}", rest[1:]
        module, _, name = path.rpartition(".")
        if path.partition(".")[0] in ("gradsmith", "generated", "runtime"):
            if not module.startswith(f"{_KERNELS}."):
                raise BadValue(f"export: {path} cannot be copied into a standalone module")
        if _is_module(path):
            raise BadValue(f"export: the module {path} is used as a value, and cannot be copied")
        return self.member(self.modules(module), name), rest

    def member(self, names: Names, name: str) -> str:
        if (names.module, name) in self.copied:
            return self.copied[names.module, name]
        # A user's variable is written as it is now, since its source says only how it began.
        variables = (
            vars(sys.modules[names.module]) if names.module and _is_users(names.module) else {}
        )
        if name in variables and (literal := _literal(variables[name])) is not None:
            self.definitions += ast.parse(f"{self.new_name(names, name)} = {literal}").body
            return self.copied[names.module, name]
        if name in names.imported:
            path, imports = names.imported[name]
            if path.partition(".")[0] not in _INSTALLED:
                return self.reference(path, [])[0]
            if names.module in _STAND_INS and path != "numpy":
                return f"np.{name}"
            if self.meanings.setdefault(name, path) != path and "." in path:
                # Two copied modules use one name for two things.
                home, _, own = path.rpartition(".")
                self.imports.add(f"from {home} import {own} as {self.new_name(names, name)}")
                return self.copied[names.module, name]
            self.imports.update(imports.splitlines())
            return name
        if name not in names.defined:
            raise BadValue(f"export: cannot find the source of {names.module}.{name}")
        _check_not_replaced(names, name, variables.get(name))
        new = self.new_name(names, name)
        for statement in names.defined[name]:
            if statement not in self.done:
                self.done.add(statement)
                definition = self.resolved(statement, names)
                if isinstance(definition, ast.FunctionDef | ast.ClassDef):
                    definition.name = new
                self.definitions.append(definition)
        return new

    def new_name(self, names: Names, name: str) -> str:
        new = f"_{names.module.rpartition('.')[2].strip('_')}_{name.strip('_')}"
        new = new.upper() if name.isupper() else new
        while new in self.taken or new in self.copied.values():
            new += "_"
        self.copied[names.module, name] = new
        return new


def _check_not_replaced(names: Names, name: str, live: object) -> None:
    last = names.defined[name][-1]
    if live is not None and isinstance(last, ast.FunctionDef) and not last.decorator_list:
        if (getattr(live, "__module__", ""), getattr(live, "__name__", "")) != (names.module, name):
            raise BadValue(f"export: {names.module}.{name} has been replaced by {live!r}")


class _Resolver(ast.NodeTransformer):
    def __init__(self, vendor: Vendor, names: Names) -> None:
        self.vendor, self.names = vendor, names
        self.local: set[str] = set()
        self.depth = 0

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.returns = None
        shared = {name for n in ast.walk(node) if isinstance(n, ast.Global) for name in n.names}
        outer, self.local = self.local, (self.local | _bound(node)) - shared
        self.depth += 1
        self.generic_visit(node)
        self.local, self.depth = outer, self.depth - 1
        return node

    def visit_Global(self, node: ast.Global) -> ast.AST:
        return ast.Global([self.vendor.member(self.names, name) for name in node.names])

    def visit_arg(self, node: ast.arg) -> ast.AST:
        node.annotation = None
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        if node.value is None or not self.depth:  # A field of a record needs some annotation.
            node.annotation = ast.Name("object")
            return self.generic_visit(node)
        return self.generic_visit(ast.Assign([node.target], node.value, lineno=node.lineno))

    def visit_ImportFrom(self, node: ast.ImportFrom) -> ast.AST:
        if node.level or (node.module or "").partition(".")[0] not in _INSTALLED:
            raise BadValue(f"export: cannot copy `{ast.unparse(node)}` inside a function")
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        rest: list[str] = []
        root: Any = node
        while isinstance(root, ast.Attribute):
            rest.insert(0, root.attr)
            root = root.value
        if isinstance(root, ast.Name) and root.id not in self.local:
            path = self.names.imported.get(root.id, ("numpy",))[0]
            if path.partition(".")[0] not in _INSTALLED:
                name, rest = self.vendor.reference(path, rest)
                return ast.Name(".".join([name, *rest]))
        return self.generic_visit(node)

    def visit_Name(self, node: ast.Name) -> ast.AST:
        known = node.id in self.names.defined or node.id in self.names.imported
        if self.names.module and not known and _is_users(self.names.module):
            known = node.id in vars(sys.modules[self.names.module]) and node.id != "__file__"
        if known and node.id not in self.local:
            node.id = self.vendor.member(self.names, node.id)
        return node
