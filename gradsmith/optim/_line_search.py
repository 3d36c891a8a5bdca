"""A line search for the strong Wolfe conditions (Nocedal and Wright, algorithms 3.5 and 3.6).

The safeguards on trial steps are those of Schmidt's minFunc, which PyTorch also follows, so both
libraries try the same steps.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from runtime.tensor import Tensor

_DECREASE = 1e-4
_CURVATURE = 0.9
_NARROWEST = 1e-9


class Trial(NamedTuple):
    """The objective at one step length along the search direction."""

    step: float
    loss: float
    slope: float
    grad: Tensor


def _cubic_minimum(a: Trial, b: Trial, low: float, high: float) -> float:
    """Where in [low, high] the cubic through both values and slopes is least (equation 3.59)."""
    a, b = (a, b) if a.step <= b.step else (b, a)
    if a.step < b.step:
        d1 = a.slope + b.slope - 3 * (a.loss - b.loss) / (a.step - b.step)
        discriminant = d1 * d1 - a.slope * b.slope
        if discriminant >= 0:
            d2 = math.sqrt(discriminant)
            if denominator := b.slope - a.slope + 2 * d2:
                best = b.step - (b.step - a.step) * ((b.slope + d2 - d1) / denominator)
                if not math.isnan(best):
                    return min(max(best, low), high)
    return (low + high) / 2


class StrongWolfe:
    """One search from `start`. `reach` is the largest element of the direction, in size."""

    def __init__(
        self, evaluate: Callable[[float], Trial], start: Trial, reach: float, budget: int
    ) -> None:
        self._evaluate, self._start, self._reach = evaluate, start, reach
        self._retries = budget

    def _too_high(self, trial: Trial) -> bool:
        # Written so that a NaN loss counts as too high, and the search backs away from it.
        return not trial.loss <= self._start.loss + _DECREASE * trial.step * self._start.slope

    def _flat(self, trial: Trial) -> bool:
        return abs(trial.slope) <= -_CURVATURE * self._start.slope

    def _retry(self, step: float) -> Trial:
        self._retries -= 1
        return self._evaluate(step)

    def search(self, step: float) -> Trial:
        """Lengthen the step until an acceptable one is found or bracketed."""
        previous, trial, lengthened = self._start, self._evaluate(step), 0
        while self._retries > 0:
            if self._too_high(trial) or (lengthened > 1 and trial.loss >= previous.loss):
                return self._zoom(previous, trial)
            if self._flat(trial):
                return trial
            if trial.slope >= 0:
                return self._zoom(previous, trial)
            least = trial.step + 0.01 * (trial.step - previous.step)
            step = _cubic_minimum(previous, trial, least, 10 * trial.step)
            previous, trial, lengthened = trial, self._retry(step), lengthened + 1
        return trial if trial.loss < self._start.loss else self._start

    def _zoom(self, best: Trial, other: Trial) -> Trial:
        """Narrow a bracket, keeping the end with the lower loss as `best`."""
        if other.loss < best.loss:
            best, other = other, best
        stalled = False
        while self._retries > 0 and abs(best.step - other.step) * self._reach >= _NARROWEST:
            low, high = sorted((best.step, other.step))
            step, margin = _cubic_minimum(best, other, low, high), 0.1 * (high - low)
            # A step near an end barely narrows the bracket, so it is not allowed twice running.
            near_end = min(high - step, step - low) < margin
            if near_end and (stalled or not low < step < high):
                step = high - margin if high - step < step - low else low + margin
                near_end = False
            stalled = near_end
            trial = self._retry(step)
            if self._too_high(trial) or trial.loss >= best.loss:
                best, other = (trial, best) if trial.loss < best.loss else (best, trial)
            elif self._flat(trial):
                return trial
            else:
                overshot = trial.slope * (other.step - best.step) >= 0
                best, other = trial, best if overshot else other
        return best
