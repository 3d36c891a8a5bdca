"""Random draws with differentiated parameters.

NumPy draws each of these as a standard number, moved and scaled. So do we, from the same stream.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from gradsmith.frontend import nests
from gradsmith.frontend.calls import prepared
from gradsmith.frontend.registry import Arguments, Keywords, Thunk, adapts, refuses
from gradsmith.numpy._array import coerce
from gradsmith.numpy._values import NotDifferentiable

if TYPE_CHECKING:
    from gradsmith.frontend.dispatcher import Dispatcher


def _standard(draw: Any, size: Any, *parameters: Any) -> Any:
    shape = np.broadcast_shapes(*(coerce(value).shape for value in parameters))
    return draw((shape or None) if size is None else size)


def _normal(source: Any, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    return coerce(loc) + coerce(scale) * _standard(source.standard_normal, size, loc, scale)


def _lognormal(source: Any, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Any:
    return np.exp(_normal(source, mean, sigma, size))


def _uniform(source: Any, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
    return coerce(low) + (coerce(high) - coerce(low)) * _standard(source.random, size, low, high)


def _exponential(source: Any, scale: Any = 1.0, size: Any = None) -> Any:
    return coerce(scale) * _standard(source.standard_exponential, size, scale)


def _permutation(source: Any, x: Any, axis: int = 0) -> Any:
    return np.take(coerce(x), source.permutation(coerce(x).shape[axis]), axis)


def _shuffle(source: Any, x: Any, axis: int = 0) -> None:
    order = source.permutation(len(x) if isinstance(x, list) else x.shape[axis])
    x[:] = [x[at] for at in order] if isinstance(x, list) else np.take(x, order, axis)


def _choice(source: Any, a: Any, *given: Any, **named: Any) -> Any:
    if nests.carries((given, named)):
        raise NotDifferentiable("choice has no derivative by its probabilities")
    axis = named.pop("axis", 0)
    return np.take(coerce(a), source.choice(coerce(a).shape[axis], *given, **named), axis)


_DRAWS: dict[str, Any] = {
    draw.__name__[1:]: draw
    for draw in (_normal, _lognormal, _uniform, _exponential, _permutation, _shuffle, _choice)
}


@adapts("numpy.random")
def _draw(d: Dispatcher, function: Any, given: Arguments, named: Keywords) -> Thunk | None:
    draw = _DRAWS.get(getattr(function, "__name__", ""))
    if draw is None or not nests.needs_shadow((given, named)):
        return None
    source = [function.__self__] if hasattr(function, "__self__") else []
    return d.known(function, draw, *prepared((*source, *given), named))


refuses(
    "numpy.random",
    "this draw has no derivative by its parameters. Draw standard numbers, and move and scale "
    "them, or use normal, lognormal, uniform or exponential.",
)
