"""Finds out whether a pointwise function is just one ufunc for each result.

Such a function can write straight into pooled memory, whatever its operands' strides are.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin


class _Opaque:
    """Any use of its values is a TypeError."""

    def __array__(self, *arguments: Any, **options: Any) -> Any:
        raise TypeError

    __array_function__ = __bool__ = __array__


class Planned(_Opaque):
    """A ufunc's call that has not been made."""

    __array_ufunc__ = None
    __eq__ = __ne__ = _Opaque.__array__  # Python would compare the objects themselves.

    def __init__(self, ufunc: np.ufunc, inputs: list[Any]) -> None:
        self.ufunc, self.inputs = ufunc, inputs


class _Argument(_Opaque, NDArrayOperatorsMixin):
    def __init__(self, array: Any) -> None:
        self.array, self.dtype = array, array.dtype

    def __array_ufunc__(self, ufunc: Any, method: Any, *inputs: Any, **options: Any) -> Any:
        # An ndarray's `**` has short cuts that `np.power` lacks.
        is_plain = (
            method == "__call__" and not options and ufunc.nout == 1 and ufunc is not np.power
        )
        if not is_plain or any(isinstance(item, Planned) for item in inputs):
            raise TypeError
        return Planned(ufunc, [item.array if type(item) is _Argument else item for item in inputs])


def planned(function: Callable[..., Sequence[Any]], values: Sequence[Any]) -> list[Any] | None:
    """For each result a Planned, the first value itself or None. None if it does anything more."""
    given = [_Argument(value) if isinstance(value, np.ndarray) else value for value in values]
    try:
        results = function(*given)
    except (TypeError, AttributeError):
        return None
    if all(result is None or result is given[0] or type(result) is Planned for result in results):
        return [values[0] if result is given[0] else result for result in results]
    return None
