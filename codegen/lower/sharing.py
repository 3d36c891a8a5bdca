"""Computes each repeated subexpression once, within a formula and across an entry's formulas."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from codegen import trees
from codegen.check.kinds import kind_of, variable
from codegen.check.marks import entries_of
from codegen.trees import Block


@dataclass(frozen=True)
class Step:
    """Statements to run if any of the formulas numbered in `users` is wanted."""

    users: frozenset[int]
    body: Block


def shared(bodies: Sequence[Block], new_name: Callable[[], str]) -> tuple[list[Step], list[Block]]:
    """What to compute first, and the bodies that use it."""
    steps = [Step(frozenset({at}), body) for at, body in enumerate(bodies)]
    local = set(trees.assigned_in([statement for body in bodies for statement in body]))
    while True:
        uses: dict[str, list[tuple[ast.expr, Step]]] = defaultdict(list)
        for step in steps:
            for node in _certain_in_block(step.body):
                if local.isdisjoint(trees.names_in(node)):
                    uses[ast.unparse(node)].append((node, step))
        text = max((text for text, found in uses.items() if len(found) > 1), key=len, default=None)
        if text is None:
            break
        value, name = uses[text][0][0], new_name()
        using = [step for _, step in uses[text]]
        users = frozenset().union(*(step.users for step in using))
        steps = [Step(s.users, _replaced(s.body, text, name)) if s in using else s for s in steps]
        steps.insert(0, Step(users, (trees.assign(name, value),)))
    first = len(steps) - len(bodies)
    return steps[:first], [_within(step.body, new_name) for step in steps[first:]]


def _within(body: Sequence[ast.stmt], new_name: Callable[[], str]) -> Block:
    """The same inside each statement, where local variables cannot change between the uses."""
    result: list[ast.stmt] = []
    for statement in body:
        if isinstance(statement, ast.If | ast.For):
            statement = trees.copied(statement)
            statement.body = list(_within(statement.body, new_name))
            statement.orelse = list(_within(statement.orelse, new_name))
        group: Block = (statement,)
        while isinstance(statement, ast.Assign | ast.Return):
            nodes = [(ast.unparse(node), node) for node in _certain_in_block(group)]
            texts = [text for text, _ in nodes]
            text = max((text for text in texts if texts.count(text) > 1), key=len, default=None)
            if text is None:
                break
            name = new_name()
            group = (trees.assign(name, dict(nodes)[text]), *_replaced(group, text, name))
        result += group
    return tuple(result)


def _certain_in_block(body: Block) -> Iterator[ast.expr]:
    for statement in body:
        if isinstance(statement, ast.Assign | ast.Return) and statement.value is not None:
            if not any(map(trees.is_mutation, trees.walk(statement))):
                yield from _certain(statement.value)
        elif trees.has_return(statement):
            return


def _certain(node: ast.AST) -> Iterator[ast.expr]:
    """The tensor computations in an expression that run whenever it does."""
    if isinstance(node, (ast.IfExp, ast.BoolOp, *trees.COMPREHENSIONS)):
        return
    if isinstance(node, ast.Call | ast.BinOp | ast.UnaryOp | ast.Compare) and _may_share(node):
        yield node
    for child in trees.children(node):
        yield from _certain(child)


def _may_share(node: ast.expr) -> bool:
    """A list may be changed, and a `zip` used up, so each one that a formula makes is its own."""
    if isinstance(node, ast.Call) and getattr(node.func, "attr", "") in ("conj", "detach"):
        return False  # They cost nothing.
    if any(entry.schema.is_random for part in trees.walk(node) for entry in entries_of(part)):
        return False  # Each call draws numbers of its own.
    return kind_of(node).is_tensor or bool(entries_of(node))


def _replaced(body: Block, text: str, name: str) -> Block:
    def replace(node: Any) -> Any:
        if isinstance(node, ast.expr) and kind_of(node).holds_tensor and ast.unparse(node) == text:
            return variable(name, kind_of(node))
        return node if isinstance(node, trees.COMPREHENSIONS) else trees.rebuilt(node, replace)

    return tuple(map(replace, body))
