"""A table's `imports`: the statements, and the objects behind them, so that names can be checked."""

from __future__ import annotations

import ast
import contextlib
import importlib
import importlib.util
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from codegen.diagnostics import InputError, Mistake, Report
from codegen.parse.packages import imported, package_of
from codegen.parse.reading import Text
from codegen.parse.syntax import Formula

ROOT = Path(__file__).resolve().parents[2]
# Names that generated code needs for itself at the top of a module.
OURS = (
    "rt",
    "ops",
    "arrays",
    "OPERATORS",
    "Tensor",
    "Any",
    "NamedTuple",
    "Sequence",
    "overload",
)


# Names that it needs inside its functions.
INTERNAL = (
    *("wanted", "saved", "options"),
    *("record", "plain", "error", "edges", "more", "spelling", "tangents", "arguments", "outputs"),
    *("len", "type", "isinstance", "any", "list", "bool"),
    *("Exception", "AttributeError", "TypeError"),
)
_USUAL = {"sp": "import scipy.special as sp", "scipy": "import scipy", "numpy": "import numpy"}


@dataclass(frozen=True)
class Import:
    """One name that an import statement binds."""

    name: str
    module: str
    attribute: str | None = None  # For `from module import attribute`.
    aliased: bool = False

    def __str__(self) -> str:
        alias = f" as {self.name}" if self.aliased else ""
        if self.attribute is None:
            return f"import {self.module}{alias}"
        return f"from {self.module} import {self.attribute}{alias}"

    @property
    def path(self) -> str:
        """The bound object as `module:attribute`."""
        if self.attribute is not None:
            return f"{self.module}:{self.attribute}"
        return f"{self.module if self.aliased else self.name}:"


ALWAYS = (Import("np", "numpy", aliased=True), Import("math", "math"))
DERIVED = Import("_derived", ".", "_derived")  # The module of a pack that the compiler writes.


class Imports:
    """The names that a table may use. A module is loaded when one of its names is first checked."""

    def __init__(
        self, imports: Iterable[Import], folder: Path | None, is_past: bool = False
    ) -> None:
        """`is_past` is for an old revision of a table, whose helpers may since have gone."""
        self.is_past = is_past
        self.all = tuple(dict.fromkeys((*ALWAYS, *imports, DERIVED)))
        self.by_name = {item.name: item for item in self.all}
        self.folder = folder
        self._values: dict[str, Any] = {DERIVED.name: None}

    def __contains__(self, name: object) -> bool:
        return name in self.by_name

    def value(self, name: str) -> Any:
        if name not in self._values:
            scope: dict[str, Any] = {}
            items = [item for item in self.all if item.name == name]
            with beside(self.folder):
                if self.folder is None and items[0].module == "runtime":
                    check_not_shadowed("runtime")
                with contextlib.suppress(*[ImportError] * self.is_past):
                    needed = [f"{i.module}.{i.attribute or ''}".rstrip(".") for i in self.all]
                    needed += [item.module for item in self.all]
                    package = items[0].module.partition(".")[0]
                    scope = imported("\n".join(map(str, items)), package, needed)
            self._values[name] = scope.get(name)
        return self._values[name]

    def lookup(self, node: ast.AST) -> Any:
        """The object that `module.a.b` names, or None."""
        if isinstance(node, ast.Name):
            found = self.value(node.id) if node.id in self else None
        elif isinstance(node, ast.Attribute):
            found = getattr(self.lookup(node.value), node.attr, None)
        else:
            return None
        # Under SCIPY_ARRAY_API=1, scipy.special holds wrappers of its ufuncs.
        inner = getattr(found, "__wrapped__", None) if callable(found) else None
        is_scipys = str(getattr(found, "__module__", "")).startswith("scipy.")
        return inner if is_scipys and type(inner).__name__ == "ufunc" else found

    def spelling(self, node: ast.expr) -> str:
        """`sp.erf` as `scipy.special:erf`."""
        root, *attributes = ast.unparse(node).split(".")
        module, _, first = self.by_name[root].path.partition(":")
        return f"{module}:{'.'.join(filter(None, (first, *attributes)))}"


