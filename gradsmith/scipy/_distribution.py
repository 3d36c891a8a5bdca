"""What all distributions of one variable share: arguments, location and scale, and the support."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import rv_continuous, rv_discrete

from gradsmith.frontend import rewritten
from gradsmith.frontend.registry import implements
from gradsmith.numpy import stop_gradient
from gradsmith.numpy._array import Array, Real, ndarray
from gradsmith.numpy._values import holds, is_tracing, plain, values_of
from gradsmith.scipy._law import Family, formula, is_given
from gradsmith.scipy._masks import Mask, double, may_hold, nan_unless, seen, select


@functools.cache
def _order(shapes: str | None, discrete: bool, count: int, *keywords: str) -> list[str | int]:
    """For each shape, the location and the scale: its position or keyword in a call of this form."""
    names = [*(shapes or "").replace(",", " ").split(), "loc", "scale"]
    parameter = functools.partial(inspect.Parameter, kind=inspect.Parameter.POSITIONAL_OR_KEYWORD)
    optional = [parameter(name, default=name) for name in names[-2 : -1 if discrete else None]]
    signature = inspect.Signature([*map(parameter, names[:-2]), *optional])
    bound = signature.bind(*range(count), **{name: name for name in keywords}).arguments
    return [bound.get(name, name) for name in names]


def _is(value: object, number: int) -> bool:
    return type(value) is np.float64 and bool(value == number)


class _Member:
    """One member of a family: its parameters, whether they are valid, and its standard support."""

    def __init__(self, family: Family, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.family, self.discrete = family, isinstance(family, rv_discrete)
        given: dict[Any, Any] = {"loc": 0, "scale": 1, **kwargs, **dict(enumerate(args))}
        order = _order(family.shapes, self.discrete, len(args), *kwargs)
        *self.shapes, self.loc, self.scale = [double(given[key]) for key in order]
        self.valid = seen(self.scale) > 0
        if self.shapes:
            self.valid = self.valid & self.ask("_argcheck")

    def ask(self, method: str, *first: Real) -> Any:
        """What one of the family's methods says of the values, which has no derivative."""
        values = [seen(value) for value in (*first, *self.shapes)]
        found = getattr(self.family, method)
        hidden = ndarray in map(type, values)
        return rewritten(found)(*map(stop_gradient, values)) if hidden else found(*values)

    def moved(self, x: Real) -> Any:
        z = x if _is(self.loc, 0) else x - self.loc
        return z if _is(self.scale, 1) else z / self.scale

    def standard(self, x: Real) -> Any:
        # An infinite bound must not meet the zero gradient that it gets in a product.
        infinite = np.isinf(seen(x))
        return select(infinite, x, self.moved(select(infinite, 0.0, x)))

    def surrounds(self, z: Real) -> bool:
        """Whether the points are known to lie strictly inside the support, as they mostly do."""
        value = seen(z)
        if type(value) is ndarray or not value.size:
            return False
        low, high = self.ask("_get_support")
        if not isinstance(low, float | int) or not isinstance(high, float | int):
            return False
        least, most = (value.min(), value.max()) if value.ndim else (value, value)
        return bool(low < least and most < high)

    def at(self, method: str, z: Real, off: Mask) -> Array:
        """A formula's value. It never sees a point that is `off`, where it may have no slope."""
        if may_hold(off):
            low, high = self.ask("_get_support")
            ends = np.where(np.isfinite(low), low, np.where(np.isfinite(high), high - 2, -1.0))
            inside = ends if self.discrete else np.minimum(ends + 1, (ends + high) / 2)
            z = np.where(off, inside, z)
        return formula(self.family, method)(z, *self.shapes)


