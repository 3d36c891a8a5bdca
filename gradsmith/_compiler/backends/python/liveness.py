"""Which memory a graph owns, and when it is free to be written over."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import Any

from gradsmith._compiler import ir
from gradsmith._compiler.backends.python.templates import template_of
from gradsmith._compiler.ir import primitives
from gradsmith._compiler.ir.primitives import built_in, label
from runtime.facts import may_alias

_PUTS = ("_slice_put", "index_put")


def is_put(node: ir.Node) -> bool:
    """Whether a call gives its first argument with a part changed."""
    if isinstance(node, ir.Scan):
        return False
    operator = node.operator
    return operator in (primitives.ADD_TO_SLICE, primitives.ADD_AT) or label(operator) in _PUTS


def _is_fresh(node: ir.Node) -> bool:
    if isinstance(node, ir.Scan):
        return False
    template = template_of(node)
    return not may_alias(node.operator) or bool(template and template.ufunc) or is_put(node)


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
        if isinstance(node, ir.Scan):
            self.owned.update(node.outputs[node.carries :])
        if _is_fresh(node):
            self.owned.update(node.outputs)
            if is_put(node):
                self.puts.setdefault(operands[0], at)
        elif node.outputs:
            until = max([held.get(value, at) for value in node.outputs])
            if isinstance(node, ir.Call) and label(node.operator) == "_slice" and node.is_static:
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


def with_patches(graph: ir.Graph) -> ir.Graph:
    """Add the gradient of a slice or an index into its region, so that loops cost linear time."""
    uses = Counter([*graph.outputs, *(value for node in graph.nodes for value in node.operands)])
    sparse: dict[ir.Value, Any] = {}
    merged, nodes = set(), []
    for node in graph.nodes:
        name = label(node.operator) if isinstance(node, ir.Call) else ""
        if name in ("_slice_backward", "_index_backward") and node.arguments[1]:
            if uses[node.outputs[0]] == 1:
                sparse[node.outputs[0]] = node
        elif name == "add.Tensor" and node.arguments[2] == 1:
            left, right = node.operands
            total, part = (left, right) if right in sparse else (right, left)
            if part in sparse and total.shape == part.shape:
                maker = sparse[part]
                merged.add(maker)
                is_slice = maker.operator is built_in("_slice_backward")
                operator = primitives.ADD_TO_SLICE if is_slice else primitives.ADD_AT
                values, _, where = maker.arguments
                node = ir.Call(operator, (total, where, values), node.outputs, maker.origin)
        nodes.append(node)
    kept = (part for node in nodes if node not in merged for part in _as_put(node))
    return ir.Graph(graph.inputs, tuple(kept), graph.outputs)


def _as_put(node: ir.Node) -> list[ir.Node]:
    """The gradient of a slice that is added to nothing is a write into zeros."""
    if isinstance(node, ir.Scan) or label(node.operator) != "_slice_backward":
        return [node]
    (values, shape, key), (result,) = node.arguments, node.outputs
    zeros = ir.Value(result.shape, result.dtype, name=result.name)
    return [
        ir.Call(built_in("full"), (shape, 0, result.dtype), (zeros,), node.origin),
        ir.Call(built_in("_slice_put"), (zeros, key, values), node.outputs, node.origin),
    ]
