"""Python's built-in functions, and the methods of its containers."""

from __future__ import annotations

import builtins
import functools
import itertools
import operator
from collections import deque
from functools import partial
from types import BuiltinFunctionType, CodeType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gradsmith.frontend import lifetime, nests
from gradsmith.frontend.calls import BY_TYPE
from gradsmith.frontend.dispatcher import Dispatcher
from gradsmith.frontend.known import numpy as known_numpy
from gradsmith.frontend.known.printing import check_text
from gradsmith.frontend.nests import ATOMS, NUMBERS, NUMERIC
from gradsmith.frontend.registry import Arguments, Callee, Keywords, Thunk, adapts
from gradsmith.frontend.rewriting import rewritten_text
from gradsmith.frontend.shadows import seen
from gradsmith.frontend.source import nested_codes
from gradsmith.frontend.uncovering import uncovered
from gradsmith.numpy._array import as_number, is_scalar, lift, ndarray
from gradsmith.numpy._conversions import is_constant, is_instance
from gradsmith.numpy._values import is_tracing
from runtime.tensor import Symbolic


def _builtin(
    d: Dispatcher, function: BuiltinFunctionType, given: Arguments, named: Keywords
) -> Thunk | None:
    """A function that is written in C, or a method of an object whose class is."""
    owner = function.__self__
    if owner is builtins:
        return d.generic(function, given, named)
    if type(owner) is np.ufunc:
        return known_numpy.ufunc_method(d, function, given, named)
    if isinstance(owner, (list, dict, deque)):
        return _container_method(d, function, given, named)
    if isinstance(owner, (np.ndarray, np.generic)):
        return known_numpy.array_method(d, function, given, named)
    if isinstance(owner, str) and function.__name__.startswith("format"):
        return d.opaque(function, *d.shown((given, named)))
    return None


BY_TYPE[BuiltinFunctionType] = _builtin
_COMMON = NUMERIC | {list, tuple, dict, str, np.ndarray}
_READERS = frozenset("get items keys values copy index count".split())


def _container_method(
    d: Dispatcher, function: BuiltinFunctionType, given: Arguments, named: Keywords
) -> Thunk:
    owner, name = function.__self__, function.__name__
    if name in ("append", "extend") and isinstance(owner, list):
        if not ATOMS.issuperset(map(type, given)) and type(given[0]) is not np.ndarray:
            lifetime.note_item(owner, len(owner))
        if name == "extend":
            return d.opaque(function, tuple(map(d.iterate, given)), named)
    elif name == "sort":
        lifetime.note_item(owner, lifetime.ALL)
        uncovered([owner])
    elif name == "setdefault" and given:
        lifetime.note_item(owner, given[0])
    elif name not in _READERS and not (name == "pop" and (isinstance(owner, dict) or not given)):
        lifetime.note_item(owner, lifetime.ALL)
    return d.generic(function, given, _ordered(d, owner, named) if name == "sort" else named)


def _ordered(d: Dispatcher, items: object, named: Keywords) -> Keywords:
    """Options by which the key, or else the items' own `<`, is run rewritten."""
    if named.get("key"):
        return {**named, "key": d.callback(named["key"])}
    if not isinstance(items, list | tuple) or not items or not d.method(items[0], "__lt__"):
        return named

    def compare(left: object, right: object) -> int:
        return -1 if d.binary("lt", left, right) else int(bool(d.binary("lt", right, left)))

    return {**named, "key": functools.cmp_to_key(compare)}


@adapts(sorted)
def _sorted(d: Dispatcher, function: Callee, given: Arguments, named: Keywords) -> Thunk | None:
    if len(given) != 1:
        return None
    items = uncovered(d.iterate(given[0]))
    return d.opaque(sorted, (items,), _ordered(d, items, named))


@adapts(range, slice, super, dict)
def _as_it_is(d: Dispatcher, function: Callee, given: Arguments, named: Keywords) -> Thunk:
    return d.generic(function, given, named)


