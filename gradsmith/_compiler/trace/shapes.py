"""The shapes that a call gives, where sizes depend on values. The table's facts say how."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from gradsmith._compiler import ir
from gradsmith._compiler.trace import bounds
from gradsmith._compiler.trace.sizes import Length, Sizes, Symbol, bounds_of, example_of, resolved
from runtime.dispatch.boxes import Box
from runtime.facts import Facts, Unknown, may_count
from runtime.operators.operator import Operator
from runtime.scopes import ensured

Shapes = list[tuple[Any, ...]]


def facts_of(sizes: Sizes, operator: Operator, arguments: Sequence[Any], is_real: bool) -> Facts:
    """Lengths that are only made up may differ where those of a run will agree."""
    with ensured(setattr, sizes, "fitting", None):
        for sizes.fitting in (False, True)[: 2 - is_real]:
            try:
                return Facts(operator, arguments, sizes.agree)
            except (IndexError, ValueError):
                continue
    return Facts(operator, arguments, opaque=True)


def stated(
    sizes: Sizes,
    operator: Operator,
    arguments: Sequence[Any],
    results: Sequence[ir.Array],
    is_real: bool,
) -> tuple[Shapes, bool] | None:
    """The results' shapes and whether they need a check, or None if they are as they look.

    A length that only a run can tell is a symbol that is not yet defined.
    """
    boxes = ir.values_in(arguments, Box)
    symbols = ir.values_in([*(box.shape for box in boxes), *arguments], Symbol)
    if not symbols and not (may_count(operator) and any(box.varies for box in boxes)):
        return None
    sizes.met_pack |= operator.is_users
    facts = facts_of(sizes, operator, arguments, is_real)
    # A reshape that is not told its shape may drop whichever axes have size 1, and a pack need not
    # have been verified.
    needs_check = operator.is_users or not (facts.regrouped is None or "shape" in operator.names)
    shapes: Shapes = []
    for at, result in enumerate(results):
        said = facts.shapes[at] if at < len(facts.shapes) else None
        if at in facts.caches:
            shapes.append(tuple([sizes.unknown(is_real) for _ in result.shape]))
        elif said is not None and _describes(said, result.shape, is_real):
            pairs = zip(said, result.shape, strict=True)
            shapes.append(tuple([_length(sizes, *pair, is_real) for pair in pairs]))
        else:  # A guess: an axis as long as a symbol is now will always be.
            by_length = {example_of(symbol): symbol for symbol in symbols if symbol.kind is int}
            shapes.append(tuple([by_length.get(length, length) for length in result.shape]))
            needs_check = True
            if not is_real:
                sizes.tracer.guess()
    return (shapes, needs_check) if symbols or ir.values_in(shapes, Symbol) else None


def _describes(said: Sequence[Any], shape: tuple[int, ...], is_real: bool) -> bool:
    def fits(size: object, length: int) -> bool:
        if type(size) is Unknown or (isinstance(size, Symbol) and size.kind is int and not is_real):
            return True
        return type(example_of(size)) is int and (example_of(size) == length or not is_real)

    return len(said) == len(shape) and all(map(fits, said, shape))


def _length(sizes: Sizes, size: Length | Unknown, length: int, is_real: bool) -> Length:
    """What one mask picks has one symbol, however often it is used."""
    if not isinstance(size, Unknown):
        if isinstance(size, Symbol):
            sizes.require(size, ">=", 0)
        return resolved(size)
    if size.part is not None and not isinstance(resolved(size.part[0].step), Symbol):
        return resolved(sliced_length(sizes, *size.part))
    if size.masks and not any(mask.varies for mask in size.masks):
        return length
    if len(size.masks) != 1:
        return sizes.unknown(is_real)
    (mask,) = size.masks
    if (count := sizes.find(key := ("count", mask.value))) is None:
        most = min(math.prod([bounds_of(n)[1] for n in mask.shape]), bounds.LENGTHS[1])
        count = sizes.known[key] = sizes.unknown(mask.is_real, most)
    return resolved(count)


def sliced_length(sizes: Sizes, part: slice, whole: Length) -> Length:
    """`len(range(whole)[part])`, as arithmetic."""

    def end(given: Any, default: Length, sign: str, limit: Length) -> Any:
        if given is None:
            return default
        is_negative = sizes.computed(sizes.computed(given, "max", -1), "min", 0) * -1
        return sizes.computed(given + whole * is_negative, sign, limit)

    step = resolved(part.step) or 1
    if step > 0:
        first, last = end(part.start, 0, "max", 0), end(part.stop, whole, "min", whole)
    else:
        last = end(part.start, whole - 1, "min", whole - 1)
        first = end(part.stop, -1, "max", -1)
    return steps_between(sizes, first, last, abs(step))


def steps_between(sizes: Sizes, start: Any, stop: Any, step: Any) -> Any:
    """`len(range(start, stop, step))`, for a positive step."""
    return sizes.computed((stop - start + (step - 1)) // step, "max", 0)
