"""Which nodes a pass will run, and how many gradients each must wait for."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

from runtime.graph.nodes import Edges, Node, producer

Counts = dict[Node, int]
Plan = dict[Node, Edges] | None


def count_dependencies(roots: Sequence[Node]) -> Counts:
    """For each node that the roots lead to, how many edges point at it."""
    counts = dict.fromkeys(roots, 0)
    stack = list(counts)
    while stack:
        for edge in stack.pop().edges:
            if edge in counts:
                counts[edge] += 1
            elif edge is not None:
                counts[edge] = 1
                stack.append(edge)
    return counts


def prune(roots: Sequence[Node], targets: Collection[Node]) -> tuple[Counts, Plan]:
    """The counts among the nodes that lead to a target, and the edges of each that do.

    Where every path ends at a target, which is usual, there is no such plan.
    """
    oldest = min(target.seq for target in targets)
    reached = dict.fromkeys(roots, 0)
    stack = list(reached)
    whole = True
    while stack:
        node = stack.pop()
        leads_on = False
        for edge in node.edges:
            if edge is None:
                continue
            leads_on = True
            if edge in reached:
                reached[edge] += 1
            elif edge.seq >= oldest:
                reached[edge] = 1
                stack.append(edge)
            else:  # Edges point back in time, so history from before the targets is not walked.
                whole = False
        if not leads_on and node not in targets:
            whole = False
    if whole:
        return reached, None
    counts: Counts = {}
    plan = {}
    for node in sorted(reached, key=lambda node: node.seq):
        wanted = tuple([edge if edge in counts else None for edge in node.edges])
        if node in targets or any(wanted):
            counts[node], plan[node] = 0, wanted
            for edge in wanted:
                if edge is not None:
                    counts[edge] += 1
    return counts, plan


def closed_over(
    used: Iterable[Node | None], given: Iterable[Node | None], start: int
) -> list[Node]:
    """The histories from before the stamp `start` that `used` leads to, apart from `given`."""
    seen = set(given)
    waiting, found = list(used), []
    while waiting:
        edge = waiting.pop()
        if edge is not None and edge not in seen:
            seen.add(edge)
            if producer(edge)[0].seq < start:
                found.append(edge)
            else:
                waiting += edge.edges
    return sorted(found)


def planned(roots: Sequence[Node], targets: Collection[Node] | None) -> tuple[Counts, Plan]:
    return prune(roots, targets) if targets else (count_dependencies(roots), None)
