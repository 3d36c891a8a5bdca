"""Reading, adding and writing at indices, each of which is checked."""

import math

import numpy as np

from gradsmith._compiler.backends.c.builder import Builder
from gradsmith._compiler.backends.c.steps import View, along, scratch
from gradsmith._compiler.ir import Call


def _positions(builder: Builder, indices: View) -> View:
    return builder.dense(indices) if indices.dtype == np.int64 else builder.copy(indices, np.int64)


def lookup(builder: Builder, call: Call, action: str) -> bool:
    """The slices at integer indices along adjacent axes: "read", "add" into zeros, or "put"."""
    result, options = call.outputs[0], dict(zip(call.operator.names, call.arguments, strict=True))
    source = options["values"] if action == "put" else call.operands[0]
    table = source if action == "read" else result
    indices = call.operands[1 : -1 if action == "put" else None]
    wraps = "Tensor?[]" in call.operator.types  # Only subscripts may count from the end.
    if wraps:
        axes = [at for at, index in enumerate(options["indices"]) if index is not None]
    else:
        axes = [options.get("dim", 0)]
    sizes = along(table.shape, axes) if axes else None
    if sizes is None or any(index.dtype.kind != "i" or not index.size for index in indices):
        return False
    shape = np.broadcast_shapes(*[index.shape for index in indices])
    count, given = math.prod(shape), builder.view(source)
    if action == "put":
        given = given.broadcast((*table.shape[: axes[0]], *shape, *table.shape[axes[-1] + 1 :]))
    picked = result if action == "read" else given
    if sizes["outer"] * count * sizes["inner"] != picked.size or source.dtype != result.dtype:
        return False
    positions = [_positions(builder, builder.view(index).broadcast(shape)) for index in indices]
    replaces = options.get("accumulate") is False
    latest = replaces and action == "read"
    if action == "put":
        target = builder.overwritten(call.operands[0], result, dense=True)
    else:
        target = builder.define(result)
    builder.routine(
        "lookup",
        [builder.dense(given), *positions],
        [target, scratch(count + latest * sizes["n"], np.int64)],
        action == "put",
        extents=", ".join(str(table.shape[axis]) for axis in axes),
        adds=action != "read" and not replaces,
        puts=action == "put",
        clears=action == "add",
        **dict(axes=len(axes), count=count, latest=latest, wraps=wraps, **sizes),
    )
    return True


def gather(builder: Builder, call: Call, adds: bool) -> bool:
    """Reading, or adding into, the element that each index names along one axis."""
    index, source, result = call.argument("index"), call.argument("self"), call.outputs[0]
    start, source = (
        (source, call.argument("src")) if "src" in call.operator.names else (None, source)
    )
    table, picked = (result, source) if adds else (source, result)
    sizes = along(table.shape, [call.argument("dim")])
    if sizes is None or index.dtype.kind != "i" or index.shape != picked.shape:
        return False
    count = index.shape[call.argument("dim")]
    if sizes["outer"] * count * sizes["inner"] != index.size or source.dtype != result.dtype:
        return False  # The index covers only a corner of the table.
    builder.routine(
        "gather",
        [
            builder.dense(source),
            _positions(builder, builder.view(index)),
            builder.dense(start or source),
        ],
        builder.results(call),
        **dict(count=count, adds=adds, from_zero=start is None, **sizes),
    )
    return True
