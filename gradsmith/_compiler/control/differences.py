"""Finds in a finished graph what would tell a merged variable from the objects that it stands for."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from gradsmith._compiler import ir
from runtime.graph.recording import mode

_CAST = ir.Pattern("_cast")


def may_widen(node: ir.Node) -> bool:
    """Whether this is a cast that an int64 or a float64 would cause, and a Python number not."""
    if not _CAST.fits(node) or node.outputs[0].dtype.itemsize < 8:
        return False
    source, target = node.operands[0], node.outputs[0]
    if source.dtype.kind != "b" and source.dtype.itemsize < 8:
        return True
    # A tensor of integers times a Python float has the default dtype.
    return not (mode.numpy or source.is_inexact) and target.is_inexact and source.shape != ()


def sometimes_reached(graph: ir.Graph, blanks: Collection[ir.Value]) -> set[ir.Value]:
    """The values that an output's gradient reaches through some arms, and not through others.

    Eagerly they would then get None, and an optimizer tells that from zero. A loop is taken to run.
    """
    found: set[ir.Value] = set()
    for output in graph.outputs:
        found |= _reached(graph, [output], blanks, False) - _reached(graph, [output], blanks, True)
    return found


def _reached(
    graph: ir.Graph, outputs: Iterable[ir.Value], blanks: Collection[ir.Value], always: bool
) -> set[ir.Value]:
    reached = set(outputs)
    for node in reversed(graph.nodes):
        seeded = [at for at, value in enumerate(node.outputs) if value in reached]
        if not seeded or (isinstance(node, ir.Call) and node.operator.backward is None):
            continue
        ways = [set(node.operands)]
        if isinstance(node, ir.Branch | ir.Loop):
            ways = []
            for region in node.regions:
                results = {region.outputs[at] for at in (*seeded, *range(node.carries))}
                if not results.issubset(blanks):
                    inside = _reached(region, results, blanks, always)
                    pairs = zip(node.arguments, region.inputs, strict=True)
                    ways.append({outer for outer, inner in pairs if inner in inside})
        reached |= set.intersection(*ways) if always and ways else set().union(*ways)
    return reached
