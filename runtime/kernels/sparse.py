"""SciPy's solvers for sparse matrices.

A matrix comes as its entries with their rows and columns, and repeated entries are added. The
keywords of SciPy's call come as JSON, which a graph can hold.
"""

import collections
import json
import math
import warnings
import weakref
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special
from scipy.sparse import csc_array, csr_array, eye_array
from scipy.sparse import linalg as sparse_linalg  # An exported module also has SciPy's dense one.

from runtime.kernels import spectra, systems

Vector = np.ndarray
Triplets = tuple[Vector, Vector, Vector]

_REPEATED = "there is no derivative, since the result uses the vector of a repeated eigenvalue"
_TERMS, _LONGEST_STEP = 26, 3  # Of Taylor's series. The last term is then below rounding.


class Factorisation:
    """`lu` is SciPy's, or None if the matrix is exactly singular."""

    def __init__(self, triplets: Triplets, size: int, options: str) -> None:
        self.triplets = [np.array(part) for part in triplets]
        self.growth: float | None = None
        named = json.loads(options)
        factor = sparse_linalg.spilu if named.pop("incomplete", False) else sparse_linalg.splu
        try:
            self.lu = factor(csc_array((triplets[0], triplets[1:]), (size, size)), **named)
        except RuntimeError:
            self.lu = None

    def is_singular(self, roundings: float) -> bool:
        if self.lu is None:
            return True
        entries, rows, _ = self.triplets
        if self.growth is None:
            sizes = np.bincount(rows, np.abs(entries), self.lu.shape[0]).astype(entries.real.dtype)
            self.growth = systems.growth(self.lu.solve, sizes)
        return not self.growth * roundings < 1


# A factorisation is found by its matrix, so a loop and a backward pass reuse it in every mode. It
# lives for as long as an array that has asked for it. Memory that C has lent does not tell how long
# it lives, so the last few factorisations of such arrays are kept.
_known: weakref.WeakValueDictionary[Any, Factorisation] = weakref.WeakValueDictionary()
_held: dict[int, Factorisation] = {}
_lent: collections.deque[Factorisation] = collections.deque(maxlen=4)


def factorisation(triplets: Triplets, size: int, options: str) -> Factorisation:
    entries = owner = triplets[0]
    key = size, options, entries.dtype, zlib.crc32(np.ascontiguousarray(entries).data)
    found = _known.get(key)
    if found is None or not all(map(np.array_equal, found.triplets, triplets)):
        found = _known[key] = Factorisation(triplets, size, options)
    while isinstance(owner.base, np.ndarray):
        owner = owner.base
    if not owner.flags.owndata and found not in _lent:
        _lent.append(found)
    if id(entries) not in _held:
        weakref.finalize(entries, _held.pop, id(entries), None)
    _held[id(entries)] = found
    return found


def solve(
    triplets: Triplets, sides: np.ndarray, options: str, adjoint: bool, check: str
) -> np.ndarray:
    """What becomes of a singular matrix depends on `check`.

    ""              As in `spsolve`, a warning and NaN.
    "exact"         As in `splu`, an error.
    "derivative"    An error, even if it is singular only up to rounding.
    "eigenvector"   The same, if the right side shows that the vector is used. Forward mode cannot
                    know that yet, and marks the tangent.
    """
    if check == "eigenvector" and not sides.any():
        return np.zeros_like(sides)
    factors = factorisation(triplets, len(sides), options)
    if check == "eigenvector" and factors.is_singular(1000):
        if adjoint and not np.isnan(sides).any():
            raise RuntimeError(_REPEATED)
        return spectra.repeat_marks(np.ones(sides.shape, bool), sides.dtype)
    if check == "derivative" and factors.is_singular(10):
        raise RuntimeError(systems.SINGULAR)
    if factors.lu is None:
        if check:
            raise RuntimeError("Factor is exactly singular")
        warnings.warn("Matrix is exactly singular", sparse_linalg.MatrixRankWarning, stacklevel=2)
        return np.full_like(sides, np.nan)
    return np.ascontiguousarray(factors.lu.solve(sides, "H" if adjoint else "N"))


def _matrix(triplets: Triplets | list[Vector], size: int, adjoint: bool = False) -> csr_array:
    entries, rows, columns = triplets
    parts = (entries.conj(), (columns, rows)) if adjoint else (entries, (rows, columns))
    return csr_array(parts, (size, size))


def iterate(
    triplets: Triplets,
    b: Vector,
    preconditioner: list[Vector],
    start: list[Vector],
    method: str,
    options: str,
    adjoint: bool,
) -> tuple[Vector, np.ndarray]:
    inverse = _matrix(preconditioner, len(b), adjoint) if preconditioner else None
    return _iterated(_matrix(triplets, len(b), adjoint), b, inverse, start, method, options, None)


def iterate_on_functions(
    product: Callable[[Vector], Vector],
    b: Vector,
    preconditioner: Callable[[Vector], Vector] | None,
    start: list[Vector],
    method: str,
    options: str,
    callback: Callable[..., object] | None,
) -> tuple[Vector, np.ndarray]:
    matrix, inverse = (_operator(function, b) for function in (product, preconditioner))
    return _iterated(matrix, b, inverse, start, method, options, callback)


def _operator(function: Callable[[Vector], Vector] | None, like: Vector) -> Any:
    shape = len(like), len(like)
    return function and sparse_linalg.LinearOperator(
        shape, lambda v: np.array(function(v.reshape(-1))), dtype=like.dtype
    )


