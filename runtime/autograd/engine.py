"""The backward pass: count dependencies, prune, run what is ready, and free what was saved.

A pass is plain arithmetic until a NaN is about to reach the user. Then it starts again, carefully:
see `runtime.autograd.zeros`. So a node's saved values are kept until no such second pass can need them.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextvars import copy_context
from heapq import heapify, heappop, heappush
from typing import Any

import numpy as np

from runtime.autograd import cones
from runtime.autograd.accumulators import Eager, Sorted
from runtime.autograd.careful import Careful
from runtime.autograd.leaves import add_to_leaf
from runtime.autograd.planning import Counts, Plan, planned
from runtime.autograd.trail import PILED, Trail
from runtime.autograd.visits import Spoiled, Visitor
from runtime.autograd.zeros.marks import as_seed, is_marked
from runtime.autograd.zeros.motion import Motion
from runtime.dispatch import general
from runtime.dispatch.gradients import fitted, has_nan
from runtime.dispatch.saved import buffers_of, open_levels
from runtime.graph.nodes import AccumulateGrad, Node, Recorded
from runtime.graph.recording import mode, switched
from runtime.kernels.blocks import LARGE
from runtime.memory import write_log
from runtime.memory.ownership import unshared
from runtime.scopes import QUIET
from runtime.tensor import Tensor

_FIRST = -math.inf


def run(
    roots: Sequence[Tensor],
    seeds: Sequence[Tensor],
    inputs: Sequence[Tensor] | None,
    *,
    retain_graph: bool,
    create_graph: bool,
    accumulate: bool,
    pruned: tuple[Counts, Plan] | None = None,
    is_part: bool = False,
) -> dict[Node, Tensor]:
    """Send each seed back from its root, to `inputs` or else to every leaf.

    The gradients are added to `.grad` if `accumulate`, and otherwise returned by edge. All state
    is local, so passes can nest, run side by side in threads, and fail without leaving a trace.
    A caller that has `prune`'s answer for these roots and inputs may pass it.

    A pass that `is_part` of another derivative leaves NaN for that one to find. If its seeds are
    marked with their exact zeros, so are its results.
    """
    edges = [root._edge for root in roots]
    targets = None if inputs is None else {tensor._edge: tensor for tensor in inputs}
    counts, plan = planned(edges, targets) if pruned is None else (pruned[0].copy(), pruned[1])
    if cones.marker is not None and (markers := cones.markers_in(counts)):
        options = {"inputs": inputs, "create_graph": create_graph, "accumulate": accumulate}
        found = cones.corrected(run, markers, counts, roots, seeds, is_part=is_part, **options)
        for node in () if retain_graph else counts:
            if node.saved and (plan is None or any(plan[node])):
                node.saved = None
        return found
    interceptor = mode.interceptor
    if accumulate and mode.current_pass is not None:
        mode.current_pass.has_nested = True
    boxed = general.boxes_recorded and any(node.extras and node.extras.boxed for node in counts)
    has_boxes = (
        boxed
        or bool(open_levels)
        or interceptor is not None
        or any(tensor._box is not None for tensor in (*roots, *seeds))
    )
    tensors = create_graph or has_boxes
    visitor = Visitor(
        (Sorted if mode.sorted else Eager)(tensors), targets, accumulate, create_graph
    )
    if tensors and not (boxed or interceptor or mode.sorted or mode.monitors):
        visitor.keeps_sums = all([buffers_of(seed._payload) for seed in seeds])
    if is_part:
        careful = any(map(is_marked, seeds))
    elif interceptor is not None:
        careful, interceptor.saw_derivative = interceptor.careful, True
    else:
        careful, visitor.is_spoiled = False, _box_has_nan if boxed else has_nan
    pairs = zip(edges, seeds, strict=True)
    trail = Trail([pair for pair in pairs if pair[0] in counts], retain_graph)
    try:
        if not careful:
            try:
                with switched(enabled=create_graph, current_pass=visitor, careful=False):
                    start = trail.start if tensors else [(e, s._array) for e, s in trail.start]
                    copy_context().run(_sweep, start, counts, plan, visitor, trail)
            except Spoiled:
                careful = True
        if careful:
            visitor = _carefully(visitor, trail, is_part)
    finally:
        trail.free()
    if visitor.callbacks:
        with switched(enabled=create_graph, current_pass=visitor):
            visitor.finish()
    return visitor.captured


def gradients(
    outputs: Sequence[Tensor],
    seeds: Sequence[Tensor | None],
    inputs: Sequence[Tensor],
    *,
    create_graph: bool,
    retain_graph: bool = True,
    pruned: tuple[Counts, Plan] | None = None,
    is_part: bool = False,
) -> list[Tensor | None]:
    """The gradient of each input, or None if no output that has a seed and a history leads to it."""
    roots, live = [], []
    for output, seed in zip(outputs, seeds, strict=True):
        if seed is not None and output._edge is not None:
            roots.append(output)
            live.append(seed)
    wanted = [tensor for tensor in inputs if tensor._edge is not None]
    if not (roots and wanted):
        return [None] * len(inputs)
    found = run(
        roots,
        live,
        wanted,
        retain_graph=retain_graph,
        create_graph=create_graph,
        accumulate=False,
        pruned=pruned,
        is_part=is_part,
    )
    return [found.get(tensor._edge) for tensor in inputs]


def run_alone(root: Tensor, retain_graph: bool) -> bool:
    """The whole pass of a scalar whose one node leads straight to plain leaves, as a compiled loss's.

    There is nothing to count or to order, which would cost more than such a node. It returns False,
    having changed nothing, wherever `run` is needed.
    """
    node, state = root._edge, mode.__dict__
    if node is None or not node.runs_alone or node.extras is not None or node.shape != ():
        return False
    if node.saved is None or node.seq <= write_log.latest or open_levels or root._box is not None:
        return False
    if state["monitors"] or state["interceptor"] or state["current_pass"]:
        return False
    edges = [edge for edge in node.edges if edge is not None]
    for edge in edges:
        if type(edge) is not AccumulateGrad or edge.extend().hooks:
            return False
    if len(set(edges)) < len(edges):
        return False
    before = state["enabled"], state["record"]
    try:
        state["enabled"], state["record"] = False, None
        done = QUIET.copy().run(_alone, node, retain_graph)
        state["enabled"], state["record"] = before  # Ctrl-C may cut either of the two short.
    except Exception as error:
        _name_node(error, node)
        raise
    finally:
        state["enabled"], state["record"] = before
    return done


def _alone(node: Any, retain_graph: bool) -> bool:
    grads = node.alone()
    if grads is None:
        return False
    if not retain_graph:
        node.saved = None
    for edge in reversed(node.edges):
        grad = grads.pop()
        if edge is not None and grad is not None:
            if grad.shape != edge.shape or grad.dtype is not edge.dtype:
                grad = fitted(grad, edge)
            owned = unshared(grad)
            add_to_leaf(edge, grad, owned)
    return True


def _box_has_nan(grad: object) -> bool:
    """Ranks must all start again or none, and only a sharded gradient is the same for all."""
    if isinstance(grad, list | tuple):
        return any(map(_box_has_nan, grad))
    return isinstance(grad, Tensor) and grad._box is not None and grad._box.has_nan()


def _carefully(first: Visitor, trail: Trail, is_part: bool) -> Visitor:
    counts, plan = planned([edge for edge, _ in trail.start], first.targets)
    # If this pass is differentiated in turn, a zero must stay exact for that derivative too.
    within = None if first.create_graph or is_part else counts
    targets = first.targets or {}
    since = min((target.seq for target in targets), default=0)
    visitor = Careful(first, Motion(within, () if is_part else targets, since, gradients), is_part)
    with switched(enabled=first.create_graph, current_pass=visitor, careful=not mode.interceptor):
        start = [(e, as_seed(g) if isinstance(g, Tensor) else g) for e, g in trail.start]
        copy_context().run(_sweep, start, counts, plan, visitor, trail)
    return visitor


def _sweep(
    start: Sequence[tuple[Node, Any]],
    counts: Counts,
    plan: Plan,
    visitor: Visitor,
    trail: Trail,
) -> None:
    """Run each node once all its gradients are in.

    Of the ready nodes the latest runs first, which retraces the forward pass and so keeps few
    gradients alive. Leaves go before all, so that their hooks can overlap with the rest.
    """
    np.seterr(all="ignore")  # It runs in a context of its own.
    accumulator, ran = visitor.accumulator, trail.ran
    sums, waiting = accumulator.sums, accumulator.waiting
    for edge, grad in start:
        accumulator.add(edge, grad, write_log.tick())
    # The short path is for plain arrays and nodes with nothing attached. It does inline what
    # `visitor.visit` and `accumulator.add` do in general.
    short = not (accumulator.tensors or mode.sorted or mode.monitors)
    plain_leaves = visitor.accumulate and visitor.is_spoiled is has_nan
    # On the short path a ready node carries its gradient, and `sums` holds only unfinished ones.
    ready: list[tuple[Any, Node, Any]] = []
    for node in dict.fromkeys(edge for edge, _ in start):
        if counts.get(node) == 0:
            heappush(ready, (-node.seq, node, None))
    try:
        while ready:
            rank, node, grad = heappop(ready)
            wanted: tuple[Any, ...] = node.edges if plan is None else plan[node]
            saved = node.saved
            if (
                grad is not None
                and type(node) is Recorded
                and node.extras is None
                and saved is not None
                and (-rank > write_log.latest or write_log.unwritten(saved, -rank))
                and node not in waiting
            ):
                grads = node.rule.on_arrays(grad, wanted, saved, node.options)
            elif (
                grad is not None
                and type(node) is AccumulateGrad
                and plain_leaves
                and not node.extend().hooks
                and node not in waiting
                and visitor.piled <= PILED
            ):
                if has_nan(grad):
                    raise Spoiled
                visitor.done[node, "kept"] = None
                visitor.piled += grad.nbytes
                owned = unshared(grad)
                add_to_leaf(node, grad, owned)
                continue
            else:
                if grad is not None:
                    sums[node], grad = grad, None
                extras = node.extras
                if visitor.piled > PILED or (extras is not None and extras.hooks and node.edges):
                    trail.move_on(visitor, ready)
                if ready and node.blockwise and math.prod(node.shape) >= LARGE:
                    _hurry_views(ready, sums)
                grads = visitor.visit(node, wanted)
                if not any(wanted):
                    continue
            if saved and ran is not None:
                ran.append(node)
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
        _name_node(error, node)
        raise


def _hurry_views(ready: list[tuple[Any, Node, Any]], sums: dict[Node, Any]) -> None:
    """The gradient of a view is freed by adding it to a sum that exists, so it need not wait."""
    for at, (_, node, grad) in enumerate(ready):
        if node.view is not None and node.edges[0] in sums:
            ready[at] = _FIRST, node, grad
    heapify(ready)


def _name_node(error: Exception, node: Node) -> None:
    """Add the node's name to an exception, which keeps its type."""
    where = f"in {node.name()}"
    if len(error.args) == 1 and isinstance(error.args[0], str) and str(error) == error.args[0]:
        if node.name() not in error.args[0]:
            error.args = (f"{error.args[0]} ({where})",)
    else:
        error.add_note(where)
