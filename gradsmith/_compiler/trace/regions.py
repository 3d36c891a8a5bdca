"""Traces Python functions of tensors as the regions of loops and branches."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gradsmith._compiler import ir
from gradsmith._compiler.ir.origins import Untraceable
from gradsmith._compiler.trace import sizes
from gradsmith._compiler.trace.scopes import Scope
from gradsmith._compiler.trace.traced import Shape, blank, example_of
from gradsmith._compiler.trace.tracing import Tracer
from runtime.dispatch.boxes import Box
from runtime.graph.recording import mode
from runtime.operators.registry import ops
from runtime.tensor import Tensor

Step = Callable[[list[Tensor], list[Tensor]], list[Tensor]]  # From the carries and the rows.
Arm = Callable[[], list[Tensor]]
Example = tuple[ir.Array, Shape]
Outline = tuple[tuple[Any, ...], np.dtype[Any]]  # A shape as the graph has it, and a dtype.


class _Open(NamedTuple):
    """A region that still reads values from around it, and the tensor behind each of those."""

    graph: ir.Graph
    outer: dict[ir.Value, Tensor]
    shapes: list[Outline]  # Of its outputs.


class Wider(list[Tensor]):
    """A step's results, with `extra` more carries than it was given. Those begin as zeros."""

    extra = 0


def looped(
    tracer: Tracer,
    step: Step,
    carries: Sequence[Tensor],
    sequences: Sequence[Tensor],
    length: int | None,
    reverse: bool,
) -> list[Tensor]:
    """Trace `step` once, as the body of a Scan. It gives the next carries and then its rows."""
    firsts, stacks = ([*map(tracer.entered, tensors)] for tensors in (carries, sequences))
    steps = stacks[0]._box.shape[0] if length is None else length
    rows = [_row(stack._box, -1 if reverse else 0) for stack in stacks]
    runs = sizes.is_real(steps) and sizes.example_of(steps) > 0
    body, invariants = _body(tracer, step, firsts, rows, runs)
    node = ir.Scan(body, length, reverse, len(firsts), len(stacks))
    return tracer.apply(node, [*firsts, *stacks, *invariants])


def _row(box: Box, at: int) -> Example:
    example, shape = example_of(box), tuple(box.shape[1:])
    return example[at] if len(example) else blank(shape, box.dtype), shape


def repeated(tracer: Tracer, step: Step, carries: Sequence[Tensor]) -> list[Tensor]:
    """The same for a While, whose first carry says whether to take another step."""
    firsts = [tracer.entered(tensor) for tensor in carries]
    body, invariants = _body(tracer, step, firsts, [], is_known(firsts[0], True))
    return tracer.apply(ir.While(body, len(firsts)), [*firsts, *invariants])


def is_known(condition: Tensor, case: bool) -> bool:
    """Whether a boolean is known to be `case` in the call that is being traced."""
    return bool(getattr(condition._box, "is_real", False) and condition._box.example == case)


def called(
    tracer: Tracer, function: Callable[[list[Tensor]], list[Tensor]], examples: list[ir.Array]
) -> tuple[ir.Graph, list[Tensor]]:
    """A solver's callback as a closed graph, whose last inputs are the tensors that it closes over."""
    given = [(example, example.shape) for example in examples]
    (graph,), invariants = _closed(tracer, [_traced(tracer, function, given, True)])
    return graph, invariants


def branched(
    tracer: Tracer, condition: Tensor, then: Arm, otherwise: Arm, begun: Sequence[Scope] = ()
) -> list[Tensor]:
    """Trace both arms, as the regions of a Branch. They may go on from what has been `begun`."""
    condition = tracer.entered(condition)
    given = [(example_of(condition._box), ())]
    first, second = begun or (None, None)
    arms = [
        _traced(tracer, lambda _: then(), given, is_known(condition, True), first),
        _traced(tracer, lambda _: otherwise(), given, is_known(condition, False), second),
    ]
    if arms[0].shapes != arms[1].shapes:
        raise Untraceable("the arms of a branch give different shapes or dtypes")
    graphs, invariants = _closed(tracer, arms)
    return tracer.apply(ir.Branch(graphs[0], graphs[1]), [condition, *invariants])


def _outline(tensor: Tensor) -> Outline:
    box = tensor._box
    return sizes.recorded(tuple(map(sizes.resolved, box.shape))), box.dtype


