"""The shapes and dtypes of a node's outputs, from the table's facts and without running anything."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gradsmith._compiler.ir import primitives
from gradsmith._compiler.ir.graphs import Call, Loop, Nested, Node, Origin, Scan, Size, Value
from runtime.facts import Facts, Unknown
from runtime.operators.operator import Operator

_LIKE_FIRST = (primitives.DETACH, primitives.ADD_TO_SLICE, primitives.ADD_AT)


def inferred(node: Node) -> list[Value | None] | None:
    """A new value for each output, with None for what only a run can tell.

    Arguments that do not fit the operator are a ValueError.
    """
    if isinstance(node, Nested):
        return [*outputs_of(node)]
    return outputs_for(node.operator, node.arguments)


def outputs_for(operator: Operator, arguments: Sequence[object]) -> list[Value | None] | None:
    """The same for a call. Its tensors may be anything that has a shape and a dtype."""
    if operator.function is None:
        first = arguments[0] if operator in _LIKE_FIRST else None
        return [Value(first.shape, first.dtype)] if isinstance(first, Value) else None
    facts = Facts(operator, arguments)
    if facts.dtypes is None or (operator.returns is list and not facts.is_static):
        return None
    return [
        (
            None
            if shape is None or at in facts.caches or Unknown in map(type, shape)
            else Value(shape, np.dtype(dtype))
        )
        for at, (shape, dtype) in enumerate(zip(facts.shapes, facts.dtypes, strict=True))
    ]


def outputs_of(node: Nested, steps: Size | None = None) -> tuple[Value, ...]:
    """`steps` stands for the number of steps of a loop that does not state it."""
    results = node.regions[0].outputs
    stacked = node.carries if isinstance(node, Loop) else len(results)
    length = node.length if isinstance(node, Scan) else None
    rows = (steps or Size((), np.dtype(int))) if length is None else length
    return tuple(
        Value(value.shape if at < stacked else (rows, *value.shape), value.dtype)
        for at, value in enumerate(results)
    )


def call(name: str, *arguments: object, origin: Origin | None = None) -> Call:
    """A call of a built-in operator, such as `mul.Tensor`, with new values for its outputs."""
    operator = primitives.built_in(name)
    outputs = outputs_for(operator, arguments)
    if outputs is None or None in outputs:
        raise ValueError(f"the table does not say what {name} gives for these arguments")
    return Call(operator, arguments, tuple(filter(None, outputs)), origin)
