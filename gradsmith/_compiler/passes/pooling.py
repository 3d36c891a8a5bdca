"""Moves a rectifier past the max pooling that follows it, where there are fewer elements.

The two commute. Only the choice among the values of a window with nothing positive changes, and
that window's gradient is zero wherever it goes.
"""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from typing import Any

from gradsmith._compiler import ir
from gradsmith._compiler.ir.primitives import label


def rectified_late(program: ir.Program) -> ir.Program:
    graphs = [graph for graph in (program.forward, program.backward) if graph is not None]
    pools = [node for node in program.forward.nodes if _is(node, "_max_pool") and node.is_static]
    if not pools:
        return program
    readers: dict[ir.Value, list[Any]] = defaultdict(list)
    for graph in graphs:
        for node in graph.nodes:
            for value in node.operands:
                readers[value].append(node)
        for value in graph.outputs:
            readers[value].append(None)
    makers = {value: node for node in program.forward.nodes for value in node.outputs}
    changes: dict[ir.Node, list[ir.Node]] = {}
    for pool in pools:
        changes |= _swapped(makers.get(pool.operands[0]), pool, readers)
    forward, *backward = (
        dataclasses.replace(g, nodes=tuple(new for n in g.nodes for new in changes.get(n, [n])))
        for g in graphs
    )
    return ir.Program(forward, backward[0] if backward else None)


def _swapped(relu: Any, pool: Any, readers: dict[ir.Value, list[Any]]) -> dict[Any, list[Any]]:
    """What takes the place of each call, if nothing else sees the values that change."""
    if not _is(relu, "relu") or max(pool.argument("dilation")) > 1:  # A window may miss the input.
        return {}
    (rectified,), (pooled, choice) = relu.outputs, pool.outputs
    early = ir.Value(pooled.shape, pooled.dtype)
    changes = {
        relu: [],
        pool: [_with(pool, relu.operands[0], early, choice), _with(relu, early, pooled)],
    }
    for spread in readers[choice]:
        gates = readers[spread.outputs[0]] if _is(spread, "_spread_chosen") else []
        if len(gates) != 1 or not _is(gate := gates[0], "_relu_backward"):
            return {}
        if gate.operands != (spread.outputs[0], rectified):
            return {}
        gated = ir.Value(pooled.shape, pooled.dtype)
        first = ir.Call(gate.operator, (spread.operands[0], pooled), (gated,), gate.origin)
        changes |= {spread: [], gate: [first, _with(spread, gated, *gate.outputs)]}
    return changes if all(reader in changes for reader in readers[rectified]) else {}


def _is(node: Any, name: str) -> bool:
    return isinstance(node, ir.Call) and label(node.operator) == name


def _with(call: ir.Call, first: ir.Value, *outputs: ir.Value) -> ir.Call:
    return ir.Call(call.operator, (first, *call.arguments[1:]), outputs, call.origin)
