"""Everything that the templates lay out: one record for each operator and each name."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import dataclass

from codegen import trees
from codegen.analyse import forwards
from codegen.analyse.model import Forward, Operator, Table
from codegen.lower import bodies, sections, signatures, tangents
from codegen.lower.filling import LINE_LENGTH, filled
from codegen.lower.lowering import ArrayLowering, Scope, on_tensors
from codegen.lower.naming import (
    EntryNames,
    Group,
    Names,
    local_names,
    parameter_names,
)
from codegen.lower.sections import Body, Function
from codegen.lower.short_paths import ShortPath, short_path
from codegen.lower.signatures import Signature
from codegen.parse.entry import Entry
from codegen.parse.facts import where_function
from codegen.parse.schema import Argument


@dataclass(frozen=True)
class BackwardClass:
    name: str
    bases: tuple[str, ...]  # Its base class, and its traits as keywords.
    attributes: tuple[tuple[str, str], ...]
    incoming: str
    on_arrays: Body
    on_tensors: Body | None  # None where it would be the same text.
    tangent: Body | None


@dataclass(frozen=True)
class OperatorLayout:
    names: EntryNames
    doc: str | None
    result_fields: tuple[Argument, ...]
    functions: tuple[Function, ...]
    backward: BackwardClass | None
    signature: Signature
    short_path: ShortPath | None
    otherwise: str  # The method of its record that takes every call which `short_path` does not.
    record: tuple[str, ...]  # The lines of its `rt.Operator`.


@dataclass(frozen=True)
class Chooser:
    """A function that picks an overload, writes in place, or both."""

    name: str
    doc: str
    signatures: tuple[Signature, ...]
    overloads: str | None  # The name of its `rt.Overloads`.
    records: tuple[str, ...]
    in_place: bool


class ModuleLayout:
    """Lays out the groups of one module."""

    def __init__(self, table: Table, names: Names) -> None:
        self.table, self.names = table, names
        self.arrays = ArrayLowering(table.catalog, names)
        self.defined: set[str] = set()

    def operator(self, operator: Operator) -> OperatorLayout:
        entry, catalog = operator.entry, self.table.catalog
        names, renames = self.names.of[entry], parameter_names(entry, catalog)
        forward = self.arrays.forward(entry) if entry.forward else operator.forward
        private = []
        if forward is not None and forward.ufunc is None:
            private.append(self.forward(operator, forward))
        if entry.composite is not None:
            private.append(self.composite(operator))
        private += _fact_functions(operator, names).values()
        self.defined.update(function.name for function in private)
        has_out = "out" in entry.variants and not entry.schema.is_in_place
        signature = signatures.signature(entry, names.results, renames, has_out)
        path = short_path(operator, forward, names, signature)
        return OperatorLayout(
            names,
            entry.doc or (None if entry.schema.name.startswith("_") else str(entry.schema)),
            entry.schema.results if entry.schema.has_named_returns else (),
            tuple(private),
            self.backward(operator) if operator.backward else None,
            signature,
            path,
            "dispatch" if path or entry.schema.has_objects else "run",
            tuple(self.record(operator, forward)),
        )

    def composite(self, operator: Operator) -> Function:
        entry, resolved = operator.entry, operator.composite
        assert entry.composite is not None and resolved is not None
        renames = local_names(entry, self.table.catalog, resolved)
        body = [on_tensors(sections.renamed_variables(line, renames), entry) for line in resolved]
        parameters = tuple(renames.get(a.name, a.name) for a in entry.schema.arguments)
        code = (*sections.declarations(body, parameters), *trees.lines(body))
        quote = sections.quoted("composite", entry.composite)
        return Function(self.names.of[entry].composite, parameters, code, quote)

    def forward(self, operator: Operator, forward: Forward) -> Function:
        entry = operator.entry
        given = [argument.name for argument in entry.schema.arguments]
        renames = {"rt": trees.unused("rt_", given)} if "rt" in given else {}
        body = forward.body
        if forward.is_borrowed:
            body = self.arrays.block(body, Scope(given))
        parameters = tuple(renames.get(name, name) for name in given)
        is_trusted = self.table.is_built_in or forward.is_arithmetic or forward.is_borrowed
        guards = {}
        if not is_trusted and "view" not in operator.kind:
            used = trees.names_in(body)
            guards = {a.name: "rt.read_only" for a in entry.schema.tensors if a.name in used}
        if entry.schema.is_in_place and not forward.is_arithmetic:
            guards[given[0]] = "np.array"  # It may write to this one, as its name says.
        code = sections.declarations(body, parameters)
        for argument, name in zip(given, parameters, strict=True):
            if argument in guards:
                code.append(f"{name} = {guards[argument]}({name})")
        code += trees.lines(trees.renamed(statement, renames) for statement in body)
        is_blockwise = (
            is_trusted
            and "pointwise" in operator.kind
            and len(entry.schema.returns) == 1
            and not forwards.walks_own_blocks(entry, self.table.imports)
        )
        decorator = "rt.blockwise" if is_blockwise else None
        return Function(self.names.of[entry].forward, parameters, tuple(code), (), decorator)

    def source(self, operator: Operator) -> tuple[tuple[str, ...], str, tuple[str, ...]]:
        """An entry's `forward` as text that stands without the runtime."""
        body = self.arrays.forward(operator.entry).body
        parameters = tuple(argument.name for argument in operator.schema.arguments)
        used = set(trees.names_in(body)) - set(parameters)
        imports = tuple(str(item) for item in self.table.imports.all if item.name in used)
        return parameters, "\n".join(trees.lines(body)), imports

    def backward(self, operator: Operator) -> BackwardClass:
        entry, backward = operator.entry, operator.backward
        assert backward is not None
        prepared = bodies.Bodies(operator, self.table.catalog)
        for_arrays, for_tensors = prepared.on_arrays(self.arrays), prepared.on_tensors()
        opaque = tuple(
            name for g in backward.gradients if g.opaque_in_grad for name in g.derivative.inputs
        )
        inputs = tuple(argument.name for argument in entry.inputs)
        outputs = entry.differentiable_outputs
        attributes = {
            "inputs": inputs if entry.inputs != entry.schema.tensors else None,
            "outputs": outputs if outputs != ("result",) else None,
            "saves": dict(backward.saves),
            "copies": backward.copies,
            "notes": backward.notes,
            "opaque_inputs": opaque,
        }
        stated = [(name, repr(value)) for name, value in attributes.items() if value]
        traits = [f"forward_mode={backward.forward_mode!r}"] * (
            backward.forward_mode != "transpose"
        )
        traits += ["blockwise=True"] * backward.blockwise
        traits += ["assumes_real=False"] * (not backward.assumes_real)
        return BackwardClass(
            backward.class_name,
            ("rt.Backward", *traits),
            tuple(stated),
            "grads" if entry.has_several_grads else "grad",
            for_arrays,
            None if for_tensors == for_arrays else for_tensors.unquoted(),
            tangents.body(operator, self.table.catalog) if backward.tangent else None,
        )

    def record(self, operator: Operator, forward: Forward | None) -> list[str]:
        entry, schema, names = operator.entry, operator.schema, self.names.of[operator.entry]
        several = "list" if schema.returns_list else "tuple" if len(schema.results) > 1 else None
        facts, combination = operator.facts, operator.facts.combination
        has_objects = schema.has_objects and forward is not None
        keywords = {
            "objects": has_objects and repr(schema.objects),
            "outputs": repr(schema.outputs) if schema.outputs != ("result",) else None,
            "returns": names.results if schema.has_named_returns else several,
            "forward": forward and (ast.unparse(forward.ufunc) if forward.ufunc else names.forward),
            "composite": entry.composite and names.composite,
            "backward": operator.backward and operator.backward.class_name,
            "kind": operator.kind and repr(operator.kind),
            "promote": _stated_promotion(operator),
            "layout": _stated_layout(entry),
            "factors": entry.factors and repr(entry.factors),
            "locally_constant": entry.locally_constant and repr(entry.locally_constant),
            "switch": entry.switch and repr(entry.switch),
            "complex": entry.complex and "True",
            "sharding": entry.sharding and repr(entry.sharding),
            "axes": facts.axes and repr(facts.axes),
            "dtype": facts.dtype and repr(facts.dtype),
            "combine": combination and repr(combination.how),
            "added": combination and combination.added and repr(combination.added),
            "fresh": facts.fresh and "True",
            **{key: function.name for key, function in _fact_functions(operator, names).items()},
        }
        # Only the schema can hold a user's text; the other strings are names and rules.
        stated = [f"{k}={v}".replace("'", '"') for k, v in keywords.items() if v]
        text = repr(str(schema))
        text = text if '"' in text else f'"{text[1:-1]}"'
        kind = "ObjectOperator" if has_objects else "Operator"
        return filled_call(f"{names.record} = rt.{kind}", [text, names.function, *stated])

    def choosers(self, group: Group) -> list[Chooser]:
        found = []
        if len(group.entries) > 1:
            found.append(self.chooser(group.function, group.entries, in_place=False))
        if group.in_place:
            found.append(self.chooser(group.in_place_function, group.in_place, in_place=True))
        return found

    def chooser(self, name: str, entries: tuple[Entry, ...], in_place: bool) -> Chooser:
        suffix = "IN_PLACE" if in_place else "OVERLOADS"
        private = "_" if name.startswith("_") else ""
        has_out = not in_place
        return Chooser(
            name=name,
            doc=_in_place_doc(entries[0]) if in_place else _overloads_doc(entries),
            signatures=tuple(signature_of(self.table, self.names, e, has_out) for e in entries),
            overloads=f"_{name.strip('_').upper()}_{suffix}{private}" if entries[1:] else None,
            records=tuple(self.names.of[entry].record for entry in entries),
            in_place=in_place,
        )

    def borrowed(self) -> list[Function]:
        """The array functions that this module's bodies call, and that it does not have anyway."""
        needed = sorted(set(self.arrays.called) - self.defined)
        return [self.arrays.functions[name] for name in needed]


