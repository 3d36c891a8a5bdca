"""Resolved formulas to code: operator calls on tensors, or straight NumPy on arrays."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from codegen import trees
from codegen.analyse import forwards
from codegen.analyse.model import Forward
from codegen.check import binding, kinds
from codegen.check.catalog import Catalog
from codegen.check.kinds import kind_of
from codegen.check.marks import entries_of, is_conjugate, is_marked
from codegen.check.resolving import composite_of
from codegen.lower import dtypes
from codegen.lower.naming import Names, local_names
from codegen.lower.sections import Function, declarations
from codegen.parse.entry import Entry
from codegen.parse.imports import root_name
from codegen.parse.keys import FIXED_DTYPES
from codegen.parse.schema import Argument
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
class Scope:
    """What is known of the variables of a NumPy body."""

    local: Collection[str]  # These hide the names of the module.
    real: Collection[str] = ()  # These are not complex.
    floating: Collection[str] | None = None  # These are not integers. None if none need be feared.


class ArrayLowering:
    """Lowers the formulas of one module, and collects the functions that they need beside them."""

    def __init__(self, catalog: Catalog, names: Names) -> None:
        self.catalog, self.names = catalog, names
        self.functions: dict[str, Function] = {}
        self.called: list[str] = []
        self._expanding: list[Entry] = []

    def block(self, body: Sequence[ast.stmt], scope: Scope) -> Block:
        return tuple(self.lower(statement, scope) for statement in body)

    def lower(self, node: Any, scope: Scope) -> Any:
        if isinstance(node, ast.Call):
            return self.call(node, scope)
        lowered = self.children(node, scope)
        if isinstance(node, ast.Subscript) and numpy_may_reorder(node):
            indexed = trees.build("rt.wrap(x)[key]._array", x=lowered.value, key=lowered.slice)
            return kinds.typed(indexed, kinds.TENSOR)
        return lowered

    def children(self, node: Any, scope: Scope) -> Any:
        return trees.rebuilt(node, lambda child: self.lower(child, scope))

    def call(self, node: Any, scope: Scope) -> ast.expr:
        if (short := self.shortcut(node, scope)) is not None:
            return short
        if scope.floating is not None:
            node = dtypes.with_float_operand(node, scope.floating, self.catalog)
        node = self.children(node, scope)
        if entries := entries_of(node):
            lowered = None
            if len(entries) == 1 and not binding.is_starred(node):
                bound = binding.bind(entries[0].schema, node)
                lowered = self.inlined(entries[0], bound, scope.local)
                objects = [bound[a.name] for a in entries[0].schema.arguments if a.base == "Object"]
                node = _with_held(node, objects)
            return kinds.typed(trees.copied(lowered or _through_arrays(node)), kind_of(node))
        if is_marked(node, "opaque"):
            call = trees.call("rt.opaque_on_arrays", node.func, *node.args)
            call.keywords = node.keywords
            return kinds.typed(call, kinds.FOREIGN)
        return node.args[0] if is_marked(node, "detach") or is_marked(node, "geometry") else node

    def shortcut(self, node: Any, scope: Scope) -> ast.expr | None:
        """A conjugate or an attribute such as `mT`, which an ndarray does best by itself."""
        if is_marked(node, "conjugate") and dtypes.is_real(
            node.func.value, scope.real, self.catalog
        ):
            return self.lower(node.func.value, scope)
        entries = entries_of(node)
        if not entries or not node.args or not self.catalog.is_built_in(entries[0]):
            return None
        value = node.args[0]
        if is_marked(node, "attribute"):
            attribute = ast.Attribute(self.lower(value, scope), node.attribute, ast.Load())
            return kinds.typed(attribute, kinds.TENSOR)
        if not is_conjugate(node):
            return None
        if dtypes.is_real(value, scope.real, self.catalog):
            return self.lower(value, scope)
        if kind_of(value) is kinds.TENSOR:  # This copies nothing if it is real.
            return kinds.typed(trees.build("x.conj()", x=self.lower(value, scope)), kinds.TENSOR)
        return None

    def inlined(
        self, entry: Entry, bound: dict[str, ast.expr], local: Collection[str]
    ) -> ast.expr | None:
        """A call on lowered arguments as NumPy code, or None if it must go through `arrays`."""
        is_own = entry in self.catalog.own
        if entry in self._expanding or not self.takes(entry, bound):
            return None
        if entry.forward is not None:
            body: Block | None = self.forward(entry).body
        else:
            body = self.composite(entry) if is_own and entry.composite else None
        if body is None:
            return None
        if not is_own:  # A pack's imports may hide the builtins that our code uses.
            local = {*local, *self.catalog.imports.by_name.keys() - {"np", "math"}}
        given = _normalised_arguments(entry, bound)
        if (expression := _inlinable(body, given, local, is_own)) is not None:
            self.called += [name for name in trees.names_in(expression) if name in self.functions]
            return trees.folded(trees.substituted(expression, given))
        if not is_own:
            return None  # A pack may not depend on our kernels.
        return trees.call(self.function(entry, body), *given.values())

    def takes(self, entry: Entry, bound: dict[str, ast.expr]) -> bool:
        """Whether an entry's code can be run on these arguments as they are."""
        forward = self.forward(entry) if entry.forward else None
        if forward and not forward.is_arithmetic and not self.catalog.is_built_in(entry):
            return False  # A user's own code gets read-only arrays, and its results are copied.
        if entry.promote and entry.promote[0] in FIXED_DTYPES:
            return False
        if entry.schema.has_objects or entry.schema.is_random:
            return False
        operands = [bound[argument.name] for argument in entry.schema.tensors]
        if all(map(_is_array, operands)):
            return True
        takes_numbers = forward and (forward.is_arithmetic or _is_call_of(forward.body, "np.where"))
        return bool(takes_numbers) and kinds.TENSOR in map(kind_of, operands)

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
        lowered = self.block(body, Scope(local))
        self._expanding.pop()
        return lowered

    def function(self, entry: Entry, body: Block) -> str:
        name = self.names.of[entry].forward if entry.forward else self.names.of[entry].on_arrays
        if name not in self.functions:
            parameters = [argument.name for argument in entry.schema.arguments]
            renames = {} if entry.forward else local_names(entry, self.catalog, body)
            body = tuple(trees.renamed(statement, renames) for statement in body)
            parameters = [renames.get(parameter, parameter) for parameter in parameters]
            code = (*declarations(body, parameters), *trees.lines(body))
            self.functions[name] = Function(name, tuple(parameters), code)
        self.called.append(name)
        return name

    def patch(self, node: ast.expr, scope: Scope) -> ast.expr | None:
        """A whole gradient as a patch, if it is a call of an operator that has one."""
        match entries_of(node):
            case [entry] if entry.patch is not None and entry in self.catalog.own:
                bound = binding.bind(entry.schema, self.children(node, scope))
                given = _normalised_arguments(entry, bound)
                return trees.folded(trees.substituted(entry.patch.expression, given))
        return None


