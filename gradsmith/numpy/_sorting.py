"""Sorting, searching and sets. Each finds positions, and a gather carries the derivative."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gradsmith.numpy._array import Array, lift, ndarray, wrap
from gradsmith.numpy._options import SortKind
from gradsmith.numpy._registry import implements, only
from gradsmith.numpy._shapes import along, flat_or_axis
from gradsmith.numpy._values import plain, tensor_of, values_of
from runtime.operators.registry import ops
from runtime.tensor import Tensor


def _keys(a: ndarray, descending: bool) -> Tensor:
    """What to put in ascending order. NaN comes last either way."""
    if descending:
        a = -a if a.dtype.kind in "fc" else ~a
    return tensor_of(a)


@implements(np.argsort)
def argsort(
    a: ArrayLike,
    axis: int | None = -1,
    kind: SortKind | None = None,
    order: str | None = None,
    *,
    stable: bool | None = None,
    descending: bool = False,
) -> Any:
    only("sort", "order", order, None)
    np.argsort([], kind=kind, stable=stable)  # NumPy checks the options.
    stable = bool(stable) or kind in ("stable", "mergesort")
    a, axis = flat_or_axis(a, axis)
    return wrap(ops._ascending_order(_keys(a, descending), axis, stable))


@implements(np.sort)
def sort(
    a: ArrayLike,
    axis: int | None = -1,
    kind: SortKind | None = None,
    order: str | None = None,
    *,
    stable: bool | None = None,
    descending: bool = False,
) -> Array:
    a, axis = flat_or_axis(a, axis)
    np.sort([], kind=kind, stable=stable)  # Every kind gives the same values.
    return np.take_along_axis(a, argsort(a, axis, "stable", order, descending=descending), axis)


@implements(np.sort_complex)
def sort_complex(a: ndarray) -> Array:
    return sort(a) if a.dtype.kind == "c" else sort(a).astype(complex)


@implements(np.argpartition)
def argpartition(
    a: ArrayLike,
    kth: ArrayLike,
    axis: int | None = -1,
    kind: str = "introselect",
    order: str | None = None,
    descending: bool = False,
) -> Any:
    only("partition", "order", order, None)
    only("partition", "kind", kind, "introselect")
    a, axis = flat_or_axis(a, axis)
    ranks = tuple(np.atleast_1d(plain(kth, "the ranks of a partition")).tolist())
    return wrap(ops._partition_order(_keys(a, descending), ranks, axis))


@implements(np.partition)
def partition(
    a: ArrayLike, kth: ArrayLike, axis: int | None = -1, *given: Any, **named: Any
) -> Array:
    a, axis = flat_or_axis(a, axis)
    return np.take_along_axis(a, argpartition(a, kth, axis, *given, **named), axis)


def top_k(
    a: ArrayLike, k: int, /, *, axis: int = -1, mode: str = "largest", sorted: bool = True
) -> Any:
    only("top_k", "mode", mode, "largest", "smallest")
    a, axis = flat_or_axis(a, axis)
    if not 0 <= k <= a.shape[axis]:
        raise ValueError(f"top_k: k must be between 0 and {a.shape[axis]}, got {k}")
    places = argsort(a, axis, "stable", descending=mode == "largest")[along(axis, slice(k))]
    return np.take_along_axis(a, places, axis), places


if hasattr(np, "top_k"):
    implements(np.top_k)(top_k)


@implements(np.lexsort)
def lexsort(keys: Iterable[ArrayLike], axis: int = -1) -> Array:
    first, *rest = map(lift, keys)
    order = argsort(first, axis, "stable")
    for key in rest:
        further = argsort(np.take_along_axis(key, order, axis), axis, "stable")
        order = np.take_along_axis(order, further, axis)
    return order


@implements(np.searchsorted)
def searchsorted(
    a: ArrayLike, v: ArrayLike, side: str = "left", sorter: ArrayLike | None = None
) -> ndarray:
    a = a if sorter is None else lift(a)[sorter]
    return wrap(ops._insertion_points(tensor_of(a), tensor_of(v), side), True)


@implements(np.digitize)
def digitize(x: ArrayLike, bins: ArrayLike, right: bool = False) -> ndarray:
    return wrap(ops._digitize(tensor_of(x), tensor_of(bins), bool(right)), True)


def _values(array: ArrayLike) -> Any:
    return plain(array, "finding the distinct values", values_of)


@implements(np.unique)
def unique(
    ar: ArrayLike,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    """The first of equal elements stands for them all, and takes the gradient."""
    ar = lift(ar)
    _, *found = np.unique(_values(ar), True, True, True, axis, equal_nan=equal_nan)
    wanted = (return_index, return_inverse, return_counts)
    extras = [extra for extra, asked in zip(found, wanted, strict=True) if asked]
    distinct = np.take(ar, found[0], axis)
    return (distinct, *extras) if extras else distinct


@implements(np.intersect1d)
def intersect1d(
    ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False, return_indices: bool = False
) -> Any:
    common, *places = np.intersect1d(_values(ar1), _values(ar2), assume_unique, True)
    values = np.take(lift(ar1, common.dtype), places[0])
    return (values, *places) if return_indices else values


@implements(np.setdiff1d)
def setdiff1d(ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False) -> Array:
    values = lift(ar1).reshape(-1) if assume_unique else unique(ar1)
    return values[np.isin(values, ar2, invert=True)]
