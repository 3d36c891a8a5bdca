"""Resolves the statements of a formula, and sets up what each sort of formula can see."""

from __future__ import annotations

import ast
from typing import Any

from codegen import kinds, trees
from codegen.calls import Calls
from codegen.catalog import Catalog
from codegen.diagnostics import Mistake, Report, counted
from codegen.expressions import constant_index, is_marked
from codegen.forwards import check_compiles
from codegen.kinds import TENSOR, UNKNOWN, Kind, kind_of, typed
from codegen.model import Derivative, Entry
from codegen.syntax import Formula, always_returns
from codegen.trees import Block

_KEYWORDS = {
    ast.FunctionDef: "def",
    ast.ClassDef: "class",
    ast.Delete: "del",
    ast.ImportFrom: "import",
    ast.AnnAssign: "name: type",
}


class _Statements(Calls):
    may_raise = False

    def resolve(self) -> Block:
        mistakes = len(self.report.diagnostics)
        body = self.block(self.formula.body)
        is_starred = any(isinstance(node, ast.Starred) for node in trees.walk(self.formula.body))
        if is_starred and len(self.report.diagnostics) == mistakes:
            check_compiles(self.formula)
        if not always_returns(self.formula.body) and len(self.report.diagnostics) == mistakes:
            raise self.mistake(
                self.formula.body[-1], "this block can end without a value", "end it with `return`"
            )
        return tuple(body)

    def block(self, statements: Any) -> list[ast.stmt]:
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
                resolved = self.expression(value)
                return ast.Assign(
                    [self.bind(t, kind_of(resolved)) for t in targets], resolved, lineno=0
                )
            case ast.AugAssign(target, operator, value):
                # `x += y` must not write into a saved array or an incoming gradient.
                read = trees.rebuilt(target, lambda child: child)
                read.ctx = ast.Load()
                combined = ast.copy_location(ast.BinOp(read, operator, value), node)
                return self.statement(ast.Assign([target], combined))
            case ast.If(test, body, orelse):
                return self.branch(test, body, orelse)
            case ast.For(target, source, body, []):
                return self.loop(target, source, body)
            case ast.Expr(ast.Call(function)) if self.may_raise or getattr(
                function, "attr", ""
            ) in ("append", "extend", "insert", "reverse"):
                return ast.Expr(self.expression(node.value))
            case ast.Raise(error, None) if self.may_raise and error is not None:
                return ast.Raise(self.expression(error), None)
            case ast.Expr():
                raise self.mistake(
                    node, "this value is not used", "assign it to a name, or `return` it"
                )
        keyword = _KEYWORDS.get(type(node), type(node).__name__.lower())
        keyword = {"for": "for ... else", "return": "bare return"}.get(keyword, keyword)
        span = self.formula.span(node)
        hint = "formulas have assignments, `if`, `for`, `return` and comprehensions"
        raise Mistake(span, f"the formula language has no `{keyword}`", hint)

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
        if any(
            isinstance(n, ast.For) and any(isinstance(m, ast.Return) for m in trees.walk(n))
            for n in trees.walk(body)
        ):
            raise self.mistake(
                target,
                "a formula cannot return from nested loops",
                "assign the value, and return after them",
            )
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
        self.scope = {name: kinds.join(*(s[name] for s in scopes if name in s)) for name in names}


def _resolver(
    formula: Formula, entry: Entry, catalog: Catalog, report: Report, outputs: bool
) -> _Statements:
    resolver = _Statements(formula, catalog, report)
    if outputs:
        kind = kinds.list_of(TENSOR) if entry.schema.returns_list else TENSOR
        resolver.scope = dict.fromkeys(entry.schema.outputs, kind)
        if "result" not in resolver.scope:
            names = " or ".join(f"`{name}`" for name in entry.schema.outputs)
            resolver.absent["result"] = "there is no `result` in this entry", f"write {names}"
    resolver.scope |= {
        argument.name: kinds.of_argument(argument) for argument in entry.schema.arguments
    }
    return resolver


def resolve_composite(formula: Formula, entry: Entry, catalog: Catalog, report: Report) -> Block:
    resolver = _resolver(formula, entry, catalog, report, outputs=False)
    resolver.may_raise = True
    body = resolver.resolve()
    for node in trees.walk(body):
        if is_marked(node, "opaque"):
            name = ast.unparse(node.func)
            at = next(
                n
                for n in trees.walk(formula.body)
                if isinstance(n, ast.Call) and ast.unparse(n.func) == name
            )
            message = (
                f"`{name}` is not an operator, so a composite cannot be differentiated through it"
            )
            raise resolver.mistake(
                at.func, message, "give it an entry with a `forward` and a derivative"
            )
    return body


def resolve_tangent(entry: Entry, catalog: Catalog, report: Report) -> Block:
    assert entry.tangent is not None
    resolver = _resolver(entry.tangent, entry, catalog, report, outputs=True)
    for argument in entry.inputs:
        if f"{argument.name}_t" in resolver.scope:
            message = f"the tangent `{argument.name}_t` clashes with an argument of that name"
            raise Mistake(entry.tangent.text.whole, message, "rename the argument")
        resolver.scope[f"{argument.name}_t"] = kinds.of_argument(argument)
    tangents = " or ".join(f"`{argument.name}_t`" for argument in entry.inputs)
    for name in ("grad", "grads"):
        resolver.absent[name] = (
            f"there is no `{name}` in a forward-mode formula",
            f"write {tangents}",
        )
    body = resolver.resolve()
    _check_count(resolver, body, len(entry.differentiable_outputs), "differentiable output")
    return body


