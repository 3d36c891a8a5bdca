"""NumPy: the calls that its own protocols never show us, and writes into plain arrays."""

from __future__ import annotations

import functools
import inspect
import itertools
import math
from collections.abc import Collection, Iterator
from functools import partial
from types import (
    BuiltinFunctionType,
    FunctionType,
    MethodDescriptorType,
    MethodType,
    MethodWrapperType,
    WrapperDescriptorType,
)
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from gradsmith.frontend import lifetime, nests, staleness
from gradsmith.frontend.calls import BY_TYPE, prepared
from gradsmith.frontend.dispatcher import Dispatcher
from gradsmith.frontend.known.printing import check_text
from gradsmith.frontend.nests import NUMBERS, NUMERIC
from gradsmith.frontend.registry import (
    ENTRIES,
    Arguments,
    Callee,
    Keywords,
    Thunk,
    adapts,
    implements,
    load_libraries,
    refuses,
)
from gradsmith.frontend.shadows import STAND_INS, seen
from gradsmith.numpy._array import apply_ufunc, coerce, is_scalar, lift, ndarray
from gradsmith.numpy._elementwise import NUMPY_UFUNCS
from gradsmith.numpy._labelled import Labelled, bare, is_labelled, labelled
from gradsmith.numpy._namespace import isscalar, widened
from gradsmith.numpy._registry import FUNCTIONS
from runtime.tensor import Tensor

_OPERANDS = NUMERIC | {np.ndarray}
_WRITE_TO_FIRST = {np.copyto, np.fill_diagonal, np.put, np.putmask, np.place, np.put_along_axis}
# These call a function, which may bring a derivative of its own. Each with its array's position.
_CALL_BACK: dict[Any, int | None] = {
    np.apply_along_axis: 2,
    np.apply_over_axes: 1,
    np.piecewise: 0,
    np.fromfunction: None,
}


def _writable(target: object) -> Any:
    if isinstance(target, tuple):
        return tuple(map(_writable, target))
    return lifetime.writable(target) if isinstance(target, np.ndarray) else target


def _with_targets(
    given: Arguments, named: Keywords, places: Collection[int]
) -> tuple[Arguments, Keywords]:
    """Gives a shadow to each plain array that the call writes to, if it needs one."""
    has_target = named.get("out") is not None or any(at < len(given) for at in places)
    if not has_target or not nests.needs_shadow((given, named)):
        return given, named
    given = tuple(_writable(value) if at in places else value for at, value in enumerate(given))
    if named.get("out") is not None:
        named = {**named, "out": _writable(named["out"])}
    return nests.all_seen((given, named))


@functools.cache
def _written_by(function: Callee) -> tuple[int, ...]:
    """The positions of the arguments that a function writes to."""
    if function in _WRITE_TO_FIRST:
        return (0,)
    parameters = inspect.signature(FUNCTIONS[function]).parameters.values()
    return tuple(
        at
        for at, p in enumerate(parameters)
        if p.name == "out" and p.kind is p.POSITIONAL_OR_KEYWORD
    )


def _exposed(d: Dispatcher, given: Arguments) -> Arguments:
    """Arguments with its array for each object that keeps differentiable values behind `__array__`."""

    def exposed(value: object) -> Any:
        if type(value) in _OPERANDS or not hasattr(value, "__array__") or isinstance(value, type):
            return value
        method = None if hasattr(value, "__array_ufunc__") else d.method(value, "__array__")
        return method() if method and nests.holds([value], objects=2) else value

    if _OPERANDS.issuperset(map(type, given)):
        return given
    lifetime.refuse_outdated(*given)
    return tuple(map(exposed, given))


def _is_lone(given: Arguments, named: Keywords) -> bool:
    """The commonest call: one differentiable array, and nothing else but numbers by name."""
    return (
        len(given) == 1
        and type(given[0]) is ndarray
        and (not named or NUMBERS.issuperset(map(type, named.values())))
    )