def _through_arrays(call: Any) -> ast.expr:
    namespace = "arrays" if root_name(call.func) == "ops" else "rt.arrays"
    return ast.Call(trees.build(f"{namespace}.{call.func.attr}"), call.args, call.keywords)


def _with_held(call: Any, objects: Sequence[ast.expr]) -> Any:
    """A call through `arrays` makes tensors of the arrays in a tuple, unless that is held."""

    def held(node: Any) -> Any:
        if isinstance(node, ast.keyword):
            return trees.rebuilt(node, held)
        return trees.call("rt.Held", node) if node in objects else node

    return trees.rebuilt(call, held)


def numpy_may_reorder(node: ast.Subscript) -> bool:
    """NumPy takes the int of `x[0, :, index]` for an index too, and so moves that axis first."""
    key = node.slice
    if not kind_of(node.value).is_tensor:
        return False
    if not isinstance(key, ast.Tuple):
        return kind_of(key).is_sequence and kind_of(key).holds_tensor
    has_index = any(kind_of(item).holds_tensor or kind_of(item).is_sequence for item in key.elts)
    has_int = any(kind_of(item) in (kinds.INT, kinds.NUMBER) for item in key.elts)
    is_starred = any(isinstance(item, ast.Starred) for item in key.elts)
    return has_index and (is_starred or (has_int and len(key.elts) > 2))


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
    expression = trees.folded(trees.substituted(first.value, constants))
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


def _normalised_arguments(entry: Entry, bound: dict[str, ast.expr]) -> dict[str, ast.expr]:
    return {a.name: _normalised(a, bound[a.name]) for a in entry.schema.arguments}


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
