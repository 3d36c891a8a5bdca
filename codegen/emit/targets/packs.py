"""A Table to the text of each file of a pack that needs no gradsmith."""

from __future__ import annotations

import ast
from collections.abc import Iterable

from codegen import trees
from codegen.analyse.model import Table
from codegen.emit.formatting import format_code
from codegen.emit.rendering import import_sections, render_template
from codegen.emit.targets import TARGETS
from codegen.lower import rules
from codegen.parse.imports import ALWAYS, Import

_OURS = (
    Import("NamedTuple", "typing", "NamedTuple"),
    Import("rt", ".", "_rules", aliased=True),
    Import("ops", ".", "_built_in", aliased=True),
)


def render(table: Table, name: str) -> dict[str, str]:
    target = TARGETS[name]
    operators, borrowed = rules.lower(table, target)
    template = "targets/operators.py.j2"
    own = render_template(template, target=target, operators=operators, functions=())
    exports = sorted(pair for operator in operators for pair in operator.exports)
    places = [place if place == public else f"{place} as {public}" for public, place in exports]
    index = f"from ._operators import {', '.join(places)}\n\n" * bool(places)
    index += f"__all__ = {[public for public, _ in exports]!r}"
    files = {
        "__init__.py": _module(f"Differentiable operators for {name}.", index, ()),
        "_operators.py": _module("Each entry of the table.", own, (*_OURS, *table.imports.all)),
        "_rules.py": format_code(render_template(f"targets/{name}.py.j2", target=name)),
    }
    if borrowed:
        body = render_template(template, target=target, operators=(), functions=borrowed)
        doc = f"The built-in operators that formulas call, in terms of {name}."
        files["_built_in.py"] = _module(doc, body, (*_OURS, *ALWAYS, *target.imports))
    return files


def _module(doc: str, body: str, imports: Iterable[Import]) -> str:
    sections = import_sections(dict.fromkeys(imports), set(trees.names_in(ast.parse(body))))
    return format_code(
        render_template("targets/module.py.j2", doc=doc, imports=sections, body=body)
    )