def _body(
    tracer: Tracer, step: Step, firsts: list[Tensor], rows: list[Example], runs: bool
) -> tuple[ir.Graph, list[Tensor]]:
    """The body and its invariants. `firsts` gets any further carries."""
    count, extra = len(firsts), 0

    def function(inputs: list[Tensor]) -> list[Tensor]:
        nonlocal extra
        boxes, before = [tensor._box for tensor in inputs], [*map(_outline, inputs[:count])]
        results = step(inputs[:count], inputs[count:])
        if any(row._box is not box for row, box in zip(inputs[count:], boxes[count:], strict=True)):
            raise Untraceable("a loop's body writes to its sequence")
        for box, result, outline in zip(boxes, map(tracer.lifted, results), before, strict=False):
            if _outline(result) != outline:
                pairs = zip(box.shape, result._box.shape, strict=False)
                is_alike = (len(box.shape), box.dtype) == (result.ndim, result._box.dtype)
                if not (is_alike and all(tracer.sizes.agree(*pair) for pair in pairs)):
                    raise Untraceable("a loop's carry changes its shape or dtype")
        extra = getattr(results, "extra", 0)
        return results

    given = [(example_of(tensor._box), tuple(tensor._box.shape)) for tensor in firsts]
    region = _traced(tracer, function, [*given, *rows], runs)
    graph, added = region.graph, [ir.Value(*pair) for pair in region.shapes[count : count + extra]]
    inputs = (*graph.inputs[:count], *added, *graph.inputs[count:])
    region = region._replace(graph=ir.Graph(inputs, graph.nodes, graph.outputs))
    (body,), invariants = _closed(tracer, [region])
    firsts += [ops.zeros(tracer.sizes.shape_of(value), dtype=value.dtype) for value in added]
    return body, invariants


def _traced(
    tracer: Tracer,
    function: Callable[[list[Tensor]], list[Tensor]],
    examples: Sequence[Example],
    runs: bool,
    begun: Scope | None = None,
) -> _Open:
    """`runs` says whether the call that is being traced is known to run the region."""
    origin = tracer.origin
    with tracer.inner(runs, begun) as scope:
        inputs = [
            tracer.variable(example, mode.enabled and example.dtype.kind in "fc", shape)
            for example, shape in examples
        ]
        values = tuple(tensor._box.value for tensor in inputs)
        results = [_reshaped(tracer.lifted(result)) for result in function(inputs)]
        outputs = tuple(tracer.operand(result).value for result in results)
        tracer.check_history(results, scope.start)
    tracer.origin = origin
    if any(tracer.sizes.symbols[size].scope is scope for size in ir.sizes_in(outputs)):
        raise Untraceable("a loop or a branch gives an array whose size only it knows")
    graph = ir.without_dead_code(ir.Graph(values, tuple(scope.nodes), outputs))
    if any(node.is_random for node in graph.nodes):
        raise Untraceable("a loop's body or a branch draws random numbers")
    return _Open(graph, scope.outer, [(value.shape, value.dtype) for value in outputs])


def _reshaped(tensor: Tensor) -> Tensor:
    """The tensor, with the simplest sizes that its own are known to equal."""
    shape = tuple(map(sizes.resolved, tensor._box.shape))
    if all(map(operator.is_, shape, tensor._box.shape)):
        return tensor
    return ops.reshape(tensor, shape)


def _closed(tracer: Tracer, regions: Sequence[_Open]) -> tuple[list[ir.Graph], list[Tensor]]:
    """The regions with a further input for each value that any of them reads, and those values."""
    invariants: dict[ir.Value, Tensor] = {}
    for graph, outer, _ in regions:
        for value in ir.free_values(graph, sizes=True):
            if type(value) is ir.Size:
                invariants[value] = tracer.holder(tracer.sizes.symbols[value])
            elif value not in invariants or outer[value]._edge is not None:
                invariants[value] = outer[value]
    graphs = []
    for graph, _, _ in regions:
        inner: dict[ir.Value, ir.Value] = {v: ir.like(v, {}) for v in invariants if not v.shape}
        inner |= {value: ir.like(value, inner) for value in invariants if value.shape}
        graph = ir.reading(graph, inner)
        inputs = (*graph.inputs, *(inner[value] for value in invariants))
        graphs.append(ir.Graph(inputs, graph.nodes, graph.outputs))
    return graphs, list(invariants.values())
