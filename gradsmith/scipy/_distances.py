"""`scipy.spatial.distance`, as formulas over the last axis of two arrays that broadcast."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import distance

from gradsmith.frontend import rewritten
from gradsmith.frontend.registry import implements
from gradsmith.numpy import stop_gradient
from gradsmith.numpy._array import Array, deliver, lift
from gradsmith.numpy._values import holds
from gradsmith.scipy import special as sp
from gradsmith.scipy._masks import double, may_hold, seen, select
from gradsmith.scipy._structured import rearranged


def _total(terms: Array, w: ArrayLike | None) -> Array:
    return np.sum(terms if w is None else terms * double(w), -1)


def _minkowski(u: Array, v: Array, p: float = 2, w: ArrayLike | None = None) -> Array:
    if not p > 0:
        raise ValueError("p must be greater than 0")
    if holds(p):
        return _total(np.abs(u - v) ** p, w) ** (1 / p)
    if p == 1:
        return _total(np.abs(u - v), w)
    if w is None:
        return np.linalg.norm(u - v, p, -1)
    if p == np.inf:
        return np.linalg.norm((u - v) * (double(w) > 0), p, -1)
    total = _total((u - v) ** 2 if p == 2 else np.abs(u - v) ** p, w)
    return _root(total, lambda: (u - v) * stop_gradient(double(w)) ** (1 / p), p)


def _root(total: Array, nearby: Callable[[], Any], p: float = 2) -> Array:
    """Where points coincide the root has no slope, and is the norm of what `nearby` gives."""
    zero = seen(total) == 0
    root = select(zero, 1.0, total) ** (1 / p)
    return np.where(zero, np.linalg.norm(nearby(), p, -1), root) if may_hold(zero) else root


def _mahalanobis(u: Array, v: Array, VI: ArrayLike) -> Any:
    gap, form = u - v, np.atleast_2d(double(VI))

    def whitened() -> Any:
        values, vectors = np.linalg.eigh(stop_gradient(form + form.T) / 2)
        return gap @ (vectors * np.sqrt(np.maximum(values, 0)))

    return _root(np.sum(gap @ form * gap, -1), whitened)


def _correlation(u: Array, v: Array, w: ArrayLike | None = None, centered: bool = True) -> Any:
    if centered:
        count = u.shape[-1] if w is None else np.sum(double(w))
        u, v = (x - _total(x, w)[..., None] / count for x in (u, v))
    # Half the squared chord between the directions, which does not cancel as 1 - cos does.
    u, v = (x / np.sqrt(_total(x * x, w))[..., None] for x in (u, v))
    return _total((u - v) ** 2, w) / 2


def _canberra(u: Array, v: Array, w: ArrayLike | None = None) -> Any:
    size = np.abs(u) + np.abs(v)
    return _total(np.abs(u - v) / np.where(size == 0, 1.0, size), w)


def _jensen_shannon(u: Array, v: Array) -> Array:
    u, v = (x / np.sum(x, -1, keepdims=True) for x in (u, v))
    middle = (u + v) / 2
    total = np.sum(sp.rel_entr(u, middle) + sp.rel_entr(v, middle), -1) / 2
    return _root(total, lambda: (u - v) / np.sqrt(8 * np.where(middle == 0, 1.0, middle)))


_METRICS: dict[str, Callable[..., Any]] = {
    "euclidean": lambda u, v, w=None: _minkowski(u, v, 2, w),
    "cityblock": lambda u, v, w=None: _minkowski(u, v, 1, w),
    "chebyshev": lambda u, v, w=None: _minkowski(u, v, np.inf, w),
    "minkowski": _minkowski,
    "sqeuclidean": lambda u, v, w=None: _total((u - v) ** 2, w),
    "seuclidean": lambda u, v, V: _minkowski(u, v, 2, 1 / double(V)),
    "mahalanobis": _mahalanobis,
    "cosine": lambda u, v, w=None: _correlation(u, v, w, centered=False),
    "correlation": _correlation,
    "braycurtis": lambda u, v, w=None: _total(np.abs(u - v), w) / _total(np.abs(u + v), w),
    "canberra": _canberra,
    "jensenshannon": _jensen_shannon,
}


def _between_vectors(
    formula: Callable[..., Any], u: ArrayLike, v: ArrayLike, *args: object, **kwargs: object
) -> Any:
    u, v = lift(u), lift(v)
    if u.ndim != 1 or v.ndim != 1:
        raise ValueError("Input vector should be 1-D.")
    if "c" in (u.dtype.kind, v.dtype.kind):
        return NotImplemented
    return formula(double(u), double(v), *args, **kwargs)[()]


for _name in _METRICS.keys() - {"jensenshannon"}:
    implements(getattr(distance, _name))(partial(_between_vectors, _METRICS[_name]))


def _points(x: ArrayLike) -> Array:
    x = lift(double(x))
    if x.ndim != 2:
        raise ValueError(f"the points must be the rows of a matrix, got shape {x.shape}")
    return x


def _measured(
    metric: str | Callable[..., Any],
    u: Array,
    v: Array,
    samples: list[Any],
    options: dict[str, Any],
) -> Any:
    if callable(metric):
        u, v = np.broadcast_arrays(u, v)
        found = [rewritten(metric)(u[at], v[at], **options) for at in np.ndindex(u.shape[:-1])]
        return lift(double(found)).reshape(u.shape[:-1])
    if metric.lower() not in _METRICS:
        raise NotImplementedError(
            f"gradsmith cannot differentiate the metric {metric!r}. It knows {', '.join(_METRICS)}."
        )
    if metric.lower() == "seuclidean" and options.get("V") is None:
        options["V"] = np.var(np.concatenate(samples), 0, ddof=1)
    if metric.lower() == "mahalanobis" and options.get("VI") is None:
        options["VI"] = np.linalg.inv(np.atleast_2d(np.cov(np.concatenate(samples).T)))
    return _METRICS[metric.lower()](u, v, **options)


@implements(distance.cdist)
def _cdist(
    XA: ArrayLike,
    XB: ArrayLike,
    metric: str | Callable[..., Any] = "euclidean",
    *,
    out: Array | None = None,
    **options: object,
) -> Array:
    first, second = _points(XA), _points(XB)
    if first.shape[1] != second.shape[1]:
        raise ValueError("XA and XB must have the same number of columns")
    return deliver(_measured(metric, first[:, None], second, [first, second], options), out)


@implements(distance.pdist)
def _pdist(
    X: ArrayLike,
    metric: str | Callable[..., Any] = "euclidean",
    *,
    out: Array | None = None,
    **options: object,
) -> Array:
    points = _points(X)
    rows, columns = np.triu_indices(len(points), 1)
    return deliver(_measured(metric, points[rows], points[columns], [points], options), out)


@implements(distance.squareform)
def _squareform(X: ArrayLike, force: str = "no", checks: bool = True) -> Array:
    X = lift(X)
    if checks and X.ndim == 2 and not holds(seen(X)):
        distance.is_valid_dm(seen(X), throw=True, name="X")
    return rearranged(partial(distance.squareform, force=force, checks=False), X)
