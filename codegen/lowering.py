"""Resolved formulas to code: operator calls on tensors, or straight NumPy on arrays."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from codegen import binding, forwards, kinds, trees
from codegen.blocks import composite_of
from codegen.catalog import Catalog
from codegen.expressions import entries_of, is_marked
from codegen.imports import root_name
from codegen.kinds import kind_of
from codegen.model import Entry, Forward
from codegen.naming import Names, local_names
from codegen.schema import Argument
from codegen.trees import Block

# On NumPy scalars an operator is twenty times faster than its ufunc, and on arrays it is the same.
_OPERATORS = {
    "add": "a + b",
    "subtract": "a - b",
    "multiply": "a * b",
    "divide": "a / b",
    "negative": "-a",
    "less": "a < b",
    "less_equal": "a <= b",
    "greater": "a > b",
    "greater_equal": "a >= b",
}


def on_tensors(node: Any, entry: Entry) -> Any:
    node = trees.rebuilt(node, lambda child: on_tensors(child, entry))
    if is_marked(node, "opaque"):
        arguments = [ast.Constant(entry.schema.name), node.func, *node.args]
        return ast.Call(trees.build("rt.opaque"), arguments, node.keywords)
    if is_marked(node, "stand_in"):
        return trees.call("rt.stand_in_tensor", *node.args)
    return node.args[0] if is_marked(node, "geometry") else node


@dataclass(frozen=True)
class ArrayFunction:
    """An operator's value on arrays, as a function at the top of a generated module."""

    name: str
    parameters: tuple[str, ...]
    body: Block


