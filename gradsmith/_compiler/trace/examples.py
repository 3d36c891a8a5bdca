"""Examples that no single kernel gives: those of a node with regions, and those that are made up."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from gradsmith._compiler import ir
from gradsmith._compiler.ir import Array, primitives
from gradsmith._compiler.trace import shapes
from gradsmith._compiler.trace.sizes import Sizes, Symbol
from gradsmith._compiler.trace.traced import Traced, blank
from runtime.dispatch import general
from runtime.facts import Unknown
from runtime.graph.recording import switched
from runtime.operators.operator import Operator

Runner = Callable[[ir.Graph, Sequence[Array]], Sequence[Array]]  # A closed graph's outputs.
_LONGEST_RANGE = 2**22


def long_range(operator: Operator, arguments: Sequence[Any]) -> list[Array] | None:
    """A long sequence of integers is not computed, since it may only count a loop's steps."""
    if ir.counts(operator) and float not in map(type, arguments):
        with contextlib.suppress(*primitives.VALUE_ERRORS):  # The kernel has the better message.
            (value,) = ir.outputs_for(operator, arguments) or [None]
            if value and value.dtype == np.int64 and value.size > _LONGEST_RANGE:
                return [blank(value.shape, value.dtype)]
    return None


def made_up(
    sizes: Sizes, operator: Operator, given: list[Any], examples: list[Any]
) -> list[Array] | None:
    """For a call that fails on its examples. None if the table does not say enough."""
    if ir.subscripts(operator) and given[0].example.size:  # The first row lies as any other.
        is_fixed = sizes.tracer.scope.runs and given[0].value.is_static
        key = [
            0 if isinstance(item, Symbol) or (type(item) is int and not is_fixed) else known
            for item, known in zip(given[1], examples[1], strict=True)
        ]
        return general.evaluate(operator, [examples[0], tuple(key)])
    facts = shapes.facts_of(sizes, operator, given, False)
    if facts.dtypes is None or (operator.returns is list and not facts.is_static):
        return None
    said = [(0,) if at in facts.caches else shape for at, shape in enumerate(facts.shapes)]
    if any(shape is None for shape in said):
        return None
    return [
        blank(tuple([2 if type(n) is Unknown else n for n in shape or ()]), np.dtype(dtype))
        for shape, dtype in zip(said, facts.dtypes, strict=True)
    ]


def ran(
    run: Runner, sizes: Sizes, node: ir.Node, boxes: Sequence[Traced], born: Iterable[ir.Value]
) -> list[Array]:
    """The outputs of a node on the examples of its arguments. It defines the sizes in `born`."""
    known: dict[ir.Value, Any] = {box.value: box.example for box in boxes}
    for size in {*node.sizes, *ir.values_in(node.arguments, ir.Size)}.difference(born):
        known[size] = sizes.symbols[size].example
    inputs = tuple(value for value in known if value.constant is None)
    extents = {
        size: ir.Call(primitives.EXTENT, (value, value.shape.index(size)), (size,))
        for value in node.outputs
        for size in ir.sizes_in([value])
        if size not in known
    }
    graph = ir.Graph(inputs, (node, *extents.values()), node.outputs)
    with switched(interceptor=None):
        return [*run(graph, [known[value] for value in inputs])]
