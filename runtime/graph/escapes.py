"""Notices values that leave the graph, while a user's own derivative is being computed.

A backward that goes through `detach()`, `numpy()` or `item()` gives the right gradient with the
wrong history. Nothing in its result shows that, so those methods say so here.
"""

from __future__ import annotations

from runtime.graph.recording import mode, switched
from runtime.tensor import Tensor


class Escapes:
    """What happened in one block."""

    values = False  # Floating-point values were read out of a tensor.
    history = False  # A history was cut, or recording was switched off.


def note(tensor: Tensor | None = None) -> None:
    """This tensor's values are being used without its history. None stands for any tensor's."""
    escapes = mode.escapes
    if escapes is not None:
        if tensor is not None and tensor._payload.dtype.kind in "fc":
            escapes.values = True
        if tensor is None or tensor._edge is not None or tensor._box is not None:
            escapes.history = True


class watched(switched):
    """Collect what escapes in the block. An enclosing watch does not see it."""

    def __enter__(self) -> Escapes:  # type: ignore[override]
        self._changes["escapes"] = escapes = Escapes()
        super().__enter__()
        return escapes
