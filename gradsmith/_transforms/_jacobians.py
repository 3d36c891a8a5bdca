"""Whole matrices of derivatives, and the Hessian's product."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from gradsmith._transforms import _staging, _trees
from gradsmith._transforms._boundary import Argnums, Boundary, Selection
from gradsmith._transforms._forward import tangents_for
from gradsmith._transforms._reverse import Pullback, derivative, grad
from gradsmith._transforms._vmap import check_randomness
from runtime import kernels
from runtime.autograd.batching import jacobians
from runtime.autograd.forward_mode import Level
from runtime.errors import BadType
from runtime.tensor import Tensor


def jacrev(
    func: Callable[..., Any],
    argnums: Argnums = 0,
    *,
    has_aux: bool = False,
    chunk_size: int | None = None,
) -> Callable[..., Any]:
    """The function that gives the Jacobian, by one backward pass for a batch of rows.

    The result is nested like the output, with a nest like the input at each leaf. Each block has
    the output's axes and then the input's. `chunk_size` is the most rows in one pass.
    """
    jacobians.check_chunk_size("jacrev", chunk_size)
    return derivative(functools.partial(_jacrev, chunk_size), "jacrev", func, argnums, has_aux)


def _jacrev(chunk_size: int | None, call: Selection, has_aux: bool) -> Any:
    boundary = call.boundary
    pullback = Pullback(boundary, call, call.chosen, has_aux)
    outputs, inputs = pullback.outputs, pullback.variables
    check_real(call.name, "inputs and outputs", [*inputs, *outputs])
    pull = functools.partial(pullback, retain_graph=True)
    blocks = jacobians.by_rows(pull, outputs, inputs, chunk_size)
    result = _nested(boundary, pullback.output, call.chosen, blocks)
    return (result, boundary.returned_aux(pullback.aux)) if has_aux else result


def jacfwd(
    func: Callable[..., Any],
    argnums: Argnums = 0,
    has_aux: bool = False,
    *,
    randomness: str = "same",
) -> Callable[..., Any]:
    """`jacrev` by forward mode, on a batch of columns. It is the faster where there are few inputs.

    The columns share what the function draws at random, unless `randomness` is "error".
    """
    check_randomness("jacfwd", randomness)
    return derivative(functools.partial(_jacfwd, randomness), "jacfwd", func, argnums, has_aux)


def _jacfwd(randomness: str, call: Selection, has_aux: bool) -> Any:
    boundary = call.boundary
    inputs = boundary.inputs(call.chosen)
    check_real(call.name, "inputs", inputs)
    last: dict[str, Any] = {}

    def push(level: Level, tangents: Sequence[Tensor | None]) -> list[Tensor]:
        duals = map(level.dual, boundary.inputs(call.chosen), tangents)
        with boundary.inside():
            result = call(boundary.shown(call.chosen, duals))
        output, outputs, aux = boundary.split(result, has_aux)
        last.update(like=_trees.skeleton(output), aux=aux, level=level)
        return outputs

    blocks, outputs = jacobians.by_columns(push, inputs, randomness)
    flat = [block for row in blocks for block in row]
    for block in flat:
        if block._box is None:
            kernels.spectra.refuse_marked(block._array)
    boundary.look_outside([*outputs, *flat, *_trees.leaves(last["aux"])])
    result = _nested(boundary, last["like"], call.chosen, blocks)
    aux = boundary.returned_aux(
        last["aux"], lambda t: jacobians.common_value(last["level"].primal(t))
    )
    return (result, aux) if has_aux else result


def hessian(
    func: Callable[..., Any], argnums: Argnums = 0, *, has_aux: bool = False
) -> Callable[..., Any]:
    """The function that gives the second derivatives of `func`, which it calls once."""
    return jacrev(jacrev(func, argnums, has_aux=has_aux), argnums, has_aux=has_aux)


def hvp(func: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any]) -> Any:
    """The Hessian of the scalar `func` at `primals`, times `tangents`, without forming it.

    The result is like the primal if there is one, and a tuple of them if there are several.
    """
    return _staging.staged(functools.partial(_hvp, func), func, "hvp", (0, 1))(primals, tangents)


def _hvp(func: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any]) -> Any:
    boundary = Boundary("hvp", (primals, tangents))
    directions = tangents_for(boundary, primals, tangents)
    # A Hessian is symmetric, so its product is also the gradient's pullback.
    gradient = grad(lambda shown: Boundary("hvp", shown).call(func, shown))
    pullback = Pullback(boundary, gradient, tuple(primals), False)
    boundary.look_outside(directions)
    products = pullback(directions, retain_graph=False)
    results = boundary.returned_like(tuple(primals), products, fresh=True)
    return results[0] if len(results) == 1 else results


def _nested(boundary: Boundary, output: object, inputs: object, blocks: list[list[Tensor]]) -> Any:
    rows = [[boundary.returned(block, fresh=True) for block in row] for row in blocks]
    return _trees.rebuilt(output, [_trees.rebuilt(inputs, row) for row in rows])


def check_real(name: str, what: str, tensors: Sequence[Tensor]) -> None:
    if any(tensor.is_complex() for tensor in tensors):
        raise BadType(
            f"{name}: {what} must be real, since one matrix cannot hold the derivative of a "
            "complex function in general. Treat the real and imaginary parts as two values."
        )
