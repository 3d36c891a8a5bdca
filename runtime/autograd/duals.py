"""The box of a dual tensor: a primal payload, and its tangent on one level of forward mode."""

from __future__ import annotations

import copy
from collections.abc import Iterable
from typing import Any

from runtime.autograd.zeros.masks import Mask, any_of
from runtime.dispatch import layouts, views
from runtime.dispatch.boxes import (
    Box,
    Interpreter,
    has_tangent,
    is_batched,
)
from runtime.dispatch.gradients import has_nan
from runtime.dispatch.saved import buffers_of
from runtime.operators.registry import ops
from runtime.tensor import ARRAYS, Payload, Tensor, make


class TooWide(BaseException):
    """A value has more elements than its level allows. It is no error, so handlers must let it by."""

    def __init__(self, level: object, width: float) -> None:
        self.level, self.width = level, width


class Dual(Box):
    interpreter: Any
    jumps = False  # A step function is behind it, so it may move even where its tangent is zero.
    owns_mask = False  # Nothing else has seen `live`, so a write may change it in place.
    borrows_mask = False  # `live` is a view of its base's, and holds until that is written.

    def __init__(self, level: Interpreter, primal: Any, tangent: Tensor, live: Mask) -> None:
        self.interpreter, self.primal, self.tangent = level, primal, tangent
        self.live = live  # Where the tangent is not an exact zero.
        self.shape, self.dtype = primal.shape, primal.dtype

    def has_tangent(self) -> bool:
        return self.interpreter.open or has_tangent(make(self.primal))

    def is_batched(self) -> bool:
        return is_batched(make(self.primal))

    def has_nan(self) -> bool:
        return has_nan(make(self.primal))

    def lasting_mask(self) -> Mask:
        """`live`, for one who may keep it."""
        if self.borrows_mask:
            self.live = ops.clone(self.live)
        self.owns_mask = self.borrows_mask = False
        return self.live

    def moving(self) -> Mask:
        own = self.interpreter.open and (self.jumps or self.lasting_mask())
        return own if isinstance(self.primal, ARRAYS) else any_of([own, self.primal.moving()])

    def strided(self) -> Any:
        return self.primal if isinstance(self.primal, ARRAYS) else self.primal.strided()

    def restrided(self, strides: tuple[int, ...]) -> Dual:
        self.lasting_mask()
        box = copy.copy(self)
        box.primal = layouts.restrided(self.primal, strides)
        return box

    def concrete(self, purpose: str) -> Any:
        return self.primal if isinstance(self.primal, ARRAYS) else self.primal.concrete(purpose)

    def detached(self) -> Payload:
        return self.primal if isinstance(self.primal, ARRAYS) else self.primal.detached()

    def arrays(self) -> Iterable[Any]:
        return buffers_of(self.primal)

    def aliases(self, source: Payload) -> bool:
        return views.shares_memory(
            self.primal, source.primal if isinstance(source, Dual) else source
        )
