"""Entries to Operators: formulas resolved, saving worked out, and classes named."""

from __future__ import annotations

import ast
import builtins
from collections import Counter
from typing import Any

from codegen import blocks, forwards, kinds, trees
from codegen.catalog import Catalog, is_ufunc
from codegen.diagnostics import Mistake, Report, listing, nearest
from codegen.entries import SAMPLE_FUNCTIONS
from codegen.expressions import entries_of, is_marked
from codegen.model import Backward, Entry, Forward, Gradient, Operator
from codegen.reading import Text
from codegen.saving import analyse_gradient
from codegen.schema import REQUIRED, Schema


def analyse(catalog: Catalog, report: Report) -> tuple[Operator, ...]:
    _check_duplicates(catalog, report)
    numbers: Counter[str] = Counter()
    operators = []
    for entry in catalog.entries:
        stem = _class_stem(entry.schema.name)
        operators.append(_operator(entry, f"{stem}Backward{numbers[stem]}", catalog, report))
        numbers[stem] += bool(entry.derivatives)
    _check_recursion(operators, report)
    return tuple(operators)


def _class_stem(name: str) -> str:
    words = name.rstrip("_").removesuffix("_forward").split("_")
    stem = "".join(word[:1].upper() + word[1:] for word in words)
    return stem if stem[:1].isalpha() else f"Op{stem}"


def _check_duplicates(catalog: Catalog, report: Report) -> None:
    seen: dict[object, Entry] = {}
    for entry in catalog.entries:
        schema = entry.schema
        signature = (schema.name, tuple((a.type, a.name) for a in schema.arguments))
        claims: list[tuple[object, str, str]] = [
            (
                schema.full_name.lower() if schema.overload else schema.name,
                f"duplicate entry `{schema.full_name}`",
                f"remove one, or name an overload, as in `{schema.name}.other(...)`",
            )
        ]
        claims.append(
            (
                signature,
                f"`{schema.full_name}` has the arguments of another overload",
                "no call could reach it; remove one",
            )
        )
        for key, message, hint in claims:
            first = seen.setdefault(key, entry)
            if first is not entry:
                report.add(
                    entry.name.whole,
                    message,
                    f"the first is on line {first.name.span.line + 1}; {hint}",
                )
                break
        for alias in entry.aliases:
            if catalog.by_name[alias][0].schema.name != schema.name:
                report.add(
                    entry.name.whole, f"the alias `{alias}` is another operator's name", "remove it"
                )


def _check_recursion(operators: list[Operator], report: Report) -> None:
    for operator in operators:
        first = operator.composite[0] if operator.composite and operator.forward is None else None
        if isinstance(first, ast.Return) and not any(
            isinstance(n, ast.IfExp) for n in trees.walk(first)
        ):
            if any(entries_of(node) == (operator.entry,) for node in trees.walk(first)):
                assert operator.entry.composite is not None
                message = f"the composite `{operator.schema.name}` calls itself without end"
                report.add(
                    operator.entry.composite.text.whole,
                    message,
                    "rename it, or give it a `forward`",
                )


def _operator(entry: Entry, class_name: str, catalog: Catalog, report: Report) -> Operator:
    forward = composite = declared = None
    with report:
        if entry.forward is not None:
            forwards.check_python(entry.forward, entry, catalog, report)
            if (
                not isinstance(entry.forward.expression, ast.Call | ast.BinOp)
                or "yield" in entry.forward.text.value
                or "await" in entry.forward.text.value
            ):
                forwards.check_compiles(entry.forward)
            forward = forwards.analyse_forward(entry, catalog)
        elif entry.composite is None:
            declared = _declaration(entry, catalog)
            forward = _borrowed_forward(entry, declared, catalog)
    if entry.composite is not None:
        composite = blocks.composite_of(entry, catalog)
        if composite is None:
            with report:
                blocks.resolve_composite(entry.composite, entry, catalog, report)
    for formula in filter(None, (entry.patch, entry.ufunc)):
        with report:
            forwards.check_python(formula, entry, catalog, report)
    with report:
        if entry.ufunc is not None and catalog.claim(entry) is None:
            raise Mistake(
                entry.ufunc.text.whole, "this is not a ufunc", "name one, such as `np.add`"
            )
    with report:
        for sample in entry.samples:
            _check_sample(sample, catalog)
    with report:
        if entry.verify_through is not None:
            blocks.resolve_composite(entry.verify_through, entry, catalog, report)
    # A new derivative changes what is linear, but not how the value is laid out.
    inherited = (
        [kind for kind in declared.kind if kind in ("pointwise", "reduction")] if declared else []
    )
    kind = entry.kind or tuple(inherited)
    backward = _backward(entry, class_name, kind, catalog, report)
    return Operator(
        entry,
        forward,
        composite,
        backward,
        kind,
        _promotion(entry, declared or entry, kind, catalog),
    )


