"""What the compiler writes for a pack. gradsmith is imported only if a table needs this."""

from __future__ import annotations

import ast
import dataclasses
import importlib
import textwrap
from collections.abc import Collection
from typing import Any

from codegen import trees
from codegen.check.catalog import Catalog
from codegen.lower.portable.formulas import Unspoken
from codegen.lower.sections import Function
from codegen.parse.imports import DERIVED, beside, check_not_shadowed


def _load() -> None:
    with beside(None):
        check_not_shadowed("runtime", "generated")
        importlib.import_module("gradsmith")


def derivatives() -> Any:
    """The compiler's module for `derive: true`."""
    _load()
    from gradsmith._compiler.backends.export import derivatives

    return derivatives


class Kernels:
    """Copies of the kernels that built-in operators run, for a pack that may use `libraries`."""

    def __init__(self, built_in: Catalog, libraries: Collection[str]) -> None:
        self.imports, self.libraries = built_in.imports, libraries
        # The copies share a module with the functions that stand for built-in operators.
        names = {entry.schema.full_name.replace(".", "_") for entry in built_in.entries}
        self.taken = names | {name.upper() for name in names}
        self.vendor: Any = None

    def copied(self, function: Function, is_trial: bool) -> Function:
        """The function, calling those copies. A trial leaves none behind."""
        body = textwrap.indent("\n".join(function.code), "    ")
        tree = ast.parse(f"def f({', '.join(function.parameters)}):\n{body}")
        if set(trees.names_in(tree)).isdisjoint(self.imports.by_name.keys() - {"np", "math"}):
            return function
        _load()
        from gradsmith._compiler.backends.export.vendoring import Vendor, names_in

        names, trial = (
            names_in("", "\n".join(str(item) for item in self.imports.all if item != DERIVED)),
            Vendor(),
        )
        try:
            trial.resolved(tree, names)
        except ValueError:
            raise Unspoken from None
        text = "\n".join([*trial.imports, *map(_text, trial.definitions)])
        if ("import scipy" in text or "from scipy" in text) and "scipy" not in self.libraries:
            raise Unspoken("use SciPy", 'it needs SciPy: add `imports: ["import scipy"]`')
        self.vendor = self.vendor or Vendor(self.taken)
        statements = (trial if is_trial else self.vendor).resolved(tree, names).body[0].body
        return dataclasses.replace(
            function, code=tuple("\n".join(map(_text, statements)).split("\n"))
        )

    def text(self) -> tuple[list[str], str]:
        """The statements that import what the copies need, and the copies."""
        if self.vendor is None:
            return [], ""
        return sorted(self.vendor.imports), "\n".join(map(_text, self.vendor.definitions))


def _text(tree: ast.AST) -> str:
    return ast.unparse(ast.fix_missing_locations(tree))
