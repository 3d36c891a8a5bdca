"""The direct solvers of `scipy.sparse.linalg`, and its functions of a matrix."""

from __future__ import annotations

import inspect
import json
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from scipy import sparse
from scipy.sparse import csgraph, linalg

from gradsmith._transforms._implicit import linear
from gradsmith.frontend import foreign, lifetime, nests
from gradsmith.frontend.dispatcher import Dispatcher
from gradsmith.frontend.registry import Arguments, Callee, Keywords, Thunk, adapts, implements
from gradsmith.numpy._array import Array, Real, lift, ndarray, unwrap, wrap
from gradsmith.numpy._values import NotDifferentiable, hides_values, values_of, wants_operators
from gradsmith.scipy._operands import solved
from gradsmith.scipy._routing import with_options_of
from gradsmith.scipy._sparse import iterating  # noqa: F401  (It registers the rest.)
from gradsmith.scipy._sparse.building import is_live
from gradsmith.scipy._sparse.matrix import Sparse, ours
from gradsmith.scipy._sparse.operands import as_json, common_type, operands, plain, triplets
from gradsmith.scipy._sparse.storage import Operand, SciPys, Storage
from runtime import kernels
from runtime.operators.registry import ops
from runtime.tensor import Tensor


def _transposed(solve: Callable[[Tensor, bool], Tensor], sides: Tensor, trans: str) -> ndarray:
    """SuperLU's three kinds of solve, from one with the matrix or its adjoint."""
    if trans not in ("N", "T", "H"):
        raise ValueError("trans must be N, T, or H")
    if trans == "T":
        return solved(lambda columns: solve(columns.conj(), True).conj(), sides)
    return solved(lambda columns: solve(columns, trans == "H"), sides)


def _sides(rhs: ArrayLike, dtype: DTypeLike, size: int) -> Tensor:
    rhs = lift(nests.all_seen(rhs))
    if rhs.ndim not in (1, 2) or len(rhs) != size:
        raise ValueError(f"a matrix of {size} rows cannot solve for an array of shape {rhs.shape}")
    return unwrap(rhs.astype(dtype, casting="safe", copy=False))


class Factors:
    """In place of SciPy's `SuperLU`. The kernel finds the factors again by their matrix."""

    def __init__(self, matrix: SciPys, options: str) -> None:
        self.shape, self._options = matrix.shape, options
        entries, *places = triplets(matrix, common_type(matrix))
        self._triplets = [wrap(part) for part in (ops.clone(entries), *places)]
        if not hides_values():
            self._kept = self._factorised()

    def _factorised(self) -> kernels.sparse.Factorisation:
        parts: Any = [values_of(unwrap(part), "SciPy's factors") for part in self._triplets]
        found = kernels.sparse.factorisation(parts, self.shape[0], self._options)
        if found.lu is None:
            raise RuntimeError("Factor is exactly singular")
        return found

    def __getattr__(self, name: str) -> Any:
        if name not in ("L", "U", "nnz", "perm_c", "perm_r"):
            raise AttributeError(name)
        if name in ("L", "U") and nests.carries(self._triplets):
            raise NotDifferentiable(f"the factor {name} of a sparse matrix has no derivative")
        return getattr(self._factorised().lu, name)

    def solve(self, rhs: ArrayLike, trans: str = "N") -> Array:
        if "_kept" in vars(self) and not nests.holds([rhs]) and not is_live(self._triplets):
            return self._kept.lu.solve(np.asarray(rhs), trans)
        entries, *places = map(unwrap, self._triplets)
        if "incomplete" in json.loads(self._options):
            entries = ops._incomplete(entries)

        def solve(columns: Tensor, adjoint: bool) -> Tensor:
            return ops._sparse_solve(entries, *places, columns, self._options, adjoint, "exact")

        return _transposed(solve, _sides(rhs, entries.dtype, self.shape[0]), trans)

    def settle(self) -> None:
        self._triplets = [lift(part) for part in plain(self._triplets)]


def _factored(theirs: Callable[..., Any], /, *given: object, **named: object) -> Any:
    """A trace takes every call, so that it holds the matrix and not the larger factors."""
    options = inspect.signature(theirs).bind(*given, **named).arguments
    matrix = options.pop("A")
    if not (is_live(matrix) or hides_values()):
        return NotImplemented
    extra = {"incomplete": True} if theirs is linalg.spilu else {}
    factors = Factors(matrix, as_json(options | extra))
    lifetime.note_stand_in(factors)
    return factors.solve if theirs is linalg.factorized else factors


