"""Keeps the carries of every so many steps, and has the backward run each segment forward again."""

from __future__ import annotations

from collections.abc import Collection, Mapping

import numpy as np

from gradsmith._compiler import ir
from gradsmith._compiler.ir import primitives
from gradsmith._compiler.passes import ordering
from gradsmith._compiler.passes.rules.exactness import RANGE
from gradsmith._compiler.passes.tapes import records


def state_of(forward: ir.Loop, stacks: Collection[ir.Value]) -> list[ir.Value]:
    """Those inputs of the body that are carries on which these stacks depend."""
    needed = ir.trimmed(forward, stacks)
    return list(needed.regions[0].inputs[: needed.carries])


def checkpointed(
    forward: ir.Loop,
    backward: ir.Scan,
    stacks: Collection[ir.Value],
    every: int,
    makers: Mapping[ir.Value, ir.Node],
) -> tuple[list[ir.Node], list[ir.Node]]:
    """What stands in the place of each. The backward no longer reads these stacks of the forward."""
    origin, needed = backward.origin, ir.trimmed(forward, stacks)
    marking, tape, taken = _marking(forward, state_of(forward, stacks), every)
    steps = records.size(primitives.NUMBER, taken, name="steps")
    total = getattr(forward, "length", None) or steps.outputs[0]
    starts = records.counting(0, total, every, origin)
    before = [steps, starts, *_extents(starts)]

    old, first = records.tape(), ir.Value((), records.INTEGER, name="start")
    state = [ir.like(value, {}) for value in needed.arguments[: needed.carries]]
    pop = records.pop(old, [*dict.fromkeys(ir.sizes_in(state)), *state])
    segment = _Segment(first, every, total, makers, origin)
    again = segment.loop(needed, state)
    segment.parts.update(
        zip(needed.outputs[needed.carries :], again.outputs[again.carries :], strict=True)
    )
    carries = [ir.like(value, {}) for value in backward.arguments[: backward.carries]]
    pulled = segment.loop(backward, carries)
    firsts, results = list(backward.arguments[: backward.carries]), list(
        pulled.outputs[: len(carries)]
    )
    for whole, part in zip(
        backward.outputs[len(carries) :], pulled.outputs[len(carries) :], strict=True
    ):
        zeros = ir.Call(
            primitives.built_in("full"), ([*whole.shape], 0, whole.dtype), (ir.like(whole, {}),)
        )
        carries.append(ir.like(whole, {}))
        arguments = carries[-1], (segment.key,), part
        put = ir.Call(primitives.built_in("_slice_put"), arguments, (ir.like(whole, {}),), origin)
        before.append(zeros)
        segment.nodes.append(put)
        firsts += zeros.outputs
        results += put.outputs
    body, outer = ordering.closed(
        [old, *carries, first], [pop, *segment.nodes], [pop.outputs[0], *results]
    )
    length = starts.outputs[0].shape[0]
    arguments = (tape, *firsts, *starts.outputs, *outer)
    outputs = (records.tape(), *backward.outputs)
    whole_loop = ir.Scan(
        body,
        length if type(length) is int else None,
        True,
        len(outputs),
        1,
        arguments,
        outputs,
        origin,
    )
    return marking, [*before, whole_loop]


def _extents(call: ir.Call) -> list[ir.Node]:
    value = call.outputs[0]
    return [ir.Call(primitives.EXTENT, (value, 0), (size,)) for size in ir.sizes_in([value])]


def _marking(
    loop: ir.Loop, state: list[ir.Value], every: int
) -> tuple[list[ir.Node], ir.Value, ir.Value]:
    """The loop with a tape of checkpoints, that tape, and its number of steps."""
    (loop, taken, total), origin = records.with_counter(loop), loop.origin
    empty, old, due = records.empty(), records.tape(), ir.Value((), records.INTEGER, name="due")
    is_due = ir.call("eq.Tensor", taken, due, origin=origin)
    later = ir.call("add.Tensor", due, records.integer(every), 1, origin=origin)
    push = records.push(old, [*dict.fromkeys(ir.sizes_in(state)), *state])
    given = (*is_due.outputs, due, *push.operands)
    then = ir.Graph(given, (push, later), (*push.outputs, *later.outputs))
    arms = ordering.fresh(then), ordering.fresh(ir.Graph(given, (), (old, due)))
    branch = ir.Branch(*arms, given, (records.tape(), ir.like(due, {})), origin)
    nodes = ordering.ordered((is_due, branch, *loop.body.nodes))
    loop = loop.with_regions([ir.Graph(loop.body.inputs, nodes, loop.body.outputs)])
    loop = records.with_carry(loop, records.integer(0), due, branch.outputs[1], ir.like(due, {}))
    last = records.tape()
    return (
        [empty, records.with_carry(loop, *empty.outputs, old, branch.outputs[0], last)],
        last,
        total,
    )


class _Segment:
    """The nodes that run loops over some of their steps."""

    def __init__(
        self,
        first: ir.Value,
        every: int,
        total: records.Number,
        makers: Mapping[ir.Value, ir.Node],
        origin: ir.Origin | None,
    ) -> None:
        self.nodes: list[ir.Node] = []
        self.makers, self.origin = makers, origin
        start = self._add(records.size(primitives.NUMBER, first, name="start"))
        stop = self._computed(self._computed(start, "+", every), "min", total)
        self.key, self.length = slice(start, stop), self._computed(stop, "-", start)
        self.counter = self._add(records.counting(0, self.length, 1, origin))
        self.parts: dict[ir.Value, ir.Value] = {}

    def _add(self, call: ir.Call) -> ir.Value:
        self.nodes.append(call)
        return call.outputs[0]

    def _computed(self, left: object, sign: str, right: object) -> ir.Value:
        return self._add(records.size(primitives.COMPUTE, left, sign, right))

    def _part(self, whole: ir.Value) -> ir.Value:
        if whole not in self.parts:
            result = ir.Value((self.length, *whole.shape[1:]), whole.dtype, name=whole.name)
            maker = self.makers.get(whole)
            if isinstance(maker, ir.Call) and RANGE.fits(maker) and whole.dtype == np.int64:
                start, _, step, _ = maker.arguments
                ends = [self._computed(end, "*", step) for end in (self.key.start, self.key.stop)]
                bounds = [self._computed(start, "+", end) for end in ends]
                call = maker.replace(arguments=(*bounds, *maker.arguments[2:]), outputs=(result,))
            else:
                arguments = whole, (self.key,)
                call = ir.Call(primitives.built_in("_slice"), arguments, (result,), self.origin)
            self.parts[whole] = self._add(call)
        return self.parts[whole]

    def loop(self, loop: ir.Nested, carries: list[ir.Value]) -> ir.Scan:
        """It takes these steps whatever its carries say, so a While becomes a Scan."""
        assert isinstance(loop, ir.Loop)
        body, count = ordering.fresh(loop.body), loop.carries
        inputs = (*body.inputs[:count], ir.Value((), records.INTEGER), *body.inputs[count:])
        rows = [self.counter, *map(self._part, loop.arguments[count : loop.varying])]
        stacks = [ir.Value((self.length, *v.shape[1:]), v.dtype) for v in loop.outputs[count:]]
        node = ir.Scan(
            ir.Graph(inputs, body.nodes, body.outputs),
            None,
            records.is_reversed(loop),
            count,
            len(rows),
            (*carries, *rows, *loop.arguments[loop.varying :]),
            (*(ir.like(value, {}) for value in carries), *stacks),
            loop.origin,
        )
        self.nodes.append(node)
        return node