@adapts(zip, itertools.chain, itertools.compress, itertools.product, itertools.zip_longest)
def _of_iterables(d: Dispatcher, function: Callee, given: Arguments, named: Keywords) -> Thunk:
    return d.opaque(function, tuple(map(d.iterate, given)), named)


@adapts(list, tuple, enumerate, any, all, set, deque)
@adapts(itertools.cycle, itertools.islice, itertools.pairwise, itertools.tee)
def _of_an_iterable(d: Dispatcher, function: Callee, given: Arguments, named: Keywords) -> Thunk:
    return d.opaque(function, (*map(d.iterate, given[:1]), *given[1:]), named)


@adapts(iter)
def _iter(d: Dispatcher, function: Callee, given: Arguments, named: Keywords) -> Thunk | None:
    return d.opaque(iter, (d.iterate(given[0]),), named) if len(given) == 1 else None


@adapts(reversed)
def _reversed(d: Dispatcher, function: Callee, given: Arguments, named: Keywords) -> Thunk | None:
    if len(given) == 1 and type(given[0]) is np.ndarray and given[0].ndim:
        return d.opaque(iter, (d.iterate(given[0][::-1]),), named)
    return None


@adapts(map, filter)
def _map(d: Dispatcher, function: Callee, given: Arguments, named: Keywords) -> Thunk | None:
    if not given or given[0] is None:
        return None
    return d.opaque(function, (d.callback(given[0]), *map(d.iterate, given[1:])), named)


@adapts(sum)
def _sum(d: Dispatcher, function: Callee, given: Arguments, named: Keywords) -> Thunk | None:
    if not 0 < len(given) + len(named) < 3 or not given or named.keys() - {"start"}:
        return None
    start: Any = named.get("start", given[1] if len(given) > 1 else 0)

    def total() -> Any:
        items = list(d.iterate(given[0]))
        if type(start) in ATOMS and NUMBERS.issuperset(map(type, items)):
            return sum(items, start)
        return functools.reduce(partial(d.binary, "add"), items, start)

    return total


@adapts(min, max)
def _extreme(d: Dispatcher, function: Callee, given: Arguments, named: Keywords) -> Thunk:
    if len(given) == 1:
        given = (list(d.iterate(given[0])),)
    if given and type(given[0]) not in NUMERIC or named:
        given = tuple(uncovered(given))
        named = _ordered(d, given[0] if len(given) == 1 else given, named)
    if named or not given or not is_tracing():
        return d.generic(function, given, named)

    def selected() -> Any:
        """A selection and not a branch, so that a trace holds whichever is the larger."""
        items = [seen(item) for item in (given[0] if len(given) == 1 else given)]
        numbers = [type(i) in NUMBERS or (type(i) is ndarray and not i.ndim) for i in items]
        if not all(numbers) or not nests.holds(items):
            return function(items)
        beats: Any = operator.gt if function is max else operator.lt
        return functools.reduce(lambda best, i: lift(np.where(beats(i, best), i, best))[()], items)

    return selected


def _special(d: Dispatcher, name: str, given: Arguments, named: Keywords) -> Thunk | None:
    """The call of a special method of the user's, where a built-in function would make one."""
    method = d.method(given[0], name) if given and not named else None
    return method and partial(method, *given[1:])


@adapts(len, int, bool, round)
def _by_method(d: Dispatcher, function: Callee, given: Arguments, named: Keywords) -> Thunk:
    if given and type(given[0]) not in _COMMON:
        if thunk := _special(d, f"__{function.__name__}__", given, named):
            return thunk
    return d.generic(function, given, named)


@adapts(abs)
def _abs(d: Dispatcher, function: Callee, given: Arguments, named: Keywords) -> Thunk | None:
    return partial(d.unary, "abs", *given) if len(given) == 1 and not named else None


@adapts(next)
def _next(d: Dispatcher, function: Callee, given: Arguments, named: Keywords) -> Thunk | None:
    return _special(d, "__next__", given, named) if len(given) == 1 else None


