"""The derivatives of loops and branches. Each is another such node, which runs its region again."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from gradsmith._compiler import ir
from gradsmith._compiler.trace import transforms
from gradsmith._compiler.trace.regions import Step, branched, looped
from gradsmith._compiler.trace.replay import replay
from gradsmith._compiler.trace.tracing import Tracer, source_of
from runtime.autograd import engine
from runtime.autograd.zeros.marks import is_marked, live_in, marked, raw, unmarked
from runtime.autograd.zeros.masks import spread
from runtime.dispatch import boxes, general
from runtime.dispatch.gradients import Gradients
from runtime.graph.nodes import Edges, Node
from runtime.graph.recording import mode, record_several, switched
from runtime.operators.registry import ops
from runtime.tensor import Tensor, make

Saved = tuple[list[Tensor], list[Tensor]]  # A node's arguments and its outputs.
Pull = Callable[[ir.Graph], list[Tensor]]


class Names:
    """Carries the user's names over to a replay, and on to the gradients of what they name."""

    def __init__(self, tracer: Tracer) -> None:
        self.tracer = tracer
        self.named: list[tuple[str, Tensor]] = []

    def note(self, value: ir.Value, result: object) -> None:
        if value.name is not None and isinstance(result, Tensor):
            self.tracer.lifted(result)._box.value.suggest_name(value.name)
            self.named.append((value.name, result))

    def gradients(
        self,
        outputs: Sequence[Tensor],
        seeds: Sequence[Tensor],
        variables: Sequence[Tensor],
        create_graph: bool,
    ) -> list[Tensor | None]:
        others = [tensor for _, tensor in self.named]
        wanted = [*variables, *others]
        grads = engine.gradients(outputs, seeds, wanted, create_graph=create_graph, is_part=True)
        for (name, _), grad in zip(self.named, grads[len(variables) :], strict=True):
            if grad is not None:
                raw(grad)._box.value.suggest_name(f"grad_{name}")
        return grads[: len(variables)]


class NestedBackward(Node):
    """The backward of a node with regions. It is written in operators only."""

    __slots__ = ()
    inputs = ("tensors",)
    saves = {"tensors": inputs, "result": inputs}  # noqa: RUF012
    notes = ("len(tensors)", "node")

    @classmethod
    def recorded(
        cls, node: ir.Nested, arguments: Sequence[Tensor], results: Sequence[Tensor]
    ) -> list[Tensor]:
        edges = tuple(tensor._edge for tensor in arguments)
        saved = general.payloads_of(arguments), general.payloads_of(results)
        options = len(arguments), node
        tensors = record_several(cls, saved[1], range(len(results)), edges, saved, options)
        if backward := general.node_of(tensors):
            backward.extend().needs_operators = True
        return tensors


class Differentiating(Tracer):
    """A tracer whose loops and branches have a history."""

    def apply(self, node: ir.Nested, arguments: Sequence[Tensor]) -> list[Tensor]:
        """A loop with a history also stacks the carries with which each step began."""
        arguments, count = [*map(self.entered, arguments)], len(node.regions[0].outputs)
        if (top := boxes.interpreter_for(arguments)) is not self:
            return self._transformed(node, arguments, top)
        if not general.is_recorded(arguments):
            return super().apply(node, arguments)
        constant = _without_history(node, [tensor._edge is not None for tensor in arguments])
        rule: type[NestedBackward] = BranchBackward
        if isinstance(node, ir.Loop):
            rule, body = LoopBackward, node.body
            outputs = (*body.outputs, *body.inputs[: node.carries])
            node = node.with_regions([ir.Graph(body.inputs, body.nodes, outputs)])
        results = super().apply(node, arguments)
        tensors = rule.recorded(node, arguments, results)
        self.note_history(tensors)
        for at in constant:
            tensors[at] = make(results[at]._box.detached(True))
        return tensors[:count]

    def _transformed(
        self, node: ir.Nested, arguments: list[Tensor], top: boxes.Interpreter
    ) -> list[Tensor]:
        results = transforms.applied(self, node, arguments, top)
        is_own = [result._box.interpreter is top for result in results]
        if not (any(is_own) and general.is_recorded(arguments)):
            return results
        recorded = RepeatingBackward.recorded(node, arguments, results)
        if (backward := general.node_of(recorded)) is not None:
            self.node_types.add(type(backward))
        return [
            new if own else old for old, new, own in zip(results, recorded, is_own, strict=True)
        ]


