"""Finds the forward of each backward loop, and gives the two a tape."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Collection

from gradsmith._compiler import ir
from gradsmith._compiler.ir import primitives
from gradsmith._compiler.passes import ordering, simplification
from gradsmith._compiler.passes.rules.exactness import RANGE, effort
from gradsmith._compiler.passes.rules.patches import with_patches
from gradsmith._compiler.passes.tapes import checkpoints, merging, records, splitting
from gradsmith._compiler.passes.tapes.costs import Costs
from gradsmith._compiler.passes.updates import readers_first

BUDGET = 1 << 28  # Bytes on the tapes of one loop, past which it is checkpointed.
_SEGMENT = 1 << 20  # Bytes. A segment's tape of this size is still in the cache when it is read.
_MANY_STEPS = 1 << 18  # A loop that does not say how long it is must have room for these.
_THRIFTY = 100  # How much dearer memory is, once there is too little.


@ir.stage
def taped(graph: ir.Graph, is_native: bool, seeds: Collection[ir.Value] = ()) -> ir.Graph:
    """`seeds` are the inputs that only the backward has."""
    if not any([isinstance(node, ir.Loop) for node in ir.walk(graph.nodes)]):
        return with_patches(graph)
    graph = with_patches(simplification.simplified(graph, False))
    graph = _Pairs(is_native).taped(graph, seeds)
    graph = ir.in_regions(graph, readers_first)
    return ir.throughout(graph, lambda part: _pushing_early(_own_ranges(_counted(part))))


class _Pairs:
    def __init__(self, is_native: bool) -> None:
        self.is_native = is_native
        self.constants: merging.Constants = {}

    def taped(
        self, graph: ir.Graph, seeds: Collection[ir.Value] = (), is_segment: bool = False
    ) -> ir.Graph:
        history = records.histories(graph)
        nodes: list[ir.Node] = []
        for node in graph.nodes:
            forward = _forward_of(node, nodes)
            if forward and isinstance(node, ir.Scan):
                if found := self._pair(forward, node, nodes, history, seeds, is_segment):
                    at = nodes.index(forward)
                    nodes[at : at + 1] = found[0]
                    nodes += found[1]
                    continue
            if isinstance(node, ir.Nested):
                node = node.with_regions(map(self.taped, node.regions))
            nodes.append(node)
        return ir.without_dead_code(ir.Graph(graph.inputs, ordering.ordered(nodes), graph.outputs))

    def _pair(
        self,
        forward: ir.Loop,
        backward: ir.Scan,
        nodes: list[ir.Node],
        history: set[ir.Value],
        seeds: Collection[ir.Value],
        is_segment: bool,
    ) -> tuple[list[ir.Node], list[ir.Node]] | None:
        """The nodes for the place of each. None leaves the backward its stacks of carries."""
        makers, late = ir.makers_in(nodes), {*forward.outputs, *seeds}
        for node in nodes[nodes.index(forward) + 1 :]:
            if node.is_random or not late.isdisjoint(node.operands):
                late.update(node.outputs)
        read = {*backward.walked}
        stacks = read & {*forward.stacks}
        known = {*backward.arguments} - late
        if isinstance(forward, ir.While):  # It can take on no sequence.
            known -= read
        prices, stacks = dict.fromkeys(known | stacks, 0.0), stacks & history
        costs, steps = Costs(self.is_native), backward.length or _MANY_STEPS
        halves = splitting.split(backward, prices, stacks, costs)
        if halves and not is_segment and steps * _recorded(halves, costs) > BUDGET:
            costs = dataclasses.replace(costs, per_byte=_THRIFTY * costs.per_byte)
            halves = splitting.split(backward, prices, stacks, costs)
        if halves is None or (size := _recorded(halves, costs)) > BUDGET:
            return None
        if steps * size > BUDGET and not is_segment and not forward.reverse:
            if not stacks:  # Each step can be computed again by itself.
                return None
            state = sum(map(costs.bytes, checkpoints.state_of(forward, stacks)))
            # The segment's tape and the checkpoints together are least at this square root.
            every = max(_SEGMENT // size, min(math.isqrt(steps * state // size), BUDGET // size), 1)
            first, (*before, loop) = checkpoints.checkpointed(
                forward, backward, stacks, every, makers
            )
            body = self.taped(simplification.simplified(loop.regions[0], False), is_segment=True)
            return first, [*before, loop.replace(body=body)]
        *before, guest = halves.first
        makers.update(ir.makers_in(before))
        if (found := merging.merged(forward, guest, makers, self.constants)) is None:
            return None
        return [found[0]], [*before, halves.second]


def _recorded(halves: splitting.Halves, costs: Costs) -> int:
    return costs.recorded(halves.first[-1].regions[0])


def _forward_of(node: ir.Node, earlier: list[ir.Node]) -> ir.Loop | None:
    """The loop whose stacks this one reads from their end, or else whose sequences it does."""
    if not isinstance(node, ir.Scan):
        return None
    read, loops = {*node.walked}, []
    for other in reversed(earlier):
        if ordering.is_finish(other):
            break
        if isinstance(other, ir.Loop) and other.reverse != node.reverse:
            if not read.isdisjoint(other.stacks):
                loops.append((0, other))
            elif not read.isdisjoint(other.walked):
                loops.append((1 + (other.origin != node.origin), other))
    return min(loops, key=lambda pair: pair[0])[1] if loops else None


def _counted(graph: ir.Graph) -> ir.Graph:
    """A While whose stacks are kept only for their length counts its steps instead."""
    loops = [node for node in graph.nodes if isinstance(node, ir.While)]
    changes: dict[ir.Node, list[ir.Node]] = {}
    for loop in loops:
        stacks = {*loop.stacks}
        readers = [node for node in graph.nodes if not stacks.isdisjoint(node.operands)]
        extents = [n for n in readers if n.operator is primitives.EXTENT]
        if extents and extents == readers and stacks.isdisjoint(graph.outputs):
            if not any(node.arguments[1] for node in extents):
                counting, _, total = records.with_counter(loop)
                changes[loop] = [ir.trimmed(counting, {*counting.outputs} - stacks)]
                changes |= {n: [ir.Call(primitives.NUMBER, (total,), n.outputs)] for n in extents}
    return ir.spliced(graph, lambda node: changes.get(node, [node])) if changes else graph


def _pushing_early(graph: ir.Graph) -> ir.Graph:
    """A record is made as soon as its values are, which may then be written over."""
    nodes = list(graph.nodes)
    for push in [node for node in nodes if node.operator is primitives.PUSH]:
        at, needed = nodes.index(push), {*push.operands, *push.sizes}
        del nodes[at]
        while at and needed.isdisjoint(nodes[at - 1].outputs):
            at -= 1
        nodes.insert(at, push)
    return ir.Graph(graph.inputs, tuple(nodes), graph.outputs)


def _own_ranges(graph: ir.Graph) -> ir.Graph:
    """The backward has its own `arange`, so that a back end sees a counter and no saved array."""
    if ordering.TURN not in graph.nodes:
        return graph
    at = graph.nodes.index(ordering.TURN) + 1
    ranges = {n.outputs[0]: n for n in graph.nodes[:at] if RANGE.fits(n) and effort(n) == 0}
    nodes = list(graph.nodes[:at])
    for node in graph.nodes[at:]:
        if isinstance(node, ir.Loop):
            names = {v: ir.like(v, {}) for v in node.arguments[: node.varying] if v in ranges}
            nodes += [ranges[old].replace(outputs=(new,)) for old, new in names.items()]
            node = ir.substituted(node, names)
        nodes.append(node)
    return ir.Graph(graph.inputs, tuple(nodes), graph.outputs)
