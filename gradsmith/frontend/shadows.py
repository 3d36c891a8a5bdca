"""Lets a plain ndarray take a differentiated value.

Arrays stay plain, and so fast and welcome everywhere, until such a value is written to one. Its
buffer then gets a *shadow*: a tensor with the same layout. Rewritten code looks up each plain array
that it uses, so every view and alias of the buffer leads to the same part of the shadow. Code that
is not rewritten would read numbers that have lost their derivative, so the buffer holds a NaN of
our own meanwhile. It gets the shadow's values when the call ends.
"""

from __future__ import annotations

import functools
import math
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gradsmith.numpy._array import ndarray, wrap
from gradsmith.numpy._values import NotDifferentiable, holdable, is_tracing, values_of
from runtime.memory.ownership import root_of
from runtime.operators.arguments import plain_array
from runtime.operators.registry import ops
from runtime.tensor import Tensor
from runtime.tensor import wrap as plain_tensor

_MARK = 0x7FDEAD00  # The bits of a float32 NaN. Arithmetic and casts hand them on.
_UNSEEN = np.array(_MARK, np.uint32).view(np.float32)


class StandIn(NamedTuple):
    array: ndarray
    watch: weakref.ref[Any]
    memory: Tensor  # All of the shadow, with its axes in the order in which they lie.


STAND_INS: dict[int, StandIn] = {}  # By the id of a plain array, for as long as that lives.


def seen(value: object) -> Any:
    """`value`, or the part of a shadow that it stands for."""
    if STAND_INS and isinstance(value, np.ndarray):
        if found := STAND_INS.get(id(value)):
            return found.array
        if value.base is not None and (found := STAND_INS.get(id(root := root_of(value)))):
            plain_array(value)  # Refuses a subclass that would lose its meaning.
            return _standing_for(value, _same_part(found.memory, root, value), found.memory)
    return value


def results_seen(result: object) -> Any:
    """`seen`, for what rewritten code returns to code that is not. That may be several arrays."""
    return tuple(map(seen, result)) if STAND_INS and type(result) is tuple else seen(result)


def elements(array: np.ndarray) -> Iterator[Any]:
    """The loop's body may give the array its shadow."""
    for at, element in enumerate(array):
        yield seen(array)[at] if STAND_INS else element


def flat_elements(walk: np.flatiter[np.ndarray]) -> Iterator[Any]:
    for element in walk:
        array = seen(walk.base)
        yield element if array is walk.base else array.flat[walk.index - 1]


def _standing_for(array: np.ndarray, stand_in: ndarray, memory: Tensor) -> ndarray:
    watch = weakref.ref(array, functools.partial(STAND_INS.pop, id(array)))
    STAND_INS[id(array)] = StandIn(stand_in, watch, memory)
    return stand_in


class Shadow:
    """One buffer, from the first differentiated value that is written to it."""

    def __init__(self, array: np.ndarray) -> None:
        root = root_of(array)
        if root.dtype.names:
            raise NotDifferentiable(
                "a structured array cannot hold a differentiated value. Keep its fields in a dict."
            )
        plain_array(array)
        if not (array.flags.writeable and root.flags.writeable):
            raise ValueError("assignment destination is read-only")
        order = _memory_order(root)
        dense = np.asarray(root).transpose(order)
        if not dense.flags.c_contiguous or isinstance(root.base, np.nditer):
            raise NotDifferentiable(
                "a differentiated value cannot be stored in memory that NumPy only borrows. Store "
                "it in a copy of the array."
            )
        self.root, self.before = weakref.ref(root), dense.copy()

    def cast(self) -> None:
        root: Any = self.root()
        if is_tracing() and not self.before.any():
            tensor = ops.zeros(self.before.shape, dtype=holdable(root.dtype))
        else:
            tensor = ops.clone(plain_tensor(plain_array(self.before)))
        order, whole = _memory_order(root), wrap(tensor)
        _standing_for(root, whole if root.flags.c_contiguous else _undone(whole, order), tensor)
        if root.dtype.kind in "fc":
            root[...] = _UNSEEN if root.dtype.kind == "f" else complex(_UNSEEN, _UNSEEN)

    def is_untouched(self) -> bool:
        root = self.root()
        return root is None or root.dtype.kind not in "fc" or bool(np.isnan(root).all())

    def dissolve(self, keep: bool) -> None:
        """Give the buffer the shadow's values, or else those that it had before."""
        root = self.root()
        if root is None or id(root) not in STAND_INS:
            return
        memory = STAND_INS[id(root)].memory
        values = values_of(memory, "an array that outlives the call") if keep else self.before
        np.ravel(root, "K")[...] = np.ravel(values)
        del STAND_INS[id(root)]


