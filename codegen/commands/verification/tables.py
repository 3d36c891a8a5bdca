"""Runs the checks over a table, and words what they found."""

from __future__ import annotations

import contextlib
import importlib
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from codegen import trees
from codegen.analyse.model import Operator, Table
from codegen.check.resolving import resolve_composite
from codegen.commands.verification import facts, inputs, points, samples
from codegen.commands.verification.checks import FIRST_ORDER, Case, Outcome, attempt
from codegen.commands.verification.differences import Inconclusive, Refused
from codegen.diagnostics import Report, Span
from codegen.lower import lowering
from codegen.lower.naming import Names
from codegen.parse.entry import Entry
from codegen.parse.facts import Stated
from runtime import pack as rt
from runtime.dispatch import general

_OTHER_INPUTS = "its handling of arrays"


@dataclass(frozen=True)
class Finding:
    span: Span
    severity: str  # "error", "not checked", or "note" for what the table itself refuses.
    message: str

    def __str__(self) -> str:
        return f"{self.span}: {self.severity}: {self.message}"


def is_checkable(operator: Operator, is_built_in: bool) -> bool:
    entry = operator.entry
    has_gradient = bool(entry.derivatives or (entry.composite and entry.schema.tensors))
    has_claim = bool(entry.factors or (entry.forward and (entry.composite or is_built_in)))
    # Facts that are only implied are no reason to ask a pack for samples.
    has_facts = entry.facts != Stated() or bool(entry.samples and (entry.kind or entry.sharding))
    return has_facts or (has_gradient and bool(entry.differentiable_outputs)) or has_claim


def verify(table: Table, package: str, operators: Iterable[Operator]) -> Iterator[Finding]:
    """What is wrong or unchecked in these operators of `table`, which `package` was made from."""
    pack = importlib.import_module(package).__pack__
    names = Names(table)
    modules = {entry: group.module for group in names.groups for entry in group.all_entries}
    for operator in operators:
        record = pack.load(f"{modules[operator.entry]}.{names.of[operator.entry].record}")
        with warnings.catch_warnings(action="ignore"):
            yield from _findings(
                operator.entry, list(_outcomes(table, operator.entry, record, pack))
            )


def _outcomes(table: Table, entry: Entry, record: Any, pack: Any) -> Iterator[tuple[Outcome, str]]:
    try:
        texts = [text.value for text in entry.samples] or [samples.default_sample(entry)]
    except samples.NoSample as reason:
        yield Outcome(FIRST_ORDER, None, Inconclusive(str(reason))), ""
        return
    for text in texts:
        for is_complex in (False, True) if entry.complex else (False,):
            outcomes: list[Outcome] = []
            problem = attempt(_run_sample, table, entry, record, pack, text, is_complex, outcomes)
            if problem is not None:
                outcomes.append(Outcome(FIRST_ORDER, None, Inconclusive(str(problem))))
            for outcome in outcomes:
                yield outcome, f"\n  {'complex ' * is_complex}sample: {text}"


def _run_sample(
    table: Table,
    entry: Entry,
    record: Any,
    pack: Any,
    text: str,
    is_complex: bool,
    outcomes: list[Outcome],
) -> None:
    positional, keywords = samples.evaluate(text, entry, table.imports, pack.ops, is_complex)
    arguments = dict(zip(record.names, record.bind(*positional, **keywords), strict=True))

    for argument in entry.inputs:
        if isinstance(arguments[argument.name], np.ndarray):
            arguments[argument.name] = rt.wrap(arguments[argument.name].copy())

    def call(*values: Any) -> Any:
        named = [(a, v) for a, v in zip(entry.schema.arguments, values, strict=True)]
        return record.function(
            *(v for a, v in named if not a.keyword_only),
            **{a.name: v for a, v in named if a.keyword_only},
        )

    # A sample for `verify_through` need not suit the bare call.
    with contextlib.suppress(*[Exception] * bool(entry.verify_through)):
        outcomes += facts.outcomes(record, list(arguments.values()))
    if entry.forward and entry.composite:

        def composite(*values: Any) -> Any:
            return record.composite(*general.prepared(record, values))

        outcomes.append(
            Outcome("`composite`", None, attempt(Case(call, arguments, ()).same_value, composite))
        )
    if entry.factors:
        factors = Case(call, arguments, entry.factors)
        problem = attempt(factors.is_linear_in_each)
        if len(factors.points) > 1 and "pointwise" not in entry.kind:
            problem = problem or attempt(factors.has_no_negative_weight)
        outcomes.append(Outcome("`factors`", None, problem))
    varying = [name for d in entry.derivatives if d.refusal is None for name in d.inputs]
    function = through(table, entry, record, pack) if entry.verify_through else call
    case = Case(function, arguments, varying if entry.derivatives else None, entry.tolerance)
    if "pointwise" in entry.kind and entry.derivatives and not entry.verify_through:
        outcomes.append(Outcome("`kind: pointwise`", None, attempt(case.is_pointwise)))
    is_bare = entry.derivatives and not entry.verify_through and not entry.schema.returns_list
    positions = [entry.schema.outputs.index(name) for name in entry.differentiable_outputs]
    outcomes += case.run(positions if is_bare else None) if positions else ()
    is_sound = all(o.problem is None or isinstance(o.problem, Inconclusive) for o in outcomes)
    if not table.is_built_in and is_sound and (entry.forward or entry.derivatives):
        outcomes += _beyond_samples(entry, case)


