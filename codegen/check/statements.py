"""Resolves the statements of a formula."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import Any

from codegen import trees
from codegen.check import kinds
from codegen.check.calls import Calls
from codegen.check.forwards import check_compiles
from codegen.check.kinds import UNKNOWN, Kind, kind_of, typed, variable
from codegen.check.words import LANGUAGE
from codegen.diagnostics import Mistake, Report
from codegen.parse.syntax import always_returns
from codegen.trees import Block

_KEYWORDS = {
    ast.FunctionDef: "def",
    ast.ClassDef: "class",
    ast.Delete: "del",
    ast.ImportFrom: "import",
    ast.AnnAssign: "name: type",
    ast.For: "for ... else",
    ast.Return: "bare return",
}


class Statements(Calls):
    def resolve(self, written: Block) -> Block:
        """`written` is the formula's body, or one that means the same."""
        mistakes = len(self.report.diagnostics)
        # A list that comes in belongs to the node, and other formulas and passes will read it.
        self.mutated = trees.mutated_in(written)
        self.given_lists = {name for name, kind in self.scope.items() if kind.is_sequence}
        copies = [
            self.assignment([ast.Name(name, ast.Store())], trees.name(name))
            for name in self.mutated
            if name in self.given_lists
        ]
        body = (*copies, *self.block(written))
        if len(self.report.diagnostics) > mistakes:
            return body
        if any(isinstance(node, ast.Starred) for node in trees.walk(written)):
            check_compiles(self.formula)
        if not always_returns(written):
            message = "this block can end without a value"
            raise self.mistake(written[-1], message, "end it with `return`")
        return body

    def block(self, statements: Sequence[ast.stmt]) -> list[ast.stmt]:
        resolved = []
        for statement in statements:
            with self.report:
                resolved.append(self.statement(statement))
                continue
            self.scope.update(dict.fromkeys(trees.assigned_in(statement), UNKNOWN))
        return resolved

    def statement(self, node: ast.stmt) -> ast.stmt:
        match node:
            case ast.Return(value) if value is not None:
                return ast.copy_location(ast.Return(self.expression(value)), node)
            case ast.Assign(targets, value):
                return self.assignment(targets, value)
            case ast.AugAssign(target, operator, value):
                # `x += y` must not write into a saved array or an incoming gradient.
                read = trees.copied(target)
                read.ctx = ast.Load()
                combined = ast.copy_location(ast.BinOp(read, operator, value), node)
                return self.assignment([target], combined)
            case ast.If(test, body, orelse):
                return self.branch(test, body, orelse)
            case ast.For(target, source, body, []):
                return self.loop(target, source, body)
            case ast.Expr(ast.Call() as call) if self.is_composite or trees.is_mutation(call):
                return ast.Expr(self.expression(call))
            case ast.Raise(error, None) if self.is_composite and error is not None:
                return ast.Raise(self.expression(error), None)
            case ast.Expr():
                hint = "assign it to a name, or `return` it"
                raise self.mistake(node, "this value is not used", hint)
        keyword = _KEYWORDS.get(type(node), type(node).__name__.lower())
        raise Mistake(self.formula.span(node), f"the formula language has no `{keyword}`", LANGUAGE)

    def assignment(self, targets: list[ast.expr], value: ast.expr) -> ast.stmt:
        resolved = self.expression(value)
        is_given = isinstance(value, ast.Name) and value.id in self.given_lists
        if is_given and any(name in self.mutated for name in trees.assigned_in(targets)):
            kind = self.scope[resolved.id]
            copy = trees.call("list", variable(resolved.id, kind))
            resolved = typed(copy, kinds.list_of(kind.element))
        bound = [self.bind(target, kind_of(resolved)) for target in targets]
        return ast.Assign(bound, resolved, lineno=0)

    def branch(self, test: ast.expr, body: Any, orelse: Any) -> ast.stmt:
        condition, before = self.condition(test), dict(self.scope)
        blocks, scopes = [], []
        for statements in (body, orelse):
            self.scope = dict(before)
            blocks.append(self.block(statements))
            if not always_returns(statements):
                scopes.append(self.scope)
        self.merge(scopes or [before])
        return ast.If(condition, *blocks)

    def loop(self, target: ast.expr, source: ast.expr, body: Any) -> ast.stmt:
        iterable, element = self.iterable(source)
        if trees.has_return([node for node in trees.walk(body) if isinstance(node, ast.For)]):
            hint = "assign the value, and return after them"
            raise self.mistake(target, "a formula cannot return from nested loops", hint)
        report = self.report
        # A variable may be a number on the first turn and a tensor on the next, so go round again.
        for self.report in (Report(), Report(), report):
            before = dict(self.scope)
            bound = self.bind(target, element)
            resolved = self.block(body)
            known = {name: kind for name, kind in self.scope.items() if kind is not UNKNOWN}
            self.merge([before, self.scope if self.report is report else known])
        return ast.For(bound, iterable, resolved, [], lineno=0)

    def merge(self, scopes: list[dict[str, Kind]]) -> None:
        names = dict.fromkeys(name for scope in scopes for name in scope)
        self.scope = {
            name: kinds.join(*(scope[name] for scope in scopes if name in scope)) for name in names
        }
