"""The standard library's ways to call a function, and Numba's."""

from __future__ import annotations

import bisect
import dataclasses
import functools
import heapq
import itertools
import operator
import statistics
from collections.abc import Iterable
from functools import partial
from types import MethodType
from typing import Any

import numpy as np

from gradsmith.frontend import lifetime, nests
from gradsmith.frontend.calls import BY_TYPE
from gradsmith.frontend.dispatcher import Dispatcher
from gradsmith.frontend.known.numpy import own_method
from gradsmith.frontend.registry import (
    ENTRIES,
    REASONS,
    Arguments,
    Callee,
    Keywords,
    Thunk,
    adapts,
    implements,
    key_of,
    load_libraries,
)
from gradsmith.frontend.uncovering import uncovered
from gradsmith.numpy._array import as_number, lift, ndarray


def _method(d: Dispatcher, method: MethodType, given: Arguments, named: Keywords) -> Thunk | None:
    if isinstance(method.__self__, ndarray):
        return own_method(d, method, given, named)
    load_libraries()
    if (key := key_of(method)) in ENTRIES or key in REASONS:
        return None
    return d.call(method.__func__, method.__self__, *given, **named)


def _partial(d: Dispatcher, function: partial[Any], given: Arguments, named: Keywords) -> Thunk:
    return d.call(function.func, *function.args, *given, **{**function.keywords, **named})


def _static(
    d: Dispatcher, function: staticmethod[..., Any], given: Arguments, named: Keywords
) -> Thunk:
    return d.call(function.__func__, *given, **named)


def _cached(d: Dispatcher, function: Any, given: Arguments, named: Keywords) -> Thunk:
    """A derivative belongs to one call, so it must not be left in a cache that outlives that."""
    inner = function.__wrapped__
    if nests.holds((*given, named)):
        return d.call(inner, *given, **named)
    call = lifetime.current.get()
    if call is None or not nests.holds((*given, named, inner), objects=3):
        return d.opaque(function, given, named)
    memo = call.memos.setdefault(function, {})
    key = given, tuple(named.items())

    def remembered() -> Any:
        if key not in memo:
            memo[key] = d.call(inner, *given, **named)()
        return memo[key]

    return remembered


_Cache: Any = type(functools.cache(print))


@adapts(_Cache.cache_clear)
def cache_clear(d: Dispatcher, function: Callee, given: Arguments, named: Keywords) -> Thunk:
    if (call := lifetime.current.get()) is not None:
        call.memos.pop(getattr(function, "__self__", None) or given[0], None)
    return d.opaque(function, given, named)


@adapts("functools")
def _functools(d: Dispatcher, function: Callee, given: Arguments, named: Keywords) -> Thunk | None:
    is_clear = getattr(function, "__name__", None) == "cache_clear"
    return cache_clear(d, function, given, named) if is_clear else None


BY_TYPE.update({MethodType: _method, partial: _partial, staticmethod: _static, _Cache: _cached})


@adapts(functools.reduce, itertools.starmap, itertools.takewhile, itertools.dropwhile)
def _calls_first(
    d: Dispatcher, function: Callee, given: Arguments, named: Keywords
) -> Thunk | None:
    if len(given) < 2:
        return None
    return d.generic(function, (d.callback(given[0]), d.iterate(given[1]), *given[2:]), named)


@adapts(itertools.accumulate)
def _accumulate(d: Dispatcher, function: Callee, given: Arguments, named: Keywords) -> Thunk:
    def bound(iterable: object, func: Callee | None = None, *, initial: object = None) -> Thunk:
        step = d.callback(func or operator.add)
        return d.generic(function, (d.iterate(iterable), step), {"initial": initial})

    return bound(*given, **named)


@adapts(heapq.nsmallest, heapq.nlargest, bisect.bisect_left, bisect.bisect_right, itertools.groupby)
def _keyed(d: Dispatcher, function: Callee, given: Arguments, named: Keywords) -> Thunk:
    key = {"key": d.callback(named["key"])} if named.get("key") else {}
    return d.generic(function, given, named | key)


@adapts(heapq.heappush, heapq.heappushpop, heapq.heapreplace, bisect.insort, bisect.insort_left)
def _inserts(d: Dispatcher, function: Callee, given: Arguments, named: Keywords) -> Thunk | None:
    """C code compares the new item with the others, by methods that then run as they are."""
    return _keyed(d, function, (*given[:1], *uncovered(given[1:])), named)


@adapts(heapq.heapify)
def _arranges(d: Dispatcher, function: Callee, given: Arguments, named: Keywords) -> Thunk:
    return d.opaque(function, tuple(uncovered(given)), named)


_BINARY = "add sub mul truediv floordiv mod pow matmul iadd isub imul itruediv ipow imatmul"


@adapts(*(getattr(operator, name) for name in _BINARY.split()))
def _operator(d: Dispatcher, function: Callee, given: Arguments, named: Keywords) -> Thunk:
    return partial(d.binary, function.__name__, *given, **named)


@adapts(operator.getitem)
def _getitem(d: Dispatcher, function: Callee, given: Arguments, named: Keywords) -> Thunk:
    return partial(d.item, *given, **named)


@adapts(operator.setitem)
def _setitem(d: Dispatcher, function: Callee, given: Arguments, named: Keywords) -> Thunk | None:
    return partial(d.set_item, given[2], *given[:2]) if len(given) == 3 else None


@adapts(dataclasses.replace)
def _replace(d: Dispatcher, function: Callee, given: Arguments, named: Keywords) -> Thunk | None:
    """So that the new object's `__post_init__` is rewritten."""
    if len(given) != 1 or not nests.is_record(given[0]):
        return None
    fields = [field.name for field in dataclasses.fields(given[0]) if field.init]
    return d.call(type(given[0]), **{name: d.attribute(given[0], name) for name in fields} | named)


@adapts(dataclasses.astuple, dataclasses.asdict)
def _fields(d: Dispatcher, function: Callee, given: Arguments, named: Keywords) -> Thunk:
    return d.opaque(function, nests.mapped(given, d.read, fresh=True), named)


@adapts("numba.core.registry.CPUDispatcher")
def _jitted(d: Dispatcher, function: Any, given: Arguments, named: Keywords) -> Thunk:
    """What Numba has compiled stays fast for as long as no derivative goes through it."""
    if nests.holds((*given, named)):
        return d.call(function.py_func, *given, **named)
    return d.opaque(function, given, named)


@adapts("numba.np.ufunc.dufunc.DUFunc")
def _jitted_ufunc(d: Dispatcher, function: Any, given: Arguments, named: Keywords) -> Thunk:
    if nests.holds((*given, named)):
        return d.call(np.vectorize(function.__wrapped__), *given, **named)
    return d.opaque(function, given, named)


def _statistic(original: Callee, compute: Callee, **options: object) -> None:
    """The module's own take each number apart into a fraction."""

    @implements(original)
    def statistic(data: Iterable[Any], *others: object, **named: object) -> Any:
        if others or named:
            return NotImplemented
        return as_number(compute(lift(list(data)), **options), float)


_statistic(statistics.mean, np.mean)
_statistic(statistics.fmean, np.mean)
_statistic(statistics.pvariance, np.var)
_statistic(statistics.pstdev, np.std)
_statistic(statistics.variance, np.var, ddof=1)
_statistic(statistics.stdev, np.std, ddof=1)
