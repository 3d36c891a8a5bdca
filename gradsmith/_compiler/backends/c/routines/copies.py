"""Calls that only move or repeat elements, as views and copies. Their lengths may vary."""

import math

import numpy as np

from gradsmith._compiler import ir
from gradsmith._compiler.backends.c.builder import Builder, Unsupported
from gradsmith._compiler.backends.c.elements import COPY, binary
from gradsmith._compiler.backends.c.orders import axis_order
from gradsmith._compiler.backends.c.routines.rules import on
from gradsmith._compiler.backends.c.steps import TINY, View
from gradsmith._compiler.backends.c.views import Key, sliced, viewed
from gradsmith._compiler.ir import Call, Value
from runtime.kernels import axes, padding, rearranging


def _is(builder: Builder, call: Call, view: View) -> bool:
    builder.views[call.outputs[0]] = view
    return True


@on("(_at_tip | detach)(x)")
def _same(call: Call, builder: Builder, x: Value) -> bool:
    return _is(builder, call, builder.view(x))


@on("_slice(x, key)")
def _slice(call: Call, builder: Builder, x: Value, key: object) -> bool:
    return _is(builder, call, builder.part(builder.view(x), key))


@on("(reshape | ravel | flatten | squeeze | unsqueeze)(x)")
def _reshape(call: Call, builder: Builder, x: Value) -> bool:
    return _is(builder, call, builder.reshaped(builder.view(x), builder.shape(call.outputs[0])))


@on("expand(x)")
def _expand(call: Call, builder: Builder, x: Value) -> bool:
    return _is(builder, call, builder.fitted(builder.view(x), builder.shape(call.outputs[0])))


@on("permute(x, dims)")
def _permute(call: Call, builder: Builder, x: Value, dims: list[int]) -> bool:
    return _is(builder, call, builder.view(x).permuted(dims))


@on("transpose(x, one, other)")
def _transpose(call: Call, builder: Builder, x: Value, one: int, other: int) -> bool:
    order = [*range(len(x.shape))]
    if order:
        order[one], order[other] = order[other], order[one]
    return _is(builder, call, builder.view(x).permuted(order))


@on("clone(x)")
def _clone(call: Call, builder: Builder, x: Value) -> bool:
    source = builder.view(x)
    target = builder.define(call.outputs[0], axis_order(source.shape, [source]))
    builder.map(COPY, [source], [target])
    return True


@on("flip(x, dims)")
def _flip(call: Call, builder: Builder, x: Value, dims: list[int]) -> bool:
    flipped = {dim % max(1, len(x.shape)) for dim in dims}
    key = tuple(slice(None, None, -1 if a in flipped else 1) for a in range(len(x.shape)))
    return _is(builder, call, sliced(builder.view(x), key))


@on("_spread(x, _, dim)")
def _spread(call: Call, builder: Builder, x: Value, dim: axes.Dims) -> bool:
    source, shape = builder.view(x), builder.shape(call.outputs[0])
    kept = builder.reshaped(source, axes.kept_shape(shape, dim)) if x.shape else source
    return _is(builder, call, kept.broadcast(shape))


@on("_ties(x, extremes, dim)")
def _ties(call: Call, builder: Builder, x: Value, extremes: Value, dim: axes.Dims) -> bool:
    source = builder.view(x)
    kept = builder.reshaped(builder.view(extremes), axes.kept_shape(source.shape, dim))
    formula = binary("({0} == {1}) | ({0} != {0})", np.dtype(bool))
    reads = [source, kept.broadcast(source.shape)]
    builder.map(formula, reads, [builder.define(call.outputs[0], axis_order(source.shape, reads))])
    return True


@on("_constant_pad(x, widths, value)")
def _constant_pad(
    call: Call, builder: Builder, x: Value, widths: tuple[int, ...], value: float
) -> bool:
    if not call.is_static:
        return False
    result, (_, kept, placed) = call.outputs[0], padding.regions(x.shape, widths)
    inside = sliced(builder.view(x), kept)
    if inside.shape == result.shape:  # It only crops.
        return _is(builder, call, inside)
    target = builder.define(result)
    filler = builder.constant(call.operator.forward(np.empty(0, result.dtype), (1, 0), value)[0])
    builder.map(COPY, [inside], [sliced(target, placed)])
    for axis, middle in enumerate(placed):
        for border in (slice(middle.start), slice(middle.stop, None)):
            builder.map(COPY, [filler], [sliced(target, (*placed[:axis], border))])
    return True


