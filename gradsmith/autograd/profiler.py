"""Where the time and the memory of a forward and a backward pass go, by type of node."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import json
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gradsmith.autograd._sizes import readable_bytes, saved_arrays
from runtime.errors import BadValue
from runtime.graph.nodes import Node
from runtime.graph.recording import mode, undoing
from runtime.memory.ownership import root_of
from runtime.scopes import Scope, scope

__all__ = ["Row", "profile", "record_function"]


class _Event(NamedTuple):
    name: str
    phase: str  # "forward", "backward" or "user".
    start: float
    end: float
    saved_bytes: int = 0


@dataclasses.dataclass
class Row:
    """The totals for one type of node. Times are in seconds."""

    name: str
    nodes: int = 0
    forward_time: float = 0.0
    backward_calls: int = 0
    backward_time: float = 0.0
    saved_bytes: int = 0


class profile(Scope):
    """Measures the nodes that this thread records and runs inside a `with` block.

    A node's forward time is all the time since the event before it, so it includes your own code
    and operations that record nothing. A buffer counts once, for the first node that saves it.
    """

    def __init__(self) -> None:
        self._events: list[_Event] = []
        self._counted: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._running = False
        self._last = 0.0
        self._thread = 0

    def __enter__(self) -> profile:
        if self._running:
            raise RuntimeError("this profile is running already")
        self.at_end(functools.partial(self._stop, undoing("observers", "monitors")))
        self._running = True
        self._thread, self._last = threading.get_native_id(), time.perf_counter()
        # First among the observers is last to be called, so it sees what is saved in the end.
        mode.swap(observers=(self, *mode.observers), monitors=(self._run, *mode.monitors))
        return self

    def _stop(self, undo: Callable[[], None]) -> None:
        undo()
        self._running = False

    def __call__(self, node: Node) -> None:
        end, size = time.perf_counter(), 0
        for arrays in saved_arrays(node).values():
            for array in arrays:
                root = root_of(array)
                if not isinstance(root, np.ndarray):
                    size += root.nbytes
                elif id(root) not in self._counted:
                    self._counted[id(root)] = root
                    size += root.nbytes
        self._add(_Event(node.name(), "forward", self._last, end, size))

    def _run(self, node: Node, run: Callable[[], Sequence[Any]]) -> Sequence[Any]:
        with self._span(node.name(), "backward"):
            return run()

    @scope
    def _span(self, name: str, phase: str) -> Iterator[None]:
        self._last = start = time.perf_counter()
        try:
            yield
        finally:
            self._add(_Event(name, phase, start, time.perf_counter()))

    def _add(self, event: _Event) -> None:
        self._events.append(event)
        self._last = time.perf_counter()

    def rows(self) -> list[Row]:
        """One row for each type of node, the slowest first."""
        rows: dict[str, Row] = {}
        for event in self._events:
            if event.phase != "user":
                row = rows.setdefault(event.name, Row(event.name))
                if event.phase == "forward":
                    row.nodes += 1
                    row.forward_time += event.end - event.start
                    row.saved_bytes += event.saved_bytes
                else:
                    row.backward_calls += 1
                    row.backward_time += event.end - event.start
        return sorted(rows.values(), key=lambda row: -row.forward_time - row.backward_time)

    def table(self, sort_by: str | None = None, row_limit: int | None = None) -> str:
        """The rows as text, in descending order of total time or of the field `sort_by`."""
        fields = [field.name for field in dataclasses.fields(Row)][1:]
        rows = self.rows()
        total = Row("total", *(sum(getattr(row, field) for row in rows) for field in fields))
        if sort_by is not None:
            if sort_by not in fields:
                raise BadValue(f"table: sort_by must be one of {fields}, got {sort_by!r}")
            rows.sort(key=lambda row: -getattr(row, sort_by))
        cells = [("node", "recorded", "forward ms", "run", "backward ms", "saved")] + [
            (
                row.name,
                str(row.nodes),
                f"{row.forward_time * 1e3:.3f}",
                str(row.backward_calls),
                f"{row.backward_time * 1e3:.3f}",
                readable_bytes(row.saved_bytes),
            )
            for row in [*rows[:row_limit], total]
        ]
        first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
        return "\n".join(
            "  ".join([name.ljust(first), *map(str.rjust, figures, widths)])
            for name, *figures in cells
        )

    __str__ = table

    def export_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """Write the events as JSON, for Perfetto or chrome://tracing."""
        origin = min((event.start for event in self._events), default=0.0)
        events = [
            {
                "name": event.name,
                "cat": event.phase,
                "ph": "X",
                "ts": (event.start - origin) * 1e6,
                "dur": (event.end - event.start) * 1e6,
                "pid": os.getpid(),
                "tid": self._thread,
                "args": {"saved_bytes": event.saved_bytes} if event.phase == "forward" else {},
            }
            for event in sorted(self._events, key=lambda event: (event.start, -event.end))
        ]
        Path(path).write_text(json.dumps({"traceEvents": events}), encoding="utf-8")


@scope
def record_function(name: str) -> Iterator[None]:
    """Show the block as a named span in the trace of each running profile."""
    with contextlib.ExitStack() as spans:
        for observer in mode.observers:
            if isinstance(observer, profile):
                spans.enter_context(observer._span(str(name), "user"))
        yield
