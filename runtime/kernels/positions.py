"""Where elements stand in an order, by NumPy's own rules. None of these has a derivative."""

from typing import Any

import numpy as np


def arg_extreme(array: np.ndarray, axis: int, largest: bool, skip_nan: bool) -> np.ndarray:
    if skip_nan:
        return np.nanargmax(array, axis) if largest else np.nanargmin(array, axis)
    return array.argmax(axis) if largest else array.argmin(axis)


def stepped_rank(q: np.ndarray, counts: np.ndarray, method: Any) -> np.ndarray:
    """The fractional index of each quantile, which is that quantile of 0, 1, ..., count - 1."""
    distinct, inverse = np.unique(counts, return_inverse=True)
    table = [np.quantile(np.arange(count, dtype=float), q, method=method) for count in distinct]
    return np.array(table)[inverse].reshape(*counts.shape[:-1], len(q))
