"""Traces one call of a user's function, and makes sure that the graph tells the whole story.

A trace changes nothing outside itself, so it may fail, be cut short or be made again at any time.
"""

from __future__ import annotations

import contextlib
import contextvars
import types
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gradsmith import frontend
from gradsmith._compiler import ir
from gradsmith._compiler.guards import nests
from gradsmith._compiler.guards.data import own_names
from gradsmith._compiler.guards.guards import ATOMS, Guard, is_constant
from gradsmith._compiler.guards.staging import Unrolled, WorldTracer
from gradsmith._compiler.guards.twins import Effect
from gradsmith._compiler.ir import origins, primitives
from gradsmith._compiler.ir.origins import Untraceable, start_of
from gradsmith._compiler.trace.carried import Number
from gradsmith._compiler.trace.layouts import Plan
from gradsmith._compiler.trace.sizes import Symbol
from gradsmith._compiler.trace.tracing import Runner
from gradsmith._tensors import is_wrapped
from gradsmith._transforms import _trees
from gradsmith._transforms._boundary import for_numpy, is_scalar
from gradsmith.frontend import shadows
from runtime.dispatch.saved import allow_mutation_on_saved_tensors
from runtime.errors import GradientCut
from runtime.graph.nodes import AccumulateGrad
from runtime.graph.recording import mode, switched
from runtime.operators.registry import ops
from runtime.scopes import errstate
from runtime.tensor import Tensor, make, wrap

Given = tuple[tuple[object, ...], dict[str, object]]  # A call's arguments and keywords.

_MOST_TRIES = 3  # While what the function reads keeps changing under the trace.
_MOST_UNROLLED = 100_000  # Nodes.


class Leaf(NamedTuple):
    """One leaf of a function's result."""

    kind: str  # "tensor", "array", "scalar", "size", or "fixed" for a Python value.
    value: object = None


class Capture(NamedTuple):
    """The graph takes the arguments and then `captured`. It gives the results, then the writes."""

    graph: ir.Graph
    captured: list[Tensor]
    names: list[str]  # The user's, for each of those.
    guard: Guard  # It gives the tensors that now stand where `captured` stood.
    arrays: list[tuple[str, ir.Array]]  # The name and the contents of each captured ndarray.
    arrays_now: Guard  # It gives the ndarrays themselves, if the function writes to an input.
    effects: tuple[Effect, ...]  # To be called in turn, each time that the graph has run.
    unrolled: tuple[Untraceable, ...]  # For each loop that could not stay one.
    originals: dict[
        Hashable, ir.Array
    ]  # The array that each constant was copied from, by its contents.
    result: object  # A nest like the result.
    leaves: list[Leaf]
    written: tuple[int, ...]  # The inputs that the function wrote to.
    differentiable: tuple[bool, ...]  # For each output.
    targets: tuple[int, ...]  # The inputs that the function itself takes a gradient for.
    may_spoil: bool  # Whether it takes a derivative that a careful trace might keep from NaN.
    layouts: Plan | None  # None if the memory of inputs and results makes no difference.


def is_traced(leaf: object, numpy: bool) -> bool:
    """Whether an argument is an input of the graph, and not a value that it is made for."""
    if isinstance(leaf, np.ndarray) or (numpy and isinstance(leaf, np.generic)):
        return leaf.dtype.kind in "biufc"
    return isinstance(leaf, Tensor) or is_wrapped(leaf)


def capture(
    function: Callable[..., Any],
    given: Given,
    inputs: Sequence[Tensor],
    run: Runner,
    naming: bool = False,
    careful: bool = False,
    kind: Callable[[Runner, Unrolled], WorldTracer] = WorldTracer,
    generic: Collection[int] = (),
) -> Capture:
    """`inputs` has a tensor for each traced leaf of `given`."""
    unrolled: Unrolled = {}
    tries, is_cautious = 0, False
    while tries < _MOST_TRIES:
        attempt = _Attempt(function, given, tracer := kind(run, unrolled), generic)
        tracer.naming, tracer.careful, tracer.is_cautious = naming, careful, is_cautious
        try:  # Whatever it sets in its context, such as NumPy's error state, ends with it.
            found = contextvars.copy_context().run(attempt.run, inputs)
        except Untraceable:
            if tracer.is_spoilt:
                continue
            if is_cautious or not tracer.has_guessed:
                raise
            found = None
        is_doubtful = found and (tracer.has_guessed or (tracer.may_overflow and _is_brief(found)))
        if found is None or (is_doubtful and not (is_cautious or _runs(found, inputs, run))):
            is_cautious = True
        elif found.guard() is not None:
            return found
        else:
            tries += 1
    raise Untraceable("what it reads changes while it is traced", start_of(function))


def _is_brief(found: Capture) -> bool:
    """Whether its loops could be unrolled instead."""

    def work(graph: ir.Graph) -> int:
        steps = [(node.length or 1, node.regions) for node in graph.nodes]
        return sum(1 + count * sum(map(work, regions)) for count, regions in steps)

    return work(found.graph) < _MOST_UNROLLED


