"""The calls that make, fill and read a tape, and the stacks that a tape can stand in for."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gradsmith._compiler import ir
from gradsmith._compiler.ir import primitives
from runtime.operators.operator import Operator

INTEGER = np.dtype(np.int64)
Number = int | ir.Value


def tape() -> ir.Value:
    return ir.Value((), np.dtype(object), name="tape")


def integer(number: int) -> ir.Value:
    return ir.constant(INTEGER.type(number))


def empty() -> ir.Call:
    return ir.Call(primitives.TAPE, (), (tape(),))


def push(old: ir.Value, values: Sequence[ir.Value]) -> ir.Call:
    return ir.Call(primitives.PUSH, (old, list(values)), (tape(),))


def pop(old: ir.Value, values: Sequence[ir.Value]) -> ir.Call:
    """It defines the rest of the tape, and then these very values."""
    return ir.Call(primitives.POP, (old,), (tape(), *values))


def size(operator: Operator, *arguments: object, name: str | None = None) -> ir.Call:
    """A call of NUMBER or COMPUTE."""
    return ir.Call(operator, arguments, (ir.Size((), INTEGER, name=name),))


def counting(start: Number, stop: Number, step: int, origin: ir.Origin | None) -> ir.Call:
    """An `arange`. Unless it starts at 0 and goes by ones, a Size in its shape is yet to be defined."""
    length: object = stop
    if type(start) is int and type(stop) is int:
        length = len(range(start, stop, step))
    elif ir.key_of((start, step)) != (0, 1):
        length = ir.Size((), INTEGER)
    result = ir.Value((length,), INTEGER)
    return ir.call_giving(result, "arange.start", start, stop, step, INTEGER, origin=origin)


def with_counter(loop: ir.Loop) -> tuple[ir.Loop, ir.Value, ir.Value]:
    """The loop with a last carry for how many steps it has taken, that carry, and its output."""
    body = loop.body
    taken, total = ir.Value((), INTEGER, name="steps"), ir.Value((), INTEGER)
    more = ir.call("add.Tensor", taken, integer(1), 1, origin=loop.origin)
    loop = loop.with_regions([ir.Graph(body.inputs, (*body.nodes, more), body.outputs)])
    return loop.with_carry(integer(0), taken, more.outputs[0], total), taken, total


def histories(graph: ir.Graph) -> set[ir.Value]:
    """The stacks whose rows are read only by loops that run the other way."""
    ways: dict[ir.Value, bool] = {}
    for node in graph.nodes:
        if isinstance(node, ir.Loop):
            along = [value for value in node.walked if ways.get(value) == node.reverse]
            for value in (*node.firsts, *node.invariants, *along):
                ways.pop(value, None)
            ways.update(dict.fromkeys(node.stacks, node.reverse))
        elif ways and node.operator is not primitives.EXTENT:
            for value in node.operands:
                ways.pop(value, None)
    return {*ways} - {*graph.outputs}
