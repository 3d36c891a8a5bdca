"""Resolves the expressions of a formula: every name found, and every value given a kind.

In the tree that comes out, metadata is only `x.shape` and `x.dtype`, which arrays and tensors
share, and three kinds of call are marked: an operator's (`entries`), an opaque one (`opaque`), and
`detach`.
"""

from __future__ import annotations

import ast
import builtins
from typing import Any

from codegen import trees
from codegen.check import binding, kinds
from codegen.check.catalog import Catalog
from codegen.check.forwards import check_import_attribute
from codegen.check.kinds import (
    BOOL,
    DTYPE,
    INT,
    INTS,
    STATIC,
    TENSOR,
    UNKNOWN,
    Kind,
    kind_of,
    typed,
)
from codegen.check.marks import entries_of
from codegen.check.words import (
    ALONE,
    BUILTINS,
    CASTS,
    DTYPE_TESTS,
    ERRORS,
    EXAMPLES,
    INSTEAD,
    LACKING,
    LANGUAGE,
    METADATA,
    METADATA_CALLS,
    NO_BRANCHING,
    PROPERTIES,
    VISIBLE,
)
from codegen.diagnostics import Mistake, Report, nearest
from codegen.parse.entry import Entry
from codegen.parse.imports import import_hint, root_name
from codegen.parse.syntax import Formula


