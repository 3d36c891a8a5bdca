"""Finds where a function tests whether it is at the point of an earlier call.

That is an `if` which looks at a name and at a lasting place, and decides whether the name is stored
in that place, with some result beside it. How the two are compared does not matter.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any

from gradsmith.frontend.rewriting import Pass, hook

_ORDERINGS = (ast.Lt, ast.LtE, ast.Gt, ast.GtE)


class Recalls(Pass):
    """Has the dispatcher's `recalled` see the place in each such test."""

    def visit(self, node: ast.AST) -> Any:
        parts = list(ast.walk(node))
        shared = {n for p in parts if isinstance(p, ast.Global | ast.Nonlocal) for n in p.names}
        stores = [
            (statement, ast.unparse(target), value)
            for statement in parts
            if isinstance(statement, ast.Assign)
            for target, value in _pairs(statement)
            if _lasts(target, shared)
        ]
        if len({place for _, place, _ in stores}) < 2:
            return node
        for branch in parts:
            if isinstance(branch, ast.If):
                returns = isinstance(branch.body[-1], ast.Return)
                inside = set(map(id, ast.walk(branch)))
                decided = [s for s in stores if returns or id(s[0]) in inside]
                tested = _names(branch.test)
                for _, place, value in decided if len(decided) > 1 else ():
                    for name in sorted(_names(value) & tested - {place}):
                        branch.test = _Marked(place, name).visit(branch.test)
        return node


class _Marked(ast.NodeTransformer):
    def __init__(self, place: str, name: str) -> None:
        self.place, self.name = place, name

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.Compare) and isinstance(node.ops[0], _ORDERINGS):
            if self.place in map(ast.unparse, (node.left, *node.comparators)):
                return node  # It keeps the best value so far.
        if isinstance(node, ast.Name | ast.Attribute | ast.Subscript):
            if ast.unparse(node) == self.place:
                return hook("recalled", node, ast.Name(self.name, ast.Load()), at=node)
        return self.generic_visit(node)


def _pairs(statement: ast.Assign) -> Iterator[tuple[ast.expr, ast.expr]]:
    for target in statement.targets:
        if isinstance(target, ast.Tuple) and isinstance(statement.value, ast.Tuple):
            yield from zip(target.elts, statement.value.elts, strict=False)
        else:
            yield from ((t, statement.value) for t in getattr(target, "elts", [target]))


def _lasts(target: ast.expr, shared: set[str]) -> bool:
    if isinstance(target, ast.Subscript):
        return isinstance(target.slice, ast.Constant)
    return isinstance(target, ast.Attribute) or getattr(target, "id", None) in shared


def _names(node: ast.AST) -> set[str]:
    """The names that an expression reads as values, apart from those that may not be bound yet."""
    parts = list(ast.walk(node))
    called = {id(part.func) for part in parts if isinstance(part, ast.Call)}
    names = [part for part in parts if isinstance(part, ast.Name) and id(part) not in called]
    return {n.id for n in names} - {n.id for n in names if not isinstance(n.ctx, ast.Load)}