def resolve_gradient(
    derivative: Derivative, entry: Entry, catalog: Catalog, report: Report
) -> Block:
    resolver = _resolver(derivative.formula, entry, catalog, report, outputs=True)
    resolver.scope["grad_input_mask"] = Kind("tuple", (kinds.BOOL,) * len(derivative.inputs))
    count = len(entry.differentiable_outputs)
    if entry.has_several_grads:
        resolver.scope["grads"] = kinds.list_of(TENSOR)
        message = "`grad` cannot serve an operator with several differentiable outputs"
        resolver.absent["grad"] = message, "write `grads[0]`, `grads[1]` and so on"
    else:
        resolver.scope["grad"] = TENSOR
        message = "`grads` is for several differentiable outputs, and this operator has one"
        resolver.absent["grads"] = message, "write `grad`"
    mistakes = len(report.diagnostics)
    body = resolver.resolve()
    if entry.has_several_grads and not entry.schema.returns_list:
        for node in trees.walk(derivative.formula.body):
            position = grads_index(node)
            if position is not None and not -count <= position < count:
                message = f"`grads[{position}]` is out of bounds"
                hint = (
                    f"there are {count} differentiable outputs, so the last is `grads[{count - 1}]`"
                )
                report.add(derivative.formula.span(node), message, hint)
    if len(report.diagnostics) == mistakes:
        _check_count(resolver, body, len(derivative.inputs), "input")
        _check_uses_grad(derivative, entry, body, report)
    return body


def grads_index(node: ast.AST) -> int | None:
    match node:
        case ast.Subscript(ast.Name("grads"), index):
            return constant_index(index)
    return None


def _check_count(resolver: _Statements, body: Block, count: int, what: str) -> None:
    for node in trees.walk(body):
        if isinstance(node, ast.Return) and node.value is not None:
            kind = kind_of(node.value)
            given = len(kind.items) if kind.name == "tuple" else 1 if kind is TENSOR else count
            if given != count and not (count == 1 and given > 1 and _takes_list(resolver)):
                hint = f"return a tuple of {count}" if count > 1 else "return one tensor"
                raise resolver.mistake(
                    node, f"this gives {counted(given, 'value')}, for {counted(count, what)}", hint
                )


def _takes_list(resolver: _Statements) -> bool:
    return any(
        kind == kinds.list_of(TENSOR) for name, kind in resolver.scope.items() if name != "grads"
    )


def _check_uses_grad(derivative: Derivative, entry: Entry, body: Block, report: Report) -> None:
    """A gradient is linear in what comes in, so one that ignores it can only be zero."""
    names = set(trees.names_in(body))
    zeros = {getattr(node, "attr", "") for node in trees.walk(body)} & {
        "zeros",
        "zeros_like",
        "new_zeros",
    }
    returned = [kind_of(n.value) for n in trees.walk(body) if isinstance(n, ast.Return) and n.value]
    if not names & {"grad", "grads"} and not zeros and set(returned) != {kinds.NONE}:
        incoming = "grads[0]" if entry.has_several_grads else "grad"
        hint = f"multiply by `{incoming}`; for a zero gradient, write `zeros_like({derivative.inputs[0]})`"
        message = f"this formula does not use `{incoming}`"
        report.add(derivative.formula.text.whole, message, hint, is_runnable=True)


def check_grads_used(entry: Entry, report: Report) -> None:
    """A second output whose gradient no formula reads would be cut off silently."""
    formulas = [d.formula for d in entry.derivatives if d.refusal is None]
    if not entry.has_several_grads or entry.schema.returns_list or not formulas:
        return
    nodes = trees.walk([statement for formula in formulas for statement in formula.body])
    indices = [position for node in nodes if (position := grads_index(node)) is not None]
    mentions = sum(isinstance(node, ast.Name) and node.id in ("grad", "grads") for node in nodes)
    count = len(entry.differentiable_outputs)
    unread = [at for at in range(count) if at not in indices and at - count not in indices]
    if mentions == len(indices) > 0 and unread and all(-count <= at < count for at in indices):
        used = " and ".join(f"`grads[{at}]`" for at in sorted(set(indices)))
        message = f"only {used} is used, so the output `{entry.differentiable_outputs[unread[0]]}` would get no gradient"
        hint = f"add the term in `grads[{unread[0]}]`; or mark that output false in `output_differentiability`, and write `grad`"
        report.add(formulas[0].text.whole, message, hint, is_runnable=set(indices) != {0})


def composite_of(entry: Entry, catalog: Catalog) -> Block | None:
    """An entry's composite, resolved for the sake of a caller. None if it has a mistake."""
    home = catalog.home(entry)
    key = ("composite", entry)
    if key not in home.memo:
        home.memo[key] = None
        report = Report()
        with report:
            assert entry.composite is not None
            body = resolve_composite(entry.composite, entry, home, report)
            home.memo[key] = None if report.diagnostics else body
    return home.memo[key]


def variable(name: str, kind: Kind) -> ast.Name:
    return typed(trees.name(name), kind)
