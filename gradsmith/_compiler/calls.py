"""A traced function at run time: one call of generated code, and one node of the autograd graph."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gradsmith._compiler import ir
from gradsmith._compiler.backends.python.building import build, evaluated
from gradsmith._compiler.guards.capture import Capture, Leaf
from gradsmith._compiler.ir import Array
from gradsmith._compiler.ir.origins import Untraceable
from gradsmith._compiler.ir.primitives import DETACH, VALUE_ERRORS, SizeChanged
from gradsmith._compiler.passes import ordering, simplification
from gradsmith._compiler.passes.isolation import isolated
from gradsmith._compiler.passes.rules import pooling, sums
from gradsmith._compiler.passes.tapes import taped
from gradsmith._compiler.passes.witnesses import witnessed
from gradsmith._compiler.trace.derivation import derived
from gradsmith._compiler.trace.replay import drawn_values, replay
from gradsmith._transforms import _trees
from gradsmith._transforms._boundary import for_numpy
from runtime.autograd import cones, engine
from runtime.autograd.planning import count_dependencies
from runtime.autograd.zeros.marks import live_in, marked, raw
from runtime.dispatch import writes
from runtime.dispatch.general import node_of
from runtime.dispatch.gradients import Gradients, has_nan
from runtime.graph.nodes import Edges, Node
from runtime.graph.recording import announce, mode, note_unrecorded, record_several, switched
from runtime.memory import sharing, write_log
from runtime.memory.ownership import unshared
from runtime.memory.snapshots import snapshot
from runtime.operators.registry import ops
from runtime.scopes import QUIET
from runtime.tensor import Tensor, make, wrap

_MOST_VARIANTS = 8
_INCOMPLETE = (
    "this is one result of a compiled function that computes another from it, and the gradient "
    "along that way is never formed. Compile the two parts separately."
)


class Failed(Exception):
    """Generated code raised an error, before it had changed any tensor."""


class MetNaN(Exception):
    """A derivative taken inside the function gave NaN, and nothing has been changed yet."""


class Choice(NamedTuple):
    """Which outputs get a cotangent, and whether the backward follows exact zeros."""

    seeded: tuple[bool, ...]
    careful: bool


def repeats_in(inputs: Sequence[Tensor]) -> list[int] | None:
    """Where each tensor first stands, unless all are different."""
    if len({*map(id, inputs)}) == len(inputs):
        return None
    first: dict[int, int] = {}
    return [first.setdefault(id(tensor), at) for at, tensor in enumerate(inputs)]


def _intermediate(graph: ir.Graph, differentiable: Sequence[int]) -> list[int]:
    """Those of the differentiable outputs that another is computed from."""
    if len(differentiable) < 2:
        return []
    outputs = [graph.outputs[at] for at in differentiable]
    reached, read = set(outputs), {v for v, count in Counter(outputs).items() if count > 1}
    for node in reversed(graph.nodes):
        if not reached.isdisjoint(node.outputs) and node.operator is not DETACH:
            reached.update(node.operands)
            read.update(node.operands)
    return [at for at in differentiable if graph.outputs[at] in read]


class Variant:
    """The code for one Choice."""

    def __init__(self, trace: Trace, choice: Choice, examples: Sequence[Array]) -> None:
        try:
            program, reached = derived(trace.graph, evaluated, examples, trace.wanted, *choice)
        except Exception as error:  # Eagerly it would reach only those who ask for the gradient.
            raise Untraceable(f"its backward raised {type(error).__name__}: {error}") from error
        simpler = pooling.rectified_late(simplification.simplified_program(program))
        simpler = sums.summed_early(simpler)
        seeds = () if simpler.backward is None else simpler.backward.inputs
        simpler = ordering.as_one(simpler, lambda whole: taped(whole, trace.is_native, seeds))
        self.searched: Sequence[int] = ()  # The outputs in which a NaN calls for a careful trace.
        if trace.may_spoil:
            forward, self.searched = witnessed(simpler.forward, trace.outputs)
            simpler = ir.Program(forward, simpler.backward)
        self.executable = trace.backend(isolated(simpler, program, trace.private), trace.steady)
        self.forward = self.executable.forward
        self.backward: Any = self.executable.backward
        self.trace, self.choice, self.reached, self.count = trace, choice, reached, len(reached)
        # The node has an edge for each input that any output depends on.
        self.receivers: tuple[int, ...] = trace.variant.receivers if trace.variants else reached
        self.in_order = self.receivers == tuple(range(len(examples)))
        self.places = None
        if reached != self.receivers:
            self.places = [reached.index(at) if at in reached else None for at in self.receivers]


class Trace:
    """A graph, with the guard that says whether it still describes its function."""

    def __init__(
        self, found: Capture, inputs: Sequence[Tensor], borrowed: Sequence[int], backend: ir.Backend
    ) -> None:
        self.graph = simplification.before_derivation(found.graph)
        self.written, self.backend = found.written, backend
        self.is_native = backend is not build
        self.result, self.leaves = found.result, found.leaves
        self.guard, self.captured_arrays = found.guard, found.arrays_now
        self.effects, self.may_spoil, self.layouts = found.effects, found.may_spoil, found.layouts
        self.repeats, self.targets = repeats_in(inputs), found.targets
        self.is_delicate = bool(self.written or self.targets)
        self.wanted = [tensor._edge is not None for tensor in inputs]
        leaves = [at for at, tensor in enumerate(inputs) if tensor._edge and not tensor._edge.edges]
        self.private = {*borrowed, *self.written}  # A call copies these anyway,
        if mode.numpy and mode.savers is not None:  # and NumPy code copies what it overwrites.
            self.private.update(range(len(inputs)))
        self.steady = {*leaves, *self.private}
        self.outputs = len(self.graph.outputs)
        self.drawn = drawn_values(self.graph)
        self.kept = self.outputs + len(self.drawn) + self.may_spoil  # The residuals follow.
        self.differentiable = [at for at, flag in enumerate(found.differentiable) if flag]
        self.intermediate = _intermediate(self.graph, self.differentiable)
        self.is_simple = self.leaves == [Leaf("tensor")] and self.result == 0 and not self.written
        draws = [node.arguments for node in self.graph.nodes if node.is_random]
        generators = ir.values_in(draws, np.random.Generator) if draws else []
        has_checks = any(not node.outputs for node in ir.walk(self.graph.nodes))
        self.has_loops = any(isinstance(node, ir.Loop) for node in ir.walk(self.graph.nodes))
        self.streams = {generator.bit_generator for generator in generators}
        self.may_stop = self.may_spoil or (has_checks and bool(draws))
        self.choice = Choice(found.differentiable, False)  # As the last backward pass needed it.
        self.variants: dict[Choice, Variant] = {}
        self.variant = Variant(self, self.choice, [tensor._array for tensor in inputs])
        self.variants[self.choice] = self.variant

    def conflict(self, inputs: Sequence[Tensor]) -> str | None:
        """What ties these inputs together, where the graph takes them to be independent."""
        if self.written:
            arrays = [*map(write_log.addressable, inputs), *(self.captured_arrays() or ())]
            for at in self.written:
                if any(np.may_share_memory(arrays[at], a) for a in arrays[:at] + arrays[at + 1 :]):
                    return "it writes to an input that shares memory with another"
        for target in (inputs[at] for at in self.targets):
            others = [tensor._edge for tensor in inputs if tensor._edge and tensor is not target]
            if target._edge in count_dependencies(others):
                return "it takes the gradient for one input, from which another was computed"
        return None

    def run(self, inputs: list[Tensor], borrowed: Sequence[int] = ()) -> list[Tensor]:
        """The outputs. The inputs at `borrowed` are ndarrays, writes to which cannot be seen."""
        arrays = [tensor._array for tensor in inputs]
        if sharing.shared and self.differentiable:
            arrays = sharing.protected(arrays)
        if self.differentiable and (borrowed or self.written):
            for at in (*borrowed, *self.written):
                arrays[at] = snapshot(arrays[at]) if arrays[at].ndim else arrays[at].copy()
        variant = self.variant
        try:
            if variant.choice is not self.choice:
                variant = self._switch(arrays)
            found = self._guarded(variant, arrays) if self.may_stop else variant.forward(*arrays)
        except SizeChanged:
            raise
        except VALUE_ERRORS as error:
            raise Failed(str(error)) from error
        if not self.differentiable:
            if mode.unrecorded is not None:
                note_unrecorded(inputs)
            outputs = [wrap(array) for array in found[: self.outputs]]
        else:
            edges = [tensor._edge for tensor in inputs]
            wanted = tuple(edges if variant.in_order else [edges[at] for at in variant.receivers])
            again = Replay(arrays, edges, found[self.outputs : self.kept - self.may_spoil])
            saved = list(found[self.kept :]), arrays if mode.savers else None, again
            if self.outputs == 1:
                node, result = CompiledBackward(), found[0]
                node.start(wanted, result.shape, result.dtype)
                node.saved, node.options = saved, (variant,)
                if mode.savers is not None:
                    announce(node)
                outputs = [make(result, node)]
            else:
                results, positions = found[: self.outputs], self.differentiable
                outputs = record_several(
                    CompiledBackward, results, positions, wanted, saved, (variant,)
                )
                node_of(outputs).extras.needs_operators = False  # The code knows complex values.
                for at in self.intermediate:
                    outputs[at]._edge.extend().incomplete = _INCOMPLETE
        if self.written:
            for at in reversed(self.written):
                with switched(enabled=outputs[-1]._edge is not None):
                    writes.overwrite(inputs[at], outputs.pop())
        for effect in self.effects:
            effect()
        return outputs if self.layouts is None else self.layouts.restored(outputs, inputs)

    def at_once(self, arrays: list[Array]) -> tuple[Array, dict[int, Array]] | None:
        """A scalar result and its gradients, with no node between them. None if that takes more."""
        if self.may_stop or self.streams or self.targets or self.result != 0:
            return None
        if self.outputs == len(self.written):  # The result is a plain Python value.
            return None
        variant, value = self.variant, self.graph.outputs[0]
        is_alone = variant.choice.seeded == (True, *[False] * (self.outputs - 1))
        if not is_alone or value.shape or value.dtype.kind != "f":
            return None
        try:
            found = variant.forward(*arrays)
            given = *found[self.kept :], value.dtype.type(1)
            grads = [*QUIET.copy().run(variant.backward, *given)]
        except VALUE_ERRORS:
            return None
        if has_nan(grads.pop() if variant.executable.has_total else grads):
            return None
        for effect in self.effects:
            effect()
        result, owned = found[0], {}
        del found, given  # What is left of them may be a gradient's only other holder.
        for at in reversed(variant.reached):
            grad = grads.pop()
            is_own = unshared(grad)
            owned[at] = grad if is_own else np.array(grad)
        return np.asarray(result)[()], owned

    def _switch(self, arrays: list[Array]) -> Variant:
        self.variant = variant = self._variant(self.choice, arrays)
        self.choice = variant.choice
        return variant

    def _variant(self, choice: Choice, arrays: list[Array]) -> Variant:
        """If it cannot be had, this is the present one, and such passes go on being replayed."""
        if choice not in self.variants and len(self.variants) < _MOST_VARIANTS:
            self._guarded(self.variant, arrays, False)  # Its checks must hold for an example.
            try:
                self.variants[choice] = Variant(self, choice, arrays)
            except Untraceable:
                self.variants[choice] = self.variant
        return self.variants.get(choice, self.variant)

    def again(
        self, arrays: list[Array], seeds: Sequence[Tensor | None]
    ) -> list[Tensor | None] | None:
        """A call's gradients by the variant for these seeds, since a replay would unroll its loops."""
        given = [seed for seed in seeds if seed is not None]
        if self.drawn or mode.interceptor or mode.levels or any(raw(seed)._box for seed in given):
            return None
        if mode.careful and not all([live_in(seed) is True for seed in given]):
            return None
        flags = dict(zip(self.differentiable, seeds, strict=True))
        choice = Choice(
            tuple([flags.get(at) is not None for at in range(self.outputs)]), mode.careful
        )
        if (variant := self._variant(choice, arrays)).choice != choice:
            return None
        try:
            saved = variant.forward(*arrays)[self.kept :]
            found = variant.backward(*saved, *(raw(seed)._array for seed in given))
        except SizeChanged:
            return None
        if choice.careful and not any(map(has_nan, found)):
            self.choice = choice  # Later calls need not come here.
        grads = [wrap(array) for array in found[: variant.count]]
        grads = [*map(marked, grads)] if mode.careful else grads
        return [None if at is None else grads[at] for at in variant.places or range(len(grads))]

    def _guarded(
        self, variant: Variant, arrays: list[Array], is_real: bool = True
    ) -> tuple[Array, ...]:
        """A run that is given up has drawn no random numbers."""
        states = [(stream, stream.state) for stream in self.streams] if self.streams else []
        try:
            found = variant.forward(*arrays)
            if has_nan([found[at] for at in variant.searched]):
                raise MetNaN
            states = [] if is_real else states
        finally:
            for stream, state in states:
                stream.state = state
        return found

    def packed(self, outputs: list[Tensor], wrapped: bool) -> object:
        """The function's result. `wrapped` says whether NumPy code further out is differentiated."""
        supply = iter(outputs)
        leaves = [
            leaf.value if leaf.kind == "fixed" else _returned(leaf.kind, next(supply), wrapped)
            for leaf in self.leaves
        ]
        return _trees.rebuilt(self.result, leaves)


