"""Private copies of ndarray operands, since writes to a plain ndarray cannot be seen."""

from __future__ import annotations

import functools
import weakref
from typing import Any

import numpy as np

from runtime.kernels import blocks

_CHUNK = 1 << 16
_HUGE = 1 << 22  # Bytes from which NumPy asks for huge pages.

# By the operand's place in memory, so that `data.T` finds the snapshot of an earlier `data.T`.
# A snapshot lives as long as some node has it saved.
_snapshots: dict[Any, weakref.ref[Any]] = {}


def snapshot(array: np.ndarray) -> Any:
    """A copy of `array`: the one made before, for as long as the contents stay the same."""
    if array.nbytes <= 512:  # Looking would cost more than the copy.
        return array.copy("K")
    key = array.__array_interface__["data"][0], array.shape, array.strides, array.dtype
    earlier = _snapshots.get(key)
    copy = earlier and earlier()
    if copy is None or not _same_bits(array, copy):
        if array.flags.c_contiguous and array.nbytes < _HUGE:
            copy = np.ndarray(array.shape, array.dtype, array.tobytes())
        else:
            copy = array.copy(order="K")
        _snapshots[key] = weakref.ref(copy, functools.partial(_snapshots.pop, key))
        copy.flags.writeable = False  # It is shared, and a composite may hand out a view of it.
    return copy


def kept(array: Any) -> Any:
    """A copy for one node to save, in the same layout."""
    if not array.ndim:
        return +array
    return array.copy("K") if array.size < blocks.LARGE else blocks.apply_ufunc(np.positive, array)


def _same_bits(first: np.ndarray, second: Any) -> bool:
    """Unlike `==`, this takes NaN for NaN and tells the zeros apart."""
    if type(second.base) is bytes:  # Those are compared where they lie, and far sooner.
        return second.base.startswith(first.data)
    if first.size <= _CHUNK // 16:
        return bool(first.tobytes() == second.tobytes())
    if first.dtype.kind == "c":
        return _same_bits(first.real, second.real) and _same_bits(first.imag, second.imag)
    bits = f"u{first.itemsize}"
    first, second = first.view(bits), second.view(bits)
    rows = max(1, _CHUNK * len(first) // first.size)
    return all(
        np.array_equal(first[at : at + rows], second[at : at + rows])
        for at in range(0, len(first), rows)
    )
