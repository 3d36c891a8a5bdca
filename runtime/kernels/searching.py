"""Finding elements: those that are not zero, places in sorted rows, and distinct values."""

import math
from typing import Any

import numpy as np

from runtime.kernels import reduction
from runtime.kernels.gathering import positions


def argwhere(array: np.ndarray) -> np.ndarray:
    return np.array(np.argwhere(array), np.int64, order="C")


def side_of(right: bool, side: str | None) -> str:
    if side not in (None, "left", "right") or (right and side == "left"):
        raise ValueError(f"side must be 'left' or 'right' and agree with `right`, not {side!r}")
    return side or ("right" if right else "left")


def searchsorted(
    rows: np.ndarray, values: np.ndarray, side: Any, sorter: np.ndarray | None, int32: bool
) -> np.ndarray:
    if not rows.ndim or (rows.ndim > 1 and rows.shape[:-1] != (values.shape or (0,))[:-1]):
        raise ValueError("the sorted sequence must be a vector, or have one row for each of values")
    reduction.check_ordered(rows)
    if sorter is not None:
        if sorter.shape != rows.shape:
            raise ValueError("the sorter must have the shape of the sorted sequence")
        rows = np.take_along_axis(rows, positions(sorter, rows.shape[-1], False), -1)
    found = np.empty(values.shape, np.int32 if int32 else np.int64)
    for at in np.ndindex(rows.shape[:-1]):
        found[at] = rows[at].searchsorted(values[at], side)
    return found


def bins(array: np.ndarray, least: int) -> np.ndarray:
    if array.ndim != 1 or array.dtype.kind not in "iu":
        raise TypeError("expected a vector of integers")
    if least < 0 or (array.size and array.min() < 0):
        raise ValueError("the values and minlength cannot be negative")
    return np.bincount(array.astype(np.intp, copy=False), minlength=least)


def groups(array: np.ndarray, consecutive: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For equal slices along the first axis: each group's first, each slice's group, and counts.

    Groups are in ascending order, or are runs if `consecutive`. NaN equals nothing.
    """
    count = len(array)
    rows = array.reshape(count, math.prod(array.shape[1:]))
    order = np.arange(count) if consecutive or not rows.size else np.lexsort(rows.T[::-1])
    rows = rows[order]
    is_first = np.ones(count, bool)
    is_first[1:] = (rows[1:] != rows[:-1]).any(1)
    starts = np.flatnonzero(is_first)
    inverse = np.empty(count, np.int64)
    inverse[order] = is_first.cumsum() - 1
    return order[starts], inverse, np.diff(starts, append=count)
