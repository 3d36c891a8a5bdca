"""Identities of slices and writes, which keep the work on a part from costing the whole array."""

from __future__ import annotations

from gradsmith._compiler import ir
from gradsmith._compiler.ir import Call, Value
from gradsmith._compiler.ir.primitives import built_in

Simpler = Value | list[Call] | None
Key = tuple[object, ...]

RULES = ir.Rules[Value | list[Call]]()
_BOOL = ir.constant(True).dtype


def _instead(call: Call, name: str, *arguments: object) -> list[Call]:
    return [Call(built_in(name), arguments, call.outputs, call.origin)]


def _mask(call: Call, like: Value, name: str, *arguments: object) -> Call:
    return Call(built_in(name), arguments, (Value(like.shape, _BOOL),), call.origin)


def _is_all(item: object) -> bool:
    return item is ... or item == slice(None)


def _same(key: Key, other: Key) -> bool:
    return ir.key_of(key) == ir.key_of(other)


@RULES.on("_slice(x, key)")
def _whole(call: Call, x: Value, key: Key) -> Simpler:
    return x if all(map(_is_all, key)) else None


@RULES.on("_slice_backward(part, shape, key)")
def _nothing_left_out(call: Call, part: Value, shape: object, key: Key) -> Simpler:
    is_whole = all(item is None or _is_all(item) for item in key)
    return _instead(call, "reshape", part, shape) if is_whole and call.is_static else None


@RULES.on("_slice(stack(rows, 0), key)")
def _row(call: Call, rows: list[Value], key: Key) -> Simpler:
    return rows[key[0]] if key[1:] in ((), (...,)) and type(key[0]) is int else None


@RULES.on("_slice(_slice_put(_, where, part), key)", "_slice(_slice_backward(part, _, where), key)")
def _just_written(call: Call, where: Key, part: Value, key: Key) -> Simpler:
    is_alike = (part.shape, part.dtype) == (call.outputs[0].shape, call.outputs[0].dtype)
    return part if is_alike and _same(where, key) else None


def _joined(whole: Value, outer: Key, inner: Key) -> Key | None:
    """The one key for `whole[outer][inner]`, where each axis is picked from by only one of them."""
    if any(item is None for item in (*outer, *inner)) or ... in (*outer[:-1], *inner[:-1]):
        return None
    supply = (item for item in inner if item is not ...)
    key = [item for item in outer if item is not ...]
    key += [slice(None)] * (len(whole.shape) - len(key))
    for at, item in enumerate(key):
        if type(item) is slice and not _is_all(own := next(supply, ...)):
            if not _is_all(item):
                return None
            key[at] = own
    return tuple(key)


@RULES.on("_slice(_slice(x, outer), inner)")
def _part_of_part(call: Call, x: Value, outer: Key, inner: Key) -> Simpler:
    key = _joined(x, outer, inner)
    return None if key is None else _instead(call, "_slice", x, key)


@RULES.on("_slice_backward(_slice_backward(part, _, inner), shape, outer)")
def _gradient_of_part(call: Call, part: Value, inner: Key, shape: object, outer: Key) -> Simpler:
    key = _joined(call.outputs[0], outer, inner)
    return None if key is None else _instead(call, "_slice_backward", part, shape, key)


@RULES.on("_slice_put(x, outer, _slice_put(_slice(x, source), inner, part))")
def _write_to_part(
    call: Call, x: Value, outer: Key, source: Key, inner: Key, part: Value
) -> Simpler:
    key = _joined(x, outer, inner) if _same(outer, source) else None
    return None if key is None else _instead(call, "_slice_put", x, key, part)


# The mask of exact zeros follows a linear call as NaN does: `call(where(mask, nan, 0)) != 0`.


@RULES.on("ne.Scalar(where.self(mask, one, zero), 0)")
def _mask_again(call: Call, mask: Value, one: Value, zero: Value) -> Simpler:
    numbers = [value.constant for value in (one, zero) if not value.shape]
    is_plain = len(numbers) == 2 and None not in numbers and numbers[0] != 0 and numbers[1] == 0
    return mask if is_plain else None


@RULES.on("ne.Scalar(full(shape, fill), 0)")
def _mask_of_fill(call: Call, shape: object, fill: object) -> Simpler:
    is_plain = isinstance(fill, float) and (fill != fill or fill == 0)
    return _instead(call, "full", shape, bool(fill), _BOOL) if is_plain else None


@RULES.on("ne.Scalar(expand(part, shape), 0)")
def _mask_of_repeats(call: Call, part: Value, shape: object) -> Simpler:
    mask = _mask(call, part, "ne.Scalar", part, 0)
    return [mask, *_instead(call, "expand", *mask.outputs, shape)]


@RULES.on("ne.Scalar(_slice_backward(part, shape, key), 0)")
def _mask_of_patch(call: Call, part: Value, shape: object, key: Key) -> Simpler:
    mask = _mask(call, part, "ne.Scalar", part, 0)
    return [mask, *_instead(call, "_slice_backward", *mask.outputs, shape, key)]


@RULES.on("ne.Scalar(_slice_put(x := (where.self | full | expand)(), key, part), 0)")
def _mask_of_write(call: Call, x: Value, key: Key, part: Value) -> Simpler:
    if part.dtype != x.dtype:
        return None
    old, new = (_mask(call, value, "ne.Scalar", value, 0) for value in (x, part))
    return [old, new, *_instead(call, "_slice_put", *old.outputs, key, *new.outputs)]


@RULES.on(
    "logical_or(x, _slice_backward(part, _, key))", "logical_or(_slice_backward(part, _, key), x)"
)
def _joined_with_patch(call: Call, x: Value, part: Value, key: Key) -> Simpler:
    if x.shape != call.outputs[0].shape or not x.dtype == part.dtype == _BOOL:
        return None
    old = _mask(call, part, "_slice", x, key)
    new = _mask(call, part, "logical_or", *old.outputs, part)
    return [old, new, *_instead(call, "_slice_put", x, key, *new.outputs)]


@RULES.on("logical_or(x, y)", "logical_or(y, x)")
def _decided(call: Call, x: Value, y: Value) -> Simpler:
    if y.constant is None or y.shape or x.shape or not x.dtype == y.dtype == _BOOL:
        return None
    return y if y.constant else x
