"""Simplifications. Each is a function from a graph to a graph that gives the same values."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from gradsmith._compiler import ir
from gradsmith._compiler.ir import primitives
from gradsmith._compiler.passes import ordering
from gradsmith._compiler.passes.hoisting import hoisted
from gradsmith._compiler.passes.rules import identities, products
from gradsmith._compiler.passes.rules.patches import SPARSE
from gradsmith._compiler.passes.rules.reshaping import as_written
from runtime.dispatch import general

_FEW = 4096  # Elements.


@ir.stage
def before_derivation(graph: ir.Graph) -> ir.Graph:
    """What is hoisted now is differentiated once, and not on every step."""
    return products.gathered(hoisted(as_written(graph), _has_linear_gradient))


def _has_linear_gradient(node: ir.Node) -> bool:
    """A gradient from elsewhere need not be linear, as a clip is not, so its calls stay apart."""
    return node.is_static and all(
        part.operator is primitives.DETACH or part.operator.built_in
        for part in ir.walk([node])
        if isinstance(part, ir.Call)
    )


class Simplifier:
    """Folds constants, applies identities and merges equal calls, all in one walk."""

    def __init__(self, fold_arrays: bool = True) -> None:
        self.fold_arrays = fold_arrays
        self.replaced: dict[ir.Value, ir.Value] = {}
        self.makers: dict[ir.Value, ir.Call] = {}
        self.calls: dict[Hashable, ir.Node] = {}
        self.scalars: dict[Hashable, ir.Value] = {}

    def rewritten(self, graph: ir.Graph) -> ir.Graph:
        nodes: list[ir.Node] = []
        for node in graph.nodes:
            self.add(node, nodes)
        outputs = tuple(self.replaced.get(value, value) for value in graph.outputs)
        return ir.Graph(graph.inputs, tuple(nodes), outputs)

    def nested(self, node: ir.Nested, nodes: list[ir.Node]) -> None:
        if (parts := _opened(node)) is not None:
            for part in parts:
                self.add(part, nodes)
            return
        regions = [self._region(region, node) for region in node.regions]
        if isinstance(node, ir.Loop) and (settled := _without_steady_carries(node, regions[0])):
            self._replace(*settled[1:])
            return self.nested(settled[0], nodes)
        first: dict[tuple[ir.Value, ...], ir.Value] = {}
        for at, output in list(enumerate(node.outputs))[node.carries :]:
            same = first.setdefault(tuple(region.outputs[at] for region in regions), output)
            if same is not output:
                self._replace((output,), (same,))
        nodes.append(node.with_regions(regions))

    def _region(self, region: ir.Graph, node: ir.Nested) -> ir.Graph:
        inner = Simplifier(self.fold_arrays)
        inner.learn(region, node)
        return inner.rewritten(region)

    def learn(self, region: ir.Graph, node: ir.Nested) -> None:
        """Note which of a region's invariants are constants, and which are one value."""
        first: dict[ir.Value, ir.Value] = {}
        for value, given in list(zip(region.inputs, node.arguments, strict=False))[node.varying :]:
            same = given if given.constant is not None else first.setdefault(given, value)
            if same is not value:
                self.replaced[value] = same

    def add(self, node: ir.Node, nodes: list[ir.Node]) -> None:
        new = ir.renamed(node, self.replaced)
        self._place(new, nodes)
        if new.outputs is not node.outputs:
            pairs = zip(node.outputs, new.outputs, strict=True)
            self.replaced.update({old: self.replaced.get(v, v) for old, v in pairs if v is not old})

    def _place(self, node: ir.Node, nodes: list[ir.Node]) -> None:
        if isinstance(node, ir.Nested):
            return self.nested(node, nodes)
        if node.operator is primitives.FINISH:  # What seldom runs must not burden what precedes it.
            self.calls.clear()
        if node.is_random or node is ordering.TURN:
            return nodes.append(node)
        if all([value.constant is not None for value in node.operands]) and self._folded(node):
            return
        simpler = identities.simpler(node, self.makers)
        if isinstance(simpler, ir.Value):
            return self._replace(node.outputs, (simpler,))
        if simpler is not None:
            for part in simpler:
                self.add(part, nodes)
            return
        key = node if self.stays_apart(node) else ir.key_of(node.arguments)
        earlier = self.calls.setdefault((node.operator, key), node)
        if earlier is not node:
            return self._replace(node.outputs, earlier.outputs)
        if len(node.outputs) == 1:
            self.makers[node.outputs[0]] = node
        nodes.append(node)

    def stays_apart(self, call: ir.Call) -> bool:
        """The gradient of a part can be added into a sum only if that sum alone reads it."""
        return SPARSE.fits(call)

    def _replace(self, old: tuple[ir.Value, ...], new: tuple[ir.Value, ...]) -> None:
        for one, other in zip(old, new, strict=True):
            self.replaced[one] = other
            if other.constant is None or other.shape:
                other.suggest_name(one.name)

    def _folded(self, node: ir.Call) -> bool:
        """Compute a call now, unless its result would take more room than its arguments."""
        if node.operator.function is None or not node.is_static:
            return False
        room = max((value.size for value in node.operands), default=1)
        if not self.fold_arrays:
            room = 1 if room <= _FEW else -1
        if any(value.size > room for value in node.outputs):
            return False
        given = ir.mapped(node.arguments, lambda value: np.asarray(value.constant))
        try:
            with np.errstate(all="ignore"):
                results = [ir.constant(array) for array in general.evaluate(node.operator, given)]
        except primitives.VALUE_ERRORS:  # It is in a region, and may never run.
            return False
        for at, value in enumerate(results):
            if not value.shape:
                results[at] = self.scalars.setdefault(ir.contents_of(value.constant), value)
        self._replace(node.outputs, tuple(results))
        return True


