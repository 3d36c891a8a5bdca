"""Adaptive quadrature on [0, 1], which resolves each of many integrands to its own size.

An integrand takes u and 1 - u, so that it is as exact at one end as at the other.
"""

import contextlib
import functools
import heapq
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import legendre

from runtime.kernels.implicit import NoDerivative

REMEDY = "Split the range there, or name the place in `points`"
_NODES = 22
_PANELS = 400
_WORST = 1e-6  # The relative error that is accepted where the tolerance cannot be met.
_SPLIT = 0.4871  # Functions are often singular at round numbers.
# At a node: the numbers that the rule must resolve, and whatever the caller wants kept.
Integrand = Callable[[float, float], tuple[Sequence[float] | np.ndarray, Any]]


class Panel(NamedTuple):
    start: float
    end: float
    error: np.ndarray  # These two are for each of the numbers.
    size: np.ndarray
    places: list[tuple[float, float]]
    weights: np.ndarray
    kept: list[Any]


@functools.cache
def _rule(at_start: bool, at_end: bool) -> tuple[np.ndarray, np.ndarray]:
    """Nodes on [0, 1], and the map from values there to Legendre coefficients.

    A jump could hide between a panel's edge and its first node, so the edges are nodes. Only the
    ends of the whole range are left out, since the function may be singular there.
    """
    nodes = -np.cos(np.linspace(0, np.pi, _NODES))[int(at_start) : _NODES - at_end]
    return (nodes + 1) / 2, np.linalg.inv(legendre.legvander(nodes, len(nodes) - 1))


def _panel(integrand: Integrand, is_eased: bool, start: float, end: float) -> Panel:
    nodes, to_coefficients = _rule(start == 0, end == 1)
    u = start + (end - start) * nodes
    v, slopes = 1 - u, np.full(len(u), end - start)
    if is_eased:
        u, v, slopes = u * u * (3 - 2 * u), v * v * (3 - 2 * v), 6 * u * v * slopes
    places = list(zip(u.tolist(), v.tolist(), strict=True))
    rows, kept = zip(*itertools.starmap(integrand, places), strict=True)
    table = np.array(rows) * slopes[:, None]
    if not np.isfinite(table).all():
        raise NoDerivative("the integrand or its derivative is not finite")
    error = np.abs(to_coefficients[-2:] @ table).sum(0)
    size = np.abs(to_coefficients[0]) @ np.abs(table)
    return Panel(start, end, error, size, places, to_coefficients[0] * slopes, list(kept))


def _excess(error: np.ndarray, size: np.ndarray, tolerance: float) -> float:
    """A number that is far smaller than the rest may be nothing but rounding."""
    return float((error / (tolerance * (size + 1e-6 * size.max()) + np.finfo(float).tiny)).max())


def panels(integrand: Integrand, tolerance: float, is_infinite: bool) -> list[Panel]:
    """A smooth function needs one panel.

    Any other has its nodes drawn towards the ends, which takes away the commonest singularities.
    """
    if not is_infinite:
        whole = _panel(integrand, False, 0, 1)
        if _excess(whole.error, whole.size, tolerance) <= 1:
            return [whole]
    best = [_panel(integrand, True, 0, 1)]
    heap, ticket, least = [(0.0, 0, best[0])], itertools.count(1), math.inf
    # Next to a singular end, rounding may grow faster than the rule improves.
    with contextlib.suppress(NoDerivative):
        while len(heap) < _PANELS:
            found = [entry[2] for entry in heap]
            error, size = np.sum([panel[2:4] for panel in found], 0)
            if (excess := _excess(error, size, tolerance)) < least:
                best, least = found, excess
            worst = heapq.heappop(heap)[2]
            middle = worst.start + _SPLIT * (worst.end - worst.start)
            if least <= 1 or worst.end - middle < 1e-12 * worst.end:
                break
            for ends in ((worst.start, middle), (middle, worst.end)):
                part = _panel(integrand, True, *ends)
                heapq.heappush(heap, (-_excess(part.error, size, tolerance), next(ticket), part))
    if not least <= max(1, _WORST / tolerance):
        raise NoDerivative("the integral of the derivative does not converge")
    return sorted(best, key=lambda panel: panel.start)


def watched_places(found: list[Panel], is_infinite: bool) -> list[tuple[float, float]]:
    """Where to look at the switches. A pulse may lie beyond the outermost nodes."""
    first, last = (1e-9, 1 - 1e-9), (1 - 1e-9, 1e-9)
    if is_infinite:  # Further out than the nodes, the function may overflow.
        first, last = found[0].places[0], found[-1].places[-1]
    return [first, *(panel.places[_NODES // 2] for panel in found), last]


def check_agreement(gap: float, error: float, size: float, tolerance: float) -> None:
    """`gap` is between our value and SciPy's, which has this estimate of its error."""
    if not gap <= min(10 * error, 1e-3 * size) + 100 * tolerance * size:
        raise NoDerivative(
            f"the integral did not converge: two rules differ by {gap:.3g}. Pass `points`"
        )


def integral(
    function: Callable[[float, float], np.ndarray],
    tolerance: float,
    is_infinite: bool,
    original: Callable[[float, float], np.ndarray] | None = None,
    visit: Callable[[float, np.ndarray], None] | None = None,
    known: tuple[np.ndarray, float] | None = None,
    factor: np.ndarray | None = None,
) -> np.ndarray:
    """`function` may be a derivative of an `original`, whose integral and error may be `known`.

    It is then linear in a `factor`. Where that is zero, nothing depends on the integral.
    """
    if factor is not None and not factor.any():
        return np.zeros_like(function(_SPLIT, 1 - _SPLIT))
    count = 0 if original is None else original(_SPLIT, 1 - _SPLIT).size

    def integrand(u: float, v: float) -> tuple[np.ndarray, np.ndarray]:
        row = function(u, v)
        if original is not None:
            row = np.concatenate([original(u, v), row])
            if is_infinite and not row[:count].any():  # Far out, an overflow has made it zero.
                row = np.where(np.isfinite(row), row, 0)
        return row, row

    try:
        found = panels(integrand, tolerance, is_infinite)
        total = np.sum([panel.weights @ panel.kept for panel in found], 0)
        if known is not None:
            size = sum(panel.size[:count].max() for panel in found)
            check_agreement(np.abs(total[:count] - known[0]).max(), known[1], size, tolerance)
    except NoDerivative as failure:
        raise NoDerivative(f"there is no derivative, since {failure}") from None
    if visit is not None:
        for u, v in watched_places(found, is_infinite):
            visit(u, np.array([v]))
    return total[count:]
