"""An entry's `forward` as an expression with holes, once the options of a call have picked a branch."""

from __future__ import annotations

import ast
import copy
import functools
import re
from typing import Any, NamedTuple

import numpy as np

from gradsmith._compiler import ir
from runtime.operators.operator import Operator

_PLAIN = (bool, int, float, complex, str, type(None), np.dtype)
_UFUNCS: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.Lt: "less",
    ast.LtE: "less_equal",
    ast.Gt: "greater",
    ast.GtE: "greater_equal",
    ast.Eq: "equal",
    ast.NotEq: "not_equal",
}


class Template(NamedTuple):
    """In `code`, `{3}` is the fourth argument, and `{3:tight}` the same where it must bind tightly."""

    code: str
    is_tight: bool
    used: tuple[int, ...]  # The position of the argument in each hole.
    ufunc: str | None = None  # If the whole is one call of a NumPy ufunc, its name,
    inputs: tuple[Any, ...] = ()  # and its inputs: a position, or a number inside a tuple.

    def given(self, node: ir.Call) -> list[Any]:
        """What the ufunc is called on."""
        return [item[0] if type(item) is tuple else node.arguments[item] for item in self.inputs]


def template_of(node: ir.Call) -> Template | None:
    """None if the `forward` has no text, or is more than one expression."""
    operator = node.operator
    deciding = [(at, node.arguments[at]) for at in _deciding(operator)]
    # The type is part of the key, since 1, 1.0 and True are equal.
    options: list[Any] = [(at, type(v), v) for at, v in deciding if isinstance(v, _PLAIN)]
    return _template(operator, tuple(options))


@functools.lru_cache(maxsize=1024)
def _body(operator: Operator) -> list[ast.stmt]:
    return [] if operator.source is None else ast.parse(operator.source[1]).body


@functools.lru_cache(maxsize=1024)
def _deciding(operator: Operator) -> tuple[int, ...]:
    """The arguments that are read by a condition."""
    nodes = [node for statement in _body(operator) for node in ast.walk(statement)]
    tests = [node.test for node in nodes if isinstance(node, ast.If | ast.IfExp)]
    names = {name for test in tests for name in _names(test)}
    return tuple(at for at, name in enumerate(_parameters(operator)) if name in names)


def _parameters(operator: Operator) -> tuple[str, ...]:
    return () if operator.source is None else operator.source[0]


def _names(tree: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}


class _Decider(ast.NodeTransformer):
    def __init__(self, known: dict[str, Any]) -> None:
        self.known = known

    def _branch(self, node: ast.If | ast.IfExp) -> ast.AST | list[ast.stmt]:
        self.generic_visit(node)
        if not _names(node.test) <= self.known.keys():
            return node
        test = compile(ast.Expression(node.test), "<condition>", "eval")
        return node.body if eval(test, {}, self.known) else node.orelse

    visit_If = visit_IfExp = _branch


@functools.lru_cache(maxsize=4096)
def _template(operator: Operator, options: tuple[Any, ...]) -> Template | None:
    parameters = _parameters(operator)
    decider = _Decider({parameters[at]: value for at, _, value in options})
    body = decider.visit(ast.Module(copy.deepcopy(_body(operator)), [])).body
    if not body or not isinstance(body[0], ast.Return | ast.Expr) or body[0].value is None:
        return None
    tree = body[0].value
    binding = ast.comprehension | ast.Lambda | ast.NamedExpr | ast.JoinedStr
    if any(isinstance(node, binding) for node in ast.walk(tree)):
        return None
    if isinstance(body[0], ast.Expr) and len(body) > 1:
        return None
    ufunc, inputs = _as_ufunc(tree, parameters)
    loose = {id(a) for node in ast.walk(tree) if isinstance(node, ast.Call) for a in node.args}
    used = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and node.id in parameters:
            used.append(parameters.index(node.id))
            node.id = f"\0{used[-1]}{'' if id(node) in loose else ':tight'}\0"
    code = ast.unparse(tree).replace("{", "{{").replace("}", "}}")
    is_tight = isinstance(tree, ast.Call | ast.Attribute | ast.Subscript | ast.Tuple)
    return Template(re.sub("\0(.*?)\0", r"{\1}", code), is_tight, tuple(used), ufunc, inputs)


def _as_ufunc(tree: ast.expr, parameters: tuple[str, ...]) -> tuple[str | None, tuple[Any, ...]]:
    match tree:
        case ast.Call(ast.Attribute(ast.Name("np"), name), arguments, []):
            pass
        case ast.BinOp(left, sign, right) | ast.Compare(left, [sign], [right]):
            name, arguments = _UFUNCS.get(type(sign), ""), [left, right]
        case ast.UnaryOp(ast.USub(), operand):
            name, arguments = "negative", [operand]
        case _:
            return None, ()
    ufunc = getattr(np, name, None)
    if not isinstance(ufunc, np.ufunc) or ufunc.signature or ufunc.nout != 1:
        return None, ()
    inputs: list[Any] = []
    for argument in arguments:
        if isinstance(argument, ast.Name) and argument.id in parameters:
            inputs.append(parameters.index(argument.id))
        elif isinstance(argument, ast.Constant):
            inputs.append((argument.value,))
        else:
            return None, ()
    return (ufunc.__name__, tuple(inputs)) if len(inputs) == ufunc.nin else (None, ())
