"""What a SciPy sparse array or matrix is while its entries are differentiated."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
from scipy import sparse

from gradsmith.frontend import lifetime, nests
from gradsmith.func._implicit import linear
from gradsmith.numpy._array import lift, unwrap, wrap
from gradsmith.numpy._values import NotDifferentiable, wants_operators
from gradsmith.scipy._sparse.storage import STORED, Storage, class_of, padded, summed, with_data
from runtime.memory.snapshots import snapshot


def is_sparse(value: Any) -> bool:
    return isinstance(value, Sparse) or sparse.issparse(value)


def ours(matrix: Any) -> Sparse:
    """Any matrix. A dense one keeps every differentiated element, since a zero may move."""
    if isinstance(matrix, Sparse):
        return matrix
    if sparse.issparse(matrix):
        return Sparse(Storage.of(matrix), matrix.format)
    if not nests.needs_shadow([matrix]):
        return ours(sparse.csr_matrix(nests.current_values(matrix, "a sparse matrix")))
    dense = np.atleast_2d(lift(matrix))
    rows, columns = np.indices(dense.shape).reshape(2, -1)
    return Sparse(Storage.assembled(rows, columns, dense.reshape(-1), dense.shape, False))


def constant_product(matrix: Any, x: Any) -> Any:
    """`matrix @ x` for one of SciPy's. A loop of these keeps one copy of the matrix."""
    x = lift(x)
    if wants_operators() or matrix.format not in ("csr", "csc") or matrix.ndim != 2:
        return ours(matrix) @ x
    parts = tuple(map(snapshot, (matrix.data, matrix.indices, matrix.indptr)))
    kind, shape = class_of(matrix.format, True), matrix.shape

    def product(vector: Any, adjoint: bool) -> Any:
        kept = kind(parts, shape)
        return (kept.T @ vector.conj()).conj() if adjoint else kept @ vector

    return wrap(linear(product)(unwrap(lift(x, np.result_type(x.dtype, matrix.dtype)))))


class Matrix:
    """Where SciPy gives an `np.matrix`, whose `*` no differentiable array has."""

    __array_ufunc__ = None

    def __init__(self, array: Any) -> None:
        self.A, self.A1, self.shape = array, array.reshape(-1), array.shape

    def _refuse(self, *given: Any, **named: Any) -> NoReturn:
        raise NotDifferentiable(
            "a sparse matrix gives an np.matrix here, which cannot be differentiated. Take its "
            "`.A` or `.A1`, or use a sparse array such as csr_array."
        )

    __array__ = __getattr__ = __getitem__ = __add__ = __radd__ = __sub__ = __rsub__ = _refuse
    __mul__ = __rmul__ = __matmul__ = __rmatmul__ = __truediv__ = __rtruediv__ = __pow__ = _refuse


def _in_place(operation: Callable[[Sparse, Any], Any]) -> Callable[[Sparse, Any], Any]:
    def method(self: Sparse, other: Any) -> Any:
        if is_sparse(other) or np.ndim(other):
            return NotImplemented
        self._storage = operation(self, other).storage
        return self

    return method


