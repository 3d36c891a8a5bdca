"""From graphs to steps. A rule returns False, having changed no value, to leave a call to NumPy.

A call that fits no pattern of `routines` is lowered by the facts that its entry states.
"""

import contextlib
import math
from collections.abc import Collection, Sequence

import numpy as np

from gradsmith._compiler import ir
from gradsmith._compiler.backends.c import callbacks, regions
from gradsmith._compiler.backends.c.builder import Builder, Unsupported
from gradsmith._compiler.backends.c.elements import C_TYPES, binary
from gradsmith._compiler.backends.c.orders import axis_order
from gradsmith._compiler.backends.c.routines import copies, rules, tapes
from gradsmith._compiler.backends.c.sizes import Int
from gradsmith._compiler.backends.c.steps import (
    INTEGER,
    Buffer,
    Foreign,
    Procedure,
    Shape,
    View,
    buffers_written,
    integer,
)
from gradsmith._compiler.backends.c.translation import formula_of, term_of
from gradsmith._compiler.backends.c.views import viewed
from gradsmith._compiler.ir import Array, Branch, Call, Graph, Node, Scan, Size, Value, While
from gradsmith._compiler.passes.updates import readers_first
from runtime.dispatch import general
from runtime.facts import Facts

_LARGEST_TABLE = 1 << 20  # Elements.
_ON_SIZES = ir.Pattern("number | extent | compute | require | require_shape | check")
_STAND_IN = 1009  # The first of the lengths that stand for those which vary.
# For each `combine`, how a loop accumulates it, and the kinds of results for which it can.
_ACCUMULATED = {
    "sum": ("sum", "fi"),
    "mean": ("sum", "f"),
    "max": ("max", "fb"),
    "min": ("min", "fb"),
}


def lowered(graphs: Sequence[Graph]) -> list[Procedure]:
    """Later graphs may read the values of earlier ones."""
    graphs, refused = [*map(readers_first, graphs)], set[Node]()
    while True:
        procedures, stranded = _attempt(graphs, refused)
        if not stranded:
            return procedures
        refused |= _sharing(graphs, stranded)


def _is_confined(value: Value) -> bool:
    """Tapes, and arrays whose lengths vary, do not pass between C and NumPy."""
    return value.dtype.kind == "O" or (bool(value.shape) and not value.is_static)


def _sharing(graphs: Sequence[Graph], values: set[Value]) -> set[Node]:
    """The nodes that confined values join to these."""
    nodes = [node for graph in graphs for node in graph.nodes]
    links = {node: {*filter(_is_confined, (*node.operands, *node.outputs))} for node in nodes}
    found: set[Node] = set()
    while more := [n for n, own in links.items() if n not in found and not values.isdisjoint(own)]:
        found.update(more)
        values = values.union(*[links[node] for node in more])
    return found


def _attempt(
    graphs: Sequence[Graph], refused: Collection[Node]
) -> tuple[list[Procedure], set[Value]]:
    """Also the confined values that C made and NumPy needs. If there are any, it has failed."""
    procedures, views = [], dict[Value, View]()
    foreign, stranded = set[Value](), set[Value]()

    def handed_over(value: Value) -> View:
        view = builder.view(value)
        if _is_confined(value) and view.buffer.given is not value:
            stranded.add(value)
        elif not view.is_fixed and view.buffer.given is not value:
            view = builder.copy(view)
        builder.owned.discard(view.buffer)  # NumPy's results may be views of it.
        return view

    for at, graph in enumerate(graphs):
        builder = Builder(graph, graphs[at + 1 :])
        builder.views = views
        inputs = tuple(_given(builder, value).buffer for value in graph.inputs)
        foreign.update(filter(_is_confined, graph.inputs))
        tapes.reserve(builder)
        for node in builder.nodes():
            from_numpy = [value for value in node.operands if value in foreign]
            # Arithmetic on NumPy's sizes stays there, and so does all that reads what cannot leave.
            stays = _ON_SIZES.fits(node) and len(from_numpy) == len(node.operands)
            is_bound = stays or any(map(_is_confined, from_numpy))
            if node in refused or is_bound or not _in_c(builder, node):
                values = tuple(v for v in dict.fromkeys(node.operands) if v.constant is None)
                reads = tuple(map(handed_over, values))
                writes = tuple(_given(builder, value) for value in node.outputs)
                builder.steps.append(Foreign(node, values, reads, writes))
                foreign.update(node.outputs)
        outputs = _outputs(builder, [*map(handed_over, graph.outputs)])
        procedures.append(Procedure(inputs, tuple(builder.steps), outputs))
    return procedures, stranded


