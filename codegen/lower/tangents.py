"""The `tangent` method of a backward class. It takes a tangent, or None, for each input."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Iterator

from codegen import trees
from codegen.analyse.model import Operator
from codegen.check import kinds
from codegen.check.catalog import Catalog
from codegen.lower import lowering, sections, sharing
from codegen.lower.naming import local_names
from codegen.lower.sections import Body, Section
from codegen.lower.zeros import Symbol, Zeros
from codegen.parse.entry import Entry
from codegen.trees import Block


def body(operator: Operator, catalog: Catalog) -> Body:
    entry, backward = operator.entry, operator.backward
    assert backward is not None and backward.tangent is not None and entry.tangent is not None
    renames = local_names(entry, catalog, backward.tangent)
    arguments = [renames.get(a.name, a.name) for a in entry.schema.arguments]
    arguments += [renames.get(name, name) for name in entry.schema.objects]
    outputs = [renames.get(name, name) for name in entry.schema.outputs]
    given = (*arguments, *outputs)

    block = tuple(sections.renamed_variables(line, renames) for line in backward.tangent)
    refusals = list(refusals_in(entry, block))
    block = with_zeros(_with_sharing(block, given), entry, renames, given)

    def deliver(value: ast.expr) -> ast.stmt:
        return ast.Return(value if entry.has_several_grads else ast.Tuple([value], ast.Load()))

    lowered = [lowering.on_tensors(statement, entry) for statement in block]
    code = sections.without_returns(lowered, deliver, is_direct=True)
    prologue = (*_prologue(entry, code, arguments, outputs), *refusals)
    section = Section(None, sections.quoted("result", entry.tangent), tuple(trees.lines(code)))
    return Body(prologue, (section,), None)


def refusals_in(entry: Entry, block: Block) -> Iterator[str]:
    """The tangent of a `not_implemented` input must not count as zero for want of a term."""
    used = trees.names_in(block)
    for derivative in entry.derivatives:
        for name in derivative.inputs:
            if derivative.refusal is not None and f"{name}_t" not in used:
                yield f"if {name}_t is not None:"
                reason = ", ".join(map(repr, (entry.schema.name, name, derivative.refusal)))
                yield f"    rt.not_implemented({reason})"


def _with_sharing(block: Block, given: tuple[str, ...]) -> Block:
    taken = {*given, *trees.names_in(block)}
    names = (trees.unused(f"shared{number or ''}", taken) for number in itertools.count())
    steps, (rest,) = sharing.shared([block], lambda: next(names))
    return (*(statement for step in steps for statement in step.body), *rest)


def with_zeros(
    block: Block, entry: Entry, renames: dict[str, str], given: tuple[str, ...]
) -> Block:
    """Missing tangents as symbolic zeros, or else filled in first."""
    has_lists = any(argument.is_list for argument in entry.inputs)
    if len(entry.inputs) == 1 and not has_lists:
        return block  # The only tangent is never missing.
    filled = {}
    for argument in entry.inputs:
        tangent, primal = f"{argument.name}_t", renames.get(argument.name, argument.name)
        zeros = trees.build(f"rt.or_zeros({tangent}, {primal})")
        filled[tangent] = kinds.typed(zeros, kinds.of_argument(argument))
    if has_lists or not filled.keys().isdisjoint(trees.assigned_in(block)):
        return (*itertools.starmap(trees.assign, filled.items()), *block)
    symbols = {tangent: Symbol(trees.name(tangent), filled[tangent]) for tangent in filled}
    count = 1 if entry.schema.returns_list else len(entry.differentiable_outputs)
    return Zeros(symbols, {}, given).block(block, [None] * count)


def _prologue(
    entry: Entry, code: list[ast.stmt], arguments: list[str], outputs: list[str]
) -> list[str]:
    used = set(trees.names_in(code))
    tangents = [f"{argument.name}_t" for argument in entry.inputs]
    lines = []
    if used.intersection(outputs).difference(arguments):
        is_list = entry.schema.returns_list
        lines += [f"{outputs[0]} = outputs"] if is_list else sections.unpacking(outputs, "outputs")
    lines += sections.unpacking(tangents, "tangents")
    if used.intersection(arguments):
        lines += sections.unpacking(arguments, "arguments")
    return [*lines, *sections.declarations(code, [*arguments, *outputs, *tangents])]
