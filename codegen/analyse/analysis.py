"""Entries to Operators: each value resolved, each class named, and the table checked as a whole."""

from __future__ import annotations

import ast
import builtins
from collections import Counter

from codegen import trees
from codegen.analyse.backwards import analyse_backward
from codegen.analyse.forwards import analyse_forward, with_implied
from codegen.analyse.model import Forward, Operator
from codegen.check import forwards, kinds, replacing, resolving
from codegen.check.catalog import Catalog, gives_floats
from codegen.check.marks import entries_of
from codegen.diagnostics import Mistake, Report, listing, nearest
from codegen.parse.entry import Entry
from codegen.parse.facts import Stated
from codegen.parse.keys import FIXED_DTYPES, SAMPLE_FUNCTIONS
from codegen.parse.reading import Text
from codegen.parse.schema import REQUIRED, Schema
from codegen.parse.syntax import check_comments


def analyse(catalog: Catalog, report: Report) -> tuple[Operator, ...]:
    _check_duplicates(catalog, report)
    numbers: Counter[str] = Counter()
    operators = []
    for entry in catalog.entries:
        stem = _class_stem(entry.schema.name)
        operators.append(analyse_entry(entry, f"{stem}Backward{numbers[stem]}", catalog, report))
        numbers[stem] += bool(entry.derivatives)
    _check_recursion(operators, report)
    return tuple(operators)


def _class_stem(name: str) -> str:
    words = name.rstrip("_").removesuffix("_forward").split("_")
    stem = "".join(word[:1].upper() + word[1:] for word in words)
    return stem if stem[:1].isalpha() else f"Op{stem}"


def _check_duplicates(catalog: Catalog, report: Report) -> None:
    by_name: dict[str, Entry] = {}
    by_arguments: dict[object, Entry] = {}
    for entry in catalog.entries:
        schema, text = entry.schema, entry.name
        # An overload's function has its name in lower case.
        name = schema.full_name.lower() if schema.overload else schema.name
        arguments = (schema.name, *((a.type, a.name) for a in schema.arguments))
        if (first := by_name.setdefault(name, entry)) is not entry:
            cure = f"remove one, or name an overload, as in `{schema.name}.other(...)`"
            report.add(text.whole, f"duplicate entry `{schema.full_name}`", _after(first, cure))
        elif (first := by_arguments.setdefault(arguments, entry)) is not entry:
            message = f"`{schema.full_name}` has the arguments of another overload"
            report.add(text.whole, message, _after(first, "no call could reach it; remove one"))
        for alias in entry.aliases:
            if catalog.by_name[alias][0].schema.name != schema.name:
                message = f"the alias `{alias}` is another operator's name"
                report.add(text.whole, message, "remove it")


def _after(first: Entry, cure: str) -> str:
    return f"the first is on line {first.name.span.line + 1}; {cure}"


def _check_recursion(operators: list[Operator], report: Report) -> None:
    calls = {operator.entry: _sure_calls(operator) for operator in operators}
    for entry, reached in calls.items():
        reached = list(reached)
        for callee in reached:
            reached += [other for other in calls.get(callee, ()) if other not in reached]
        if entry.composite is not None and entry in reached:
            message = f"the composite `{entry.schema.name}` calls itself without end"
            report.add(entry.composite.text.whole, message, "rename it, or give it a `forward`")


def _sure_calls(operator: Operator) -> list[Entry]:
    """The entries that a composite with no branches calls whenever it runs."""
    if operator.forward is not None or not operator.composite:
        return []
    first = operator.composite[0]
    nodes = trees.walk(first) if isinstance(first, ast.Return) else []
    if any(isinstance(node, (ast.IfExp, ast.BoolOp, *trees.COMPREHENSIONS)) for node in nodes):
        return []
    return [entries[0] for entries in map(entries_of, nodes) if len(entries) == 1]


def analyse_entry(entry: Entry, class_name: str, catalog: Catalog, report: Report) -> Operator:
    forward = declared = None
    with report:
        if entry.forward is not None:
            forwards.check_forward(entry, catalog, report)
            forward = analyse_forward(entry, catalog)
        elif entry.composite is None:
            declared = _declaration(entry, catalog)
            forward = _borrowed_forward(entry, declared, catalog)
    composite = _composite(entry, catalog, report)
    _check_other_keys(entry, catalog, report)
    kind = entry.kind
    if declared is not None and not kind:
        # A new derivative changes what is linear, but not how the value is laid out.
        kind = tuple(word for word in declared.kind if word in ("pointwise", "reduction"))
    backward = analyse_backward(entry, class_name, kind, catalog, report)
    promote = _promotion(entry, declared or entry, kind, catalog)
    facts = entry.facts
    if declared is not None and facts == Stated() and declared.facts.where is None:
        facts = declared.facts if declared.schema.arguments == entry.schema.arguments else facts
    elif entry.forward is not None and forward is not None:
        facts = with_implied(entry, forward, catalog.imports)
    return Operator(entry, forward, composite, backward, kind, promote, facts)


