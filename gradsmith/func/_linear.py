"""Products with a Jacobian from the right, by transposing a recorded backward pass."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from gradsmith.func import _trees
from gradsmith.func._boundary import Boundary, Variable
from gradsmith.func._forward import jvp
from gradsmith.func._reverse import Pullback
from runtime.autograd import engine
from runtime.autograd.batching.jacobians import Pull
from runtime.autograd.planning import count_dependencies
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
    probes = {y: ops.ones(y.shape, dtype=y.dtype) for y in outputs if y._edge}
    for probe in probes.values():
        Variable(probe).open = False
    options: dict[str, Any] = {"retain_graph": True, "accumulate": False}
    grads = {}
    if probes and inputs:
        with switched(enabled=True):
            grads = engine.run([*probes], [*probes.values()], inputs, create_graph=True, **options)
    # The second pass takes each slope for a constant, whose zeros would hide an infinite one.
    if not all(ops.isfinite(grad.detach()).all() for grad in grads.values()):
        return None

    def push(tangents: Sequence[Tensor | None]) -> list[Tensor]:
        pairs = [(grads.get(x._edge), tangent) for x, tangent in zip(inputs, tangents, strict=True)]
        live = [(grad, t) for grad, t in pairs if t is not None and grad is not None and grad._edge]
        found = {}
        if live:
            keeps = pullback.boundary.attached and mode.enabled
            roots, seeds = zip(*live, strict=True)
            found = engine.run(roots, seeds, [*probes.values()], create_graph=keeps, **options)
        slopes = [found.get(probes[y]._edge) if y in probes else None for y in outputs]
        return [
            ops.zeros(y.shape, dtype=y.dtype) if slope is None else slope
            for y, slope in zip(outputs, slopes, strict=True)
        ]

    return push


def linearize(func: Callable[..., Any], *primals: Any) -> tuple[Any, Callable[..., Any]]:
    """`(output, push)`, where `push(*tangents)` is the derivative of `func` along the tangents.

    Unlike `jvp`, `push` does not compute `func` again, unless its derivative needs foreign code.
    """
    boundary = Boundary("linearize", primals)
    pullback = Pullback(boundary, functools.partial(boundary.call, func), primals, False)
    like, linear = _trees.skeleton(pullback.output), transposed(pullback)
    point = boundary.returned_like(primals, boundary.inputs(primals), fresh=True)

    def push(*tangents: Any) -> Any:
        if linear is None:
            return jvp(func, point, tangents)[1]
        directions = boundary.directions(point, tangents, pullback.variables, "tangents")
        boundary.attached = False
        pullback.look_outside(directions)
        return boundary.returned_like(like, linear([*directions]), fresh=True)

    copies = [ops.clone(output) for output in pullback.outputs]
    return boundary.returned_like(pullback.output, copies, fresh=True), push
