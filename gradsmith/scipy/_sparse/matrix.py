"""What a SciPy sparse array or matrix is while its entries are differentiated."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from scipy import sparse

from gradsmith._transforms._implicit import linear
from gradsmith.frontend import lifetime, nests
from gradsmith.numpy._array import Array, Real, lift, ndarray, unwrap, wrap
from gradsmith.numpy._options import Casting, ShapeLike
from gradsmith.numpy._promotion import at_least
from gradsmith.numpy._values import NotDifferentiable, wants_operators
from gradsmith.scipy._sparse.dense import Matrix, as_array
from gradsmith.scipy._sparse.drafts import Draft, Lists, has_elements, of_elements
from gradsmith.scipy._sparse.storage import (
    STORED,
    Operand,
    SciPys,
    Storage,
    class_of,
    padded,
    summed,
    with_data,
)
from runtime.memory.snapshots import snapshot

_set_class = vars(object)["__class__"].__set__
_OF_PATTERN = "indices indptr row col coords has_canonical_format has_sorted_indices".split()
_KEEPING_ZERO = "arcsin arcsinh arctan arctanh expm1 log1p sin sinh sqrt tan tanh".split()


def ours(matrix: Any) -> Sparse:
    """Any matrix. A dense one keeps every differentiated element, since a zero may move."""
    if isinstance(matrix, Sparse):
        return matrix
    if sparse.issparse(matrix):
        return Sparse((of_elements if has_elements(matrix) else Storage.of)(matrix), matrix.format)
    matrix = as_array(matrix)
    if not nests.needs_shadow([matrix]):
        return ours(sparse.csr_matrix(nests.current_values(matrix, "a sparse matrix")))
    dense = np.atleast_2d(lift(matrix))
    rows, columns = np.indices(dense.shape).reshape(2, -1)
    return Sparse(Storage.assembled(rows, columns, dense.reshape(-1), dense.shape, False))


def constant_product(matrix: SciPys, x: ArrayLike) -> Any:
    """`matrix @ x` for one of SciPy's. A loop of these keeps one copy of the matrix."""
    x = lift(x)
    if wants_operators() or matrix.format not in ("csr", "csc") or matrix.ndim != 2:
        return ours(matrix) @ x
    parts = tuple(map(snapshot, (matrix.data, matrix.indices, matrix.indptr)))
    kind, shape = class_of(matrix.format, True), matrix.shape

    def product(vector: np.ndarray, adjoint: bool) -> Any:
        kept = kind(parts, shape)
        return (kept.T @ vector.conj()).conj() if adjoint else kept @ vector

    return wrap(linear(product)(unwrap(lift(x, at_least(matrix.dtype, x)))))


def _writable(data: ArrayLike) -> ndarray:
    """Entries that may be written to. Whatever else holds their array sees each write."""
    if type(data) is np.ndarray and data.flags.writeable:
        data = lifetime.writable(data)
    return data if isinstance(data, ndarray) else lift(data).copy()


def _negated(value: Operand) -> Any:
    return -ours(value) if sparse.issparse(value) else np.negative(as_array(value))


def _in_place(operation: np.ufunc) -> Callable[[Sparse, Any], Any]:
    """As in SciPy, whatever shares the matrix's `data` sees the change."""

    def method(self: Sparse, other: Any) -> Any:
        if sparse.issparse(other) or np.ndim(other):
            return NotImplemented
        operation(self.storage.data, other, out=self.storage.data)
        return self

    return method


