"""The labels of a call, from its operator's `sharding` or else from its `kind`."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from gradsmith.distributed._layouts import Shape
from gradsmith.distributed._sharding import probes
from gradsmith.distributed._sharding.labels import Axes, Call, Labelling, Site, sizes_of
from runtime.operators.operator import Operator

Rule = Callable[[Call], Labelling]


def _axes(rank: int) -> Axes:
    return tuple(f"#{axis}" for axis in range(rank))


def _aligned(shape: Shape, axes: Axes, full: Shape) -> Axes:
    """The labels of an operand that broadcasts to `full`, whose labels are `axes`."""
    extra = len(shape) - len(full)
    return tuple(
        axes[at - extra] if at >= extra and size == full[at - extra] else None
        for at, size in enumerate(shape)
    )


def _broadcast(shapes: Sequence[Shape]) -> tuple[list[Axes], Axes]:
    full = np.broadcast_shapes(*shapes)
    axes = _axes(len(full))
    return [_aligned(shape, axes, full) for shape in shapes], axes


def _without(labels: Iterable[str | None], axes: Axes) -> Axes:
    return tuple(None if label in labels else label for label in axes)


def _positions(dims: Any, rank: int) -> set[int]:
    """The axes that a `dim` argument names. None, or none at all, is every axis."""
    dims = (dims,) if isinstance(dims, int) else dims or range(rank)
    for dim in dims:
        if not -max(rank, 1) <= dim < max(rank, 1):
            raise ValueError(f"dimension {dim} is out of range for {rank} axes")
    return {dim % rank for dim in dims} if rank else set()


def whole(call: Call) -> Labelling:
    return Labelling(tuple((None,) * len(shape) for shape in call.shapes), ((),), open=True)


def _pointwise(call: Call) -> Labelling:
    inputs, axes = _broadcast(call.shapes)
    return Labelling(tuple(inputs), (axes,))


def _summing(call: Call, labelling: Labelling, possible: bool = True) -> Labelling:
    """The labels that an output lacks may be split only if the operator adds over them."""
    lacking = set().union(*map(labelling.lacking, range(len(labelling.outputs))))
    how = probes.combination(call, labelling) if lacking and possible else None
    if how:
        return dataclasses.replace(labelling, averaged=how == "mean")
    return dataclasses.replace(
        labelling,
        inputs=tuple(_without(lacking, axes) for axes in labelling.inputs),
        outputs=tuple(_without(lacking, axes) for axes in labelling.outputs),
        open=labelling.open or any(lacking & set(axes) for axes in labelling.outputs),
    )


def _reduction(call: Call) -> Labelling:
    inputs, axes = _broadcast(call.shapes)
    reduced = {axes[at] for at in _positions(call.option("dim"), len(axes))}
    kept = _without(reduced, axes)
    output = kept if call.option("keepdim") else tuple(filter(None, kept))
    # The dtype of a sum's result makes it no less a sum, but it would cloud the trial.
    pairs = zip(call.operator.types, call.arguments, strict=True)
    trial = call._replace(arguments=[None if kind == "ScalarType?" else v for kind, v in pairs])
    return _summing(trial, Labelling(tuple(inputs), (output,)), "linear" in call.operator.kind)


def _einsum(call: Call, notation: str) -> Labelling:
    terms, results = (side.split(",") for side in notation.replace(" ", "").split("->"))
    shapes, positions = call.shapes, call.operator.tensor_positions
    if len(terms) == len(positions):
        terms = [
            t for t, at in zip(terms, positions, strict=True) if call.arguments[at] is not None
        ]
    if len(terms) != len(shapes):
        raise ValueError(f"{notation} describes {len(terms)} inputs, got {len(shapes)}")
    parts = [term.partition("...") for term in terms]
    batches, batch = _broadcast(
        [
            shape[len(head) : len(shape) - len(tail)] if dots else ()
            for (head, dots, tail), shape in zip(parts, shapes, strict=True)
        ]
    )
    inputs = [(*head, *mid, *tail) for (head, _, tail), mid in zip(parts, batches, strict=True)]
    outputs = [
        (*head, *(batch if dots else ()), *tail)
        for head, dots, tail in (result.partition("...") for result in results)
    ]
    known = sizes_of(inputs, shapes)
    diagonals = {label for axes in inputs + outputs for label in axes if axes.count(label) > 1}
    unknown = {
        label for axes in outputs for label in axes if label not in known or label in diagonals
    }
    return Labelling(
        tuple(_without(diagonals, axes) for axes in inputs),
        tuple(_without(unknown, axes) for axes in outputs),
        open=bool(unknown),
    )


def _equation(call: Call) -> Labelling:
    (notation,) = call.of_type("str")
    return _summing(call, _einsum(call, notation))


def _matmul(call: Call) -> Labelling:
    left, right = (len(shape) > 1 for shape in call.shapes)
    return _einsum(
        call, f"{'...m' * left}k,{'...kn' if right else 'k'}->...{'m' * left}{'n' * right}"
    )


def _linear(call: Call) -> Labelling:
    return dataclasses.replace(_einsum(call, "...k,nk,n->...n"), once=frozenset({2}))


def _permute(call: Call) -> Labelling:
    axes = _axes(len(call.shapes[0]))
    moved = probes.view_shape(call, tuple(range(1, len(axes) + 1)))
    return Labelling((axes,), (tuple(axes[size - 1] for size in moved),))


def _reshape(call: Call) -> Labelling:
    """Two axes share a label if the same number of elements lie before each, in C order."""
    before, after = call.shapes[0], probes.view_shape(call)
    sides = [
        {math.prod(shape[:at]): at for at, size in enumerate(shape) if size > 1}
        for shape in (before, after)
    ]
    shared = sides[0].keys() & sides[1].keys() if math.prod(before) else set()
    source, target = (
        tuple(next((f"#{n}" for n in shared if side[n] == at), None) for at in range(len(shape)))
        for side, shape in zip(sides, (before, after), strict=True)
    )
    regrouped = {
        f"#{n}": (
            math.prod(before) // n,
            math.prod(before[sides[0][n] + 1 :]),
            math.prod(after[sides[1][n] + 1 :]),
        )
        for n in shared
    }
    return Labelling(
        (source,),
        (target,),
        (after,),
        regrouped=regrouped,
        compute=lambda site: [np.reshape(site.values[0], site.shapes[0])],
    )


def _expand(call: Call) -> Labelling:
    full = probes.view_shape(call)
    axes = _axes(len(full))
    return Labelling(
        (_aligned(call.shapes[0], axes, full),),
        (axes,),
        (full,),
        grows=full != call.shapes[0],
        compute=lambda site: [np.broadcast_to(site.values[0], site.shapes[0])],
    )


def _sliced(call: Call, shape: Shape) -> tuple[Axes, Axes, Shape]:
    """The labels of `shape` and of its slice, and the slice's shape. Uncut axes may be split."""
    (key,) = call.of_type("Index")
    key = key if isinstance(key, tuple) else (key,)
    result = probes.hollow(shape, bool)[key].shape
    at = next((at for at, item in enumerate(key) if item is Ellipsis), len(key))
    rest = len(shape) - sum(item is not None and item is not Ellipsis for item in key)
    source: list[str | None] = []
    target: list[str | None] = []
    for item in (*key[:at], *[slice(None)] * rest, *key[at + 1 :]):
        label = None
        if item is not None:
            size = shape[len(source)]
            if isinstance(item, slice) and item.indices(size) == (0, size, 1):
                label = f"#{len(source)}"
            source.append(label)
        if item is None or isinstance(item, slice):
            target.append(label)
    return tuple(source), tuple(target), result


