"""A transform of a compiled function is compiled as a whole.

Compiled code has one backward, for one cotangent. That serves `grad`. Forward mode, a batch or a
second derivative needs other code, which is what tracing the transformed function gives.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from gradsmith._transforms import _trees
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
    own = Lineage(lineage.root, (*lineage.path, repr(options)))
    run = _run  # cloudpickle sends no global.

    @functools.wraps(transformed, updated=())
    def compiled(*arguments: object, **keywords: object) -> Any:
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
    derivative: Function,
    func: Function,
    name: str,
    argnums: int | Sequence[int],
    has_aux: bool,
    options: object,
) -> Function:
    """The same, except that the gradient of the compiled function itself runs its backward."""
    lineage: Lineage | None = getattr(func, "_lineage", None)
    options = name, argnums, has_aux, options
    moving = [
        at for at in (argnums if isinstance(argnums, Sequence) else [argnums]) if type(at) is int
    ]
    if lineage is None or lineage.path or "grad" not in name:
        return staged(derivative, func, options, moving)
    is_plain = not has_aux and min(moving, default=-1) >= 0 and len({*moving}) == np.size(argnums)
    several, root, direct = type(argnums) is not int, lineage.root, _directly

    @functools.wraps(derivative, updated=())
    def gradient(*arguments: object, **keywords: object) -> Any:
        may = is_plain and not keywords and max(moving) < len(arguments)
        if not (found := may and direct(root, arguments, moving)):
            return derivative(*arguments, **keywords)
        parts = found[0], tuple(found[1]) if several else found[1][0]
        return parts[1] if name == "grad" else parts[:: 1 if name == "value_and_grad" else -1]

    vars(gradient)["_lineage"] = Lineage(root, (repr(options),))
    return gradient


def _directly(root: Any, arguments: Sequence[object], moving: Sequence[int]) -> Any:
    return None if mode.interceptor else root.value_and_gradients(arguments, moving)


def _varying(nest: object) -> object:
    """To `compile` one of Python's floats is a constant."""
    leaves = [np.asarray(v)[()] if type(v) in (float, complex) else v for v in _trees.leaves(nest)]
    return _trees.rebuilt(nest, leaves)
