"""Iterative solvers on linear operators. Each product is traced once, and SciPy calls the graph."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike
from scipy.sparse.linalg import LinearOperator

from gradsmith._compiler.ir.origins import Untraceable
from gradsmith._compiler.ir.recipes import Argument, Invocation, Output, Recipe
from gradsmith._compiler.solvers import roots
from gradsmith._compiler.solvers.callbacks import Callback, Closure, sketched
from gradsmith._compiler.solvers.closures import traced
from gradsmith._compiler.solvers.nodes import Pass, Solver
from gradsmith.frontend import rewritten
from gradsmith.numpy._array import Array, Real, lift, unwrap, wrap
from gradsmith.numpy._values import NotDifferentiable, is_tracing
from gradsmith.scipy._sparse.operands import plain
from gradsmith.scipy._sparse.storage import SciPys
from runtime.dispatch.boxes import detach
from runtime.kernels import sparse as kernel
from runtime.operators.registry import ops
from runtime.tensor import Tensor

Linear: TypeAlias = SciPys | LinearOperator
Product = Callable[[Any], Any]


def _product(matrix: Linear, dtype: DTypeLike, shift: Real | None = None) -> Product:
    def product(vector: Array) -> Array:
        image = lift(rewritten(matrix.dot)(vector), dtype).reshape(-1)
        return image if shift is None else image - shift * vector

    return product


def _traced(name: str, function: Product, like: Tensor) -> Closure:
    try:
        return traced(function, np.ones(like.shape, like.dtype))
    except Untraceable as refusal:
        if is_tracing():
            raise
        raise NotDifferentiable(
            f"cannot differentiate through {name}: its operator cannot be traced, since {refusal}"
        ) from refusal


def _adjoint(product: Callback) -> Callback:
    def times(vector: Tensor, *invariants: Tensor) -> list[Tensor]:
        return product.pulled([0])(vector, ops.zeros_like(vector), *invariants)

    return product.once("adjoint product", lambda: sketched(times, product.examples))


def _solver(
    name: str,
    options: str,
    product: Callback,
    inverse: Any,
    starts: int,
    callback: Callable[..., object] | None = None,
) -> Solver:
    """Its arguments are the right side, the kernel's `start`, and each function's invariants.

    A preconditioner that is no graph serves for the adjoint as it is.
    """
    first, like = 1 + starts, product.examples[0]
    middle = first + len(product.examples) - 1
    is_graph = isinstance(inverse, Callback)

    def rule(given: Pass) -> dict[int, Tensor]:
        (x, info), arguments = given.results, given.arguments
        start = arguments[1:3] if starts == 2 else [detach(arguments[0]), info]
        turned = _adjoint(inverse) if is_graph else inverse
        again = _solver(name, options, _adjoint(product), turned, 2)
        back = again(given.grads[0], *start, *arguments[first:])[0]
        chosen = [at for at in given.chosen if first <= at < middle]
        if not chosen:
            return {0: back}
        pulled = product.pulled([at - first + 1 for at in chosen])
        return {
            0: back,
            **dict(zip(chosen, pulled(-back, x, *arguments[first:middle]), strict=True)),
        }

    arguments = (
        product.function("product", first, 1),
        Argument(0),
        inverse.function("preconditioner", middle, 1) if is_graph else inverse,
        [Argument(at) for at in range(1, first)],
        *(name, options, callback),
    )
    outputs = Output(like.shape, like.dtype, (0,)), Output((1,), np.dtype(np.int64), (1,))
    recipe = Recipe(Invocation(kernel.iterate_on_functions, arguments), outputs)
    return Solver(name, middle + (len(inverse.examples) - 1 if is_graph else 0), recipe, rule)


def solved(
    name: str,
    options: str,
    matrix: Linear,
    shift: Real | None,
    b: Tensor,
    preconditioner: Linear | None,
    start: list[Tensor],
    callback: Callable[..., object] | None,
) -> list[Tensor]:
    """The answer and SciPy's `info`."""
    if callback is not None and is_tracing():
        raise Untraceable(f"{name} is given a callback")
    product, constants = _traced(name, _product(matrix, b.dtype, shift), b), []
    inverse: Callback | Product | None = None
    if preconditioner is not None:
        function = _product(preconditioner, b.dtype)
        try:
            closure = traced(function, np.ones(b.shape, b.dtype))
            inverse, constants = closure.callback, [*map(detach, closure.invariants)]
        except Untraceable:  # No derivative goes into it, so it may be any code.
            if is_tracing():
                raise
            inverse = lambda vector: plain(function(vector))  # noqa: E731
    solver = _solver(name, options, product.callback, inverse, len(start), callback)
    return solver(b, *start, *product.invariants, *constants)


def eigenpairs(
    options: str,
    matrix: Linear,
    mass: Linear | None,
    start: Tensor,
    shift: Tensor | None,
    count: int,
) -> tuple[Tensor, Tensor]:
    """Each pair is a root of A v - w M v and v M v - 1."""
    if start.is_complex() or "buckling" in options:
        raise NotDifferentiable("eigsh on an operator must be real, and not in buckling mode")
    a = _traced("eigsh", _product(matrix, start.dtype), start)
    m = None if mass is None else _traced("eigsh", _product(mass, start.dtype), start)
    given = [start, *([] if shift is None else [shift])]
    first, middle = len(given), len(given) + len(a.invariants)
    given += map(detach, [*a.invariants, *(m.invariants if m else ())])
    functions = a.callback.function("product", first, 1), m and m.callback.function(
        "mass", middle, 1
    )
    arguments = *functions, Argument(0), [Argument(1)][: first - 1], count, options
    dtype = np.dtype(start.dtype)
    outputs = Output((count,), dtype, (0,)), Output((*start.shape, count), dtype, (1,))
    recipe = Recipe(Invocation(kernel.eigenpairs_of_functions, arguments), outputs)
    values, vectors = Solver("eigsh", len(given), recipe)(*given)
    times_a, times_m = _product(matrix, dtype), None if mass is None else _product(mass, dtype)

    def residual(pair: Tensor) -> Tensor:
        v, w = wrap(pair)[:-1], wrap(pair)[-1]
        weighted = times_m(v) if times_m else v
        return unwrap(np.append(times_a(v) - w * weighted, (1 - v @ weighted) / 2))

    known = ops.cat([vectors, values[None]])
    slack = 1e-2 * (1 + ops.amax(ops.abs(known)))
    pairs = ops.stack([roots.root(residual, known[:, at], slack) for at in range(count)], 1)
    return pairs[-1], pairs[:-1]
