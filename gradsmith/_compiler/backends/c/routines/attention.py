"""Scaled dot-product attention."""

import math

import numpy as np

from gradsmith._compiler.backends.c.builder import Builder
from gradsmith._compiler.backends.c.elements import DType, Term, formula, literal, where
from gradsmith._compiler.backends.c.loops import tasks_for
from gradsmith._compiler.backends.c.routines.rules import on_floats
from gradsmith._compiler.backends.c.steps import View, scratch
from gradsmith._compiler.ir import Call, Pattern, Value

_QUERIES_PER_BLOCK = 64
_MOST_SCRATCH = 1 << 22  # Elements for each worker.
_IGNORES_KEPT = Pattern("_attention_backward")


@on_floats("_attention", is_forward=True)
@on_floats("_attention_backward", is_forward=False)
def _attention(call: Call, builder: Builder, is_forward: bool) -> bool:
    """The backward computes the weights afresh, as NumPy's kernel does when nothing is kept."""
    names = ["query", "key", "value", *["grad_output"] * (not is_forward)]
    query, key, value = map(call.argument, names[:3])
    (queries, depth), (keys, width) = query.shape[-2:], value.shape[-2:]
    padded = keys + -keys % 32 + 16
    room = padded * (depth + width + 2 * _QUERIES_PER_BLOCK)
    if room > _MOST_SCRATCH:
        return False
    mask = call.argument("mask")
    if mask is not None and mask.dtype not in (np.bool_, query.dtype):
        return False
    if is_forward and not all(map(_IGNORES_KEPT.fits, builder.readers[call.outputs[1]])):
        return False
    leading = (query.shape[0], math.prod(query.shape[1:-2]))

    def by_heads(view: View) -> View:
        view = view if view.strides[-1] == 1 else builder.dense(view)
        return builder.reshaped(view, leading + view.shape[-2:])

    reads = [by_heads(builder.view(call.argument(name))) for name in names]
    bias = reads[0]
    if mask is not None:
        bias = by_heads(_bias(builder, mask, query.dtype).broadcast((*query.shape[:-1], keys)))
    results = call.outputs[:1] if is_forward else call.outputs
    for result in results:
        # Heads that were split from one row are usually joined again, which is then free.
        was_split = len(result.shape) == 4 and reads[0].strides[1] < reads[0].strides[2]
        builder.define(result, [0, 2, 1, 3] if was_split else None)
    if is_forward:
        builder.views[call.outputs[1]] = builder.constant(np.empty(0, query.dtype))
    writes = [by_heads(builder.view(result)) for result in results]
    count = math.prod(leading)
    tasks = tasks_for(count * queries * keys * (depth + width) // 4, count)
    builder.routine(
        "attention",
        [bias, *reads],
        [*writes, scratch(tasks * room, query.dtype)],
        backward=not is_forward,
        strides=", ".join(
            "{{{}, {}, {}}}".format(*view.strides) for view in (bias, *reads, *writes)
        ),
        masked=mask is not None,
        causal=call.argument("causal"),
        scale=literal(query.dtype.type(call.argument("scale"))),
        **dict(count=count, heads=leading[1], queries=queries, keys=keys, depth=depth),
        **dict(width=width, padded=padded, room=room, block=_QUERIES_PER_BLOCK, tasks=tasks),
    )
    return True


def _bias(builder: Builder, mask: Value, dtype: DType) -> View:
    """The mask as a term to add to the scores."""
    if mask.dtype == dtype:
        return builder.view(mask)
    allowed, bias = Term(mask.dtype), builder.new(mask.shape, dtype)
    term = where(allowed, dtype.type(0), dtype.type(-math.inf))
    builder.map(formula([allowed], [term]), [builder.view(mask)], [bias])
    return bias
