"""Keeps each view's history in step with its base's.

A write that changes a base's history marks its views stale, and forgets them. A stale view redoes
its steps when it is next touched. So reading a view costs no check, and a loop that makes a view
and writes on each turn stays linear.

The mark is a class, `_Stale`, because nothing else lets one tensor notice a read of its slots. A
`__getattr__` on Tensor would make every read on the hot path five times slower. Redoing all views
at each write would make a loop quadratic as soon as it kept its rows in a list.
"""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any

from runtime.dispatch.boxes import Box
from runtime.dispatch.regions import Step
from runtime.dispatch.shortcuts import LONGEST, shortened
from runtime.graph.nodes import rebind
from runtime.graph.recording import mode, switched
from runtime.memory.ownership import root_of
from runtime.operators.operator import Operator
from runtime.tensor import ARRAYS, Array, Payload, Tensor, set_payload


class View:
    """How a tensor was taken from its base."""

    __slots__ = ("base", "cut", "displaced", "parent", "path", "step")
    base: Tensor
    parent: View | None
    step: tuple[Any, ...] | None  # The fields of a Step, or None for `detach()`.
    path: tuple[Step, ...] | None  # Steps from the base, once they have been asked for.
    displaced: tuple[int, object, Tensor]  # Set in the middle of a swap: see `swaps`.
    cut: str | None  # "no_grad" or "detach", if the view is outside its base's graph.

    def same_as(self, other: View | None) -> bool:
        return (
            other is not None
            and other.base is self.base
            and other.parent is self.parent
            and (other.step, other.cut) == (self.step, self.cut)
        )

    def steps(self) -> tuple[Step, ...]:
        """A way from the base to this view, which stays short however many views lie between."""
        unknown = []
        view: View | None = self
        while view is not None and view.path is None:
            unknown.append(view)
            view = view.parent
        path = view.path or () if view is not None else ()
        for view in reversed(unknown):
            if view.step is not None:
                path = (*path, Step(*view.step))
            if len(path) > LONGEST:
                path = shortened(path, self.base._payload)
            view.path = path
        return path


def base_of(tensor: Tensor) -> Tensor:
    """The tensor that a write to this one changes."""
    return tensor if tensor._view is None else tensor._view.base


def shares_memory(payload: Array | Box, source: Payload) -> bool:
    if not isinstance(payload, ARRAYS):
        return bool(payload.aliases(source))
    if not isinstance(source, ARRAYS):
        return False
    return payload.base is source or root_of(payload) is root_of(source)


def note_view(
    view: Tensor, source: Tensor, operator: Operator, options: tuple[Any, ...], output: int = 0
) -> Tensor:
    """Register the result of a view operator, unless it had to copy."""
    if shares_memory(view._box or view._array, source._box or source._array):
        cut = "no_grad" if source._edge is not None and not mode.enabled else None
        _link(view, source, (operator, options, output), cut)
    return view


def note_detached(alias: Tensor, source: Tensor) -> None:
    """Boxes may be written by replacement, so an alias of one must be told, as a view is."""
    _link(alias, source, None, "detach")


def _link(
    view: Tensor,
    source: Tensor,
    step: tuple[Operator, tuple[Any, ...], int] | None,
    cut: str | None,
) -> None:
    view._view = record = View()
    record.parent = parent = source._view
    record.step, record.path = step, None
    if parent is None:
        record.base, record.cut = source, cut
    else:
        record.base, record.cut = parent.base, parent.cut or cut
    _watch(view, record.base)


def _watch(view: Tensor, base: Tensor) -> None:
    watched = base._views
    if watched is None:
        watched = base.__dict__.setdefault("_views", set())
    watched.add(weakref.ref(view, watched.discard))


def unlink(view: Tensor) -> None:
    """Make a view a base of its own, as when it becomes a leaf."""
    if view._payload is not None and view._view is not None:  # Reading refreshes a stale one.
        view._view = None


def invalidate(base: Tensor) -> None:
    watched = base._views
    while watched:
        view = watched.pop()()
        if view is not None and view._view is not None and view._view.base is base:
            view._class = type(view)
            view.__class__ = _Stale


def retaken(base: Tensor, steps: Sequence[Step], cut: str | None) -> Tensor:
    """A view of `base` as that is now."""
    with switched(enabled=cut is None):
        view = base.detach() if cut == "detach" else base
        for step in steps:
            view = step.apply(view)
    return view


def _refresh(view: Any) -> None:
    record = view._view
    current = retaken(record.base, record.steps(), record.cut)
    view.__class__ = view._class  # Only now, so that an error above leaves it stale.
    set_payload(view, current._payload)
    rebind(view, current._edge)
    _watch(view, record.base)


def _refreshing(name: str) -> property:
    def read(view: Tensor) -> Any:
        _refresh(view)
        return getattr(view, name)

    def write(view: Tensor, value: object) -> None:
        _refresh(view)
        setattr(view, name, value)

    return property(read, write)


class _Stale(Tensor):
    """The class of a view for as long as it is out of date."""

    _array = _refreshing("_array")
    _edge = _refreshing("_edge")
    _box = _refreshing("_box")


_Stale.__name__ = _Stale.__qualname__ = "Tensor"
