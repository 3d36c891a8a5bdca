"""Works on what a mask picks where it lies, so that nothing is gathered and no length varies.

If `x[mask]` only meets scalars and others picked by that mask, and is then summed or written back,
the same work on the whole of `x` gives the same, and fuses.
"""

from __future__ import annotations

import numpy as np

from gradsmith._compiler import ir
from gradsmith._compiler.backends.c.translation import formula_of
from gradsmith._compiler.ir import Call, Graph, Node, Value, primitives

_PICK = ir.Pattern("index | _written")
_INDEXED = ir.Pattern("index | _written | _index_backward | index_put | add_at")
_REPEAT = ir.Pattern("_spread | expand")
_RULES = ir.Rules[Value]()


def _mask_of(whole: tuple[object, ...], indices: list[Value | None]) -> Value | None:
    mask = indices[0] if len(indices) == 1 else None
    is_full = mask is not None and mask.dtype.kind == "b" and mask.shape == whole
    return mask if mask and is_full and mask.shape and mask.is_static else None


def unmasked(graph: Graph) -> Graph:
    indices = [value for node in graph.nodes if _INDEXED.fits(node) for value in node.operands[1:]]
    return _Unmasking(graph).result if any(v.dtype.kind == "b" for v in indices) else graph


class _Unmasking:
    def __init__(self, graph: Graph) -> None:
        self.makers = {value: node for node in graph.nodes for value in node.outputs}
        self.counts = {
            n.outputs[0] for n in graph.nodes if getattr(n, "operator", 0) is primitives.EXTENT
        }
        self.nodes: list[Node] = []
        self.made: dict[tuple[Value, Value | None], Value | None] = {}
        counted: set[Value] = set()
        for node in graph.nodes:
            if isinstance(node, Call) and (found := _RULES.apply(node, self)) is not None:
                self.nodes.append(Call(primitives.DETACH, (found,), node.outputs))
            elif counted.isdisjoint(node.outputs):
                self.nodes.append(node)
            if _PICK.fits(node) and (mask := self.mask(node.outputs[0])):
                # The length is then known without picking anything.
                length = node.outputs[0].shape[0]
                if length in self.counts and length not in counted:
                    counted.add(length)
                    self.nodes.insert(-1, count := ir.call("sum", mask, None, False, None))
                    self.nodes.insert(-1, Call(primitives.NUMBER, count.outputs, (length,)))
        self.result = ir.without_dead_code(Graph(graph.inputs, tuple(self.nodes), graph.outputs))

    def add(self, name: str, *arguments: object) -> Value:
        self.nodes.append(ir.call(name, *arguments))
        return self.nodes[-1].outputs[0]

    def mask(self, value: Value) -> Value | None:
        """One by which the value's elements may have been picked."""
        if (value, None) not in self.made:
            node, found = self.makers.get(value), None
            if isinstance(node, Call) and _PICK.fits(node):
                found = _mask_of(node.operands[0].shape, node.arguments[1])
            elif isinstance(node, Call) and "pointwise" in node.operator.kind:
                found = next(filter(None, (self.mask(v) for v in node.operands if v.shape)), None)
            self.made[value, None] = found
        return self.made[value, None]

    def whole(self, value: Value, mask: Value) -> Value | None:
        """An array or a scalar from which the mask picks this value."""
        if not value.shape:
            return value
        if (value, mask) not in self.made:
            node = self.makers.get(value)
            is_plain = isinstance(node, Call) and len(value.shape) == len(node.outputs) == 1
            self.made[value, mask] = self._lifted(node, mask) if is_plain else None  # type: ignore[arg-type]
        return self.made[value, mask]

    def _lifted(self, call: Call, mask: Value) -> Value | None:
        result = call.outputs[0]
        if _PICK.fits(call):
            return call.operands[0] if self.mask(result) is mask else None
        if _REPEAT.fits(call):
            return None if call.operands[0].shape else call.operands[0]
        parts = {value: self.whole(value, mask) for value in call.operands}
        if "pointwise" not in call.operator.kind or None in parts.values():
            return None
        shape = np.broadcast_shapes(*[part.shape for part in parts.values() if part])
        arguments = ir.mapped(call.arguments, parts.get)
        lifted = Call(call.operator, arguments, (Value(shape, result.dtype),), call.origin)
        # A formula does no harm at the elements that are not picked.
        if shape and formula_of(lifted) is None:
            return None
        self.nodes.append(lifted)
        return lifted.outputs[0]

    def chosen(self, mask: Value, value: Value, otherwise: Value | float) -> Value | None:
        if (whole := self.whole(value, mask)) is None:
            return None
        if not isinstance(otherwise, Value):
            otherwise = ir.constant(value.dtype.type(otherwise))
        return self.add("where.self", mask, whole, otherwise)


@_RULES.on("(sum | mean)(x, _, False, None)")
def _total(call: Call, work: _Unmasking, x: Value) -> Value | None:
    if x.dtype.kind != "f" or (mask := work.mask(x)) is None or len(x.shape) != 1:
        return None
    if (terms := work.chosen(mask, x, 0)) is None:
        return None
    total = work.add("sum", terms, None, False, None)
    if call.operator.name == "sum":
        return total
    count = Call(primitives.built_in("full"), ([], x.shape[0], x.dtype), (Value((), x.dtype),))
    work.nodes.append(count)
    return work.add("div.Tensor", total, *count.outputs)


@_RULES.on("_index_backward(values, _, indices)")
def _into_zeros(
    call: Call, work: _Unmasking, values: Value, indices: list[Value | None]
) -> Value | None:
    mask = _mask_of(call.outputs[0].shape, indices)
    return mask and work.chosen(mask, values, 0)


@_RULES.on("(index_put | add_at)(old, indices, values)")
def _written_back(
    call: Call, work: _Unmasking, old: Value, indices: list[Value | None], values: Value
) -> Value | None:
    if (mask := _mask_of(old.shape, indices)) is None or values.dtype != old.dtype:
        return None
    if call.arguments[-1] is False:
        return work.chosen(mask, values, old)
    # Adding this zero changes no number, nor the sign of a zero.
    terms = work.chosen(mask, values, -0.0)
    return terms and work.add("add.Tensor", old, terms, 1)
