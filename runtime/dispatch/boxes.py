"""The one protocol behind dual, batched, traced and sharded tensors.

Such a tensor's payload is a Box. An operator that meets one hands the whole call to the box's
interpreter, or to the one with the highest level where there are several.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from runtime.dispatch.regions import Region
from runtime.generator import numpy_generator
from runtime.graph.recording import mode
from runtime.operators.operator import Operator
from runtime.tensor import Payload, Symbolic, Tensor, make

# The innermost open batch. Random draws go to its interpreter, though they have no operand.
batch: ContextVar[Any] = ContextVar("batch", default=None)


class Interpreter:
    """Gives operators their meaning for one kind of box."""

    # Transforms take `memory.tick()` as they open, so the innermost one comes first.
    level = 0
    # An interceptor cannot wait for a NaN. It says whether to follow exact zeros from the start,
    # and learns whether there was any derivative for that to matter to.
    careful = False
    saw_derivative = False
    saw_repair = False  # Whether following them changed any arithmetic.

    def call(self, operator: Operator, arguments: Sequence[Any]) -> list[Tensor]:
        """The outputs of a call, whose arguments are checked, converted and promoted already.

        An interpreter that works beneath autograd computes the outputs' payloads, and returns
        `dispatch.recorded(operator, arguments, payloads)`.
        """
        raise NotImplementedError

    def expands(self, operator: Operator, arguments: Sequence[Any]) -> bool:
        """Whether to run the `composite` of an operator that has a `forward` too."""
        return False

    def compose(self, operator: Operator, arguments: Sequence[Any]) -> Any:
        """The result of a composite that has a sharding rule of its own."""
        return operator.composite(*arguments)

    def overwrite(self, base: Tensor, region: Region, value: Tensor) -> Tensor:
        """What `base` is once `value` is written to `region`. The caller makes `base` that."""
        return region.replaced(base, value)

    # An interceptor is also told of what is no operator. Only a trace has to act on these.

    def unseen(self, tensor: Tensor | None, purpose: str) -> None:
        """Python reads a plain tensor's values, or with None uses autograd's state."""

    def may_write(self, base: Tensor) -> None:
        """Another interpreter is about to write to `base`, and will show only its parts."""

    def differentiating(self, tensors: Sequence[Tensor]) -> None:
        """A gradient is about to be taken by these."""

    def as_size(self, integer: Tensor) -> Symbolic | int | None:
        """A size that indexes as this integer without axes would, if there can be one."""
        return None


class Box:
    """A payload that is not an array."""

    interpreter: Interpreter
    shape: tuple[Any, ...]
    dtype: Any
    varies = True  # Unless `concrete` gives what it will hold on every call, and at no cost.

    def concrete(self, purpose: str) -> Any:
        """The values as an array, for `item()`, `bool()`, `numpy()` and the like."""
        raise NotImplementedError

    def has_nan(self) -> bool:
        return bool(np.isnan(self.concrete("a search for NaN")).any())

    def has_tangent(self) -> bool:
        return False

    def is_batched(self) -> bool:
        """Whether it stands for many values at once, at any level."""
        return False

    def is_cheap_to_pad(self) -> bool:
        """Whether zeros around it cost less than adding it into a part of a larger sum would."""
        return False

    def moving(self) -> Any:
        """The mask of the elements that a tangent moves. `runtime.autograd.zeros.masks` has its type."""
        return self.has_tangent()

    def detached(self) -> Payload:
        """The payload of `detach()`."""
        return self

    def arrays(self) -> Iterable[Any]:
        """The arrays inside that can be written in place, for the version check."""
        return ()

    def strided(self) -> np.ndarray | None:
        """An ndarray that lies in memory as this payload seems to, if there is one."""
        return next((array for array in self.arrays() if array.shape == self.shape), None)

    def restrided(self, strides: tuple[int, ...]) -> Box:
        """A box of the same values, which seems to have these strides."""
        return self

    def aliases(self, source: Payload) -> bool:
        """Whether this, a view operator's result, shares memory with its input's payload."""
        return True

    def as_gradient(self, grad: Tensor, of: Tensor) -> Tensor:
        """A finished gradient in the form that suits its tensor. This box is in one of the two."""
        return grad


def has_tangent(tensor: Tensor) -> bool:
    return tensor._box is not None and tensor._box.has_tangent()


def is_batched(tensor: Tensor) -> bool:
    return tensor._box is not None and tensor._box.is_batched()


def innermost(tensor: Tensor) -> Payload:
    """A tensor's payload without its tangents."""
    payload = tensor._payload
    while hasattr(payload, "primal"):
        payload = payload.primal
    return payload


def is_mapped() -> bool:
    """Whether a user's `vmap` is under way, as against a batch of a Jacobian's rows."""
    found = batch.get()
    while found is not None and not found.may_part:
        found = found.outer
    return found is not None


def unbatched_generator(value: object) -> Any:
    """The generator for an operator's short path, which a TypeError makes it leave."""
    if batch.get() is not None:
        raise TypeError
    return numpy_generator(value)


def detach(value: object) -> Any:
    """A constant of a formula's own choosing, and so no gradient that a user has cut off."""
    if not isinstance(value, Tensor):
        return value
    return make(value._array if value._box is None else value._box.detached())


def interpreter_for(values: Iterable[Any]) -> Any:
    """The interpreter that must handle these arguments, or None if they are plain."""
    best = mode.interceptor
    for value in values:
        if isinstance(value, Tensor):
            found = value._box and value._box.interpreter
        elif type(value) is list:
            found = interpreter_for(value)
        else:
            continue
        if found is not None and (best is None or found.level > best.level):
            best = found
    return best
