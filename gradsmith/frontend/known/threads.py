"""Work that is handed to another thread stays part of the call."""

from __future__ import annotations

import contextvars
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from gradsmith.frontend import nests
from gradsmith.frontend.dispatcher import Dispatcher
from gradsmith.frontend.registry import Arguments, Callee, Keywords, Thunk, adapts
from gradsmith.numpy._values import is_tracing
from runtime.dispatch.saved import allow_mutation_on_saved_tensors
from runtime.graph.recording import mode, switched


def _joining(d: Dispatcher, function: Callee) -> Any:
    context = contextvars.copy_context()
    modes = {"transforms": mode.transforms, "numpy": mode.numpy, "levels": mode.levels}

    def work(*given: object, **named: object) -> Any:
        with switched(**modes), allow_mutation_on_saved_tensors():
            return context.copy().run(d.callback(function), *given, **named)

    return work


@adapts(ThreadPoolExecutor.submit, ThreadPoolExecutor.map)
def _pooled(d: Dispatcher, method: Callee, given: Arguments, named: Keywords) -> Thunk | None:
    if len(given) < 2 or not isinstance(given[0], ThreadPoolExecutor) or is_tracing():
        return None
    return d.generic(method, (given[0], _joining(d, given[1]), *given[2:]), named)


@adapts(threading.Thread)
def _thread(
    d: Dispatcher, cls: type[threading.Thread], given: Arguments, named: Keywords
) -> Thunk | None:
    if named.get("target") is None or is_tracing():
        return None
    return d.generic(cls, given, {**named, "target": _joining(d, named["target"])})


@adapts("joblib.parallel.Parallel")
def _parallel(d: Dispatcher, pool: Callee, given: Arguments, named: Keywords) -> Thunk | None:
    """No derivative can go to another process, so work that has one is done here."""
    if len(given) != 1 or getattr(pool, "return_as", "list") != "list":
        return None
    jobs = list(d.iterate(given[0]))
    if not nests.holds(jobs, objects=3):
        return d.opaque(pool, (jobs,), named)
    return lambda: [d.call(job, *arguments, **keywords)() for job, arguments, keywords in jobs]
