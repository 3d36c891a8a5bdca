"""What all distributions share: SciPy's arguments, their supports, and freezing."""

from __future__ import annotations

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.stats

from gradsmith.numpy import stop_gradient
from gradsmith.numpy._array import lift
from gradsmith.scipy._routing import route

Formula = Callable[..., Any]
_DOUBLE = np.dtype(np.float64)


class Distribution:
    """One of SciPy's, with the methods of `formulas` differentiable and the rest left as they are."""

    def __init__(self, name: str, **formulas: Formula) -> None:
        self._theirs = getattr(scipy.stats, name)
        for method, formula in formulas.items():
            setattr(self, method, _routed(getattr(self._theirs, method), formula))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._theirs, name)

    def __call__(self, *args: Any, **kwargs: Any) -> Frozen:
        return Frozen(self, args, kwargs)


def _routed(theirs: Formula, ours: Formula) -> Formula:
    def quietly(*args: Any, **kwargs: Any) -> Any:
        with np.errstate(all="ignore"):
            return ours(*args, **kwargs)

    return functools.wraps(theirs)(lambda *args, **kwargs: route(theirs, quietly, args, kwargs))


class Frozen:
    """A distribution with its parameters given, such as `norm(loc, scale)`."""

    def __init__(self, distribution: Distribution, args: Any, kwargs: Any) -> None:
        self._distribution, self._args, self._kwargs = distribution, args, kwargs

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name not in vars(self._distribution):
            return getattr(self._distribution._theirs(*self._args, **self._kwargs), name)
        return lambda x: getattr(self._distribution, name)(x, *self._args, **self._kwargs)


def doubles(*values: Any) -> list[Any]:
    return [lift(value, _DOUBLE) for value in values]


def nan_unless(valid: Any, value: Any) -> Any:
    """A product, so that the derivative is NaN too where the value is."""
    return value * np.where(valid, 1.0, np.nan)


def _all_positive(*shapes: Any) -> Any:
    return functools.reduce(np.logical_and, [shape > 0 for shape in shapes], True)


@dataclasses.dataclass(frozen=True)
class Law:
    """A distribution of one variable in its standard form.

    Each formula takes the variable and then the shapes. It never sees a point off the support,
    where it might have no derivative: `inside` stands in for such a point.
    """

    log_density: Formula
    cdf: Formula
    sf: Formula
    support: Formula = lambda *shapes: (-np.inf, np.inf)
    inside: float = 0.5
    valid: Formula = _all_positive
    logcdf: Formula | None = None
    logsf: Formula | None = None


def univariate(name: str, law: Law) -> Distribution:
    theirs = getattr(scipy.stats, name)
    discrete = isinstance(theirs, scipy.stats.rv_discrete)
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    required = ["k" if discrete else "x", *(theirs.shapes or "").replace(",", " ").split()]
    defaults = {"loc": 0} if discrete else {"loc": 0, "scale": 1}
    signature = inspect.Signature(
        [inspect.Parameter(key, kind) for key in required]
        + [inspect.Parameter(key, kind, default=value) for key, value in defaults.items()]
    )

    def method(compute: Callable[[_Point], Any]) -> Formula:
        def call(*args: Any, **kwargs: Any) -> Any:
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            x, *shapes, loc, scale = doubles(*bound.args, *[1] * discrete)
            valid = law.valid(*shapes) & (scale > 0)
            return nan_unless(valid, compute(_Point(law, discrete, x, shapes, loc, scale)))

        return call

    density = "pmf" if discrete else "pdf"
    methods: dict[str, Callable[[_Point], Any]] = {
        f"log{density}": _Point.log_density,
        density: _Point.density,
        "cdf": lambda point: point.tail(law.cdf, 0.0, 1.0),
        "sf": lambda point: point.tail(law.sf, 1.0, 0.0),
        "logcdf": lambda point: point.tail(law.logcdf or _log_of(law.cdf, law.sf), -np.inf, 0.0),
        "logsf": lambda point: point.tail(law.logsf or _log_of(law.sf, law.cdf), 0.0, -np.inf),
    }
    return Distribution(name, **{key: method(compute) for key, compute in methods.items()})


def _log_of(tail: Formula, rest: Formula) -> Formula:
    """The logarithm of a tail, taken from the other one where it is close to 1."""

    def logarithm(z: Any, *shapes: Any) -> Any:
        share = tail(z, *shapes)
        large = share > 0.5
        from_rest = np.log1p(-np.where(large, rest(z, *shapes), 0.0))
        return np.where(large, from_rest, np.log(np.where(large, 1.0, share)))

    return logarithm


class _Point:
    """Where a distribution is evaluated, and with which parameters."""

    def __init__(self, law: Law, discrete: bool, x: Any, shapes: Any, loc: Any, scale: Any) -> None:
        self.law, self.discrete, self.shapes, self.scale = law, discrete, shapes, scale
        self.low, self.high = law.support(*shapes)
        self.infinite = np.isinf(x)
        # An infinite bound must not meet the zero gradient that it gets in a product.
        z = (np.where(self.infinite, 0.0, x) - loc) / scale
        z = np.where(self.infinite, x, z)
        self.fractional = np.floor(z) < z if discrete else False
        self.z = stop_gradient(np.floor(z)) if discrete else z

    def density(self) -> Any:
        """An end of the support where it vanishes counts as outside, or its slope would be NaN."""
        if self.discrete or (np.isscalar(self.low) and self.low == -np.inf):
            return np.exp(self.log_density())
        at_end = (self.z == self.low) | (self.z == self.high)
        return np.exp(self.log_density(at_end & (self.log_density() == -np.inf)))

    def log_density(self, vanishes: Any = False) -> Any:
        off = (
            (self.z < self.low) | (self.z > self.high) | self.infinite | self.fractional | vanishes
        )
        value = self.law.log_density(np.where(off, self.law.inside, self.z), *self.shapes)
        return np.where(off, -np.inf, value - np.log(self.scale))

    def tail(self, formula: Formula, before: float, after: float) -> Any:
        early = self.z < self.low if self.discrete else self.z <= self.low
        late = self.z >= self.high
        value = formula(np.where(early | late, self.law.inside, self.z), *self.shapes)
        return np.where(early, before, np.where(late, after, value))
