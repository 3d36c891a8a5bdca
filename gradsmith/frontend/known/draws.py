"""Random draws with differentiated parameters.

NumPy draws each of these as a standard number, moved and scaled. So do we, from the same stream.
"""

from __future__ import annotations

import functools
import random
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from gradsmith.frontend import nests
from gradsmith.frontend.calls import prepared
from gradsmith.frontend.dispatcher import Dispatcher
from gradsmith.frontend.origins import module_of
from gradsmith.frontend.registry import Arguments, Callee, Keywords, Thunk, adapts, refuses
from gradsmith.numpy._array import Array, coerce, wrap
from gradsmith.numpy._options import ShapeLike
from gradsmith.numpy._values import NotDifferentiable, tensor_of
from runtime.autograd.batching import batches
from runtime.autograd.batching.batches import Batch
from runtime.dispatch import boxes
from runtime.operators.registry import ops

Source: TypeAlias = "np.random.Generator | np.random.RandomState | _EachMember"


def _standard(draw: Callee, size: ShapeLike | None, *parameters: ArrayLike) -> Any:
    shape = np.broadcast_shapes(*(coerce(value).shape for value in parameters))
    return draw((shape or None) if size is None else size)


def _normal(
    source: Source, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0, size: ShapeLike | None = None
) -> Array:
    return coerce(loc) + coerce(scale) * _standard(source.standard_normal, size, loc, scale)


def _lognormal(
    source: Source, mean: ArrayLike = 0.0, sigma: ArrayLike = 1.0, size: ShapeLike | None = None
) -> Array:
    return np.exp(_normal(source, mean, sigma, size))


def _uniform(
    source: Source, low: ArrayLike = 0.0, high: ArrayLike = 1.0, size: ShapeLike | None = None
) -> Array:
    return coerce(low) + (coerce(high) - coerce(low)) * _standard(source.random, size, low, high)


def _exponential(source: Source, scale: ArrayLike = 1.0, size: ShapeLike | None = None) -> Array:
    return coerce(scale) * _standard(source.standard_exponential, size, scale)


def _permutation(source: Source, x: ArrayLike, axis: int = 0) -> Array:
    return np.take(coerce(x), source.permutation(coerce(x).shape[axis]), axis)


def _shuffle(source: Source, x: list[object] | Array, axis: int = 0) -> None:
    order = source.permutation(len(x) if isinstance(x, list) else x.shape[axis])
    x[:] = [x[at] for at in order] if isinstance(x, list) else np.take(x, order, axis)


def _choice(source: Source, a: ArrayLike, *given: Any, axis: int = 0, **named: Any) -> Array:
    if nests.carries((given, named)):
        raise NotDifferentiable("choice has no derivative by its probabilities")
    return np.take(coerce(a), source.choice(coerce(a).shape[axis], *given, **named), axis)


_DRAWS: dict[str, Any] = {
    draw.__name__[1:]: draw
    for draw in (_normal, _lognormal, _uniform, _exponential, _permutation, _shuffle, _choice)
}


def _source_of(function: Callee, given: Arguments, named: Keywords) -> object:
    """The generator that this call draws from, if it is a draw."""
    name = getattr(function, "__name__", "")
    if name.startswith("_") or "state" in name or name in ("seed", "spawn"):
        return None
    kinds = np.random.Generator, np.random.RandomState, random.Random
    if name == "rvs":
        sources = named.get("random_state"), *(getattr(d, "random_state", None) for d in given[:1])
        return next((source for source in sources if isinstance(source, kinds)), None)
    owners = getattr(function, "__self__", None), *given[:1]
    return next((o for o in owners if isinstance(o, kinds) and hasattr(o, name)), None)


def _in_batch(
    d: Dispatcher, batch: Batch, source: object, function: Callee, given: Arguments, named: Keywords
) -> Any:
    """A draw inside `vmap`, as its `randomness` asks."""
    batch.check_draw(source)
    arrays = list(nests.arrays_in((given, named)))
    if batch.randomness == "same":
        with batches.inside(batch.outer):
            return d.call(function, *given, **named)()
    if function.__name__ == "shuffle":
        return _shuffle(_EachMember(d, source), *given[given[0] is source :], **named)
    if any(batch.holds(array._tensor) for array in arrays):
        draw = _DRAWS.get(function.__name__)
        if draw is None:
            raise RuntimeError(f"vmap: {function.__name__} cannot draw with batched parameters")
        return draw(_EachMember(d, source), *given[given[0] is source :] if given else (), **named)
    with batches.inside(batch.outer):
        members = [d.call(function, *given, **named)() for _ in range(batch.size)]
    return wrap(batch.entered(ops.stack([tensor_of(member) for member in members])), True)


class _EachMember:
    """A generator whose draws go through the dispatcher, and so differ between members."""

    def __init__(self, d: Dispatcher, source: object) -> None:
        self.d, self.source = d, source

    def __getattr__(self, name: str) -> Any:
        return self.d.callback(getattr(self.source, name))


@adapts("numpy.random", "random", "_random", "scipy.stats")
def _draw(d: Dispatcher, function: Callee, given: Arguments, named: Keywords) -> Thunk | None:
    if (batch := boxes.batch.get()) is not None and (source := _source_of(function, given, named)):
        return functools.partial(_in_batch, d, batch, source, function, given, named)
    draw = _DRAWS.get(getattr(function, "__name__", ""))
    if not module_of(function).startswith("numpy"):
        return None
    if draw is None or not nests.needs_shadow((given, named)):
        return None
    source = [function.__self__] if hasattr(function, "__self__") else []
    return d.known(function, draw, *prepared((*source, *given), named))


refuses(
    "numpy.random",
    "this draw has no derivative by its parameters. Draw standard numbers, and move and scale "
    "them, or use normal, lognormal, uniform or exponential.",
)