def _ufunc(d: Dispatcher, ufunc: np.ufunc, given: Arguments, named: Keywords) -> Thunk | None:
    if ufunc not in NUMPY_UFUNCS:
        load_libraries()
        if id(ufunc) in ENTRIES and nests.holds((given, named)):
            return None
    if not named and len(given) == ufunc.nin:
        if len(given) == 1 and type(given[0]) is ndarray:
            return d.known(ufunc, given[0].__array_ufunc__, (ufunc, "__call__", *given), named)
        if (NUMERIC if STAND_INS else _OPERANDS).issuperset(map(type, given)):
            if ndarray in map(type, given):
                return d.known(ufunc, ufunc, given, named)
            return d.opaque(ufunc, given, named)
    return _ufunc_call(d, ufunc, given, named, range(ufunc.nin, ufunc.nargs))


@adapts("numpy.ufunc")
def _passed_on(d: Dispatcher, ufunc: np.ufunc, given: Arguments, named: Keywords) -> Thunk:
    """A ufunc whose registered implementation has left this call to the table."""
    return _ufunc_call(d, ufunc, given, named, range(ufunc.nin, ufunc.nargs))


def ufunc_method(
    d: Dispatcher, method: BuiltinFunctionType, given: Arguments, named: Keywords
) -> Thunk:
    if _is_lone(given, named):
        return d.known(method, method, given, named)
    places = {"at": (0,), "reduce": (3,), "accumulate": (3,), "reduceat": (4,)}
    return _ufunc_call(d, method, given, named, places.get(method.__name__, ()))


def _ufunc_call(
    d: Dispatcher, call: Any, given: Arguments, named: Keywords, places: Collection[int]
) -> Thunk:
    if len(given) <= min(places, default=len(given)) and "out" not in named:
        kinds = nests.kinds_in((*given, *named.values()))
        if kinds and _OPERANDS.issuperset(map(type, given)):
            is_ours = ndarray in kinds
            return d.known(call, call, given, named) if is_ours else d.opaque(call, given, named)
    given = _exposed(d, given)
    if not nests.holds((*given, named)):
        return d.opaque(call, given, named)
    ufunc = getattr(call, "__self__", call)
    keeps_labels = call is ufunc and not named
    given = tuple(labelled(v) if keeps_labels and is_labelled(v) else v for v in given)
    given, named = _with_targets(*prepared(given, named), places)
    if call.__name__ == "at" and call is not ufunc:
        return d.known(call, apply_ufunc, (ufunc, "at", given, named), {})
    # NumPy looks for our arrays among the operands, but not inside lists.
    count = ufunc.nin if call is ufunc or call.__name__ == "outer" else 1
    operands = [coerce(v) if isinstance(v, list | tuple) else v for v in given[:count]]
    return d.known(call, call, (*operands, *given[count:]), named)


@adapts("numpy")
def _function(d: Dispatcher, function: Callee, given: Arguments, named: Keywords) -> Thunk | None:
    is_covered = type(function).__hash__ is not None and function in FUNCTIONS
    if not is_covered:
        load_libraries()
        if type(function) is not _Dispatching or id(function) in ENTRIES:
            return None
    elif _is_lone(given, named) and "like" not in named:
        return d.known(function, FUNCTIONS[function], given, named)
    elif kinds := nests.kinds_in((*given, *named.values()) if named else given):
        if str in kinds and function in (np.array, np.asarray):
            check_text(function, given)
        if ndarray not in kinds and function not in _CALL_BACK:
            return d.opaque(function, given, named)
        if np.ndarray not in kinds or not (
            "out" in named or min(_written_by(function), default=len(given)) < len(given)
        ):
            is_direct = given and type(given[0]) is ndarray and "like" not in named
            implementation = FUNCTIONS[function] if is_direct else widened(function)
            return d.known(function, implementation, given, named)
    if is_covered and function in _CALL_BACK and nests.holds((*given, named), objects=3):
        given, named = prepared(given, named)
        given = nests.mapped(given, lambda v: d.callback(v) if callable(v) else v)
        if (at := _CALL_BACK[function]) is not None and at < len(given):
            given = (*given[:at], lift(given[at]), *given[at + 1 :])
        return d.known(function, FUNCTIONS[function], given, named)
    if is_covered and not function.__name__.startswith("poly"):  # Those tell a poly1d apart.
        given = _exposed(d, given)
    if not nests.holds((*given, named)):
        return d.opaque(function, given, named)
    if not is_covered:
        inner = getattr(function, "__wrapped__", None)
        return d.python(inner, given, named) if type(inner) is FunctionType else None
    given, named = _with_targets(*prepared(given, named), _written_by(function))
    kinds = set(map(type, given))
    kinds.update(*(map(type, value) for value in given if type(value) in (list, tuple)))
    if Tensor in kinds or (Labelled in kinds and type(function) is _Dispatching):
        return d.known(function, function, given, named)
    return d.known(function, widened(function), bare(given), named)


