"""Calls that are given a list with a Run. Most want an array of its items, and need no list."""

from __future__ import annotations

import functools
import itertools
import math
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gradsmith._compiler.control import lists, merging
from gradsmith._compiler.control.lists import has_run
from gradsmith._compiler.ir.origins import is_library
from gradsmith._compiler.trace.carried import LARGEST, check_int64
from gradsmith.frontend.dispatcher import Dispatcher
from gradsmith.frontend.origins import module_of
from gradsmith.numpy._array import lift, wrap
from runtime.operators.registry import ops
from runtime.tensor import Tensor

_BY_NESTING = (np.block, np.histogramdd)  # To these, a list means what an array does not.
_INDIFFERENT = (isinstance, type, id, setattr)
_ITERATING = (
    tuple,
    zip,
    enumerate,
    reversed,
    sorted,
    iter,
    map,
    any,
    all,
    min,
    max,
    sum,
    math.prod,
)


def _stacked(rows: Any, axis: int = 0) -> Any:
    return np.moveaxis(rows, 0, axis).copy()


def _concatenated(rows: Any, axis: int = 0) -> Any:
    axis = range(rows.ndim - 1)[axis]
    shape = (moved := _stacked(rows, axis)).shape
    return moved.reshape(*shape[:axis], shape[axis] * shape[axis + 1], *shape[axis + 2 :])


def _side_by_side(rows: Any, axis: int) -> Any:
    """`np.vstack` or `np.column_stack`."""
    if rows.ndim > 2:
        return _concatenated(rows, axis)
    return _stacked(rows if rows.ndim == 2 else rows[:, None], axis)


# Functions of a list of arrays, as functions of one array. To others of NumPy's the two are alike.
_JOINING: dict[int, Callable[..., Any]] = {
    id(np.stack): _stacked,
    id(np.concatenate): _concatenated,
    id(np.vstack): functools.partial(_side_by_side, axis=0),
    id(np.column_stack): functools.partial(_side_by_side, axis=1),
    id(np.hstack): lambda rows: rows if rows.ndim < 2 else _concatenated(rows, int(rows.ndim > 2)),
    id(ops.stack): lambda rows, dim=0: _stacked(wrap(rows), dim)._tensor,
    id(ops.cat): lambda rows, dim=0: _concatenated(wrap(rows), dim)._tensor,
}


def call(
    dispatcher: Dispatcher, function: Any, arguments: Sequence[Any], keywords: dict[str, Any]
) -> Callable[[], Any] | None:
    """None if the call can be made as any other is."""
    owner = function.__self__ if type(function) is types.BuiltinMethodType else None
    if has_run(owner) and function.__name__ not in ("append", "extend"):
        lists.refuse()
    home = "numpy" if type(function) is np.ufunc else module_of(function).partition(".")[0]
    is_numpys = home in ("numpy", "scipy")
    given = [*arguments, *keywords.values()]
    if not any(has_run(value) or (is_numpys and _has_run_inside(value)) for value in given):
        return None
    if isinstance(owner, list) and function.__name__ == "extend":
        return lambda: lists.note(owner).extend(*arguments)
    if isinstance(owner, list | dict) and function.__name__ in ("append", "setdefault"):
        return None
    if _is_among(function, _INDIFFERENT) or _is_followed(dispatcher, function):
        return None
    first, *rest = arguments or [None]
    if has_run(first) and (thunk := _direct(dispatcher, function, first, rest, keywords)):
        return thunk
    if not (is_numpys or _is_among(function, _ITERATING) or home == itertools.__name__):
        lists.refuse()
    if _is_among(function, _BY_NESTING):
        lists.refuse()
    change = _as_arrays if is_numpys else dispatcher.iterate
    named = {
        name: change(value) if _has_run_inside(value) else value for name, value in keywords.items()
    }
    changed = [change(value) if _has_run_inside(value) else value for value in arguments]
    return Dispatcher.call(dispatcher, function, *changed, **named)


def _is_among(function: object, functions: Sequence[object]) -> bool:
    return any(function is other for other in functions)


def _is_followed(dispatcher: Dispatcher, function: Any) -> bool:
    """Whether its code is rewritten, or the call leads to another call that will be seen."""
    if type(function) is types.FunctionType:
        return not is_library(function.__module__) and dispatcher.copy_of(function) is not None
    return type(function) is types.MethodType or not is_library(module_of(function))


def _has_run_inside(value: object) -> bool:
    return has_run(value) or (type(value) in (list, tuple) and any(map(has_run, value)))  # type: ignore[call-overload]


def _as_arrays(value: Any) -> object:
    if has_run(value):
        return lists.as_array(value)
    return type(value)(lists.as_array(item) if has_run(item) else item for item in value)


def _direct(
    dispatcher: Dispatcher,
    function: Any,
    items: list[Any],
    rest: Sequence[Any],
    named: dict[str, Any],
) -> Callable[[], Any] | None:
    if function is len or function is list:
        return lambda: lists.length(items) if function is len else lists.note([*items])
    if id(function) in _JOINING:
        return lambda: _JOINING[id(function)](lists.as_array(items, False), *rest, **named)
    if not _is_among(function, (sum, math.fsum, min, max)):
        return None
    run = lists.joined(items)
    if function is sum and run.form != lists.NEST:
        start = rest[0] if rest else named.get("start", 0)
        return lambda: dispatcher.binary("add", start, merging.shown(run.form, _total(run)))
    if rest or named or run.form == lists.NEST or (rows := run.picked()).ndim > 1:
        return None
    if function is math.fsum:
        return lambda: merging.shown("number", ops.sum(rows, dtype=np.dtype(float)))
    return lambda: merging.shown(run.form, _extreme(lift(rows), function is max))


def _total(run: lists.Run) -> Tensor:
    rows = lists.all_rows(run)
    if run.form == "number" and rows.dtype.kind == "i":
        check_int64(ops.lt(ops.sum(ops.abs(ops._cast(rows, np.dtype(float)))), LARGEST))
    return ops.sum(rows, 0, dtype=None if rows.dtype == bool else rows.dtype)


def _extreme(rows: Any, is_largest: bool) -> Tensor:
    """Python keeps the first until another beats it, which a NaN never does."""
    usable = np.where(rows == rows, rows, rows[0])
    return rows[usable.argmax() if is_largest else usable.argmin()]._tensor