def _density(member: _Member, method: str, x: Real) -> Array:
    off: Any = False
    if is_tracing() or member.discrete or not member.surrounds(z := member.moved(x)):
        z = member.standard(x)
        value = seen(z)
        off = ~(member.ask("_support_mask", z) & np.isfinite(value)) & ~np.isnan(value)
    if member.discrete:
        off, z = off | (np.floor(value) < value), stop_gradient(z)
    result = member.at(method, z, off)
    if method == "pdf" and not is_given(member.family, "pdf"):
        # Where it vanishes, at an end of the support or by underflow, its formula's slope is 0 * inf.
        vanishes = (seen(result) == 0) & np.logical_not(off)
        if may_hold(vanishes):
            off = off | vanishes
            result = member.at(method, z, off)
    logarithm = method.startswith("log")
    if not _is(member.scale, 1):
        result = result - np.log(member.scale) if logarithm else result / member.scale
    return select(off, -np.inf if logarithm else 0.0, result)


def _tail(member: _Member, method: str, x: Real) -> Array:
    z = member.standard(x)
    low, high = member.ask("_get_support")
    if member.discrete:
        z = stop_gradient(np.floor(z))
    value = seen(z)
    early = (value < low) | (value == -np.inf) if member.discrete else value <= low
    late = value >= high
    empty, full = (-np.inf, 0.0) if method.startswith("log") else (0.0, 1.0)
    before, after = (empty, full) if method.endswith("cdf") else (full, empty)
    if is_given(member.family, "closed") and may_hold(early | late):
        closed = formula(member.family, "closed")(*member.shapes) & np.isfinite(value)
        early = early & ~(closed & (value == low) & math.isfinite(before))
        late = late & ~(closed & (value == high) & math.isfinite(after))
    return select(early, before, select(late, after, member.at(method, z, early | late)))


def _quantile(member: _Member, method: str, q: Real) -> Array:
    if member.discrete:
        given = [plain(value, "a discrete quantile", values_of) for value in (q, *member.shapes)]
        return getattr(member.family, method)(*given) + member.loc
    share = seen(q)
    z = formula(member.family, method)(select((share <= 0) | (share >= 1), 0.5, q), *member.shapes)
    if may_hold((share == 0) | (share == 1)):
        ends = rewritten(member.family._get_support)(*member.shapes)
        first, last = ends if method == "ppf" else ends[::-1]
        z = np.where(share == 0, first, np.where(share == 1, last, z))
    endless = np.isinf(seen(z))
    moved = select(endless, z, select(endless, 0.0, z) * member.scale + member.loc)
    return nan_unless((share >= 0) & (share <= 1), moved)


def _method(compute: Callable[[_Member, str, Any], Any], method: str) -> Callable[..., Any]:
    def call(family: Family, *args: ArrayLike, **kwargs: ArrayLike) -> Any:
        if hasattr(family, "xk"):  # A table of values has no parameter to differentiate.
            return NotImplemented
        if not args:
            name = "q" if compute is _quantile else "k" if isinstance(family, rv_discrete) else "x"
            if name not in kwargs:
                raise TypeError(f"{family.name}.{method}() is missing its argument {name!r}")
            args = (kwargs.pop(name),)
        with np.errstate(all="ignore"):
            member = _Member(family, args[1:], kwargs)
            result = nan_unless(member.valid, compute(member, method, double(args[0])))
        return result if result.ndim else result[()]

    return call


METHODS = {
    **{name: _method(_density, name) for name in ("pdf", "logpdf", "pmf", "logpmf")},
    **{name: _method(_tail, name) for name in ("cdf", "logcdf", "sf", "logsf")},
    **{name: _method(_quantile, name) for name in ("ppf", "isf")},
}
for _name, _call in METHODS.items():
    for _base in (rv_continuous, rv_discrete):
        if hasattr(_base, _name):
            implements(getattr(_base, _name))(_call)


@implements(rv_continuous.moment)
def _moment(family: Family, order: int, *args: object, **kwargs: object) -> Any:
    """By the binomial theorem. SciPy's own takes a location of 0 for a constant."""
    member = _Member(family, args, kwargs)
    if not holds(member.loc):
        return NotImplemented
    loc, scale, standard = member.loc, member.scale, rewritten(family.moment)
    terms = [
        math.comb(order, k) * loc ** (order - k) * scale**k * standard(k, *member.shapes)
        for k in range(order + 1)
    ]
    return nan_unless(member.valid, sum(terms))
