"""This process's place in the MPI job, and the guards that keep a fault from hanging the job.

The launcher ends a job in which a rank is killed. Here, a rank that raises aborts the job; a rank
that exits tells the others, in case they wait for it; and every wait has a time limit.
"""

from __future__ import annotations

import atexit
import contextlib
import functools
import os
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from types import TracebackType
from typing import Any, NamedTuple

_FAREWELL_TAG = 32_001
_LOOK_EVERY = 0.5  # Seconds.
_GRACE = 5.0  # For a message that a rank sent just before it left.

_INSTALL = (
    "running across processes needs MPI. Install an MPI library (on Debian, `apt install "
    "openmpi-bin`) and mpi4py (`pip install mpi4py`). Meshes, specs, sharding "
    "rules and complete_layouts work without them."
)


class Wait(NamedTuple):
    """What a rank is blocked in."""

    what: str
    peers: tuple[int, ...]
    is_collective: bool
    since: float


class Job:
    def __init__(self) -> None:
        try:
            from mpi4py import MPI
        except (ImportError, RuntimeError) as error:  # The second: mpi4py found no library.
            raise ImportError(f"{_INSTALL} ({error})") from error
        self.mpi: Any = MPI
        self.world: Any = MPI.COMM_WORLD
        self.rank: int = self.world.Get_rank()
        self.size: int = self.world.Get_size()
        self.timeout = 1800.0
        self._joined: Counter[tuple[int, ...]] = Counter()
        self._wait: Wait | None = None
        self._departed: dict[int, float] = {}  # When each farewell was noticed.
        # Without this level, only the thread that is blocked in MPI may call it.
        self._any_thread = MPI.Query_thread() == MPI.THREAD_MULTIPLE
        if self.size > 1:
            self._guard()

    def join(self, ranks: tuple[int, ...]) -> None:
        """Count the start of a collective among `ranks`."""
        self._joined[ranks] += 1

    def _shared(self, peer: int) -> int:
        """How many of the collectives that this rank has started include `peer`."""
        return sum(count for ranks, count in self._joined.copy().items() if peer in ranks)

    @contextlib.contextmanager
    def waiting(
        self, what: str, peers: Sequence[int], is_collective: bool = False
    ) -> Iterator[None]:
        self._wait = Wait(what, tuple(peers), is_collective, time.monotonic())
        try:
            yield
        finally:
            self._wait = None

    def abort(self, reason: str) -> None:
        sys.stdout.flush()
        print(f"gradsmith: rank {self.rank} ends the job: {reason}", file=sys.stderr, flush=True)
        if self._any_thread or self.mpi.Is_thread_main():
            self.world.Abort(1)
        os._exit(1)  # The launcher then ends the other ranks.

    def _guard(self) -> None:
        self._process = os.getpid()
        self._leaving = threading.Event()
        # MPI may fill this memory after Python has ended, so it is MPI's own and is never freed.
        self._farewells = memoryview(self.mpi.Alloc_mem(8 * self.size)).cast("B").cast("q")
        self._listening = {
            peer: self.world.Irecv(self._farewells[peer : peer + 1], peer, _FAREWELL_TAG)
            for peer in range(self.size)
            if peer != self.rank
        }
        self._report = sys.excepthook
        sys.excepthook = self._raised
        self._watchdog = threading.Thread(
            target=self._watch, name="gradsmith watchdog", daemon=True
        )
        self._watchdog.start()
        atexit.register(self._leave)
        # If the program calls Finalize by itself, this is the standard's way to come first.
        key = self.mpi.Comm.Create_keyval(delete_fn=lambda *_: self._leave())
        self.mpi.COMM_SELF.Set_attr(key, None)

    def _is_live(self) -> bool:
        """A forked child inherits the hooks, and must not speak for its parent."""
        return os.getpid() == self._process and not self.mpi.Is_finalized()

    def _raised(
        self, kind: type[BaseException], error: BaseException, traceback: TracebackType | None
    ) -> None:
        self._report(kind, error, traceback)
        if self._is_live():
            self.abort(f"{kind.__name__}: {error}")

    def _leave(self) -> None:
        """Tell each rank how many collectives it shared with this one.

        Finalize needs every send to have a posted receive, and every request to be completed or
        freed. Each rank posted its receives at the start, so none has to wait for another here.
        """
        if self._leaving.is_set() or not self._is_live():
            return
        self._leaving.set()
        self._watchdog.join()
        told = memoryview(self.mpi.Alloc_mem(8 * self.size)).cast("B").cast("q")
        for peer, listening in self._listening.items():
            told[peer] = self._shared(peer)
            self.world.Isend(told[peer : peer + 1], peer, _FAREWELL_TAG).Free()
            if not listening.Test():
                listening.Free()

    def _watch(self) -> None:
        while not self._leaving.wait(_LOOK_EVERY):
            wait = self._wait
            if wait is not None and time.monotonic() - wait.since > _LOOK_EVERY:
                reason = self._hopeless(wait)
                if reason and self._wait is wait:
                    self.abort(reason)

    def _hopeless(self, wait: Wait) -> str | None:
        now = time.monotonic()
        for peer in wait.peers if self._any_thread else ():
            if peer == self.rank or not self._listening[peer].Test():
                continue
            heard = self._departed.setdefault(peer, now)
            if not wait.is_collective and now - heard > _GRACE:
                return f"it waits for {wait.what}, but rank {peer} has exited"
            if wait.is_collective and self._farewells[peer] < self._shared(peer):
                return (
                    f"it waits in {wait.what}, but rank {peer} has exited without joining it. Every "
                    "rank must make the same calls, and reading a sharded tensor is one."
                )
        if now - wait.since > self.timeout:
            return (
                f"{wait.what} with ranks {list(wait.peers)} took over {self.timeout:g} s. If that "
                "is expected, pass a longer timeout to init_process_group."
            )
        return None


@functools.cache
def job() -> Job:
    """Starts MPI on first use. Without a launcher, the job is this process alone."""
    return Job()


def init_process_group(backend: str = "mpi", *, timeout: Any = None) -> None:
    """Join the job now rather than on first use, and limit each wait to `timeout`.

    It is seconds or a `timedelta`, and starts as 30 minutes.
    """
    if backend != "mpi":
        raise ValueError(f"the only backend is 'mpi', got {backend!r}")
    seconds = timeout.total_seconds() if hasattr(timeout, "total_seconds") else timeout
    if seconds is not None and not seconds > 0:
        raise ValueError(f"timeout must be positive, got {timeout!r}")
    job().timeout = job().timeout if seconds is None else float(seconds)
