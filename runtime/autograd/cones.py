"""Second derivatives through the tip of a cone: `abs`, a norm or a distance, where it is 0.

The slope at a tip is 0 by convention. That is the true slope of a smooth function f(r) of the
length r, since f'(0) = 0. But the same convention would make its Hessian 0 too.

A Hessian is always taken along some direction v. Along v the length grows at the *rate* cone(v),
and its gradient u is the one at the point v. With those two in place of the convention, the chain
rule gives u f''(0) cone(v) = f''(0) v, however f is written. So each mode has only to find v.

- Where forward mode takes part, v is the tangent of the cone's input.
- In reverse over reverse, it is the cotangent that reaches the cone's gradient, which the first
  pass has marked with `_at_tip`. One more pass takes the rates through f'' and no further than the
  cones, and another takes the outcome on from there along u. So at a true kink, what does not move
  the tip keeps the derivative that the convention gives it.
- If that Hessian is differentiated again, it matters that f' depends on the other inputs y too, by
  r ∂f''/∂y. So a last pass takes f'' to those inputs, seeded with r as it is just beside the tip.
"""

from __future__ import annotations

import collections
import functools
import math
import weakref
from collections.abc import Callable, Collection, Iterable, Sequence
from contextvars import ContextVar, copy_context
from typing import Any, NamedTuple

from runtime.autograd.zeros.marks import is_marked, live_in, marked, unmarked
from runtime.autograd.zeros.masks import may_hold
from runtime.dispatch import saved
from runtime.dispatch.boxes import Interpreter, detach
from runtime.dispatch.gradients import ZERO, fitted
from runtime.graph.nodes import Edges, Node, Values
from runtime.graph.recording import mode, switched
from runtime.memory import write_log
from runtime.operators.registry import ops
from runtime.tensor import Tensor, make

Gradients = dict[Node, Tensor]

marker: type[Node] | None = None  # The node of `_at_tip`, once a graph may hold one.
_stamps: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()  # Of first passes.
_pushed: weakref.WeakKeyDictionary[Node, tuple[Any, list[Tensor]]] = weakref.WeakKeyDictionary()
_replays: weakref.WeakKeyDictionary[Node, list[tuple[int, list[Any]]]] = weakref.WeakKeyDictionary()


class Departure(NamedTuple):
    """A direction for each of a cone's inputs, and the cone at that point."""

    direction: list[Tensor]
    rate: Tensor


class Directions:
    """What the passes of one second derivative know of v."""

    def __init__(self, markers: Iterable[Node], nodes: Collection[Node]) -> None:
        self.cones = [_by_operators(n) for n in nodes if n.rule.cone is not None]
        self.reached: dict[Node, Node] = {}  # For each cone, the one that its marker names.
        self.replays = [(node, *replay) for node in nodes for replay in _replays.get(node, ())]
        self.markers = set(markers)
        self.cotangents: dict[Node, Tensor] = {}  # What reached each marker.
        self.stage = "listening"  # Then "growing", "leaving" and "drifting".
        self.heard: dict[Node, Departure] = {}
        self.grown: dict[Node, Departure] = {}  # The same, with what the rates of inner cones add.
        self.grown_by: Any = None

    def at_marker(self, node: Node, grad: Tensor) -> list[Any]:
        cone, (place, _) = node.edges[2], node.options
        if self.stage == "listening":
            self.cotangents[node] = ops.clone(unmarked(grad))
        if self.stage != "growing" or cone not in self.heard:
            return [grad, None, None]
        if self.grown_by is not mode.current_pass:  # A pass starts again after a NaN.
            self.grown_by, self.grown = mode.current_pass, dict(self.heard)
        before = self.grown[cone]
        direction = list(before.direction)
        direction[place] = direction[place] + unmarked(grad)
        after = self.grown[cone] = _departure(cone, direction)
        return [grad, _at_tips(cone, after.rate - before.rate, node.edges[1] or cone), None]


_found: ContextVar[Directions | None] = ContextVar("directions", default=None)


def markers_in(nodes: Iterable[Node]) -> list[Node]:
    """Those whose direction a pass must find, unless it is one of the passes that do so."""
    found = [n for n in nodes if n.rule is marker]
    for node in found:
        _by_operators(node)
    under_way = _found.get()
    is_own = under_way and (under_way.stage == "drifting" or under_way.markers.issuperset(found))
    return [] if is_own or _is_hasty() else found