def _fact_functions(operator: Operator, names: EntryNames) -> dict[str, Function]:
    """The code among an entry's facts, by the keyword that its record takes it under."""
    facts, bodies = operator.facts, {}
    if facts.where is not None:
        bodies["where"] = where_function(facts.where)
    if facts.combination is not None and facts.combination.term is not None:
        bodies["term"] = (f"return {ast.unparse(facts.combination.term)}",)
    parameters = tuple(argument.name for argument in operator.schema.arguments)
    return {
        key: Function(f"{names.forward}_{key}", parameters, code) for key, code in bodies.items()
    }


def _overloads_doc(entries: tuple[Entry, ...]) -> str:
    docs = dict.fromkeys(entry.doc for entry in entries if entry.doc)
    return "\n\n".join([*docs, "\n".join(str(entry.schema) for entry in entries)])


def _in_place_doc(entry: Entry) -> str:
    schema = entry.schema
    if schema.is_in_place and entry.doc:
        return entry.doc
    return f"`{schema.name.rstrip('_')}`, written over `{schema.arguments[0].name}`."


def signature_of(table: Table, names: Names | None, entry: Entry, has_out: bool) -> Signature:
    renames = parameter_names(entry, table.catalog)
    return signatures.signature(
        entry,
        names.of[entry].results if names else None,
        renames,
        has_out and "out" in entry.variants,
    )


def filled_call(function: str, arguments: Sequence[str]) -> list[str]:
    """The lines of a call, of which all but the first are to be indented."""
    items = [f"{argument}," for argument in (f"{function}({arguments[0]}", *arguments[1:])]
    items[-1] = f"{items[-1][:-1]})"
    return filled(items, " ", LINE_LENGTH - 4)


def _stated_promotion(operator: Operator) -> str:
    """The rule alone, where it holds for just the Tensor arguments."""
    if operator.promote is None:
        return ""
    rule, names = operator.promote
    is_usual = names == tuple(argument.name for argument in operator.schema.tensors)
    return repr(rule if is_usual and not operator.schema.has_objects else operator.promote)


def _stated_layout(entry: Entry) -> str:
    """Nothing, where the record implies the same."""
    implied = {"operands" if "pointwise" in entry.kind else "rows"} if entry.forward else set()
    return "" if set(entry.layout) <= implied else repr(entry.layout)
