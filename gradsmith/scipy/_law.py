"""A distribution's formulas in its standard form: ours where we have them, or else its own.

Its own are the methods that a subclass of `rv_continuous` or `rv_discrete` defines, such as
`_logpdf`, run through the front end. So every family is served, the user's included.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import scipy.stats

from gradsmith.frontend import rewritten
from gradsmith.func import fixed_point
from gradsmith.numpy._array import Array, Real
from gradsmith.numpy._values import NotDifferentiable, plain, values_of
from gradsmith.scipy._masks import select

Formula = Callable[..., Any]
Family: TypeAlias = scipy.stats.rv_continuous | scipy.stats.rv_discrete

# For each class, formulas by the name of the method, which take the variable and then the shapes.
# They stand in where the class's own are compiled, slow, or have no derivative at some point.
_LAWS: dict[type, dict[str, Formula | None]] = {}

_GRID = np.arange(-4, 4, 1 / 32)
_GROWTH = np.exp(np.pi / 2 * np.sinh(_GRID))
_STEPS = _GROWTH * np.cosh(_GRID) * (np.pi / 64)


def law(name: str, **formulas: Formula | None) -> None:
    """Give formulas to one of SciPy's families. None asks for the one that the others imply.

    `closed` takes the shapes alone, and says whether the tails are smooth up to the support's ends.
    """
    _LAWS[type(getattr(scipy.stats, name))] = formulas


def _written(kind: type, method: str) -> bool:
    """Whether a class has a formula of its own, and not just SciPy's numerical default."""
    base = scipy.stats.rv_discrete
    base = base if issubclass(kind, base) else scipy.stats.rv_continuous
    return getattr(kind, f"_{method}") is not getattr(base, f"_{method}")


def is_given(family: Family, method: str) -> bool:
    return _LAWS.get(type(family), {}).get(method) is not None


def formula(family: Family, method: str) -> Formula:
    ours = _LAWS.get(type(family), {})
    if found := ours.get(method):
        return found
    implied = method in ours or not _written(type(family), method)
    match method:
        case "pdf" | "pmf" if ours.get(f"log{method}"):
            return lambda *point: np.exp(formula(family, f"log{method}")(*point))
        case "logcdf" | "logsf" if implied or "cdf" in ours:
            other = "sf" if method == "logcdf" else "cdf"
            return _log_of(formula(family, method[3:]), formula(family, other))
        case "cdf" | "sf" if implied and isinstance(family, scipy.stats.rv_continuous):
            if method in ours or not _written(type(family), "cdf"):
                return functools.partial(integrated, family, method)
            return lambda *point: 1 - formula(family, "cdf")(*point)
        case "ppf" if implied:
            return functools.partial(_inverse, family, "cdf", family.ppf)
        case "isf" if implied:
            return functools.partial(_inverse, family, "sf", family.isf)
    return functools.partial(_own, getattr(family, f"_{method}"))


def _own(method: Formula, *point: Real) -> Array:
    """SciPy promises these methods vectors of one length."""
    arrays = np.broadcast_arrays(*point)
    vectors = [array.flatten() for array in arrays]
    return np.broadcast_to(rewritten(method)(*vectors), vectors[0].shape).reshape(arrays[0].shape)


def _log_of(tail: Formula, rest: Formula) -> Formula:
    """The logarithm of a tail, taken from the other one where it is close to 1."""

    def logarithm(*point: Real) -> Array:
        share = tail(*point)
        large = share > 0.5
        from_rest = np.log1p(-np.where(large, rest(*point), 0.0))
        return np.where(large, from_rest, np.log(np.where(large, 1.0, share)))

    return logarithm


def integrated(
    family: Family, tail: str, *point: Real, ends: tuple[float, float] | None = None
) -> Array:
    """SciPy's value of a tail, with the derivatives of the density's integral over the smaller one.

    The rule is double-exponential, which suits both an infinite end and a singular one.
    """
    z, *shapes = np.broadcast_arrays(*point)
    given = [plain(value, f"{family.name}.{tail}", values_of) for value in (z, *shapes)]
    theirs = getattr(family, tail)(*given)
    lower = np.asarray((theirs < 0.5) == (tail == "cdf"))
    own = lower == (tail == "cdf")
    share = np.where(own, theirs, 1 - theirs)
    end = np.where(lower, *(ends or rewritten(family._get_support)(*shapes)))
    finite = np.isfinite(plain(end, "a support", values_of))
    reach = np.where(lower, -1, 1) * np.clip(share / family.pdf(*given), 1e-3, 1e3)
    start = np.where(finite, end, z)[..., None]
    span = np.where(finite, z - np.where(finite, end, 0.0), reach)[..., None]
    nodes = start + span * np.where(finite[..., None], _GROWTH / (1 + _GROWTH), _GROWTH)
    weights = np.where(finite[..., None], _STEPS / (1 + _GROWTH) ** 2, _STEPS) * np.abs(span)
    density, shapes = formula(family, "pdf"), [shape[..., None] for shape in shapes]
    trial = plain(density(nodes, *shapes), "a density", values_of)
    used = np.isfinite(trial) & (trial > 0)
    terms = density(np.where(used, nodes, z[..., None]), *shapes) * weights
    area = np.sum(np.where(used, terms, 0.0), -1)
    found = plain(area, "an integral", values_of)
    if (np.abs(found - share) > 1e-6 * share + 1e-8).any():
        raise NotDifferentiable(
            f"cannot differentiate {family.name}.{tail} here: the density is too rough to be "
            f"integrated accurately. Give the distribution a formula for `_{tail}`."
        )
    return theirs + np.where(own, 1, -1) * (area - found)


def _inverse(family: Family, tail: str, quantile: Formula, share: Real, *shapes: Real) -> Array:
    """SciPy's quantile, with the derivatives of the root of `tail(z) - share`."""
    given = [plain(value, f"{family.name}'s quantile", values_of) for value in (share, *shapes)]
    root = np.asarray(quantile(*given), float)
    slope = family.pdf(root, *given[1:]) * (1 if tail == "cdf" else -1)
    unknown = np.isnan(root)

    def newton(z: Real) -> Array:
        return z - select(unknown, 0.0, (formula(family, tail)(z, *shapes) - share) / slope)

    start = np.where(unknown, 0.0, root)
    return fixed_point(newton, start, solver=lambda step, start: start, tol=1e-8)