def _beyond_samples(entry: Entry, case: Case) -> Iterator[Outcome]:
    """The built-in entries have tests of their own for these, against other libraries."""
    if not case.weights:
        return
    problem = attempt(inputs.check, case, "pointwise" in entry.kind and not entry.verify_through)
    yield Outcome(_OTHER_INPUTS, None, problem)
    for at, (name, _) in enumerate(case.slots if problem is None else ()):
        special = points.special_points(entry)
        yield Outcome(
            "at a special point, the gradient", name, attempt(points.check, case, at, special)
        )


def through(table: Table, entry: Entry, record: Any, pack: Any) -> Callable[..., Any]:
    """The entry's `verify_through`, as a function of its arguments."""
    assert entry.verify_through is not None
    body = resolve_composite(entry.verify_through, entry, table.catalog, Report())
    code = trees.lines(lowering.on_tensors(statement, entry) for statement in body)
    scope = {
        name: table.imports.value(name) for name in trees.names_in(body) if name in table.imports
    }
    scope |= {"ops": pack.ops, "rt": rt}
    exec("\n    ".join([f"def through({', '.join(record.names)}):", *code]), scope)
    return lambda *values: scope["through"](*general.prepared(record, values))


def _findings(entry: Entry, outcomes: list[tuple[Outcome, str]]) -> Iterator[Finding]:
    """The first problem of each check on each input, and then what no sample reached."""
    reported = set()
    for outcome, sample in outcomes:
        if outcome.problem is not None and (outcome.check, outcome.input) not in reported:
            reported.add((outcome.check, outcome.input))
            yield _finding(entry, outcome, sample)
    name = entry.schema.full_name
    tried = {outcome.input for outcome, _ in outcomes if outcome.check == FIRST_ORDER}
    for derivative in entry.derivatives if None not in tried else ():
        for missing in (each for each in derivative.inputs if each not in tried):
            if derivative.refusal is None:
                reason = "no sample gives it, and an output, floating-point values"
                message = f"{name}: the gradient of `{missing}` could not be checked: {reason}"
                yield Finding(derivative.key.span, "error", message)
            else:
                message = f"{name}: `{missing}` is not_implemented, and asking for it raises"
                yield Finding(derivative.key.span, "note", message)
    if not entry.derivatives and not outcomes:
        reason = "no sample has an input and an output that can vary"
        message = f"{name}: the gradient could not be checked: {reason}"
        yield Finding(entry.name.span, "error", message)


def _finding(entry: Entry, outcome: Outcome, sample: str) -> Finding:
    subject = f"{entry.schema.full_name}: {outcome.check}"
    if outcome.input:
        subject += f" of `{outcome.input}`"
    span, problem = _place(entry, outcome), outcome.problem
    if isinstance(problem, Refused):
        return Finding(span, "note", f"{entry.schema.full_name}: {problem}")
    if not isinstance(problem, Inconclusive):
        return Finding(span, "error", f"{subject} is wrong: {problem}{sample}")
    if outcome.check == FIRST_ORDER:
        return Finding(span, "error", f"{subject} could not be checked: {problem}{sample}")
    return Finding(span, "not checked", f"{subject}: {problem}")


def _place(entry: Entry, outcome: Outcome) -> Span:
    """The formula that a check ran."""
    if outcome.check == "forward mode" and entry.tangent:
        return entry.tangent.text.span
    if outcome.check == _OTHER_INPUTS and entry.forward:
        return entry.forward.text.span
    for derivative in entry.derivatives:
        if outcome.input in derivative.inputs:
            return derivative.key.span
    return entry.composite.text.span if entry.composite else entry.name.span
