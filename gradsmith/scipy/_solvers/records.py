"""The objects that hold a minimum's bounds and constraints, which may be differentiated."""

from __future__ import annotations

import functools
import inspect
from typing import Any

import numpy as np
from scipy import optimize

from gradsmith.frontend import lifetime, nests
from gradsmith.frontend.registry import implements
from gradsmith.numpy._array import lift

MARKS = ("terminal", "direction")  # The attributes of an event's function that are its options.
# Each keeps the arguments of its constructor under their names.
FIELDS: dict[type, tuple[str, ...]] = {
    kind: tuple(inspect.signature(kind).parameters)
    for kind in (optimize.Bounds, optimize.LinearConstraint, optimize.NonlinearConstraint)
}


def _record(kind: type, /, *given: object, **named: object) -> Any:
    """SciPy checks and broadcasts zeros of the same shapes, whose places ours then take."""
    fields = inspect.signature(kind).bind(*given, **named).arguments
    ours = {name: lift(x, np.float64) for name, x in fields.items() if nests.holds([x])}
    record = kind(**fields | {name: np.zeros(x.shape) for name, x in ours.items()})
    for name, value in ours.items():
        setattr(record, name, np.broadcast_to(value, getattr(record, name).shape).copy())
        lifetime.note_attribute(record, name)
    return record


for _kind in FIELDS:
    implements(_kind, always=True)(functools.partial(_record, _kind))
