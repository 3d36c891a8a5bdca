"""The inverses, spectra and factors of `scipy.linalg`, on those of `numpy.linalg` and the table."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

import numpy as np
import scipy.linalg
from numpy.typing import ArrayLike

from gradsmith.numpy._array import Array, Real, inexact, lift, ndarray, unwrap, wrap
from gradsmith.numpy._linalg import eigenpairs, real_if_all_are
from gradsmith.numpy._promotion import at_least
from gradsmith.numpy._registry import only
from gradsmith.numpy._values import plain, values_of
from gradsmith.scipy._masks import seen
from gradsmith.scipy._operands import as_assumed, hermitian, matrix, operands, solved
from gradsmith.scipy._routing import with_options_of
from runtime.operators.registry import ops


@with_options_of(scipy.linalg.inv)
def _inv(
    a: ArrayLike, check_finite: bool, assume_a: str | None = None, lower: bool = False
) -> ndarray:
    return wrap(ops.linalg_inv(as_assumed(operands(check_finite, a)[0], assume_a, lower)))


@with_options_of(scipy.linalg.det)
def _det(a: ArrayLike, check_finite: bool) -> Any:
    a = matrix(a, check_finite)
    return np.linalg.det(lift(a, at_least(float, a)))


@with_options_of(scipy.linalg.norm)
def _norm(
    a: ArrayLike,
    ord: float | Literal["fro", "nuc"] | None,
    axis: int | tuple[int, int] | None,
    keepdims: bool,
    check_finite: bool,
) -> Any:
    a = inexact(a)
    return np.linalg.norm(wrap(ops._finite(unwrap(a))) if check_finite else a, ord, axis, keepdims)


@with_options_of(scipy.linalg.pinv)
def _pinv(
    a: ArrayLike, atol: Real | None, rtol: float | None, return_rank: bool, check_finite: bool
) -> Any:
    a = matrix(a, check_finite)
    atol = atol or 0.0
    rtol = max(a.shape[-2:]) * float(np.finfo(a.dtype).eps) if rtol is None else rtol
    if atol < 0 or rtol < 0:
        raise ValueError("atol and rtol values must be positive.")
    if atol:  # SciPy adds the two, where the operator takes the larger.
        atol, rtol = atol + rtol * np.linalg.svdvals(wrap(unwrap(a).detach()))[..., 0], 0.0
    limits = {"atol": unwrap(lift(atol)), "rtol": unwrap(lift(rtol))}
    inverse = wrap(ops.linalg_pinv(unwrap(a), **limits))
    if not return_rank:
        return inverse
    return inverse, wrap(ops.linalg_matrix_rank(unwrap(a), **limits), True)


@with_options_of(scipy.linalg.pinvh)
def _pinvh(
    a: ArrayLike,
    atol: float | None,
    rtol: float | None,
    lower: bool,
    return_rank: bool,
    check_finite: bool,
) -> Any:
    whole = wrap(hermitian(operands(check_finite, a)[0], lower))
    return _pinv(whole, atol, rtol, return_rank, check_finite=False)


@with_options_of(scipy.linalg.lstsq)
def _lstsq(
    a: ArrayLike, b: ArrayLike, cond: float | None, check_finite: bool, lapack_driver: str | None
) -> Any:
    a, b = matrix(a, check_finite), lift(b)
    x, _, rank, values = np.linalg.lstsq(a, b, -1 if cond is None else cond)
    misfit = a @ x - b
    residues = np.sum((misfit * misfit.conj()).real, 0)
    if a.shape[0] <= a.shape[1] or lapack_driver == "gelsy":
        residues = np.empty(0, residues.dtype)
    return x, residues, rank, None if lapack_driver == "gelsy" else values


@with_options_of(scipy.linalg.svd)
def _svd(
    a: ArrayLike, full_matrices: bool, compute_uv: bool, check_finite: bool, lapack_driver: str
) -> Any:
    if not compute_uv:
        return _svdvals(a, check_finite)
    only("scipy.linalg.svd", "lapack_driver", lapack_driver, "gesdd")  # The other has other signs.
    return tuple(np.linalg.svd(matrix(a, check_finite), bool(full_matrices)))


@with_options_of(scipy.linalg.svdvals)
def _svdvals(a: ArrayLike, check_finite: bool) -> Array:
    return np.linalg.svdvals(matrix(a, check_finite))


@with_options_of(scipy.linalg.qr)
def _qr(a: ArrayLike, mode: str, pivoting: bool, check_finite: bool) -> Any:
    only("scipy.linalg.qr", "mode", mode, "full", "qr", "r", "economic")
    a, order = matrix(a, check_finite), []
    if pivoting:
        values = plain(a, "the pivots of scipy.linalg.qr", values_of)
        order = [scipy.linalg.qr(values, mode="r", pivoting=True)[-1]]
        a = np.take_along_axis(a, order[0][..., None, :], -1)
    if mode != "r":
        return *np.linalg.qr(a, "reduced" if mode == "economic" else "complete"), *order
    r: Any = np.linalg.qr(a, "r")
    return np.concatenate([r, np.zeros_like(a[..., r.shape[-2] :, :])], -2), *order


@with_options_of(scipy.linalg.lu)
def _lu(a: ArrayLike, permute_l: bool, check_finite: bool, p_indices: bool) -> Any:
    order, lower, upper = map(wrap, ops.linalg_lu(unwrap(matrix(a, check_finite))))
    if permute_l:
        return order @ lower, upper
    return np.argmax(order.real, -1).astype(np.int32) if p_indices else order.real, lower, upper


@with_options_of(scipy.linalg.lu_factor)
def _lu_factor(a: ArrayLike, check_finite: bool) -> Any:
    packed, pivots = ops.linalg_lu_factor(unwrap(matrix(a, check_finite)))
    return wrap(packed), wrap(pivots) - 1


@with_options_of(scipy.linalg.lu_solve)
def _lu_solve(
    lu_and_piv: tuple[ArrayLike, ArrayLike], b: ArrayLike, trans: int, check_finite: bool
) -> ndarray:
    if trans not in (0, 1, 2):
        raise ValueError(f"lu_solve: trans must be 0, 1 or 2, got {trans!r}")
    packed, sides = operands(check_finite, lu_and_piv[0], b)
    pivots = unwrap(lift(lu_and_piv[1], np.int32) + 1)
    packed = packed.conj() if trans == 1 else packed
    return solved(lambda x: ops.linalg_lu_solve(packed, pivots, x, adjoint=trans != 0), sides)


@with_options_of(scipy.linalg.eig)
def _eig(
    a: ArrayLike,
    b: ArrayLike | None,
    left: bool,
    right: bool,
    check_finite: bool,
    homogeneous_eigvals: bool,
) -> Any:
    if b is not None or left or homogeneous_eigvals:
        raise NotImplementedError(
            "gradsmith cannot differentiate scipy.linalg.eig or eigvals with b, left or "
            "homogeneous_eigvals. Use eigh(a, b), or eig(solve(b, a))."
        )
    (a,) = operands(check_finite, a)
    if not right:
        return wrap(ops.linalg_eigvals(a))
    values, vectors = eigenpairs(wrap(a))
    return values, real_if_all_are(wrap(a), [values, vectors])[1]


with_options_of(scipy.linalg.eigvals)(partial(_eig, left=False, right=False))


def _signed_as(vectors: Array, theirs: Array) -> Array:
    """Each of LAPACK's drivers has its own signs, and the function must stay the user's."""
    overlap = np.sum(wrap(unwrap(vectors).detach()).conj() * theirs, -2, keepdims=True)
    return vectors * np.where(overlap == 0, 1, np.sign(overlap))


def _chosen(values: Array, by_index: Sequence[int] | None, by_value: Sequence[float] | None) -> Any:
    """The key that takes a subset of ascending eigenvalues."""
    if by_index is not None and by_value is not None:
        raise ValueError("Either index or value subset can be requested.")
    if by_value is not None:
        return (seen(values) > by_value[0]) & (seen(values) <= by_value[1])
    first, last = (0, values.shape[-1] - 1) if by_index is None else map(int, by_index)
    if by_index is not None and not 0 <= first <= last < values.shape[-1]:
        raise ValueError(f"eigenvalues {first} to {last} are not among {values.shape[-1]}")
    return slice(first, last + 1)


@with_options_of(scipy.linalg.eigh)
def _eigh(
    a: ArrayLike,
    b: ArrayLike | None,
    lower: bool,
    eigvals_only: bool,
    type: int,
    check_finite: bool,
    subset_by_index: Sequence[int] | None,
    subset_by_value: Sequence[float] | None,
    driver: str | None,
) -> Any:
    if type not in (1, 2, 3):
        raise ValueError('"type" keyword only accepts 1, 2, and 3.')
    given = operands(check_finite, a, *([] if b is None else [b]))
    standard = hermitian(given[0], lower)
    if b is not None:  # With b = L Lᴴ, the values are those of L⁻¹ a L⁻ᴴ, or else of Lᴴ a L.
        factor = ops.linalg_cholesky(hermitian(given[1], lower))
        if type == 1:
            half = ops._solve_triangular(factor, standard, False)
            standard = ops._solve_triangular(factor, half.mH, False)
        else:
            standard = factor.mH @ standard @ factor
    if eigvals_only:
        values = np.linalg.eigvalsh(wrap(standard))
        return values[..., _chosen(values, subset_by_index, subset_by_value)]
    vectors: Any
    values, vectors = np.linalg.eigh(wrap(standard))
    if b is not None and type == 3:
        vectors = wrap(factor) @ vectors
    elif b is not None:
        vectors = wrap(ops._solve_triangular(factor.mH, unwrap(vectors), True))
    key = _chosen(values, subset_by_index, subset_by_value)
    subsets = [None if s is None else tuple(s) for s in (subset_by_index, subset_by_value)]
    theirs = ops._scipy_eigenvectors(given, bool(lower), driver or "", *subsets, type)
    return values[..., key], _signed_as(vectors[..., key], wrap(theirs))


with_options_of(scipy.linalg.eigvalsh)(partial(_eigh, eigvals_only=True))


@with_options_of(scipy.linalg.eigh_tridiagonal)
def _eigh_tridiagonal(
    d: ArrayLike,
    e: ArrayLike,
    eigvals_only: bool,
    select: int | str,
    select_range: Any,
    check_finite: bool,
    lapack_driver: str,
) -> Any:
    d, e = matrix(d, check_finite), matrix(e, check_finite)
    if d.ndim != 1 or e.shape != (len(d) - 1,):
        raise ValueError(f"d {d.shape} must be a vector, with one more element than e {e.shape}")
    dense = np.diag(d) + np.diag(e, -1)
    kind = "avi"[select] if isinstance(select, int) else select[0].lower()
    ranges = [select_range if kind == letter else None for letter in "iv"]
    if eigvals_only:
        values = np.linalg.eigvalsh(dense)
        return values[_chosen(values, *ranges)]
    values, vectors = np.linalg.eigh(dense)
    key, bounds = _chosen(values, *ranges), None if kind == "a" else [*map(float, select_range)]
    theirs = ops._tridiagonal_vectors(unwrap(d), unwrap(e), kind, bounds, lapack_driver)
    return values[key], _signed_as(vectors[:, key], wrap(theirs))
