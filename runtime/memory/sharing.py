"""Memory that a plain ndarray can write to unseen, as after `from_numpy` or `numpy()`.

A node that is made once a buffer is shared saves a copy. One that was made before has the buffer
itself, so the write log seals that, and backward finds out whether the contents have changed.
"""

from __future__ import annotations

import functools
import weakref
from typing import Any

import numpy as np

from runtime.memory import write_log
from runtime.memory.ownership import root_of
from runtime.memory.snapshots import snapshot

shared: dict[int, weakref.ref[Any]] = {}  # The buffers, by id.


def share(array: np.ndarray, may_be_saved: bool) -> np.ndarray:
    """A view of `array` for the other side to keep."""
    root = root_of(array)
    key = id(root)
    if key not in shared and (root.flags.writeable or not may_be_saved):
        if may_be_saved:
            write_log.seal(root)
        shared[key] = weakref.ref(root, functools.partial(shared.pop, key))
    return array.view()


def is_shared(array: np.ndarray) -> bool:
    return id(array if array.base is None else root_of(array)) in shared


def protected(saved: Any) -> Any:
    """A node's saved values, or a list among them, with a copy of each that is shared."""
    for value in saved:
        if type(value) is list or (type(value) is np.ndarray and is_shared(value)):
            return type(saved)(map(_protected, saved))
    return saved


def _protected(value: object) -> Any:
    if type(value) is list:
        return protected(value)
    return snapshot(value) if type(value) is np.ndarray and is_shared(value) else value
