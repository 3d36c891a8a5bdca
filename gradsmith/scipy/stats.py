"""All of `scipy.stats`, with the common distributions made to take Tensors too.

Code that the front end runs needs none of this: importing it registers every family's methods.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

import scipy.stats

from gradsmith.frontend import rewritten
from gradsmith.scipy import (  # noqa: F401  (Each registers what it covers.)
    _continuous,
    _discrete,
    _distribution,
    _frozen,
    _multivariate,
    _summaries,
)
from gradsmith.scipy._routing import passed_through, route

__all__ = """
    bernoulli beta binom cauchy chi2 dirichlet expon gamma geom gumbel_r halfnorm invgamma laplace
    logistic lognorm multivariate_normal nbinom norm pareto poisson t uniform weibull_min
""".split()


class Distribution:
    """One of SciPy's, with some methods routed to ours and the rest left as they are."""

    def __init__(self, theirs: Any, methods: Mapping[str, Callable[..., Any]]) -> None:
        self._theirs = theirs
        for name, ours in methods.items():
            if hasattr(theirs, name):
                setattr(self, name, _routed(getattr(theirs, name), ours))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._theirs, name)

    def __call__(self, *args: object, **kwargs: object) -> _Given:
        return _Given(self, args, kwargs)


def _routed(theirs: Callable[..., Any], ours: Callable[..., Any]) -> Callable[..., Any]:
    return functools.wraps(theirs)(lambda *args, **kwargs: route(theirs, ours, args, kwargs))


class _Given:
    """A `Distribution` with its parameters given."""

    def __init__(
        self, distribution: Distribution, args: tuple[object, ...], kwargs: dict[str, object]
    ) -> None:
        self._distribution, self._args, self._kwargs = distribution, args, kwargs

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name not in vars(self._distribution):
            return getattr(rewritten(self._distribution._theirs)(*self._args, **self._kwargs), name)
        return lambda *x: getattr(self._distribution, name)(*x, *self._args, **self._kwargs)


@functools.cache
def __getattr__(name: str) -> Any:
    theirs = passed_through(scipy.stats, name)
    if name not in __all__:
        return theirs
    methods = _multivariate.METHODS.get(name) or {
        method: functools.partial(ours, theirs) for method, ours in _distribution.METHODS.items()
    }
    return Distribution(theirs, methods)
