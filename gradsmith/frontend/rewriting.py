"""Makes the copy of a function in which calls, operators and stores go through a dispatcher.

`f(x[i] * 2)` becomes `D.call(f, D.binary("mul", D.item(x, i), 2))()`. The dispatcher `D` is a
constant of the new code, so the copy has the variables, the file and the lines of the original.
"""

from __future__ import annotations

import ast
import functools
from collections.abc import Iterable
from types import CodeType
from typing import Any

from gradsmith.frontend import division
from gradsmith.frontend.origins import Origin, installed_module, library_of, origin_of
from gradsmith.frontend.source import Definition, Source, note_rewritten

_PLACEHOLDER = "\0the dispatcher"

_LEFT_ALONE: dict[type, str] = {
    ast.arg: "annotation",
    ast.AnnAssign: "annotation",
    ast.FunctionDef: "returns",
    ast.AsyncFunctionDef: "returns",
    ast.match_case: "pattern",
}
_OPERATORS: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.Pow: "pow",
    ast.MatMult: "matmul",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.BitXor: "xor",
    ast.LShift: "lshift",
    ast.RShift: "rshift",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
    ast.USub: "neg",
    ast.UAdd: "pos",
    ast.Invert: "invert",
}


def hook(name: str, *arguments: ast.expr | str, at: ast.AST) -> ast.Call:
    """A call of one of the dispatcher's methods, with the position of `at`."""
    given = [ast.Constant(value) if isinstance(value, str) else value for value in arguments]
    call = ast.Call(ast.Attribute(ast.Constant(_PLACEHOLDER), name, ast.Load()), given, [])
    return ast.copy_location(call, at)


def reader_of(names: Iterable[str], at: ast.AST) -> ast.expr:
    """A function that reads these names. It leads to their cells and globals, bound or not."""
    reads: list[ast.expr] = [ast.Name(name, ast.Load()) for name in names]
    no_arguments = ast.arguments([], [], None, [], [], None, [])
    return ast.copy_location(ast.Lambda(no_arguments, ast.List(reads, ast.Load())), at)


def is_hook(node: ast.AST) -> bool:
    method = getattr(node, "func", None)
    receiver = method.value if isinstance(method, ast.Attribute) else None
    return isinstance(receiver, ast.Constant) and receiver.value == _PLACEHOLDER


def rewritten_code(
    source: Source, code: CodeType, passes: Iterable[type[Pass]], dispatcher: object
) -> CodeType:
    node = source.tree()
    for kind in passes:
        node = kind(source).visit(node)
    copy = _with_dispatcher(source.compiled(ast.fix_missing_locations(node)), dispatcher)
    # `types.coroutine` and the like set flags after compiling.
    copy = copy.replace(co_qualname=code.co_qualname, co_flags=copy.co_flags | code.co_flags)
    note_rewritten(copy, source)
    return copy


def rewritten_text(text: str, mode: str, dispatcher: object) -> CodeType:
    """The code of what is given to `eval` or `exec`."""
    tree: Any = ast.parse(text.lstrip(" \t") if mode == "eval" else text, "<string>", mode)
    tree = Dispatched(Source(tree, (), "<string>", (), 0)).visit(tree)
    code = compile(ast.fix_missing_locations(tree), "<string>", mode, dont_inherit=True)
    return _with_dispatcher(code, dispatcher)


def _with_dispatcher(constant: object, dispatcher: object) -> Any:
    if isinstance(constant, CodeType):
        inner = tuple(_with_dispatcher(value, dispatcher) for value in constant.co_consts)
        return constant.replace(co_consts=inner)
    return dispatcher if type(constant) is str and constant == _PLACEHOLDER else constant


