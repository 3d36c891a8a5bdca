"""Gives the user's name for an array to all that it becomes by writes in place."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from gradsmith._compiler import ir

Link = tuple[ir.Value, ir.Value]


def share_names(graph: ir.Graph) -> None:
    """A name may be known at either end of such a chain, so it travels both ways."""
    links = [(old, new) for old, new in _links(graph) if old.constant is None]
    for old, new in links:
        new.suggest_name(old.name)
    for old, new in reversed(links):
        old.suggest_name(new.name)


def _links(graph: ir.Graph) -> Iterator[Link]:
    for node in graph.nodes:
        if ir.is_update(node):
            yield node.operands[0], node.outputs[0]
        for region in node.regions:
            yield from _arrays(node.operands, region.inputs)
            yield from _links(region)
            yield from _arrays(region.outputs, node.outputs)


def _arrays(olds: Sequence[ir.Value], news: Sequence[ir.Value]) -> list[Link]:
    return [(old, new) for old, new in zip(olds, news, strict=True) if old.shape == new.shape != ()]
