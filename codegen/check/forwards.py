"""Checks a `forward`. It may be any Python, so only its names can be checked."""

from __future__ import annotations

import ast
import builtins
import inspect
import warnings
from collections.abc import Collection
from typing import Any

from codegen import trees
from codegen.check.catalog import Catalog, is_ufunc
from codegen.diagnostics import Mistake, Report, counted, nearest
from codegen.parse.entry import Entry
from codegen.parse.facts import COMBINATIONS
from codegen.parse.imports import Imports, import_hint, root_name
from codegen.parse.syntax import Formula, always_returns


def check_import_attribute(node: ast.Attribute, imports: Imports, formula: Formula) -> None:
    """`np.cosine` is found now, and not when the operator is first called."""
    owner = imports.lookup(node.value)
    with warnings.catch_warnings(action="ignore"):
        if owner is None or imports.is_past or hasattr(owner, node.attr):
            return
    known = [name for name in dir(owner) if not name.startswith("_")]
    hint = nearest(node.attr, known, "check the name, or import the submodule that has it")
    raise Mistake(
        formula.span(node), f"`{ast.unparse(node.value)}` has no attribute `{node.attr}`", hint
    )


def check_python(formula: Formula, entry: Entry, catalog: Catalog, report: Report) -> None:
    """Check code that runs on ndarrays and sees the entry's arguments."""
    nodes = trees.walk(formula.body)
    arguments = {argument.name: argument for argument in entry.schema.arguments}
    bound = _bound_in(nodes).union(COMBINATIONS if formula is entry.facts.combine else ())
    imports = catalog.imports
    for node in nodes:
        with report:
            if isinstance(node, ast.Name) and node.id not in bound and node.id not in arguments:
                _check_free_name(node, formula, (*arguments, *bound), catalog)
            elif isinstance(node, ast.Attribute) and (root := root_name(node)) not in bound:
                if root in arguments and isinstance(node.value, ast.Name):
                    if arguments[root].type in ("Tensor", "Tensor?"):
                        _check_array_attribute(node, formula, imports)
                elif root in imports and root not in arguments:
                    check_import_attribute(node, imports, formula)
            elif isinstance(node, ast.Call) and root_name(node.func) not in (*bound, *arguments):
                _check_ufunc_call(node, formula, imports)
    if formula.expression is None and formula is not entry.facts.where:
        _check_block(formula)


def _bound_in(nodes: list[ast.AST]) -> set[str]:
    bound = set()
    for node in nodes:
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            bound.add(node.id)
        elif isinstance(node, ast.arg):
            bound.add(node.arg)
        elif isinstance(node, ast.alias):
            bound.add(node.asname or node.name.partition(".")[0])
        elif isinstance(getattr(node, "name", None), str):
            bound.add(node.__dict__["name"])
    return bound


def _check_free_name(
    node: ast.Name, formula: Formula, local: Collection[str], catalog: Catalog
) -> None:
    if node.id in catalog.imports or hasattr(builtins, node.id):
        return
    if hasattr(catalog.imports.value("np"), node.id) or catalog.function(node.id):
        hint = (
            f"a `forward` works on ndarrays: write `np.{node.id}`, or use `composite` for operators"
        )
    else:
        known = (*local, *catalog.imports.by_name)
        otherwise = "a `forward` sees its arguments and what `imports` brings"
        hint = import_hint(node.id) or nearest(node.id, known, otherwise)
    raise Mistake(formula.span(node), f"unknown name `{node.id}`", hint)


def _check_array_attribute(node: ast.Attribute, formula: Formula, imports: Imports) -> None:
    ndarray = imports.value("np").ndarray
    if not hasattr(ndarray, node.attr):
        known = [name for name in dir(ndarray) if not name.startswith("_")]
        hint = nearest(node.attr, known, "a `forward` works on ndarrays, and not on Tensors")
        raise Mistake(formula.span(node), f"an ndarray has no attribute `{node.attr}`", hint)


def _check_ufunc_call(call: ast.Call, formula: Formula, imports: Imports) -> None:
    ufunc, given = imports.lookup(call.func), len(call.args)
    if not is_ufunc(ufunc) or any(isinstance(a, ast.Starred) for a in call.args):
        return
    if not ufunc.nin <= given <= ufunc.nargs:
        takes = counted(ufunc.nin, "argument")
        message = f"`{ast.unparse(call.func)}` takes {takes}, and is given {given}"
        raise Mistake(formula.span(call.func), message, f"give it {takes}")


def check_forward(entry: Entry, catalog: Catalog, report: Report) -> None:
    formula = entry.forward
    assert formula is not None
    check_python(formula, entry, catalog, report)
    is_plain = isinstance(formula.expression, ast.Call | ast.BinOp)
    if not is_plain or "yield" in formula.text.value or "await" in formula.text.value:
        check_compiles(formula)
    count = len(entry.schema.results)
    is_any = entry.schema.returns_list or not entry.schema.outputs and count == 1
    match formula.body[-1]:
        case ast.Return(ast.Tuple(items) as value) if not is_any:
            if len(items) != count and not any(isinstance(item, ast.Starred) for item in items):
                message = (
                    f"this gives {counted(len(items), 'value')}, for {counted(count, 'output')}"
                )
                hint = "make the schema's `->` agree; to join values in one array, use `np.stack`"
                raise Mistake(formula.span(value), message, hint)


def _check_block(formula: Formula) -> None:
    if not always_returns(formula.body):
        hint = "end the block with `return`"
        raise Mistake(formula.span(formula.body[-1]), "this block can end without a value", hint)


def check_compiles(formula: Formula) -> None:
    """Find what parses but cannot stand in a function, such as a stray `break` or `yield`."""
    scope: dict[str, Any] = {}
    text = "\n".join(["def check():", *(f"    {line}" for line in trees.lines(formula.body))])
    try:
        with warnings.catch_warnings(action="ignore"):
            exec(text, scope)
    except SyntaxError as error:
        raise Mistake(
            formula.text.whole, f"invalid syntax: {error.msg}", "this is a function's body"
        ) from None
    if inspect.isgeneratorfunction(scope["check"]):
        raise Mistake(formula.text.whole, "`yield` cannot stand here", "use `return`")
