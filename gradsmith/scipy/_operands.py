"""The arguments of `scipy.linalg`, as LAPACK would be given them."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from gradsmith.frontend import lifetime
from gradsmith.frontend.assumptions import assumed
from gradsmith.numpy._array import Array, lift, ndarray, wrap
from gradsmith.numpy._promotion import at_least
from gradsmith.scipy._masks import Mask
from runtime.operators.registry import ops
from runtime.tensor import Tensor

Output = Array | DTypeLike | None  # What `scipy.ndimage` is to write to, or the type of its result.

_SHORT_NAMES = {
    "gen": "general",
    "sym": "symmetric",
    "her": "hermitian",
    "pos": "positive definite",
}


def require(condition: Mask, message: str) -> None:
    """A check of an argument's values, which a trace repeats on each call."""
    if assumed(np.any(np.logical_not(condition))):
        raise ValueError(message)


def tensors(*arrays: ArrayLike, check_finite: bool = False) -> list[Tensor]:
    """Arrays of any shapes, in the one type that LAPACK would be called for."""
    dtype = at_least(np.float32, *arrays)
    found = [lift(array, dtype)._tensor for array in arrays]
    return [ops._finite(tensor) for tensor in found] if check_finite else found


def matrix(a: ArrayLike, check_finite: bool) -> ndarray:
    return wrap(tensors(a, check_finite=check_finite)[0])


def operands(check_finite: bool, square: ArrayLike, *others: ArrayLike) -> list[Tensor]:
    """`tensors`, of a square matrix and of other arrays."""
    arrays = [np.atleast_2d(lift(square)), *(np.atleast_1d(lift(other)) for other in others)]
    if arrays[0].shape[-1] != arrays[0].shape[-2]:
        raise ValueError(f"expected a square matrix, got shape {arrays[0].shape}")
    return tensors(*arrays, check_finite=check_finite)


def solved(solver: Callable[[Tensor], Tensor], b: Tensor) -> ndarray:
    return wrap(solver(b[:, None])[..., 0] if b.dim() == 1 else solver(b))


def hermitian(a: Tensor, lower: bool) -> Tensor:
    return ops._mirrored_lower(a if lower else a.mH)


def as_assumed(a: Tensor, assume_a: str | None, lower: bool) -> Tensor:
    """The matrix that SciPy takes `a` for."""
    match _SHORT_NAMES.get(assume_a or "gen", assume_a):
        case "general" | "banded":
            return a
        case "symmetric":
            half = a if lower else a.mT
            return ops.tril(half) + ops.tril(half, -1).mT
        case "hermitian" | "positive definite":
            return hermitian(a, lower)
        case "diagonal":
            return ops.tril(ops.triu(a))
        case "tridiagonal":
            return ops.tril(ops.triu(a, -1), 1)
        case "upper triangular":
            return ops.triu(a)
        case "lower triangular":
            return ops.tril(a)
    raise ValueError(f"{assume_a!r} is not a matrix structure that assume_a can name")


def delivered(result: Array, image: ndarray, output: Output) -> Any:
    """A result as the `output` of `scipy.ndimage` asks for it: in a type, or written to an array."""
    if isinstance(output, np.ndarray | ndarray):
        dtype = output.dtype
    else:
        dtype = image.dtype if output is None else np.dtype(output)
    if dtype.kind not in "fc":
        return NotImplemented
    if not isinstance(output, np.ndarray | ndarray):
        return result.astype(at_least(dtype, np.complex64()) if result.dtype.kind == "c" else dtype)
    target = lifetime.writable(output) if isinstance(output, np.ndarray) else output
    target[...] = result
    return target
