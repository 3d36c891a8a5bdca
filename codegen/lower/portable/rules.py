"""Each entry as the functions and the record that a pack for another framework holds."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Iterable
from dataclasses import dataclass, replace

from codegen import trees
from codegen.analyse import forwards as analysed
from codegen.analyse.analysis import analyse_entry
from codegen.analyse.model import Gradient, Operator, Table
from codegen.diagnostics import Mistake, Report
from codegen.lower import signatures, tangents
from codegen.lower.naming import note_name
from codegen.lower.portable import forwards
from codegen.lower.portable.formulas import (
    BUILTINS,
    Copier,
    Lowering,
    Target,
    Unspoken,
    has_derivative_of_parts,
)
from codegen.lower.sections import Function, quoted, quoted_derivative
from codegen.lower.zeros import of_grads
from codegen.parse.entry import Entry
from codegen.parse.facts import where_function
from codegen.parse.keys import GRADIENT_NAMES
from codegen.parse.schema import Argument
from codegen.parse.syntax import Formula
from codegen.trees import Block

_MODULES = ("rt", "ops")


@dataclass(frozen=True)
class Rule:
    function: str
    signature: signatures.Signature
    plain_parameters: tuple[str, ...]  # Those of its companions, which take no `out`.
    doc: str
    name: str
    record: tuple[str, ...]
    functions: tuple[Function, ...]
    result: str
    fields: tuple[Argument, ...]
    has_axes: bool  # Whether it learns its shapes from the entry's facts.
    has_objects: bool
    companions: dict[str, str]  # By suffix: `_` for the in-place form, `_vjp` and `_jvp`.
    exports: tuple[tuple[str, str], ...] = ()  # Each public name, and the function behind it.


@dataclass(frozen=True)
class Pack:
    rules: list[Rule]
    words: list[Function]  # The built-in operators that the target has, or can compose,
    hosted: list[Rule]  # and the others.


def lower(table: Table, target: Target, copied: Copier) -> Pack:
    report, rules = Report(), []
    lowerer = _Rules(table, target, copied)
    for operator in table.operators:
        with report:
            rules.append(lowerer.own(operator))
    report.raise_if_any()
    hosted: dict[str, Rule] = {}
    lowerings = dict.fromkeys((lowerer.lowering, lowerer.composing))
    # The formulas of each may call more of them.
    while new := [x for each in lowerings for x in each.ruled.items() if x[1] not in hosted]:
        hosted |= {name: lowerer.built_in(entry, name) for entry, name in new}
    words = [function for each in lowerings for function in each.borrowed.values()]
    return Pack(rules, sorted(words, key=lambda f: f.name), [hosted[x] for x in sorted(hosted)])


def _variables(entry: Entry) -> set[str]:
    formulas = [entry.forward, entry.composite, entry.tangent]
    formulas += [derivative.formula for derivative in entry.derivatives]
    return {*entry.schema.names, *trees.assigned_in(s for f in formulas if f for s in f.body)}


class _Rules:
    def __init__(self, table: Table, target: Target, copied: Copier) -> None:
        self.target, self.catalog, self.copied = target, table.catalog, copied
        entries = table.catalog.entries
        self.taken = {*BUILTINS, *_MODULES, *table.imports.by_name, *signatures.TYPE_NAMES}
        self.taken.update(("primals", "tangents", "options"), *map(_variables, entries))
        own = {entry: self.new_name(entry.schema.name) for entry in entries}
        self.lowering = self.composing = Lowering(target, table.catalog, own, copied)
        if target.is_host and any(map(has_derivative_of_parts, filter(_is_public, entries))):
            self.composing = Lowering(target, table.catalog, own, copied, follows=True)

    def new_name(self, wish: str) -> str:
        name = trees.unused(wish, self.taken)
        self.taken.add(name)
        return name

    def refusal(self, place: Entry | Formula, what: str, hint: str) -> Mistake:
        span = (place.name if isinstance(place, Entry) else place.text).whole
        return Mistake(span, f"a pack for {self.target.name} cannot {what}", hint)

    def check(self, entry: Entry) -> None:
        schema, is_static = entry.schema, self.target.is_static
        if schema.is_in_place or (is_static and {"inplace", "out"} & set(entry.variants)):
            raise self.refusal(entry, "write in place", "return a new array, and only that")
        if self.catalog.by_name[schema.name][0] is not entry:
            raise self.refusal(entry, "have overloads", "give this one a name of its own")
        if schema.is_random:
            raise self.refusal(entry, "take a `Generator`", "take the random numbers as a Tensor")
        if is_static and "?" in (entry.facts.axes or "").replace("...?", ""):
            hint = "pad the result to a size that the options give"
            raise self.refusal(entry, "trace a size that depends on values", hint)
        for name in _variables(entry).intersection(_MODULES):
            raise self.refusal(entry, f"have a variable named `{name}`", "rename it")
        for name in (f"{schema.name}_vjp", f"{schema.name}_jvp") if self.target.is_host else ():
            if name in self.catalog.by_name and _is_public(entry):
                raise self.refusal(entry, f"have two functions named `{name}`", "rename one")

    def lowered(self, body: Block, formula: Formula, entry: Entry, lowering: Lowering) -> Block:
        try:
            return lowering.block(body, entry)
        except Unspoken as what:
            if entry in self.catalog.own:
                raise self.refusal(formula, str(what), what.hint) from None
            reason = entry.schema.name, "its inputs", f"this pack cannot {what}; {what.hint}"
            return (ast.Return(trees.call("rt.not_implemented", *map(ast.Constant, reason))),)

    def own(self, operator: Operator) -> Rule:
        entry, name = operator.entry, operator.schema.name
        self.check(entry)
        rule = self.rule(operator, self.lowering.own[entry], self.values(operator))
        if not _is_public(entry):
            return rule
        suffixes = ["_vjp", "_jvp"] * self.target.is_host + ["_"] * ("inplace" in entry.variants)
        companions = {suffix: self.new_name(name + suffix) for suffix in suffixes}
        places = ({"": rule.function} | companions).items()
        exports = [
            (alias + end, place) for alias in (name, *entry.aliases) for end, place in places
        ]
        return replace(rule, companions=companions, exports=tuple(exports))

    def built_in(self, entry: Entry, name: str) -> Rule:
        assert entry.forward is not None
        operator = analyse_entry(entry, "", self.catalog.home(entry), Report())
        names = tuple(argument.name for argument in entry.schema.arguments)
        code = self.lowering.spoken(entry) or _lines(entry.forward.body)
        rule = self.rule(operator, name, {"host": Function("", names, code)})
        return replace(rule, functions=tuple(map(self.with_kernels, rule.functions)))

    def with_kernels(self, function: Function) -> Function:
        """That the value can be had is known by now. A derivative may never be asked for."""
        try:
            return self.copied(function, False)
        except Unspoken as what:
            return replace(function, code=(f"raise NotImplementedError({what.hint!r})",))

    def values(self, operator: Operator) -> dict[str, Function]:
        """How the value is computed: as a `composite`, or `native`, or on the `host`."""
        entry, forward = operator.entry, operator.forward
        names = tuple(argument.name for argument in entry.schema.arguments)
        if entry.composite and operator.composite and has_derivative_of_parts(entry):
            body = self.lowered(operator.composite, entry.composite, entry, self.composing)
            if entry.differentiable_outputs != entry.schema.outputs:
                what = "hold back the derivative of a `composite`"
                raise self.refusal(entry.composite, what, "use `detach` in the formula")
            if "rt.opaque(" in "".join(_lines(body)):
                what = "differentiate a function that this `composite` calls"
                raise self.refusal(entry.composite, what, "give that function an entry")
            quote = quoted("composite", entry.composite)
            return {"composite": Function("", names, _lines(body), quote)}
        assert forward is not None
        if entry.forward is None:
            body = self.lowered(forward.body, Formula(entry.name), entry, self.lowering)
            return {"native": Function("", names, _lines(body))}
        found = {"host": Function("", names, _lines(forward.body))}
        if not self.target.is_host and (formula := forwards.as_formula(entry, self.catalog)):
            with contextlib.suppress(Unspoken):  # It must need nothing of the host.
                Lowering(self.target, self.catalog, {}, self.copied, is_pure=True).block(
                    formula, entry
                )
                code = _lines(self.lowering.block(formula, entry))
                found["native"] = Function("", names, code, quoted("forward", entry.forward))
        return found

    def rule(self, operator: Operator, function: str, values: dict[str, Function]) -> Rule:
        entry, schema = operator.entry, operator.schema
        stem = f"_{function.strip('_')}"
        result = "list" if schema.returns_list else "tuple"
        if schema.has_named_returns:
            result = self.new_name(f"{stem.title().replace('_', '')}Result")
        values = {key: replace(f, name=self.new_name(f"{stem}_{key}")) for key, f in values.items()}
        record: dict[str, object] = {
            "outputs": schema.outputs != ("result",) and repr(schema.outputs),
            "objects": schema.objects and repr(schema.objects),
            "result": not schema.returns_one and result,
            "promote": operator.promote and repr(operator.promote),
        }
        if "composite" not in values:
            record |= self.facts(operator, stem, values)
        record |= {key: each.name for key, each in values.items()}
        functions = list(values.values())
        if operator.backward is not None:
            record |= self.derivatives(operator, stem, functions)
        types = {argument.name: argument.type for argument in schema.arguments}
        has_out = "out" in entry.variants and entry in self.catalog.own
        return Rule(
            function=function,
            signature=signatures.signature(entry, result, {}, has_out, is_ours=False),
            plain_parameters=signatures.signature(entry, result, {}, False, False).parameters,
            doc=entry.doc or str(schema),
            name=self.new_name(stem.upper()),
            record=(repr(schema.name), repr(types), *(f"{k}={v}" for k, v in record.items() if v)),
            functions=tuple(functions),
            result=result,
            fields=schema.results * schema.has_named_returns,
            has_axes=bool(record.get("axes") or record.get("sharding") or record.get("kind")),
            has_objects=schema.has_objects,
            companions={},
        )

    def facts(
        self, operator: Operator, stem: str, values: dict[str, Function]
    ) -> dict[str, object]:
        """What a trace needs to know of the result, and whether anything else can hold that."""
        entry, schema, facts, forward = (
            operator.entry,
            operator.schema,
            operator.facts,
            operator.forward,
        )
        assert forward is not None
        imports = self.catalog.home(entry).imports
        is_elementwise = "pointwise" in operator.kind or analysed.is_elementwise(entry, imports)
        is_elementwise &= bool(schema.tensors)
        found: dict[str, object] = {
            "elementwise": is_elementwise,
            "fresh": forward.is_arithmetic,
            "floats": {"host", "native"} <= values.keys() and repr(forwards.floats_of(entry)),
        }
        if self.target.is_host or "host" not in values:
            return found
        ufunc = forward.ufunc if entry in self.catalog.own else None
        found["dtype"] = repr(facts.dtype) if facts.dtype else ufunc and ast.unparse(ufunc)
        if not is_elementwise:
            reduces = "reduction" in operator.kind and "dim" in schema.names and schema.returns_one
            found["axes"] = facts.axes and repr(facts.axes)
            found["sharding"] = entry.sharding and repr(entry.sharding)
            found["kind"] = reduces and "('reduction',)"
        if facts.where is not None:
            name = self.new_name(f"{stem}_where")
            values["where"] = Function(name, values["host"].parameters, where_function(facts.where))
        return found

    def derivatives(
        self, operator: Operator, stem: str, functions: list[Function]
    ) -> dict[str, str]:
        """The record's fields for them. Their functions are added to `functions`."""
        entry, backward = operator.entry, operator.backward
        assert backward is not None
        notes = [note for note in backward.notes if not note.isidentifier()]
        notes += [f"{x}.{field}" for x in entry.schema.names for field in ("shape", "dtype")]
        names = {note: trees.unused(note_name(note), _variables(entry)) for note in notes}
        given, pairs = (*entry.schema.names, *names.values()), []
        for gradient in backward.gradients:
            inputs = gradient.derivative.inputs
            name = self.new_name(f"{stem}_grad_{'_'.join(inputs)}")
            body = tuple(
                trees.renamed(line, names) for line in self.gradient(gradient, entry, given)
            )
            quote = quoted_derivative(gradient.derivative)
            functions.append(
                Function(name, _read((*GRADIENT_NAMES, *given), body), _lines(body), quote)
            )
            pairs.append(f"({inputs!r}, {name})")
        tangent = repr(backward.forward_mode)
        if entry.tangent is not None and backward.tangent is not None:
            checks = ast.parse("\n".join(tangents.refusals_in(entry, backward.tangent))).body
            body = tangents.with_zeros(backward.tangent, entry, {}, given)
            body = self.lowered(body, entry.tangent, entry, self.lowering)
            if not entry.schema.returns_list and not self.target.is_host:
                body = _with_known_shapes(body, entry.differentiable_outputs)
            body = tuple(trees.renamed(line, names) for line in body)
            body, tangent = (*checks, *_guarded(body, entry)), self.new_name(f"{stem}_tangent")
            parameters = _read((*(f"{a.name}_t" for a in entry.inputs), *given), body)
            quote = quoted("result", entry.tangent)
            functions.append(Function(tangent, parameters, _lines(body), quote))
        read = {parameter for function in functions for parameter in function.parameters}
        noted = {name: note for note, name in names.items() if name in read}
        return {
            "moving": repr(entry.differentiable_outputs),
            "gradients": f"[{', '.join(pairs)}]",
            "notes": repr(noted) if noted else "",
            "tangent": tangent,
            "complex": "True" * entry.complex,
            "has_indices": "True" * bool(entry.derived),
        }

    def gradient(self, gradient: Gradient, entry: Entry, given: tuple[str, ...]) -> Block:
        derivative, body = gradient.derivative, gradient.body
        inputs = derivative.inputs
        if derivative.refusal is not None:
            reason = (entry.schema.name, ", ".join(inputs), derivative.refusal)
            return (ast.Return(trees.call("rt.not_implemented", *map(ast.Constant, reason))),)
        if entry.has_several_grads:
            if "grads" in (*trees.assigned_in(body), *trees.mutated_in(body)):
                body = (trees.assign("grads", trees.build("grads.all_filled()")), *body)
            else:
                body = of_grads(entry, given).block(body, [None] * len(inputs))
        body = self.lowered(body, derivative.formula, entry, self.lowering)
        if all(a.type == "Tensor" for a in entry.inputs if a.name in inputs):
            body = body if self.target.is_host else _with_known_shapes(body, inputs)
        return _guarded(body, entry)