def _composite(entry: Entry, catalog: Catalog, report: Report) -> trees.Block | None:
    if entry.composite is None:
        return None
    body = resolving.composite_of(entry, catalog)
    if body is None:  # It has a mistake, which only this pass reports.
        with report:
            resolving.resolve_composite(entry.composite, entry, catalog, report)
    return body


def _check_other_keys(entry: Entry, catalog: Catalog, report: Report) -> None:
    for formula in filter(
        None, (entry.patch, *entry.ufuncs, entry.facts.where, entry.facts.combine)
    ):
        with report:
            forwards.check_python(formula, entry, catalog, report)
    for named in entry.ufuncs:
        if catalog.claim(entry, named) is None and not catalog.imports.is_past:
            report.add(named.text.whole, "this is not a ufunc", "name one, such as `np.add`")
    for named in entry.replaces:
        with report:
            replacing.check(named, entry, catalog, report)
    with report:
        for sample in entry.samples:
            _check_sample(sample, catalog)
    with report:
        if entry.verify_through is not None:
            resolving.resolve_composite(entry.verify_through, entry, catalog, report)


def _check_sample(sample: Text, catalog: Catalog) -> None:
    check_comments(sample)
    try:
        call = ast.parse(f"f({sample.value}\n)", mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        hint = 'quote each one whole, as in `["rand(2, 3), dim=1"]`'
        raise Mistake(sample.whole, "this sample is not an argument list", hint) from None
    local = {*SAMPLE_FUNCTIONS, *trees.assigned_in(call), "f"}
    for name in trees.names_in(call):
        is_known = name in local or name in catalog.imports or hasattr(builtins, name)
        if not is_known and not catalog.function(name):
            otherwise = f"samples are drawn with {listing(SAMPLE_FUNCTIONS)}"
            hint = nearest(name, SAMPLE_FUNCTIONS, otherwise)
            at = sample.value.find(name)
            raise Mistake(sample.at(at, at + len(name)), f"unknown name `{name}` in a sample", hint)


def _declaration(entry: Entry, catalog: Catalog) -> Entry:
    """The operator that an entry with no `forward` gives a derivative to."""
    name, span = entry.schema.plain_name, entry.name.whole
    candidates = []
    if entry.schema.is_in_place:
        candidates = [e for e in catalog.by_name.get(name, []) if e.forward or e.composite]
    if not candidates and catalog.built_in and not name.startswith("_"):
        candidates = catalog.built_in.function(name)
    for candidate in candidates:
        if _matches(entry.schema, candidate.schema):
            return candidate
    if candidates:
        signatures = "".join(f"\n    {candidate.schema}" for candidate in candidates)
        message = f"this schema matches no declaration of `{name}`"
        raise Mistake(span, message, f"add a `forward`, or use one of:{signatures}")
    hint = nearest(name, [known for known in catalog.names() if known != name], "")
    message = f"`{name}` has no `forward` or `composite`, and no operator of that name is declared"
    raise Mistake(span, message, f"add `forward:` with its value on ndarrays; {hint}".strip("; "))


def _matches(schema: Schema, declared: Schema) -> bool:
    """The same arguments, though trailing ones with defaults may be left out."""
    given = [(argument.type, argument.name) for argument in schema.arguments]
    return (
        given == [(argument.type, argument.name) for argument in declared.arguments[: len(given)]]
        and all(argument.default is not REQUIRED for argument in declared.arguments[len(given) :])
        and [output.type for output in schema.returns]
        == [output.type for output in declared.returns]
    )


def _borrowed_forward(entry: Entry, declared: Entry, catalog: Catalog) -> Forward:
    namespace = "ops" if declared in catalog.own else "rt.ops"
    call = trees.call(f"{namespace}.{declared.schema.name}")
    for argument in declared.schema.arguments[: len(entry.schema.arguments)]:
        value = kinds.variable(argument.name, kinds.of_argument(argument))
        if argument.keyword_only:
            call.keywords.append(ast.keyword(argument.name, value))
        else:
            call.args.append(value)
    kinds.typed(call, kinds.of_result(declared.schema), entries=(declared,))
    return Forward((ast.Return(call),), None, is_arithmetic=False, is_borrowed=True)


def _promotion(
    entry: Entry, source: Entry, kind: tuple[str, ...], catalog: Catalog
) -> tuple[str, tuple[str, ...]] | None:
    rule, names = entry.promote or source.promote or ("", ())
    if not rule and "pointwise" in kind and (source.forward or source is not entry):
        home = catalog.home(source)
        claim = home.claim(source) or home.claim(source, *source.ufuncs[:1])
        rule = "float" if claim and gives_floats(home.imports.lookup(claim.function)) else "common"
    if rule in ("", "none") or not entry.schema.tensors:
        return None
    if not names:
        tensors = (
            entry.inputs if entry.inputs and rule not in FIXED_DTYPES else entry.schema.tensors
        )
        names = tuple(
            a.name
            for a in entry.schema.arguments
            if a in tensors or (a.base == "Scalar" and not a.is_list and not a.keyword_only)
        )
    known = {argument.name for argument in entry.schema.arguments}
    return rule, tuple(name for name in names if name in known)
