"""Random arrays. Each function takes a `np.random.Generator` last."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from runtime.kernels.factories import check_size
from runtime.kernels.shapes import Shape


def _require(holds: np.ndarray | np.bool_ | bool, message: str) -> None:
    if not holds:
        raise ValueError(message)


def _draw(method: Callable[..., Any], size: Shape, dtype: np.dtype) -> np.ndarray:
    """In the nearest real dtype that NumPy draws, with a last axis for the parts of a complex."""
    check_size(size)
    if dtype.kind not in "fc":
        raise TypeError(f"this distribution needs a floating-point dtype, not {dtype}")
    real = np.promote_types(np.finfo(dtype).dtype, np.float32)
    return method((*size, 2) if dtype.kind == "c" else size, real)


def _as(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return values.view(dtype)[..., 0] if dtype.kind == "c" else values.astype(dtype, copy=False)


def uniform(
    low: float, high: float, size: Shape, dtype: np.dtype, rng: np.random.Generator
) -> np.ndarray:
    values = _draw(rng.random, size, dtype)
    if (low, high) == (0, 1) and dtype.itemsize > 2:
        return _as(values, dtype)
    limits = np.finfo(dtype)
    _require(low <= high, f"the lower bound {low} must not exceed the upper, {high}")
    _require(max(-low, high, high - low) <= float(limits.max), f"the range overflows {dtype}")
    values *= high - low
    values += low
    # Rounding must not reach the upper bound.
    top = np.nextafter(limits.dtype.type(high), limits.dtype.type(low))
    return _as(np.minimum(values, top, out=values), dtype)


def normal(
    mean: float, std: float, size: Shape, dtype: np.dtype, rng: np.random.Generator
) -> np.ndarray:
    _require(std >= 0, f"the standard deviation cannot be {std}")
    values = _draw(rng.standard_normal, size, dtype)
    scale = std * math.sqrt(0.5) if dtype.kind == "c" else std
    if scale != 1:
        values *= scale
    values = _as(values, dtype)
    if mean:
        values += mean
    return values


def noise(std: np.ndarray, size: Shape, rng: np.random.Generator) -> np.ndarray:
    """Standard normal values for these deviations to scale."""
    _require((std >= 0).all(), "a standard deviation is negative or NaN")
    return normal(0, 1, size, std.dtype, rng)


def exponential(rate: float, size: Shape, dtype: np.dtype, rng: np.random.Generator) -> np.ndarray:
    _require(rate > 0, f"the rate must be positive, not {rate}")
    return _as(_draw(rng.standard_exponential, size, _real(dtype)) / rate, dtype)


def cauchy(
    median: float, scale: float, size: Shape, dtype: np.dtype, rng: np.random.Generator
) -> np.ndarray:
    _require(scale > 0, f"the scale must be positive, not {scale}")
    with np.errstate(over="ignore"):
        return np.asarray(median + scale * rng.standard_cauchy(size), _real(dtype))


def geometric(p: float, size: Shape, dtype: np.dtype, rng: np.random.Generator) -> np.ndarray:
    _require(0 < p <= 1, f"the probability must be in (0, 1], not {p}")
    return rng.geometric(p, size).astype(dtype)


def _real(dtype: np.dtype) -> np.dtype:
    if dtype.kind != "f":
        raise TypeError(f"this distribution needs a real floating-point dtype, not {dtype}")
    return dtype


def integers(
    low: int, high: int | None, size: Shape, dtype: np.dtype, rng: np.random.Generator
) -> np.ndarray:
    check_size(size)
    if dtype.kind in "fc":
        most = 2 ** (np.finfo(dtype).nmant + 1)  # Beyond it, some integers are missing.
        least = -most
    else:
        least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    high = most + 1 if high is None else high
    _require(low < high, f"the range from {low} up to {high} is empty")
    _require(least <= low and high - 1 <= most, f"{dtype} cannot hold all of [{low}, {high})")
    wide = np.uint64 if dtype.kind == "u" else np.int64
    return rng.integers(low, high, size, wide).astype(dtype, copy=False)


def permutation(count: int, dtype: np.dtype, rng: np.random.Generator) -> np.ndarray:
    _require(count >= 0, f"n cannot be negative, got {count}")
    order = rng.permutation(count)
    with np.errstate(all="ignore"):
        result = order.astype(dtype, copy=False)
    _require(result is order or (result == order).all(), f"{dtype} cannot count to {count}")
    return result


def bernoulli(chances: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    _require(((chances >= 0) & (chances <= 1)).all(), "a probability is outside [0, 1]")
    return (rng.random(chances.shape) < chances).astype(_real(chances.dtype))


def poisson(rates: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    _require((rates >= 0).all(), "a rate is negative or NaN")
    return np.asarray(rng.poisson(rates), _real(rates.dtype))


def binomial(counts: np.ndarray, chances: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    _require(((chances >= 0) & (chances <= 1)).all(), "a probability is outside [0, 1]")
    _require(((counts >= 0) & (counts % 1 == 0)).all(), "a count is negative or not whole")
    return np.asarray(rng.binomial(counts.astype(np.int64), chances), _real(chances.dtype))


def multinomial_counts(weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    shares = weights / weights.sum(-1, np.float64, keepdims=True)
    return rng.multinomial(count, shares).astype(_real(weights.dtype))


def von_mises(concentrations: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return np.asarray(rng.vonmises(0, concentrations), _real(concentrations.dtype))


def log_gamma(shapes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A gamma variate of shape a is one of shape a + 1, times a uniform one to the power 1 / a."""
    _require((shapes > 0).all(), "a concentration is not positive")
    larger = np.log(rng.standard_gamma(shapes + 1))
    return np.asarray(larger - rng.standard_exponential(shapes.shape) / shapes, _real(shapes.dtype))


def multinomial(
    weights: np.ndarray, count: int, replacement: bool, rng: np.random.Generator
) -> np.ndarray:
    _real(weights.dtype)
    _require(weights.ndim in (1, 2), "the weights must be a vector or a matrix")
    _require(count > 0, f"num_samples must be positive, not {count}")
    _require(np.isfinite(weights).all(), "a weight is infinite or NaN")
    _require((weights >= 0).all(), "a weight is negative")
    rows = np.atleast_2d(weights).astype(np.float64)
    possible = np.count_nonzero(rows, axis=1)
    _require(possible.all(), "the weights of a row are all zero")
    rows /= rows.max(1, keepdims=True, initial=0)
    if replacement or count == 1:
        ends = rows.cumsum(1)
        # In (0, total], so that the first end at or above a draw is never that of a zero weight.
        draws = (1 - rng.random((len(rows), count))) * ends[:, -1:]
        if count == 1:
            chosen = (ends < draws).sum(1, keepdims=True)
        else:
            chosen = np.array(list(map(np.searchsorted, ends, draws)), np.int64)
    else:
        _require((possible >= count).all(), f"fewer than {count} weights are positive in a row")
        # The order in which exponential clocks with these rates ring is that of the draws.
        with np.errstate(all="ignore"):
            times = np.log(rng.standard_exponential(rows.shape)) - np.log(rows)
        chosen = times.argsort(1)[:, :count]
    return chosen.reshape(*weights.shape[:-1], count)
