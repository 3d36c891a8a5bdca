"""Tensors that a Function's forward uses though they are not among its arguments.

`backward` returns no gradient for those. So the Function's node gets an edge to each, and a pass
that wants such a gradient is an error.
"""

from __future__ import annotations

from collections.abc import Sequence

from runtime.dispatch.saved import buffers_of
from runtime.graph.nodes import AccumulateGrad, Node
from runtime.graph.recording import mode
from runtime.memory import write_log
from runtime.tensor import Tensor


def advice(name: str, what: str) -> str:
    return (
        f"{name}.forward uses {what} and is not one of its arguments, so its derivative would be "
        "lost. Pass that tensor as an argument, or detach it."
    )


class Owed:
    """The gradients of closed-over tensors that this pass wants.

    A backward may add them to `.grad` by itself, as one that runs its layers again does.
    """

    def __init__(self, name: str, edges: Sequence[Node | None]) -> None:
        self.name, self.start = name, write_log.tick()
        self.before = [(edge, _gradient(edge)) for edge in edges if edge is not None]

    def check(self) -> None:
        for edge, old in self.before:
            new = _gradient(edge)
            arrays = () if new is None else buffers_of(new._payload)
            added = new is not old or any(
                write_log.overwritten_since(a, self.start) for a in arrays
            )
            if not (added and mode.current_pass.accumulate):
                what = f"a {edge.dtype}{list(edge.shape)} tensor that requires grad"
                raise RuntimeError(advice(self.name, what))


def _gradient(edge: Node) -> Tensor | None:
    leaf = edge.variable if type(edge) is AccumulateGrad else None
    return None if leaf is None else leaf._grad