def _runs(found: Capture, inputs: Sequence[Tensor], run: Runner) -> bool:
    """Whether the sizes that were guessed are right for this call."""
    if any(node.is_random for node in found.graph.nodes):  # A run would use up random numbers.
        return False
    try:
        with errstate(all="ignore"):
            run(found.graph, [tensor._array for tensor in (*inputs, *found.captured)])
    except primitives.VALUE_ERRORS:
        return False
    return True


class _Attempt:
    def __init__(
        self,
        function: Callable[..., object],
        given: Given,
        tracer: WorldTracer,
        generic: Collection[int],
    ) -> None:
        self.generic, tracer.is_generic = generic, bool(generic)
        self.function, self.given, self.start = function, given, start_of(function)
        self.tracer, self.world = tracer, tracer.world
        self.leaves = _trees.leaves(given)
        self.numpy = not any(isinstance(leaf, Tensor) for leaf in self.leaves)

    def run(self, inputs: Sequence[Tensor]) -> Capture:
        modes = switched(transforms=mode.transforms + 1, enabled=mode.enabled, numpy=self.numpy)
        mutation = allow_mutation_on_saved_tensors() if self.numpy else contextlib.nullcontext()
        try:
            with self.tracer.active(), modes, mutation:
                return self._traced(inputs)
        except GradientCut:
            raise
        except Exception as error:  # The eager run that follows tells whose fault it is.
            where = origins.raised_at(error.__traceback__) or self.start
            raise Untraceable(f"tracing raised {type(error).__name__}: {error}", where) from error

    def _refuse_if(self, condition: object, reason: str) -> None:
        if condition:
            raise Untraceable(reason, self.start)

    def _traced(self, inputs: Sequence[Tensor]) -> Capture:
        tracer, world = self.tracer, self.world
        arrays, wanted = [t._array for t in inputs], [t._edge is not None for t in inputs]
        likes = [_like(array, at in self.generic) for at, array in enumerate(arrays)]
        variables = tracer.inputs(likes, arrays, wanted)
        firsts = [make(variable._box, variable._edge) for variable in variables]
        result = self._called(variables)
        tracer.returned(_trees.leaves(result))
        results, leaves = [], []
        for leaf in _trees.leaves(result):
            described, tensor = _described(leaf, self.start)
            leaves.append(described)
            results += [] if tensor is None else [tensor]
        outputs = [*map(tracer.lifted, results)]
        like = nests.recast(_trees.skeleton(result), self._lasting)
        world.settle(self.start)
        holders = [*variables, *(tensor.twin for tensor in world.tensors)]
        firsts += tracer.firsts
        written = self._written(holders, firsts)
        edges = [first._edge for first in firsts]
        leaf_edges = {t._edge for t in outputs if type(t._edge) is AccumulateGrad}
        self._refuse_if(leaf_edges - {*edges}, "it returns a new leaf that requires grad")
        plan, bases = tracer.layouts.plan(results, holders)
        outputs += [*map(tracer.lifted, bases), *(tracer.lifted(holders[at]) for at in written)]
        try:
            tracer.check_history(outputs, tracer.level)
        except Untraceable as refusal:
            raise Untraceable(refusal.reason, self.start) from None
        values = tuple(tensor._box.value for tensor in outputs)
        graph = ir.Graph(tuple(t._box.value for t in firsts), tuple(tracer.root.nodes), values)
        graph = ir.shown("captured", ir.without_dead_code(graph))
        self._check_generators(graph)
        self._refuse_if(_has_read_unseen(graph), shadows.unseen_use("read"))
        tracer.check_graph(graph, [edge is not None for edge in edges])
        captured = list(world.tensors)
        for formula in _formulas_of_packs(graph):
            world.code.guard_settings(formula)
        arrays = [array.place for array in world.arrays] if written else []
        return Capture(
            graph=graph,
            captured=[tensor.original for tensor in captured],
            names=[_identifier(tensor.place.name) for tensor in captured],
            guard=world.guards.function([tensor.place for tensor in captured]),
            arrays=[(_identifier(array.place.name), array.twin) for array in world.arrays],
            arrays_now=world.guards.function(arrays) if arrays else list,
            effects=tuple(world.pending),
            unrolled=tuple(filter(None, tracer.unrolled.values())),
            originals=tracer.originals,
            result=like,
            leaves=leaves,
            written=tuple(written),
            differentiable=tuple(tensor._edge is not None for tensor in outputs),
            targets=tuple(at for at, edge in enumerate(edges) if edge in tracer.targets),
            may_spoil=tracer.saw_derivative and not tracer.careful,
            layouts=plan,
        )

    def _called(self, variables: Sequence[Tensor]) -> object:
        tracer, world, enabled = self.tracer, self.world, mode.enabled
        shown = self._shown(variables)
        arguments, keywords = given = nests.recast(_trees.rebuilt(self.given, shown), world.fixed)
        before = nests.structure(given), [*map(id, shown)]
        result = frontend.run(world.fixed(self.function), arguments, keywords, tracer.dispatcher)
        if tracer.refusal is not None:
            raise Untraceable(tracer.refusal[0], tracer.refusal[1] or self.start)
        after = nests.structure(given), [*map(id, _trees.leaves(given))]
        self._refuse_if(after != before, "it changes a list, dict or dataclass among its arguments")
        self._refuse_if(mode.enabled != enabled, "it leaves the grad mode changed")
        for leaf, variable in zip(self.leaves, shown, strict=True):
            if isinstance(leaf, Tensor) and not world.is_twin(variable):
                names = [*own_names(variable), *world.read.intersection(own_names(leaf))]
                self._refuse_if(names, "it uses an attribute that was put on a tensor it is given")
        if not self.numpy and any(isinstance(leaf, np.ndarray) for leaf in self.leaves):
            asks = {"isinstance", "ndarray"} <= world.read
            self._refuse_if(asks, "it may ask whether an argument is an ndarray; pass a tensor")
        return result

    def _lasting(self, part: object) -> object:
        """A class, key or setting of the result, which every later call will return too."""
        if (original := self.world.original(part)) is not None:
            return original
        is_lasting = is_constant(part) or isinstance(part, type)
        self._refuse_if(not is_lasting, f"its result holds a {type(part).__name__}")
        return part

    def _shown(self, variables: Sequence[Tensor]) -> list[Any]:
        """The leaves that the function is given. Tensors that are one tensor stay one."""
        supply, world, shown = iter(variables), self.world, []
        counts = [variables[at] for at in self.generic if variables[at].dtype == np.int64]
        for leaf in self.leaves:
            if isinstance(leaf, Tensor):
                variable = next(supply)
                variable.__class__ = world.fixed(type(leaf))  # It is new, and the trace's own.
                leaf = world.arguments.setdefault(id(leaf), variable)
            elif is_traced(leaf, self.numpy):
                variable = next(supply)
                is_count = is_scalar(leaf) and any(variable is count for count in counts)
                leaf = Number(variable) if is_count else for_numpy(variable, is_scalar(leaf))
            else:
                leaf = world.fixed(leaf)
            shown.append(leaf)
        return shown

    def _written(self, holders: Sequence[Tensor], firsts: Sequence[Tensor]) -> list[int]:
        written: list[int] = []
        for at, (now, first) in enumerate(zip(holders, firsts, strict=True)):
            if now._box is not first._box:
                self._refuse_if(now.shape != first.shape, "it changes an input's shape in place")
                written.append(at)
            else:
                is_changed = (now._edge is None) != (first._edge is None)
                self._refuse_if(is_changed, "it changes requires_grad of an input; do that first")
        return written

    def _check_generators(self, graph: ir.Graph) -> None:
        """The graph would go on drawing from one that the function makes afresh for each call."""
        for node in graph.nodes:
            for stream in (
                ir.values_in(node.arguments, np.random.Generator) if node.is_random else ()
            ):
                if not any(stream is known()._numpy for known in self.world.generators):
                    raise Untraceable("it draws from a generator that it makes", node.origin)


