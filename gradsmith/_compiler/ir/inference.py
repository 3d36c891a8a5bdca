"""The shapes and dtypes of a node's outputs, from the table's facts and without running anything."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from gradsmith._compiler.ir import primitives
from gradsmith._compiler.ir.graphs import (
    Call,
    Loop,
    Nested,
    Node,
    Origin,
    Scan,
    Size,
    Value,
    sizes_in,
)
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
    if operator is primitives.TAPE or operator is primitives.PUSH:
        return [Value((), np.dtype(object))]
    if operator is primitives.NUMBER or operator is primitives.EXTENT:
        return [Size((), np.dtype(int))]
    if operator.function is None and operator.axes is None:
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


def outputs_of(node: Nested) -> tuple[Value, ...]:
    """A length that only a run can tell is a new Size, which the caller defines by an EXTENT."""
    region = node.regions[0]
    stacked = node.carries if isinstance(node, Loop) else len(region.outputs)
    length = node.length
    if length is None and isinstance(node, Scan) and node.arguments:
        length = node.walked[0].shape[0]
    rows = Size((), np.dtype(int)) if length is None else length
    outer: dict[Value, Any] = {}
    for at, (inner, given) in enumerate(zip(region.inputs, node.arguments, strict=False)):
        shape = given.shape[node.carries <= at < node.varying :]
        outer.update(
            pair for pair in zip(inner.shape, shape, strict=False) if type(pair[0]) is Size
        )
        if type(inner) is Size and type(given) is Size and at >= node.varying:
            outer[inner] = given
    for size in sizes_in(region.outputs):
        outer.setdefault(size, Size((), size.dtype))
    made = []
    for at, value in enumerate(region.outputs):
        shape = tuple([outer.get(extent, extent) for extent in value.shape])
        kind = type(value) if at < stacked else Value
        made.append(kind(shape if at < stacked else (rows, *shape), value.dtype))
    return tuple(made)


def call(name: str, *arguments: object, origin: Origin | None = None) -> Call:
    """A call of a built-in operator, such as `mul.Tensor`, with new values for its outputs."""
    operator = primitives.built_in(name)
    outputs = outputs_for(operator, arguments)
    if outputs is None or None in outputs:
        raise ValueError(f"the table does not say what {name} gives for these arguments")
    return Call(operator, arguments, tuple(filter(None, outputs)), origin)


def call_giving(result: Value, name: str, *arguments: object, origin: Origin | None = None) -> Call:
    """The same, where the one output is known already."""
    return Call(primitives.built_in(name), arguments, (result,), origin)


class Builder:
    """Collects calls, for a pass that says something in several."""

    def __init__(self, nodes: Sequence[Node] = (), origin: Origin | None = None) -> None:
        self.nodes, self.origin = list(nodes), origin

    def add(self, node: Node) -> Value:
        self.nodes.append(node)
        return node.outputs[0]

    def made(self, name: str, *arguments: object) -> Value:
        return self.add(call(name, *arguments, origin=self.origin))
