"""A Table to the text of each file of a pack that needs no gradsmith."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from codegen import trees
from codegen.analyse.model import Table
from codegen.emit import compiled
from codegen.emit.formatting import format_code
from codegen.emit.rendering import module_text, render_template
from codegen.emit.targets import TARGETS
from codegen.lower.portable import rules
from codegen.parse.imports import ALWAYS, ROOT, Import, imports_in

_OURS = (
    Import("Sequence", "collections.abc", "Sequence"),
    *(Import(name, "typing", name) for name in ("Any", "NamedTuple")),
    Import("rt", ".", "_rules", aliased=True),
    Import("ops", ".", "_built_in", aliased=True),
    Import("Tensor", "._rules", "Tensor"),
)


def render(table: Table, name: str) -> dict[str, str]:
    target, built_in = TARGETS[name], table.catalog.built_in or table.catalog
    libraries = {*target.brings, *(item.module.partition(".")[0] for item in table.imports.all)}
    kernels = compiled.Kernels(built_in, libraries)
    pack = rules.lower(table, target, kernels.copied)
    template = "targets/operators.py.j2"
    own = render_template(template, decorator=target.decorator, rules=pack.rules, functions=())
    exports = sorted(pair for rule in pack.rules for pair in rule.exports)
    places = [place if place == public else f"{place} as {public}" for public, place in exports]
    index = f"from ._operators import {', '.join(places)}\n\n" * bool(places)
    index += f"__all__ = {[public for public, _ in exports]!r}"
    has_axes = any(rule.has_axes for rule in (*pack.rules, *pack.hosted))
    files = {
        "__init__.py": module_text(f"Differentiable operators for {name}.", index, ()),
        "_operators.py": module_text("Each entry of the table.", own, (*_OURS, *table.imports.all)),
        "_rules.py": format_code(
            render_template(f"targets/{name}.py.j2", target=name, has_axes=has_axes)
        ),
    }
    if pack.words or pack.hosted:
        body = render_template(template, decorator="", rules=pack.hosted, functions=pack.words)
        statements, copies = kernels.text()
        imports = (*_OURS, *ALWAYS, *target.imports, *imports_in(ast.parse("\n".join(statements))))
        doc = f"The built-in operators that formulas call, in terms of {name}."
        files["_built_in.py"] = module_text(doc, f"{copies}\n{body}", imports)
    if has_axes:
        files["_axes.py"] = _axes()
    return files


def _axes() -> str:
    """A copy of the runtime's reader of `axes`, so that an entry's facts mean the same here."""
    imports: list[Import] = []
    definitions: list[tuple[list[str], ast.stmt, str]] = []
    for name in ("notation", "matching"):
        source = (ROOT / "runtime" / "facts" / f"{name}.py").read_text(encoding="utf-8")
        tree = ast.parse(source)
        imports += [item for item in imports_in(tree) if not item.module.startswith("runtime")]
        definitions += _definitions(tree, source.split("\n"))
    needed, count = {"Match", "Unknown", "from_einsum", "notation_of", "parsed"}, 0
    while count != len(needed):
        count = len(needed)
        needed.update(*(trees.names_in(s) for names, s, _ in definitions if needed & {*names}))
    texts = [text for names, _, text in definitions if needed.intersection(names)]
    body = "\n".join(["Operator = Any  # An entry's rule.", *texts])
    return module_text("The shapes that an entry's facts give its results.", body, imports)


def _definitions(tree: ast.Module, lines: list[str]) -> Iterator[tuple[list[str], ast.stmt, str]]:
    """What each statement defines, with its text and the comments above it."""
    for before, statement in zip(tree.body, tree.body[1:], strict=False):
        names = [statement.name] if hasattr(statement, "name") else trees.assigned_in(statement)
        yield names, statement, "\n".join(lines[before.end_lineno : statement.end_lineno])
