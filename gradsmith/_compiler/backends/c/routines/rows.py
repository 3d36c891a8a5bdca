"""Routines that finish one row while it is in the cache."""

from collections.abc import Sequence

import numpy as np

from gradsmith._compiler.backends.c.builder import Builder
from gradsmith._compiler.backends.c.elements import literal
from gradsmith._compiler.backends.c.loops import tasks_for
from gradsmith._compiler.backends.c.routines.rules import on_floats
from gradsmith._compiler.backends.c.steps import along, scratch
from gradsmith._compiler.ir import Call, Value

_LONG_SEARCH = 1 << 12  # Along such an axis, NumPy's vectorised search is faster.


@on_floats("softmax(_, dim)", template="softmax")
@on_floats("_softmax_backward(_, _, dim)", template="softmax_backward", logarithm=False)
@on_floats("_log_softmax_backward(_, _, dim)", template="softmax_backward", logarithm=True)
def _softmax(call: Call, builder: Builder, dim: int, template: str, **flags: bool) -> bool:
    source = call.operands[0]
    sizes = along(source.shape, dim)
    if sizes is None or sizes["inner"] > 1:
        return False
    if any(value.shape != source.shape for value in call.operands):
        return False
    reads, tasks = [*map(builder.dense, call.operands)], tasks_for(16 * source.size, sizes["outer"])
    builder.routine(template, reads, builder.results(call), tasks=tasks, **flags, **sizes)
    return True


@on_floats("_cross_entropy", is_forward=True)
@on_floats("_cross_entropy_backward", is_forward=False)
def _cross_entropy(call: Call, builder: Builder, is_forward: bool) -> bool:
    scores, labels = call.argument("self"), call.argument("target")
    slopes = call.outputs[1] if is_forward else call.argument("slopes")
    if labels.dtype != np.int64 or slopes.shape != scores.shape:
        return False
    (rows, n), reduction = scores.shape, call.argument("reduction")
    reads = [scores, labels] if is_forward else [slopes, labels, call.arguments[0]]
    builder.routine(
        "cross_entropy" if is_forward else "cross_entropy_backward",
        [*map(builder.dense, reads)],
        [*builder.results(call), *[scratch(rows, scores.dtype)] * is_forward],
        ignored=literal(np.int64(call.argument("ignore_index"))),
        each=reduction == "none",
        mean=reduction == "mean",
        tasks=tasks_for((16 if is_forward else 4) * scores.size, rows),
        **dict(rows=rows, n=n),
    )
    return True


@on_floats("_standardize_backward(grad, x, weight, _, _, dims)")
def _standardize_backward(
    call: Call, builder: Builder, grad: Value, x: Value, weight: Value | None, dims: Sequence[int]
) -> bool:
    sizes, row = along(x.shape, dims), x.shape[-len(dims) :]
    if not dims or sizes is None or min(d % len(x.shape) for d in dims) + len(dims) != len(x.shape):
        return False
    if grad.shape != x.shape or (weight is not None and weight.shape != row):
        return False
    reads = x, weight or x, grad, call.argument("average"), call.argument("variance")
    tasks = tasks_for(16 * x.size, sizes["outer"])
    builder.routine(
        "standardize_backward",
        [*map(builder.dense, reads)],
        [*builder.results(call), scratch(tasks * sizes["n"], np.float64)],
        weighted=weight is not None,
        center=call.argument("center"),
        eps=literal(x.dtype.type(call.argument("eps"))),
        tasks=tasks,
        **sizes,
    )
    return True


@on_floats("cumsum(source, dim)", reverse=False)
@on_floats("_reverse_cumsum(source, dim)", reverse=True)
def _running_sum(call: Call, builder: Builder, source: Value, dim: int, reverse: bool) -> bool:
    sizes = along(source.shape, dim)
    if sizes is None or source.dtype != call.outputs[0].dtype:
        return False
    tasks = tasks_for(8 * source.size, sizes["outer"])
    builder.routine(
        "running_sum",
        [builder.dense(source)],
        [*builder.results(call), scratch(tasks * sizes["inner"], np.float64)],
        reverse=reverse,
        tasks=tasks,
        **sizes,
    )
    return True


@on_floats("argmax(source, dim)", beats=">")
@on_floats("argmin(source, dim)", beats="<")
@on_floats("_arg_extreme(source, dim, True, False)", beats=">")
@on_floats("_arg_extreme(source, dim, False, False)", beats="<")
def _position(call: Call, builder: Builder, source: Value, dim: int | None, beats: str) -> bool:
    sizes = along(source.shape, dim)
    if sizes is None or (sizes["n"] >= _LONG_SEARCH and builder.outer is None):
        return False
    builder.routine(
        "position",
        [builder.dense(source)],
        builder.results(call),
        beats=beats,
        tasks=tasks_for(8 * source.size, sizes["outer"]),
        **sizes,
    )
    return True
