# mypy: disable-error-code="misc"
"""Subscripts and the writes that are not an operator's in-place form.

A subscript is a view by its ints and slices, and then an index by its tensors. That order is
PyTorch's: `x[0, :, [0, 1]]` keeps its axes in order, where NumPy would move the last to the front.
"""

from __future__ import annotations

import sys
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np

from runtime.dispatch import boxes, layouts
from runtime.dispatch.swaps import row_to_store
from runtime.dispatch.writes import overwrite
from runtime.dtypes import NUMBERS
from runtime.errors import BadIndex, BadType, BadValue, describe, explained
from runtime.graph.recording import mode
from runtime.methods import creation
from runtime.methods.values import picked
from runtime.operators.arguments import as_int, as_scalar, as_tensor, is_wrapped
from runtime.operators.registry import ops
from runtime.tensor import Symbolic, Tensor, wrap

_WHOLE = slice(None)
_BOUNDS = frozenset((int, type(None)))


def is_basic(key: tuple[object, ...]) -> bool:
    """Whether a subscript has only Python's integers, slices of those, None and `...`."""
    for item in key:
        if type(item) is slice:
            if not {type(item.start), type(item.stop), type(item.step)} <= _BOUNDS:
                return False
        elif type(item) is not int and item is not None and item is not ...:
            return False
    return True


def _items(key: object) -> tuple[Any, ...]:
    if isinstance(key, tuple):
        return key
    nested = (list, tuple, slice, Tensor, np.ndarray, type(None), type(...))
    if type(key) is list and len(key) < 32 and any(isinstance(item, nested) for item in key):
        warnings.warn(
            "as in PyTorch, this list is taken as one index for each axis. Write a tuple for that, "
            "or a tensor to index one axis.",
            UserWarning,
            stacklevel=3,
        )
        return tuple(key)
    return (key,)


def _index_tensor(item: Any) -> Tensor:
    """Lists and ndarrays are copied, since a later write to them could not be seen."""
    if is_wrapped(item):
        item = item.__gradsmith_tensor__()
    elif isinstance(item, list | tuple | range | np.ndarray | bool | np.bool_):
        is_typed = isinstance(item, np.ndarray)
        item = creation.tensor(item)
        if not is_typed and not item.numel():
            item = item.long()
    if not isinstance(item, Tensor) or item._payload.dtype.kind not in "bui":
        raise BadIndex(
            "an index must be an int, a slice, None, ..., or a tensor of integers or booleans, "
            f"got {describe(item)}"
        )
    return item.bool() if item._payload.dtype == np.uint8 else item


def as_size(item: Any) -> Any:
    """A traced integer with no axes as the size that indexes as an int would. Else the item."""
    if mode.interceptor is None:
        return item
    tensor = item.__gradsmith_tensor__() if is_wrapped(item) else item
    if not isinstance(tensor, Tensor) or tensor._box is None or not _is_position(tensor):
        return item
    size = mode.interceptor.as_size(tensor) if tensor._box.dtype.kind in "iu" else None
    return item if size is None else size


def _converted(item: object) -> Any:
    if getattr(item, "dtype", None) != np.uint8:  # That is a mask.
        item = as_size(item)
    if item is None or item is ... or type(item) is int or isinstance(item, Symbolic):
        return item
    if type(item) is slice:
        bounds = (item.start, item.stop, item.step)
        return slice(*(None if bound is None else as_int(as_size(bound)) for bound in bounds))
    if isinstance(item, int | np.integer) and type(item) is not bool:
        return int(item)
    return _index_tensor(item)


def _is_tensor_index(item: object) -> bool:
    return isinstance(item, Tensor) and item.ndim > 0 and item._payload.dtype.kind in "bi"


def _is_position(item: object) -> bool:
    return isinstance(item, Tensor) and not item.ndim and item._payload.dtype.kind != "b"


def axes_taken(item: object) -> int:
    """How many axes one item of a subscript uses up, where `...` counts for none."""
    if item is None or item is ...:
        return 0
    return item.ndim if isinstance(item, Tensor) and item._payload.dtype.kind == "b" else 1


def _resolve(tensor: Tensor, key: tuple[Any, ...]) -> tuple[Tensor, list[Tensor | None] | None]:
    """The view that a subscript's ints and slices give, and the tensors that then index it."""
    if all(map(_is_tensor_index, key)):
        return tensor, list(key)
    items = [_converted(item) for item in key]
    spare = tensor.ndim - sum(map(axes_taken, items))
    if spare < 0:
        raise BadIndex(f"too many indices for {describe(tensor)}")
    # A 0-d tensor is an int. A trace must not read its value, unless the axes' order needs it.
    only_positions = all(_is_position(item) for item in items if isinstance(item, Tensor))
    basic: list[Any] = []
    indices: list[Tensor | None] = []
    for item in items:
        if _is_position(item) and not (only_positions and (item._box or mode.interceptor)):
            basic.append(int(item))
        elif isinstance(item, Tensor):
            taken = axes_taken(item)
            basic += [_WHOLE] * taken or [None]
            indices.append(item if taken else ops.reshape(item, (1,)))
        else:
            basic.append(item)
            kept = spare if item is ... else int(item is None or type(item) is slice)
            indices += [None] * kept
    while indices and indices[-1] is None:
        indices.pop()
    if not indices or any(item != _WHOLE for item in basic):
        tensor = ops._slice(tensor, tuple(basic))
    return tensor, indices or None


