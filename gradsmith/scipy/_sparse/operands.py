"""The arguments of `scipy.sparse.linalg`, as the table's entries take them."""

from __future__ import annotations

import json
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from gradsmith.frontend import nests
from gradsmith.numpy._array import lift, unwrap
from gradsmith.numpy._promotion import at_least
from gradsmith.scipy._sparse.dense import as_array
from gradsmith.scipy._sparse.matrix import ours
from gradsmith.scipy._sparse.storage import Operand
from runtime.tensor import Tensor


def plain(value: object) -> Any:
    return nests.current_values(value, "an option of a sparse solver")


def as_json(options: dict[str, Any]) -> str:
    return json.dumps(plain(options), default=lambda number: number.item())


def common_type(*values: Operand) -> np.dtype[Any]:
    """The one that a solver would compute in."""
    arrays = [np.empty(0, v.dtype) if hasattr(v, "dtype") else v for v in values]
    return at_least(np.float32, *arrays)


def triplets(matrix: Operand, dtype: DTypeLike) -> list[Tensor]:
    """The entries of a square matrix, their rows and their columns."""
    matrix = ours(matrix)
    if matrix.shape != matrix.shape[:1] * 2:
        raise ValueError(f"expected a square matrix, got shape {matrix.shape}")
    *places, data = matrix.storage.entries()
    return [unwrap(lift(data, dtype)), *(unwrap(axis.astype(np.int64)) for axis in places)]


def operands(name: str, matrix: Operand, sides: ArrayLike) -> tuple[list[Tensor], Tensor]:
    """A matrix's triplets, and a vector or columns of the same type."""
    matrix, sides = ours(matrix), lift(as_array(sides))
    if sides.ndim not in (1, 2) or len(sides) != matrix.shape[0]:
        raise ValueError(f"{name}: a matrix of shape {matrix.shape} does not fit {sides.shape}")
    dtype = common_type(matrix, sides)
    return triplets(matrix, dtype), unwrap(lift(sides, dtype))
