"""Chains of pointwise calls on large arrays, run one cache-sized block at a time."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeGuard

import numpy as np

from gradsmith._compiler import ir
from gradsmith._compiler.backends.python.templates import template_of
from runtime.kernels import blocks
from runtime.operators.operator import Operator

Maker = Callable[[ir.Graph], Callable[..., tuple[Any, ...]]]


class Chain(Operator):
    def __init__(self, function: Callable[..., tuple[Any, ...]]) -> None:
        forward = functools.partial(blocks.apply, function)
        super().__init__("blocked(Tensor[] tensors)", None, returns=list, forward=forward)


def _is_blockwise(node: ir.Node) -> TypeGuard[ir.Call]:
    if isinstance(node, ir.Nested) or len(node.outputs) != 1 or not node.outputs[0].shape:
        return False
    forward, value = node.operator.forward, node.outputs[0]
    return (
        "pointwise" in node.operator.kind
        and (type(forward) is np.ufunc or getattr(forward, "blockwise", False))
        and node.is_static
        and value.size >= blocks.LARGE
        and not node.is_random
        and any(operand.shape == value.shape for operand in node.operands)
    )


def _chains(graph: ir.Graph) -> list[ir.Node | list[ir.Call]]:
    """The nodes in an order that can run, with a list for each chain."""
    order: list[ir.Node | list[ir.Call]] = []
    chain: list[ir.Call] = []
    made: set[ir.Value] = set()
    for node in graph.nodes:
        if _is_blockwise(node):
            if chain and node.outputs[0].shape != chain[0].outputs[0].shape:
                order.append(chain)
                chain, made = [], set()
            chain.append(node)
            made.update(node.outputs)
        else:
            if not made.isdisjoint(node.operands):
                order.append(chain)
                chain, made = [], set()
            order.append(node)
    return [*order, chain] if chain else order


@ir.stage
def blocked(graph: ir.Graph, function_of: Maker) -> ir.Graph:
    """The graph with one call for each chain. `function_of` makes the code for a block."""
    return ir.throughout(graph, lambda part: _blocked(part, function_of))


def _blocked(graph: ir.Graph, function_of: Maker) -> ir.Graph:
    needed, nodes = set(graph.outputs), []
    for item in reversed(_chains(graph)):
        node = _joined(item, needed, function_of) if isinstance(item, list) else item
        needed.update(node.operands)
        nodes.append(node)
    return ir.Graph(graph.inputs, tuple(reversed(nodes)), graph.outputs)


def _joined(chain: list[ir.Call], needed: set[ir.Value], function_of: Maker) -> ir.Node:
    template = template_of(chain[0])
    if len(chain) == 1 and template is not None and template.ufunc:
        return chain[0]
    outputs = [value for node in chain for value in node.outputs if value in needed]
    # A constant with axes must be cut into blocks too, so it comes in as an argument.
    fixed = [v for node in chain for v in node.operands if v.constant is not None and v.shape]
    inner = {value: ir.Value(value.shape, value.dtype) for value in fixed}
    graph = ir.subgraph([ir.substituted(node, inner) for node in chain], outputs)
    outer = {new: old for old, new in inner.items()}
    given = [outer.get(value, value) for value in graph.inputs]
    return ir.Call(Chain(function_of(graph)), (given,), graph.outputs, chain[0].origin)
