"""A graph as one C file that needs only the C library, for `export`."""

import re
import textwrap
from collections.abc import Callable, Sequence

import numpy as np

from gradsmith._compiler import ir
from gradsmith._compiler.backends.c import (
    cache,
    fusion,
    lowering,
    memory,
    preparation,
    support,
    toolchain,
)
from gradsmith._compiler.backends.c.elements import C_TYPES, literal
from gradsmith._compiler.backends.c.emission import Source, arrays_of
from gradsmith._compiler.backends.c.frames import LASTING, placed
from gradsmith._compiler.backends.c.loops import storage
from gradsmith._compiler.backends.c.steps import Buffer, Foreign, Procedure, Routine, walk
from gradsmith._compiler.ir import Graph, Value
from gradsmith._compiler.passes import ordering

# The library's products ask for fused multiply-adds, and the rest must not have them.
_APART = """\
#ifndef __clang__
#pragma GCC push_options
#endif
{}
#ifndef __clang__
#pragma GCC pop_options
#else
#pragma STDC FP_CONTRACT OFF
#endif
"""
_Answer = tuple[ir.Array, tuple[ir.Array | None, ...]]
_ERRORS = {1: IndexError, 2: ValueError, 3: ValueError, 4: MemoryError}  # See c/control.h.


def source(graph: Graph, receivers: Sequence[int], title: str) -> str:
    """The graph gives a value, and then the gradients of the inputs at `receivers`."""
    text, names = Source(), _names(graph.inputs)
    results = ["value", *[f"grad_{names[at]}" for at in receivers]]
    given = dict(zip(graph.inputs, names, strict=True))
    attempts = [_Attempt(part, text, given, results) for part in _alternatives(graph)]
    real = [(value, name) for value, name in given.items() if value.is_inexact]
    written = [(graph.outputs[0], "value"), *[(value, f"grad_{name}") for value, name in real]]
    parameters = [f"const {storage(value.dtype)} *{name}" for value, name in given.items()]
    parameters += [f"{storage(value.dtype)} *{name}" for value, name in written]
    about = [
        f"{name}: {value.dtype}{list(value.shape)}" for value, name in (*given.items(), *written)
    ]
    lines = [
        f"memset({n}, 0, {v.size * v.dtype.itemsize});" for v, n in written if n not in results
    ]
    lines += attempts[0].lines
    if len(attempts) > 1:
        sizes = [(name, value.size) for name, value in zip(results, graph.outputs, strict=True)]
        lines += ["int is_spoilt = 0;"]
        lines += [
            f"for (long i = 0; i < {n}; i++) is_spoilt |= {g}[i] != {g}[i];" for g, n in sizes[1:]
        ]
        lines += ["/* A zero times an infinity may have made a NaN, which this way avoids. */"]
        lines += [
            "if (!failed && is_spoilt) {",
            *[f"    {line}" for line in attempts[1].lines],
            "}",
        ]
    library = [
        support.header(),
        support.c_text("elementary.h"),
        _APART.format(support.library_source()),
    ]
    return support.filled(
        "standalone.c",
        title=re.sub(r"[^\w <>.]", "", title, flags=re.ASCII),
        parameters=", ".join(parameters),
        about="\n".join(f"       {line}" for line in about),
        definitions="\n".join([*library, *text.definitions]),
        work=max(attempt.work.size for attempt in attempts) + memory.ALIGNMENT,
        lines="\n".join(f"    {line}" for line in lines),
    )


def _names(inputs: Sequence[Value]) -> list[str]:
    """The user's, with an ending that no word of C and no other name here has."""
    names = [re.sub(r"\W", "", value.name or "", flags=re.ASCII) for value in inputs]
    chosen = []
    for at, name in enumerate(names):
        is_taken = names.count(name) > 1 or name.startswith(("grad_", "argument"))
        chosen.append(f"{name}_" if name[:1].isalpha() and not is_taken else f"argument{at}_")
    return chosen


