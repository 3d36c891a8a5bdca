"""Works out the least that a gradient formula needs saved: values, or only their metadata."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import Any

from codegen import trees
from codegen.analyse.model import Gradient
from codegen.check import binding, kinds
from codegen.check.catalog import Catalog
from codegen.check.kinds import kind_of, typed
from codegen.check.marks import entries_of, is_marked
from codegen.check.resolving import composite_of
from codegen.parse.entry import Derivative, Entry
from codegen.trees import Block


def analyse_gradient(
    derivative: Derivative, body: Block, entry: Entry, catalog: Catalog
) -> Gradient:
    schema = entry.schema
    outputs = set(schema.outputs) - {argument.name for argument in schema.arguments}
    tensors = outputs | {argument.name for argument in schema.tensors}
    rewriter = _Metadata(tensors - set(trees.assigned_in(body)), catalog, body)
    body = tuple(map(rewriter.rewrite, body))
    nodes = trees.walk(body)
    read = {node.id for node in trees.read_before_assigned(body) if not is_marked(node, "note")}
    # A Scalar operand is a value like any other, and is freed with the rest.
    operands = {a.name for a in schema.arguments if a.type == "Scalar" and not a.keyword_only}
    names = dict.fromkeys(schema.names)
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
        self,
        tensors: set[str],
        catalog: Catalog,
        body: Sequence[ast.AST],
        visiting: tuple[Entry, ...] = (),
    ) -> None:
        self.tensors, self.catalog, self.body, self.visiting = tensors, catalog, body, visiting

    def is_ours(self, node: ast.AST) -> bool:
        return isinstance(node, ast.Name) and node.id in self.tensors

    def rewrite(self, node: Any) -> Any:
        match node:
            case ast.Attribute(value, "shape" | "dtype" as field):
                if (noted := self.metadata(value, field)) is not None:
                    return noted
            case ast.Compare(left, [ast.Is() | ast.IsNot()], [ast.Constant(None)]):
                if self.is_ours(left):  # An absent tensor's shape is noted as None.
                    shape = _note(f"{ast.unparse(left)}.shape", kinds.INTS)
                    return typed(ast.Compare(shape, node.ops, node.comparators), kinds.BOOL)
            case ast.Call(ast.Name("len"), [listed]) if self.is_ours(listed):
                return _note(f"len({ast.unparse(listed)})", kinds.INT)
            case ast.Call(_, [value]) if is_marked(node, "geometry"):
                return self.stand_in(value) if self.is_ours(value) else self.rewrite(value)
            case ast.Call() if len(entries_of(node)) == 1 and not binding.is_starred(node):
                return self.operator_call(node)
            case ast.ListComp(_, [loop]) | ast.GeneratorExp(_, [loop]):
                return self.comprehension(node, loop)
            case ast.For(target, source, body):
                copy = trees.copied(node)
                copy.iter = self.looped_over(source, target, self.body)  # Its variable outlives it.
                copy.body = list(map(self.rewrite, body))
                return copy
        return trees.rebuilt(node, self.rewrite)

    def metadata(self, value: Any, field: str) -> ast.expr | None:
        """The note for `x.shape` or `xs[i].shape`, and likewise for `dtype`."""
        kind = kinds.INTS if field == "shape" else kinds.DTYPE
        value = value.args[0] if is_marked(value, "geometry") else value
        match value:
            case ast.Name(name) if name in self.tensors:
                return _note(f"{name}.{field}", kind)
            case ast.Subscript(ast.Name(name) as listed, index) if name in self.tensors:
                if kind_of(listed).items:
                    notes = _note(f"{name}.{field}", kinds.list_of(kind))
                    return typed(ast.Subscript(notes, self.rewrite(index), ast.Load()), kind)
        return None

    def stand_in(self, value: Any) -> ast.expr:
        shape = _note(f"{value.id}.shape", kinds.INTS)
        dtype = _note(f"{value.id}.dtype", kinds.DTYPE)
        return typed(trees.call("rt.stand_in", shape, dtype), kind_of(value), stand_in=True)

    def reads_values(self, name: str, body: Sequence[ast.AST]) -> bool:
        """Whether `body` needs more than the metadata of this variable."""
        inner = _Metadata({name}, self.catalog, body, self.visiting)
        return any(
            isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Load)
            for node in trees.walk(map(inner.rewrite, body))
        )

    def looped_over(self, source: Any, target: ast.expr, users: Sequence[ast.AST]) -> Any:
        """What a loop takes its items from, with stand-ins for those whose values no user reads."""
        match source, target:
            case ast.Name(name), ast.Name(item) if (
                name in self.tensors and item not in self.tensors
            ):
                return source if self.reads_values(item, users) else self.stand_in(source)
            case ast.Call(ast.Name("reversed"), [_]), _:
                targets = [target]
            case ast.Call(ast.Name("enumerate")), ast.Tuple([_, item_target]):
                targets = [item_target]
            case ast.Call(ast.Name("zip"), lists), ast.Tuple(items) if len(lists) == len(items):
                targets = items
            case _:
                return self.rewrite(source)
        copy = trees.rebuilt(source, self.rewrite)
        for at, (listed, each) in enumerate(zip(source.args, targets, strict=False)):
            copy.args[at] = self.looped_over(listed, each, users)
        return copy

    def comprehension(self, node: Any, loop: ast.comprehension) -> ast.expr:
        match node.elt, loop.target:
            case ast.Attribute(ast.Name(name), "shape"), ast.Name(item) if name == item:
                if self.is_ours(loop.iter) and not loop.ifs:
                    return _note(f"{ast.unparse(loop.iter)}.shape", kind_of(node))
        source = self.looped_over(loop.iter, loop.target, [node.elt, *loop.ifs])
        copy = trees.copied(node)
        copy.elt = self.rewrite(node.elt)
        conditions = list(map(self.rewrite, loop.ifs))
        copy.generators = [ast.comprehension(loop.target, source, conditions, 0)]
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
            inner = _Metadata(set(), home, (), (*self.visiting, entry))
            home.memo[key] = not (
                body is None or name in trees.assigned_in(body) or inner.reads_values(name, body)
            )
        return home.memo[key]
