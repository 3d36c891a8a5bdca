"""A bounded pool of memory for large temporaries.

malloc hands a large block back to the system when it is freed, and the next array of that size
pays a page fault for every 4 KiB that it touches. That costs more than most arithmetic on it.
"""

import _tracemalloc
import math
import weakref
from typing import Any

import numpy as np

SMALLEST = 1 << 17  # Bytes. malloc reuses smaller blocks by itself.
IDLE_BYTES = 1 << 28
IDLE_BLOCKS = 256
_ALIGNMENT = 64


class Block(np.ndarray):
    """Pooled memory.

    NumPy points a view at the first base of another type than its own. So every view of a leased
    array holds that array and not the block, and the lease ends when the array dies.
    """

    start: int


# Oldest first. Leases end at any moment and in any thread, so every step is one atomic dict call.
_idle: dict[int, Block] = {}
_leases: dict[int, tuple["weakref.ref[Any]", Block]] = {}


def empty(shape: tuple[int, ...], dtype: Any) -> Any:
    """An uninitialised C-ordered array, whose memory returns to the pool when it dies."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    # A memory profiler should see each array's own lifetime, and not the pool's.
    if not SMALLEST <= size <= IDLE_BYTES // 4 or _tracemalloc.is_tracing():
        return np.empty(shape, dtype)
    block = _take(-(-size // SMALLEST) * SMALLEST + _ALIGNMENT)
    array = np.ndarray(shape, dtype, block, block.start)
    lease = weakref.ref(array, _give_back)
    _leases[id(lease)] = lease, block
    return array


def zeros(shape: tuple[int, ...], dtype: Any) -> Any:
    if not SMALLEST <= math.prod(shape) * np.dtype(dtype).itemsize <= IDLE_BYTES // 4:
        return np.zeros(shape, dtype)  # Pages of a huge one that are never touched cost nothing.
    array = empty(shape, dtype)
    array.reshape(-1).view(np.uint8).fill(0)  # Only bytes get memset's speed.
    return array


def copy(array: Any) -> Any:
    """A C-ordered copy."""
    if array.nbytes < SMALLEST:
        return np.array(array, order="C")
    result = empty(array.shape, array.dtype)
    result[...] = array
    return result


def _take(size: int) -> Block:
    for key, block in reversed(_idle.copy().items()):  # The newest may still be in the cache.
        if block.size == size and _idle.pop(key, None) is block:
            return block
    block = Block(size, np.uint8)
    block.start = -block.ctypes.data % _ALIGNMENT
    return block


def _give_back(lease: "weakref.ref[Any]") -> None:
    _, block = _leases.pop(id(lease))
    _idle[id(block)] = block
    blocks = _idle.copy()
    excess = sum(map(len, blocks.values())) - IDLE_BYTES
    for key, oldest in blocks.items():
        if excess <= 0 and len(_idle) <= IDLE_BLOCKS:
            break
        _idle.pop(key, None)
        excess -= oldest.size
