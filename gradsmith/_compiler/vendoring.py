"""Copies the kernels that exported code calls, and whatever those call, and nothing else."""

from __future__ import annotations

import ast
import copy
import functools
import importlib
import importlib.util
import inspect
import sys
from typing import Any, NamedTuple

from runtime.errors import BadValue

_KERNELS = "runtime.kernels"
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
def each(work, parts, threads):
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


@functools.cache
def _module(module: str) -> Names:
    try:
        source = _STAND_INS.get(module) or inspect.getsource(importlib.import_module(module))
    except (OSError, TypeError):
        raise BadValue(f"export: {module} has no Python source to copy") from None
    return names_in(module, source)


def _is_module(path: str) -> bool:
    parent = path.rpartition(".")[0]
    if parent and not hasattr(importlib.import_module(parent), "__path__"):
        return False
    return importlib.util.find_spec(path) is not None


class Vendor:
    """The imports and definitions of one exported module."""

    def __init__(self) -> None:
        self.imports = {"import numpy as np"}
        self.definitions: list[ast.stmt] = []  # Each comes after those that it uses.
        self.copied: dict[tuple[str, str], str] = {}
        self.done: set[ast.stmt] = set()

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
        return self.member(_module(module), name), rest

    def member(self, names: Names, name: str) -> str:
        if name in names.imported:
            path, imports = names.imported[name]
            if path.partition(".")[0] not in _INSTALLED:
                return self.reference(path, [])[0]
            if names.module in _STAND_INS and path != "numpy":
                return f"np.{name}"
            self.imports.update(imports.splitlines())
            return name
        if name not in names.defined:
            raise BadValue(f"export: cannot find the source of {names.module}.{name}")
        if (names.module, name) not in self.copied:
            new = f"_{names.module.rpartition('.')[2].strip('_')}_{name.strip('_')}"
            new = new.upper() if name.isupper() else new
            while new in self.copied.values():
                new += "_"
            self.copied[names.module, name] = new
            for statement in names.defined[name]:
                if statement not in self.done:
                    self.done.add(statement)
                    definition = self.resolved(statement, names)
                    if isinstance(definition, ast.FunctionDef | ast.ClassDef):
                        definition.name = new
                    self.definitions.append(definition)
        return self.copied[names.module, name]


class _Resolver(ast.NodeTransformer):
    def __init__(self, vendor: Vendor, names: Names) -> None:
        self.vendor, self.names = vendor, names
        self.local: set[str] = set()
        self.depth = 0

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.returns = None
        outer, self.local = self.local, self.local | _bound(node)
        self.depth += 1
        self.generic_visit(node)
        self.local, self.depth = outer, self.depth - 1
        return node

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
        if known and node.id not in self.local:
            node.id = self.vendor.member(self.names, node.id)
        return node
