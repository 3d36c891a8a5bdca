"""Traces a user's callback: as a region of the trace under way, or else in a world of its own."""

from __future__ import annotations

import contextvars
from collections.abc import Callable, Hashable, Sequence
from types import FunctionType
from typing import Any, NamedTuple, cast

import numpy as np

from gradsmith._compiler import control, ir
from gradsmith._compiler.backends.python import building
from gradsmith._compiler.guards import data
from gradsmith._compiler.guards.guards import Guard
from gradsmith._compiler.guards.staging import WorldTracer
from gradsmith._compiler.ir import Array
from gradsmith._compiler.ir.origins import Untraceable
from gradsmith._compiler.solvers.callbacks import Callback, Closure, example_of, sketched
from gradsmith._compiler.solvers.mirrors import Mirror, Outline
from gradsmith._compiler.trace import regions
from gradsmith._compiler.trace.sketches import QUIET
from gradsmith._compiler.trace.tracing import source_of
from gradsmith._transforms._boundary import for_numpy
from runtime.dispatch import boxes
from runtime.dtypes import default_dtype
from runtime.errors import GradientCut
from runtime.graph.recording import mode, switched
from runtime.operators.registry import ops
from runtime.scopes import ensured
from runtime.tensor import Tensor, make, wrap

_SMALL = 16  # Elements. A larger constant becomes an input, so that other data can share the code.
_MOST_KEPT, _MOST_BYTES = 64, 1 << 22  # Callbacks, and the size of the examples of one.


class _Captured(NamedTuple):
    mirror: Mirror
    guard: Guard
    used: list[int]  # Which of the guard's tensors are invariants. The constants follow them.
    constants: list[Array]
    callback: Callback
    has_effects: bool


# Oldest first. One that is in use has been taken out, so threads need no lock.
_captures: dict[Hashable, _Captured] = {}  # By the code.
_callbacks: dict[Hashable, Callback] = {}  # By the graph.


def traced(function: Callable[..., Any], *examples: Array) -> Closure:
    """A function of NumPy's arrays, which gives one array or a tuple. It raises Untraceable."""
    arrays = list(map(np.asarray, examples))
    tracer = mode.interceptor
    # A region has no room for the tangents of what it closes over.
    if isinstance(tracer, WorldTracer) and not mode.levels and boxes.batch.get() is None:
        return _on_reals(_region(tracer, function, arrays))
    outline = Outline(cast(FunctionType, lambda *points: function(*points)))
    key = outline.key, default_dtype(), *[(x.shape, x.dtype) for x in arrays]
    known, tensors = None if tracer else _captures.pop(key, None), None
    if known is not None:
        with known.mirror.of(outline):
            tensors = known.guard()
    if known is None or tensors is None:
        known, tensors = _captured(outline, arrays)
    if tracer is None and _is_small(known.callback.examples):
        _keep(_captures, key, known)
    invariants = [*(ops.clone(tensors[at]) for at in known.used), *map(wrap, known.constants)]
    return _on_reals(Closure(known.callback, invariants, known.has_effects))


def _region(tracer: WorldTracer, function: Callable[..., Any], examples: list[Array]) -> Closure:
    def on_tensors(inputs: list[Tensor]) -> list[Tensor]:
        result = function(*[for_numpy(tensor, True) for tensor in inputs])
        return [x.__gradsmith_tensor__() for x in (result if type(result) is tuple else [result])]

    before = tracer.footprint(function)
    # A NaN that care would have avoided need not show in the solver's answer.
    with ensured(setattr, tracer, "careful", tracer.careful):
        tracer.careful = True
        graph, invariants = regions.called(tracer, on_tensors, examples)
    invariants = [*map(tracer.entered, invariants)]  # A batch is a member in its region.
    if before is None or tracer.footprint(function) != before:
        raise Untraceable("a solver's callback has a side effect")
    graph, constants = _without_data(_checked(graph))
    invariants += map(wrap, constants)
    return Closure(Callback(graph, [*examples, *map(example_of, invariants)]), invariants, False)


