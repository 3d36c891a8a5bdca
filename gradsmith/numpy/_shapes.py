"""Functions that give another view of an array: reshaping, transposing, flipping and splitting."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import ArrayLike, DTypeLike

from gradsmith.numpy._array import Array, coerce, is_scalar, lift, ndarray, viewable, wrap
from gradsmith.numpy._options import Axes, ShapeLike
from gradsmith.numpy._registry import implements, only
from runtime.dispatch import layouts
from runtime.operators.registry import ops
from runtime.tensor import Symbolic


def as_shape(shape: Any) -> tuple[Any, ...]:
    is_one = isinstance(shape, Symbolic) or not (isinstance(shape, tuple | list) or np.ndim(shape))
    return (shape,) if is_one else tuple(shape)


def along(axis: int, key: object) -> tuple[Any, ...]:
    """The subscript that applies `key` to one non-negative axis."""
    return (*[slice(None)] * axis, key)


def _is_fortran(name: str, a: ndarray, order: str) -> bool:
    only(name, "order", order, None, *"CFAKcfak")
    if order is None or order in "Cc":
        return False
    if order in "Ff":
        return True
    layouts.note_choice(a._tensor)
    rows = range(a.ndim)
    return layouts.lies_in(a._tensor, rows[::-1]) and not layouts.lies_in(a._tensor, rows)


@implements(np.copy)
def copy(a: ArrayLike, order: str = "K", subok: bool = False) -> ndarray:
    a = lift(a)
    result = ops.clone(a._tensor)
    if order in ("K", "k", None):
        return wrap(layouts.lay_out("first", result, a._tensor))
    return wrap(
        layouts.lay_in(result, range(a.ndim)[:: -1 if _is_fortran("copy", a, order) else 1])
    )


@implements(np.reshape)
def reshape(
    a: ndarray, /, shape: ShapeLike, order: str = "C", *, copy: bool | None = None
) -> ndarray:
    shape = as_shape(shape)
    if order != "C":
        only("reshape", "order", order, None, *"CFAcfa")
        if _is_fortran("reshape", a, order):
            return reshape(a.T, shape[::-1], copy=copy).T
    source = viewable(a.copy() if copy else a)
    result = ops.reshape(source, shape)
    if copy is False:
        layouts.note_choice(source)
    if copy is False and result._view is None:
        raise ValueError("Unable to avoid creating a copy while reshaping.")
    return wrap(result, is_scalar(a))


@implements(np.ravel)
def ravel(a: ndarray, order: str = "C") -> ndarray:
    if order in ("K", "k"):
        layouts.note_choice(a._tensor)
        a = transpose(a, layouts.order_of(a._tensor))
    elif _is_fortran("ravel", a, order):
        a = a.T
    return wrap(ops.reshape(layouts.packed(viewable(a), range(a.ndim)), (a.size,)))


@implements(np.transpose)
def transpose(a: Any, axes: Axes | None = None) -> ndarray:
    ndim = a.ndim
    axes = range(ndim)[::-1] if axes is None else normalize_axis_tuple(axes, ndim)
    if len(axes) != ndim:
        raise ValueError("axes don't match array")
    return wrap(ops.permute(a._tensor, tuple(axes))) if ndim else a


@implements(np.swapaxes)
def swapaxes(a: ndarray, axis1: int, axis2: int) -> ndarray:
    axes = list(range(a.ndim))
    first, second = (normalize_axis_index(axis, a.ndim) for axis in (axis1, axis2))
    axes[first], axes[second] = second, first
    return transpose(a, axes)


@implements(np.matrix_transpose, np.linalg.matrix_transpose)
def matrix_transpose(x: ndarray, /) -> ndarray:
    if x.ndim < 2:
        raise ValueError(f"matrix_transpose: the array must have 2 axes or more, not {x.ndim}")
    return wrap(ops.permute(x._tensor, (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2)))


@implements(np.moveaxis)
def moveaxis(a: Array, source: Axes, destination: Axes) -> Any:
    moved = normalize_axis_tuple(source, a.ndim, "source")
    places = normalize_axis_tuple(destination, a.ndim, "destination")
    if len(moved) != len(places):
        raise ValueError("moveaxis: `source` and `destination` must be equally long")
    chosen = dict(zip(places, moved, strict=True))
    rest = (axis for axis in range(a.ndim) if axis not in moved)
    axes = [chosen[at] if at in chosen else next(rest) for at in range(a.ndim)]
    return a[...] if axes == sorted(axes) else transpose(a, axes)


@implements(np.expand_dims)
def expand_dims(a: ndarray, axis: Axes) -> ndarray:
    ndim = a.ndim + len(as_shape(axis))
    axes = normalize_axis_tuple(axis, ndim)
    return a[tuple(None if at in axes else slice(None) for at in range(ndim))]


@implements(np.squeeze)
def squeeze(a: ndarray, axis: Axes | None = None) -> ndarray:
    if axis is None:
        axis = [at for at, size in enumerate(a.shape) if size == 1]
    axes = normalize_axis_tuple(axis, a.ndim)
    if any(a.shape[at] != 1 for at in axes):
        raise ValueError("cannot select an axis to squeeze out which has size not equal to one")
    return a[(*(0 if at in axes else slice(None) for at in range(a.ndim)), ...)] if axes else a


def _at_least(keys: list[Any]) -> Callable[..., Any]:
    def at_least(*arys: ArrayLike) -> Any:
        arrays = [coerce(value) for value in arys]
        results = [a[keys[a.ndim]] if a.ndim < len(keys) else a for a in arrays]
        return results[0] if len(results) == 1 else tuple(results)

    return at_least


atleast_1d = implements(np.atleast_1d)(_at_least([None]))
atleast_2d = implements(np.atleast_2d)(_at_least([(None, None), None]))
atleast_3d = implements(np.atleast_3d)(_at_least([(None,) * 3, (None, ..., None), (..., None)]))


@implements(np.broadcast_to)
def broadcast_to(array: ArrayLike, shape: ShapeLike, subok: bool = False) -> ndarray:
    shape = as_shape(shape)
    if any(type(size) is int and size < 0 for size in shape):
        raise ValueError("all elements of broadcast shape must be non-negative")
    return wrap(ops.expand(viewable(array), shape))


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: ArrayLike, subok: bool = False) -> Any:
    arrays = [coerce(value) for value in args]
    shape = np.broadcast_shapes(*(a.shape for a in arrays))
    return tuple(a if a.shape == shape else np.broadcast_to(a, shape) for a in arrays)


@implements(np.meshgrid)
def meshgrid(*xi: ArrayLike, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> Any:
    if indexing not in ("xy", "ij"):
        raise ValueError("Valid values for `indexing` are 'xy' and 'ij'.")
    count = len(xi)
    axes = [1, 0, *range(2, count)] if indexing == "xy" and count > 1 else range(count)
    grids = [
        coerce(x).reshape([-1 if at == axis else 1 for at in range(count)])
        for x, axis in zip(xi, axes, strict=True)
    ]
    return tuple(g.copy() if copy else g for g in (grids if sparse else broadcast_arrays(*grids)))


@implements(np.flip)
def flip(m: ndarray, axis: Axes | None = None) -> ndarray:
    axes = range(m.ndim) if axis is None else normalize_axis_tuple(axis, m.ndim)
    return m[tuple(slice(None, None, -1 if at in axes else None) for at in range(m.ndim))]


@implements(np.fliplr)
def fliplr(m: ndarray) -> ndarray:
    return flip(m, 1)


@implements(np.flipud)
def flipud(m: ndarray) -> ndarray:
    return flip(m, 0)


@implements(np.rot90)
def rot90(m: ndarray, k: int = 1, axes: Axes = (0, 1)) -> ndarray:
    first, second = normalize_axis_tuple(axes, m.ndim)
    m = m[...]
    for _ in range(k % 4):
        m = swapaxes(flip(m, second), first, second)
    return m


@implements(np.diagonal)
def diagonal(a: ndarray, offset: int = 0, axis1: int = 0, axis2: int = 1) -> ndarray:
    axes = normalize_axis_tuple((axis1, axis2), a.ndim)
    return wrap(ops.diagonal(a._tensor, offset, *axes))


@implements(np.real)
def real(val: ndarray) -> ndarray:
    return wrap(ops.real(val._tensor), val._scalar) if val.dtype.kind == "c" else val


@implements(np.imag)
def imag(val: ndarray) -> ndarray:
    if val.dtype.kind == "c":
        return wrap(ops.imag(val._tensor), val._scalar)
    return wrap(ops.zeros(val.shape, dtype=val.dtype), val._scalar)


@implements(np.array_split)
def array_split(ary: ArrayLike, indices_or_sections: Any, axis: int = 0) -> Any:
    ary = coerce(ary)
    axis = normalize_axis_index(axis, ary.ndim)
    if np.ndim(indices_or_sections):
        cuts = [0, *indices_or_sections, None]
    else:
        sections = int(indices_or_sections)
        if sections <= 0:
            raise ValueError("number sections must be larger than 0.")
        size, longer = divmod(ary.shape[axis], sections)
        cuts = [at * size + min(at, longer) for at in range(sections + 1)]
    return [ary[along(axis, slice(*ends))] for ends in itertools.pairwise(cuts)]


@implements(np.lib.stride_tricks.sliding_window_view)
def sliding_window_view(
    x: ndarray,
    window_shape: ShapeLike,
    axis: Axes | None = None,
    *,
    subok: bool = False,
    writeable: bool = False,
) -> ndarray:
    only("sliding_window_view", "writeable", writeable, False)
    sizes = as_shape(window_shape)
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim, None, True)
    if len(sizes) != len(axes):
        raise ValueError("sliding_window_view: `window_shape` needs one size for each axis")
    tensor = x._tensor
    for at, size in zip(axes, sizes, strict=True):
        tensor = ops.unfold(tensor, at, size, 1)
    return wrap(tensor)


@implements(np.shape)
def shape(a: ArrayLike) -> Any:
    return lift(a).shape


@implements(np.ndim)
def ndim(a: ArrayLike) -> Any:
    return lift(a).ndim


@implements(np.size)
def size(a: ArrayLike, axis: Axes | None = None) -> Any:
    a = lift(a)
    if axis is None:
        return a.size
    return math.prod(a.shape[at] for at in normalize_axis_tuple(axis, a.ndim))


@implements(np.astype)
def astype(
    x: ndarray, dtype: DTypeLike, /, *, copy: bool = True, device: str | None = None
) -> ndarray:
    only("astype", "device", device, None, "cpu")
    return x.astype(dtype, copy=copy)


def flat_or_axis(a: ArrayLike, axis: int | None) -> tuple[Any, int]:
    """The array and the axis to work along, where None means that of the flattened array."""
    a = lift(a)
    if axis is None or not a.ndim:
        return a.reshape(a.size), normalize_axis_index(axis or 0, 1)
    return a, normalize_axis_index(operator.index(axis), a.ndim)
