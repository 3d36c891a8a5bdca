"""A function that a solver calls, as a graph."""

from __future__ import annotations

import contextvars
import functools
import inspect
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import numpy as np

from gradsmith._compiler import ir
from gradsmith._compiler.backends.python import building
from gradsmith._compiler.ir import Array, recipes
from gradsmith._compiler.ir.origins import Untraceable
from gradsmith._compiler.passes.simplification import simplified
from gradsmith._compiler.solvers.scalars import scalarised
from gradsmith._compiler.trace.pullbacks import Differentiating
from gradsmith._compiler.trace.replay import replay
from gradsmith._compiler.trace.sketches import sketch
from gradsmith._compiler.trace.traced import Traced
from runtime.autograd import engine
from runtime.autograd.duals import Dual
from runtime.autograd.zeros.marks import marked, unmarked
from runtime.dispatch.boxes import Box
from runtime.operators.registry import ops
from runtime.tensor import Tensor, wrap

_Made = TypeVar("_Made")


class Callback:
    """A closed graph, with examples of its inputs and whatever has been made from it."""

    def __init__(
        self, graph: ir.Graph, examples: Sequence[Array], is_derived: bool = False
    ) -> None:
        self.graph, self.examples = graph, list(examples)
        self.is_derived = is_derived  # The user's own function must round as it does in NumPy.
        self._made: dict[Hashable, Any] = {}

    @functools.cached_property
    def code(self) -> Callable[..., tuple[Any, ...]]:
        """Its caller silences NumPy's warnings, once for all calls."""
        graph = simplified(self.graph)
        graph = simplified(scalarised(graph)) if self.is_derived else graph
        return inspect.unwrap(building.build(ir.Program(graph)).forward)

    def __call__(self, *inputs: Tensor) -> list[Tensor]:
        return replay(self.graph, inputs)

    def once(self, key: Hashable, make: Callable[[], _Made]) -> _Made:
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]

    def function(self, name: str, first: int, points: int, gives_tuple: bool = False) -> Any:
        """For a node that has its invariants in a row, from position `first`."""
        places = range(first, first + len(self.graph.inputs) - points)
        return recipes.Function(name, self, tuple(places), gives_tuple)

    def pulled(self, chosen: Sequence[int]) -> Callback:
        """From a cotangent for each output, and then the inputs, to the chosen ones' gradients."""
        count = len(self.graph.outputs)

        def pull(*given: Tensor) -> list[Tensor]:
            inputs = [ops.clone(tensor) for tensor in given[count:]]
            variables = [inputs[at] for at in chosen]
            outputs, seeds = self(*inputs), [*map(marked, given[:count])]
            found = engine.gradients(outputs, seeds, variables, create_graph=True, is_part=True)
            pairs = zip(variables, found, strict=True)
            return [ops.zeros_like(x) if grad is None else unmarked(grad) for x, grad in pairs]

        seeds = [np.ones(value.shape, value.dtype) for value in self.graph.outputs]
        return self.once(("pulled", *chosen), lambda: sketched(pull, [*seeds, *self.examples]))

    def pushed(self, chosen: Sequence[int]) -> Callback:
        """From a tangent for each chosen input, and then the inputs, to the outputs' tangents."""
        pulled, count = self.pulled(chosen), len(self.graph.outputs)

        def push(*given: Tensor) -> list[Tensor]:
            seeds = map(wrap, pulled.examples[:count])
            return pulled.pulled(range(count))(*given[: len(chosen)], *seeds, *given[len(chosen) :])

        tangents = [np.ones_like(self.examples[at]) for at in chosen]
        return self.once(("pushed", *chosen), lambda: sketched(push, [*tangents, *self.examples]))


class Closure:
    """A callback with its invariants. SciPy may call it on plain values."""

    def __init__(self, callback: Callback, invariants: list[Tensor], has_effects: bool) -> None:
        self.callback, self.invariants = callback, invariants
        self.points = len(callback.examples) - len(invariants)
        self.has_effects = has_effects  # The function also prints or counts, unlike the graph.

    @functools.cached_property
    def _on_values(self) -> Callable[..., Any]:
        function = self.callback.function("", 0, self.points, len(self.callback.graph.outputs) > 1)
        return bound(function, [example_of(tensor)[()] for tensor in self.invariants])

    def __call__(self, *points: object) -> Any:
        return self._on_values(*points)


def bound(function: recipes.Function, invariants: Sequence[Array]) -> Callable[..., Any]:
    """SciPy may hand a callback lists and Python's numbers."""
    code, graph = function.callback.code, function.callback.graph
    casts: list[Any] = [
        functools.partial(np.asarray, dtype=value.dtype) if value.shape else value.dtype.type
        for value in graph.inputs[: len(graph.inputs) - len(invariants)]
    ]
    part = slice(None) if function.gives_tuple else 0
    if len(casts) == 2:  # Integrating a small system is little more than these calls.
        first, second = casts
        return lambda t, y: code(first(t), second(y), *invariants)[part]
    return lambda *given: code(*map(operator.call, casts, given), *invariants)[part]


def sketched(function: Callable[..., Sequence[Tensor]], examples: Sequence[Array]) -> Callback:
    """Traces a function of our own, so that the graph can be differentiated again."""
    tracer, arrays = Differentiating(building.evaluated), [*map(np.asarray, examples)]
    tracer.careful = True
    likes = [ir.Value(array.shape, array.dtype) for array in arrays]
    graph = contextvars.Context().run(sketch, tracer, function, likes, arrays, True)
    return Callback(ir.shown("sketch", graph), examples, True)  # The new context has no watchers.


def example_of(tensor: Tensor) -> Array:
    """Its values on this call."""
    payload = tensor._payload
    while isinstance(payload, Dual):
        payload = payload.primal
    if isinstance(payload, Traced):
        return payload.example
    if isinstance(payload, Box):
        raise Untraceable("a solver is given a batched or sharded value")
    return np.asarray(payload)
