"""Finds what would tell a merged variable from the objects that it stands for."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import Any

from gradsmith._compiler import ir
from runtime.dispatch import general
from runtime.graph.recording import mode
from runtime.operators.operator import Operator
from runtime.tensor import Tensor

_CAST, _CLONE = ir.Pattern("_cast"), ir.Pattern("clone")


class Promotions:
    """Watches for an array that is widened to meet an int64 or a float64 in `weak`.

    Those stand for Python's numbers, which would have taken the array's dtype.
    """

    def __init__(self, weak: set[ir.Value]) -> None:
        self.weak = weak
        self.widened: dict[ir.Value, bool] = {}  # Whether each was of integers.

    def begin(self) -> None:
        """A cast that the user's next expression does not make itself was asked for."""
        self.widened.clear()

    def differ(self, operator: Operator, given: Sequence[Any], outputs: Sequence[Tensor]) -> bool:
        values = [getattr(tensor._box, "value", None) for tensor in general.tensors_in(given)]
        if not outputs or not values:
            return False
        source: Any = values[0]
        result, is_cast = outputs[0]._box.value, _CAST.is_for(operator)
        if is_cast or "view" in operator.kind or _CLONE.is_for(operator):
            if source in self.weak:
                self.weak.add(result)
            elif source in self.widened or (is_cast and source and _may_widen(source, result)):
                self.widened[result] = self.widened.get(source, not result.is_inexact)
            return False
        found = [self.widened[value] for value in values if value in self.widened]
        is_comparison = result.dtype == bool and all(found)
        return bool(found) and not is_comparison and not self.weak.isdisjoint(values)


def _may_widen(source: ir.Value, target: ir.Value) -> bool:
    """Whether this is a cast that an int64 or a float64 would cause, and a Python number not."""
    if target.dtype.itemsize < 8:
        return False
    if source.dtype.kind != "b" and source.dtype.itemsize < 8:
        return source.is_inexact or not (mode.numpy and target.is_inexact)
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
