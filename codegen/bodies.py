"""The methods of a backward class, as lines of code."""

from __future__ import annotations

import ast
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from codegen import dtypes, kinds, lowering, sharing, trees
from codegen.catalog import Catalog
from codegen.expressions import is_marked
from codegen.lowering import ArrayLowering, Scope
from codegen.model import Backward, Derivative, Operator
from codegen.naming import local_names
from codegen.syntax import Formula, always_returns
from codegen.trees import Block
from codegen.zeros import Symbol, Zeros


@dataclass(frozen=True)
class Section:
    """Code that runs if `condition` holds, under the formula that it comes from."""

    condition: str | None
    quote: tuple[str, ...]
    code: tuple[str, ...]


@dataclass(frozen=True)
class Body:
    prologue: tuple[str, ...]
    sections: tuple[Section, ...]
    result: str | None


def quoted(key: str, formula: Formula) -> tuple[str, ...]:
    first, *rest = formula.normalised.split("\n")
    return (
        (f"{key}:", *(f"    {line}" for line in (first, *rest))) if rest else (f"{key}: {first}",)
    )


def quoted_derivative(derivative: Derivative) -> tuple[str, ...]:
    return quoted(", ".join(derivative.inputs), derivative.formula)


def declarations(body: Sequence[ast.stmt], parameters: Sequence[str] = ()) -> list[str]:
    """Annotations for the variables whose type mypy would take from one assignment of several."""
    statements = [node for node in trees.walk(body) if isinstance(node, ast.Assign | ast.For)]
    counts: Counter[str] = Counter()
    for node in statements:
        if isinstance(node, ast.For):
            counts.update(trees.assigned_in(node.target))
        else:
            kind = kinds.kind_of(node.value)
            is_vague = kind is kinds.NONE or (kind.name == "list" and not kind.holds_tensor)
            counts.update(trees.assigned_in(node.targets) * (1 + is_vague))
    return [
        f"{name}: Any"
        for name, count in counts.items()
        if count > 1 and name not in (*parameters, "_")
    ]


def _unpacking(names: Sequence[str], source: str) -> list[str]:
    return (
        [
            (
                f"({', '.join(names)},) = {source}"
                if len(names) == 1
                else f"{', '.join(names)} = {source}"
            )
        ]
        if names
        else []
    )


