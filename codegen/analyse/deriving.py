"""`derive: true`, as ordinary entries.

The compiler writes four functions into the pack's `_derived.py`: the gradient, the tangent, and the
two second derivatives. Each becomes a private operator here, and the formulas only say how those
differentiate each other. So every mode and every target needs to know nothing of this key.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence

from codegen import trees
from codegen.analyse.forwards import is_elementwise
from codegen.diagnostics import Mistake, Report
from codegen.parse.entries import read_entry
from codegen.parse.entry import Derivative, Entry
from codegen.parse.imports import DERIVED, Imports
from codegen.parse.reading import Mapping, Text
from codegen.parse.schema import Argument
from codegen.parse.syntax import Formula

ROLES = ("backward", "tangent", "curvature", "bend")
_LAST = 'not_implemented("derivatives are derived to the second order")'


def expanded(entries: Sequence[Entry], imports: Imports, report: Report) -> Iterator[Entry]:
    for entry in entries:
        found = [entry]
        with report:
            found = _Expansion(entry, imports, report).entries() if entry.derived else found
        yield from found


def function_name(entry: Entry, role: str) -> str:
    return f"{entry.schema.full_name.replace('.', '_').strip('_')}_{role}"


class _Expansion:
    def __init__(self, entry: Entry, imports: Imports, report: Report) -> None:
        self.entry, self.report, schema = entry, report, entry.schema
        assert entry.derived is not None
        self.key, self.inputs = entry.derived
        self.moving = [a for a in schema.tensors if a.name in self.inputs]
        is_fixed = not schema.returns_list and not any(a.is_list for a in schema.tensors)
        is_plain = not any(a.base in ("Generator", "Index") for a in schema.arguments)
        if schema.has_objects or schema.is_in_place or not is_fixed or not is_plain:
            hint = "give it only tensors and plain options, or write its formulas"
            raise Mistake(self.key.whole, "a derivative cannot be derived for this schema", hint)
        self.is_elementwise = is_elementwise(entry, imports)
        self.taken, outputs = set(schema.names), entry.differentiable_outputs
        self.values = [self.new("value", name) for name in outputs]
        self.seeds = [self.new("seed", name) for name in outputs]
        self.steps = [self.new("step", name) for name in self.inputs]
        self.turns = [self.new("turn", name) for name in self.inputs]

    def new(self, stem: str, name: str) -> str:
        self.taken.add(found := trees.unused(f"{stem}_{name}".removesuffix("_result"), self.taken))
        return found

    def call(self, role: str, *vectors: Sequence[str], values: Sequence[str] = ()) -> str:
        given = [argument.name for argument in self.entry.schema.arguments]
        given += [name for names in (values or self.values, *vectors) for name in names]
        return f"_{function_name(self.entry, role)}({', '.join(given)})"

    def formula(self, text: str) -> Formula:
        return Formula(Text(self.key.span, text))

    def entries(self) -> list[Entry]:
        entry, inputs, seeds, steps = self.entry, self.inputs, self.seeds, self.steps
        outputs, key = entry.differentiable_outputs, ", ".join(inputs)
        to_inputs, to_outputs = _grads(len(inputs)), _grads(len(outputs))
        gradient = self.formula(self.call("backward", to_outputs, values=outputs))
        own = dataclasses.replace(
            entry,
            derivatives=(Derivative(inputs, self.key, gradient),),
            tangent=self.formula(self.call("tangent", _tangents(inputs), values=outputs)),
        )
        backward = {
            key: self.call("curvature", to_inputs, seeds),
            ", ".join(seeds): self.call("tangent", to_inputs),
            "result": _sum(
                self.call("backward", _tangents(seeds)),
                self.call("curvature", _tangents(inputs), seeds),
                len(inputs),
            ),
        }
        tangent = {
            key: self.call("curvature", steps, to_outputs),
            ", ".join(steps): self.call("backward", to_outputs),
            "result": _sum(
                self.call("tangent", _tangents(steps)),
                self.call("bend", steps, _tangents(inputs)),
                len(outputs),
            ),
        }
        return [
            own,
            self.private("backward", [seeds], inputs, backward),
            self.private("tangent", [steps], self.values, tangent),
            self.private("curvature", [steps, seeds], inputs, {}),
            self.private("bend", [steps, self.turns], self.values, {}),
        ]

    def private(
        self, role: str, vectors: list[list[str]], like: Sequence[str], keys: dict[str, str]
    ) -> Entry:
        """The operator for one written function, whose results are like the tensors in `like`."""
        entry, name = self.entry, function_name(self.entry, role)
        types = dict.fromkeys((*self.values, *self.seeds), "Tensor")
        for names in (self.steps, self.turns):
            types |= {x: argument.type for x, argument in zip(names, self.moving, strict=True)}
        added = [x for names in vectors for x in names]
        arguments = [Argument(a.name, a.type) for a in entry.schema.arguments]
        arguments += [Argument(x, types[x]) for x in (*self.values, *added)]
        tensors = [argument.name for argument in arguments if argument.is_tensor]
        given = ", ".join(argument.name for argument in arguments)
        results = ", ".join(["Tensor"] * len(like))
        keys = {
            "name": f"_{name}({', '.join(map(str, arguments))}) -> ({results})",
            "forward": f"{DERIVED.name}.{function_name(entry, 'derivative')}({role!r}, {given})",
            **(keys or {", ".join((*self.inputs, *added)): _LAST}),
            **{x: "non_differentiable" for x in tensors if x not in (*self.inputs, *added)},
            "complex": str(entry.complex),
        }
        if self.is_elementwise:
            keys["kind"] = "pointwise"
        elif all(argument.type == "Tensor" for argument in self.moving):
            runs = {x: f"(*{trees.unused(f'{x}_axes', self.taken)})" for x in tensors}
            keys["axes"] = f"{', '.join(runs.values())} -> {', '.join(map(runs.__getitem__, like))}"
        span = self.key.span
        pairs = tuple((Text(span, key), Text(span, value)) for key, value in keys.items())
        found = read_entry(entry.family, Mapping(span, pairs), self.report)
        facts = dataclasses.replace(found.facts, dtype=tuple(like) if "axes" in keys else ())
        return dataclasses.replace(found, facts=facts, is_stated=False)


def _grads(count: int) -> list[str]:
    return [f"grads[{at}]" for at in range(count)] if count > 1 else ["grad"]


def _tangents(names: Sequence[str]) -> list[str]:
    return [f"{name}_t" for name in names]


def _sum(first: str, second: str, count: int) -> str:
    if count == 1:
        return f"{first} + {second}"
    sums = ", ".join(f"linear_[{at}] + curved_[{at}]" for at in range(count))
    return f"linear_, curved_ = {first}, {second}\nreturn {sums}"