class ArrayLowering:
    """Lowers the formulas of one module, and collects the functions that they need beside them."""

    def __init__(self, catalog: Catalog, names: Names) -> None:
        self.catalog, self.names = catalog, names
        self.functions: dict[str, ArrayFunction] = {}
        self.called: list[str] = []
        self._expanding: list[Entry] = []

    def block(
        self, body: Sequence[ast.stmt], local: Collection[str], real: Collection[str] = ()
    ) -> Block:
        """`local` names hide those of the module. `real` ones are known not to be complex."""
        return tuple(self.lower(statement, local, real) for statement in body)

    def lower(self, node: Any, local: Collection[str], real: Collection[str]) -> Any:
        entries = entries_of(node)
        if entries and entries[0].schema.name == "conj" and self.is_ours(entries[0]) and node.args:
            if self.is_real(node.args[0], real):
                return self.lower(node.args[0], local, real)
            if kind_of(node.args[0]) is kinds.TENSOR:  # This copies nothing if it is real.
                return kinds.typed(
                    trees.build("x.conj()", x=self.lower(node.args[0], local, real)), kinds.TENSOR
                )
        if is_marked(node, "attribute") and self.is_ours(entries[0]):
            value = self.lower(node.args[0], local, real)
            return kinds.typed(ast.Attribute(value, node.attribute, ast.Load()), kinds.TENSOR)
        if is_marked(node, "conjugate") and self.is_real(node.func.value, real):
            return self.lower(node.func.value, local, real)
        node = trees.rebuilt(node, lambda child: self.lower(child, local, real))
        if entries:
            lowered = None
            if len(entries) == 1 and not binding.is_starred(node):
                lowered = self.inlined(entries[0], binding.bind(entries[0].schema, node), local)
            if lowered is None:
                namespace = "arrays" if root_name(node.func) == "ops" else "rt.arrays"
                lowered = ast.Call(
                    trees.build(f"{namespace}.{node.func.attr}"), node.args, node.keywords
                )
            return kinds.typed(trees.rebuilt(lowered, lambda child: child), kind_of(node))
        if is_marked(node, "opaque"):
            call = ast.Call(
                trees.build("rt.opaque_on_arrays"), [node.func, *node.args], node.keywords
            )
            return kinds.typed(call, kinds.FOREIGN)
        return node.args[0] if is_marked(node, "detach") or is_marked(node, "geometry") else node

    def is_ours(self, entry: Entry) -> bool:
        return self.catalog.home(entry).built_in is None

    def is_real(self, node: ast.AST, real: Collection[str]) -> bool:
        """Whether a value is sure to be real. Only what cannot make a complex number counts."""
        if isinstance(node, ast.Name):
            return node.id in real
        if isinstance(node, ast.Constant):
            return not isinstance(node.value, complex)
        if (
            isinstance(node, ast.BinOp)
            and isinstance(node.op, ast.Pow)
            and not kind_of(node).is_tensor
        ):
            return False  # A negative Python number has a complex root.
        if isinstance(node, ast.BinOp | ast.UnaryOp):
            return all(self.is_real(child, real) for child in trees.children(node))
        if isinstance(node, ast.Compare) or kind_of(node) in (kinds.INT, kinds.FLOAT, kinds.INTS):
            return True
        if isinstance(node, ast.Subscript):
            return self.is_real(node.value, real)
        if not isinstance(node, ast.Call) or node.keywords:
            return isinstance(node, ast.Attribute) and root_name(node) == "math"
        keeps = all(self.keeps_real(entry) for entry in entries_of(node)) and bool(entries_of(node))
        return keeps and all(self.is_real(argument, real) for argument in node.args)

    def keeps_real(self, entry: Entry) -> bool:
        if not self.is_ours(entry):
            return False
        claim = self.catalog.home(entry).claim(entry)
        moves = entry.schema.name in (
            "t",
            "T",
            "mT",
            "transpose",
            "permute",
            "reshape",
            "unsqueeze",
            "squeeze",
        )
        return moves or (claim is not None and root_name(claim[0]) == "np")

    def inlined(
        self, entry: Entry, bound: dict[str, ast.expr], local: Collection[str]
    ) -> ast.expr | None:
        """A call on lowered arguments as NumPy code, or None if it must go through `arrays`."""
        home = self.catalog.home(entry)
        is_own = home is self.catalog
        forward = self.forward(entry) if entry.forward else None
        if entry in self._expanding or (
            forward is None and (entry.composite is None or not is_own)
        ):
            return None
        if forward is not None and not forward.is_arithmetic and home.built_in is not None:
            return None  # A user's own code gets read-only arrays, and its results are copied.
        arguments = entry.schema.arguments
        if any(a.is_tensor and not _is_array(bound[a.name]) for a in arguments):
            if forward is None or not (
                forward.is_arithmetic or _is_call_of(forward.body, "np.where")
            ):
                return None
            if not any(kind_of(bound[a.name]) is kinds.TENSOR for a in arguments):
                return None
        if any(a.base == "Generator" for a in arguments):
            return None
        given = {a.name: _normalised(a, bound[a.name]) for a in arguments}
        body = forward.body if forward else self.composite(entry)
        if body is None:
            return None
        if (expression := _inlinable(body, given, local, is_own)) is not None:
            self.called += [name for name in trees.names_in(expression) if name in self.functions]
            return folded(trees.substituted(expression, given))
        if not is_own:
            return None  # A pack may not depend on our kernels.
        return trees.call(self.function(entry, body), *given.values())

    def forward(self, entry: Entry) -> Forward:
        home = self.catalog.home(entry)
        if ("forward", entry) not in home.memo:
            forward = forwards.analyse_forward(entry, home)
            body = with_operators(forward.body, home) if forward.is_arithmetic else forward.body
            home.memo["forward", entry] = Forward(body, forward.ufunc, forward.is_arithmetic)
        return home.memo["forward", entry]

    def composite(self, entry: Entry) -> Block | None:
        body = composite_of(entry, self.catalog)
        if body is None:
            return None
        self._expanding.append(entry)
        local = {*(argument.name for argument in entry.schema.arguments), *trees.assigned_in(body)}
        lowered = self.block(body, local)
        self._expanding.pop()
        return lowered

    def function(self, entry: Entry, body: Block) -> str:
        name = self.names.of[entry].forward if entry.forward else self.names.of[entry].on_arrays
        if name not in self.functions:
            parameters = [argument.name for argument in entry.schema.arguments]
            renames = {} if entry.forward else local_names(entry, self.catalog, body)
            body = tuple(trees.renamed(statement, renames) for statement in body)
            self.functions[name] = ArrayFunction(
                name, tuple(renames.get(p, p) for p in parameters), body
            )
        self.called.append(name)
        return name

    def patch(
        self, node: ast.expr, local: Collection[str], real: Collection[str]
    ) -> ast.expr | None:
        """A whole gradient as a patch, if it is a call of an operator that has one."""
        entries = entries_of(node)
        if len(entries) != 1 or entries[0].patch is None or entries[0] not in self.catalog.own:
            return None
        call = trees.rebuilt(node, lambda child: self.lower(child, local, real))
        assert isinstance(call, ast.Call) and entries[0].patch.expression is not None
        bound = binding.bind(entries[0].schema, call)
        given = {a.name: _normalised(a, bound[a.name]) for a in entries[0].schema.arguments}
        return folded(trees.substituted(entries[0].patch.expression, given))


