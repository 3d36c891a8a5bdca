"""Reading and adding at indices, each of which is checked."""

import math

import numpy as np

from gradsmith._compiler.backends.c.builder import Builder
from gradsmith._compiler.backends.c.steps import View, along, scratch
from gradsmith._compiler.ir import Call


def _positions(builder: Builder, indices: View) -> View:
    return builder.dense(indices) if indices.dtype == np.int64 else builder.copy(indices, np.int64)


def lookup(builder: Builder, call: Call, adds: bool) -> bool:
    """Reading, or adding into, the slices at integer indices along adjacent axes."""
    source, result = call.operands[0], call.outputs[0]
    table, indices = result if adds else source, call.operands[1:]
    wraps = "Tensor?[]" in call.operator.types  # Only subscripts may count from the end.
    if wraps:
        axes = [at for at, index in enumerate(call.argument("indices")) if index is not None]
    else:
        axes = [call.argument("dim") if "dim" in call.operator.names else 0]
    sizes = along(table.shape, axes) if axes else None
    if sizes is None or any(index.dtype.kind != "i" or not index.size for index in indices):
        return False
    shape = np.broadcast_shapes(*[index.shape for index in indices])
    if sizes["outer"] * math.prod(shape) * sizes["inner"] != (source if adds else result).size:
        return False
    positions = [_positions(builder, builder.view(index).broadcast(shape)) for index in indices]
    builder.routine(
        "lookup",
        [builder.dense(source), *positions],
        [*builder.results(call), scratch(math.prod(shape), np.int64)],
        extents=", ".join(str(table.shape[axis]) for axis in axes),
        **dict(axes=len(axes), count=math.prod(shape), adds=adds, wraps=wraps, **sizes),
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