def _iterated(
    matrix: Any,
    b: Vector,
    inverse: Any,
    start: list[Vector],
    method: str,
    options: str,
    callback: Callable[..., object] | None,
) -> tuple[Vector, np.ndarray]:
    """The answer and SciPy's `info`.

    `start` may hold a guess. For a derivative it holds the right side and the `info` of the value.
    """
    solver, named = getattr(sparse_linalg, method), json.loads(options)
    if len(start) < 2:
        x, info = solver(matrix, b, *start, M=inverse, callback=callback, **named)
        return np.array(x, b.dtype), np.array([info], np.int64)
    if info := start[1].item():
        raise RuntimeError(
            f"there is no derivative, since {method} did not converge (info = {info})"
        )
    if not 0 < (size := np.abs(b).max(initial=0)) < np.inf:
        return b * size, np.zeros(1, np.int64)
    # A tolerance in the units of the value means nothing here, and nor does a limit for a warm start.
    relative = named.pop("atol", 0) / (np.linalg.norm(start[0]) or 1)
    named["rtol"] = max(named.get("rtol", 1e-5), min(relative, 1e-3))
    named["maxiter"] = max(named.get("maxiter") or 0, 10 * len(b))
    named.pop("callback_type", None)
    x, info = solver(matrix, b / size, M=inverse, **named)
    miss = np.linalg.norm(matrix @ x - b / size) / np.linalg.norm(b / size)
    if info or not miss <= max(1e-2, named["rtol"]):
        raise RuntimeError(
            f"there is no derivative, since {method} did not converge on the system for it"
        )
    return (x * size).astype(b.dtype), np.zeros(1, np.int64)


def eigenpairs(
    triplets: Triplets,
    mass: Triplets,
    start: Vector,
    shift: np.ndarray | None,
    count: int,
    options: str,
) -> tuple[Vector, np.ndarray]:
    """In buckling mode SciPy's vectors have unit length by its first matrix, which is our second."""
    a, m, named = _matrix(triplets, len(start)), _matrix(mass, len(start)), json.loads(options)
    named["sigma"] = None if shift is None else shift.item()
    if named.get("mode") == "buckling":
        values, vectors = _eigenpairs(m.tocsc(), a.tocsc(), start, count, named)
        return 1 / values, vectors
    return _eigenpairs(a.tocsc(), m.tocsc() if named.pop("has_mass") else None, start, count, named)


def _eigenpairs(
    a: Any, m: Any, start: Vector, count: int, named: dict[str, Any]
) -> tuple[Vector, np.ndarray]:
    named.pop("has_mass", None)
    is_alone = not named.pop("return_eigenvectors", True)
    values, vectors = sparse_linalg.eigsh(a, count, m, v0=start, **named)
    if is_alone:  # The order is then another.
        alone = sparse_linalg.eigsh(a, count, m, v0=start, return_eigenvectors=False, **named)
        order = np.argsort(values)[np.argsort(np.argsort(alone))]
        values, vectors = values[order], vectors[:, order]
    if np.iscomplexobj(vectors) and m is not None:  # These come from `eigs`.
        vectors = vectors / np.sqrt(np.sum(vectors.conj() * (m @ vectors), 0).real)
    return values.astype(start.real.dtype), np.ascontiguousarray(vectors, start.dtype)


def eigenpairs_of_functions(
    product: Callable[[Vector], Vector],
    mass: Callable[[Vector], Vector] | None,
    start: Vector,
    shift: list[np.ndarray],
    count: int,
    options: str,
) -> tuple[Vector, np.ndarray]:
    named = json.loads(options) | {"sigma": shift[0].item() if shift else None}
    return _eigenpairs(_operator(product, start), _operator(mass, start), start, count, named)


def exponential(triplets: Triplets, columns: np.ndarray) -> np.ndarray:
    if not np.isfinite(triplets[0]).all():
        return np.full_like(columns, np.nan)
    found = sparse_linalg.expm_multiply(_matrix(triplets, len(columns)), columns)
    return np.array(found, columns.dtype, order="C")


def exponential_slopes(triplets: Triplets, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """The integral of `exp((1 - s) A).mH @ left @ (exp(s A) @ right).mH` from 0 to 1, on A's pattern.

    On a short step both factors are Taylor's series, whose product has an exact integral. Of the
    states that the way back needs, only a square root are kept at once.
    """
    (entries, rows, columns), size = triplets, len(left)
    if not np.isfinite(entries).all():
        return np.full_like(entries, np.nan)
    matrix = _matrix(triplets, size)
    mean = matrix.trace() / size
    matrix = matrix - mean * eye_array(size)
    steps = max(1, math.ceil(max(abs(matrix).sum(axis).max() for axis in (0, 1)) / _LONGEST_STEP))
    matrix, decay, powers = matrix / steps, np.exp(mean / steps), np.arange(1, _TERMS + 1)
    adjoint, weights = matrix.conj().T, special.beta(powers[:, None], powers)

    def series(factor: Any, x: np.ndarray) -> np.ndarray:
        terms = [x]
        for power in powers[:-1]:
            terms.append(factor @ terms[-1] / power)
        return np.array(terms)

    def states(x: np.ndarray, count: int, stride: int) -> list[np.ndarray]:
        kept = [x]
        for _ in range(stride, count, stride):
            for _ in range(stride):
                x = decay * series(matrix, x).sum(0)
            kept.append(x)
        return kept

    stride, total = math.isqrt(steps), np.zeros_like(entries)
    for at, first in reversed(list(enumerate(states(right, steps, stride)))):
        for state in reversed(states(first, min(stride, steps - at * stride), 1)):
            terms = np.conj(decay) * series(adjoint, left)
            mixed = np.tensordot(weights, series(matrix, state).conj(), 1)
            for term, partner in zip(terms, mixed, strict=True):
                total += np.einsum("mk,mk->m", term[rows], partner[columns])
            left = terms.sum(0)
    return total / steps
