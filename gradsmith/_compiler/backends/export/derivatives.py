"""A NumPy function's first and second derivatives as readable source, for inputs of every size.

This is what an entry with `derive: true` is made of. Each written function takes the traced
arguments and then its vectors, and gives the function's own results and then the derivative:

    backward   J'g, from a cotangent g of each moving output
    tangent    Jt, from a tangent t of each moving input
    curvature  the gradient of <g, Jt>, from t and g
    bend       the tangent of Jt along u, from t and u
"""

from __future__ import annotations

import ast
import functools
import textwrap
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gradsmith._compiler import control, ir
from gradsmith._compiler.backends.export import constants
from gradsmith._compiler.backends.export.readable import Readable
from gradsmith._compiler.backends.export.vendoring import Vendor
from gradsmith._compiler.backends.python.building import evaluated
from gradsmith._compiler.guards.capture import Given, is_traced
from gradsmith._compiler.ir import origins, primitives
from gradsmith._compiler.ir.origins import Untraceable
from gradsmith._compiler.passes import expansion, ordering, simplification
from gradsmith._compiler.passes.tapes import taped
from gradsmith._compiler.trace.derivation import derived
from gradsmith._compiler.trace.pullbacks import Differentiating
from gradsmith._compiler.trace.replay import replay
from gradsmith._compiler.trace.sketches import QUIET, sketch
from gradsmith._compiler.trace.tracing import source_of
from runtime.autograd import forward_mode
from runtime.autograd.zeros.marks import unmarked
from runtime.errors import BadValue
from runtime.graph.recording import switched
from runtime.operators.registry import ops
from runtime.tensor import Tensor, make


class Traced(NamedTuple):
    graph: ir.Graph
    examples: list[ir.Array]
    results: int  # How many of the graph's outputs are the function's own.
    inputs: list[int]  # The positions of the inputs that move,
    outputs: list[int]  # and of the outputs.
    gaps: tuple[int, ...] = ()  # Where among the derivative's parts there is a zero.


def traced(
    function: Callable[..., object],
    arguments: dict[str, Any],
    moving: Sequence[str],
    outputs: Sequence[bool],
) -> Traced:
    """The graph of a call. Its arrays and NumPy scalars are inputs, and all else is fixed."""
    arrays = {name: np.asarray(x) for name, x in arguments.items() if is_traced(x, True)}
    moves = [name in moving and array.dtype.kind in "fc" for name, array in arrays.items()]
    inputs = [
        make(x, source_of(x) if flag else None)
        for x, flag in zip(arrays.values(), moves, strict=True)
    ]
    given: Given = tuple(arguments.values()), {}
    try:
        with switched(**QUIET):
            generic = range(len(inputs))
            found = control.captured(function, given, inputs, evaluated, True, generic=generic)
    except Untraceable as refusal:
        raise BadValue(str(refusal)) from None
    if found.written or found.effects or found.captured:
        raise BadValue("it changes an input or something outside itself, or reads a Tensor")
    if [leaf.kind != "fixed" for leaf in found.leaves] != [True] * len(outputs):
        raise BadValue(f"it must give {len(outputs)} arrays")
    graph = ir.Graph(found.graph.inputs, found.graph.nodes, found.graph.outputs[: len(outputs)])
    for value, name in zip(graph.inputs, arrays, strict=True):
        value.suggest_name(name)
    live = [at for at, flag in enumerate(outputs) if flag and graph.outputs[at].is_inexact]
    places = [at for at, flag in enumerate(moves) if flag]
    return Traced(ir.without_dead_code(graph), [*arrays.values()], len(outputs), places, live)


def fixed_lengths(call: Traced) -> list[str]:
    """The lines at which the function holds a length or a count to what it is in the example."""
    checks = [n for n in call.graph.nodes if n.operator is primitives.REQUIRE]
    fixed = [n.origin for n in checks if n.arguments[1] == "==" and len(n.operands) == 1]
    return list(dict.fromkeys(origins.text_of(origin) for origin in fixed if origin))


