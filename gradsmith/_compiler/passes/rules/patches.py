"""Adds the gradient of a slice or an index into its region, so that loops cost linear time."""

from __future__ import annotations

from collections import Counter

from gradsmith._compiler import ir
from gradsmith._compiler.ir import Call, Value, primitives

# The calls that give their first argument with a part changed.
PUT = ir.Pattern("_slice_put | index_put | add_to_slice | add_at")

_RULES = ir.Rules[list[Call]]()
_SPARSE = "part := (_slice_backward | _index_backward)(values, _, where)"


@ir.stage
def with_patches(graph: ir.Graph) -> ir.Graph:
    return ir.throughout(graph, _patched)


def _patched(graph: ir.Graph) -> ir.Graph:
    calls = [node for node in graph.nodes if isinstance(node, Call) and _RULES.covers(node)]
    makers, uses = {node.outputs[0]: node for node in graph.nodes if node.outputs}, ir.uses(graph)
    changes: dict[ir.Node, list[Call]] = {}
    for call in calls:
        if found := _RULES.apply(call, uses, makers=makers):
            changes[call] = found
    if not changes:
        return graph
    return ir.without_dead_code(ir.spliced(graph, lambda node: changes.get(node, [node])))


@_RULES.on(f"add.Tensor(total, {_SPARSE}, 1)", f"add.Tensor({_SPARSE}, total, 1)")
def _added_in_place(
    call: Call, uses: Counter[Value], total: Value, part: Value, values: Value, where: object
) -> list[Call] | None:
    if uses[part] != 1 or not part.shape or total.shape != part.shape:
        return None
    operator = primitives.ADD_AT if type(where) is list else primitives.ADD_TO_SLICE
    return [Call(operator, (total, where, values), call.outputs, call.origin)]


@_RULES.on("_slice_backward(values, shape, key)")
def _written_into_zeros(
    call: Call, uses: Counter[Value], values: Value, shape: object, key: object
) -> list[Call]:
    zeros = ir.call("full", shape, 0, call.outputs[0].dtype, origin=call.origin)
    zeros.outputs[0].suggest_name(call.outputs[0].name)
    arguments = zeros.outputs[0], key, values
    return [zeros, Call(primitives.built_in("_slice_put"), arguments, call.outputs, call.origin)]
