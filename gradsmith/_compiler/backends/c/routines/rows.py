"""Routines that finish one row while it is in the cache."""

import math

import numpy as np

from gradsmith._compiler.backends.c.builder import Builder
from gradsmith._compiler.backends.c.elements import literal
from gradsmith._compiler.backends.c.loops import tasks_for
from gradsmith._compiler.backends.c.steps import along, scratch
from gradsmith._compiler.ir import Call
from runtime.kernels import axes

_SHORT_ROW = 32  # Many shorter rows vectorise better across than along.
_LONG_SEARCH = 1 << 12  # Along such an axis, NumPy's vectorised search is faster.


def has_long_rows(call: Call) -> bool:
    """Whether the axes that it works along lie last, match any parameters, and fill the vectors."""
    names, shape = call.operator.names, call.operands[0].shape
    over = axes.reduced(len(shape), call.argument("dim" if "dim" in names else "dims"))
    length = axes.count(shape, over)
    if not over or math.prod(shape[over[0] :]) != length:
        return False
    parameters = [call.argument(name) for name in ("weight", "bias") if name in names]
    if any(value is not None and value.shape != shape[over[0] :] for value in parameters):
        return False
    return length >= _SHORT_ROW or math.prod(shape) < 4 * _SHORT_ROW * length


def softmax(
    builder: Builder,
    call: Call,
    template: str = "softmax",
    logarithm: bool = False,
    whole: bool = False,
) -> bool:
    source, dim = call.operands[0], call.argument("dim")
    sizes = along(source.shape, [dim] if isinstance(dim, int) else dim)
    if sizes is None or sizes["inner"] > 1:
        return False
    if any(value.shape != source.shape for value in call.operands):
        return False
    builder.routine(
        template,
        [*map(builder.dense, call.operands)],
        builder.results(call),
        logarithm=logarithm,
        whole=whole,
        tasks=tasks_for(16 * source.size, sizes["outer"]),
        **sizes,
    )
    return True


def cross_entropy(builder: Builder, call: Call, is_forward: bool) -> bool:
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


def standardize(builder: Builder, call: Call, is_forward: bool) -> bool:
    x, weight = call.argument("self"), call.argument("weight")
    bias = call.argument("bias") if is_forward else None
    dims = call.argument("dims")
    sizes = along(x.shape, dims) if dims else None
    if (
        sizes is None
        or sizes["inner"] > 1
        or min(d % len(x.shape) for d in dims) + len(dims) != len(x.shape)
    ):
        return False
    if any(p is not None and p.shape != x.shape[-len(dims) :] for p in (weight, bias)):
        return False
    if not is_forward and call.arguments[0].shape != x.shape:
        return False
    others = [bias] if is_forward else map(call.argument, ["grad_output", "average", "variance"])
    reads = [builder.dense(value or x) for value in (x, weight, *others)]
    tasks, writes = tasks_for(16 * x.size, sizes["outer"]), builder.results(call)
    builder.routine(
        "standardize" if is_forward else "standardize_backward",
        reads,
        writes if is_forward else [*writes, scratch(tasks * sizes["n"], np.float64)],
        weighted=weight is not None,
        biased=bias is not None,
        center=call.argument("center"),
        eps=literal(x.dtype.type(call.argument("eps"))),
        tasks=tasks,
        **sizes,
    )
    return True


def running_sum(builder: Builder, call: Call, reverse: bool) -> bool:
    source = call.operands[0]
    sizes = along(source.shape, [call.argument("dim")])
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


def position(builder: Builder, call: Call, beats: str) -> bool:
    source, dim = call.operands[0], call.argument("dim")
    sizes = along(source.shape, None if dim is None else [dim])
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
