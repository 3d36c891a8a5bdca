"""Missing gradients and tangents as symbolic zeros.

A formula is linear in them. So a term of its result that reads only missing ones is dropped, and
a product further inside is replaced by zeros, before zero times infinity can make it NaN.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from codegen import trees
from codegen.check import binding, kinds
from codegen.check.kinds import kind_of, typed
from codegen.check.marks import entries_of
from codegen.parse.entry import Entry
from codegen.trees import Block


@dataclass(frozen=True)
class Symbol:
    """A value that may be None, and the expression that fills it with zeros."""

    raw: ast.expr
    filled: ast.expr


class Zeros:
    """Rewrites the blocks of one body, in order. `symbols` is keyed by how formulas spell them."""

    def __init__(
        self, symbols: Mapping[str, Symbol], whole: Mapping[str, ast.expr], given: Iterable[str]
    ) -> None:
        """`whole` replaces a name that stands for all symbols. `given` ones start with a value."""
        self.symbols, self.whole = symbols, whole
        self.everything = frozenset(symbols)
        self.reads: dict[str, frozenset[str]] = {}  # The symbols that each variable depends on.
        self.vanishing = dict.fromkeys(given, False)  # Whether it is zero when they all are.

    def block(self, body: Sequence[ast.stmt], edges: Sequence[ast.expr | None]) -> Block:
        """`edges` has an item for each value that the block returns."""
        self.trace(body)
        return tuple(self.statement(statement, edges, frozenset()) for statement in body)

    def trace(self, body: Sequence[ast.stmt]) -> None:
        flows = trees.flows(body)
        for targets, source, is_whole in flows:
            for name in targets:
                self.vanishing[name] = (
                    self.vanishing.get(name, True) and is_whole and self.vanishes(source)
                )
        for _ in flows:  # Until it is stable, whatever order loops and branches put them in.
            for targets, source, _ in flows:
                for name in targets:
                    self.reads[name] = self.reads.get(name, frozenset()) | self.read_by(source)
                    self.vanishing[name] &= self.vanishes(source)

    def symbol(self, node: ast.AST) -> str | None:
        text = ast.unparse(node) if isinstance(node, ast.Name | ast.Subscript) else None
        return text if text in self.symbols else None

    def read_by(self, node: ast.AST) -> frozenset[str]:
        if symbol := self.symbol(node):
            return frozenset({symbol})
        if isinstance(node, ast.Name):
            return (
                self.everything if node.id in self.whole else self.reads.get(node.id, frozenset())
            )
        return frozenset().union(*map(self.read_by, trees.children(node)))

    def vanishes(self, node: ast.AST) -> bool:
        if self.symbol(node):
            return True
        match node:
            case ast.Name(name):
                return self.vanishing.get(name, False)
            case ast.BinOp(left, ast.Mult() | ast.MatMult(), right):
                return self.vanishes(left) or self.vanishes(right)
            case ast.BinOp(left, ast.Add() | ast.Sub(), right):
                return self.vanishes(left) and self.vanishes(right)
            case (
                ast.BinOp(inner, ast.Div()) | ast.UnaryOp(ast.USub(), inner) | ast.Subscript(inner)
            ):
                return self.vanishes(inner)
            case ast.Call() if entries_of(node) and not binding.is_starred(node):
                return all(self.call_vanishes(node, entry) for entry in entries_of(node))
        return False

    def call_vanishes(self, call: ast.Call, entry: Entry) -> bool:
        """A product does if one of its factors does, and a linear operator if all its inputs do."""
        bound = binding.bind(entry.schema, call)
        if entry.schema.returns_one and any(self.vanishes(bound[name]) for name in entry.factors):
            return True
        inputs = [bound[argument.name] for argument in entry.schema.tensors]
        zero = [self.vanishes(value) for value in inputs if kind_of(value) is not kinds.NONE]
        return bool(zero) and all(zero) and ("linear" in entry.kind or "view" in entry.kind)

    def present(self, symbols: frozenset[str]) -> ast.expr:
        tests = [
            trees.build("x is not None", x=s.raw)
            for key, s in self.symbols.items()
            if key in symbols
        ]
        return tests[0] if len(tests) == 1 else ast.BoolOp(ast.Or(), tests)

    def statement(self, node: Any, edges: Sequence[ast.expr | None], known: frozenset[str]) -> Any:
        match node:
            case ast.If(test, body, orelse):
                if_true = known | self.proven(test, ast.IsNot)
                if_false = known | self.proven(test, ast.Is)
                return ast.If(
                    self.inner(test, self.everything, known),
                    [self.statement(statement, edges, if_true) for statement in body],
                    [self.statement(statement, edges, if_false) for statement in orelse],
                )
            case ast.Return(value) if value is not None and len(edges) == 1:
                return ast.Return(self.result(value, edges[0], known))
            case ast.Return(ast.Tuple(values) as value) if len(values) == len(edges):
                pairs = zip(values, edges, strict=True)
                items = [self.result(item, edge, known) for item, edge in pairs]
                return ast.Return(typed(ast.Tuple(items, ast.Load()), kind_of(value)))

        def change(child: ast.AST) -> ast.AST:
            if isinstance(child, ast.stmt):
                return self.statement(child, edges, known)
            return self.inner(child, self.everything, known)

        return trees.rebuilt(node, change)

    def proven(self, test: ast.expr, comparison: type) -> frozenset[str]:
        match test:
            case ast.Compare(left, [operator], [ast.Constant(None)]) if isinstance(
                operator, comparison
            ):
                return frozenset(filter(None, [self.symbol(left)]))
        return frozenset()

    def result(self, node: ast.expr, edge: ast.expr | None, known: frozenset[str]) -> ast.expr:
        terms = list(_terms(node)) if kind_of(node).is_tensor else []
        reads = [self.read_by(term) for term in terms]
        droppable = [bool(r) and r < self.everything and known.isdisjoint(r) for r in reads]
        if not any(droppable):
            return self.inner(node, self.everything, known)
        parts = []
        for term, read, may_drop in zip(terms, reads, droppable, strict=True):
            part = self.inner(term, read, known | read if len(read) == 1 else known)
            parts.append(
                ast.IfExp(self.present(read), part, ast.Constant(None)) if may_drop else part
            )
        return typed(trees.call("rt.sum_terms", edge or ast.Constant(None), *parts), kinds.TENSOR)

    def inner(self, node: Any, guarded: frozenset[str], known: frozenset[str]) -> Any:
        """Here at least one of `guarded` is present, and all of `known` are."""
        if symbol := self.symbol(node):
            is_target = not isinstance(node.ctx, ast.Load)
            return node if symbol in known or is_target else self.symbols[symbol].filled
        if isinstance(node, ast.Name):
            return self.whole.get(node.id, node) if isinstance(node.ctx, ast.Load) else node
        if isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.Is | ast.IsNot):
            return node
        if _is_product(node) and self.vanishes(node):
            read = self.read_by(node)
            if read < guarded and known.isdisjoint(read):
                term = trees.rebuilt(node, lambda child: self.inner(child, read, known))
                return typed(
                    trees.call("rt.unless_missing", term, self.present(read)), kinds.TENSOR
                )
        return trees.rebuilt(node, lambda child: self.inner(child, guarded, known))


def of_grads(entry: Entry, given: Iterable[str]) -> Zeros:
    """The rewriter for an entry with several gradients coming in."""
    count = 0 if entry.schema.returns_list else len(entry.differentiable_outputs)
    symbols = {
        f"grads[{at}]": Symbol(
            trees.build(f"grads[{at}]"), typed(trees.build(f"grads.filled({at})"), kinds.TENSOR)
        )
        for at in range(count)
    }
    whole = typed(trees.build("grads.all_filled()"), kinds.list_of(kinds.TENSOR))
    return Zeros(symbols, {"grads": whole}, given)


def _is_product(node: ast.AST) -> bool:
    """Whether a zero in this node may meet another value, which may be infinite."""
    if isinstance(getattr(node, "op", None), ast.Mult | ast.Div | ast.MatMult):
        return True
    for entry in entries_of(node):
        operands = [a for a in entry.schema.arguments if a.is_tensor or a.base == "Scalar"]
        is_scaled = "linear" in entry.kind and len(entry.schema.tensors) == 1
        if entry.schema.returns_one and len(operands) > 1 and (entry.factors or is_scaled):
            return True
    return False


def _terms(node: ast.expr, negated: bool = False) -> Iterator[ast.expr]:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
        yield from _terms(node.left, negated)
        yield from _terms(node.right, negated ^ isinstance(node.op, ast.Sub))
    else:
        yield typed(ast.UnaryOp(ast.USub(), node), kind_of(node)) if negated else node