class Bodies:
    """Prepares an operator's gradient formulas once, and prints them for arrays and for tensors."""

    def __init__(self, operator: Operator, catalog: Catalog) -> None:
        assert operator.backward is not None
        self.entry, self.catalog = operator.entry, catalog
        self.backward: Backward = operator.backward
        gradients = self.backward.gradients
        statements = [statement for gradient in gradients for statement in gradient.body]
        self.renames = local_names(self.entry, catalog, statements)
        given = [*(a.name for a in self.entry.schema.arguments), *self.entry.schema.outputs]
        self.taken = {*given, *self.renames.values(), *trees.names_in(statements), "grad", "grads"}
        for note in self.backward.notes:
            if not note.isidentifier():
                wish = f"{note[4:-1]}_count" if note.startswith("len(") else note.replace(".", "_")
                self.renames[note] = self.new_name(wish)
        self.grads = {a.name: self.new_name(f"grad_{a.name}") for a in self.entry.inputs}
        self.saved = [self.renames.get(name, name) for name, _ in self.backward.saves]
        self.notes = [self.renames.get(note, note) for note in self.backward.notes]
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
                counts.append(self.renames[f"len({argument.name})"])
                slots[argument.name] = f"any(wanted[{start}:{position()}])"
            else:
                fixed += 1
                slots[argument.name] = f"wanted[{start}]"
        return slots

    def _own_variables(self, body: Block) -> Block:
        """Formulas share a function, so one that assigns to `grad` or an argument takes a copy."""
        body = tuple(_renamed(statement, self.renames) for statement in body)
        shared = {"grad", "grads", *self.saved, *self.notes}
        changed = [name for name in dict.fromkeys(trees.assigned_in(body)) if name in shared]
        if len(self.backward.gradients) == 1 and "grads" not in changed:
            return body
        copies = {name: self.new_name(f"{name}_") for name in changed}
        first = [trees.assign(copy, trees.name(name)) for name, copy in copies.items()]
        return (*first, *(trees.renamed(statement, copies) for statement in body))

    def _drop_missing(self) -> None:
        count = 0 if self.entry.schema.returns_list else len(self.entry.differentiable_outputs)
        symbols = {
            f"grads[{at}]": Symbol(
                trees.build(f"grads[{at}]"),
                kinds.typed(trees.build(f"grads.filled({at})"), kinds.TENSOR),
            )
            for at in range(count)
        }
        whole = kinds.typed(trees.build("grads.all_filled()"), kinds.list_of(kinds.TENSOR))
        zeros = Zeros(symbols, {"grads": whole}, (*self.saved, *self.notes))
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
        options = [argument.name for argument in schema.arguments if not argument.is_tensor]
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
        gradients = self.backward.gradients
        lists = [a.name for a in self.entry.inputs if a.is_list]
        direct = len(self.grads) == 1 and not lists
        early = [step for step in self.steps if len(step.users) > 1]
        sections = [
            Section(self._condition(sorted(step.users)), (), tuple(trees.lines(lower(step.body))))
            for step in early
        ]
        everything: list[ast.stmt] = []
        for at, (gradient, block) in enumerate(zip(gradients, self.blocks, strict=True)):
            own = [
                statement for step in self.steps if step.users == {at} for statement in step.body
            ]
            code = self._delivered(
                gradient.derivative, trees.without_dead_assignments(lower((*own, *block))), direct
            )
            everything += code
            sections.append(
                Section(
                    self._condition([at]),
                    quoted_derivative(gradient.derivative),
                    tuple(trees.lines(code)),
                )
            )
        prologue = [*_unpacking(self.saved, "saved"), *_unpacking(self.notes, "options")]
        prologue += declarations(
            everything, ["grad", "grads", *self.saved, *self.notes, *self.grads.values()]
        )
        if direct:
            return Body(tuple(prologue), tuple(sections), None)
        if len(gradients) > 1:
            for name, grad in self.grads.items():
                empty = f"[None] * {self.renames[f'len({name})']}" if name in lists else "None"
                prologue.append(f"{grad}: Any = {empty}")
        results = [
            f"*rt.each({grad}, {self.renames[f'len({name})']}, {name!r})" if name in lists else grad
            for name, grad in self.grads.items()
        ]
        return Body(
            tuple(prologue),
            tuple(sections),
            ", ".join(results) if len(results) > 1 else f"({results[0]},)",
        )

    def _delivered(self, derivative: Derivative, block: Block, direct: bool) -> list[ast.stmt]:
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
            if direct:
                return ast.Return(ast.Tuple([value], ast.Load()))
            if len(names) == 1:
                return trees.assign(self.grads[names[0]], value)
            if not isinstance(value, ast.Tuple):
                value = trees.call(
                    "rt.each", value, ast.Constant(len(names)), ast.Constant(", ".join(names))
                )
            targets: list[ast.expr] = [ast.Name(self.grads[name], ast.Store()) for name in names]
            return ast.Assign([ast.Tuple(targets, ast.Store())], value, lineno=0)

        return [*first, *_without_returns(list(block), deliver, direct)]


def _renamed(node: Any, renames: dict[str, str]) -> Any:
    """Rename the formula's own variables, but not the `ops`, `rt` or `len` that resolving put in."""
    if isinstance(node, ast.Name) and not is_marked(node, "value_kind"):
        return node
    copy = trees.rebuilt(node, lambda child: _renamed(child, renames))
    if isinstance(copy, ast.Name):
        copy.id = renames.get(copy.id, copy.id)
    return copy


