"""Notices a model that keeps its last result, and skips the work when the point comes again.

What it has kept is a plain value by then, so the gradient would be zero without a word.
"""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np

from gradsmith.frontend import nests
from gradsmith.numpy._array import ndarray
from gradsmith.numpy._values import NotDifferentiable, is_differentiable, is_tracing, values_of

_MOST = 1024
# The latest values that have outlived their derivative, by id. Arrays are held weakly.
KEPT: dict[int, Any] = {}


def note_kept(value: object) -> None:
    KEPT[id(value)] = weakref.ref(value) if isinstance(value, np.ndarray) else value
    if len(KEPT) > _MOST:
        for key in list(KEPT)[: _MOST // 2]:
            KEPT.pop(key, None)


def _is_kept(value: object) -> bool:
    found = KEPT.get(id(value))
    return found is not None and (
        found is value or isinstance(found, weakref.ref) and found() is value
    )


def check_comparison(left: Any, right: Any, whatever_its_origin: bool = False) -> None:
    """Refuses to find a differentiated value equal to one that an earlier call has left."""
    ours, other = (left, right) if isinstance(left, ndarray) else (right, left)
    if not isinstance(ours, ndarray) or not is_differentiable(ours._tensor) or is_tracing():
        return
    is_suspect = whatever_its_origin and isinstance(other, np.ndarray) and other.dtype.kind in "fc"
    if (is_suspect or _is_kept(other)) and np.array_equal(values_of(ours._tensor, "=="), other):
        raise reuse()


def check_recall(kept: object, point: object) -> None:
    """Refuses a point that is the same as the plain one which a model has kept with its result."""
    if kept is None or is_tracing() or not nests.carries([point]) or nests.carries([kept]):
        return
    if _is_same(*nests.current_values((kept, point), "==")):
        raise reuse()


def _is_same(kept: Any, point: Any) -> bool:
    if isinstance(kept, dict) and isinstance(point, dict):
        return kept.keys() == point.keys() and all(_is_same(kept[k], point[k]) for k in kept)
    if isinstance(kept, list | tuple) and isinstance(point, list | tuple):
        return len(kept) == len(point) and all(map(_is_same, kept, point))
    return np.array_equal(kept, point)


def reuse() -> NotDifferentiable:
    return NotDifferentiable(
        "a differentiated value is found equal to a plain one, as when a model reuses the result "
        "of an earlier call at the same point. That result has no derivative. Clear the model's "
        "cache first, or compare gradsmith.numpy.stop_gradient(x) if nothing is reused."
    )
