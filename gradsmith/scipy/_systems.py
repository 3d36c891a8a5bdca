"""Banded, Toeplitz and matrix equations, on their entries in the table."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg

from gradsmith.frontend.registry import implements
from gradsmith.numpy._array import Array, lift, wrap
from gradsmith.scipy._operands import solved, tensors
from gradsmith.scipy._routing import with_options_of
from runtime.operators.registry import ops
from runtime.tensor import Tensor


@with_options_of(linalg.solve_banded)
def _solve_banded(
    l_and_u: tuple[int, int],
    ab: ArrayLike,
    b: ArrayLike,
    check_finite: bool,
    definite: bool = False,
) -> Any:
    bands, sides = tensors(ab, b, check_finite=check_finite)
    if bands.dim() != 2 or sides.dim() > 2:
        return NotImplemented
    if sum(l_and_u) + 1 != bands.shape[0] or bands.shape[1] != sides.shape[0]:
        raise ValueError(f"solve_banded: `ab` must have shape {(sum(l_and_u) + 1, sides.shape[0])}")
    above = int(l_and_u[1])
    return solved(lambda x: ops._banded_solve(bands, x, above, definite=definite), sides)


@with_options_of(linalg.solveh_banded)
def _solveh_banded(ab: ArrayLike, b: ArrayLike, lower: bool, check_finite: bool) -> Any:
    if (half := lift(ab)).ndim > 2 or lift(b).ndim > 2:
        return NotImplemented
    diagonal, *given = half if lower else half[::-1]
    other = [np.roll(band.conj(), k if lower else -k) for k, band in enumerate(given, 1)]
    above, below = (other, given) if lower else (given, other)
    bands = np.stack([*above[::-1], diagonal.real, *below])
    return _solve_banded((len(given), len(given)), bands, b, check_finite, definite=True)


@implements(linalg.solve_toeplitz)
def _solve_toeplitz(c_or_cr: ArrayLike, b: ArrayLike, check_finite: bool = True) -> Any:
    edges = c_or_cr if isinstance(c_or_cr, tuple) else (c_or_cr, lift(c_or_cr).conj())
    c, r = (np.atleast_1d(lift(edge)) for edge in edges)
    if c.ndim > 1 or r.ndim > 1 or lift(b).ndim > 2:
        return NotImplemented
    diagonals, sides = tensors(np.concatenate([r[:0:-1], c]), b, check_finite=check_finite)
    if c.shape != r.shape or c.shape != sides.shape[:1]:
        raise ValueError(f"solve_toeplitz: {len(c)} by {len(r)} cannot solve for {sides.shape}")
    return solved(lambda columns: ops._toeplitz_solve(diagonals, columns), sides)


def _on_matrices(compute: Callable[..., Tensor], *given: ArrayLike) -> Any:
    matrices = tensors(*(np.atleast_2d(lift(matrix)) for matrix in given), check_finite=True)
    return NotImplemented if any(m.dim() > 2 for m in matrices) else wrap(compute(*matrices))


@with_options_of(linalg.solve_sylvester)
def _solve_sylvester(a: ArrayLike, b: ArrayLike, q: ArrayLike) -> Array:
    return _on_matrices(ops._sylvester, a, b, q)


@with_options_of(linalg.solve_continuous_lyapunov)
def _solve_continuous_lyapunov(a: ArrayLike, q: ArrayLike) -> Any:
    return _on_matrices(lambda a, q: ops._sylvester(a, a.mH, q), a, q)


@with_options_of(linalg.solve_discrete_lyapunov)
def _solve_discrete_lyapunov(a: ArrayLike, q: ArrayLike, method: str | None) -> Array:
    return _on_matrices(ops._discrete_lyapunov, a, q)


def _riccati(
    is_discrete: bool,
    a: ArrayLike,
    b: ArrayLike,
    q: ArrayLike,
    r: ArrayLike,
    e: ArrayLike | None,
    s: ArrayLike | None,
    balanced: bool,
) -> Array:
    def compute(*matrices: Tensor) -> Tensor:
        a, b, q, r, s, *mass = matrices
        if not mass:
            return ops._riccati(a, b, q, r, s, is_discrete, bool(balanced))
        inverse = ops.linalg_inv(*mass)  # `e.mH @ x @ e` solves the equation that has no `e`.
        found = ops._riccati(inverse @ a, inverse @ b, q, r, s, is_discrete, bool(balanced))
        return inverse.mH @ found @ inverse

    s = np.zeros(lift(b).shape, np.float32) if s is None else s
    return _on_matrices(compute, a, b, q, r, s, *([] if e is None else [e]))


with_options_of(linalg.solve_continuous_are)(partial(_riccati, False))
with_options_of(linalg.solve_discrete_are)(partial(_riccati, True))


@implements(linalg.polar)
def _polar(a: ArrayLike, side: str = "right") -> Any:
    (matrix,) = tensors(a, check_finite=True)
    if side not in ("right", "left") or matrix.dim() < 2:
        return NotImplemented
    is_wide = matrix.shape[-2] < matrix.shape[-1]
    u = ops._unitary_factor(matrix.mH).mH if is_wide else ops._unitary_factor(matrix)
    p = u.mH @ matrix if side == "right" else matrix @ u.mH
    return wrap(u), wrap((p + p.mH) / 2)
