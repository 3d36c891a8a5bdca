"""Holds a pack for another framework against our own pack of the same table."""

from __future__ import annotations

import contextlib
import importlib
import itertools
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from codegen.analyse.model import Operator, Table
from codegen.commands.verification import differences, samples
from codegen.commands.verification.tables import Finding
from codegen.parse.entry import Entry
from runtime.tensor import Tensor

Arrays = list[np.ndarray]


def verify(
    table: Table, ours: str, theirs: str, target: str, operators: Iterable[Operator]
) -> Iterator[Finding]:
    ops = importlib.import_module(ours).__pack__.ops
    pack = importlib.import_module(theirs)
    in_double: Any = contextlib.nullcontext
    if target == "jax":
        in_double = importlib.import_module("jax").enable_x64
    for entry in (operator.entry for operator in operators):
        is_bare = not (entry.verify_through and entry.schema.has_objects)
        if entry.schema.name.startswith("_") or not entry.schema.outputs or not is_bare:
            continue  # The formulas that call it try it.
        with contextlib.suppress(samples.NoSample):  # That has been reported.
            for text, is_complex in itertools.product(
                samples.texts_of(entry), {False, entry.complex}
            ):
                try:
                    with in_double(True), warnings.catch_warnings(action="ignore"):
                        drawn = samples.evaluate(text, entry, table.imports, ops, is_complex)
                        found = list(_differences(entry, drawn, ops, pack, target))
                except Exception as error:  # The table's own code may raise anything.
                    found = [("error", f"it raises {type(error).__name__}: {error}")]
                for severity, what in found:
                    message = f"{entry.schema.name}({text}) in {target}: {what}"
                    yield Finding(entry.name.whole, severity, message)


def _listed(result: Any) -> list[Any]:
    return list(result) if isinstance(result, list | tuple) else [result]


def _tensors(entry: Entry, result: Any) -> list[Any]:
    results = [result] if entry.schema.returns_one else result
    return [x for at, x in enumerate(results) if at not in entry.schema.objects.values()]


def _differences(
    entry: Entry, drawn: Any, ops: object, pack: ModuleType, target: str
) -> Iterator[tuple[str, str]]:
    schema, rng = entry.schema, np.random.default_rng(0)
    given = dict(zip((a.name for a in schema.arguments), drawn[0], strict=False)) | drawn[1]
    refused = {name for d in entry.derivatives if d.refusal is not None for name in d.inputs}
    names = {a.name for a in (entry.inputs if entry.derivatives else schema.tensors)} - refused
    for value in (x for name in refused for x in _listed(given.get(name))):
        if isinstance(value, Tensor):
            value.requires_grad_(False)
    leaves = [x for name in given if name in names for x in _listed(given[name])]
    leaves = [x for x in leaves if isinstance(x, Tensor) and x.requires_grad]
    outputs = _tensors(entry, getattr(ops, schema.name)(**given))
    moving = [at for at, output in enumerate(outputs) if output.requires_grad]

    def arguments(values: Sequence[Any], convert: Callable[[Any], Any]) -> dict[str, Any]:
        new = dict(zip(map(id, leaves), values, strict=True))

        def put(x: Any) -> Any:
            if isinstance(x, list):
                return list(map(put, x))
            return new.get(id(x), convert(x.detach().numpy())) if isinstance(x, Tensor) else x

        return {name: put(value) for name, value in given.items()}

    def random(like: Tensor) -> np.ndarray:
        return differences.like(rng, like.detach().numpy())

    point = [leaf.detach().numpy() for leaf in leaves]
    grads, tangents = [random(outputs[at]) for at in moving], list(map(random, leaves))
    run = _on_numpy if target == "numpy" else _with_transforms
    modes = run(pack, entry, target, arguments, point, moving, grads, tangents)
    if not _agree(next(modes), [output.detach().numpy() for output in outputs]):
        yield "error", "the value differs from ours"
    if not moving or not leaves:
        return
    terms = [(outputs[at] * g.conj()).real.sum() for at, g in zip(moving, grads, strict=True)]
    sum(terms[1:], terms[0]).backward()
    expected = [np.zeros(x.shape) if x.grad is None else x.grad.numpy() for x in leaves]
    if not _agree(next(modes), expected):
        yield "error", "the gradient differs from ours"
    try:
        if not _agree([_inner(grads, next(modes))], [_inner(expected, tangents)]):
            yield "error", "forward mode disagrees with the gradient"
    except NotImplementedError as error:
        yield "not checked", f"forward mode: {error}"


