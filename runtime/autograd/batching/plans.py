"""How one call of an operator serves a whole batch, derived from its entry's `axes`.

A *stack* holds the members of a batch along a new first axis. A rule takes a call's arguments with
a stack in place of each batched tensor, and gives a stack for each output.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from runtime.dispatch import general
from runtime.facts import Facts, widened
from runtime.graph.recording import mode
from runtime.operators.operator import Operator
from runtime.operators.registry import ops
from runtime.tensor import Shape, Symbolic, Tensor

Stacks = list[Tensor | None]  # None stands for a cache, which the members do without.
Options = list[tuple[int, Any]]  # Each with its position.
Rule = Callable[[list[Any]], Stacks]

_Found = TypeVar("_Found")
_ATOMS = frozenset({int, bool, str, type(None), type(...)})
_MOST_KNOWN = 4096
_known: dict[object, Any] = {}


def derived_rule(
    operator: Operator, arguments: Sequence[Any], batched: tuple[bool, ...], size: int
) -> Rule | None:
    """The rule for this call on one member. `batched` has an item for each of its tensors."""
    return _remembered(_derive, operator, arguments, batched, size)


def result_shape(operator: Operator, arguments: Sequence[Any]) -> Shape | None:
    """The shape of one member's result, or None if the arguments do not fit."""
    return _remembered(_result_shape, operator, arguments)


def _result_shape(operator: Operator, arguments: Sequence[Any]) -> Shape | None:
    try:
        return Facts(operator, arguments).shapes[0]
    except ValueError:
        return None


def _remembered(
    find: Callable[..., _Found], operator: Operator, arguments: Sequence[Any], *more: object
) -> _Found:
    try:
        key = find, operator, more, signature(arguments)
        if key in _known:
            return _known[key]
    except TypeError:  # A size is a value of a graph.
        return find(operator, arguments, *more)
    if len(_known) >= _MOST_KNOWN:
        _known.clear()
    found = _known[key] = find(operator, arguments, *more)
    return found


def examples(value: object) -> Any:
    """Options with a number for each size of a trace, which must not be asked for its own."""
    if type(value) is slice:
        return slice(*examples((value.start, value.stop, value.step)))
    if isinstance(value, list | tuple):
        return [*map(examples, value)] if type(value) is list else tuple(map(examples, value))
    return getattr(value, "example", value) if isinstance(value, Symbolic) else value


def signature(value: object) -> object:
    """All of an argument that can bear on the facts."""
    if isinstance(value, Tensor):
        payload = value._box or value._array
        return payload.dtype, (
            payload.shape if mode.interceptor is None else signature(payload.shape)
        )
    if isinstance(value, list | tuple):
        return tuple([v if type(v) in _ATOMS else signature(v) for v in value])
    if type(value) is slice:
        return slice, signature((value.start, value.stop, value.step))
    if isinstance(value, Symbolic):
        raise TypeError
    return value


def literal(value: Any) -> object:
    """What tells an option from any other, or NotImplemented if it is no plain literal."""
    kind = type(value)
    if kind is int or value is None or value is ... or kind is str:
        return value
    if kind is slice:
        value = value.start, value.stop, value.step
    elif kind is bool or kind is float:
        return kind, repr(value)
    elif not isinstance(value, tuple | list):
        return NotImplemented
    items = [item if type(item) is int or item is None else literal(item) for item in value]
    return NotImplemented if NotImplemented in items else (kind, *items)


def _derive(
    operator: Operator, arguments: Sequence[Any], batched: tuple[bool, ...], size: int
) -> Rule | None:
    try:
        facts = Facts(operator, arguments)
        if facts.regrouped is not None:
            shape = (size, *(facts.shapes[0] or ()))
            return lambda stacks: [ops.reshape(stacks[0], shape)]
        if facts.match is None or not facts.is_static:
            return None
        # A new axis copies nothing, but may repeat a shared operand where an old axis need not.
        for repeats in (False, True):
            for way in (_widening, _folding):
                if rule := way(facts, batched, size, repeats):
                    return rule
        return None
    except ValueError:  # The arguments do not fit, and a loop will say so in the operator's words.
        return None


def _widening(facts: Facts, batched: tuple[bool, ...], size: int, repeats: bool) -> Rule | None:
    """The batch becomes a new first axis."""
    found = widened(facts, max(size, 2))  # An axis of size 1 has no label.
    if found is None:
        return None
    (wide, label), operator = found, facts.operator
    shapes: list[Shape | None] = []
    for at, (_, tensor) in enumerate(wide.tensors):
        is_wide = len(tensor.shape) > len(facts.tensors[at][1].shape)
        if (wide.inputs[at][0] != label) if is_wide else batched[at]:
            return None
        if is_wide and not (batched[at] or repeats):
            return None
        shapes.append((size, *tensor.shape[1:]) if is_wide else None)
    places = _places(wide, label)
    if places is None:
        return None
    options = {
        at: value
        for at, value in enumerate(wide.arguments)
        if at not in operator.tensor_positions and value is not facts.arguments[at]
    }
    if wide.shape_option is not None:
        options[wide.shape_option] = (size, *options[wide.shape_option][1:])
    keyed = [at for at in operator.tensor_positions if _gained_an_index(facts, wide, at)]

    def rule(stacks: list[Any]) -> Stacks:
        shaped = map(_shaped, general.tensors_in(stacks), shapes, batched)
        given = general.with_tensors(stacks, shaped)
        for at, value in options.items():
            given[at] = value
        for at in keyed:
            given[at] = [None, *given[at]]
        outputs = zip(operator.unpacked(operator.call(given)), places, strict=True)
        return [None if at is None else moved(output, at, 0) for output, at in outputs]

    is_bare = not keyed and places == [0]
    for (_, tensor), shape, is_stack in zip(facts.tensors, shapes, batched, strict=True):
        is_bare &= shape is None or (is_stack and len(shape) == len(tensor.shape) + 1)
    if is_bare:
        return _Bare(operator, [*options.items()])
    return rule


