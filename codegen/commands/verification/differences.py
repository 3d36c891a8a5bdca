"""Compares a claimed directional derivative with finite differences."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from codegen.parse.keys import LOOSEST

TOLERANCE = 1e-6
SINGLE = {np.dtype("f8"): np.dtype("f4"), np.dtype("c16"): np.dtype("c8")}
# A long step can cross a kink and a short one drowns in rounding, so any of these may confirm.
_STEPS = (1e-4, 1e-5, 1e-3, 1e-6, 1e-2, 1e-7)
_MOST_NOISE = 2e-3  # Of the derivative. A noisier estimate would confirm anything.


class Mismatch(Exception):
    """A derivative is wrong."""


class Inconclusive(Exception):
    """A derivative could not be checked."""


class Refused(Exception):
    """An operator raises for some inputs, which is no wrong result."""


def like(rng: np.random.Generator, array: np.ndarray) -> np.ndarray:
    """Random numbers of an array's shape and dtype."""
    values = rng.normal(size=array.shape)
    if array.dtype.kind == "c":
        values = values + 1j * rng.normal(size=array.shape)
    return np.asarray(values).astype(array.dtype)


def direction(rng: np.random.Generator, array: np.ndarray) -> np.ndarray:
    """A random direction, in which each element moves in proportion to its size."""
    size = np.where(np.isfinite(array), np.abs(array), 0)
    return np.asarray(like(rng, array) * (size + 0.1 * size.mean() if size.any() else 1))


def products(first: Sequence[Any], second: Sequence[Any]) -> np.ndarray:
    """The terms of the real inner product of two lists of arrays."""
    terms = [
        np.ravel((np.conj(a) * b).real).astype(float) for a, b in zip(first, second, strict=True)
    ]
    return np.concatenate([np.zeros(0), *terms])


def confirm(
    claimed: np.ndarray,
    values: Callable[[float], Sequence[Any]],
    weights: Sequence[Any],
    at_any_scale: bool = False,
    tolerance: float = 0.0,
) -> None:
    """Check that `claimed`, a list of terms, sums to the slope at 0 of `<weights, values(t)>`.

    A tiny slope passes for rounding error, unless `at_any_scale` is set and it is also smooth.
    `tolerance` is the relative error of the values, if that is more than their rounding.
    """
    centre = values(0.0)
    # An output such as the -inf of a masked logit stays where it is, and has no slope to check.
    finite = [np.isfinite(value) for value in centre]
    if any(np.isnan(value).any() for value in centre) or (
        any(f.size for f in finite) and not any(f.any() for f in finite)
    ):
        raise Inconclusive("the value is not finite at this sample")
    slope, scale = float(claimed.sum()), float(np.abs(claimed).sum())
    precision = max([tolerance, *(float(np.finfo(value.dtype).eps) for value in centre)])
    most_noise = _MOST_NOISE * (10 if tolerance else 1)

    def change(step: float) -> tuple[float, float]:
        ahead, behind = (
            [np.where(f, v, 0) for f, v in zip(finite, values(t), strict=True)]
            for t in (step, -step)
        )
        moved = [a - b for a, b in zip(ahead, behind, strict=True)]
        size = np.abs(
            products(weights, [np.where(m != 0, a, 0) for m, a in zip(moved, ahead, strict=True)])
        ).sum()
        return float(products(weights, moved).sum()) / (2 * step), float(size)

    best = None
    # Where the values are rough, a short step would confirm what the longest one refutes.
    for step in (step for step in _STEPS if step == max(_STEPS) or tolerance <= step * TOLERANCE):
        try:
            (wide, size), (narrow, _) = change(step), change(step / 2)
        except (ArithmeticError, RuntimeError, ValueError):  # The step left the domain.
            continue
        estimate = (4 * narrow - wide) / 3  # Richardson: the error is of fourth order.
        noise = (3 if tolerance else 8) * precision * size / step
        if not np.isfinite(estimate):
            continue
        is_real = at_any_scale and abs(wide - narrow) + noise < 1e-3 * abs(estimate)
        if abs(estimate - slope) <= TOLERANCE * scale + noise:
            is_flat = scale <= noise <= 1e-9 * max(size, 1.0) or max(
                scale, abs(estimate)
            ) < 1e-10 * min(size, 1)
            if noise <= most_noise * scale or is_flat:
                return
        elif scale < 1e-13 and abs(estimate) < 1e-9 and not is_real:
            return  # Both are the rounding errors of terms that cancel.
        elif best is None or abs(wide - narrow) + noise < best[0]:
            best = abs(wide - narrow) + noise, estimate
    if best is None:
        raise Inconclusive("finite differences are too noisy, or not finite, at this sample")
    is_near = not tolerance and abs(best[1] - slope) < 1e-3 * scale
    raise Mismatch(
        f"it gives {slope:.8g} along a random direction, and finite differences {best[1]:.8g}"
        + ". If `forward` iterates, state its `tolerance`" * is_near
    )


def roughness(values: Callable[[float], Sequence[Any]]) -> float:
    """The relative error of values that come from an iteration, or 0 if none shows.

    They jump wherever the number of steps changes. That is what polynomials cannot follow,
    whereas a higher degree follows a smooth curve much better.
    """
    nodes, found = np.polynomial.chebyshev.chebpts1(41), [0.0]
    for reach in (1e-3, 3e-2, 2e-1):
        with contextlib.suppress(Exception), np.errstate(all="ignore"):  # It may leave the domain.
            rows = np.array([np.concatenate([*map(np.ravel, values(reach * t))]) for t in nodes])
            fits = (np.polynomial.chebyshev.chebfit(nodes, rows, degree) for degree in (10, 18))
            low, high = (
                np.abs(np.polynomial.chebyshev.chebval(nodes, fit).T - rows).max(0).sum()
                / np.abs(rows).mean(0).sum()
                for fit in fits
            )
            if 1000 * np.finfo(rows.dtype).eps < high and low < 4 * high < 2 * LOOSEST:
                found.append(2 * float(high))
    return max(found)


def agree(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two ways to compute one array gave the same shape, dtype and values."""
    if (first.shape, first.dtype) != (second.shape, second.dtype):
        return False
    if first.dtype.kind not in "fc":
        return bool(np.array_equal(first, second))
    tolerance = np.finfo(first.dtype).eps ** 0.5
    size = np.abs(second[np.isfinite(second)]).max(initial=1e-6)
    return bool(np.allclose(first, second, tolerance, tolerance * size, equal_nan=True))
