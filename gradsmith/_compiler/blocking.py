"""Chains of pointwise calls on large arrays, run one cache-sized block at a time."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from gradsmith._compiler import ir, passes
from gradsmith._compiler.spelling import INFIX
from gradsmith._compiler.templates import template_of
from runtime.kernels import blocks
from runtime.operator import Operator

SCHEMA = "blocked(Tensor[] tensors) -> Tensor[]"
_STORE = 6  # Writing an array to memory and reading it back, in additions within the cache.


def _is_blockwise(node: ir.Node) -> bool:
    if isinstance(node, ir.Scan) or len(node.outputs) != 1 or not node.outputs[0].shape:
        return False
    forward, value = node.operator.forward, node.outputs[0]
    return (
        "pointwise" in node.operator.kind
        and (type(forward) is np.ufunc or getattr(forward, "blockwise", False))
        and node.is_static
        and value.size >= blocks.LARGE
        and not node.is_random
        and all(operand.shape in ((), value.shape) for operand in node.operands)
    )


def _chains(graph: ir.Graph) -> list[Any]:
    """The nodes in an order that can run, with a list for each chain."""
    order: list[Any] = []
    chain: list[ir.Node] = []
    made: set[ir.Value] = set()
    for node in graph.nodes:
        joins = _is_blockwise(node)
        if chain and (
            node.outputs[0].shape != chain[0].outputs[0].shape
            if joins
            else not made.isdisjoint(node.operands)
        ):
            order.append(chain)
            chain, made = [], set()
        if joins:
            chain.append(node)
            made.update(node.outputs)
        else:
            order.append(node)
    return [*order, chain] if chain else order


def blocked(graph: ir.Graph, function_of: Callable[[ir.Graph], Any]) -> ir.Graph:
    """The graph with one call for each chain. `function_of` makes the code for a block."""
    needed, nodes = set(graph.outputs), []
    for item in reversed(_chains(graph)):
        node = _joined(item, needed, function_of) if isinstance(item, list) else item
        needed.update(node.operands)
        nodes.append(node)
    return ir.Graph(graph.inputs, tuple(reversed(nodes)), graph.outputs)


def _joined(chain: list[ir.Call], needed: set[ir.Value], function_of: Any) -> ir.Node:
    template = template_of(chain[0])
    if len(chain) == 1 and template is not None and template.ufunc:
        return chain[0]
    outputs = [value for node in chain for value in node.outputs if value in needed]
    # A constant with axes must be cut into blocks too, so it comes in as an argument.
    fixed = [v for node in chain for v in node.operands if v.constant is not None and v.shape]
    inner = {value: ir.Value(value.shape, value.dtype) for value in fixed}
    graph = ir.subgraph([ir.substituted(node, inner) for node in chain], outputs)
    outer = {new: old for old, new in inner.items()}
    forward = functools.partial(blocks.apply, function_of(graph))
    operator = Operator(SCHEMA, None, {"tensors": "Tensor[]"}, returns=list, forward=forward)
    given = [outer.get(value, value) for value in graph.inputs]
    return ir.Call(operator, (given,), graph.outputs, chain[0].origin)


def _cost(node: ir.Call) -> int:
    """Roughly, in additions. NumPy vectorises its elementary functions well only for singles."""
    template = template_of(node)
    if template is not None and (template.ufunc in INFIX or template.ufunc == "negative"):
        return 1
    is_quick = node.operator.name in ("exp", "log", "sqrt", "sigmoid", "tanh", "relu", "abs")
    return 3 if is_quick and node.outputs[0].dtype.itemsize <= 4 else 2 * _STORE


def recomputing(program: ir.Program) -> ir.Program:
    """The program with a chain run again in the backward, where that costs less than saving it."""
    forward, backward = program.forward, program.backward
    chains = [item for item in _chains(forward) if isinstance(item, list)]
    if backward is None or not chains:
        return program
    saved = set(ir.free_values(backward))
    chained = {node: at for at, chain in enumerate(chains) for node in chain}
    makers = {value: at for node, at in chained.items() for value in node.outputs}
    stored = {*forward.inputs, *forward.outputs}  # These are in memory whatever is saved.
    for node in forward.nodes:
        stored.update(v for v in node.operands if makers.get(v) != chained.get(node))
    repeats: dict[ir.Value, list[ir.Node]] = {}
    twins: dict[ir.Value, ir.Value] = {}
    for chain in chains:
        spared = [v for node in chain for v in node.outputs if v in saved and v not in stored]
        part = passes.without_dead_code(ir.subgraph(chain, spared))
        reads = [v for v in ir.free_values(ir.Graph((), part.nodes, ())) if v.shape]
        gain = _STORE * len(spared) - _STORE // 2 * sum(value not in saved for value in reads)
        if spared and sum(_cost(node) for node in chain if node in part.nodes) < gain:
            own = {v: ir.Value(v.shape, v.dtype) for node in part.nodes for v in node.outputs}
            copies: list[ir.Node] = [
                ir.Call(
                    n.operator, ir.substituted(n, own).arguments, (own[n.outputs[0]],), n.origin
                )
                for n in chain
                if n.outputs[0] in own
            ]
            repeats.update(dict.fromkeys(spared, copies))
            twins.update({value: own[value] for value in spared})
    nodes: list[ir.Node] = []
    for node in backward.nodes:
        for value in node.operands:
            nodes += repeats.get(value, [])
            repeats.get(value, []).clear()
        nodes.append(ir.substituted(node, twins))
    return ir.Program(forward, ir.Graph(backward.inputs, tuple(nodes), backward.outputs))
