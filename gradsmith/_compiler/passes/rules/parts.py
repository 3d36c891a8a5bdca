"""Identities of slices and writes, which keep the work on a part from costing the whole array."""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

from gradsmith._compiler import ir
from gradsmith._compiler.ir import Call, Value, primitives
from gradsmith._compiler.trace import bounds

Simpler = Value | list[Call] | None
Key = tuple[object, ...]

RULES = ir.Rules[Value | list[Call]]()
_BOOL = ir.constant(True).dtype


def instead(call: Call, name: str, *arguments: object) -> list[Call]:
    return [ir.call_giving(call.outputs[0], name, *arguments, origin=call.origin)]


def alike(one: Value, other: Value) -> bool:
    return (one.shape, one.dtype) == (other.shape, other.dtype)


def _mask(call: Call, like: Value, name: str, *arguments: object) -> Call:
    return ir.call_giving(Value(like.shape, _BOOL), name, *arguments, origin=call.origin)


def _is_all(item: object) -> bool:
    return item is ... or item == slice(None)


@RULES.on("_slice(x, key)")
def _whole(call: Call, x: Value, key: Key) -> Simpler:
    return x if all(map(_is_all, key)) else None


@RULES.on("_slice_backward(part, shape, key)")
def _nothing_left_out(call: Call, part: Value, shape: object, key: Key) -> Simpler:
    is_whole = all(item is None or _is_all(item) for item in key)
    return instead(call, "reshape", part, shape) if is_whole and call.is_static else None


@RULES.on("_slice(stack(rows, 0), key)")
def _row(call: Call, rows: list[Value], key: Key) -> Simpler:
    return rows[key[0]] if key[1:] in ((), (...,)) and type(key[0]) is int else None


@RULES.on("_slice(_slice_put(_, key, part), key)", "_slice(_slice_backward(part, _, key), key)")
def _just_written(call: Call, part: Value, key: Key) -> Simpler:
    return part if alike(part, *call.outputs) else None


def _spelt_out(key: Key, rank: int) -> list[object] | None:
    """One item for each axis."""
    if any(item is None for item in key) or ... in key[:-1]:
        return None
    items = [item for item in key if item is not ...]
    return items + [slice(None)] * (rank - len(items))


def _bounds(index: object) -> tuple[float, float]:
    return index.bounds if isinstance(index, ir.Size) else (cast(int, index),) * 2


def _computed(index: object, sign: str, number: int, sums: list[Call]) -> object:
    """`sums` gets the call, if one is needed."""
    if not isinstance(index, ir.Size):
        return primitives.COMPUTE.forward(index, sign, number)
    if number == (sign != "+") and sign != "%":
        return index
    known = bounds.combined(index.bounds, sign, (number, number))
    size = ir.Size((), index.dtype, bounds=known)
    sums.append(Call(primitives.COMPUTE, (index, sign, number), (size,)))
    return size


def _within(places: range, item: object, sums: list[Call]) -> object | None:
    """The index or slice of the whole axis for `places[item]`, if that cannot be out of range."""
    count = len(places)
    if isinstance(item, slice):
        ends = item.start or 0, count if item.stop is None else item.stop
        is_inside = all(0 <= low and high <= count for low, high in map(_bounds, ends))
        if not is_inside or places.step != 1 or item.step not in (None, 1):
            return None
        return slice(*(_computed(end, "+", places.start, sums) for end in ends))
    low, high = _bounds(item)
    if low < -count or high >= count:
        return None
    item = _computed(item, "%", count, sums) if low < 0 else item
    return _computed(_computed(item, "*", places.step, sums), "+", places.start, sums)


def _joined(whole: Value, outer: Key, inner: Key) -> tuple[list[Call], Key] | None:
    """The one key for `whole[outer][inner]`, after the calls that work it out."""
    key = _spelt_out(outer, len(whole.shape))
    if key is None or _spelt_out(inner, 0) is None:
        return None
    supply, sums = (item for item in inner if item is not ...), list[Call]()
    for at, (item, length) in enumerate(zip(key, whole.shape, strict=True)):
        if type(item) is slice and not _is_all(own := next(supply, ...)):
            if _is_all(item):
                key[at] = own
            elif ir.values_in([item, length]) or not ir.values_in(inner):
                return None
            else:
                key[at] = _within(range(length)[item], own, sums)
    return None if any(item is None for item in key) else (sums, tuple(key))


@RULES.on("_slice(_slice(x, outer), inner)")
def _part_of_part(call: Call, x: Value, outer: Key, inner: Key) -> Simpler:
    found = _joined(x, outer, inner)
    return found and found[0] + instead(call, "_slice", x, found[1])


@RULES.on("_slice_backward(_slice_backward(part, _, inner), shape, outer)")
def _gradient_of_part(call: Call, part: Value, inner: Key, shape: object, outer: Key) -> Simpler:
    found = _joined(call.outputs[0], outer, inner)
    return found and found[0] + instead(call, "_slice_backward", part, shape, found[1])


@RULES.on("_slice_put(x, outer, _slice_put(_slice(x, outer), inner, part))")
def _write_to_part(call: Call, x: Value, outer: Key, inner: Key, part: Value) -> Simpler:
    found = _joined(x, outer, inner)
    return found and found[0] + instead(call, "_slice_put", x, found[1], part)


# Where a loop picks from a transposed array, it is the part that is transposed.


def _inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def _permuted(call: Call, x: Value, order: Sequence[int]) -> Call:
    result = Value(tuple([x.shape[axis] for axis in order]), x.dtype)
    return ir.call_giving(result, "permute", x, tuple(order), origin=call.origin)


