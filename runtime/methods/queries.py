# mypy: disable-error-code="misc"
"""Methods that no schema can describe, since the type of their result is not fixed or not a tensor.

Each is also the function of that name in `gradsmith`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from runtime.errors import BadType
from runtime.operators.registry import ops
from runtime.tensor import Tensor


def _distinct(
    tensor: Tensor, consecutive: bool, return_inverse: bool, return_counts: bool, dim: int | None
) -> Tensor | tuple[Tensor, ...]:
    source = ops.reshape(tensor, (-1,)) if dim is None else tensor
    first, inverse, counts = ops._groups(ops.movedim(source, dim or 0, 0), consecutive)
    results = [ops.index_select(source, dim or 0, first)]
    if return_inverse:
        results.append(ops.reshape(inverse, tensor.shape) if dim is None else inverse)
    if return_counts:
        results.append(counts)
    return tuple(results) if len(results) > 1 else results[0]


class Queries:
    def equal(self: Tensor, other: Tensor) -> bool:
        """Whether the two have one shape and equal elements."""
        return self.shape == other.shape and bool(ops.all(ops.eq(self, other)))

    def allclose(
        self: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
    ) -> bool:
        """Whether `isclose` holds everywhere."""
        return bool(ops.all(ops.isclose(self, other, rtol, atol, equal_nan)))

    def nonzero(self: Tensor, *, as_tuple: bool = False, out: Tensor | None = None) -> Any:
        """The indices of the elements that are not zero: a row for each, or a vector for each axis."""
        if not as_tuple:
            return ops.nonzero(self, out=out)
        if out is not None:
            raise BadType("nonzero: `out` cannot be given with as_tuple=True")
        return ops.unbind(ops.argwhere(ops.atleast_1d(self)), 1)

    def unique(
        self: Tensor,
        sorted: bool = True,
        return_inverse: bool = False,
        return_counts: bool = False,
        dim: int | None = None,
    ) -> Any:
        """The distinct elements, or slices along `dim`, always in ascending order.

        The gradient of each goes to its first occurrence.
        """
        return _distinct(self, False, return_inverse, return_counts, dim)

    def unique_consecutive(
        self: Tensor,
        return_inverse: bool = False,
        return_counts: bool = False,
        dim: int | None = None,
    ) -> Any:
        """The first of each run of equal elements, or of equal slices along `dim`."""
        return _distinct(self, True, return_inverse, return_counts, dim)

    def tensor_split(
        self: Tensor, indices_or_sections: int | Sequence[int] | Tensor | np.ndarray, dim: int = 0
    ) -> tuple[Tensor, ...]:
        """Exactly so many views of nearly one size, or the views between these positions."""
        if isinstance(indices_or_sections, Tensor | np.ndarray):
            indices_or_sections = indices_or_sections.tolist()
        return ops.tensor_split(self, indices_or_sections, dim)