@dataclasses.dataclass(frozen=True)
class _Bare:
    """The operator itself serves the stacks, given other options."""

    operator: Operator
    options: Options

    def __call__(self, stacks: list[Any]) -> Stacks:
        given = [*stacks]
        for at, value in self.options:
            given[at] = value
        return list(self.operator.unpacked(self.operator.call(given)))


def _gained_an_index(facts: Facts, wide: Facts, at: int) -> bool:
    return type(facts.arguments[at]) is list and len(wide.arguments[at]) > len(facts.arguments[at])


def _shaped(tensor: Tensor, shape: Shape | None, is_stack: bool) -> Tensor:
    if shape is None:
        return tensor
    if not is_stack:
        return ops.expand(tensor, shape)
    return tensor if len(tensor._payload.shape) == len(shape) else ops.reshape(tensor, shape)


def _places(facts: Facts, label: str) -> list[int | None] | None:
    """Where each output has the label, or None if one that is no cache lacks it."""
    places = [
        labels.index(label) if label in labels and at not in facts.caches else None
        for at, labels in enumerate(facts.outputs)
    ]
    return places if places.count(None) == len(facts.caches) else None


def _folding(facts: Facts, batched: tuple[bool, ...], size: int, repeats: bool) -> Rule | None:
    """The members lie end to end along an axis that the operator treats part by part."""
    if facts.shape_option is not None:
        return None
    for label in filter(None, facts.outputs[0] if facts.outputs else ()):
        axes = [labels.index(label) if label in labels else None for labels in facts.inputs]
        pairs = [(at is not None, is_stack) for at, is_stack in zip(axes, batched, strict=True)]
        places = _places(facts, label)
        if places and (False, True) not in pairs and (repeats or (True, False) not in pairs):
            fold = _Fold(facts.operator, size, axes, batched, places, facts.shapes)
            return fold if fold.holds(facts, label) else None
    return None


@dataclasses.dataclass(frozen=True)
class _Fold:
    operator: Operator
    size: int
    axes: Sequence[int | None]
    batched: Sequence[bool]
    places: Sequence[int | None]
    shapes: Sequence[Any]

    def holds(self, facts: Facts, label: str) -> bool:
        """An option may mean another thing on a longer axis, as the slice `:3` does."""
        longer = []
        for (_, tensor), at in zip(facts.tensors, self.axes, strict=True):
            shape = [n * self.size if k == at else n for k, n in enumerate(tensor.shape)]
            longer.append(np.broadcast_to(tensor.dtype.type(0), shape))
        wide = Facts(self.operator, facts.with_tensors(longer))
        return wide.inputs == facts.inputs and _places(wide, label) == self.places

    def __call__(self, stacks: list[Any]) -> Stacks:
        joined = map(self._joined, general.tensors_in(stacks), self.axes, self.batched)
        given = general.with_tensors(stacks, joined)
        outputs = self.operator.unpacked(self.operator.call(given))
        return [
            None if at is None else unfolded(output, at, self.size, shape[at])
            for output, at, shape in zip(outputs, self.places, self.shapes, strict=True)
        ]

    def _joined(self, tensor: Tensor, at: int | None, is_stack: bool) -> Tensor:
        if at is None:
            return tensor
        return folded(tensor if is_stack else repeated(tensor, self.size), at)


def moved(tensor: Tensor, source: int, target: int) -> Tensor:
    if source == target:
        return tensor
    order = [axis for axis in range(tensor.ndim) if axis != source]
    order.insert(target, source)
    return ops.permute(tensor, order)


def repeated(tensor: Tensor, size: int) -> Tensor:
    """The stack of a value that all members share. It takes no more memory."""
    return ops.expand(tensor, (size, *tensor._payload.shape))


def padded(stack: Tensor, rank: int) -> Tensor:
    """A stack whose members have `rank` axes, by new ones of size 1 where broadcasting adds them."""
    shape = stack._payload.shape
    lacking = rank + 1 - len(shape)
    return ops.reshape(stack, (shape[0], *(1,) * lacking, *shape[1:])) if lacking > 0 else stack


def folded(stack: Tensor, axis: int) -> Tensor:
    """The members end to end along one of their axes."""
    size, *shape = stack._payload.shape
    shape[axis] *= size
    return ops.reshape(moved(stack, 0, axis), shape)


def unfolded(tensor: Tensor, axis: int, size: int, length: int) -> Tensor:
    shape = tensor._payload.shape
    return moved(ops.reshape(tensor, (*shape[:axis], size, length, *shape[axis + 1 :])), axis, 0)
