"""What a variable holds after a branch or a loop, given all that it may hold on the ways there."""

from __future__ import annotations

import enum
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gradsmith._compiler.guards.guards import same_constant
from gradsmith._compiler.trace import sizes
from gradsmith._compiler.trace.carried import Number, number
from gradsmith._compiler.trace.traced import example_of, identity_of
from gradsmith._tensors import is_wrapped
from gradsmith._transforms._boundary import for_numpy, is_scalar
from gradsmith.frontend import lifetime
from gradsmith.frontend.shadows import seen
from runtime.dispatch import layouts, views
from runtime.dtypes import NUMBERS, PUBLIC
from runtime.graph.recording import mode
from runtime.memory.strides import Strides
from runtime.operators.registry import ops
from runtime.tensor import Tensor, wrap

RUNNING = "running."  # The variable that is False once the function has returned.
FORMS = ("tensor", "array", "scalar", "number")  # Each can stand for those after it.
_LONGEST_LIST = 64


class Absent(enum.Enum):
    UNBOUND = enum.auto()  # A read of it is an error, which ends the trace.
    NOTHING = enum.auto()  # It is never read on this way, so anything will do.


class Held(NamedTuple):
    """What a variable holds on one way, as it was described there."""

    value: Any
    form: str = ""  # One of FORMS, if it can be a value of the graph.
    shape: tuple[Any, ...] = ()  # As the graph has it.
    example: Any = None  # Only its dtype and its strides count, unless it is a Python number.
    is_weak: bool = False
    items: tuple[Held, ...] | None = None


@dataclass(frozen=True, eq=False)
class Same:
    """The variable holds one object, whichever way was taken."""

    value: object

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Same) and other.value is self.value


@dataclass(frozen=True)
class Slot:
    """It holds a value of the graph."""

    form: str
    shape: tuple[Any, ...]
    dtype: np.dtype[Any]
    strides: Strides
    is_frozen: bool  # Whether the ways differ in what a write to it would reach.
    is_weak: bool  # Whether it is a Python number on some way.


@dataclass(frozen=True)
class Items:
    """It holds a tuple, a list or a dict."""

    kind: type
    plans: tuple[Plan, ...]


Plan = Same | Slot | Items
UNBOUND = Same(Absent.UNBOUND)
NOTHING = Held(Absent.NOTHING)


def contents(nest: Any) -> list[object]:
    """A dict's are its keys and then its values."""
    return [*nest, *nest.values()] if type(nest) is dict else [*nest]


def held(value: Any, depth: int) -> Held:
    """A description for a scope of this depth, which cannot know the sizes of those inside it."""
    is_short = type(value) in (list, dict) and len(value) <= _LONGEST_LIST
    if is_short or (isinstance(value, tuple) and not hasattr(value, "__dict__")):
        return Held(value, items=tuple([held(item, depth) for item in contents(value)]))
    if type(value) in NUMBERS:
        return Held(value, "number", (), np.asarray(value), True)
    if isinstance(value, sizes.Symbol):
        return Held(value, "number", (), np.zeros((), value.kind), True)
    if type(value) is np.ndarray and value.dtype in PUBLIC and value.flags.writeable:
        lifetime.writable(value)  # A write to a plain array would be unseen.
    if (tensor := tensor_in(value)) is None:
        if not (type(value) is np.ndarray or isinstance(value, np.generic)):
            return Held(value)
        form = "scalar" if is_scalar(value) else "array"
        return Held(value, form * (value.dtype.kind in "biufc"), value.shape, np.asarray(value))
    if getattr(views.base_of(tensor)._box, "is_lost", False):
        return Held(value)
    shape = tuple(map(sizes.resolved, tensor._payload.shape))
    if any(isinstance(length, sizes.Symbol) and length.scope.depth > depth for length in shape):
        return Held(value)
    form = "tensor" if isinstance(value, Tensor) else "scalar" if is_scalar(value) else "array"
    is_weak = not shape and identity_of(tensor) in mode.interceptor.weak
    form = "number" if type(value) is Number else form
    example = layouts.strided(tensor) if tensor._box is None else example_of(tensor._box)
    return Held(value, form, sizes.recorded(shape), np.asarray(example), is_weak)


