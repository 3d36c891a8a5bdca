"""Which tensors of a trace are one array on some ways through it, and not on others.

After `y = x if c else -x`, a write to `y` may or may not change `x`. A graph cannot say that, so from
then on `x` is lost, and a read of it ends the trace.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence

import numpy as np

from gradsmith._compiler.control.merging import Slot, tensor_in
from gradsmith._transforms._boundary import is_scalar
from gradsmith.frontend import lifetime
from runtime.dispatch import views
from runtime.tensor import Tensor

FOREVER = "what is never lost"  # An array that may share memory with this cannot be written to.
Owner = Tensor | str
Fact = tuple[int, Owner | int]  # A merged variable may share with that array or that variable.


def owner_of(value: object) -> Owner | None:
    """The base that a write to this value changes, or None if it cannot be written to."""
    if isinstance(value, np.ndarray):
        if not value.flags.writeable:
            return FOREVER
        value = lifetime.writable(value)  # So the tracer sees any later write to it.
    tensor = tensor_in(value)
    if tensor is None or (tensor._view is None and is_scalar(value)):
        return None
    return views.base_of(tensor)


class Sharing:
    def __init__(self) -> None:
        self._others: dict[Owner, set[Owner]] = {}

    def others(self, base: Owner) -> set[Owner]:
        return self._others.get(base, set())

    def reach(self, base: Owner | None) -> set[Owner]:
        return set() if base is None else {base, *self.others(base)}

    def freeze(self, base: Owner | None) -> None:
        for member in self.reach(base):
            self._join(member, FOREVER)

    def facts(self, leaves: Iterable[tuple[Slot, object]]) -> set[Fact]:
        """What the variables that are about to be merged share, on one of the ways."""
        pairs = [(s, owner_of(v) if s.form in ("array", "tensor") else None) for s, v in leaves]
        found: set[Fact] = set()
        for at, (slot, owner) in enumerate(pairs):
            reach = self.reach(owner)
            found.update((at, member) for member in reach)
            found.update((at, to) for to, (_, other) in enumerate(pairs[:at]) if other in reach)
            found.update([(at, FOREVER)] * slot.is_frozen)
        return found

    def note(self, facts: Iterable[Fact], merged: Sequence[Tensor]) -> None:
        for at, other in facts:
            self._join(merged[at], merged[other] if type(other) is int else other)  # type: ignore[arg-type]

    def _join(self, one: Owner, other: Owner) -> None:
        for first, second in ((one, other), (other, one)):
            if first is not FOREVER:
                self._others.setdefault(first, set()).add(second)


def lasting(facts: Iterable[Fact], depth: int, outer: Container[Tensor] = ()) -> set[Fact]:
    """The facts without those about the arrays of a region below this depth.

    An array in `outer` only holds a value of such a region.
    """

    def lasts(other: Owner | int) -> bool:
        scope = getattr(getattr(other, "_box", None), "scope", None)
        return scope is None or other in outer or (scope.depth <= depth and not scope.closed)

    return {fact for fact in facts if lasts(fact[1])}
