"""The compiler knows operators by name only in patterns, and shows the result of every pass."""

import ast
import pathlib

import numpy as np
import pytest

from gradsmith import _compiler
from gradsmith._compiler import ir
from gradsmith._compiler.passes import expansion
from runtime.dispatch import general
from runtime.operators.registry import ops

ROOT = pathlib.Path(_compiler.__file__).parent
MODULES = {
    path.relative_to(ROOT): ast.parse(path.read_text(encoding="utf-8"))
    for path in sorted(ROOT.rglob("*.py"))
}
# These two turn an operator into a name and back, for the patterns.
MECHANISM = {pathlib.Path("ir/patterns.py"), pathlib.Path("ir/primitives.py")}


def last_word(node):
    return getattr(node, "attr", None) or getattr(node, "id", None)


def names_an_operator(node, aliases):
    match node:
        case ast.Attribute(owner, "name"):
            return last_word(owner) == "operator"
        case ast.Attribute(_, "schema" | "built_in"):
            return True
        case ast.Attribute(ast.Name("ops")):
            return True
        case ast.Call(function) if last_word(function) == "built_in":
            return True
        case ast.Call(ast.Attribute(text)) | ast.Subscript(text):  # Such as `name.strip("_")`.
            return last_word(text) != "ops" and names_an_operator(text, aliases)
    return isinstance(node, ast.Name) and node.id in aliases


def deciding_parts(node):
    """The expressions by whose value this one chooses."""
    match node:
        case ast.Compare(left, _, others):
            return [left, *others]
        case ast.Match(subject) | ast.Subscript(_, subject):
            return [subject]
        case ast.Call(ast.Attribute(text, "startswith" | "endswith")):
            return [text]
        case ast.Call(ast.Attribute(_, "get"), [key, *_]):
            return [key]
    return []


def aliases_in(function):
    """The variables that are given an operator's name."""
    pairs = []
    for node in ast.walk(function):
        match node:
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
                pairs += zip(targets, values, strict=False)
            case ast.Assign([target], value) | ast.NamedExpr(target, value):
                pairs.append((target, value))
    return {last_word(target) for target, value in pairs if names_an_operator(value, ())}


def lines_that_decide_by_name(tree):
    scopes = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]
    return {
        part.lineno
        for scope, aliases in [(tree, ()), *((scope, aliases_in(scope)) for scope in scopes)]
        for node in ast.walk(scope)
        for part in deciding_parts(node)
        if names_an_operator(part, aliases)
    }


@pytest.mark.parametrize(
    ("text", "decides"),
    [
        ("call.operator.name == 'add'", True),
        ("operator.built_in in FRESH", True),
        ("COSTS[operator.schema]", True),
        ("COSTS.get(node.operator.name.strip('_'), 1)", True),
        ("operator.name.startswith('_')", True),
        ("call.operator is primitives.built_in('sum')", True),
        ("operator.function is ops.sum", True),
        ("def f(call):\n name, x = call.operator.name, 1\n match name:\n  case 'add': pass", True),
        ("f'{operator.name} has no source'", False),
        ("ir.call('add.Tensor', x, y, 1)", False),
        ("ops.sum(x) == 0", False),
        ("'view' in operator.kind", False),
    ],
)
def test_the_search_for_names_finds_them(text, decides):
    assert bool(lines_that_decide_by_name(ast.parse(text))) == decides


def test_nothing_is_decided_by_comparing_the_name_of_an_operator():
    found = [
        f"{path}:{line}"
        for path, tree in MODULES.items()
        if path not in MECHANISM
        for line in lines_that_decide_by_name(tree)
    ]
    assert not found


def test_only_rules_and_back_ends_have_patterns():
    found = [
        f"{path}:{node.lineno}"
        for path, tree in MODULES.items()
        if path not in MECHANISM and not {"rules", "backends"} & {*path.with_suffix("").parts}
        for node in ast.walk(tree)
        if last_word(node) in ("Pattern", "Rules")
        and last_word(getattr(node, "value", node)) != "re"
    ]
    assert not found


def test_every_pass_is_a_stage():
    """So the verifier, which watches the stages in every test, sees what each of them makes."""

    def is_code(annotation):
        return last_word(annotation) in ("Graph", "Program")

    found = [
        f"{path}:{node.name}"
        for path, tree in MODULES.items()
        if path.parts[0] != "ir"
        for node in tree.body
        if isinstance(node, ast.FunctionDef) and not node.name.startswith("_")
        if is_code(node.returns) and any(is_code(arg.annotation) for arg in node.args.args)
        if "stage" not in map(last_word, node.decorator_list)
    ]
    assert not found


def test_a_call_is_expanded_without_running_a_kernel(monkeypatch):
    def refuse(operator, values):
        raise AssertionError(f"{operator.name} was run")

    monkeypatch.setattr(general, "evaluate", refuse)
    call = ir.call("silu", ir.Value((10**6, 10**6), np.dtype(np.float32)))
    body = expansion.traced(lambda x: x / (1 + ops.exp(-x)), call)
    assert [node.operator.name for node in body.nodes] == ["neg", "exp", "add", "div"]
