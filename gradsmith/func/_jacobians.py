"""Whole matrices of derivatives, one row or column at a time, and the Hessian's product."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from gradsmith.func import _trees
from gradsmith.func._boundary import Argnums, Boundary, Selection
from gradsmith.func._forward import Pushforward, tangents_for
from gradsmith.func._reverse import Pullback, derivative, grad
from runtime.errors import BadType
from runtime.operators.registry import ops
from runtime.tensor import Tensor


def jacrev(
    func: Callable[..., Any], argnums: Argnums = 0, *, has_aux: bool = False
) -> Callable[..., Any]:
    """The function that gives the Jacobian, by one backward pass for each element of the output.

    The result is nested like the output, with a nest like the input at each leaf. Each block has
    the output's axes and then the input's.
    """
    return derivative(_jacrev, "jacrev", func, argnums, has_aux)


def _jacrev(
    name: str,
    func: Callable[..., Any],
    argnums: Argnums,
    has_aux: bool,
    arguments: Any,
    keywords: Any,
) -> Any:
    boundary = Boundary(name, (arguments, keywords))
    selection = Selection(name, argnums, arguments)
    call = functools.partial(selection.call, boundary, func, keywords)
    pullback = Pullback(boundary, call, selection.chosen, has_aux)
    outputs, inputs = pullback.outputs, pullback.variables
    _check_real(name, "inputs and outputs", [*inputs, *outputs])
    blocks = []
    for at, output in enumerate(outputs):
        rows = [pullback(seeds, retain_graph=True) for seeds in _basis(outputs, at)]
        blocks.append(
            [_block([row[k] for row in rows], 0, output, x) for k, x in enumerate(inputs)]
        )
    result = _nested(boundary, pullback.output, selection.chosen, blocks)
    return (result, boundary.returned_aux(pullback.aux)) if has_aux else result


def jacfwd(
    func: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """`jacrev` by forward mode. It calls `func` once for each element of the input."""
    return derivative(_jacfwd, "jacfwd", func, argnums, has_aux)


def _jacfwd(
    name: str,
    func: Callable[..., Any],
    argnums: Argnums,
    has_aux: bool,
    arguments: Any,
    keywords: Any,
) -> Any:
    boundary = Boundary(name, (arguments, keywords))
    selection = Selection(name, argnums, arguments)
    call = functools.partial(selection.call, boundary, func, keywords)
    inputs = boundary.inputs(selection.chosen)
    _check_real(name, "inputs", inputs)
    first = Pushforward(boundary, call, selection.chosen, [None] * len(inputs), has_aux)
    blocks: list[list[Tensor]] = [[] for _ in first.outputs]
    for at, x in enumerate(inputs):
        columns = []
        for tangents in _basis(inputs, at):
            pushed = Pushforward(boundary, call, selection.chosen, tangents, has_aux)
            _check_repeatable(first.outputs, pushed.outputs)
            columns.append(pushed.tangents())
        for k, output in enumerate(first.outputs):
            blocks[k].append(_block([column[k] for column in columns], -1, output, x))
    result = _nested(boundary, first.output, selection.chosen, blocks)
    return (result, boundary.returned_aux(first.aux)) if has_aux else result


def hessian(
    func: Callable[..., Any], argnums: Argnums = 0, *, has_aux: bool = False
) -> Callable[..., Any]:
    """The function that gives the second derivatives of `func`, which it calls once."""
    return jacrev(jacrev(func, argnums, has_aux=has_aux), argnums, has_aux=has_aux)


def hvp(func: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any]) -> Any:
    """The Hessian of the scalar `func` at `primals`, times `tangents`, without forming it.

    The result is like the primal if there is one, and a tuple of them if there are several.
    """
    boundary = Boundary("hvp", (primals, tangents))
    directions = tangents_for(boundary, primals, tangents)
    # A Hessian is symmetric, so its product is also the gradient's pullback.
    gradient = grad(lambda shown: Boundary("hvp", shown).call(func, shown))
    pullback = Pullback(boundary, gradient, tuple(primals), False)
    boundary.look_outside(directions)
    products = pullback(directions, retain_graph=False)
    results = boundary.returned_like(tuple(primals), products, fresh=True)
    return results[0] if len(results) == 1 else results


def _basis(tensors: Sequence[Tensor], at: int) -> Iterator[list[Any]]:
    """For each element of `tensors[at]`: a one there, and None for the other tensors."""
    like = tensors[at]
    positions = ops.reshape(ops.arange(like.numel()), like.shape)
    for position in range(like.numel()):
        unit = ops._cast(positions == position, like.dtype)
        yield [unit if index == at else None for index in range(len(tensors))]


def _block(parts: list[Tensor], dim: int, output: Tensor, x: Tensor) -> Tensor:
    shape = (*output.shape, *x.shape)
    if not parts:
        return ops.zeros(shape, dtype=(output if dim else x).dtype)
    return ops.clone(ops.reshape(ops.stack(parts, dim), shape))


def _nested(boundary: Boundary, output: Any, inputs: Any, blocks: list[list[Tensor]]) -> Any:
    rows = [[boundary.returned(block, fresh=True) for block in row] for row in blocks]
    return _trees.rebuilt(output, [_trees.rebuilt(inputs, row) for row in rows])


def _check_real(name: str, what: str, tensors: Sequence[Tensor]) -> None:
    if any(tensor.is_complex() for tensor in tensors):
        raise BadType(
            f"{name}: {what} must be real, since one matrix cannot hold the derivative of a "
            "complex function in general. Treat the real and imaginary parts as two values."
        )


def _check_repeatable(first: Sequence[Tensor], again: Sequence[Tensor]) -> None:
    """Columns from different functions would make a matrix that is the Jacobian of none."""
    for one, other in zip(first, again, strict=True):
        if one._box is None and other._box is None:
            if one.shape != other.shape or not ops.isclose(one, other, equal_nan=True).all():
                raise RuntimeError(
                    "jacfwd: the function gave different values on the same arguments. If it draws "
                    "random numbers or keeps state, use jacrev, which calls it once."
                )