def _is_public(entry: Entry) -> bool:
    return not entry.schema.name.startswith("_")


def _with_known_shapes(body: Block, names: Iterable[str]) -> Block:
    """An opaque call that gives the formula's value is like the tensors with these names."""
    match body[-1]:
        case ast.Return(ast.Call(function, arguments, keywords)):
            if ast.unparse(function) == "rt.opaque":
                notes = ([trees.name(f"{x}.shape"), trees.name(f"{x}.dtype")] for x in names)
                likes = ast.List([ast.Tuple([*pair], ast.Load()) for pair in notes], ast.Load())
                call = ast.Call(trees.build("rt.opaque_as"), [likes, *arguments], keywords)
                return (*body[:-1], ast.Return(call))
    return body


def _guarded(body: Block, entry: Entry) -> Block:
    """An output that has no derivative must not pass for a constant in a higher one."""
    steady = (*entry.differentiable_outputs, *entry.locally_constant)
    inputs = [trees.name(argument.name) for argument in entry.inputs]
    label = ast.Constant(entry.schema.name)
    first = [
        trees.assign(name, trees.call("rt.unfollowed", label, trees.name(name), *inputs))
        for name in _read(entry.schema.outputs, body)
        if name not in steady
    ]
    return (*first, *body)


def _read(names: Iterable[str], body: Block) -> tuple[str, ...]:
    used = set(trees.names_in(body))
    return tuple(name for name in dict.fromkeys(names) if name in used)


def _lines(body: Block) -> tuple[str, ...]:
    return tuple(trees.lines(body))
