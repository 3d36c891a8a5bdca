"""Calls that only move or repeat elements, as views and copies."""

import numpy as np

from gradsmith._compiler.backends.c.builder import Builder, sliced
from gradsmith._compiler.backends.c.elements import COPY, binary
from gradsmith._compiler.backends.c.orders import axis_order
from gradsmith._compiler.ir import Call
from runtime.kernels import axes, padding


def same(builder: Builder, call: Call) -> bool:
    builder.views[call.outputs[0]] = builder.view(call.operands[0])
    return True


def clone(builder: Builder, call: Call) -> bool:
    source = builder.view(call.operands[0])
    builder.map(
        COPY, [source], [builder.define(call.outputs[0], axis_order(source.shape, [source]))]
    )
    return True


def flip(builder: Builder, call: Call) -> bool:
    source, dims = call.arguments
    flipped = {dim % max(1, len(source.shape)) for dim in dims}
    key = tuple(slice(None, None, -1 if a in flipped else 1) for a in range(len(source.shape)))
    builder.views[call.outputs[0]] = sliced(builder.view(source), key)
    return True


def spread(builder: Builder, call: Call) -> bool:
    source, shape = builder.view(call.arguments[0]), call.outputs[0].shape
    kept = builder.reshaped(source, axes.kept_shape(shape, call.argument("dim")))
    builder.views[call.outputs[0]] = kept.broadcast(shape)
    return True


def ties(builder: Builder, call: Call) -> bool:
    source, extremes, dim = call.arguments
    kept = builder.reshaped(builder.view(extremes), axes.kept_shape(source.shape, dim))
    formula = binary("({0} == {1}) | ({0} != {0})", np.dtype(bool))
    reads = [builder.view(source), kept.broadcast(source.shape)]
    builder.map(formula, reads, [builder.define(call.outputs[0], axis_order(source.shape, reads))])
    return True


def constant_pad(builder: Builder, call: Call) -> bool:
    (source, widths, value), result = call.arguments, call.outputs[0]
    _, kept, placed = padding.regions(source.shape, widths)
    inside = sliced(builder.view(source), kept)
    if inside.shape == result.shape:  # It only crops.
        builder.views[result] = inside
        return True
    target = builder.define(result)
    filler = builder.constant(call.operator.forward(np.empty(0, result.dtype), (1, 0), value)[0])
    builder.map(COPY, [inside], [sliced(target, placed)])
    for axis, middle in enumerate(placed):
        for border in (slice(middle.start), slice(middle.stop, None)):
            builder.map(COPY, [filler], [sliced(target, (*placed[:axis], border))])
    return True


def slice_backward(builder: Builder, call: Call) -> bool:
    source, key, result = builder.view(call.arguments[0]), call.argument("key"), call.outputs[0]
    target = builder.define(result)
    builder.map(COPY, [builder.constant(result.dtype.type(0))], [target])
    builder.map(COPY, [source], [sliced(target, key)], updates=True)
    builder.patches[result] = source, key
    return True


def add_patch(builder: Builder, call: Call) -> bool:
    """The gradient of a slice is added into its region alone, as in eager mode."""
    result = call.outputs[0]
    if len(call.operands) != 2 or call.argument("alpha") != 1:
        return False
    if any((value.shape, value.dtype) != (result.shape, result.dtype) for value in call.operands):
        return False
    for total, patch in (call.operands, call.operands[::-1]):
        if (
            patch in builder.patches
            and patch in builder.owners
            and len(builder.readers[patch]) == 1
        ):
            source, key = builder.patches[patch]
            region = sliced(builder.overwritten(total, result), key)
            builder.map(binary("{0} + {1}", result.dtype), [region, source], [region], updates=True)
            return True
    return False


def add_to_slice(builder: Builder, call: Call) -> bool:
    old, key, value = call.arguments
    if value.dtype != old.dtype:
        return False
    region = sliced(builder.overwritten(old, call.outputs[0]), key)
    terms = [region, builder.view(value)]
    builder.map(binary("{0} + {1}", old.dtype), terms, [region], updates=True)
    return True


def slice_put(builder: Builder, call: Call) -> bool:
    old, key, value = call.arguments
    if value.dtype != old.dtype:
        return False
    region = sliced(builder.overwritten(old, call.outputs[0]), key)
    builder.map(COPY, [builder.view(value)], [region], updates=True)
    return True


def join(builder: Builder, call: Call) -> bool:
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