def _slice(call: Call) -> Labelling:
    source, target, shape = _sliced(call, call.shapes[0])
    return Labelling((source,), (target,), (shape,))


def _slice_put(call: Call) -> Labelling:
    base, value = call.shapes
    source, target, shape = _sliced(call, base)
    np.broadcast_to(probes.hollow(value, bool), (1,) * (len(value) - len(shape)) + shape)
    return Labelling((source, _aligned(value, target, shape)), (source,), (base,))


def _slice_backward(call: Call) -> Labelling:
    position = call.operator.types.index("int[]")
    size = call.arguments[position]
    source, target, shape = _sliced(call, size)

    def compute(site: Site) -> list[Any]:
        values = [site.shapes[0] if at == position else v for at, v in enumerate(site.values)]
        return [call.operator.forward(*values)]

    inputs = (_aligned(call.shapes[0], target, shape),)
    return Labelling(inputs, (source,), (size,), grows=True, compute=compute)


def _lined_up(call: Call, fixed: set[int]) -> tuple[tuple[Axes, ...], Axes]:
    """Labels for the inputs of the highest rank, on the axes where they all have one size."""
    shapes = call.shapes
    rank = max(map(len, shapes))
    sizes = zip(*(shape for shape in shapes if len(shape) == rank), strict=True)
    axes = tuple(
        f"#{at}" if at not in fixed and len(set(found)) == 1 else None
        for at, found in enumerate(sizes)
    )
    return tuple(axes if len(shape) == rank else (None,) * len(shape) for shape in shapes), axes