def _pushed(call: Traced, careful: bool, suffix: str = "t") -> Traced:
    """The same call with a tangent for each moving input. Those of the outputs move in its turn."""
    tracer, graph = Differentiating(evaluated), call.graph
    tracer.careful, count = careful, len(graph.inputs)

    def push(*given: Tensor) -> Iterable[Tensor]:
        with forward_mode.dual_level() as level:

            def named(value: ir.Value, result: Any) -> None:
                if value.name is not None and hasattr(result, "_box"):
                    tracer.lifted(level.primal(result))._box.value.suggest_name(value.name)
                    if (tangent := level.tangent(result)) is not None:
                        tracer.lifted(tangent)._box.value.suggest_name(f"{value.name}_{suffix}")

            duals = list(given[:count])
            for at, tangent in zip(call.inputs, given[count:], strict=True):
                duals[at] = level.dual(given[at], tangent)
            for pair in zip(graph.inputs, duals, strict=True):
                named(*pair)
            results = replay(graph, duals, seen=named)
            values = [level.primal(result) for result in results[: call.results]]
            for result in (results[at] for at in call.outputs):
                moved = level.tangent(result)
                values.append(ops.zeros_like(level.primal(result)) if moved is None else moved)
        return map(unmarked, values)

    likes = [*graph.inputs, *(graph.inputs[at] for at in call.inputs)]
    examples = [*call.examples, *(np.ones_like(call.examples[at]) for at in call.inputs)]
    whole = sketch(tracer, push, likes, examples)
    moving = list(range(call.results, len(whole.outputs)))
    return Traced(whole, examples, call.results, call.inputs, moving)


def _pulled(call: Traced, careful: bool) -> Traced:
    """The same call with a cotangent for each moving output."""
    graph = simplification.before_derivation(call.graph)
    wanted = [at in call.inputs for at in range(len(graph.inputs))]
    seeded = [at in call.outputs for at in range(len(graph.outputs))]
    program, receivers = derived(graph, evaluated, call.examples, wanted, seeded, careful)
    program = expansion.expanded(program, expansion.lender)
    forward, backward = program.forward, program.backward or ir.Graph((), (), ())
    for seed, at in zip(backward.inputs, call.outputs, strict=True):
        seed.suggest_name(f"grad_{graph.outputs[at].name or 'result'}")
    for grad, at in zip(backward.outputs, receivers, strict=True):
        grad.suggest_name(f"grad_{graph.inputs[at].name}")
    forward = ir.Graph(forward.inputs, forward.nodes, forward.outputs[: call.results])
    gaps = tuple(k for k, at in enumerate(call.inputs) if at not in receivers)
    return call._replace(graph=ordering.joined(forward, backward), gaps=gaps)


DERIVATIVES: dict[str, Callable[[Traced, bool], Traced]] = {
    "backward": _pulled,
    "tangent": _pushed,
    "curvature": lambda call, careful: _pulled(_pushed(call, careful), careful),
    "bend": lambda call, careful: _pushed(_pushed(call, careful), careful, "u"),
}


class Library:
    """Writes functions for one module, and collects what they need beside them."""

    def __init__(self) -> None:
        self.vendor = Vendor()
        self.helpers: dict[str, Any] = {}

    def written(self, call: Traced, which: str, careful: bool) -> tuple[list[str], str]:
        """A derivative's parameters and its body. A `careful` one follows exact zeros."""
        try:
            call = DERIVATIVES[which](call, careful)
            graph = taped(simplification.simplified(call.graph, False), False)
        except Untraceable as refusal:
            raise BadValue(refusal.reason) from None
        emitter = Readable(graph, {})
        emitter.vendor, emitter.helpers = self.vendor, self.helpers
        emitter.taken.update(tree.name.lstrip("_") for tree in self.helpers.values())
        names = emitter.parameters(graph.inputs)
        for value, name in zip(graph.inputs, names, strict=True):
            if emitter.is_float(value):
                emitter.write(f"{name} = float({name})")
        parts = [text.code for text in emitter.results(graph, emitter.block(graph), 0)]
        for at in call.gaps:
            parts.insert(call.results + at, "0.0")
        emitter.waiting = []
        emitter.write(f"return {', '.join(parts)}")
        if emitter.draws:
            raise BadValue("it draws random numbers")
        large = [constants.definition(name, value.constant) for name, value, _ in emitter.large]
        data = [textwrap.indent(text, "    ") for text in (*emitter.small, *large)]
        return names, "\n".join([*data, *emitter.lines]).strip("\n")

    @functools.cached_property
    def text(self) -> tuple[list[str], str]:
        """The statements that import what the functions need, and what they call."""
        trees = (*self.vendor.definitions, *self.helpers.values())
        return sorted(self.vendor.imports), "\n".join(
            ast.unparse(ast.fix_missing_locations(t)) for t in trees
        )
