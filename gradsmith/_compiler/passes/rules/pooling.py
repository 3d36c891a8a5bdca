"""Moves a rectifier past the max pooling that follows it, where there are fewer elements.

The two commute. Only the choice among the values of a window with nothing positive changes, and
that window's gradient is zero wherever it goes.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence

from gradsmith._compiler import ir

Changes = dict[ir.Node | None, list[ir.Node]]  # What takes the place of each node.

_POOL = ir.Pattern("_max_pool(relu(_))")
_GATE = ir.Pattern("_relu_backward(_spread_chosen(_), rectified)")


@ir.stage
def rectified_late(program: ir.Program) -> ir.Program:
    graphs = [ir.in_regions(graph, lambda region: _late([region])[0]) for graph in program.graphs]
    return ir.Program(*_late(graphs))


def _late(graphs: Sequence[ir.Graph]) -> list[ir.Graph]:
    nodes = [node for graph in graphs for node in graph.nodes]
    makers = ir.makers_in(nodes)
    pools = [node for node in graphs[0].nodes if _POOL.fits(node, makers) and node.is_static]
    if not pools:
        return [*graphs]
    readers: dict[ir.Value, list[ir.Node | None]] = defaultdict(list)
    for node in nodes:
        for value in node.operands:
            readers[value].append(node)
    for value in (value for graph in graphs for value in graph.outputs):
        readers[value].append(None)
    changes: Changes = {}
    for pool in pools:
        changes |= _swapped(pool, makers, readers)
    return [ir.spliced(graph, lambda node: changes.get(node, [node])) for graph in graphs]


def _swapped(
    pool: ir.Call,
    makers: Mapping[ir.Value, ir.Node],
    readers: Mapping[ir.Value, list[ir.Node | None]],
) -> Changes:
    """The changes, if nothing else sees the values that change."""
    if max(pool.argument("dilation")) > 1:  # A window may miss the input.
        return {}
    rectified, (pooled, choice) = pool.operands[0], pool.outputs
    relu, early = makers[rectified], ir.Value(pooled.shape, pooled.dtype)
    changes: Changes = {
        relu: [],
        pool: [_with(pool, relu.operands[0], early, choice), _with(relu, early, pooled)],
    }
    for spread in readers[choice]:
        gates = readers[spread.outputs[0]] if spread and spread.outputs else []
        gate = gates[0] if len(gates) == 1 else None
        if not (spread and gate and _GATE.fits(gate, makers, {"rectified": rectified})):
            return {}
        gated = ir.Value(pooled.shape, pooled.dtype)
        first = gate.replace(arguments=(spread.operands[0], pooled), outputs=(gated,))
        changes |= {spread: [], gate: [first, _with(spread, gated, *gate.outputs)]}
    return changes if all(reader in changes for reader in readers[rectified]) else {}


def _with(call: ir.Node, first: ir.Value, *outputs: ir.Value) -> ir.Node:
    return call.replace(arguments=(first, *call.arguments[1:]), outputs=outputs)