def _is_array(value: ast.expr) -> bool:
    kind = kind_of(value)
    return kind in (kinds.TENSOR, kinds.FOREIGN, kinds.NONE) or bool(kind.items)


def _is_call_of(body: Block, function: str) -> bool:
    match body:
        case [ast.Return(ast.Call(called, arguments, []))]:
            return ast.unparse(called) == function and all(
                isinstance(a, ast.Name) for a in arguments
            )
    return False


def _inlinable(
    body: Block, given: dict[str, ast.expr], local: Collection[str], is_own: bool
) -> ast.expr | None:
    """The body's one expression, if putting the arguments in it repeats no work and hides no name."""
    first = body[0]
    if len(body) > 1 or not isinstance(first, ast.Return) or first.value is None:
        return None
    if any(
        isinstance(node, (ast.Lambda, ast.NamedExpr, *trees.COMPREHENSIONS))
        for node in trees.walk(first)
    ):
        return None
    constants = {name: value for name, value in given.items() if not trees.names_in(value)}
    expression = folded(trees.substituted(first.value, constants))
    used = trees.names_in(expression)
    free = set(used) - set(given)
    if any(name in local for name in free):
        return None
    if not is_own and not all(name in ("np", "math") or hasattr(builtins, name) for name in free):
        return None
    simple = (ast.Name, ast.Constant)
    if any(used.count(name) > 1 and not isinstance(value, simple) for name, value in given.items()):
        return None
    return expression


def _normalised(argument: Argument, value: ast.expr) -> ast.expr:
    """An argument in the one form that a `forward` expects."""
    kind = kind_of(value)
    if kind is kinds.NONE:
        return value
    if argument.type.startswith("int[]") and kind is not kinds.INTS:
        if isinstance(value, ast.List | ast.Tuple) and kind.element is kinds.INT:
            return ast.Tuple(value.elts, ast.Load())
        is_certain = kind is kinds.INT and not isinstance(value, ast.Name)  # A name may be None.
        return ast.Tuple([value], ast.Load()) if is_certain else trees.call("rt.ints", value)
    if argument.base == "ScalarType" and kind is not kinds.DTYPE:
        return trees.call("rt.scalar_type", value)
    if (
        argument.is_list
        and not argument.is_tensor
        and argument.base != "int"
        and isinstance(value, ast.List)
    ):
        return ast.Tuple(value.elts, ast.Load())
    return value


def folded(node: Any) -> Any:
    """Without the branches that constant arguments rule out."""
    node = trees.rebuilt(node, folded)
    if isinstance(node, ast.IfExp) and (truth := _truth(node.test)) is not None:
        return node.body if truth else node.orelse
    return node


def _truth(test: ast.expr) -> bool | None:
    plain = (ast.Constant, ast.Compare, ast.UnaryOp, ast.BoolOp, ast.Tuple)
    if not all(isinstance(node, plain) for node in trees.walk(test)):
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


def with_operators(body: Block, catalog: Catalog) -> Block:
    """Arithmetic with `np.multiply(a, b)` written as `a * b`."""

    def rewrite(node: Any) -> Any:
        node = trees.rebuilt(node, rewrite)
        if isinstance(node, ast.Call) and root_name(node.func) == "np":
            pattern = _OPERATORS.get(getattr(catalog.imports.lookup(node.func), "__name__", ""))
            if pattern is not None:
                return trees.build(pattern, **dict(zip("ab", node.args, strict=False)))
        return node

    return tuple(map(rewrite, body))
