"""Resolves calls in a formula: of operators, methods, builtins and imports."""

from __future__ import annotations

import ast
from typing import Any

from codegen import binding, kinds, trees
from codegen.catalog import is_ufunc
from codegen.diagnostics import counted
from codegen.expressions import (
    BUILTINS,
    CASTS,
    ERRORS,
    METADATA,
    METADATA_CALLS,
    NO_BRANCHING,
    Expressions,
    metadata,
)
from codegen.imports import root_name
from codegen.kinds import BOOL, INT, INTS, STATIC, TENSOR, UNKNOWN, Kind, kind_of, typed

_SPECIAL = ("TensorGeometry", "to_args_sizes", "to_args_sizes_symint", "detach")


class Calls(Expressions):
    def _call(self, node: ast.Call) -> ast.expr:
        function = node.func
        arguments = [self.expression(argument) for argument in node.args]
        keywords = [ast.keyword(k.arg, self.expression(k.value)) for k in node.keywords]
        given = [kind_of(value) for value in (*arguments, *(k.value for k in keywords))]
        has_tensor = any(kind.holds_tensor for kind in given)
        if self.is_imported(function):
            resolved = ast.Call(self.expression(function), arguments, keywords)
            if UNKNOWN in (*given, kind_of(resolved.func)):
                return typed(resolved, UNKNOWN)
            return self.imported_call(node, resolved) if has_tensor else typed(resolved, STATIC)
        if isinstance(function, ast.Name):
            return self.named_call(
                function, ast.Call(trees.name(function.id), arguments, keywords), given
            )
        if not isinstance(function, ast.Attribute):
            raise self.mistake(function, "this cannot be called", "call an operator or an import")
        receiver = self.expression(function.value)
        kind = kind_of(receiver)
        if kind.is_tensor:
            return self.method_call(function, receiver, arguments, keywords)
        if function.attr == "conj" and not given and not kind.items:
            number = ast.Call(ast.Attribute(receiver, "conjugate", ast.Load()), [], [])
            return typed(number, kind, conjugate=True)
        if function.attr in ("append", "insert", "extend") and isinstance(function.value, ast.Name):
            for item in given[-1:]:
                self.grow(function.value.id, item.element if function.attr == "extend" else item)
        elif kind.holds_tensor and function.attr not in ("pop", "reverse"):
            raise self.no_attribute(function, kind)
        elif has_tensor and kind is not UNKNOWN:
            raise self.mistake(
                function, f"`{function.attr}` cannot be given a tensor", NO_BRANCHING
            )
        self.check_static_attribute(function, kind)
        resolved = ast.Call(ast.Attribute(receiver, function.attr, ast.Load()), arguments, keywords)
        return typed(
            resolved, kind.element if function.attr == "pop" or kind is UNKNOWN else STATIC
        )

    def method_call(
        self, node: ast.Attribute, receiver: ast.expr, arguments: list[Any], keywords: list[Any]
    ) -> ast.expr:
        given = [*arguments, *(keyword.value for keyword in keywords)]
        if node.attr in ("size", "sym_size") and len(given) == 1:
            shape = metadata(METADATA["shape"], receiver)
            return typed(ast.Subscript(shape, given[0], ast.Load()), INT)
        if node.attr in METADATA_CALLS or node.attr == "detach":
            if given:
                raise self.mistake(
                    node, f"`{node.attr}` takes no arguments", f"write `.{node.attr}()`"
                )
            return (
                _detached(receiver)
                if node.attr == "detach"
                else metadata(METADATA_CALLS[node.attr], receiver)
            )
        if node.attr in ("shape", "dtype", "ndim"):
            raise self.mistake(node, f"`{node.attr}` is not a method", f"write `.{node.attr}`")
        if node.attr in CASTS and len(given) == (CASTS[node.attr] is None):
            target = given[0] if given else trees.build(f"np.{CASTS[node.attr]}")
            dtype = metadata(METADATA["dtype"], target) if kind_of(target).is_tensor else target
            return typed(trees.call("rt.cast", receiver, dtype), TENSOR)
        entries = self.catalog.method(node.attr)
        if not entries and node.attr not in self.catalog.unreadable:
            raise self.no_attribute(node, TENSOR)
        names = [argument.name for argument in entries[0].schema.arguments] if entries else []
        at = names.index("self") if "self" in names else 0
        return self.operator_call(
            node, node.attr, entries, [*arguments[:at], receiver, *arguments[at:]], keywords
        )

    def named_call(self, node: ast.Name, call: ast.Call, given: list[Kind]) -> ast.expr:
        name, entries = node.id, self.catalog.function(node.id)
        if name in BUILTINS and not (entries and any(kind.is_tensor for kind in given)):
            if name in self.scope:
                raise self.mistake(
                    node, f"`{name}` is a variable here, and hides the builtin", "rename it"
                )
            return self.builtin_call(node, call, given)
        if entries or name in self.catalog.unreadable:
            return self.operator_call(node, name, entries, call.args, call.keywords)
        if name in _SPECIAL and len(call.args) == 1 and given[0].holds_tensor:
            if name.startswith("to_args_sizes"):
                sizes = trees.build("[each.shape for each in xs]", xs=call.args[0])
                return typed(sizes, kinds.list_of(INTS))
            return (
                _detached(call.args[0])
                if name == "detach"
                else typed(trees.call("rt.geometry", *call.args), TENSOR, geometry=True)
            )
        if name in ERRORS:
            return typed(call, STATIC)
        if name in self.scope:
            raise self.mistake(
                node, f"`{name}` is a value, and cannot be called", "is a `*` missing?"
            )
        raise self.unknown(node, self.catalog.names())

    def builtin_call(self, node: ast.Name, call: ast.Call, given: list[Kind]) -> ast.expr:
        name, first = node.id, given[0] if given else kinds.EMPTY
        if UNKNOWN in given:
            return typed(call, UNKNOWN)
        if name == "len":
            return typed(
                trees.build("x.shape[0]", x=call.args[0]) if first is TENSOR else call, INT
            )
        arranges = name in ("list", "tuple", "reversed", "zip", "enumerate", "sum")
        if TENSOR in given[:1] or (not arranges and any(kind.holds_tensor for kind in given)):
            raise self.mistake(node, f"`{name}` would read a tensor's values", NO_BRANCHING)
        if name == "zip":
            return typed(call, kinds.list_of(Kind("tuple", tuple(kind.element for kind in given))))
        if name == "enumerate":
            return typed(call, kinds.list_of(Kind("tuple", (INT, first.element))))
        if name == "sum":
            holds = any(kind.holds_tensor for kind in given)
            return typed(call, TENSOR if holds else INT if first.element is INT else STATIC)
        if name in ("list", "tuple", "reversed", "sorted", "range"):
            element = INT if name == "range" else first.element
            return typed(
                call, INTS if name == "tuple" and element is INT else kinds.list_of(element)
            )
        simple = {
            "int": INT,
            "float": kinds.FLOAT,
            "bool": BOOL,
            "any": BOOL,
            "all": BOOL,
            "str": kinds.STR,
        }
        is_int = name in ("abs", "max", "min") and all(kind in (INT, INTS) for kind in given)
        return typed(call, INT if is_int else simple.get(name, STATIC))

    def imported_call(self, node: ast.Call, call: ast.Call) -> ast.expr:
        function = self.imports.lookup(node.func)
        entry = None
        if is_ufunc(function) and not call.keywords and not binding.is_starred(call):
            if len(call.args) != function.nin:
                message = f"`{ast.unparse(node.func)}` takes {counted(function.nin, 'argument')}, and is given {len(call.args)}"
                raise self.mistake(node.func, message, "formulas cannot pass `out`")
            entry = self.catalog.ufunc(function)
        if function is not None and root_name(node.func) == "math":
            hint = f"write `{ast.unparse(node.func).partition('.')[2]}(...)`, the operator"
            raise self.mistake(node.func, "`math` works on numbers, and is given a tensor", hint)
        claim = self.catalog.home(entry).claim(entry) if entry else None
        if entry is None or claim is None:
            return typed(call, kinds.FOREIGN, opaque=True)
        by_name = dict(zip(claim[1], call.args, strict=True))
        arguments = [by_name[a.name] for a in entry.schema.arguments if a.name in by_name]
        try:
            binding.choose([entry], ast.Call(call.func, arguments, []))
        except binding.Misfit:
            return typed(call, kinds.FOREIGN, opaque=True)
        if entry not in self.catalog.own:  # On a Tensor, the ufunc finds the operator itself.
            return typed(call, kinds.of_result(entry.schema), ufunc=True)
        return self.operator_call(node.func, entry.schema.name, [entry], arguments, [])


def _detached(value: ast.expr) -> ast.expr:
    return typed(trees.call("rt.detach", value), kind_of(value), detach=True)
