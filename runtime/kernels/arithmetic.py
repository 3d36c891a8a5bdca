"""Arithmetic where NumPy's own is slow, or differs from PyTorch's.

An operand that a formula passes may be a Python number.
"""

import cmath
import math
from typing import Any

import numpy as np

from runtime.kernels import selection


def scaled(x: Any, factor: float, like: Any = None) -> np.ndarray:
    """`x * factor`, for a factor that must fit the dtype of `like`, which is `x` by default."""
    kind = (x if like is None else like).dtype.kind
    if type(factor) is complex and kind != "c":
        raise TypeError(f"real tensors cannot be scaled by the complex number {factor}")
    if type(factor) is float and kind not in "fc":
        raise TypeError(f"integer tensors cannot be scaled by the float {factor}")
    if kind in "fc":
        return x * factor
    # Integers wrap around, as they do in every other product.
    dtype = (x if like is None else like).dtype
    return np.multiply(x, np.array(factor).astype(dtype), dtype=dtype, casting="unsafe")


def divisor(y: Any, dividend: Any) -> Any:
    """`y`, unless it would divide an integer by zero, where NumPy answers 0."""
    kind = np.result_type(dividend, y).kind
    if kind == "b":
        raise TypeError("bool tensors cannot be divided with a remainder")
    if kind in "iu" and not np.all(y) and np.size(dividend):
        raise ValueError("integer division by zero")
    return y


def trunc_divide(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    if np.result_type(x, y).kind in "fc":
        return np.trunc(np.divide(x, y))
    return (x - np.fmod(x, divisor(y, x))) // y


def power(base: Any, exponent: Any) -> np.ndarray:
    """Negative powers of integers round towards zero."""
    kind = np.result_type(base, exponent).kind
    if kind == "b":
        raise TypeError("bool tensors cannot be raised to bool powers")
    if kind != "i" or not np.any(exponent < 0):
        return np.power(base, exponent)
    whole = np.power(base, np.where(exponent < 0, exponent & 1, exponent))
    return np.where((exponent < 0) & (base != 1) & (base != -1), 0, whole)


def fixed_power(x: Any, exponent: float) -> np.ndarray:
    """`x ** exponent` for a number. np.power takes ten times as long as a few products."""
    if exponent == 3:
        return x * x * x
    if exponent == 4:
        square = x * x
        return square * square
    if x.dtype.kind in "fc":
        if exponent == 1:
            return +x
        if exponent == 0.5:
            return np.sqrt(x)
        if exponent == -0.5:
            return 1 / np.sqrt(x)
        if exponent == -1:
            return 1 / x
        if exponent == -2:
            inverse = 1 / x
            return inverse * inverse
    return np.power(x, exponent)


def log_of_base(base: float, is_complex: bool) -> complex:
    """The logarithm of a number that is not zero, as a Python number."""
    if is_complex:
        return cmath.log(base)
    return math.log(base) if base > 0 else math.nan


def sign(x: np.ndarray) -> np.ndarray:
    if x.dtype.kind == "c":
        raise TypeError("complex numbers have no sign; use `sgn`")
    return np.subtract(x > 0, x < 0, dtype=x.dtype) if x.dtype.kind != "b" else x


def lerp(start: Any, end: Any, weight: Any) -> np.ndarray:
    """Steps from the nearer end, so that weights of 0 and 1 give that end exactly."""
    gap, near_start = end - start, abs(weight) < 0.5
    if isinstance(near_start, bool | np.bool_):
        return start + weight * gap if near_start else end - (1 - weight) * gap
    return selection.where(near_start, start + weight * gap, end - (1 - weight) * gap)
