"""`numpy.linalg`, apart from its products."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.linalg import LinAlgError
from numpy.typing import ArrayLike

from gradsmith.numpy._array import Array, coerce, inexact, lift, ndarray, wrap
from gradsmith.numpy._options import Axes
from gradsmith.numpy._promotion import joint_dtype
from gradsmith.numpy._registry import implements, only
from gradsmith.numpy._ufuncs import NO_VALUE, reduced_axes
from gradsmith.numpy._values import cast, is_tracing, tensor_of, unaliased
from runtime.operators.registry import ops
from runtime.tensor import Tensor

# NumPy does not export the named tuples that it returns.
_RESULTS: list[Any] = [
    type(getattr(np.linalg, name)(np.eye(1))) for name in ("eig", "eigh", "qr", "slogdet", "svd")
]
_EigResult, _EighResult, _QRResult, _SlogdetResult, _SVDResult = _RESULTS


def _matrices(a: ArrayLike, square: bool = True) -> ndarray:
    a = inexact(a)
    if len(shape := a.shape) < 2:
        raise LinAlgError(
            f"{a.ndim}-dimensional array given. Array must be at least two-dimensional"
        )
    if square and shape[-1] != shape[-2]:
        raise LinAlgError("Last 2 dimensions of the array must be square")
    return a


def _hermitian(a: ArrayLike, upper: bool = False) -> ndarray:
    """The matrix that one triangle stands for. Only that triangle gets a gradient, as it should."""
    a = _matrices(a)
    return wrap(ops._mirrored_lower((a.mT.conj() if upper else a)._tensor))


def _arrays(tensors: Sequence[Tensor]) -> list[Any]:
    return [wrap(tensor, True) for tensor in tensors]


@implements(np.linalg.cholesky)
def cholesky(a: ArrayLike, /, *, upper: bool = False) -> Array:
    lower = wrap(ops.linalg_cholesky(_hermitian(a, upper)._tensor))
    return lower.mT.conj() if upper else lower


def _is_upper(UPLO: str) -> bool:
    if UPLO.upper() not in ("L", "U"):
        raise ValueError("UPLO argument must be 'L' or 'U'")
    return UPLO.upper() == "U"


@implements(np.linalg.eigh)
def eigh(a: ArrayLike, UPLO: str = "L") -> Any:
    return _EighResult(
        *_arrays(ops.linalg_eigh(_hermitian(a, _is_upper(UPLO))._tensor, UPLO.upper()))
    )


@implements(np.linalg.eigvalsh)
def eigvalsh(a: ArrayLike, UPLO: str = "L") -> ndarray:
    return wrap(ops.linalg_eigvalsh(_hermitian(a, _is_upper(UPLO))._tensor, UPLO.upper()))


def real_if_all_are(a: Array, results: list[Any]) -> list[Any]:
    """For a dtype that depends on the eigenvalues. A trace's cannot, so there it stays complex."""
    if a.dtype.kind == "c" or is_tracing() or results[0].imag.any():
        return results
    return [result.real for result in results]


def _typed_as_numpy_does(a: ndarray, results: list[Any]) -> list[Any]:
    """From NumPy 2.5 the results of `eig` are complex whatever the eigenvalues are."""
    return (
        results if np.lib.NumpyVersion(np.__version__) >= "2.5.0" else real_if_all_are(a, results)
    )


def eigenpairs(a: ndarray) -> list[Any]:
    """Complex values and vectors. A real pair of a real matrix stays real, so it has no phase."""
    values, vectors = _arrays(ops.linalg_eig(a._tensor))
    if a.dtype.kind != "c":
        vectors = np.where(values.imag[..., None, :] == 0, vectors.real, vectors)
    return [values, vectors]


@implements(np.linalg.eig)
def eig(a: ArrayLike) -> Any:
    a = _matrices(a)
    return _EigResult(*_typed_as_numpy_does(a, eigenpairs(a)))


@implements(np.linalg.eigvals)
def eigvals(a: ArrayLike) -> Array:
    a = _matrices(a)
    return _typed_as_numpy_does(a, [wrap(ops.linalg_eigvals(a._tensor))])[0]


