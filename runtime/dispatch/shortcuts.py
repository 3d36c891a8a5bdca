"""A long chain of views as one subscript and one transposition.

After `x = x[1:]` in a loop, a write to `x` would otherwise retrace every turn so far. The steps are
run on an array whose memory nothing touches, and the place where they end shows the short cut.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from runtime.dispatch.regions import Step
from runtime.memory.ownership import root_of
from runtime.operators import registry
from runtime.tensor import Payload

LONGEST = 5  # Steps. A longer chain is worth shortening.


def shortened(steps: tuple[Step, ...], base: Payload) -> tuple[Step, ...]:
    """Steps that lead from the payload `base` to the same elements, and are fewer if they can be."""
    try:
        like = np.empty(base.shape, base.dtype)
        for kept in range(min(LONGEST, len(steps) - 2)):
            whole = view = np.empty(like.shape, like.dtype)
            for step in steps[kept:]:
                view = step.apply_to_array(view)
            if root_of(view) is whole and (direct := _direct(whole, view)) is not None:
                return (*steps[:kept], *direct)
            like = steps[kept].apply_to_array(like)
    except (MemoryError, TypeError, ValueError):  # It is sharded, or its size is not known yet.
        pass
    return steps


def _direct(whole: np.ndarray, view: np.ndarray) -> list[Step] | None:
    """The steps to `view`, if each of its axes runs along one axis of the row-major `whole`."""
    if view.dtype != whole.dtype or not view.size or not view.flags.writeable:
        return None
    offset = view.__array_interface__["data"][0] - whole.__array_interface__["data"][0]

    def position(distance: int) -> list[int]:
        return [
            int(at) for at in np.unravel_index((offset + distance) // view.itemsize, whole.shape)
        ]

    first = position(0)
    key: list[Any] = list(first)
    runs_along: dict[int, int] = {}
    for axis, (size, stride) in enumerate(zip(view.shape, view.strides, strict=True)):
        if size > 1:
            moves = {
                at: b - a
                for at, (a, b) in enumerate(zip(first, position(stride), strict=True))
                if a != b
            }
            if len(moves) != 1:
                return None
            ((along, step),) = moves.items()
            last = first[along] + step * (size - 1)
            if along in runs_along.values() or not 0 <= last < whole.shape[along]:
                return None
            end = last + (1 if step > 0 else -1)
            key[along], runs_along[axis] = (
                slice(first[along], None if end < 0 else end, step),
                along,
            )
    units = [axis for axis in range(view.ndim) if axis not in runs_along]
    taken = [*sorted(runs_along, key=runs_along.__getitem__), *units]
    steps = [_step("_slice", (*key, *[None] * len(units), ...))]
    if taken != sorted(taken):
        steps.append(_step("permute", tuple(map(taken.index, range(view.ndim)))))
    return steps


def _step(name: str, option: tuple[Any, ...]) -> Step:
    (operator,) = registry.built_in().operators(name)
    return Step(operator, (option,), 0)
