"""What rewritten code calls in place of each operator, look-up and store."""

from __future__ import annotations

import contextlib
import math
import operator
import sys
import types
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from types import FunctionType, TracebackType
from typing import Any

import numpy as np

from gradsmith.frontend import division, lifetime, nests, spellings, staleness
from gradsmith.frontend.assumptions import assumed, never_equal
from gradsmith.frontend.calls import Calls, special
from gradsmith.frontend.nests import ATOMS, NUMBERS, NUMERIC
from gradsmith.frontend.origins import library_of
from gradsmith.frontend.registry import ENTRIES
from gradsmith.frontend.shadows import STAND_INS, elements, flat_elements, seen
from gradsmith.frontend.uncovering import uncovered
from gradsmith.numpy._array import Array, lift, ndarray
from gradsmith.numpy._conversions import is_instance
from gradsmith.numpy._labelled import is_labelled, labelled, without_labels
from gradsmith.numpy._values import hides_values, is_differentiable, refusal_in
from runtime.tensor import Tensor

_ARITHMETIC = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift".split()
_MIRRORED = {"eq": "eq", "ne": "ne", "lt": "gt", "gt": "lt", "le": "ge", "ge": "le"}
OPERATORS: dict[str, Callable[..., Any]] = {
    name: getattr(operator, f"__{name}__")
    for name in (*_ARITHMETIC, *(f"i{n}" for n in _ARITHMETIC), *_MIRRORED, "neg", "pos", "invert")
} | {"abs": abs}


