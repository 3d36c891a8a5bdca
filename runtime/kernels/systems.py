"""SciPy's solvers for banded, Toeplitz and matrix equations, and its recursive filters.

A derivative's solve is `checked`: it refuses a system that is singular up to rounding.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import linalg

SINGULAR = "there is no derivative, since the system is singular or nearly so"
_TINY = 16  # Unknowns. Many equations as small as this are quickest to solve all at once.


def growth(solve: Callable[[Any], Any], row_sizes: np.ndarray) -> float:
    """By how much the inverse magnifies one rounding, whatever the units of each equation."""
    if not row_sizes.all():
        return np.inf
    uneven = 1 + np.arange(row_sizes.size).reshape(row_sizes.shape) * 0.618034 % 1
    found = solve((row_sizes * uneven).astype(row_sizes.dtype))
    return float(np.abs(found).max(initial=0) * np.finfo(row_sizes.dtype).eps)


def _check(solve: Callable[[Any], Any], row_sizes: np.ndarray) -> None:
    try:
        is_regular = growth(solve, row_sizes) < 0.1
    except np.linalg.LinAlgError:
        is_regular = False
    if not is_regular:
        raise RuntimeError(SINGULAR)


def banded(
    bands: np.ndarray, sides: np.ndarray, above: int, adjoint: bool, checked: bool, definite: bool
) -> np.ndarray:
    """`bands[above + i - j, j]` is the element (i, j)."""
    if definite:
        return linalg.solveh_banded(bands[: above + 1], sides, check_finite=False)
    size, widths = bands.shape[1], (len(bands) - 1 - above, above)
    if adjoint or checked:
        by_rows = np.zeros_like(bands)  # Its column i holds row i, so it stands for the transpose.
        for shift in range(-min(above, size - 1), min(widths[0], size - 1) + 1):
            rows, columns = (slice(max(s, 0), size + min(s, 0)) for s in (shift, -shift))
            by_rows[widths[0] - shift, rows] = bands[above + shift, columns]
    if checked:
        sizes = np.abs(by_rows).sum(0)
        _check(lambda x: linalg.solve_banded(widths, bands, x, check_finite=False), sizes)
    system = (widths[::-1], by_rows.conj()) if adjoint else (widths, bands)
    return linalg.solve_banded(*system, sides, check_finite=False)


def toeplitz(diagonals: np.ndarray, sides: np.ndarray, checked: bool) -> np.ndarray:
    """`diagonals[n - 1 + i - j]` is the element (i, j)."""
    size = len(sides)
    edges = diagonals[size - 1 :].copy(), diagonals[size - 1 :: -1].copy()
    if checked:
        _check(lambda x: linalg.solve_toeplitz(edges, x), np.full(size, np.abs(diagonals).max()))
    return linalg.solve_toeplitz(edges, np.array(sides), check_finite=False).astype(sides.dtype)


def _sylvester(a: np.ndarray, b: np.ndarray, q: np.ndarray) -> np.ndarray:
    if q.ndim == 2:
        return linalg.solve_sylvester(a, b, q)
    *batch, m, n = q.shape
    if m * n > _TINY:
        return np.vectorize(
            linalg.solve_sylvester, [q.dtype], signature="(m,m),(n,n),(m,n)->(m,n)"
        )(a, b, q)
    whole = np.einsum("...ik,jl->...ijkl", a, np.eye(n)) + np.einsum(
        "ik,...lj->...ijkl", np.eye(m), b
    )
    whole = whole.reshape(*whole.shape[:-4], m * n, m * n)
    return np.linalg.solve(whole, q.reshape(*batch, m * n, 1)).reshape(q.shape).astype(q.dtype)


def sylvester(a: np.ndarray, b: np.ndarray, q: np.ndarray, checked: bool) -> np.ndarray:
    if checked and q.size:
        sizes = sum(np.abs(x).max((-2, -1), keepdims=True) for x in (a, b))
        _check(lambda x: _sylvester(a, b, x), sizes * np.ones(q.shape[-2:], a.real.dtype))
    is_finite = np.isfinite(q).all((-2, -1), keepdims=True)
    shape = *np.broadcast_shapes(a.shape[:-2], b.shape[:-2], q.shape[:-2]), *q.shape[-2:]
    found = _sylvester(a, b, np.broadcast_to(np.where(is_finite, q, 0), shape))
    return np.where(is_finite, found, np.nan)


def riccati(*matrices: np.ndarray, discrete: bool, balanced: bool) -> np.ndarray:
    a, b, q, r, s = matrices
    solve = linalg.solve_discrete_are if discrete else linalg.solve_continuous_are
    return solve(a, b, q, r, s=s if s.any() else None, balanced=balanced).astype(a.dtype)


def unitary_factor(a: np.ndarray) -> np.ndarray:
    left, _, right = np.linalg.svd(a, full_matrices=False)
    return left @ right


def spline_filter(x: np.ndarray, order: int, mode: str) -> np.ndarray:
    """The coefficients of the splines that go through the rows."""
    from scipy.ndimage import spline_filter1d

    return spline_filter1d(x, order, -1, x.dtype, mode)


def recursive_filter(x: np.ndarray, feedback: np.ndarray) -> np.ndarray:
    """The y whose convolution with `feedback` is `x`, down each column."""
    from scipy.signal import lfilter

    return lfilter(np.ones(1, x.dtype), feedback, x, 0).astype(x.dtype, copy=False)
