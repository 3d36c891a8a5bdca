"""Building and rewriting syntax trees. Nothing here changes a tree that it is given."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from typing import Any, TypeVar

Tree = TypeVar("Tree", bound=ast.AST)
Block = tuple[ast.stmt, ...]
COMPREHENSIONS = (ast.ListComp, ast.GeneratorExp, ast.SetComp, ast.DictComp)
_LEAVES = (ast.expr_context, ast.operator, ast.unaryop, ast.cmpop, ast.boolop)


def rebuilt(node: Tree, change: Callable[[Any], Any]) -> Tree:
    """A copy of `node` with `change` applied to each child. Annotations on the node are kept."""
    copy = node.__class__.__new__(node.__class__)
    fields = copy.__dict__
    fields.update(node.__dict__)
    for field in node._fields:
        value = fields.get(field)
        if type(value) is list:
            fields[field] = [change(v) if _is_child(v) else v for v in value]
        elif _is_child(value):
            fields[field] = change(value)
    return copy


def _is_child(value: Any) -> bool:
    return isinstance(value, ast.AST) and not isinstance(value, _LEAVES)


def children(node: ast.AST) -> Iterator[Any]:
    for field in node._fields:
        value = getattr(node, field, None)
        if type(value) is list:
            yield from filter(_is_child, value)
        elif _is_child(value):
            yield value


def walk(trees: ast.AST | Iterable[ast.AST]) -> list[Any]:
    found = [trees] if isinstance(trees, ast.AST) else list(trees)
    for node in found:
        found.extend(children(node))
    return found


def substituted(node: Any, names: Mapping[str, ast.expr]) -> Any:
    if isinstance(node, ast.Name):
        return names.get(node.id, node)
    return rebuilt(node, lambda child: substituted(child, names))


def renamed(node: Any, names: Mapping[str, str]) -> Any:
    copy = rebuilt(node, lambda child: renamed(child, names))
    if isinstance(copy, ast.Name):
        copy.id = names.get(copy.id, copy.id)
    elif isinstance(copy, ast.arg):
        copy.arg = names.get(copy.arg, copy.arg)
    return copy


def names_in(trees: ast.AST | Iterable[ast.AST]) -> list[str]:
    return [node.id for node in walk(trees) if isinstance(node, ast.Name)]


def assigned_in(trees: ast.AST | Iterable[ast.AST]) -> list[str]:
    nodes = walk(trees)
    return [n.id for n in nodes if isinstance(n, ast.Name) and not isinstance(n.ctx, ast.Load)]


def name(identifier: str) -> ast.Name:
    return ast.Name(identifier, ast.Load())


def assign(target: str, value: ast.expr) -> ast.Assign:
    return ast.Assign([ast.Name(target, ast.Store())], value, lineno=0)


@functools.cache
def _pattern(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body


def build(text: str, **holes: ast.expr) -> Any:
    """The expression `text`, with trees in place of some names."""
    return substituted(_pattern(text), holes)


def call(function: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(build(function), list(arguments), [])


def literal(value: Any) -> ast.expr:
    if isinstance(value, tuple):
        return ast.Tuple([literal(item) for item in value], ast.Load())
    if isinstance(value, float) and abs(value) == float("inf"):
        return build("math.inf" if value > 0 else "-math.inf")
    return build(repr(value))


def unused(wish: str, taken: Container[str]) -> str:
    while wish in taken:
        wish += "_"
    return wish


def lines(block: Iterable[ast.stmt]) -> list[str]:
    return [line for statement in block for line in ast.unparse(statement).split("\n")]
