"""Saved values on their way back: checked, unpacked and, for the operator body, made tensors."""

from __future__ import annotations

import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from runtime.dispatch import byproducts
from runtime.dispatch.boxes import Box
from runtime.dtypes import NUMBERS
from runtime.graph.nodes import Node, Values
from runtime.graph.recording import mode, switched
from runtime.memory import write_log
from runtime.memory.ownership import as_array, root_of
from runtime.scopes import scope
from runtime.tensor import ARRAYS, Payload, Symbolic, Tensor, make

FREED = (
    "the values that {} saved were freed by an earlier backward pass. To go through a graph more "
    "than once, pass retain_graph=True to every backward() or grad() call but the last."
)

# The open levels of forward mode in every thread, oldest first. A pass in any thread may reach a
# node whose saved values have tangents.
open_levels: list[Any] = []


def each_saved(saved: Values, change: Callable[[Any], Any]) -> Any:
    """`saved` with `change` applied to each value, inside lists too, but not to None or numbers."""
    if type(saved) in (tuple, list):
        return type(saved)([each_saved(item, change) for item in saved])
    return saved if saved is None or type(saved) in NUMBERS else change(saved)


def buffers_of(value: Any) -> list[Any]:
    """The arrays that a saved value keeps alive."""
    if type(value) not in (tuple, list):
        value = (value,)
    found = []
    for item in value:
        if isinstance(item, ARRAYS):
            found.append(item)
        elif item is None:
            pass
        elif isinstance(item, Box):
            found += item.arrays()
        elif type(item) in (tuple, list):
            found += buffers_of(item)
    return found


def payloads(node: Node) -> tuple[Any, ...]:
    """What the node saved, as it was then, or an error."""
    saved = node.saved
    if saved is None:
        raise RuntimeError(FREED.format(node.name()))
    if saved and node.extras is not None:
        saved = each_saved(saved, lambda v: v.open() if type(v) is Packed else v)
    if saved and node.seq < write_log.latest:
        for array in buffers_of(saved):
            if versions := write_log.overwritten_since(array, node.seq):
                pairs = zip(node.saves, saved, strict=True)
                name = next(n for n, value in pairs if any(a is array for a in buffers_of(value)))
                raise RuntimeError(
                    f"a value that the gradient needs was modified by an in-place operation: "
                    f"`{name}` ({array.dtype}{list(array.shape)}) of {node.name()} {versions}. "
                    "Write to a clone, or run the forward pass under "
                    "autograd.graph.allow_mutation_on_saved_tensors()."
                )
    return saved


def tensors(node: Node, saved: tuple[Any, ...]) -> tuple[Any, ...]:
    """Saved payloads as the tensors that they were: with their edges, and their tangents."""
    if not saved:
        return ()
    edges = dict(zip(node.inputs, by_input(node, node.edges), strict=True))
    restored = []
    for name, value in zip(node.saves, saved, strict=True):
        if type(value) is list:
            if name in node.outputs:
                edges[name] = [node.output(index) for index in range(len(value))]
            listed = edges.get(name) or [None] * len(value)
            value = [v if v is None else make(v, e) for v, e in zip(value, listed, strict=True)]
        elif isinstance(value, Symbolic):
            pass
        elif value is not None and type(value) not in NUMBERS:
            if name in node.outputs and value.dtype.kind in "fc":
                edges[name] = node.output(node.outputs.index(name))
            value = make(value, edges.get(name))
        restored.append(value)
    for level in tuple(open_levels):
        restored = level.restore(node, restored)
    if node.byproducts:
        restored = byproducts.among_saved(node, restored, tuple(open_levels))
    return tuple(restored)


def by_input(node: Node, flat: Sequence[Any]) -> list[Any]:
    """One item for each input, from one for each edge. A `Tensor[]` input has a run of edges."""
    grouped, at = [], 0
    for name in node.inputs:
        if f"len({name})" in node.notes:
            count = node.options[node.notes.index(f"len({name})")]
            grouped.append(list(flat[at : at + count]))
            at += count
        else:
            grouped.append(flat[at])
            at += 1
    return grouped


