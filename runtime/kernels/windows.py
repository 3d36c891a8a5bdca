"""The geometry of a window that slides over the trailing axes of an array."""

import functools
import itertools
from typing import Any

Sizes = tuple[int, ...]
Index = tuple[Any, ...]


def output_size(
    size: Sizes,
    kernel: Sizes,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    ceil_mode: bool = False,
) -> Sizes:
    """How many windows fit along each axis. With `ceil_mode` the last may overhang the padding."""
    for name, values in (("kernel size", kernel), ("stride", stride), ("dilation", dilation)):
        if min(values) < 1:
            raise ValueError(f"{name} must be positive, got {values}")
    if min(padding) < 0:
        raise ValueError(f"padding must not be negative, got {padding}")
    counts = []
    for n, k, s, p, d in zip(size, kernel, stride, padding, dilation, strict=True):
        count = (n + 2 * p - d * (k - 1) - 1 + (s - 1) * ceil_mode) // s + 1
        counts.append(count - (ceil_mode and (count - 1) * s >= n + p))
    if min(counts) < 1:
        raise ValueError(
            f"a kernel of size {kernel} with dilation {dilation} is larger than the input, "
            f"of size {size} with padding {padding}"
        )
    return tuple(counts)


@functools.lru_cache(maxsize=128)
def taps(
    size: Sizes, output: Sizes, kernel: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes
) -> tuple[tuple[Index, Index], ...]:
    """For each position within the window, in C order: the windows in which it lies on the input
    rather than on padding, and the elements that it then covers."""
    along_axes = []
    for n, count, k, s, p, d in zip(size, output, kernel, stride, padding, dilation, strict=True):
        pairs = []
        for offset in range(-p, k * d - p, d):
            first = max(0, -(offset // s))
            last = max(first, min(count, -((offset - n) // s)))
            pairs.append((slice(first, last), slice(first * s + offset, last * s + offset, s)))
        along_axes.append(pairs)
    return tuple(
        ((..., *(windows for windows, _ in pairs)), (..., *(covered for _, covered in pairs)))
        for pairs in itertools.product(*along_axes)
    )