def _given(builder: Builder, value: Value) -> View:
    builder.views[value] = Buffer(value.shape, value.dtype, given=value).whole()
    return builder.views[value]


def _outputs(builder: Builder, views: Sequence[View]) -> tuple[View, ...]:
    free = {*buffers_written(*builder.steps)}
    outputs = []
    for value, view in zip(builder.graph.outputs, views, strict=True):
        if view.buffer.given is value or _is_confined(value):
            pass
        elif view.buffer.is_computed and view.buffer in free and view.is_whole:
            free.remove(view.buffer)
            view.buffer.shape = view.shape
        elif view.dtype in C_TYPES:
            view = builder.copy(view)
        outputs.append(view)
    return tuple(outputs)


def _region(builder: Builder) -> None:
    tapes.reserve(builder)
    for node in builder.nodes():
        if not _in_c(builder, node):
            callbacks.add(builder, node)
            _settle(builder, node)


def _settle(builder: Builder, node: Node) -> None:
    """A routine may leave empty what its kernel keeps for a backward."""
    for value in node.outputs:
        if value in builder.views and not (node.is_static and 0 in builder.views[value].shape):
            builder.bind(value, builder.views[value])


def _in_c(builder: Builder, node: Node) -> bool:
    with contextlib.suppress(Unsupported):
        if _control(builder, node) if isinstance(node, ir.Nested) else _call(builder, node):
            _settle(builder, node)
            return True
    return False


def _can_be_held(node: Node) -> bool:
    values = (*node.operands, *node.outputs)
    return all(value.dtype in C_TYPES or value.dtype.kind == "O" for value in values)


def _control(builder: Builder, node: ir.Nested) -> bool:
    if not _can_be_held(node):
        return False
    if isinstance(node, Branch):
        regions.branch(builder, node, _region)
    elif isinstance(node, Scan | While):
        regions.loop(builder, node, _region)
    return isinstance(node, Branch | Scan | While)


def _call(builder: Builder, call: Call) -> bool:
    if call.is_random or not _can_be_held(call):
        return False
    values = (*call.operands, *call.outputs)
    if any(value.dtype.kind == "O" for value in values):
        return bool(tapes.RULES.apply(call, builder))
    if rules.ANY_LENGTHS.apply(call, builder):
        return True
    if call.has_effect:
        return False
    if call.is_static:
        for value in call.operands:
            if not builder.view(value).is_static:
                builder.bind(value, builder.copy(builder.view(value)))
        if rules.KNOWN_LENGTHS.apply(call, builder):
            return True
    if any(0 in value.shape for value in values):
        return _of_nothing(builder, call)
    if not call.operands:
        return _tabulated(builder, call)
    if "view" in call.operator.kind:
        return call.is_static and _view(builder, call)
    return _pointwise(builder, call) or _reduction(builder, call)


def _of_nothing(builder: Builder, call: Call) -> bool:
    """An empty result needs no work, and a sum of no terms is 0."""
    operator = call.operator
    is_sum = operator.combine == "sum" and not operator.added
    is_empty = all(0 in value.shape for value in call.outputs)
    if is_sum:
        is_empty = is_empty or all(0 in value.shape for value in call.operands)
    if operator.is_users or not is_empty or not (is_sum or {"pointwise", "view"} & operator.kind):
        return False
    for value in call.outputs:
        copies.zeroed(builder, value)
    return True


def _tabulated(builder: Builder, call: Call) -> bool:
    """A range or an identity is made once, and kept. Of a fill, so is one element."""
    if call.operator.is_users or not call.is_static:  # A user's may read state.
        return False
    facts = Facts(call.operator, call.arguments)
    is_fill = facts.shape_option is not None and None not in facts.outputs[0]
    if not is_fill and any(value.size > _LARGEST_TABLE for value in call.outputs):
        return False
    results = general.evaluate(call.operator, facts.with_tensors((), () if is_fill else None))
    for value, result in zip(call.outputs, results, strict=True):
        builder.views[value] = builder.constant(result).broadcast(value.shape)
    return True


def _view(builder: Builder, call: Call) -> bool:
    def forward(array: Array) -> list[Array]:
        return call.operator.unpacked(call.operator.forward(array, *call.arguments[1:]))

    source = builder.view(call.arguments[0])
    found = viewed(source, forward) or viewed(builder.dense(source), forward)
    if found:
        builder.views.update(zip(call.outputs, found, strict=True))
    return bool(found)


