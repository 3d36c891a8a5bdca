"""Runs the checks over a table, and words what they found."""

from __future__ import annotations

import contextlib
import functools
import importlib
import inspect
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from codegen import trees
from codegen.analyse.model import Operator, Table
from codegen.check import replacing
from codegen.check.resolving import resolve_composite
from codegen.commands.verification import facts, inputs, points, samples
from codegen.commands.verification.checks import FIRST_ORDER, Case, Outcome, attempt, values_of
from codegen.commands.verification.differences import Inconclusive, Refused
from codegen.commands.verification.progress import Progress
from codegen.diagnostics import Report, Span
from codegen.lower import lowering
from codegen.lower.naming import Names
from codegen.parse.entry import Entry
from codegen.parse.facts import Stated
from runtime import pack as rt
from runtime.dispatch import general
from runtime.tensor import Tensor

_OTHER_INPUTS, _SPECIAL = "its handling of arrays", "at a special point, the gradient"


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
    has_claim = bool(entry.factors or entry.replaces or entry.switch)
    has_claim = has_claim or bool(entry.forward and (entry.composite or is_built_in))
    # Facts that are only implied are no reason to ask a pack for samples.
    has_facts = entry.facts != Stated() or bool(entry.samples and (entry.kind or entry.sharding))
    return has_facts or (has_gradient and bool(entry.differentiable_outputs)) or has_claim


def verify(table: Table, package: str, operators: Progress) -> Iterator[Finding]:
    """What is wrong or unchecked in these operators of `table`, which `package` was made from."""
    pack = importlib.import_module(package).__pack__
    names = Names(table)
    modules = {entry: group.module for group in names.groups for entry in group.all_entries}
    for operator in operators:
        entry = operator.entry
        record = pack.load(f"{modules[entry]}.{names.of[entry].record}")
        with warnings.catch_warnings(action="ignore"):
            yield from _findings(entry, [*_Trial(table, entry, record, pack, operators).outcomes()])


@dataclass
class _Trial:
    """The checks of one entry, on each of its samples."""

    table: Table
    entry: Entry
    record: rt.Operator
    pack: rt.Pack
    progress: Progress
    case: Case | None = None

    def outcomes(self) -> Iterator[tuple[Outcome, str]]:
        try:
            texts = samples.texts_of(self.entry)
        except samples.NoSample as reason:
            yield Outcome(FIRST_ORDER, None, Inconclusive(str(reason))), ""
            return
        for text in texts:
            for is_complex in (False, True) if self.entry.complex else (False,):
                found: list[Outcome] = []
                if (problem := attempt(self.run, text, is_complex, found)) is not None:
                    found.append(Outcome(FIRST_ORDER, None, Inconclusive(str(problem))))
                for outcome in found:
                    yield outcome, f"\n  {'complex ' * is_complex}sample: {text}"

    def watched(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*values: Any) -> Any:
            self.progress.called(self.case.stage if self.case else "its facts")
            return function(*values)

        return call

    def call(self, *values: Any) -> Any:
        return self.record.call(values)

    def run(self, text: str, is_complex: bool, outcomes: list[Outcome]) -> None:
        entry, record, self.case = self.entry, self.record, None
        drawn = samples.evaluate(text, entry, self.table.imports, self.pack.ops, is_complex)
        arguments = dict(zip(record.names, record.bind(*drawn[0], **drawn[1]), strict=True))
        for argument in entry.inputs:
            if isinstance(arguments[argument.name], np.ndarray):
                arguments[argument.name] = rt.wrap(arguments[argument.name].copy())
        # A sample for `verify_through` need not suit the bare call.
        with contextlib.suppress(*[Exception] * bool(entry.verify_through)):
            outcomes += facts.outcomes(record, list(arguments.values()))
        outcomes += self.claims(arguments, len(drawn[0]), drawn[1])
        varying = [name for d in entry.derivatives if d.refusal is None for name in d.inputs]
        function = through(self.table, entry, record, self.pack) if entry.verify_through else None
        case = Case(
            self.watched(function or self.call),
            arguments,
            varying if entry.derivatives else None,
            entry.tolerance,
        )
        self.case, is_bare = case, bool(entry.derivatives) and not entry.verify_through
        if "pointwise" in entry.kind and is_bare:
            outcomes.append(Outcome("`kind: pointwise`", None, attempt(case.is_pointwise)))
        if positions := list(map(entry.schema.outputs.index, entry.differentiable_outputs)):
            outcomes += case.run(positions if is_bare and not entry.schema.returns_list else None)
        is_sound = all(o.problem is None or isinstance(o.problem, Inconclusive) for o in outcomes)
        # The built-in entries have tests of their own for the rest, against other libraries.
        if not self.table.is_built_in and is_sound and (entry.forward or entry.derivatives):
            outcomes += _beyond_samples(entry, case)
        if case.noise:
            note = f"its values are rough by {case.noise:.0e}, which the checks allow for"
            outcomes.append(Outcome("`forward`", None, Refused(note)))

    def claims(
        self, arguments: dict[str, Any], count: int, keywords: Iterable[str]
    ) -> Iterator[Outcome]:
        """What the entry says of its value. The sample gave `count` arguments by position."""
        entry, record, constant = self.entry, self.record, Case(self.call, arguments, ())
        if entry.forward and entry.composite:

            def composite(*values: Any) -> Any:
                return record.composite(*general.prepared(record, values))

            yield Outcome("`composite`", None, attempt(constant.same_value, composite, "composite"))
        for named in entry.replaces:
            original = replacing.function_of(named, self.table.catalog)
            names = replacing.spellings(named, entry, self.table.catalog)
            given = [*record.names[:count], *keywords]
            function = functools.partial(_as_called, original, names, given, count, record.names)
            if attempt(Case(function, arguments, ()).call, []) is None:  # It may take only numbers.
                yield Outcome(
                    "`replaces`", None, attempt(constant.same_value, function, "replaces")
                )
        if entry.factors:
            factors = Case(self.call, arguments, entry.factors)
            problem = attempt(factors.is_linear_in_each)
            if len(factors.points) > 1 and "pointwise" not in entry.kind:
                problem = problem or attempt(factors.has_no_negative_weight)
            yield Outcome("`factors`", None, problem)