for _function in (linalg.splu, linalg.spilu, linalg.factorized):
    implements(_function, always=True)(partial(_factored, _function))


def _solve_by(factors: linalg.SuperLU, rhs: ArrayLike, trans: str = "N") -> Array:
    """With SciPy's own factors of a constant matrix. A trace can hold only their entries."""
    size = factors.shape[0]
    dtype = factors.solve(np.zeros((size, 0), np.float32)).dtype

    def product(adjoint: bool, right: np.ndarray, again: bool) -> np.ndarray:
        return factors.solve(right, "N" if adjoint == again else "H")

    def solve(columns: Tensor, adjoint: bool) -> Tensor:
        if not wants_operators():
            return linear(partial(product, adjoint))(columns)
        halves, orders = [factors.L, factors.U], [factors.perm_r, factors.perm_c]
        first, last = orders[:: -1 if adjoint else 1]
        columns = columns[unwrap(np.argsort(first))]
        for half in halves[:: -1 if adjoint else 1]:
            columns = ops._sparse_solve(*triplets(half, dtype), columns, _TRIANGULAR, adjoint)
        return columns[unwrap(last.astype(np.int64))]

    return _transposed(solve, _sides(rhs, dtype, size), trans)


_TRIANGULAR = as_json({"permc_spec": "NATURAL", "diag_pivot_thresh": 0})


def _on_sparse_columns(function: Callable[[Any], Any], matrix: SciPys, sides: SciPys) -> Sparse:
    """A function of a matrix, times a sparse matrix.

    A column spreads only over the connected parts of the matrix that it touches, and columns in
    different parts share one dense column.
    """
    pattern = ours(matrix).storage.pattern
    count, parts = csgraph.connected_components(pattern, directed=False)
    rows, columns, data = ours(sides).storage.entries()
    width = sides.shape[1]
    pairs, pair_of = np.unique(parts[rows].astype(np.int64) * width + columns, return_inverse=True)
    starts = np.searchsorted(pairs, np.arange(count + 1) * width)
    shape = matrix.shape[0], max(np.diff(starts).max(), 1)
    slots = pair_of - starts[parts[rows]]
    found = function(Sparse(Storage.assembled(rows, slots, data, shape, True)).toarray())
    rows, slots = np.nonzero(np.arange(shape[1]) < np.diff(starts)[parts, None])
    columns, is_array = pairs[starts[parts[rows]] + slots] % width, ours(matrix).storage.is_array
    return Sparse(
        Storage.assembled(rows, columns, found[rows, slots], sides.shape, is_array), "csc"
    )


@implements(linalg.spsolve)
def _spsolve(A: SciPys, b: Any, permc_spec: str | None = None, use_umfpack: bool = True) -> Any:
    if not is_live([A, b]):
        return NotImplemented
    options = as_json({"permc_spec": permc_spec} if permc_spec else {})

    def solve(right: ArrayLike) -> ndarray:
        parts, sides = operands("spsolve", A, right)
        return solved(lambda columns: ops._sparse_solve(*parts, columns, options), sides)

    if sparse.issparse(b) and b.shape[1:] not in ((), (1,)):
        return _on_sparse_columns(solve, A, b).asformat("csr" if ours(A).format == "csr" else None)
    found = solve(ours(b).toarray() if sparse.issparse(b) else b)
    return found[:, 0] if found.shape[1:] == (1,) else found


@with_options_of(linalg.spsolve_triangular)
def _spsolve_triangular(A: SciPys, b: Operand, lower: bool, unit_diagonal: bool) -> Any:
    if not is_live([A, b]):
        return NotImplemented
    rows, columns, data = ours(A).storage.entries()
    kept = np.flatnonzero((rows - columns if lower else columns - rows) >= unit_diagonal)
    half: Any = Sparse(Storage.assembled(rows[kept], columns[kept], data[kept], A.shape, True))
    half = half + sparse.eye_array(A.shape[0], dtype=A.dtype) if unit_diagonal else half
    parts, sides = operands("spsolve_triangular", half, b)
    return solved(lambda x: ops._sparse_solve(*parts, x, _TRIANGULAR, False, "exact"), sides)


