"""What a trace takes for granted, so that it can pass the branches in a library's source.

Those check arguments and look for special values, and nearly always go the same way. So a trace
goes the way of its example, and checks on each call that this is still the way.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from gradsmith.numpy._array import Array, ndarray, unwrap, wrap
from gradsmith.numpy._values import NotDifferentiable, is_tracing
from runtime.operators.registry import ops


def assumed(condition: object) -> object:
    """A condition as a plain boolean, even under a trace. Anything else as it is."""
    if type(condition) is not ndarray or not is_tracing():
        return condition
    if condition.shape or condition.dtype.kind != "b":
        return condition
    mask = condition.reshape(1)
    return np.bool_(mask[mask].shape[0] > 0)  # A trace checks whatever Python learns of a size.


def never(mask: Array, reason: str) -> Any:
    """A mask that must be false. A trace checks so on each call that uses the result."""
    if type(mask) is ndarray and (is_tracing() or mask._tensor._box is not None):
        return wrap(ops._never(unwrap(mask), reason), True)
    if np.any(mask):
        raise NotDifferentiable(reason)
    return mask


def never_equal(result: Array, place: str, number: float, is_equality: bool) -> Any:
    """The result of `==` or `!=` between a differentiated value and a number, at a library's `place`.

    Where a parameter equals some number, the source of NumPy and SciPy often takes a short cut that
    leaves the parameter out. The value is right, and the derivative would be lost without a word.
    """
    reason = (
        f"cannot differentiate {place} where a differentiated value is exactly {number}, since its "
        "source treats that as a special case. Move the value a little, or write the formula out."
    )
    return never(result, reason) if is_equality else ~never(~result, reason)
