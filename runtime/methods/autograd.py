# mypy: disable-error-code="misc"
"""A tensor's place in the graph: leaves, gradients, hooks and detaching."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np

from runtime.autograd.backward import Tensors, backward
from runtime.dispatch import boxes, views
from runtime.errors import BadType, BadValue, describe
from runtime.graph import escapes
from runtime.graph.nodes import AccumulateGrad, Node, RemovableHandle, observed, producer, rebind
from runtime.graph.recording import mode
from runtime.memory import write_log
from runtime.methods.values import note_unseen
from runtime.tensor import Tensor, make, set_payload, wrap


def _edge_for(tensor: Tensor, call: str) -> Node:
    note_unseen(None, f"{call}()")
    if tensor._edge is None:
        raise RuntimeError(f"{call}: this tensor does not require grad, so it gets no gradient")
    return observed(tensor._edge, call)


def _require_differentiable(dtype: np.dtype) -> None:
    if dtype.kind not in "fc":
        raise BadType(f"only floating-point and complex tensors can require grad, got {dtype}")


def _fit_leaf(tensor: Tensor) -> None:
    """A leaf keeps its node, and so its hooks, when its shape or dtype changes."""
    tensor._leaf.shape, tensor._leaf.dtype = tensor._payload.shape, tensor._payload.dtype


class Autograd:
    @property
    def requires_grad(self: Tensor) -> bool:
        return self._edge is not None

    @requires_grad.setter
    def requires_grad(self: Tensor, requires_grad: bool) -> None:
        self.requires_grad_(requires_grad)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Start or stop recording operations on this leaf."""
        tensor: Any = self
        if requires_grad is not True and requires_grad is not False:
            raise BadType(f"requires_grad must be a bool, got {describe(requires_grad)}")
        if not requires_grad:
            if not tensor.is_leaf:
                raise RuntimeError(
                    "requires_grad can be switched off only on a leaf. Use detach() to take a "
                    "computed tensor out of its graph."
                )
            tensor._edge = None
        elif tensor._edge is None:
            _require_differentiable(tensor._payload.dtype)
            views.unlink(tensor)
            if tensor._leaf is None:
                tensor._leaf = AccumulateGrad(tensor)
            else:
                _fit_leaf(tensor)
            tensor._edge = tensor._leaf
        return self

    @property
    def grad(self: Tensor) -> Any:
        """The sum of the gradients that `backward` has left here, or None."""
        if mode.interceptor is not None:
            note_unseen(None, "reading .grad")
        return self._grad

    @grad.setter
    def grad(self: Tensor, grad: Tensor | None) -> None:
        if mode.interceptor is not None:
            note_unseen(None, "assigning to .grad")
        if grad is not None:
            if not isinstance(grad, Tensor):
                raise BadType(f".grad must be a Tensor or None, got {describe(grad)}")
            if grad is self:
                raise BadValue("a tensor cannot be its own .grad")
            own, given = self._payload, grad._payload
            if own.shape != given.shape or own.dtype != given.dtype:
                raise BadValue(f".grad must be {describe(self)} too, got {describe(grad)}")
        self._grad = grad

    @grad.deleter
    def grad(self: Tensor) -> None:
        self._grad = None

    @property
    def grad_fn(self: Tensor) -> Node | None:
        """The node that computed this tensor. A leaf has none."""
        return None if self.is_leaf else producer(self._edge)[0].shown()

    @property
    def is_leaf(self: Tensor) -> bool:
        return self._edge is None or type(self._edge) is AccumulateGrad

    @property
    def output_nr(self: Tensor) -> int:
        """Which of `grad_fn`'s differentiable outputs this is."""
        return producer(self._edge)[1]

    def backward(
        self: Tensor,
        gradient: Tensor | None = None,
        retain_graph: bool | None = None,
        create_graph: bool = False,
        inputs: Tensors | Mapping[Any, Tensor] | None = None,
    ) -> None:
        """Add this tensor's gradient to the `.grad` of every leaf, or of `inputs` alone."""
        backward(self, gradient, retain_graph, create_graph, inputs)

    def detach(self: Tensor) -> Tensor:
        """A tensor that shares this one's memory, outside any graph."""
        escapes.note(self)
        box = self._box
        alias = wrap(write_log.addressable(self)) if box is None else make(box.detached())
        if box is not None or mode.interceptor is not None or boxes.batch.get() is not None:
            views.note_detached(alias, self)
        return alias

    def detach_(self) -> Self:
        """Take this tensor out of its graph."""
        tensor: Any = self
        if tensor._base is not None:
            raise RuntimeError("detach_: a view cannot leave its base's graph. Use detach().")
        if tensor._box is not None:
            set_payload(tensor, tensor._box.detached())
        rebind(tensor, None)
        tensor._retains_grad = False
        return self

    @property
    def data(self: Tensor) -> Tensor:
        """`detach()`. Assigning to it gives this tensor other values and keeps its history."""
        return self.detach()

    @data.setter
    def data(self: Tensor, value: Tensor) -> None:
        if not isinstance(value, Tensor):
            raise BadType(f".data must be a Tensor, got {describe(value)}")
        note_unseen(None, "assigning to .data")
        old, new = self._payload, value.detach()._payload
        if new is old:
            return
        if self._edge is not None:
            _require_differentiable(new.dtype)
        if not self.is_leaf and (new.shape != old.shape or new.dtype != old.dtype):
            raise BadValue(
                f".data of a computed tensor must stay {describe(self)}, got {describe(value)}"
            )
        for reference in list(self._views or ()):  # They go on looking at the old memory.
            if (view := reference()) is not None:
                views.unlink(view)
        views.unlink(self)
        set_payload(self, new)
        if self._leaf is not None:
            _fit_leaf(self)

    def retain_grad(self: Tensor) -> None:
        """Have `backward` fill in `.grad`, although this is not a leaf."""
        edge = _edge_for(self, "retain_grad")
        if not self.is_leaf:
            self._retains_grad = True
            edge.extend().retained = weakref.ref(self)

    @property
    def retains_grad(self: Tensor) -> bool:
        return self._retains_grad

    def register_hook(self: Tensor, hook: Callable[[Tensor], Any]) -> RemovableHandle:
        """Call `hook(grad)` on each gradient of this tensor. It may return another to use."""
        return _edge_for(self, "register_hook").extend().add("gradient", hook)

    def register_post_accumulate_grad_hook(
        self: Tensor, hook: Callable[[Tensor], None]
    ) -> RemovableHandle:
        """Call `hook(self)` each time that this leaf's `.grad` has been updated."""
        edge = _edge_for(self, "register_post_accumulate_grad_hook")
        if not self.is_leaf:
            raise RuntimeError("register_post_accumulate_grad_hook: this tensor is not a leaf")
        return edge.extend().add("accumulated", hook)

    @property
    def _version(self: Tensor) -> int:
        """How many in-place writes this tensor's memory has had."""
        box = self._box
        return sum(map(write_log.version, [self._array] if box is None else box.arrays()))

    @property
    def _base(self: Tensor) -> Tensor | None:
        """The tensor that this one is a view of."""
        view = self._view
        return None if view is None or view.cut == "detach" else view.base
