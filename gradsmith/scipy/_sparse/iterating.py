"""The iterative solvers of `scipy.sparse.linalg`, on matrices and on linear operators.

For matrices each is an entry of the table. The product of a `LinearOperator` is a callback, which
`operators` traces.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from gradsmith.frontend import nests, rewritten
from gradsmith.frontend.dispatcher import Dispatcher
from gradsmith.frontend.registry import Arguments, Callee, Keywords, Thunk, adapts, implements
from gradsmith.numpy._array import lift, unwrap, wrap
from gradsmith.numpy._values import hides_values
from gradsmith.scipy._sparse.building import is_live
from gradsmith.scipy._sparse.matrix import ours
from gradsmith.scipy._sparse.operands import as_json, common_type, operands, plain, triplets
from runtime.dispatch.boxes import detach
from runtime.operators.registry import ops

_REACH = 8  # Objects, from an operator through those that it combines to what they close over.


def _is_operator(value: object) -> bool:
    return isinstance(value, linalg.LinearOperator)


def _is_moving(options: dict[str, Any]) -> bool:
    operators = filter(_is_operator, options.values())
    return is_live(list(options.values())) or nests.holds(operators, _REACH)


@adapts(linalg.LinearOperator.__module__)
def _operator(
    dispatcher: Dispatcher, function: Callee, given: Arguments, named: Keywords
) -> Thunk | None:
    """SciPy's operators only check shapes and pass vectors on, so their source serves."""
    if type(function) is FunctionType:
        return dispatcher.python(function, given, named)
    if _is_operator(function):
        return dispatcher.call(type(function).__call__, function, *given, **named)
    return partial(dispatcher.constructed, function, given, named)


@adapts("scipy.sparse._sputils")
def _question(
    dispatcher: Dispatcher, function: Callee, given: Arguments, named: Keywords
) -> Thunk | None:
    """The operators ask what kind of thing they are given, which reads no value."""
    is_question = getattr(function, "__name__", "").startswith("is")
    return dispatcher.opaque(function, given, named) if is_question else None


def _iterative(theirs: Callable[..., Any], /, *given: object, **named: object) -> Any:
    options = inspect.signature(theirs).bind(*given, **named).arguments
    if not _is_moving(options):
        return NotImplemented
    A, b, guess, M, callback = (options.pop(key, None) for key in "A b x0 M callback".split())
    if (b := lift(b)).shape not in ((A.shape[0],), (A.shape[0], 1)):
        raise ValueError(f"shapes of A {A.shape} and b {b.shape} are incompatible")
    if isinstance(guess, str):  # It is "Mb".
        guess = b if M is None else rewritten(M.dot)(b)
    name, b = theirs.__name__, lift(b.reshape(-1), common_type(A, b))
    start = [] if guess is None else [detach(unwrap(lift(guess, b.dtype).reshape(-1)))]
    shift = options.pop("shift", None)
    if callback is not None or _is_operator(A) or _is_operator(M):
        from gradsmith.scipy._sparse import operators

        x, info = operators.solved(name, as_json(options), A, shift, unwrap(b), M, start, callback)
    else:
        A = A if shift is None else ours(A) - ours(sparse.eye_array(len(b))) * shift
        parts, side = operands(name, A, b)
        inverse = [] if M is None else [*map(detach, triplets(M, side.dtype))]
        x, info = ops._iterative_solve(*parts, side, inverse, start, name, as_json(options))
    return wrap(x), wrap(info)[0] if hides_values() else int(plain(wrap(info))[0])


for _name in "bicg bicgstab cg cgs gcrotmk gmres lgmres minres tfqmr".split():
    _function = getattr(linalg, _name)
    implements(_function, always=True)(partial(_iterative, _function))


@implements(linalg.eigsh, always=True)
def _eigsh(*given: object, **named: object) -> Any:
    """The start is fixed unless it is given, so that a run that is repeated finds the same signs."""
    options = inspect.signature(linalg.eigsh).bind(*given, **named).arguments
    if not _is_moving(options):
        return NotImplemented
    A, M, sigma, start, seed = (options.pop(key, None) for key in "A M sigma v0 rng".split())
    count, size = int(options.pop("k", 6)), A.shape[0]
    for inverse in ("Minv", "OPinv"):  # SciPy makes its own.
        options.pop(inverse, None)
    dtype = common_type(A, *[M] * (M is not None))
    if start is None:
        start = np.random.default_rng(0 if seed is None else seed).uniform(-1, 1, size)
    start = detach(unwrap(lift(start, dtype)))
    shift = None if sigma is None else detach(unwrap(lift(sigma).reshape(1)))
    if _is_operator(A) or _is_operator(M):
        from gradsmith.scipy._sparse import operators

        values, vectors = operators.eigenpairs(as_json(options), A, M, start, shift, count)
    else:
        is_buckling = options.get("mode") == "buckling"
        pair = [A, sparse.eye_array(size) if M is None else M][:: -1 if is_buckling else 1]
        # Only a Hermitian change of a matrix has a meaning, and so the gradient is Hermitian.
        a, m = (triplets((x + x.T.conj()) / 2, dtype) for x in map(ours, pair))
        text = as_json(options | {"has_mass": M is not None})
        values, vectors = ops._sparse_eigh(*a, *m, start, shift, count, text)
        values = 1 / values if is_buckling else values
    return (wrap(values), wrap(vectors)) if options.get("return_eigenvectors", 1) else wrap(values)