def _check_sample(sample: Text, catalog: Catalog) -> None:
    try:
        call = ast.parse(f"f({sample.value}\n)", mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        hint = 'quote each one whole, as in `["rand(2, 3), dim=1"]`'
        raise Mistake(sample.whole, "this sample is not an argument list", hint) from None
    local = {*SAMPLE_FUNCTIONS, *trees.assigned_in(call), "f"}
    for name in trees.names_in(call):
        if not (
            name in local
            or name in catalog.imports
            or catalog.function(name)
            or hasattr(builtins, name)
        ):
            hint = nearest(
                name, SAMPLE_FUNCTIONS, f"samples are drawn with {listing(SAMPLE_FUNCTIONS)}"
            )
            at = sample.value.find(name)
            raise Mistake(sample.at(at, at + len(name)), f"unknown name `{name}` in a sample", hint)


def _declaration(entry: Entry, catalog: Catalog) -> Entry:
    """The operator that an entry with no `forward` gives a derivative to."""
    schema = entry.schema
    name = schema.name[:-1] if schema.is_in_place else schema.name
    own = (
        [e for e in catalog.by_name.get(name, []) if e.forward or e.composite]
        if schema.is_in_place
        else []
    )
    candidates = own or (
        catalog.built_in.function(name) if catalog.built_in and name[0] != "_" else []
    )
    for candidate in candidates:
        if _matches(schema, candidate.schema):
            return candidate
    if candidates:
        signatures = "".join(f"\n    {candidate.schema}" for candidate in candidates)
        message = f"this schema matches no declaration of `{name}`"
        raise Mistake(entry.name.whole, message, f"add a `forward`, or use one of:{signatures}")
    hint = nearest(name, [known for known in catalog.names() if known != name], "")
    message = f"`{name}` has no `forward` or `composite`, and no operator of that name is declared"
    raise Mistake(
        entry.name.whole, message, f"add `forward:` with its value on ndarrays; {hint}".strip("; ")
    )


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
        value = blocks.variable(argument.name, kinds.of_argument(argument))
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
        claim = home.claim(source)
        ufunc: Any = claim and home.imports.lookup(claim[0])
        floats_only = is_ufunc(ufunc) and all(loop[-1] in "efdgFDGO" for loop in ufunc.types)
        rule = "float" if floats_only else "common"
    if rule in ("", "none") or not entry.schema.tensors:
        return None
    if not names:
        tensors = entry.inputs or entry.schema.tensors
        names = tuple(
            a.name
            for a in entry.schema.arguments
            if a in tensors or (a.base == "Scalar" and not a.is_list and not a.keyword_only)
        )
    known = {argument.name for argument in entry.schema.arguments}
    return rule, tuple(name for name in names if name in known)


def _backward(
    entry: Entry, class_name: str, kind: tuple[str, ...], catalog: Catalog, report: Report
) -> Backward | None:
    gradients = []
    mistakes = len(report.diagnostics)
    for derivative in entry.derivatives:
        if derivative.refusal is not None:
            gradients.append(Gradient(derivative, (), (), (), opaque_in_grad=False))
            continue
        with report:
            body = blocks.resolve_gradient(derivative, entry, catalog, report)
            gradients.append(analyse_gradient(derivative, body, entry, catalog))
    if len(report.diagnostics) == mistakes:
        blocks.check_grads_used(entry, report)
    tangent = None
    with report:
        if entry.tangent is not None and not entry.derivatives and entry.forward is None:
            raise Mistake(
                entry.tangent.text.whole, "`result` needs gradient formulas beside it", "remove it"
            )
        if entry.tangent is not None and entry.derivatives:
            tangent = blocks.resolve_tangent(entry, catalog, report)
    if not gradients:
        return None
    names = dict.fromkeys(
        (*(argument.name for argument in entry.schema.arguments), *entry.schema.outputs)
    )
    readers = {
        name: tuple(i for g in gradients if name in g.values for i in g.derivative.inputs)
        for name in names
    }
    counts = [f"len({argument.name})" for argument in entry.inputs if argument.is_list]
    notes = tuple(sorted({*counts, *(note for gradient in gradients for note in gradient.notes)}))
    is_single = len(entry.schema.returns) == 1 and not entry.schema.returns_list
    is_diagonal = "pointwise" in kind and not entry.has_several_grads and not counts
    refuses = any(derivative.refusal is not None for derivative in entry.derivatives)
    if tangent is not None:
        forward_mode = "formula"
    elif {"linear", "view"} & set(kind) and not refuses:
        forward_mode = "linear"
    else:
        forward_mode = "pointwise" if is_diagonal else "transpose"
    blockwise = (
        is_diagonal
        and is_single
        and not any(note.endswith(".shape") for note in notes)
        and all(_suits_blocks(g.body, catalog) for g in gradients)
    )
    saves = tuple((name, inputs) for name, inputs in readers.items() if inputs)
    return Backward(class_name, tuple(gradients), saves, notes, blockwise, forward_mode, tangent)


def _suits_blocks(body: trees.Block, catalog: Catalog) -> bool:
    for node in trees.walk(body):
        on_tensor = (
            kinds.kind_of(getattr(node, "value", None) or node).is_tensor
            if isinstance(node, ast.Subscript | ast.Attribute)
            else False
        )
        if (
            is_marked(node, "opaque")
            or (on_tensor and getattr(node, "attr", "") != "dtype")
            or isinstance(getattr(node, "op", None), ast.MatMult)
            or any("pointwise" not in e.kind and e.schema.name != "conj" for e in entries_of(node))
            or any(forwards.walks_own_blocks(e, catalog.home(e).imports) for e in entries_of(node))
        ):
            return False
    return True
