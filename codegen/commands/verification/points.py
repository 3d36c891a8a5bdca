"""Tries the points that random samples miss: 0, ±1, a `forward`'s own constants, and far tails.

One element of one input is put there. Differences are taken from each side on which the function
is finite, so the end of a domain counts too. Where they do not settle, or the two sides disagree,
there is a singularity or a kink, and any derivative passes.
"""

from __future__ import annotations

import ast
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from codegen import trees
from codegen.commands.verification.checks import Case, pulled, values_of
from codegen.commands.verification.differences import Mismatch
from codegen.parse.entry import Entry
from runtime.tensor import wrap

_STEPS = (2.0**-7, 2.0**-10, 2.0**-13)
_FINE_STEPS = tuple(2.0**-power for power in range(17, 80, 5))
_MOST_CONSTANTS = 4
# Gives a number that depends on the inputs, and the size of the terms that were added for it.
Measure = Callable[[Sequence[Any]], tuple[float, float]]


def special_points(entry: Entry) -> list[float]:
    formula = entry.forward or entry.composite
    nodes = trees.walk(formula.body) if formula else []
    written: list[Any] = [n.value for n in nodes if isinstance(n, ast.Constant)]
    own = sorted({float(v) for v in written if type(v) in (int, float) and 1e-3 < v < 1e3} - {1})
    sizes = dict.fromkeys([1.0, *own[:_MOST_CONSTANTS], 30.0, 1000.0])
    return [0.0, *(sign * size for size in sizes for sign in (1, -1))]


def _first_set(points: Sequence[Any], at: int, value: float) -> list[Any]:
    changed = np.array(points[at])
    changed.flat[0] = value
    return [*points[:at], changed, *points[at + 1 :]]


def _settled(quotient: Callable[[float], tuple[float, float]]) -> tuple[float, float] | None:
    """The limit of one side's difference quotients and its error, or None if they have none."""
    estimates = [2 * quotient(step / 2)[0] - quotient(step)[0] for step in _STEPS]
    noise = 3 * quotient(_STEPS[-1] / 2)[1]
    early, late = abs(estimates[0] - estimates[1]), abs(estimates[1] - estimates[2])
    if not late <= 0.05 * early + noise:  # The error of a smooth function falls 64 times.
        return None
    return estimates[-1], early + 10 * late + noise + 1e-4 * abs(estimates[-1])


def _slope_if_not(
    claimed: float, measure: Measure, points: Sequence[Any], at: int, tolerance: float
) -> float | None:
    """The slope in the first element of one input, if there surely is one and it is another."""
    start, precision = float(points[at].flat[0]), float(np.finfo(points[at].dtype).eps)
    centre, size = measure(points)

    @functools.cache
    def quotient(sign: int, step: float) -> tuple[float, float]:
        value, moved_size = measure(_first_set(points, at, start + sign * step))
        noise = (32 * precision + tolerance) * (size + moved_size) / step
        return (value - centre) / (sign * step), noise

    sides = [sign for sign in (1, -1) if math.isfinite(quotient(sign, _STEPS[-1] / 2)[0])]
    limits = [_settled(functools.partial(quotient, sign)) for sign in sides]
    if not limits or limits[0] is None or limits[-1] is None:
        return None
    (slope, error), (other, other_error) = limits[0], limits[-1]
    error += other_error + 1e-12
    if not abs(slope - other) <= error or abs(slope - claimed) <= error:
        return None
    for step in _FINE_STEPS if math.isfinite(claimed) else ():  # It may bend on a finer scale.
        if start + step == start:
            break
        estimate, noise = quotient(sides[0], step)
        if abs(estimate - claimed) + noise < 0.1 * abs(slope - claimed):
            return None
    return slope


class _Output:
    """One output under its cotangent, so that another's infinity cannot hide a fault."""

    def __init__(self, case: Case, index: int) -> None:
        self.case, self.index, self.weight = case, index, case.weights[index]

    def value(self, points: Sequence[Any]) -> tuple[float, float]:
        try:
            output = self.case.call(self.case.leaves(points, ()))[self.index]
            terms = (np.conj(self.weight) * values_of(output)).real
        except Exception:  # The point is outside its domain.
            return math.nan, math.nan
        return float(terms.sum()), float(np.abs(terms).sum())

    def slope(self, at: int, points: Sequence[Any]) -> tuple[float, float]:
        value, size = self.value(points)
        if not math.isfinite(value):
            return math.nan, math.nan
        leaves = self.case.leaves(points, [at])
        (gradient,) = self.case.gradients(leaves, self.case.seeds([self.index]), False)
        slope = float(values_of(gradient).flat[0])
        return slope, abs(slope) + size

    def curvature(self, at: int, points: Sequence[Any]) -> float | None:
        leaves = self.case.leaves(points, [at])
        first = np.arange(points[at].size).reshape(points[at].shape) == 0
        try:
            (gradient,) = self.case.gradients(leaves, self.case.seeds([self.index]), True)
            (second,) = pulled(
                [gradient], [wrap(first.astype(gradient.dtype))], [leaves[at]], False
            )
        except RuntimeError:  # It has none, which the ordinary check reports.
            return None
        return float(values_of(second).flat[0])

    def check(self, points: Sequence[Any], moved: int, at: int, where: str) -> None:
        tolerance = self.case.tolerance
        try:
            slope = self.slope(at, points)[0]
        except Exception:  # A refusal is no wrong number.
            return
        if at != moved and math.isfinite(slope):
            return
        if (right := _slope_if_not(slope, self.value, points, at, tolerance)) is not None:
            raise Mismatch(f"{where} it gives {slope:.6g}, and finite differences {right:.6g}")
        curvature = self.curvature(at, points) if math.isfinite(slope) else None
        if curvature is None:
            return
        right = _slope_if_not(curvature, functools.partial(self.slope, at), points, at, tolerance)
        # Beside a kink in the value, the slopes can agree where the curvature means nothing.
        if (
            right is not None
            and _slope_if_not(math.nan, self.value, points, at, tolerance) is not None
        ):
            raise Mismatch(
                f"{where} its derivative is {curvature:.6g}, and finite differences {right:.6g}"
            )


def check(case: Case, values: Sequence[float], at: int) -> None:
    """The gradient of one input and its derivative, with each input in turn at each value."""
    real = [i for i, point in enumerate(case.points) if point.size and point.dtype == np.float64]
    for output in [_Output(case, index) for index in list(case.weights)[:6]] if at in real else ():
        for moved in real:
            for value in values:
                points = _first_set(case.points, moved, value)
                if math.isfinite(output.value(points)[0]):
                    where = f"where an element of `{case.slots[moved][0]}` is {value:g},"
                    output.check(points, moved, at, where)
