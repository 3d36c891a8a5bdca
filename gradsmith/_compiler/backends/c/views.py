"""Views of views, and whether two share an element."""

import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from types import EllipsisType

import numpy as np
from numpy.lib.stride_tricks import as_strided

from gradsmith._compiler.backends.c import sizes
from gradsmith._compiler.backends.c.elements import DType
from gradsmith._compiler.backends.c.sizes import Int, Symbol
from gradsmith._compiler.backends.c.steps import INTEGERS, Buffer, Map, Shape, View
from gradsmith._compiler.ir import Array

Key = tuple[Int | slice | EllipsisType | None, ...]

Box = tuple[range, ...]

_LARGEST_BLANK = 1 << 32  # Elements. Its pages are never touched.
_MOST_WORK = 1 << 10  # Of NumPy's search for a shared element.


def span(view: View) -> tuple[Int, Int] | None:
    """The first and last positions that it covers, counted from its offset, if it is not empty."""
    low: Int = 0
    high: Int = 0
    for extent, stride in zip(view.shape, view.strides, strict=True):
        if sizes.least(stride) >= 0:
            high += (extent - 1) * stride
        elif sizes.most(stride) <= 0:
            low += (extent - 1) * stride
        else:
            return None
    return low, high


def viewed(view: View, function: Callable[[Array], Sequence[Array]]) -> list[View] | None:
    """The views that a function of arrays gives, found on blank memory. None if it copies."""
    low, high = span(view) or (None, None)
    if not view.is_static or not (isinstance(low, int) and isinstance(high, int)):
        return None
    if not 0 <= high - low < _LARGEST_BLANK:
        return None
    item = view.dtype.itemsize
    blank = np.empty(high - low + 1, view.dtype)
    given = np.ndarray(view.shape, view.dtype, blank, -low * item, [s * item for s in view.strides])
    with np.errstate(all="ignore"):
        arrays = function(given)
    if not all(a.dtype == view.dtype and np.may_share_memory(a, blank) for a in arrays):
        return None
    moves = [(array.ctypes.data - given.ctypes.data) // item for array in arrays]
    return [
        View(view.buffer, view.offset + move, array.shape, tuple(s // item for s in array.strides))
        for move, array in zip(moves, arrays, strict=True)
    ]


def _number(x: Int) -> Int:
    return x if isinstance(x, Symbol) else operator.index(x)


def _clipped(part: slice, extent: Int) -> tuple[Int, Int, int]:
    """The start, length and step of a slice, as Python has them."""
    step = 1 if part.step is None else operator.index(part.step)
    low, high = (0, extent) if step > 0 else (-1, extent - 1)

    def bound(given: Int | None, default: Int) -> Int:
        if given is None:
            return default
        return sizes.smaller(sizes.larger(sizes.wrapped(_number(given), extent), low), high)

    first, last = (low, high) if step > 0 else (high, low)
    start = bound(part.start, first)
    return start, sizes.steps_between(start, bound(part.stop, last), step), step


def sliced(view: View, key: Key, check: Callable[[Int, Int], None] | None = None) -> View:
    """`check` is given each index, with the length of its axis."""
    spare = len(view.shape) - sum(part is not None and part is not ... for part in key)
    at = next((at for at, part in enumerate(key) if part is ...), len(key))
    axes = zip(view.shape, view.strides, strict=True)
    offset, shape, strides = view.offset, list[Int](), list[Int]()
    for part in (*key[:at], *[slice(None)] * spare, *key[at + 1 :]):
        extent, stride = (1, 0) if part is None else next(axes)
        if part is None or isinstance(part, slice):
            start, length, step = _clipped(part or slice(None), extent)
            shape.append(length)
            strides.append(stride * step)
        else:
            assert part is not ...
            start = sizes.wrapped(_number(part), extent)
            if check:
                check(_number(part), extent)
        offset += start * stride
    return View(view.buffer, offset, tuple(shape), tuple(strides))


def boxed(view: View, box: Box) -> View:
    offset = view.at(*[side.start for side in box]).offset
    return view._replace(offset=offset, shape=tuple(map(len, box)))


def piece_of(step: Map, box: Box, moved: Mapping[View, View]) -> Map:
    """The map on a part of its shape. For some of its views, `moved` says where that part lies."""
    reads, writes = (
        tuple(moved.get(view) or boxed(view, box).squeezed() for view in views)
        for views in (step.reads, step.writes)
    )
    return dataclasses.replace(step, shape=writes[0].shape, reads=reads, writes=writes)


def temporary(box: Box, dtype: DType) -> View:
    """Memory for what one piece hands to another."""
    return Buffer(tuple(len(side) for side in box if len(side) > 1), dtype).whole()


def corner_of(
    view: View, origin: View, rounded: Callable[[float], int] = math.floor
) -> list[int] | None:
    """The indices, in range or not, at which another view of the same buffer reaches this one's start."""
    distance, corner = view.offset - origin.offset, [0] * len(origin.shape)
    if not isinstance(distance, int):
        return None
    for axis in sorted(range(len(corner)), key=lambda axis: -abs(origin.strides[axis])):
        corner[axis] = rounded(distance / origin.strides[axis])
        distance -= corner[axis] * origin.strides[axis]
    return None if distance else corner


def may_overlap(one: View, other: View) -> bool:
    if one.buffer is not other.buffer:
        return False
    layouts = one.shape, one.strides, other.shape, other.strides
    return one == other or _may_overlap(other.offset - one.offset, *layouts)


@functools.lru_cache(maxsize=4096)
def _may_overlap(distance: Int, *layouts: Shape) -> bool:
    one, other = (View(INTEGERS, 0, *layouts[at : at + 2]).squeezed() for at in (0, 2))
    first, second = span(one), span(other)
    if first is None or second is None:
        return True
    if sizes.follows(first[1], "<", distance + second[0]):
        return False
    if sizes.follows(distance + second[1], "<", first[0]):
        return False
    if Symbol in map(type, (*one.strides, *other.strides)):
        return True
    if isinstance(distance, Symbol):
        constant, factors = sizes.coefficients(distance)
        return constant % math.gcd(*factors, *one.strides, *other.strides) == 0
    shapes = [tuple(max(0, sizes.most(n)) for n in view.shape) for view in (one, other)]
    if max(map(math.prod, shapes)) >= sizes.BOUNDED:
        return True
    # These arrays are only compared. Nothing reads their elements.
    start = as_strided(np.empty(1, np.uint8), (2,), (distance,))
    a = as_strided(start, shapes[0], one.strides)
    b = as_strided(start[1:], shapes[1], other.strides)
    try:
        return bool(np.shares_memory(a, b, max_work=_MOST_WORK))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True
