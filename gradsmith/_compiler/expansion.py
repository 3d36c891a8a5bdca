"""Replaces calls of fused operators by the calls of their composites."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator

import numpy as np

from gradsmith._compiler import ir, passes, primitives
from gradsmith._compiler.tracing import Tracer
from runtime.recording import switched


def expanded(graph: ir.Graph, wanted: Callable[[ir.Call], bool]) -> ir.Graph:
    """The graph with each wanted call expanded. Every value that it defined is still defined."""
    nodes = [new for node in graph.nodes for new in _expansion(node, wanted)]
    return dataclasses.replace(graph, nodes=tuple(nodes))


def _expansion(node: ir.Node, wanted: Callable[[ir.Call], bool]) -> Iterator[ir.Node]:
    if isinstance(node, ir.Scan):
        yield dataclasses.replace(node, body=expanded(node.body, wanted))
    elif node.operator.composite and node.is_static and not node.has_effect and wanted(node):
        for part in _parts(node):
            repeats = isinstance(part, ir.Call) and part.operator is node.operator
            yield from [part] if repeats else _expansion(part, wanted)
    else:
        yield node


def _parts(node: ir.Call) -> list[ir.Node]:
    """A composite does not branch on values, so zeros serve as well as any example."""
    tracer = Tracer()
    tracer.origins, tracer.origin = {}, node.origin
    with tracer.active(), switched(enabled=False, levels=()):
        tensors = {v: tracer.variable(np.zeros(v.shape, v.dtype), False) for v in node.operands}
        result = node.operator.composite(*ir.mapped(node.arguments, tensors.__getitem__))
        results = [tracer.lifted(tensor)._box.value for tensor in node.operator.unpacked(result)]
    if [(v.shape, v.dtype) for v in results] != [(v.shape, v.dtype) for v in node.outputs]:
        return [node]
    graph = passes.simplified(ir.Graph((), tuple(tracer.root.nodes), tuple(results)))
    names = {tensor._box.value: value for value, tensor in tensors.items()}
    defined = {value for part in graph.nodes for value in part.outputs}
    copies = []
    for inner, outer in zip(graph.outputs, node.outputs, strict=True):
        if inner in defined and inner not in names:
            names[inner] = outer
        else:
            copies.append(ir.Call(primitives.built_in("clone"), (inner,), (outer,), node.origin))
    return [
        dataclasses.replace(
            ir.substituted(part, names), outputs=tuple(names.get(v, v) for v in part.outputs)
        )
        for part in (*graph.nodes, *copies)
    ]
