"""Densities of the form `exp(logarithm) * p**k * (1 - p)**m`, which are smooth up to 0 and 1."""

from typing import Any

import numpy as np

from gradsmith.numpy import stop_gradient
from gradsmith.numpy._array import Array, Real
from gradsmith.scipy import special as sp
from gradsmith.scipy._masks import may_hold, seen, select


def log_of_powers(logarithm: Real, p: Real, k: Real, m: Real | None = None) -> Array:
    logarithm = logarithm + (sp.xlogy(k, p) if may_hold(seen(p) == 0) else k * np.log(p))
    return logarithm if m is None else logarithm + sp.xlog1py(m, -p)


def powers(logarithm: Real, p: Real, k: Real, m: Real | None = None) -> Array:
    """A power of zero stays a power, since its logarithm has no slope there."""
    at_end = (seen(p) == 0) | ((seen(p) == 1) & (m is not None))
    inside = np.exp(log_of_powers(logarithm, select(at_end, 0.5, p), k, m))
    if not may_hold(at_end):
        return inside
    # A factor that overflows comes with a power so high that every derivative vanishes.
    value = np.exp(np.minimum(logarithm, 500)) * power(np.where(at_end, p, 1.0), k)
    value = value if m is None else value * power(np.where(at_end, 1 - p, 1.0), m)
    return np.where(at_end, value, inside)


def power(base: Real, exponent: Real) -> Array:
    """A power of zero that is not whole has no derivatives but those from outside, which are 0."""
    rough = (seen(base) == 0) & ~is_whole(exponent)
    return select(rough, stop_gradient(base), base) ** exponent


def is_whole(value: Real) -> Any:
    return np.floor(seen(value)) == seen(value)
