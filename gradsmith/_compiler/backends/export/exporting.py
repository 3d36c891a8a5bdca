"""`export`: a function and its gradient as a module that needs only NumPy."""

from __future__ import annotations

import ast
import inspect
import sys
import textwrap
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gradsmith._compiler import control, ir
from gradsmith._compiler.backends.export import checking, constants, readable
from gradsmith._compiler.backends.export.readable import Readable
from gradsmith._compiler.backends.python.building import evaluated
from gradsmith._compiler.backends.python.spelling import Text, dtype_name
from gradsmith._compiler.guards.capture import Capture, is_traced
from gradsmith._compiler.ir.origins import Untraceable
from gradsmith._compiler.passes import expansion, ordering, simplification
from gradsmith._compiler.passes.tapes import taped
from gradsmith._compiler.trace.derivation import derived
from gradsmith._compiler.trace.layouts import Plan
from gradsmith._compiler.trace.sketches import QUIET
from gradsmith._compiler.trace.tracing import source_of
from gradsmith._tensors import is_wrapped
from runtime.errors import BadType, BadValue, describe
from runtime.graph.recording import mode, switched
from runtime.memory.write_log import addressable
from runtime.operators.arguments import plain_array
from runtime.tensor import Tensor, make

_CHECKED = """
def _checked(name, given, shape, dtype):
    array = np.asarray(given)
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, and has shape {array.shape}")
    if not np.can_cast(array.dtype, dtype, "same_kind"):
        raise TypeError(f"{name} must hold {np.dtype(dtype)} values, and holds {array.dtype}")
    return array.astype(dtype, copy=False)
"""


def export(fn: Callable[..., Any], *arrays: Tensor | ArrayLike, backend: str = "numpy") -> str:
    """The source of a module whose `value_and_grad(*arrays)` gives `(value, gradients)`.

    `fn` must return a real scalar. `arrays` are examples, which fix shapes and dtypes. There is a
    gradient for each, and None for one of integers or booleans. Whatever else `fn` reads is written
    into the module as it is now, except that a large array becomes a keyword argument.
    The module is run on the examples, and it is an error if `fn` gives something else there.
    With `backend="c"` it is one C file, whose first comment describes its entry point.
    """
    if backend not in ("numpy", "c"):
        raise BadValue(f"export: backend must be 'numpy' or 'c', got {backend!r}")
    if not callable(fn):
        raise BadType(f"export: expected a function or a Module, got {describe(fn)}")
    if mode.interceptor is not None:
        raise RuntimeError("export: it cannot be called from a function that is being traced")
    given = [np.asarray(a)[()] if type(a) in (bool, int, float, complex) else a for a in arrays]
    if any(isinstance(a, Tensor) for a in given):
        given = [np.asarray(a) if isinstance(a, np.generic) else a for a in given]
    inputs = [_input(at, array) for at, array in enumerate(given)]
    try:
        with switched(**QUIET):
            found = control.captured(
                fn, (tuple(given), {}), inputs, evaluated, naming=True, careful=True
            )
        for value, name in zip(found.graph.inputs, _parameters(fn, len(given)), strict=False):
            object.__setattr__(value, "name", name)
        graph, receivers = _whole(found, inputs, backend == "c")
    except Untraceable as refusal:
        raise RuntimeError(f"export: it cannot be traced: {refusal}") from refusal.__cause__
    examples = [addressable(tensor) for tensor in inputs]
    expected = checking.oracle(fn, given, graph, receivers)
    if backend == "c":
        from gradsmith._compiler.backends.c import standalone
        from gradsmith._compiler.backends.c.toolchain import BuildError

        source = standalone.source(graph, receivers, _title(fn))
        try:
            run = standalone.runner(source, graph)
        except BuildError as error:
            raise RuntimeError(f"export: the C is checked on the examples, and {error}") from error
        checking.compare(run(*examples), expected, examples)
        return source
    emitter = Readable(graph, constants.identified(graph, found))
    source = _formatted(_module(fn, emitter, graph, receivers, found.layouts))
    checking.check(source, emitter, expected, examples)
    return source


