"""Notices values that leave the graph, while a user's own derivative is being computed.

A backward that goes through `detach()`, `numpy()` or `item()` gives the right gradient with the
wrong history. Nothing in its result shows that, so those methods say so here.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from typing import Any


class Escapes:
    """What happened in one block."""

    values = False  # Floating-point values were read out of a tensor.
    history = False  # A history was cut, or recording was switched off.


class _Current(threading.local):
    escapes: Escapes | None = None


_current = _Current()


def note(tensor: Any = None) -> None:
    """This tensor's values are being used without its history. None stands for any tensor's."""
    escapes = _current.escapes
    if escapes is not None:
        if tensor is not None and tensor._payload.dtype.kind in "fc":
            escapes.values = True
        if tensor is None or tensor._edge is not None or tensor._box is not None:
            escapes.history = True


@contextlib.contextmanager
def watched() -> Iterator[Escapes]:
    """Collect what escapes in the block. An enclosing watch does not see it."""
    outer, _current.escapes = _current.escapes, Escapes()
    try:
        yield _current.escapes
    finally:
        _current.escapes = outer