def corrected(
    run: Callable[..., Gradients],
    markers: Sequence[Node],
    nodes: Collection[Node],
    roots: Sequence[Tensor],
    seeds: Sequence[Tensor],
    **options: Any,
) -> Gradients:
    """The engine's `run`, with what the tips add to it. The graph is retained."""
    found = Directions(markers, nodes)
    options["retain_graph"] = True
    context = copy_context()
    context.run(_found.set, found)
    run = functools.partial(context.run, run)
    totals = run(roots, seeds, **options)
    options["is_part"] = False
    first_passes = collections.defaultdict(list)
    for node in sorted(found.cotangents):
        first_passes[node.options[1]].append(node)
    with switched(enabled=options["create_graph"]):
        for group in first_passes.values():
            shares = _through_curvature(run, found, group, options["create_graph"])
            if shares:
                found.stage = "leaving"
                starts = [make(share._payload, cone) for cone, share in shares.items()]
                _add(totals, run(starts, list(shares.values()), **options))
            if options["create_graph"] or saved.open_levels:
                _add(totals, _drifted(run, found, group, options))
    return totals


def _drifted(
    run: Callable[..., Gradients], found: Directions, markers: Sequence[Node], options: Any
) -> Gradients:
    """The rates times r ∂f''/∂y. That is zero at the tips, but its derivative is not."""
    found.cotangents |= {node: detach(found.cotangents[node]) for node in markers}
    with switched(enabled=True):
        shares = _through_curvature(run, found, markers, True)
    moving = [cone for cone, share in shares.items() if share._edge]
    drifts = []
    for cone in moving:
        pairs = zip(found.grown[found.reached[cone]].direction, _inputs(cone), strict=True)
        beside = _departure(cone, [detach(v) + (x - detach(x)) for v, x in pairs]).rate
        drifts.append(_at_tips(cone, beside - detach(beside)))
    found.stage = "drifting"
    return run([shares[cone] for cone in moving], drifts, **options) if moving else {}


def _through_curvature(
    run: Callable[..., Gradients], found: Directions, markers: Sequence[Node], create_graph: bool
) -> Gradients:
    """f'' times the rates, at each cone that one first pass has marked."""
    directions, slopes = {}, {}
    for node in markers:
        cone = _by_operators(node.edges[2])
        if cone not in directions:
            directions[cone], slopes[cone] = list(map(ops.zeros_like, _inputs(cone))), node.edges[1]
        directions[cone][node.options[0]] = found.cotangents[node]
    found.stage = "growing"
    found.heard = found.grown = {cone: _departure(cone, v) for cone, v in directions.items()}
    rates = {c: _at_tips(c, found.heard[c].rate, edge) for c, edge in slopes.items() if edge}
    moving = {cone: rate for cone, rate in rates.items() if _counts(rate)}
    if not moving:
        return {}
    # In a graph that was compiled and replayed, a marker names a second call of its cone.
    twins = {_call(cone): cone for cone in directions}
    found.reached = {
        c: c if c in directions else twins[_call(c)] for c in found.cones if _call(c) in twins
    }
    pairs = [(slopes[cone], rate) for cone, rate in moving.items()]
    doors = {
        node.output(at): inner
        for node, since, outputs in found.replays
        for at, inner in enumerate(outputs)
        if inner and any(since < cone.seq <= inner.seq for cone in directions)
    }
    targets = list(map(_by_operators, found.reached))
    shares = _pulled(run, pairs, [*targets, *doors], create_graph)
    if inside := [(doors[edge], shares.pop(edge)) for edge in doors if edge in shares]:
        _add(shares, _pulled(run, inside, targets, create_graph))
    shares = {cone: _at_tips(cone, share) for cone, share in shares.items()}
    return {cone: share for cone, share in shares.items() if _counts(share)}


def _pulled(
    run: Callable[..., Gradients],
    seeds: Sequence[tuple[Node, Tensor]],
    targets: Sequence[Node],
    create_graph: bool,
) -> Gradients:
    return run(
        [make(seed._payload, edge) for edge, seed in seeds],
        [seed for _, seed in seeds],
        inputs=[make(ops.zeros(edge.shape, dtype=edge.dtype)._payload, edge) for edge in targets],
        retain_graph=True,
        create_graph=create_graph,
        accumulate=False,
    )


def _add(totals: Gradients, parts: Gradients) -> None:
    for edge, part in parts.items():
        totals[edge] = totals[edge] + part if edge in totals else part


