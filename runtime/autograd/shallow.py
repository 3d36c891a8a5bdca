"""The backward pass of a scalar whose node leads straight to leaves, as a compiled loss's does.

It does what the engine would, without the bookkeeping that costs more than such a node. A class of
nodes asks for it with `runs_alone`, which promises that its backward queues no callback.
"""

from __future__ import annotations

from contextvars import copy_context
from typing import Any

import numpy as np

from runtime.autograd.accumulators import Eager
from runtime.autograd.engine import name_node
from runtime.autograd.visits import Visitor, is_row_major
from runtime.dispatch.gradients import has_nan
from runtime.dispatch.saved import open_levels
from runtime.graph.nodes import AccumulateGrad
from runtime.graph.recording import mode
from runtime.memory import write_log
from runtime.memory.ownership import unshared
from runtime.tensor import Tensor, wrap


def run(root: Tensor, retain_graph: bool) -> bool:
    """Add the root's gradient to its leaves, or return False and do nothing."""
    node: Any = root._edge
    state = mode.__dict__
    if not getattr(type(node), "runs_alone", False) or node.extras is not None:
        return False
    if node.shape != () or node.saved is None or node.seq <= write_log.latest:
        return False
    if open_levels or root._box is not None or state["monitors"]:
        return False
    if state["interceptor"] is not None or state["sorted"]:
        return False
    edges: list[Any] = [edge for edge in node.edges if edge is not None]
    for edge in edges:
        if type(edge) is not AccumulateGrad or edge.extend().hooks:
            return False
    if len(set(edges)) < len(edges):
        return False
    enabled, record = state["enabled"], state["record"]
    try:
        state["enabled"], state["record"] = False, None
        done = copy_context().run(_run, node, retain_graph)
        state["enabled"], state["record"] = enabled, record  # Ctrl-C may cut either short.
    except Exception as error:
        name_node(error, node)
        raise
    finally:
        state["enabled"], state["record"] = enabled, record
    return done


def _run(node: Any, retain_graph: bool) -> bool:
    np.seterr(all="ignore")  # It runs in a context of its own.
    grads = [*node.on_arrays(node.dtype.type(1), node.edges, node.saved, node.options)]
    if any(map(has_nan, grads)):
        return False
    if node.saved and not retain_graph:
        node.saved = None
    for at, edge in enumerate(node.edges):
        if edge is None:
            continue
        grad, grads[at], leaf = grads[at], None, edge.tensor()
        if unshared(grad) and grad.shape == edge.shape and grad.dtype is edge.dtype:
            with edge.lock:
                is_first = leaf is not None and leaf._edge is edge and leaf._grad is None
                if is_first and grad.flags.c_contiguous and is_row_major(leaf):
                    leaf._grad = wrap(grad)
                    continue
        if grad is not None:
            visitor = Visitor(Eager(False), None, True, False)
            visitor.accumulator.add(edge, grad, node.seq)
            del grad
            visitor.visit(edge, ())
    return True
