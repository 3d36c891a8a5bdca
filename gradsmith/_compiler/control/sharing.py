"""Which tensors of a trace are one array on some ways through it, and not on others.

After `y = x if c else -x`, a write to `y` may or may not change `x`. A graph cannot say that, so the
write is refused for as long as both can still be read.
"""

from __future__ import annotations

import weakref

import numpy as np

from gradsmith._compiler.control.merging import Slot, tensor_in
from gradsmith.frontend import lifetime
from gradsmith.func._boundary import is_scalar
from runtime.dispatch import views
from runtime.tensor import Tensor


class Sharing:
    def __init__(self) -> None:
        self._groups: dict[int, list[weakref.ref[object]]] = {}  # By the id of each member.

    def note(self, slot: Slot, merged: Tensor, source: object) -> None:
        """`merged` is `source`, on one of the ways."""
        if slot.form not in ("array", "tensor"):
            return
        if slot.is_frozen:
            self._join(merged, self)  # That outlives the trace's tensors.
        if isinstance(source, np.ndarray):
            if not source.flags.writeable:
                return self._join(merged, self)
            source = lifetime.writable(source)  # So the tracer sees any later write to it.
        if (tensor := None if is_scalar(source) else tensor_in(source)) is not None:
            self._join(merged, views.base_of(tensor))
            if pick := getattr(tensor._box, "pick", None):
                self._join(merged, pick.base)

    def others(self, base: object) -> list[object]:
        """What may share the memory of `base`, and is still alive."""
        members = [member() for member in self._group(base)]
        return [member for member in members if member is not None and member is not base]

    def _group(self, item: object) -> list[weakref.ref[object]]:
        group = self._groups.get(id(item), [])
        return group if any(member() is item for member in group) else [weakref.ref(item)]

    def _join(self, one: object, other: object) -> None:
        first, second = self._group(one), self._group(other)
        if first is not second:
            group = [member for member in (*first, *second) if member() is not None]
            self._groups.update({id(member()): group for member in group})