def _untransposed(order: Sequence[int], key: Key) -> tuple[Key, list[int]] | None:
    """The key into `x` for `permute(x, order)[key]`, and the permutation that its result needs."""
    if not ir.values_in(key) or (items := _spelt_out(key, len(order))) is None:
        return None
    order = [axis % len(order) for axis in order]
    kept = [axis for axis, item in zip(order, items, strict=True) if type(item) is slice]
    return tuple([items[at] for at in _inverse(order)]), _inverse(_inverse(kept))


@RULES.on("permute(x, order)")
def _in_order(call: Call, x: Value, order: Sequence[int]) -> Simpler:
    return x if [*order] == [*range(len(order))] else None


@RULES.on("permute(permute(x, first), order)")
def _turned_back(call: Call, x: Value, first: Sequence[int], order: Sequence[int]) -> Simpler:
    return x if [first[axis] for axis in order] == [*range(len(order))] else None


@RULES.on("_slice(permute(x, order), key)")
def _part_of_transpose(call: Call, x: Value, order: Sequence[int], key: Key) -> Simpler:
    if not call.outputs[0].is_static or (found := _untransposed(order, key)) is None:
        return None
    part = _permuted(call, call.outputs[0], _inverse(found[1])).outputs
    read = Call(call.operator, (x, found[0]), part, call.origin)
    return [read, *instead(call, "permute", *part, tuple(found[1]))]


@RULES.on("permute(_slice_put(permute(x, order), key, part), back)")
def _write_to_transpose(
    call: Call, x: Value, order: Sequence[int], key: Key, part: Value, back: Sequence[int]
) -> Simpler:
    found = _untransposed(order, key) if [*back] == _inverse(order) else None
    if found is None or len(part.shape) not in (0, len(found[1])):
        return None
    turned = _permuted(call, part, _inverse(found[1]) if part.shape else ())
    return [turned, *instead(call, "_slice_put", x, found[0], *turned.outputs)]


@RULES.on("permute(_slice_backward(part, _, key), back)")
def _gradient_of_transpose(call: Call, part: Value, key: Key, back: Sequence[int]) -> Simpler:
    found = _untransposed(_inverse([axis % len(back) for axis in back]), key)
    if found is None or not call.outputs[0].is_static or len(part.shape) != len(found[1]):
        return None
    turned, shape = _permuted(call, part, _inverse(found[1])), call.outputs[0].shape
    return [turned, *instead(call, "_slice_backward", *turned.outputs, shape, found[0])]


@RULES.on(
    "permute(add.Tensor(x, y := _slice_backward(_, _, key), 1), back)",
    "permute(add.Tensor(y := _slice_backward(_, _, key), x, 1), back)",
)
def _transposed_terms(call: Call, x: Value, y: Value, key: Key, back: Sequence[int]) -> Simpler:
    if not ir.values_in(key) or x.shape != y.shape:
        return None
    terms = [_permuted(call, term, back) for term in (x, y)]
    return [*terms, *instead(call, "add.Tensor", *(term.outputs[0] for term in terms), 1)]


# The mask of exact zeros follows a linear call as NaN does: `call(where(mask, nan, 0)) != 0`.


@RULES.on("ne.Scalar(where.self(mask, one, zero), 0)")
def _mask_again(call: Call, mask: Value, one: Value, zero: Value) -> Simpler:
    numbers = [value.constant for value in (one, zero) if not value.shape]
    is_plain = len(numbers) == 2 and None not in numbers and numbers[0] != 0 and numbers[1] == 0
    return mask if is_plain else None


@RULES.on("ne.Scalar(full(shape, fill), 0)")
def _mask_of_fill(call: Call, shape: object, fill: object) -> Simpler:
    is_plain = isinstance(fill, float) and (fill != fill or fill == 0)
    return instead(call, "full", shape, bool(fill), _BOOL) if is_plain else None


@RULES.on("ne.Scalar(expand(part, shape), 0)")
def _mask_of_repeats(call: Call, part: Value, shape: object) -> Simpler:
    mask = _mask(call, part, "ne.Scalar", part, 0)
    return [mask, *instead(call, "expand", *mask.outputs, shape)]


@RULES.on("ne.Scalar(_slice_backward(part, shape, key), 0)")
def _mask_of_patch(call: Call, part: Value, shape: object, key: Key) -> Simpler:
    mask = _mask(call, part, "ne.Scalar", part, 0)
    return [mask, *instead(call, "_slice_backward", *mask.outputs, shape, key)]


@RULES.on("ne.Scalar(_slice_put(x := (where.self | full | expand)(), key, part), 0)")
def _mask_of_write(call: Call, x: Value, key: Key, part: Value) -> Simpler:
    if part.dtype != x.dtype:
        return None
    old, new = (_mask(call, value, "ne.Scalar", value, 0) for value in (x, part))
    return [old, new, *instead(call, "_slice_put", *old.outputs, key, *new.outputs)]


@RULES.on(
    "logical_or(x, _slice_backward(part, _, key))", "logical_or(_slice_backward(part, _, key), x)"
)
def _joined_with_patch(call: Call, x: Value, part: Value, key: Key) -> Simpler:
    if x.shape != call.outputs[0].shape or not x.dtype == part.dtype == _BOOL:
        return None
    old = _mask(call, part, "_slice", x, key)
    new = _mask(call, part, "logical_or", *old.outputs, part)
    return [old, new, *instead(call, "_slice_put", x, key, *new.outputs)]


@RULES.on("logical_or(x, y)", "logical_or(y, x)")
def _decided(call: Call, x: Value, y: Value) -> Simpler:
    if y.constant is None or y.shape or x.shape or not x.dtype == y.dtype == _BOOL:
        return None
    return y if y.constant else x
