"""Runs pointwise code on large arrays one cache-sized block at a time.

Temporaries then stay in the cache and never reach the size at which they cost page faults.
"""

import contextvars
import functools
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from runtime.kernels import buffers

LARGE = 1 << 16  # Elements.
BLOCK_BYTES = 1 << 17
_SHARE = 1 << 19  # Elements, for each thread at the least.
_SHARED_BLOCK_BYTES = 1 << 19  # Threads wait for each other between NumPy's calls, so make fewer.
_MOST_THREADS = 4


class Layout:
    """A dense order of axes in memory, in which several arrays can be walked as one axis."""

    def __init__(self, like: Any) -> None:
        self.shape: tuple[int, ...] = like.shape
        self.size: int = like.size
        self.order = sorted(range(like.ndim), key=lambda axis: -like.strides[axis])

    def flatten(self, value: Any) -> Any:
        """A 1-d view of `value`, the value itself if it has no axes, or else NotImplemented."""
        if not isinstance(value, np.ndarray):
            return value
        if value.size == 1 or (value.size and not any(value.strides)):
            one = value[(0,) * value.ndim]
            return np.broadcast_to(one, (self.size,)) if value.shape == self.shape else one
        if value.shape != self.shape:
            return NotImplemented
        ordered = value.transpose(self.order)
        return ordered.reshape(-1) if ordered.flags.c_contiguous else NotImplemented

    def restore(self, flat: Any) -> Any:
        ordered = flat.reshape([self.shape[axis] for axis in self.order])
        return ordered.transpose(np.argsort(self.order))


def _leading(values: Sequence[Any], shape: tuple[int, ...]) -> Any:
    """The operand whose layout the result should follow."""
    whole = [v for v in values if isinstance(v, np.ndarray) and v.shape == shape]
    return next((v for v in whole if all(v.strides)), whole[0] if whole else None)


def _shape(values: Sequence[Any]) -> tuple[int, ...]:
    shapes = {value.shape for value in values if isinstance(value, np.ndarray)}
    return shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)


@functools.cache
def _cores() -> int:
    asked = os.environ.get("OMP_NUM_THREADS", "")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(int(asked) if asked.isdecimal() else cores or 1, _MOST_THREADS)


def _threads(size: int) -> int:
    return max(1, min(_cores(), size // _SHARE))


def _each_part(work: Callable[[slice], Any], starts: range, threads: int) -> None:
    """NumPy releases the GIL, so threads can share a very long array. Each takes the next part."""
    waiting = iter(starts)

    def drain() -> None:
        for start in waiting:
            work(slice(start, start + starts.step))

    if threads == 1:
        return drain()
    from concurrent.futures import ThreadPoolExecutor  # It is slow to import, and seldom needed.

    with ThreadPoolExecutor(threads - 1) as pool:
        # The context carries NumPy's error state.
        others = [pool.submit(contextvars.copy_context().run, drain) for _ in range(threads - 1)]
        drain()
    for other in others:
        other.result()


def _parts(values: Sequence[Any], part: slice) -> list[Any]:
    return [value[part] if isinstance(value, np.ndarray) else value for value in values]


def apply_ufunc(ufunc: Any, *values: Any) -> Any:
    """`ufunc(*values)` into pooled memory."""
    shape = _shape(values)
    kinds = [type(v) if type(v) in (int, float, complex) else np.asarray(v).dtype for v in values]
    dtype = ufunc.resolve_dtypes((*kinds, None))[-1]
    like = _leading(values, shape)
    if like is None or not all(like.strides):
        return ufunc(*values, out=buffers.empty(shape, dtype))
    threads = _threads(like.size)
    if threads == 1 and like.flags.c_contiguous:
        return ufunc(*values, out=buffers.empty(shape, dtype))
    layout, target = Layout(like), buffers.empty((like.size,), dtype)
    flat = [layout.flatten(value) for value in values]
    if any(value is NotImplemented for value in flat):
        return ufunc(*values, out=layout.restore(target))
    starts = range(0, like.size, _SHARE // 2 if threads > 1 else max(like.size, 1))
    _each_part(lambda part: ufunc(*_parts(flat, part), out=target[part]), starts, threads)
    return layout.restore(target)


def apply(
    function: Callable[..., Sequence[Any]], values: Sequence[Any], reuse: bool = False
) -> Sequence[Any]:
    """`function(*values)`, for a pointwise function that returns a sequence of arrays or None.

    With `reuse`, the first value belongs to the call, and a result may take over its memory.
    """
    like = _leading(values, _shape(values))
    if like is None:
        return function(*values)
    layout = Layout(like)
    flat = [layout.flatten(value) for value in values]
    if any(value is NotImplemented for value in flat):
        return function(*values)
    threads = _threads(like.size)
    step = (BLOCK_BYTES if threads == 1 else _SHARED_BLOCK_BYTES) // like.itemsize
    # The first block shows what the results are.
    size = min(BLOCK_BYTES // like.itemsize, like.size)
    given = _parts(flat, slice(size))
    blocks = function(*given)
    # A result that is the first value, or does not vary, needs no memory of its own.
    results = [values[0] if block is given[0] else block for block in blocks]
    reuse = reuse and not any(
        isinstance(block, np.ndarray) and np.may_share_memory(block, given[0]) for block in blocks
    )
    targets: dict[int, Any] = {}
    for at, block in enumerate(blocks):
        if block is not given[0] and np.shape(block) == (size,):
            if reuse and block.dtype == values[0].dtype and values[0].shape == like.shape:
                targets[at], reuse = flat[0], False
            else:
                targets[at] = buffers.empty((like.size,), block.dtype)
            targets[at][:size] = block
            results[at] = layout.restore(targets[at])

    def work(part: slice) -> None:
        found = function(*_parts(flat, part))
        for at, target in targets.items():
            target[part] = found[at]

    if targets:
        _each_part(work, range(size, like.size, step), threads)
    return results
