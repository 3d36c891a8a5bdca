"""All of `scipy.linalg`, with these functions differentiable.

Where SciPy reads one triangle of a matrix, only that triangle gets a gradient. Nothing is ever
overwritten, which the `overwrite_` arguments allow and do not demand.
"""

from typing import Any

import numpy as np
import scipy.linalg

from gradsmith.numpy._array import lift, unwrap, wrap
from gradsmith.scipy._routing import in_place_of, passed_through
from runtime.registry import ops
from runtime.tensor import Tensor

__all__ = ["cho_factor", "cho_solve", "cholesky", "expm", "solve", "solve_triangular"]

_SHORT_NAMES = {
    "gen": "general",
    "sym": "symmetric",
    "her": "hermitian",
    "pos": "positive definite",
}


def __getattr__(name: str) -> Any:
    return passed_through(scipy.linalg, name)


def _operands(check_finite: bool, matrix: Any, *others: Any) -> list[Tensor]:
    """A square matrix and other arrays, as tensors of the type that LAPACK would be called for."""
    arrays = [np.atleast_2d(lift(matrix)), *(np.atleast_1d(lift(other)) for other in others)]
    if arrays[0].shape[-1] != arrays[0].shape[-2]:
        raise ValueError(f"expected a square matrix, got shape {arrays[0].shape}")
    dtype = np.result_type(np.float32, *(array.dtype for array in arrays))
    tensors = [unwrap(lift(array, dtype)) for array in arrays]
    return [ops._finite(tensor) for tensor in tensors] if check_finite else tensors


def _solved(solver: Any, b: Tensor) -> Any:
    return wrap(solver(b[:, None])[..., 0] if b.dim() == 1 else solver(b))


def _hermitian(a: Tensor, lower: bool) -> Tensor:
    return ops._mirrored_lower(a if lower else a.mH)


def _as_assumed(a: Tensor, structure: str, lower: bool) -> Tensor:
    """The matrix that SciPy takes `a` for."""
    match structure:
        case "general" | "banded":
            return a
        case "symmetric":
            half = a if lower else a.mT
            return ops.tril(half) + ops.tril(half, -1).mT
        case "hermitian" | "positive definite":
            return _hermitian(a, lower)
        case "diagonal":
            return ops.tril(ops.triu(a))
        case "tridiagonal":
            return ops.tril(ops.triu(a, -1), 1)
        case "upper triangular":
            return ops.triu(a)
        case "lower triangular":
            return ops.tril(a)
    raise ValueError(f"solve: {structure!r} is not a matrix structure that assume_a can name")


@in_place_of(scipy.linalg.solve)
def solve(
    a: Any,
    b: Any,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: str | None = None,
    transposed: bool = False,
) -> Any:
    """x with `a @ x = b`, reading only the part of `a` that `assume_a` and `lower` name."""
    matrix, sides = _operands(check_finite, a, b)
    structure = _SHORT_NAMES.get(assume_a or "gen", assume_a or "")
    matrix = _as_assumed(matrix, structure, lower)
    if transposed:
        matrix = matrix.mT
    if structure == "positive definite":
        factor = ops.linalg_cholesky(matrix)
        return _solved(lambda columns: ops._cholesky_solve(columns, factor), sides)
    return _solved(lambda columns: ops._solve_columns(matrix, columns), sides)


@in_place_of(scipy.linalg.solve_triangular)
def solve_triangular(
    a: Any,
    b: Any,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    """x with `a @ x = b` for a triangular `a`, its transpose ("T") or its adjoint ("C")."""
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ValueError(f"solve_triangular: trans must be 0, 1, 2, 'N', 'T' or 'C', got {trans!r}")
    matrix, sides = _operands(check_finite, a, b)
    if not unit_diagonal:
        matrix = ops._nonzero_diagonal(matrix)
    if trans not in (0, "N"):
        matrix, lower = matrix.mT if trans in (1, "T") else matrix.mH, not lower
    return _solved(lambda x: ops._solve_triangular(matrix, x, not lower, unit_diagonal), sides)


@in_place_of(scipy.linalg.cholesky)
def cholesky(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Any:
    """The upper or lower Cholesky factor, from the same triangle of `a`."""
    (matrix,) = _operands(check_finite, a)
    return wrap(ops.linalg_cholesky(_hermitian(matrix, lower), upper=not lower))


@in_place_of(scipy.linalg.cho_factor)
def cho_factor(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Any, bool]:
    """The Cholesky factor and `lower`, as `cho_solve` takes them."""
    return cholesky(lift(a), lower, overwrite_a, check_finite), bool(lower)


@in_place_of(scipy.linalg.cho_solve)
def cho_solve(
    c_and_lower: tuple[Any, bool], b: Any, overwrite_b: bool = False, check_finite: bool = True
) -> Any:
    """x with `a @ x = b`, from the result of `cho_factor(a)`."""
    c, lower = c_and_lower
    matrix, sides = _operands(check_finite, c, b)
    factor = ops.tril(matrix if lower else matrix.mH)
    return _solved(lambda columns: ops._cholesky_solve(columns, factor), sides)


@in_place_of(scipy.linalg.expm)
def expm(A: Any) -> Any:
    """The matrix exponential."""
    (matrix,) = _operands(False, A)
    return wrap(ops.linalg_matrix_exp(matrix))
