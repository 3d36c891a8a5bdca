"""Python's numbers raise when they are divided by zero, where NumPy's only warn.

To tell the two apart costs time at every operator, so it is done only in a file that names the error.
"""

from __future__ import annotations

import linecache
from collections.abc import Callable
from typing import Any

import numpy as np

from gradsmith.frontend.assumptions import never
from gradsmith.frontend.origins import library_of
from gradsmith.numpy._array import lift, ndarray
from gradsmith.numpy._conversions import NUMBER
from gradsmith.numpy._values import is_tracing

_DIVISIONS = ("truediv", "floordiv", "mod")


def names_the_error(filename: str) -> bool:
    return not library_of(filename) and "ZeroDivisionError" in "".join(linecache.getlines(filename))


def as_python(compute: Callable[[str, Any, Any], Any], name: str, left: object, right: Any) -> Any:
    """An operator whose result stands for one of Python's numbers if both operands do."""
    if not (_is_pythons(left) and _is_pythons(right)) or ndarray not in (type(left), type(right)):
        return compute(name, left, right)
    if name.endswith(_DIVISIONS):
        if is_tracing() and type(right) is ndarray:  # The call then fails, and is made eagerly.
            right = lift(np.where(never(right == 0, "division by zero"), np.nan, right))[()]
        elif right == 0:
            raise ZeroDivisionError("float division by zero")
    result = compute(name, left, right)
    result._scalar = NUMBER
    return result


def _is_pythons(value: object) -> bool:
    if type(value) is ndarray:
        return value._scalar == NUMBER and value.dtype.kind in "fc"
    return type(value) in (int, float, complex)
