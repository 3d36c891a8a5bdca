"""Solves and factorisations, and work down the columns of a matrix.

Each is a job of c/algebra.h or c/columns.h, which runs in double precision on each matrix of a stack.
"""

import math
from collections.abc import Sequence

import numpy as np

from gradsmith._compiler.backends.c.builder import Builder
from gradsmith._compiler.backends.c.loops import tasks_for
from gradsmith._compiler.backends.c.steps import Buffer, Shape, View, along, scratch
from gradsmith._compiler.ir import Call, Value

_DOUBLE = np.dtype(np.float64)
_INLINE = 16  # Rows. LAPACK takes larger matrices, with threads of its own.
_ON_STACK = 1 << 10  # Elements.
_MOST_COFACTORS = 48  # Rows. NumPy's kernel is faster beyond.
_MOST_SEARCHES = 1 << 12  # And beyond this many, outside a loop.


def _stack(builder: Builder, value: Value, shape: Shape) -> View:
    view = builder.view(value)
    return builder.reshaped(view if view.dtype == _DOUBLE else builder.copy(view, _DOUBLE), shape)


def _run(
    builder: Builder,
    call: Call,
    job: str,
    reads: Sequence[View],
    results: Sequence[Shape],
    options: Sequence[object],
    *,
    room: int,
    work: int = 0,
) -> bool:
    """Each operand and result has three axes. `work` is that of one matrix, if threads may share it."""
    writes = [Buffer(shape, _DOUBLE).whole() for shape in results]
    arguments = [
        f"(matrix){{(double *)p[{at}] + at * {view.strides[0]}, "
        + "{}, {}, {}, {}}}".format(*view.shape[1:], *view.strides[1:])
        for at, view in enumerate([*reads, *writes])
    ]
    count, is_small = results[0][0], room <= _ON_STACK
    tasks = tasks_for(count * work, count) if is_small else 1
    builder.routine(
        "matrices",
        reads,
        [*writes, scratch(tasks if is_small else room, _DOUBLE)],
        arguments=", ".join([*arguments, *[str(int(bool(option))) for option in options]]),
        arrays=len(arguments),
        **dict(job=job, count=count, room=room, is_small=is_small, tasks=tasks),
    )
    for value, view in zip(call.outputs, writes, strict=True):
        view = builder.reshaped(view, value.shape)
        builder.views[value] = view if value.dtype == _DOUBLE else builder.copy(view, value.dtype)
    return True


def square(
    builder: Builder,
    call: Call,
    job: str,
    options: Sequence[str | bool] = (),
    operands: Sequence[str] = (),
) -> bool:
    """An option is an argument's name, or a constant. All operands are read, unless some are named."""
    values = [*map(call.argument, operands)] or call.operands
    batch = np.broadcast_shapes(*[value.shape[:-2] for value in values])
    count, (n, m) = math.prod(batch), values[0].shape[-2:]
    if job == "lu_factor" and n != m or job == "cofactor_matrix" and n > _MOST_COFACTORS:
        return False
    if job == "solve" and n > _INLINE and math.prod(values[0].shape[:-2]) < count:
        return False  # NumPy's kernel factorises it once.
    reads = []
    for value in values:
        rows = (1, *value.shape)[-2:]
        view = _stack(builder, value, (*value.shape[:-2], *rows))
        if n > _INLINE and 1 not in view.strides[-2:]:
            view = builder.dense(view)
        reads.append(builder.reshaped(view.broadcast(batch + rows), (count, *rows)))
    results = [(count, *(1, 1, *value.shape[len(batch) :])[-2:]) for value in call.outputs]
    flags = [call.argument(item) if isinstance(item, str) else item for item in options]
    work = 4 * n * math.prod(results[0][1:]) + n**3 if n <= _INLINE else 0
    return _run(builder, call, job, reads, results, flags, room=n * (n + 2), work=work)


def finite(builder: Builder, call: Call) -> bool:
    shape = (1, 1, call.outputs[0].size)
    reads = [_stack(builder, call.operands[0], shape)]
    return _run(builder, call, "only_finite", reads, [shape], (), room=1)


def columns(builder: Builder, call: Call, job: str) -> bool:
    """Along some adjacent axes of operands that have one shape."""
    first, result, dim = call.operands[0], call.outputs[0], call.argument("dim")
    sizes = along(first.shape, [dim] if isinstance(dim, int) else dim)
    if sizes is None or any(
        (v.shape, v.dtype) != (first.shape, result.dtype) for v in call.operands
    ):
        return False
    outer, n, inner = shape = sizes["outer"], sizes["n"], sizes["inner"]
    reads = [_stack(builder, value, shape) for value in call.operands]
    results = [(outer, result.size // (outer * inner), inner)]
    return _run(builder, call, job, reads, results, (), room=n, work=8 * n * inner)


def _on_vectors(builder: Builder, call: Call, job: str, option: object) -> bool:
    reads = [_stack(builder, value, (1, value.size, 1)) for value in call.operands]
    return _run(builder, call, job, reads, [(1, call.outputs[0].size, 1)], [option], room=1)


def convolve(builder: Builder, call: Call) -> bool:
    return _on_vectors(builder, call, "convolved", call.argument("whole"))


def insertion_points(builder: Builder, call: Call) -> bool:
    if call.outputs[0].size > _MOST_SEARCHES and builder.outer is None:
        return False
    return _on_vectors(builder, call, "insertion_points", call.argument("side") == "right")