class Sparse:
    """It has the methods of SciPy's class in this format, or refuses them by name."""

    __array_ufunc__ = None
    __array_priority__ = 10_000.0

    def __new__(cls, storage: Storage, format: str | None = None) -> Any:
        return object.__new__(twin_of(storage.pattern.__class__))

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """So `isinstance` and `issparse` take it for SciPy's."""
        return class_of(self.format, self._storage.is_array)

    def __reduce__(self) -> tuple[Any, ...]:
        return Sparse, (self.storage, self.format)

    def __deepcopy__(self, memo: object = None) -> Sparse:
        return self.copy()

    def __copy__(self) -> Sparse:
        return self._like(self.storage.data)

    def __init__(self, storage: Storage, format: str | None = None) -> None:
        self.format = format or storage.pattern.format
        kept = self.format if self.format in STORED else "csr"
        if storage.pattern.format != kept:
            storage = storage.moved(lambda pattern: pattern.asformat(kept))
        self._storage = storage
        self._draft: Draft | None = None  # It takes the place of the storage while there is one.
        lifetime.note_stand_in(self)

    @staticmethod
    def take_over(matrix: SciPys) -> None:
        """One of SciPy's is about to be written to. It must change itself, since others may hold it.

        SciPy's class cannot hold the value, so the object has ours until `settle` gives that back.
        """
        stand_in = ours(matrix)
        if type(matrix) is not stand_in.__class__:
            raise NotDifferentiable(
                f"a {type(matrix).__name__} would lose its own methods if it took a differentiated "
                f"value. Use a plain {stand_in.__class__.__name__}."
            )
        if matrix.format in STORED:  # Its `data` may be shared, as with its transpose.
            stand_in = stand_in._like(_writable(matrix.data))
        else:
            stand_in = stand_in.copy()
        scipys = vars(type(matrix)((1, 1)))
        added = {k: v for k, v in vars(matrix).items() if k not in scipys and k[0] != "_"}
        matrix.__class__ = twin_of(matrix.__class__)
        matrix.__dict__ = added
        Sparse.__init__(matrix, stand_in.storage, stand_in.format)

    @property
    def storage(self) -> Storage:
        if (draft := self._draft) is not None:
            self._storage = Sparse(draft.storage(draft.labels), self.format).storage
            self._draft = None
        return self._storage

    def _drafted(self) -> Draft:
        self._draft = self._draft or Draft(self._storage, self.format)
        return self._draft

    def plain(self, purpose: str) -> Any:
        """SciPy's own matrix of the present values."""
        pattern, data = self.storage
        return with_data(pattern, nests.current_values(data, purpose)).asformat(self.format)

    def as_result(self) -> Any:
        """SciPy's own matrix with differentiated `data`, which the transforms take for a nest."""
        pattern, data = self.storage
        matrix = with_data(pattern, pattern.data)
        matrix.data = data.copy()
        return matrix

    def settle(self) -> None:
        """Becomes SciPy's own matrix, since the function that made it has returned."""
        if self.format != "dok":  # That one is a dict, which no other object can become.
            plain = self.plain("a stored value")
            added = {k: v for k, v in vars(self).items() if k != "format" and k[0] != "_"}
            self.__dict__ = vars(plain) | added
            _set_class(self, type(plain))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in ("shape", "ndim"):
            return getattr(self._storage.pattern, name)
        if name in ("nnz", "size", "getnnz") or (self.format in STORED and name in _OF_PATTERN):
            return getattr(self.storage.pattern, name)
        if name == "data" and self.format in STORED:
            return self.storage.data
        if name in ("rows", "data") and self.format == "lil":
            return self._drafted().labels.rows if name == "rows" else Lists(self._drafted())
        if name in ("real", "imag"):
            return self._like(getattr(self.storage.data, name))
        if name in _KEEPING_ZERO:
            return lambda: self._mapped(getattr(np, name))
        if name == "dtype":
            return self._storage.data.dtype
        if name == "T":
            return self.transpose()
        if name[:2] == "to" and name[2:] in (*STORED, "lil", "dok", "dia"):
            return functools.partial(self._converted, name[2:])
        if not hasattr(self.__class__((1, 1)), name):
            raise AttributeError(f"{self.__class__.__name__!r} object has no attribute {name!r}")
        raise NotDifferentiable(f"`{name}` of a differentiated sparse matrix is not supported")

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "data" and self.format in STORED:
            name, value = "_storage", Storage(self.storage.pattern, _writable(value))
        elif name != "format" and not name.startswith("_"):
            raise NotDifferentiable(f"`{name}` of a differentiated sparse matrix cannot be set")
        super().__setattr__(name, value)

    def __array__(self, *given: object, **named: object) -> NoReturn:
        raise NotDifferentiable(
            "a differentiated sparse matrix has reached code that cannot take one. Use `.toarray()`."
        )

    def _compared(self, other: object) -> NoReturn:
        raise NotDifferentiable("differentiated sparse matrices cannot be compared")

    __eq__ = __ne__ = __lt__ = __gt__ = __le__ = __ge__ = _compared

    def __repr__(self) -> str:
        return repr(self.plain("printing"))

    def _like(self, data: Array) -> Sparse:
        return Sparse(Storage(self.storage.pattern, data), self.format)

    def _mapped(self, function: Callable[[Any], Any]) -> Sparse:
        pattern, data = self.storage.canonical()
        return Sparse(Storage(pattern, function(data)), self.format)

    def _assembled(
        self, rows: np.ndarray, columns: np.ndarray, data: Array, shape: tuple[int, ...]
    ) -> Sparse:
        storage = Storage.assembled(rows, columns, data, shape, self._storage.is_array)
        return Sparse(storage, "csc" if self.format == "csc" else "csr")

    def _dense(self, array: Array) -> Any:
        return array if self._storage.is_array else Matrix(array)

    def _read(self, function: Callable[[Any], Any]) -> Any:
        """The result of one of SciPy's methods that only picks elements."""
        pattern, data = self.storage.canonical()
        if sparse.issparse(found := function(pattern)):
            return Sparse(
                Storage.picked(found, data), None if self.format in STORED else self.format
            )
        if not np.ndim(found):
            return data[found - 1] if found else data.dtype.type(0)
        picked = padded(data)[np.asarray(found)]
        return Matrix(picked) if isinstance(found, np.matrix) else picked

    def _converted(self, format: str, *given: bool, **named: bool) -> Sparse:
        """`tocoo` and the like, whose default for `copy` differs from one to the next."""
        if format != self.format and {format, self.format}.issubset(STORED):
            return Sparse(self.storage.moved(operator.methodcaller(f"to{format}", *given, **named)))
        if format == self.format and not any((*given, *named.values())):
            return self
        return Sparse(self.copy().storage, format)

    def asformat(self, format: str | None, copy: bool = False) -> Sparse:
        return self._converted(format or self.format, copy)

    def copy(self) -> Sparse:
        return self._like(self.storage.data.copy())

    def astype(self, dtype: DTypeLike, casting: Casting = "unsafe", copy: bool = True) -> Sparse:
        return self._like(self.storage.data.astype(dtype, casting=casting, copy=copy))

    def conj(self, copy: bool = True) -> Sparse:
        return self._like(np.conj(self.storage.data)) if copy or self.dtype.kind == "c" else self

    conjugate = conj

    def transpose(self, axes: tuple[int, int] | None = None, copy: bool = False) -> Sparse:
        pattern, data = self.storage
        data = data if self.format in STORED and not copy else data.copy()
        storage = Storage(pattern.transpose(axes, copy=True), data)
        return Sparse(storage, None if self.format in STORED else self.format)

    def reshape(self, *shape: ShapeLike, **options: object) -> Any:
        return self._read(lambda pattern: pattern.reshape(*shape, **options))

    def diagonal(self, k: int = 0) -> Any:
        return self._read(lambda pattern: pattern.diagonal(k))

    def trace(self, offset: int = 0) -> Any:
        return self.diagonal(offset).sum()

    def toarray(self) -> Any:
        return self._read(lambda pattern: pattern.toarray())

    def todense(self) -> Any:
        return self._dense(self.toarray())

    def getrow(self, i: int) -> Any:
        return self[[i], :]

    def getcol(self, j: int) -> Any:
        return self[:, [j]]

    def nonzero(self) -> Any:
        return self.plain("the places of a sparse matrix's nonzero entries").nonzero()

    def _extreme(self, pick: Callable[[Any], Any], axis: None) -> Any:
        if axis is not None:
            raise NotDifferentiable(
                "a differentiated sparse matrix has no max or min along an axis"
            )
        data = self.storage.canonical().data
        return pick(data if data.size == math.prod(self.shape) else padded(data))

    def max(self, axis: None = None) -> Any:
        return self._extreme(np.max, axis)

    def min(self, axis: None = None) -> Any:
        return self._extreme(np.min, axis)

    def sum_duplicates(self) -> None:
        self._storage = self.storage.canonical()

    sort_indices = sum_duplicates

    def eliminate_zeros(self) -> None:
        """They stay, since a differentiated zero may move."""

    def __getitem__(self, key: object) -> Any:
        key = nests.current_values(nests.all_seen(key), "an index into a sparse matrix")
        if (draft := self._draft) is None:
            return self._read(lambda pattern: pattern[key])
        if sparse.issparse(found := draft.labels[key]):
            return Sparse(draft.storage(found), found.format)
        picked = draft.gathered(np.asarray(found))
        return Matrix(picked) if isinstance(found, np.matrix) else picked

    def __setitem__(self, key: object, value: Any) -> None:
        key = nests.current_values(nests.all_seen(key), "an index into a sparse matrix")
        value = ours(value).storage.canonical() if sparse.issparse(value) else as_array(value)
        self._drafted().write(key, value)

    def setdiag(self, values: Any, k: int = 0) -> None:
        rows = np.arange(max(-k, 0), min(self.shape[0], self.shape[1] - k))
        if np.ndim(values):
            rows, values = rows[: len(values)], values[: len(rows)]
        self[rows, rows + k] = values

    def sum(self, axis: int | None = None, dtype: None = None, out: None = None) -> Any:
        if dtype is not None or out is not None:
            raise NotDifferentiable("the sum of a differentiated sparse matrix takes only `axis`")
        if axis is None:
            return self.storage.data.sum()
        total = self.storage.sums(axis)
        return total if self._storage.is_array else Matrix(np.expand_dims(total, axis))

    def mean(self, axis: int | None = None) -> Any:
        return (self / (np.prod(self.shape) if axis is None else self.shape[axis])).sum(axis)

    def power(self, n: Real) -> Sparse:
        return self._mapped(lambda data: data**n)

    def matrix_power(self, n: int) -> Any:
        if not isinstance(n, int | np.integer) or n < 0:
            raise ValueError("exponent must be an integer >= 0")
        if n == 0:
            return self.__class__(sparse.eye_array(self.shape[0], dtype=self.dtype))
        return functools.reduce(Sparse.__matmul__, [self] * (n - 1), self.copy())

    def __pow__(self, n: Any) -> Any:
        return self.power(n) if self._storage.is_array else self.matrix_power(n)

    def __abs__(self) -> Sparse:
        return self._mapped(abs)

    def __neg__(self) -> Sparse:
        return self._like(-self.storage.data)

    def __add__(self, other: Any) -> Any:
        if not sparse.issparse(other):
            if np.ndim(other):
                return self._dense(self.toarray() + as_array(other))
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

    def __sub__(self, other: Operand) -> Any:
        return self + _negated(other)

    def __iadd__(self, other: Operand) -> Any:
        """Only a LIL matrix adds in place."""
        if self.format != "lil":
            return NotImplemented
        total = ours(self + other).storage
        pattern = class_of(total.pattern.format, self._storage.is_array)(total.pattern)
        self._storage = Sparse(Storage(pattern, lift(total.data, self.dtype)), "lil").storage
        return self

    def __isub__(self, other: Operand) -> Any:
        return self.__iadd__(_negated(other))

    def __rsub__(self, other: Operand) -> Any:
        return -self + other

    def multiply(self, other: Any) -> Sparse:
        if not sparse.issparse(other) and not np.ndim(other):
            return self._like(self.storage.data * other)
        if (shape := np.broadcast_shapes(self.shape, np.shape(other))) != self.shape:
            rows, columns = (np.arange(n) % m for n, m in zip(shape, self.shape, strict=True))
            return self.asformat("csr")[rows][:, columns].multiply(other)
        rows, columns, data = self.storage.entries()
        if sparse.issparse(other) and other.shape == self.shape:
            pattern, values = ours(other).storage.canonical()
            found = sparse.csr_array(pattern)[rows, columns] if len(rows) else rows
            return self._like(data * padded(values)[found])
        dense = np.atleast_2d(
            ours(other).toarray() if sparse.issparse(other) else lift(as_array(other))
        )
        return self._like(data * dense[rows % dense.shape[0], columns % dense.shape[1]])

    def __mul__(self, other: Operand) -> Any:
        is_product = not self._storage.is_array and np.ndim(other)
        return self @ other if is_product else self.multiply(other)

    def __rmul__(self, other: Operand) -> Any:
        is_product = not self._storage.is_array and np.ndim(other)
        return self.__rmatmul__(other) if is_product else self.multiply(other)

    def __truediv__(self, other: Operand) -> Any:
        if sparse.issparse(other):
            raise NotDifferentiable("a differentiated sparse matrix cannot be divided by another")
        return self.multiply(np.divide(1, as_array(other)))

    __imul__, __itruediv__ = _in_place(np.multiply), _in_place(np.divide)

    def dot(self, other: Operand) -> Any:
        return self @ other if np.ndim(other) else self.multiply(other)

    def __matmul__(self, other: Operand) -> Any:
        if isinstance(other, Matrix | np.matrix):
            return Matrix(self @ other.A)
        other = ours(other) if sparse.issparse(other) else lift(other)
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

    def __rmatmul__(self, other: Operand) -> Any:
        if isinstance(other, Matrix | np.matrix):
            return Matrix(self.__rmatmul__(other.A))
        return ours(other) @ self if sparse.issparse(other) else (self.T @ lift(other).T).T


@functools.cache
def twin_of(cls: Any) -> type[Sparse]:
    """`Sparse`, laid out as one of SciPy's classes is, so that an object can change between them."""
    while cls.__dictoffset__:
        cls = cls.__base__
    return type("Sparse", (type("Layout", (cls,), {}), Sparse), {})
