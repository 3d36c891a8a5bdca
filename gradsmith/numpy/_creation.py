"""New arrays: those made `like=` a differentiable one, and those made of differentiable values."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from gradsmith.numpy._array import Array, Real, is_scalar, lift, ndarray, unwrap, wrap
from gradsmith.numpy._options import ShapeLike
from gradsmith.numpy._promotion import at_least, common_dtype
from gradsmith.numpy._registry import implements, only
from gradsmith.numpy._shapes import as_shape
from gradsmith.numpy._values import HELD, dtype_of, holdable, holds, plain, tensor_of, values_of
from runtime.operators.registry import ops


@implements(np.full)
def full(
    shape: ShapeLike,
    fill_value: ArrayLike,
    dtype: DTypeLike | None = None,
    order: Any = "C",
    *,
    device: str | None = None,
) -> Array:
    only("full", "device", device, None, "cpu")
    only("full", "order", order, None, "C", "F")
    dtype = holdable(dtype_of(fill_value) if dtype is None else dtype)
    if holds(fill_value) or np.ndim(fill_value):
        return np.broadcast_to(lift(fill_value, dtype), shape).copy(order)
    if order == "F":
        return full(as_shape(shape)[::-1], fill_value, dtype).T
    return wrap(ops.full(as_shape(shape), np.array(fill_value).astype(dtype).item(), dtype=dtype))


@implements(np.full_like)
def full_like(
    a: ArrayLike,
    fill_value: ArrayLike,
    dtype: DTypeLike | None = None,
    order: str = "K",
    subok: bool = True,
    shape: ShapeLike | None = None,
    *,
    device: str | None = None,
) -> Array:
    shape = np.shape(a) if shape is None else shape
    dtype = dtype_of(a) if dtype is None else dtype
    return full(shape, fill_value, dtype, "C" if order in ("K", "A") else order, device=device)


def _filled(
    value: int, shape: ShapeLike, dtype: DTypeLike | None = None, order: str = "C", **device: Any
) -> Array:
    return full(shape, value, np.dtype(dtype), order, **device)


def _filled_like(value: int, a: ArrayLike, *arguments: Any, **keywords: Any) -> Array:
    return full_like(a, value, *arguments, **keywords)


implements(np.zeros, np.empty)(functools.partial(_filled, 0))
implements(np.ones)(functools.partial(_filled, 1))
implements(np.zeros_like, np.empty_like)(functools.partial(_filled_like, 0))
implements(np.ones_like)(functools.partial(_filled_like, 1))


@implements(np.array)
def array(
    object: ArrayLike,
    dtype: DTypeLike | None = None,
    *,
    copy: bool | None = True,
    order: Any = "K",
    subok: bool = False,
    ndmin: int = 0,
) -> Array:
    """A plain ndarray is always copied, since later writes to it could not be seen."""
    dtype = None if dtype is not None and np.dtype(dtype).hasobject else dtype  # They are numbers.
    copy = getattr(copy, "value", copy)  # NumPy has an enum for it too, whose 2 is None.
    copy = None if copy == 2 else copy
    given = lift(object) if isinstance(object, HELD) else None
    if given is not None and not copy and not is_scalar(given):
        result = given.astype(given.dtype if dtype is None else dtype, order or "K", copy=False)
    else:
        result = np.copy(lift(object, dtype), order or "K")
    if copy is False and result is not given:
        raise ValueError("Unable to avoid copy while creating an array as requested.")
    return result[(None,) * (ndmin - result.ndim)] if ndmin > result.ndim else result


@implements(np.asarray, np.asanyarray)
def asarray(
    a: ArrayLike,
    dtype: DTypeLike | None = None,
    order: str | None = None,
    *,
    device: str | None = None,
    copy: bool | None = None,
) -> Array:
    only("asarray", "device", device, None, "cpu")
    return array(a, dtype, copy=copy, order=order)


@implements(np.ascontiguousarray)
def ascontiguousarray(a: ArrayLike, dtype: DTypeLike | None = None) -> Array:
    return np.atleast_1d(asarray(a, dtype, "C"))


@implements(np.asfortranarray)
def asfortranarray(a: ArrayLike, dtype: DTypeLike | None = None) -> Array:
    return np.atleast_1d(asarray(a, dtype, "F"))


@implements(np.require)
def require(
    a: ArrayLike, dtype: DTypeLike | None = None, requirements: Iterable[str] | None = None
) -> Any:
    wanted = {requirement[0].upper() for requirement in requirements or ()}
    result = asarray(a, dtype, "F" if "F" in wanted else "C" if "C" in wanted else None)
    return result.copy("K") if "O" in wanted and result.base is not None else result


@implements(np.fromiter)
def fromiter(iter: Iterable[Any], dtype: DTypeLike, count: int = -1) -> Array:
    items = list(itertools.islice(iter, None if count < 0 else count))
    if len(items) < count:
        raise ValueError(f"iterator too short: expected {count} items but got {len(items)}")
    return array(items, dtype)


@implements(np.fromfunction)
def fromfunction(
    function: Callable[..., Any],
    shape: Sequence[int],
    *,
    dtype: DTypeLike = float,
    **kwargs: object,
) -> Array:
    return asarray(function(*np.indices(shape, dtype), **kwargs))


def _constant(function: Callable[..., Any], /, *arguments: object, **keywords: object) -> ndarray:
    purpose = f"numpy.{function.__name__}"
    named = {key: plain(value, purpose) for key, value in keywords.items()}
    return wrap(unwrap(function(*plain(arguments, purpose), **named)))


for _function in (np.eye, np.identity, np.tri):
    implements(_function)(functools.partial(_constant, _function))


@implements(np.arange)
def arange(
    start: Real = 0,
    stop: ArrayLike | None = None,
    step: Real | None = None,
    dtype: Any = None,
    *,
    device: Literal["cpu"] | None = None,
) -> Array:
    """The count goes by the values. Each element moves with the start and the step."""
    start, stop = (0, start) if stop is None else (start, stop)
    step = 1 if step is None else step
    bounds = plain((start, stop, step), "numpy.arange", values_of)
    values = np.arange(*bounds, dtype=dtype, device=device)
    if values.dtype.kind != "f" or not holds((start, step)):
        return wrap(unwrap(values))
    return (start + step * np.arange(len(values))).astype(values.dtype)


@implements(np.linspace)
def linspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DTypeLike | None = None,
    axis: int = 0,
    *,
    device: str | None = None,
) -> Any:
    only("linspace", "device", device, None, "cpu")
    if num < 0:
        raise ValueError(f"Number of samples, {num}, must be non-negative.")
    working = common_dtype(start, stop, 0.0)
    start, stop = lift(start, working), lift(stop, working)
    span, intervals = stop - start, num - bool(endpoint)
    step = span / intervals if intervals > 0 else np.nan
    counts = np.arange(num, dtype=working).reshape(-1, *[1] * span.ndim)
    samples = counts * (step if intervals > 0 else span) + start
    if endpoint and num > 1:
        samples[-1] = stop
    if dtype is not None:
        samples = (np.floor(samples) if np.dtype(dtype).kind in "iu" else samples).astype(dtype)
    samples = np.moveaxis(samples, 0, axis) if axis else samples
    return (samples, step) if retstep else samples


@implements(np.logspace)
def logspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    base: ArrayLike = 10.0,
    dtype: DTypeLike | None = None,
    axis: int = 0,
) -> Array:
    if np.ndim(base):
        start, stop, base = np.broadcast_arrays(lift(start), stop, base)
    samples = np.moveaxis(base ** linspace(start, stop, num, endpoint), 0, axis)
    return samples if dtype is None else samples.astype(dtype)


@implements(np.geomspace)
def geomspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    dtype: DTypeLike | None = None,
    axis: int = 0,
) -> Array:
    working = at_least(float, start, stop)
    start, stop = lift(start, working), lift(stop, working)
    sign = np.sign(start)
    samples = sign * logspace(np.log10(start / sign), np.log10(stop / sign), num, endpoint)
    if num > 0:
        samples[0] = start
    if endpoint and num > 1:
        samples[-1] = stop
    return np.moveaxis(samples if dtype is None else samples.astype(dtype), 0, axis)


@implements(np.diag)
def diag(v: ArrayLike, k: int = 0) -> Array:
    v = lift(v)
    if v.ndim not in (1, 2):
        raise ValueError("Input must be 1- or 2-d.")
    return v.diagonal(k) if v.ndim == 2 else wrap(ops.diag_embed(v._tensor, k))


@implements(np.diagflat)
def diagflat(v: ArrayLike, k: int = 0) -> Array:
    return diag(lift(v).reshape(-1), k)


def _matrices(m: ArrayLike) -> Any:
    m = lift(m)
    return tensor_of(np.broadcast_to(m, m.shape * 2) if m.ndim == 1 else m)


@implements(np.tril)
def tril(m: ArrayLike, k: int = 0) -> ndarray:
    return wrap(ops.tril(_matrices(m), k))


@implements(np.triu)
def triu(m: ArrayLike, k: int = 0) -> ndarray:
    return wrap(ops.triu(_matrices(m), k))


@implements(np.vander)
def vander(x: ArrayLike, N: int | None = None, increasing: bool = False) -> Array:
    x = lift(x, at_least(int, x))
    if x.ndim != 1:
        raise ValueError("x must be a one-dimensional array or sequence.")
    count = len(x) if N is None else N
    powers = wrap(ops.linalg_vander(x._tensor, N=max(count, 1)))[:, :count]
    return (powers if increasing else powers[:, ::-1]).copy()


def stop_gradient(value: ArrayLike) -> Any:
    """A copy of `value` that every derivative takes for a constant."""
    if not holds(value):
        return value
    return wrap(ops.clone(tensor_of(value).detach()), lift(value)._scalar)
