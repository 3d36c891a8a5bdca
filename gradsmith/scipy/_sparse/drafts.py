"""A matrix that is being filled by assignment, at a cost that does not grow with what it holds."""

from __future__ import annotations

import bisect
import warnings
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from gradsmith.frontend import lifetime, nests
from gradsmith.numpy._array import lift
from gradsmith.numpy._values import NotDifferentiable
from gradsmith.scipy._sparse.storage import STORED, SciPys, Storage, numbers, with_data


class Draft:
    """SciPy's own matrix holds the number of each element among all the values that were assigned.

    So SciPy says what an index means. A constant zero has the number 0, and clears its place.
    """

    def __init__(self, storage: Storage, format: str) -> None:
        pattern, data = storage.canonical()
        self.labels = pattern.astype(np.int64).asformat(
            format if format in ("csr", "csc") else "lil"
        )
        self.values, self.starts = [np.zeros((), data.dtype), data.copy()], [0, 1, 1 + data.size]

    def numbered(self, value: ArrayLike) -> Any:
        """Takes a value in, and gives its elements' numbers."""
        dtype, is_constant = self.values[0].dtype, not nests.holds([value])
        kept = np.array(value, dtype) if is_constant else lift(value, dtype).copy()
        labels = numbers(kept, self.starts[-1])
        self.values.append(kept.reshape(-1) if kept.ndim else kept)
        self.starts.append(self.starts[-1] + kept.size)
        return (labels * (kept != 0) if is_constant else labels)[()]

    def write(self, key: object, value: Storage | ArrayLike) -> None:
        if isinstance(value, Storage):
            labels = with_data(value.pattern, self.numbered(value.data))
        else:
            labels = self.numbered(value)
        if self.labels.format == "lil":
            self.labels[key] = labels
            return
        with warnings.catch_warnings(action="ignore", category=sparse.SparseEfficiencyWarning):
            self.labels[key] = labels

    def gathered(self, labels: int | np.ndarray) -> Any:
        """The values that have these numbers."""
        if not np.ndim(labels):
            at = bisect.bisect(self.starts, labels) - 1
            value = self.values[at]
            return value[int(labels) - self.starts[at]] if value.ndim else value[()]
        wanted, places = np.unique(labels, return_inverse=True)
        parts, first = [np.zeros(0, self.values[0].dtype)], 0
        while first < len(wanted):
            at = bisect.bisect(self.starts, wanted[first]) - 1
            last = np.searchsorted(wanted, self.starts[at + 1])
            value = self.values[at]
            parts.append(value[wanted[first:last] - self.starts[at]] if value.ndim else value[None])
            first = int(last)
        return lift(np.concatenate(parts))[places.reshape(np.shape(labels))]

    def storage(self, labels: SciPys) -> Storage:
        """Of the matrix of numbers, or of a part of it."""
        labels = labels if labels.format in STORED else labels.tocsr()
        return Storage(with_data(labels, numbers(labels.data)), self.gathered(labels.data))


class Lists:
    """The `data` of a LIL matrix, whose rows can be read and replaced."""

    def __init__(self, draft: Draft) -> None:
        self.draft = draft

    def __getitem__(self, row: int) -> tuple[Any, ...]:
        return tuple(map(self.draft.gathered, self.draft.labels.data[row]))

    def __setitem__(self, row: int, values: list[Any]) -> None:
        self.draft.labels.data[row] = list(map(self.draft.numbered, values))


class Element:
    """A differentiated value in one of SciPy's DOK matrices, which are dicts. SciPy cannot use it."""

    def __init__(self, matrix: SciPys, place: tuple[int, int], value: ArrayLike) -> None:
        self.value, self.matrix, self.place = value, matrix, place
        matrix.pop(place, None)
        matrix.setdefault(place, self)
        lifetime.note_stand_in(self)

    def _refuse(self, *given: object, **named: object) -> NoReturn:
        raise NotDifferentiable("convert a differentiated DOK matrix with `.tocsr()` for this")

    __array__ = __float__ = __complex__ = __bool__ = __eq__ = __ne__ = _refuse

    def settle(self) -> None:
        if self.matrix.get(self.place) is self:
            self.matrix[self.place] = nests.current_values(self.value, "a stored value")


def value_in(element: object) -> Any:
    return element.value if isinstance(element, Element) else element


def has_elements(matrix: SciPys) -> bool:
    return matrix.format == "dok" and any(isinstance(v, Element) for v in matrix.values())


def of_elements(matrix: SciPys) -> Storage:
    rows, columns = np.array([*matrix.keys()]).T
    data = lift([*map(value_in, matrix.values())], matrix.dtype)
    return Storage.assembled(rows, columns, data, matrix.shape, isinstance(matrix, sparse.sparray))