class Pass(ast.NodeTransformer):
    """One change to a function's tree. Annotations and patterns are left as they were written."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.owner = source.owner

    def mangled(self, name: str) -> str:
        owner = (self.owner or "").lstrip("_")
        is_private = name.startswith("__") and not name.endswith("__")
        return f"_{owner}{name}" if owner and is_private else name

    def visit_ClassDef(self, node: ast.ClassDef) -> Any:
        body, node.body = node.body, []
        self.generic_visit(node)
        outer, self.owner = self.owner, node.name
        node.body = self.generic_visit(ast.Module(body, [])).body  # type: ignore[attr-defined]
        self.owner = outer
        return node

    def generic_visit(self, node: ast.AST) -> ast.AST:
        name = _LEFT_ALONE.get(type(node))
        if name is None:
            return super().generic_visit(node) if node._fields else node
        kept = getattr(node, name)
        setattr(node, name, None)
        super().generic_visit(node)
        setattr(node, name, kept)
        return node

    def visit_Constant(self, node: ast.Constant) -> Any:
        return node


class Dispatched(Pass):
    """Hands the dispatcher whatever may run other code, or read or write an array."""

    assumes = True  # Whether the dispatcher may be tracing.

    @functools.cached_property
    def _arithmetic(self) -> str:
        return "on_numbers" if division.names_the_error(self.source.filename) else "binary"

    @functools.cached_property
    def _with_special_cases(self) -> str | None:
        """The function's full name, if its `==` may pick out a value to be treated otherwise."""
        module = installed_module(self.source.filename)
        # In `numpy.linalg` it only chooses a dtype for real eigenvalues.
        if not module.startswith(("numpy.", "scipy.")) or module.startswith("numpy.linalg."):
            return None
        scopes = *self.source.scopes, self.source.node
        return ".".join([module, *(getattr(scope, "name", "<lambda>") for scope in scopes)])

    def visit_Call(self, node: ast.Call) -> ast.expr:
        if is_hook(node):
            node.args = [self.visit(argument) for argument in node.args]
            return node
        self.generic_visit(node)
        if getattr(node.func, "id", None) in ("all", "any", "bool") and len(node.args) == 1:
            node.args = [a if isinstance(a, ast.Starred) else self._decided(a) for a in node.args]
        prepared = hook("call", node.func, *node.args, at=node)
        prepared.keywords = node.keywords
        return ast.copy_location(ast.Call(prepared, [], []), node)

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        node.value = self.visit(node.value)
        if isinstance(node.ctx, ast.Load):
            return hook("attribute", node.value, self.mangled(node.attr), at=node)
        node.value = hook("target", node.value, at=node)
        return node

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Load):
            return hook("item", node.value, node.slice, at=node)
        node.value = hook("target", node.value, at=node)
        return node

    def visit_Slice(self, node: ast.Slice) -> ast.expr:
        self.generic_visit(node)
        parts = (part or ast.Constant(None) for part in (node.lower, node.upper, node.step))
        return hook("slice", *parts, at=node)

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        self.generic_visit(node)
        return hook(self._arithmetic, _OPERATORS[type(node.op)], node.left, node.right, at=node)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.op, ast.Not):
            node.operand = self._decided(_read(node.operand, "test"))
        elif not isinstance(node.operand, ast.Constant):
            return hook("unary", _OPERATORS[type(node.op)], node.operand, at=node)
        return node

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        self.generic_visit(node)
        if len(node.ops) == 1 and type(node.ops[0]) in _OPERATORS:
            name = _OPERATORS[type(node.ops[0])]
            operands = node.left, node.comparators[0]
            if name in ("eq", "ne") and self._with_special_cases:
                return hook("special_case", self._with_special_cases, name, *operands, at=node)
            return hook("binary", name, *operands, at=node)
        if len(node.ops) == 1 and isinstance(node.ops[0], ast.In | ast.NotIn):
            found = hook("contains", node.left, node.comparators[0], at=node)
            is_in = isinstance(node.ops[0], ast.In)
            return found if is_in else ast.copy_location(ast.UnaryOp(ast.Not(), found), node)
        node.left, *node.comparators = map(_read, [node.left, *node.comparators])
        return node

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        self.generic_visit(node)
        node.values = [self._decided(_read(value)) for value in node.values]
        return node

    def visit_If(self, node: ast.If | ast.IfExp | ast.While | ast.Assert) -> Any:
        self.generic_visit(node)
        node.test = _read(node.test, "test")
        if not isinstance(node, ast.While):
            node.test = self._decided(node.test)
        return node

    visit_IfExp = visit_While = visit_Assert = visit_If

    def _decided(self, condition: ast.expr) -> ast.expr:
        is_theirs = self.assumes and library_of(self.source.filename)
        return hook("assumed", condition, at=condition) if is_theirs else condition

    def visit_Match(self, node: ast.Match) -> list[ast.stmt]:
        self.generic_visit(node)
        node.subject = _read(node.subject)
        before: list[ast.stmt] = []
        for part in (part for case in node.cases for part in ast.walk(case.pattern)):
            if isinstance(part, ast.MatchClass):  # Its class can be no call, so it gets a name.
                name = f"case.{part.lineno}.{part.col_offset}"
                found = hook("pattern", part.cls, at=part)
                before.append(
                    ast.copy_location(ast.Assign([ast.Name(name, ast.Store())], found), node)
                )
                part.cls = ast.Name(name, ast.Load())
        return [*before, node]

    def visit_FormattedValue(self, node: ast.FormattedValue) -> ast.expr:
        self.generic_visit(node)
        node.value = hook("shown", node.value, at=node.value)
        return node

    def visit_For(self, node: ast.For | ast.comprehension) -> Any:
        self.generic_visit(node)
        if not getattr(node, "is_async", False):
            node.iter = hook("iterate", node.iter, at=node.iter)
            if _unpacks(node.target):
                node.iter = hook("each_unpacked", node.iter, _shape(node.target), at=node.iter)
        return node

    visit_comprehension = visit_For

    def visit_Starred(self, node: ast.Starred | ast.YieldFrom) -> ast.expr:
        self.generic_visit(node)
        if not isinstance(getattr(node, "ctx", None), ast.Store):
            node.value = hook("iterate", node.value, at=node)
        return node

    visit_YieldFrom = visit_Starred

    def visit_With(self, node: ast.With) -> ast.stmt:
        self.generic_visit(node)
        for item in node.items:
            item.context_expr = hook("manager", item.context_expr, at=item.context_expr)
        return node

    def visit_Try(self, node: ast.Try) -> ast.stmt:
        self.generic_visit(node)
        if node.handlers and self.assumes and origin_of(self.source.filename) is Origin.USER:
            guarded = ast.With([ast.withitem(hook("tries", at=node.body[0]))], node.body)
            node.body = [ast.copy_location(guarded, node)]
        return node

    def visit_ExceptHandler(self, node: ast.ExceptHandler) -> ast.ExceptHandler:
        self.generic_visit(node)
        node.body.insert(0, _statement(hook("caught", at=node.type or node.body[0])))
        return node

    def visit_Global(self, node: ast.Global | ast.Nonlocal) -> list[ast.stmt]:
        return [node, _statement(hook("assigns", reader_of(node.names, at=node), at=node))]

    visit_Nonlocal = visit_Global

    def visit_Assign(self, node: ast.Assign) -> ast.stmt:
        target = node.targets[0]
        if len(node.targets) == 1 and isinstance(target, ast.Attribute | ast.Subscript):
            kind, *place = self._place(target)
            return _statement(hook(f"set_{kind}", self.visit(node.value), *place, at=node))
        is_literal = isinstance(node.value, ast.Tuple | ast.List)
        self.generic_visit(node)
        if len(node.targets) == 1 and _unpacks(target):
            if not is_literal or any(map(_unpacks, target.elts)):  # type: ignore[attr-defined]
                node.value = hook("unpacked", node.value, _shape(target), at=node.value)
        elif any(map(_unpacks, node.targets)):
            node.value = _read(node.value)
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.stmt:
        name, target = "i" + _OPERATORS[type(node.op)], node.target
        if isinstance(target, ast.Name):
            old = ast.copy_location(ast.Name(target.id, ast.Load()), target)
            new = hook(self._arithmetic, name, old, self.visit(node.value), at=node)
            return ast.copy_location(ast.Assign([target], new), node)
        kind, *place = self._place(target)
        fetched = hook(f"fetch_{kind}", *place, at=target)
        return _statement(hook("update", name, fetched, self.visit(node.value), at=node))

    def _place(self, target: ast.Attribute | ast.Subscript) -> tuple[Any, ...]:
        if isinstance(target, ast.Attribute):
            return "attribute", self.visit(target.value), self.mangled(target.attr)
        return "item", self.visit(target.value), self.visit(target.slice)

    def visit_FunctionDef(self, node: Definition) -> Any:
        self.generic_visit(node)
        if not isinstance(node, ast.Lambda):
            node.decorator_list = [hook("callback", d, at=d) for d in node.decorator_list]
        return node


def _read(node: Any, how: str = "read") -> ast.expr:
    is_fresh = isinstance(node, ast.Constant | ast.Compare | ast.BoolOp | ast.UnaryOp)
    if is_fresh or (is_hook(node) and node.func.attr in ("binary", "contains")):
        return node
    return hook(how, node, at=node)


def _statement(call: ast.Call) -> ast.stmt:
    return ast.copy_location(ast.Expr(call), call)


def _unpacks(target: ast.expr) -> bool:
    return isinstance(target, ast.Tuple | ast.List)


def _shape(target: ast.expr) -> ast.expr:
    """Which items of a target are unpacked in their turn: `a, (b, c)` gives `(None, ())`."""

    def shape(node: Any) -> Any:
        if not _unpacks(node):
            return None
        inner = tuple(map(shape, node.elts))
        is_fixed = not any(isinstance(item, ast.Starred) for item in node.elts)
        return inner if is_fixed and inner.count(None) < len(inner) else ()

    return ast.Constant(shape(target))
