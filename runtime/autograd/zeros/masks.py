"""Masks: a bool tensor that broadcasts to its value's shape, or one bool for every element.

Nothing here branches on a value that could differ on another call, so all of it can be traced.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence

import numpy as np

from runtime.dispatch.saved import buffers_of
from runtime.operators.registry import ops
from runtime.tensor import Tensor

Mask = bool | Tensor


def settled(mask: Tensor) -> Mask:
    """One bool in place of the tensor, if all its elements are known to be that."""
    box = mask._box
    if box is not None and box.varies:
        return mask
    values = mask._array if box is None else box.concrete("a mask")
    count = np.count_nonzero(values)
    return True if count == values.size else mask if count else False


def may_hold(mask: Tensor) -> bool:
    """Whether any element may be true. Traced and sharded values cannot be asked."""
    arrays = buffers_of(mask._payload)
    return not arrays or any(array.any() for array in arrays)


def negated(mask: Mask) -> Mask:
    return not mask if isinstance(mask, bool) else ops.logical_not(mask)


def all_of(masks: Iterable[Mask]) -> Mask:
    return _joined(masks, True)


def any_of(masks: Iterable[Mask]) -> Mask:
    return _joined(masks, False)


def _joined(masks: Iterable[Mask], neutral: bool) -> Mask:
    tensors: dict[int, Tensor] = {}
    for mask in masks:
        if not isinstance(mask, bool):
            tensors[id(mask)] = mask
        elif mask is not neutral:
            return mask
    join = ops.logical_and if neutral else ops.logical_or
    return functools.reduce(join, tensors.values()) if tensors else neutral


def spread(mask: Mask, shape: Sequence[int]) -> Tensor:
    """The mask as a tensor of this shape, which takes no more memory."""
    tensor = ops.full((), mask, dtype=np.bool_) if isinstance(mask, bool) else mask
    return tensor if tensor.shape == shape else ops.expand(tensor, shape)


def filled(mask: Mask, number: float | complex, like: Tensor) -> Tensor:
    """A tensor like `like`, with `number` where the mask is true and zero elsewhere."""
    if isinstance(mask, bool):
        return ops.full(like.shape, number if mask else 0, dtype=like.dtype)
    chosen = ops.where(mask, ops.full((), number, dtype=like.dtype), 0)
    return chosen if chosen.shape == like.shape else ops.expand(chosen, like.shape)


def tainted(mask: Mask, like: Tensor) -> Tensor:
    """NaN where the mask is true. A linear map takes that wherever it can reach, whatever cancels."""
    return filled(mask, complex(math.nan, math.nan) if like.is_complex() else math.nan, like)
