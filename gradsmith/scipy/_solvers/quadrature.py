"""An integral as a weighted sum of recorded calls, at nodes that resolve its derivative too.

The nodes keep their places between the limits, and so move with them.
"""

from __future__ import annotations

import contextlib
import functools
import heapq
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import legendre

from gradsmith.func._implicit import Array, Map, moves, values
from gradsmith.func._linearisation import Linearisation, NoDerivative
from gradsmith.numpy._array import lift, unwrap, wrap
from gradsmith.scipy._solvers.probes import Probes
from gradsmith.scipy._solvers.switches import Switches
from runtime.operators.registry import ops
from runtime.tensor import Tensor
from runtime.tensor import wrap as constant

_NODES = 22
_PANELS = 400
_WORST = 1e-6  # The relative error that is accepted where the tolerance cannot be met.
_SPLIT = 0.4871  # Functions are often singular at round numbers.


@functools.cache
def _rule(at_start: bool, at_end: bool) -> tuple[Array, Array]:
    """Nodes on [0, 1], and the map from values there to Legendre coefficients.

    A jump could hide between a panel's edge and its first node, so the edges are nodes. Only the
    ends of the whole range are left out, since the function may be singular there.
    """
    nodes = -np.cos(np.linspace(0, np.pi, _NODES))[int(at_start) : _NODES - at_end]
    return (nodes + 1) / 2, np.linalg.inv(legendre.legvander(nodes, len(nodes) - 1))


class _Panel(NamedTuple):
    start: float
    end: float
    total: Tensor
    error: Array  # These two are for the value and for each probe.
    size: Array


class Integral:
    """Of a function from a scalar to a flat tensor, between two limits."""

    def __init__(self, function: Callable[[Any], Tensor], a: Any, b: Any, tolerance: float) -> None:
        self.function, self.tolerance, self.probes = function, tolerance, Probes()
        self.a, self.b = (x if moves(unwrap(x)) else float(lift(x)) for x in (a, b))
        ends = [float(values(unwrap(x))) for x in (a, b)]
        self.infinite = [math.copysign(1, end) if math.isinf(end) else 0 for end in ends]
        # A smooth function needs one panel. Any other has its nodes drawn towards the ends, which
        # takes away the commonest singularities.
        self.eased = any(self.infinite)
        panels = [self._panel(0, 1)]
        if not self.eased and not self._excess(panels[0].error, panels[0].size) <= 1:
            self.eased = True
            panels = [self._panel(0, 1)]
        panels = sorted(self._refined(panels[0]), key=lambda panel: panel.start)
        self.total = ops.sum(ops.stack([panel.total for panel in panels]), 0)
        self.size = sum(panel.size[0] for panel in panels)
        switches = Switches(self._at)
        for panel in panels if len(panels) > 1 else ():  # One panel would not resolve a switch.
            switches.visit((panel.start + panel.end) / 2)
        self.order = switches.order

    def _at(self, u: float, watched: Map | None = None) -> Tensor:
        """The integrand on [0, 1]."""
        v, weight = 1 - u, 1.0
        if self.eased:
            u, v, weight = u * u * (3 - 2 * u), v * v * (3 - 2 * v), 6 * u * v
        down, up = self.infinite
        x: Any
        if down and up:
            x, slope = up * (1 / v - 1 / u), (up - down) / 2 * (1 / v**2 + 1 / u**2)
        elif up:
            x, slope = self.a + up * u / v, up / v**2
        elif down:
            x, slope = self.b + down * v / u, -down / u**2
        else:
            x, slope = self.a * v + self.b * u, self.b - self.a
        if watched is not None:
            x = wrap(watched(unwrap(x)), True)
        return self.function(x) * unwrap(slope * weight)

    def _panel(self, start: float, end: float) -> _Panel:
        nodes, to_coefficients = _rule(start == 0, end == 1)
        images, table = [], []
        for u in (start + (end - start) * nodes).tolist():
            call = Linearisation(lambda _, u=u: self._at(u), np.zeros(0))  # type: ignore[misc]
            seed = 1 + np.sin(np.arange(call.image.numel())) / 2
            images.append(call.image)
            table.append([seed @ values(call.image), *self.probes.rows(call, seed[None])[1][0]])
            if any(self.infinite) and not table[-1][0] and not np.isfinite(table[-1]).all():
                # Far out, an overflow has made the value zero. Its slope is as small.
                images[-1], table[-1] = constant(values(call.image)), [0] * len(table[-1])
        if not np.isfinite(table).all():
            raise NoDerivative("the integrand or its derivative is not finite")
        weights = (end - start) * to_coefficients[0]
        error = (end - start) * np.abs(to_coefficients[-2:] @ table).sum(0)
        total = ops.matmul(constant(weights), ops.stack(images))
        return _Panel(start, end, total, error, np.abs(weights) @ np.abs(table))

    def _excess(self, error: Array, size: Array) -> float:
        """A probe that is far smaller than the rest may be nothing but rounding."""
        allowed = self.tolerance * (size + 1e-6 * size.max()) + np.finfo(float).tiny
        return float((error / allowed).max())

    def _refined(self, whole: _Panel) -> list[_Panel]:
        heap, ticket = [(0.0, 0, whole)], itertools.count(1)
        best, least = [whole], math.inf
        # Next to a singular end, rounding may grow faster than the rule improves.
        with contextlib.suppress(NoDerivative):
            while len(heap) < _PANELS:
                panels = [entry[2] for entry in heap]
                error, size = np.sum([panel[3:] for panel in panels], 0)
                if (excess := self._excess(error, size)) < least:
                    best, least = panels, excess
                worst = heapq.heappop(heap)[2]
                middle = worst.start + _SPLIT * (worst.end - worst.start)
                if least <= 1 or worst.end - middle < 1e-12 * worst.end:
                    break
                for part in (self._panel(worst.start, middle), self._panel(middle, worst.end)):
                    heapq.heappush(heap, (-self._excess(part.error, size), next(ticket), part))
        if not least <= max(1, _WORST / self.tolerance):
            raise NoDerivative("the integral of the derivative does not converge")
        return best
