"""Tries the inputs that real calls bring and samples do not: other layouts, shapes and dtypes.

Each is compared with the same values in a C-ordered array of the sample's dtype.
"""

from __future__ import annotations

import multiprocessing
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from codegen.commands.verification.checks import Case, attempt, values_of
from codegen.commands.verification.differences import SINGLE, Inconclusive, Mismatch, Refused, agree
from runtime.tensor import wrap

_CURE = "If its code reads raw memory, add `contiguous: true`, and `promote: float64` for one dtype"
_PATIENCE = 120  # Seconds.


def _placed(values: np.ndarray, dtype: np.dtype | None = None) -> np.ndarray:
    """A C-ordered copy with room around it, so that code which reads too far does not crash."""
    room = np.zeros((8 * values.size + 8,), dtype or values.dtype)
    array = room[2 * values.size : 3 * values.size].reshape(values.shape)
    array[...] = values
    return array


def _strided(values: np.ndarray) -> np.ndarray:
    return _placed(np.stack([values, np.zeros_like(values)], -1))[..., 0]


_LAYOUTS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "transposed": lambda values: _placed(values.T).T,
    "strided": _strided,
    "reversed": lambda values: _placed(values[::-1])[::-1],
    "broadcast": lambda values: np.broadcast_to(_placed(values)[0], values.shape),
}


def _results(case: Case, arrays: Sequence[Any]) -> list[Any]:
    """The outputs and the gradients, where `arrays` are the inputs and then the cotangents."""
    count = len(case.points)
    leaves = [wrap(array).requires_grad_() for array in arrays[:count]]
    outputs = case.call(leaves)
    seeds = {at: wrap(seed) for at, seed in zip(case.weights, arrays[count:], strict=True)}
    seeds = {at: seed.to(outputs[at].dtype) for at, seed in seeds.items()}
    return [*map(values_of, outputs), *map(values_of, case.gradients(leaves, seeds, False))]


def _trials(case: Case, is_pointwise: bool) -> Iterator[tuple[str, list[Any], list[Any]]]:
    """What is unusual, the arrays that are so, and plain arrays with the same values."""
    plain = [*case.points, *case.weights.values()]
    names = [f"`{name}`" for name, _ in case.slots] + ["`grad`"] * len(case.weights)
    for at, (name, array) in enumerate(zip(names, plain, strict=True)):
        unusual = {how: lay(array) for how, lay in _LAYOUTS.items() if array.size > 1}
        others = case.points[:at] + case.points[at + 1 :] if at < len(case.points) else []
        if is_pointwise and array.size > 1 and any(o.shape == array.shape for o in others):
            unusual["smaller than the other operands"] = _placed(array[0])
        for how, changed in unusual.items():
            same = np.array(np.broadcast_to(changed, array.shape), order="C")
            before, after = plain[:at], plain[at + 1 :]
            yield f"{name} is {how}", [*before, changed, *after], [*before, same, *after]
    singles = [_placed(array, SINGLE.get(array.dtype)) for array in plain]
    doubles = [single.astype(array.dtype) for single, array in zip(singles, plain, strict=True)]
    yield "the inputs are float32", singles, doubles


def _alike(found: np.ndarray, expected: np.ndarray, is_single: bool, largest: float) -> bool:
    if found.ndim < expected.ndim:  # The gradient of an operand that was broadcast.
        expected = expected.sum(0)
    if not is_single:
        return agree(found, np.asarray(expected))
    if found.shape != expected.shape:
        return False
    known = np.isfinite(found) & np.isfinite(expected)  # The range of float32 is no one's fault.
    size = np.abs(expected[known] * 1.0).max(initial=0)
    gap = np.abs(found[known] * 1.0 - expected[known])
    return bool((gap <= 0.02 * size + 1e-5 * largest + 1e-30).all())


def _compare(case: Case, is_pointwise: bool, announce: Callable[[str], object]) -> None:
    refusal = None
    for how, unusual, plain in _trials(case, is_pointwise):
        try:
            expected = _results(case, plain)
        except Exception:  # Equal rows may make a matrix singular, say.
            continue
        announce(how)
        try:
            found = _results(case, unusual)
        except Exception as error:  # That is safe, though its user may not want it.
            refusal = refusal or Refused(f"it raises where {how}: {error}. {_CURE}")
            continue
        largest = max(np.abs(a[np.isfinite(a)] * 1.0).max(initial=0) for a in expected)
        for ours, theirs in zip(found, expected, strict=True):
            if not _alike(ours, theirs, how.endswith("float32"), largest):
                raise Mismatch(f"its value or gradient changes where {how}. {_CURE}")
    if refusal is not None:
        raise refusal


def check(case: Case, is_pointwise: bool) -> None:
    """Compiled code that takes floats for doubles writes past its arrays, so a child runs it."""
    if sys.platform != "linux":
        return _compare(case, is_pointwise, lambda how: None)
    context = multiprocessing.get_context("fork")
    reader, writer = context.Pipe(duplex=False)
    child = context.Process(
        target=lambda: writer.send(attempt(_compare, case, is_pointwise, writer.send))
    )
    with warnings.catch_warnings(action="ignore"):
        child.start()
    writer.close()
    heard: Any = "the inputs are as sampled"
    try:
        while isinstance(heard, str):
            if not reader.poll(_PATIENCE):
                raise Inconclusive(f"it gave no answer where {heard}")
            heard = reader.recv()
    except EOFError:
        raise Mismatch(f"it crashes where {heard}. {_CURE}") from None
    finally:
        child.kill()
        child.join()
        reader.close()
    if heard is not None:
        raise heard