def _captured(outline: Outline, examples: list[Array]) -> tuple[_Captured, list[Tensor]]:
    given: Any = tuple(example[()] for example in examples), {}
    inputs, mirror = [make(x, source_of(x)) for x in examples], Mirror(outline)
    context = contextvars.copy_context()
    context.run(boxes.batch.set, None)  # A Jacobian's tangents are a batch, and the trace has none.
    context.run(data.unboxing.set, example_of)
    try:
        with switched(**QUIET), mirror.of(outline) as function:
            found = context.run(
                control.captured, function, given, inputs, building.evaluated, careful=True
            )
    except GradientCut as error:
        raise Untraceable(str(error)) from error
    graph, count = found.graph, len(inputs)
    if found.effects and mode.interceptor is not None:
        raise Untraceable("a solver's callback has a side effect")
    if any(at >= count for at in found.written):
        raise Untraceable("a solver's callback writes to an array from outside it")
    outputs = graph.outputs[: len(found.leaves)]
    graph = ir.without_dead_code(ir.Graph(graph.inputs, graph.nodes, outputs))
    read = ir.uses(graph)
    used = [at for at, value in enumerate(graph.inputs[count:]) if value in read]
    kept = *graph.inputs[:count], *(graph.inputs[count + at] for at in used)
    graph, constants = _without_data(_checked(ir.Graph(kept, graph.nodes, outputs)))
    callback = _shared(
        graph, [*examples, *(example_of(found.captured[at]) for at in used), *constants]
    )
    known = _Captured(mirror, found.guard, used, constants, callback, bool(found.effects))
    return known, found.captured


def _checked(graph: ir.Graph) -> ir.Graph:
    if not all(value.is_static for value in (*graph.inputs, *graph.outputs)):
        raise Untraceable("a solver's callback reads an array whose size depends on values")
    if any(node.is_random for node in graph.nodes):
        raise Untraceable("a solver's callback draws random numbers")
    return graph


def _is_small(examples: Sequence[Array]) -> bool:
    return sum(example.nbytes for example in examples) <= _MOST_BYTES


def _without_data(graph: ir.Graph) -> tuple[ir.Graph, list[Array]]:
    large = [v for v in ir.uses(graph) if v.constant is not None and v.size > _SMALL]
    inputs = {value: ir.Value(value.shape, value.dtype) for value in large}
    graph = ir.reading(graph, inputs) if large else graph
    graph = ir.Graph((*graph.inputs, *inputs.values()), graph.nodes, graph.outputs)
    return graph, [value.constant for value in large]


def _on_reals(closure: Closure) -> Closure:
    """Derivatives are taken by real values, so a complex invariant is passed as its two parts."""
    callback, invariants = closure.callback, closure.invariants
    if not any(tensor.is_complex() for tensor in invariants):
        return closure
    parts = [ops.stack([t.real, t.imag]) if t.is_complex() else t for t in invariants]

    def joined(*given: Tensor) -> list[Tensor]:
        pairs = zip(given, callback.examples, strict=True)
        return callback(*[ops.complex(x[0], x[1]) if x.shape != e.shape else x for x, e in pairs])

    examples = [*callback.examples[: closure.points], *map(example_of, parts)]
    real = callback.once("on reals", lambda: sketched(joined, examples))
    return Closure(real, parts, closure.has_effects)


def _shared(graph: ir.Graph, examples: list[Array]) -> Callback:
    if not _is_small(examples):
        return Callback(graph, examples)
    key = _key(graph)
    found = _callbacks.pop(key, None) or Callback(graph, [np.array(x) for x in examples])
    _keep(_callbacks, key, found)
    return found


def _keep(kept: dict[Hashable, Any], key: Hashable, value: object) -> None:
    kept[key] = value
    for oldest in list(kept)[:-_MOST_KEPT]:
        kept.pop(oldest, None)


def _key(graph: ir.Graph) -> Hashable:
    """Equal for two graphs that differ only in their names and origins."""
    numbers: dict[ir.Value, int] = {}

    def named(value: ir.Value) -> Hashable:
        if value.constant is not None:
            return "constant", ir.contents_of(value.constant)
        return "value", numbers.setdefault(value, len(numbers))

    def defined(values: Sequence[ir.Value]) -> Any:
        return tuple([(named(v), type(v), ir.mapped(v.shape, named), v.dtype) for v in values])

    def described(node: ir.Node) -> Any:
        given = ir.key_of(ir.mapped(node.arguments, named)), defined(node.outputs)
        if isinstance(node, ir.Call):
            return node.operator, given
        course = node.length, getattr(node, "reverse", False), node.carries, node.sequences
        return type(node), *course, *map(_key, node.regions), given

    return defined(graph.inputs), *map(described, graph.nodes), *map(named, graph.outputs)
