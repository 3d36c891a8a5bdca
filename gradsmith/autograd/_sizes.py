"""How much memory a node keeps for its backward."""

from __future__ import annotations

from typing import Any

from runtime.dispatch.saved import buffers_of
from runtime.graph.nodes import Node


def saved_arrays(node: Node) -> dict[str, list[Any]]:
    """The arrays behind each value that the node has saved, without their broadcast axes."""
    found = {}
    for name, value in zip(node.saves, node.saved or (), strict=False):
        if arrays := buffers_of(value):
            found[name] = [
                array[tuple(slice(None if stride else 1) for stride in array.strides)]
                for array in arrays
            ]
    return found


def readable_bytes(count: int) -> str:
    for unit, size in (("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count} B"