def _write(
    name: str,
    target: Tensor,
    value: object,
    indices: Sequence[Tensor | None] | None = None,
    accumulate: bool = False,
) -> None:
    try:
        overwrite(target, _as_value(value, target._payload.dtype), indices, accumulate)
    except (ValueError, IndexError, TypeError, OverflowError) as error:
        given = [("self", target), ("indices", indices), ("value", value)]
        raise explained(error, name, given) from None


def _as_value(value: object, dtype: np.dtype) -> Tensor:
    if isinstance(value, list | tuple):
        return creation.tensor(value, dtype)
    value = as_tensor(value)
    if type(value) in NUMBERS and mode.interceptor is None:
        return wrap(dtype.type(value))
    if isinstance(value, np.ndarray):
        value = wrap(value)
    if not isinstance(value, Tensor):
        return ops.full((), value, dtype=dtype)
    if value._payload.dtype.kind == "c" and dtype.kind != "c":
        raise TypeError(f"complex values do not fit in a {dtype} tensor. Write their .real")
    return value


class Indexing:
    def __getitem__(self: Tensor, key: object) -> Tensor:
        if type(key) is int:
            return ops._slice(self, (key, ...))
        if type(key) is not tuple:
            key = _items(key)
        if is_basic(key):
            return ops._slice(self, key)
        view, indices = _resolve(self, key)
        if indices is None:
            return view
        is_hidden = mode.interceptor is not None or boxes.batch.get() is not None
        if is_hidden and all(i is None or _is_position(i) for i in indices):
            return picked(view, indices)
        return layouts.lay_out_picked(ops.index(view, indices), view, indices)

    def __setitem__(self: Tensor, key: object, value: object) -> None:
        if type(key) is int and isinstance(value, Tensor) and value._view is not None:
            value = row_to_store(self, key, value, sys._getframe(1))
        if type(key) is not tuple:
            key = (key, ...) if type(key) is int else _items(key)
        view, indices = (ops._slice(self, key), None) if is_basic(key) else _resolve(self, key)
        _write("assignment", view, value, indices)

    def __iter__(self: Tensor) -> Iterator[Tensor]:
        if not self.ndim:
            raise TypeError("iteration over a 0-d tensor")
        return (ops._slice(self, (at, ...)) for at in range(len(self)))

    def __reversed__(self: Tensor) -> Tensor:
        return ops.flip(self, (0,))

    def where(self: Tensor, condition: Tensor, other: Tensor | complex) -> Tensor:
        """This tensor where `condition` holds, and `other` elsewhere."""
        return ops.where(condition, self, other)

    def copy_(self, src: object, non_blocking: bool = False) -> Self:
        """Overwrite this tensor with `src`, broadcast and cast."""
        tensor: Any = self
        if getattr(src, "ndim", 0) > tensor.ndim:
            raise BadValue(f"copy_: {describe(src)} does not broadcast to {describe(tensor)}")
        _write("copy_", tensor, src)
        return self

    def fill_(self, value: object) -> Self:
        """Set every element to a number or a 0-d tensor."""
        tensor: Any = self
        if isinstance(value, Tensor) and value.ndim:
            raise BadValue(f"fill_: expected a number or a 0-d tensor, got {describe(value)}")
        _write("fill_", tensor, value if isinstance(value, Tensor) else as_scalar(value))
        return self

    def zero_(self) -> Self:
        return self.fill_(0)

    def fill_diagonal_(self, fill_value: complex) -> Self:
        """Set the elements whose indices are all equal."""
        tensor: Any = self
        if tensor.ndim < 2 or (tensor.ndim > 2 and len(set(tensor.shape)) > 1):
            raise BadValue(f"fill_diagonal_: expected a matrix or a cube, got {describe(tensor)}")
        _write("fill_diagonal_", tensor, fill_value, [ops.arange(min(tensor.shape))] * tensor.ndim)
        return self

    def index_put_(self, indices: Sequence[Any], values: object, accumulate: bool = False) -> Self:
        """`self[indices] = values`, or with `accumulate` a sum in which every duplicate counts."""
        tensor: Any = self
        if not isinstance(indices, list | tuple):
            raise BadType(f"index_put_: expected a tuple of tensors, got {describe(indices)}")
        tensors = [index if index is None else _index_tensor(index) for index in indices]
        _write("index_put_", tensor, values, tensors, accumulate)
        return self
