"""Formulas in the operators of another framework."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from codegen import trees
from codegen.check import binding, kinds, resolving
from codegen.check.catalog import Catalog
from codegen.check.kinds import kind_of
from codegen.check.marks import entries_of, is_marked
from codegen.lower.sections import Function
from codegen.parse.entry import Entry
from codegen.parse.imports import Import
from codegen.parse.schema import REQUIRED, Schema
from codegen.trees import Block

BUILTINS = frozenset(name for name in vars(builtins) if not name.startswith("_"))
_ARITHMETIC: dict[type, str] = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div", ast.Pow: "pow"},
    **{ast.Mod: "remainder", ast.FloorDiv: "floor_divide", ast.MatMult: "matmul", ast.USub: "neg"},
}


@dataclass(frozen=True)
class Target:
    name: str
    imports: tuple[Import, ...]
    # An expression for each built-in operator that it has, in the names of the schema's arguments.
    # `f(...)` is given them all, as the operator is.
    vocabulary: Mapping[str, str]
    decorator: str = ""
    is_host: bool = False  # Its arrays are ndarrays, and it differentiates nothing by itself.
    needs_tensors: bool = False  # Its functions take neither numbers nor ndarrays.
    is_static: bool = False  # Its arrays never change, and no shape depends on values.
    brings: tuple[str, ...] = ()  # The libraries that are installed with it, besides NumPy.


class Unspoken(Exception):
    """What a formula does that the target cannot, and what to do about it."""

    def __init__(self, what: str = "", hint: str = "") -> None:
        super().__init__(what)
        self.hint = hint or "write it with other operators, or give it an entry with a `forward`"


# Gives a built-in entry's function with its kernels copied into the pack, or raises Unspoken.
# With True it only tries.
Copier = Callable[[Function, bool], Function]


def parameters_of(schema: Schema) -> tuple[str, ...]:
    found: list[str] = []
    for argument in schema.arguments:
        found += ["*"] * (argument.keyword_only and "*" not in found)
        is_required = argument.default is REQUIRED
        default = "" if is_required else f"={ast.unparse(trees.literal(argument.default))}"
        found.append(argument.name + default)
    return tuple(found)


def has_derivative_of_parts(entry: Entry) -> bool:
    """Whether the entry's derivative is that of its `composite`."""
    is_whole = entry.forward is None or bool(entry.differentiable_outputs)
    return entry.composite is not None and not entry.derivatives and is_whole


