"""Keeps the carries of every so many steps, and has the backward run each segment forward again."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from gradsmith._compiler import ir
from gradsmith._compiler.ir import primitives
from gradsmith._compiler.passes import ordering
from gradsmith._compiler.passes.rules.exactness import RANGE
from gradsmith._compiler.passes.tapes import records


def state_of(forward: ir.Loop, stacks: Collection[ir.Value]) -> list[ir.Value]:
    """Those inputs of the body that are carries on which these stacks depend."""
    needed = ir.trimmed(forward, stacks)
    return list(needed.body.inputs[: needed.carries])


def checkpointed(
    forward: ir.Loop,
    backward: ir.Scan,
    stacks: Collection[ir.Value],
    every: int,
    makers: Mapping[ir.Value, ir.Node],
) -> tuple[list[ir.Node], list[ir.Node]]:
    """What stands in the place of each. The backward no longer reads these stacks of the forward."""
    marking, tape, taken = _marking(forward, state_of(forward, stacks), every)
    steps = records.size(primitives.NUMBER, taken, name="steps")
    total = forward.length or steps.outputs[0]
    starts = records.counting(0, total, every, backward.origin)
    (length,) = starts.outputs[0].shape
    before: list[ir.Node] = [steps, starts]
    if type(length) is not int and length is not total:
        before.append(ir.Call(primitives.EXTENT, (*starts.outputs, 0), (length,)))

    # The backward's own stacks are filled a segment at a time, so they become carries.
    fills = [_like(stack, "full", [*stack.shape], 0, stack.dtype) for stack in backward.stacks]
    firsts = [*backward.firsts, *(fill.outputs[0] for fill in fills)]
    segment = _Segment(every, total, makers, backward.origin)
    body, outer = segment.region(ir.trimmed(forward, stacks), backward, firsts)
    arguments = tape, *firsts, *starts.outputs, *outer
    outputs = records.tape(), *backward.outputs
    count = length if type(length) is int else None
    loop = ir.Scan(body, count, True, len(outputs), 1, arguments, outputs, backward.origin)
    return marking, [*before, *fills, loop]


def _like(value: ir.Value, name: str, *arguments: object) -> ir.Call:
    return ir.call_giving(ir.like(value, {}), name, *arguments)


def _record(state: Sequence[ir.Value]) -> list[ir.Value]:
    return [*dict.fromkeys(ir.sizes_in(state)), *state]


def _marking(
    loop: ir.Loop, state: list[ir.Value], every: int
) -> tuple[list[ir.Node], ir.Value, ir.Value]:
    """The loop with a tape of checkpoints, that tape, and its number of steps."""
    (loop, taken, total), origin = records.with_counter(loop), loop.origin
    empty, old, due = records.empty(), records.tape(), ir.Value((), records.INTEGER, name="due")
    is_due = ir.call("eq.Tensor", taken, due, origin=origin)
    later = ir.call("add.Tensor", due, records.integer(every), 1, origin=origin)
    push = records.push(old, _record(state))
    given = (*is_due.outputs, due, *push.operands)
    then = ir.Graph(given, (push, later), (*push.outputs, *later.outputs))
    arms = ir.fresh(then), ir.fresh(ir.Graph(given, (), (old, due)))
    branch = ir.Branch(*arms, given, (records.tape(), ir.like(due, {})), origin)
    nodes = ordering.ordered((is_due, branch, *loop.body.nodes))
    loop = loop.with_regions([ir.Graph(loop.body.inputs, nodes, loop.body.outputs)])
    loop = loop.with_carry(records.integer(0), due, branch.outputs[1], ir.like(due, {}))
    loop = loop.with_carry(empty.outputs[0], old, branch.outputs[0], records.tape())
    return [empty, loop], loop.outputs[loop.carries - 1], total


class _Segment(ir.Builder):
    """The nodes that run loops over some of their steps."""

    def __init__(
        self,
        every: int,
        total: records.Number,
        makers: Mapping[ir.Value, ir.Node],
        origin: ir.Origin | None,
    ) -> None:
        super().__init__(origin=origin)
        self.makers = makers
        self.first = ir.Value((), records.INTEGER, name="start")
        start = self.add(records.size(primitives.NUMBER, self.first, name="start"))
        stop = self._computed(self._computed(start, "+", every), "min", total)
        self.key, self.length = slice(start, stop), self._computed(stop, "-", start)
        self.counter = self.add(records.counting(0, self.length, 1, origin))
        self.parts: dict[ir.Value, ir.Value] = {}

    def region(
        self, forward: ir.Loop, backward: ir.Scan, firsts: Sequence[ir.Value]
    ) -> tuple[ir.Graph, tuple[ir.Value, ...]]:
        """It pops a checkpoint, runs forward from there and then backward, and has these carries."""
        tape, carries = records.tape(), [ir.like(value, {}) for value in firsts]
        state = [ir.like(value, {}) for value in forward.firsts]
        pop = records.pop(tape, _record(state))
        self.parts.update(zip(forward.stacks, self._loop(forward, state).stacks, strict=True))
        pulled = self._loop(backward, carries[: backward.carries])
        results = [pop.outputs[0], *pulled.outputs[: backward.carries]]
        for whole, part in zip(carries[backward.carries :], pulled.stacks, strict=True):
            results.append(self.add(_like(whole, "_slice_put", whole, (self.key,), part)))
        return ordering.closed([tape, *carries, self.first], [pop, *self.nodes], results)

    def _computed(self, left: object, sign: str, right: object) -> ir.Value:
        return self.add(records.size(primitives.COMPUTE, left, sign, right))

    def _part(self, whole: ir.Value) -> ir.Value:
        if whole not in self.parts:
            result = ir.Value((self.length, *whole.shape[1:]), whole.dtype, name=whole.name)
            maker = self.makers.get(whole)
            if RANGE.fits(maker) and whole.dtype == np.int64:
                start, _, step, _ = maker.arguments
                ends = [self._computed(end, "*", step) for end in (self.key.start, self.key.stop)]
                bounds = [self._computed(start, "+", end) for end in ends]
                call = maker.replace(arguments=(*bounds, *maker.arguments[2:]), outputs=(result,))
            else:
                call = ir.call_giving(result, "_slice", whole, (self.key,), origin=self.origin)
            self.parts[whole] = self.add(call)
        return self.parts[whole]

    def _loop(self, loop: ir.Loop, carries: list[ir.Value]) -> ir.Scan:
        """It takes these steps whatever its carries say, so a While becomes a Scan."""
        body, count = ir.fresh(loop.body), loop.carries
        inputs = (*body.inputs[:count], ir.Value((), records.INTEGER), *body.inputs[count:])
        rows = [self.counter, *map(self._part, loop.walked)]
        stacks = [ir.Value((self.length, *v.shape[1:]), v.dtype) for v in loop.stacks]
        node = ir.Scan(
            ir.Graph(inputs, body.nodes, body.outputs),
            None,
            loop.reverse,
            count,
            len(rows),
            (*carries, *rows, *loop.invariants),
            (*(ir.like(value, {}) for value in carries), *stacks),
            loop.origin,
        )
        self.nodes.append(node)
        return node
