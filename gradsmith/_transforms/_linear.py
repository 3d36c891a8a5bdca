"""Products with a Jacobian from the right, by transposing a recorded backward pass."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from gradsmith._transforms import _trees
from gradsmith._transforms._boundary import Boundary, Variable
from gradsmith._transforms._forward import jvp
from gradsmith._transforms._reverse import Pullback
from runtime.autograd import engine
from runtime.autograd.batching.jacobians import Pull
from runtime.autograd.planning import count_dependencies
from runtime.dispatch.gradients import or_zeros
from runtime.graph.recording import mode, switched
from runtime.operators.registry import ops
from runtime.tensor import Tensor


def can_transpose(pullback: Pullback) -> bool:
    """Whether every formula in the graph is made of operators."""
    nodes = count_dependencies([output._edge for output in pullback.outputs if output._edge])
    return all(node.rule.repeatable and not node.rule.opaque_inputs for node in nodes)


def transposed(pullback: Pullback) -> Pull | None:
    """The map from a tangent for each input to one for each output, or None if it would be unsafe.

    A backward pass is linear in its cotangents, so its own backward pass is the Jacobian.
    """
    outputs, inputs = pullback.outputs, pullback.variables
    if not can_transpose(pullback) or any(t._box is not None for t in (*inputs, *outputs)):
        return None
    probes = [ops.ones(y.shape, dtype=y.dtype) for y in outputs]
    for probe, output in zip(probes, outputs, strict=True):
        if output._edge is not None:
            Variable(probe).open = False
    with switched(enabled=True):
        grads = or_zeros(engine.gradients(outputs, probes, inputs, create_graph=True), inputs)
    # The second pass takes each slope for a constant, whose zeros would hide an infinite one.
    if not all(ops.isfinite(grad.detach()).all() for grad in grads):
        return None

    def push(tangents: Sequence[Tensor | None]) -> list[Tensor]:
        keeps = pullback.boundary.attached and mode.enabled
        return or_zeros(engine.gradients(grads, tangents, probes, create_graph=keeps), outputs)

    return push


def linearize(func: Callable[..., Any], *primals: object) -> tuple[Any, Callable[..., Any]]:
    """`(output, push)`, where `push(*tangents)` is the derivative of `func` along the tangents.

    Unlike `jvp`, `push` does not compute `func` again, unless its derivative needs foreign code.
    """
    boundary = Boundary("linearize", primals)
    pullback = Pullback(boundary, functools.partial(boundary.call, func), primals, False)
    like, linear = _trees.skeleton(pullback.output), transposed(pullback)
    point = boundary.returned_like(primals, boundary.inputs(primals), fresh=True)

    def push(*tangents: object) -> Any:
        if linear is None:
            return jvp(func, point, tangents)[1]
        directions = boundary.directions(point, tangents, pullback.variables, "tangents")
        boundary.attached = False
        pullback.look_outside(directions)
        return boundary.returned_like(like, linear([*directions]), fresh=True)

    copies = [ops.clone(output) for output in pullback.outputs]
    return boundary.returned_like(pullback.output, copies, fresh=True), push
