"""Results that lie in memory as NumPy's do, since that decides which reshapes of them are views.

NumPy's choice differs from one function to the next, and it documents few of them. So it is asked:
the first time that a function meets arguments of some layout, NumPy's own runs on their values.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from types import FunctionType
from typing import Any

import numpy as np

from gradsmith.numpy._values import HELD, Holder
from runtime.dispatch import layouts, views
from runtime.graph.recording import mode
from runtime.memory import strides
from runtime.memory.ownership import read_only
from runtime.memory.strides import Shape, Sketch, Strides, promises, strides_of
from runtime.tensor import Symbolic, Tensor

_MOST_ANSWERS = 4096
_LONG = 32  # Items. A longer list holds data, and not axes or widths.

_PLAIN = frozenset({int, bool, str, type(None)})
_INEXACT = (float, complex, np.inexact)

Changes = list[tuple[int, Strides]]  # The results that must lie otherwise, by their positions.

_answers: dict[Hashable, list[Sketch | None]] = {}  # NumPy's, by the kind of call.
_changes: dict[Hashable, Changes] = {}  # By the very shapes and strides, which is quicker.


class _Unknown(Exception):
    """NumPy cannot be asked about this call."""


def as_numpy_lays_out(
    function: Callable[..., object], implementation: Callable[..., Any]
) -> Callable[..., Any]:
    """`implementation`, with its new results laid out as those of NumPy's `function`."""

    @functools.wraps(implementation)
    def call(*arguments: object, **keywords: object) -> Any:
        result = implementation(*arguments, **keywords)
        if isinstance(result, Holder):
            tensor = result._tensor
            is_settled = tensor._box is None and tensor._array.ndim <= (tensor._view is None)
            if not is_settled and _has_a_choice(tensor, arguments):
                follow(function, arguments, keywords, [tensor])
        elif isinstance(result, tuple | list):
            tensors = [item._tensor if isinstance(item, Holder) else None for item in result]
            if any([t is not None and _has_a_choice(t, arguments) for t in tensors]):
                follow(function, arguments, keywords, tensors)
        return result

    return call


def _has_a_choice(result: Tensor, arguments: Sequence[object]) -> bool:
    """A vector can lie in more than one way only if it is a view, and not of an argument."""
    ndim = len((result._box or result._array).shape)
    if result._view is None:
        return ndim > 1
    if arguments and isinstance(first := arguments[0], Holder):
        return ndim > 0 and result._view.base is not views.base_of(first._tensor)
    return ndim > 0


def follow_ufunc(result: Tensor, first: Tensor, second: Tensor) -> None:
    """`follow` for plain doubles, of which every elementwise ufunc lays its result out alike.

    One tensor stands twice if there is no other.
    """
    if result._box is None and mode.interceptor is None:
        a, b, c = first._array, second._array, result._array
        if not (promises and (id(a) in promises or id(b) in promises or id(c) in promises)):
            call = a.shape, a.strides, b.shape, b.strides, c.strides
            if (changes := _changes.get(call)) is None:
                is_rows = a.flags.c_contiguous and b.flags.c_contiguous and c.flags.c_contiguous
                _note(call, [] if is_rows else _rearrange(np.add, (first, second), {}, [result]))
            elif changes:
                layouts.lay(result, changes[0][1])
            return
    if not all(map(layouts.is_plainly_row_major, (result, first, second))):
        follow(np.add, (first, second), {}, [result])


def follow(
    function: Callable[..., object],
    arguments: Sequence[object],
    keywords: Mapping[str, object],
    results: Sequence[Tensor | None],
) -> None:
    """Lay out those of `results` that are new as `function(*arguments, **keywords)` would."""
    try:
        call = function, *keywords, *_exactly((*arguments, *keywords.values(), *results))
        changes = _changes.get(call)
    except (AttributeError, TypeError):  # There is a box, or something that has no hash.
        _rearrange(function, arguments, keywords, results)
        return
    if changes is None or mode.interceptor is not None:
        _note(call, _rearrange(function, arguments, keywords, results))
        return
    for at, wanted in changes:
        if (result := results[at]) is not None:
            layouts.lay(result, wanted)


def _note(call: Hashable, changes: Changes) -> None:
    if len(_changes) >= _MOST_ANSWERS:
        _changes.clear()
    _changes[call] = changes


