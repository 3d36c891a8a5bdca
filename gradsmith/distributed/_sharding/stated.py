"""The labels of a call, from the facts that its entry states."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gradsmith.distributed._sharding.labels import Axes, Call, Labelling, Site, sizes_of
from runtime.dispatch import general
from runtime.facts import Facts, has_labels
from runtime.operators.operator import Operator
from runtime.tensor import Array


def has_rule(operator: Operator) -> bool:
    """Only a draw of the whole gives the random numbers that one process would get."""
    named = operator.sharding in (*NAMED_RULES, "whole")
    return named or (has_labels(operator) and not operator.is_random)


def labels(call: Call) -> Labelling:
    labelling = NAMED_RULES.get(call.operator.sharding or "", _from_facts)(call)
    sizes_of(labelling.inputs, call.shapes)
    return labelling


def labels_or_whole(call: Call) -> Labelling:
    """Arguments that do not fit the rule are gathered, and the operator has the last word."""
    try:
        return labels(call)
    except (IndexError, ValueError):
        return Labelling(Facts(*call, opaque=True).inputs, ((),))


def _from_facts(call: Call) -> Labelling:
    operator, facts = call.operator, Facts(*call)
    # Ranks owe only sums. And if a size depends on values, an idle rank could not learn it.
    whole = set() if operator.combine in ("sum", "mean") else facts.combined
    may_split = has_rule(operator) and operator.sharding != "whole" and not facts.depends_on_values
    inputs, outputs = (
        tuple(tuple(x if may_split and x not in whole else None for x in axes) for axes in side)
        for side in (facts.inputs, facts.outputs)
    )
    if not facts.is_static:
        return Labelling(inputs, outputs, None, facts)
    shapes = tuple((0,) if shape is None else shape for shape in facts.shapes)

    def compute(site: Site) -> list[Any]:
        if facts.regrouped is not None:
            return [np.reshape(site.values[0], site.shapes[0])]
        values = [
            site.shapes[0] if at == facts.shape_option else v for at, v in enumerate(site.values)
        ]
        results = general.evaluate(operator, values)
        return [_no_cache(x)[1] if at in facts.caches else x for at, x in enumerate(results)]

    is_plain = facts.regrouped is None and facts.shape_option is None and not facts.caches
    added = (i for i, (at, _) in enumerate(facts.tensors) if operator.names[at] in operator.added)
    return Labelling(
        inputs,
        outputs,
        shapes,
        facts,
        averaged=operator.combine == "mean",
        once=frozenset(added),
        grows=facts.shape_option is not None
        and math.prod(shapes[0]) > max(map(math.prod, call.shapes), default=0),
        regrouped=facts.regrouped or {},
        compute=None if is_plain or operator.forward is None else compute,
    )


def _axes(rank: int) -> Axes:
    return tuple(f"#{axis}" for axis in range(rank))


def _no_cache(result: Array) -> list[Any]:
    """What a fused kernel keeps for its backward depends on local sizes, so it is dropped."""
    return [result, np.empty(0, result.dtype)]


def _embedding(call: Call) -> Labelling:
    """A rank that holds only some rows gives zeros for the others, so the lookups add up."""
    labelling = _from_facts(call)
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

    inputs = (("v", labelling.inputs[0][1]), labelling.inputs[1])
    return dataclasses.replace(labelling, inputs=inputs, compute=compute)


def _cross_entropy(call: Call) -> Labelling:
    """Classes are whole. A mean divides by how many labels count on all ranks together."""
    scores, target = call.shapes[:2]
    (reduction,), names = call.of_type("str"), call.operator.names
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
    facts, counts = Facts(*call, opaque=True), reduction == "mean"
    return Labelling(inputs, (result, ()), (shape, (0,)), facts, counts=counts, compute=compute)


def _like(call: Call) -> Labelling:
    model, *others = call.shapes
    axes = _axes(len(model))
    return Labelling((axes, *((None,) * len(shape) for shape in others)), (axes,), (model,))


# These do more on each rank than call the operator on its part.
NAMED_RULES: dict[str, Callable[[Call], Labelling]] = {
    "cross_entropy": _cross_entropy,
    "embedding": _embedding,
    "like": _like,
}