def _without_steady_carries(
    loop: ir.Loop, body: ir.Graph
) -> tuple[ir.Loop, tuple[ir.Value, ...], tuple[ir.Value, ...]] | None:
    """The loop with an invariant for each carry that no step changes, its lost outputs, and those."""
    first = isinstance(loop, ir.While)
    steady = [at for at in range(first, loop.carries) if body.outputs[at] is body.inputs[at]]
    if not steady:
        return None

    def apart(values: tuple[ir.Value, ...]) -> tuple[tuple[ir.Value, ...], tuple[ir.Value, ...]]:
        others = [value for at, value in enumerate(values) if at not in steady]
        return tuple(others), tuple([values[at] for at in steady])

    (outputs, lost), (arguments, fixed) = apart(loop.outputs), apart(loop.arguments)
    body = ir.Graph(sum(apart(body.inputs), ()), body.nodes, apart(body.outputs)[0])
    changes = {"carries": loop.carries - len(steady), "arguments": (*arguments, *fixed)}
    return loop.with_regions([body], outputs=outputs, **changes), lost, fixed


def _opened(node: ir.Nested) -> list[ir.Node] | None:
    """The nodes of a branch that is decided, or of a loop of one step, to stand in its place."""
    if isinstance(node, ir.Branch) and (holds := node.arguments[0].constant) is not None:
        return [*ir.inlined(node.then if holds else node.otherwise, node)]
    if not (isinstance(node, ir.Scan) and node.length == 1 and node.is_static):
        return None
    count = node.carries
    rows = [ir.call("_slice", rows, (0,), origin=node.origin) for rows in node.walked]
    results = [ir.like(row, {}) for row in node.body.outputs[count:]]
    step = node.replace(
        arguments=(*node.firsts, *(row.outputs[0] for row in rows), *node.invariants),
        outputs=(*node.outputs[:count], *results),
    )
    stacks = [
        ir.call_giving(stack, "stack", [row], 0, origin=node.origin)
        for row, stack in zip(results, node.stacks, strict=True)
    ]
    return [*rows, *ir.inlined(node.body, step), *stacks]


@ir.stage
def simplified(graph: ir.Graph, fold_arrays: bool = True) -> ir.Graph:
    """Constants, identities, common subexpressions and dead code. No DETACH is left.

    Without `fold_arrays` the user's data stays as it was given, and only scalars are folded.
    """
    return ir.without_dead_code(hoisted(Simplifier(fold_arrays).rewritten(graph)))


@ir.stage
def simplified_program(program: ir.Program) -> ir.Program:
    """The same for both graphs together, so that the backward reuses what the forward has."""
    return ordering.as_one(program, simplified)