@adapts(pow)
def _pow(d: Dispatcher, function: Callee, given: Arguments, named: Keywords) -> Thunk | None:
    return partial(d.binary, "pow", *given) if len(given) == 2 and not named else None


@adapts(float)
def _float(d: Dispatcher, function: Callee, given: Arguments, named: Keywords) -> Thunk:
    if len(given) == 1 and type(given[0]) not in ATOMS:
        value = seen(given[0])
        if isinstance(value, ndarray) and not is_constant(value):
            return d.known(float, as_number, (value, float), named)
        if thunk := _special(d, "__float__", given, named):
            return thunk
    check_text(float, given)
    return d.generic(float, given, named)


@adapts(complex)
def _complex(d: Dispatcher, function: Callee, given: Arguments, named: Keywords) -> Thunk:
    def number(real: ArrayLike = 0, imag: ArrayLike = 0) -> Any:
        return as_number(lift(seen(real)) + 1j * seen(imag), complex)

    if nests.needs_shadow((*given, named)):
        return d.known(complex, number, given, named)
    check_text(complex, given)
    return d.generic(complex, given, named)


@adapts(eval, exec)
def _evaluated(d: Dispatcher, function: Callee, given: Arguments, named: Keywords) -> Thunk:
    check_text(function, given)
    if given and isinstance(given[0], str):
        return d.opaque(function, (_code(d, given[0], function.__name__), *given[1:]), named)
    return d.opaque(function, tuple(uncovered(given)), named)


@functools.lru_cache(maxsize=256)
def _code(d: Dispatcher, text: str, mode: str) -> CodeType:
    code = rewritten_text(text, mode, d)
    for inner in nested_codes(code):
        d.copies.keep(inner, True)
    return code


@adapts(isinstance)
def _isinstance(d: Dispatcher, function: Callee, given: Arguments, named: Keywords) -> Thunk:
    if len(given) == 2 and isinstance(given[0], ndarray):
        return partial(is_instance, *given)
    if len(given) == 2 and isinstance(given[0], Symbolic):
        return partial(issubclass, given[0].kind, given[1])
    return d.opaque(isinstance, given, named)


@adapts(type)
def _type(d: Dispatcher, function: Callee, given: Arguments, named: Keywords) -> Thunk:
    if len(given) == 1 and isinstance(given[0], ndarray):
        return given[0]._plain_type
    if len(given) == 1 and isinstance(given[0], Symbolic):
        return lambda: given[0].kind
    return d.opaque(type, given, named)


@adapts(getattr)
def _getattr(d: Dispatcher, function: Callee, given: Arguments, named: Keywords) -> Thunk | None:
    if len(given) not in (2, 3) or not isinstance(given[1], str):
        return None

    def found() -> Any:
        try:
            return d.attribute(given[0], given[1])
        except AttributeError:
            if len(given) == 2:
                raise
            return given[2]

    return found


@adapts(hasattr)
def _hasattr(d: Dispatcher, function: Callee, given: Arguments, named: Keywords) -> Thunk | None:
    if len(given) == 2 and isinstance(given[0], ndarray) and is_scalar(given[0]):
        if given[1] in ("__len__", "__iter__"):  # How much code tells a number from an array.
            return bool
    absent = object()
    found = _getattr(d, getattr, (*given, absent), named) if len(given) == 2 else None
    return found and (lambda: found() is not absent)


@adapts(setattr)
def _setattr(d: Dispatcher, function: Callee, given: Arguments, named: Keywords) -> Thunk | None:
    return partial(d.set_attribute, given[2], *given[:2]) if len(given) == 3 else None


@adapts(object.__setattr__)
def _raw_setattr(d: Dispatcher, function: Callee, given: Arguments, named: Keywords) -> Thunk:
    if len(given) == 3:
        lifetime.note_attribute(given[0], given[1])
    return d.opaque(function, given, named)