def _title(fn: Callable[..., object]) -> str:
    name = readable.one_line(getattr(fn, "__name__", type(fn).__name__))
    return name.replace("\\", "").replace('"', "")


def _input(at: int, array: Any) -> Tensor:
    if not is_traced(array, True):
        raise BadType(
            f"export: argument {at} must be an array, a tensor or a number, got {describe(array)}. "
            "Bind anything else with functools.partial or a lambda."
        )
    array = array.__gradsmith_tensor__() if is_wrapped(array) else array
    values = array._array if isinstance(array, Tensor) else plain_array(array)
    return make(values, source_of(values) if values.dtype.kind in "fc" else None)


def _parameters(fn: Callable[..., object], count: int) -> list[str]:
    try:
        parameters = list(inspect.signature(getattr(fn, "forward", fn)).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    rest = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), "argument")
    return [*names, *(f"{rest}_{at}" for at in range(count - len(names)))][:count]


def _whole(found: Capture, inputs: list[Tensor], is_native: bool) -> tuple[ir.Graph, Sequence[int]]:
    """One graph for the value and the gradients, with a TURN between them, and who gets those."""
    graph, count = found.graph, len(inputs)
    result = graph.outputs[0] if found.result == 0 and found.leaves[0].kind != "fixed" else None
    if not (result and result.is_static and result.size == 1 and result.dtype.kind == "f"):
        got = f"{result.dtype}{list(result.shape)}" if result else "something else"
        raise BadValue(f"export: the function must return one real scalar array, got {got}")
    if any(at >= count for at in found.written):
        raise BadValue(
            "export: the function writes to a tensor that it captured, as a Module in training mode may"
        )
    examples = [tensor._array for tensor in (*inputs, *found.captured)]
    wanted = [tensor._edge is not None for tensor in inputs] + [False] * len(found.captured)
    graph = ir.without_dead_code(ir.Graph(graph.inputs, graph.nodes, graph.outputs[:1]))
    graph = simplification.before_derivation(graph)
    program, receivers = derived(
        graph, evaluated, examples, wanted, [True], careful=True, plain_first=True
    )
    program = expansion.expanded(program, expansion.lender)
    forward, backward = program.forward, program.backward
    assert backward is not None
    (seed,) = backward.inputs
    fixed = {seed: ir.constant(np.ones(seed.shape, seed.dtype))}
    for value, tensor, name in zip(
        forward.inputs[count:], found.captured, found.names, strict=True
    ):
        fixed[value] = ir.constant(tensor._array)
        fixed[value].suggest_name(name)
    whole = ordering.joined(forward, backward)
    outputs = forward.outputs[0], *backward.outputs
    whole = ir.reading(ir.Graph(forward.inputs[:count], whole.nodes, outputs), fixed)
    whole = simplification.simplified(whole, False)
    return taped(_repeated_after_finish(whole), is_native), receivers


@ir.stage
def _repeated_after_finish(graph: ir.Graph) -> ir.Graph:
    """The second backward seldom runs, so it runs the loops again. It goes if it is as the first."""
    at = next((at for at, node in enumerate(graph.nodes) if ordering.is_finish(node)), None)
    if at is None:
        return graph
    rest = ir.Graph((), graph.nodes[at + 1 :], graph.outputs)
    plain = ir.Graph(graph.inputs, graph.nodes[:at], graph.nodes[at].operands)
    careful = ir.Graph(graph.inputs, (*plain.nodes, *rest.nodes), graph.outputs)
    if len({ir.printed(ir.without_dead_code(part)) for part in (plain, careful)}) == 1:
        return plain
    read, nodes = ir.uses(rest), list(graph.nodes[: at + 1])
    names: dict[ir.Value, ir.Value] = {}
    for loop in graph.nodes[: graph.nodes.index(ordering.TURN)]:
        if isinstance(loop, ir.Loop) and not read.keys().isdisjoint(loop.stacks):
            new: dict[ir.Value, ir.Value] = {}
            nodes += ir.copied([loop.with_regions([ir.fresh(loop.body)])], new)
            names |= {stack: new[stack] for stack in loop.stacks}
    rest = ir.reading(rest, names)
    return ir.Graph(graph.inputs, (*nodes, *rest.nodes), rest.outputs)


