"""A pattern whose stored elements are their own numbers, from 1, beside a vector of values.

Given such a pattern, SciPy itself says where slicing, stacking or a change of format puts each entry.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from gradsmith.frontend.shadows import seen
from gradsmith.numpy._array import Array, lift, ndarray, unwrap, wrap
from runtime.operators.registry import ops

SciPys: TypeAlias = sparse.sparray | sparse.spmatrix  # `Sparse` passes for one too.
Operand: TypeAlias = SciPys | ArrayLike

STORED = ("coo", "csr", "csc")  # Any other format is kept as CSR.


def class_of(format: str, is_array: bool) -> Any:
    return getattr(sparse, f"{format}_{'array' if is_array else 'matrix'}")


def summed(values: Array, places: np.ndarray, size: int) -> ndarray:
    """The sum of the rows of `values` that go to each place."""
    tensor = unwrap(values)
    zeros = ops.zeros((size, *values.shape[1:]), dtype=tensor.dtype)
    return wrap(ops.index_add(zeros, 0, unwrap(places.astype(np.int64, copy=False)), tensor))


def with_data(pattern: SciPys, data: Array) -> Any:
    """A SciPy matrix with a copy of this one's indices, in the same order."""
    if pattern.format == "coo":
        parts: Any = data, tuple(axis.copy() for axis in pattern.coords)
    else:
        parts = data, pattern.indices.copy(), pattern.indptr.copy()
    return type(pattern)(parts, pattern.shape)


class Storage(NamedTuple):
    pattern: SciPys
    data: Any

    @staticmethod
    def of(matrix: SciPys) -> Storage:
        """Of one of SciPy's matrices, whose `data` may be differentiated."""
        if matrix.format not in STORED:
            if not isinstance(data := seen(getattr(matrix, "data", None)), np.ndarray | None):
                numbered = matrix.__class__.__new__(type(matrix))
                vars(numbered).update(vars(matrix), data=numbers(data))
                return Storage.picked(numbered, data.reshape(-1))
            matrix = matrix.tocsr()
        data = lift(seen(matrix.data))
        return Storage(with_data(matrix, numbers(data)), data)

    @staticmethod
    def picked(numbered: SciPys, data: Array) -> Storage:
        """Of a matrix that holds the numbers of elements of `data`. Number 0 is a zero."""
        if numbered.format not in STORED:
            numbered = numbered.tocsr()
        chosen = padded(data)[numbered.data.astype(np.int64, copy=False)]
        return Storage(with_data(numbered, numbers(chosen)), chosen)

    @staticmethod
    def assembled(
        rows: np.ndarray, columns: np.ndarray, data: Array, shape: tuple[int, ...], is_array: bool
    ) -> Storage:
        """As CSR. Repeated entries are added, and none is dropped for being zero."""
        keys, places = np.unique(rows.astype(np.int64) * shape[1] + columns, return_inverse=True)
        data = summed(data, places, len(keys))
        entries = numbers(data), np.divmod(keys, max(shape[1], 1))
        return Storage(class_of("csr", is_array)(entries, shape), data)

    @property
    def is_array(self) -> bool:
        return isinstance(self.pattern, sparse.sparray)

    def entries(self) -> tuple[np.ndarray, np.ndarray, Any]:
        """The row, the column and the value of each stored element."""
        pattern = self.pattern
        if pattern.ndim != 2:
            raise NotImplementedError("a differentiated sparse array needs two axes for this")
        if pattern.format == "coo":
            return pattern.row, pattern.col, self.data
        major = np.repeat(np.arange(len(pattern.indptr) - 1), np.diff(pattern.indptr))
        rows, columns = (major, pattern.indices)[:: 1 if pattern.format == "csr" else -1]
        return rows, columns, self.data

    def sums(self, axis: int) -> Array:
        rows, columns, data = self.entries()
        axis = range(2)[axis]
        return summed(data, rows if axis else columns, self.pattern.shape[1 - axis])

    def canonical(self) -> Storage:
        """With sorted indices and no entry twice, so that SciPy will not add numbers up."""
        if self.pattern.has_canonical_format or self.pattern.ndim != 2:
            return self
        whole = Storage.assembled(*self.entries(), self.pattern.shape, self.is_array)
        return whole.moved(lambda pattern: pattern.asformat(self.pattern.format))

    def moved(self, function: Callable[[Any], Any]) -> Storage:
        """By a change of format. The values are shared where SciPy shares the numbers."""
        pattern, data = self.canonical()
        result = function(pattern)
        is_shared = result.format in STORED and np.may_share_memory(result.data, pattern.data)
        return Storage(result, data) if is_shared else Storage.picked(result, data)


def numbers(array: Array, start: int = 1) -> np.ndarray:
    return np.arange(start, start + array.size).reshape(array.shape)


def padded(data: Array) -> Array:
    return np.concatenate([np.zeros(1, data.dtype), data])