def import_hint(name: str) -> str | None:
    """What to write for an unknown name that is usually a module's."""
    return f'add `imports: ["{_USUAL[name]}"]` to the table' if name in _USUAL else None


def root_name(node: ast.AST) -> str | None:
    while isinstance(node, ast.Attribute):
        node = node.value
    return node.id if isinstance(node, ast.Name) else None


def check_not_shadowed(*packages: str) -> None:
    for package in packages:
        found = importlib.util.find_spec(package)
        if found and found.origin and Path(found.origin).resolve().parent != ROOT / package:
            raise InputError(
                f"{found.origin} shadows gradsmith's own `{package}` package. Rename it, or run "
                "the command from another folder."
            )


@contextlib.contextmanager
def beside(folder: Path | None) -> Iterator[None]:
    """Make modules beside the table importable, and leave no bytecode among them.

    With no folder, the table is the built-in one, and our own packages come first.
    """
    added = [str(ROOT)] if folder is None else [str(folder.resolve()), str(Path.cwd())]
    if folder is not None and (package := package_of(folder)):
        added.insert(0, str(folder.resolve().parents[len(package) - 1]))
    before = sys.dont_write_bytecode
    sys.path[:0] = added
    sys.dont_write_bytecode = before or folder is not None
    importlib.invalidate_caches()
    try:
        yield
    finally:
        sys.dont_write_bytecode = before
        for path in added:
            sys.path.remove(path)


def read_imports(
    texts: Iterable[Text], folder: Path | None, report: Report, check: bool, is_past: bool = False
) -> Imports:
    found: list[tuple[Import, Text]] = []
    for text in texts:
        with report:
            found += [(item, text) for item in _parse(text, folder)]
    imports = Imports((item for item, _ in found), folder, is_past)
    for item, text in found if check else ():
        first = next(other for other in imports.all if other.name == item.name)
        if (
            item.name in (*OURS, *INTERNAL, DERIVED.name, "grad", "grads")
            or item.path != first.path
        ):
            message = f"the name `{item.name}` is taken"
            report.add(text.whole, message, "import it under another name, with `as`")
            continue
        try:
            imports.value(item.name)
        except (Exception, SystemExit) as error:  # The user's module may raise anything.
            message = f"cannot import `{item.module}`: {type(error).__name__}: {error}"
            report.add(text.whole, message, "install it, or put it beside the table")
            imports._values[item.name] = None
    return imports


def imports_in(module: ast.Module) -> Iterator[Import]:
    for statement in module.body:
        for alias in statement.names if isinstance(statement, ast.Import | ast.ImportFrom) else ():
            aliased = alias.asname is not None
            if isinstance(statement, ast.ImportFrom):
                yield Import(
                    alias.asname or alias.name, statement.module or "", alias.name, aliased
                )
            else:
                yield Import(
                    alias.asname or alias.name.partition(".")[0], alias.name, None, aliased
                )


def _parse(text: Text, folder: Path | None) -> Iterator[Import]:
    hint = "write `import scipy.special as sp` or `from mymodule import solve`"
    for statement in Formula(text).body:
        if isinstance(statement, ast.ImportFrom):
            statement = ast.ImportFrom(_absolute(statement, folder, text), statement.names, 0)
        elif not isinstance(statement, ast.Import):
            raise Mistake(text.whole, "this is not an import statement", hint)
        for item in imports_in(ast.Module([statement], [])):
            if item.name == "*" or item.module == "__future__":
                raise Mistake(text.whole, f"`{item.attribute}` cannot be imported here", hint)
            yield item


def _absolute(statement: ast.ImportFrom, folder: Path | None, text: Text) -> str:
    """A relative import starts from the table's folder, wherever the pack is written."""
    package = package_of(folder) if folder and statement.level else []
    if statement.level > len(package):
        hint = "put the table in a folder with an `__init__.py`, or write an absolute import"
        raise Mistake(text.whole, "this relative import leads out of any package", hint)
    start = package[: len(package) - statement.level + 1]
    return ".".join(filter(None, [*start, statement.module]))
