"""Sorting and selection. NaN is the greatest value, and equal values keep their order."""

import numpy as np

from runtime.kernels import reduction

_LONG = 64  # From this length on, the unstable vectorised routines repay a check for ties.


def _rows(x: np.ndarray, axis: int) -> np.ndarray:
    """The axis last, with a 0-d array standing for one element."""
    reduction.check_ordered(x)
    return np.atleast_1d(x).swapaxes(axis, -1)


def _selected(
    x: np.ndarray, rows: np.ndarray, order: np.ndarray, axis: int, keep: bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """The values and the indices that `order` picks from `rows`, laid out as `x` is."""
    shape = list(np.atleast_1d(x).shape)
    shape[axis] = order.shape[-1]
    if not keep or (not x.ndim and order.size):
        del shape[axis]
    values, indices = (
        np.ascontiguousarray(part.swapaxes(axis, -1)).reshape(shape)
        for part in (np.take_along_axis(rows, order, -1), order)
    )
    return values, indices


def _order(rows: np.ndarray, descending: bool) -> np.ndarray:
    if rows.shape[-1] >= _LONG and rows.dtype.kind == "f":
        ranked = np.sort(rows)
        if (ranked[..., :-1] < ranked[..., 1:]).all():
            return rows.argsort()[..., :: -1 if descending else 1]
    if descending:
        return rows.shape[-1] - 1 - rows[..., ::-1].argsort(kind="stable")[..., ::-1]
    return rows.argsort(kind="stable")


def sort(x: np.ndarray, axis: int, descending: bool) -> tuple[np.ndarray, np.ndarray]:
    rows = _rows(x, axis)
    return _selected(x, rows, _order(rows, descending), axis)


def topk(x: np.ndarray, k: int, axis: int, largest: bool) -> tuple[np.ndarray, np.ndarray]:
    rows = _rows(x, axis)
    length = rows.shape[-1]
    if not 0 <= k <= length:
        raise ValueError(f"k must lie between 0 and {length}")
    if length >= _LONG and 0 < k <= length // 2:
        edge = length - k if largest else k - 1
        bound = np.partition(rows, edge)[..., edge, None]
        chosen = ~(rows < bound) if largest else ~(rows > bound)
        if np.count_nonzero(chosen) == bound.size * k:  # No tie across the boundary.
            places = (np.flatnonzero(chosen) % length).reshape(*rows.shape[:-1], k)
            order = _order(np.take_along_axis(rows, places, -1), largest)
            return _selected(x, rows, np.take_along_axis(places, order, -1), axis)
    return _selected(x, rows, _order(rows, largest)[..., :k], axis)


def _filled_rows(x: np.ndarray, axis: int) -> np.ndarray:
    rows = _rows(x, axis)
    if not rows.shape[-1]:
        raise IndexError(f"dimension {axis} is empty")
    return rows


def _place_of_rank(rows: np.ndarray, rank: int) -> np.ndarray:
    """`_order(rows, False)[..., rank, None]`, in linear time unless that value is tied or NaN."""
    if rows.shape[-1] >= _LONG:
        found = rows == np.partition(rows, rank)[..., rank, None]
        if (np.count_nonzero(found, -1) == 1).all():
            return found.argmax(-1, keepdims=True)
    return _order(rows, False)[..., rank, None]


def kthvalue(x: np.ndarray, k: int, axis: int, keep: bool) -> tuple[np.ndarray, np.ndarray]:
    rows = _filled_rows(x, axis)
    if not 1 <= k <= rows.shape[-1]:
        raise ValueError(f"k must lie between 1 and {rows.shape[-1]}")
    return _selected(x, rows, _place_of_rank(rows, k - 1), axis, keep)


def median(x: np.ndarray, axis: int, keep: bool, skip_nan: bool) -> tuple[np.ndarray, np.ndarray]:
    """The lower of the middle values. Unless NaN is skipped, the first NaN wins."""
    rows = _filled_rows(x, axis)
    if not np.isnan(rows).any():
        return _selected(x, rows, _place_of_rank(rows, (rows.shape[-1] - 1) // 2), axis, keep)
    numbers = (rows == rows).sum(-1, keepdims=True)
    place = np.maximum(numbers - 1, 0) // 2
    if not skip_nan:
        place = np.where(numbers < rows.shape[-1], numbers, place)
    return _selected(x, rows, np.take_along_axis(_order(rows, False), place, -1), axis, keep)


def median_of_all(x: np.ndarray, skip_nan: bool) -> np.ndarray:
    values = _rows(x, -1).ravel()
    numbers = np.count_nonzero(values == values)
    if not numbers and x.dtype.kind != "f":
        raise ValueError("an empty tensor of integers has no median")
    if not numbers or (numbers < values.size and not skip_nan):
        return x.dtype.type(np.nan)
    return np.partition(values, (numbers - 1) // 2)[(numbers - 1) // 2]


def mode(x: np.ndarray, axis: int, keep: bool) -> tuple[np.ndarray, np.ndarray]:
    """The least of the most frequent values, and the last place where it stands."""
    rows = _filled_rows(x, axis)
    order = _order(rows, False)
    ranked = np.take_along_axis(rows, order, -1)
    places = np.arange(rows.shape[-1])
    starts = np.maximum.accumulate(places * (ranked != np.roll(ranked, 1, -1)), -1)
    longest = (places - starts).argmax(-1, keepdims=True)
    return _selected(x, rows, np.take_along_axis(order, longest, -1), axis, keep)


def quantile_span(
    ranked: np.ndarray, q: np.ndarray, skip_nan: bool
) -> tuple[np.ndarray, np.ndarray]:
    """For sorted rows, the place of quantile 0 and the distance from it to quantile 1."""
    if not ((q >= 0) & (q <= 1)).all():
        raise ValueError("q must lie between 0 and 1")
    last = ranked.shape[-1] - 1
    span = (ranked == ranked).sum(-1, keepdims=True) - 1
    spoiled = span < (0 if skip_nan else last)  # Every quantile of such a row is its last NaN.
    return np.where(spoiled, float(last), 0.0), np.where(spoiled, 0.0, span)
