"""From graphs to steps. A rule returns False, having changed no value, to leave a call to NumPy."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gradsmith._compiler.backends.c import routines
from gradsmith._compiler.backends.c.builder import Builder, new_view, sliced, viewed
from gradsmith._compiler.backends.c.elements import C_TYPES, COPY, binary
from gradsmith._compiler.backends.c.orders import axis_order
from gradsmith._compiler.backends.c.steps import Buffer, Foreign, Procedure, Repeat, View
from gradsmith._compiler.backends.c.translation import formula_of
from gradsmith._compiler.ir import Call, Graph, Node, Scan, Value, primitives
from runtime.dispatch import general
from runtime.kernels import axes, padding

_LARGEST_TABLE = 1 << 20  # Elements.


def lowered(graphs: Sequence[Graph], in_loop: bool = False) -> list[Procedure]:
    """Later graphs may read the values of earlier ones."""
    builder, procedures = Builder(graphs, in_loop), []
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


def _fits(value: Value) -> bool:
    return value.is_static and value.dtype in C_TYPES and value.size > 0


def _outputs(builder: Builder, graph: Graph) -> tuple[View, ...]:
    free = {view.buffer for step in builder.steps for view in step.writes}
    outputs = []
    for value in graph.outputs:
        view = builder.view(value)
        if view.buffer.is_computed and view.buffer in free and view.is_whole:
            free.remove(view.buffer)
            view.buffer.shape = view.shape
        elif view.buffer.is_computed or builder.in_loop or view.buffer.given is not value:
            view = builder.copy(view) if _fits(value) else view
        outputs.append(view)
    return tuple(outputs)


def _in_c(builder: Builder, node: Node) -> bool:
    if node.has_effect or not node.is_static:
        return False
    if not isinstance(node, Call):
        return isinstance(node, Scan) and _scan(builder, node)
    if node.operator is primitives.ADD_TO_SLICE:
        return all(map(_fits, node.operands)) and _add_to_slice(builder, node)
    name = primitives.label(node.operator).partition(".")[0]
    if name and name != "full" and not node.operands:
        return _tabulated(builder, node)
    if name in routines.RULES:
        return routines.lower(builder, node)
    if not all(map(_fits, (*node.operands, *node.outputs))):
        return False
    if name in _RULES and _RULES[name](builder, node):
        return True
    return _view(builder, node) if "view" in node.operator.kind else _pointwise(builder, node)


def _tabulated(builder: Builder, call: Call) -> bool:
    """A range or an identity is made once, and kept."""
    if not all(_fits(value) and value.size <= _LARGEST_TABLE for value in call.outputs):
        return False
    results = general.evaluate(call.operator, call.arguments)
    builder.views.update(zip(call.outputs, map(builder.constant, results), strict=True))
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
    def forward(array: Any) -> list[Any]:
        return call.operator.unpacked(call.operator.forward(array, *call.arguments[1:]))

    source = builder.view(call.arguments[0])
    found = viewed(source, forward) or viewed(builder.dense(source), forward)
    if found:
        builder.views.update(zip(call.outputs, found, strict=True))
    return bool(found)


def _flip(builder: Builder, call: Call) -> bool:
    source, dims = call.arguments
    flipped = {dim % max(1, len(source.shape)) for dim in dims}
    key = tuple(slice(None, None, -1 if a in flipped else 1) for a in range(len(source.shape)))
    builder.views[call.outputs[0]] = sliced(builder.view(source), key)
    return True


def _full(builder: Builder, call: Call) -> bool:
    number = builder.constant(call.operator.forward((), *call.arguments[1:]))
    builder.views[call.outputs[0]] = number.broadcast(call.outputs[0].shape)
    return True


def _kept_shape(shape: tuple[int, ...], dim: Any) -> tuple[int, ...]:
    return tuple(axes.kept_shape(shape, dim)) if shape else ()


def _spread(builder: Builder, call: Call) -> bool:
    source, shape = builder.view(call.arguments[0]), call.outputs[0].shape
    kept = builder.reshaped(source, _kept_shape(shape, call.argument("dim")))
    builder.views[call.outputs[0]] = kept.broadcast(shape)
    return True


def _reduction(builder: Builder, call: Call) -> bool:
    name, source, result = call.operator.name, builder.view(call.arguments[0]), call.outputs[0]
    kind = {"amax": "max", "amin": "min"}.get(name, "sum")
    if not np.can_cast(source.dtype, result.dtype) or result.dtype.kind in "ub":
        return False
    if kind != "sum" and result.dtype.kind != "f":
        return False
    kept = (1,) * len(source.shape[:-1]) + source.shape[-1:]
    if name != "_row_sum":
        kept = _kept_shape(source.shape, call.argument("dim"))
    order = axis_order(source.shape, [source])
    total = new_view(kept, result.dtype, order)
    builder.map(COPY, [source], [total.broadcast(source.shape)], reduction=kind)
    if name == "mean":
        count = builder.constant(result.dtype.type(source.size // result.size))
        sums, total = total, new_view(kept, result.dtype, order)
        builder.map(binary("{0} / {1}", result.dtype), [sums, count], [total])
    builder.views[result] = builder.reshaped(total, result.shape)
    return True


def _ties(builder: Builder, call: Call) -> bool:
    source, extremes, dim = call.arguments
    kept = builder.reshaped(builder.view(extremes), _kept_shape(source.shape, dim))
    formula = binary("({0} == {1}) | ({0} != {0})", np.dtype(bool))
    reads = [builder.view(source), kept.broadcast(source.shape)]
    builder.map(formula, reads, [builder.define(call.outputs[0], axis_order(source.shape, reads))])
    return True


def _constant_pad(builder: Builder, call: Call) -> bool:
    (source, widths, value), result = call.arguments, call.outputs[0]
    _, kept, placed = padding.regions(source.shape, widths)
    inside = sliced(builder.view(source), kept)
    target = builder.define(result)
    filler = builder.constant(call.operator.forward(np.empty(0, result.dtype), (1, 0), value)[0])
    builder.map(COPY, [inside], [sliced(target, placed)])
    for axis, middle in enumerate(placed):
        for border in (slice(middle.start), slice(middle.stop, None)):
            builder.map(COPY, [filler], [sliced(target, (*placed[:axis], border))])
    return True


def _slice_backward(builder: Builder, call: Call) -> bool:
    source, key, result = builder.view(call.arguments[0]), call.argument("key"), call.outputs[0]
    target = builder.define(result)
    builder.map(COPY, [builder.constant(result.dtype.type(0))], [target])
    builder.map(COPY, [source], [sliced(target, key)], updates=True)
    builder.patches[result] = source, key
    return True


def _add(builder: Builder, call: Call) -> bool:
    """The gradient of a slice is added into its region alone, as in eager mode."""
    result = call.outputs[0]
    if len(call.operands) != 2 or call.argument("alpha") != 1:
        return False
    if any((value.shape, value.dtype) != (result.shape, result.dtype) for value in call.operands):
        return False
    for total, patch in (call.operands, call.operands[::-1]):
        if patch in builder.patches and patch in builder.owners and builder.uses[patch] == 1:
            source, key = builder.patches[patch]
            region = sliced(builder.overwritten(total, result), key)
            builder.map(binary("{0} + {1}", result.dtype), [region, source], [region], updates=True)
            return True
    return False


def _add_to_slice(builder: Builder, call: Call) -> bool:
    old, key, value = call.arguments
    if value.dtype != old.dtype:
        return False
    region = sliced(builder.overwritten(old, call.outputs[0]), key)
    terms = [region, builder.view(value)]
    builder.map(binary("{0} + {1}", old.dtype), terms, [region], updates=True)
    return True


def _slice_put(builder: Builder, call: Call) -> bool:
    old, key, value = call.arguments
    if value.dtype != old.dtype:
        return False
    region = sliced(builder.overwritten(old, call.outputs[0]), key)
    builder.map(COPY, [builder.view(value)], [region], updates=True)
    return True


def _join(builder: Builder, call: Call) -> bool:
    (parts, dim), result = call.arguments, call.outputs[0]
    if any(part.dtype != result.dtype for part in parts):
        return False
    target, start = builder.define(result), 0
    axis = dim % len(result.shape)
    for part in parts:
        is_row = len(part.shape) < len(result.shape)
        end = start + (1 if is_row else part.shape[axis])
        key = (*[slice(None)] * axis, start if is_row else slice(start, end))
        builder.map(COPY, [builder.view(part)], [sliced(target, key)])
        start = end
    return True


def _scan(builder: Builder, scan: Scan) -> bool:
    if not all(map(_fits, (*scan.arguments, *scan.outputs))) or not scan.length:
        return False
    (body,) = lowered([scan.body], in_loop=True)
    if any(isinstance(step, Foreign) for step in body.steps):
        return False
    reads, writes = map(builder.dense, scan.arguments), map(builder.define, scan.outputs)
    counts = scan.length, scan.reverse, scan.carries, scan.sequences
    builder.steps.append(Repeat(body, *counts, tuple(reads), tuple(writes)))
    return True


_RULES: dict[str, Callable[[Builder, Call], bool]] = {
    **dict.fromkeys(["sum", "mean", "amax", "amin", "_row_sum"], _reduction),
    "_constant_pad": _constant_pad,
    "_slice_backward": _slice_backward,
    "_slice_put": _slice_put,
    "_spread": _spread,
    "_ties": _ties,
    "add": _add,
    "cat": _join,
    "flip": _flip,
    "full": _full,
    "stack": _join,
}
