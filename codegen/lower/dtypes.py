"""What can be told of a value's dtype without running it. A NumPy body is shorter for knowing."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterable

from codegen import trees
from codegen.check import kinds
from codegen.check.catalog import Catalog, gives_floats
from codegen.check.kinds import kind_of
from codegen.check.marks import entries_of, is_marked
from codegen.check.resolving import composite_of
from codegen.parse.entry import Entry
from codegen.parse.imports import root_name
from codegen.parse.keys import FIXED_DTYPES

# The words of `dtype` that make no complex result of real inputs.
_REAL_RULES = frozenset(("same", "real", "float", "wide"))


def is_real(node: ast.AST, real: Collection[str], catalog: Catalog) -> bool:
    """Whether a value is sure to be real. Only what cannot make a complex number counts."""
    match node:
        case ast.Name(name):
            return name in real
        case ast.Constant(value):
            return not isinstance(value, complex)
        case ast.BinOp(op=ast.Pow()) if not kind_of(node).is_tensor:
            return False  # A negative Python number has a complex root.
        case ast.BinOp() | ast.UnaryOp():
            return all(is_real(child, real, catalog) for child in trees.children(node))
    if isinstance(node, ast.Compare) or kind_of(node) in (kinds.INT, kinds.FLOAT, kinds.INTS):
        return True
    match node:
        case ast.Subscript(inner):
            return is_real(inner, real, catalog)
        case ast.Call(_, arguments, []) if entries := entries_of(node):
            keeps = all(_keeps_real(entry, catalog) for entry in entries)
            return keeps and all(is_real(argument, real, catalog) for argument in arguments)
    return False


def _keeps_real(entry: Entry, catalog: Catalog) -> bool:
    """Whether its facts, or those of its parts, promise a real result for real arguments."""
    schema, home = entry.schema, catalog.home(entry)
    if home.built_in is not None or any(a.base == "ScalarType" for a in schema.arguments):
        return False  # Nothing makes a pack run `verify`, and an option may name any dtype.
    if entry.forward is not None:
        # A lone ufunc needs no `dtype`, and some of SciPy's give complex values.
        is_stated = home.claim(entry) is None or catalog.numpy_ufunc(entry) is not None
        is_cast = entry.promote is not None and entry.promote[0] in FIXED_DTYPES
        return is_stated and not is_cast and _REAL_RULES.issuperset(entry.facts.dtype)
    key = ("keeps real", entry)
    if key not in home.memo:
        home.memo[key] = False  # For a composite that calls itself.
        body = composite_of(entry, home) or ()
        given = set(schema.names) - set(trees.assigned_in(body))
        values = [n.value for n in trees.walk(body) if isinstance(n, ast.Return) and n.value]
        home.memo[key] = bool(values) and all(is_real(value, given, home) for value in values)
    return bool(home.memo[key])


def floating_names(body: Iterable[ast.stmt], given: Iterable[str]) -> frozenset[str]:
    """`given`, and the variables that are computed from them."""
    floating, flows = set(given), trees.flows(body)
    for _ in flows:
        for targets, source, _ in flows:
            if _is_floating(source, floating):
                floating.update(targets)
    return frozenset(floating)


def _is_floating(node: ast.AST, floating: Collection[str]) -> bool:
    if kind_of(node) is kinds.FLOAT or isinstance(getattr(node, "op", None), ast.Div):
        return True
    if isinstance(node, ast.Name):
        return node.id in floating
    if isinstance(node, ast.Compare):
        return False
    return any(_is_floating(child, floating) for child in trees.children(node))


def with_float_operand(call: ast.Call, floating: Collection[str], catalog: Catalog) -> ast.Call:
    """NumPy computes the `exp` of a mask or of bytes in half precision, so make them floats."""
    if not call.args or kind_of(call.args[0]) is not kinds.TENSOR or _is_floating(call, floating):
        return call
    if is_marked(call, "ufunc"):
        to_float = root_name(call.func) == "np" and gives_floats(catalog.imports.lookup(call.func))
    else:
        to_float = any(_promotes_to_float(entry, catalog) for entry in entries_of(call))
    if not to_float:
        return call
    copy = trees.copied(call)
    copy.args[0] = kinds.typed(trees.build("1.0 * x", x=call.args[0]), kinds.TENSOR)
    return copy


def _promotes_to_float(entry: Entry, catalog: Catalog) -> bool:
    if entry.promote is not None:
        return entry.promote == ("float", ())
    ufunc = catalog.numpy_ufunc(entry)
    return ufunc is not None and gives_floats(catalog.imports.lookup(ufunc))
