"""Traces one call of a user's function, and makes sure that the graph tells the whole story."""

from __future__ import annotations

import contextlib
import gc
import pickle
import random
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from gradsmith._compiler import entropy, ir, origins, passes, primitives
from gradsmith._compiler.origins import Unsettled, Untraceable, start_of
from gradsmith._compiler.sizes import Symbol
from gradsmith._compiler.streams import set_state, state_of
from gradsmith._compiler.surroundings import ATOMS, Place, Surroundings
from gradsmith._compiler.tracing import Traced, Tracer
from gradsmith._tensors import is_wrapped
from gradsmith.func import _trees
from gradsmith.func._boundary import for_numpy, is_scalar
from gradsmith.func._reverse import Variable
from runtime.errors import GradientCut
from runtime.generator import default_generator
from runtime.graph import AccumulateGrad, rebind
from runtime.ownership import root_of
from runtime.recording import mode, switched
from runtime.registry import ops
from runtime.saved import allow_mutation_on_saved_tensors
from runtime.tensor import Tensor, set_payload, wrap


class Leaf(NamedTuple):
    """One leaf of a function's result."""

    kind: str  # "tensor", "array", "scalar", "size", or "fixed" for a Python value.
    value: Any = None


class Capture(NamedTuple):
    """The graph takes the arguments and then `captured`. It gives the results, then the writes."""

    graph: ir.Graph
    captured: list[Tensor]
    around: Surroundings
    originals: dict[Any, Any]  # The array that each constant was copied from, by its contents.
    result: Any  # A nest like the result.
    leaves: list[Leaf]
    written: tuple[int, ...]  # The inputs that the function wrote to.
    differentiable: tuple[bool, ...]  # For each output.
    targets: tuple[int, ...]  # The inputs that the function itself takes a gradient for.


def is_traced(leaf: Any, numpy: bool) -> bool:
    """Whether an argument is an input of the graph, and not a value that it is made for."""
    if isinstance(leaf, np.ndarray) or (numpy and isinstance(leaf, np.generic)):
        return leaf.dtype.kind in "biufc"
    return isinstance(leaf, Tensor) or is_wrapped(leaf)


@contextlib.contextmanager
def uncollected() -> Iterator[None]:
    """Nearly all that a trace allocates stays alive, so looking for cycles meanwhile is wasted."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def capture(
    function: Callable[..., Any], given: Any, inputs: Sequence[Tensor], naming: bool = False
) -> Capture:
    """`given` is `(arguments, keywords)`, and `inputs` has a tensor for each traced leaf of it."""
    extra: list[Tensor] = []
    earlier = None
    for _ in range(4):
        attempt = _Attempt(function, given, extra, naming)
        with contextlib.ExitStack() as undo:
            undo.callback(attempt.around.restore)
            found = attempt.run(inputs)
            # A plain tensor that outlives the call was not made by it, so it is no constant.
            missed = attempt.survivors()
            if attempt.watch.doubtful and not missed:
                contents = ir.contents_of(found.graph), ir.key_of([*found.leaves])
                if earlier is None:
                    earlier = contents
                    continue
                if earlier != contents:
                    raise Untraceable(entropy.NO_SEED, start_of(function))
            if not missed:
                undo.pop_all()
                for formula in _formulas_of_packs(found.graph):
                    attempt.around.add_settings(formula)
                return found
        extra += missed
    raise Untraceable("it keeps new tensors where they cannot be followed", start_of(function))


def check_history(tracer: Tracer, tensors: Sequence[Tensor], start: int) -> None:
    """Refuse a history that the graph's own formulas would not reproduce."""
    derived = tracer.origins is not None
    stack = [tensor._edge for tensor in tensors]
    seen = {None}
    while stack:
        node = stack.pop()
        if node not in seen and node.seq > start:
            seen.add(node)
            stack += node.edges
            if type(node) not in tracer.node_types and type(node) is not Variable:
                raise Untraceable(f"its gradient runs {node.name()}, which is not in the table")
            if node.extras and node.extras.hooks and not derived:
                raise Untraceable(f"{node.name()} has a hook")


