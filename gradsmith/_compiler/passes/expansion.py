"""Replaces a call by the calls of a function that says the same in other operators."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Hashable, Iterator
from typing import Any

from gradsmith._compiler import ir
from gradsmith._compiler.passes import simplification
from gradsmith._compiler.trace.sketches import sketch
from gradsmith._compiler.trace.traced import Traced, blank
from gradsmith._compiler.trace.tracing import Tracer
from runtime.operators import registry
from runtime.operators.operator import Operator
from runtime.tensor import Tensor

Form = Callable[..., object]  # It takes the call's arguments, with tensors for values.


@ir.stage
def expanded(program: ir.Program, form_of: Callable[[ir.Call], Form | None]) -> ir.Program:
    """The program with each call that has a form expanded, and what they repeat merged."""
    expander = _Expander(form_of)
    result = ir.Program(*(ir.replaced(graph, expander.nodes) for graph in program.graphs))
    return simplification.simplified_program(result) if expander.bodies else program


def lender(call: ir.Call) -> Form | None:
    """The operator whose value this is, if a pack gave one that was declared another derivative."""
    own = call.operator
    if own.function is None or own.source is not None:
        return None
    pack = registry.packs[own.function.__module__.rpartition(".")[0]]
    for home in (pack, registry.built_in()):
        for other in home.operators(own.name) if own.name in home.functions else ():
            if other is not own and other.types[: len(own.types)] == own.types:
                return functools.partial(_called, other)
    return None


def _called(operator: Operator, *arguments: object) -> object:
    parameters = list(operator.signature.parameters.values())[len(arguments) : len(operator.names)]
    return operator.dispatch(*arguments, *[parameter.default for parameter in parameters])


class _Expander:
    def __init__(self, form_of: Callable[[ir.Call], Form | None]) -> None:
        self.form_of = form_of
        self.bodies: dict[Hashable, ir.Graph | None] = {}  # An unrolled loop repeats its calls.

    def nodes(self, node: ir.Node) -> Iterator[ir.Node]:
        if not isinstance(node, ir.Call) or (body := self._body(node)) is None:
            yield node
            return
        for part in ir.inlined(body, node):
            if isinstance(part, ir.Nested):
                part = part.with_regions(ir.replaced(region, self.nodes) for region in part.regions)
            repeats = isinstance(part, ir.Call) and part.operator is node.operator
            yield from [part] if repeats else self.nodes(part)

    def _body(self, call: ir.Call) -> ir.Graph | None:
        form = self.form_of(call)
        if form is None or call.has_effect or not call.is_static:
            return None
        kinds = ir.mapped(call.arguments, lambda value: (value.shape, value.dtype))
        key = call.operator, ir.key_of(kinds)
        if key not in self.bodies:
            self.bodies[key] = traced(form, call)
        return self.bodies[key]


class _Inferring(Tracer):
    """A form does not branch on values, so a call is not run if the table says what it gives."""

    def _evaluated(
        self, operator: Operator, given: list[Any], examples: list[Any], is_real: bool
    ) -> tuple[list[ir.Array], bool]:
        if any(box.varies for box in ir.values_in(given, Traced)) and "view" not in operator.kind:
            with contextlib.suppress(ValueError):  # The kernel has the better message.
                outputs = ir.outputs_for(operator, examples)
                if outputs and None not in outputs:
                    return [blank(v.shape, v.dtype) for v in filter(None, outputs)], False
        return super()._evaluated(operator, given, examples, is_real)


def traced(form: Form, call: ir.Call) -> ir.Graph | None:
    """The form's graph, or None if that does not give what the call does."""

    def function(*tensors: Tensor) -> list[Tensor]:
        supply = iter(tensors)
        return call.operator.unpacked(form(*ir.mapped(call.arguments, lambda _: next(supply))))

    examples = [blank(value.shape, value.dtype) for value in call.operands]
    graph = sketch(_Inferring(), function, call.operands, examples)
    if [(v.shape, v.dtype) for v in graph.outputs] != [(v.shape, v.dtype) for v in call.outputs]:
        return None
    return simplification.simplified(graph)