class Lowering:
    """Rewrites resolved formulas, and collects the built-in operators that they call.

    Each of those becomes a word of the target, or else its composite, or else a rule that runs
    its `forward` on the host. A lowering that `follows` is for NumPy's composites. NumPy
    differentiates nothing, so there every step is a rule, arithmetic included.
    """

    def __init__(
        self,
        target: Target,
        catalog: Catalog,
        own: Mapping[Entry, str],
        copied: Copier,
        follows: bool = False,
        is_pure: bool = False,  # Whether nothing may run on the host.
    ) -> None:
        self.target, self.catalog, self.own = target, catalog, own
        self.copied, self.follows, self.is_pure = copied, follows, is_pure
        self.borrowed: dict[Entry, Function] = {}
        self.ruled: dict[Entry, str] = {}  # The name of each that needs a rule.

    def block(self, body: Block, entry: Entry) -> Block:
        return tuple(self.node(statement, entry) for statement in body)

    def node(self, node: Any, entry: Entry) -> Any:
        if entries := entries_of(node):
            return self.operator_call(node, _widest(entries), entry)
        is_ufunc = is_marked(node, "ufunc") and (self.follows or not self.target.is_host)
        if is_ufunc:
            try:
                return self.ufunc_call(node, entry)
            except Unspoken:
                if self.follows or self.is_pure:
                    raise
        if self.follows and (followed := self.followed(node, entry)):
            return followed
        lowered = trees.rebuilt(node, lambda child: self.node(child, entry))
        if is_marked(node, "opaque") or is_ufunc:
            arguments = [ast.Constant(entry.schema.name), lowered.func, *lowered.args]
            return ast.Call(trees.build("rt.opaque"), arguments, lowered.keywords)
        if is_marked(node, "geometry"):
            return lowered.args[0]
        if not self.target.needs_tensors:
            return lowered
        match node:
            case ast.Attribute(owner, "dtype") if kind_of(owner).is_tensor:
                return trees.call("rt.numpy_dtype", lowered)  # Formulas know only NumPy's.
            case ast.Subscript(owner, key) if kind_of(owner).is_tensor and _has_step(key):
                return trees.build("rt.stepped(x)[key]", x=lowered.value, key=lowered.slice)
            case ast.BinOp(left, _, right) if kind_of(node).is_tensor:
                lowered.left = _operand(left, lowered.left)
                lowered.right = _operand(right, lowered.right)
            case ast.Compare(left, _, [right]) if kind_of(node).is_tensor:
                lowered.left = _operand(left, lowered.left)
                lowered.comparators = [_operand(right, lowered.comparators[0])]
        return lowered

    def followed(self, node: Any, entry: Entry) -> ast.expr | None:
        """Python's arithmetic on tensors, as the operator that it stands for."""
        is_sum = isinstance(node, ast.Call) and ast.unparse(node.func) == "sum"
        name = "add" if is_sum else _ARITHMETIC.get(type(getattr(node, "op", None)))
        if name is None or not kind_of(node).is_tensor:
            return None
        operands = node.args if is_sum else trees.children(node)
        callee = _widest((self.catalog.built_in or self.catalog).function(name))
        if is_sum:
            adding = trees.build(f"ops.{self.borrow(callee)}")
            return trees.call("rt.total", adding, *(self.node(x, entry) for x in operands))
        return self.operator_call(trees.call(name, *operands), callee, entry)

    def ufunc_call(self, node: ast.Call, entry: Entry) -> ast.expr:
        claim = self.catalog.ufunc(self.catalog.home(entry).imports.lookup(node.func))
        assert claim is not None
        keywords = [ast.keyword(*pair) for pair in zip(claim.order, node.args, strict=True)]
        return self.operator_call(ast.Call(node.func, [], keywords), claim.entry, entry)

    def operator_call(self, node: ast.Call, callee: Entry, entry: Entry) -> ast.expr:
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
        call = trees.call(self.own.get(callee) or f"ops.{self.borrow(callee)}")
        for at, argument in enumerate(schema.arguments):
            given, has_default = bound[argument.name], argument.default is not REQUIRED
            if has_default and ast.unparse(given) == ast.unparse(trees.literal(argument.default)):
                continue
            if len(call.args) == at and not has_default and not argument.keyword_only:
                call.args.append(self.node(given, entry))
            else:
                call.keywords.append(ast.keyword(argument.name, self.node(given, entry)))
        return call

    def borrow(self, entry: Entry) -> str:
        """The name of the function that stands for a built-in operator."""
        schema = entry.schema
        # The last `_` keeps `sum` and `abs` from hiding Python's.
        name = trees.unused(
            schema.full_name.replace(".", "_") + "_followed" * self.follows, BUILTINS
        )
        if entry in self.borrowed or entry in self.ruled:
            return name
        before, self.borrowed[entry] = dict(self.borrowed), Function(name, (), ())
        try:
            code = None if self.follows else self.spoken(entry)
            code = code or self.composed(entry)
        except Unspoken as reason:
            self.borrowed = before
            raise Unspoken(f"call `{schema.name}`", reason.hint) from None
        if code is None:
            del self.borrowed[entry]
            self.ruled[entry] = name
        else:
            self.borrowed[entry] = Function(name, parameters_of(schema), code)
        return name

    def spoken(self, entry: Entry) -> tuple[str, ...] | None:
        """The target's code for it, if that takes account of just this overload's arguments."""
        schema, words = entry.schema, self.target.vocabulary
        if (text := words.get(schema.full_name, words.get(schema.name))) is None:
            return None
        given = [f"{a.name}={a.name}" if a.keyword_only else a.name for a in schema.arguments]
        expression = trees.build(text.replace("(...)", f"({', '.join(given)})"))
        known = {"rt", "np", "math", *BUILTINS, *(item.name for item in self.target.imports)}
        arguments = {argument.name for argument in schema.arguments}
        used = set(trees.names_in(expression)) - set(trees.assigned_in(expression))
        if not arguments <= used <= arguments | known:
            return None
        return (*self.conversions(schema, True), f"return {ast.unparse(expression)}")

    def composed(self, entry: Entry) -> tuple[str, ...] | None:
        """The code of its `composite`, or None if it is to be a rule."""
        schema, names = entry.schema, tuple(a.name for a in entry.schema.arguments)
        if has_derivative_of_parts(entry) and (body := resolving.composite_of(entry, self.catalog)):
            code = (*self.conversions(schema, False), *trees.lines(self.block(body, entry)))
            return self.copied(Function("", names, code), self.is_pure).code
        if entry.forward is None or schema.is_random or self.is_pure:
            raise Unspoken
        if not self.spoken(entry):
            self.copied(Function("", names, tuple(trees.lines(entry.forward.body))), True)
        return None

    def conversions(self, schema: Schema, is_word: bool) -> list[str]:
        by_type = {"int[]": "ints", "ScalarType": "native_dtype" if is_word else "numpy_dtype"}
        types = {a.name: a.type.removesuffix("?") for a in schema.arguments}
        code = [f"{x} = rt.{by_type[kind]}({x})" for x, kind in types.items() if kind in by_type]
        if schema.tensors and (self.target.needs_tensors or not is_word):
            names = ", ".join(argument.name for argument in schema.tensors)
            code.append(f"{names} = rt.operands({names})")
        return code


def _widest(overloads: Sequence[Entry]) -> Entry:
    """A Tensor argument takes a number too."""
    return max(overloads, key=lambda overload: len(overload.schema.tensors))


def _has_step(key: ast.expr) -> bool:
    items: Sequence[ast.expr] = key.elts if isinstance(key, ast.Tuple) else [key]
    return any(isinstance(item, ast.Slice) and item.step for item in items)


def _operand(written: ast.expr, lowered: ast.expr) -> ast.expr:
    """What may be an ndarray becomes a tensor before it meets one."""
    is_unsure = kind_of(written) in (kinds.STATIC, kinds.MIXED, kinds.OBJECT)
    return trees.call("rt.operand", lowered) if is_unsure else lowered
