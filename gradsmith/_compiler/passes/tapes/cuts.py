"""A minimum cut of a small network, by Dinic's method.

SciPy has one, but importing it would take a third of the time of a first call from the cache.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable

SOURCE, SINK = "source", "sink"
Edge = tuple[Hashable, Hashable, float]


def sink_side(edges: Iterable[Edge]) -> set[Hashable]:
    """The smallest set with the sink, and without the source, into which the least can flow."""
    room: dict[Hashable, dict[Hashable, float]] = defaultdict(lambda: defaultdict(float))
    for tail, head, capacity in edges:
        room[tail][head] += capacity
        room[head][tail] += 0
    while SOURCE in (distances := _distances(room)):
        _saturate(room, distances)
    return set(distances)


def _distances(room: dict[Hashable, dict[Hashable, float]]) -> dict[Hashable, int]:
    """To the sink, along edges that have room."""
    distances: dict[Hashable, int] = {SINK: 0}
    queue: list[Hashable] = [SINK]
    for head in queue:
        for tail in room[head]:
            if tail not in distances and room[tail][head] > 0:
                distances[tail] = distances[head] + 1
                queue.append(tail)
    return distances


def _saturate(room: dict[Hashable, dict[Hashable, float]], distances: dict[Hashable, int]) -> None:
    """Fills an edge of every shortest path."""
    ahead = {v: [w for w in room[v] if distances.get(w) == far - 1] for v, far in distances.items()}
    path: list[Hashable] = [SOURCE]
    while path:
        tail = path[-1]
        if tail == SINK:
            steps = list(zip(path, path[1:], strict=False))
            flow = min(room[v][w] for v, w in steps)
            for v, w in steps:
                room[v][w] -= flow
                room[w][v] += flow
            path = [SOURCE]
        elif not ahead[tail]:
            path.pop()
        elif room[tail][head := ahead[tail][-1]] > 0 and (head == SINK or ahead[head]):
            path.append(head)
        else:
            ahead[tail].pop()
