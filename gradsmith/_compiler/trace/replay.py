"""Runs a graph through the operators, on tensors of any kind."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from gradsmith._compiler import ir
from gradsmith._compiler.ir import primitives
from gradsmith._compiler.ir.origins import Untraceable
from gradsmith._compiler.trace.traced import Traced
from gradsmith._compiler.trace.tracing import Tracer
from runtime.dispatch import general
from runtime.dispatch.boxes import detach, is_batched
from runtime.facts import may_count
from runtime.graph.recording import mode, switched
from runtime.operators.registry import ops
from runtime.tensor import Tensor, make, wrap


class Diverges(Untraceable):
    def __init__(self) -> None:
        super().__init__("the members of a batch give results of different lengths")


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


def _counts(call: ir.Call, tensor: Tensor) -> bool:
    return bool(tensor.dtype == bool or "Tensor?[]" not in call.operator.types)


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
    may_part = operator is primitives.NUMBER or (not node.is_static and may_count(operator))
    if may_part and tracer is not None:
        for tensor in map(tracer.entered, general.tensors_in(arguments)):
            if is_batched(tensor) and (operator is primitives.NUMBER or _counts(node, tensor)):
                raise Diverges
    if operator is primitives.DETACH:
        tensor = arguments[0] if tracer is None else tracer.entered(arguments[0])
        if arguments[1:] or tensor._box is None:
            return [detach(tensor)]
        if isinstance(tensor._box, Traced):
            return [make(tensor._box.detached(True))]
        with switched(enabled=False):
            return [ops.clone(tensor)]
    if operator is primitives.REQUIRE_SHAPE:
        return []  # The call that it follows makes it anew.
    if operator is primitives.CHECK:
        if tracer is not None and mode.current_pass is None:  # A backward knows that it held.
            tracer.check(*arguments)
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
    return replay(node.regions[0 if arguments[0] else 1], arguments)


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


def drawn_values(graph: ir.Graph) -> tuple[ir.Value, ...]:
    return tuple(value for node in graph.nodes if node.is_random for value in node.outputs)
