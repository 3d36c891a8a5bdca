"""What can be known of a `forward` from its text: its ufunc, and whether its result is new."""

from __future__ import annotations

import ast
import dataclasses
from collections.abc import Iterator

from codegen import trees
from codegen.analyse.model import Forward
from codegen.check.catalog import Catalog, is_ufunc
from codegen.parse.entry import Entry
from codegen.parse.facts import COMBINATIONS, Combination, Stated
from codegen.parse.imports import Imports, root_name


def analyse_forward(entry: Entry, catalog: Catalog) -> Forward:
    assert entry.forward is not None
    if entry.contiguous:
        return Forward((*_made_contiguous(entry), *entry.forward.body), None, is_arithmetic=False)
    expression = entry.forward.expression
    claim = catalog.claim(entry)
    names = tuple(argument.name for argument in entry.schema.arguments)
    ufunc = claim.function if claim and claim.order == names else None
    is_arithmetic = (
        expression is not None
        and entry.schema.returns_one
        and not entry.schema.has_objects
        and _is_new(expression, entry, catalog.imports)
    )
    return Forward(entry.forward.body, ufunc, is_arithmetic)


def is_elementwise(entry: Entry, imports: Imports) -> bool:
    """Whether it says so, or its `forward` is plainly arithmetic on all of its tensors."""
    expression, tensors = entry.forward.expression if entry.forward else None, entry.schema.tensors
    if "pointwise" in entry.kind or expression is None or entry.schema.has_objects:
        return "pointwise" in entry.kind and bool(tensors)
    reads_all = {argument.name for argument in tensors} <= set(trees.names_in(expression))
    return reads_all and entry.schema.returns_one and _is_new(expression, entry, imports)


def with_implied(entry: Entry, forward: Forward, imports: Imports) -> Stated:
    """The entry's facts, and those that its `forward` shows at a glance."""
    facts = entry.facts
    has_axes = facts.axes or entry.sharding or "reduction" in entry.kind
    return dataclasses.replace(
        facts,
        # Who states any of these has `verify` check the dtype too.
        dtype=facts.dtype or ("same",) * bool(imports.folder and (facts.axes or facts.combine)),
        combination=facts.combination or (_combination(entry, imports) if has_axes else None),
        fresh=facts.fresh or (forward.is_arithmetic and forward.ufunc is None),
    )


def _combination(entry: Entry, imports: Imports) -> Combination | None:
    """That of a matrix product of two inputs, or of one reduction of elementwise arithmetic."""
    assert entry.forward is not None
    numpy = imports.value("np")
    if entry.sharding in ("matmul", "linear"):
        return Combination("sum", None, tuple(bias.name for bias in entry.schema.tensors[2:]))
    match entry.forward.expression:
        case ast.BinOp(ast.Name(), ast.MatMult(), ast.Name()):
            return Combination("sum")
        case ast.Call(ast.Attribute(owner, name), [*operands], keywords):
            is_function = root_name(owner) in imports and imports.lookup(owner) is numpy
            if is_function and name in ("matmul", "dot", "einsum") and not keywords:
                is_plain = all(isinstance(a, ast.Name | ast.Constant) for a in operands)
                return Combination("sum") if is_plain else None
            term, *rest = operands if is_function and operands else [owner, *operands]
            how = name.removeprefix("a")
            is_plain = len(rest) < 2 and {k.arg for k in keywords} <= {"axis", "keepdims"}
            if how in COMBINATIONS and is_plain and _is_of_elements(term, entry, imports):
                axis = [*rest, *(k.value for k in keywords if k.arg == "axis")]
                is_usual = "reduction" in entry.kind and list(map(ast.unparse, axis)) == ["dim"]
                return Combination(how, term if is_usual else None)
    return None


def _made_contiguous(entry: Entry) -> Iterator[ast.stmt]:
    """These are part of the body, so that compiled and exported code has them too."""
    for argument in entry.schema.tensors:
        value = "np.require(x, None, ['C', 'A'])"
        if "?" in argument.type:
            value = f"None if x is None else {value}"
        if argument.is_list:
            value = f"[{value.replace('x', 'item')} for item in x]"
        yield trees.assign(argument.name, trees.build(value, x=trees.name(argument.name)))


def walks_own_blocks(entry: Entry, imports: Imports) -> bool:
    """Whether the `forward` is a kernel from a module that sets `WALKS_OWN_BLOCKS`."""
    match entry.forward and entry.forward.expression:
        case ast.Call(ast.Attribute(module)) if root_name(module) == "kernels":
            return hasattr(imports.lookup(module), "WALKS_OWN_BLOCKS")
    return False


def _is_new(node: ast.expr, entry: Entry, imports: Imports) -> bool:
    """Whether an expression is sure to make a new array by elementwise arithmetic."""
    if isinstance(node, ast.IfExp):
        return (
            _is_of_elements(node.test, entry, imports)
            and not {a.name for a in entry.schema.tensors} & set(trees.names_in(node.test))
            and all(_is_new(branch, entry, imports) for branch in (node.body, node.orelse))
        )
    tensors = {argument.name for argument in entry.schema.arguments if argument.type == "Tensor"}
    if isinstance(node, ast.Call) and imports.folder is None:
        # Our own kernels are known to leave their arguments alone, so they may give an operand.
        operands = [
            ast.Constant(0) if isinstance(a, ast.Call) and root_name(a.func) == "kernels" else a
            for a in node.args
        ]
        node = ast.Call(node.func, operands, node.keywords)
    return (
        isinstance(node, ast.BinOp | ast.UnaryOp | ast.Compare | ast.Call)
        and not tensors.isdisjoint(trees.names_in(node))
        and not any(
            isinstance(n, ast.IfExp | ast.Not | ast.Is | ast.IsNot | ast.In | ast.NotIn)
            for n in ast.walk(node)
        )
        and _is_of_elements(node, entry, imports)
    )


def _is_of_elements(node: ast.AST, entry: Entry, imports: Imports) -> bool:
    arguments = {argument.name for argument in entry.schema.arguments}
    match node:
        case ast.Call(function, operands, []) if root_name(function) not in arguments:
            ufunc = imports.lookup(function)
            if (
                not is_ufunc(ufunc)
                or ufunc.signature
                or (ufunc.nin, ufunc.nout) != (len(operands), 1)
            ):
                return False
            return all(_is_of_elements(operand, entry, imports) for operand in operands)

        case ast.Attribute() if root_name(node) not in arguments:
            return isinstance(imports.lookup(node), int | float | complex)
        case ast.Name(name):
            return name in arguments
        case ast.BinOp(op=ast.MatMult()):
            return False
        case ast.BinOp() | ast.UnaryOp() | ast.Compare() | ast.Constant():
            return all(_is_of_elements(child, entry, imports) for child in trees.children(node))
    return False
