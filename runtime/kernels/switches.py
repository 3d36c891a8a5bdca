"""Finds out whether a function jumps along a path, at a place that moves with its parameters.

The derivative of its integral would then have a term that no point of the integrand shows. If it
only has a kink there, its own derivative jumps, and so the integral's second derivative has.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from runtime.kernels.implicit import NoDerivative

_JUMP = 1e-5  # Of the function's size nearby.
_HALVINGS = 48
_BLIND = 24  # A pulse has the same value on both sides, so this many are made whatever they show.


class Sample(NamedTuple):
    point: np.ndarray
    value: np.ndarray
    outcome: object  # It changes whenever a switch does.


def jumps(
    sample: Callable[[np.ndarray], Sample], start: Sample, end: Sample
) -> Iterator[tuple[Any, Any]]:
    """The outcomes on both sides of each jump at a switch, on the line between two points."""
    size = np.maximum(np.abs(start.value), np.abs(end.value))
    waiting = [(start, end, 0)]
    while waiting:
        left, right, depth = waiting.pop()
        if left.outcome == right.outcome:
            continue
        if depth >= _BLIND and not np.any(np.abs(right.value - left.value) > _JUMP * size):
            continue
        if depth == _HALVINGS:
            yield left.outcome, right.outcome
            continue
        middle = sample((left.point + right.point) / 2)
        size = np.maximum(size, np.abs(middle.value))
        waiting += [(left, middle, depth + 1), (middle, right, depth + 1)]


def reason(is_kink: bool, remedy: str) -> str:
    what, which = ("has a kink", "second derivative") if is_kink else ("jumps", "derivative")
    return (
        f"the function {what} at a place that moves with a differentiated value, and the {which} "
        f"would miss that. {remedy}"
    )


def watch(
    function: Callable[..., tuple[np.ndarray, np.ndarray]], size: int, refusal: str
) -> Callable[[float, np.ndarray], None]:
    """A function to be called at each point of a path, which raises if it has passed a jump.

    A point is a number and the first `size` of a vector. `function` gives the value there, and two
    outcomes: that of the switches which move, and that of the fixed ones which hide some of those.
    """
    last: list[Sample] = []

    def sample(point: np.ndarray) -> Sample:
        value, outcomes = function(point[0], point[1:])
        return Sample(point, value, [outcome.hex() for outcome in outcomes.tolist()])

    def visit(at: float, vector: np.ndarray) -> None:
        here = sample(np.concatenate(([at], vector[:size])))
        if last and last[0].outcome != here.outcome:
            if any(left[1] == right[1] for left, right in jumps(sample, last[0], here)):
                raise NoDerivative(refusal)
        last[:] = [here]

    return visit
