"""The level of forward mode that carries a batch of a Jacobian's columns.

Through pointwise operators a tangent stays a short sum of earlier stacks, each times a coefficient
that all the columns share. A chain of them then costs the size of its values, and the batch is
multiplied out only where another operator needs it.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from runtime.autograd.batching.batches import Batch
from runtime.autograd.batching.members import Batched
from runtime.autograd.duals import Dual, TooWide
from runtime.autograd.forward_mode import Level
from runtime.autograd.short_tangents import Diagonal
from runtime.kernels import blocks
from runtime.scopes import QUIET
from runtime.tensor import ARRAYS, Tensor, make, wrap

Term = tuple[Any, Any]  # A stack that never changes, and its coefficient or None.
_MOST_TERMS = 4


class Deferred(Dual):
    def __init__(self, level: Columns, primal: Any, terms: list[Term]) -> None:
        self.interpreter, self.primal, self.live, self.terms = level, primal, True, terms
        self.shape, self.dtype, self.batch = primal.shape, primal.dtype, level.batch

    @functools.cached_property
    def tangent(self) -> Tensor:  # type: ignore[override]
        stack = QUIET.copy().run(_multiplied_out, self.terms, len(self.shape))
        self.terms = [(stack, None)]
        return make(Batched(self.batch, wrap(stack)))


class Columns(Level):
    """It follows no exact zeros, so whoever finds a NaN must start again on an ordinary level."""

    hasty = True

    def __init__(self, batch: Batch) -> None:
        super().__init__()
        self.batch = batch

    def short_tangent(self, rule: Diagonal, values: list[Any], moving: list[Any]) -> Dual | None:
        result = values[-1]
        found: dict[int, Term] = {}
        if result.size > self.widest:
            raise TooWide(result.size)
        ones, saved = np.ones(result.shape, result.dtype), rule.saved(values)
        for dual, (_, place, wanted) in moving:
            terms = self._terms(dual)
            slope = terms and rule.body(ones, wanted, saved, rule.options(values))[place]
            if not isinstance(slope, ARRAYS) or (slope.shape, slope.dtype) != (
                ones.shape,
                ones.dtype,
            ):
                return None
            for stack, old in terms or ():
                new: Any = slope if old is None else slope * old
                found[id(stack)] = stack, new + found[id(stack)][1] if id(stack) in found else new
        box = Deferred(self, result, list(found.values()))
        if len(found) > _MOST_TERMS:
            box.tangent  # noqa: B018
        return box

    def _terms(self, dual: Dual) -> list[Term] | None:
        if type(dual) is Deferred:
            return dual.terms
        box = dual.tangent._box
        if box is None or box.interpreter is not self.batch or dual.tangent._edge is not None:
            return None
        if type(box.payload) is not np.ndarray:
            return None
        return [(box.payload.copy() if box.memory and box.memory.is_own else box.payload, None)]


def _multiplied_out(terms: list[Term], rank: int) -> Any:
    total = None
    for stack, coefficient in terms:
        lacking = rank + 1 - stack.ndim
        if lacking:
            stack = stack.reshape(len(stack), *(1,) * lacking, *stack.shape[1:])
        if len(stack) * coefficient.size < blocks.LARGE:
            part = stack * coefficient
        else:
            part = blocks.apply_ufunc(np.multiply, stack, coefficient)
        total = part if total is None else np.add(total, part, out=total)
    return total