def _exactly(values: Iterable[Any]) -> list[object]:
    """Arguments with their very shapes and strides, which is quicker to find than their `_kind`."""
    found: list[object] = []
    for value in values:
        kind = type(value)
        if kind in _PLAIN:
            found.append(value)
            continue
        if isinstance(value, HELD):
            found.append(Holder)  # A result may be a view of this, and never of a plain array.
            value = (value if isinstance(value, Tensor) else value._tensor)._array
            kind = type(value)
        if kind is np.ndarray:
            found += value.shape, strides_of(value) if promises else value.strides, value.dtype
        elif kind is tuple or kind is list:
            found += [len(value), *_exactly(value)]
        elif kind is slice:
            found += kind, value.step
        else:
            found.append(kind if isinstance(value, _INEXACT) or kind is FunctionType else value)
    return found


def _rearrange(
    function: Callable[..., object],
    arguments: Sequence[object],
    keywords: Mapping[str, object],
    results: Sequence[Tensor | None],
) -> Changes:
    given: list[Tensor] = []
    try:
        kind = function, _kind(arguments, given), *keywords, _kind([*keywords.values()], given)
        bases = {id(views.base_of(tensor)) for tensor in given}
        new = [
            (at, t)
            for at, t in enumerate(results)
            if t is not None and id(views.base_of(t)) not in bases
        ]
        if not new:
            return []
        key = kind, _kind(results, [])
        sketches = _answers.get(key)
    except (_Unknown, TypeError):  # The second is for an argument that has no hash.
        return []
    if sketches is None:
        if len(_answers) >= _MOST_ANSWERS:
            _answers.clear()
        sketches = _answers[key] = _ask(function, arguments, keywords)
    changes = []
    for at, result in new:
        sketch = sketches[at] if at < len(sketches) else None
        found = layouts.geometry(result)
        if sketch and found and len(sketch) == sum([size > 1 for size in found[0]]):
            wanted = strides.from_sketch(found[0], sketch, result.element_size())
            if not strides.agree(*found, wanted):
                changes.append((at, wanted))
                layouts.lay(result, wanted)
            layouts.note_following(result, given)
    return changes


def _ask(
    function: Callable[..., object], arguments: Sequence[object], keywords: Mapping[str, object]
) -> list[Sketch | None]:
    try:
        with np.errstate(all="ignore"):
            found = function(*_values(arguments), **{k: _values(v) for k, v in keywords.items()})
    except Exception:  # Ours accepts more than NumPy's, and then any layout will do.
        return []
    return [
        strides.sketch_of(a.shape, a.strides, a.itemsize) if isinstance(a, np.ndarray) else None
        for a in (found if isinstance(found, tuple | list) else [found])
    ]


def _values(value: object) -> Any:
    if isinstance(value, Holder):
        array = read_only(layouts.strided(value._tensor))
        return array[()] if value._scalar and not array.ndim else array
    if isinstance(value, Tensor):
        return read_only(layouts.strided(value))
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_values, value))
    if type(value) is slice:
        return slice(*map(_values, (value.start, value.stop, value.step)))
    if isinstance(value, Symbolic):
        return getattr(value, "example", value)
    return read_only(value) if isinstance(value, np.ndarray) else value


def _kind(value: object, tensors: list[Tensor]) -> Any:
    """All of an argument that can bear on a result's layout. Its tensors are added to `tensors`."""
    if value is None or type(value) in (int, str, bool):
        return value
    if isinstance(value, Holder | Tensor):
        tensor = value._tensor if isinstance(value, Holder) else value
        tensors.append(tensor)
        found = layouts.geometry(tensor)
        if found is None:
            raise _Unknown
        return _pattern(*found, tensor._payload.dtype)
    if isinstance(value, list | tuple):
        kinds = [_kind(item, tensors) for item in value]
        return (
            tuple(kinds)
            if len(kinds) <= _LONG
            else frozenset(k for k in kinds if type(k) is not int)
        )
    if isinstance(value, np.ndarray):
        return _pattern(value.shape, value.strides, value.dtype)
    if type(value) is slice:
        return slice, _kind(value.step, tensors)
    if isinstance(value, float | complex | np.inexact | Symbolic):
        return type(value)
    if callable(value) and not isinstance(value, type | np.ufunc):
        raise _Unknown  # The user's function must not be called twice.
    return value


def _pattern(shape: Shape, steps: Strides, dtype: np.dtype) -> tuple[Any, ...]:
    sketch = strides.sketch_of(shape, steps, dtype.itemsize)
    # Axes with equal strides, as those of a sliding window, lie in no order at all.
    widths = [abs(steps[axis]) for axis, _, _ in sketch]
    return len(shape), 0 in shape, sketch, tuple(map(widths.index, widths)), dtype
