"""Loops and branches, whose bodies work on their arguments where those lie."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from gradsmith._compiler import ir
from gradsmith._compiler.backends.c import sizes
from gradsmith._compiler.backends.c.builder import Builder, stored_as
from gradsmith._compiler.backends.c.elements import COPY
from gradsmith._compiler.backends.c.routines import tapes
from gradsmith._compiler.backends.c.sizes import Int, Symbol
from gradsmith._compiler.backends.c.steps import (
    INTEGER,
    TINY,
    Buffer,
    Choice,
    Instruction,
    Repeat,
    Step,
    Swap,
    View,
    buffers_read,
    buffers_written,
    dense_strides,
    integer,
)
from gradsmith._compiler.ir import Branch, Graph, Loop, Node, Scan, Value, While
from gradsmith._compiler.passes.updates import directions, readers_first

Lowering = Callable[[Builder], None]  # It adds the steps of the builder's graph.

_Loop = TypeVar("_Loop", bound=Loop)

_TURNED_FROM = 1 << 11  # Elements. A smaller matrix stays in the first cache.
_SWAPPED_FROM = 128  # Elements. A smaller array is copied.
_GROW = """\
if (UNLIKELY({0} == {2})) {{
    const int64_t rows = 2 * {0} + 16, larger = gs_take({lasting}, rows * {1}, 64);
    if (!larger) return gs_fail(GS_NO_MEMORY);
    if ({0}) memcpy((void *)larger, (void *){3}, {0} * {1});
    {4} = rows, {5} = larger;
}}"""


def _lineage(graph: Graph, value: Value) -> list[Value]:
    """The value, and those that it comes from by writes to parts, which can share its memory."""
    found = [value]
    for node in reversed(graph.nodes):
        if found[-1] in node.outputs:
            if (at := _source(node, node.outputs.index(found[-1]))) is None:
                break
            found.append(node.operands[at])
    return found


def _source(node: Node, output: int) -> int | None:
    """The argument that an output is a changed form of."""
    if isinstance(node, Loop):
        return output if output < node.carries else None
    if isinstance(node, Branch):
        for arm in node.regions:
            if (root := _lineage(arm, arm.outputs[output])[-1]) in arm.inputs:
                return arm.inputs.index(root)
        return None
    return 0 if ir.is_update(node) else None


def _claimed(builder: Builder, value: Value, others: Sequence[Value]) -> View | None:
    """An argument's memory, for the node's own use. A tiny copy can live in registers."""
    view = builder.view(value)
    return view if sizes.most(view.size) > TINY and builder.claim(view, None, others) else None


def _fresh(builder: Builder, value: Value, like: View) -> View:
    return builder.define(value) if value.is_static else builder.new(like.shape, like.dtype)


def _results_last(region: Graph) -> Graph:
    """The later a result is made, the likelier it is that a dead carry can hold it."""
    read = {value for node in region.nodes for value in node.operands}

    def can_wait(node: Node) -> bool:
        is_pointwise = isinstance(node, ir.Call) and "pointwise" in node.operator.kind
        return is_pointwise and not node.has_effect and read.isdisjoint(node.outputs)

    return Graph(region.inputs, tuple(sorted(region.nodes, key=can_wait)), region.outputs)


def _entered(builder: Builder, region: Graph, views: Sequence[View]) -> Builder:
    inner = Builder(readers_first(_results_last(region)), outer=builder)
    pairs = zip(region.inputs, views, strict=True)
    for value, view in sorted(pairs, key=lambda pair: len(pair[0].shape)):  # Sizes come first.
        inner.bind(value, view)
    return inner


def _wanted_in(inner: Builder, value: Value, place: View) -> None:
    if sizes.most(place.size) > TINY and place.is_dense:
        inner.homes.update(dict.fromkeys(_lineage(inner.graph, value), place))


def _can_swap(view: View) -> bool:
    return view.fills_buffer and view.size >= _SWAPPED_FROM


def _deliver(inner: Builder, places: Sequence[View]) -> None:
    """Puts each result of a region in its place, as if all moved at once."""
    results = zip(places, map(inner.view, inner.graph.outputs), strict=True)
    moves = [(place, inner.fitted(view, place.shape)) for place, view in results if view != place]
    changing = {place.buffer for place, _ in moves}
    kept = {place.buffer for place in places} - changing
    swaps: dict[Buffer, Buffer] = {}  # Where the contents of each buffer are to go.
    copies = []
    for place, source in moves:
        if _can_swap(place):
            is_free = source.buffer in inner.owned and source.buffer not in (*swaps, *kept)
            if not (is_free and source.fills_buffer and source[1:] == place[1:]):
                spare = place._replace(buffer=Buffer(place.buffer.shape, place.dtype))
                inner.map(COPY, [source], [source := spare])
            swaps[source.buffer] = place.buffer
        else:
            copies.append((place, inner.copy(source) if source.buffer in changing else source))
    for place, source in copies:
        inner.map(COPY, [source], [place])
    while swaps:
        source_buffer, target = swaps.popitem()
        if source_buffer is not target:
            both = source_buffer.whole(), target.whole()
            inner.add(Swap(both, both))
            if target in swaps:
                swaps[source_buffer] = swaps.pop(target)


def _outer_reads(bodies: Sequence[Sequence[Step]], own: Sequence[Buffer] = ()) -> list[View]:
    steps = [step for body in bodies for step in body]
    inner = {*own, *buffers_written(*steps)}
    read = dict.fromkeys(b for step in steps for b in buffers_read(step) if b not in inner)
    return [view for view in map(Buffer.whole, read) if inner.isdisjoint(view.cells)]


def branch(builder: Builder, node: Branch, lower: Lowering) -> None:
    arguments, places, taken = node.arguments, [], dict[int, View]()
    for output, value in enumerate(node.outputs):
        at, place = _source(node, output), None
        if at and at not in taken and builder.view(arguments[at]).shape == builder.shape(value):
            place = _claimed(builder, arguments[at], arguments[:at] + arguments[at + 1 :])
            taken.update({at: place} if place else {})
        places.append(place or builder.define(value))
    views, bodies = [*map(builder.view, arguments)], []
    for arm in node.regions:
        inner = _entered(builder, arm, views)
        inner.owned.update(view.buffer for view in taken.values())
        for value, place in zip(arm.outputs, places, strict=True):
            if place.buffer not in inner.owned:
                _wanted_in(inner, value, place)
        lower(inner)
        _deliver(inner, places)
        bodies.append(tuple(inner.steps))
    reads = views[0], *taken.values(), *_outer_reads(bodies)
    builder.add(Choice(tuple(bodies), reads, tuple(places), node.has_effect))
    builder.views.update(zip(node.outputs, places, strict=True))


def _carries(builder: Builder, node: Loop) -> dict[int, View]:
    """Memory for each carry that changes, which holds its first value."""
    carries = {}
    for at, first in enumerate(node.arguments[: node.carries]):
        if node.body.outputs[at] is not node.body.inputs[at]:
            others = [v for k, v in enumerate(node.arguments) if k != at and k not in carries]
            if (place := _claimed(builder, first, others)) is None:
                view = builder.view(first)
                builder.map(COPY, [view], [place := _fresh(builder, node.outputs[at], view)])
            carries[at] = place
    return carries


def _by_columns(builder: Builder, node: _Loop) -> _Loop:
    """The loop, on transposed copies of the arrays whose last axis it only indexes."""
    arguments = [*node.arguments]
    for at, (value, inner) in enumerate(zip(node.arguments, node.body.inputs, strict=True)):
        last = len(value.shape) - 1
        is_large = value.is_static and value.size >= _TURNED_FROM
        if last > 0 and inner.shape == value.shape and is_large:
            view = builder.view(value)
            if view.strides[last - 1] != 1 and directions(node.body, inner) == {last - 1}:
                arguments[at] = turned = ir.like(value, {})
                builder.map(COPY, [view], [builder.define(turned, [last, *range(last)])])
                builder.last[turned] = builder.position
    return node.replace(arguments=tuple(arguments))


def _count(builder: Builder, node: Scan) -> Int:
    lengths = [
        builder.view(value).shape[0] for value in node.arguments[node.carries : node.varying]
    ]
    count = lengths[0] if node.length is None else node.length
    for length in lengths:
        builder.require(length, "==", count)
    return count


def _stack(builder: Builder, value: Value, count: Int) -> View:
    if value.is_static:
        return builder.define(value)
    return builder.new((count, *map(builder.number, value.shape[1:])), stored_as(value))


def _growing(builder: Builder, value: Value, step: Symbol) -> tuple[View, Instruction]:
    """A stack with `step` rows, and what makes room for one more."""
    room, address = (builder.copy(integer(0)) for _ in range(2))
    shape = step, *map(builder.number, value.shape[1:])
    buffer = Buffer((0,), stored_as(value), address=sizes.variable(address.buffer))
    stack = View(buffer, 0, shape, dense_strides(shape))
    reads = integer(step), integer(stack.strides[0] * stack.dtype.itemsize), room, address
    return stack, Instruction(_GROW, reads, (room, address))


def loop(builder: Builder, node: Scan | While, lower: Lowering) -> None:
    if builder.outer is None:
        node = _by_columns(builder, node)
    carries, counter, body = _carries(builder, node), Buffer((), INTEGER), node.body
    stacked, growth = node.outputs[node.carries :], list[Instruction]()
    if isinstance(node, Scan):
        count = _count(builder, node)
        step = sizes.variable(counter, 0, count - 1)
        stacks = [_stack(builder, value, count) for value in stacked]
    else:
        step, stacks = sizes.variable(counter, 0, sizes.WIDEST >> 8), []
        for stack, instruction in (_growing(builder, value, step) for value in stacked):
            stacks.append(stack)
            growth.append(instruction)
    views = [carries.get(at) or builder.view(value) for at, value in enumerate(node.arguments)]
    rows = [view.at(step) for view in views[node.carries : node.varying]]
    inner = _entered(builder, body, [*views[: node.carries], *rows, *views[node.varying :]])
    rewinds = not growth and not any(tapes.new_tapes(body))
    inner.runs = 1 if rewinds else inner.runs * (sizes.usual(step) + 1)
    inner.steps += growth
    inner.owned.update(view.buffer for view in carries.values())
    inner.carries = [*carries.values()]
    for at, carry in carries.items():
        inner.carried.update(dict.fromkeys(_lineage(body, body.outputs[at]), carry))
    places = [*views[: node.carries], *[stack.at(step) for stack in stacks]]
    for value, row in zip(body.outputs[node.carries :], places[node.carries :], strict=True):
        if value not in inner.carried:
            _wanted_in(inner, value, row)
    lower(inner)
    _deliver(inner, places)
    state = [*carries.values(), *(view for instruction in growth for view in instruction.writes)]
    first = integer(count) if isinstance(node, Scan) else views[0]
    builder.add(
        Repeat(
            (tuple(inner.steps),),
            (first, *state, *_outer_reads([inner.steps], [counter])),
            (*state, *stacks, *[counter.whole()] * bool(growth)),
            node.has_effect,
            counter,
            is_counted=isinstance(node, Scan),
            reverse=isinstance(node, Scan) and node.reverse,
            rewinds=rewinds,
        )
    )
    builder.owned.discard(counter)
    builder.views.update(zip(node.outputs, (*views[: node.carries], *stacks), strict=True))
