"""A sparse matrix as a nest: its one leaf is the vector of its entries, and its pattern is fixed."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from runtime.errors import BadValue

_BASES = frozenset(f"{f}_{kind}" for f in ("coo", "csr", "csc") for kind in ("array", "matrix"))


def _is_sparse(kind: type) -> bool:
    """It goes by names, so that SciPy need not be imported."""
    return any(c.__name__ in _BASES and c.__module__.startswith("scipy.") for c in kind.__mro__)


is_sparse: Callable[[type], bool] = functools.lru_cache(maxsize=64)(_is_sparse)


def key_of(matrix: Any) -> Hashable:
    """Equal for matrices whose entries lie in the same places, in the same order."""
    indices = matrix.coords if matrix.format == "coo" else (matrix.indices, matrix.indptr)
    return matrix.format, matrix.shape, *(np.asarray(part, np.int64).tobytes() for part in indices)


def filled(like: Any, entries: Any) -> Any:
    """A matrix with other entries. A block of a Jacobian has more axes, and stays as it is."""
    if getattr(entries, "ndim", None) != 1 and type(entries) is not float:
        return entries
    matrix = copy.deepcopy(like, {id(like.data): like.data})  # The old entries need no copy.
    matrix.data = entries
    return matrix


def entries_like(like: object, matrix: Any, what: str) -> Any:
    """The entries of a tangent or a cotangent, in the order of those of `like`."""
    if not is_sparse(type(matrix)):
        return matrix
    if key_of(matrix) != key_of(like):
        raise BadValue(
            f"{what} must have the format and the pattern of the matrix that it belongs to. Copy "
            "that matrix and set its `data`, or pass only the vector of entries."
        )
    return matrix.data