def _inner(first: Sequence[Any], second: Sequence[Any]) -> float:
    return sum(np.vdot(a, np.asarray(b)).real for a, b in zip(first, second, strict=True))


def _agree(found: Sequence[Any], expected: Sequence[Any]) -> bool:
    return len(found) == len(expected) and all(
        np.shape(a) == np.shape(b) and np.allclose(np.asarray(a), b, 1e-6, 1e-9, equal_nan=True)
        for a, b in zip(found, expected, strict=True)
    )


def _with_transforms(
    pack: ModuleType,
    entry: Entry,
    target: str,
    arguments: Callable[..., dict[str, Any]],
    point: Arrays,
    moving: list[int],
    grads: Arrays,
    tangents: Arrays,
) -> Iterator[Sequence[Any]]:
    """The outputs, then the gradients, and then the tangents."""
    framework = importlib.import_module(target)
    is_jax = target == "jax"
    convert = framework.numpy.asarray if is_jax else framework.tensor
    transforms = framework if is_jax else framework.func
    operator, values = getattr(pack, entry.schema.name), tuple(map(convert, point))

    def function(*values: Any) -> list[Any]:
        outputs = _tensors(entry, operator(**arguments(values, convert)))
        return [outputs[at] for at in moving]

    def ours(arrays: Sequence[Any]) -> Arrays:  # JAX's gradients are the conjugates of ours.
        return [np.conj(x) if is_jax else x.resolve_conj().numpy() for x in arrays]

    def everything(*values: Any) -> list[Any]:
        return _tensors(entry, operator(**arguments(values, convert)))

    outputs = everything(*values)
    if is_jax:
        traced = framework.eval_shape(everything, *values)
    else:  # A tensor without memory takes the way of a trace.
        on_meta = arguments([x.to("meta") for x in values], lambda x: convert(x).to("meta"))
        traced = _tensors(entry, operator(**on_meta))
    if [(x.shape, x.dtype) for x in traced] != [(x.shape, x.dtype) for x in outputs]:
        raise ValueError("a trace gives other shapes or dtypes. State its `axes` and its `dtype`")
    yield outputs if is_jax else [x.resolve_conj() for x in outputs]
    cotangents = [convert(grad.conj() if is_jax else grad) for grad in grads]
    yield ours(transforms.vjp(function, *values)[1](cotangents))
    moved = transforms.jvp(function, values, tuple(map(convert, tangents)))[1]
    yield moved if is_jax else ours(moved)


def _on_numpy(
    pack: ModuleType,
    entry: Entry,
    target: str,
    arguments: Callable[..., dict[str, Any]],
    point: Arrays,
    moving: list[int],
    grads: Arrays,
    tangents: Arrays,
) -> Iterator[Sequence[Any]]:
    schema, given = entry.schema, arguments(point, np.asarray)
    value, pull_back = getattr(pack, f"{schema.name}_vjp")(**given)
    yield _tensors(entry, value)
    places = [at for at in range(len(_listed(value))) if at not in schema.objects.values()]
    by_place = {places[at]: grad for at, grad in zip(moving, grads, strict=True)}
    cotangents = [by_place.get(at) for at in range(len(_listed(value)))]
    found = pull_back(cotangents[0] if schema.returns_one else cotangents)
    by_input = {
        id(x): grad
        for a, grads in zip(schema.tensors, found, strict=True)
        for x, grad in zip(_listed(given.get(a.name)), _listed(grads), strict=True)
    }
    yield [by_input[id(x)] for x in point]
    moved = arguments(tangents, lambda _: None)
    directions = [moved.get(argument.name) for argument in schema.tensors]
    result = _tensors(entry, getattr(pack, f"{schema.name}_jvp")((), directions, **given)[1])
    yield [result[at] for at in moving]