def through(table: Table, entry: Entry, record: rt.Operator, pack: rt.Pack) -> Callable[..., Any]:
    """The entry's `verify_through`, as a function of its arguments."""
    assert entry.verify_through is not None
    body, imports = (
        resolve_composite(entry.verify_through, entry, table.catalog, Report()),
        table.imports,
    )
    code = trees.lines(lowering.on_tensors(statement, entry) for statement in body)
    scope = {name: imports.value(name) for name in trees.names_in(body) if name in imports}
    scope |= {"ops": pack.ops, "rt": rt}
    exec("\n    ".join([f"def through({', '.join(record.names)}):", *code]), scope)
    return lambda *values: scope["through"](*general.prepared(record, values))


def _as_called(
    original: Callable[..., Any],
    theirs: dict[str, str],
    given: list[str],
    count: int,
    names: Sequence[str],
    *values: Any,
) -> list[Tensor]:
    """What a replaced function gives for just those arguments that a sample names."""
    arrays = dict(zip(names, general.each_tensor(values, values_of), strict=True))
    bound = inspect.signature(original).bind_partial() if theirs else None
    if bound is None:
        found = original(*map(arrays.get, given[:count]), **{n: arrays[n] for n in given[count:]})
    else:
        bound.arguments.update({key: arrays[n] for key, n in theirs.items() if n in given})
        found = original(*bound.args, **bound.kwargs)
    results = map(np.asarray, found if isinstance(found, tuple | list) else [found])
    return [rt.wrap(result) for result in results if result.dtype.kind in "biufc"]


def _beyond_samples(entry: Entry, case: Case) -> Iterator[Outcome]:
    if not case.weights:
        return
    case.stage = _OTHER_INPUTS
    problem = attempt(inputs.check, case, "pointwise" in entry.kind and not entry.verify_through)
    yield Outcome(_OTHER_INPUTS, None, problem)
    check = functools.partial(points.check, case, points.special_points(entry))
    for at, (name, _) in enumerate(case.slots if problem is None else ()):
        yield Outcome(_SPECIAL, name, case.attempt(_SPECIAL, check, at))


def _findings(entry: Entry, outcomes: list[tuple[Outcome, str]]) -> Iterator[Finding]:
    """The first problem of each check on each input, and then what no sample reached."""
    reported = set()
    for outcome, sample in outcomes:
        if outcome.problem is not None and (outcome.check, outcome.input) not in reported:
            reported.add((outcome.check, outcome.input))
            yield _finding(entry, outcome, sample)
    name = entry.schema.full_name
    tried = {outcome.input for outcome, _ in outcomes if outcome.check == FIRST_ORDER}
    for derivative in (
        entry.derivatives if None not in tried and not (entry.derived and tried) else ()
    ):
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