def _checked(compare: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def checked(left: object, right: object) -> Any:
        if id(left) in staleness.KEPT or id(right) in staleness.KEPT:
            staleness.check_comparison(left, right)
        return compare(left, right)

    return checked


OPERATORS.update(eq=_checked(operator.eq), ne=_checked(operator.ne))
_REFLECTED = _MIRRORED | {name: f"r{name}" for name in _ARITHMETIC}

_SEQUENCES = frozenset({list, tuple, str, range})
# Python's own operators do all that is needed for these.
_BUILT_IN = NUMERIC | _SEQUENCES | {dict, set, types.ModuleType, np.ufunc, zip, enumerate}
_BUILT_IN |= {types.GeneratorType, np.dtype, slice, type(None)}
_BASIC = frozenset({int, np.int64})
_MEMBERS = frozenset(dir(np.ndarray))
_UNNOTED = ATOMS | {np.ndarray}

Place = tuple[Callable[[Any, Any, Any], None], Any, Any, Any]


class Dispatcher(Calls):
    """Gives each construct its Python meaning, with room for differentiable values."""

    slice = slice

    def __reduce__(self) -> Any:
        """A function from inside rewritten code may be sent to another process."""
        return type(self), ()

    def method(self, value: object, name: str) -> Callable[..., Any] | None:
        """A special method, if it is written in Python or registered, with `value` bound to it."""
        found = special(type(value), name)
        if not (type(found) is FunctionType or id(found) in ENTRIES) or isinstance(value, ndarray):
            return None
        return lambda *arguments: self.call(found, value, *arguments)()

    def read(self, value: object) -> Any:
        return seen(value) if STAND_INS else value

    def test(self, value: object) -> Any:
        """What an `if`, a `while` or a `not` decides on."""
        value = self.read(value)
        method = None if type(value) in _BUILT_IN else self.method(value, "__bool__")
        return method() if method else value

    def contains(self, element: object, container: Any) -> bool:
        element, container = self.read(element), self.read(container)
        method = None if type(container) in _BUILT_IN else self.method(container, "__contains__")
        if STAND_INS and type(container) in (list, tuple) and type(element) not in ATOMS:
            element, container = uncovered((element, container))
        found = bool(method(element)) if method else element in container
        if found and type(element) is str and spellings.is_in_text(element):
            raise staleness.reuse()
        return found

    def recalled(self, kept: object, point: object) -> Any:
        """What a function has kept of an earlier point, as it tests this one against it."""
        staleness.check_recall(kept, point)
        return kept

    def assumed(self, value: object) -> Any:
        """What a library's own source decides on, or hands to `any` or `all`."""
        if type(value) is types.GeneratorType:
            return (assumed(item) for item in value)
        return nests.mapped(value, assumed) if type(value) in (ndarray, list, tuple) else value

    def pattern(self, cls: type) -> type:
        """The class in a `case`, which a differentiable value matches as its plain self would."""
        if not any(issubclass(kind, cls) for kind in (*NUMBERS, np.ndarray)) or cls is bool:
            return cls
        base = cls if cls in (int, float) else object  # Those two match their own value.
        return _Pattern(cls.__name__, (base,), {"original": cls})

    def shown(self, value: object) -> Any:
        """What is about to be formatted."""
        if type(value) in ATOMS:
            return value
        spellings.note(value)
        return nests.current_values(value, "printing")

    def binary(self, name: str, left: object, right: object) -> Any:
        if type(left) in NUMERIC and type(right) in NUMERIC:
            return OPERATORS[name](left, right)
        if STAND_INS:
            left, right = seen(left), seen(right)
        if type(left) is np.ndarray or type(right) is np.ndarray:
            other = right if type(left) is np.ndarray else left
            if type(other) in NUMBERS or type(other) is np.ndarray:
                return OPERATORS[name](left, right)
            if type(other) is ndarray and name in _REFLECTED:
                return OPERATORS[name](left, right)
        return self._mixed(name, left, right)

    def on_numbers(self, name: str, left: object, right: object) -> Any:
        """`binary`, in a file that may catch a division by zero."""
        return division.as_python(self.binary, name, left, right)

    def special_case(self, place: str, name: str, left: object, right: Any) -> Any:
        """`==` or `!=` in the source of NumPy or SciPy. `place` names the function."""
        if not nests.holds((left, right)):
            return self.binary(name, left, right)
        result = OPERATORS[name](left := seen(left), seen(right))
        is_number = type(right) in (int, float) and math.isfinite(right)
        if is_number and type(left) is ndarray and is_differentiable(left._tensor):
            return never_equal(result, place, right, name == "eq")
        return result

    def _mixed(self, name: str, left: object, right: object) -> Any:
        in_place = name not in _REFLECTED
        if isinstance(left, str | bytes):
            return OPERATORS[name](left, self.shown(right) if name.endswith("mod") else right)
        if in_place and type(left) in (list, dict, deque):
            lifetime.note_item(left, len(left) if type(left) is list else lifetime.ALL)
            return OPERATORS[name](left, self.iterate(right) if name == "iadd" else right)
        if STAND_INS and name in _MIRRORED and isinstance(left, list | tuple):
            left, right = uncovered((left, right))
        arrays = (np.ndarray, np.generic, ndarray)
        if isinstance(left, arrays) and isinstance(right, list | tuple) and nests.holds(right):
            right = lift(nests.all_seen(right))
        elif isinstance(right, arrays) and isinstance(left, list | tuple) and nests.holds(left):
            left = left if _repeats(name, right) else lift(nests.all_seen(left))
        if Fraction in (type(left), type(right)) and nests.holds((left, right)):
            left, right = (float(v) if type(v) is Fraction else v for v in (left, right))
        if isinstance(right, ndarray):
            if isinstance(left, np.ndarray) and in_place and nests.needs_shadow([right]):
                left = lifetime.writable(left)
            elif is_labelled(left):
                lifetime.refuse_outdated(left)
                if in_place:
                    lifetime.note_outdated(left)
                left, name = labelled(left), name[in_place:]
            elif isinstance(left, list | tuple) and _repeats(name, right):
                right = operator.index(right)
        elif isinstance(left, ndarray) and is_labelled(right):
            lifetime.refuse_outdated(right)
            right = labelled(right)
        if type(left) not in _BUILT_IN or type(right) not in _BUILT_IN:
            if (result := self._overloaded(name, left, right)) is not NotImplemented:
                return result
        return OPERATORS[name](left, right)

    def _overloaded(self, name: str, left: object, right: object) -> Any:
        """Python's search for an operator's method, where one of the methods can be rewritten."""
        pure = name if name in _REFLECTED else name[1:]
        tries = [(left, pure, right), (right, _REFLECTED[pure], left)]
        if type(left) is type(right):
            tries = tries if pure in _MIRRORED else tries[:1]
        elif isinstance(right, type(left)):
            reflected = f"__{_REFLECTED[pure]}__"
            if pure in _MIRRORED or special(type(right), reflected) is not special(
                type(left), reflected
            ):
                tries.reverse()
        if name != pure:
            tries.insert(0, (left, name, right))
        methods = [self.method(value, f"__{which}__") for value, which, _ in tries]
        if not any(methods) or type(left) in _SEQUENCES:
            return NotImplemented
        for method, (value, which, other) in zip(methods, tries, strict=True):
            if method is None and special(type(value), f"__{which}__") is not None:
                method = special(type(value), f"__{which}__").__get__(value)
            if method is not None and (result := method(other)) is not NotImplemented:
                return result
        return NotImplemented

    def unary(self, name: str, value: object) -> Any:
        if type(value) not in NUMERIC and (method := self.method(value, f"__{name}__")):
            return method()
        return OPERATORS[name](seen(value) if STAND_INS else value)

    def attribute(self, value: Any, name: str) -> Any:
        kind = type(value)
        if name == "__class__" and isinstance(value, ndarray):
            return value._plain_type()
        if kind in _BUILT_IN:
            return getattr(value, name)
        is_added = kind is not np.ndarray and isinstance(value, np.ndarray) and name not in _MEMBERS
        if isinstance(value, np.ndarray | ndarray | type) and not is_added:
            return getattr(seen(value), name)
        if kind is super:
            classes = value.__self_class__.__mro__
            later = classes[classes.index(value.__thisclass__) + 1 :]
            member = next((vars(base)[name] for base in later if name in vars(base)), None)
            if type(member) is property and member.fget and not isinstance(value.__self__, type):
                return self.call(member.fget, value.__self__)()
            return getattr(value, name)
        member = special(kind, name)
        if type(member) is FunctionType or type(kind.__getattribute__) is FunctionType:
            return getattr(value, name)
        try:
            if type(member) is property and member.fget is not None:
                return self.call(member.fget, value)()
            if member is not None and (get := self.method(member, "__get__")):
                if hasattr(member, "__set__") or name not in getattr(value, "__dict__", ()):
                    return get(value, kind)
            return special(kind, "__getattribute__")(value, name)
        except AttributeError:
            if (fallback := special(kind, "__getattr__")) is None:
                raise
        return self.call(fallback.__get__(value, kind), name)()

    def set_attribute(self, new: Any, value: object, name: str) -> None:
        if isinstance(value, np.ndarray):
            if name == "shape":
                value.shape = new
            value = lifetime.writable(value) if nests.needs_shadow([new]) else seen(value)
            return setattr(value, name, nests.all_seen(new))
        if type(new) not in _UNNOTED:
            lifetime.note_attribute(value, name)
        if method := self.method(value, "__setattr__"):
            return method(name, new)
        member = special(type(value), name)
        if type(member) is property and member.fset is not None:
            return self.call(member.fset, value, new)()
        if member is not None and (method := self.method(member, "__set__")):
            return method(value, new)
        return setattr(value, name, new)

    def item(self, value: Any, key: Any) -> Any:
        kind = type(value)
        if type(key) in _BASIC and (kind in _BUILT_IN or (kind is np.ndarray and not STAND_INS)):
            return value[key]
        if kind in _SEQUENCES or kind is dict:
            return value[key]
        if kind is ndarray:
            ready = _SIMPLE if STAND_INS else _SIMPLE_OR_PLAIN
            if ready.issuperset(map(type, key)) if type(key) is tuple else type(key) in ready:
                return value[key]
        if kind is np.flatiter and seen(value.base) is not value.base:
            value = seen(value.base).flat
        if isinstance(value, np.ndarray | ndarray):
            value, key = seen(value), _key(key)
            if isinstance(value, np.ndarray) and nests.holds([key]):
                value, key = _indexed_by_ours(value, key)
            return value[key]
        if kind.__module__.startswith("pandas"):
            lifetime.refuse_outdated(value)
            return value[nests.current_values(key, "an index into pandas")]
        method = self.method(value, "__getitem__")
        return method(key) if method else value[key]

    def set_item(self, new: object, value: Any, key: Any) -> None:
        kind = type(value)
        items = key if type(key) is tuple else (key,)
        ready = _SIMPLE if STAND_INS else _SIMPLE_OR_PLAIN
        if kind is ndarray and type(new) in NUMERIC and ready.issuperset(map(type, items)):
            value[key] = new
        elif kind is np.flatiter:
            base = value.base
            base = lifetime.writable(base) if nests.needs_shadow([new]) else seen(base)
            base.flat[key] = nests.all_seen(new)
        elif isinstance(value, np.ndarray | ndarray):
            value = seen(value)
            if type(key) is not int:
                key = _key(key)
            if type(new) not in NUMERIC:
                new = without_labels(nests.all_seen(new))
            if isinstance(value, np.ndarray) and not value.dtype.hasobject:
                if nests.needs_shadow((new, key)) and _keeps_fractions(value):
                    value = lifetime.writable(value)
                elif type(new) not in NUMBERS or type(key) is not int:
                    new, key = nests.current_values((new, key), "storing in a plain ndarray")
            value[key] = new
        elif kind.__module__.startswith("pandas"):
            self.call(value.__setitem__, key, new)()
        elif special(kind, "__setitem__") is Tensor.__setitem__:
            value[nests.all_seen(key)] = nests.all_seen(
                new
            )  # A call would pass for NumPy's shuffle.
        elif method := self.method(value, "__setitem__"):
            method(key, new)
        else:
            if type(new) not in _UNNOTED and isinstance(value, list | dict | deque):
                lifetime.note_item(value, key if isinstance(value, dict) else lifetime.ALL)
            value[key] = self.iterate(new) if type(key) is slice and kind is list else new

    def delete_item(self, value: Any, key: Any) -> None:
        if isinstance(value, list):
            lifetime.note_item(value, lifetime.ALL)
        del value[key]

    def target(self, value: object) -> _Target:
        """For an attribute or an item that is unpacked into, looped over or deleted."""
        return _Target(self, value)

    def fetch_attribute(self, value: object, name: str) -> Place:
        return self.set_attribute, value, name, self.attribute(value, name)

    def fetch_item(self, value: object, key: object) -> Place:
        return self.set_item, value, key, self.item(value, key)

    def update(self, name: str, place: Place, operand: object) -> None:
        """`+=` and the like, on what a `fetch_` method has found."""
        store, value, key, old = place
        store(self.binary(name, old, operand), value, key)

    def iterate(self, value: Any) -> Any:
        kind = type(value)
        if kind in _BUILT_IN:
            return value
        if kind is np.ndarray:
            value = seen(value)
            may_change = type(value) is np.ndarray and value.ndim == 1 and value.flags.writeable
            return elements(value) if may_change and len(value) else value
        if kind is np.flatiter:
            return flat_elements(value)
        if method := self.method(value, "__iter__"):
            value = method()
            if step := self.method(value, "__next__"):
                return iter(step, object())
        return value

    def unpacked(self, value: object, shape: tuple[Any, ...]) -> Any:
        items = value if type(value) is tuple else self.iterate(value)
        return self._inner(items, shape) if shape else items

    def _inner(self, items: Iterable[Any], shape: tuple[Any, ...]) -> Iterator[Any]:
        for at, item in enumerate(items):
            yield item if at >= len(shape) or shape[at] is None else self.unpacked(item, shape[at])

    def each_unpacked(self, items: Iterable[Any], shape: tuple[Any, ...]) -> Iterator[Any]:
        return (i if type(i) is tuple and not shape else self.unpacked(i, shape) for i in items)

    def manager(self, value: object) -> Any:
        enter, leave = self.method(value, "__enter__"), self.method(value, "__exit__")
        if not (enter and leave) or library_of(
            special(type(value), "__exit__").__code__.co_filename
        ):
            return value
        return _Manager(enter, leave)

    def tries(self) -> contextlib.AbstractContextManager[object]:
        """Stands around the body of a `try` that has a handler."""
        if (call := lifetime.current.get()) is not None:
            call.may_catch = True
        return contextlib.nullcontext()

    def caught(self) -> None:
        """A model that returns a penalty on any error would turn a refusal into a zero gradient."""
        if refusal := refusal_in(sys.exception()):
            raise refusal

    def assigns(self, reader: FunctionType) -> None:
        for name in reader.__code__.co_names:
            lifetime.note_item(reader.__globals__, name)
        for cell in reader.__closure__ or ():
            lifetime.note_attribute(cell, "cell_contents")


class _Pattern(type):
    original: type

    def __instancecheck__(cls, value: object) -> bool:
        if isinstance(value, ndarray):
            return is_instance(value, cls.original)
        return isinstance(value, cls.original)


class _Target:
    __slots__ = ("_parts",)
    _parts: tuple[Dispatcher, Any]

    def __init__(self, dispatcher: Dispatcher, value: object) -> None:
        object.__setattr__(self, "_parts", (dispatcher, value))

    def __setattr__(self, name: str, new: object) -> None:
        self._parts[0].set_attribute(new, self._parts[1], name)

    def __delattr__(self, name: str) -> None:
        delattr(self._parts[1], name)

    def __setitem__(self, key: object, new: object) -> None:
        self._parts[0].set_item(new, self._parts[1], key)

    def __delitem__(self, key: object) -> None:
        self._parts[0].delete_item(self._parts[1], key)


class _Manager:
    def __init__(self, enter: Callable[..., Any], leave: Callable[..., Any]) -> None:
        self.enter, self.leave = enter, leave

    def __enter__(self) -> Any:
        return self.enter()

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> Any:
        return self.leave(kind, error, trace) and not refusal_in(error)


def _repeats(name: str, count: Array | np.generic) -> bool:
    """Whether a list times this is a longer list."""
    return (
        name.endswith("mul")
        and count.dtype.kind in "iu"
        and getattr(count, "_scalar", True)
        and not count.ndim
    )


def _key(key: object) -> Any:
    if type(key) is tuple:
        return key if _SIMPLE.issuperset(map(type, key)) else tuple(map(_key, key))
    return key if type(key) in _SIMPLE else without_labels(nests.all_seen(key))


_SIMPLE = frozenset({int, slice, type(None), type(...), ndarray})
_SIMPLE_OR_PLAIN = _SIMPLE | {np.ndarray}  # While no array has a shadow.


def _indexed_by_ours(array: np.ndarray, key: object) -> tuple[Any, Any]:
    """An index that a trace hides needs an operator. Any other picks from the plain array."""
    if nests.needs_shadow([key]) and array.dtype.kind in "biufc":
        if any(index._tensor._box is not None for index in nests.arrays_in([key])):
            return lift(array), key
    return array, nests.current_values(key, "an index")


def _keeps_fractions(array: np.ndarray) -> bool:
    """An array of integers drops a derivative with the fraction, and needs a shadow only to trace."""
    return array.dtype.kind not in "biu" or hides_values()
