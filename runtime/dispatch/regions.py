"""A part of a tensor, named by the views that lead to it, so that it can be found in another."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from runtime.dispatch.gradients import Expected, Gradients
from runtime.memory.ownership import root_of
from runtime.operators.operator import Operator
from runtime.operators.registry import ops
from runtime.tensor import Tensor


class Step(NamedTuple):
    """One call of a view operator."""

    operator: Operator
    options: tuple[Any, ...]
    output: int

    @property
    def is_subscript(self) -> bool:
        """Whether it is `x[key]` itself. No fact says so, since `axes` promise no order of elements."""
        return self.operator.function is ops._slice

    def apply(self, tensor: Tensor) -> Tensor:
        result = self.operator.call((tensor, *self.options))
        return result if self.operator.returns is None else result[self.output]

    def apply_to_array(self, array: np.ndarray) -> Any:
        result = self.operator.forward(array, *self.options)
        return result if self.operator.returns is None else result[self.output]

    def put(self, parent: Tensor, value: Tensor) -> Tensor:
        """`parent` with `value` in place of this view of it."""
        if self.is_subscript:
            return ops._slice_put(parent, *self.options, value)
        size, whole = (math.prod(t.shape) * t.element_size() for t in (value, parent))
        if size > whole:
            raise RuntimeError("several elements of this view are one in memory; clone() it first")
        if size == whole:
            return self._scatter(parent, value)
        inside = self._scatter(parent, ops.ones(value.shape, dtype=value.dtype)) != 0
        return ops.where(inside, self._scatter(parent, value), parent)

    def _scatter(self, parent: Tensor, value: Tensor) -> Tensor:
        """A view gathers elements, so its derivative puts them back where they came from."""
        operator = self.operator
        assert operator.backward is not None
        outputs = operator.unpacked(operator.dispatch(parent, *self.options))
        saved, options = operator.what_is_saved((parent, *self.options), outputs, operator.names)
        grad: Any = value
        if operator.returns is not None:
            grad = Gradients.of_outputs(outputs, {self.output: value})
        return operator.backward.on_tensors(grad, (Expected(parent),), saved, options)[0]


class Region(NamedTuple):
    """Views from a base, and then perhaps an index by tensors."""

    steps: tuple[Step, ...] = ()
    indices: Sequence[Any] | None = None
    accumulate: bool = False

    @property
    def is_whole(self) -> bool:
        return not self.steps and self.indices is None

    def view_of(self, base: Tensor) -> Tensor:
        for step in self.steps:
            base = step.apply(base)
        return base

    def view_of_array(self, base: np.ndarray) -> Any:
        """The same views of an array, or None if its layout makes one of them a copy."""
        view = base
        for step in self.steps:
            view = step.apply_to_array(view)
        return view if root_of(view) is root_of(base) and view.flags.writeable else None

    def replaced(self, base: Tensor, value: Tensor) -> Tensor:
        """The write as a function: a new tensor that has `value`, broadcast, in this region."""
        parents = [base]
        for step in self.steps:
            parents.append(step.apply(parents[-1]))
        view = parents.pop()
        if value.dtype != view.dtype:  # The parts of a complex tensor are real.
            value = ops._cast(value, view.dtype)
        if self.indices is None:
            value = ops.clone(ops.expand(value, view.shape))
        else:
            value = ops.index_put(view, self.indices, value, self.accumulate)
        for step in reversed(self.steps):
            value = step.put(parents.pop(), value)
        return value
