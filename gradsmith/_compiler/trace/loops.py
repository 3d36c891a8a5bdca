"""`func.scan` in a trace: one node whose backward is another such node, run in reverse."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gradsmith._compiler import ir
from gradsmith._compiler.backends.python import building as numpy_backend
from gradsmith._compiler.ir.origins import Untraceable
from gradsmith._compiler.passes import simplification
from gradsmith._compiler.trace.capture import check_history
from gradsmith._compiler.trace.carried import Number
from gradsmith._compiler.trace.derivation import Names
from gradsmith._compiler.trace.replay import replay
from gradsmith._compiler.trace.tracing import Traced, Tracer, source_of
from gradsmith._tensors import is_wrapped
from gradsmith.func import _trees
from gradsmith.func._boundary import for_numpy, is_scalar
from runtime.autograd.zeros.marks import is_marked, live_in, marked, unmarked
from runtime.autograd.zeros.masks import spread
from runtime.dispatch import general
from runtime.dtypes import NUMBERS
from runtime.graph.nodes import Node
from runtime.graph.recording import mode, record_several, switched
from runtime.memory import write_log
from runtime.operators.registry import ops
from runtime.tensor import Tensor, make, wrap

Step = Callable[[list[Tensor], list[Tensor]], list[Tensor]]

_COUNTING = ("add", "sub", "remainder", "clone")
_GROWING = ("pow", "bitwise_left_shift")


class Loop(NamedTuple):
    """A Scan before it is given its arguments."""

    body: ir.Graph
    length: int
    reverse: bool
    carries: int
    sequences: int

    def apply(self, tracer: Tracer, arguments: Sequence[Tensor]) -> list[Tensor]:
        """The outputs. If they have a history, the loop also stacks each step's first carries."""
        arguments = [tracer.lifted(tensor) for tensor in arguments]
        boxes = [tracer.operand(tensor) for tensor in arguments]
        body, recording = self.body, general.is_recorded(arguments)
        if recording:
            body = ir.Graph(body.inputs, body.nodes, (*body.outputs, *body.inputs[: self.carries]))
        outputs = tuple(
            ir.Value(v.shape if at < self.carries else (self.length, *v.shape), v.dtype)
            for at, v in enumerate(body.outputs)
        )
        given = tuple(box.value for box in boxes)
        node = ir.Scan(body, *self[1:], given, outputs, tracer.locate())
        tracer.scope.nodes.append(node)
        graph = simplification.simplified(ir.subgraph([node], outputs))
        examples = {box.value: box.example for box in boxes}
        with switched(interceptor=None):
            arrays = numpy_backend.function(graph)(*[examples[value] for value in graph.inputs])
        results = [Traced(tracer, *pair, True) for pair in zip(outputs, arrays, strict=True)]
        if not recording:
            return [make(result) for result in results]
        edges = tuple(tensor._edge for tensor in arguments)
        saved = [tensor._box for tensor in arguments], results
        options = len(arguments), self._replace(body=body)
        tensors = record_several(ScanBackward, results, range(len(results)), edges, saved, options)
        tracer.note_history(tensors)
        for at in _without_history(self, [edge is not None for edge in edges]):
            tensors[at] = make(results[at].detached())
        return tensors[: len(self.body.outputs)]


def _without_history(loop: Loop, recorded: Sequence[bool]) -> list[int]:
    """The outputs that no argument with a history reaches, on any step."""
    body = loop.body
    live = {value for value, flag in zip(body.inputs, recorded, strict=True) if flag}
    count = -1
    while count != len(live):
        count = len(live)
        for node in body.nodes:
            passes_on = isinstance(node, ir.Scan) or node.operator.backward is not None
            if passes_on and not live.isdisjoint(node.operands):
                live.update(node.outputs)
        carried = zip(body.inputs[: loop.carries], body.outputs, strict=False)
        live.update([first for first, last in carried if last in live])
    return [at for at, value in enumerate(body.outputs) if value not in live]


