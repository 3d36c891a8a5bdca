"""Arrays from nothing but sizes and numbers."""

import math
from typing import Any

import numpy as np

from runtime.kernels import buffers


def check_size(size: tuple[int, ...]) -> None:
    if size and min(size) < 0:
        raise ValueError(f"a size cannot be negative, as in {list(size)}")


def full(size: tuple[int, ...], value: complex, dtype: np.dtype) -> np.ndarray:
    if not size:
        return dtype.type(value)
    check_size(size)
    result = buffers.empty(size, dtype)
    result.fill(dtype.type(value))
    return result


def arange(start: float, end: float, step: float, dtype: np.dtype) -> np.ndarray:
    if not all(map(math.isfinite, (start, end, step))) or not step:
        raise ValueError("the bounds and the step must be finite, and the step not zero")
    if dtype == np.int64 and int(step):  # PyTorch truncates the bounds, and not the points.
        start, end, step = int(start), int(end), int(step)
    if (end - start) * step < 0:
        raise ValueError("the step leads away from the end")
    if all(isinstance(number, int) for number in (start, end, step)):
        return np.arange(start, end, step, dtype=np.int64).astype(dtype, copy=False)
    # Each element is rounded once, so the error does not grow along the range.
    return (start + step * np.arange(math.ceil((end - start) / step))).astype(dtype)


def range_length(start: float, end: float, step: float, dtype: np.dtype | None) -> float:
    if dtype is not None and dtype == np.int64 and float in map(type, (start, end, step)):
        start, end, step = (int(start), int(end), int(step)) if int(step) else (start, end, step)
    is_real = float in map(type, (start, end, step))
    return math.ceil((end - start) / step) if is_real else -((start - end) // step)


def linspace(
    start: Any, end: Any, steps: int, dtype: np.dtype, base: float | None = None
) -> np.ndarray:
    if steps < 0:
        raise ValueError(f"the number of steps cannot be negative, got {steps}")
    if dtype.kind in "iu":
        start, end = int(start), int(end)
    points = np.linspace(start, end, steps)
    if points.dtype.kind == "c" and dtype.kind != "c":
        raise TypeError(f"complex bounds do not fit in {dtype}")
    with np.errstate(all="ignore"):
        return (points if base is None else base**points).astype(dtype)


def triangle_indices(
    rows: int, columns: int, offset: int, upper: bool, dtype: np.dtype
) -> np.ndarray:
    check_size((rows, columns))
    return np.array((np.triu_indices if upper else np.tril_indices)(rows, offset, columns), dtype)
