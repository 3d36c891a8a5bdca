"""A backward formula is linear in `grad`, so its own backward is the Jacobian.

That holds over the reals, so it is right for functions that are not holomorphic too.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from runtime.autograd.zeros.marks import is_marked, unmarked
from runtime.dispatch import general
from runtime.dispatch.gradients import Expected, Gradients, fitted
from runtime.graph.nodes import AccumulateGrad, Node, Values
from runtime.graph.recording import switched
from runtime.operators.registry import ops
from runtime.tensor import Tensor

Pull = Callable[..., list[Tensor | None]]  # It is `engine.gradients`, which needs this package.


def transposed(
    pull: Pull,
    rule: Node | type[Node],
    outputs: Sequence[Any],
    several: bool,
    tangents: Sequence[Tensor | None],
    saved: Sequence[Any],
    options: Values,
) -> list[Tensor | None]:
    """A tangent or None for each output, which has a shape and a dtype, from one for each edge."""
    wanted = [None if tangent is None else Expected(tangent) for tangent in tangents]
    keeps = general.is_recorded([*saved, *tangents])
    with switched(enabled=True, observers=(), monitors=(), transposing=True):
        probes = {
            index: ops.ones(output.shape, dtype=output.dtype).requires_grad_()
            for index, output in enumerate(outputs)
            if output.dtype.kind in "fc"
        }
        grad: Any = probes.get(0)
        if several:
            grad = Gradients([(output.shape, output.dtype) for output in outputs], tensors=True)
            grad[:] = map(probes.get, range(len(outputs)))
        grads = rule.on_tensors(grad, wanted, general.each_tensor(saved, _varying), options)
        roots, seeds = [], []
        for part, edge, tangent in zip(grads, wanted, tangents, strict=True):
            if edge is not None and isinstance(part, Tensor) and part._edge is not None:
                roots.append(fitted(part, edge))
                seeds.append(tangent)
        found = pull(roots, seeds, [*probes.values()], create_graph=keeps, is_part=True)
    return list(map(dict(zip(probes, found, strict=True)).get, range(len(outputs))))


def _varying(tensor: Tensor) -> Tensor:
    """Nodes save no marks. A history is what tells them a coefficient from a constant."""
    if not is_marked(tensor):
        return tensor
    value = unmarked(tensor)
    value._edge = value._edge or AccumulateGrad(value)
    return value