class ScanBackward(Node):
    """Each step is computed again from its first carries, and then differentiated."""

    __slots__ = ()
    inputs = ("tensors",)
    saves = {"tensors": inputs, "result": inputs}  # noqa: RUF012
    notes = ("len(tensors)", "loop")

    @staticmethod
    def on_tensors(grads: Any, wanted: Any, saved: Any, options: Any) -> list[Tensor | None]:
        (arguments, results), loop = general.each_tensor(saved, unmarked), options[1]
        split = loop.carries + loop.sequences
        history = results[len(results) - loop.carries :]
        history = [tensor if _is_inexact(tensor) else make(tensor._box) for tensor in history]
        moving = [at for at in range(loop.carries) if _is_inexact(arguments[at])]
        rows = [at for at in range(loop.carries, split) if wanted[at]]
        summed = [at for at in range(split, len(arguments)) if wanted[at]]
        seeded = [at for at in range(loop.carries, len(results)) if grads[at] is not None]
        create_graph = mode.enabled

        def step(carries: list[Tensor], given: list[Tensor]) -> list[Tensor]:
            inputs = [*given[:split], *arguments[split:]]
            chosen, names = [*moving, *summed, *rows], Names(mode.interceptor)
            for value, tensor in zip(loop.body.inputs[:split], inputs, strict=False):
                tensor._box.value.suggest_name(value.name)
            with switched(enabled=True):
                inputs = [t if create_graph else make(t._box.detached()) for t in inputs]
                for at in chosen:
                    inputs[at] = variable = ops.clone(inputs[at])
                    variable._edge = variable._edge or source_of(variable._box)
                outputs = replay(loop.body, inputs, seen=names.note)
            roots = [outputs[at] for at in (*moving, *seeded)]
            seeds = [*carries[: len(moving)], *given[split:]]
            found = names.gradients(roots, seeds, [inputs[at] for at in chosen], create_graph)
            parts = [
                ops.zeros_like(inputs[at]) if grad is None else grad
                for at, grad in zip(chosen, found, strict=True)
            ]
            for place, at in enumerate(chosen):
                if place in range(len(moving), len(carries)):
                    parts[place] = carries[place] + parts[place]
                elif (name := loop.body.inputs[at].name) and at in moving:
                    unmarked(carries[place])._box.value.suggest_name(f"grad_{name}")
            return parts

        first = [*map(grads.filled, moving), *(ops.zeros_like(arguments[at]) for at in summed)]
        sequences = [*history, *arguments[loop.carries : split], *(grads[at] for at in seeded)]
        run = _looped_with_marks if any(map(is_marked, grads)) else looped
        found = run(mode.interceptor, step, first, sequences, loop.length, not loop.reverse)
        by_position = dict(zip([*moving, *summed, *rows], found, strict=True))
        return [by_position.get(at) for at in range(len(arguments))]


