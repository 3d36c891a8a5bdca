"""Functions whose answers have no derivative: tests of values, indices and metadata."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gradsmith.numpy._array import Array, coerce, deliver, lift, ndarray, wrap
from gradsmith.numpy._options import ShapeLike
from gradsmith.numpy._promotion import common_dtype, joint_dtype
from gradsmith.numpy._registry import REFUSED, full_name, implements
from gradsmith.numpy._values import (
    HELD,
    constant_values,
    dtype_of,
    is_tracing,
    plain,
    tensor_of,
    values_of,
)
from runtime.operators.registry import ops


@implements(np.isclose)
def isclose(
    a: ArrayLike,
    b: ArrayLike,
    rtol: ArrayLike = 1e-05,
    atol: ArrayLike = 1e-08,
    equal_nan: bool = False,
) -> Array:
    dtype = common_dtype(a, b, 1.0)
    a, b = lift(a, dtype), lift(b, dtype)
    with np.errstate(invalid="ignore"):
        close = (abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b) | (a == b)
    return close | np.isnan(a) & np.isnan(b) if equal_nan else close


@implements(np.allclose)
def allclose(*arguments: Any, **keywords: Any) -> Any:
    found = isclose(*arguments, **keywords).all()
    return found if is_tracing() else bool(found)


@implements(np.isposinf)
def isposinf(x: ArrayLike, out: Array | None = None) -> Array:
    return deliver(lift(x) == np.inf, out)


@implements(np.isneginf)
def isneginf(x: ArrayLike, out: Array | None = None) -> Array:
    return deliver(lift(x) == -np.inf, out)


@implements(np.iscomplex)
def iscomplex(x: ArrayLike) -> Array:
    return lift(x).imag != 0


@implements(np.isin)
def isin(
    element: ArrayLike,
    test_elements: ArrayLike,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    kind: str | None = None,
) -> ndarray:
    dtype = joint_dtype(element, test_elements)
    elements, table = tensor_of(element, dtype), tensor_of(test_elements, dtype)
    return wrap(ops.isin(elements, table, invert=bool(invert)))


@implements(np.ix_)
def ix_(*args: ArrayLike) -> Any:
    vectors = [coerce(value) for value in args]
    if any(vector.ndim != 1 for vector in vectors):
        raise ValueError("Cross index must be 1 dimensional")
    vectors = [np.flatnonzero(v) if v.dtype.kind == "b" else v for v in vectors]
    return np.meshgrid(*vectors, copy=False, sparse=True, indexing="ij")


@implements(np.unravel_index)
def unravel_index(indices: ArrayLike, shape: ShapeLike, order: str = "C") -> Any:
    sizes = tuple(np.atleast_1d(shape).tolist())
    return tuple(lift(ops._unravel(tensor_of(indices), sizes, order)))


def _through(convert: Callable[[Any, str], Any], functions: Iterable[Callable[..., Any]]) -> None:
    """Run NumPy's own functions on stand-ins for the wrapped arrays."""

    def call(function: Callable[..., Any], /, *arguments: object, **keywords: object) -> Any:
        name = full_name(function)
        named = {key: convert(value, name) for key, value in keywords.items()}
        return function(*(convert(value, name) for value in arguments), **named)

    for function in functions:
        implements(function)(functools.partial(call, function))


def _metadata(value: ArrayLike, name: str) -> Any:
    if not isinstance(value, HELD):
        return plain(value, name, values_of)
    return np.broadcast_to(np.zeros((), dtype_of(value)), lift(value).shape)


def _current(value: ArrayLike, name: str) -> Any:
    values = plain(value, name, values_of)
    return np.asarray(values) if isinstance(value, HELD) else values


def _spelled(value: ArrayLike, name: str) -> Any:
    return np.asarray(value._spelled()) if isinstance(value, ndarray) else _current(value, name)


def _memory(value: ArrayLike, name: str) -> Any:
    return values_of(tensor_of(value), name) if isinstance(value, HELD) else value


_through(
    _metadata,
    [
        *(np.can_cast, np.common_type, np.result_type, np.iscomplexobj, np.isrealobj),
        *(np.diag_indices_from, np.tril_indices_from, np.triu_indices_from, np.einsum_path),
    ],
)
_through(_memory, [np.may_share_memory, np.shares_memory])
_through(
    _current,
    [
        *(np.array_equal, np.array_equiv, np.min_scalar_type, np.ravel_multi_index),
        *(np.packbits, np.unpackbits),
    ],
)
_through(_spelled, [np.array2string, np.array_repr, np.array_str])
# What these write could be read back as a constant, so they take only constants.
_through(
    lambda value, name: plain(value, name, constant_values),
    [np.save, np.savetxt, np.savez, np.savez_compressed],
)

_REASONS = {
    "use np.isin": "in1d",
    "it works on dates": "busday_count busday_offset datetime_as_string is_busday",
    "it reads constants; call it without like=": "frombuffer fromfile fromstring genfromtxt loadtxt",
}
REFUSED.update({f"numpy.{name}": why for why, names in _REASONS.items() for name in names.split()})
