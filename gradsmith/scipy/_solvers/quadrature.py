"""An integral as a sum of parts, each of which is over [0, 1].

So the nodes keep their places between the limits, and move with them. In a trace the sum is one
operator. Otherwise it is a weighted sum of recorded calls, at nodes that resolve its derivative too.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from gradsmith._transforms._implicit import Array, Map, moves, values
from gradsmith._transforms._linearisation import Linearisation
from gradsmith.numpy import stop_gradient
from gradsmith.numpy._array import Real, lift, ndarray, unwrap, wrap
from gradsmith.numpy._promotion import common_dtype
from gradsmith.numpy._values import is_tracing
from gradsmith.scipy._solvers.calls import Call, assumed_value, flat, pinned, shaped
from gradsmith.scipy._solvers.probes import Probes
from gradsmith.scipy._solvers.switches import Switches
from runtime.kernels import integrals, switches
from runtime.kernels.implicit import NoDerivative
from runtime.operators.registry import ops
from runtime.tensor import Tensor
from runtime.tensor import wrap as constant

Function = Callable[[Any], Tensor]


class Part(NamedTuple):
    at: Callable[[Any, Any], Tensor]  # It takes u and 1 - u, and gives a real vector.
    is_infinite: bool = False


def _number(x: Real) -> Any:
    """A constant stays Python's own, as SciPy would pass it."""
    return lift(x) if is_tracing() or moves(unwrap(x)) else float(lift(x))


def _infinity(limit: Real) -> int:
    """The sign of an infinite limit, and 0 for any other."""
    x = lift(limit)
    return int(assumed_value(np.sign(x) * np.isinf(x)))


def between(function: Function, start: Real, end: Real) -> Part:
    a, b, down, up = _number(start), _number(end), _infinity(start), _infinity(end)

    def at(u: Real, v: Real) -> Tensor:
        if down and up:
            x, slope = up * (1 / v - 1 / u), (up - down) / 2 * (1 / v**2 + 1 / u**2)
        elif up:
            x, slope = a + up * u / v, up / v**2
        elif down:
            x, slope = b + down * v / u, -down / u**2
        else:
            x, slope = a * v + b * u, b - a
        return function(x) * unwrap(slope)

    return Part(at, bool(down or up))


def weighted(function: Function, a: Real, b: Real, weight: str, given: Any) -> list[Part]:
    """The parts of an integral with one of `quad`'s weights."""
    if weight in ("cos", "sin"):
        return _oscillating(function, a, b, np.cos if weight == "cos" else np.sin, _number(given))
    a, b = _number(a), _number(b)
    if weight == "cauchy":
        return _principal(function, a, b, _number(given))
    powers = [_number(power) for power in given]

    def half(side: int, u: Real, _: Real) -> Tensor:
        """A power of u takes the singularity at one end away."""
        power = np.maximum(3 / (1 + stop_gradient(powers[side])), 1)
        near = (b - a) / 2 * u**power
        gaps = [near, b - a - near][:: 1 - 2 * side]
        factor = power * near / u * gaps[0] ** powers[0] * gaps[1] ** powers[1]
        for gap, names in zip(gaps, (("log", "loga"), ("log", "logb")), strict=True):
            factor = factor * np.log(gap) if weight[4:] in names else factor
        return function(b - near if side else a + near) * unwrap(factor)

    return [Part(functools.partial(half, side)) for side in (0, 1)]


def _oscillating(function: Function, a: Real, b: Real, wave: np.ufunc, rate: Real) -> list[Part]:
    def times_wave(x: Real) -> Tensor:
        return function(x) * unwrap(wave(rate * x))

    down, up = _infinity(a), _infinity(b)
    if not (down or up) or assumed_value(lift(rate) == 0):
        return [between(times_wave, a, b)]
    # Under a window that closes over many periods, the rest of the tail cancels to 1e-11.
    start, sign, width = _number(b if down else a), down or up, 10 / abs(stop_gradient(rate))

    def windowed(x: Real) -> Tensor:
        return times_wave(x) * unwrap(special.erfc(sign * (x - start) / width - 6) / 2)

    far = start + sign * 12 * width
    return [between(windowed, *((far, start) if down else (start, far)))]


