"""A pack's operator keeps NumPy's meaning and precision where NumPy code calls it.

That is where it is given no Tensor, and either a wrapped array or, inside a transform of NumPy
code, plain arrays and numbers.
"""

from __future__ import annotations

import contextvars
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from runtime.graph.recording import mode
from runtime.operators.arguments import is_wrapped
from runtime.operators.promotion import by_numpy
from runtime.tensor import Tensor, wrap

# Makes a `gradsmith.numpy.ndarray` of a tensor. That module sets it, before any NumPy code runs.
for_numpy: Any = None


def _leaves(values: Sequence[object]) -> Iterator[object]:
    for value in values:
        yield from value if isinstance(value, list | tuple) else (value,)


def for_tensors(arguments: Sequence[object], positions: Sequence[int]) -> list[object] | None:
    """The arguments with tensors at these positions, if NumPy code makes the call. Else None."""
    if not _is_numpy_call([arguments[at] for at in positions]):
        return None
    return [_unwrapped(value) if at in positions else value for at, value in enumerate(arguments)]


def _is_numpy_call(operands: Sequence[object]) -> bool:
    leaves = [leaf for leaf in _leaves(operands) if leaf is not None]
    if for_numpy is None or any([isinstance(leaf, Tensor) for leaf in leaves]):
        return False
    return any(map(is_wrapped, leaves)) or (bool(leaves) and _is_in_numpy_code())


def _is_in_numpy_code() -> bool:
    """A formula is Tensor code, whoever set off its composite or its backward pass."""
    return mode.numpy and mode.current_pass is None and not by_numpy.get()


def _unwrapped(operand: Any) -> Any:
    """A tensor for a wrapped array, and for a NumPy scalar, whose dtype counts in promotion."""
    if isinstance(operand, list | tuple):
        return [_unwrapped(item) for item in operand]
    if isinstance(operand, np.number):
        return wrap(operand)
    return operand.__gradsmith_tensor__() if is_wrapped(operand) else operand


def call_for_numpy(function: Callable[..., Any], /, *arguments: object, **keywords: object) -> Any:
    context = contextvars.copy_context()
    context.run(by_numpy.set, True)
    result = context.run(function, *arguments, **keywords)
    if isinstance(result, Tensor):
        return for_numpy(result, True)
    if not isinstance(result, tuple) or not any(isinstance(item, Tensor) for item in result):
        return result  # An `Object`.
    arrays = [for_numpy(item, True) if isinstance(item, Tensor) else item for item in result]
    return type(result)(*arrays) if hasattr(result, "_fields") else tuple(arrays)


def factory(function: Callable[..., Any]) -> Callable[..., Any]:
    """The same for an operator that needs no operand, and so may never reach the dispatcher."""

    @functools.wraps(function)
    def call(*arguments: object, **keywords: object) -> Any:
        given = _leaves([*arguments, *keywords.values()])
        if (
            for_numpy
            and _is_in_numpy_code()
            and not any(isinstance(leaf, Tensor) for leaf in given)
        ):
            return call_for_numpy(function, *arguments, **keywords)
        return function(*arguments, **keywords)

    return call
