"""Which memory a graph owns, and when it is free to be written over."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from gradsmith._compiler import ir
from gradsmith._compiler.backends.python.templates import template_of
from gradsmith._compiler.passes.rules.patches import PUT
from runtime.facts import may_alias

SLICE = ir.Pattern("_slice")  # The emitter writes it as a subscript, which may be a copy.


def _is_fresh(node: ir.Node) -> bool:
    if isinstance(node, ir.Nested):
        return False
    template = template_of(node)
    return not may_alias(node.operator) or bool(template and template.ufunc) or PUT.fits(node)


class Liveness:
    """The analysis of one graph. An output is read after the last node."""

    def __init__(self, graph: ir.Graph, owned: Iterable[ir.Value] = ()) -> None:
        self.owned = set(owned)  # Nothing that was made earlier shares their memory.
        self.copied: set[ir.Value] = set()  # Small slices, copied to set a large array free.
        self.uses = Counter(graph.outputs)
        self.last = dict.fromkeys(graph.outputs, len(graph.nodes))
        self.held = dict(self.last)  # The last read of a value, or of anything that may alias it.
        self.puts: dict[ir.Value, int] = {}
        for at in range(len(graph.nodes) - 1, -1, -1):
            self._step(at, graph.nodes[at])

    def _step(self, at: int, node: ir.Node) -> None:
        held, operands = self.held, node.operands
        until = at
        if isinstance(node, ir.Loop):
            self.owned.update(node.outputs[node.carries :])
        if _is_fresh(node):
            self.owned.update(node.outputs)
            if PUT.fits(node):
                self.puts.setdefault(operands[0], at)
        elif node.outputs:
            until = max([held.get(value, at) for value in node.outputs])
            if SLICE.fits(node) and node.is_static:
                part, whole = node.outputs[0], operands[0]
                if not part.shape:
                    until = at
                elif until > self.puts.get(whole, until) and 2 * part.size <= whole.size:
                    self.copied.add(part)
                    self.owned.add(part)
                    until = at
        for value in operands:
            self.uses[value] += 1
            self.last.setdefault(value, at)
            if held.get(value, -1) < until:
                held[value] = until

    def is_spare(self, value: ir.Value, at: int) -> bool:
        """Whether the node at `at` may write over this operand."""
        return bool(value.shape) and value in self.owned and self.held[value] == at
