"""Shares the parts of a large job among a few threads. NumPy releases the GIL while it computes.

OpenBLAS's threads spin on their cores for a while after each product, and threads of our own would
gain nothing beside them. So where OpenBLAS lends its threads, the parts run on those, unless the
program has other threads of its own.
"""

import _thread
import contextvars
import ctypes
import functools
import importlib
import os
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

_MOST = 4  # More would mostly wait for the GIL.
# How builds of OpenBLAS decorate their names. The last is any BLAS's plain Fortran name.
_DECORATIONS = (("scipy_", "64_"), ("scipy_", ""), ("", "64_"), ("", ""))
_Routine = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


class _Turn:
    """One job has the threads at a time. Any other, nested or concurrent, runs alone."""

    lock = _thread.allocate_lock()
    not_before = 0.0


@functools.cache
def blas_function(name: str) -> Any:
    """A function of the BLAS that NumPy is linked to, or None."""
    library = ctypes.CDLL(importlib.import_module("numpy._core._multiarray_umath").__file__)
    found = (getattr(library, prefix + name + suffix, None) for prefix, suffix in _DECORATIONS)
    return next(filter(None, found), None)


@functools.cache
def cores() -> int:
    """How many this process should use, where OpenBLAS does not say."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    if asked.isdecimal() and int(asked):
        return int(asked)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def count(shares: int) -> int:
    """The threads for a job that would repay up to `shares` of them."""
    if shares < 2:
        return 1
    return min(shares, _MOST, (blas_function("openblas_get_num_threads") or cores)())


def each(work: Callable[[Any], Any], parts: Sequence[Any], threads: int) -> None:
    """Call `work` on every part, in any order."""
    waiting = iter(parts)
    threads = min(threads, len(parts))
    if threads > 1 and time.monotonic() >= _Turn.not_before and _Turn.lock.acquire(False):
        try:
            _share(work, waiting, threads)
        finally:
            _Turn.lock.release()
    for part in waiting:
        work(part)


def _share(work: Callable[[Any], Any], waiting: Any, threads: int) -> None:
    context = contextvars.copy_context()  # It carries NumPy's error state.
    errors: list[BaseException] = []
    ends: list[float] = []

    def drain(_: Any = None) -> None:
        try:
            own = context.copy()
            for part in waiting:
                own.run(work, part)
                ends.append(time.monotonic())
        except BaseException as error:
            errors.append(error)

    start = time.monotonic()
    # Another Python thread could fork, or set BLAS's thread count, and either would then hang.
    may_borrow = blas_function("gotoblas_pthread") and len(sys._current_frames()) == 1
    (_borrowing if may_borrow else _starting)(drain, threads)
    if errors:
        raise errors.pop(0)
    # On a busy machine a thread may wait a whole time slice for a core, and the caller with it.
    end, done = time.monotonic(), max(ends, default=start)
    if end - done > done - start + 0.0005:
        _Turn.not_before = end + min(16 * (end - done), 0.25)


def _borrowing(drain: Callable[[Any], None], threads: int) -> None:
    """Meanwhile each product stays on its own thread, since it could wait for ever for these."""
    limit, before = (
        blas_function("openblas_set_num_threads"),
        blas_function("openblas_get_num_threads")(),
    )
    try:
        limit(1)
        blas_function("gotoblas_pthread")(min(threads, before), _Routine(drain), None, 0)
    finally:
        limit(before)


def _starting(drain: Callable[[], None], threads: int) -> None:
    from concurrent.futures import ThreadPoolExecutor  # It is slow to import, and seldom needed.

    with ThreadPoolExecutor(threads - 1) as pool:
        for _ in range(threads - 1):
            pool.submit(drain)
        drain()
