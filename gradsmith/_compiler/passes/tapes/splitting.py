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

_FEW = 4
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
    course = loop.length, not loop.reverse
    first = ir.Scan(region, *course, 1, len(rows), arguments, (after,), loop.origin)
    control: list[ir.Node] = []
    if loop.length is None and loop.walked[0].dtype.kind != "i":  # Its rows may go unread.
        control.append(records.counting(0, loop.walked[0].shape[0], 1, loop.origin))
    counters = [call.outputs[0] for call in control]
    pop = records.pop(before, cut.saved)
    inputs = [*body.inputs[:count], before, *(ir.Value((), c.dtype) for c in counters)]
    outputs = (*body.outputs[:count], pop.outputs[0], *body.outputs[count:])
    second = loop.replace(
        body=_after(pop, [*inputs, *body.inputs[count:]], cut.late, outputs),
        carries=count + 1,
        sequences=loop.sequences + len(counters),
        arguments=(*loop.firsts, after, *counters, *loop.arguments[count:]),
        outputs=(*loop.outputs[:count], records.tape(), *loop.stacks),
    )
    return Halves([*control, empty, first], ir.trimmed(second, loop.outputs))


def _split_branch(branch: ir.Branch, prices: Prices, costs: Costs) -> Halves | None:
    places = [at for at, value in enumerate(branch.arguments) if _is_known(value, prices)]
    known = [
        {arm.inputs[at]: prices.get(branch.arguments[at], 0) for at in places}
        for arm in branch.regions
    ]
    parts = [_cut(arm, own, (), costs) for arm, own in zip(branch.regions, known, strict=True)]
    saved = [value for cut in parts for value in cut.saved]
    if not saved:
        return None
    is_few = len(saved) <= _FEW and all(map(_is_number, saved))
    passed = tuple([ir.like(value, {}) for value in saved] if is_few else [records.tape()])
    firsts, seconds = [], []
    for arm, own, cut in zip(branch.regions, known, parts, strict=True):
        early, pop, inputs = [*cut.early], None, [ir.like(value, {}) for value in passed]
        if is_few:  # They are the branch's outputs, and the other arm gives zeros for them.
            start = 0 if cut is parts[0] else len(parts[0].saved)
            inputs[start : start + len(cut.saved)] = cut.saved
            outputs = [v if v in cut.saved else ir.constant(v.dtype.type(0)) for v in inputs]
        else:
            early.append(records.empty())
            if cut.saved:
                early.append(records.push(early[-1].outputs[0], cut.saved))
                pop = records.pop(inputs[0], cut.saved)
            outputs = [*early[-1].outputs]
        firsts.append(ir.fresh(ir.Graph(tuple(own), tuple(early), tuple(outputs))))
        seconds.append(_after(pop, [*arm.inputs, *inputs], cut.late, arm.outputs))
    given = tuple([branch.arguments[at] for at in places])
    first = branch.with_regions(firsts, arguments=given, outputs=passed)
    second = branch.with_regions(seconds, arguments=(*branch.arguments, *passed))
    return Halves([ir.trimmed(first, passed)], ir.trimmed(second, second.outputs))


def _is_number(value: ir.Value) -> bool:
    return type(value) is ir.Value and not value.shape and value.dtype != object


def _after(
    pop: ir.Call | None,
    inputs: Sequence[ir.Value],
    nodes: Sequence[ir.Node],
    outputs: Sequence[ir.Value],
) -> ir.Graph:
    """A region that begins with a POP. An input that is given again, later on, goes unread."""
    later = [*inputs, *(pop.outputs if pop else ())]
    unread = [ir.like(v, {}) if v in later[at + 1 :] else v for at, v in enumerate(inputs)]
    nodes = ordering.ordered([pop, *nodes] if pop else nodes)  # A repeated node goes to its reader.
    return ir.fresh(ir.Graph(tuple(unread), nodes, tuple(outputs)))


def _cut(region: ir.Graph, given: Prices, pushed: Collection[ir.Value], costs: Costs) -> _Cut:
    """The inputs in `given` are known. Those that are not `pushed` can be had at their price."""
    prices = {value: costs.saving(value) if value in pushed else p for value, p in given.items()}
    lengths, history = ordering.lengths_in(region.nodes), records.histories(region)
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
    makers = ir.makers_in(nodes)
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
