"""Triangular factors, and the systems that they solve."""

import numpy as np
from scipy.linalg import get_blas_funcs, get_lapack_funcs

from runtime.kernels import matrices


def solve(a: np.ndarray, b: np.ndarray, upper: bool, unit: bool) -> np.ndarray:
    """X with `a @ X = b`, from one triangle of `a`. A zero on the diagonal gives inf or NaN."""
    matrices.check_system(a.shape, a.dtype, b.shape)
    dtype = np.result_type(a, b)
    trsm = get_blas_funcs("trsm", dtype=dtype)

    def solve_one(matrix: np.ndarray, sides: np.ndarray) -> np.ndarray:
        # BLAS reads by columns, so it is given the transposed system, which needs no copy.
        if matrix.flags.f_contiguous:
            return trsm(1, matrix, sides.T, 1, not upper, 1, unit).T
        return trsm(1, matrix.T, sides.T, 1, upper, 0, unit).T

    if a.ndim == b.ndim == 2 and b.size:
        return solve_one(a, b)
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    result = np.empty(batch + b.shape[-2:], dtype)
    if not result.size:
        return result
    order = a.shape[-1]
    if order <= 16 and result.size > 4 * order * order * b.shape[-1]:
        result[...] = b
        _substitute(a, result, upper, unit)
        return result
    a, b = np.broadcast_to(a, batch + a.shape[-2:]), np.broadcast_to(b, result.shape)
    for at in np.ndindex(batch):
        result[at] = solve_one(a[at], b[at])
    return result


def _substitute(a: np.ndarray, x: np.ndarray, upper: bool, unit: bool) -> None:
    """Solve many small systems in place, one row of all of them at a time."""
    if upper:
        a, x = a[..., ::-1, ::-1], x[..., ::-1, :]
    with np.errstate(all="ignore"):
        for row in range(a.shape[-1]):
            x[..., row, :] -= np.einsum("...j,...jk->...k", a[..., row, :row], x[..., :row, :])
            if not unit:
                x[..., row, :] /= a[..., row, row, None]


def cholesky(a: np.ndarray, upper: bool, check: bool) -> tuple[np.ndarray, np.ndarray]:
    """The factors, and for each the order of the first leading minor that is not positive, or 0."""
    matrices.check(a.shape, a.dtype)
    info = np.zeros(a.shape[:-2], np.int32)
    if a.ndim > 2 or not a.size:
        try:
            result = np.linalg.cholesky(a, upper=upper)
            if not np.isnan(result.diagonal(0, -2, -1)).any():
                return result, info
        except np.linalg.LinAlgError:
            pass  # NumPy does not say which matrix failed, and the loop below does.
    potrf = get_lapack_funcs("potrf", dtype=a.dtype)
    result = np.empty(a.shape, a.dtype)
    for at in np.ndindex(info.shape):
        factor, failed = potrf(a[at].T, upper)
        undefined = np.isnan(factor.diagonal())
        info[at] = failed or (undefined.argmax() + 1 if undefined.any() else 0)
        result[at] = np.nan if info[at] else factor.T
    if check and info.any():
        minor = info[info != 0][0]
        raise matrices.failure(
            info != 0, f"is not positive-definite: its leading minor of order {minor} is not"
        )
    return result, info


def lu_factor(a: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """L and U packed in one matrix, and LAPACK's row exchanges, which count from 1."""
    matrices.check(a.shape, a.dtype, square=False)
    packed = np.empty(a.shape[:-2] + a.shape[:-3:-1], a.dtype).mT
    pivots = np.empty((*a.shape[:-2], min(a.shape[-2:])), np.int32)
    if a.size:
        getrf = get_lapack_funcs("getrf", dtype=a.dtype)
        for at in np.ndindex(a.shape[:-2]):
            packed[at], pivots[at], _ = getrf(a[at])
    return packed, pivots + 1


def zero_pivots(packed: np.ndarray) -> np.ndarray:
    """For each LU factorisation, the place of U's first zero pivot from 1, or 0 if it has none."""
    zero = packed.diagonal(0, -2, -1) == 0
    return np.where(zero.any(-1), (zero.cumsum(-1) == 0).sum(-1) + 1, 0).astype(np.int32)


def solve_factored(
    packed: np.ndarray, pivots: np.ndarray, b: np.ndarray, adjoint: bool
) -> np.ndarray:
    """X with `A @ X = b`, or with A's adjoint, from `lu_factor` of one matrix A."""
    if not packed.diagonal().all():
        raise np.linalg.LinAlgError("the matrix is singular")
    getrs = get_lapack_funcs("getrs", (packed, b))
    return np.ascontiguousarray(getrs(packed, pivots - 1, b, 2 * adjoint)[0])


def permutation(pivots: np.ndarray, rows: int, dtype: np.dtype) -> np.ndarray:
    """The matrix P of `A = P L U`."""
    if pivots.dtype.kind != "i" or not pivots.ndim or pivots.shape[-1] > rows:
        raise ValueError("expected the pivots that lu_factor gives")
    if ((pivots < 1) | (pivots > rows)).any():
        raise IndexError(f"pivots must lie between 1 and {rows}")
    order = np.broadcast_to(np.arange(rows), (*pivots.shape[:-1], rows)).copy()
    for step in range(pivots.shape[-1]):
        other = pivots[..., step, None] - 1
        moved = np.take_along_axis(order, other, -1)
        np.put_along_axis(order, other, order[..., step, None].copy(), -1)
        order[..., step, None] = moved
    return (order[..., None, :] == np.arange(rows)[:, None]).astype(dtype)
