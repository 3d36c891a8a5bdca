"""Traces Python functions of tensors as the regions of loops and branches."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gradsmith._compiler import ir
from gradsmith._compiler.ir import primitives
from gradsmith._compiler.ir.origins import Untraceable
from gradsmith._compiler.trace.tracing import Scope, Tracer
from runtime.graph.recording import mode
from runtime.tensor import Tensor

Step = Callable[[list[Tensor], list[Tensor]], list[Tensor]]  # From the carries and the rows.
Arm = Callable[[], list[Tensor]]


class _Open(NamedTuple):
    """A region that still reads values from around it, and the tensor behind each of those."""

    graph: ir.Graph
    outer: dict[ir.Value, Tensor]


def looped(
    tracer: Tracer,
    step: Step,
    carries: Sequence[Tensor],
    sequences: Sequence[Tensor],
    length: int | None,
    reverse: bool,
) -> list[Tensor]:
    """Trace `step` once, as the body of a Scan. It gives the next carries and then its rows."""
    arguments = [tracer.lifted(tensor) for tensor in (*carries, *sequences)]
    steps = len(arguments[len(carries)]._box.example) if length is None else length
    if length is not None and not all(t._box.value.is_static for t in arguments):
        raise Untraceable("a loop is given an array whose size depends on values")
    examples = [tensor._box.example for tensor in arguments]
    examples[len(carries) :] = [
        rows[-1 if reverse else 0] if steps else np.zeros(rows.shape[1:], rows.dtype)
        for rows in examples[len(carries) :]
    ]
    body, invariants = _body(tracer, step, examples, len(carries), steps > 0)
    node = ir.Scan(body, length, reverse, len(carries), len(sequences))
    return tracer.apply(node, [*arguments, *invariants])


def repeated(tracer: Tracer, step: Step, carries: Sequence[Tensor]) -> list[Tensor]:
    """The same for a While, whose first carry says whether to take another step."""
    arguments = [tracer.lifted(tensor) for tensor in carries]
    if not all(tensor._box.value.is_static for tensor in arguments):
        raise Untraceable("a loop is given an array whose size depends on values")
    examples = [tensor._box.example for tensor in arguments]
    body, invariants = _body(tracer, step, examples, len(carries), bool(examples[0]))
    return tracer.apply(ir.While(body, len(carries)), [*arguments, *invariants])


def branched(
    tracer: Tracer, condition: Tensor, then: Arm, otherwise: Arm, begun: Sequence[Scope] = ()
) -> list[Tensor]:
    """Trace both arms, as the regions of a Branch. They may go on from what has been `begun`."""
    condition = tracer.lifted(condition)
    holds = condition._box.example
    first, second = begun or (None, None)
    arms = [
        _traced(tracer, lambda _: then(), [holds], bool(holds), first),
        _traced(tracer, lambda _: otherwise(), [holds], not holds, second),
    ]
    if not _alike(*(arm.graph.outputs for arm in arms)):
        raise Untraceable("the arms of a branch give different shapes or dtypes")
    graphs, invariants = _closed(arms)
    return tracer.apply(ir.Branch(graphs[0], graphs[1]), [condition, *invariants])


def _alike(values: Sequence[ir.Value], others: Sequence[ir.Value]) -> bool:
    return [(v.shape, v.dtype) for v in values] == [(v.shape, v.dtype) for v in others]


def _body(
    tracer: Tracer, step: Step, examples: list[ir.Array], count: int, runs: bool
) -> tuple[ir.Graph, list[Tensor]]:
    def function(inputs: list[Tensor]) -> list[Tensor]:
        boxes = [tensor._box for tensor in inputs[count:]]
        results = step(inputs[:count], inputs[count:])
        if any(row._box is not box for row, box in zip(inputs[count:], boxes, strict=True)):
            raise Untraceable("a loop's body writes to its sequence")
        return results

    (body,), invariants = _closed([_traced(tracer, function, examples, runs)])
    if not _alike(body.inputs[:count], body.outputs[:count]):
        raise Untraceable("a loop's carry changes its shape or dtype")
    return body, invariants


def _traced(
    tracer: Tracer,
    function: Callable[[list[Tensor]], list[Tensor]],
    examples: list[ir.Array],
    runs: bool,
    begun: Scope | None = None,
) -> _Open:
    """`runs` says whether the call that is being traced would run the region on these examples."""
    origin = tracer.origin
    with tracer.inner(runs, begun) as scope:
        inputs = [tracer.variable(e, mode.enabled and e.dtype.kind in "fc") for e in examples]
        values = tuple(tensor._box.value for tensor in inputs)
        results = [tracer.lifted(result) for result in function(inputs)]
        outputs = tuple(tracer.operand(result).value for result in results)
        tracer.check_history(results, scope.start)
    tracer.origin = origin
    graph = ir.without_dead_code(ir.Graph(values, tuple(scope.nodes), outputs))
    is_static = all(value.is_static for value in (*values, *ir.free_values(graph), *outputs))
    calls = [node for node in graph.nodes if isinstance(node, ir.Call) and node.has_effect]
    if not is_static or any(call.operator is not primitives.CHECK for call in calls):
        raise Untraceable("a loop's body draws random numbers, or has sizes that depend on values")
    return _Open(graph, scope.outer)


def _closed(regions: Sequence[_Open]) -> tuple[list[ir.Graph], list[Tensor]]:
    """The regions with a further input for each value that any of them reads, and those values."""
    invariants: dict[ir.Value, Tensor] = {}
    for graph, outer in regions:
        for value in ir.free_values(graph):
            if value not in invariants or outer[value]._edge is not None:
                invariants[value] = outer[value]
    graphs = []
    for graph, _ in regions:
        inner = {value: ir.Value(value.shape, value.dtype) for value in invariants}
        graph = ir.reading(graph, inner)
        graphs.append(ir.Graph((*graph.inputs, *inner.values()), graph.nodes, graph.outputs))
    return graphs, list(invariants.values())
