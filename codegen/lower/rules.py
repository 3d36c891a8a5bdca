"""Each entry as the functions and the record that a pack for another framework holds."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from codegen import trees
from codegen.analyse.model import Operator, Table
from codegen.check import resolving
from codegen.diagnostics import Mistake, Report
from codegen.lower import tangents
from codegen.lower.portable import BUILTINS, Function, Lowering, Target, Unspoken, parameters_of
from codegen.lower.sections import quoted, quoted_derivative
from codegen.lower.zeros import of_grads
from codegen.parse.entries import GRADIENT_NAMES
from codegen.parse.entry import Derivative, Entry
from codegen.parse.syntax import Formula
from codegen.trees import Block

_MODULES = ("rt", "ops")


@dataclass(frozen=True)
class Rule:
    exports: tuple[tuple[str, str], ...]  # Each public name, and the function behind it.
    function: str
    parameters: tuple[str, ...]
    arguments: tuple[str, ...]
    doc: str
    rule: str
    record: tuple[str, ...]
    functions: tuple[Function, ...]
    result: str
    fields: tuple[str, ...]
    companions: tuple[str, ...]  # Its `_vjp` and `_jvp`, if the target has no transforms.


def lower(table: Table, target: Target) -> tuple[list[Rule], list[Function]]:
    """The table's rules, and the built-in operators that they call."""
    report, rules = Report(), []
    lowerer = _Rules(table, target)
    for operator in table.operators:
        with report:
            rules.append(lowerer.rule(operator))
    report.raise_if_any()
    return rules, sorted(lowerer.lowering.borrowed.values(), key=lambda function: function.name)


def _formulas(entry: Entry) -> Iterator[Formula]:
    yield from filter(None, (entry.forward, entry.composite, entry.tangent))
    yield from (derivative.formula for derivative in entry.derivatives)


def _variables(entry: Entry) -> set[str]:
    assigned = [name for formula in _formulas(entry) for name in trees.assigned_in(formula.body)]
    return {*assigned, *entry.schema.outputs, *(a.name for a in entry.schema.arguments)}