def _module(
    fn: Callable[..., object],
    emitter: Readable,
    graph: ir.Graph,
    receivers: Sequence[int],
    layouts: Plan | None,
) -> str:
    names = emitter.parameters(graph.inputs)
    for value, name in zip(graph.inputs, names, strict=True):
        checked = _checked(name, value)
        emitter.write(f"{name} = {f'float({checked})' if emitter.is_float(value) else checked}")
    head, emitter.lines = emitter.lines, ["", "    # Forward"]
    head += layouts.checks(names, graph.inputs) if layouts else []

    def returned(results: Sequence[Text]) -> str:
        grads = [
            f"np.zeros_like({n})" if v.dtype.kind in "fc" else "None"
            for n, v in zip(names, graph.inputs, strict=True)
        ]
        for at, text in zip(receivers, results[1:], strict=True):
            grads[at] = text.code
        return f"return {results[0]}, ({', '.join(grads)}{',' * (len(grads) == 1)})"

    emitter.returned = returned
    early = [node.operands for node in graph.nodes if ordering.is_finish(node)]
    for result, *grads in (*early, graph.outputs):
        result.suggest_name("value")
        for at, value in zip(receivers, grads, strict=True):
            value.suggest_name(f"grad_{names[at]}")
    found = emitter.results(graph, emitter.block(graph), len(graph.outputs))
    emitter.waiting = []
    emitter.lines.append("")
    emitter.write(returned(found))
    keywords = [f"{name}=None" for name, _, _ in emitter.large] + ["rng=None"] * emitter.draws
    about = [
        f"{name}: {value.dtype}{list(value.shape)}"
        for name, value in zip(names, graph.inputs, strict=True)
    ]
    for name, value, line in emitter.large:
        wanted = f"{value.dtype}{list(value.shape)}"
        about.append(f"{name}: {wanted}, data that was too large to write here")
        message = f"pass {name}=, the {wanted} array that was too large to write into this module"
        if value.name is None:
            start = ", ".join(map(constants.element, value.constant.flat[:3]))
            message += f". The function computed it without its arguments, and it begins {start}"
        head += [
            f"    if {name} is None:",
            f"        raise TypeError({message + (line and f'. It is read by: {line}')!r})",
            f"    {name} = {_checked(name, value)}",
        ]
    if emitter.draws:
        about.append("rng: a seed or a generator, for the random numbers")
        head.append("    rng = np.random.default_rng(rng)")
    summary = "The value, and a tuple with the gradient of each positional argument."
    vendor = emitter.vendor
    parts = [
        f'"""The value and gradient of `{_title(fn)}`. Written by gradsmith, which it does not need."""',
        _imports(vendor.imports),
        *emitter.small,
        '@np.errstate(all="ignore")\n'
        f"def value_and_grad({', '.join([*names, *(['*', *keywords] if keywords else [])])}):\n"
        + textwrap.indent('"""' + "\n".join([summary, "", *about]) + '\n"""\n', "    ")
        + "\n".join([*head, *emitter.lines]),
        _CHECKED,
        readable.REQUIRE * emitter.checks,
        *map(ast.unparse, emitter.helpers.values()),
        *(ast.unparse(ast.fix_missing_locations(tree)) for tree in vendor.definitions),
    ]
    return "\n\n".join(part for part in parts if part) + "\n"


def _checked(name: str, value: ir.Value) -> str:
    return f"_checked({name!r}, {name}, {value.shape}, {dtype_name(value.dtype)})"


def _imports(statements: set[str]) -> str:
    def root(statement: str) -> str:
        return statement.split()[1].partition(".")[0]

    ordered = sorted(statements, key=lambda statement: (statement[0] == "f", statement))
    groups = [
        [s for s in ordered if (root(s) in sys.stdlib_module_names) == own] for own in (True, False)
    ]
    return "\n\n".join("\n".join(group) for group in groups if group)


def _formatted(source: str) -> str:
    import black

    return black.format_str(source, mode=black.Mode(line_length=100))
