"""Choosing between values, element by element."""

from typing import Any

import numpy as np

from runtime.kernels import reduction

# np.where branches on each element, and so is ten times slower on a mask that it cannot predict.
# From this size on, arithmetic on the bits repays its extra calls.
_BRANCHLESS = 1 << 11


def where(condition: Any, x: Any, y: Any) -> np.ndarray:
    condition = condition if hasattr(condition, "dtype") else np.asarray(condition)
    if condition.dtype.kind != "b":
        raise TypeError(f"the mask must be a bool tensor, not {condition.dtype}")
    if condition.size < _BRANCHLESS or not isinstance(condition, np.ndarray):
        return np.where(condition, x, y)
    dtype = np.result_type(x, y)
    if dtype.itemsize > 8:
        return np.where(condition, x, y)
    x, y = (np.asarray(value, dtype).view(f"u{dtype.itemsize}") for value in (x, y))
    if not y.ndim and not y:
        return (x * condition).view(dtype)
    if not x.ndim and not x:
        return (y * ~condition).view(dtype)
    bits = (x ^ y) * condition
    bits ^= y
    return bits.view(dtype)


def masked_fill(x: np.ndarray, mask: np.ndarray, value: float) -> np.ndarray:
    if type(value) is complex and x.dtype.kind != "c":
        raise TypeError(f"a {x.dtype} tensor cannot hold {value}")
    try:
        with np.errstate(over="raise"):
            filler = x.dtype.type(value)
    except (OverflowError, FloatingPointError, ValueError):
        raise ValueError(f"a {x.dtype} tensor cannot hold {value}") from None
    return where(mask, filler, x)


def clamp(x: np.ndarray, low: float | None, high: float | None) -> np.ndarray:
    if low is None and high is None:
        raise ValueError("at least one of min and max is needed")
    reduction.check_ordered(x)
    return x.clip(low, high)  # type: ignore[arg-type]


@np.errstate(all="ignore")
def isclose(x: np.ndarray, y: np.ndarray, rtol: float, atol: float, equal_nan: bool) -> np.ndarray:
    if rtol < 0 or atol < 0:
        raise ValueError(f"tolerances cannot be negative, got rtol={rtol} and atol={atol}")
    if np.result_type(x, y).kind not in "fc":
        x, y = np.asarray(x, np.float64), np.asarray(y, np.float64)
    return np.isclose(x, y, rtol, atol, equal_nan)
