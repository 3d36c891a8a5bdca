"""What a variable holds after a branch or a loop, given all that it may hold on the ways there."""

from __future__ import annotations

import enum
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gradsmith._compiler.guards.guards import same_constant
from gradsmith._compiler.trace.carried import Number
from gradsmith._tensors import is_wrapped
from gradsmith.frontend.shadows import seen
from gradsmith.func._boundary import for_numpy, is_scalar
from runtime.dispatch import layouts
from runtime.dtypes import NUMBERS
from runtime.memory.strides import Strides
from runtime.operators.registry import ops
from runtime.tensor import Tensor, wrap

RUNNING = "running."  # The variable that is False once the function has returned.


class Absent(enum.Enum):
    UNBOUND = enum.auto()  # A read of it is an error, which ends the trace.
    NOTHING = enum.auto()  # It is never read on this way, so anything will do.


@dataclass(frozen=True, eq=False)
class Same:
    """The variable holds one object, whichever way was taken."""

    value: object

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Same) and other.value is self.value


@dataclass(frozen=True)
class Slot:
    """It holds a value of the graph, in the form of a "number", "scalar", "array" or "tensor"."""

    form: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    strides: Strides
    is_frozen: bool  # Whether the ways differ in what a write to it would reach.


@dataclass(frozen=True)
class Items:
    """It holds a tuple."""

    kind: type[tuple[object, ...]]
    plans: tuple[Plan, ...]


Plan = Same | Slot | Items
_UNBOUND = Same(Absent.UNBOUND)


def common(values: Sequence[object]) -> Plan:
    """A variable whose values have no common form is left unbound."""
    known: list[Any] = [value for value in values if value is not Absent.NOTHING]
    first = known[0] if known else Absent.NOTHING
    if all(value is first or same_constant(value, first) for value in known):
        is_data = isinstance(first, tuple) or _form(first) and type(first) not in NUMBERS
        if len(known) == len(values) or not is_data:  # Data may have been made in a region.
            return Same(first)
    if all(map(_form, known)):
        return _slot(known) or _UNBOUND
    if isinstance(first, tuple) and not hasattr(first, "__dict__"):
        if all(type(value) is type(first) and len(value) == len(first) for value in known):
            gaps = [Absent.NOTHING] * (len(values) - len(known))
            plans = tuple(common([*column, *gaps]) for column in zip(*known, strict=True))
            return _UNBOUND if _UNBOUND in plans else Items(type(first), plans)
    return _UNBOUND


def _form(value: object) -> str:
    if type(value) in NUMBERS or type(value) is Number:
        return "number"
    if isinstance(value, Tensor):
        return "tensor"
    is_plain = type(value) is np.ndarray or isinstance(value, np.generic)
    if is_wrapped(value) or (is_plain and np.result_type(value).kind in "biufc"):  # type: ignore[arg-type]
        return "scalar" if is_scalar(value) else "array"
    return ""


def _slot(values: Sequence[object]) -> Slot | None:
    forms = {_form(value) for value in values}
    numbers = [value for value in values if _form(value) == "number"]
    examples = [_example(value) for value in values if _form(value) != "number"]
    first = examples[0] if examples else np.zeros((), np.result_type(*map(_example, numbers)))
    if "tensor" in forms and not forms <= {"tensor", "number"}:
        return None
    if any(_outline(example) != _outline(first) for example in examples):
        return None
    if numbers and (first.ndim or not all(_fits(number, first.dtype) for number in numbers)):
        return None
    form = next(form for form in ("tensor", "array", "scalar", "number") if form in forms)
    is_alike = len(forms) == 1 and len({example.strides for example in examples}) <= 1
    return Slot(form, first.shape, first.dtype, first.strides, not is_alike)


def _outline(array: np.ndarray[Any, Any]) -> object:
    steps = [abs(step) for step, size in zip(array.strides, array.shape, strict=True) if size > 1]
    return array.shape, array.dtype, np.argsort(steps, kind="stable").tolist()


def _fits(number: object, dtype: np.dtype[Any]) -> bool:
    """Whether a Python number means the same when it has this dtype."""
    own = _example(number)
    if (own.dtype.kind == "b") != (dtype.kind == "b") or own.dtype.kind not in "bifc":
        return False
    if type(number) is Number:
        return np.can_cast(own.dtype, dtype)
    return np.can_cast(own.dtype, dtype, "same_kind") and (
        own.astype(dtype).item() == number or number != number
    )


def _example(value: object) -> np.ndarray[Any, Any]:
    """Only its shape, its dtype and its strides count, unless it is a Python number."""
    tensor = tensor_in(value)
    return np.asarray(value if tensor is None else layouts.strided(tensor))


def tensor_in(value: object) -> Tensor | None:
    found = seen(value)
    return (
        found.__gradsmith_tensor__()
        if is_wrapped(found)
        else (found if isinstance(found, Tensor) else None)
    )


def leaves(plan: Plan, value: Any) -> Iterator[tuple[Slot, object]]:
    """Each part of `value` that is a value of the graph."""
    if isinstance(plan, Slot):
        yield plan, value
    elif isinstance(plan, Items):
        for at, part in enumerate(plan.plans):
            yield from leaves(part, value if value is Absent.NOTHING else value[at])


def as_tensor(slot: Slot, value: object) -> Tensor:
    if value is Absent.NOTHING:
        return ops.zeros(slot.shape, dtype=slot.dtype)
    tensor = tensor_in(value)
    if tensor is None:
        return wrap(np.asarray(value, slot.dtype))
    return tensor if tensor.dtype == slot.dtype else ops._cast(tensor, slot.dtype)


def built(plan: Plan, tensors: Iterator[Tensor]) -> object:
    """The value whose leaves these tensors are."""
    if isinstance(plan, Same):
        return plan.value
    if isinstance(plan, Items):
        return tuple.__new__(plan.kind, [built(part, tensors) for part in plan.plans])
    tensor = layouts.lay(next(tensors), plan.strides)
    if plan.form == "number":
        return Number(tensor)
    return tensor if plan.form == "tensor" else for_numpy(tensor, plan.form == "scalar")
