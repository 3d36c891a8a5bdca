"""Many calls as one, by a new axis in front: the batching rule that an entry's `axes` implies."""

from __future__ import annotations

import string
from typing import Any

from runtime.facts.calls import Facts, Typed
from runtime.facts.matching import Match, Size
from runtime.facts.notation import ALIGNED, notation_of
from runtime.operators.operator import Operator


def widened(facts: Facts, size: Size) -> tuple[Facts, str] | None:
    """The call that does `size` of these at once, and the label of its new axis.

    Its tensors are `Typed`. Each has that label first, and then perhaps new axes of size 1, or else
    is shared by all the calls. None if `axes` has no place for a new axis.
    """
    match, operator = facts.match, facts.operator
    if match is None or operator.is_random or not facts.is_static:
        return None
    form = match.form
    takes_any = notation_of(operator) == "equation" or _names_all_axes(match)
    stacked = [takes_any or term.is_batched for term, _ in match.operands]
    if not any(stacked) or (ALIGNED in match.runs and any(match.padding)):
        return None
    if not all(takes_any or term.is_batched or term.is_cache for term in form.outputs):
        return None
    if (options := _shifted_options(operator, match)) is None:
        return None
    tensors = [
        Typed((size, *ones, *tensor.shape) if is_stacked else tensor.shape, tensor.dtype)
        for (_, tensor), ones, is_stacked in zip(facts.tensors, match.padding, stacked, strict=True)
    ]
    arguments = facts.with_tensors(tensors, (size, *(facts.shapes[0] or ())))
    for at, name in enumerate(operator.names):
        if name in options:
            arguments[at] = options[name]
        elif any(term.key == name for term in (*form.inputs, *form.outputs)):
            key = arguments[at]
            arguments[at] = [None, *key] if isinstance(key, list) else (slice(None), *key)
    wide = Facts(operator, arguments, match.equal)
    label = wide.inputs[stacked.index(True)][0]
    return (wide, label) if label and label in wide.outputs[0] else None


def _names_all_axes(match: Match) -> bool:
    """Whether an option lists every axis, as that of a permutation does."""
    return [bool(item.place) for item in match.form.inputs[0].items] == [True]


def _shifted_options(operator: Operator, match: Match) -> dict[str, Any] | None:
    types = dict(zip(operator.names, operator.types, strict=True))
    if notation_of(operator) == "equation":
        name = operator.names[operator.types.index("str")]
        old = match.names[name]
        new = next(letter for letter in string.ascii_letters if letter not in old)
        return {name: new + old.replace(",", f",{new}").replace(">", f">{new}")}
    options: dict[str, Any] = {}
    for name, axes in match.places.items():
        is_list = "[" in types.get(name, "")
        # In a tensor with no axes, a `dim` names nothing, and would come to name the new one.
        if name not in types or not axes or (len(axes) > 1 and not is_list):
            return None
        shifted = (0,) * _names_all_axes(match) + tuple(axis + 1 for axis in axes)
        options[name] = shifted if is_list else shifted[0]
    return options
