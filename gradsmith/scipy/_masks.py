"""Special cases without branches on values, at no cost where eager code has none of them."""

from typing import Any

import numpy as np

from gradsmith.numpy._array import Array, Real, lift, ndarray
from gradsmith.numpy._values import holds, is_tracing

Mask = Array | np.bool_ | bool

_DOUBLE = np.dtype(np.float64)


def double(value: Any) -> Any:
    """An argument in double precision. Data stay plain, unless a trace must read them afresh."""
    if type(value) in (int, float):
        return np.float64(value)
    return lift(value, _DOUBLE) if holds(value) or is_tracing() else np.asarray(value, _DOUBLE)


def seen(value: Any) -> Any:
    """What to make a mask from: plain values, or the array itself where they are hidden."""
    if type(value) is ndarray and value._tensor._box is None and not is_tracing():
        return value._tensor._array
    return value


def may_hold(mask: Mask) -> bool:
    """Whether any of a mask is true, or its values are hidden."""
    if type(mask) is ndarray:
        return True
    return bool(np.count_nonzero(mask) if type(mask) is np.ndarray else mask)


def select(mask: Mask, chosen: Real, otherwise: Real) -> Any:
    """`np.where`, for a mask that is seldom true and that `otherwise` already has the shape of."""
    return np.where(mask, chosen, otherwise) if may_hold(mask) else otherwise


def nan_unless(valid: Mask, value: Real) -> Any:
    """A product, so that the derivative is NaN too where the value is."""
    return value * np.where(valid, 1.0, np.nan) if may_hold(np.logical_not(valid)) else value
