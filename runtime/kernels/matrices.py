"""Stacks of matrices: what may be factorised, their inverses, and their exponentials."""

import math
from collections.abc import Sequence

import numpy as np

_LAPACK_TYPES = (np.float32, np.float64, np.complex64, np.complex128)


def check(shape: Sequence[int], dtype: np.dtype, square: bool = True) -> None:
    if len(shape) < 2:
        raise ValueError("expected a matrix or a stack of matrices, with at least 2 dimensions")
    if square and shape[-1] != shape[-2]:
        raise ValueError(f"expected square matrices, not {shape[-2]} by {shape[-1]}")
    if dtype not in _LAPACK_TYPES:
        raise TypeError("expected a float32, float64, complex64 or complex128 tensor")


def check_system(shape: Sequence[int], dtype: np.dtype, sides: Sequence[int]) -> None:
    """Check the coefficients of `A X = B`, and that the shape `sides` of B fits them."""
    check(shape, dtype)
    if len(sides) < 2 or sides[-2] != shape[-1]:
        raise ValueError(f"the right-hand side does not fit a system of {shape[-1]} equations")


def double(a: np.ndarray) -> np.ndarray:
    return a.astype(np.promote_types(a.dtype, np.float64), copy=False)


def largest(a: np.ndarray) -> np.ndarray:
    """The greatest magnitude in each matrix."""
    return np.abs(a).max((-2, -1), initial=0)


def identity_where(chosen: np.ndarray, a: np.ndarray) -> np.ndarray:
    """The stack with a harmless matrix in place of the chosen ones."""
    return np.where(chosen[..., None, None], np.eye(*a.shape[-2:], dtype=a.dtype), a)


def ldexp(a: np.ndarray, exponent: np.ndarray) -> np.ndarray:
    """`a * 2**exponent` for complex values too, where the power itself may be out of range."""
    if a.dtype.kind != "c":
        return np.ldexp(a, exponent)
    result = np.empty(a.shape, a.dtype)
    result.real, result.imag = np.ldexp(a.real, exponent), np.ldexp(a.imag, exponent)
    return result


def inverse(a: np.ndarray) -> np.ndarray:
    check(a.shape, a.dtype)
    try:
        return np.linalg.inv(a)
    except np.linalg.LinAlgError:
        raise singular(a) from None


