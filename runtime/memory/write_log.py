"""The log of in-place writes, which tells whether a saved value still holds what was saved.

Nodes and writes draw their stamps from one clock, so saving a value costs nothing: it is intact
unless its memory has a write with a later stamp than its node. Logs belong to buffers and not to
tensors, so views, `detach()` and `from_numpy` all share them.
"""

from __future__ import annotations

import functools
import itertools
import math
import os
import threading
import weakref
import zlib
from collections import deque
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from runtime.memory.ownership import root_of
from runtime.memory.strides import promises, settled
from runtime.tensor import ARRAYS, Array, Tensor

tick = itertools.count(1).__next__
latest = 0  # The last write's stamp. Nodes younger than it need no check.
before_write: list[Any] = []  # Called with each buffer's ids, and the buffer, before it changes.

_logs: dict[int, _Log] = {}
_lock = threading.RLock()


def _renew_lock() -> None:
    """A thread that held it at the fork does not exist in the child."""
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


class _Log:
    """The writes to one buffer."""

    def __init__(self, root: np.ndarray) -> None:
        self.version = 0
        self.whole = 0  # The stamp of the last write to all of it.
        self.cells: Any = None  # A stamp for each element, after a write to a part.
        self.low = self.unit = 0
        self.recent: deque[int] = deque(maxlen=256)  # Only to number versions in a message.
        self.scalar: Any = None
        self.sealed = 0  # The stamp at which an ndarray got to share the buffer.
        self.contents: Any = None  # What it held then: a checksum, or later a copy of its bytes.
        self.ids: list[int] = []
        self.watches: list[weakref.ref[Any]] = []
        self.root: Any = weakref.ref(root)
        self.answer_to(id(root))

    def answer_to(self, key: int) -> None:
        # A callback that is written in Python could be interrupted, and leave the log behind.
        self.watches.append(weakref.ref(self.root(), functools.partial(_logs.pop, key)))
        self.ids.append(key)

    def open_seal(self) -> None:
        """Trade the checksum for a copy, which can answer for a part. If it fails, none is kept."""
        if type(self.contents) is int:
            now = _bytes_of(self.root())
            self.contents = now.copy() if zlib.crc32(now) == self.contents else None

    def is_as_sealed(self, array: np.ndarray) -> bool:
        self.open_seal()
        if self.contents is None:
            return False
        if type(array) is not np.ndarray:
            array = self.root()
        offset = array.__array_interface__["data"][0] - byte_bounds(self.root())[0]
        then = np.ndarray(array.shape, array.dtype, self.contents, offset, array.strides)
        return bool(then.tobytes() == array.tobytes())

    def cells_of(self, array: np.ndarray) -> Any:
        """The stamps under `array`, with one more axis for the parts of a complex number.

        It is None if the array's elements are out of step with the buffer's.
        """
        if self.cells is None:
            root = root_of(array)
            self.low, high = byte_bounds(root)
            self.unit = math.gcd(8, root.itemsize // (2 if root.dtype.kind == "c" else 1))
            self.cells = np.zeros((high - self.low) // self.unit, np.int64)
        offset = array.__array_interface__["data"][0] - self.low
        if math.gcd(offset, array.itemsize, *array.strides) % self.unit:
            return None
        scale = 8 // self.unit
        strides = array.strides if scale == 1 else [stride * scale for stride in array.strides]
        shape = (*array.shape, array.itemsize // self.unit)
        return np.ndarray(shape, np.int64, self.cells, offset * scale, (*strides, 8))


def _log_of(root: np.ndarray) -> _Log:
    return _logs.get(id(root)) or _logs.setdefault(id(root), _Log(root))


def _bytes_of(root: np.ndarray) -> Any:
    return root.ravel("K").view(np.uint8)


def addressable(tensor: Tensor) -> np.ndarray:
    """A plain tensor's values as an ndarray that may be aliased, with the strides it is promised."""
    array = tensor._array
    if type(array) is not np.ndarray:
        return in_memory(tensor)
    if promises and id(array) in promises:
        tensor._array = array = settled(array)
    return array


def in_memory(tensor: Tensor) -> np.ndarray:
    """A plain tensor's values as an ndarray, which a NumPy scalar becomes once it is written."""
    array = tensor._array
    if type(array) is np.ndarray:
        return array
    tensor._array = cell = np.array(array)
    if array.dtype.kind in "fc" and id(array) not in _logs:
        # Nodes that saved the scalar must see later writes, as they would with any other shape.
        log = _log_of(cell)
        log.scalar = array
        log.answer_to(id(array))
        _logs[id(array)] = log
    return cell


def seal(root: np.ndarray) -> None:
    """Note what a buffer holds, since from now on it may be written to without a word."""
    global latest
    log = _log_of(root)
    log.contents = zlib.crc32(_bytes_of(root))
    with _lock:
        latest = log.sealed = tick()


def note_write(array: np.ndarray, key: object = None) -> None:
    """Log that `array`, or `array[key]`, is about to be overwritten."""
    global latest
    if not array.size:
        return
    root = array if array.base is None else root_of(array)
    log = _logs.get(id(root)) or _log_of(root)
    for listener in before_write:
        listener(log.ids, root)
    if log.sealed:
        if key is None and array.nbytes == root.nbytes:
            log.sealed, log.contents = 0, None  # No older node can use any of it after this.
        else:
            log.open_seal()
    with _lock:
        latest = stamp = tick()
        log.version += 1
        log.recent.append(stamp)
        whole = key is None and array.nbytes == root.nbytes
        cells = None if whole else log.cells_of(array)
        if cells is None:
            log.whole, log.cells = stamp, None
        else:
            cells[... if key is None else key] = stamp


def writable(tensor: Tensor) -> np.ndarray:
    """A plain tensor's ndarray, for a write that the graph is not to record."""
    array = addressable(tensor)
    note_write(array)
    return array


def version(array: Array) -> int:
    log = _logs.get(id(root_of(array)))
    return log.version if log else 0


def unwritten(values: tuple[Any, ...], stamp: int) -> bool:
    """A quick proof that no buffer among a node's saved values was written after `stamp`."""
    for value in values:
        if value is not None:
            if not isinstance(value, ARRAYS):
                return False
            log = _logs.get(id(value if value.base is None else root_of(value)))
            if log is not None and (log.sealed > stamp or (log.recent and log.recent[-1] > stamp)):
                return False
    return True


def overwritten_since(array: np.ndarray, stamp: int) -> str | None:
    """What happened in words, if any element of `array` was written after `stamp`."""
    log = _logs.get(id(root_of(array)))
    if log is None or not array.size:
        return None
    if _is_logged(log, array, stamp):
        later = sum(write > stamp for write in log.recent)
        bound = " or earlier" if later == log.recent.maxlen else ""
        return f"is at version {log.version}, but was saved at version {log.version - later}{bound}"
    if log.sealed > stamp and not log.is_as_sealed(array):
        return "was changed through an ndarray that shares its memory"
    return None


def _is_logged(log: _Log, array: np.ndarray, stamp: int) -> bool:
    if not log.recent or log.recent[-1] < stamp:
        return False
    cells = log.cells_of(array) if log.whole < stamp and type(array) is np.ndarray else None
    return cells is None or bool(cells.max() >= stamp)
