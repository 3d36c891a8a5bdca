"""`scipy.sparse.linalg`. A derivative solves with the factors, or the method, that found the value."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from gradsmith.frontend import foreign
from gradsmith.frontend.registry import Arguments, Keywords, adapts, implements
from gradsmith.func._implicit import Array
from gradsmith.numpy._array import lift, unwrap
from gradsmith.numpy._values import NotDifferentiable
from gradsmith.scipy._operands import solved
from gradsmith.scipy._solvers.calls import pinned
from gradsmith.scipy._solvers.systems import SINGULAR, plain, solution, tensors
from gradsmith.scipy._sparse.building import is_live
from gradsmith.scipy._sparse.matrix import Sparse, constant_product, is_sparse, ours
from runtime.kernels.implicit import NoDerivative
from runtime.kernels.systems import is_singular
from runtime.operators.registry import ops


class _System:
    """A matrix as it is now: SciPy's copy of its values, and its differentiable products."""

    def __init__(self, matrix: Any, dtype: Any = np.float32) -> None:
        self.live = ours(matrix).copy() if is_live(matrix) else None
        values = self.live.plain("a sparse solver") if self.live is not None else plain(matrix)
        self.values = sparse.csc_array(values, dtype=np.result_type(values.dtype, dtype), copy=True)

    def residual(self, b: Any, trans: str, x: Any) -> Any:
        if self.live is None:
            matrix = self.values if trans == "N" else self.values.T
            return constant_product(matrix.conj() if trans == "H" else matrix, x) - b
        live = self.live if trans == "N" else self.live.T
        return (live.conj() if trans == "H" else live) @ x - b


class Factors:
    """In place of SciPy's `SuperLU`."""

    def __init__(self, system: _System, factors: Any) -> None:
        self._system, self._factors = system, factors

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in ("L", "U") and is_live(self._system.live):
            raise NotDifferentiable(f"the factor {name} of a sparse matrix has no derivative")
        return getattr(self._factors, name)

    def _solve(self, trans: str, right: Array, adjoint: bool) -> Any:
        if not adjoint:
            return self._factors.solve(right, trans)
        if trans == "T":
            return self._factors.solve(right.conj()).conj()
        return self._factors.solve(right, "H" if trans == "N" else "N")

    @cached_property
    def _failure(self) -> str:
        row_sizes = abs(self._system.values).sum(1)
        return SINGULAR * is_singular(self._factors.solve, row_sizes)

    def solve(self, rhs: Any, trans: str = "N") -> Any:
        found = self._factors.solve(np.asarray(plain(rhs)), trans)
        if not is_live([self._system.live, rhs]):
            return found
        residual, solve = partial(self._system.residual, rhs, trans), partial(self._solve, trans)
        return solution("a sparse solve", found, residual, solve, self._failure)


# A plain matrix may yet meet a differentiated right side, so these two take every call.
@implements(linalg.splu, always=True)
def _splu(A: Any, *given: Any, **named: Any) -> Factors:
    system = _System(A)
    return Factors(system, linalg.splu(system.values, *given, **named))


@implements(linalg.factorized, always=True)
def _factorized(A: Any) -> Callable[..., Any]:
    return _splu(A).solve


@implements(linalg.spsolve)
def _spsolve(A: Any, b: Any, permc_spec: str | None = None, use_umfpack: bool = True) -> Any:
    if not is_live([A, b]):
        return NotImplemented
    if is_sparse(b):
        raise foreign.refusal(linalg.spsolve, (), "the right side must be dense.")
    rows, columns, data = ours(A).storage.entries()
    entries, sides = tensors(data, b)
    if A.shape != sides.shape[:1] * 2:
        raise ValueError(f"spsolve: a matrix of shape {A.shape} cannot solve for {sides.shape}")
    places = [unwrap(axis.astype(np.int64)) for axis in (rows, columns)]
    sides = sides[:, 0] if sides.shape[1:] == (1,) else sides
    return solved(lambda columns: ops._sparse_solve(entries, *places, columns), sides)


