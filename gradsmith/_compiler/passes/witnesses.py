"""Spares a large result the search for a NaN that following exact zeros could clear."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from gradsmith._compiler import ir

_SMALLER = 8


def witnessed(forward: ir.Graph, count: int) -> tuple[ir.Graph, list[int]]:
    """The graph with one more output, and the outputs to search for its first `count`.

    A product has such a NaN only if a factor is not finite. The new output is NaN if one is not.
    """
    makers, bases = ir.makers_in(forward.nodes), ir.bases_in(forward.nodes)
    calls, searched, terms = ir.Builder(forward.nodes), [], []
    for at, value in enumerate(forward.outputs[:count]):
        if not (factors := _small_factors(makers.get(bases.get(value, value)))):
            searched.append(at)
        for factor in factors:
            if factor.constant is None or not np.isfinite(factor.constant).all():
                terms.append(calls.made("mul.Scalar", factor, 0.0))
    graph = with_total(ir.Graph(forward.inputs, tuple(calls.nodes), forward.outputs), terms)
    return ir.shown("witnessed", graph), [*searched, len(forward.outputs)] if terms else searched


def _small_factors(node: ir.Node | None) -> tuple[ir.Value, ...]:
    """The two operands of a real product that is much larger than they are, or else nothing."""
    if not isinstance(node, ir.Call) or not node.is_static:
        return ()
    factors, result = node.operands, node.outputs[0]
    is_product = len(node.operator.factors) == len(factors) == 2 and result.dtype.kind == "f"
    return factors if is_product and _SMALLER * sum(v.size for v in factors) <= result.size else ()


@ir.stage
def with_total(graph: ir.Graph, values: Sequence[ir.Value]) -> ir.Graph:
    """The graph with one more output, the sum of all of these, which is NaN if any element is."""
    calls = ir.Builder(graph.nodes)
    sums = [calls.made("sum", value, None, False, None) for value in values]
    wide = [calls.made("_cast", part, np.dtype(np.float64)) for part in sums] or [ir.constant(0.0)]
    total = functools.reduce(lambda first, second: calls.made("add.Tensor", first, second, 1), wide)
    return ir.Graph(graph.inputs, tuple(calls.nodes), (*graph.outputs, total))
