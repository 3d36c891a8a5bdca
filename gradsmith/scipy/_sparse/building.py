"""SciPy's ways to make a sparse matrix, and its methods, where a value is differentiated."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from gradsmith.frontend import nests
from gradsmith.frontend.dispatcher import Dispatcher
from gradsmith.frontend.registry import Arguments, Callee, Keywords, Thunk, adapts, implements
from gradsmith.numpy._array import lift
from gradsmith.scipy._sparse.dense import Matrix, as_array
from gradsmith.scipy._sparse.drafts import Element, has_elements, value_in
from gradsmith.scipy._sparse.matrix import Sparse, constant_product, ours
from gradsmith.scipy._sparse.storage import (
    STORED,
    Operand,
    SciPys,
    Storage,
    class_of,
    numbers,
    with_data,
)

_FORMATS = (*STORED, "bsr", "dia", "lil", "dok")
_WRITES = ("__setitem__", "setdiag", "__imul__", "__itruediv__", "__iadd__", "__isub__")


def is_live(value: object) -> bool:
    """Whether a nest has a matrix or an array that SciPy cannot be given as it is."""
    if isinstance(value, list | tuple):
        return any(map(is_live, value))
    if isinstance(value, Sparse | Matrix):
        return True
    if sparse.issparse(value):
        return has_elements(value) or nests.needs_shadow([getattr(value, "data", None)])
    return nests.needs_shadow([value])


def _flavoured(
    matrix: Sparse,
    format: str | None,
    is_array: bool,
    dtype: DTypeLike | None = None,
    copy: bool = True,
) -> Sparse:
    pattern, data = matrix.storage
    pattern = class_of(pattern.format, is_array)(pattern)
    data = data.astype(dtype or data.dtype, copy=copy)
    return Sparse(Storage(pattern, data), format or matrix.format)


def _rearranged(
    function: Callable[[Any], Any], given: object, dtype: DTypeLike | None = None
) -> Sparse:
    """`function` is given the numbers of the elements in a nest, and says where each goes."""
    parts: list[Any] = []
    count = 1

    def numbered(value: object) -> Any:
        nonlocal count
        if value is None or isinstance(value, list | tuple):
            return value and [numbered(item) for item in value]
        value = as_array(value)
        pattern, data = (
            ours(value).storage.canonical() if sparse.issparse(value) else (None, lift(value))
        )
        parts.append(data.reshape(-1))
        labels, count = numbers(data, count), count + data.size
        return labels if pattern is None else with_data(pattern, labels)

    result = function(numbered(given))
    return Sparse(Storage.picked(result, lift(np.concatenate(parts), dtype)), result.format)


def _constructed(
    cls: type[SciPys],
    format: str,
    /,
    arg1: Any,
    shape: tuple[int, int] | None = None,
    dtype: DTypeLike | None = None,
    copy: bool = False,
    **named: object,
) -> Any:
    if not is_live(arg1):
        return NotImplemented
    is_array, may_share = issubclass(cls, sparse.sparray), format in STORED and not copy
    if not isinstance(arg1, tuple):
        if not sparse.issparse(arg1) and is_array and lift(as_array(arg1)).ndim != 2:
            return NotImplemented
        is_shared = may_share and getattr(arg1, "format", None) == format
        return _flavoured(ours(arg1), format, is_array, dtype, not is_shared)
    data, places = lift(arg1[0], dtype), nests.current_values(arg1[1:], "a sparse pattern")
    if format == "dia" or (format == "bsr" and len(places) == 2):
        return _rearranged(lambda labels: cls((labels, *places), shape, **named), data)
    kind = cls if len(places) == 2 else class_of("coo", is_array)
    pattern = kind((numbers(data), *places), shape, copy=True)
    return Sparse(Storage(pattern, data if may_share and data is arg1[0] else data.copy()), format)


def _method(name: str, /, matrix: SciPys, *given: Any, **named: object) -> Any:
    if not is_live([matrix, *given, *named.values()]):
        return NotImplemented
    if name in _WRITES:
        if name in ("__iadd__", "__isub__") and matrix.format != "lil":
            return getattr(ours(matrix), name.replace("i", "", 1))(*given)
        if matrix.format == "dok" or (name in ("__imul__", "__itruediv__") and np.ndim(given[0])):
            return NotImplemented
        Sparse.take_over(matrix)
    elif name in ("__matmul__", "dot") or (name == "__mul__" and sparse.isspmatrix(matrix)):
        is_array = not (sparse.issparse(given[0]) or isinstance(given[0], Matrix))
        if is_array and not is_live(matrix) and lift(given[0]).ndim in (1, 2):
            return constant_product(matrix, given[0])
    return getattr(ours(matrix), name)(*given, **named)


def _register_classes() -> None:
    names = "add radd sub rsub mul rmul truediv matmul rmatmul neg pow getitem".split()
    names = [f"__{name}__" for name in names] + [f"to{format}" for format in _FORMATS]
    names += "asformat copy astype conj conjugate transpose reshape diagonal trace toarray".split()
    names += "todense sum mean power multiply dot max min getrow getcol __abs__".split()
    for format in _FORMATS:
        for cls in (class_of(format, True), class_of(format, False)):
            implements(cls)(partial(_constructed, cls, format))
            implements(cls.T.fget)(partial(_method, "transpose"))
            for name in (*names, *_WRITES):
                if hasattr(cls, name):
                    implements(getattr(cls, name))(partial(_method, name))


_register_classes()


@adapts(sparse.dok_array.__getitem__, sparse.dok_array.__setitem__)
def _by_keys(
    dispatcher: Dispatcher, function: Callee, given: Arguments, named: Keywords
) -> Thunk | None:
    """A DOK matrix is a dict, which nothing else can stand for. So it holds our values itself."""
    matrix, key, *value = given
    if matrix.format != "dok" or matrix.ndim != 2:
        return None
    if not value and _is_element(key):
        place = range(matrix.shape[0])[key[0]], range(matrix.shape[1])[key[1]]
        return lambda: value_in(matrix.get(place, matrix.dtype.type(0)))
    if not (value and is_live(value[0])):
        return None
    new = (
        ours(value[0]).toarray()
        if sparse.issparse(value[0])
        else as_array(nests.all_seen(value[0]))
    )
    new = lift(new, matrix.dtype).copy()
    axes = np.ogrid[: matrix.shape[0], : matrix.shape[1]]
    rows, columns = (np.broadcast_to(axis, matrix.shape)[key] for axis in axes)
    new = (new if new.size == rows.size else np.broadcast_to(new, rows.shape)).reshape(-1)
    places = zip(rows.ravel().tolist(), columns.ravel().tolist(), strict=True)
    return lambda: [Element(matrix, *pair) for pair in zip(places, new, strict=True)]


def _is_element(key: object) -> bool:
    return type(key) is tuple and [isinstance(i, int | np.integer) for i in key] == [True, True]


def _arranging(theirs: Callable[..., Any]) -> None:
    """Registers a function that only places the elements of its first argument."""
    signature = inspect.signature(theirs)

    @implements(theirs)
    def arranged(*given: object, **named: object) -> Any:
        bound = signature.bind(*given, **named)
        first, dtype = next(iter(bound.arguments)), bound.arguments.get("dtype")
        if not is_live(elements := bound.arguments[first]):
            return NotImplemented
        if "dtype" in signature.parameters:
            bound.arguments["dtype"] = np.int64

        def function(labels: object) -> Any:
            bound.arguments[first] = labels
            return theirs(*bound.args, **bound.kwargs)

        return _rearranged(function, elements, dtype)


_ARRANGING = "diags diags_array spdiags bmat block_array block_diag hstack vstack tril triu"
for _name in _ARRANGING.split():
    _arranging(getattr(sparse, _name))


@implements(sparse.kron)
def _kron(A: Operand, B: Operand, format: str | None = None) -> Any:
    if not is_live([A, B]):
        return NotImplemented
    left, right = ours(A).storage, ours(B).storage
    (rows, columns, outer), (inner_rows, inner_columns, inner) = left.entries(), right.entries()
    height, width = right.pattern.shape
    storage = Storage.assembled(
        (rows[:, None].astype(np.int64) * height + inner_rows).ravel(),
        (columns[:, None].astype(np.int64) * width + inner_columns).ravel(),
        np.outer(outer, inner).reshape(-1),
        (left.pattern.shape[0] * height, left.pattern.shape[1] * width),
        left.is_array or right.is_array,
    )
    return Sparse(storage, format)


@implements(sparse.kronsum)
def _kronsum(A: Operand, B: Operand, format: str | None = None) -> Any:
    if not is_live([A, B]):
        return NotImplemented
    a, b = ours(A), ours(B)
    total = _kron(sparse.eye(b.shape[0]), a) + _kron(b, sparse.eye(a.shape[0]))
    return _flavoured(total, format, a.storage.is_array or b.storage.is_array)


@implements(sparse.find)
def _find(A: Operand) -> Any:
    if not is_live(A):
        return NotImplemented
    rows, columns, data = ours(A).asformat("csr").storage.canonical().entries()
    return rows, columns.copy(), data.copy()