class _Rules:
    def __init__(self, table: Table, target: Target) -> None:
        self.target, self.catalog = target, table.catalog
        entries = table.catalog.entries
        self.taken = {*BUILTINS, *_MODULES, *table.imports.by_name, "NamedTuple"}
        self.taken.update(("primals", "tangents", "options"), *map(_variables, entries))
        own = {entry: self.new_name(entry.schema.name) for entry in entries}
        self.lowering = Lowering(target, table.catalog, own)

    def new_name(self, wish: str) -> str:
        name = trees.unused(wish, self.taken)
        self.taken.add(name)
        return name

    def refusal(self, place: Entry | Formula, what: str, hint: str) -> Mistake:
        span = (place.name if isinstance(place, Entry) else place.text).whole
        return Mistake(span, f"a pack for {self.target.name} cannot {what}", hint)

    def check(self, entry: Entry) -> None:
        schema = entry.schema
        if schema.is_in_place:
            raise self.refusal(entry, "write in place", "return a new array")
        if self.catalog.by_name[schema.name][0] is not entry:
            raise self.refusal(entry, "have overloads", "give this one a name of its own")
        if any(argument.base == "Generator" for argument in schema.arguments):
            raise self.refusal(entry, "take a `Generator`", "take the random numbers as a Tensor")
        for name in _variables(entry).intersection(_MODULES):
            raise self.refusal(entry, f"have a variable named `{name}`", "rename it")
        for name in (f"{schema.name}_vjp", f"{schema.name}_jvp") if self.target.is_host else ():
            if name in self.catalog.by_name and not name.startswith("_"):
                raise self.refusal(entry, f"have two functions named `{name}`", "rename one")

    def lowered(self, body: Block, formula: Formula, entry: Entry) -> Block:
        try:
            return self.lowering.block(body, entry)
        except Unspoken as what:
            hint = "write it with other operators, or give it an entry with a `forward`"
            raise self.refusal(formula, str(what), hint) from None

    def rule(self, operator: Operator) -> Rule:
        entry, schema = operator.entry, operator.schema
        self.check(entry)
        stem, names = f"_{schema.name.lstrip('_')}", tuple(a.name for a in schema.arguments)
        is_public = not schema.name.startswith("_")
        record = [repr(schema.name), repr({a.name: a.type for a in schema.arguments})]
        result = "list" if schema.returns_list else "tuple"
        if schema.has_named_returns:
            result = self.new_name(f"{stem.title().replace('_', '')}Result")
        if schema.outputs != ("result",):
            record.append(repr(schema.outputs))
        if not schema.returns_one:
            record.append(f"result={result}")
        if operator.promote is not None:
            tensors = [a.name for a in schema.tensors if a.name in operator.promote[1]]
            record.append(f"promote={(operator.promote[0], tuple(tensors))!r}")
        key, body, quote = self.value(operator, is_public)
        functions = [Function(self.new_name(f"{stem}_forward"), names, _lines(body), quote)]
        record.append(f"{key}={functions[0].name}")
        is_arithmetic = key != "composite" and operator.forward and operator.forward.is_arithmetic
        uses_all = {a.name for a in schema.tensors} <= set(trees.names_in(body))
        broadcasts = "pointwise" in operator.kind or (
            is_arithmetic and key == "native" and uses_all
        )
        if key != "composite" and schema.tensors and broadcasts:
            record.append("elementwise=True")
        record += ["fresh=True"] * bool(is_arithmetic and key == "host")
        if operator.backward is not None:
            record += self.derivatives(operator, stem, functions)
        function = self.lowering.own[entry]
        suffixes = ("_vjp", "_jvp") * (self.target.is_host and is_public)
        companions = tuple(self.new_name(schema.name + suffix) for suffix in suffixes)
        exports = [
            (name + suffix, place)
            for name in (schema.name, *entry.aliases)
            for suffix, place in zip(("", *suffixes), (function, *companions), strict=True)
        ]
        return Rule(
            exports=tuple(exports) * is_public,
            function=function,
            parameters=parameters_of(schema),
            arguments=names,
            doc=entry.doc or str(schema),
            rule=self.new_name(stem.upper()),
            record=tuple(record),
            functions=tuple(functions),
            result=result,
            fields=schema.outputs * schema.has_named_returns,
            companions=companions,
        )

    def value(self, operator: Operator, is_public: bool) -> tuple[str, Block, tuple[str, ...]]:
        """How the value is computed, the code for it, and the formula to quote above that."""
        entry, forward = operator.entry, operator.forward
        if entry.composite and operator.composite and not entry.derivatives:
            if entry.differentiable_outputs or forward is None:
                if self.target.is_host and is_public:
                    hint = "give it a `forward` and a formula for each input, or start it with `_`"
                    raise self.refusal(entry.composite, "differentiate a `composite`", hint)
                body = self.lowered(operator.composite, entry.composite, entry)
                if entry.differentiable_outputs != entry.schema.outputs:
                    what = "hold back the derivative of a `composite`"
                    raise self.refusal(entry.composite, what, "use `detach` in the formula")
                if "rt.opaque(" in "".join(_lines(body)):
                    what = "differentiate a function that this `composite` calls"
                    raise self.refusal(entry.composite, what, "give that function an entry")
                return "composite", body, quoted("composite", entry.composite)
        assert forward is not None
        if forward.is_borrowed:
            return "native", self.lowered(forward.body, Formula(entry.name), entry), ()
        assert entry.forward is not None
        if forward.is_arithmetic and not self.target.is_host:
            if (native := self.lowering.native_forward(entry)) is not None:
                return "native", native, quoted("forward", entry.forward)
        return "host", forward.body, ()

    def derivatives(self, operator: Operator, stem: str, functions: list[Function]) -> list[str]:
        """The record's fields for them. Their functions are added to `functions`."""
        entry, backward = operator.entry, operator.backward
        assert backward is not None
        given = (*(a.name for a in entry.schema.arguments), *entry.schema.outputs)
        pairs = []
        for derivative in entry.derivatives:
            name = self.new_name(f"{stem}_grad_{'_'.join(derivative.inputs)}")
            body = self.gradient(derivative, entry, given)
            parameters = _read((*GRADIENT_NAMES, *given), body)
            quote = quoted_derivative(derivative)
            functions.append(Function(name, parameters, _lines(body), quote))
            pairs.append(f"({derivative.inputs!r}, {name})")
        tangent = repr(backward.forward_mode)
        if entry.tangent is not None:
            body = resolving.resolve_tangent(entry, self.catalog, Report())
            checks = ast.parse("\n".join(tangents.refusals_in(entry, body))).body
            body = self.lowered(tangents.with_zeros(body, entry, {}, given), entry.tangent, entry)
            body = (*checks, *_guarded(body, entry))
            tangent = self.new_name(f"{stem}_tangent")
            parameters = _read((*(f"{a.name}_t" for a in entry.inputs), *given), body)
            quote = quoted("result", entry.tangent)
            functions.append(Function(tangent, parameters, _lines(body), quote))
        return [
            f"moving={entry.differentiable_outputs!r}",
            f"gradients=[{', '.join(pairs)}]",
            f"tangent={tangent}",
            *["complex=True"] * entry.complex,
        ]

    def gradient(self, derivative: Derivative, entry: Entry, given: tuple[str, ...]) -> Block:
        if derivative.refusal is not None:
            reason = (entry.schema.name, ", ".join(derivative.inputs), derivative.refusal)
            return (ast.Return(trees.call("rt.not_implemented", *map(ast.Constant, reason))),)
        body = resolving.resolve_gradient(derivative, entry, self.catalog, Report())
        if entry.has_several_grads:
            if "grads" in (*trees.assigned_in(body), *trees.mutated_in(body)):
                body = (trees.assign("grads", trees.build("grads.all_filled()")), *body)
            else:
                body = of_grads(entry, given).block(body, [None] * len(derivative.inputs))
        return _guarded(self.lowered(body, derivative.formula, entry), entry)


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
