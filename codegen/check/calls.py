"""Resolves calls in a formula: of operators, methods, builtins and imports."""

from __future__ import annotations

import ast
import contextlib
from typing import Any

from codegen import trees
from codegen.check import binding, kinds
from codegen.check.catalog import gives_floats, is_ufunc
from codegen.check.expressions import Expressions, metadata
from codegen.check.kinds import BOOL, INT, INTS, STATIC, TENSOR, UNKNOWN, Kind, kind_of, typed
from codegen.check.marks import entries_of
from codegen.check.words import BUILTINS, CASTS, ERRORS, METADATA, METADATA_CALLS, NO_BRANCHING
from codegen.diagnostics import counted
from codegen.parse.imports import root_name

_SPECIAL = ("TensorGeometry", "to_args_sizes", "to_args_sizes_symint", "detach")
_NAMESPACES = ("linalg", "fft", "special")
_ARRANGING = ("list", "tuple", "reversed", "zip", "enumerate", "sum")  # They may be given tensors.
_BUILTIN_RESULTS = {
    "int": INT,
    "float": kinds.FLOAT,
    "str": kinds.STR,
    **dict.fromkeys(("bool", "any", "all", "isinstance"), BOOL),
}


def _given(call: ast.Call) -> list[Kind]:
    return [kind_of(value) for value in (*call.args, *(k.value for k in call.keywords))]


def _foreign(call: ast.Call) -> ast.expr:
    """A call that is no operator's. It is opaque if it is given anything that moves."""
    moves = any(kind.holds_tensor for kind in _given(call))
    if moves or any(kind_of(node) is kinds.MADE for node in trees.walk(call)):
        return typed(call, kinds.FOREIGN, opaque=True)
    return typed(call, kinds.OBJECT if kind_of(call.func) is kinds.OBJECT else STATIC)


