"""One outermost call of rewritten code, and what becomes of the values that outlive it."""

from __future__ import annotations

import contextvars
import sys
import threading
import types
import weakref
from collections import deque
from typing import Any

import numpy as np

from gradsmith.frontend import members, nests, shadows, staleness
from gradsmith.frontend.shadows import Shadow, seen
from gradsmith.numpy._array import ndarray
from gradsmith.numpy._values import NotDifferentiable, is_tracing, values_of
from runtime.dispatch.saved import buffers_of
from runtime.memory.ownership import root_of
from runtime.tensor import Tensor

ALL = None  # In place of a key, where any part of a container may have changed.
Noted = tuple[Any, set[Any]]  # A container or an object, and the keys or names that were stored to.


class Lifetime:
    """Knows where the call has stored things, so that it can leave plain values there."""

    def __init__(self) -> None:
        self.shadows: list[Shadow] = []
        self.had_shadows = False
        self.may_catch = False  # Whether a trace has met a `try`, which may rely on math's errors.
        self.items: dict[int, Noted] = {}
        self.attributes: dict[int, Noted] = {}
        self.memos: dict[Any, Any] = {}  # What a cache would have kept for longer.
        self.spelled: list[float] = (
            []
        )  # The sizes of differentiated numbers that became text, in order.
        # Objects of ours that stand for a library's. Each that outlives the call is told to `settle`.
        self.stand_ins: weakref.WeakValueDictionary[int, Any] | None = None
        # The pandas tables that `+=` and the like would have changed, had they room for the result.
        self.outdated: weakref.WeakValueDictionary[int, object] | None = None
        self.is_open = True
        self._tidy_at, self._lock = 64, threading.RLock()

    def writable(self, array: np.ndarray) -> Any:
        """What takes a differentiated value in place of this plain array."""
        if (found := seen(array)) is not array:
            return found
        with self._lock:  # Threads may fill the rows of one array.
            if seen(array) is array and self.is_open:
                if len(self.shadows) >= self._tidy_at:
                    self.shadows = [shadow for shadow in self.shadows if shadow.root() is not None]
                    self._tidy_at = 64 + 2 * len(self.shadows)
                self.had_shadows = True
                self.shadows.append(shadow := Shadow(array))
                shadow.cast()
        return seen(array)

    def check(self, result: object) -> None:
        """The function has returned this. Raises if a derivative may have been lost on the way."""
        if not self.had_shadows:
            return
        if not all(shadow.is_untouched() for shadow in self.shadows):
            raise NotDifferentiable(shadows.unseen_use("written to"))
        if not is_tracing():
            nests.mapped(result, _check_result, fresh=True)
            _check_result(result)

    def forget_unshared(self) -> None:
        """Let go of the containers that nothing else can reach, and so of what they hold."""
        count = -1
        while count != (count := len(self.items) + len(self.attributes)):
            for places in (self.attributes, self.items):
                for key in list(places):
                    if _references(places[key]) <= _UNSHARED:
                        del places[key]

    def end(self) -> None:
        """Leave every array usable, however the call has ended."""
        self.is_open = False
        self.memos.clear()
        if not is_tracing():  # A trace has no values to leave, and judges stores itself.
            self._sweep()
            for stand_in in list(self.stand_ins.values()) if self.stand_ins else ():
                stand_in.settle()
        if self.had_shadows:
            # To a trace, arrays from outside are read-only, so none is among them.
            for shadow in self.shadows:
                shadow.dissolve(keep=not is_tracing())
            shadows.forget_views()

    def _sweep(self) -> None:
        if not (self.items or self.attributes):
            return
        sweep = _Sweep(self.shadows)
        for places, visit in ((self.attributes, sweep.attributes), (self.items, sweep.items)):
            for key in list(places):
                if _references(noted := places.pop(key)) > _UNSHARED:  # Most were the call's own.
                    visit(*noted)


def _check_result(leaf: object) -> object:
    tensor = leaf._tensor if isinstance(leaf, ndarray) else leaf
    for values in buffers_of(tensor._payload) if isinstance(tensor, Tensor) else [leaf]:
        if isinstance(values, np.ndarray | np.inexact | float) and shadows.was_read_unseen(values):
            raise NotDifferentiable(shadows.unseen_use("read"))
    return leaf


def _references(noted: Noted) -> int:
    return sys.getrefcount(noted[0])


def _references_when_unshared() -> int:
    """If one more holder does not raise the count, this gives 0, and nothing is ever passed over."""
    held: list[object] = []
    alone = _references(([], set()))
    return alone if _references((held, set())) > alone else 0


_UNSHARED = _references_when_unshared()
current: contextvars.ContextVar[Lifetime | None] = contextvars.ContextVar("call", default=None)


