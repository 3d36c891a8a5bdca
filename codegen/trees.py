"""Building and rewriting syntax trees. Nothing here changes a tree that it is given."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Container, Iterable, Mapping
from typing import Any, TypeVar

Tree = TypeVar("Tree", bound=ast.AST)
Block = tuple[ast.stmt, ...]
COMPREHENSIONS = (ast.ListComp, ast.GeneratorExp, ast.SetComp, ast.DictComp)
_MUTATORS = ("append", "extend", "insert", "pop", "remove", "reverse", "sort")
# These hold text, an operator or a context, and never a child.
_BARE_FIELDS = ("arg", "attr", "ctx", "id", "op", "ops", "type_comment")
# For each type of node, the fields that may hold children.
_BRANCHES: dict[type, tuple[str, ...]] = {
    kind: tuple(field for field in kind._fields if field not in _BARE_FIELDS)
    for kind in vars(ast).values()
    if isinstance(kind, type) and issubclass(kind, ast.AST)
} | {ast.Constant: ()}


def rebuilt(node: Tree, change: Callable[[Any], Any]) -> Tree:
    """A copy of `node` with `change` applied to each child. Annotations on the node are kept."""
    copy = node.__class__.__new__(node.__class__)
    copy.__dict__ = fields = node.__dict__.copy()
    for field in _BRANCHES[type(node)]:
        value = fields.get(field)
        if type(value) in _BRANCHES:
            fields[field] = change(value)
        elif type(value) is list:
            fields[field] = [change(v) if type(v) in _BRANCHES else v for v in value]
    return copy


def copied(node: Tree) -> Tree:
    return rebuilt(node, lambda child: child)


def children(node: ast.AST) -> list[Any]:
    found: list[Any] = []
    _add_children([node], found)
    return found


def walk(trees: ast.AST | Iterable[ast.AST]) -> list[Any]:
    found = [trees] if isinstance(trees, ast.AST) else list(trees)
    _add_children(found, found)  # Each child is in its turn a parent.
    return found


def _add_children(parents: list[Any], found: list[Any]) -> None:
    """The generator's innermost loop."""
    for node in parents:
        for field in _BRANCHES[type(node)]:
            value = getattr(node, field, None)
            if type(value) in _BRANCHES:
                found.append(value)
            elif type(value) is list:
                for item in value:
                    if type(item) in _BRANCHES:
                        found.append(item)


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


def has_return(trees: ast.AST | Iterable[ast.AST]) -> bool:
    return any(isinstance(node, ast.Return) for node in walk(trees))


def is_mutation(node: ast.AST) -> bool:
    """Whether this calls a method that changes a list. `x.sort()` on a tensor is an operator's."""
    match node:
        case ast.Call(ast.Attribute(ast.Name(owner), method)):
            return method in _MUTATORS and owner not in ("ops", "arrays", "np")
    return False


def mutated_in(trees: Iterable[ast.AST]) -> list[str]:
    """The variables whose items are changed."""
    found = []
    for node in walk(trees):
        if is_mutation(node):
            found.append(node.func.value.id)
        elif isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store):
            found += names_in(node.value)
    return list(dict.fromkeys(found))


def flows(trees: Iterable[ast.AST]) -> list[tuple[list[str], ast.expr, bool]]:
    """Each way a value reaches variables: their names, the value, and whether it is all of one."""
    found = []
    for node in walk(trees):
        if isinstance(node, ast.Assign):
            for whole in node.targets:
                for target, value in _paired(whole, node.value):
                    found.append((names_in(target), value, isinstance(target, ast.Name)))
        elif isinstance(node, ast.For | ast.comprehension):
            found.append((names_in(node.target), node.iter, False))
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            found.append((names_in(node.value.func), node.value, False))  # As in `xs.append(x)`.
    return found


def _paired(target: ast.expr, value: ast.expr) -> Iterable[tuple[ast.expr, ast.expr]]:
    if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
        is_starred = any(isinstance(item, ast.Starred) for item in (*target.elts, *value.elts))
        if len(target.elts) == len(value.elts) and not is_starred:
            return zip(target.elts, value.elts, strict=True)
    return [(target, value)]


def read_before_assigned(body: Iterable[ast.stmt]) -> list[ast.Name]:
    """The uses of names that may find the value which the block was given."""
    found, assigned = [], set[str]()
    for statement in body:
        names = [node for node in walk(statement) if isinstance(node, ast.Name)]
        is_assignment = isinstance(statement, ast.Assign)
        stored = [node for node in names if is_assignment and not isinstance(node.ctx, ast.Load)]
        found += [node for node in names if node.id not in assigned and node not in stored]
        if isinstance(statement, ast.Assign):
            assigned.update(assigned_in(statement.targets))
    return found


def without_dead_assignments(body: Block) -> Block:
    """A variable that nothing reads need not be computed, unless that changes a list."""
    read = {n.id for n in walk(body) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load)}
    if read.issuperset(assigned_in(body)):
        return body

    def kept(statements: Iterable[Any]) -> list[Any]:
        result = []
        for node in statements:
            if isinstance(node, ast.If | ast.For):
                node = copied(node)
                node.body, node.orelse = kept(node.body) or [ast.Pass()], kept(node.orelse)
                if isinstance(node.body[0], ast.Pass) and not node.orelse:
                    continue
            elif isinstance(node, ast.Assign) and read.isdisjoint(names_in(node.targets)):
                if not any(map(is_mutation, walk(node))):
                    continue
                node = ast.Expr(node.value)
            result.append(node)
        return result

    shorter = tuple(kept(body))
    return shorter if len(walk(shorter)) == len(walk(body)) else without_dead_assignments(shorter)


def folded(node: Any) -> Any:
    """Without the branches that constant arguments rule out."""
    node = rebuilt(node, folded)
    if isinstance(node, ast.IfExp) and (truth := _truth(node.test)) is not None:
        return node.body if truth else node.orelse
    return node


def _truth(test: ast.expr) -> bool | None:
    plain = (ast.Constant, ast.Compare, ast.UnaryOp, ast.BoolOp, ast.Tuple)
    if not all(isinstance(node, plain) for node in walk(test)):
        return None
    match test:
        case ast.Compare(left, [ast.Is() | ast.IsNot() as operator], [ast.Constant(None)]):
            return (isinstance(left, ast.Constant) and left.value is None) == isinstance(
                operator, ast.Is
            )
    if any(isinstance(node, ast.Is | ast.IsNot) for node in ast.walk(test)):
        return None
    try:
        return bool(eval(ast.unparse(test), {}))
    except TypeError:
        return None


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
    return [line for statement in block for line in _text(statement).split("\n")]


def _text(statement: ast.stmt) -> str:
    text = ast.unparse(statement)
    return ast.unparse(_with_bare_generators(statement)) if " for " in text else text


def _with_bare_generators(node: Any) -> Any:
    """`ast.unparse` writes `sum((x for x in xs))`, so such an argument is handed to it as text."""
    if isinstance(node, ast.JoinedStr):  # Its quoting depends on what is inside.
        return node
    node = rebuilt(node, _with_bare_generators)
    match node:
        case ast.Call(_, [ast.GeneratorExp() as generator], []):
            node.args = [name(ast.unparse(generator)[1:-1])]
    return node
