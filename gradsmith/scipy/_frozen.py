"""A distribution that is given differentiable parameters, such as `norm(loc, scale)`."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import scipy.stats
from scipy.stats import Covariance

from gradsmith.frontend import rewritten
from gradsmith.frontend.registry import implements
from gradsmith.scipy._multivariate import METHODS, as_matrix, centre

# The methods of a frozen distribution whose own arguments follow the parameters.
_TRAILING = {"stats": ("moments",), "rvs": ("size", "random_state")}


class Frozen:
    """Each method is the family's, with the parameters filled in."""

    def __init__(self, dist: Callable[..., Any], /, *args: object, **kwds: object) -> None:
        self.dist, self.args, self.kwds = dist, args, kwds

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        method = getattr(self.dist, name)
        if not callable(method):
            return method

        def call(*args: object, **kwargs: object) -> Any:
            if name in _TRAILING:
                args, kwargs = (), dict(zip(_TRAILING[name], args, strict=False), **kwargs)
            elif not args:  # The variable, given by name, goes before the parameters.
                args, kwargs = tuple(kwargs.values()), {}
            return rewritten(method)(*args, *self.args, **self.kwds, **kwargs)

        return call


class FrozenMultivariate:
    """The same for a family whose parameters are attributes, such as `mean` and `cov`."""

    def __init__(self, dist: Any, /, *args: object, **kwargs: object) -> None:
        self._dist = dist
        self._given = inspect.signature(dist.__call__).bind(*args, **kwargs).arguments

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in ("cov", "shape") and not isinstance(self._given.get(name), Covariance | None):
            mean = centre(self._given.get("mean", self._given.get("loc")), self._given[name])
            return as_matrix(self._given[name], mean.size)
        if name in self._given:
            return self._given[name]
        method = getattr(self._dist, name)
        taken = inspect.signature(method).parameters
        given = {key: value for key, value in self._given.items() if key in taken}
        if name == "rvs":
            return lambda size=1, **kwargs: rewritten(method)(size=size, **given, **kwargs)
        return lambda *args, **kwargs: rewritten(method)(*args, **given, **kwargs)


implements(scipy.stats.rv_continuous.freeze, scipy.stats.rv_continuous.__call__)(Frozen)
implements(*(type(getattr(scipy.stats, name)).__call__ for name in METHODS))(FrozenMultivariate)
