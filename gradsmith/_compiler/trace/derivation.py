"""A graph's backward: what the engine does with the table's formulas, written down."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gradsmith._compiler import ir
from gradsmith._compiler.ir import primitives
from gradsmith._compiler.trace.pullbacks import Differentiating, Names
from gradsmith._compiler.trace.replay import drawn_values, replay
from gradsmith._compiler.trace.sizes import example_of
from gradsmith._compiler.trace.tracing import Runner
from runtime.autograd.zeros.marks import marked, unmarked
from runtime.dispatch.gradients import each_gradient
from runtime.graph.nodes import Node
from runtime.graph.recording import switched
from runtime.tensor import Tensor


def derived(
    graph: ir.Graph,
    run: Runner,
    examples: Sequence[ir.Array],
    wanted: Sequence[bool],
    seeded: Sequence[bool],
    careful: bool = False,
    plain_first: bool = False,
) -> tuple[ir.Program, tuple[int, ...]]:
    """The program, and the position of the input that each of its gradients is for.

    Its backward takes a cotangent for each `seeded` output. Its forward gives the graph's outputs
    and then the random draws, from which the call can be replayed. A `careful` backward follows
    exact zeros, and takes its cotangents to have none. With `plain_first` it begins as an ordinary
    one. If that can differ, it ends in a FINISH of the outputs and its gradients.
    """
    tracer = Differentiating(run)
    origins: dict[Node, ir.Origin | None] = {}
    tracer.origins = origins
    names = Names(tracer)

    def located(node: Node, visit: Callable[[], object]) -> object:
        tracer.origin = origins.get(node, tracer.origin)
        return visit()

    quiet: dict[str, Any] = {"savers": None, "strong_zero": False, "levels": (), "observers": ()}
    with tracer.active(), switched(enabled=True, monitors=(located,), **quiet):
        inputs = tracer.inputs(graph.inputs, examples, wanted)
        for value, tensor in zip(graph.inputs, inputs, strict=True):
            names.note(value, tensor)
        whole = ir.Graph(graph.inputs, graph.nodes, (*graph.outputs, *drawn_values(graph)))
        outputs = [tracer.lifted(output) for output in replay(whole, inputs, seen=names.note)]
        forward = ir.Graph(_values(inputs), tuple(tracer.root.nodes), _values(outputs))
        roots = [output for output, flag in zip(outputs, seeded, strict=False) if flag]
        if not roots:
            return ir.shown("derived", ir.Program(forward)), ()
        seeds = [
            tracer.variable(np.ones([*map(example_of, r.shape)], r._box.dtype), False, r._box.shape)
            for r in roots
        ]
        start = len(forward.nodes)
        grads = names.gradients(roots, seeds, inputs, False) if plain_first or not careful else []
        if careful:
            end, tracer.careful = len(tracer.root.nodes), True
            if plain_first:
                plain = _values([*roots, *(grad for grad in grads if grad is not None)])
                tracer.emit(primitives.FINISH, ([*plain],), ())
            marks = names.gradients(roots, [*map(marked, seeds)], inputs, False)
            exact = each_gradient(marks, unmarked, True)
            if tracer.saw_repair or not plain_first:
                grads = exact
            else:
                del tracer.root.nodes[end:]
    found = {at: grad for at, grad in enumerate(grads) if grad is not None}
    nodes = tuple(tracer.root.nodes[start:])
    backward = ir.Graph(_values(seeds), nodes, _values([*found.values()]))
    return ir.shown("derived", ir.Program(forward, backward)), tuple(found)


def _values(tensors: Sequence[Tensor]) -> tuple[ir.Value, ...]:
    return tuple(tensor._box.value for tensor in tensors)
