"""Takes `break`, `continue` and early `return` out of a function, so that every block runs to its end.

A jump clears flags instead, and whatever it would have skipped stands under an `if` of one of them.
"""

from __future__ import annotations

import ast
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from gradsmith._compiler.control.merging import RUNNING
from gradsmith.frontend.rewriting import hook

_RESULT = "value."  # The dot keeps these names from being the user's.
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)


class Flags(NamedTuple):
    """Those of one loop, or of the function."""

    going: str  # Whether it may take another step,
    running: str  # and whether this step goes on.


def own_nodes(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """These nodes and all below them that belong to the same function."""
    stack = list(nodes)
    while stack:
        yield (node := stack.pop())
        if isinstance(node, ast.comprehension):
            stack += [node.iter, *node.ifs]
        elif not isinstance(node, _SCOPES):
            stack += ast.iter_child_nodes(node)


def exits(nodes: Iterable[ast.AST]) -> set[type]:
    """The kinds of jump that lead out of these statements."""
    found: set[type] = set()
    for node in nodes:
        if isinstance(node, ast.Return | ast.Break | ast.Continue):
            found.add(type(node))
        elif isinstance(node, ast.For | ast.While):
            found |= exits(node.body) & {ast.Return} | exits(node.orelse)
        elif not isinstance(node, (ast.expr, *_SCOPES)):
            found |= exits(ast.iter_child_nodes(node))
    return found


def _may_end(block: Sequence[ast.stmt]) -> bool:
    """Whether control can reach the end of a block."""
    match block[-1] if block else None:
        case ast.Return() | ast.Raise() | ast.Break() | ast.Continue():
            return False
        case ast.If(_, body, orelse):
            return _may_end(body) or _may_end(orelse)
        case ast.While(ast.Constant(value), body) if value:
            return ast.Break in exits(body)
    return True


def without_jumps(body: list[ast.stmt]) -> tuple[list[ast.stmt], dict[ast.For, str]]:
    """The new body, and the flag that each `for` with a jump must ask before its next step."""
    if any(isinstance(node, ast.Try | ast.TryStar) and exits([node]) for node in own_nodes(body)):
        return body, {}  # A handler could take a jump back.
    remover, last = _Remover(), body[-1]
    if not any(exits([node]) for node in body if not isinstance(node, ast.Return)):
        return remover.block(body, []), remover.going
    ending = [ast.copy_location(ast.Return(), last)] if _may_end(body) else []
    return [
        _assignment([_RESULT], hook("nothing", at=body[0]), body[0]),
        _assignment([RUNNING], ast.Constant(True), body[0]),
        *remover.block([*body, *ending], [Flags(RUNNING, RUNNING)]),
        ast.copy_location(ast.Return(ast.Name(_RESULT, ast.Load())), last),
    ], remover.going


def _assignment(names: Iterable[str], value: ast.expr, at: ast.AST) -> ast.stmt:
    targets: list[ast.expr] = [ast.Name(name, ast.Store()) for name in dict.fromkeys(names)]
    return ast.copy_location(ast.Assign(targets, value), at)


def _guarded(flag: str, block: list[ast.stmt]) -> list[ast.stmt]:
    test = ast.Name(flag, ast.Load())
    return [ast.copy_location(ast.If(test, block, []), block[0])] if block else []


class _Remover:
    """`around` has the flags of the function, and then of each loop that a statement is in."""

    def __init__(self) -> None:
        self.going: dict[ast.For, str] = {}
        self.numbers = itertools.count(1)

    def block(self, block: list[ast.stmt], around: list[Flags]) -> list[ast.stmt]:
        made: list[ast.stmt] = []
        for at, node in enumerate(block):
            if not (around and exits([node])):
                made += self.statement(node, around)
                continue
            rest = block[at + 1 :] if _may_end([node]) else []
            if isinstance(node, ast.If) and _may_end(node.body) != _may_end(node.orelse):
                (node.body if _may_end(node.body) else node.orelse).extend(rest)
                rest = []
            made += self.statement(node, around)
            return made + _guarded(around[-1].running, self.block(rest, around))
        return made

    def statement(self, node: ast.stmt, around: list[Flags]) -> list[ast.stmt]:
        match node:
            case ast.Return(value) if around:
                result = _assignment([_RESULT], value or ast.Constant(None), node)
                return [result, _assignment(itertools.chain(*around), ast.Constant(False), node)]
            case ast.Break():
                return [_assignment(around[-1], ast.Constant(False), node)]
            case ast.Continue():
                return [_assignment([around[-1].running], ast.Constant(False), node)]
            case ast.For() | ast.While():
                return self.loop(node, around)
        if not isinstance(node, _SCOPES):
            for part in (node, *getattr(node, "cases", ()), *getattr(node, "handlers", ())):
                for name in ("body", "orelse", "finalbody"):
                    if block := getattr(part, name, None):
                        setattr(part, name, self.block(block, around))
        return [node]

    def loop(self, node: ast.For | ast.While, around: list[Flags]) -> list[ast.stmt]:
        jumps, number = exits(node.body), next(self.numbers)
        going = f"going.{number}"
        flags = Flags(going, f"running.{number}" if ast.Continue in jumps else going)
        orelse, node.orelse = self.block(node.orelse, around), []
        node.body = self.block(node.body, [*around, flags])
        if ast.Continue in jumps:
            node.body.insert(0, _assignment([flags.running], ast.Constant(True), node))
        if jumps <= {ast.Continue}:
            return [node, *orelse]
        if isinstance(node, ast.For):
            self.going[node] = going
        else:
            both = ast.BoolOp(ast.And(), [ast.Name(going, ast.Load()), node.test])
            node.test = ast.copy_location(both, node.test)
        return [_assignment([going], ast.Constant(True), node), node, *_guarded(going, orelse)]
