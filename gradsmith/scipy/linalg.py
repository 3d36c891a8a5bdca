"""All of `scipy.linalg`, with these functions differentiable.

Where SciPy reads one triangle of a matrix, only that triangle gets a gradient. Nothing is ever
overwritten, which the `overwrite_` arguments allow and do not demand.
"""

from typing import Any

import scipy.linalg
from numpy.typing import ArrayLike

from gradsmith.numpy._array import lift, ndarray, wrap
from gradsmith.scipy import (  # noqa: F401  (They register the rest.)
    _factorisations,
    _matrix_functions,
    _structured,
    _systems,
)
from gradsmith.scipy._operands import as_assumed, hermitian, operands, solved
from gradsmith.scipy._routing import in_place_of, passed_through
from runtime.operators.registry import ops

__all__ = ["cho_factor", "cho_solve", "cholesky", "expm", "solve", "solve_triangular"]


def __getattr__(name: str) -> Any:
    return passed_through(scipy.linalg, name)


@in_place_of(scipy.linalg.solve)
def solve(
    a: ArrayLike,
    b: ArrayLike,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: str | None = None,
    transposed: bool = False,
) -> ndarray:
    """x with `a @ x = b`, reading only the part of `a` that `assume_a` and `lower` name."""
    matrix, sides = operands(check_finite, a, b)
    matrix = as_assumed(matrix, assume_a, lower)
    if transposed:
        matrix = matrix.mT
    if assume_a in ("pos", "positive definite"):
        factor = ops.linalg_cholesky(matrix)
        return solved(lambda columns: ops._cholesky_solve(columns, factor), sides)
    return solved(lambda columns: ops._solve_columns(matrix, columns), sides)


@in_place_of(scipy.linalg.solve_triangular)
def solve_triangular(
    a: ArrayLike,
    b: ArrayLike,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> ndarray:
    """x with `a @ x = b` for a triangular `a`, its transpose ("T") or its adjoint ("C")."""
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ValueError(f"solve_triangular: trans must be 0, 1, 2, 'N', 'T' or 'C', got {trans!r}")
    matrix, sides = operands(check_finite, a, b)
    if not unit_diagonal:
        matrix = ops._nonzero_diagonal(matrix)
    if trans not in (0, "N"):
        matrix, lower = matrix.mT if trans in (1, "T") else matrix.mH, not lower
    return solved(lambda x: ops._solve_triangular(matrix, x, not lower, bool(unit_diagonal)), sides)


@in_place_of(scipy.linalg.cholesky)
def cholesky(
    a: ArrayLike, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> ndarray:
    """The upper or lower Cholesky factor, from the same triangle of `a`."""
    (matrix,) = operands(check_finite, a)
    return wrap(ops.linalg_cholesky(hermitian(matrix, lower), upper=not lower))


@in_place_of(scipy.linalg.cho_factor)
def cho_factor(
    a: ArrayLike, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Any, bool]:
    """The Cholesky factor and `lower`, as `cho_solve` takes them."""
    return cholesky(lift(a), lower, overwrite_a, check_finite), bool(lower)


@in_place_of(scipy.linalg.cho_solve)
def cho_solve(
    c_and_lower: tuple[Any, bool],
    b: ArrayLike,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> ndarray:
    """x with `a @ x = b`, from the result of `cho_factor(a)`."""
    c, lower = c_and_lower
    matrix, sides = operands(check_finite, c, b)
    factor = ops.tril(matrix if lower else matrix.mH)
    return solved(lambda columns: ops._cholesky_solve(columns, factor), sides)


@in_place_of(scipy.linalg.expm)
def expm(A: ArrayLike) -> ndarray:
    """The matrix exponential."""
    (matrix,) = operands(False, A)
    return wrap(ops.linalg_matrix_exp(matrix))
