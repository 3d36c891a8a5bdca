"""From graphs to steps. A rule returns False, having changed no value, to leave a call to NumPy.

An entry's facts say which rule applies. Only `routines` knows operators by name.
"""

from collections.abc import Sequence

import numpy as np

from gradsmith._compiler.backends.c import routines
from gradsmith._compiler.backends.c.builder import Builder, fits, new_view, viewed
from gradsmith._compiler.backends.c.elements import binary
from gradsmith._compiler.backends.c.orders import axis_order
from gradsmith._compiler.backends.c.steps import Buffer, Control, Foreign, Procedure, Shape, View
from gradsmith._compiler.backends.c.translation import formula_of, term_of
from gradsmith._compiler.ir import Array, Branch, Call, Graph, Node, Pattern, Scan, Value, While
from runtime.dispatch import general
from runtime.facts import Facts

_LARGEST_TABLE = 1 << 20  # Elements.
_SHAPE_CHECK = Pattern("require_shape")
# For each `combine`, how a loop accumulates it, and the kinds of results for which it can.
_ACCUMULATED = {
    "sum": ("sum", "fi"),
    "mean": ("sum", "f"),
    "max": ("max", "f"),
    "min": ("min", "f"),
}


def lowered(graphs: Sequence[Graph], in_region: bool = False) -> list[Procedure]:
    """Later graphs may read the values of earlier ones."""
    builder, procedures = Builder(graphs, in_region), []
    for graph in graphs:
        builder.steps, builder.owners = [], set()
        inputs = tuple(_given(builder, value).buffer for value in graph.inputs)
        for node in graph.nodes:
            if not _in_c(builder, node):
                values = tuple(v for v in dict.fromkeys(node.operands) if v.constant is None)
                writes = tuple(_given(builder, value) for value in node.outputs)
                builder.steps.append(
                    Foreign(node, values, tuple(map(builder.view, values)), writes)
                )
        outputs = _outputs(builder, graph)
        procedures.append(Procedure(inputs, tuple(builder.steps), outputs))
    return procedures


def _given(builder: Builder, value: Value) -> View:
    builder.views[value] = Buffer(value.shape, value.dtype, given=value).whole()
    return builder.views[value]


def _outputs(builder: Builder, graph: Graph) -> tuple[View, ...]:
    free = {view.buffer for step in builder.steps for view in step.writes}
    outputs = []
    for value in graph.outputs:
        view = builder.view(value)
        if view.buffer.is_computed and view.buffer in free and view.is_whole:
            free.remove(view.buffer)
            view.buffer.shape = view.shape
        elif view.buffer.is_computed or builder.in_region or view.buffer.given is not value:
            view = builder.copy(view) if fits(value) else view
        outputs.append(view)
    return tuple(outputs)


def _in_c(builder: Builder, node: Node) -> bool:
    if not node.is_static:
        return False
    if node.has_effect:  # What C makes has its shape by construction, and needs no check.
        return _SHAPE_CHECK.fits(node) and builder.view(node.operands[0]).buffer.is_computed
    if not isinstance(node, Call):
        return isinstance(node, Scan | While | Branch) and _control(builder, node)
    if routines.lower(builder, node):
        return True
    if not all(map(fits, (*node.operands, *node.outputs))):
        return False
    if not node.operands:
        return _tabulated(builder, node)
    if "view" in node.operator.kind:
        return _view(builder, node)
    return _pointwise(builder, node) or _reduction(builder, node)


def _tabulated(builder: Builder, call: Call) -> bool:
    """A range or an identity is made once, and kept. Of a fill, so is one element."""
    if call.operator.is_users:  # It may read state.
        return False
    facts = Facts(call.operator, call.arguments)
    is_fill = facts.shape_option is not None and None not in facts.outputs[0]
    if not is_fill and any(value.size > _LARGEST_TABLE for value in call.outputs):
        return False
    results = general.evaluate(call.operator, facts.with_tensors((), () if is_fill else None))
    for value, result in zip(call.outputs, results, strict=True):
        builder.views[value] = builder.constant(result).broadcast(value.shape)
    return True


def _pointwise(builder: Builder, call: Call) -> bool:
    formula = formula_of(call)
    if formula is None:
        return False
    shapes = {value.shape for value in call.operands}
    shape = shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
    if any(value.shape != shape for value in call.outputs):
        return False
    reads = [builder.view(value).broadcast(shape) for value in call.operands]
    order = axis_order(shape, reads) if len(shape) > 1 else None
    builder.map(formula, reads, [builder.define(value, order) for value in call.outputs])
    return True


def _view(builder: Builder, call: Call) -> bool:
    def forward(array: Array) -> list[Array]:
        return call.operator.unpacked(call.operator.forward(array, *call.arguments[1:]))

    source = builder.view(call.arguments[0])
    found = viewed(source, forward) or viewed(builder.dense(source), forward)
    if found:
        builder.views.update(zip(call.outputs, found, strict=True))
    return bool(found)


def _reduction(builder: Builder, call: Call) -> bool:
    """The terms are combined in the loop that makes them."""
    operator, result = call.operator, call.outputs[0]
    kind, results = _ACCUMULATED.get(operator.combine or "", ("", ""))
    if result.dtype.kind not in results or len(call.outputs) > 1 or operator.added:
        return False
    if (term := term_of(call)) is None or (shapes := _reduced_shapes(call)) is None:
        return False
    dtypes = [value.dtype for value in call.operands] + [line.dtype for line in term.lines]
    if not np.can_cast(dtypes[term.results[0]], result.dtype):
        return False
    shape, kept = shapes
    reads = [builder.view(value).broadcast(shape) for value in call.operands]
    order = axis_order(shape, reads)
    total = new_view(kept, result.dtype, order)
    builder.map(term, reads, [total.broadcast(shape)], reduction=kind)
    if operator.combine == "mean":
        count = builder.constant(result.dtype.type(reads[0].size // result.size))
        sums, total = total, new_view(kept, result.dtype, order)
        builder.map(binary("{0} / {1}", result.dtype), [sums, count], [total])
    builder.views[result] = builder.reshaped(total, result.shape)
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


def _control(builder: Builder, node: Scan | While | Branch) -> bool:
    if not all(map(fits, (*node.arguments, *node.outputs))):
        return False
    regions = tuple([lowered([region], in_region=True)[0] for region in node.regions])
    if not all(region.is_native for region in regions):
        return False
    reads, writes = map(builder.dense, node.arguments), map(builder.define, node.outputs)
    builder.steps.append(Control(node, regions, tuple(reads), tuple(writes)))
    return True
