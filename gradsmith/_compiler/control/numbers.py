"""Python's numbers, lengths and indices, where they are values of the graph."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gradsmith._compiler import ir
from gradsmith._compiler.control.merging import tensor_in
from gradsmith._compiler.trace import sizes
from gradsmith._compiler.trace.carried import LARGEST, Number, check_int64, number
from gradsmith._compiler.trace.sizes import Symbol
from gradsmith._tensors import is_wrapped
from gradsmith.frontend.dispatcher import Dispatcher
from gradsmith.frontend.origins import module_of
from gradsmith.frontend.shadows import seen
from gradsmith.numpy._array import lift, ndarray, wrap
from gradsmith.numpy._registry import FUNCTIONS
from runtime.dtypes import NUMBERS, PUBLIC
from runtime.graph.recording import mode
from runtime.methods.indexing import as_size
from runtime.operators.registry import ops
from runtime.tensor import Tensor

Thunk = Callable[[], Any]
_INT = np.dtype(np.int64)
_ROUNDINGS = {
    int: None,
    math.trunc: None,
    math.floor: ops.floor,
    math.ceil: ops.ceil,
    round: ops.round,
}
_SHAPED = (np.zeros, np.ones, np.empty, np.full, np.eye, np.identity)


def varying(value: object) -> Tensor | None:
    """The one real element of an array or a tensor, if that can change between calls."""
    tensor = tensor_in(opened(value))
    if tensor is None or not hasattr(mode.interceptor, "statement"):
        return None
    box = tensor._box
    if box is None or not box.varies or box.dtype.kind == "c":
        return None
    if not all(type(length) is int and length == 1 for length in box.shape):
        return None
    return ops.reshape(tensor, ()) if box.shape else tensor


def opened(value: Any) -> Any:
    """A symbol as a Number, unless it is a length that a trace may well be made for."""
    if type(value) is not Symbol:
        return value
    tracer = mode.interceptor
    may_be_fixed = sizes.is_real(value) and not (tracer.in_region or tracer.is_generic)
    return value if may_be_fixed else number(value)


def truncated(tensor: Tensor, rounding: Callable[[Tensor], Tensor] | None = None) -> Number:
    if rounding is not None and tensor.dtype.kind == "f":
        tensor = rounding(tensor)
    if tensor.dtype.kind == "f" or tensor.dtype == np.uint64:
        check_int64(ops.lt(ops.abs(ops._cast(tensor, np.dtype(float))), LARGEST))
    return Number(ops.clone(ops._cast(tensor, _INT)))


def is_numeric(value: object) -> bool:
    return type(value) is np.ndarray and value.dtype in PUBLIC


def is_table(items: Any) -> bool:
    """Whether this is a list of plain numbers of one type, for which an array can stand."""
    if type(items) not in (list, tuple, range) or not items or len(items) > 2**24:
        return False
    kind, *others = {*map(type, items)}
    is_number = kind in NUMBERS or issubclass(kind, np.number)
    is_exact = is_number and not others and (array := np.array(items)).dtype == np.dtype(kind)
    return is_exact and array.dtype in PUBLIC


def is_hidden(key: object) -> bool:
    """Whether a subscript has a traced integer."""
    parts = ir.values_in([key], (Symbol, np.ndarray, Tensor, ndarray))
    return any(isinstance(as_size(seen(part)), Symbol) for part in parts)


def looked_up(items: Sequence[Any], key: object) -> object:
    element = lift(np.array(items))[key]
    return Number(element._tensor) if type(items[0]) in NUMBERS else element


def call(
    dispatcher: Dispatcher, function: Any, arguments: Sequence[Any], keywords: dict[str, Any]
) -> Thunk | None:
    """A call that takes or gives a Python number, if that is a value of the graph."""
    first = arguments[0] if arguments else None
    is_lone = len(arguments) == 1 and not keywords
    if function is len and is_lone:
        shape = getattr(getattr(tensor_in(first), "_box", None), "shape", ())
        return (lambda: sizes.resolved(shape[0])) if shape else None
    if is_lone and any(function is known for known in _ROUNDINGS):
        if (tensor := varying(first)) is None:
            return None
        return functools.partial(truncated, tensor, _ROUNDINGS[function])
    if any(function is known for known in _SHAPED) and is_hidden(first):
        return functools.partial(_shaped, function, *arguments, **keywords)
    if function is np.linspace and is_hidden([*arguments[2:3], keywords.get("num")]):
        return _linspace(*arguments, **keywords)
    if function is np.roll and is_hidden([*arguments[1:2], keywords.get("shift")]):
        return _roll(*arguments, **keywords)
    if function is np.arange and is_hidden(tuple(arguments)):
        return _arange(*arguments, **keywords)
    given = [*map(opened, arguments)]
    kinds = {*map(type, given)}
    if Number not in kinds or keywords:
        return None
    if function is min or function is max:
        if {_plain_type(value) for value in given} == {int} and given[1:]:
            choose = ops.minimum if function is min else ops.maximum
            return lambda: Number(functools.reduce(choose, [lift(v)._tensor for v in given]))
    elif function is abs or function is pow or function is divmod:
        return Dispatcher.call(dispatcher, function, *given)
    elif not (function is float or function is complex or module_of(function) in ("math", "cmath")):
        return None
    thunk = Dispatcher.call(dispatcher, function, *map(_as_array, given))
    return (lambda: _as_number(thunk())) if kinds <= {Number, *NUMBERS} else thunk


def _plain_type(value: object) -> type:
    return value._plain_type() if type(value) is Number else type(value)


def _as_array(value: object) -> object:
    return wrap(value._tensor, True) if type(value) is Number else value


def _as_number(result: Any) -> object:
    return Number(result._tensor) if is_wrapped(result) and not result.ndim else result


def _counting(length: object) -> ndarray:
    return wrap(ops.arange(0, as_size(length), 1, dtype=_INT))


def _shaped(function: Any, shape: Any, *rest: Any, **named: Any) -> object:
    if function is np.eye:
        return _eye(shape, *rest, **named)
    if function is np.identity:
        return _eye(shape, None, 0, *rest, **named)
    lengths = shape if type(shape) in (list, tuple) else [shape]
    return FUNCTIONS[function](tuple(map(as_size, lengths)), *rest, **named)


def _eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> object:
    rows, columns = _counting(N), _counting(N if M is None else M)
    return (rows[:, None] + k == columns).astype(dtype or float)


def _roll(a: Any, shift: Any, axis: Any = None) -> Thunk | None:
    if isinstance(shift, list | tuple) or isinstance(axis, list | tuple):
        return None
    array = lift(seen(a))
    rows, axis = (array.reshape(-1), 0) if axis is None else (array, range(array.ndim)[axis])
    length = rows.shape[axis]
    places = (_counting(length) - number(shift)) % number(length)
    return lambda: rows[(*[slice(None)] * axis, places)].reshape(array.shape)


def _linspace(
    start: Any, stop: Any, num: Any, endpoint: bool = True, *rest: object, **others: object
) -> Thunk | None:
    start, stop = opened(start), opened(stop)
    if rest or others or np.ndim(start) or np.ndim(stop):
        return None
    counts, length = _counting(num), number(as_size(num))
    samples = counts * ((stop - start) / np.maximum(length - bool(endpoint), 1)) + start
    return lambda: np.where((counts == length - 1) & (counts > 0) & bool(endpoint), stop, samples)


def _arange(*ends: Any, dtype: Any = None, **others: object) -> Thunk | None:
    given = [as_size(end) for end in ends]
    are_whole = all(getattr(end, "kind", type(end)) is int for end in given)
    if others or not are_whole or len(given) > 3 or isinstance(given[-1], Symbol) and given[2:]:
        return None
    start, stop, step = [0, *given, 1] if len(given) == 1 else [*given, 1][:3]
    length = mode.interceptor.sizes.computed(-((start - stop) // step), "max", 0)
    steps = wrap(ops.arange(start, start + length * step, operator.index(step), dtype=_INT))
    return lambda: steps if dtype is None else steps.astype(dtype)
