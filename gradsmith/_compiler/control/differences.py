"""Finds what would tell a merged variable from the objects that it stands for."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

from gradsmith._compiler import ir
from runtime.dispatch import general
from runtime.graph.recording import mode
from runtime.operators.operator import Operator
from runtime.tensor import Tensor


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
        result, is_copy = outputs[0]._box.value, {"copy", "pointwise"} <= operator.kind
        if is_copy or "view" in operator.kind:
            is_cast = is_copy and source and source.dtype != result.dtype
            if source in self.weak:
                self.weak.add(result)
            elif source in self.widened or (is_cast and _may_widen(source, result)):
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


class _Sources(NamedTuple):
    """The variables that a value's gradient reaches, on every way and on some."""

    always: frozenset[ir.Value] = frozenset()
    ever: frozenset[ir.Value] = frozenset()


def is_sometimes_reached(
    graph: ir.Graph, wanted: Sequence[bool], blanks: Collection[ir.Value]
) -> bool:
    """Whether an output's gradient reaches a variable through some arms, and not through others.

    Eagerly it would then get None, and an optimizer tells that from zero. A loop is taken to run.
    """
    own = (frozenset([value] * flag) for value, flag in zip(graph.inputs, wanted, strict=True))
    found = _sources(graph, [_Sources(variables, variables) for variables in own], blanks)
    return any(sources is not None and sources.always != sources.ever for sources in found)


def _sources(
    graph: ir.Graph, given: Sequence[_Sources | None], blanks: Collection[ir.Value]
) -> list[_Sources | None]:
    """Those of each output, or None for one that nothing will read."""
    known = dict(zip(graph.inputs, given, strict=True))

    def read(values: Iterable[ir.Value]) -> list[_Sources | None]:
        return [None if value in blanks else known.get(value, _Sources()) for value in values]

    for node in graph.nodes:
        operands = read(node.operands)
        if isinstance(node, ir.Call):
            parts = [part for part in operands if part and node.operator.backward is not None]
            both = [frozenset().union(*column) for column in zip(*parts, strict=True)]
            found: Sequence[_Sources | None] = [_Sources(*both)] * len(node.outputs)
        else:
            ways = [_sources(region, operands, blanks) for region in node.regions]
            found = [*map(_either, ways[0], ways[-1])]
            while node.carries:
                step = _sources(
                    node.regions[0], [*found[: node.carries], *operands[node.carries :]], blanks
                )
                if found == (found := [*map(_either, found, step)]):
                    break
        known.update(zip(node.outputs, found, strict=True))
    return read(graph.outputs)


def _either(one: _Sources | None, other: _Sources | None) -> _Sources | None:
    if one is None or other is None:
        return one or other
    return _Sources(one.always & other.always, one.ever | other.ever)