def _returned(kind: str, tensor: Tensor, wrapped: bool) -> object:
    if kind == "size":
        return tensor._array.item()
    if kind == "tensor" or (tensor._edge is not None and not wrapped and not mode.transforms):
        return tensor
    if wrapped or tensor._edge is not None:
        return for_numpy(tensor, kind == "scalar")
    array = write_log.addressable(tensor)
    return array[()] if kind == "scalar" else array


class Replay:
    """What it takes to make a call again. These values are checked only if that is needed."""

    __slots__ = ("arrays", "draws", "edges")

    def __init__(
        self, arrays: list[Array], edges: list[Node | None], draws: Sequence[Array]
    ) -> None:
        self.arrays, self.edges, self.draws = arrays, edges, draws


class CompiledBackward(Node):
    """The backward of a compiled call.

    Generated code serves an ordinary pass. Any other pass, such as one with `create_graph`, runs the
    graph again through the operators, and so gets whatever they offer.
    """

    __slots__ = ()
    runs_alone = True
    saves = {"a value of the compiled function": (), "an input": (), "the call": ()}  # noqa: RUF012

    def on_arrays(
        self, grad: Any, wanted: Edges, saved: Any, options: tuple[Variant]
    ) -> Sequence[Any]:
        variant = options[0]
        trace = variant.trace
        seeds = [grad]
        if trace.outputs > 1:
            given = dict(zip(trace.differentiable, grad, strict=True))
            seeded = tuple([given.get(at) is not None for at in range(trace.outputs)])
            seeds = [seed for seed in grad if seed is not None]
            if seeded != variant.choice.seeded:  # Zeros for the others could meet an infinity.
                trace.choice = trace.choice._replace(seeded=seeded)
                return self._slowly(grad, wanted)
        try:
            grads = variant.backward(*saved[0], *seeds)
        except SizeChanged:
            return self._slowly(grad, wanted)
        if variant.places is None:
            return grads[: variant.count]
        return [None if at is None else grads[at] for at in variant.places]

    def alone(self) -> list[Any] | None:
        variant = self.options[0]
        if variant.places is not None:
            return None
        try:
            grads = [*variant.backward(*self.saved[0], self.dtype.type(1))]
        except SizeChanged:
            return None
        if variant.executable.has_total:
            total = grads.pop()
            return None if total != total else grads
        return None if any(map(has_nan, grads)) else grads

    def _slowly(self, grad: Any, wanted: Edges) -> list[Array | None]:
        grad = grad.mapped(wrap, tensors=True) if type(grad) is Gradients else wrap(grad)
        grads = self.on_tensors(grad, wanted, None, self.options)
        return [None if tensor is None else tensor._array for tensor in grads]

    def on_tensors(
        self, grad: Any, wanted: Edges, saved: object, options: tuple[Variant]
    ) -> list[Tensor | None]:
        variant = options[0]
        trace, (_, preserved, again) = variant.trace, self.saved
        arrays = preserved or again.arrays
        if any(write_log.overwritten_since(array, self.seq) for array in arrays):
            raise RuntimeError(
                "an input of the compiled function was modified by an in-place operation, and this "
                "pass needs it. Write to a clone."
            )
        create_graph, seeds = mode.enabled, list(grad) if type(grad) is Gradients else [grad]
        # Exact zeros matter to nothing further if all of the gradients are for leaves.
        if (
            trace.has_loops
            and not create_graph
            and not (mode.careful and any(e and e.edges for e in wanted))
        ):
            if (grads := trace.again(arrays, seeds)) is not None:
                return grads
        with switched(enabled=True):
            inputs = [make(array, edge) for array, edge in zip(arrays, again.edges, strict=True)]
            inputs = [ops.clone(tensor) if tensor._edge else tensor for tensor in inputs]
            draws = dict(zip(trace.drawn, map(wrap, again.draws), strict=True))
            outputs = replay(trace.graph, inputs, draws)
        roots = [outputs[at] for at in trace.differentiable]
        chosen = [inputs[at] for at in variant.receivers]
        grads = engine.gradients(roots, seeds, chosen, create_graph=create_graph, is_part=True)
        if create_graph:
            cones.replayed(self, [tensor for tensor in chosen if tensor._edge], roots)
        if mode.careful and not trace.choice.careful and not has_nan(grads):
            trace.choice = trace.choice._replace(careful=True)  # Later calls need not come here.
        return grads
