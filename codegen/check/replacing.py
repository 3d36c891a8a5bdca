"""Checks `replaces`: a call of that function must mean the same to the entry."""

from __future__ import annotations

import ast
import inspect
from typing import Any

from codegen.check.catalog import Catalog
from codegen.check.forwards import check_python
from codegen.diagnostics import Mistake, Report
from codegen.parse.entry import Entry
from codegen.parse.schema import REQUIRED
from codegen.parse.syntax import Formula


def function_of(named: Formula, catalog: Catalog) -> Any:
    return named.expression and catalog.imports.lookup(named.expression)


def check(named: Formula, entry: Entry, catalog: Catalog, report: Report) -> None:
    mistakes, span = len(report.diagnostics), named.text.whole
    check_python(named, entry, catalog, report)
    if len(report.diagnostics) > mistakes or catalog.imports.is_past:
        return
    function = function_of(named, catalog)
    if not callable(function):
        hint = "name one from the table's `imports`, such as `mylib.kernel`"
        raise Mistake(span, "this is not an imported function", hint)
    if (first := catalog.replacement(function)) and first is not entry:
        hint = f"the first is on line {first.name.span.line + 1}; keep one"
        raise Mistake(span, "another entry replaces this function", hint)
    if entry.schema.is_in_place:
        message = "an in-place entry cannot replace a function"
        raise Mistake(span, message, "move this key to the plain one")
    _check_order(named, entry, function, catalog)
    spellings(named, entry, catalog)


def _misfit(named: Formula, why: str) -> Mistake:
    hint = "give the schema that function's arguments, in its order and with its defaults"
    return Mistake(named.text.whole, f"calls of `{named.normalised}` do not fit: {why}", hint)


def _check_order(named: Formula, entry: Entry, function: object, catalog: Catalog) -> None:
    """Compiled code has no signature, but a `forward` that only calls it shows the order."""
    names = [argument.name for argument in entry.schema.arguments]
    call = entry.forward and entry.forward.expression
    if isinstance(call, ast.Call) and catalog.imports.lookup(call.func) is function:
        for at, argument in enumerate(call.args):
            if isinstance(argument, ast.Name) and argument.id in names[:at] + names[at + 1 :]:
                raise _misfit(named, f"`forward` gives it `{argument.id}` as argument {at + 1}")


def spellings(named: Formula, entry: Entry, catalog: Catalog) -> dict[str, str]:
    """The entry's argument for each of the function's, where that has a fixed signature."""
    try:
        theirs = list(inspect.signature(function_of(named, catalog)).parameters.values())
    except (TypeError, ValueError):
        return {}
    if any(p.kind is p.VAR_POSITIONAL for p in theirs):
        return {}
    theirs = [p for p in theirs if p.kind is not p.VAR_KEYWORD]
    by_name = {p.name: p for p in theirs}
    found: dict[str, str] = {}
    for at, argument in enumerate(entry.schema.arguments):
        name, is_placed = argument.name, not argument.keyword_only and at < len(theirs)
        parameter = by_name.get(name, theirs[at] if is_placed else None)
        if parameter is None:
            if argument.default is REQUIRED:
                raise _misfit(named, f"it has no argument for `{name}`")
            continue
        if parameter.name in found:
            raise _misfit(
                named, f"`{found[parameter.name]}` and `{name}` are both its `{parameter.name}`"
            )
        default = parameter.default
        listed = (default,) if argument.is_list and type(default) in (int, float) else default
        is_plain = isinstance(listed, int | float | str | tuple | None)
        if default is not parameter.empty and not (is_plain and listed == argument.default):
            raise _misfit(named, f"its `{parameter.name}` has the default {default!r}")
        found[parameter.name] = name
    for parameter in theirs:
        if parameter.name not in found and parameter.default is parameter.empty:
            raise _misfit(named, f"the schema lacks its `{parameter.name}`")
    return found
