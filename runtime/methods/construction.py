# mypy: disable-error-code="misc"
"""`Tensor(...)`, new tensors like an old one, pickling and copying."""

from __future__ import annotations

import copy
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import DTypeLike

from runtime import dtypes
from runtime.devices import DeviceLike, check_device
from runtime.memory import write_log
from runtime.methods import creation
from runtime.methods.values import note_unseen, values_of
from runtime.tensor import Array, Tensor, new_object, set_payload

_BOOKKEEPING = frozenset(("_box", "_grad", "_leaf", "_view", "_views", "_retains_grad"))


def restore(kind: type[Tensor], array: Array, requires_grad: bool) -> Tensor:
    """A leaf of this class. Pickles name this function, so it cannot move."""
    tensor = new_object(kind)
    tensor._array = array if array.flags.writeable else np.array(array)
    tensor._edge = None
    return tensor.requires_grad_(requires_grad)


def _array(tensor: Tensor, purpose: str) -> Array:
    note_unseen(tensor, purpose)
    return write_log.addressable(tensor) if tensor._box is None else values_of(tensor, purpose)


def _attributes(tensor: Tensor) -> dict[str, Any]:
    """What users have set on it."""
    return {name: value for name, value in vars(tensor).items() if name not in _BOOKKEEPING}


class Construction:
    def __init__(self: Tensor, *sizes_or_data: object, device: DeviceLike = None) -> None:
        check_device(device)
        given = sizes_or_data[0] if len(sizes_or_data) == 1 else None
        dtype = given.dtype if isinstance(given, Tensor) else dtypes.default_dtype()
        made = creation.from_sizes_or_data(sizes_or_data, dtype)
        if made._view is not None:  # Only a tensor that the operators made is a tracked view.
            made = made.clone() if made._edge is not None else made.detach()
        set_payload(self, made._payload)
        self._edge = made._edge

    new_empty = creation.factory("new_empty")
    new_zeros = creation.factory("new_zeros")
    new_ones = creation.factory("new_ones")
    new_full = creation.factory("new_full")

    def new_tensor(
        self: Tensor,
        data: object,
        dtype: DTypeLike | None = None,
        device: DeviceLike = None,
        requires_grad: bool = False,
    ) -> Tensor:
        """`tensor(data)`, by default with this tensor's dtype."""
        return creation.tensor(data, self.dtype if dtype is None else dtype, device, requires_grad)

    def new(self: Tensor, *sizes_or_data: object) -> Tensor:
        return creation.from_sizes_or_data(sizes_or_data, self.dtype)

    def __reduce_ex__(self: Any, protocol: SupportsIndex) -> tuple[Any, ...]:
        array = _array(self, "pickling")
        return restore, (type(self), array, self.requires_grad), _attributes(self) or None

    def __copy__(self: Tensor) -> Any:
        """It shares this tensor's memory. A copy of a leaf is a new leaf, and any other a view."""
        if self.is_leaf and self._box is None:
            twin = restore(type(self), _array(self, "copying"), self.requires_grad)
        else:
            twin = self[...]
        vars(twin).update(_attributes(self))
        return twin

    def __deepcopy__(self: Tensor, memo: dict[int, Any]) -> Any:
        if not self.is_leaf:
            raise RuntimeError(
                "only a leaf can be deep-copied, since a copy would have no graph. Use clone() to "
                "stay in the graph, or detach() first."
            )
        if self._box is None:
            array = copy.deepcopy(write_log.addressable(self), memo)
            twin = restore(type(self), array, self.requires_grad)
        else:
            twin = new_object(type(self))
            set_payload(twin, self.clone()._payload)
            twin._edge = None
            twin.requires_grad_(self.requires_grad)
        memo[id(self)] = twin
        vars(twin).update(copy.deepcopy(_attributes(self), memo))
        if self._grad is not None:
            twin._grad = copy.deepcopy(self._grad.detach(), memo)
        return twin
