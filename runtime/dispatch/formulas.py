"""What generated bodies call besides operators. Each takes arrays or tensors alike."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from runtime.dispatch import boxes, general
from runtime.dispatch.boxes import has_tangent
from runtime.dispatch.gradients import ZERO, Expected
from runtime.dispatch.objects import Pending
from runtime.dtypes import scalar_type
from runtime.errors import OpaqueObject
from runtime.graph.nodes import Node, Refusal
from runtime.graph.recording import mode
from runtime.memory.ownership import as_array, read_only
from runtime.operators import registry
from runtime.operators.operator import Operator
from runtime.operators.registry import ops
from runtime.tensor import ARRAYS, Tensor, make, wrap


def _mapped(value: object, kinds: type | tuple[type, ...], change: Callable[[Any], Any]) -> Any:
    if isinstance(value, kinds):
        return change(value)
    if isinstance(value, list | tuple):
        items = [_mapped(item, kinds, change) for item in value]
        if hasattr(value, "_fields"):
            return type(value)(*items)
        return items if isinstance(value, list) else tuple(items)
    if type(value) is dict:
        return {key: _mapped(item, kinds, change) for key, item in value.items()}
    if type(value) is Pending:
        return Pending(value._make, _mapped(value._sources, kinds, change))
    return value


def _on_arrays(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: object, **keywords: object) -> Any:
        given = [_mapped(value, ARRAYS, wrap) for value in arguments]
        result = function(*given, **(keywords and _mapped(keywords, ARRAYS, wrap)))
        if type(result) is Tensor:
            return result._array
        return _mapped(result, Tensor, lambda tensor: tensor._array)

    return call


registry._ArrayFunctions.adapt = staticmethod(_on_arrays)


def _kept(value: object) -> Any:
    """A copy of a foreign result, since its maker may use the same memory again."""
    return _mapped(value, (*ARRAYS, float, complex), as_array)


def _holds_object(value: object) -> bool:
    """Whether a foreign result has more than arrays and plain values: a factorisation, say."""
    if isinstance(value, list | tuple) or type(value) is dict:
        return any(map(_holds_object, value.values() if type(value) is dict else value))
    return not isinstance(value, (*ARRAYS, int, str, np.dtype, type(None)))


def opaque_on_arrays(
    function: Callable[..., Any], /, *arguments: object, **keywords: object
) -> Any:
    """A call into foreign code, from a NumPy body."""
    function, arguments, keywords = _mapped((function, arguments, keywords), Pending, Pending._made)
    arguments, keywords = _mapped((arguments, keywords), ARRAYS, read_only)
    return _kept(function(*arguments, **keywords))


def opaque(
    entry: str, function: Callable[..., Any], /, *arguments: object, **keywords: object
) -> Any:
    """The same from an operator body. The results refuse to be differentiated."""
    given: list[Tensor] = []
    _mapped(whole := (function, arguments, keywords), Tensor, given.append)
    name = getattr(function, "__name__", "a function")
    reason = (
        f"{entry} has no higher derivative: its formula calls {name}, which gradsmith cannot see "
        "into. Give that call an entry of its own in the table."
    )
    if any(map(has_tangent, given)):
        raise RuntimeError(reason)
    layout: list[Any] = []

    def forward(arrays: Sequence[Any]) -> list[Any]:
        supply = iter(arrays)
        called, positional, named = _mapped(whole, Tensor, lambda _: next(supply))
        layout[:] = [opaque_on_arrays(called, *positional, **named)]
        found: list[Any] = []
        _mapped(layout[0], ARRAYS, found.append)
        return found

    is_boxed = boxes.interpreter_for(given) is not None
    if not is_boxed:
        payloads = forward([tensor._array for tensor in given])
    else:
        schema = f"{entry}(Tensor[] tensors) -> Tensor[]"
        call = Operator(schema, None, {"tensors": "Tensor[]"}, returns=list, forward=forward)
        call.foreign = function, arguments, keywords
        payloads = [tensor._payload for tensor in general.general_call(call, [given])]
    edges = [tensor._edge for tensor in given if tensor._edge is not None and mode.enabled]
    if (edges or is_boxed) and _holds_object(layout[0]):
        raise OpaqueObject(reason)  # What is later computed from the object could not be told.
    results = (
        make(
            payload,
            Refusal(edges, payload, reason) if edges and payload.dtype.kind in "fc" else None,
        )
        for payload in payloads
    )
    return _mapped(layout[0], ARRAYS, lambda _: next(results))


def _dense(value: object) -> Any:
    """Each array in C order and aligned, as compiled code expects of a bare pointer."""
    return _mapped(value, ARRAYS, lambda array: read_only(np.require(array, None, ["C", "A"])))


class Contiguous:
    """A foreign function, as the formula of an entry with `contiguous: true` calls it."""

    def __new__(cls, function: Callable[..., Any]) -> Any:
        return function._then(cls) if isinstance(function, Pending) else super().__new__(cls)

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.__name__ = function, getattr(function, "__name__", "a function")

    def __call__(self, *arguments: object, **keywords: object) -> Any:
        return self.function(*_dense(arguments), **_dense(keywords))


def not_implemented(entry: str, name: str, reason: str) -> Any:
    raise NotImplementedError(f"{entry}: the gradient of `{name}` is not implemented: {reason}")


def stand_in(shape: tuple[int, ...], dtype: np.dtype) -> Any:
    """An array with a tensor's metadata, and no memory."""
    if type(shape) is list:
        return list(map(stand_in, shape, dtype))
    return None if shape is None else np.broadcast_to(dtype.type(0), shape)


def stand_in_tensor(shape: tuple[int, ...], dtype: np.dtype) -> Any:
    if type(shape) is list:
        return list(map(stand_in_tensor, shape, dtype))
    return None if shape is None else ops.expand(ops.zeros((), dtype=dtype), shape)


def sum_terms(edge: Node | Expected | None, *terms: Tensor | np.ndarray | None) -> Any:
    """The sum of the terms that are not None. One that is dropped may have set the shape."""
    present = [term for term in terms if term is not None]
    if not present:
        return ZERO
    total = functools.reduce(lambda first, second: first + second, present)
    if len(present) == len(terms) or edge is None or tuple(total.shape) == edge.shape:
        return total
    shape = np.broadcast_shapes(tuple(total.shape), edge.shape)
    return ops.expand(total, shape) if isinstance(total, Tensor) else np.broadcast_to(total, shape)


def unless_missing(term: Tensor | np.ndarray, present: bool) -> Any:
    """A term inside a formula, or zeros if the gradients that it is linear in are all missing."""
    if present:
        return term
    return ops.zeros_like(term) if isinstance(term, Tensor) else np.zeros_like(term)


def each(grads: Sequence[Any], count: int, name: str) -> Sequence[Any]:
    """The result of a formula that serves several inputs, checked."""
    if not isinstance(grads, tuple | list) or len(grads) != count:
        got = len(grads) if isinstance(grads, tuple | list) else "one"
        raise RuntimeError(f"the formula for `{name}` must give {count} gradients, and gave {got}")
    return grads


def cast(value: Any, dtype: Any) -> Any:
    dtype = scalar_type(dtype)
    if value.dtype == dtype:
        return value
    if isinstance(value, Tensor):
        return ops._cast(value, dtype)
    return (value if dtype.kind in "cb" else value.real).astype(dtype)


def blockwise(forward: Any) -> Any:
    """Marks a pointwise `forward` that may be run on any part of its arrays."""
    forward.blockwise = True
    return forward
