"""What kind of work a call does, as the table's facts tell it.

Analyses ask here, and so treat a pack's entry as they treat a built-in one.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import TypeGuard

from gradsmith._compiler.ir import primitives
from gradsmith._compiler.ir.graphs import Call, Node, Value
from runtime.facts import notation
from runtime.operators.operator import Operator


def is_view(node: Node | None) -> TypeGuard[Call]:
    return isinstance(node, Call) and "view" in node.operator.kind


def bases_in(nodes: Iterable[Node]) -> dict[Value, Value]:
    """For each value that is a view, the one whose memory it has."""
    bases: dict[Value, Value] = {}
    for node in nodes:
        if is_view(node) or node.operator is primitives.DETACH:
            source = node.operands[0]
            bases.update(dict.fromkeys(node.outputs, bases.get(source, source)))
    return bases


def is_update(node: Node) -> bool:
    """Whether it gives its first argument with a part changed, and so might be done in place."""
    operator = node.operator
    if operator is None or "linear" not in operator.kind or len(node.operands) < 2:
        return False
    return operator.dtype == operator.names[:1] and node.outputs[0].shape == node.operands[0].shape


def moves(operator: Operator) -> bool:
    """Whether it copies elements to all of its result. A write to a part costs only that part."""
    return "copy" in operator.kind and "Index" not in operator.types


@functools.lru_cache(maxsize=1024)
def subscripts(operator: Operator) -> bool:
    """Whether it is the view `x[key]`, and takes just those two."""
    is_keyed = "view" in operator.kind and operator.types == ("Tensor", "Index")
    return is_keyed and all(term.key for term in _results(operator))


@functools.lru_cache(maxsize=1024)
def repeats(operator: Operator) -> bool:
    """Whether it only fills a shape that it is given, with a number or with a tensor's elements."""
    only_moves = not operator.tensor_positions or "view" in operator.kind or moves(operator)
    is_sized = all(term.sized_by in operator.names for term in _results(operator))
    return only_moves and is_sized and not operator.is_random


@functools.lru_cache(maxsize=1024)
def counts(operator: Operator) -> bool:
    """Whether it makes a sequence from numbers alone, as a range is made."""
    is_sequence = all(len(term.items) == 1 and not term.sized_by for term in _results(operator))
    is_made = operator.axes is not None and not (operator.tensor_positions or operator.is_random)
    return is_made and is_sequence


def _results(operator: Operator) -> list[notation.Term]:
    """An entry that states no axes has one result, of which nothing is known."""
    return [term for form in notation.parsed(operator.axes or "?") for term in form.outputs]
