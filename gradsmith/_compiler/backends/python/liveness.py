"""Which memory a graph owns, and when it is free to be written over."""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gradsmith._compiler import ir
from gradsmith._compiler.backends.python.spelling import STORE, SUBSCRIPT
from gradsmith._compiler.backends.python.templates import template_of
from gradsmith._compiler.ir import primitives
from runtime.facts import may_alias


class Effects(NamedTuple):
    """What a node with regions does to memory, by the positions of its arguments and outputs."""

    written: frozenset[int]  # It writes in place to these, if it is given them to keep.
    private: frozenset[int]  # Its regions see to it that nothing shares these outputs.
    aliases: list[frozenset[int]]  # For each output, the arguments whose memory it may share.


_effects: weakref.WeakKeyDictionary[ir.Nested, Effects] = weakref.WeakKeyDictionary()


def effects_of(node: ir.Nested) -> Effects:
    if node not in _effects:
        lives = [Liveness(region) for region in node.regions]
        _effects[node] = (
            _of_loop(node, lives[0]) if isinstance(node, ir.Loop) else _of_branch(lives)
        )
    return _effects[node]


def _of_loop(loop: ir.Loop, life: Liveness) -> Effects:
    inputs, outputs = loop.body.inputs[: loop.carries], loop.body.outputs
    written = {at for at, value in enumerate(inputs) if value.shape and value in life.puts}
    for _ in inputs:  # A carry that becomes one of those on the next step is one of them.
        written.update([inputs.index(outputs[at]) for at in written if outputs[at] in inputs])
    aliases = [life.inputs_behind(outputs[at]) | {at} for at in range(len(inputs))]
    for _ in inputs:
        aliases = [own.union(*(aliases[at] for at in own if at < len(inputs))) for own in aliases]
    private = frozenset([*written, *range(len(inputs), len(outputs))])
    shared = [frozenset() if at in private else aliases[at] for at in range(len(outputs))]
    return Effects(frozenset(written), private, shared)


def _of_branch(lives: Sequence[Liveness]) -> Effects:
    inputs = [(at, v, life) for life in lives for at, v in enumerate(life.graph.inputs)]
    written = frozenset([at for at, value, life in inputs if value.shape and value in life.puts])
    private, aliases = set(), []
    for at in range(len(lives[0].graph.outputs)):
        ends = [(life, life.graph.outputs[at]) for life in lives]
        if all(life.may_give(value, written) for life, value in ends):
            private.add(at)
            ends = []
        aliases.append(frozenset[int]().union(*(life.inputs_behind(v) for life, v in ends)))
    return Effects(written, frozenset(private), aliases)


def _is_fresh(call: ir.Call) -> bool:
    template = template_of(call)
    if not may_alias(call.operator) or bool(template and template.ufunc) or STORE.fits(call):
        return True
    is_single = len(call.outputs) == 1 and not call.outputs[0].shape
    has_axes = all([value.shape for value in call.operands])
    return is_single and has_axes and bool(call.operator.combine)


def _shared(node: ir.Node) -> list[Sequence[ir.Value] | None]:
    """For each output, the operands whose memory it may share, or None if it is the graph's own."""
    if isinstance(node, ir.Nested):
        effects = effects_of(node)
        return [
            None if at in effects.private else [node.arguments[place] for place in places]
            for at, places in enumerate(effects.aliases)
        ]
    if _is_fresh(node):
        return [None] * len(node.outputs)
    if SUBSCRIPT.fits(node) and node.operands[0].shape and not node.outputs[0].shape:
        return [None]
    if node.operator in primitives.BY_NAME.values() and node.operator is not primitives.DETACH:
        return [()] * len(node.outputs)
    return [[value for value in node.operands if type(value) is not ir.Size]] * len(node.outputs)


class Liveness:
    """The analysis of one graph. An output is read after the last node, and a tape later still."""

    def __init__(self, graph: ir.Graph, owned: Iterable[ir.Value] = ()) -> None:
        self.graph = graph
        self.owned = set(owned)  # Nothing that was made earlier shares their memory.
        self.copied: set[ir.Value] = set()  # Small slices, copied to set a large array free.
        self.uses = Counter(graph.outputs)
        self.last = dict.fromkeys(graph.outputs, len(graph.nodes))
        self.held = dict(self.last)  # The last read of a value, or of anything that may alias it.
        self.puts: dict[ir.Value, float] = {}  # When a value is written over.
        self.bases: dict[ir.Value, frozenset[ir.Value]] = {}  # Of the values that may be views.
        shared = [*map(_shared, graph.nodes)]
        for node, found in zip(graph.nodes, shared, strict=True):
            for value, sources in zip(node.outputs, found, strict=True):
                if sources is None:
                    self.owned.add(value)
                elif sources:
                    self.bases[value] = frozenset[ir.Value]().union(*map(self.behind, sources))
        for at in range(len(graph.nodes) - 1, -1, -1):
            self._step(at, graph.nodes[at], shared[at])

    def behind(self, value: ir.Value) -> frozenset[ir.Value]:
        is_view = value in self.bases and value not in self.copied
        return self.bases[value] if is_view else frozenset([value])

    def may_overlap(self, one: ir.Value, other: ir.Value) -> bool:
        first, second = (self.bases.get(value, frozenset([value])) for value in (one, other))
        return not first.isdisjoint(second)

    def inputs_behind(self, value: ir.Value) -> frozenset[int]:
        bases = self.behind(value)
        return frozenset([at for at, given in enumerate(self.graph.inputs) if given in bases])

    def _step(self, at: int, node: ir.Node, shared: list[Sequence[ir.Value] | None]) -> None:
        held, operands = self.held, node.operands
        if isinstance(node, ir.Nested):  # It may read another argument after it has written.
            for place in effects_of(node).written:
                self.puts.setdefault(operands[place], at - 0.5)
        elif STORE.fits(node):
            self.puts.setdefault(operands[0], at)
        elif node.operator is primitives.PUSH:  # What the graph does not own, the emitter copies.
            kept = [value for value in operands if value in self.owned and value.shape]
            held.update(dict.fromkeys(kept, len(self.graph.nodes) + 1))
        for value, sources in zip(node.outputs, shared, strict=True):
            until = held.get(value, at)
            if sources and SUBSCRIPT.fits(node) and self._is_in_the_way(value, operands[0], until):
                self.copied.add(value)
                self.owned.add(value)
            elif sources:
                held.update({source: until for source in sources if held.get(source, -1) < until})
        for value in operands:
            self.uses[value] += 1
            self.last.setdefault(value, at)
            held.setdefault(value, at)

    def _is_in_the_way(self, part: ir.Value, whole: ir.Value, until: int) -> bool:
        if not any([until > self.puts.get(base, until) for base in self.behind(whole)]):
            return False
        return not (part.is_static and whole.is_static) or 2 * part.size <= whole.size

    def may_give(self, value: ir.Value, written: Iterable[int]) -> bool:
        """Whether an output can be private at no cost, if the inputs at `written` are."""
        is_number = value.constant is not None and not value.shape
        return is_number or value in self.owned or value in [self.graph.inputs[w] for w in written]

    def is_spare(self, value: ir.Value, at: int) -> bool:
        """Whether the node at `at` may write over this operand."""
        return bool(value.shape) and value in self.owned and self.held[value] == at

    def is_alone(self, value: ir.Value, at: int, among: Sequence[ir.Value]) -> bool:
        """The same, where none of some other values may share it. It stands among them once."""
        return self.is_spare(value, at) and sum([value in self.behind(v) for v in among]) == 1
