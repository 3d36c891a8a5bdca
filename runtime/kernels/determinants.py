"""Determinants, and their derivatives of every order, which exist for singular matrices too."""

from collections.abc import Sequence

import numpy as np

from runtime.kernels import matrices

_SMALL = 4  # Up to this order, minors are cheap, and they keep zeros that an SVD would blur.


def signed_logarithm(a: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    matrices.check(a.shape, a.dtype)
    with np.errstate(all="ignore"):
        sign, logarithm = np.linalg.slogdet(a)
    return sign, logarithm


def determinant(a: np.ndarray) -> np.ndarray:
    """NumPy adds the pivots' logarithms, so no partial product overflows."""
    matrices.check(a.shape, a.dtype)
    if a.shape[-1] == 1:
        return a[..., 0, 0].copy()
    with np.errstate(all="ignore"):
        return np.linalg.det(a)


def cofactors(a: np.ndarray, directions: Sequence[np.ndarray] = ()) -> np.ndarray:
    """The matrix of cofactors, differentiated once along each of `directions`."""
    if not a.size:
        return np.zeros_like(a)
    stacks = [matrices.double(x).reshape(-1, *a.shape[-2:]) for x in (a, *directions)]
    with np.errstate(all="ignore"):
        return _cofactors(stacks[0], stacks[1:]).reshape(a.shape).astype(a.dtype, copy=False)


def _cofactors(a: np.ndarray, directions: list[np.ndarray]) -> np.ndarray:
    if len(directions) >= a.shape[-1]:  # Cofactors are polynomials of degree n - 1.
        return np.zeros_like(a)
    if a.shape[-1] == 1:
        return np.ones_like(a)
    if a.shape[-1] == 2:
        return (directions[0] if directions else a)[:, ::-1, ::-1] * [[1, -1], [-1, 1]]
    if len(directions) > 1:
        return _row_by_row(a, directions)
    result, trusted = _from_inverse(a, directions)
    finite = np.isfinite(a).all((-2, -1))
    result[~finite] = np.nan
    if (redo := finite & ~trusted).any():
        a, directions = a[redo], [direction[redo] for direction in directions]
        if a.shape[-1] > _SMALL:
            result[redo] = _from_svd(a, directions)
        else:
            result[redo] = _row_by_row(a, directions) if directions else _from_minors(a)
    return result


def _from_inverse(a: np.ndarray, directions: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """`det(A) inv(A)ᵀ` or its derivative, and for which matrices that is accurate."""
    sign, logarithm = np.linalg.slogdet(a)
    result = inverse = matrices.inverse_or_nan(a)
    # A measure of singularity that the scales of rows and columns do not affect.
    trusted = np.abs(a * inverse.mT).sum(-1).max(-1) < 1e4
    if directions:
        moved = inverse @ directions[0]
        result = moved.trace(0, -2, -1)[:, None, None] * inverse - moved @ inverse
        trusted &= np.isfinite(result).all((-2, -1))
    exponent = np.where(np.isfinite(logarithm), logarithm // np.log(2), 0).astype(np.int64)
    mantissa = sign * np.exp(logarithm - exponent * np.log(2))
    return matrices.ldexp(result.mT * mantissa[:, None, None], exponent[:, None, None]), trusted


def _from_minors(a: np.ndarray) -> np.ndarray:
    index = np.arange(a.shape[-1])
    others = np.array([np.delete(index, i) for i in index])
    minors = a[:, others[:, None, :, None], others[None, :, None, :]]
    return np.linalg.det(minors) * (-1) ** (index[:, None] + index)


def _row_by_row(a: np.ndarray, directions: list[np.ndarray]) -> np.ndarray:
    """The determinant is linear in each row, so moving one row is the same as replacing it."""
    result = np.zeros_like(a)
    for row in range(a.shape[-1]):
        replaced, rest = a.copy(), [direction.copy() for direction in directions[1:]]
        replaced[:, row] = directions[0][:, row]
        for direction in rest:
            direction[:, row] = 0
        term = _cofactors(replaced, rest)
        term[:, row] = 0  # The cofactors of a row do not depend on that row.
        result += term
    return result


def _from_svd(a: np.ndarray, directions: list[np.ndarray]) -> np.ndarray:
    """In its singular bases a matrix is diagonal, and its minors are products with no division."""
    u, values, vh = np.linalg.svd(a)
    zero = (values == 0).astype(int)
    logs = np.log(np.where(zero, 1, values))
    # For each i, the logarithms and the count of zeros among all values but the i-th.
    other_logs, other_zeros = (x.sum(-1, keepdims=True) - x for x in (logs, zero))
    index = np.arange(a.shape[-1])
    if directions:
        moved = u.conj().mT @ directions[0] @ vh.conj().mT
        minors = np.exp(other_logs[:, :, None] - logs[:, None, :])
        minors[other_zeros[:, :, None] > zero[:, None, :]] = 0
        minors[:, index, index] = 0
        inner = -minors * moved.mT
        inner[:, index, index] = (minors * moved[:, None, index, index]).sum(-1)
    else:
        inner = np.zeros_like(a)
        inner[:, index, index] = np.where(other_zeros, 0, np.exp(other_logs))
    phase = np.linalg.slogdet(u).sign * np.linalg.slogdet(vh).sign
    return phase[:, None, None] * (u.conj() @ inner @ vh.conj())