def _without_history(node: ir.Nested, recorded: Sequence[bool]) -> set[int]:
    """The outputs that no argument with a history reaches, on any step or in any arm."""
    constant = {*range(len(node.regions[0].outputs))}
    for region in node.regions if constant else ():
        live = {value for value, flag in zip(region.inputs, recorded, strict=True) if flag}
        count = -1
        while count != len(live):
            count = len(live)
            for inner in region.nodes:
                passes_on = isinstance(inner, ir.Nested) or inner.operator.backward is not None
                if passes_on and not live.isdisjoint(inner.operands):
                    live.update(inner.outputs)
            carried = zip(region.inputs[: node.carries], region.outputs, strict=False)
            live.update([first for first, last in carried if last in live])
        constant -= {at for at, value in enumerate(region.outputs) if value in live}
    if not node.length:  # After no step, a carry is still its first value.
        constant -= {at for at in range(node.carries) if recorded[at]}
    return constant


def _pulled_back(
    region: ir.Graph, given: Sequence[Tensor], seeds: dict[int, Tensor], chosen: Sequence[int]
) -> list[Tensor]:
    """The gradients of a region's `chosen` inputs, from the seeds of some of its outputs."""
    names, create_graph = Names(mode.interceptor), mode.enabled
    with switched(enabled=True):
        given = [*map(mode.interceptor.lifted, given)]
        inputs = [t if create_graph else make(t._box.detached(True)) for t in given]
        for at in chosen:
            inputs[at] = variable = ops.clone(inputs[at])
            variable._edge = variable._edge or source_of(variable._box)
        outputs = replay(region, inputs, seen=names.note)
    roots, variables = [outputs[at] for at in seeds], [inputs[at] for at in chosen]
    found = names.gradients(roots, [*seeds.values()], variables, create_graph)
    return [_nothing(v) if g is None else g for v, g in zip(variables, found, strict=True)]


def _nothing(like: Tensor) -> Tensor:
    """A gradient to which nothing has been added yet, in the form that `patches` knows."""
    return ops._spread(ops.zeros((), dtype=like.dtype), like.shape, None)


class BranchBackward(NestedBackward):
    __slots__ = ()

    @staticmethod
    def on_tensors(
        grads: Gradients, wanted: Edges, saved: Saved, options: tuple[int, ir.Branch]
    ) -> list[Tensor | None]:
        def run(pull: Pull) -> list[Tensor]:
            then, otherwise = (functools.partial(pull, region) for region in options[1].regions)
            return branched(mode.interceptor, saved[0][0], then, otherwise)

        return _in_regions(run, grads, wanted, saved)


class RepeatingBackward(NestedBackward):
    """For a transformed node. It is run again, since each member may need a tape of its own."""

    __slots__ = ()

    @staticmethod
    def on_tensors(
        grads: Gradients, wanted: Edges, saved: Saved, options: tuple[int, ir.Nested]
    ) -> list[Tensor | None]:
        node, tracer = options[1], mode.interceptor
        inputs = tuple(ir.Value((), tensor._box.dtype) for tensor in saved[0])
        outputs = tuple(ir.Value((), tensor._box.dtype) for tensor in saved[1])
        graph = ir.Graph(inputs, (node.replace(arguments=inputs, outputs=outputs),), outputs)

        def run(pull: Pull) -> list[Tensor]:
            return [rows[0] for rows in looped(tracer, lambda *_: pull(graph), [], [], 1, False)]

        return _in_regions(run, grads, wanted, saved)