def solve(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if a.ndim == 2 and b.ndim > 2:  # One factorisation serves the whole stack.
        columns = np.moveaxis(b, -2, 0)
        result = solve(a, columns.reshape(len(a), math.prod(columns.shape[1:])))
        return np.ascontiguousarray(np.moveaxis(result.reshape(columns.shape), 0, -2))
    try:
        return np.linalg.solve(a, b)
    except np.linalg.LinAlgError:
        raise singular(a) from None


def singular(a: np.ndarray) -> Exception:
    with np.errstate(all="ignore"):
        return failure(np.linalg.slogdet(a).sign == 0, "is singular")


def failure(failed: np.ndarray | np.bool_, what: str) -> Exception:
    """An error that names the first matrix of a stack that failed."""
    where = f" at {np.argwhere(failed)[0].tolist()}" if failed.ndim and failed.any() else ""
    return np.linalg.LinAlgError(f"the matrix{where} {what}")


def inverse_or_nan(a: np.ndarray) -> np.ndarray:
    """The inverses, and NaN in place of those that do not exist."""
    try:
        return np.linalg.inv(a)
    except np.linalg.LinAlgError:
        with np.errstate(all="ignore"):
            missing = np.linalg.slogdet(a).sign == 0
        result = np.linalg.inv(identity_where(missing, a))
        result[missing] = np.nan
        return result


def mirrored(a: np.ndarray) -> np.ndarray:
    """The Hermitian matrices that have these lower triangles."""
    check(a.shape, a.dtype)
    result = np.where(np.tri(a.shape[-1], dtype=bool), a, a.mT.conj())
    diagonal = np.arange(a.shape[-1])
    result[..., diagonal, diagonal] = result[..., diagonal, diagonal].real
    return result


def only_lower(a: np.ndarray) -> np.ndarray:
    """A copy of matrices that must be lower triangular."""
    check(a.shape, a.dtype)
    if np.triu(a, 1).any():
        raise ValueError(
            "the Cholesky factor must be triangular, on the side that `upper` names; clear the "
            "other side with tril() or triu()"
        )
    return a.copy()


def nonzero_diagonal(a: np.ndarray) -> np.ndarray:
    """A copy of triangular matrices that must not be singular."""
    check(a.shape, a.dtype)
    if (failed := ~a.diagonal(0, -2, -1).all(-1)).any():
        raise failure(failed, "is singular")
    return a.copy(order="K")


_PADE = [math.comb(13, k) / math.perm(26, k) for k in range(14)]
_PADE_REACH = 4.25  # Within this norm the approximant of degree 13 is exact in double precision.


def exponential(a: np.ndarray) -> np.ndarray:
    """The matrix exponential, by scaling and squaring.

    SciPy's loops over a stack in Python, and loses most digits of a triangular matrix with nearly
    equal diagonal elements.
    """
    check(a.shape, a.dtype)
    if a.shape[-1] < 2:
        return np.exp(a)
    with np.errstate(all="ignore"):
        x = double(a).reshape(-1, *a.shape[-2:])
        norm = _norm(x)
        broken = ~np.isfinite(norm)
        x2, x4, x6 = _even_powers(x)
        # Powers measure a matrix that is far from normal better than its own norm does.
        size = np.fmin(norm, np.maximum(_norm(x4) ** (1 / 4), _norm(x6) ** (1 / 6)))
        halvings = np.where(broken, 0, np.maximum(np.frexp(size / _PADE_REACH)[1], 0))
        if halvings.any() or broken.any():
            x = identity_where(broken, x) * np.exp2(-halvings)[:, None, None]
            x2, x4, x6 = _even_powers(x)

        def series(c: Sequence[float]) -> np.ndarray:
            low = c[0] * np.eye(a.shape[-1]) + c[1] * x2 + c[2] * x4 + c[3] * x6
            return low + x6 @ (c[4] * x2 + c[5] * x4 + c[6] * x6)

        even, odd = series(_PADE[::2]), x @ series(_PADE[1::2])
        result = np.linalg.solve(even - odd, even + odd)
        for done in range(halvings.max(initial=0)):
            left = halvings > done
            result[left] = result[left] @ result[left]
        result[broken] = np.nan
        return result.reshape(a.shape).astype(a.dtype, copy=False)


def principal(a: np.ndarray, power: float | None) -> np.ndarray:
    """The principal power of each matrix, or its logarithm if `power` is None."""
    import scipy.linalg

    check(a.shape, a.dtype)
    result = np.full(a.shape, np.nan, a.dtype)
    for at in np.ndindex(a.shape[:-2]) if a.size else ():
        x = double(a[at])
        if not np.isfinite(x).all():
            continue
        if power is None or power == 0.5:
            value = scipy.linalg.logm(x) if power is None else scipy.linalg.sqrtm(x)
        else:
            value = scipy.linalg.fractional_matrix_power(x, power)
        if a.dtype.kind != "c" and largest(value.imag) > 1e-6 * largest(value.real):
            raise np.linalg.LinAlgError(
                "a matrix with a negative eigenvalue has no real principal logarithm or power; "
                "give it a complex dtype"
            )
        result[at] = value if a.dtype.kind == "c" else value.real
    return result


def _norm(stack: np.ndarray) -> np.ndarray:
    return np.abs(stack).sum(-2).max(-1)


def _even_powers(x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    square = x @ x
    fourth = square @ square
    return square, fourth, fourth @ square
