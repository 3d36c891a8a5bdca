"""Writes a solver's node as a person would: its callbacks as functions, and then the call."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from gradsmith._compiler import ir
from gradsmith._compiler.backends.export.vendoring import Vendor
from gradsmith._compiler.backends.python.emitter import Emitter
from gradsmith._compiler.backends.python.liveness import Liveness
from gradsmith._compiler.backends.python.spelling import ATOM, Text, called, dtype_name, literal
from gradsmith._compiler.ir import recipes
from gradsmith._compiler.passes.rules.patches import with_patches
from gradsmith._compiler.passes.simplification import simplified


def write(emitter: Emitter, vendor: Vendor, node: ir.Call, life: Liveness) -> None:
    assert isinstance(node.operator, recipes.Solver)
    recipe = node.operator.recipe
    emitter.settle()
    functions: dict[recipes.Function, Text] = {}

    def spelled(part: Any) -> Text:
        if isinstance(part, recipes.Argument):
            return emitter.array(node.operands[part.at])
        if isinstance(part, recipes.Method):
            return literal(part.name, spelled)
        if isinstance(part, recipes.Function):
            if part not in functions:
                functions[part] = _defined(emitter, part, node)
            return functions[part]
        if isinstance(part, recipes.Invocation):
            given = [literal(item, spelled).code for item in part.arguments]
            given += [f"{key}={literal(item, spelled)}" for key, item in part.keywords.items()]
            return called(_name_of(part.function, vendor), *given)
        if type(part) is dict:
            items = (f"{key!r}: {literal(item, spelled)}" for key, item in part.items())
            return Text(f"{{{', '.join(items)}}}", ATOM)
        return emitter.foreign(part)

    result = literal(recipe.call, spelled)
    is_copy = not isinstance(recipe.call, recipes.Invocation)
    if not is_copy and recipe.outputs[0].path:
        name = Text(emitter.name("result"), ATOM)
        emitter.write(f"{name} = {result}")
        result = name
    for value, output in zip(node.outputs, recipe.outputs, strict=True):
        if life.uses[value]:
            path = output.path
            part = f"{result}{''.join(map(_step, path))}"
            if is_copy and path:
                part = literal(recipe.call[path[0]], spelled).code  # type: ignore[index]
            value.suggest_name(path[0] if path and isinstance(path[0], str) else None)
            emitter.assign(value, _conformed(emitter, part, value, output, is_copy))


def _step(step: int | str) -> str:
    return f".{step}" if type(step) is recipes.Attribute else f"[{step!r}]"


def _conformed(
    emitter: Emitter, part: str, value: ir.Value, output: recipes.Output, is_copy: bool
) -> Text:
    if not value.shape:
        return called("float" if emitter.is_float(value) else dtype_name(value.dtype), part)
    return Text(part) if is_copy else called("np.reshape", part, output.lengths)


def _name_of(function: Callable[..., object], vendor: Vendor) -> str:
    module, name = re.sub(r"\._.*", "", function.__module__), function.__name__
    if module.startswith("scipy."):
        vendor.imports.add(f"import {module}")
        return f"{module}.{name}"
    known = {"builtins": name, "numpy": f"np.{name}"}
    return known.get(module) or vendor.reference(f"{module}.{name}", [])[0]


def _defined(emitter: Emitter, function: recipes.Function, node: ir.Call) -> Text:
    """It closes over the node's arguments, as the user's function did."""
    graph, outer = function.callback.graph, [node.operands[at] for at in function.invariants]
    points = [ir.Value(v.shape, v.dtype, name=v.name) for v in graph.inputs[: -len(outer) or None]]
    names = dict(zip(graph.inputs, [*points, *outer], strict=True))
    nodes = tuple(ir.copied(graph.nodes, names))
    inputs = *points, *dict.fromkeys(value for value in outer if value.constant is None)
    outputs = tuple(names.get(value, value) for value in graph.outputs)
    graph = with_patches(simplified(ir.Graph(inputs, nodes, outputs), False))
    name = Text(emitter.name(function.name), ATOM)
    given = [Text(emitter.name(v.name or ("x" if v.shape else "s")), ATOM) for v in points]
    emitter.write(f"def {name}({', '.join(map(format, given))}):")
    with emitter.indented():
        read = ir.uses(graph)
        for value, text in zip(points, given, strict=True):
            dtype = dtype_name(value.dtype)
            cast = called("float" if emitter.is_float(value) else dtype, text)
            if value in read:
                emitter.assign(
                    value, called("np.asarray", text, dtype) if value.shape else cast, text
                )
        results = emitter.results(graph, emitter.block(graph), len(outputs))
        is_single = function.gives_tuple and len(results) == 1
        emitter.write(f"return {', '.join(map(format, results))}{',' * is_single}")
    return name