def _iterative(theirs: Callable[..., Any], A: Any, b: Any, x0: Any = None, **options: Any) -> Any:
    name, inverse = f"scipy.sparse.linalg.{theirs.__name__}", options.get("M")
    if isinstance(A, linalg.LinearOperator) or options.get("shift"):
        return NotImplemented
    if isinstance(inverse, Sparse):  # The answer does not depend on the preconditioner.
        inverse = options["M"] = inverse.plain("a preconditioner")
    b = lift(b).reshape(-1)
    system, options = _System(A, b.dtype), plain(options)
    found, status = theirs(system.values, plain(b), plain(x0), **options)

    def solve(right: Array, adjoint: bool) -> Any:
        matrix = system.values.conj().T if adjoint else system.values
        # A tolerance in the units of `b` means nothing for a derivative.
        relative = options.get("atol", 0) / (np.linalg.norm(plain(b)) or 1)
        again = options | {"callback": None, "rtol": max(options.get("rtol", 1e-5), relative)}
        again.pop("atol", None)
        if adjoint and inverse is not None and is_sparse(inverse):
            again["M"] = inverse.conj().T
        size = np.abs(right).max()
        x, unfinished = theirs(matrix, right / size, **again)
        if unfinished:
            raise NoDerivative(f"{name} did not converge on the system for the derivative.")
        return x * size

    failure = f"the solver did not converge (info = {status})" if status else ""
    return solution(name, found, partial(system.residual, b, "N"), solve, failure), status


def _bordered(a: Any, m: Any, pair: Array) -> tuple[Any, str]:
    """The inverse of an eigenpair's Jacobian, which is symmetric, and why there is none, if so."""
    vector, root, repeated = pair[:-1], pair[-1], "an eigenvalue is repeated"
    border = -(m @ vector)[:, None]
    try:
        factors = linalg.splu(
            sparse.block_array([[a - root * m, border], [border.T, None]]).tocsc()
        )
    except RuntimeError:
        return None, repeated
    sizes = (abs(a) + abs(root * m)).sum(1) + np.finfo(float).tiny
    is_repeated = is_singular(lambda x: factors.solve(np.append(x, 0))[:-1], sizes, 1000)
    return (lambda x, _: factors.solve(x)), repeated * is_repeated


@implements(linalg.eigsh)
def _eigsh(A: Any, k: int = 6, M: Any = None, *given: Any, **named: Any) -> Any:
    """Each pair solves A v = w M v and v M v = 1, whose Jacobian is a bordered matrix."""
    if not is_live([A, M]) or any(isinstance(x, linalg.LinearOperator) for x in (A, M)):
        return NotImplemented
    if len(given) > 6 or np.result_type(A.dtype, getattr(M, "dtype", float)).kind == "c":
        raise foreign.refusal(linalg.eigsh, (), "pass real matrices, and options by their names.")
    has_vectors = named.pop("return_eigenvectors", True)
    a, m = ours(A), ours(sparse.eye_array(A.shape[0]) if M is None else M)
    known = [sparse.csc_array(matrix.plain("eigsh")) for matrix in (a, m)]
    arguments = known[0], k, None if M is None else known[1], *plain(given)
    roots, vectors = linalg.eigsh(*arguments, **plain(named))
    a, m = (a + a.T) / 2, (m + m.T) / 2

    def residual(pair: Any) -> Any:
        weighted = m @ (v := pair[:-1])
        return np.append(a @ v - pair[-1] * weighted, (1 - v @ weighted) / 2)

    pairs = [
        solution("scipy.sparse.linalg.eigsh", pair, residual, *_bordered(known[0], known[1], pair))
        for pair in np.c_[vectors.T, roots]
    ]
    if has_vectors:
        return np.stack(pairs, 1)[-1], np.stack(pairs, 1)[:-1]
    # Without vectors, SciPy's order is another.
    alone = linalg.eigsh(*arguments, **plain(named), return_eigenvectors=False)
    return np.stack([pairs[np.abs(roots - root).argmin()][-1] for root in alone])


@implements(linalg.expm_multiply)
def _expm_multiply(A: Any, B: Any, *times: Any, **named: Any) -> Any:
    """By Taylor's series, on steps so short that its terms fall below rounding."""
    if times or named or is_sparse(B) or isinstance(A, linalg.LinearOperator):
        return NotImplemented
    system, total = _System(A), lift(B)
    steps = max(1, math.ceil(linalg.norm(system.values, 1) / 3))
    for _ in range(steps):
        term = total
        for power in range(1, 26):
            term = system.residual(0, "N", term) / (power * steps)
            total = total + term
    return pinned(linalg.expm_multiply(system.values, plain(B)), total)


def _refuse_live(theirs: Callable[..., Any], *given: Any) -> None:
    if is_live([value for value in given if is_sparse(value)]):
        raise foreign.refusal(theirs, (), "use spsolve, splu or cg on a matrix, or a dense array.")


for _name in "cg bicgstab gmres minres".split():
    implements(getattr(linalg, _name))(partial(_iterative, getattr(linalg, _name)))


@adapts("scipy.sparse.linalg", "scipy.sparse.csgraph")
def _uncovered(dispatcher: Any, function: Any, given: Arguments, named: Keywords) -> None:
    _refuse_live(function, *given, *named.values())