@implements(linalg.expm_multiply)
def _expm_multiply(
    A: SciPys,
    B: Operand,
    start: Real | None = None,
    stop: Real | None = None,
    num: int | None = None,
    endpoint: bool | None = None,
    traceA: Real | None = None,
) -> Any:
    if isinstance(A, linalg.LinearOperator) or not is_live([A, B, start, stop]):
        return NotImplemented

    def moved(time: Real, right: ArrayLike) -> ndarray:
        (entries, *places), sides = operands("expm_multiply", A, right)
        entries = unwrap(lift(wrap(entries) * time, entries.dtype))
        return solved(lambda columns: ops._exp_product(entries, *places, columns), sides)

    if all(option is None for option in (start, stop, num, endpoint)):
        return _on_sparse_columns(partial(moved, 1), A, B) if sparse.issparse(B) else moved(1, B)
    count = 50 if num is None else num
    if start is None or stop is None or count < 2:
        raise ValueError("expm_multiply: several times need `start`, `stop` and a `num` over 1")
    step = (stop - start) / (count - (endpoint is None or bool(endpoint)))
    states = [moved(start, ours(B).toarray() if sparse.issparse(B) else B)]
    for _ in range(count - 1):
        states.append(moved(step, states[-1]))
    return np.stack(states)


def _of_identity(times: Callable[[Any, Any], Any], A: SciPys) -> Any:
    if not (sparse.issparse(A) and is_live(A)):
        return NotImplemented
    return times(A, sparse.eye_array(A.shape[0], dtype=A.dtype))


implements(linalg.inv)(partial(_of_identity, _spsolve))
implements(linalg.expm)(partial(_of_identity, _expm_multiply))


@implements(linalg.matrix_power)
def _matrix_power(A: SciPys, power: int) -> Any:
    return ours(A).matrix_power(power) if is_live(A) else NotImplemented


@implements(linalg.norm)
def _norm(x: SciPys, ord: Any = None, axis: int | None = None) -> Any:
    if not is_live(x) or not (axis is None or isinstance(axis, int)):
        return NotImplemented
    sizes = abs(ours(x))
    if axis is None and ord in (None, "fro", "f"):
        return np.linalg.norm(sizes.storage.data)
    if axis is None and ord in (1, -1, np.inf, -np.inf):
        sums = sizes.storage.sums(int(abs(ord) != 1))
        return sums.max() if ord > 0 else sums.min()
    if axis is None or not 0 < (ord := 2 if ord is None else ord) < np.inf:
        return NotImplemented
    return sizes.power(ord).storage.sums(axis) ** (1 / ord)


@adapts(linalg.SuperLU.__module__)
def _on_factors(
    dispatcher: Dispatcher, function: Callee, given: Arguments, named: Keywords
) -> Thunk | None:
    if type(owner := getattr(function, "__self__", None)) is linalg.SuperLU:
        return partial(_solve_by, owner, *given, **named) if nests.holds([given, named]) else None
    return None


@adapts("scipy.sparse.linalg", "scipy.sparse.csgraph")
def _uncovered(dispatcher: Dispatcher, function: Callee, given: Arguments, named: Keywords) -> None:
    if is_live([value for value in (*given, *named.values()) if sparse.issparse(value)]):
        raise foreign.refusal(function, (), "it takes no differentiated sparse matrix.")


@implements(csgraph.laplacian)
def _laplacian(csgraph: SciPys, normed: bool = False, **options: object) -> Any:
    if options or not (sparse.issparse(csgraph) and is_live(csgraph)):
        return NotImplemented
    weights = ours(csgraph).copy().asformat("lil")
    weights.setdiag(0)
    degrees, (rows, columns, data) = weights.storage.sums(0), weights.storage.entries()
    if normed:
        roots = np.sqrt(np.where(degrees == 0, 1, degrees))
        data, degrees = data / roots[rows] / roots[columns], lift(degrees != 0, data.dtype)
    nodes, is_array = np.arange(len(degrees)), weights.storage.is_array
    entries = np.r_[rows, nodes], np.r_[columns, nodes], np.concatenate([-data, degrees])
    return Sparse(Storage.assembled(*entries, weights.shape, is_array), "coo")
