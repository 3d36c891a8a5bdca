"""Works out the least that a gradient formula needs saved: values, or only their metadata."""

from __future__ import annotations

import ast
from typing import Any

from codegen import binding, kinds, trees
from codegen.blocks import composite_of
from codegen.catalog import Catalog
from codegen.expressions import entries_of, is_marked
from codegen.kinds import kind_of, typed
from codegen.model import Derivative, Entry, Gradient
from codegen.trees import Block


def analyse_gradient(
    derivative: Derivative, body: Block, entry: Entry, catalog: Catalog
) -> Gradient:
    schema = entry.schema
    tensors = {*schema.outputs} - {a.name for a in schema.arguments} | {
        a.name for a in schema.tensors
    }
    reassigned = set(trees.assigned_in(body))
    body = tuple(_Metadata(tensors - reassigned, catalog).rewrite(s) for s in body)
    nodes = trees.walk(body)
    read = {n.id for n in nodes if isinstance(n, ast.Name) and not is_marked(n, "note")}
    # A Scalar operand is a value like any other, and is freed with the rest.
    operands = {a.name for a in schema.arguments if a.type == "Scalar" and not a.keyword_only}
    names = dict.fromkeys((*(argument.name for argument in schema.arguments), *schema.outputs))
    values = [name for name in names if name in read and name in tensors | operands]
    options = [name for name in names if name in read and name not in values]
    notes = [node.note for node in nodes if is_marked(node, "note")]
    return Gradient(derivative, body, tuple(values), (*options, *notes), _grad_reaches_opaque(body))


def _grad_reaches_opaque(body: Block) -> bool:
    carriers = {"grad", "grads"}
    flows = trees.flows(body)
    for _ in flows:
        for targets, source, _ in flows:
            if carriers.intersection(trees.names_in(source)):
                carriers.update(targets)
    return any(
        is_marked(n, "opaque") and carriers.intersection(trees.names_in(n))
        for n in trees.walk(body)
    )


def _note(text: str, kind: kinds.Kind) -> ast.Name:
    """A name that stands for saved metadata. Its identifier is chosen with the body's others."""
    return typed(trees.name(text), kind, note=text)


class _Metadata:
    """Rewrites each use of `tensors` that needs no values, so that it reads notes."""

    def __init__(
        self, tensors: set[str], catalog: Catalog, visiting: tuple[Entry, ...] = ()
    ) -> None:
        self.tensors, self.catalog, self.visiting = tensors, catalog, visiting

    def is_ours(self, node: ast.AST) -> bool:
        return isinstance(node, ast.Name) and node.id in self.tensors

    def rewrite(self, node: Any) -> Any:
        match node:
            case ast.Attribute(_, "shape" | "dtype" as field):
                kind = kinds.INTS if field == "shape" else kinds.DTYPE
                value: Any = node.value
                value = value.args[0] if is_marked(value, "geometry") else value
                if self.is_ours(value):
                    return _note(f"{ast.unparse(value)}.{field}", kind)
                if (
                    isinstance(value, ast.Subscript)
                    and self.is_ours(value.value)
                    and kind_of(value.value).items
                ):
                    listed = _note(f"{ast.unparse(value.value)}.{field}", kinds.list_of(kind))
                    return typed(ast.Subscript(listed, self.rewrite(value.slice), ast.Load()), kind)
            case ast.Compare(left, [ast.Is() | ast.IsNot()], [ast.Constant(None)]) if self.is_ours(
                left
            ):
                return typed(
                    ast.Compare(
                        _note(f"{ast.unparse(left)}.shape", kinds.INTS), node.ops, node.comparators
                    ),
                    kinds.BOOL,
                )
            case ast.Call(ast.Name("len"), [listed]) if self.is_ours(listed):
                return _note(f"len({ast.unparse(listed)})", kinds.INT)
            case ast.Call(_, [value]) if is_marked(node, "geometry"):
                return self.stand_in(value) if self.is_ours(value) else self.rewrite(value)
            case ast.Call() if len(entries_of(node)) == 1 and not binding.is_starred(node):
                return self.operator_call(node)
            case ast.ListComp(_, [loop]) | ast.GeneratorExp(_, [loop]) if self.loops_over_metadata(
                loop, [node.elt, *loop.ifs]
            ):
                return self.comprehension(node, loop)
            case ast.For() if self.loops_over_metadata(node, node.body):
                return trees.rebuilt(
                    node, lambda c: self.stand_in(c) if c is node.iter else self.rewrite(c)
                )
        return trees.rebuilt(node, self.rewrite)

    def stand_in(self, value: Any) -> ast.expr:
        shape, dtype = _note(f"{value.id}.shape", kinds.INTS), _note(
            f"{value.id}.dtype", kinds.DTYPE
        )
        return typed(trees.call("rt.stand_in", shape, dtype), kind_of(value), stand_in=True)

    def reads_values(
        self, name: str, body: Any, visiting: tuple[Entry, ...], catalog: Catalog
    ) -> bool:
        inner = _Metadata({name}, catalog, visiting)
        return name in trees.assigned_in(body) or name in trees.names_in(
            [inner.rewrite(node) for node in body]
        )

    def loops_over_metadata(self, loop: Any, body: Any) -> bool:
        return (
            self.is_ours(loop.iter)
            and isinstance(loop.target, ast.Name)
            and not self.reads_values(loop.target.id, body, self.visiting, self.catalog)
        )

    def comprehension(self, node: Any, loop: ast.comprehension) -> ast.expr:
        if ast.unparse(node.elt) == f"{ast.unparse(loop.target)}.shape" and not loop.ifs:
            return _note(f"{ast.unparse(loop.iter)}.shape", kind_of(node))
        copy = trees.rebuilt(node, lambda child: child if child is loop else self.rewrite(child))
        conditions = [self.rewrite(condition) for condition in loop.ifs]
        copy.generators = [ast.comprehension(loop.target, self.stand_in(loop.iter), conditions, 0)]
        return copy

    def operator_call(self, node: ast.Call) -> ast.expr:
        """A composite such as `zeros_like` may need only the metadata of an argument."""
        (entry,) = entries_of(node)
        bound = binding.bind(entry.schema, node)
        light = [
            value
            for name, value in bound.items()
            if self.is_ours(value) and self.is_metadata_only(entry, name)
        ]

        def change(child: Any) -> Any:
            if isinstance(child, ast.keyword):
                return ast.keyword(child.arg, change(child.value))
            return (
                self.stand_in(child)
                if any(child is value for value in light)
                else self.rewrite(child)
            )

        return trees.rebuilt(node, change)

    def is_metadata_only(self, entry: Entry, name: str) -> bool:
        if entry.forward is not None or entry.composite is None or entry in self.visiting:
            return False
        home = self.catalog.home(entry)
        key = ("metadata", entry, name)
        if key not in home.memo:
            body = composite_of(entry, home)
            home.memo[key] = body is not None and not self.reads_values(
                name, body, (*self.visiting, entry), home
            )
        return home.memo[key]
