"""Shares the parts of a large job among a few threads. NumPy releases the GIL while it computes.

There are as many as BLAS has, so whatever limits BLAS limits these too. OpenBLAS's own threads
spin on their cores for a while after each product, and ours gain nothing beside them. So the parts
run on those where it is known to lend them, and on a pool of our own elsewhere.
"""

from __future__ import annotations

import collections
import contextvars
import ctypes
import functools
import os
import queue
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from runtime.scopes import ensured

_MOST = 4  # More would mostly wait for the GIL.
# How builds of OpenBLAS decorate their names. The last is any BLAS's plain Fortran name.
_DECORATIONS = (("scipy_", "64_"), ("scipy_", ""), ("", "64_"), ("", ""))
_Routine = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


class _Pool:
    """Helpers that sleep until there is a job."""

    def __init__(self) -> None:
        self.turn = threading.Lock()  # One job has the helpers at a time.
        self.calls: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self.helpers: list[threading.Thread] = []
        self.not_before = 0.0

    def grow(self, size: int) -> None:
        while len(self.helpers) < size:
            helper = threading.Thread(
                target=_serve, args=(self.calls,), name="gradsmith", daemon=True
            )
            helper.start()
            self.helpers.append(helper)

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
def blas_libraries() -> list[Any]:
    """threadpoolctl's controller for each BLAS in this process."""
    import threadpoolctl  # It is slow to import, and small jobs never need it.

    return list(threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers)


def _numpys_blas() -> Any:
    """A wheel keeps its own BLAS in a folder that is named for it."""
    found = blas_libraries()
    return min(found, key=lambda blas: "numpy" not in Path(blas.filepath).parts[-2], default=None)


def blas_function(name: str) -> Any:
    """A function of NumPy's BLAS, or None."""
    blas = _numpys_blas()
    library = ctypes.CDLL(blas and blas.filepath)
    return next(filter(None, (getattr(library, a + name + b, None) for a, b in _DECORATIONS)), None)


def lends_threads(blas: Mapping[str, object]) -> bool:
    """Whether its undocumented way to run a job is the one that we know."""
    kind = blas["internal_api"], blas.get("threading_layer"), str(blas["version"])[:4]
    return kind == ("openblas", "pthreads", "0.3.")


@functools.cache
def lender() -> Any:
    """OpenBLAS's function that runs a routine on its threads, or None unless a trial of it works."""
    blas = _numpys_blas()
    function = blas_function("gotoblas_pthread") if blas and lends_threads(blas.info()) else None
    runs: list[object] = []
    if function is not None:
        function(1, _Routine(runs.append), None, 0)
    return function if len(runs) == 1 else None


@functools.cache
def cores() -> int:
    """How many this process should use, where BLAS does not say."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    if asked.isdecimal() and int(asked):
        return int(asked)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def count(shares: int) -> int:
    """The threads for a job that would repay up to `shares` of them."""
    if shares < 2:
        return 1
    return min(shares, _MOST, *([blas.num_threads for blas in blas_libraries()] or [cores()]))


def each(work: Callable[[Any], Any], parts: Sequence[Any], threads: int) -> None:
    """Call `work` on every part, in any order. A nested or concurrent job runs alone."""
    threads = min(threads, len(parts))
    if threads < 2 or time.monotonic() < _pool.not_before or _pool.turn.locked():
        for part in parts:
            work(part)
        return
    job = _Job(work, iter(parts), threads - 1)
    with _pool.turn:
        limits = [(blas, blas.num_threads) for blas in blas_libraries()]
        with ensured(_limit, limits), ensured(job.finish):
            _limit([(blas, 1) for blas, _ in limits])  # A part's products stay on its own thread.
            start = time.monotonic()
            # Another thread could fork, or set BLAS's thread count, and either would then hang.
            if threading.active_count() == 1 + len(_pool.helpers) and lender() is not None:
                context = contextvars.copy_context()
                most = min(threads, *[count for _, count in limits])
                lender()(most, _Routine(lambda _: job.drain(context.copy())), None, 0)
            else:
                _pool.grow(threads - 1)
                for place in job.places:
                    _pool.calls.put(functools.partial(job.help, place, contextvars.copy_context()))
            for part in job.waiting if not job.errors else ():
                work(part)
                job.done = time.monotonic()
    if job.errors:
        raise job.errors.pop(0)
    # On a busy machine a thread may wait a whole time slice for a core, and the caller with it.
    end, done = time.monotonic(), max(job.done, start)
    if end - done > done - start + 0.0005:
        _pool.not_before = end + min(16 * (end - done), 0.25)


def _limit(limits: list[tuple[Any, int]]) -> None:
    for blas, threads in limits:
        blas.set_num_threads(threads)


class _Job:
    def __init__(self, work: Callable[[Any], Any], waiting: Iterator[Any], helpers: int) -> None:
        self.work: Callable[[Any], Any] | None = work
        self.waiting = waiting
        self.places = [threading.Lock() for _ in range(helpers)]  # Held while a helper is at work.
        self.errors: list[BaseException] = []
        self.caller = threading.get_ident()
        self.done = 0.0  # When the caller finished its last part.

    def help(self, place: threading.Lock, context: contextvars.Context) -> None:
        with place:
            self.drain(context)

    def drain(self, context: contextvars.Context) -> None:
        """The caller's context carries NumPy's error state."""
        try:
            for part in self.waiting:
                assert self.work is not None
                context.run(self.work, part)
                if threading.get_ident() == self.caller:
                    self.done = time.monotonic()
        except BaseException as error:
            self.errors.append(error)

    def finish(self) -> None:
        """Wait for the parts that have begun. A helper that comes late finds nothing to do."""
        collections.deque(self.waiting, maxlen=0)
        for place in self.places:
            with place:
                pass
        self.work = None  # It holds the caller's arrays.
