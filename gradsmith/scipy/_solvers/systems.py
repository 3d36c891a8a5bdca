"""Banded, Toeplitz and matrix equations. Each is a residual, and a solver for its linear part."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import linalg

from gradsmith.frontend import nests
from gradsmith.frontend.registry import implements
from gradsmith.func._implicit import Array, Product, depth, limited, newton_steps, solving
from gradsmith.numpy._array import lift, unwrap, wrap
from gradsmith.scipy._solvers.calls import unprepared
from runtime.operators.registry import ops
from runtime.tensor import Tensor

SINGULAR = "the system is singular or nearly so"


def plain(value: Any) -> Any:
    return nests.current_values(value, "a solver of SciPy's")


def is_singular(solve: Product, row_sizes: Array, roundings: float = 10) -> bool:
    """By how much the inverse magnifies one vector, whatever the units of each equation."""
    trial = row_sizes * np.random.default_rng(0).uniform(1, 2, row_sizes.shape)
    growth = np.abs(solve(trial, False)).max(initial=0)
    return not growth * roundings * np.finfo(np.result_type(row_sizes, 1.0)).eps < 1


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


def _by_bands(name: str, found: Array, below: int, above: int, bands: Any, b: Any) -> Any:
    """`bands[above + i - j, j]` is the element (i, j)."""
    size, known = len(found), plain(bands).astype(found.dtype)
    mirrored, row_sizes, parts = np.zeros_like(known), np.zeros(size, known.real.dtype), []
    for shift in range(-min(above, size - 1), min(below, size - 1) + 1):
        rows, columns = (slice(max(s, 0), size + min(s, 0)) for s in (shift, -shift))
        mirrored[below - shift, rows] = known[above + shift, columns].conj()
        row_sizes[rows] += np.abs(known[above + shift, columns])
        band = bands[above + shift, columns]
        parts.append((rows, columns, band if found.ndim == 1 else band[:, None]))

    def residual(x: Any) -> Any:
        total = -lift(b, found.dtype)
        for rows, columns, band in parts:
            total[rows] = total[rows] + band * x[columns]
        return total

    def solve(right: Array, adjoint: bool) -> Any:
        system = ((above, below), mirrored) if adjoint else ((below, above), known)
        return linalg.solve_banded(*system, right, check_finite=False)

    return solution(name, found, residual, solve, SINGULAR * is_singular(solve, row_sizes))


@implements(linalg.solve_banded)
def _solve_banded(
    l_and_u: Any,
    ab: Any,
    b: Any,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    if (bands := lift(ab)).ndim > 2 or lift(b).ndim > 2:
        return NotImplemented
    found = linalg.solve_banded(l_and_u, plain(ab), plain(b), check_finite=check_finite)
    return _by_bands("scipy.linalg.solve_banded", found, l_and_u[0], l_and_u[1], bands, b)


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
    found = linalg.solveh_banded(plain(ab), plain(b), lower=lower, check_finite=check_finite)
    diagonal, *given = half if lower else half[::-1]
    other = [np.roll(band.conj(), k if lower else -k) for k, band in enumerate(given, 1)]
    above, below = (other, given) if lower else (given, other)
    bands = np.stack([*above[::-1], diagonal.real, *below])
    return _by_bands("scipy.linalg.solveh_banded", found, len(given), len(given), bands, b)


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

    failure = SINGULAR * is_singular(solve, np.full(len(c), np.abs(known).max()))
    return solution("scipy.linalg.solve_toeplitz", found, residual, solve, failure)


def _h(matrix: Any) -> Any:
    return matrix.conj().T


def _matrices(*given: Any) -> list[Any] | None:
    matrices = [np.atleast_2d(lift(matrix)) for matrix in given]
    return None if any(matrix.ndim > 2 for matrix in matrices) else matrices


def _sylvester(found: Array, a: Any, b: Any) -> tuple[Product, str]:
    """The inverse of x -> a x + x b, and why there is none, if so."""
    a, b = (plain(matrix).astype(found.dtype) for matrix in (a, b))

    def solve(right: Array, adjoint: bool) -> Any:
        return linalg.solve_sylvester(*((_h(a), _h(b)) if adjoint else (a, b)), right)

    sizes = np.full(found.shape, np.abs(a).max() + np.abs(b).max())
    return solve, SINGULAR * (not sizes.any() or is_singular(solve, sizes))


def _stein(found: Array, a: Any) -> tuple[Product, str]:
    """The same for x -> a x a^H - x."""
    a = plain(a).astype(found.dtype)

    def solve(right: Array, adjoint: bool) -> Any:
        return -linalg.solve_discrete_lyapunov(_h(a) if adjoint else a, right)

    return solve, SINGULAR * is_singular(solve, np.ones(found.shape))


@implements(linalg.solve_sylvester)
def _solve_sylvester(a: Any, b: Any, q: Any) -> Any:
    if not (matrices := _matrices(a, b, q)):
        return NotImplemented
    found, (a, b, q) = linalg.solve_sylvester(*plain(matrices)), matrices
    name = "scipy.linalg.solve_sylvester"
    return solution(name, found, lambda x: a @ x + x @ b - q, *_sylvester(found, a, b))


@implements(linalg.solve_continuous_lyapunov)
def _solve_continuous_lyapunov(a: Any, q: Any) -> Any:
    if not (matrices := _matrices(a, q)):
        return NotImplemented
    found, (a, q) = linalg.solve_continuous_lyapunov(*plain(matrices)), matrices
    name = "scipy.linalg.solve_continuous_lyapunov"
    return solution(name, found, lambda x: a @ x + x @ _h(a) - q, *_sylvester(found, a, _h(a)))


@implements(linalg.solve_discrete_lyapunov)
def _solve_discrete_lyapunov(a: Any, q: Any, method: str | None = None) -> Any:
    if not (matrices := _matrices(a, q)):
        return NotImplemented
    found, (a, q) = linalg.solve_discrete_lyapunov(*plain(matrices), method), matrices
    name = "scipy.linalg.solve_discrete_lyapunov"
    return solution(name, found, lambda x: a @ x @ _h(a) - x + q, *_stein(found, a))


def _riccati(theirs: Callable[..., Any], is_discrete: bool) -> None:
    """The linear part is the Lyapunov equation of the closed loop."""

    @implements(theirs)
    def ours(
        a: Any, b: Any, q: Any, r: Any, e: Any = None, s: Any = None, balanced: bool = True
    ) -> Any:
        if e is not None or not (matrices := _matrices(a, b, q, r, 0.0 if s is None else s)):
            return NotImplemented
        found = theirs(*plain(matrices[:4]), None, plain(s), balanced)
        a, b, q, r, s = matrices
        q, r = (q + _h(q)) / 2, (r + _h(r)) / 2

        def gain(x: Any) -> Any:
            if is_discrete:
                return np.linalg.solve(r + _h(b) @ x @ b, _h(b) @ x @ a + _h(s))
            return np.linalg.solve(r, _h(b) @ x + _h(s))

        def residual(x: Any) -> Any:
            if is_discrete:
                return _h(a) @ x @ a - x + q - (_h(a) @ x @ b + s) @ gain(x)
            return _h(a) @ x + x @ a + q - (x @ b + s) @ gain(x)

        loop = a - b @ gain(found)
        inverse = _stein(found, _h(loop)) if is_discrete else _sylvester(found, _h(loop), loop)
        return solution(f"scipy.linalg.{theirs.__name__}", found, residual, *inverse)


_riccati(linalg.solve_continuous_are, is_discrete=False)
_riccati(linalg.solve_discrete_are, is_discrete=True)