class Expressions:
    """Resolves expressions in one formula, against the names in `scope`."""

    def __init__(self, formula: Formula, catalog: Catalog, report: Report) -> None:
        self.formula, self.catalog, self.report = formula, catalog, report
        self.imports = catalog.imports
        self.is_composite = False
        self.scope: dict[str, Kind] = {}
        self.absent: dict[str, tuple[str, str]] = {}  # Names that deserve a message of their own.

    def mistake(self, node: ast.AST, message: str, hint: str) -> Mistake:
        return Mistake(self.formula.span(node), message, hint)

    def expression(self, node: Any) -> Any:
        with self.report:
            if type(node) in LACKING:
                message = f"the formula language has no {LACKING[type(node)]}"
                raise self.mistake(node, message, LANGUAGE)
            return getattr(self, f"_{type(node).__name__.lower()}", self._composed)(node)
        return typed(ast.Constant(None), UNKNOWN)

    def condition(self, node: ast.expr) -> ast.expr:
        resolved = self.expression(node)
        if kind_of(resolved).is_tensor or kind_of(resolved) is kinds.MADE:
            message = "a formula cannot branch on a tensor's values"
            self.report.add(self.formula.span(node), message, NO_BRANCHING)
        return resolved

    def iterable(self, node: ast.expr) -> tuple[ast.expr, Kind]:
        resolved = self.expression(node)
        if kind_of(resolved) is TENSOR:
            hint = "loop over `range(x.size(0))`, or over `x.unbind(0)`"
            self.report.add(self.formula.span(node), "a formula cannot loop over a tensor", hint)
        return resolved, kind_of(resolved).element

    def bind(self, target: Any, kind: Kind) -> Any:
        """Enter the names of an assignment's target in the scope."""
        if isinstance(target, ast.Name):
            self.scope[target.id] = kind
            return typed(ast.Name(target.id, ast.Store()), kind)
        if isinstance(target, ast.Starred):
            return ast.Starred(self.bind(target.value, kinds.list_of(kind)), ast.Store())
        if isinstance(target, ast.Tuple | ast.List):
            exact = kind.name == "tuple" and not any(
                isinstance(t, ast.Starred) for t in target.elts
            )
            if exact and len(kind.items) != len(target.elts):
                message = (
                    f"{len(kind.items)} values cannot be unpacked into {len(target.elts)} names"
                )
                self.report.add(self.formula.span(target), message, "give one name for each")
                exact, kind = False, UNKNOWN
            items = kind.items if exact else [kind.element] * len(target.elts)
            return ast.Tuple(list(map(self.bind, target.elts, items)), ast.Store())
        if isinstance(target, ast.Subscript) and isinstance(target.value, ast.Name):
            resolved = self.expression(target)
            holder = self.scope.get(target.value.id, UNKNOWN)
            if not holder.is_tensor:
                self.grow(
                    target.value.id, kind.element if isinstance(target.slice, ast.Slice) else kind
                )
                return resolved
        hint = "build a new tensor, with `where` or `index_put` say"
        raise self.mistake(target, "a formula cannot write into a tensor or an attribute", hint)

    def grow(self, name: str, item: Kind) -> None:
        if self.scope.get(name, UNKNOWN) is not UNKNOWN:
            self.scope[name] = kinds.list_of(kinds.join(self.scope[name].element, item))

    def _composed(self, node: Any) -> Any:
        resolved = trees.rebuilt(node, self.expression)
        holds = any(kind_of(child).holds_tensor for child in trees.children(resolved))
        if holds and isinstance(node, ast.FormattedValue | ast.Slice | ast.Set):
            raise self.mistake(node, "a tensor's values cannot be used here", NO_BRANCHING)
        return typed(resolved, kinds.list_of(kinds.MIXED) if holds else STATIC)

    def _constant(self, node: ast.Constant) -> ast.expr:
        return typed(ast.Constant(node.value), kinds.of_constant(node.value))

    def _name(self, node: ast.Name) -> ast.expr:
        if node.id in self.scope:
            return typed(trees.name(node.id), self.scope[node.id])
        if node.id in self.absent:
            raise self.mistake(node, *self.absent[node.id])
        if node.id in self.imports or node.id in BUILTINS or node.id in ERRORS:
            return typed(trees.name(node.id), STATIC)
        if self.catalog.function(node.id):
            raise self.mistake(
                node, f"the operator `{node.id}` is not called", f"write `{node.id}(...)`"
            )
        raise self.unknown(node, list(self.scope))

    def unknown(self, node: ast.Name, first: list[str]) -> Mistake:
        if hasattr(builtins, node.id):
            hint = f"the builtins of formulas are {', '.join(BUILTINS[:-1])}"
            return self.mistake(node, f"the formula language has no `{node.id}`", hint)
        if node.id in ALONE:
            hint = f"make `{ALONE[node.id]}` the whole formula"
            return self.mistake(node, f"`{node.id}` stands alone", hint)
        if node.id in INSTEAD:
            hint = f"write `{INSTEAD[node.id]}`"
        else:
            known = (*self.scope, *self.imports.by_name, *self.catalog.names(), *BUILTINS, *ALONE)
            anywhere = nearest(node.id, known, VISIBLE)
            hint = import_hint(node.id) or nearest(node.id, first, anywhere)
        return self.mistake(node, f"unknown name `{node.id}`", hint)

    def _starred(self, node: ast.Starred) -> ast.expr:
        value = self.expression(node.value)
        return typed(ast.Starred(value, ast.Load()), kind_of(value).element)

    def _tuple(self, node: ast.Tuple | ast.List) -> ast.expr:
        resolved = trees.rebuilt(node, self.expression)
        items = [kind_of(item) for item in resolved.elts]
        if isinstance(node, ast.Tuple):
            kind = kinds.tuple_of(*items)
            if kind is INTS or not any(isinstance(item, ast.Starred) for item in node.elts):
                return typed(resolved, kind)
        return typed(resolved, kinds.list_of(kinds.join(*items)))

    _list = _tuple

    def _binop(self, node: ast.BinOp) -> ast.expr:
        resolved = trees.rebuilt(node, self.expression)
        left, right = kind_of(resolved.left), kind_of(resolved.right)
        if isinstance(node.op, ast.BitXor) and left.is_tensor and right in (INT, kinds.FLOAT):
            raise self.mistake(node, "`^` is exclusive or", "write `**` for a power")
        if UNKNOWN in (left, right):
            return typed(resolved, UNKNOWN)
        if left.is_tensor or right.is_tensor:
            if TENSOR in (left, right):
                self.check_operand(node.left, left)
                self.check_operand(node.right, right)
            return typed(
                resolved, TENSOR if {TENSOR, kinds.FOREIGN} & {left, right} else kinds.MIXED
            )
        if isinstance(node.op, ast.Add) and {left.name, right.name} == {"ints", "list"}:
            # A shape is a tuple, which Python would not add to a list.
            parts = trees.build("[*a, *b]", a=resolved.left, b=resolved.right)
            if isinstance(resolved.left, ast.List) or isinstance(resolved.right, ast.List):
                parts.elts = [item for part in parts.elts for item in _spread(part)]
                return typed(parts, kinds.list_of(kinds.join(left.element, right.element)))
        if left.items or right.items:
            joined = kinds.join(
                *(kind.element for kind in (left, right) if kind.items or kind is INTS)
            )
            return typed(resolved, kinds.list_of(joined))
        if INTS in (left, right):
            return typed(resolved, INTS if {left, right} <= {INTS, INT} else STATIC)
        exact = left is right is INT and not isinstance(node.op, ast.Div | ast.Pow)
        is_any = not {STATIC, kinds.OBJECT}.isdisjoint((left, right))
        return typed(resolved, INT if exact else STATIC if is_any else kinds.NUMBER)

    def check_operand(self, node: ast.expr, kind: Kind) -> None:
        """What is combined with a tensor is a tensor, an ndarray or a number."""
        if kind.is_sequence:
            hint = "take one of its items, or make it an array with `np.array(...)`"
            raise self.mistake(node, "a list cannot be combined with a tensor", hint)
        if kind in (kinds.STR, kinds.NONE, DTYPE, kinds.MADE):
            message = f"a `{kind.name}` cannot be combined with a tensor".replace(
                "a `made", "an `Object"
            )
            raise self.mistake(node, message, "write a number or a tensor")
        if self.is_imported(node) and callable(self.imports.lookup(node)):
            name = ast.unparse(node)
            raise self.mistake(node, f"the function `{name}` is not called", f"write `{name}(...)`")

    def _unaryop(self, node: ast.UnaryOp) -> ast.expr:
        if isinstance(node.op, ast.Not):
            return typed(ast.UnaryOp(node.op, self.condition(node.operand)), BOOL)
        operand = self.expression(node.operand)
        return typed(ast.UnaryOp(node.op, operand), kind_of(operand))

    def _boolop(self, node: ast.BoolOp) -> ast.expr:
        values = [self.condition(value) for value in node.values]
        kind = kinds.join(*map(kind_of, values))
        return typed(ast.BoolOp(node.op, values), UNKNOWN if kind.is_tensor else kind)

    def _compare(self, node: ast.Compare) -> ast.expr:
        resolved = trees.rebuilt(node, self.expression)
        operands = [kind_of(operand) for operand in (resolved.left, *resolved.comparators)]
        if isinstance(node.ops[0], ast.Is | ast.IsNot) or not any(k.is_tensor for k in operands):
            return typed(resolved, BOOL)
        if len(node.ops) > 1 or isinstance(node.ops[0], ast.In | ast.NotIn):
            raise self.mistake(
                node, "this comparison branches on a tensor's values", "write `(a < x) & (x < b)`"
            )
        return typed(resolved, TENSOR)

    def _ifexp(self, node: ast.IfExp) -> ast.expr:
        test, body, other = (
            self.condition(node.test),
            self.expression(node.body),
            self.expression(node.orelse),
        )
        return typed(ast.IfExp(test, body, other), kinds.join(kind_of(body), kind_of(other)))

    def _listcomp(self, node: Any) -> ast.expr:
        outer = dict(self.scope)
        generators = []
        for generator in node.generators:
            source, element = self.iterable(generator.iter)
            target = self.bind(generator.target, element)
            generators.append(
                ast.comprehension(target, source, list(map(self.condition, generator.ifs)), 0)
            )
        if isinstance(node, ast.DictComp):
            item = self.expression(node.value)
            resolved = ast.DictComp(self.expression(node.key), item, generators)
        else:
            item = self.expression(node.elt)
            resolved = type(node)(item, generators)
        self.scope = outer
        return typed(resolved, kinds.list_of(kind_of(item)))

    _generatorexp = _setcomp = _dictcomp = _listcomp

    def part_of_object(self, node: ast.expr) -> ast.expr | None:
        """An Object, or what attributes and subscripts lead to from one."""
        match node:
            case ast.Name(name) if self.scope.get(name) in (kinds.OBJECT, kinds.MADE):
                return self._name(node)
            case ast.Attribute(owner, name) if whole := self.part_of_object(owner):
                return typed(ast.Attribute(whole, name, ast.Load()), kind_of(whole))
            case ast.Subscript(owner, key) if whole := self.part_of_object(owner):
                return typed(ast.Subscript(whole, self.condition(key), ast.Load()), kind_of(whole))
        return None

    def read_from_object(self, node: ast.expr) -> ast.expr | None:
        """What an output holds is no constant, so it is read by an opaque call."""
        part = self.part_of_object(node)
        if part is None or kind_of(part) is kinds.OBJECT:
            return part
        return typed(ast.copy_location(trees.call("np.asarray", part), node), TENSOR, opaque=True)

    def _subscript(self, node: ast.Subscript) -> ast.expr:
        if part := self.read_from_object(node):
            return part
        resolved = trees.rebuilt(node, self.expression)
        kind = kind_of(resolved.value)
        if kind.is_tensor or kind is UNKNOWN:
            return typed(resolved, kind)
        if kind_of(resolved.slice).holds_tensor:
            raise self.mistake(node, "only a tensor can be indexed by a tensor", NO_BRANCHING)
        if isinstance(node.slice, ast.Slice):
            return typed(resolved, kinds.list_of(kind.element) if kind.items else kind)
        position = constant_index(node.slice)
        if kind.name == "tuple" and position is not None:
            if not -len(kind.items) <= position < len(kind.items):
                raise self.mistake(
                    node, f"there is no item {position}", f"there are {len(kind.items)}"
                )
            return typed(resolved, kind.items[position])
        return typed(resolved, kind.element)

    def is_imported(self, node: ast.AST) -> bool:
        root = root_name(node)
        return root in self.imports and root not in self.scope

    def _attribute(self, node: ast.Attribute) -> ast.expr:
        if part := self.read_from_object(node):
            return part
        value = self.expression(node.value)
        kind = kind_of(value)
        if self.is_imported(node):
            check_import_attribute(node, self.imports, self.formula)
            if type(self.imports.lookup(node)) is float:
                return typed(ast.Attribute(value, node.attr, ast.Load()), kinds.FLOAT)
        if kind is DTYPE and node.attr in DTYPE_TESTS:
            return typed(trees.build(DTYPE_TESTS[node.attr], dtype=value), BOOL)
        if node.attr in kind.fields:
            at = kind.fields.index(node.attr)
            return typed(ast.Subscript(value, ast.Constant(at), ast.Load()), kind.items[at])
        if kind is kinds.MADE:
            raise self.mistake(node, "this `Object` has no name", "assign it to one first")
        if not kind.holds_tensor:
            self.check_static_attribute(node, kind)
            return typed(
                ast.Attribute(value, node.attr, ast.Load()), UNKNOWN if kind is UNKNOWN else STATIC
            )
        if kind.is_tensor and node.attr in METADATA:
            return metadata(METADATA[node.attr], value)
        if kind.is_tensor and node.attr in PROPERTIES:
            for name in PROPERTIES[node.attr]:
                value = self.operator_call(node, name, self.catalog.method(name), [value], [])
                if name != "conj" and entries_of(value):  # An ndarray has the same attribute.
                    typed(value, TENSOR, attribute=name)
            return value
        if kind.is_tensor and (node.attr in METADATA_CALLS or self.catalog.method(node.attr)):
            raise self.mistake(
                node, f"the method `{node.attr}` is not called", f"write `.{node.attr}()`"
            )
        raise self.no_attribute(node, kind)

    def check_static_attribute(self, node: ast.Attribute, kind: Kind) -> None:
        if kind is DTYPE and not hasattr(self.imports.value("np").dtype, node.attr):
            hint = "it is NumPy's, with `kind` and `itemsize`"
            raise self.mistake(node, f"a dtype has no attribute `{node.attr}`", hint)
        if kind in EXAMPLES and not hasattr(EXAMPLES[kind], node.attr):
            what = "a list of ints" if kind is INTS else f"a Python `{kind.name}`"
            hint = "use `len(...)`" if kind is INTS else "use `math`, or declare it as a `Tensor`"
            raise self.mistake(node, f"{what} has no attribute `{node.attr}`", hint)

    def no_attribute(self, node: ast.Attribute, kind: Kind) -> Mistake:
        if not kind.is_tensor:
            hint = nearest(
                node.attr, kind.fields, "this is a list of tensors: index it, or use `len`"
            )
            return self.mistake(node, f"this value has no attribute `{node.attr}`", hint)
        known = (
            *METADATA,
            *METADATA_CALLS,
            *PROPERTIES,
            *CASTS,
            "detach",
            "contiguous",
            *self.catalog.names(),
        )
        hint = nearest(node.attr, known, "a Tensor has the operators as methods, and its metadata")
        plain = node.attr.removesuffix("_symint").rstrip("_")
        if node.attr in ("item", "numpy", "tolist", "data"):
            hint = "formulas cannot read values; " + NO_BRANCHING
        elif node.attr in INSTEAD or (plain and plain != node.attr and self.catalog.method(plain)):
            hint = f"write `{INSTEAD.get(node.attr, plain)}`"
        return self.mistake(node, f"a Tensor has no attribute `{node.attr}` in a formula", hint)

    def operator_call(
        self,
        node: ast.AST,
        name: str,
        entries: list[Entry],
        arguments: list[Any],
        keywords: list[Any],
    ) -> ast.expr:
        for value in (*arguments, *(keyword.value for keyword in keywords)):
            if isinstance(value, ast.Set | ast.Dict):
                message = "braces around a list are a C++ spelling; in Python they make a set"
                raise self.mistake(value, message, "write `[...]`, which keeps the order")
        if not entries and name not in self.catalog.unreadable:
            raise self.mistake(node, f"there is no operator `{name}`", "add it to the table")
        # The pack's own namespace falls back on ours, unless it has an operator of this name.
        hidden = name in self.catalog.by_name and not self.catalog.own.issuperset(entries)
        function = ast.Attribute(trees.build("rt.ops" if hidden else "ops"), name, ast.Load())
        call = ast.Call(function, arguments, keywords)
        if not entries or any(kind_of(value) is UNKNOWN for value in arguments):
            return typed(call, UNKNOWN)
        try:
            chosen = binding.choose(entries, call)
        except binding.Misfit as misfit:
            schemas = " or ".join(f"`{entry.schema}`" for entry in entries)
            raise self.mistake(
                node, f"this call does not fit `{name}`: {misfit}", f"write it as {schemas}"
            ) from None
        kind = kinds.join(*(kinds.of_result(entry.schema) for entry in chosen))
        return typed(call, kind, entries=tuple(chosen))


def metadata(rule: tuple[str, Kind], value: ast.expr) -> ast.expr:
    return typed(trees.build(rule[0], x=value), rule[1])


def _spread(starred: ast.Starred) -> list[ast.expr]:
    return starred.value.elts if isinstance(starred.value, ast.List) else [starred]


def constant_index(node: ast.AST) -> int | None:
    match node:
        case ast.Constant(int(position)):
            return position
        case ast.UnaryOp(ast.USub(), ast.Constant(int(position))):
            return -position
    return None