def _has_read_unseen(graph: ir.Graph) -> bool:
    """Whether a constant comes from the memory of an array whose values were kept in a shadow."""
    arguments = [graph.outputs, *(node.arguments for node in ir.walk(graph.nodes))]
    numbers = [x for x in ir.values_in(arguments, (float, complex)) if x != x]
    arrays = [v.constant for v in set(ir.values_in(arguments)) if v.constant is not None]
    return any(map(shadows.was_read_unseen, [numbers, *arrays]))


def _like(array: ir.Array, is_generic: bool) -> ir.Value:
    lengths = [ir.Size((), np.dtype(int)) if is_generic else length for length in array.shape]
    return ir.Value(tuple(lengths), array.dtype)


def _identifier(name: str) -> str:
    words = [word for word in name.split(".") if word]
    return "_".join(["layer"] * name.lstrip(".")[:1].isdigit() + words)


def _formulas_of_packs(graph: ir.Graph) -> list[types.FunctionType]:
    operators = {node.operator: None for node in ir.walk(graph.nodes) if isinstance(node, ir.Call)}
    found = [o.backward.on_tensors for o in operators if o.backward and not o.built_in]
    return [formula for formula in found if isinstance(formula, types.FunctionType)]


def _described(leaf: Any, start: ir.Origin | None) -> tuple[Leaf, Tensor | None]:
    if isinstance(leaf, Tensor):
        return Leaf("tensor"), leaf
    if type(leaf) is Number:
        return Leaf("size"), leaf._tensor
    if is_wrapped(leaf):
        return Leaf("scalar" if is_scalar(leaf) else "array"), leaf.__gradsmith_tensor__()
    if isinstance(leaf, Symbol):
        return Leaf("size"), ops.full((), leaf, dtype=leaf.value.dtype)
    if type(leaf) is np.ndarray and is_traced(leaf, True):
        return Leaf("array"), wrap(leaf)
    if not isinstance(leaf, ATOMS):
        raise Untraceable(
            f"it returns a {type(leaf).__name__}, which is not a nest of arrays", start
        )
    return Leaf("fixed", leaf), None
