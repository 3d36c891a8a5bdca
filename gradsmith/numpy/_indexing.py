"""NumPy's subscripts, as a view by the basic items and then an index by tensors."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gradsmith.numpy._layouts import follow
from gradsmith.numpy._values import HELD, cast, hides_values, tensor_of, values_of
from runtime.dispatch.writes import overwrite
from runtime.graph.recording import mode
from runtime.methods.indexing import as_size, axes_taken, is_basic
from runtime.methods.values import picked
from runtime.operators.registry import ops
from runtime.tensor import Symbolic, Tensor

_ALL = slice(None)
_INDEX = np.dtype(np.int64)
_VALID = (
    "only integers, slices (`:`), ellipsis (`...`), numpy.newaxis (`None`) and integer or boolean "
    "arrays are valid indices"
)


def _bound(value: object) -> Any:
    value = as_size(value)
    return value if value is None or isinstance(value, Symbolic) else operator.index(value)


def _item(item: Any) -> Any:
    """One item of a key as an int, a slice of ints, None, Ellipsis or a tensor."""
    item = as_size(item) if getattr(item, "_scalar", False) else item
    if type(item) is int or item is None or item is Ellipsis or isinstance(item, Symbolic):
        return item
    if type(item) is slice:
        return slice(_bound(item.start), _bound(item.stop), _bound(item.step))
    if not isinstance(item, (*HELD, np.ndarray, list, tuple, range, bool, np.bool_)):
        if not hasattr(item, "__index__"):
            raise IndexError(_VALID)
        return operator.index(item)
    index = tensor_of(item)
    kind = index._payload.dtype.kind
    if kind not in "biu" and (hasattr(item, "dtype") or index.numel()):
        raise IndexError(_VALID)
    if kind in "iu" and getattr(item, "_scalar", False) and not index.dim() and index._box is None:
        # A row that is picked by an integer scalar is a view.
        return int(values_of(index, "an index"))
    return index if kind == "b" else cast(index, _INDEX)


def _is_positions(item: object) -> bool:
    return type(item) is np.ndarray and item.dtype is _INDEX and item.ndim > 0


def split_key(key: object, ndim: int) -> tuple[tuple[Any, ...], list[Any] | None]:
    """The basic key, and the indices into its view if there are any, with None for a whole axis."""
    items = tuple(key) if isinstance(key, tuple) else (key,)
    if is_basic(items):
        return items, None
    if all(map(_is_positions, items)) and len(items) <= ndim:
        return (), list(map(tensor_of, items))
    items = tuple(map(_item, items))
    if not any(isinstance(item, Tensor) for item in items):
        return items, None
    if len(items) == 1 and 0 < axes_taken(items[0]) <= ndim:
        return (), [items[0]]
    spare = ndim - sum(map(axes_taken, items))
    if spare < 0:
        raise IndexError(
            f"too many indices for array: array is {ndim}-dimensional, "
            f"but {ndim - spare} were indexed"
        )
    if sum(item is Ellipsis for item in items) > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    basic: list[Any] = []
    indices: list[Any] = []
    advanced = []  # Beside an array, an integer counts as one.
    for at, item in enumerate(items):
        if isinstance(item, Tensor):
            taken = axes_taken(item)
            basic += [_ALL] * taken or [None]
            indices.append(item if taken else ops.reshape(item, (1,)))
            advanced.append(at)
        elif item is Ellipsis:
            basic += [_ALL] * spare
            indices += [None] * spare
        elif item is None or type(item) is slice:
            basic.append(item)
            indices.append(None)
        else:
            basic.append(item)
            advanced.append(at)
    if advanced[-1] - advanced[0] >= len(advanced) and indices[0] is None:
        # Indices that stand apart put their axes first. A new first axis keeps them apart even
        # where the integer that did so has gone into the view.
        basic.insert(0, None)
        indices.insert(0, tensor_of(0))
    while indices[-1] is None:
        indices.pop()
    return (() if all(item == _ALL for item in basic) else tuple(basic)), indices


def read(tensor: Tensor, key: object) -> tuple[Tensor, bool]:
    """`tensor[key]`, and whether it is a scalar if it has no axes."""
    basic, indices = split_key(key, tensor.dim())
    scalar = id(...) not in map(id, key if isinstance(key, tuple) else (key,))
    if indices is not None:
        whole = ops._slice(tensor, basic) if basic else tensor
        if hides_values() and _gives_view(key, whole.dim() - sum(i is not None for i in indices)):
            return picked(whole, indices), scalar
        result = ops.index(whole, indices)
        if len(result._payload.shape) > 1:
            follow(operator.getitem, (tensor, key), {}, [result])
        return result, scalar
    view = ops._slice(tensor, basic)
    return (ops.clone(view) if scalar and not view._payload.shape else view), scalar


def _gives_view(key: object, ndim: int) -> bool:
    """Whether the only arrays in a key are integer scalars, and the result is not a scalar."""
    items = key if isinstance(key, tuple) else (key,)
    arrays = [item for item in items if isinstance(_item(item), Tensor)]
    integers = all(getattr(a, "_scalar", False) and not a.ndim and a.dtype != bool for a in arrays)
    return integers and (ndim > 0 or any(item is Ellipsis for item in items))


def write(tensor: Tensor, key: object, value: ArrayLike, accumulate: bool = False) -> None:
    """`tensor[key] = value`, or an unbuffered `+=` where the key has arrays."""
    basic, indices = split_key(key, tensor.dim())
    value = tensor_of(value, tensor._payload.dtype)
    if indices is None and _is_view(value, tensor, basic):
        return  # The last step of `x[key] += y`, whose work is done.
    target = tensor if basic in ((), (...,)) else ops._slice(tensor, basic)
    extra = (ndim := value.dim()) and ndim - _result_ndim(target, indices)
    if extra > 0 and value.numel() == value.shape[extra:].numel():
        value = ops.reshape(value, value.shape[extra:])  # Leading axes that add nothing may go.
    overwrite(target, value, indices, accumulate)


def _result_ndim(target: Tensor, indices: list[Any] | None) -> int:
    if indices is None:
        return target.dim()
    arrays = [index for index in indices if index is not None]
    block = max((1 if a._payload.dtype.kind == "b" else a.dim() for a in arrays), default=0)
    return target.dim() - sum(map(axes_taken, arrays)) + block


def _is_view(value: Tensor, tensor: Tensor, key: tuple[Any, ...]) -> bool:
    view, parent = value._view, tensor._view
    return (
        view is not None
        and view.cut is None
        and view.parent is parent
        and view.base is (tensor if parent is None else parent.base)
        and view.step[0].name == "_slice"
        and (view.step[1] == (key,) if mode.interceptor is None else _is_same(view.step[1], (key,)))
    )


def _is_same(one: object, other: object) -> bool:
    """Whether two keys are equal. To compare two symbols would be to assume how they compare."""
    if type(one) is type(other) is slice:
        one, other = ((part.start, part.stop, part.step) for part in (one, other))
    if type(one) is type(other) is tuple:
        return len(one) == len(other) and all(map(_is_same, one, other))
    return one is other or (type(one) is type(other) is int and one == other)
