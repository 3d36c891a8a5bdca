"""SciPy's solvers for banded, sparse and matrix equations.

A derivative's solve is `checked`: it refuses a system that is singular up to rounding.
"""

import warnings
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import linalg

_SINGULAR = "there is no derivative, since the system is singular or nearly so"
# By the id of the entries, for as long as those live: a copy of the matrix, and its factors.
_factored: dict[int, tuple[Any, Any]] = {}


def is_singular(solve: Callable[[Any], Any], row_sizes: np.ndarray, roundings: float = 10) -> bool:
    """By how much the inverse magnifies one vector, whatever the units of each equation."""
    uneven = 1 + np.arange(row_sizes.size).reshape(row_sizes.shape) * 0.618034 % 1
    growth = np.abs(solve((row_sizes * uneven).astype(row_sizes.dtype))).max(initial=0)
    return not (row_sizes.all() and growth * roundings * np.finfo(row_sizes.dtype).eps < 1)


def _check(solve: Callable[[Any], Any], row_sizes: np.ndarray) -> None:
    if is_singular(solve, row_sizes):
        raise RuntimeError(_SINGULAR)


def banded(bands: np.ndarray, sides: np.ndarray, above: int, adjoint: bool, checked: bool) -> Any:
    """`bands[above + i - j, j]` is the element (i, j)."""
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


def _factors(entries: np.ndarray, rows: np.ndarray, columns: np.ndarray, size: int) -> Any:
    """The matrix and its factors, which are None if it is singular. Backward finds forward's."""
    from scipy.sparse import csc_array
    from scipy.sparse.linalg import splu

    matrix = csc_array((entries, (rows, columns)), (size, size))
    if (known := _factored.get(id(entries))) is None:
        weakref.finalize(entries, _factored.pop, id(entries), None)
    elif known[0].shape == matrix.shape and not (known[0] != matrix).nnz:
        return known
    try:
        _factored[id(entries)] = matrix, splu(matrix)
    except RuntimeError:
        _factored[id(entries)] = matrix, None
    return _factored[id(entries)]


def sparse(
    entries: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    sides: np.ndarray,
    adjoint: bool,
    checked: bool,
) -> Any:
    """As `spsolve`, which warns of a singular matrix and gives NaN."""
    from scipy.sparse.linalg import MatrixRankWarning

    matrix, factors = _factors(entries, rows, columns, len(sides))
    if factors is None:
        if checked:
            raise RuntimeError(_SINGULAR)
        warnings.warn("Matrix is exactly singular", MatrixRankWarning, stacklevel=2)
        return np.full_like(sides, np.nan)
    if checked:
        _check(factors.solve, abs(matrix).sum(1))
    return np.ascontiguousarray(factors.solve(sides, "H" if adjoint else "N"))


def sylvester(a: np.ndarray, b: np.ndarray, q: np.ndarray, checked: bool) -> Any:
    if checked and q.size:
        sizes = np.full(q.shape, np.abs(a).max() + np.abs(b).max())
        _check(lambda x: linalg.solve_sylvester(a, b, x), sizes)
    if not np.isfinite(q).all():
        return np.full_like(q, np.nan)
    return linalg.solve_sylvester(a, b, q)


def riccati(
    a: np.ndarray, b: np.ndarray, q: np.ndarray, r: np.ndarray, s: np.ndarray, discrete: bool
) -> Any:
    solve = linalg.solve_discrete_are if discrete else linalg.solve_continuous_are
    return solve(a, b, q, r, s=s if s.any() else None).astype(a.dtype)


def recursive_filter(x: np.ndarray, feedback: np.ndarray) -> Any:
    """The y whose convolution with `feedback` is `x`, down each column."""
    from scipy.signal import lfilter

    return lfilter(np.ones(1, x.dtype), feedback, x, 0).astype(x.dtype, copy=False)