class Packed:
    """A saved value that a user's hook has taken into its care."""

    def __init__(
        self, payload: Payload, pack: Callable[[Tensor], Any], unpack: Callable[..., Any]
    ) -> None:
        self.like = payload.shape, payload.dtype
        self.unpack = unpack
        self.roots = [weakref.ref(root_of(a)) for a in buffers_of(payload) if type(a) is np.ndarray]
        with switched(enabled=False, observers=()):
            self.token = pack(make(payload))

    def open(self) -> Payload:
        tensor = self.unpack(self.token)
        if not isinstance(tensor, Tensor):
            raise TypeError(f"an unpack hook must return a Tensor, got {type(tensor).__name__}")
        payload = tensor._payload
        if payload.shape != self.like[0]:
            raise RuntimeError(f"an unpack hook returned shape {payload.shape} for {self.like[0]}")
        if not isinstance(payload, ARRAYS):
            return payload
        # Writes to the original buffer are faults. Writes to the hook's own are its business.
        original = any(root() is root_of(payload) for root in self.roots)
        own_writes = not original and write_log.version(payload) > 0
        return payload.astype(self.like[1], copy=own_writes)


@scope
def saved_tensors_hooks(
    pack_hook: Callable[[Tensor], Any], unpack_hook: Callable[[Any], Tensor]
) -> Iterator[None]:
    """Store `pack_hook(tensor)` for each value saved in the block, and unpack it at backward."""
    observers = mode.observers if _pack in mode.observers else (_pack, *mode.observers)
    with switched(saved_hooks=(pack_hook, unpack_hook), observers=observers):
        yield


def _pack(node: Node) -> None:
    if node.saved and mode.saved_hooks:
        node.extend()
        if mode.savers is not None:  # Once a hook has a value, no copy can be put in its place.
            node.saved = each_saved(node.saved, _copied)
        node.saved = each_saved(node.saved, lambda value: Packed(value, *mode.saved_hooks))


def _copied(value: object) -> Any:
    return as_array(value) if isinstance(value, ARRAYS) else value


class Savers:
    """Finds the nodes that saved part of a buffer, so that they can take a copy before a write.

    Each node is indexed once and copies once, so the cost is linear in the work that was recorded.
    """

    __slots__ = ("by_buffer", "new")

    def __init__(self) -> None:
        self.new: list[weakref.ref[Node]] = []
        self.by_buffer: defaultdict[int, list[weakref.ref[Node]]] = defaultdict(list)

    def preserve(self, ids: list[int]) -> None:
        """Give each node its own copy of whatever it saved from the buffer with these ids."""
        for reference in self.new:
            if (node := reference()) is not None:
                for array in buffers_of(node.saved):
                    self.by_buffer[id(array if array.base is None else root_of(array))].append(
                        reference
                    )
        self.new.clear()
        if self.by_buffer.keys().isdisjoint(ids):
            return
        copies: dict[int, Any] = {}

        def private(value: object) -> Any:
            if not isinstance(value, ARRAYS) or id(root_of(value)) not in ids:
                return value
            if id(value) not in copies:
                copies[id(value)] = value, as_array(value)  # The first keeps the id taken.
            return copies[id(value)][1]

        for key in ids:
            for reference in self.by_buffer.pop(key, ()):
                if (node := reference()) is not None and node.saved:
                    node.saved = each_saved(node.saved, private)


@scope
def allow_mutation_on_saved_tensors() -> Iterator[None]:
    """Let the block overwrite values that it has saved: whoever saved one takes a copy first."""
    with switched(savers=mode.savers or Savers()):
        yield


write_log.before_write.append(lambda ids, _: mode.savers and mode.savers.preserve(ids))
