"""Splits a loop or a branch in two: what its known arguments decide, and the rest.

The first half runs with the forward. It pushes on a tape the cheapest set of values from which the
second half can work out all that it needs.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from gradsmith._compiler import ir
from gradsmith._compiler.passes import ordering
from gradsmith._compiler.passes.tapes import cuts, records
from gradsmith._compiler.passes.tapes.costs import NEVER, Costs

Prices = Mapping[ir.Value, float]  # The known values, with what it costs to have each afterwards.


class Halves(NamedTuple):
    first: list[ir.Node]  # The last of them makes the tape.
    second: ir.Nested


class _Cut(NamedTuple):
    """A region's nodes. `late` reads the saved values and the region's inputs, and nothing early."""

    early: list[ir.Node]
    saved: list[ir.Value]
    late: list[ir.Node]


def split(
    node: ir.Node, prices: Prices, history: Collection[ir.Value], costs: Costs
) -> Halves | None:
    """`history` has the stacks that need not exist once the first half has read them.

    None if there is nothing to save.
    """
    if isinstance(node, ir.Scan):
        return _split_loop(node, prices, history, costs)
    if isinstance(node, ir.Branch) and _is_known(node.arguments[0], prices):
        return _split_branch(node, prices, costs)
    return None


def _is_known(value: ir.Value, prices: Prices) -> bool:
    return value in prices or value.constant is not None


def _split_loop(
    loop: ir.Scan, prices: Prices, history: Collection[ir.Value], costs: Costs
) -> Halves | None:
    body, count, steps = loop.body, loop.carries, costs.steps(loop)
    given = dict(zip(body.inputs[count:], loop.arguments[count:], strict=True))
    known = {
        v: prices.get(outer, 0) / steps for v, outer in given.items() if _is_known(outer, prices)
    }
    rows = [value for value in body.inputs[count : loop.varying] if value in known]
    if not rows and loop.length is None:
        return None
    cut = _cut(body, known, {row for row in rows if given[row] in history}, costs)
    if not cut.saved:
        return None
    empty, before, after = records.empty(), records.tape(), records.tape()
    push = records.push(before, cut.saved)
    region, outer = ordering.closed([before, *rows], [*cut.early, push], push.outputs)
    arguments = (*empty.outputs, *(given[value] for value in (*rows, *outer)))
    first = ir.Scan(region, loop.length, not loop.reverse, 1, len(rows), arguments, (after,))
    control: list[ir.Node] = []
    if loop.length is None and loop.arguments[count].dtype.kind != "i":  # Its rows may go unread.
        control.append(records.counting(0, loop.arguments[count].shape[0], 1, loop.origin))
    counters = [call.outputs[0] for call in control]
    pop = records.pop(before, cut.saved)
    inputs = [*body.inputs[:count], before, *(ir.Value((), c.dtype) for c in counters)]
    outputs = (*body.outputs[:count], pop.outputs[0], *body.outputs[count:])
    second = loop.replace(
        body=_after(pop, [*inputs, *body.inputs[count:]], cut.late, outputs),
        carries=count + 1,
        sequences=loop.sequences + len(counters),
        arguments=(*loop.arguments[:count], after, *counters, *loop.arguments[count:]),
        outputs=(*loop.outputs[:count], records.tape(), *loop.outputs[count:]),
    )
    first = first.replace(origin=loop.origin)
    return Halves([*control, empty, first], ir.trimmed(second, loop.outputs))


def _split_branch(branch: ir.Branch, prices: Prices, costs: Costs) -> Halves | None:
    places = [at for at, value in enumerate(branch.arguments) if _is_known(value, prices)]
    firsts, seconds, saves = [], [], False
    for arm in branch.regions:
        known = {arm.inputs[at]: prices.get(branch.arguments[at], 0) for at in places}
        cut, empty, tape = _cut(arm, known, (), costs), records.empty(), records.tape()
        early: list[ir.Node] = [*cut.early, empty]
        pop = None
        if cut.saved:
            early.append(records.push(empty.outputs[0], cut.saved))
            pop, saves = records.pop(tape, cut.saved), True
        firsts.append(ordering.fresh(ir.Graph(tuple(known), tuple(early), early[-1].outputs)))
        seconds.append(_after(pop, [*arm.inputs, tape], cut.late, arm.outputs))
    if not saves:
        return None
    tape, given = records.tape(), tuple([branch.arguments[at] for at in places])
    first = branch.with_regions(firsts, arguments=given, outputs=(tape,))
    second = branch.with_regions(seconds, arguments=(*branch.arguments, tape))
    return Halves([ir.trimmed(first, first.outputs)], ir.trimmed(second, second.outputs))


def _after(
    pop: ir.Call | None,
    inputs: Sequence[ir.Value],
    nodes: Sequence[ir.Node],
    outputs: Sequence[ir.Value],
) -> ir.Graph:
    """A region that begins with a POP. Where that gives an input anew, the input goes unread."""
    popped = {*pop.outputs} if pop else set()
    unread = [ir.like(value, {}) if value in popped else value for value in inputs]
    nodes = ordering.ordered([pop, *nodes] if pop else nodes)  # A repeated node goes to its reader.
    return ordering.fresh(ir.Graph(tuple(unread), nodes, tuple(outputs)))


def _cut(region: ir.Graph, given: Prices, pushed: Collection[ir.Value], costs: Costs) -> _Cut:
    """The inputs in `given` are known. Those that are not `pushed` can be had at their price."""
    prices = {value: costs.saving(value) if value in pushed else p for value, p in given.items()}
    lengths, history = ordering.lengths_in(region), records.histories(region)
    early: list[ir.Node] = []
    late: list[ir.Node] = []

    def place_early(node: ir.Node) -> None:
        early.append(node)
        again = costs.repeating(node) + sum(prices.get(value, 0) for value in {*node.operands})
        prices.update({value: min(costs.saving(value), again) for value in node.outputs})

    for node in region.nodes:
        if all([_is_known(value, prices) for value in ordering.needs(node, lengths)]):
            place_early(node)
        elif node.regions and (halves := split(node, prices, history, costs)):
            for part in halves.first:
                place_early(part)
            late.append(halves.second)
        else:
            late.append(node)
    kept = {value: price for value, price in given.items() if value not in pushed}
    needs = ir.free_values(ir.Graph((), tuple(late), region.outputs), sizes=True)
    wanted = [value for value in needs if value in prices]
    chosen = cuts.sink_side(_network(early, wanted, prices, kept, costs))
    repeated = [node for node in early if node in chosen]
    made = {*kept, *(value for node in repeated for value in node.outputs)}
    values = [value for value in prices if value in chosen and value not in made]
    ahead = {*kept}  # What is known before the record is read, as its shapes must be.
    for node in repeated:
        if all(value in ahead or value.constant is not None for value in node.operands):
            ahead.update(node.outputs)
    saved = list(dict.fromkeys([*(s for s in ir.sizes_in(values) if s not in ahead), *values]))
    repeated = [node for node in repeated if {*saved}.isdisjoint(node.outputs)]
    return _Cut(early, saved, [*late, *repeated])


def _network(
    nodes: Sequence[ir.Node], wanted: Sequence[ir.Value], known: Prices, kept: Prices, costs: Costs
) -> Iterator[cuts.Edge]:
    """On the sink's side are the values that the second half has, and the nodes that it repeats."""
    makers = ordering.makers_in(nodes)
    for value in wanted:
        yield value, cuts.SINK, NEVER
    for value in known:
        if value in kept:
            yield cuts.SOURCE, value, kept[value]
        else:
            # The forward may have no use for what a cheap node makes, or no need to store it.
            again = costs.repeating(makers[value]) if value in makers else NEVER
            extra = 1.1 * again if again < NEVER else 0
            yield makers.get(value, cuts.SOURCE), value, costs.saving(value) + extra
        yield from ((size, value, NEVER) for size in ir.sizes_in([value]) if size in known)
    for node in nodes:
        yield cuts.SOURCE, node, costs.repeating(node)
        yield from ((value, node, NEVER) for value in node.operands if value in known)
