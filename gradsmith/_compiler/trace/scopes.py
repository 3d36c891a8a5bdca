"""The graph that a tracer is adding to."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from gradsmith._compiler import ir
from runtime.dispatch.boxes import Box
from runtime.memory import write_log
from runtime.tensor import Tensor


class Scope:
    """The nodes of one graph: the function's own, or a region."""

    def __init__(self, runs: bool, depth: int = 0) -> None:
        self.runs = runs  # Whether the traced call is known to get here.
        self.depth = depth
        self.nodes: list[ir.Node] = []
        self.repeated: dict[Hashable, Any] = {}  # The results of calls that have no gradient.
        self.outer: dict[ir.Value, Tensor] = {}  # What a body reads from around it.
        self.stand_ins: dict[Box, Any] = {}  # For the dual and batched values among those.
        self.viewed: list[Tensor] = []  # Such tensors, of which it has taken views.
        self.closed, self.start = False, write_log.tick()
