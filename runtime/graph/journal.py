"""Remembers what a block overwrites, so that `checkpoint` can run a function again unnoticed."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any
from weakref import ref

import numpy as np

from runtime.graph.recording import mode, switched
from runtime.memory import write_log
from runtime.memory.ownership import root_of


class Journal:
    """The first contents of each buffer that was written, and of each name that was assigned."""

    def __init__(self) -> None:
        self._contents: dict[int, tuple[ref[np.ndarray], np.ndarray]] = {}
        self._bindings: dict[tuple[int, str], tuple[dict[str, Any], object]] = {}

    def __bool__(self) -> bool:
        return bool(self._contents or self._bindings)

    def kept(self) -> switched:
        """A block whose changes go into this journal."""
        return switched(journals=(*mode.journals, self))

    def covers(self, array: np.ndarray) -> bool:
        root = root_of(array)
        return id(root) in self._contents and self._contents[id(root)][0]() is root

    def forget(self, arrays: Iterable[np.ndarray]) -> None:
        """Drop the entries of these arrays, and of all that have died."""
        roots = {id(root_of(array)) for array in arrays}
        self._contents = {
            key: entry
            for key, entry in self._contents.items()
            if key not in roots and entry[0]() is not None
        }

    def rewind(self) -> None:
        """Put it all back. The log of writes is not told, since each rewind is paired with another."""
        for reference, contents in list(self._contents.values()):
            if (root := reference()) is not None:
                for listener in write_log.before_write:
                    listener([id(root)], root)
                root[...] = contents
        for (_, name), (holder, value) in list(self._bindings.items()):
            note_assignment(holder, name)
            holder[name] = value


def note_assignment(holder: dict[str, Any], name: str) -> None:
    """`holder[name]` is about to be given another tensor."""
    for journal in mode.journals:
        if holder.get(name) is not None:
            journal._bindings.setdefault((id(holder), name), (holder, holder[name]))


def _note_write(_: object, root: np.ndarray) -> None:
    for journal in mode.journals:
        if root.flags.writeable and not journal.covers(root):
            journal._contents[id(root)] = ref(root), np.array(root)


write_log.before_write.append(_note_write)
