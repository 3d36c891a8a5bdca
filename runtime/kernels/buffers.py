"""A bounded pool of memory for large temporaries.

malloc hands a large block back to the system when it is freed, and the next array of that size
pays a page fault for every 4 KiB that it touches. That costs more than most arithmetic on it.
"""

import itertools
import math
import tracemalloc
import weakref
from collections import defaultdict, deque
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

SMALLEST = 1 << 17  # Bytes. malloc reuses smaller blocks by itself.
IDLE_BYTES = 1 << 28
IDLE_BLOCKS = 256
_ALIGNMENT = 64


class Block(np.ndarray):
    """Pooled memory.

    NumPy points a view at the first base of another type than its own. So every view of a leased
    array holds that array and not the block, and the lease ends when the array dies.
    """

    start: int  # Where the aligned part begins.
    end: Callable[["_Lease"], None]  # Takes a lease that has ended.
    tenant: "_Tenant"  # Only a view of the block has one, since its lease holds the block.


class _Tenant:
    """Dies with a leased array. A lease cannot watch the array itself, since NumPy 2.6 lets go of
    an array's base, and so of the lease, before it tells the watchers."""

    __slots__ = ("__weakref__", "lease")
    lease: "_Lease"


class _Lease(weakref.ref[Any]):
    """Watches a tenant, and holds the memory that is free again once that is gone."""

    __slots__ = ("memory",)
    memory: Block


# A lease ends at any moment and in any thread, so all that it does is join a queue, by a call in
# which no Python code runs that Ctrl-C could cut short. Each queue is bounded for its largest size.
_ended: dict[int, deque[_Lease]] = {
    size: deque(maxlen=IDLE_BYTES // size) for size in (1 << 20, 1 << 22, 1 << 24, IDLE_BYTES // 4)
}
_idle: dict[int, Block] = {}  # Oldest first. Every step on it is one atomic call.
_keys = itertools.count()
_keys_by_size = defaultdict[int, deque[int]](lambda: deque(maxlen=IDLE_BLOCKS))  # Some are stale.
_room = IDLE_BYTES  # About how much more may be idle. It is counted afresh when it runs out.


def empty(shape: tuple[int, ...], dtype: DTypeLike) -> Any:
    """An uninitialised C-ordered array, whose memory returns to the pool when it dies."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    # A memory profiler should see each array's own lifetime, and not the pool's.
    if not SMALLEST <= size <= IDLE_BYTES // 4 or tracemalloc.is_tracing():
        return np.empty(shape, dtype)
    memory = _take(-(-size // SMALLEST) * SMALLEST + _ALIGNMENT)
    block = memory.view()
    array = np.ndarray(shape, dtype, block, memory.start)
    block.tenant = tenant = _Tenant()
    tenant.lease = _Lease(tenant, memory.end)
    tenant.lease.memory = memory
    return array


def zeros(shape: tuple[int, ...], dtype: DTypeLike) -> Any:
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
    global _room
    for queue in _ended.values():
        while queue:
            try:
                memory = queue.popleft().memory
            except IndexError:  # Another thread was quicker.
                break
            key, _room = next(_keys), _room - len(memory)
            _idle[key] = memory
            _keys_by_size[len(memory)].append(key)
    found, keys = None, _keys_by_size[size]
    try:
        while found is None:
            found = _idle.pop(keys.pop(), None)  # The newest may still be in the cache.
        _room += size
    except IndexError:
        found = Block(size, np.uint8)
        found.start = -found.ctypes.data % _ALIGNMENT
        found.end = next(q for most, q in _ended.items() if size - _ALIGNMENT <= most).append
    if _room < 0 or len(_idle) > IDLE_BLOCKS:
        idle = _idle.copy()
        _room = IDLE_BYTES - sum(map(len, idle.values()))
        for key, oldest in idle.items():
            if _room >= 0 and len(_idle) <= IDLE_BLOCKS:
                break
            _idle.pop(key, None)
            _room += len(oldest)
    return found
