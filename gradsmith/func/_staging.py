"""A transform of a compiled function is compiled as a whole.

Compiled code has one backward, for one cotangent. That serves `grad`. Forward mode, a batch or a
second derivative needs other code, which is what tracing the transformed function gives.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from gradsmith.func import _trees
from runtime.graph.recording import mode
from runtime.tensor import Tensor

Function = Callable[..., Any]


class Lineage(NamedTuple):
    """The transforms that lead from a compiled function to another function."""

    root: Any
    path: tuple[str, ...] = ()


def staged(
    transformed: Function, func: Function, options: object, moving: Collection[int] = ()
) -> Function:
    """`transformed`, which `options` make of `func`. It differentiates the arguments at `moving`."""
    lineage: Lineage | None = getattr(func, "_lineage", None)
    if lineage is None:
        return transformed
    own, run = (
        Lineage(lineage.root, (*lineage.path, repr(options))),
        _run,
    )  # cloudpickle sends no global.

    @functools.wraps(transformed, updated=())
    def compiled(*arguments: Any, **keywords: Any) -> Any:
        return run(own, transformed, moving, arguments, keywords)

    vars(compiled)["_lineage"] = own
    return compiled


def _run(
    lineage: Lineage,
    function: Function,
    moving: Collection[int],
    arguments: Sequence[object],
    keywords: dict[str, object],
) -> object:
    if mode.interceptor is not None:
        return function(*arguments, **keywords)
    if not any(isinstance(leaf, Tensor) for leaf in _trees.leaves((arguments, keywords))):
        places = {at % len(arguments) for at in moving if arguments}
        arguments = [_varying(a) if at in places else a for at, a in enumerate(arguments)]
    return lineage.root.transformed(lineage.path, function)(*arguments, **keywords)


def derived(
    derivative: Function, func: Function, name: str, options: object, argnums: int | Collection[int]
) -> Function:
    """The same, except that the gradient of the compiled function itself runs its backward."""
    lineage: Lineage | None = getattr(func, "_lineage", None)
    options = name, options, argnums
    if lineage is None or lineage.path or "grad" not in name:
        moving = argnums if isinstance(argnums, Collection) else [argnums]
        return staged(derivative, func, options, [at for at in moving if type(at) is int])
    vars(derivative)["_lineage"] = Lineage(lineage.root, (repr(options),))
    return derivative


def _varying(nest: object) -> object:
    """To `compile` one of Python's floats is a constant."""
    leaves = [np.asarray(v)[()] if type(v) in (float, complex) else v for v in _trees.leaves(nest)]
    return _trees.rebuilt(nest, leaves)
