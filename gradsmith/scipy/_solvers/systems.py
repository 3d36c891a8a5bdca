"""Banded, Toeplitz and matrix equations. Most are entries of the table."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import linalg

from gradsmith.frontend import nests
from gradsmith.frontend.registry import implements
from gradsmith.func._implicit import Array, Product, depth, limited, newton_steps, solving
from gradsmith.numpy._array import lift, unwrap, wrap
from gradsmith.scipy._operands import solved
from gradsmith.scipy._solvers.calls import unprepared
from runtime.kernels.systems import is_singular
from runtime.operators.registry import ops
from runtime.tensor import Tensor

SINGULAR = "the system is singular or nearly so"


def plain(value: Any) -> Any:
    return nests.current_values(value, "a solver of SciPy's")


def solution(
    name: str, found: Array, residual: Callable[[Any], Any], solve: Product, failure: str = ""
) -> Any:
    """SciPy's zero of `residual`, with its derivatives. `solve` inverts the Jacobian there."""

    def on_tensors(x: Tensor) -> Tensor:
        return unwrap(lift(residual(wrap(x)), found.dtype))

    x, order = unwrap(found), 0 if failure else depth()
    first = on_tensors(x)
    x = newton_steps(on_tensors, x, first, solving(solve), order)
    why = f"there is no derivative, since {failure}" if failure else unprepared(order)
    return wrap(limited(x, ops.reshape(first, (-1,))[:1], order, f"{name}: {why}."))


def tensors(*given: Any, check_finite: bool = False) -> list[Tensor]:
    """In the one type that LAPACK would be called for."""
    arrays = list(map(lift, given))
    dtype = np.result_type(np.float32, *(array.dtype for array in arrays))
    found = [unwrap(lift(array, dtype)) for array in arrays]
    return [ops._finite(tensor) for tensor in found] if check_finite else found


@implements(linalg.solve_banded)
def _solve_banded(
    l_and_u: Any,
    ab: Any,
    b: Any,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    bands, sides = tensors(ab, b, check_finite=check_finite)
    if bands.dim() != 2 or sides.dim() > 2:
        return NotImplemented
    if sum(l_and_u) + 1 != bands.shape[0] or bands.shape[1] != sides.shape[0]:
        raise ValueError(f"solve_banded: `ab` must have shape {(sum(l_and_u) + 1, sides.shape[0])}")
    return solved(lambda columns: ops._banded_solve(bands, columns, int(l_and_u[1])), sides)


@implements(linalg.solveh_banded)
def _solveh_banded(
    ab: Any,
    b: Any,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    lower: bool = False,
    check_finite: bool = True,
) -> Any:
    if (half := lift(ab)).ndim > 2 or lift(b).ndim > 2:
        return NotImplemented
    linalg.cholesky_banded(plain(ab), False, lower, check_finite)  # It must be positive definite.
    diagonal, *given = half if lower else half[::-1]
    other = [np.roll(band.conj(), k if lower else -k) for k, band in enumerate(given, 1)]
    above, below = (other, given) if lower else (given, other)
    bands = np.stack([*above[::-1], diagonal.real, *below])
    return _solve_banded((len(given), len(given)), bands, b, check_finite=check_finite)


@implements(linalg.solve_toeplitz)
def _solve_toeplitz(c_or_cr: Any, b: Any, check_finite: bool = True) -> Any:
    c, r = map(lift, c_or_cr) if isinstance(c_or_cr, tuple) else (lift(c_or_cr), None)
    if c.ndim > 1 or lift(b).ndim > 2 or (r is not None and r.ndim > 1):
        return NotImplemented
    found = linalg.solve_toeplitz(plain(c_or_cr), plain(b), check_finite)
    diagonals = np.concatenate([(c.conj() if r is None else r)[:0:-1], c])
    known = plain(diagonals)

    def residual(x: Any) -> Any:
        columns = [np.convolve(diagonals, column, "valid") for column in x.reshape(len(c), -1).T]
        return np.stack(columns, 1).reshape(x.shape) - b

    def solve(right: Array, adjoint: bool) -> Any:
        line = known[::-1].conj() if adjoint else known
        return linalg.solve_toeplitz((line[len(c) - 1 :], line[len(c) - 1 :: -1]), right)

    failure = SINGULAR * is_singular(
        lambda x: solve(x, False), np.full(len(c), np.abs(known).max() * 1.0)
    )
    return solution("scipy.linalg.solve_toeplitz", found, residual, solve, failure)


def _on_matrices(compute: Callable[..., Tensor], *given: Any) -> Any:
    matrices = tensors(*(np.atleast_2d(lift(matrix)) for matrix in given), check_finite=True)
    return NotImplemented if any(m.dim() > 2 for m in matrices) else wrap(compute(*matrices))


@implements(linalg.solve_sylvester)
def _solve_sylvester(a: Any, b: Any, q: Any) -> Any:
    return _on_matrices(ops._sylvester, a, b, q)


@implements(linalg.solve_continuous_lyapunov)
def _solve_continuous_lyapunov(a: Any, q: Any) -> Any:
    return _on_matrices(lambda a, q: ops._sylvester(a, a.mH, q), a, q)


@implements(linalg.solve_discrete_lyapunov)
def _solve_discrete_lyapunov(a: Any, q: Any, method: str | None = None) -> Any:
    return _on_matrices(ops._discrete_lyapunov, a, q)


def _riccati(
    is_discrete: bool,
    /,
    a: Any,
    b: Any,
    q: Any,
    r: Any,
    e: Any = None,
    s: Any = None,
    balanced: bool = True,
) -> Any:
    if e is not None:
        return NotImplemented
    s = np.zeros(lift(b).shape, np.float32) if s is None else s
    return _on_matrices(lambda *matrices: ops._riccati(*matrices, is_discrete), a, b, q, r, s)


implements(linalg.solve_continuous_are)(partial(_riccati, False))
implements(linalg.solve_discrete_are)(partial(_riccati, True))
