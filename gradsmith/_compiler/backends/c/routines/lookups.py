"""Reading, adding and writing at indices or a mask. Every index is checked."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from gradsmith._compiler.backends.c import sizes
from gradsmith._compiler.backends.c.builder import Builder, Unsupported
from gradsmith._compiler.backends.c.elements import COPY
from gradsmith._compiler.backends.c.routines.copies import zeroed
from gradsmith._compiler.backends.c.routines.rules import on
from gradsmith._compiler.backends.c.sizes import Int
from gradsmith._compiler.backends.c.steps import INTEGER, Shape, View, along
from gradsmith._compiler.ir import Call, Size, Value

_Indices = Value | Sequence[Value | None]  # One array along one axis, or a subscript.


class _Slices(NamedTuple):
    """Those of a table that some indices name, along adjacent axes."""

    extents: list[Int]  # Of those axes.
    around: dict[str, int]  # The table's size before, along and after them.
    positions: list[View]  # For each of them, dense and of one shape.
    shape: Shape  # Of all the slices together.
    wraps: bool  # Only a subscript may count from the end.


def _positions(builder: Builder, indices: View) -> View:
    return builder.dense(indices) if indices.dtype == INTEGER else builder.copy(indices, INTEGER)


def _picked_by(builder: Builder, mask: View) -> View:
    """The flat positions at which a mask is true."""
    count, found = builder.new((), INTEGER), builder.new((mask.size + 1,), INTEGER)
    builder.routine("picked", [builder.dense(mask)], [found, count], n=mask.size)
    return found._replace(shape=(builder.variable(count, 0, mask.size),))


def _slices(builder: Builder, table: Shape, indices: _Indices, dim: int) -> _Slices:
    if isinstance(indices, Value):
        chosen = {dim % max(1, len(table)): builder.view(indices)}
    else:
        chosen = {at: builder.view(index) for at, index in enumerate(indices) if index is not None}
    axes, views = [*chosen], [*chosen.values()]
    if len(views) == 1 and views[0].dtype.kind == "b" and views[0].shape:
        start, end = axes[0], axes[0] + len(views[0].shape)
        for own, wanted in zip(views[0].shape, table[start:end], strict=True):
            builder.require(own, "==", wanted)
        table = (*table[:start], views[0].size, *table[end:])
        views = [_picked_by(builder, views[0])]
    around = along(table, axes)
    if not views or around is None or any(view.dtype.kind not in "iu" for view in views):
        raise Unsupported("the indices are not integers on adjacent axes, nor one mask")
    shape = builder.common_shape(views)
    return _Slices(
        [table[axis] for axis in axes],
        around,
        [_positions(builder, builder.fitted(view, shape)) for view in views],
        (*table[: axes[0]], *shape, *table[axes[-1] + 1 :]),
        wraps=not isinstance(indices, Value),
    )


def _lookup(builder: Builder, slices: _Slices, action: str, source: View, target: View) -> bool:
    """The action is one of those in c/lookup.c."""
    count, is_read = slices.positions[0].size, action.startswith("READ")
    places = builder.new((count + (action == "READ_LATEST") * slices.around["n"],), INTEGER)
    builder.routine(
        "lookup",
        [source, *slices.positions, source if is_read else target],
        [target, places],
        action=action,
        extents=slices.extents,
        wraps=slices.wraps,
        linkage="INLINE" if sizes.most(math.prod(slices.shape)) <= 64 else "KERNEL",
        **dict(axes=len(slices.extents), count=count, **slices.around),
    )
    return True


@on("(embedding | index)(table, indices)", action="READ")
@on("index_select(table, dim, indices)", action="READ")
@on("_written(table, indices, True)", action="READ")
@on("_written(table, indices, False)", action="READ_LATEST")
def _read(
    call: Call, builder: Builder, action: str, table: Value, indices: _Indices, dim: int = 0
) -> bool:
    result, slices = call.outputs[0], _slices(builder, builder.view(table).shape, indices, dim)
    source = builder.dense(table)
    if any(type(extent) is Size and extent not in builder.views for extent in result.shape):
        target = builder.views[result] = builder.new(slices.shape, result.dtype)
    else:
        builder.require(math.prod(builder.shape(result)), "==", math.prod(slices.shape))
        target = builder.define(result)
    return _lookup(builder, slices, action, source, target)


@on("_add_rows(values, indices)")
@on("_index_select_backward(values, _, dim, indices)")
@on("_index_backward(values, _, indices)")
def _add_to_zeros(
    call: Call, builder: Builder, values: Value, indices: _Indices, dim: int = 0
) -> bool:
    slices = _slices(builder, builder.shape(call.outputs[0]), indices, dim)
    source, target = builder.dense(values), zeroed(builder, call.outputs[0])
    builder.require(source.size, "==", math.prod(slices.shape))
    return _lookup(builder, slices, "ADD", source, target)


@on("index_put(old, indices, values, False)", action="PUT")
@on("index_put(old, indices, values, True)", action="ADD")
@on("add_at(old, indices, values)", action="ADD")
def _write(
    call: Call, builder: Builder, action: str, old: Value, indices: _Indices, values: Value
) -> bool:
    if values.dtype != old.dtype:
        return False
    table = builder.view(old)
    slices = _slices(builder, table.shape, indices, 0)
    # The values and the positions get copies of their own, since the table may hold them.
    source = builder.copy(builder.fitted(builder.view(values), slices.shape))
    positions = [builder.copy(v) if v.buffer is table.buffer else v for v in slices.positions]
    if table.is_dense:
        target = builder.overwritten(old, call.outputs[0], table)
    else:
        target = builder.define(call.outputs[0])
        builder.map(COPY, [table], [target])
    return _lookup(builder, slices._replace(positions=positions), action, source, target)


@on("gather(source, dim, index)", adds=False)
@on("_gather_backward(source, _, dim, index)", adds=True)
@on("_scatter_add(start, dim, index, source)", adds=True)
def _gather(
    call: Call,
    builder: Builder,
    adds: bool,
    source: Value,
    dim: int,
    index: Value,
    start: Value | None = None,
) -> bool:
    """Reading, or adding into, the element that each index names along one axis."""
    result = call.outputs[0]
    table, picked = (result, source) if adds else (source, result)
    extents = along(table.shape, dim) if call.is_static else None
    if extents is None or index.dtype.kind != "i" or index.shape != picked.shape:
        return False
    count = index.shape[dim]
    if extents["outer"] * count * extents["inner"] != index.size or source.dtype != result.dtype:
        return False  # The index covers only a corner of the table.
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
