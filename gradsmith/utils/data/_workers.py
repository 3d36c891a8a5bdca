"""Loading in other processes.

Each worker is an executor of one process, and batches are dealt to them in turn. So the order of
the batches, and the random numbers that each one sees, do not depend on timing.
"""

from __future__ import annotations

import itertools
import multiprocessing
import os
import random
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor, wait
from dataclasses import dataclass
from typing import Any

import numpy as np

from gradsmith import _core as gs
from gradsmith.utils.data._fetcher import Fetcher


@dataclass(frozen=True)
class WorkerInfo:
    id: int
    num_workers: int
    seed: int
    dataset: Any


# In a worker's process: its "info", its "fetcher", and the "stream" that it is reading.
_worker: dict[str, Any] = {}


def get_worker_info() -> WorkerInfo | None:
    """Which worker of a `DataLoader` this process is, or None in the main process."""
    return _worker.get("info")


def _leave_with(parent: Any) -> None:
    parent.join()
    os._exit(1)


def _install(fetcher: Fetcher, number: int, count: int, seed: int, init: Any) -> None:
    # An executor's process would wait for tasks for ever if the training were killed.
    parent = multiprocessing.parent_process()
    threading.Thread(target=_leave_with, args=(parent,), daemon=True).start()
    info = WorkerInfo(number, count, seed + number, fetcher.dataset)
    _worker.update(info=info, fetcher=fetcher, init=init)
    gs.manual_seed(info.seed)
    random.seed(info.seed)
    np.random.seed(info.seed % 2**32)


def _begin_pass(streaming: bool) -> None:
    # The user's function runs as a task, since an executor hides the errors of its initializer.
    if init := _worker.pop("init", None):
        init(_worker["info"].id)
    if streaming:
        _worker["stream"] = _worker["fetcher"].stream()


def _fetch(index: Any) -> list[Any]:
    return [_worker["fetcher"].fetch(index)]


def _next_of_stream() -> list[Any]:
    return list(itertools.islice(_worker["stream"], 1))


class Workers:
    def __init__(
        self,
        fetcher: Fetcher,
        count: int,
        seed: int,
        init: Callable[[int], object] | None,
        context: Any,
    ) -> None:
        if context is None or isinstance(context, str):
            context = multiprocessing.get_context(context)
        self._executors = [
            ProcessPoolExecutor(1, context, _install, (fetcher, number, count, seed, init))
            for number in range(count)
        ]
        self._pids = [future.result() for future in [e.submit(os.getpid) for e in self._executors]]

    def batches(
        self, indices: Iterable[Any] | None, prefetch: int, timeout: float | None
    ) -> Iterator[Any]:
        """One pass: over `indices`, or where that is None over each worker's stream."""
        for started in [e.submit(_begin_pass, indices is None) for e in self._executors]:
            self._wait(started, timeout)
        tasks: Iterator[tuple[Any, ...]] = (
            itertools.repeat((_next_of_stream,))
            if indices is None
            else ((_fetch, index) for index in indices)
        )
        pending = deque(
            (executor, executor.submit(*task))
            for executor, task in zip(self._executors * prefetch, tasks, strict=False)
        )
        while pending:
            executor, future = pending.popleft()
            # The list is empty once that worker's stream has ended.
            for batch in self._wait(future, timeout):
                if task := next(tasks, None):
                    pending.append((executor, executor.submit(*task)))
                yield batch

    def _wait(self, future: Future[Any], timeout: float | None) -> Any:
        if not wait([future], timeout).done:
            # Python would wait for a stuck worker before it exits.
            for process in self._running():
                process.kill()
                process.join()
            raise RuntimeError(f"DataLoader timed out after {timeout} seconds")
        return future.result()

    def _running(self) -> list[Any]:
        return [child for child in multiprocessing.active_children() if child.pid in self._pids]

    def all_alive(self) -> bool:
        return len(self._running()) == len(self._pids)

    def close(self) -> None:
        for executor in self._executors:
            executor.shutdown(wait=False, cancel_futures=True)
