"""Spares a large result the search for a NaN that following exact zeros could clear."""

from __future__ import annotations

import functools

import numpy as np

from gradsmith._compiler import ir
from gradsmith._compiler.passes import ordering

_SMALLER = 8


def witnessed(forward: ir.Graph, count: int) -> tuple[ir.Graph, list[int]]:
    """The graph with one more output, and the outputs to search for its first `count`.

    A product has such a NaN only if a factor is not finite. The new output is NaN if one is not.
    """
    makers, nodes = ordering.makers_in(forward.nodes), list(forward.nodes)
    searched, terms = [], [ir.constant(0.0)]

    def made(name: str, *arguments: object) -> ir.Value:
        nodes.append(ir.call(name, *arguments))
        return nodes[-1].outputs[0]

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
                total = made("sum", made("mul.Scalar", factor, 0.0), None, False, None)
                terms.append(made("_cast", total, np.dtype(np.float64)))
    witness = functools.reduce(lambda first, second: made("add.Tensor", first, second, 1), terms)
    outputs = (*forward.outputs, witness)
    return ir.Graph(forward.inputs, tuple(nodes), outputs), [
        *searched,
        *[len(outputs) - 1] * (len(terms) > 1),
    ]
