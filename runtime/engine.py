"""The backward pass: count dependencies, prune, run what is ready, and free as it goes."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from heapq import heappop, heappush
from typing import Any

import numpy as np

from runtime import dispatch, memory
from runtime.accumulators import Eager, Sorted
from runtime.graph import Bare, Node
from runtime.kernels.blocks import LARGE
from runtime.recording import mode
from runtime.saved import open_levels
from runtime.tensor import Tensor
from runtime.visits import Visitor

_FIRST = -math.inf


def count_dependencies(roots: Sequence[Node]) -> dict[Node, int]:
    """For each node that the roots lead to, how many edges point at it."""
    counts = dict.fromkeys(roots, 0)
    stack = list(counts)
    while stack:
        for edge in stack.pop().edges:
            if edge in counts:
                counts[edge] += 1
            elif edge is not None:
                counts[edge] = 1
                stack.append(edge)
    return counts


def prune(
    roots: Sequence[Node], targets: Mapping[Node, Any]
) -> tuple[dict[Node, int], dict[Node, tuple[Any, ...]] | None]:
    """The counts among the nodes that lead to a target, and the edges of each that do.

    Where every path ends at a target, which is usual, there is no such plan.
    """
    oldest = min(target.seq for target in targets)
    reached = dict.fromkeys(roots, 0)
    stack = list(reached)
    whole = True
    while stack:
        node = stack.pop()
        leads_on = False
        for edge in node.edges:
            if edge is None:
                continue
            leads_on = True
            if edge in reached:
                reached[edge] += 1
            elif edge.seq >= oldest:
                reached[edge] = 1
                stack.append(edge)
            else:  # Edges point back in time, so history from before the targets is not walked.
                whole = False
        if not leads_on and node not in targets:
            whole = False
    if whole:
        return reached, None
    counts: dict[Node, int] = {}
    plan = {}
    for node in sorted(reached, key=lambda node: node.seq):
        wanted = tuple([edge if edge in counts else None for edge in node.edges])
        if node in targets or any(wanted):
            counts[node], plan[node] = 0, wanted
            for edge in wanted:
                if edge is not None:
                    counts[edge] += 1
    return counts, plan


def run(
    roots: Sequence[Tensor],
    seeds: Sequence[Tensor],
    inputs: Sequence[Tensor] | None,
    *,
    retain_graph: bool,
    create_graph: bool,
    accumulate: bool,
    pruned: Any = None,
) -> dict[Node, Tensor]:
    """Send each seed back from its root, to `inputs` or else to every leaf.

    The gradients are added to `.grad` if `accumulate`, and otherwise returned by edge. All state
    is local, so passes can nest, run side by side in threads, and fail without leaving a trace.
    A caller that has `prune`'s answer for these roots and inputs may pass it.
    """
    edges = [root._edge for root in roots]
    targets = None if inputs is None else {tensor._edge: tensor for tensor in inputs}
    if pruned is not None:
        counts, plan = pruned[0].copy(), pruned[1]
    else:
        counts, plan = prune(edges, targets) if targets else (count_dependencies(edges), None)
    tensors = (
        create_graph
        or bool(open_levels)
        or mode.interceptor is not None
        or any(tensor._box is not None for tensor in (*roots, *seeds))
        or (dispatch.boxes_recorded and any(node.extras and node.extras.boxed for node in counts))
    )
    accumulator = (Sorted if mode.sorted else Eager)(tensors)
    visitor = Visitor(accumulator, targets, accumulate, create_graph)
    before = mode.swap(enabled=create_graph, current_pass=visitor)
    try:
        with np.errstate(all="ignore"):
            for edge, seed in zip(edges, seeds, strict=True):
                if edge in counts:
                    accumulator.add(edge, seed if tensors else seed._array, memory.tick())
            _sweep(edges, counts, plan, visitor, retain_graph)
        visitor.finish()
    finally:
        mode.swap(**before)
    return visitor.captured


def _sweep(
    roots: Sequence[Node],
    counts: dict[Node, int],
    plan: dict[Node, tuple[Any, ...]] | None,
    visitor: Visitor,
    retain_graph: bool,
) -> None:
    """Run each node once all its gradients are in.

    Of the ready nodes the latest runs first, which retraces the forward pass and so keeps few
    gradients alive. Leaves go before all, so that their hooks can overlap with the rest.
    """
    accumulator = visitor.accumulator
    sums, waiting = accumulator.sums, accumulator.waiting
    # The short path is for plain arrays and nodes with nothing attached. It does inline what
    # `visitor.visit` and `accumulator.add` do in general.
    short = not (accumulator.tensors or mode.sorted or mode.strong_zero or mode.monitors)
    # On the short path a ready node carries its gradient, and `sums` holds only unfinished ones.
    ready: list[tuple[Any, Node, Any]] = []
    for node in dict.fromkeys(roots):
        if counts.get(node) == 0:
            heappush(ready, (-node.seq, node, None))
    try:
        while ready:
            rank, node, grad = heappop(ready)
            wanted = node.edges if plan is None else plan[node]
            saved = node.saved
            if (
                grad is not None
                and type(node) is Bare
                and saved is not None
                and (-rank > memory.latest or memory.unwritten(saved, -rank))
                and node not in waiting
            ):
                grads = node.rule.on_arrays(grad, wanted, saved, node.options)
            else:
                if grad is not None:
                    sums[node], grad = grad, None
                grads = visitor.visit(Bare.settle(node) if type(node) is Bare else node, wanted)
                if not any(wanted):
                    continue
            if saved and not retain_graph:
                node.saved = saved = None
            at = -1
            for edge in wanted:
                at += 1
                if edge is None:
                    continue
                grad = grads[at]
                if grad is None:
                    pass
                elif not (short and grad.shape == edge.shape and grad.dtype is edge.dtype):
                    accumulator.add(edge, grad, node.seq)
                    grad = None
                elif edge in sums:
                    if grad.size < LARGE:
                        grad = sums.pop(edge) + grad
                    else:
                        accumulator.add(edge, grad, node.seq)
                        grad = None
                count = counts[edge]
                if count > 1:
                    counts[edge] = count - 1
                    if grad is not None:
                        sums[edge] = grad
                else:
                    if grad is None and short:
                        grad = sums.pop(edge, None)
                    heappush(ready, (-edge.seq if edge.edges else _FIRST, edge, grad))
            grads = None  # The next node may reuse a buffer only if nothing else holds it.
    except Exception as error:
        name_node(error, node)
        raise


def name_node(error: Exception, node: Node) -> None:
    """Add the node's name to an exception, which keeps its type."""
    where = f"in {node.name()}"
    if len(error.args) == 1 and isinstance(error.args[0], str) and str(error) == error.args[0]:
        if node.name() not in error.args[0]:
            error.args = (f"{error.args[0]} ({where})",)
    else:
        error.add_note(where)
