"""The `ctx` of a Function, and the record of one call that stands behind it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from runtime.dispatch.general import contents
from runtime.dispatch.views import shares_memory
from runtime.errors import BadType, describe
from runtime.tensor import Tensor


class Call:
    """What is known of one call once its forward has run. It holds no tensor of the graph.

    Each tensor that the user kept is known by its role, such as "input 0", so that a derivative
    can be given that tensor as it is then: with its history, and with its tangents.
    """

    def __init__(self, function: type, needs_input_grad: tuple[bool, ...]) -> None:
        self.function, self.needs_input_grad = function, needs_input_grad
        self.materialize = True
        self.attributes: dict[str, Any] = {}
        self.for_backward: list[str | None] = []
        self.for_forward: list[str | None] = []
        self.stashed: dict[str, str] = {}  # The role of each attribute that was a tensor.
        self.intermediates: set[str] = set()  # They vary with the inputs, in ways we did not see.
        self.opaque = False  # So does something among the attributes.
        self.outputs: list[Any] = []  # The shape and dtype of each, or None if it is no tensor.
        self.differentiable: list[int] = []
        self.dirty: dict[int, int] = {}  # The argument that each of these outputs overwrote.


class FunctionCtx:
    """Carries values from a Function's `forward` to its `backward` and `jvp`."""

    __slots__ = ("__call", "__dict__", "__marks", "__tensors", "__weakref__")

    def __init__(
        self,
        call: Call,
        marks: dict[str, Sequence[Tensor | None]] | None = None,
        tensors: tuple[Sequence[str | None], dict[str, Tensor]] | None = None,
    ) -> None:
        self.__call, self.__marks, self.__tensors = call, marks, tensors
        self.__dict__ = call.attributes

    @property
    def needs_input_grad(self) -> tuple[bool, ...]:
        """For each argument, whether it is a tensor that requires grad."""
        return self.__call.needs_input_grad

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        """In `backward` what `save_for_backward` was given, and in `jvp` `save_for_forward`."""
        if self.__tensors is None:
            raise RuntimeError("ctx.saved_tensors can only be read in backward or jvp")
        roles, known = self.__tensors
        return tuple(role and known[role] for role in roles)

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_FunctionCtx") and self.__tensors and name in self.__call.stashed:
            return self.__tensors[1][self.__call.stashed[name]]
        raise AttributeError(f"ctx has no attribute {name!r}")

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Keep tensors for `backward`. They are checked for writes, and freed after use."""
        self.__mark("save_for_backward", tensors)

    def save_for_forward(self, *tensors: Tensor | None) -> None:
        """Keep tensors for `jvp`."""
        self.__mark("save_for_forward", tensors)

    def mark_dirty(self, *tensors: Tensor) -> None:
        """Declare the inputs that `forward` wrote to. It must return each of them."""
        self.__mark("mark_dirty", tensors)

    def mark_non_differentiable(self, *tensors: Tensor) -> None:
        """Declare the outputs that have no gradient."""
        self.__mark("mark_non_differentiable", tensors)

    def set_materialize_grads(self, value: bool) -> None:
        """Whether a missing gradient or tangent arrives as zeros, the default, or as None."""
        self.__call.materialize = bool(value)

    def __mark(self, method: str, tensors: Sequence[Any]) -> None:
        if self.__marks is None:
            raise RuntimeError(f"ctx.{method} can only be called in forward or setup_context")
        for tensor in tensors:
            if not isinstance(tensor, Tensor) and not (tensor is None and "save" in method):
                raise BadType(f"ctx.{method} takes tensors, got {describe(tensor)}")
        self.__marks[method] = tensors


def assign_roles(
    call: Call,
    marks: dict[str, Any],
    inputs: Sequence[Any],
    outputs: Sequence[Any],
    read_values: bool,
) -> dict[str, Tensor]:
    """Fill in `call` from what the forward marked and stashed, and return each role's tensor."""
    # A tensor that was returned as it came is an input, unless it was written to.
    roles = {id(value): f"output {at}" for at, value in enumerate(outputs)}
    roles |= {id(value): f"input {at}" for at, value in enumerate(inputs)}
    roles |= {id(outputs[at]): f"output {at}" for at in call.dirty}
    fixed = {f"output {at}" for at in range(len(outputs)) if at not in call.differentiable}
    known: dict[str, Tensor] = {}

    def role_of(tensor: Tensor, otherwise: str) -> str:
        role = roles.setdefault(id(tensor), otherwise)
        known[role] = tensor
        if (role == otherwise or role in fixed) and tensor.dtype.kind in "fc":
            call.intermediates.add(role)
        return role

    for purpose, found in (("backward", call.for_backward), ("forward", call.for_forward)):
        for at, tensor in enumerate(marks.get(f"save_for_{purpose}", ())):
            found.append(None if tensor is None else role_of(tensor, f"{purpose} tensor {at}"))
    # Other attributes stay as they are, since they may be a workspace or a graph of the user's own.
    ends = [value._payload for value in (*inputs, *outputs) if isinstance(value, Tensor)]
    for name, value in list(call.attributes.items()):
        if isinstance(value, Tensor) and (id(value) in roles or _is_alias(value, ends)):
            call.stashed[name] = role_of(call.attributes.pop(name), f"ctx.{name}")
    given = {id(item) for item in contents(inputs)}
    call.opaque = any(
        id(item) not in given and _may_vary(item, read_values) for item in contents(call.attributes)
    )
    return known


def _is_alias(tensor: Tensor, payloads: Sequence[Any]) -> bool:
    return tensor._edge is None and any(shares_memory(tensor._payload, p) for p in payloads)


def _may_vary(value: object, read_values: bool) -> bool:
    if isinstance(value, Tensor):
        return value.dtype.kind in "fc"
    if isinstance(value, np.ndarray | np.generic):
        return read_values and value.dtype.kind in "fc"
    return read_values and not isinstance(value, int | str | type(None))