_Dispatching = type(np.sum)


def _writes(method: str) -> bool:
    return method in ("fill", "put", "__setitem__") or method.startswith("__i")


def array_method(
    d: Dispatcher,
    method: BuiltinFunctionType | MethodWrapperType,
    given: Arguments,
    named: Keywords,
) -> Thunk:
    """A method of a plain array or scalar."""
    owner: Any = method.__self__
    array, name = seen(owner), method.__name__
    if name == "astype" and array.dtype.hasobject and nests.holds(array.flat):
        array = lift(array.tolist())
    if array is owner:
        if not (given or named) or not nests.holds((*given, named)):
            return d.opaque(method, given, named)
        if not nests.needs_shadow((*given, named)) and "out" not in named:
            return d.opaque(method, *nests.current_values((given, named), f"ndarray.{name}"))
        array = lifetime.writable(array) if _writes(name) else lift(array)
    given, named = _with_targets(*prepared(given, named), (1,) if name == "dot" else ())
    return d.known(method, getattr(array, name), given, named)


def _unbound(
    d: Dispatcher,
    method: MethodDescriptorType | WrapperDescriptorType,
    given: Arguments,
    named: Keywords,
) -> Thunk | None:
    """Such as `np.ndarray.sum(x)` or `list.append(items, x)`."""
    if given and isinstance(given[0], ndarray) and method.__objclass__ is not object:
        return d.call(getattr(given[0], method.__name__), *given[1:], **named)
    if given and isinstance(given[0], method.__objclass__) and type(method) is MethodDescriptorType:
        return d.call(method.__get__(given[0]), *given[1:], **named)
    return None


def _slot(
    d: Dispatcher, method: MethodWrapperType, given: Arguments, named: Keywords
) -> Thunk | None:
    """Such as `array.__setitem__`."""
    return (
        array_method(d, method, given, named) if isinstance(method.__self__, np.ndarray) else None
    )


adapts(*FUNCTIONS)(_function)
BY_TYPE[MethodWrapperType] = _slot
BY_TYPE.update({np.ufunc: _ufunc, _Dispatching: _function})
BY_TYPE.update({MethodDescriptorType: _unbound, WrapperDescriptorType: _unbound})


def own_method(d: Dispatcher, function: MethodType, given: Arguments, named: Keywords) -> Thunk:
    """A method of our array."""
    kinds = nests.kinds_in((*given, *named.values()))
    places = _written_by_method(function.__name__) if kinds and np.ndarray in kinds else ()
    if kinds is None or "out" in named or any(at <= len(given) for at in places):
        given, named = prepared((function.__self__, *given), named)
        given, named = _with_targets(given, named, _written_by_method(function.__name__))
        given = given[1:]
    return d.known(function, function, given, named)


@functools.cache
def _written_by_method(name: str) -> tuple[int, ...]:
    function = getattr(np, name, None) if name[0] != "_" else None
    is_covered = callable(function) and function in FUNCTIONS
    return tuple(at for at in _written_by(function) if at) if is_covered else ()


@adapts(np.empty, np.empty_like, np.ndarray)
def _empty(d: Dispatcher, function: Callee, given: Arguments, named: Keywords) -> Thunk | None:
    """What happened to be in memory must not become a constant of a trace."""
    if function is np.ndarray and (len(given) > 2 or "buffer" in named or "strides" in named):
        return None
    if function is np.empty_like and not given:
        return None
    if any(
        v is object or (isinstance(v, str | np.dtype) and v in ("O", "object"))
        for v in (*given[1:], *named.values())
    ):
        return None  # Those start as None.
    return d.call(np.zeros_like if function is np.empty_like else np.zeros, *given, **named)


@adapts(np.array_equal, np.array_equiv, np.allclose, np.isclose, np.equal, np.not_equal)
def _compared(d: Dispatcher, function: Callee, given: Arguments, named: Keywords) -> Thunk | None:
    if len(given) > 1:
        is_exact = function in (np.array_equal, np.array_equiv)
        staleness.check_comparison(seen(given[0]), seen(given[1]), is_exact)
    return BY_TYPE[type(function)](d, function, given, named)