def _without_returns(
    body: list[ast.stmt],
    deliver: Callable[[ast.expr], ast.stmt],
    direct: bool,
    in_loop: bool = False,
) -> list[ast.stmt]:
    """Unless `deliver` itself returns, what follows an early return moves to the other branch."""
    result: list[ast.stmt] = []
    for at, statement in enumerate(body):
        if isinstance(statement, ast.Return) and statement.value is not None:
            return [
                *result,
                deliver(statement.value),
                *([ast.Break()] if in_loop and not direct else []),
            ]
        if not any(isinstance(node, ast.Return) for node in trees.walk(statement)):
            result.append(statement)
            continue
        rest = [] if direct or in_loop else body[at + 1 :]
        copy: Any = trees.copied(statement)
        is_loop = isinstance(statement, ast.For)
        taken = copy.body if is_loop or always_returns(copy.body) else [*copy.body, *rest]
        other = copy.orelse if always_returns(copy.orelse) else [*copy.orelse, *rest]
        copy.body = _without_returns(taken, deliver, direct, in_loop or is_loop)
        copy.orelse = _without_returns(other, deliver, direct, in_loop)
        result.append(copy)
        if rest:
            break
    return result


def composite_lines(
    operator: Operator, catalog: Catalog
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The parameters and the code of a composite."""
    assert operator.composite is not None
    renames = local_names(operator.entry, catalog, operator.composite)
    body = [lowering.on_tensors(_renamed(s, renames), operator.entry) for s in operator.composite]
    parameters = tuple(renames.get(a.name, a.name) for a in operator.schema.arguments)
    return parameters, (*declarations(body, parameters), *trees.lines(body))


def tangent_body(operator: Operator, catalog: Catalog) -> Body:
    """The forward-mode formula, which takes a tangent or None for each differentiable input."""
    entry, backward = operator.entry, operator.backward
    assert backward is not None and backward.tangent is not None and entry.tangent is not None
    renames = local_names(entry, catalog, backward.tangent)
    body: Block = tuple(_renamed(statement, renames) for statement in backward.tangent)
    arguments = [renames.get(a.name, a.name) for a in entry.schema.arguments]
    outputs = [renames.get(name, name) for name in entry.schema.outputs]
    tangents = [f"{a.name}_t" for a in entry.inputs]
    taken = {*arguments, *outputs, *trees.names_in(body)}
    counter = (trees.unused(f"shared{number or ''}", taken) for number in itertools.count())
    steps, (body,) = sharing.shared([body], lambda: next(counter))
    body = (*(statement for step in steps for statement in step.body), *body)
    filled = {
        tangent: kinds.typed(
            trees.build(f"rt.or_zeros({tangent}, {renames.get(a.name, a.name)})"),
            kinds.of_argument(a),
        )
        for tangent, a in zip(tangents, entry.inputs, strict=True)
    }
    is_alone = len(tangents) == 1 and not entry.inputs[0].is_list
    changed = set(trees.assigned_in(body))
    lists = {t for t, a in zip(tangents, entry.inputs, strict=True) if a.is_list or t in changed}
    symbols = (
        {}
        if is_alone
        else {t: Symbol(trees.name(t), filled[t]) for t in tangents if t not in lists}
    )
    count = 1 if entry.schema.returns_list else len(entry.differentiable_outputs)
    if symbols and not lists:
        body = Zeros(symbols, {}, (*arguments, *outputs)).block(body, [None] * count)
    elif not is_alone:
        body = (*(trees.assign(tangent, value) for tangent, value in filled.items()), *body)
    body = tuple(lowering.on_tensors(statement, entry) for statement in body)

    def deliver(value: ast.expr) -> ast.stmt:
        return ast.Return(value if entry.has_several_grads else ast.Tuple([value], ast.Load()))

    code = _without_returns(list(body), deliver, direct=True)
    used = set(trees.names_in(code))
    prologue = []
    if used & set(outputs) - set(arguments):
        prologue += (
            [f"{outputs[0]} = outputs"]
            if entry.schema.returns_list
            else _unpacking(outputs, "outputs")
        )
    sources = [
        (tangents, "tangents"),
        *([(arguments, "arguments")] if used & set(arguments) else []),
    ]
    unpacked = [line for names, source in sources for line in _unpacking(names, source)]
    prologue = [*prologue, *unpacked, *declarations(code, [*arguments, *outputs, *tangents])]
    return Body(
        tuple(prologue),
        (Section(None, quoted("result", entry.tangent), tuple(trees.lines(code))),),
        None,
    )