class _Attempt:
    def __init__(self, function: Any, given: Any, extra: list[Tensor], naming: bool) -> None:
        self.function, self.given = function, given
        self.leaves = _trees.leaves(given)
        self.numpy = not any(isinstance(leaf, Tensor) for leaf in self.leaves)
        fixed = [leaf for leaf in self.leaves if not is_traced(leaf, self.numpy)]
        shared = [default_generator(), getattr(random.seed, "__self__", None), np.random]
        self.around = around = Surroundings([function, *fixed, *_classes(given), *extra, *shared])
        self.tracer = tracer = Tracer([place.value for place in around.tensors])
        for place in around.tensors:
            place.before = place.value._payload, place.value._edge
        arrays = (place.value for place in around.places if isinstance(place.value, np.ndarray))
        tracer.guarded = {id(root_of(array)) for array in arrays}
        tracer.naming, tracer.before_draw, tracer.after_draw = naming, self._expect, self._note
        self.watch = entropy.Watch(around.names)
        self.states: dict[int, bytes] = {}

    def run(self, inputs: Sequence[Tensor]) -> Capture:
        around, start = self.around, start_of(self.function)
        if around.obstacle is not None:
            raise around.obstacle
        has_arrays = not self.numpy and any(isinstance(leaf, np.ndarray) for leaf in self.leaves)
        if has_arrays and {"isinstance", "ndarray"} <= around.names:
            raise Untraceable("it may ask whether an argument is an ndarray; pass a tensor", start)
        try:
            for _, stream, _ in around.streams:
                stream.random()  # Now seeding it again shows, even with the seed that it had.
            for _, stream, _ in around.streams:  # Two may share a state.
                self._note(stream)
            with self.tracer.active(), switched(transforms=mode.transforms + 1):
                with contextlib.ExitStack() as stack:
                    if self.numpy:
                        stack.enter_context(allow_mutation_on_saved_tensors())
                    stack.enter_context(self.watch)
                    found = self._traced(inputs, start)
            for name, stream, _ in around.streams:
                self._expect(stream, name, start)
        except GradientCut:
            raise
        except Exception as error:  # The eager run that follows tells whose fault it is.
            where = origins.raised_at(error.__traceback__) or start
            raise Untraceable(f"tracing raised {type(error).__name__}: {error}", where) from error
        finally:
            for _, stream, state in around.streams:
                set_state(stream, state)
            changed = [
                p for p in around.tensors if p.value._view is None and _put_back(p.value, *p.before)
            ]
        kept = []
        for place in [*changed, *around.changes()]:
            current = place.current()
            held = list(current) if isinstance(current, list) else _trees.leaves(current)
            if around.is_read(place) or not all(isinstance(v, ATOMS) for v in _trees.leaves(held)):
                kept.append(place)
            place.ignored = True
        if kept:
            refusal = Unsettled if all(map(Place.is_filled_in, kept)) else Untraceable
            raise refusal(f"it changes `{kept[0].title()}`, which outlives the call", start)
        return found

    def _note(self, stream: Any) -> None:
        self.states[id(stream)] = pickle.dumps(state_of(stream))

    def _expect(self, stream: Any, name: str = "", origin: ir.Origin | None = None) -> None:
        if self.states.get(id(stream)) != pickle.dumps(state_of(stream)):
            which = f"the generator `{name}`" if name else "a generator"
            raise Untraceable(f"it seeds {which}, or draws random numbers from it itself", origin)

    def _traced(self, inputs: Sequence[Tensor], start: ir.Origin | None) -> Capture:
        tracer = self.tracer
        variables = [tracer.variable(tensor._array, tensor._edge is not None) for tensor in inputs]
        boxes = [variable._box for variable in variables]
        edges = [variable._edge for variable in variables]
        shown = self._shown(variables)
        arguments, keywords = given = _trees.rebuilt(self.given, shown)
        result = self.function(*arguments, **keywords)
        if tracer.refusal is not None:
            raise Untraceable(tracer.refusal[0], tracer.refusal[1] or start)
        after = _trees.leaves(given)
        if len(after) != len(shown) or any(a is not b for a, b in zip(after, shown, strict=True)):
            raise Untraceable("it changes a list or a dict among its arguments", start)
        outputs, leaves = [], []
        for leaf in _trees.leaves(result):
            described, tensor = _described(leaf, start)
            leaves.append(described)
            outputs += [] if tensor is None else [tracer.lifted(tensor)]
        captured = [tracer.captured[key] for key in tracer.inputs]
        boxes += tracer.inputs.values()
        holders = [*variables, *captured]
        written = [at for at, t in enumerate(holders) if t._box not in (None, boxes[at])]
        for at, (variable, tensor) in enumerate(zip(variables, inputs, strict=True)):
            if at not in written and (variable._edge is None) != (tensor._edge is None):
                raise Untraceable("it changes requires_grad of an argument; do that first", start)
        if any(
            type(tensor._edge) is AccumulateGrad and tensor._edge.seq > tracer.level
            for tensor in outputs
        ):
            raise Untraceable("it returns a new leaf that requires grad", start)
        if any(holders[at].shape != boxes[at].shape for at in written):
            raise Untraceable("it changes the shape of an input in place", start)
        if any(key not in tracer.captured for key in self._written_bases()):
            raise Untraceable("it writes to the base of a captured view", start)
        outputs += [holders[at] for at in written]
        try:
            check_history(tracer, outputs, tracer.level)
        except Untraceable as refusal:
            raise Untraceable(refusal.reason, start) from None
        values = tuple(tensor._box.value for tensor in outputs)
        graph = ir.Graph(tuple(box.value for box in boxes), tuple(tracer.root.nodes), values)
        flags = tuple(tensor._edge is not None for tensor in outputs)
        like = _trees.skeleton(result)
        graph = passes.hoisted(passes.without_dead_code(graph), _is_built_in)
        edges += [tracer.first_edges[key] for key in tracer.inputs]
        targets = tuple(at for at, edge in enumerate(edges) if edge in tracer.targets)
        facts = tuple(written), flags, targets
        return Capture(graph, captured, self.around, tracer.originals, like, leaves, *facts)

    def _shown(self, variables: Sequence[Tensor]) -> list[Any]:
        """The leaves that the function is given. Tensors that are one tensor stay one."""
        supply, stand_ins, shown = iter(variables), dict(self.tracer.captured), []
        for leaf in self.leaves:
            if isinstance(leaf, Tensor):
                variable = next(supply)
                variable.__class__ = type(leaf)
                leaf = stand_ins.setdefault(id(leaf), variable)
                self.tracer.lifted(leaf)
            elif is_traced(leaf, self.numpy):
                leaf = for_numpy(next(supply), is_scalar(leaf))
            shown.append(leaf)
        return shown

    def _written_bases(self) -> list[int]:
        views = (place.value._view for place in self.around.tensors)
        return [id(view.base) for view in views if view and isinstance(view.base._box, Traced)]

    def survivors(self) -> list[Tensor]:
        def alive() -> list[Tensor]:
            found = (reference() for reference in self.tracer.strangers)
            return list({id(t): t for t in found if t is not None}.values())

        self.tracer.root.outer.clear()
        if alive():
            gc.collect()
        return alive()


