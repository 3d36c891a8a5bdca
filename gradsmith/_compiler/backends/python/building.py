"""The back end that needs nothing but NumPy: each graph becomes one function."""

from __future__ import annotations

import dataclasses
import functools
import math
import re
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from gradsmith._compiler import ir
from gradsmith._compiler.backends.python import blocking
from gradsmith._compiler.backends.python.emitter import Emitter
from gradsmith._compiler.backends.python.liveness import Liveness
from gradsmith._compiler.backends.python.spelling import ATOM, Text, called, literal
from gradsmith._compiler.backends.python.templates import Template, template_of
from gradsmith._compiler.ir import Array
from gradsmith._compiler.passes.rules.patches import with_patches
from gradsmith._compiler.passes.simplification import simplified
from gradsmith._compiler.passes.updates import readers_first
from runtime import kernels
from runtime.dispatch import general
from runtime.kernels import blocks, buffers
from runtime.operators.operator import Operator

_REUSED = 1 << 10  # Elements. Below this, a new array costs less than `out=`.
_FEW_TERMS = 1 << 11  # Up to here, the table's sum is NumPy's.
_SHORTER = ir.Rules[Text]()


class _Sealed:
    """A tape as a residual. The engine looks for arrays in tuples, and a tape's are its own."""

    def __init__(self, contents: object) -> None:
        self.contents = contents


def build(program: ir.Program, steady: Collection[int] = ()) -> ir.Executable:
    forward, backward = ir.split(program)
    floats = _Writer([*forward.nodes, *(backward.nodes if backward else ())]).floats
    results = len(program.forward.outputs)
    first, source = _function(forward, "forward", floats, private=results, raw_from=results)
    first = np.errstate(all="ignore")(first)
    if backward is None:
        return ir.Executable(first, None, source)
    residuals = len(forward.outputs) - results
    second, more = _function(backward, "backward", floats, raw_inputs=residuals)
    return ir.Executable(first, second, f"{source}\n\n{more}")


def function(graph: ir.Graph) -> Callable[..., tuple[Any, ...]]:
    """A function from the inputs of a closed graph to its outputs, which may be views of those."""
    return _function(graph, "run", None)[0]


def evaluated(graph: ir.Graph, inputs: Sequence[Array]) -> Sequence[Array]:
    """The outputs of a graph that is run only once, as a tracer does for its examples."""
    return function(simplified(graph))(*inputs)


def _block_function(graph: ir.Graph) -> Callable[..., tuple[Any, ...]]:
    return _function(graph, "block", False, in_block=True)[0]


def _function(
    graph: ir.Graph,
    name: str,
    floats: bool | None,
    *,
    private: int = 0,
    raw_inputs: int = 0,
    raw_from: int | None = None,
    in_block: bool = False,
) -> tuple[Callable[..., tuple[Any, ...]], str]:
    """Raw inputs and outputs are residuals, which stay Python floats where they are."""
    if not in_block:
        graph = readers_first(with_patches(blocking.blocked(graph, _block_function)))
    writer = _Writer(graph.nodes, in_block)
    writer.floats = writer.floats if floats is None else floats
    names = writer.parameters(graph.inputs)
    for at, (value, parameter) in enumerate(zip(graph.inputs, names, strict=True)):
        if at >= raw_inputs and writer.is_float(value):
            writer.write(f"{parameter} = float({parameter})")
        elif writer.is_truth(value):
            writer.write(f"{parameter} = bool({parameter})")
        elif at < raw_inputs and value.dtype == object:
            writer.write(f"{parameter} = {parameter}.contents")
    life = writer.block(graph)
    texts = writer.results(
        dataclasses.replace(graph, outputs=graph.outputs[:raw_from]), life, private
    )
    for value in graph.outputs[len(texts) :]:
        text = writer.text(value)
        texts.append(called(writer.foreign(_Sealed).code, text) if value.dtype == object else text)
    writer.write(f"return ({''.join(f'{text}, ' for text in texts)})")
    source = "\n".join([f"def {name}({', '.join(names)}):", *writer.lines, ""])
    exec(compile(source, f"<compiled {name}>", "exec"), writer.scope)
    return writer.scope.pop(name), source


def _is_large(value: ir.Value) -> bool:
    return bool(value.shape) and (not value.is_static or value.size >= _REUSED)