def _alternatives(graph: Graph) -> list[Graph]:
    """The graph up to any FINISH, and then all of it."""
    nodes = [node for node in graph.nodes if node is not ordering.TURN]
    graphs = [
        Graph(graph.inputs, tuple(nodes[:at]), node.operands)
        for at, node in enumerate(nodes)
        if ordering.is_finish(node)
    ]
    rest = tuple(node for node in nodes if not ordering.is_finish(node))
    return [*map(ir.without_dead_code, (*graphs, Graph(graph.inputs, rest, graph.outputs)))]


class _Attempt:
    """The statements that run one graph."""

    def __init__(
        self, graph: Graph, text: Source, given: dict[Value, str], results: Sequence[str]
    ) -> None:
        graph = preparation.prepared(ir.Program(graph)).forward
        # Each result is the caller's array, so it cannot be an input or a constant.
        copies = [ir.call_giving(ir.like(value, {}), "clone", value) for value in graph.outputs]
        outputs = tuple(copy.outputs[0] for copy in copies)
        (procedure,) = lowering.lowered([Graph(graph.inputs, (*graph.nodes, *copies), outputs)])
        _refuse_numpy(procedure)
        steps = [
            text.prepared(s) for phase in fusion.scheduled([procedure])[0] for s in phase.steps
        ]
        names = {LASTING: "&lasting", **dict(zip(procedure.inputs, given.values(), strict=True))}
        names.update(zip([view.buffer for view in procedure.outputs], results, strict=True))
        for buffer in arrays_of(steps):
            if buffer.constant is not None:
                names[buffer] = text.define("table", _table(buffer))
        self.work = memory.reusing([[b for b in placed(s) if b not in names] for s in steps])
        slots = {buffer: at for at, buffer in enumerate(names)}
        function = text.function(steps, slots, memory.Arena(), self.work)
        arrays = ", ".join(f"(void *){name}" for name in names.values())
        self.lines = [f"failed = {function}((void *[]){{{arrays}}}, 0, work);"]


def _refuse_numpy(procedure: Procedure) -> None:
    if any(buffer.dtype not in C_TYPES for buffer in procedure.inputs):
        raise RuntimeError("export: C cannot hold the dtype of one of these arrays")
    for step in walk(procedure.steps):
        if isinstance(step, Foreign | Routine) and (node := step.node):
            what = node.operator.name if isinstance(node, ir.Call) else "a loop or a branch"
            where = f", at {node.origin.file}:{node.origin.line}" if node.origin else ""
            raise RuntimeError(
                f"export: there is no C for {what} on these arrays{where}. "
                'Export it with backend="numpy".'
            )


def _table(buffer: Buffer) -> str:
    numbers = ", ".join(map(literal, buffer.constant.flat)) or "0"
    lines = textwrap.wrap(numbers, 96, break_long_words=False, break_on_hyphens=False)
    rows = "\n".join(f"    {line}" for line in lines)
    return f"static const {storage(buffer.dtype)} ${{name}}[] = {{\n{rows}\n}};\n"


def runner(text: str, graph: Graph) -> Callable[..., _Answer]:
    """Builds the source of this graph, and calls it as the NumPy module's `value_and_grad`."""
    entry = cache.load(text, toolchain.find()).value_and_grad

    def value_and_grad(*given: ir.Array) -> _Answer:
        pairs = zip(given, graph.inputs, strict=True)
        arrays = [np.asarray(a, v.dtype, order="C").reshape(v.shape) for a, v in pairs]
        value = np.empty(graph.outputs[0].shape, graph.outputs[0].dtype)
        grads = [np.empty_like(a) if a.dtype.kind in "fc" else None for a in arrays]
        if reason := entry(*[a.ctypes for a in (*arrays, value, *grads) if a is not None]):
            raise _ERRORS[reason](f"the exported C returned {reason}")
        return value[()], tuple(grads)

    return value_and_grad