def _in_regions(
    run: Callable[[Pull], list[Tensor]], grads: Gradients, wanted: Edges, saved: Saved
) -> list[Tensor | None]:
    """`run` makes a node. It is given what traces a region's backward, as a region of that node."""
    arguments = general.each_tensor(saved[0], unmarked)
    chosen = [at for at, edge in enumerate(wanted) if edge]
    seeds = {at: grad for at, grad in enumerate(grads) if grad is not None}
    if has_marks := any(map(is_marked, seeds.values())):
        seeds = dict(zip(seeds, _joined(_apart([*seeds.values()])), strict=True))

    def pull(region: ir.Graph) -> list[Tensor]:
        parts = _pulled_back(region, arguments, seeds, chosen)
        return _apart(parts) if has_marks else parts

    found = run(pull)
    by_position = dict(zip(chosen, _joined(found) if has_marks else found, strict=True))
    return [by_position.get(at) for at in range(len(arguments))]


class LoopBackward(NestedBackward):
    """Each step is computed again from its first carries, and then differentiated."""

    __slots__ = ()

    @staticmethod
    def on_tensors(
        grads: Gradients, wanted: Edges, saved: Saved, options: tuple[int, ir.Loop]
    ) -> list[Tensor | None]:
        (arguments, results), loop = general.each_tensor(saved, unmarked), options[1]
        split, own, inputs = loop.varying, loop.sequences, loop.body.inputs
        history = results[len(results) - loop.carries :]
        history = [t if inputs[at].is_inexact else make(t._box) for at, t in enumerate(history)]
        moving = [at for at in range(loop.carries) if inputs[at].is_inexact]
        rows = [at for at in range(loop.carries, split) if wanted[at]]
        summed = [at for at in range(split, len(arguments)) if wanted[at]]
        seeded = [at for at in range(loop.carries, len(results)) if grads[at] is not None]
        chosen = [*moving, *summed, *rows]

        def step(carries: list[Tensor], given: list[Tensor]) -> list[Tensor]:
            given = [*given[own : own + loop.carries], *given[:own], *given[split:]]
            for value, tensor in zip(inputs[:split], given, strict=False):
                tensor._box.value.suggest_name(value.name)
            incoming = [*carries[: len(moving)], *given[split:]]
            seeds = dict(zip((*moving, *seeded), incoming, strict=True))
            parts = _pulled_back(loop.body, [*given[:split], *arguments[split:]], seeds, chosen)
            for place, carry in enumerate(carries):
                if place >= len(moving):
                    parts[place] = carry + parts[place]
                elif name := inputs[moving[place]].name:
                    unmarked(carry)._box.value.suggest_name(f"grad_{name}")
            return parts

        first = [*map(grads.filled, moving), *(_nothing(arguments[at]) for at in summed)]
        # The first sequence says how many steps there are, and a history may turn out to be needless.
        sequences = [*arguments[loop.carries : split], *history, *(grads[at] for at in seeded)]
        run = _looped_with_marks if any(map(is_marked, grads)) else looped
        found = run(mode.interceptor, step, first, sequences, loop.length, not loop.reverse)
        by_position = dict(zip(chosen, found, strict=True))
        return [by_position.get(at) for at in range(len(arguments))]


def _masks(tensors: Sequence[Tensor]) -> list[Tensor]:
    return [ops.clone(spread(live_in(tensor), tensor.shape)) for tensor in tensors]


def _apart(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Gradients that know their exact zeros cross a region's border as values and then masks."""
    return [*map(unmarked, tensors), *_masks(tensors)]


def _joined(halves: Sequence[Tensor]) -> list[Tensor]:
    return list(map(marked, halves, halves[len(halves) // 2 :]))


def _looped_with_marks(
    tracer: Tracer,
    step: Step,
    carries: Sequence[Tensor],
    sequences: Sequence[Tensor],
    length: int | None,
    reverse: bool,
) -> list[Tensor]:
    count, places = len(carries), [at for at, rows in enumerate(sequences) if is_marked(rows)]

    def marked_step(carried: list[Tensor], rows: list[Tensor]) -> list[Tensor]:
        given = rows[: len(sequences)]
        for at, mask in zip(places, rows[len(sequences) :], strict=True):
            given[at] = marked(given[at], mask)
        parts = step(_joined(carried), given)
        return [*_apart(parts[:count]), *_apart(parts[count:])]

    rows = [*map(unmarked, sequences), *_masks([sequences[at] for at in places])]
    found = looped(tracer, marked_step, _apart(carries), rows, length, reverse)
    return [*_joined(found[: 2 * count]), *_joined(found[2 * count :])]