def forget_views() -> None:
    """Drop what stands for the views of buffers that have no shadow any more."""
    for key, (_, watch, _) in list(STAND_INS.items()):
        array = watch()
        if array is not None and id(root_of(array)) not in STAND_INS:
            STAND_INS.pop(key, None)


def was_read_unseen(values: ArrayLike) -> bool:
    """Whether these were computed from a buffer, when they should have been from its shadow."""
    values = np.asarray(values).real
    if values.dtype.kind != "f" or not (missing := np.isnan(values)).any():
        return False
    return bool((values[missing].astype(np.float32).view(np.uint32) & 0x7FFFFFFF == _MARK).any())


def unseen_use(how: str) -> str:
    return (
        f"an array that holds differentiated values was {how} by code that gradsmith cannot follow: "
        "compiled code or a library's object that kept the array from before, another thread, or a "
        "function without source. Hand that code the array after it is filled, as an argument."
    )


def _memory_order(array: np.ndarray) -> list[int]:
    if array.flags.c_contiguous:
        return list(range(array.ndim))
    return sorted(range(array.ndim), key=lambda axis: -array.strides[axis])


def _undone(array: ndarray, order: list[int]) -> ndarray:
    return array.transpose([order.index(axis) for axis in range(len(order))])


def _address(array: np.ndarray) -> int:
    return int(array.__array_interface__["data"][0])


def _same_part(memory: Tensor, root: np.ndarray, view: np.ndarray) -> Any:
    """The view of a shadow that is to it what `view` is to `root`."""
    if not view.size:
        return wrap(ops.zeros(view.shape, dtype=view.dtype))
    flat = wrap(memory).reshape(-1)
    offset, within = divmod(_address(view) - _address(root), root.itemsize)
    if root.dtype.kind == "c" and view.dtype == root.real.dtype:
        flat = flat.imag if within else flat.real
    if view.dtype != flat.dtype or any(stride % root.itemsize for stride in view.strides):
        raise NotDifferentiable(f"the bits of differentiated values cannot be read as {view.dtype}")
    steps = [stride // root.itemsize for stride in view.strides]
    moving = [axis for axis in range(view.ndim) if view.shape[axis] > 1 and steps[axis]]
    offset += sum((view.shape[axis] - 1) * steps[axis] for axis in moving if steps[axis] < 0)
    order = sorted(moving, key=lambda axis: -abs(steps[axis]))
    part = _strided(flat, offset, [(view.shape[axis], abs(steps[axis])) for axis in order])
    part = part.transpose([order.index(axis) for axis in moving]) if order != moving else part
    key = [
        slice(None, None, 1 if steps[axis] > 0 else -1) if axis in moving else None
        for axis in range(view.ndim)
    ]
    part = part[(*key, ...)]
    return part if part.shape == view.shape else np.broadcast_to(part, view.shape)


def _strided(run: ndarray, offset: int, axes: list[tuple[int, int]]) -> Any:
    """Splits the last axis of `run` into axes with these lengths and steps, the longest first."""
    if not axes:
        return run[..., offset]
    (count, step), rest = axes[0], axes[1:]
    if not rest:
        return run[..., offset : offset + (count - 1) * step + 1 : step]
    length, span = run.shape[-1], 1 + sum((n - 1) * s for n, s in rest)
    for width in (step, math.gcd(step, length)):
        rows = (count - 1) * (step // width) + 1
        start = min(offset, length - rows * width)
        if start >= 0 and offset - start + span <= width:
            table = run[..., start : start + rows * width].reshape(*run.shape[:-1], rows, width)
            return _strided(table[..., :: step // width, :], offset - start, rest)
    windows = wrap(ops.unfold(run[..., offset:]._tensor, run.ndim - 1, span, step))
    return _strided(windows[..., :count, :], 0, rest)
