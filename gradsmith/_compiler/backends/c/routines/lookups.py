"""Reading, adding and writing at indices or a mask. Every index is checked."""

import functools
import math
from typing import Any

from gradsmith._compiler import ir
from gradsmith._compiler.backends.c import sizes
from gradsmith._compiler.backends.c.builder import Builder
from gradsmith._compiler.backends.c.elements import COPY
from gradsmith._compiler.backends.c.routines.copies import zeroed
from gradsmith._compiler.backends.c.steps import INTEGER, Shape, View, along
from gradsmith._compiler.ir import Call, Size, Value

RULES = ir.Rules[bool]()


def _positions(builder: Builder, indices: View) -> View:
    return builder.dense(indices) if indices.dtype == INTEGER else builder.copy(indices, INTEGER)


def _picked_by(builder: Builder, mask: View) -> View:
    """The flat positions at which a mask is true."""
    count, found = builder.new((), INTEGER), builder.new((mask.size + 1,), INTEGER)
    builder.routine("picked", [builder.dense(mask)], [found, count], n=mask.size)
    return found._replace(shape=(builder.variable(count, 0, mask.size),))


def _subscripts(
    builder: Builder, call: Call, shape: Shape
) -> tuple[Shape, list[int], list[View]] | None:
    """The table's shape, the axes of it that are indexed, and their indices."""
    options = dict(zip(call.operator.names, call.arguments, strict=True))
    if "Tensor?[]" not in call.operator.types:
        axes, indices = [options.get("dim", 0) % max(1, len(shape))], [call.operands[1]]
    else:
        axes = [at for at, index in enumerate(options["indices"]) if index is not None]
        indices = [options["indices"][axis] for axis in axes]
    views = [*map(builder.view, indices)]
    if len(views) == 1 and views[0].dtype.kind == "b" and views[0].shape:
        start, end = axes[0], axes[0] + len(views[0].shape)
        for own, wanted in zip(views[0].shape, shape[start:end], strict=True):
            builder.require(own, "==", wanted)
        return (*shape[:start], views[0].size, *shape[end:]), axes, [_picked_by(builder, views[0])]
    return (shape, axes, views) if views and all(v.dtype.kind in "iu" for v in views) else None


def _lookup(call: Call, builder: Builder, action: str) -> bool | None:
    """The slices at indices along adjacent axes: "read", "add" into zeros, or "put"."""
    result, first = call.outputs[0], call.operands[0]
    source: Value = call.arguments[2] if action == "put" else first
    whole = builder.shape(result) if action == "add" else builder.view(first).shape
    if source.dtype != result.dtype or (found := _subscripts(builder, call, whole)) is None:
        return None
    table, axes, indices = found
    if (extents := along(table, axes)) is None:
        return None
    shape = builder.common_shape(indices)
    count, picked = math.prod(shape), (*table[: axes[0]], *shape, *table[axes[-1] + 1 :])
    positions = [_positions(builder, builder.fitted(index, shape)) for index in indices]
    replaces = "accumulate" in call.operator.names and not call.argument("accumulate")
    latest = replaces and action == "read"
    if action == "read":
        given, target = builder.dense(source), _read_into(builder, result, picked)
    elif action == "add":
        given, target = builder.dense(source), zeroed(builder, result)
        builder.require(given.size, "==", math.prod(picked))
    else:
        # Copies of their own, since the table may hold them.
        given = builder.copy(builder.fitted(builder.view(source), picked))
        table_buffer = builder.view(first).buffer
        positions = [builder.copy(v) if v.buffer is table_buffer else v for v in positions]
        if builder.view(first).is_dense:
            target = builder.overwritten(first, result, builder.view(first))
        else:
            builder.map(COPY, [builder.view(first)], [target := builder.define(result)])
    builder.routine(
        "lookup",
        [given, *positions, given if action == "read" else target],
        [target, builder.new((count + latest * extents["n"],), INTEGER)],
        extents=[table[axis] for axis in axes],
        adds=action != "read" and not replaces,
        puts=action == "put",
        wraps="Tensor?[]" in call.operator.types,  # Only subscripts may count from the end.
        linkage="INLINE" if sizes.most(math.prod(picked)) <= 64 else "KERNEL",
        **dict(axes=len(axes), count=count, latest=latest, **extents),
    )
    return True


def _read_into(builder: Builder, result: Value, picked: Shape) -> View:
    if any(type(extent) is Size and extent not in builder.views for extent in result.shape):
        builder.views[result] = builder.new(picked, result.dtype)
        return builder.views[result]
    builder.require(math.prod(builder.shape(result)), "==", math.prod(picked))
    return builder.define(result)


for _pattern, _action in (
    ("embedding | index_select | index | _written", "read"),
    ("_add_rows | _index_select_backward | _index_backward", "add"),
    ("index_put | add_at", "put"),
):
    RULES.on(_pattern)(functools.partial(_lookup, action=_action))


@RULES.on("gather | _gather_backward | _scatter_add")
def _gather(call: Call, builder: Builder) -> bool | None:
    """Reading, or adding into, the element that each index names along one axis."""
    index, source, result = call.argument("index"), call.argument("self"), call.outputs[0]
    adds = call.operator.name != "gather"
    start: Any = None
    if "src" in call.operator.names:
        start, source = source, call.argument("src")
    table, picked = (result, source) if adds else (source, result)
    extents = along(table.shape, [call.argument("dim")]) if call.is_static else None
    if extents is None or index.dtype.kind != "i" or index.shape != picked.shape:
        return None
    count = index.shape[call.argument("dim")]
    if extents["outer"] * count * extents["inner"] != index.size or source.dtype != result.dtype:
        return None  # The index covers only a corner of the table.
    builder.routine(
        "gather",
        [
            builder.dense(source),
            _positions(builder, builder.view(index)),
            builder.dense(start or source),
        ],
        builder.results(call),
        **dict(count=count, adds=adds, from_zero=start is None, **extents),
    )
    return True
