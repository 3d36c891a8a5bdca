"""Eigenvalue, singular value and QR decompositions, and where they have no derivative."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from runtime.kernels import matrices

_REPEATED = (
    "the result uses a vector of a repeated eigenvalue or singular value (or of a singular value "
    "of 0, which the null space repeats), and such a vector has no derivative. For a function of a "
    "matrix, call linalg.matrix_exp, matrix_log, matrix_sqrt, matrix_power, pinv or solve, or "
    "scipy.linalg's expm, logm, sqrtm or fractional_matrix_power, which have derivatives there"
)
# A quiet NaN with a payload, which arithmetic hands on. Where it does not, a plain NaN is left.
_MARK = 0x7FD1E500


def eigh(a: np.ndarray, triangle: Any) -> tuple[np.ndarray, np.ndarray]:
    _check_hermitian(a, triangle)
    values, vectors = np.linalg.eigh(a, triangle)
    return values, vectors


def eigvalsh(a: np.ndarray, triangle: Any) -> np.ndarray:
    _check_hermitian(a, triangle)
    # Without vectors, LAPACK can answer a matrix that holds NaN with finite numbers.
    return np.linalg.eigvalsh(a, triangle) if np.isfinite(a).all() else eigh(a, triangle)[0]


def _check_hermitian(a: np.ndarray, triangle: str) -> None:
    matrices.check(a.shape, a.dtype)
    if triangle not in ("L", "U", "l", "u"):
        raise ValueError("UPLO must be 'L' or 'U'")


def eig(a: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    matrices.check(a.shape, a.dtype)
    dtype = np.promote_types(a.dtype, np.complex64)
    values, vectors = np.linalg.eig(a)
    return values.astype(dtype, copy=False), vectors.astype(dtype, copy=False)


def eigvals(a: np.ndarray) -> np.ndarray:
    matrices.check(a.shape, a.dtype)
    return np.linalg.eigvals(a).astype(np.promote_types(a.dtype, np.complex64), copy=False)


def svd(a: np.ndarray, full: bool) -> tuple[np.ndarray, ...]:
    """The reduced U, S and Vh, and then the columns of U and of V that `full` adds."""
    infinite, a = _without_infinities(a)
    u, values, vh = np.linalg.svd(a, full_matrices=full)
    for part in (u, values, vh):
        part[infinite] = np.nan
    rank = values.shape[-1]
    if not full:
        return u, values, vh, u[..., :0].copy(), vh.mT[..., :0].copy()
    return u[..., :rank], values, vh[..., :rank, :], u[..., rank:], vh[..., rank:, :].conj().mT


def svdvals(a: np.ndarray) -> np.ndarray:
    infinite, a = _without_infinities(a)
    values = np.linalg.svd(a, compute_uv=False)
    values[infinite] = np.nan
    return values


def _without_infinities(a: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which matrices hold an infinity, on which LAPACK may never return, and a stack without."""
    matrices.check(a.shape, a.dtype, square=False)
    infinite = ~np.isfinite(a).all((-2, -1))
    if not infinite.any():
        return infinite, a
    if np.isnan(a).any():
        raise matrices.failure(np.isnan(a).any((-2, -1)), "holds NaN")
    return infinite, matrices.identity_where(infinite, a)


