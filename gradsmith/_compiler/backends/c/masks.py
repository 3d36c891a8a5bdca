"""Works on what a mask picks where it lies, so that nothing is gathered and no length varies.

If `x[mask]` only meets scalars and others picked by that mask, and is then summed or written back,
the same work on the whole of `x` gives the same, and fuses.
"""

from __future__ import annotations

import numpy as np

from gradsmith._compiler import ir
from gradsmith._compiler.backends.c.translation import formula_of
from gradsmith._compiler.ir import Call, Graph, Value, primitives

_PICK = ir.Pattern("index | _written")
_REPEAT = ir.Pattern("_spread | expand")
_RULES = ir.Rules[Value]()


def _mask_of(whole: tuple[object, ...], indices: list[Value | None]) -> Value | None:
    mask = indices[0] if len(indices) == 1 else None
    is_full = mask is not None and mask.dtype.kind == "b" and mask.shape == whole
    return mask if mask and is_full and mask.shape and mask.is_static else None


@ir.stage
def unmasked(graph: Graph) -> Graph:
    return ir.throughout(graph, _unmasked)


def _unmasked(graph: Graph) -> Graph:
    calls = [n for n in graph.nodes if isinstance(n, Call) and "Tensor?[]" in n.operator.types]
    indices = [value for call in calls for value in call.operands[1:]]
    return _Unmasking(graph).result if any(v.dtype.kind == "b" for v in indices) else graph


class _Unmasking(ir.Builder):
    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.makers = ir.makers_in(graph.nodes)
        self.masks: dict[Value, Value | None] = {}
        self.wholes: dict[tuple[Value, Value], Value | None] = {}
        counts = {node.outputs[0] for node in graph.nodes if node.operator is primitives.EXTENT}
        counted: set[Value] = set()
        for node in graph.nodes:
            if isinstance(node, Call) and (found := _RULES.apply(node, self)) is not None:
                self.nodes.append(Call(primitives.DETACH, (found,), node.outputs))
            elif counted.isdisjoint(node.outputs):
                self.nodes.append(node)
            if _PICK.fits(node) and (mask := self.mask(node.outputs[0])):
                # The length is then known without picking anything.
                length = node.outputs[0].shape[0]
                if length in counts and length not in counted:
                    counted.add(length)
                    self.nodes.insert(-1, count := ir.call("sum", mask, None, False, None))
                    self.nodes.insert(-1, Call(primitives.NUMBER, count.outputs, (length,)))
        self.result = ir.without_dead_code(Graph(graph.inputs, tuple(self.nodes), graph.outputs))

    def mask(self, value: Value) -> Value | None:
        """One by which the value's elements may have been picked."""
        if value not in self.masks:
            node, found = self.makers.get(value), None
            if isinstance(node, Call) and _PICK.fits(node):
                found = _mask_of(node.operands[0].shape, node.arguments[1])
            elif isinstance(node, Call) and "pointwise" in node.operator.kind:
                found = next(filter(None, (self.mask(v) for v in node.operands if v.shape)), None)
            self.masks[value] = found
        return self.masks[value]

    def whole(self, value: Value, mask: Value) -> Value | None:
        """An array or a scalar from which the mask picks this value."""
        if not value.shape:
            return value
        if (value, mask) not in self.wholes:
            node = self.makers.get(value)
            self.wholes[value, mask] = None
            if isinstance(node, Call) and len(value.shape) == len(node.outputs) == 1:
                self.wholes[value, mask] = self._lifted(node, mask)
        return self.wholes[value, mask]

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
        return self.add(lifted)

    def chosen(self, mask: Value, value: Value, otherwise: Value | float) -> Value | None:
        if (whole := self.whole(value, mask)) is None:
            return None
        if not isinstance(otherwise, Value):
            otherwise = ir.constant(value.dtype.type(otherwise))
        return self.made("where.self", mask, whole, otherwise)


@_RULES.on("sum(x, _, False, None)")
def _total(call: Call, work: _Unmasking, x: Value) -> Value | None:
    if x.dtype.kind != "f" or (mask := work.mask(x)) is None or len(x.shape) != 1:
        return None
    terms = work.chosen(mask, x, 0)
    return terms and work.made("sum", terms, None, False, None)


@_RULES.on("mean(x, _, False, None)")
def _mean(call: Call, work: _Unmasking, x: Value) -> Value | None:
    if (total := _total(call, work, x)) is None:
        return None
    count = work.add(ir.call_giving(Value((), x.dtype), "full", [], x.shape[0], x.dtype))
    return work.made("div.Tensor", total, count)


@_RULES.on("_index_backward(values, _, indices)")
def _into_zeros(
    call: Call, work: _Unmasking, values: Value, indices: list[Value | None]
) -> Value | None:
    mask = _mask_of(call.outputs[0].shape, indices)
    return mask and work.chosen(mask, values, 0)


@_RULES.on("index_put(old, indices, values, False)")
def _written_back(
    call: Call, work: _Unmasking, old: Value, indices: list[Value | None], values: Value
) -> Value | None:
    mask = _mask_of(old.shape, indices)
    return work.chosen(mask, values, old) if mask and values.dtype == old.dtype else None


@_RULES.on("index_put(old, indices, values, True)", "add_at(old, indices, values)")
def _added_back(
    call: Call, work: _Unmasking, old: Value, indices: list[Value | None], values: Value
) -> Value | None:
    if (mask := _mask_of(old.shape, indices)) is None or values.dtype != old.dtype:
        return None
    # Adding this zero changes no number, nor the sign of a zero.
    terms = work.chosen(mask, values, -0.0)
    return terms and work.made("add.Tensor", old, terms, 1)