def _as_static(builder: Builder, call: Call) -> tuple[Call, list[View], dict[int, Int]]:
    """A call of the same kind whose lengths are ints, its operands, and what each int stands for.

    A Size among the arguments becomes an array, whose dtype is that of a Python number there.
    """
    views = [*map(builder.view, call.operands)]
    if call.is_static:
        return call, views, {}
    shapes = [*map(builder.shape, (*call.operands, *call.outputs))]
    first = _STAND_IN + max((n for shape in shapes for n in shape if type(n) is int), default=0)
    ints: dict[Int, int] = {}

    def static(value: Value) -> Value:
        dtype = value.dtype
        if type(value) is Size:
            tensors = [v.dtype for v in call.operands if type(v) is not Size]
            dtype = np.result_type(*tensors, dtype.type(0).item())
            if dtype.kind != "f" and dtype != INTEGER:
                raise Unsupported("a number may not fit")
        shape = builder.shape(value)
        return Value(
            tuple(n if type(n) is int else ints.setdefault(n, first + len(ints)) for n in shape),
            dtype,
        )

    same = Call(call.operator, ir.mapped(call.arguments, static), tuple(map(static, call.outputs)))
    pairs = zip(views, same.operands, strict=True)
    views = [view if view.dtype == v.dtype else builder.copy(view, v.dtype) for view, v in pairs]
    return same, views, {number: length for length, number in ints.items()}


def _pointwise(builder: Builder, call: Call) -> bool:
    if "pointwise" not in call.operator.kind:
        return False
    same, views, _ = _as_static(builder, call)
    if (formula := formula_of(same)) is None:
        return False
    shape = builder.common_shape(views)
    if call.is_static and any(value.shape != shape for value in call.outputs):
        return False
    shape = builder.shape(call.outputs[0])
    reads = [builder.fitted(view, shape) for view in views]
    order = axis_order(shape, reads) if len(shape) > 1 else None
    results = [builder.recycled(v, reads) or builder.define(v, order) for v in call.outputs]
    builder.map(formula, reads, results)
    return True


def _reduction(builder: Builder, call: Call) -> bool:
    """The terms are combined in the loop that makes them."""
    operator, result = call.operator, call.outputs[0]
    kind, results = _ACCUMULATED.get(operator.combine or "", ("", ""))
    if result.dtype.kind not in results or len(call.outputs) > 1 or operator.added:
        return False
    same, views, lengths = _as_static(builder, call)
    if (term := term_of(same)) is None or (shapes := _reduced_shapes(same)) is None:
        return False
    dtypes = [value.dtype for value in same.operands] + [line.dtype for line in term.lines]
    if not np.can_cast(dtypes[term.results[0]], result.dtype):
        return False
    shape, kept = (tuple(lengths.get(extent, extent) for extent in own) for own in shapes)
    combined: Shape = tuple(n for n, k in zip(shape, kept, strict=True) if k == 1)
    count = math.prod(combined)
    if result.dtype.kind == "b":
        kind = "any" if kind == "max" else "all"  # Unlike other extremes, they need no terms.
    elif kind != "sum":
        builder.require(count, ">", 0, "gs_fail(GS_BAD_VALUE)")
    reads = [builder.fitted(view, shape) for view in views]
    total = builder.combined(kind, term, reads, kept, result.dtype)
    if operator.combine == "mean":
        sums, total = total, builder.new(kept, result.dtype, axis_order(shape, reads))
        builder.map(binary("{0} / {1}", result.dtype), [sums, integer(count)], [total])
    builder.views[result] = builder.reshaped(total, builder.shape(result))
    return True


def _reduced_shapes(call: Call) -> tuple[Shape, Shape] | None:
    """The shape of the terms, and the same with 1 for each axis that is combined.

    None unless the result has the other axes, in their order.
    """
    try:
        facts = Facts(call.operator, call.arguments)
        shape = np.broadcast_shapes(*[value.shape for value in call.operands])
    except ValueError:
        return None
    labels = {at - len(own): x for own in facts.inputs for at, x in enumerate(own) if x}
    sizes = {at: 1 if at in facts.consumed_axes else shape[at] for at in range(-len(shape), 0)}
    left = [(labels.get(at, ""), size) for at, size in sizes.items() if size > 1]
    made = zip(facts.outputs[0], call.outputs[0].shape, strict=False)
    is_plain = facts.is_static and left == [(label, size) for label, size in made if size > 1]
    return (shape, tuple(sizes.values())) if is_plain else None
