"""A Tensor is a payload and an edge: its values, and where its gradient goes."""

from __future__ import annotations

import math
import operator
from typing import Any, Protocol, SupportsIndex, overload

import numpy as np

from runtime.attached import Methods
from runtime.dtypes import PUBLIC, DType

Array = np.ndarray | np.generic  # A value without axes is often a NumPy scalar.
Shape = tuple[int, ...]


class Size(tuple[int, ...]):
    """The shape of a tensor."""

    __slots__ = ()

    def numel(self) -> int:
        return math.prod(self)

    @overload
    def __getitem__(self, key: SupportsIndex) -> int: ...
    @overload
    def __getitem__(self, key: slice) -> Size: ...
    def __getitem__(self, key: Any) -> Any:
        item = tuple.__getitem__(self, key)
        return Size(item) if type(key) is slice else item

    def __repr__(self) -> str:
        return f"gradsmith.Size({list(self)})"


class Symbolic:
    """Base of a size that is known only when a trace runs. It passes wherever an int does."""

    kind: type = int  # Or float, after arithmetic such as `1 / size`.


class Payload(Protocol):
    """What holds a tensor's values: an ndarray, a NumPy scalar or a box."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype: ...


class Tensor(Methods):
    """An n-dimensional array that records how it was computed, with PyTorch's API."""

    # A plain tensor has `_array`: an ndarray or, since arithmetic on those is ten times faster
    # than on 0-d arrays, a NumPy scalar. Any other tensor leaves that slot empty and has a `_box`,
    # so that generated code finds it by an AttributeError and not by a test.
    __slots__ = ("__dict__", "__weakref__", "_array", "_edge")
    _array: Any
    _edge: Any  # The node that takes this tensor's gradient, or None if it needs none.

    # What few tensors have costs the others nothing: these defaults stand in for it.
    _box: Any = None
    _grad: Any = None
    _leaf: Any = None
    _view: Any = None
    _views: Any = None
    _retains_grad = False

    @property
    def _payload(self) -> Any:
        box = self._box
        return self._array if box is None else box

    @property
    def shape(self) -> Size:
        return Size((self._box or self._array).shape)

    @property
    def dtype(self) -> DType:
        return PUBLIC[(self._box or self._array).dtype]

    @property
    def ndim(self) -> int:
        return len((self._box or self._array).shape)

    def dim(self) -> int:
        return len((self._box or self._array).shape)

    @overload
    def size(self) -> Size: ...
    @overload
    def size(self, dim: int) -> int: ...
    def size(self, dim: int | None = None) -> Any:
        shape = self._payload.shape
        if dim is None:
            return Size(shape)
        if not -len(shape) <= operator.index(dim) < len(shape):
            raise IndexError(f"size: dimension {dim} is out of range for shape {shape}")
        return shape[dim]

    def numel(self) -> int:
        return math.prod(self._payload.shape)

    ndimension = dim
    nelement = numel

    def element_size(self) -> int:
        return int(self._payload.dtype.itemsize)

    def is_floating_point(self) -> bool:
        return bool(self._payload.dtype.kind == "f")

    def is_complex(self) -> bool:
        return bool(self._payload.dtype.kind == "c")

    def __len__(self) -> int:
        if not self._payload.shape:
            raise TypeError("len() of a 0-d tensor")
        return operator.index(self._payload.shape[0])


class Parameter(Tensor):
    """A tensor that a Module registers as trainable. It shares memory with `data`."""

    def __init__(self, data: Tensor | None = None, requires_grad: bool = True) -> None:
        if data is not None and not isinstance(data, Tensor):
            raise TypeError(f"Parameter: expected a Tensor, got {type(data).__name__}")
        set_payload(self, (Tensor() if data is None else data).detach()._payload)
        self._edge = None
        self.requires_grad_(requires_grad)

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"


ARRAYS = (np.ndarray, np.generic)
new_object = object.__new__


def wrap(array: Any) -> Tensor:
    """A plain tensor around `array`, outside any graph."""
    tensor = new_object(Tensor)
    tensor._array = array
    tensor._edge = None
    return tensor


def make(payload: Payload, edge: Any = None) -> Tensor:
    """A tensor around an array or a box."""
    tensor = new_object(Tensor)
    if isinstance(payload, ARRAYS):
        tensor._array = payload
    else:
        tensor._box = payload
    tensor._edge = edge
    return tensor


def set_payload(tensor: Tensor, payload: Payload) -> None:
    if isinstance(payload, ARRAYS):
        if tensor._box is not None:
            del tensor._box
        tensor._array = payload
    else:
        if hasattr(tensor, "_array"):
            del tensor._array
        tensor._box = payload