def _along(call: Call) -> Labelling:
    dims = call.option("dim", "dims")
    if dims is None:  # The operator works on the flattened tensor.
        return whole(call)
    inputs, axes = _lined_up(call, _positions(dims, max(map(len, call.shapes))))
    return Labelling(inputs, (axes if any(axes) else (),), open=True)


def _stack(call: Call) -> Labelling:
    inputs, axes = _lined_up(call, set())
    (at,) = _positions(call.option("dim") or 0, len(axes) + 1)
    return Labelling(inputs, ((*axes[:at], None, *axes[at:]),), open=True)


def _unbind(call: Call) -> Labelling:
    fixed = _positions(call.option("dim") or 0, len(call.shapes[0]))
    inputs, axes = _lined_up(call, fixed)
    return Labelling(inputs, (tuple(a for at, a in enumerate(axes) if at not in fixed),), open=True)


def _rows(call: Call) -> Labelling:
    inputs = tuple(("n", *[None] * (len(shape) - 1)) for shape in call.shapes)
    return Labelling(inputs, (("n",),), open=True)


def _matrices(call: Call) -> Labelling:
    batches, batch = _broadcast([shape[:-2] for shape in call.shapes])
    pairs = zip(batches, call.shapes, strict=True)
    inputs = tuple(axes + (None,) * len(shape[-2:]) for axes, shape in pairs)
    return Labelling(inputs, (batch,), open=True)


def _no_cache(result: Any) -> list[Any]:
    """What a fused kernel keeps for its backward depends on local sizes, so it is dropped."""
    return [result, np.empty(0, result.dtype)]


def _attention(call: Call) -> Labelling:
    labelling = _matrices(call)
    query, _, value = call.shapes[:3]
    batch = np.broadcast_shapes(*(shape[:-2] for shape in call.shapes))
    return Labelling(
        labelling.inputs,
        (labelling.outputs[0], ()),
        ((*batch, *query[-2:-1], *value[-1:]), (0,)),
        compute=lambda site: _no_cache(call.operator.forward(*site.values)[0]),
    )


def _layer_norm(call: Call) -> Labelling:
    """The statistics, if they are outputs, keep the normalised axes with size 1."""
    shape = call.shapes[0]
    axes = _axes(len(shape))
    axes = _without({axes[at] for at in _positions(call.option("dims", "dim"), len(shape))}, axes)
    if np.broadcast_shapes(*call.shapes) != shape:
        raise ValueError(f"the weight and the bias must broadcast to {shape}")
    reduced = tuple(size if label else 1 for label, size in zip(axes, shape, strict=True))
    shapes = (shape, *[reduced] * (len(call.operator.outputs) - 1))
    return Labelling(tuple(_aligned(s, axes, shape) for s in call.shapes), (axes,), shapes)


