"""Spares a large result the search for a NaN that following exact zeros could clear."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from gradsmith._compiler import ir
from gradsmith._compiler.passes import ordering

_SMALLER = 8


def witnessed(forward: ir.Graph, count: int) -> tuple[ir.Graph, list[int]]:
    """The graph with one more output, and the outputs to search for its first `count`.

    A product has such a NaN only if a factor is not finite. The new output is NaN if one is not.
    """
    makers, nodes = ordering.makers_in(forward.nodes), list(forward.nodes)
    searched, terms = [], []
    for at, value in enumerate(forward.outputs[:count]):
        while isinstance(node := makers.get(value), ir.Call) and "view" in node.operator.kind:
            value = node.operands[0]
        factors = node.operands if isinstance(node, ir.Call) and node.is_static else ()
        is_product = isinstance(node, ir.Call) and len(node.operator.factors) == len(factors) == 2
        if (
            not is_product
            or _SMALLER * sum(v.size for v in factors) > value.size
            or value.dtype.kind != "f"
        ):
            searched.append(at)
            continue
        for factor in factors:
            if factor.constant is None or not np.isfinite(factor.constant).all():
                nodes.append(ir.call("mul.Scalar", factor, 0.0))
                terms.append(nodes[-1].outputs[0])
    graph = with_total(ir.Graph(forward.inputs, tuple(nodes), forward.outputs), terms)
    return graph, [*searched, len(forward.outputs)] if terms else searched


def with_total(graph: ir.Graph, values: Sequence[ir.Value]) -> ir.Graph:
    """The graph with one more output, the sum of all of these, which is NaN if any element is."""
    nodes = list(graph.nodes)

    def made(name: str, *arguments: object) -> ir.Value:
        nodes.append(ir.call(name, *arguments))
        return nodes[-1].outputs[0]

    sums = [made("sum", value, None, False, None) for value in values]
    wide = [made("_cast", part, np.dtype(np.float64)) for part in sums] or [ir.constant(0.0)]
    total = functools.reduce(lambda first, second: made("add.Tensor", first, second, 1), wide)
    return ir.Graph(graph.inputs, tuple(nodes), (*graph.outputs, total))
