"""Runs an exported module before it is handed out, and compares it with the function."""

from __future__ import annotations

import sys
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gradsmith import frontend
from gradsmith._compiler import ir
from gradsmith._compiler.backends.export.readable import Readable
from gradsmith._compiler.backends.python import building
from gradsmith._compiler.passes import ordering
from gradsmith._transforms._reverse import value_and_grad
from runtime.errors import BadValue
from runtime.graph.recording import switched
from runtime.memory import strides
from runtime.memory.ownership import read_only
from runtime.tensor import Tensor, wrap

_DEEPEST = 6  # Levels of attributes and items that are compared.
_MOST_STEPS = 1 << 16  # Calls.


Oracle = Callable[[list[Any]], list[Any]]  # From arguments to the value and each real gradient.


def oracle(
    fn: Callable[..., Any], given: Sequence[Any], graph: ir.Graph, receivers: Sequence[int]
) -> Oracle:
    """`given` are the examples as `fn` takes them.

    An eager gradient keeps every step of a loop, so a long one is run by `compile`'s code instead.
    """
    if _steps(graph) < _MOST_STEPS:
        return lambda points: _eagerly(fn, given, points)
    nodes = [n for n in graph.nodes if n is not ordering.TURN and not ordering.is_finish(n)]
    run = building.function(ir.without_dead_code(ir.Graph(graph.inputs, (*nodes,), graph.outputs)))

    def compiled(points: list[Any]) -> list[Any]:
        with np.errstate(all="ignore"):
            value, *grads = map(np.asarray, run(*points))
        found = dict(zip(receivers, grads, strict=True))
        real = [at for at, given in enumerate(graph.inputs) if given.is_inexact]
        return [value, *(found.get(at, np.zeros_like(points[at])) for at in real)]

    return compiled


def _steps(graph: ir.Graph) -> int:
    return sum((node.length or 1) * sum(map(_steps, node.regions), 1) for node in graph.nodes)


def check(source: str, emitter: Readable, expected: Oracle, arrays: list[Any]) -> None:
    module: dict[str, Any] = {"__name__": __name__}
    try:
        exec(compile(source, "<exported module>", "exec"), module)
        stale = [
            f"{home}.{name}"
            for (home, name), copy in emitter.vendor.users_copies()
            if _differs(getattr(sys.modules[home], name, None), module.get(copy), _DEEPEST)
        ]
        large = {name: value.constant for name, value, _ in emitter.large}
        results = module["value_and_grad"](*read_only(arrays), **large)
    except Exception as error:
        raise BadValue(
            f"export: the module fails on the example arguments, with {type(error).__name__}: "
            f"{error}. Code that it copies may need something that cannot be copied."
        ) from error
    if stale:
        raise BadValue(
            f"export: {stale[0]} is no longer as its source sets it, and cannot be written as a "
            "literal. Pass it to the operator as an argument."
        )
    if not emitter.draws:  # Otherwise the two would not draw the same numbers.
        compare(results, expected, arrays)


def _copied(array: Any) -> Any:
    """A copy with the same strides, since they decide which of its reshapes are views."""
    return strides.copy_with(array, array.strides) if array.ndim else np.array(array)


def _differs(live: Any, copy: Any, depth: int) -> bool:
    """Whether the state of a module's variable is not that of its copy."""
    if live is copy or not depth:
        return False
    if isinstance(live, np.ndarray | np.generic | int | float | complex):
        is_number = np.asarray(live).dtype.kind in "fc" and np.asarray(copy).dtype.kind in "fc"
        return not np.array_equal(live, copy, equal_nan=is_number)
    if live is None or isinstance(live, str | bytes):
        return bool(live != copy)
    ours, theirs = _parts(live), _parts(copy)
    shared = ours.keys() & theirs.keys()
    if not isinstance(live, type) and isinstance(live, list | tuple) and len(ours) != len(theirs):
        return True
    added = ours.keys() - shared if hasattr(live, "__dict__") else ()
    # An attribute that was set later may hide one of the class.
    return any(_differs(ours[key], theirs[key], depth - 1) for key in shared) or any(
        hasattr(copy, key) and _differs(ours[key], getattr(copy, key), depth - 1) for key in added
    )


def _parts(value: Any) -> dict[Any, Any]:
    if isinstance(value, dict):
        return value
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    if isinstance(value, types.ModuleType):
        return {}
    found = {k: v for k, v in getattr(value, "__dict__", {}).items() if not k.startswith("__")}
    if isinstance(value, types.FunctionType):
        found |= {"__defaults__": value.__defaults__, "__kwdefaults__": value.__kwdefaults__}
    return found


def _eagerly(fn: Callable[..., Any], given: Sequence[Any], arrays: Sequence[Any]) -> list[Any]:
    """The value, and the gradient of each floating argument."""
    copies = list(map(_copied, arrays))
    arguments: list[Any]
    has_tensors = any(isinstance(example, Tensor) for example in given)
    if has_tensors:
        arguments = [wrap(copy) for copy in copies]
    else:
        arguments = [c[()] if np.isscalar(e) else c for e, c in zip(given, copies, strict=True)]
    varying = tuple(at for at, copy in enumerate(copies) if copy.dtype.kind in "fc")

    def scalar(*values: Any) -> Any:
        value = (fn if has_tensors else frontend.rewritten(fn))(*values[: len(given)])
        return value.reshape(()) if getattr(value, "ndim", 0) else value

    with switched(enabled=True, levels=(), observers=()), np.errstate(all="ignore"):
        value, grads = value_and_grad(scalar, (*varying, len(given)))(*arguments, 0.0)
    parts = [getattr(p, "__gradsmith_tensor__", lambda p=p: p)() for p in (value, *grads[:-1])]
    return [np.asarray(p.detach().numpy() if isinstance(p, Tensor) else p) for p in parts]


def compare(results: tuple[Any, Sequence[Any]], eagerly: Oracle, arrays: list[Any]) -> None:
    found = [np.asarray(part) for part in (results[0], *results[1]) if part is not None]
    expected = eagerly(arrays)
    floats = [a.dtype for a in (*arrays, *expected) if a.dtype.kind in "fc"]
    precision = max(float(np.finfo(dtype).eps) for dtype in floats)
    nearby: list[list[Any]] = []
    for at, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        # A NaN in a gradient misleads nobody, and the examples may be all zeros.
        known = np.isfinite(theirs) & (~np.isnan(ours) if at else True)
        gap = np.abs(np.where(known, ours.reshape(theirs.shape), 0) - np.where(known, theirs, 0))
        size = float(np.abs(np.where(known, theirs, 0)).max(initial=0))
        allowed = max(precision**0.5, 1e-5) * size + 16 * precision
        if (gap <= allowed).all():
            continue
        # Where terms cancel, rounding is all that is left. A small nudge shows how much that is.
        nearby = nearby or [eagerly(_nudged(arrays, seed)) for seed in range(3)]
        noise = max(np.nan_to_num(np.abs(other[at] - theirs)).max() for other in nearby)
        if not (gap <= allowed + 100 * noise).all():
            what = "its gradient" if at else "its value"
            raise BadValue(
                f"export: on the example arguments, {what} differs from the function's by "
                f"{gap.max():.3g}. Code that the module copies may have been changed or replaced "
                "since it was imported, or may keep state."
            )


def _nudged(arrays: list[Any], seed: int) -> list[Any]:
    rng = np.random.default_rng(seed)
    return [
        (
            (a * (1 + np.finfo(a.dtype).eps * rng.integers(-4, 5, a.shape))).astype(a.dtype)
            if a.dtype.kind in "fc"
            else a
        )
        for a in arrays
    ]