def _embedding(call: Call) -> Labelling:
    """A rank that holds only some rows gives zeros for the others, so the lookups add up."""
    labelling = _einsum(call, "vd,...->...d")
    rows = call.shapes[0][0]

    def compute(site: Site) -> list[Any]:
        table, indices, *options = site.values
        if len(table) == rows:
            return [call.operator.forward(*site.values)]
        if indices.dtype.kind not in "iu":
            raise TypeError(f"indices must be integers, got {indices.dtype}")
        wrong = np.extract((indices < 0) | (indices >= rows), indices)
        if wrong.size:
            raise IndexError(f"index {wrong[0]} is out of range for {rows} rows")
        own = np.asarray(indices, np.int64) - site.starts.get("v", 0)
        here = (own >= 0) & (own < len(table))
        result = np.zeros((*own.shape, table.shape[1]), table.dtype)
        result[here] = call.operator.forward(table, np.extract(here, own), *options)
        return [result]

    return dataclasses.replace(labelling, compute=compute)


def _embedding_backward(call: Call) -> Labelling:
    return _einsum(call, "...d,...->vd")


def _cross_entropy(call: Call) -> Labelling:
    """Classes are whole. A mean divides by how many labels count on all ranks together."""
    scores, target = call.shapes[:2]
    reduction, names = call.option("reduction"), call.operator.names
    axes = _axes(len(target))
    classes = min(1, len(scores) - 1)
    inputs = ((*axes[:classes], None, *axes[classes:]), axes)

    def compute(site: Site) -> list[Any]:
        values = dict(zip(names, site.values, strict=True))
        if reduction != "mean":
            return _no_cache(call.operator.forward(*site.values)[0])
        loss = call.operator.forward(*(values | {"reduction": "sum"}).values())[0]
        counted = int(np.count_nonzero(site.values[1] != values["ignore_index"]))
        return _no_cache(loss / site.total(counted))

    result, shape = (axes, target) if reduction == "none" else ((), ())
    counts = reduction == "mean"
    return Labelling(inputs, (result, ()), (shape, (0,)), counts=counts, compute=compute)


def _like(call: Call) -> Labelling:
    axes = _axes(len(call.shapes[0]))
    return Labelling((axes, *whole(call).inputs[1:]), (axes,))


NAMED_RULES: dict[str, Rule] = {
    "along": _along,
    "attention": _attention,
    "cross_entropy": _cross_entropy,
    "embedding": _embedding,
    "embedding_backward": _embedding_backward,
    "equation": _equation,
    "expand": _expand,
    "layer_norm": _layer_norm,
    "like": _like,
    "linear": _linear,
    "matmul": _matmul,
    "matrices": _matrices,
    "permute": _permute,
    "reshape": _reshape,
    "rows": _rows,
    "slice": _slice,
    "slice_backward": _slice_backward,
    "slice_put": _slice_put,
    "stack": _stack,
    "unbind": _unbind,
    "whole": whole,
}


def rule_of(operator: Operator) -> Rule | None:
    notation = operator.sharding
    if operator.is_random and notation != "like":
        return None  # Only a draw of the whole gives the numbers that one process would get.
    if notation is None:
        if "reduction" in operator.kind:
            return _reduction
        return _pointwise if "pointwise" in operator.kind else None
    if "->" in notation:
        return lambda call: _summing(call, _einsum(call, notation))
    if notation not in NAMED_RULES:
        raise RuntimeError(f"there is no sharding rule {notation!r}. Upgrade gradsmith.")
    return NAMED_RULES[notation]


def labels(call: Call) -> Labelling:
    labelling = (rule_of(call.operator) or whole)(call)
    sizes_of(labelling.inputs, call.shapes)
    return labelling


def labels_or_whole(call: Call) -> Labelling:
    """Arguments that do not fit the rule are gathered, and the operator has the last word."""
    try:
        return labels(call)
    except (IndexError, ValueError):
        return whole(call)
