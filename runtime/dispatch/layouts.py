"""A tensor's layout in any mode: reading it, setting a new result's, and the copies that it decides."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from runtime.dispatch import views
from runtime.graph.recording import mode
from runtime.memory import strides, write_log
from runtime.memory.ownership import as_array
from runtime.memory.strides import Geometry, Strides
from runtime.operators.registry import ops
from runtime.tensor import ARRAYS, Tensor, set_payload, wrap


def geometry(tensor: Tensor) -> Geometry | None:
    """The shape and the strides, or None if the tensor is not one array, as a sharded one is not."""
    box = tensor._box
    array = tensor._array if box is None else box.strided()
    if array is None and tensor._view is not None:
        array = outline_of(tensor._view)
    return None if array is None else (array.shape, strides.strides_of(array))


def outline_of(view: views.View) -> np.ndarray | None:
    """An array that lies as the view would in a row-major base, unless that is too large."""
    base = view.base._payload
    try:  # Nothing touches this memory, so it costs none.
        array = np.empty(base.shape, base.dtype)
    except MemoryError:
        return None
    for step in view.steps():
        array = step.apply_to_array(array)
    return array


def is_plainly_row_major(tensor: Tensor) -> bool:
    """A quick test for the common case, which fails for any box."""
    return (
        tensor._box is None
        and tensor._array.flags.c_contiguous
        and id(tensor._array) not in strides.promises
    )


def strided(tensor: Tensor) -> Any:
    """An ndarray with the tensor's values and strides, or None. It is only to be read."""
    return write_log.addressable(tensor) if tensor._box is None else tensor._box.strided()


def restrided(payload: Any, wanted: Strides) -> Any:
    """An array or a box with the same values, whose strides are `wanted`."""
    if not isinstance(payload, ARRAYS):
        return payload.restrided(wanted)
    if strides.agree(payload.shape, payload.strides, wanted):
        return payload if id(payload) not in strides.promises else payload.view()
    return strides.copy_with(payload, wanted)


def lay(result: Tensor, wanted: Strides) -> Tensor:
    """Give these strides to a new result, whose memory nothing else can reach."""
    found = geometry(result)
    if found is not None and not strides.agree(*found, wanted):
        views.unlink(result)
        if result._box is None and not strides.overlaps(found[0], wanted, result.element_size()):
            strides.promise(result._array, wanted)
        else:
            set_payload(result, restrided(result._payload, wanted))
    return result


def lay_out(rule: str, result: Tensor, *operands: Tensor) -> Tensor:
    """`lay`, by one of `strides.RULES`."""
    if rule != "columns" and all(map(is_plainly_row_major, (result, *operands))):
        return result
    found = geometry(result)
    if found is None or not found[0]:
        return result
    models = [model for model in map(geometry, operands) if model is not None]
    rule = rule if len(found[0]) > 1 else "rows"
    note_following(result, operands)
    return lay(result, strides.by_rule(rule, found[0], result.element_size(), *models))


def lay_out_picked(result: Tensor, whole: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    """PyTorch's layout for `whole[indices]`: that of the axes which stay, and then the indices'."""
    given = [whole, *[index for index in indices if index is not None]]
    if result.ndim < 2 or all(map(is_plainly_row_major, given)):
        return result
    found, source, *places = map(geometry, (result, *given))
    if found is None or source is None:
        return result
    is_picked: list[bool] = []
    for index in indices:
        is_mask = index is not None and index._payload.dtype.kind == "b"
        is_picked += [index is not None] * (index.ndim if index is not None and is_mask else 1)
    kept = [step for step, picked in itertools.zip_longest(source[1], is_picked) if not picked]
    start = is_picked.index(True) if sum(key for key, _ in itertools.groupby(is_picked)) == 1 else 0
    block = result.ndim - len(kept)
    models = [(found[0], (*kept[:start], *[0] * block, *kept[start:]))]
    after = (1,) * (len(kept) - start)
    for index, place in zip(given[1:], places, strict=True):
        if place is not None and index._payload.dtype.kind != "b":
            models.append(((*place[0], *after), (*place[1], *after)))
    note_following(result, given)
    return lay_in(result, strides.order_of(found[0], models))


def lies_in(tensor: Tensor, order: Sequence[int]) -> bool:
    """Whether the axes lie in this order, outermost first, without gaps."""
    found = geometry(tensor)
    return found is None or strides.agree(
        *found, strides.dense(found[0], tuple(order), tensor.element_size())
    )


def order_of(tensor: Tensor) -> tuple[int, ...]:
    """The axes from outermost in memory to innermost."""
    found = geometry(tensor)
    return tuple(range(tensor.ndim)) if found is None else strides.order_of(found[0], [found])


def lay_in(result: Tensor, order: Sequence[int]) -> Tensor:
    """`lay`, with the axes in this order and no gaps."""
    found = geometry(result)
    if found is None:
        return result
    return lay(result, strides.dense(found[0], tuple(order), result.element_size()))


def exact_copy(tensor: Tensor) -> Tensor:
    """A copy of which the same reshapes are views, since it keeps even the gaps."""
    if mode.interceptor is None and tensor._edge is None and is_plainly_row_major(tensor):
        return wrap(as_array(tensor._array) if tensor._array.ndim else np.array(tensor._array))
    copy = ops.clone(tensor)
    found = geometry(tensor) if copy.ndim else None
    if found is not None:
        note_following(copy, [tensor])
        strided(lay(copy, found[1]))  # Moving it now spares every result a promise.
    return copy


def packed(tensor: Tensor, order: Sequence[int]) -> Tensor:
    """The tensor itself if it lies in `order`, and otherwise a copy that does."""
    result = tensor if lies_in(tensor, order) else lay_in(ops.clone(tensor), order)
    note_choice(tensor, result)
    return result


def note_choice(source: Tensor, result: Tensor | None = None) -> None:
    """Tell a trace that a layout decided whether `result` is a view or, with None, something more."""
    if hasattr(mode.interceptor, "layouts"):
        mode.interceptor.layouts.chose(source, result)


def note_following(result: Tensor, operands: Sequence[Tensor]) -> None:
    """Tell a trace that a result's layout follows from those of some operands."""
    if hasattr(mode.interceptor, "layouts"):
        mode.interceptor.layouts.derived([result], operands)


def lay_out_new(rules: Sequence[str], results: Sequence[Tensor], given: Sequence[Tensor]) -> None:
    """`lay_out` for those results of a composite that share no memory with what it was given."""
    bases = {id(views.base_of(tensor)) for tensor in given}
    for rule, result in zip(itertools.cycle(rules), results):
        if result.ndim > 1 and id(views.base_of(result)) not in bases:
            lay_out(rule, result, *given)
