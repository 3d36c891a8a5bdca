"""The level of forward mode that carries a batch of a Jacobian's columns."""

from __future__ import annotations

from typing import Any

import numpy as np

from runtime.autograd.batching import terms
from runtime.autograd.batching.batches import Batch
from runtime.autograd.duals import Dual, TooWide
from runtime.autograd.forward_mode import Level
from runtime.autograd.tangents.diagonals import Diagonal
from runtime.tensor import ARRAYS, make, wrap


class Columns(Level):
    """It follows no exact zeros, so whoever finds a NaN must start again on an ordinary level."""

    hasty = True

    def __init__(self, batch: Batch) -> None:
        super().__init__()
        self.batch = batch

    def short_tangent(
        self, rule: Diagonal, values: list[Any], moving: list[Any], primal: np.ndarray
    ) -> Dual | None:
        """The columns share the slopes of a pointwise call, which go into their factors."""
        if primal.size > self.widest:
            raise TooWide(self, primal.size)
        ones, saved, parts = np.ones(primal.shape, primal.dtype), rule.saved(values), []
        for dual, (_, place, wanted) in moving:
            is_bare = self.batch.holds(dual.tangent) and dual.tangent._edge is None
            own = terms.terms_of(dual.tangent._box) if is_bare else None
            slope = own and rule.body(ones, wanted, saved, rule.options(values))[place]
            if not (own and isinstance(slope, ARRAYS)) or slope.dtype != ones.dtype:
                return None
            parts.append((own, None if slope is ones else wrap(slope)))
        return Dual(self, primal, make(terms.combined(self.batch, parts, primal)), True)