def writable(array: np.ndarray) -> Any:
    """`Lifetime.writable`. Outside a call the array stays plain, and refuses such a value."""
    lifetime = current.get()
    return array if lifetime is None or array.dtype.hasobject else lifetime.writable(array)


def make_plain(root: np.ndarray) -> None:
    """Take a buffer's shadow away, with all that was written to it."""
    if (lifetime := current.get()) is not None:
        for shadow in [shadow for shadow in lifetime.shadows if shadow.root() is root]:
            shadow.dissolve(keep=False)
            lifetime.shadows.remove(shadow)
        shadows.forget_views()


def note_item(holder: object, key: object) -> None:
    if (lifetime := current.get()) is not None:
        lifetime.items.setdefault(id(holder), (holder, set()))[1].add(key)


def note_attribute(holder: object, name: str | None) -> None:
    if (lifetime := current.get()) is not None:
        lifetime.attributes.setdefault(id(holder), (holder, set()))[1].add(name)


def note_stand_in(value: object) -> None:
    if (lifetime := current.get()) is not None:
        if lifetime.stand_ins is None:
            lifetime.stand_ins = weakref.WeakValueDictionary()
        lifetime.stand_ins[id(value)] = value


def note_outdated(table: object) -> None:
    if (lifetime := current.get()) is not None:
        if lifetime.outdated is None:
            lifetime.outdated = weakref.WeakValueDictionary()
        lifetime.outdated[id(table)] = table


def refuse_outdated(*values: object) -> None:
    """Only the name that was assigned to has the result. Any other still leads to the old table."""
    if (lifetime := current.get()) is not None and lifetime.outdated:
        if any(id(value) in lifetime.outdated for value in values):
            raise NotDifferentiable(
                "pandas cannot hold the differentiated value that an in-place operator gave this "
                "table under another name. Write `a = a + x`, and use that result."
            )


def handed_back(leaf: Any) -> Any:
    """A result. A stand-in may have another form, which keeps its derivative when it has settled."""
    return leaf.as_result() if hasattr(type(leaf), "as_result") else leaf


class _Sweep:
    """Puts plain values in place of differentiable ones. Those that shared memory still do."""

    def __init__(self, living: list[Shadow]) -> None:
        self.done: dict[int, tuple[Any, Any]] = {}
        self.buffers: dict[int, tuple[Any, Any]] = {}
        self.originals: dict[int, Any] = {}
        for stand_in, watch, _ in list(shadows.STAND_INS.values()):
            self.originals[id(stand_in)] = watch()
        for shadow in living:
            if (root := shadow.root()) is not None:
                memory = root_of(values_of(seen(root)._tensor, "a stored value"))
                if memory.nbytes == root.nbytes:
                    self.buffers[id(memory)] = memory, root.ravel("K")

    def items(self, holder: Any, keys: set[Any]) -> None:
        if isinstance(holder, dict):
            chosen = list(holder) if ALL in keys else [key for key in keys if key in holder]
        elif isinstance(holder, list) and ALL not in keys:
            chosen = list(range(min(keys), len(holder)))
        else:
            chosen = list(range(len(holder)))
        members.change_items(holder, chosen, self.plain)

    def attributes(self, holder: object, names: set[str | None]) -> None:
        members.change_attributes(holder, None if ALL in names else names, self.plain)

    def plain(self, value: object) -> Any:
        if type(value) in nests.ATOMS or type(value) is np.ndarray:
            return value
        if id(value) in self.done:
            return self.done[id(value)][1]
        self.done[id(value)] = value, value
        if isinstance(value, ndarray):
            self.done[id(value)] = value, self._array(value)
            staleness.note_kept(self.done[id(value)][1])
        elif isinstance(value, tuple):
            self.done[id(value)] = value, nests.mapped(value, self.plain) if value else value
        elif isinstance(value, list | dict | deque):
            self.items(value, {ALL})
        elif isinstance(value, types.SimpleNamespace) or nests.is_record(value):
            self.attributes(value, {ALL})
        return self.done[id(value)][1]

    def _array(self, array: ndarray) -> Any:
        if (original := self.originals.get(id(array))) is not None:
            return original
        values = values_of(array._tensor, "a stored value")
        if not values.ndim or not values.size:
            return array._as_plain(np.array(values))
        memory = root_of(values)
        if id(memory) not in self.buffers:
            flat = memory.ravel("K")
            if not np.may_share_memory(flat, memory):  # It is not one block.
                return array._as_plain(np.array(values))
            self.buffers[id(memory)] = memory, flat.copy()
        offset = values.__array_interface__["data"][0] - memory.__array_interface__["data"][0]
        buffer = self.buffers[id(memory)][1]
        return array._as_plain(
            np.ndarray(values.shape, values.dtype, buffer, offset, values.strides)
        )
