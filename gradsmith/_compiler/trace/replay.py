"""Runs a graph through the operators, on tensors of any kind."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from gradsmith._compiler import ir
from gradsmith._compiler.ir import primitives
from gradsmith._compiler.trace.tracing import Tracer
from runtime.autograd.zeros.marks import is_marked, marked, unmarked
from runtime.dispatch import general
from runtime.dispatch.boxes import detach
from runtime.dispatch.gradients import Gradients
from runtime.graph.nodes import Edges, Node
from runtime.graph.recording import mode, record_several, switched
from runtime.operators.registry import ops
from runtime.tensor import Tensor, wrap

Saved = tuple[list[Tensor], list[Tensor]]  # A node's arguments and its outputs.


def replay(
    graph: ir.Graph,
    inputs: Sequence[Tensor],
    drawn: Mapping[ir.Value, Tensor] | None = None,
    seen: Callable[[ir.Value, object], None] | None = None,
) -> list[Tensor]:
    """The outputs. `drawn` has what the random calls gave on an earlier run, to use again."""
    known: dict[ir.Value, Any] = dict(zip(graph.inputs, inputs, strict=True))
    tracer = mode.interceptor if isinstance(mode.interceptor, Tracer) else None
    known.update({v: _as_size(known[v], v, tracer) for v in graph.inputs if type(v) is ir.Size})

    def read(value: ir.Value) -> Any:
        if value not in known:
            known[value] = wrap(value.constant)
        return known[value]

    for node in graph.nodes:
        if tracer is not None:
            tracer.origin = node.origin
        if drawn is not None and node.is_random:
            results: Sequence[object] = [drawn[value] for value in node.outputs]
        else:
            results = _results(node, ir.mapped(node.arguments, read), tracer)
        for value, result in zip(node.outputs, results, strict=False):
            known[value] = result
            if seen is not None:
                seen(value, result)
    return [read(value) for value in graph.outputs]


def _as_size(given: Any, like: ir.Size, tracer: Tracer | None) -> object:
    if not isinstance(given, Tensor):
        return given
    return given.item() if tracer is None else tracer.lifted(given)._box.as_size(like)


def _results(node: ir.Node, arguments: Sequence[Any], tracer: Tracer | None) -> Sequence[object]:
    if isinstance(node, ir.Nested):
        if tracer is None:
            return _eagerly(node, arguments)
        given = [item if isinstance(item, Tensor) else tracer.holder(item) for item in arguments]
        return tracer.apply(node, given)
    operator = node.operator
    if operator is primitives.DETACH:
        is_plain = tracer is not None and arguments[0]._box is None
        return [detach(tracer.lifted(arguments[0]) if tracer and is_plain else arguments[0])]
    if operator is primitives.REQUIRE_SHAPE:
        return []  # The call that it follows makes it anew.
    if operator is primitives.CHECK:
        if tracer is not None and mode.current_pass is None:  # A backward knows that it held.
            tracer.emit(operator, (tracer.lifted(arguments[0])._box.value, *arguments[1:]), ())
        return []
    if operator is primitives.REQUIRE:
        if tracer is not None:
            tracer.sizes.require(
                arguments[0], arguments[1], arguments[2], mode.current_pass is None
            )
        return []
    if operator is primitives.NUMBER:
        return [_as_size(arguments[0], node.outputs[0], tracer)]  # type: ignore[arg-type]
    if operator is primitives.COMPUTE and tracer is not None:
        return [tracer.sizes.computed(*arguments)]
    if operator in (primitives.EXTENT, primitives.COMPUTE):
        return [operator.forward(*arguments)]
    return operator.unpacked(operator.dispatch(*arguments))


def _eagerly(node: ir.Nested, arguments: Sequence[Tensor]) -> list[Tensor]:
    if isinstance(node, ir.Loop):
        return _unrolled(node, arguments)
    if isinstance(node, ir.Branch):
        return replay(node.then if arguments[0] else node.otherwise, arguments)
    with switched(enabled=False):
        results = [ops.clone(result) for result in replay(node.regions[0], arguments)]
    is_recorded = general.is_recorded(arguments)
    return CustomBackward.recorded(node, arguments, results) if is_recorded else results


def _unrolled(node: ir.Loop, arguments: Sequence[Tensor]) -> list[Tensor]:
    carries, sequences = arguments[: node.carries], arguments[node.carries : node.varying]
    steps: Iterable[int] = itertools.takewhile(lambda _: carries[0], itertools.count())
    if isinstance(node, ir.Scan):
        length = len(sequences[0]) if node.length is None else node.length
        steps = range(length)[:: -1 if node.reverse else 1]
    rows: dict[int, list[Tensor]] = {}
    for step in steps:
        given = [*carries, *(sequence[step] for sequence in sequences), *arguments[node.varying :]]
        rows[step] = replay(node.body, given)
        carries = rows[step][: node.carries]
    given_sizes = dict(zip(node.body.inputs, arguments, strict=True))
    stacks = [
        (
            ops.stack([rows[step][at] for step in range(len(rows))])
            if rows
            else ops.zeros((0, *[given_sizes.get(n, n) for n in value.shape]), dtype=value.dtype)
        )
        for at, value in list(enumerate(node.body.outputs))[node.carries :]
    ]
    return [*carries, *stacks]


class NestedBackward(Node):
    """The backward of a node with regions. It is written in operators only."""

    __slots__ = ()
    inputs = ("tensors",)
    saves = {"tensors": inputs, "result": inputs}  # noqa: RUF012
    notes = ("len(tensors)", "node")
    takes_batches = False  # A region's inputs are traced values, which have no batch axis.

    @classmethod
    def recorded(
        cls, node: ir.Nested, arguments: Sequence[Tensor], results: Sequence[Tensor]
    ) -> list[Tensor]:
        edges = tuple(tensor._edge for tensor in arguments)
        saved = general.payloads_of(arguments), general.payloads_of(results)
        options = len(arguments), node
        tensors = record_several(cls, saved[1], range(len(results)), edges, saved, options)
        if backward := general.node_of(tensors):
            backward.extend().needs_operators = True
        return tensors


class CustomBackward(NestedBackward):
    __slots__ = ()

    @staticmethod
    def on_tensors(
        grads: Gradients, wanted: Edges, saved: Saved, options: tuple[int, ir.Custom]
    ) -> list[Tensor | None]:
        node, (arguments, results) = options[1], general.each_tensor(saved, unmarked)
        inexact = [at for at, value in enumerate(node.body.outputs) if value.is_inexact]
        seeds = [unmarked(grads.filled(at)) for at in inexact]
        found = replay(node.derivative, [*arguments, *results, *seeds])
        supply = map(marked, found) if any(map(is_marked, grads)) else iter(found)
        return [next(supply) if value.is_inexact else None for value in node.body.inputs]


def drawn_values(graph: ir.Graph) -> tuple[ir.Value, ...]:
    return tuple(value for node in graph.nodes if node.is_random for value in node.outputs)
