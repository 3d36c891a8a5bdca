"""What a covariance needs that depends on values."""

import numpy as np


def check_weights(weights: np.ndarray, count: int, name: str) -> np.ndarray:
    """Zero, provided that there is a valid weight for each of `count` observations."""
    if weights.dtype.kind not in ("iu" if name == "fweights" else "f"):
        raise TypeError(f"{name} must be {'integers' if name == 'fweights' else 'floating-point'}")
    if weights.ndim > 1 or weights.size != count:
        raise ValueError(f"{name} must have one element for each of the {count} observations")
    if (weights < 0).any():
        raise ValueError(f"{name} cannot be negative")
    if count and not weights.any():
        raise ValueError(f"{name} cannot all be zero")
    return np.zeros((), weights.dtype)


def row_scales(x: np.ndarray) -> np.ndarray:
    """For each row, a power of two that is about as large as its elements."""
    size = np.abs(x).max(-1, keepdims=True, initial=0)
    return np.ldexp(np.ones_like(size), np.frexp(size)[1] - 1)