@implements(np.linalg.svdvals)
def svdvals(x: ArrayLike, /) -> ndarray:
    return wrap(ops.linalg_svdvals(_matrices(x, square=False)._tensor))


@implements(np.linalg.svd)
def svd(
    a: ArrayLike, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    if not hermitian:
        if not compute_uv:
            return svdvals(a)
        tensor = _matrices(a, square=False)._tensor
        return _SVDResult(*_arrays(ops.linalg_svd(tensor, bool(full_matrices))))
    if not compute_uv:
        return np.sort(abs(eigvalsh(a)))[..., ::-1]
    values, vectors = eigh(a)
    order = np.argsort(abs(values))[..., ::-1]
    values = np.take_along_axis(values, order, -1)
    vectors = np.take_along_axis(vectors, order[..., None, :], -1)
    signed = np.where(values[..., None, :] < 0, -vectors, vectors)
    return _SVDResult(vectors, abs(values), signed.mT.conj())


@implements(np.linalg.qr)
def qr(a: ArrayLike, mode: str = "reduced") -> Any:
    only("qr", "mode", mode, "reduced", "complete", "r")
    tensor = _matrices(a, square=False)._tensor
    factors = _arrays(ops.linalg_qr(tensor, "reduced" if mode == "r" else mode))
    return factors[1] if mode == "r" else _QRResult(*factors)


@implements(np.linalg.det)
def det(a: ArrayLike) -> ndarray:
    return wrap(ops.linalg_det(_matrices(a)._tensor), True)


@implements(np.linalg.slogdet)
def slogdet(a: ArrayLike) -> Any:
    return _SlogdetResult(*_arrays(ops.linalg_slogdet(_matrices(a)._tensor)))


@implements(np.linalg.inv)
def inv(a: ArrayLike) -> ndarray:
    return wrap(ops.linalg_inv(_matrices(a)._tensor))


@implements(np.linalg.solve)
def solve(a: ArrayLike, b: ArrayLike) -> ndarray:
    a, b = _matrices(a), inexact(b)
    dtype = joint_dtype(a, b)
    if b.ndim > 1:  # The operator would take one axis fewer than `a` has for a stack of vectors.
        b = b[(None,) * (a.ndim - b.ndim)] if a.ndim > b.ndim else b
    matrix, sides = cast(a._tensor, dtype), cast(b._tensor, dtype)
    if b.ndim == 1:  # The operator would do the same, after a longer way through the dispatcher.
        return wrap(
            ops._slice(ops._solve_columns(matrix, ops._slice(sides, (..., None))), (..., 0))
        )
    return wrap(ops.linalg_solve(matrix, sides))


@implements(np.linalg.tensorsolve)
def tensorsolve(a: ArrayLike, b: ArrayLike, axes: Sequence[int] | None = None) -> Array:
    dtype = joint_dtype(a := inexact(a), b := inexact(b))
    axes = None if axes is None else tuple(axes)
    return wrap(ops.linalg_tensorsolve(tensor_of(a, dtype), tensor_of(b, dtype), axes))


@implements(np.linalg.tensorinv)
def tensorinv(a: ArrayLike, ind: int = 2) -> Array:
    if ind <= 0:
        raise ValueError("Invalid ind argument.")
    return wrap(ops.linalg_tensorinv(inexact(a)._tensor, ind))


@implements(np.linalg.matrix_power)
def matrix_power(a: ArrayLike, n: int) -> Array:
    a = lift(a)
    square = _matrices(a)
    if n == 1:
        return a
    tensor = (square if n < 0 else a)._tensor
    return wrap(unaliased(ops.linalg_matrix_power(tensor, n), tensor))


@implements(np.linalg.pinv)
def pinv(
    a: ArrayLike,
    rcond: ArrayLike | None = None,
    hermitian: bool = False,
    *,
    rtol: ArrayLike | None = NO_VALUE,
) -> ndarray:
    a = _hermitian(a) if hermitian else _matrices(a, square=False)
    if rcond is not None and rtol is not NO_VALUE:
        raise ValueError("`rtol` and `rcond` can't be both set.")
    if rcond is None:
        rcond = 1e-15 if rtol is NO_VALUE else _tolerance(a) if rtol is None else rtol
    return wrap(ops.linalg_pinv(a._tensor, rtol=rcond))


def _tolerance(a: ndarray) -> float:
    return float(max(a.shape[-2:]) * np.finfo(a.dtype).eps)


@implements(np.linalg.matrix_rank)
def matrix_rank(
    A: ArrayLike,
    tol: ArrayLike | None = None,
    hermitian: bool = False,
    *,
    rtol: ArrayLike | None = None,
) -> Array:
    if tol is not None and rtol is not None:
        raise ValueError("`tol` and `rtol` can't be both set.")
    A = inexact(A)
    if A.ndim < 2:
        return A.any().astype(int)
    values = svd(A, compute_uv=False, hermitian=hermitian)
    if tol is None:
        tol = values.max(-1) * (_tolerance(A) if rtol is None else rtol)
    return (values > coerce(tol)[..., None]).sum(-1)


@implements(np.linalg.lstsq)
def lstsq(a: ArrayLike, b: ArrayLike, rcond: float | None = None) -> Any:
    a, b = _matrices(a, square=False), inexact(b)
    if a.ndim != 2 or b.ndim not in (1, 2) or a.shape[0] != b.shape[0]:
        raise LinAlgError("lstsq: `a` must be a matrix, and `b` must have as many rows")
    a = lift(a, joint_dtype(a, b))
    if rcond is None or rcond < 0:
        rcond = _tolerance(a) if rcond is None else float(np.finfo(a.dtype).eps)
    x, values = pinv(a, rcond) @ b, svdvals(a)
    rank = (values > rcond * values[0]).sum(dtype=np.int32)
    misfit = a @ x - b
    residuals = np.atleast_1d((misfit * misfit.conj()).real.sum(0))
    reported = (rank == a.shape[1]) & (a.shape[0] > a.shape[1])
    return x, residuals[np.broadcast_to(reported, residuals.shape)], rank, values


@implements(np.linalg.vector_norm)
def vector_norm(
    x: ArrayLike, /, *, axis: Axes | None = None, keepdims: bool = False, ord: float | str = 2
) -> Array:
    if isinstance(ord, str):
        raise ValueError(f"Invalid norm order '{ord}' for vectors")
    x = inexact(x)
    axes = reduced_axes(axis, x.ndim)
    if not axes:
        return vector_norm(x[..., None], axis=-1, ord=ord)
    return wrap(ops.linalg_vector_norm(x._tensor, ord, axes, bool(keepdims)), True)


def _matrix_order(ord: float | str | None) -> float | str:
    if ord not in ("fro", "f", "nuc", 1, -1, 2, -2, np.inf, -np.inf):
        raise ValueError("Invalid norm order for matrices.")
    return "fro" if ord == "f" else ord


@implements(np.linalg.norm)
def norm(
    x: ArrayLike, ord: float | str | None = None, axis: Axes | None = None, keepdims: bool = False
) -> Array:
    x = inexact(x)
    axes = tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)
    if len(axes) == 1 or (ord is None and (axis is None or len(axes) == 2)):
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=2 if ord is None else ord)
    if len(axes) != 2:
        raise ValueError("Improper number of dimensions to norm.")
    return wrap(ops.linalg_matrix_norm(x._tensor, _matrix_order(ord), axes, bool(keepdims)), True)


@implements(np.linalg.matrix_norm)
def matrix_norm(x: ArrayLike, /, *, keepdims: bool = False, ord: float | str = "fro") -> Array:
    return norm(x, ord, (-2, -1), keepdims)


@implements(np.linalg.cond)
def cond(x: ArrayLike, p: float | str | None = None) -> Array:
    p = 2 if p is None else _matrix_order(p)
    return wrap(ops.linalg_cond(_matrices(x, square=p not in (2, -2))._tensor, p), True)
