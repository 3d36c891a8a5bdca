"""Who else can see an array's memory.

Reference counts answer that exactly, whatever a formula, a hook or a user's solver did with the
array. Every doubt, such as a debugger holding a frame, raises a count and so errs towards a copy.
"""

from __future__ import annotations

from sys import getrefcount
from typing import Any

import numpy as np

from runtime.dtypes import PUBLIC
from runtime.kernels import buffers
from runtime.tensor import Array


def root_of(array: Array) -> Any:
    """The array that holds the memory which `array` is a view of, or `array` itself."""
    while (base := array.base) is not None:
        if not isinstance(base, np.ndarray):
            base = getattr(base, "base", None)  # `as_strided` puts a carrier in between.
        if not isinstance(base, np.ndarray) or type(base) is buffers.Block:
            break
        array = base
    return array


def _count(array: np.ndarray) -> tuple[int, int]:
    return getrefcount(array), getrefcount(array.base)


def _calibrate() -> tuple[int, int]:
    array = np.empty(2)[:]
    return _count(array)


_ALONE, _BASE_ALONE = _calibrate()


def unshared(array: object) -> bool:
    """Whether one local variable of the caller is all that can reach this writable memory."""
    if getrefcount(array) > _ALONE or type(array) is not np.ndarray:
        return False
    if array.base is None or type(array.base) is buffers.Block:
        return array.flags.writeable and (array.flags.owndata or array.base is not None)
    return (
        getrefcount(array.base) <= _BASE_ALONE
        and type(array.base) is np.ndarray
        and (array.base.flags.owndata or type(array.base.base) is buffers.Block)
        and array.nbytes == array.base.nbytes  # A part would keep the whole alive.
        and array.flags.writeable
    )


def _sees_other_holders() -> bool:
    """Whether a second variable, a list and a view each show in the counts, as they do in CPython."""
    array = np.empty(2)
    alias = array
    misses = [unshared(array)]
    held = [alias]
    del alias
    misses.append(unshared(array))
    view = held.pop()[:]
    return not any([*misses, unshared(array), unshared(view)])


if not _sees_other_holders():
    _ALONE = -1  # No count is that low, so every array is taken to be shared, and is copied.


def _counts_the_callers_variable() -> bool:
    def callee(parameter: np.ndarray) -> bool:
        return unshared(parameter)

    array = np.empty(2)
    return not callee(array)


# Whether `unshared` may be asked of a parameter. From Python 3.14 a parameter can borrow the
# caller's reference, and then an array that the caller keeps looks like a temporary.
PARAMETERS_COUNT = _counts_the_callers_variable()


def fresh(value: Any) -> Any:
    """The result of a `forward` as an array that nothing else holds. Pass it as a temporary."""
    if not unshared(value):
        value = as_array(value)
    if value.dtype not in PUBLIC:
        raise TypeError(f"the result must hold numbers, got {value.dtype} values")
    return value


def fresh_each(values: object, count: int | None = None) -> list[Any]:
    """`fresh` for each of several results."""
    if not isinstance(values, tuple | list) or count not in (None, len(values)):
        got = len(values) if isinstance(values, tuple | list) else f"one {type(values).__name__}"
        raise TypeError(f"expected {count or 'a list of'} results, got {got}")
    values = list(reversed(values))
    return [fresh(values.pop()) for _ in range(len(values))]


def as_array(value: object) -> Any:
    """A private copy, and a NumPy scalar where there are no axes."""
    if type(value) is np.ndarray and value.ndim:
        return buffers.copy(value) if value.flags.c_contiguous else value.copy(order="K")
    array = np.array(value)
    return array if array.ndim or array.dtype not in PUBLIC else array[()]


def read_only(value: Any) -> Any:
    """What code that we cannot see into is given: real ndarrays that it cannot write to."""
    if isinstance(value, np.ndarray | np.generic):
        view = np.asarray(value).view()
        view.flags.writeable = False
        return view
    if type(value) in (list, tuple):
        return type(value)(read_only(item) for item in value)
    return value