def _classes(tree: Any) -> list[type]:
    """Those of the containers in a nest, which may have methods of the user's."""
    if not isinstance(tree, list | tuple | dict):
        return []
    items = tree.values() if isinstance(tree, dict) else tree
    return list(dict.fromkeys([type(tree), *(kind for item in items for kind in _classes(item))]))


def _put_back(tensor: Tensor, payload: Any, edge: Any) -> bool:
    """Undo a change to a tensor that was not a write, and tell whether there was one."""
    if tensor._payload is payload and tensor._edge is edge:
        return False
    set_payload(tensor, payload)
    rebind(tensor, edge)
    return True


def _formulas_of_packs(graph: ir.Graph) -> dict[Any, None]:
    found: dict[Any, None] = {}
    for node in graph.nodes:
        if isinstance(node, ir.Scan):
            found |= _formulas_of_packs(node.body)
        elif node.operator.backward is not None and not primitives.label(node.operator):
            found[node.operator.backward.on_tensors] = None
    return {formula: None for formula in found if isinstance(formula, types.FunctionType)}


def _is_built_in(node: ir.Node) -> bool:
    """A pack's gradient need not be linear, as a clip is not, so its calls must stay apart."""
    if isinstance(node, ir.Scan):
        return all(map(_is_built_in, node.body.nodes))
    return node.operator is primitives.DETACH or bool(primitives.label(node.operator))


def _described(leaf: Any, start: ir.Origin | None) -> tuple[Leaf, Tensor | None]:
    if isinstance(leaf, Tensor):
        return Leaf("tensor"), leaf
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
