"""Runs a graph through the operators, on tensors of any kind."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from gradsmith._compiler import ir
from gradsmith._compiler.ir import primitives
from gradsmith._compiler.trace.tracing import Tracer
from runtime.dispatch.boxes import detach
from runtime.graph.recording import mode
from runtime.operators.registry import ops
from runtime.tensor import Tensor, wrap


def replay(
    graph: ir.Graph,
    inputs: Sequence[Tensor],
    drawn: Mapping[ir.Value, Tensor] | None = None,
    seen: Callable[[ir.Value, Any], None] | None = None,
) -> list[Tensor]:
    """The outputs. `drawn` has what the random calls gave on an earlier run, to use again."""
    known: dict[ir.Value, Any] = dict(zip(graph.inputs, inputs, strict=True))
    tracer = mode.interceptor if isinstance(mode.interceptor, Tracer) else None

    def read(value: ir.Value) -> Any:
        if value not in known:
            known[value] = wrap(value.constant)
        return known[value]

    for node in graph.nodes:
        if tracer is not None:
            tracer.origin = node.origin
        if drawn is not None and node.is_random:
            results: Sequence[Any] = [drawn[value] for value in node.outputs]
        else:
            results = _results(node, ir.mapped(node.arguments, read), tracer)
        for value, result in zip(node.outputs, results, strict=False):
            known[value] = result
            if seen is not None:
                seen(value, result)
    return [read(value) for value in graph.outputs]


def _results(node: ir.Node, arguments: Any, tracer: Tracer | None) -> Sequence[Any]:
    if isinstance(node, ir.Scan):
        if tracer is None:
            return _unrolled(node, arguments)
        from gradsmith._compiler.trace.loops import Loop

        loop = Loop(node.body, node.length, node.reverse, node.carries, node.sequences)
        return loop.apply(tracer, arguments)
    operator = node.operator
    if operator is primitives.DETACH:
        tensor = arguments[0] if tracer is None else tracer.lifted(arguments[0])
        return [detach(tensor)]
    if operator is primitives.REQUIRE_SHAPE:
        return []  # The call that it follows makes it anew.
    if operator is primitives.REQUIRE:
        if tracer is not None:
            left, relation, right = arguments
            tracer.sizes.compared(left, relation, right, by_user=True)
        return []
    if operator in (primitives.EXTENT, primitives.COMPUTE):
        return [operator.forward(*arguments)]
    return operator.unpacked(operator.dispatch(*arguments))


def _unrolled(node: ir.Scan, arguments: Sequence[Tensor]) -> list[Tensor]:
    split = node.carries + node.sequences
    carries, sequences = arguments[: node.carries], arguments[node.carries : split]
    rows: list[Any] = [None] * node.length
    for step in range(node.length)[:: -1 if node.reverse else 1]:
        given = [*carries, *(sequence[step] for sequence in sequences), *arguments[split:]]
        results = replay(node.body, given)
        carries, rows[step] = results[: node.carries], results[node.carries :]
    return [*carries, *(ops.stack(list(column)) for column in zip(*rows, strict=True))]


def drawn_values(graph: ir.Graph) -> tuple[ir.Value, ...]:
    return tuple(value for node in graph.nodes if node.is_random for value in node.outputs)
