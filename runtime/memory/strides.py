"""The strides that an array is promised, which need not be those that a kernel gave it.

Strides decide whether `reshape`, `ravel` and `contiguous` give a view or a copy, so a result must
have those that PyTorch or NumPy would give it. A kernel is free to choose others for speed, as
convolutions do. The difference is noted here, and the next kernel reads the array as it lies. It is
moved only when something is about to share its memory, before which nobody can tell.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from runtime.kernels import buffers
from runtime.tensor import Array, Shape

Strides = tuple[int, ...]  # In bytes.
Geometry = tuple[Shape, Strides]
# A layout without its sizes. For each axis of two elements or more, innermost first: its number,
# its direction (0 if it is broadcast), and whether a gap comes before each step along it.
Sketch = tuple[tuple[int, int, bool], ...]

_MOST_SLACK = 16  # How many times its own size a copy may take, to keep its gaps exactly.

promises: dict[int, tuple[Strides, weakref.ref[Any]]] = {}  # By the id of the array.


def strides_of(array: np.ndarray) -> Strides:
    """Those that the array is promised."""
    found = promises.get(id(array))
    return array.strides if found is None else found[0]


def agree(shape: Shape, first: Strides, second: Strides) -> bool:
    """Whether two layouts are one. The stride of an axis of one element means nothing."""
    return (
        first == second
        or 0 in shape
        or all([a == b or n == 1 for n, a, b in zip(shape, first, second, strict=True)])
    )


def promise(array: np.ndarray, strides: Strides) -> None:
    """Have `array`, whose memory nothing else shares, pass for one with these strides."""
    key = id(array)
    if agree(array.shape, array.strides, strides):
        promises.pop(key, None)
    else:
        promises[key] = strides, weakref.ref(array, functools.partial(promises.pop, key))


def settled(array: np.ndarray) -> np.ndarray:
    """`array`, or a copy of it that has the strides which it was promised."""
    found = promises.get(id(array))
    return array if found is None else copy_with(array, found[0])


def copy_with(array: Array, strides: Strides) -> np.ndarray:
    """A copy with these strides, gaps and all. It is read-only if its elements overlap."""
    shape, itemsize = array.shape, array.itemsize
    if agree(shape, strides, dense(shape, tuple(range(len(shape))), itemsize)):
        return buffers.copy(array)
    if _span(shape, strides) > _MOST_SLACK * array.nbytes:
        strides = from_sketch(shape, sketch_of(shape, strides, itemsize), itemsize)
    memory = buffers.empty((-(-_span(shape, strides) // itemsize) + 1,), array.dtype)
    start = -sum([(n - 1) * step for n, step in zip(shape, strides, strict=True) if step < 0])
    copy = np.ndarray(shape, array.dtype, memory, start, strides)
    copy[...] = array
    copy.flags.writeable = not overlaps(shape, strides, itemsize)
    return copy


@functools.lru_cache(maxsize=1024)
def overlaps(shape: Shape, strides: Strides, itemsize: int) -> bool:
    """Whether there is less memory than the elements need, as after a broadcast."""
    reach, count = 0, 1
    for axis in _innermost_first(shape, strides):
        reach, count = reach + (shape[axis] - 1) * abs(strides[axis]), count * shape[axis]
        if reach + itemsize < count * itemsize:
            return True
    return False


def _span(shape: Shape, strides: Strides) -> int:
    return sum([(n - 1) * abs(step) for n, step in zip(shape, strides, strict=True)])


def _innermost_first(shape: Shape, strides: Strides) -> list[int]:
    return sorted((at for at, n in enumerate(shape) if n > 1), key=lambda at: abs(strides[at]))


@functools.lru_cache(maxsize=1024)
def sketch_of(shape: Shape, strides: Strides, itemsize: int) -> Sketch:
    sketch, end = [], itemsize
    for axis in _innermost_first(shape, strides):
        step = strides[axis]
        sketch.append((axis, (step > 0) - (step < 0), abs(step) != end))
        end = abs(step) * shape[axis] or end
    return tuple(sketch)


@functools.lru_cache(maxsize=1024)
def from_sketch(shape: Shape, sketch: Sketch, itemsize: int) -> Strides:
    """Each gap is made just too wide for any slice to close."""
    strides, end = [0] * len(shape), itemsize
    for axis, direction, has_gap in sketch:
        strides[axis] = direction * (2 * end + itemsize if has_gap else end)
        end = abs(strides[axis]) * shape[axis] or end
    return tuple(strides)


@functools.lru_cache(maxsize=1024)
def dense(shape: Shape, order: tuple[int, ...], itemsize: int) -> Strides:
    """The strides without gaps whose axes lie in `order`, outermost first."""
    strides = [0] * len(shape)
    for axis in reversed(order):
        strides[axis], itemsize = itemsize, itemsize * max(shape[axis], 1)
    return tuple(strides)


def order_of(shape: Shape, operands: Sequence[Geometry]) -> tuple[int, ...]:
    """The order in which broadcast operands lie. Of two axes, the first to tell them apart decides."""
    steps = [
        [0] * (len(shape) - len(sizes)) + [abs(s) * (n > 1) for n, s in zip(sizes, by, strict=True)]
        for sizes, by in operands
        if len(sizes) <= len(shape)
    ]

    def is_outside(first: int, second: int) -> bool | None:
        for step in steps:
            if step[first] and step[second] and step[first] != step[second]:
                return step[first] > step[second]
        return None

    inner = [axis for axis in reversed(range(len(shape))) if shape[axis] > 1]
    for start in range(1, len(inner)):
        at = start
        for other in reversed(range(start)):
            verdict = is_outside(inner[other], inner[at])
            if verdict:
                inner[other], inner[at], at = inner[at], inner[other], other
            elif verdict is not None:
                break
    return (*[axis for axis, n in enumerate(shape) if n <= 1], *reversed(inner))


def _rows(shape: Shape, operands: Sequence[Geometry]) -> tuple[int, ...]:
    return tuple(range(len(shape)))


def _columns(shape: Shape, operands: Sequence[Geometry]) -> tuple[int, ...]:
    return (*range(len(shape) - 2), len(shape) - 1, len(shape) - 2)


def _first(shape: Shape, operands: Sequence[Geometry]) -> tuple[int, ...]:
    return order_of(shape, [each for each in operands[:1] if len(each[0]) == len(shape)])


def _channels(shape: Shape, operands: Sequence[Geometry]) -> tuple[int, ...]:
    last = (0, *range(2, len(shape)), 1)
    if len(shape) in (4, 5) and operands and len(operands[0][0]) == len(shape):
        sizes, strides = operands[0]
        lying = _innermost_first(sizes, strides)[::-1]
        if lying == [axis for axis in last if sizes[axis] > 1] != sorted(lying) and all(strides):
            return last
    return _rows(shape, operands)


# What an entry's `layout` may say of a result.
RULES: dict[str, Callable[[Shape, Sequence[Geometry]], tuple[int, ...]]] = {
    "rows": _rows,
    "columns": _columns,
    "operands": order_of,
    "first": _first,
    "channels": _channels,
}


@functools.lru_cache(maxsize=1024)
def by_rule(rule: str, shape: Shape, itemsize: int, *operands: Geometry) -> Strides:
    """The strides of a result of two axes or more."""
    return dense(shape, RULES[rule](shape, operands), itemsize)


def lay_out(rule: str, result: np.ndarray, *operands: object) -> None:
    """Promise a kernel's new result, which has two axes or more, the strides that `rule` gives."""
    if result.flags.c_contiguous and rule != "columns":
        for operand in operands:
            if type(operand) is np.ndarray:
                if not operand.flags.c_contiguous or id(operand) in promises:
                    break
            elif type(operand) is list:
                break
        else:
            return
    found = []
    for operand in operands:
        for array in operand if type(operand) is list else (operand,):
            if type(array) is np.ndarray:
                found.append((array.shape, strides_of(array) if promises else array.strides))
    if (wanted := by_rule(rule, result.shape, result.itemsize, *found)) != result.strides:
        promise(result, wanted)