def qr(a: np.ndarray, complete: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The reduced Q and R, and the columns of Q that `complete` adds."""
    matrices.check(a.shape, a.dtype, square=False)
    q, r = np.linalg.qr(a, "complete" if complete else "reduced")
    rank = min(a.shape[-2:])
    if q.shape[-1] == rank:
        return q, r, q[..., :0].copy()
    return q[..., :rank], r[..., :rank, :], q[..., rank:]


def _resolution(values: np.ndarray) -> float:
    """The share of a matrix's size below which its `values` are rounding error.

    The input is rounded to its own precision, and NumPy then factorises it in double precision.
    """
    return float(4 * np.finfo(values.dtype).eps + 16 * values.shape[-1] * np.finfo(np.float64).eps)


def ties(values: np.ndarray, scales: np.ndarray | None = None) -> np.ndarray:
    """Which pairs of different places hold the same value, as far as rounding lets one tell.

    `scales` is how far each value moves when its matrix changes by its own size.
    """
    if scales is None:
        scale = np.abs(values).max(-1, initial=0)[..., None, None]
    else:
        scale = np.fmin(scales[..., :, None], scales[..., None, :])
    with np.errstate(all="ignore"):
        apart = np.abs(values[..., :, None] - values[..., None, :]) > _resolution(values) * scale
    return ~(apart | np.eye(values.shape[-1], dtype=bool))


def negligible(values: np.ndarray) -> np.ndarray:
    """Which singular values are zero, as far as rounding lets one tell."""
    return values <= _resolution(values) * values[..., :1]


def eigenvalue_ties(
    a: np.ndarray, values: np.ndarray, inverse: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """`ties` for a general matrix, and which of the tied values lack an eigenvector of their own.

    The rows of `inverse` are the left eigenvectors, whose lengths are the condition numbers.
    """
    with np.errstate(all="ignore"):
        conditions = np.hypot.reduce(np.abs(inverse), -1, initial=0)
        tied = ties(values, conditions * matrices.largest(a)[..., None])
    return tied, tied.any(-1) & ~(conditions < np.finfo(values.dtype).eps ** -0.25)


def gap_marks(tied: np.ndarray, check: np.ndarray | None, dtype: np.dtype) -> np.ndarray:
    """What to add to the gaps between values, so that dividing by them is safe.

    Infinity drops a term: on the diagonal, and at ties once `check` has found them unused. Forward
    mode has no such check, and gives their vectors a tangent of NaN.
    """
    diagonal = np.eye(tied.shape[-1], dtype=bool)
    if check is None:
        return np.where(diagonal, np.inf, repeat_marks(tied, dtype))
    return (np.where(diagonal | tied, np.inf, 0) + check).astype(dtype)


def repeat_marks(mask: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    return np.where(mask, np.uint32(_MARK).view(np.float32), np.float32(0)).astype(dtype)


def refuse_repeats(used: np.ndarray, certain: np.ndarray) -> np.ndarray:
    """For each matrix 0, or NaN if it may have a `used` vector of a repeated value."""
    if certain and used.any():
        raise RuntimeError(_REPEATED)
    return repeat_marks(np.expand_dims(used.any(-1), (-2, -1)), np.float32)


def refuse_marked(tangent: np.ndarray) -> None:
    """Name the cause of a NaN that came from `repeat_marks`."""
    bits = np.real(tangent[np.isnan(tangent)]).astype(np.float32).view(np.uint32)
    if (bits << 1 == np.uint32(_MARK) << 1).any():  # Whatever its sign has become.
        raise RuntimeError(_REPEATED)


def check_indifference(drift: np.ndarray, grad: np.ndarray, what: str) -> np.ndarray:
    """Zero, provided that `drift`, the slope of a loss along an arbitrary choice, is rounding."""
    eps = np.finfo(drift.dtype).eps
    lengths = np.hypot.reduce(np.abs(grad), -2, initial=0).max(-1, initial=0)
    if (matrices.largest(drift) > eps**0.5 * lengths + 100 * eps).any():
        raise RuntimeError(f"the loss depends on {what}, which is arbitrary and has no derivative")
    return np.zeros((), drift.dtype)


def dependent_columns(r: np.ndarray) -> np.ndarray:
    """Which of the square triangular factors have a column that earlier ones span."""
    diagonal = np.abs(r.diagonal(0, -2, -1))
    return (diagonal <= _resolution(diagonal) * np.abs(r).max(-2, initial=0)).any(-1)


def _kept(
    values: np.ndarray, size: int, atol: np.ndarray | None, rtol: np.ndarray | None
) -> np.ndarray:
    """Which singular values count, by PyTorch's rule."""
    atol = np.asarray(0.0 if atol is None else atol)
    if rtol is None:
        rtol = np.where(atol > 0, 0, np.finfo(values.dtype).eps * size)
    cutoff = np.maximum(atol, rtol * values.max(-1, initial=0))
    if cutoff.shape != values.shape[:-1]:
        raise ValueError("the tolerances must broadcast to the shape of the batch")
    return ~(values <= cutoff[..., None])


def rank(a: np.ndarray, atol: np.ndarray | None, rtol: np.ndarray | None) -> np.ndarray:
    values = svdvals(a)
    if np.isnan(values).any():
        raise matrices.failure(np.isnan(values).any(-1), "holds an infinity")
    return _kept(values, max(a.shape[-2:]), atol, rtol).sum(-1)


def pseudoinverse(
    a: np.ndarray, atol: np.ndarray | None, rtol: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The pseudoinverse, the part of `a` that the tolerances left out, and the rank."""
    u, values, vh, _, _ = svd(a, False)
    kept = _kept(values, max(a.shape[-2:]), atol, rtol)
    inverse = (vh.conj().mT / np.where(kept, values, np.inf)[..., None, :]) @ u.conj().mT
    return inverse, (u * np.where(kept, 0, values)[..., None, :]) @ vh, kept.sum(-1)


def stein(left: np.ndarray, right: np.ndarray, constant: np.ndarray) -> np.ndarray:
    """X with `X - left @ X @ right = constant`, where `left` and `right` are Hermitian."""
    if not left.any() or not right.any():
        return constant.copy()
    (a, u), (b, v) = np.linalg.eigh(left), np.linalg.eigh(right)
    inner = u.conj().mT @ constant @ v / (1 - a[..., :, None] * b[..., None, :])
    return u @ inner @ v.conj().mT
