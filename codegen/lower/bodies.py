"""The methods of a backward class, as lines of code."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from codegen import trees
from codegen.analyse.model import Backward, Operator
from codegen.check.catalog import Catalog
from codegen.lower import dtypes, lowering, sharing
from codegen.lower.lowering import ArrayLowering, Scope
from codegen.lower.naming import local_names, note_name
from codegen.lower.sections import (
    Body,
    Section,
    declarations,
    quoted_derivative,
    renamed_variables,
    unpacking,
    without_returns,
)
from codegen.lower.zeros import of_grads
from codegen.parse.entry import Derivative
from codegen.trees import Block


class Bodies:
    """Prepares an operator's gradient formulas once, and prints them for arrays and for tensors."""

    def __init__(self, operator: Operator, catalog: Catalog) -> None:
        assert operator.backward is not None
        self.entry, self.catalog = operator.entry, catalog
        self.backward: Backward = operator.backward
        gradients = self.backward.gradients
        statements = [statement for gradient in gradients for statement in gradient.body]
        self.renames = local_names(self.entry, catalog, statements)
        given = self.entry.schema.names
        self.taken = {*given, *self.renames.values(), *trees.names_in(statements), "grad", "grads"}
        for note in self.backward.notes:
            if not note.isidentifier():
                self.renames[note] = self.new_name(note_name(note))
        self.grads = {a.name: self.new_name(f"grad_{a.name}") for a in self.entry.inputs}
        self.saved = [self.renames.get(name, name) for name, _ in self.backward.saves]
        self.notes = [self.renames.get(note, note) for note in self.backward.notes]
        lists = [argument.name for argument in self.entry.inputs if argument.is_list]
        self.counts = {name: self.renames[f"len({name})"] for name in lists}
        # One formula for all the inputs, in their order, returns by itself.
        self.is_direct = not lists and gradients[0].derivative.inputs == tuple(self.grads)
        self.slots = self._slots()
        counter = (f"shared{number or ''}" for number in itertools.count())
        self.steps, self.blocks = sharing.shared(
            [self._own_variables(gradient.body) for gradient in gradients],
            lambda: self.new_name(next(counter)),
        )
        if self.entry.has_several_grads:
            self._drop_missing()
        assigned = trees.assigned_in([statement for block in self.blocks for statement in block])
        self.local = {*self.saved, *self.notes, *self.grads.values(), *assigned}

    def new_name(self, wish: str) -> str:
        name = trees.unused(wish, self.taken)
        self.taken.add(name)
        return name

    def _slots(self) -> dict[str, str]:
        """Where each input's edge, or run of edges, stands in `wanted`."""
        slots, fixed = {}, 0
        counts: list[str] = []

        def position() -> str:
            return " + ".join([*([str(fixed)] if fixed or not counts else []), *counts])

        for argument in self.entry.inputs:
            start = position()
            if argument.is_list:
                counts.append(self.counts[argument.name])
                slots[argument.name] = f"any(wanted[{start}:{position()}])"
            else:
                fixed += 1
                slots[argument.name] = f"wanted[{start}]"
        return slots

    def _own_variables(self, body: Block) -> Block:
        """Formulas share a function, so one that assigns to `grad` or an argument takes a copy."""
        body = tuple(renamed_variables(statement, self.renames) for statement in body)
        shared = {"grad", "grads", *self.saved, *self.notes}
        changed = [name for name in dict.fromkeys(trees.assigned_in(body)) if name in shared]
        if len(self.backward.gradients) == 1 and "grads" not in changed:
            return body
        copies = {name: self.new_name(f"{name}_") for name in changed}
        first = [trees.assign(copy, trees.name(name)) for name, copy in copies.items()]
        return (*first, *(trees.renamed(statement, copies) for statement in body))

    def _drop_missing(self) -> None:
        zeros = of_grads(self.entry, (*self.saved, *self.notes))
        self.steps = [sharing.Step(step.users, zeros.block(step.body, [])) for step in self.steps]
        for at, gradient in enumerate(self.backward.gradients):
            slots = [self.slots[name] for name in gradient.derivative.inputs]
            edges = [None if slot.startswith("any") else trees.build(slot) for slot in slots]
            self.blocks[at] = zeros.block(self.blocks[at], edges)

    def on_tensors(self) -> Body:
        return self._body(lambda body: tuple(lowering.on_tensors(s, self.entry) for s in body))

    def on_arrays(self, arrays: ArrayLowering) -> Body:
        scope = self._scope()

        def lower(node: Any) -> Any:
            if isinstance(node, ast.Return) and node.value is not None:
                if (patch := arrays.patch(node.value, scope)) is not None:
                    return ast.Return(patch)
            elif isinstance(node, ast.If):
                return trees.rebuilt(node, lower)
            return arrays.lower(node, scope)

        return self._body(lambda body: tuple(map(lower, body)))

    def _scope(self) -> Scope:
        def renamed(names: Iterable[str]) -> set[str]:
            return {self.renames.get(name, name) for name in names}

        entry, schema = self.entry, self.entry.schema
        statements = [statement for block in self.blocks for statement in block]
        moving = renamed([*self.grads, *entry.differentiable_outputs, "grad", "grads"])
        # A node that has seen a complex value runs `on_tensors`, so here these are all real.
        # Nothing has looked into an Object or a list of Scalars.
        unseen = ("Tensor", "Object", "Scalar[]")
        options = [a.name for a in schema.arguments if not a.type.startswith(unseen)]
        real = (moving | renamed([*schema.outputs, *options])) - set(trees.assigned_in(statements))
        if self.catalog.built_in is None:
            return Scope(self.local, real)
        statements += [statement for step in self.steps for statement in step.body]
        return Scope(self.local, real, dtypes.floating_names(statements, moving))

    def _condition(self, users: Sequence[int]) -> str | None:
        gradients = self.backward.gradients
        if len(users) == len(gradients):
            return None  # A node runs only if one of its gradients is wanted.
        return " or ".join(
            self.slots[name] for at in users for name in gradients[at].derivative.inputs
        )

    def _body(self, lower: Callable[[Block], Block]) -> Body:
        sections = [
            Section(self._condition(sorted(step.users)), (), tuple(trees.lines(lower(step.body))))
            for step in self.steps
            if len(step.users) > 1
        ]
        statements: list[ast.stmt] = []
        for at, gradient in enumerate(self.backward.gradients):
            own = [line for step in self.steps if step.users == {at} for line in step.body]
            block = trees.without_dead_assignments(lower((*own, *self.blocks[at])))
            code = self._delivered(gradient.derivative, block)
            statements += code
            quote = quoted_derivative(gradient.derivative)
            sections.append(Section(self._condition([at]), quote, tuple(trees.lines(code))))
        return Body(self._prologue(statements), tuple(sections), self._result())

    def _prologue(self, statements: Sequence[ast.stmt]) -> tuple[str, ...]:
        given = ["grad", "grads", *self.saved, *self.notes, *self.grads.values()]
        lines = [*unpacking(self.saved, "saved"), *unpacking(self.notes, "options")]
        lines += declarations(statements, given)
        if len(self.backward.gradients) > 1:
            single = [grad for name, grad in self.grads.items() if name not in self.counts]
            lines += [" = ".join([*single, "None"])] if single else []
            lines += [
                f"{self.grads[n]}: Any = [None] * {count}" for n, count in self.counts.items()
            ]
        return tuple(lines)

    def _result(self) -> str | None:
        if self.is_direct:
            return None
        results = [
            f"*rt.each({grad}, {self.counts[name]}, {name!r})" if name in self.counts else grad
            for name, grad in self.grads.items()
        ]
        return ", ".join(results) if len(results) > 1 else f"({results[0]},)"

    def _delivered(self, derivative: Derivative, block: Block) -> list[ast.stmt]:
        """The block, with each `return` handing its value to the formula's inputs."""
        names = derivative.inputs
        if derivative.refusal is not None:
            reason = map(
                ast.Constant, (self.entry.schema.name, ", ".join(names), derivative.refusal)
            )
            block = (ast.Return(trees.call("rt.not_implemented", *reason)),)
        first = []
        if "grad_input_mask" in trees.names_in(block):
            mask = "".join(f"bool({self.slots[name]})," for name in names)
            first = [trees.assign("grad_input_mask", trees.build(f"({mask})"))]

        def deliver(value: ast.expr) -> ast.stmt:
            if len(names) == 1 and self.is_direct:
                return ast.Return(ast.Tuple([value], ast.Load()))
            if len(names) == 1:
                return trees.assign(self.grads[names[0]], value)
            items = value.elts if isinstance(value, ast.Tuple) else []
            if len(items) != len(names) or any(isinstance(item, ast.Starred) for item in items):
                value = trees.call(
                    "rt.each", value, ast.Constant(len(names)), ast.Constant(", ".join(names))
                )
            if self.is_direct:
                return ast.Return(value)
            targets: list[ast.expr] = [ast.Name(self.grads[name], ast.Store()) for name in names]
            return ast.Assign([ast.Tuple(targets, ast.Store())], value, lineno=0)

        return [*first, *without_returns(list(block), deliver, self.is_direct)]