@adapts(np.fromiter)
def _fromiter(d: Dispatcher, function: Callee, given: Arguments, named: Keywords) -> Thunk:
    def bound(iter: object, dtype: DTypeLike, count: int = -1, *, like: object = None) -> Any:
        items = list(itertools.islice(d.iterate(iter), None if count < 0 else count))
        make = FUNCTIONS[np.fromiter] if like is not None or nests.holds(items) else np.fromiter
        return make(nests.all_seen(items), dtype, count)

    return partial(bound, *given, **named)


def _scalar_type(kind: type[np.generic]) -> None:
    @adapts(kind)
    def parses(d: Dispatcher, function: Callee, given: Arguments, named: Keywords) -> None:
        check_text(function, given)

    @implements(kind)
    def cast(value: ArrayLike) -> Any:
        return lift(value).astype(kind, copy=False)[()]


for _kind in NUMBERS - {int, float, complex, bool, np.longdouble, np.clongdouble}:
    _scalar_type(_kind)
implements(np.isscalar, always=True)(isscalar)


@adapts(np.ndenumerate)
def _ndenumerate(d: Dispatcher, function: Callee, given: Arguments, named: Keywords) -> Thunk:
    def pairs(arr: ArrayLike) -> Iterator[tuple[Any, Any]]:
        array = coerce(nests.all_seen(arr))
        return ((index, seen(array)[index]) for index in np.ndindex(array.shape))

    return partial(pairs, *given, **named)


@implements(np.broadcast)
class _Broadcast:
    def __init__(self, *operands: ArrayLike) -> None:
        self.operands, self.numiter = operands, len(operands)
        self.shape = np.broadcast_shapes(*(coerce(value).shape for value in operands))
        self.ndim = self.nd = len(self.shape)
        self.size = math.prod(self.shape)

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        return zip(*(_elements(value, self.shape) for value in self.operands), strict=True)


def _elements(value: ArrayLike, shape: tuple[int, ...]) -> list[Any]:
    value = coerce(value)
    if isinstance(value, ndarray) and is_scalar(value):
        return [value] * math.prod(shape)
    return list(np.broadcast_to(value, shape).reshape(-1).tolist())


@adapts(np.vectorize.__call__)
def _vectorized(d: Dispatcher, function: Callee, given: Arguments, named: Keywords) -> Thunk | None:
    vectorized, *values = given
    if vectorized.signature is not None or not callable(vectorized.pyfunc):
        return None
    if not nests.holds((*values, named, vectorized.pyfunc), objects=3):
        return d.opaque(function, given, named)

    def looped() -> Any:
        positional, keywords = prepared(tuple(values), named)
        every: dict[Any, Any] = dict([*enumerate(positional), *keywords.items()])
        moving = [key for key in every if key not in vectorized.excluded]
        together = _Broadcast(*(every[key] for key in moving))
        results = []
        for elements in together if moving else [()]:
            now = every | dict(zip(moving, elements, strict=True))
            leading = [now.pop(at) for at in range(len(positional))]
            results.append(d.call(vectorized.pyfunc, *leading, **now)())
        if not results:
            return vectorized(*nests.current_values(positional, "np.vectorize"), **keywords)
        several = isinstance(results[0], tuple)
        columns = nests.all_seen([*map(list, zip(*results, strict=True))] if several else [results])
        dtypes = vectorized.otypes or [coerce(column[0]).dtype for column in columns]
        arrays = [
            coerce(column).astype(dtype).reshape(together.shape)
            for column, dtype in zip(columns, dtypes, strict=True)
        ]
        return tuple(arrays) if several else arrays[0]

    return looped


implements(np.ma.isMaskedArray, np.ma.is_masked)(lambda array: False)
implements(np.ma.getmask)(lambda array: np.ma.nomask)
refuses("numpy.ma", "a masked array would lose its mask. Use np.where, or the nan- reductions.")
for _matrix in (np.matrix, np.asmatrix, np.bmat):
    refuses(_matrix, "`*` and `**` mean something else to an np.matrix. Use arrays and `@`.")
refuses(
    np.lib.stride_tricks.as_strided,
    "it addresses memory. Use np.lib.stride_tricks.sliding_window_view.",
)
