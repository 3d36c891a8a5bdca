"""Shares the parts of a large job among a few threads. NumPy releases the GIL while it computes.

There are as many as BLAS has, so whatever limits BLAS limits these too. OpenBLAS's own threads
spin on their cores for a while after each product, and ours gain nothing beside them. Where a job
finds the cores taken, the jobs that follow run on the calling thread for a while.
"""

from __future__ import annotations

import collections
import contextlib
import contextvars
import functools
import os
import queue
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Generic, TypeVar

from runtime.scopes import ensured, scope

if TYPE_CHECKING:
    from threadpoolctl import ThreadpoolController

_MOST = 4  # More would mostly wait for the GIL.
_MOST_CREDIT, _SLACK = 0.02, 0.001  # Seconds.
_Part = TypeVar("_Part")


class _Pool:
    """Helpers that sleep until there is a job."""

    def __init__(self) -> None:
        self.turn = threading.Lock()  # One job has the helpers at a time.
        self.calls: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self.helpers: list[threading.Thread] = []
        self.credit = 0.0  # Seconds that the helpers have lately saved, less those they cost.
        self.not_before = 0.0

    def grow(self, size: int) -> None:
        while len(self.helpers) < size:
            helper = threading.Thread(
                target=_serve, args=(self.calls,), name="gradsmith", daemon=True
            )
            helper.start()
            self.helpers.append(helper)

    def settle(self, saved: float) -> None:
        """On a busy machine a helper may wait a whole time slice for a core, and the caller with
        it. Working alone for a while keeps such losses to a small share of the time."""
        self.credit = min(self.credit + saved, _MOST_CREDIT)
        if self.credit < -_SLACK:
            self.not_before = time.monotonic() + min(-100 * self.credit, 0.5)
            self.credit = 0.0

    def dismiss(self) -> None:
        """Python warns of a fork that leaves threads behind."""
        if not self.turn.locked():
            calls, helpers = self.calls, self.helpers
            self.calls, self.helpers = queue.SimpleQueue(), []
            calls.put(None)
            for helper in helpers:
                helper.join()


def _serve(calls: queue.SimpleQueue[Callable[[], None] | None]) -> None:
    for call in iter(calls.get, None):
        call()
    calls.put(None)  # For the next helper.


_pool = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_pool.dismiss, after_in_child=functools.partial(_Pool.__init__, _pool)
    )


@functools.cache
def blas() -> ThreadpoolController:
    """The BLAS libraries of this process."""
    import threadpoolctl  # It is slow to import, and small jobs never need it.

    return threadpoolctl.ThreadpoolController().select(user_api="blas")


@functools.cache
def cores() -> int:
    """How many this process should use, where BLAS does not say."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    if asked.isdecimal() and int(asked):
        return int(asked)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def allowed() -> int:
    """The most threads that one job may use."""
    return min((library.num_threads for library in blas().lib_controllers), default=cores())


def count(shares: int) -> int:
    """The threads for a job that would repay up to `shares` of them."""
    if shares < 2 or time.monotonic() < _pool.not_before:
        return 1
    return min(shares, _MOST, allowed())


def each(
    work: Callable[[_Part], object], parts: Sequence[_Part], threads: int, uses_blas: bool = True
) -> None:
    """Call `work` on every part, in any order. A nested or concurrent job runs alone."""
    threads = min(threads, len(parts))
    if threads < 2 or _pool.turn.locked():
        for part in parts:
            work(part)
        return
    job = _Job(work, iter(parts), threads - 1)
    with _pool.turn, _serial_blas() if uses_blas else contextlib.nullcontext(), ensured(job.finish):
        start, used = time.monotonic(), time.thread_time()
        _pool.grow(threads - 1)
        for place in job.places:
            _pool.calls.put(functools.partial(job.help, place, contextvars.copy_context()))
        own = 0
        for part in job.waiting:
            work(part)
            own += 1
        # The helpers' parts would have taken the caller as long as its own did.
        alone = (time.thread_time() - used) * len(parts) / max(own, 1)
    if job.errors:
        raise job.errors.pop(0)
    _pool.settle(alone - (time.monotonic() - start))


@scope
def _serial_blas() -> Iterator[None]:
    """Keep each part's products on its own thread."""
    with ensured(blas().limit().restore_original_limits):
        blas().limit(limits=1)
        yield


class _Job(Generic[_Part]):
    def __init__(
        self, work: Callable[[_Part], object], waiting: Iterator[_Part], helpers: int
    ) -> None:
        self.work: Callable[[_Part], object] | None = work
        self.waiting = waiting
        self.places = [threading.Lock() for _ in range(helpers)]  # Held while a helper is at work.
        self.errors: list[BaseException] = []

    def help(self, place: threading.Lock, context: contextvars.Context) -> None:
        """The caller's context carries NumPy's error state."""
        with place:
            try:
                for part in self.waiting:
                    assert self.work is not None
                    context.run(self.work, part)
            except BaseException as error:
                self.errors.append(error)

    def finish(self) -> None:
        """Wait for the parts that have begun. A helper that comes late finds nothing to do."""
        collections.deque(self.waiting, maxlen=0)
        for place in self.places:
            with place:
                pass
        self.work = None  # It holds the caller's arrays.