def common(ways: Sequence[Held]) -> Plan:
    """A variable whose values have no common form is left unbound."""
    known = [way for way in ways if way.value is not Absent.NOTHING]
    first = known[0] if known else NOTHING
    if all(way.value is first.value or same_constant(way.value, first.value) for way in known):
        is_data = first.items is not None or first.form and type(first.value) not in NUMBERS
        if len(known) == len(ways) or not is_data:  # Data may have been made in a region.
            return Same(first.value)
    if all(way.form for way in known):
        return _slot(known) or UNBOUND
    kinds = {(type(way.value), way.items and len(way.items)) for way in known}
    if first.items is not None and len(kinds) == 1:
        gaps = [NOTHING] * (len(ways) - len(known))
        columns = zip(*(way.items or () for way in known), strict=True)
        plans = tuple(common([*column, *gaps]) for column in columns)
        keys = plans[: len(plans) // 2] if type(first.value) is dict else ()
        is_lost = UNBOUND in plans or not all(isinstance(key, Same) for key in keys)
        return UNBOUND if is_lost else Items(type(first.value), plans)
    return UNBOUND


def _slot(ways: Sequence[Held]) -> Slot | None:
    forms = {way.form for way in ways}
    numbers = [way for way in ways if way.form == "number"]
    arrays = [way for way in ways if way.form != "number"]
    if "tensor" in forms and not forms <= {"tensor", "number"}:
        return None
    if any(_outline(way) != _outline(arrays[0]) for way in arrays):
        return None
    first = arrays[0] if arrays else numbers[0]
    dtype = first.example.dtype if arrays else np.result_type(*(way.example for way in numbers))
    if numbers and (first.shape or not all(_fits(way, dtype) for way in numbers)):
        return None
    is_alike = len(forms) == 1 and len({way.example.strides for way in arrays}) <= 1
    form, is_weak = min(forms, key=FORMS.index), any(way.is_weak for way in ways)
    return Slot(form, first.shape, dtype, first.example.strides, not is_alike, is_weak)


def _outline(way: Held) -> object:
    array = way.example
    steps = [abs(step) for step, size in zip(array.strides, array.shape, strict=True) if size > 1]
    return way.shape, array.dtype, np.argsort(steps, kind="stable").tolist()


def _fits(way: Held, dtype: np.dtype[Any]) -> bool:
    """Whether a Python number means the same when it has this dtype."""
    own = way.example
    if (own.dtype.kind == "b") != (dtype.kind == "b") or own.dtype.kind not in "bifc":
        return False
    if type(way.value) not in NUMBERS:
        return np.can_cast(own.dtype, dtype)
    return np.can_cast(own.dtype, dtype, "same_kind") and (
        own.astype(dtype).item() == way.value or way.value != way.value
    )


def tensor_in(value: object) -> Tensor | None:
    found = seen(value)
    if is_wrapped(found):
        return found.__gradsmith_tensor__()
    return found if isinstance(found, Tensor) else None


def leaves(plans: Sequence[Plan], ways: Sequence[Held]) -> Iterator[tuple[Slot, object]]:
    """Each part of these variables that is a value of the graph."""
    for plan, way in zip(plans, ways, strict=True):
        if isinstance(plan, Slot):
            yield plan, way.value
        elif isinstance(plan, Items):
            yield from leaves(plan.plans, way.items or [NOTHING] * len(plan.plans))


def lists_in(plans: Sequence[Plan], ways: Sequence[Held]) -> Iterator[object]:
    """The lists and dicts that are taken apart."""
    for plan, way in zip(plans, ways, strict=True):
        if isinstance(plan, Items) and way.items is not None:
            yield from [way.value] * (plan.kind in (list, dict))
            yield from lists_in(plan.plans, way.items)


def as_tensor(slot: Slot, value: object) -> Tensor:
    if value is Absent.NOTHING:
        symbols = mode.interceptor.sizes.symbols
        return ops.zeros([symbols.get(n, n) for n in slot.shape], dtype=slot.dtype)
    tensor = tensor_in(value := number(value))
    if tensor is None:
        return wrap(np.asarray(value, slot.dtype))
    return tensor if tensor.dtype == slot.dtype else ops._cast(tensor, slot.dtype)


def shown(form: str, tensor: Tensor) -> object:
    if form == "number":
        return Number(tensor)
    return tensor if form == "tensor" else for_numpy(tensor, form == "scalar")


def built(plan: Plan, tensors: Iterator[Tensor]) -> object:
    """The value whose leaves these tensors are."""
    if isinstance(plan, Same):
        return plan.value
    if isinstance(plan, Items):
        items = [built(part, tensors) for part in plan.plans]
        if plan.kind is dict:
            return dict(zip(items, items[len(items) // 2 :], strict=False))
        return items if plan.kind is list else tuple.__new__(plan.kind, items)
    tensor = layouts.lay(next(tensors), plan.strides)
    if plan.is_weak and plan.dtype.itemsize >= 8:
        mode.interceptor.weak.add(identity_of(tensor))
    return shown(plan.form, tensor)