def _looped_with_marks(
    tracer: Tracer, step: Step, carries: list[Tensor], sequences: list[Tensor], *course: Any
) -> list[Tensor]:
    """`looped` for gradients that know their exact zeros. Each mask travels beside its value."""
    count, places = len(carries), [at for at, rows in enumerate(sequences) if is_marked(rows)]

    def masks(tensors: Sequence[Tensor]) -> list[Tensor]:
        return [ops.clone(spread(live_in(tensor), tensor.shape)) for tensor in tensors]

    def apart(tensors: Sequence[Tensor]) -> list[Tensor]:
        return [*map(unmarked, tensors), *masks(tensors)]

    def joined(halves: Sequence[Tensor]) -> list[Tensor]:
        return list(map(marked, halves, halves[len(halves) // 2 :]))

    def marked_step(carried: list[Tensor], rows: list[Tensor]) -> list[Tensor]:
        given = rows[: len(sequences)]
        for at, mask in zip(places, rows[len(sequences) :], strict=True):
            given[at] = marked(given[at], mask)
        parts = step(joined(carried), given)
        return [*apart(parts[:count]), *apart(parts[count:])]

    rows = [*map(unmarked, sequences), *masks([sequences[at] for at in places])]
    found = looped(tracer, marked_step, apart(carries), rows, *course)
    return [*joined(found[: 2 * count]), *joined(found[2 * count :])]


def _is_inexact(tensor: Tensor) -> bool:
    return tensor._payload.dtype.kind in "fc"


def looped(
    tracer: Tracer,
    step: Step,
    carries: Sequence[Tensor],
    sequences: Sequence[Tensor],
    length: int,
    reverse: bool,
) -> list[Tensor]:
    """Trace `step` once, as the body of a loop. It gives the next carries and then its rows."""
    arguments = [tracer.lifted(tensor) for tensor in (*carries, *sequences)]
    if not all(tensor._box.value.is_static for tensor in arguments):
        raise Untraceable("a loop is given an array whose size depends on values")
    examples = [tensor._box.example for tensor in arguments]
    examples[len(carries) :] = [rows[-1 if reverse else 0] for rows in examples[len(carries) :]]
    origin, start = tracer.origin, write_log.tick()
    with tracer.inner() as scope:
        inputs = [tracer.variable(e, mode.enabled and e.dtype.kind in "fc") for e in examples]
        boxes = [tensor._box for tensor in inputs]
        results = step(inputs[: len(carries)], inputs[len(carries) :])
        results = [tracer.lifted(result) for result in results]
        outputs = tuple(tracer.operand(result).value for result in results)
        check_history(tracer, results, start)
    tracer.origin = origin
    if any(
        t._box is not box
        for t, box in zip(inputs[len(carries) :], boxes[len(carries) :], strict=True)
    ):
        raise Untraceable("a loop's body writes to its sequence")
    values = tuple(box.value for box in boxes)
    if any(
        (a.shape, a.dtype) != (b.shape, b.dtype)
        for a, b in zip(values[: len(carries)], outputs, strict=False)
    ):
        raise Untraceable("a loop's carry changes its shape or dtype")
    if any(node.has_effect or not node.is_static for node in scope.nodes):
        raise Untraceable("a loop's body draws random numbers, or has sizes that depend on values")
    body = simplification.without_dead_code(ir.Graph(values, tuple(scope.nodes), outputs))
    invariants = ir.free_values(body)
    inner = {value: ir.Value(value.shape, value.dtype) for value in invariants}
    body = ir.Graph(
        (*values, *inner.values()),
        tuple(ir.substituted(node, inner) for node in body.nodes),
        tuple(inner.get(value, value) for value in outputs),
    )
    arguments += [scope.outer[value] for value in invariants]
    return Loop(body, length, reverse, len(carries), len(sequences)).apply(tracer, arguments)


def scan(
    tracer: Tracer, func: Any, init: Any, xs: Any, length: int, reverse: bool
) -> tuple[Any, Any]:
    """The result of `func.scan`. After an error, its steps must be traced one by one."""
    if mode.levels:
        raise Untraceable("it runs in forward mode")
    first, sequences = _trees.leaves(init), _trees.leaves(xs)
    likes, probed = first, None
    if not all(isinstance(leaf, Tensor) or is_wrapped(leaf) for leaf in first):
        with tracer.inner():  # A number or an ndarray becomes whatever one step makes of it.
            copies = [
                leaf if is_scalar(leaf) else _shown(leaf, ops.clone(_tensor(leaf)))
                for leaf in first
            ]
            row = _trees.rebuilt(xs, [rows[-1 if reverse else 0] for rows in sequences])
            carry, y = func(_trees.rebuilt(init, copies), row)
            likes = _trees.leaves_like(init, carry, "carry")
            probed = [_tensor(leaf)._payload.dtype for leaf in (*likes, *_trees.leaves(y))]
    carries = [
        _tensor(leaf, _tensor(like)._payload.dtype if type(leaf) in (int, float) else None)
        for leaf, like in zip(first, likes, strict=True)
    ]
    pairs = [
        (leaf, carry) for leaf, carry in zip(first, carries, strict=True) if type(leaf) in NUMBERS
    ]
    if any(np.result_type(leaf, c._payload.dtype) != c._payload.dtype for leaf, c in pairs):
        raise Untraceable("a loop's first carry is of a higher kind than the next")
    last: list[Any] = []

    def step(carry: list[Tensor], rows: list[Tensor]) -> list[Tensor]:
        shown = [_shown(*pair) for pair in zip(likes, carry, strict=True)]
        row = [_shown(like, tensor, True) for like, tensor in zip(sequences, rows, strict=True)]
        result = func(_trees.rebuilt(init, shown), _trees.rebuilt(xs, row))
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise Untraceable("a loop's body must return (carry, y)")
        last[:] = _trees.leaves_like(init, result[0], "carry"), result[1]
        return [_tensor(leaf) for leaf in (*last[0], *_trees.leaves(result[1]))]

    results = looped(tracer, step, carries, [*map(_tensor, sequences)], length, reverse)
    if probed not in (None, [tensor._payload.dtype for tensor in results]):
        raise Untraceable("a Python number in a loop's carry promotes unlike an array")
    if counters := [at for at, like in enumerate(likes) if type(like) is int]:
        loop = next(node for node in reversed(tracer.scope.nodes) if isinstance(node, ir.Scan))
        _check_counters(loop, counters)
    leaves = [*last[0], *_trees.leaves(last[1])]
    shown = [
        _shown(like, result, at >= len(first))
        for at, (like, result) in enumerate(zip(leaves, results, strict=True))
    ]
    return _trees.rebuilt(init, shown[: len(first)]), _trees.rebuilt(last[1], shown[len(first) :])


def _check_counters(loop: Any, counters: Sequence[int]) -> None:
    """Python's integers do not overflow, so they may only count, and be no power's exponent."""
    makers = {node.outputs[0]: node for node in loop.body.nodes}
    for at in counters:
        value = loop.body.outputs[at]
        while value in makers and _name(makers[value]) in _COUNTING:
            varying = [v for v in makers[value].operands if not _is_fixed(v, makers)]
            value = varying[0] if len(varying) == 1 else None
        if value is not loop.body.inputs[at]:
            raise Untraceable("a Python integer in a loop's carry does more than count")
    for node in loop.body.nodes:
        if _name(node) in _GROWING and node.outputs[0].dtype.kind == "i":
            raise Untraceable("a loop with Python integers takes an integer power")


def _name(node: ir.Node) -> str:
    return node.operator.name if isinstance(node, ir.Call) else ""


def _is_fixed(value: ir.Value, makers: dict[ir.Value, ir.Node]) -> bool:
    if value not in makers:
        return value.constant is not None
    return all(_is_fixed(operand, makers) for operand in makers[value].operands)


def _tensor(leaf: Any, dtype: Any = None) -> Tensor:
    if isinstance(leaf, Tensor):
        return leaf
    return leaf.__gradsmith_tensor__() if is_wrapped(leaf) else wrap(np.array(leaf, dtype))


def _shown(like: Any, tensor: Tensor, is_row: bool = False) -> Any:
    """A tensor in the spelling that `like` has."""
    if type(like) in (*NUMBERS, Number) and not is_row:
        return Number(tensor)
    return tensor if isinstance(like, Tensor) else for_numpy(tensor, is_row or is_scalar(like))
