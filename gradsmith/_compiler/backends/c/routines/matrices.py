"""Solves and factorisations, and work down the columns of a matrix.

Each is a job of c/algebra.h or c/columns.h, which runs in double precision on each matrix of a stack.
"""

import math
from collections.abc import Sequence

import numpy as np

from gradsmith._compiler.backends.c.builder import Builder
from gradsmith._compiler.backends.c.loops import tasks_for
from gradsmith._compiler.backends.c.routines.rules import on_floats
from gradsmith._compiler.backends.c.steps import Dims, Shape, View, along, scratch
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
    writes = [builder.new(shape, _DOUBLE) for shape in results]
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


@on_floats("linalg_inv(a)", job="invert", must_exist=True)
@on_floats("_inverse_or_nan(a)", job="invert", must_exist=False)
@on_floats("_solve_triangular(a, b, upper, unit)", job="solve_triangular")
@on_floats("_solve_factored(_, b, packed, pivots, adjoint)", job="solve_factored")
@on_floats("linalg_det(a)", job="determinant")
@on_floats("linalg_slogdet(a)", job="signed_logarithm")
@on_floats("linalg_cholesky_ex(a, upper, must_exist)", job="cholesky")
@on_floats("_cholesky_solve(b, lower)", job="cholesky_solve")
@on_floats("_mirrored_lower(a)", job="mirrored")
@on_floats("_lower_factor(a)", job="only_lower")
@on_floats("_nonzero_diagonal(a)", job="nonzero_diagonal")
def _square(call: Call, builder: Builder, job: str, **arguments: Value | bool) -> bool:
    """The arguments are the job's operands and then its options, in its own order."""
    values = [item for item in arguments.values() if isinstance(item, Value)]
    flags = [item for item in arguments.values() if not isinstance(item, Value)]
    batch = np.broadcast_shapes(*[value.shape[:-2] for value in values])
    count, n = math.prod(batch), values[0].shape[-2]
    reads = []
    for value in values:
        rows = (1, *value.shape)[-2:]
        view = _stack(builder, value, (*value.shape[:-2], *rows))
        if n > _INLINE and 1 not in view.strides[-2:]:
            view = builder.dense(view)
        reads.append(builder.reshaped(view.broadcast(batch + rows), (count, *rows)))
    results = [(count, *(1, 1, *value.shape[len(batch) :])[-2:]) for value in call.outputs]
    work = 4 * n * math.prod(results[0][1:]) + n**3 if n <= _INLINE else 0
    return _run(builder, call, job, reads, results, flags, room=n * (n + 2), work=work)


@on_floats("_solve(a, b)")
def _solve(call: Call, builder: Builder, a: Value, b: Value) -> bool:
    """NumPy's kernel factorises only once a large matrix that serves several right-hand sides."""
    is_shared = math.prod(a.shape[:-2]) < math.prod(call.outputs[0].shape[:-2])
    return not (is_shared and a.shape[-1] > _INLINE) and _square(call, builder, "solve", a=a, b=b)


@on_floats("linalg_lu_factor(a, True)")
def _lu_factor(call: Call, builder: Builder, a: Value) -> bool:
    return a.shape[-2] == a.shape[-1] and _square(call, builder, "lu_factor", a=a)


@on_floats("_cofactor_matrix(a)")
def _cofactor_matrix(call: Call, builder: Builder, a: Value) -> bool:
    return a.shape[-1] <= _MOST_COFACTORS and _square(call, builder, "cofactor_matrix", a=a)


@on_floats("_finite")
def _finite(call: Call, builder: Builder) -> bool:
    shape = (1, 1, call.outputs[0].size)
    reads = [_stack(builder, call.operands[0], shape)]
    return _run(builder, call, "only_finite", reads, [shape], (), room=1)


@on_floats("prod(_, dim)", job="product")
@on_floats("_cofactors(_, dim)", job="product_of_others")
@on_floats("cumprod(_, dim)", job="running_product")
@on_floats("_cumprod_backward(_, _, _, dim)", job="running_product_backward")
def _columns(call: Call, builder: Builder, dim: Dims, job: str) -> bool:
    """Along some adjacent axes of operands that have one shape."""
    first, result = call.operands[0], call.outputs[0]
    sizes = along(first.shape, dim)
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


@on_floats("_convolve(_, _, whole)")
def _convolve(call: Call, builder: Builder, whole: bool) -> bool:
    return _on_vectors(builder, call, "convolved", whole)


@on_floats("_insertion_points(_, values, side)")
def _insertion_points(call: Call, builder: Builder, values: Value, side: str) -> bool:
    if values.size > _MOST_SEARCHES and builder.outer is None:
        return False
    return _on_vectors(builder, call, "insertion_points", side == "right")
