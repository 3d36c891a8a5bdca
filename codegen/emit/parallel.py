"""Shares independent jobs among the cores, where processes can be forked."""

from __future__ import annotations

import multiprocessing
import os
import sys
import threading
import time
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor

_MOST_WORKERS = 8
_function: Callable[[str], str]


def mapped(function: Callable[[str], str], items: Sequence[str]) -> list[str]:
    """`function` of each item. Workers inherit it, with all that it refers to, and no pickling."""
    if sys.platform != "linux" or threading.active_count() > 1 or len(os.sched_getaffinity(0)) < 2:
        return [function(item) for item in items]
    workers = min(len(os.sched_getaffinity(0)), _MOST_WORKERS)
    context = multiprocessing.get_context("fork")
    # Python warns of any other thread, and BLAS has some; but the workers never call BLAS.
    with (
        warnings.catch_warnings(action="ignore", category=DeprecationWarning),
        ProcessPoolExecutor(workers, context, _start, (function, os.getpid())) as pool,
    ):
        return list(pool.map(_call, items))


def _start(function: Callable[[str], str], parent: int) -> None:
    global _function
    _function = function
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()


def _end_with(parent: int) -> None:
    """A worker whose parent is killed would otherwise wait for its next job for ever."""
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)


def _call(item: str) -> str:
    return _function(item)