def _principal(function: Function, a: Real, b: Real, pole: Real) -> list[Part]:
    """Around the pole, points at equal distances are taken together."""

    def divided(x: Real) -> Tensor:
        return function(x) / unwrap(x - pole)

    if not assumed_value(lift((pole - a) * (b - pole)) > 0):
        return [between(divided, a, b)]
    reach = np.sign(b - a) * stop_gradient(np.minimum(abs(pole - a), abs(b - pole))) / 2
    around = between(lambda s: (function(pole + s) - function(pole - s)) / unwrap(s), 0, reach)
    return [between(divided, a, pole - reach), around, between(divided, pole + reach, b)]


class Integrals:
    """The integrals of one call, which may lie inside each other."""

    def __init__(self, call: Call, value: ArrayLike) -> None:
        self.call, self.dtype = call, common_dtype(lift(value), 1.0)
        self.tolerance = float(np.clip(call.plain(call["epsrel"]), 1e-10, 1e-4))
        self.order, self.size = call.order, 0.0

    def total(self, parts: Sequence[Part], *known: Tensor) -> Tensor:
        if is_tracing():
            from gradsmith._compiler.solvers.integrals import integral

            def integrand(u: Real, v: Real) -> ndarray:
                return wrap(functools.reduce(Tensor.__add__, [part.at(u, v) for part in parts]))

            is_infinite = any(part.is_infinite for part in parts)
            return integral(integrand, self.tolerance, is_infinite, *known)
        totals, sizes = zip(*map(self._recorded, parts), strict=True)
        self.size = sum(sizes)
        return functools.reduce(Tensor.__add__, totals)

    def _recorded(self, part: Part) -> tuple[Tensor, float]:
        probes = Probes()

        def integrand(u: float, v: float) -> tuple[list[Any], Tensor]:
            call = Linearisation(lambda _: part.at(u, v), np.zeros(0))
            seed = 1 + np.sin(np.arange(call.image.numel())) / 2
            row = [seed @ values(call.image), *probes.rows(call, seed[None])[1][0]]
            if part.is_infinite and not row[0] and not np.isfinite(row).all():
                # Far out, an overflow has made the value zero. Its slope is as small.
                return [0] * len(row), constant(values(call.image))
            return row, call.image

        def sample(point: Array, watched: Map) -> Tensor:
            return part.at(*[wrap(watched(unwrap(x)), True) for x in point.tolist()])

        panels, found = integrals.panels(integrand, self.tolerance, part.is_infinite), Switches(
            sample
        )
        with np.errstate(all="ignore"):
            for place in integrals.watched_places(panels, part.is_infinite):
                found.visit(*place)
        self.order = min(self.order, found.order)
        weights = constant(np.concatenate([panel.weights for panel in panels]))
        total = ops.matmul(weights, ops.stack([image for p in panels for image in p.kept]))
        return total, sum(panel.size[0] for panel in panels)

    def result(self, parts: Sequence[Part], value: ArrayLike, error: Any) -> ndarray:
        """SciPy's value, with its derivatives."""
        call, known = self.call, flat(value, self.dtype)
        if is_tracing():
            return shaped(self.total(parts, known, unwrap(abs(error))), np.shape(value), self.dtype)
        total = known
        try:
            total = self.total(parts)
            gap = np.abs(values(total) - values(known)).max(initial=0)
            integrals.check_agreement(gap, abs(error), self.size, self.tolerance)
        except NoDerivative as failure:
            return call.failed(value, failure, total)
        why = switches.reason(self.order > 0, integrals.REMEDY) if self.order < call.order else ""
        own = shaped(total, np.shape(value), self.dtype)
        return call.limited(pinned(value, own), self.order, why, total)
