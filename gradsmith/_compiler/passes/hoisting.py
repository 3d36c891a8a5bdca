"""Computes before a loop what is the same on all of its steps."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator

from gradsmith._compiler import ir
from gradsmith._compiler.ir import primitives
from gradsmith._compiler.passes import ordering

Test = Callable[[ir.Node], bool]


@ir.stage
def hoisted(graph: ir.Graph, may_move: Test = bool) -> ir.Graph:
    def parts(node: ir.Node) -> Iterable[ir.Node]:
        return _out_of_loop(node, may_move) if isinstance(node, ir.Loop) else [node]

    return ir.replaced(graph, parts) if any([node.regions for node in graph.nodes]) else graph


def _is_harmless(node: ir.Node) -> bool:
    """Whether it may run where it would not have: it cannot fail, and costs next to nothing."""
    return ir.is_view(node) and node.is_static and [v.shape for v in node.outputs] == [()]


def _stays(node: ir.Node) -> bool:
    """What costs nothing where it stands must stay in sight of the rules and the back ends."""
    if node.has_effect:
        return node.operator is not primitives.REQUIRE
    if not isinstance(node, ir.Call):
        return False
    is_counter = ir.counts(node.operator) and not node.outputs[0].is_inexact
    return is_counter or ir.repeats(node.operator) or node.operator is primitives.TAPE


def _out_of_loop(loop: ir.Loop, may_move: Test) -> Iterator[ir.Node]:
    body, split = loop.body, loop.varying
    outer = dict(zip(body.inputs[split:], loop.invariants, strict=True))
    fixed, lengths = {*outer}, ordering.lengths_in(body.nodes)
    runs, is_guarded = bool(loop.length), False
    moved: dict[Hashable, ir.Node] = {}
    same: dict[ir.Value, ir.Value] = {}
    inside = []
    for whole in body.nodes:
        for node in _out_of_branch(whole, fixed) if isinstance(whole, ir.Branch) else [whole]:
            node = ir.renamed(node, same)
            needs = ordering.needs(node, lengths)
            is_fixed = all(value in fixed or value.constant is not None for value in needs)
            is_safe = (runs and (node.is_static or not is_guarded)) or _is_harmless(node)
            if is_fixed and is_safe and not _stays(node) and may_move(node):
                is_plain = node.operator and node.is_static
                key = (node.operator, ir.key_of(node.arguments)) if is_plain else node
                if (first := moved.setdefault(key, node)) is not node:
                    same.update(zip(node.outputs, first.outputs, strict=True))
                fixed.update(node.outputs)
            else:
                is_guarded |= node.has_effect  # It may be what makes two lengths agree.
                inside.append(node)
    if moved:
        yield from ir.copied([*moved.values()], outer)
        outputs = tuple([same.get(value, value) for value in body.outputs])
        body = ir.Graph((*body.inputs[:split], *outer), tuple(inside), outputs)
        loop = loop.with_regions([body], arguments=(*loop.arguments[:split], *outer.values()))
    yield ir.trimmed(loop, loop.outputs) if moved else loop


def _out_of_branch(branch: ir.Branch, fixed: Collection[ir.Value]) -> list[ir.Node]:
    """The branch, after the reads that its arms make of single elements of fixed arrays."""
    before: dict[Hashable, ir.Node] = {}
    found: list[dict[ir.Node, Hashable]] = []
    for arm in branch.regions:
        given = dict(zip(arm.inputs, branch.arguments, strict=True))
        reads = [n for n in arm.nodes if _is_harmless(n) and given.get(n.operands[0]) in fixed]
        outside = {node: ir.copied([node], {**given})[0] for node in reads}
        found.append({node: (n.operator, ir.key_of(n.arguments)) for node, n in outside.items()})
        before |= {found[-1][node]: copy for node, copy in outside.items()}
    if not before:
        return [branch]
    arms = []
    for arm, keys in zip(branch.regions, found, strict=True):
        inputs = {key: ir.like(node.outputs[0], {}) for key, node in before.items()}
        nodes = tuple([node for node in arm.nodes if node not in keys])
        arm = ir.Graph((*arm.inputs, *inputs.values()), nodes, arm.outputs)
        arms.append(ir.reading(arm, {node.outputs[0]: inputs[key] for node, key in keys.items()}))
    arguments = (*branch.arguments, *(node.outputs[0] for node in before.values()))
    branch = branch.with_regions(arms, arguments=arguments)
    return [*before.values(), ir.trimmed(branch, branch.outputs)]