@on("_shifted(x, dim, fill, reverse)")
def _shifted(call: Call, builder: Builder, x: Value, dim: int, fill: float, reverse: bool) -> bool:
    if not x.shape:
        return False
    before = [slice(None)] * (dim % len(x.shape))
    key = (*before, slice(None, None, -1 if reverse else 1))
    source, target = sliced(builder.view(x), key), sliced(builder.define(call.outputs[0]), key)
    builder.map(COPY, [builder.constant(x.dtype.type(fill))], [sliced(target, (*before, slice(1)))])
    moved = sliced(source, (*before, slice(-1))), sliced(target, (*before, slice(1, None)))
    builder.map(COPY, moved[:1], moved[1:])
    return True


@on("cat(parts, dim)")
def _cat(call: Call, builder: Builder, parts: list[Value], dim: int) -> bool:
    """An empty vector may stand among arrays of any shape."""
    rank = len(call.outputs[0].shape)
    views = [builder.view(part) for part in parts if len(part.shape) == rank]
    return _join(call, builder, views, dim % rank)


@on("stack(parts, dim)")
def _stack(call: Call, builder: Builder, parts: list[Value], dim: int) -> bool:
    axis = dim % len(call.outputs[0].shape)
    key = (*[slice(None)] * axis, None)
    return _join(call, builder, [sliced(builder.view(part), key) for part in parts], axis)


def _join(call: Call, builder: Builder, views: list[View], axis: int) -> bool:
    result = call.outputs[0]
    if any(view.dtype != result.dtype for view in views):
        return False
    target, start = builder.define(result), 0
    builder.require(sum(view.shape[axis] for view in views), "==", target.shape[axis])
    for view in views:
        shape = (*target.shape[:axis], view.shape[axis], *target.shape[axis + 1 :])
        place = target._replace(offset=target.offset + start * target.strides[axis], shape=shape)
        builder.map(COPY, [view], [place])
        start += view.shape[axis]
    return True


def zeroed(builder: Builder, value: Value) -> View:
    target = builder.define(value)
    builder.map(COPY, [builder.constant(value.dtype.type(0))], [target])
    return target


@on("_slice_backward(x, _, key)")
def _slice_backward(call: Call, builder: Builder, x: Value, key: object) -> bool:
    builder.map(COPY, [builder.view(x)], [builder.part(zeroed(builder, call.outputs[0]), key)])
    return True


@on("add_to_slice(old, key, value)")
def _add_to_slice(call: Call, builder: Builder, old: Value, key: object, value: Value) -> bool:
    if value.dtype != old.dtype:
        return False
    region = _region_of_result(builder, call, old, key)
    builder.map(binary("{0} + {1}", old.dtype), [region, builder.view(value)], [region])
    return True


@on("_slice_put(old, key, value)")
def _slice_put(call: Call, builder: Builder, old: Value, key: Key, value: Value) -> bool:
    if value.dtype != old.dtype:
        return False
    if all(part in (..., slice(None), slice(None, None, -1)) for part in key):  # Nothing is left.
        whole = builder.fitted(builder.view(value), builder.view(old).shape)
        return _is(builder, call, sliced(whole, key))
    region = _region_of_result(builder, call, old, key)
    builder.map(COPY, [builder.view(value)], [region])
    if _can_stay(builder, call, value, region):
        builder.bind(value, region)
    return True


def _region_of_result(builder: Builder, call: Call, old: Value, key: object) -> View:
    """The part that is to change, of a result that starts as `old`."""
    part = builder.part(builder.view(old), key)
    return builder.part(builder.overwritten(old, call.outputs[0], part), key)


def _can_stay(builder: Builder, call: Call, value: Value, region: View) -> bool:
    """Whether later readers of a value can find it where it was put, so that it is stored once."""
    source, readers = builder.view(value), builder.readers[call.outputs[0]]
    if any(node is not None and (node.regions or ir.is_update(node)) for node in readers):
        return False
    is_own = source.buffer in builder.owned and source.fills_buffer and source.size > TINY
    is_passing = value not in builder.carried and builder.last[value] < math.inf
    return is_own and is_passing and source.shape == region.shape and region.strides[-1] == 1


def _diagonal(view: View, call: Call) -> View:
    found = viewed(view, lambda array: [rearranging.diagonal(array, *call.arguments[2:])])
    if found is None:
        raise Unsupported("a diagonal is empty, or its length varies")
    return found[0]


@on("_on_diagonal(x)")
def _on_diagonal(call: Call, builder: Builder, x: Value) -> bool:
    builder.map(COPY, [builder.view(x)], [_diagonal(zeroed(builder, call.outputs[0]), call)])
    return True


@on("diagonal_scatter(old, value)")
def _diagonal_scatter(call: Call, builder: Builder, old: Value, value: Value) -> bool:
    if value.dtype != old.dtype:
        return False
    _diagonal(builder.view(old), call)
    target = builder.overwritten(old, call.outputs[0], builder.view(old))
    builder.map(COPY, [builder.view(value)], [_diagonal(target, call)])
    return True