class Calls(Expressions):
    def _call(self, node: ast.Call) -> ast.expr:
        function = self.without_namespace(node.func)
        arguments = [self.expression(argument) for argument in node.args]
        keywords = [ast.keyword(k.arg, self.expression(k.value)) for k in node.keywords]
        if part := self.part_of_object(function):
            return _foreign(ast.copy_location(ast.Call(part, arguments, keywords), node))
        if self.is_imported(function):
            call = ast.Call(self.expression(function), arguments, keywords)
            return self.imported_call(node, ast.copy_location(call, node))
        if isinstance(function, ast.Name):
            return self.named_call(function, ast.Call(trees.name(function.id), arguments, keywords))
        if not isinstance(function, ast.Attribute):
            raise self.mistake(function, "this cannot be called", "call an operator or an import")
        receiver = self.expression(function.value)
        if kind_of(receiver).is_tensor:
            return self.method_call(function, receiver, arguments, keywords)
        return self.plain_method_call(function, receiver, arguments, keywords)

    def without_namespace(self, function: ast.expr) -> ast.expr:
        """`linalg.det` is the operator `linalg_det`."""
        match function:
            case ast.Attribute(ast.Name(space), name) if space in _NAMESPACES:
                if space not in self.scope and space not in self.imports:
                    full = f"{space}_{name}"
                    is_bare = self.catalog.function(name) and not self.catalog.function(full)
                    return ast.copy_location(trees.name(name if is_bare else full), function)
        return function

    def plain_method_call(
        self, node: ast.Attribute, receiver: ast.expr, arguments: list[Any], keywords: list[Any]
    ) -> ast.expr:
        """A method of a number, a list, or anything else that is not a tensor."""
        kind, method = kind_of(receiver), node.attr
        call = ast.Call(ast.Attribute(receiver, method, ast.Load()), arguments, keywords)
        given = _given(call)
        if method == "conj" and not given and not kind.items:
            return typed(trees.build("x.conjugate()", x=receiver), kind, conjugate=True)
        if method == "numel" and not given and kind is INTS:
            return typed(trees.call("math.prod", receiver), INT)
        if method in ("append", "insert", "extend") and isinstance(node.value, ast.Name):
            for item in given[-1:]:
                self.grow(node.value.id, item.element if method == "extend" else item)
        elif kind.holds_tensor and method not in ("pop", "reverse"):
            raise self.no_attribute(node, kind)
        elif kind is not UNKNOWN and any(item.holds_tensor for item in given):
            raise self.mistake(node, f"`{method}` cannot be given a tensor", NO_BRANCHING)
        self.check_static_attribute(node, kind)
        return typed(call, kind.element if method == "pop" or kind is UNKNOWN else STATIC)

    def method_call(
        self, node: ast.Attribute, receiver: ast.expr, arguments: list[Any], keywords: list[Any]
    ) -> ast.expr:
        method, given = node.attr, [*arguments, *(keyword.value for keyword in keywords)]
        if method in ("size", "sym_size") and len(given) == 1:
            shape = metadata(METADATA["shape"], receiver)
            return typed(ast.Subscript(shape, given[0], ast.Load()), INT)
        if given and method in (*METADATA_CALLS, "detach", "contiguous"):
            raise self.mistake(node, f"`{method}` takes no arguments", f"write `.{method}()`")
        if method in METADATA_CALLS:
            return metadata(METADATA_CALLS[method], receiver)
        if method == "detach":
            return _detached(receiver)
        if method == "contiguous":
            return receiver  # No operator's value depends on the layout.
        if method in METADATA:
            raise self.mistake(node, f"`{method}` is not a method", f"write `.{method}`")
        if method in CASTS and len(given) == (CASTS[method] is None):
            target = given[0] if given else trees.build(f"np.{CASTS[method]}")
            dtype = metadata(METADATA["dtype"], target) if kind_of(target).is_tensor else target
            return typed(trees.call("rt.cast", receiver, dtype), TENSOR)
        entries = self.catalog.method(method)
        if not entries and method not in self.catalog.unreadable:
            raise self.no_attribute(node, TENSOR)
        names = [argument.name for argument in entries[0].schema.arguments] if entries else []
        at = names.index("self") if "self" in names else 0
        arguments = [*arguments[:at], receiver, *arguments[at:]]
        return self.operator_call(node, method, entries, arguments, keywords)

    def named_call(self, node: ast.Name, call: ast.Call) -> ast.expr:
        name, entries, given = node.id, self.catalog.function(node.id), _given(call)
        if name in BUILTINS and not (entries and any(kind.is_tensor for kind in given)):
            if name in self.scope:
                message = f"`{name}` is a variable here, and hides the builtin"
                raise self.mistake(node, message, "rename it")
            return self.builtin_call(node, call)
        if entries or name in self.catalog.unreadable:
            resolved = self.operator_call(node, name, entries, call.args, call.keywords)
            return self.on_numbers(resolved) or resolved
        if name == "einsum" and call.args:
            return self.einsum(node, call)
        if name in _SPECIAL and len(call.args) == 1 and given[0].holds_tensor:
            return _special_call(name, call.args[0])
        if name in ERRORS:
            return typed(call, STATIC)
        if name in self.scope:
            message = f"`{name}` is a value, and cannot be called"
            raise self.mistake(node, message, "is a `*` missing?")
        raise self.unknown(node, self.catalog.names())

    def on_numbers(self, call: Any) -> ast.expr | None:
        """`sqrt(2.0)` in a derivative is a number: as a tensor, it would be rounded to float32."""
        entries = entries_of(call)
        if self.is_composite or len(entries) != 1 or call.keywords or not call.args:
            return None
        if not all(kind in kinds.NUMBERS for kind in _given(call)):
            return None
        ufunc = self.catalog.numpy_ufunc(entries[0])
        if ufunc is None or not gives_floats(self.imports.lookup(ufunc)):
            return None
        return typed(ast.Call(ufunc, call.args, []), kinds.NUMBER)

    def einsum(self, node: ast.Name, call: ast.Call) -> ast.expr:
        """No schema takes any number of tensors, so the operator behind it takes a list."""
        equation, *operands = call.args
        if len(operands) != 1 or not kind_of(operands[0]).is_sequence:
            operands = [typed(ast.List(operands, ast.Load()), kinds.list_of(TENSOR))]
        entries = (self.catalog.built_in or self.catalog).function("_einsum")
        return self.operator_call(node, "_einsum", entries, [equation, *operands], call.keywords)

    def builtin_call(self, node: ast.Name, call: ast.Call) -> ast.expr:
        name, given = node.id, _given(call)
        first = given[0] if given else kinds.EMPTY
        if UNKNOWN in given:
            return typed(call, UNKNOWN)
        if name == "len":
            length = trees.build("x.shape[0]", x=call.args[0]) if first is TENSOR else call
            return typed(length, INT)
        holds_tensor = any(kind.holds_tensor for kind in given)
        if first is TENSOR or kinds.MADE in given or (holds_tensor and name not in _ARRANGING):
            raise self.mistake(node, f"`{name}` would read a tensor's values", NO_BRANCHING)
        return typed(call, _builtin_result(name, given))

    def imported_call(self, node: ast.Call, call: ast.Call) -> ast.expr:
        given = _given(call)
        if UNKNOWN in (*given, kind_of(call.func)):
            return typed(call, UNKNOWN)
        if not any(kind.holds_tensor for kind in given):
            return _foreign(call)
        function, spelled = self.imports.lookup(node.func), ast.unparse(node.func)
        if function is not None and root_name(node.func) == "math":
            hint = f"write `{spelled.partition('.')[2]}(...)`, the operator"
            raise self.mistake(node.func, "`math` works on numbers, and is given a tensor", hint)
        if is_ufunc(function) and not call.keywords and not binding.is_starred(call):
            if len(given) != function.nin:
                takes = counted(function.nin, "argument")
                message = f"`{spelled}` takes {takes}, and is given {len(given)}"
                raise self.mistake(node.func, message, "formulas cannot pass `out`")
            if (resolved := self.ufunc_call(node.func, function, call)) is not None:
                return resolved
        count = -1 if call.keywords or binding.is_starred(call) else len(call.args)
        if entry := self.catalog.replacement(function) or self.catalog.wrapper(function, count):
            with contextlib.suppress(binding.Misfit):
                binding.choose([entry], call)
                name = entry.schema.name
                return self.operator_call(node.func, name, [entry], call.args, call.keywords)
        return _foreign(call)

    def ufunc_call(self, node: ast.expr, ufunc: Any, call: ast.Call) -> ast.expr | None:
        """The call of the operator that stands for this ufunc, if one takes these arguments."""
        if (claim := self.catalog.ufunc(ufunc)) is None:
            return None
        entry, by_name = claim.entry, dict(zip(claim.order, call.args, strict=True))
        arguments = [by_name[a.name] for a in entry.schema.arguments if a.name in by_name]
        try:
            binding.choose([entry], ast.Call(call.func, arguments, []))
        except binding.Misfit:
            return None
        if entry not in self.catalog.own:  # On a Tensor, the ufunc finds the operator itself.
            if entry.complex and entry.promote == ("none", ()):  # An order must stay real.
                call.args = [
                    trees.call("np.array", x) if kind_of(x) in kinds.NUMBERS else x
                    for x in call.args
                ]
            return typed(call, kinds.of_result(entry.schema), ufunc=True)
        return self.operator_call(node, entry.schema.name, [entry], arguments, [])


def _builtin_result(name: str, given: list[Kind]) -> Kind:
    element = given[0].element if given else kinds.EMPTY.element
    match name:
        case "zip":
            return kinds.list_of(Kind("tuple", tuple(kind.element for kind in given)))
        case "enumerate":
            return kinds.list_of(Kind("tuple", (INT, element)))
        case "range":
            return kinds.list_of(INT)
        case "sum" if any(kind.holds_tensor for kind in given):
            return TENSOR
        case "sum" if element is INT:
            return INT
        case "tuple" if element is INT:
            return INTS
        case "list" | "tuple" | "reversed" | "sorted":
            return kinds.list_of(element)
        case "abs" | "max" | "min" if all(kind in (INT, INTS) for kind in given):
            return INT
    return _BUILTIN_RESULTS.get(name, STATIC)


def _special_call(name: str, value: ast.expr) -> ast.expr:
    if name == "detach":
        return _detached(value)
    if name == "TensorGeometry":
        return typed(trees.call("rt.geometry", value), TENSOR, geometry=True)
    return typed(trees.build("[each.shape for each in xs]", xs=value), kinds.list_of(INTS))


def _detached(value: ast.expr) -> ast.expr:
    return typed(trees.call("rt.detach", value), kind_of(value), detach=True)
