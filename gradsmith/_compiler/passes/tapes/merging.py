"""Makes one node of two loops that take the same steps, or of two branches on one condition.

The second has mostly repeated the work of the first, and that is then done once.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping, Sequence

from gradsmith._compiler import ir
from gradsmith._compiler.passes import ordering
from gradsmith._compiler.passes.simplification import Simplifier

Constants = dict[Hashable, ir.Value]


def merged(
    host: ir.Node, guest: ir.Node, makers: Mapping[ir.Value, ir.Node], constants: Constants
) -> tuple[ir.Nested, dict[ir.Value, ir.Value]] | None:
    """The one node, and those outputs of the two that it gives as others. None if there is none."""
    if isinstance(host, ir.Loop) and isinstance(guest, ir.Loop) and _keep_step(host, guest):
        others = [*guest.firsts, *guest.invariants, *({*guest.walked} - {*host.stacks})]
        if not ordering.depends(others, {*host.outputs}, makers):
            return _loops(host, guest, constants)
    elif isinstance(host, ir.Branch) and isinstance(guest, ir.Branch):
        others = [value for value in guest.arguments if value not in host.outputs]
        if host.arguments[0] is guest.arguments[0]:
            if not ordering.depends(others, {*host.outputs}, makers):
                return _branches(host, guest, constants)
    return None


def _keep_step(host: ir.Loop, guest: ir.Loop) -> bool:
    """Two Whiles seem to if they begin alike. `_loops` finds out whether they go on so."""
    if host.reverse != guest.reverse:
        return False
    if isinstance(guest, ir.While):
        return isinstance(host, ir.While) and host.arguments[0] is guest.arguments[0]
    read, stacks = {*guest.walked}, {*host.stacks}
    if isinstance(host, ir.While):
        return bool(read) and read <= stacks
    if not read.isdisjoint([*stacks, *host.walked]):
        return True
    begin_alike = not {*host.firsts}.isdisjoint(guest.firsts)
    return begin_alike and host.length is not None and host.length == guest.length


def _loops(
    host: ir.Loop, guest: ir.Loop, constants: Constants
) -> tuple[ir.Nested, dict[ir.Value, ir.Value]] | None:
    own, other = host.body, ir.fresh(guest.body)
    ours, theirs = (_parts(loop, body) for loop, body in ((host, own), (guest, other)))
    rows = dict(zip(host.stacks, own.outputs[host.carries :], strict=True))
    rows.update({outer: inner for inner, outer in ours[1]})
    names = {inner: rows[outer] for inner, outer in theirs[1] if outer in rows}
    carries = ours[0] + theirs[0]
    sequences = ours[1] + [pair for pair in theirs[1] if pair[0] not in names]
    inputs, arguments = zip(*carries, *sequences, *ours[2], *theirs[2], strict=True)

    def interleaved(first: Sequence[ir.Value], second: Sequence[ir.Value]) -> tuple[ir.Value, ...]:
        a, b = host.carries, guest.carries
        return (*first[:a], *second[:b], *first[a:], *second[b:])

    body = ir.Graph(inputs, (*own.nodes, *other.nodes), interleaved(own.outputs, other.outputs))
    counts = {"carries": len(carries), **({"sequences": len(sequences)} if sequences else {})}
    outputs = interleaved(host.outputs, guest.outputs)
    node = host.with_regions([body], arguments=arguments, outputs=outputs, **counts)
    # Carries that begin alike are taken to stay so, until a step shows that they do not.
    leaders = _leaders(node.firsts)
    while True:
        same = {inputs[at]: inputs[first] for at, first in enumerate(leaders) if at != first}
        region = _Merger(other.nodes, constants).region(body, node, {**names, **same})
        refined = _leaders([*zip(leaders, region.outputs, strict=False)])
        if refined == leaders:
            break
        leaders = refined
    if isinstance(guest, ir.While) and leaders[host.carries]:
        return None
    leaders += [first + node.carries for first in _leaders(region.outputs[node.carries :])]
    return node.with_regions([region]), _repeats(outputs, leaders)


def _parts(loop: ir.Loop, body: ir.Graph) -> list[list[tuple[ir.Value, ir.Value]]]:
    """The carries, the sequences and the invariants, each as an input with its argument."""
    pairs = list(zip(body.inputs, loop.arguments, strict=True))
    return [pairs[: loop.carries], pairs[loop.carries : loop.varying], pairs[loop.varying :]]


def _leaders(items: Sequence[Hashable]) -> list[int]:
    """For each item, where the first that equals it stands."""
    first: dict[Hashable, int] = {}
    return [first.setdefault(item, at) for at, item in enumerate(items)]


def _repeats(outputs: Sequence[ir.Value], leaders: Sequence[int]) -> dict[ir.Value, ir.Value]:
    return {outputs[at]: outputs[first] for at, first in enumerate(leaders) if at != first}


def _branches(
    host: ir.Branch, guest: ir.Branch, constants: Constants
) -> tuple[ir.Nested, dict[ir.Value, ir.Value]]:
    extra = [value for value in guest.arguments if value not in host.outputs]
    outputs = (*host.outputs, *guest.outputs)
    node = host.replace(arguments=(*host.arguments, *extra), outputs=outputs)
    arms = []
    for own, other in zip(host.regions, map(ir.fresh, guest.regions), strict=True):
        made = dict(zip(host.outputs, own.outputs, strict=True))
        pairs = list(zip(other.inputs, guest.arguments, strict=True))
        names = {inner: made[outer] for inner, outer in pairs if outer in made}
        inputs = (*own.inputs, *(inner for inner, _ in pairs if inner not in names))
        arm = ir.Graph(inputs, (*own.nodes, *other.nodes), (*own.outputs, *other.outputs))
        arms.append(_Merger(other.nodes, constants).region(arm, node, names))
    leaders = _leaders([*zip(*(arm.outputs for arm in arms), strict=True)])
    return node.with_regions(arms), _repeats(outputs, leaders)


class _Merger(Simplifier):
    """Merges equal calls as ever, and each of some nested nodes with an earlier one."""

    def __init__(self, guests: Collection[ir.Node], constants: Constants) -> None:
        super().__init__(fold_arrays=False)
        self.guests, self.constants = {node for node in guests if node.regions}, constants
        self.is_guest = False

    def region(
        self, region: ir.Graph, node: ir.Nested, names: Mapping[ir.Value, ir.Value]
    ) -> ir.Graph:
        """`names` has what stands for some of its inputs, which may be made by the host's nodes."""
        self.learn(region, node)
        nodes: list[ir.Node] = []
        made = ir.makers_in(region.nodes)
        waiting = {inner: value for inner, value in names.items() if value in made}
        self.replaced.update({v: self.resolved(w) for v, w in names.items() if v not in waiting})
        for part in region.nodes:
            self.is_guest = part in self.guests
            self.add(part, nodes)
            for inner in [v for v, value in waiting.items() if made[value] is part]:
                self.replaced[inner] = self.resolved(waiting.pop(inner))
        outputs = tuple([self.resolved(value) for value in region.outputs])
        return ir.Graph(region.inputs, ordering.ordered(nodes), outputs)

    def resolved(self, value: ir.Value) -> ir.Value:
        """The two were traced apart, so their equal constants are different values."""
        value = self.replaced.get(value, value)
        if value.constant is None:
            return value
        return self.constants.setdefault(ir.contents_of(value.constant), value)

    def stays_apart(self, call: ir.Call) -> bool:
        return False

    def add(self, node: ir.Node, nodes: list[ir.Node]) -> None:
        for value in node.operands:
            if (same := self.resolved(value)) is not value:
                self.replaced[value] = same
        super().add(node, nodes)

    def nested(self, node: ir.Nested, nodes: list[ir.Node]) -> None:
        hosts = [at for at, other in enumerate(nodes) if other.regions] if self.is_guest else []
        makers = ir.makers_in(nodes) if hosts else {}
        for at in sorted(hosts, key=lambda at: -_likeness(nodes[at], node)):
            if found := merged(nodes[at], node, makers, self.constants):
                nodes[at], repeats = found
                # What has been read already cannot be renamed.
                self.replaced.update({v: w for v, w in repeats.items() if v in node.outputs})
                return
        nodes.append(node)


def _likeness(host: ir.Node, guest: ir.Node) -> int:
    """Several loops may go over one range. The guest belongs with the one that it has most from."""
    given = {*guest.operands}
    shared = len(given.intersection(host.operands)) + (host.origin == guest.origin)
    return shared + 100 * len(given.intersection(host.outputs))