class _Writer(Emitter):
    def __init__(self, nodes: Sequence[ir.Node], in_block: bool = False) -> None:
        super().__init__(nodes)
        self.in_block = in_block
        self.scope: dict[str, Any] = {"np": np, "math": math, "kernels": kernels}
        self.bound: dict[int, Text] = {}
        self.imported: set[Operator] = set()
        self.count = 0

    def name(self, value: ir.Value | str) -> str:
        self.count += 1
        return f"v{self.count}"

    def foreign(self, thing: object, hint: str = "c") -> Text:
        thing = thing.constant if isinstance(thing, ir.Value) else thing
        if id(thing) not in self.bound:
            name = f"{hint}_{len(self.bound)}"
            self.scope[name], self.bound[id(thing)] = thing, Text(name, ATOM)
        return self.bound[id(thing)]

    def function(self, node: ir.Call) -> str:
        operator = node.operator
        is_ours = operator.built_in or not node.outputs or isinstance(operator, blocking.Chain)
        forward = operator.forward if is_ours else functools.partial(_checked, operator)
        return self.foreign(forward, re.sub(r"\W", "_", operator.name)).code

    def template(self, node: ir.Call) -> Template | None:
        """A pack's `forward` is called where it is, since its imports may clash with ours."""
        template = template_of(node)
        if template is None or template.ufunc:
            return template
        if not node.operator.built_in:
            return None
        if node.operator not in self.imported and node.operator.source is not None:
            self.imported.add(node.operator)
            exec("\n".join(node.operator.source[2]), self.scope)
        return template

    def may_inline(self, node: ir.Node, life: Liveness, at: int) -> bool:
        return not any(map(_is_large, (*node.operands, *node.outputs)))

    def special(self, node: ir.Call, life: Liveness, at: int) -> Text | None:
        value, template = node.outputs[0], self.template(node)
        if (shorter := _SHORTER.apply(node, self)) is not None:
            return shorter
        if template is None or not template.ufunc or not _is_large(value) or not node.is_static:
            return None
        inputs = self.inputs(node, template)
        for operand in node.operands:
            alike = (operand.shape, operand.dtype) == (value.shape, value.dtype)
            if alike and life.is_spare(operand, at):
                self.settle()
                return called(f"np.{template.ufunc}", *inputs, f"out={self.text(operand)}")
        if value.size * value.dtype.itemsize >= buffers.SMALLEST and not self.in_block:
            return called(self.foreign(blocks.apply_ufunc).code, f"np.{template.ufunc}", *inputs)
        return None

    def copy(self, value: ir.Value, text: Text) -> Text:
        if _is_large(value):
            return called(self.foreign(buffers.copy).code, text)
        return super().copy(value, text)

    def scatter(self, target: Text, indices: list[Any], part: ir.Value, adds: bool) -> str:
        if adds and _is_large(part):
            self.settle(indices)
            listed = literal(indices, self.text)
            # `add_indexed` takes the indices to be in range, which this read makes sure of.
            shape = f"{target}[kernels.indexing.key_of({listed})].shape"
            values = f"kernels.indexing.fitted({self.text(part)}, {shape})"
            return f"kernels.indexing.add_indexed({target}, {values}, {listed})"
        return super().scatter(target, indices, part, adds)

    def after(self, node: ir.Node, life: Liveness, at: int) -> None:
        """Let go of large arrays at once, so that their memory is used again while it is warm."""
        if self.indent == "    ":  # A loop needs its variables on the next step.
            large = [
                value for value in node.operands if _is_large(value) and value.constant is None
            ]
            for name in dict.fromkeys(self.texts[value].code for value in large):
                holders = self.holders[name]
                if holders and all([life.last.get(value, -1) <= at for value in holders]):
                    self.write(f"del {name}")


@_SHORTER.on("sum(terms, dim, keepdim, None)")
def _short_sum(
    call: ir.Call, writer: Emitter, terms: ir.Value, dim: Sequence[int] | None, keepdim: bool
) -> Text | None:
    if call.is_static and terms.dtype.char in "fd" and terms.shape and terms.size < _FEW_TERMS:
        axes = kernels.axes.reduced(len(terms.shape), dim)
        return called("np.add.reduce", writer.text(terms), axes, None, None, keepdim)
    return None


def _is_small(call: ir.Call) -> bool:
    """A kernel's checks and its pool of buffers then cost more than its work."""
    return call.is_static and not any(map(_is_large, (*call.operands, *call.outputs)))


@_SHORTER.on("stack(parts, 0)")
def _short_stack(call: ir.Call, writer: Emitter, parts: list[ir.Value]) -> Text | None:
    is_plain = _is_small(call) and call.outputs[0].dtype.char == "d"
    return called("np.array", literal(parts, writer.text)) if is_plain else None


@_SHORTER.on("cat(parts, 0)")
def _short_cat(call: ir.Call, writer: Emitter, parts: list[ir.Value]) -> Text | None:
    is_plain = _is_small(call) and all(len(part.shape) == 1 for part in parts)
    return called("np.concatenate", literal(parts, writer.text)) if is_plain else None


@_SHORTER.on("full(shape, 0)")
def _short_zeros(call: ir.Call, writer: Emitter, shape: list[int]) -> Text | None:
    if not shape or not _is_small(call):
        return None
    return called("np.zeros", tuple(shape), writer.foreign(call.outputs[0].dtype))


def _checked(operator: Operator, *arguments: object) -> object:
    return operator.packed(general.evaluate(operator, arguments))