def replayed(node: Node, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
    """Note that a first pass has gone through a new graph, in which the node's cones now stand."""
    if marker is not None and inputs:
        since = min(tensor._edge.seq for tensor in inputs)
        _replays.setdefault(node, []).append((since, [tensor._edge for tensor in outputs]))


def body(node: Node, grad: Tensor, wanted: Edges, values: Sequence[Any]) -> Sequence[Any]:
    """What stands for `on_tensors` at a cone or a marker."""
    found = _found.get()
    if node.rule is marker:
        if found is not None and node in found.markers:
            return found.at_marker(node, grad)
        return [grad, None, _flag(node, grad) if wanted[2] and _is_hasty() else None]
    level, direction = _pushed.get(node, (None, None))
    if found is not None and node in found.reached:
        if found.stage in ("growing", "drifting"):  # What reaches the tips ends there.
            grad = ops.where(_tips(node, _inputs(node, values)), 0, grad)
            return _marked(node, grad, wanted, values, node.options)
        level, (direction, rate) = None, found.grown[found.reached[node]]
    elif direction is not None:
        rate = _departure(node, direction).rate
    else:
        return _marked(node, grad, wanted, values, node.options)
    tips = _tips(node, _inputs(node, values))
    if level is not None and level.open:  # The gradient keeps its value, and gains a tangent.
        share = make(ops.where(tips, grad - detach(grad), 0)._payload)
    else:
        share, grad = ops.where(tips, grad, 0), ops.where(tips, 0, grad)
    share = ops.reshape(share, rate.shape)
    there = node.cone.what_is_saved(_arguments(node, direction), [rate], node.inputs)
    if rate._edge is None:
        parts = node.on_tensors(share, wanted, *there)
    else:  # The direction is a variable itself, and its value may be 0.
        parts = _marked(rate._edge, share, wanted, *there)
    return list(map(_sum, _marked(node, grad, wanted, values, node.options), parts, wanted))


def pushed(node: Node, level: Interpreter, direction: Sequence[Tensor]) -> None:
    """Note that a level of forward mode has left this cone's tips in that direction."""
    _pushed[_by_operators(node)] = level, [ops.clone(detach(part)) for part in direction]


def _marked(
    node: Node, grad: Tensor, wanted: Edges, values: Sequence[Any], options: Values
) -> Sequence[Any]:
    """A cone's gradients, marked so that a second pass finds what it needs."""
    global marker
    grads = node.on_tensors(grad, wanted, values, options)
    if not (mode.enabled and grad._edge):
        return grads
    length = node.cone.dispatch(*_arguments(node, _inputs(node, values)))
    if not may_hold(length == 0):
        return grads
    stamp = _stamps.setdefault(mode.current_pass, write_log.tick())
    operands = unmarked(grad), make(length._payload, node)
    results = list(grads)
    for place, (part, edge) in enumerate(zip(grads, wanted, strict=True)):
        if edge is not None and isinstance(part, Tensor):
            part = fitted(part, edge)
            tagged = ops._at_tip(unmarked(part), *operands, place, stamp)
            marker = tagged._edge.rule
            results[place] = marked(tagged, live_in(part)) if is_marked(part) else tagged
    return results


def _is_hasty() -> bool:
    """A first trace leaves the extra passes out. After a NaN there is a careful one."""
    return mode.interceptor is not None and not mode.interceptor.careful


def _flag(node: Node, grad: Tensor) -> Tensor:
    """A gradient for a marker's cone: NaN at the tips that the cotangent moves, and else 0."""
    cone = node.edges[2]
    direction = [ops.zeros_like(x) for x in _inputs(cone)]
    direction[node.options[0]] = detach(grad)
    rates = _at_tips(cone, _departure(cone, direction).rate)
    return ops.zeros_like(rates).masked_fill(rates != 0, math.nan)


def _call(cone: Node) -> tuple[Any, ...]:
    """Cones that agree in this are left in the same direction, and at the same rate."""
    return cone.rule, cone.edges, repr(cone.options)


def _by_operators(node: Node) -> Node:
    node.extend().needs_operators = True
    return node


def _inputs(node: Node, values: Sequence[Any] | None = None) -> list[Tensor]:
    found = saved.tensors(node, saved.payloads(node)) if values is None else values
    named = dict(zip(node.saves, found, strict=True))
    return [unmarked(named[name]) for name in node.inputs]


def _arguments(node: Node, inputs: Sequence[Tensor]) -> list[Any]:
    """Those of the node's call, with these inputs. One that no formula reads has its default."""
    known = dict(zip((*node.notes, *node.inputs), (*node.options, *inputs), strict=True))
    pairs = zip(node.cone.names, node.cone.signature.parameters.values(), strict=False)
    return [known.get(name, parameter.default) for name, parameter in pairs]


def _tips(node: Node, inputs: Sequence[Tensor]) -> Tensor:
    length = node.cone.dispatch(*_arguments(node, [detach(x) for x in inputs]))
    return ops.reshape(length == 0, node.shape)


def _departure(node: Node, direction: list[Tensor]) -> Departure:
    return Departure(direction, node.cone.dispatch(*_arguments(node, direction)))


def _at_tips(node: Node, values: Tensor, like: Node | None = None) -> Tensor:
    """One value for each element of a cone, kept at its tips only, in the shape of `like`."""
    kept = ops.where(_tips(node, _inputs(node)), ops.reshape(values, node.shape), 0)
    return kept if like is None else ops.reshape(kept, like.shape)


def _counts(values: Tensor) -> bool:
    """A zero still counts if it will be differentiated."""
    return values._edge is not None or may_hold(values != 0)


def _sum(total: object, part: object, edge: Node | None) -> Any:
    terms = [fitted(term, edge) for term in (total, part) if edge and isinstance(term, Tensor)]
    return functools.reduce(ops.add, terms) if terms else ZERO