class Sparse:
    """It has the methods of SciPy's class in this format, or refuses them by name."""

    __array_ufunc__ = None
    __array_priority__ = 10_000.0

    def __new__(cls, storage: Storage, format: str | None = None) -> Any:
        return object.__new__(twin_of(storage.pattern.__class__))

    def __deepcopy__(self, memo: Any = None) -> Sparse:
        return self.copy()

    __copy__ = __deepcopy__

    def __init__(self, storage: Storage, format: str | None = None) -> None:
        self.format = format or storage.pattern.format
        kept = self.format if self.format in STORED else "csr"
        if storage.pattern.format != kept:
            storage = storage.moved(lambda pattern: pattern.asformat(kept))
        self._storage = storage
        self._written: dict[tuple[int, int], Any] = {}  # Elements that are yet to be stored.
        lifetime.note_stand_in(self)

    @property
    def storage(self) -> Storage:
        if self._written:
            written, self._written = self._written, {}
            rows, columns = np.array(list(written)).T
            self._write(rows, columns, lift(list(written.values())))
        return self._storage

    def plain(self, purpose: str) -> Any:
        """SciPy's own matrix of the present values."""
        pattern, data = self.storage
        return with_data(pattern, nests.current_values(data, purpose)).asformat(self.format)

    def settle(self) -> None:
        """Becomes SciPy's own matrix, since the function that made it has returned."""
        if self.format != "dok":  # That one is a dict, which no other object can become.
            plain = self.plain("a stored value")
            self.__dict__, self.__class__ = vars(plain), type(plain)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in ("shape", "ndim"):
            return getattr(self._storage.pattern, name)
        if name in ("nnz", "size", "getnnz") or (
            self.format in STORED and name in ("indices", "indptr", "row", "col", "coords")
        ):
            return getattr(self.storage.pattern, name)
        if name == "data" and self.format in STORED:
            return self.storage.data
        if name == "dtype":
            return self._storage.data.dtype
        if name == "T":
            return self.transpose()
        if name[:2] == "to" and name[2:] in (*STORED, "lil", "dok", "dia"):
            return lambda copy=False: self.asformat(name[2:], copy)
        raise NotDifferentiable(f"`{name}` of a differentiated sparse matrix is not supported")

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "data" and self.format in STORED:
            name, value = "_storage", Storage(self.storage.pattern, lift(value))
        elif name != "format" and not name.startswith("_"):
            raise NotDifferentiable(f"`{name}` of a differentiated sparse matrix cannot be set")
        super().__setattr__(name, value)

    def __array__(self, *given: Any, **named: Any) -> NoReturn:
        raise NotDifferentiable(
            "a differentiated sparse matrix has reached code that cannot take one. Use `.toarray()`."
        )

    def _compared(self, other: object) -> NoReturn:
        raise NotDifferentiable("differentiated sparse matrices cannot be compared")

    __eq__ = __ne__ = __lt__ = __gt__ = __le__ = __ge__ = _compared

    def __repr__(self) -> str:
        return repr(self.plain("printing"))

    def _like(self, data: Any) -> Sparse:
        return Sparse(Storage(self.storage.pattern, data), self.format)

    def _assembled(self, rows: Any, columns: Any, data: Any, shape: Any) -> Sparse:
        storage = Storage.assembled(rows, columns, data, shape, self._storage.is_array)
        return Sparse(storage, "csc" if self.format == "csc" else "csr")

    def _dense(self, array: Any) -> Any:
        return array if self._storage.is_array else Matrix(np.atleast_2d(array))

    def _read(self, function: Callable[[Any], Any]) -> Any:
        """The result of one of SciPy's methods that only picks elements."""
        pattern, data = self.storage.canonical()
        if sparse.issparse(found := function(pattern)):
            return Sparse(
                Storage.picked(found, data), None if self.format in STORED else self.format
            )
        picked = padded(data)[np.asarray(found)]
        return Matrix(picked) if isinstance(found, np.matrix) else picked

    def asformat(self, format: str | None, copy: bool = False) -> Sparse:
        if format in (None, self.format):
            return self.copy() if copy else self
        return Sparse(self.copy().storage, format)

    def copy(self) -> Sparse:
        return self._like(self.storage.data.copy())

    def astype(self, dtype: Any, casting: Any = "unsafe", copy: bool = True) -> Sparse:
        return self._like(self.storage.data.astype(dtype, casting=casting))

    def conj(self, copy: bool = True) -> Sparse:
        return self._like(np.conj(self.storage.data))

    conjugate = conj

    def transpose(self, axes: Any = None, copy: bool = False) -> Sparse:
        pattern, data = self.storage
        storage = Storage(pattern.transpose(axes, copy=True), data.copy() if copy else data)
        return Sparse(storage, None if self.format in STORED else self.format)

    def reshape(self, *shape: Any, **options: Any) -> Any:
        return self._read(lambda pattern: pattern.reshape(*shape, **options))

    def diagonal(self, k: int = 0) -> Any:
        return self._read(lambda pattern: pattern.diagonal(k))

    def trace(self, offset: int = 0) -> Any:
        return self.diagonal(offset).sum()

    def toarray(self) -> Any:
        return self._read(lambda pattern: pattern.toarray())

    def todense(self) -> Any:
        return self._dense(self.toarray())

    def sum_duplicates(self) -> None:
        self._storage = self.storage.canonical()

    sort_indices = sum_duplicates

    def eliminate_zeros(self) -> None:
        """They stay, since a differentiated zero may move."""

    def __getitem__(self, key: Any) -> Any:
        if (place := self._element(key)) is None:
            return self._read(lambda pattern: pattern[key])
        if place in self._written:
            return self._written[place]
        pattern, data = self._storage = self._storage.canonical()
        return data[number - 1] if (number := pattern[place]) else data.dtype.type(0)

    def _element(self, key: Any) -> tuple[int, int] | None:
        if (
            type(key) is tuple
            and len(key) == 2
            and all(isinstance(i, int | np.integer) for i in key)
        ):
            return range(self.shape[0])[key[0]], range(self.shape[1])[key[1]]
        return None

    def __setitem__(self, key: Any, value: Any) -> None:
        value = ours(value).toarray() if is_sparse(value) else getattr(value, "A", value)
        value = lift(value, self.dtype)
        if (place := self._element(key)) is not None:
            self._written[place] = value.reshape(()).copy()[()]
            return
        axes = np.ogrid[: self.shape[0], : self.shape[1]]
        rows, columns = (np.broadcast_to(axis, self.shape)[key] for axis in axes)
        value = value if value.size == rows.size else np.broadcast_to(value, rows.shape)
        self._write(rows.ravel(), columns.ravel(), value.reshape(-1))

    def setdiag(self, values: Any, k: int = 0) -> None:
        rows = np.arange(max(-k, 0), min(self.shape[0], self.shape[1] - k))
        if np.ndim(values):
            rows, values = rows[: len(values)], values[: len(rows)]
        self[rows, rows + k] = values

    def _write(self, rows: Any, columns: Any, values: Any) -> None:
        old_rows, old_columns, old = self.storage.canonical().entries()
        rows, columns = np.r_[old_rows, rows], np.r_[old_columns, columns]
        keys = rows.astype(np.int64) * self.shape[1] + columns
        last = len(keys) - 1 - np.unique(keys[::-1], return_index=True)[1]
        data = np.concatenate([old, lift(values, old.dtype)])[last]
        whole = self._assembled(rows[last], columns[last], data, self.shape)
        self._storage = Sparse(whole.storage, self.format).storage

    def sum(self, axis: int | None = None) -> Any:
        if axis is None:
            return self.storage.data.sum()
        rows, columns, data = self.storage.entries()
        axis = range(2)[axis]
        total = summed(data, rows if axis else columns, self.shape[1 - axis])
        return total if self._storage.is_array else Matrix(np.expand_dims(total, axis))

    def mean(self, axis: int | None = None) -> Any:
        return (self / (np.prod(self.shape) if axis is None else self.shape[axis])).sum(axis)

    def power(self, n: Any) -> Sparse:
        storage = self.storage.canonical()
        return Sparse(Storage(storage.pattern, storage.data**n), self.format)

    def __pow__(self, n: Any) -> Any:
        if self._storage.is_array:
            return self.power(n)
        if not isinstance(n, int) or n < 1:
            raise NotDifferentiable("a differentiated sparse matrix has only positive whole powers")
        return self.copy() if n == 1 else self @ self ** (n - 1)

    def __neg__(self) -> Sparse:
        return self._like(-self.storage.data)

    def __add__(self, other: Any) -> Any:
        if not is_sparse(other):
            if np.ndim(other):
                return self._dense(self.toarray() + other)
            if nests.holds([other]) or other != 0:
                raise NotImplementedError(
                    "adding a nonzero scalar to a sparse array is not supported"
                )
            return self.copy()
        if other.shape != self.shape:
            raise ValueError("inconsistent shapes")
        parts = zip(self.storage.entries(), ours(other).storage.entries(), strict=True)
        rows, columns, data = map(np.concatenate, parts)
        return self._assembled(rows, columns, data, self.shape)

    __radd__ = __add__

    def __sub__(self, other: Any) -> Any:
        return self + (-ours(other) if is_sparse(other) else np.negative(other))

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def multiply(self, other: Any) -> Sparse:
        if not is_sparse(other) and not np.ndim(other):
            return self._like(self.storage.data * other)
        if np.broadcast_shapes(self.shape, np.shape(other)) != self.shape:
            raise NotImplementedError("a differentiated sparse matrix cannot be broadcast")
        rows, columns, data = self.storage.entries()
        if is_sparse(other) and other.shape == self.shape:
            pattern, values = ours(other).storage.canonical()
            found = sparse.csr_array(pattern)[rows, columns] if len(rows) else rows
            return self._like(data * padded(values)[found])
        dense = np.atleast_2d(ours(other).toarray() if is_sparse(other) else lift(other))
        return self._like(data * dense[rows % dense.shape[0], columns % dense.shape[1]])

    def __mul__(self, other: Any) -> Any:
        is_product = not self._storage.is_array and np.ndim(other)
        return self @ other if is_product else self.multiply(other)

    def __rmul__(self, other: Any) -> Any:
        is_product = not self._storage.is_array and np.ndim(other)
        return self.__rmatmul__(other) if is_product else self.multiply(other)

    def __truediv__(self, other: Any) -> Any:
        if is_sparse(other):
            raise NotDifferentiable("a differentiated sparse matrix cannot be divided by another")
        return self.multiply(np.divide(1, other))

    __imul__, __itruediv__ = _in_place(multiply), _in_place(__truediv__)

    def dot(self, other: Any) -> Any:
        return self @ other if np.ndim(other) else self.multiply(other)

    def __matmul__(self, other: Any) -> Any:
        other = ours(other) if is_sparse(other) else lift(other)
        if other.ndim not in (1, 2) or other.shape[0] != self.shape[-1]:
            raise ValueError(f"matmul: dimension mismatch between {self.shape} and {other.shape}")
        rows, columns, data = self.storage.entries()
        if not isinstance(other, Sparse):
            factors = data if other.ndim == 1 else data[:, None]
            return summed(factors * other[columns], rows, self.shape[0])
        # Each entry meets the row of the other matrix that its column names.
        right = other.asformat("csr").storage
        starts, counts = right.pattern.indptr[columns], np.diff(right.pattern.indptr)[columns]
        left = np.repeat(np.arange(len(rows)), counts)
        partner = np.arange(len(left)) + (starts - np.cumsum(counts) + counts)[left]
        products, shape = data[left] * right.data[partner], (self.shape[0], other.shape[1])
        return self._assembled(rows[left], right.pattern.indices[partner], products, shape)

    def __rmatmul__(self, other: Any) -> Any:
        return ours(other) @ self if is_sparse(other) else (self.T @ lift(other).T).T


@functools.cache
def twin_of(cls: Any) -> type[Sparse]:
    """`Sparse`, laid out as one of SciPy's classes is, so that an object can change between them."""
    while cls.__dictoffset__:
        cls = cls.__base__
    return type("Sparse", (type("Layout", (cls,), {}), Sparse), {})
