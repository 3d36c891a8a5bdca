"""Results that lie in memory as NumPy's do, since that decides which reshapes of them are views.

NumPy's choice differs from one function to the next, and it documents few of them. So it is asked:
the first time that a function meets arguments of some layout, NumPy's own runs on their values.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np

from gradsmith.numpy._values import Holder
from runtime.dispatch import layouts, views
from runtime.graph.recording import mode
from runtime.memory import strides
from runtime.memory.ownership import read_only
from runtime.memory.strides import Shape, Sketch, Strides, strides_of
from runtime.tensor import Symbolic, Tensor

_MOST_ANSWERS = 4096
_LONG = 32  # Items. A longer list holds data, and not axes or widths.

_answers: dict[Any, list[Sketch | None]] = {}
_in_order: set[Any] = set()  # The calls whose results needed no change.


class _Unknown(Exception):
    """NumPy cannot be asked about this call."""


def as_numpy_lays_out(function: Any, implementation: Callable[..., Any]) -> Callable[..., Any]:
    """`implementation`, with its new results laid out as those of NumPy's `function`."""

    @functools.wraps(implementation)
    def call(*arguments: Any, **keywords: Any) -> Any:
        result = implementation(*arguments, **keywords)
        if isinstance(result, Holder):
            if _has_a_choice(result._tensor):
                follow(function, arguments, keywords, [result._tensor])
        elif isinstance(result, tuple | list):
            tensors = [item._tensor if isinstance(item, Holder) else None for item in result]
            if any([tensor is not None and _has_a_choice(tensor) for tensor in tensors]):
                follow(function, arguments, keywords, tensors)
        return result

    return call


def _has_a_choice(result: Tensor) -> bool:
    """A vector can lie in more than one way only if it is a view."""
    return len(result._payload.shape) > (result._view is None)


def follow_ufunc(ufunc: Any, operands: Any, result: Tensor) -> None:
    """`follow` for a ufunc, whose result on row-major operands is row-major.

    Numbers may be left out of `operands`.
    """
    for operand in (result, *operands):
        operand = operand._tensor if isinstance(operand, Holder) else operand
        if isinstance(operand, Tensor):
            operand = operand._array if operand._box is None else None
        if operand is None or (
            isinstance(operand, np.ndarray)
            and (not operand.flags.c_contiguous or id(operand) in strides.promises)
        ):
            follow(ufunc, (*operands, *[1.0] * (ufunc.nin - len(operands))), {}, [result])
            return


def follow(function: Any, arguments: Any, keywords: dict[str, Any], results: list[Any]) -> None:
    """Lay out those of `results` that are new as `function(*arguments, **keywords)` would."""
    try:
        call = function, *keywords, *_exactly((*arguments, *keywords.values(), *results))
        if call in _in_order and mode.interceptor is None:
            return
    except (AttributeError, TypeError):  # There is a box, or something that has no hash.
        _rearrange(function, arguments, keywords, results)
        return
    before = _exactly(results)
    _rearrange(function, arguments, keywords, results)
    if _exactly(results) == before:
        if len(_in_order) >= _MOST_ANSWERS:
            _in_order.clear()
        _in_order.add(call)


def _exactly(values: Any) -> list[Any]:
    """Arguments with their very shapes and strides, which is quicker to find than their `_kind`."""
    found: list[Any] = []
    for value in values:
        if isinstance(value, Holder):
            value = value._tensor._array
        elif isinstance(value, Tensor):
            value = value._array
        kind = type(value)
        if kind is np.ndarray:
            found += value.shape, strides_of(value), value.dtype
        elif kind is tuple or kind is list:
            found += [len(value), *_exactly(value)]
        elif kind is slice:
            found += kind, value.step
        else:
            found.append(
                kind
                if isinstance(value, float | complex | np.inexact) or kind is FunctionType
                else value
            )
    return found


def _rearrange(function: Any, arguments: Any, keywords: dict[str, Any], results: list[Any]) -> None:
    given: list[Tensor] = []
    try:
        key = function, _kind(arguments, given), *keywords, _kind([*keywords.values()], given)
        bases = {id(views.base_of(tensor)) for tensor in given}
        new = [
            (at, t)
            for at, t in enumerate(results)
            if t is not None and id(views.base_of(t)) not in bases
        ]
        if not new:
            return
        key = key, _kind(results, [])
        sketches = _answers.get(key)
    except (_Unknown, TypeError):  # The second is for an argument that has no hash.
        return
    if sketches is None:
        if len(_answers) >= _MOST_ANSWERS:
            _answers.clear()
        sketches = _answers[key] = _ask(function, arguments, keywords)
    for at, result in new:
        sketch = sketches[at] if at < len(sketches) else None
        found = layouts.geometry(result)
        if sketch and found and len(sketch) == sum([size > 1 for size in found[0]]):
            layouts.lay(result, strides.from_sketch(found[0], sketch, result.element_size()))
            layouts.note_following(result, given)


def _ask(function: Any, arguments: Any, keywords: dict[str, Any]) -> list[Sketch | None]:
    try:
        with np.errstate(all="ignore"):
            found = function(*_values(arguments), **{k: _values(v) for k, v in keywords.items()})
    except Exception:  # Ours accepts more than NumPy's, and then any layout will do.
        return []
    return [
        strides.sketch_of(a.shape, a.strides, a.itemsize) if isinstance(a, np.ndarray) else None
        for a in (found if isinstance(found, tuple | list) else [found])
    ]


def _values(value: Any) -> Any:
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


def _kind(value: Any, tensors: list[Tensor]) -> Any:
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


def _pattern(shape: Shape, steps: Strides, dtype: Any) -> tuple[Any, ...]:
    return len(shape), 0 in shape, strides.sketch_of(shape, steps, dtype.itemsize), dtype
