"""Building and rewriting syntax trees. Nothing here changes a tree that it is given."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Container, Iterable, Mapping
from typing import Any, TypeVar

Tree = TypeVar("Tree", bound=ast.AST)
Block = tuple[ast.stmt, ...]
COMPREHENSIONS = (ast.ListComp, ast.GeneratorExp, ast.SetComp, ast.DictComp)
# The node types that can hold names, which leaves out operators and contexts.
_BRANCHES = frozenset(
    kind
    for kind in vars(ast).values()
    if isinstance(kind, type)
    and issubclass(kind, ast.AST)
    and not issubclass(kind, ast.expr_context | ast.operator | ast.unaryop | ast.cmpop | ast.boolop)
)


def rebuilt(node: Tree, change: Callable[[Any], Any]) -> Tree:
    """A copy of `node` with `change` applied to each child. Annotations on the node are kept."""
    copy = node.__class__.__new__(node.__class__)
    copy.__dict__ = fields = node.__dict__.copy()
    for field in node._fields:
        value = fields.get(field)
        if type(value) in _BRANCHES:
            fields[field] = change(value)
        elif type(value) is list:
            fields[field] = [change(v) if type(v) in _BRANCHES else v for v in value]
    return copy


def children(node: ast.AST) -> list[Any]:
    found = []
    for field in node._fields:
        value = getattr(node, field, None)
        if type(value) in _BRANCHES:
            found.append(value)
        elif type(value) is list:
            found += [item for item in value if type(item) in _BRANCHES]
    return found


def walk(trees: ast.AST | Iterable[ast.AST]) -> list[Any]:
    found = [trees] if isinstance(trees, ast.AST) else list(trees)
    for node in found:
        if type(node) is not ast.Name:
            found += children(node)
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


def flows(trees: Iterable[ast.AST]) -> list[tuple[list[str], ast.expr, bool]]:
    """Each way a value reaches variables: their names, the value, and whether it is all of one."""
    found = []
    for node in walk(trees):
        if isinstance(node, ast.Assign):
            found.append(
                (names_in(node.targets), node.value, isinstance(node.targets[0], ast.Name))
            )
        elif isinstance(node, ast.For | ast.comprehension):
            found.append((names_in(node.target), node.iter, False))
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            found.append((names_in(node.value.func), node.value, False))  # As in `xs.append(x)`.
    return found


def without_dead_assignments(body: Block) -> Block:
    """Formulas have no effects, so a variable that nothing reads need not be computed."""
    read = {n.id for n in walk(body) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load)}
    if read.issuperset(assigned_in(body)):
        return body

    def kept(statements: Iterable[Any]) -> list[Any]:
        result = []
        for node in statements:
            if isinstance(node, ast.If | ast.For):
                node = rebuilt(node, lambda child: child)
                node.body, node.orelse = kept(node.body) or [ast.Pass()], kept(node.orelse)
                if isinstance(node.body[0], ast.Pass) and not node.orelse:
                    continue
            elif isinstance(node, ast.Assign) and read.isdisjoint(names_in(node.targets)):
                continue
            result.append(node)
        return result

    shorter = tuple(kept(body))
    return shorter if len(walk(shorter)) == len(walk(body)) else without_dead_assignments(shorter)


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
