# mypy: disable-error-code="misc"
"""What depends on how elements lie in memory, and the views that are spelled as attributes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from runtime.devices import CONTIGUOUS_FORMAT, check_memory_format
from runtime.dispatch import layouts
from runtime.errors import BadType, BadValue, describe
from runtime.graph.nodes import rebind
from runtime.graph.recording import mode
from runtime.kernels.shapes import axis_of
from runtime.memory import write_log
from runtime.memory.ownership import root_of
from runtime.methods.values import note_unseen
from runtime.operators.registry import ops
from runtime.tensor import Tensor, make, set_payload


def _memory_of(tensor: Tensor) -> np.ndarray:
    note_unseen(None, "reading an address")
    array = layouts.strided(tensor)
    if array is None:
        raise RuntimeError("data_ptr: this tensor is not one array in memory")
    return array


def _reshaped_in_place(tensor: Any, name: str, *options: object) -> Any:
    """Turn a tensor into a view of what it was, which becomes a tensor of its own."""
    if tensor._edge is not None and tensor.is_leaf and mode.enabled:
        raise RuntimeError(f"{name}_: a leaf that requires grad cannot be changed in place")
    # A view redoes its steps from its base's shape. Those of a computed tensor may be out of date,
    # and then it has no list of them.
    if tensor._views or (tensor._views is not None and (tensor._box or not tensor.is_leaf)):
        raise RuntimeError(f"{name}_: views were taken of this tensor. Use {name}() instead.")
    if tensor._edge is not None and not mode.enabled:
        tensor.data = getattr(ops, name)(tensor.detach(), *options)
        return tensor
    old = make(tensor._box or write_log.addressable(tensor), tensor._edge)
    old._view = tensor._view
    new = getattr(ops, name)(old, *options)
    set_payload(tensor, new._payload)
    rebind(tensor, new._edge)
    if tensor._view is not None:
        tensor._view = new._view
    return tensor


class Layout:
    @property
    def T(self: Tensor) -> Tensor:
        """The view with all axes reversed."""
        return ops.T(self)

    @property
    def mT(self: Tensor) -> Tensor:
        """The view with the last two axes swapped."""
        return ops.mT(self)

    @property
    def H(self: Tensor) -> Tensor:
        """The conjugate transpose of a matrix."""
        return ops.H(self)

    @property
    def mH(self: Tensor) -> Tensor:
        """The conjugate transpose of each matrix in a batch."""
        return ops.mH(self)

    @property
    def real(self: Tensor) -> Tensor:
        return ops.real(self)

    @real.setter
    def real(self: Tensor, value: object) -> None:
        ops.real(self)[...] = value

    @property
    def imag(self: Tensor) -> Tensor:
        return ops.imag(self)

    @imag.setter
    def imag(self: Tensor, value: object) -> None:
        ops.imag(self)[...] = value

    def view(self: Tensor, *sizes: Any, size: Any = None) -> Tensor:
        """The same memory in another shape. Unlike `reshape`, it is never a copy."""
        if size is None:
            size = sizes[0] if len(sizes) == 1 else sizes
        elif sizes:
            raise BadType("view: got sizes both by position and as `size`")
        result = ops.reshape(self, size)
        if result._view is None and layouts.strided(result) is not None and result.numel():
            raise BadValue(
                f"view: {describe(self)} with strides {self.stride()} cannot be seen as "
                f"{list(result.shape)} without a copy. Use reshape()."
            )
        return result

    def view_as(self: Tensor, other: Tensor) -> Tensor:
        return self.view(other.shape)

    def clone(self: Tensor, *, memory_format: str | None = None) -> Tensor:
        """A copy whose axes lie in the same order. It stays in the graph."""
        check_memory_format(memory_format)
        copy = ops.clone(self)
        return copy if memory_format == CONTIGUOUS_FORMAT else layouts.lay_out("first", copy, self)

    def split(
        self: Tensor, split_size: int | Sequence[int] | Tensor, dim: int = 0
    ) -> tuple[Tensor, ...]:
        """Consecutive views of one size, the last perhaps smaller, or of a list of sizes."""
        if isinstance(split_size, list | tuple) or getattr(split_size, "ndim", 0) > 0:
            return ops.split_with_sizes(self, split_size, dim)
        return ops.split_size(self, split_size, dim)

    def is_contiguous(self: Tensor, memory_format: str | None = None) -> bool:
        check_memory_format(memory_format)
        layouts.note_choice(self)
        return layouts.lies_in(self, range(self.ndim))

    def contiguous(self: Tensor, memory_format: str | None = None) -> Tensor:
        """This tensor if its elements lie in row-major order, and otherwise such a copy."""
        check_memory_format(memory_format)
        return layouts.packed(self, range(self.ndim))

    def stride(self: Tensor, dim: int | None = None) -> Any:
        """The step along each axis, or along `dim`, in elements."""
        found, shape = layouts.geometry(self), self.shape
        if found is None or self.is_contiguous():
            steps = [math.prod(max(n, 1) for n in shape[at + 1 :]) for at in range(len(shape))]
        else:
            steps = [step // self.element_size() for step in found[1]]
        return tuple(steps) if dim is None else steps[axis_of(dim, len(shape))]

    def data_ptr(self: Tensor) -> int:
        """The address of the first element."""
        return int(_memory_of(self).__array_interface__["data"][0])

    def storage_offset(self: Tensor) -> int:
        start = root_of(_memory_of(self)).__array_interface__["data"][0]
        return int(self.data_ptr() - start) // self.element_size()

    @property
    def itemsize(self: Tensor) -> int:
        return self.element_size()

    @property
    def nbytes(self: Tensor) -> int:
        return self.numel() * self.element_size()

    def squeeze_(self, dim: int | tuple[int, ...] | None = None) -> Self:
        return _reshaped_in_place(self, "squeeze", dim)

    def unsqueeze_(self, dim: int) -> Self:
        return _reshaped_in_place(self, "unsqueeze", dim)

    def transpose_(self, dim0: int, dim1: int) -> Self:
        return _reshaped_in_place(self, "transpose", dim0, dim1)

    def t_(self) -> Self:
        return _reshaped_in_place(self, "t")
