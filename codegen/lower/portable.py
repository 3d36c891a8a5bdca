"""Formulas in the operators of another framework. Every target shares this lowering."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from codegen import trees
from codegen.check import binding, kinds, resolving
from codegen.check.catalog import Catalog
from codegen.check.kinds import kind_of
from codegen.check.marks import entries_of, is_marked
from codegen.diagnostics import Mistake, Report
from codegen.parse.entry import Entry
from codegen.parse.imports import Import
from codegen.parse.schema import REQUIRED, Schema
from codegen.trees import Block

BUILTINS = frozenset(name for name in vars(builtins) if not name.startswith("_"))


@dataclass(frozen=True)
class Target:
    name: str
    imports: tuple[Import, ...]
    # An expression for each built-in operator that it has, in the names of the schema's arguments.
    vocabulary: Mapping[str, str]
    decorator: str = ""
    is_host: bool = False  # Its arrays are ndarrays, and it differentiates nothing by itself.
    needs_tensors: bool = False  # Its functions take neither numbers nor ndarrays.


@dataclass(frozen=True)
class Function:
    name: str
    parameters: tuple[str, ...]
    code: tuple[str, ...]
    quote: tuple[str, ...] = ()


class Unspoken(Exception):
    """What a formula does that the target cannot."""


def parameters_of(schema: Schema) -> tuple[str, ...]:
    found: list[str] = []
    has_default = False
    for argument in schema.arguments:
        is_required = argument.default is REQUIRED
        if "*" not in found and (argument.keyword_only or (has_default and is_required)):
            found.append("*")
        has_default |= not is_required
        default = "" if is_required else f"={ast.unparse(trees.literal(argument.default))}"
        found.append(argument.name + default)
    return tuple(found)


class Lowering:
    """Rewrites resolved formulas, and collects the built-in operators that they call."""

    def __init__(self, target: Target, catalog: Catalog, own: Mapping[Entry, str]) -> None:
        self.target, self.catalog, self.own = target, catalog, own
        self.borrowed: dict[Entry, Function] = {}

    def block(self, body: Block, entry: Entry) -> Block:
        return tuple(self.node(statement, entry) for statement in body)

    def node(self, node: Any, entry: Entry) -> Any:
        if entries := entries_of(node):
            return self.operator_call(node, entries, entry)
        if is_marked(node, "ufunc") and not self.target.is_host:
            try:
                return self.ufunc_call(node, entry)
            except Unspoken:
                pass  # It runs on the host.
        lowered = trees.rebuilt(node, lambda child: self.node(child, entry))
        if is_marked(node, "opaque") or (is_marked(node, "ufunc") and not self.target.is_host):
            function = lowered.func
            function = trees.call("rt.contiguous", function) if entry.contiguous else function
            arguments = [ast.Constant(entry.schema.name), function, *lowered.args]
            return ast.Call(trees.build("rt.opaque"), arguments, lowered.keywords)
        if is_marked(node, "geometry"):
            return lowered.args[0]
        if not self.target.needs_tensors:
            return lowered
        match node:
            case ast.Attribute(owner, "dtype") if kind_of(owner).is_tensor:
                return trees.call("rt.numpy_dtype", lowered)  # Formulas know only NumPy's.
            case ast.BinOp(left, _, right) if kind_of(node).is_tensor:
                lowered.left = _operand(left, lowered.left)
                lowered.right = _operand(right, lowered.right)
            case ast.Compare(left, _, [right]) if kind_of(node).is_tensor:
                lowered.left = _operand(left, lowered.left)
                lowered.comparators = [_operand(right, lowered.comparators[0])]
        return lowered

    def ufunc_call(self, node: ast.Call, entry: Entry) -> ast.expr:
        claim = self.catalog.ufunc(self.catalog.home(entry).imports.lookup(node.func))
        assert claim is not None
        keywords = [ast.keyword(*pair) for pair in zip(claim.order, node.args, strict=True)]
        return self.operator_call(ast.Call(node.func, [], keywords), (claim.entry,), entry)

    def operator_call(self, node: ast.Call, entries: tuple[Entry, ...], entry: Entry) -> ast.expr:
        callee = entries[0]
        schema = callee.schema
        if binding.is_starred(node):
            at = int(schema.has_tensor_first)
            if schema.spread is None or any(isinstance(a, ast.Starred) for a in node.args[:at]):
                raise Unspoken(f"call `{schema.name}` with `*`")
            sizes = ast.Tuple(node.args[at:], ast.Load())
            node = ast.Call(node.func, [*node.args[:at], sizes], node.keywords)
        try:
            bound = binding.bind(schema, node)
        except binding.Misfit:
            raise Unspoken(f"call `{schema.name}` with `**`") from None
        name = self.own.get(callee) or f"ops.{self.borrow(callee)}"
        call = trees.call(name)
        for argument in schema.arguments:
            given, has_default = bound[argument.name], argument.default is not REQUIRED
            if has_default and ast.unparse(given) == ast.unparse(trees.literal(argument.default)):
                continue
            value = self.node(given, entry)
            if self.target.needs_tensors and callee not in self.own and argument.type == "Tensor":
                if schema.name == "where":  # There a number must not decide the dtype.
                    value = _operand(given, value)
                elif kind_of(given) is not kinds.TENSOR:
                    value = trees.call("rt.tensor", value)
            is_next = len(call.args) == schema.arguments.index(argument)
            if is_next and not has_default and not argument.keyword_only:
                call.args.append(value)
            else:
                call.keywords.append(ast.keyword(argument.name, value))
        return call

    def borrow(self, entry: Entry) -> str:
        """The name of the function that stands for a built-in operator."""
        schema = entry.schema
        # The last `_` keeps `sum` and `abs` from hiding Python's.
        name = trees.unused(schema.full_name.replace(".", "_"), BUILTINS)
        if entry not in self.borrowed:
            self.borrowed[entry] = Function(name, (), ())  # A composite may call itself.
            try:
                body = self.definition(entry)
            except Unspoken:
                del self.borrowed[entry]
                raise Unspoken(f"call `{schema.name}`") from None
            code = [
                f"{a.name} = rt.{'ints' if a.is_list else 'native_dtype'}({a.name})"
                for a in schema.arguments
                if a.type.startswith("int[]") or (a.base == "ScalarType" and self.spoken(entry))
            ]
            code += trees.lines(body)
            self.borrowed[entry] = Function(name, parameters_of(schema), tuple(code))
        return name

    def spoken(self, entry: Entry) -> ast.expr | None:
        """The target's expression, if it takes account of just this overload's arguments."""
        schema, words = entry.schema, self.target.vocabulary
        if (text := words.get(schema.full_name, words.get(schema.name))) is None:
            return None
        expression = trees.build(text)
        known = {"rt", "np", "math", *BUILTINS, *(item.name for item in self.target.imports)}
        arguments = {argument.name for argument in schema.arguments}
        used = set(trees.names_in(expression)) - set(trees.assigned_in(expression))
        return expression if arguments <= used <= arguments | known else None

    def definition(self, entry: Entry) -> Block:
        if (expression := self.spoken(entry)) is not None:
            return (ast.Return(expression),)
        body = resolving.composite_of(entry, self.catalog) if entry.composite else None
        imported = set(self.catalog.home(entry).imports.by_name) - {"np", "math"}
        # The framework will differentiate its parts, which is right only if we would too.
        has_own = entry.derivatives or entry.differentiable_outputs != entry.schema.outputs
        if body is None or has_own or not imported.isdisjoint(trees.names_in(body)):
            raise Unspoken
        lowered = self.block(body, entry)
        if any(ast.unparse(n) == "rt.opaque" for n in trees.walk(lowered) if hasattr(n, "attr")):
            raise Unspoken
        return lowered

    def native_forward(self, entry: Entry) -> Block | None:
        """A `forward` of elementwise arithmetic, if the target has all of its functions."""
        assert entry.forward is not None
        report, before = Report(), dict(self.borrowed)
        try:
            body = resolving.resolve_composite(entry.forward, entry, self.catalog, report)
            nodes = trees.walk(body)
            # A comparison's result would be promoted to single precision.
            if report.diagnostics or any(entries_of(n) or type(n) is ast.Compare for n in nodes):
                return None
            for node in nodes:
                if is_marked(node, "ufunc"):
                    self.ufunc_call(node, entry)
            return self.block(body, entry)
        except (Mistake, Unspoken):
            self.borrowed = before
            return None


def _operand(written: ast.expr, lowered: ast.expr) -> ast.expr:
    """What may be an ndarray becomes a tensor before it meets one."""
    is_unsure = kind_of(written) in (kinds.STATIC, kinds.MIXED)
    return trees.call("rt.operand", lowered) if is_unsure else lowered
