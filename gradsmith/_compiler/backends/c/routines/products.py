"""Matrix products."""

import math

import numpy as np

from gradsmith._compiler.backends.c.builder import Builder
from gradsmith._compiler.backends.c.elements import COPY, binary
from gradsmith._compiler.backends.c.loops import tasks_for
from gradsmith._compiler.backends.c.routines.rules import on, on_floats
from gradsmith._compiler.backends.c.steps import View
from gradsmith._compiler.backends.c.views import sliced
from gradsmith._compiler.ir import Call, Value

# Multiplications. Below this, packing and waiting cost BLAS more than it gains.
_BLAS_FROM = 1 << 24
_VECTOR_FROM = 1 << 13  # The same for a product with a vector, which needs no packing.
_SMALL = 16  # A right operand with no longer side waits in registers, for a few rows,
_NARROW = 8  # or for any number of them if it has fewer columns than this.
_STRIP = 64  # Rows or columns, for each task at the least.


def _multiply(builder: Builder, a: View, b: View, result: View) -> None:
    """`a @ b`, for matrices or stacks of them."""
    (m, k), n = a.shape[-2:], b.shape[-1]
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    count = math.prod(batch)
    large = m * n * k >= (_VECTOR_FROM if 1 in (m, n) and count == 1 else _BLAS_FROM)
    parts = tasks_for(m * n * k // 2, k // (_STRIP * max(m, n))) if count == 1 and not large else 1
    if parts > 1 and k % parts == 0:
        return _by_depth(builder, a, b, result, parts)
    operands = []
    for view in (a, b):
        steps = [s for s, n in zip(view.strides[-2:], view.shape[-2:], strict=True) if n > 1]
        if large and min(steps, default=1) != 1:
            view = builder.dense(view)
        matrix = view.shape[-2:]
        operands.append(builder.reshaped(view.broadcast(batch + matrix), (count, *matrix)))
    a, b = operands
    # A product is cut along its longer side, and a thread finds its share in its cache next time.
    longer = max(m, n)
    strips = 1 if large else tasks_for(m * n * k // 2, max(1, longer // (count * _STRIP)))
    unit = 6 if m > n else 32
    builder.routine(
        "matmul",
        operands,
        [result],
        large=large,
        small=max(n, k) <= _SMALL and (n < _NARROW or m <= _SMALL // 2),
        tasks=1 if large else tasks_for(count * m * n * k // 2, count * strips),
        by_rows=m > n,
        strips=strips,
        strip=-(-longer // (strips * unit)) * unit,
        **dict(count=count, m=m, n=n, k=k),
        **dict(
            zip(["a_batch", "am", "ak", "b_batch", "bk", "bn"], a.strides + b.strides, strict=True)
        ),
    )


def _by_depth(builder: Builder, a: View, b: View, result: View, parts: int) -> None:
    """A few long sums are cut, so that each thread reads the rows that it has just made."""
    (m, k), n = a.shape[-2:], b.shape[-1]
    (am, ak), (bk, bn), depth = a.strides[-2:], b.strides[-2:], k // parts
    a = a._replace(shape=(parts, m, depth), strides=(depth * ak, am, ak))
    b = b._replace(shape=(parts, depth, n), strides=(depth * bk, bk, bn))
    terms = builder.new((parts, m, n), a.dtype)
    _multiply(builder, a, b, terms)
    builder.map(COPY, [terms], [builder.reshaped(result, (m, n)).broadcast(terms.shape)], "sum")


def _rows(builder: Builder, view: View) -> View:
    return builder.reshaped(view, (math.prod(view.shape[:-1]), view.shape[-1]))


@on("(matmul | mm | bmm | mv | dot | _project)(left, right)")
def _as_sums(call: Call, builder: Builder, left: Value, right: Value) -> bool:
    """Where lengths vary, it is a sum that fuses with the loops around it."""
    result = call.outputs[0]
    dtype = result.dtype
    if call.is_static or not left.dtype == right.dtype == dtype or dtype.kind not in "fi":
        return False
    a, b = builder.view(left), builder.view(right)
    a = sliced(a, (..., None) if len(a.shape) > 1 else (None, ..., None))
    b = sliced(b, (..., None, slice(None), slice(None) if len(b.shape) > 1 else None))
    builder.require(a.shape[-2], "==", b.shape[-2])
    shape = builder.common_shape([a, b])
    reads, kept = [builder.fitted(a, shape), builder.fitted(b, shape)], (*shape[:-2], 1, shape[-1])
    total = builder.combined("sum", binary("{0} * {1}", dtype), reads, kept, dtype)
    builder.views[result] = builder.reshaped(total, builder.shape(result))
    return True


@on_floats("(matmul | mm | bmm | mv | _project)(left, right)")
def _matmul(call: Call, builder: Builder, left: Value, right: Value) -> bool:
    a, b = builder.view(left), builder.view(right)
    if a.dtype != b.dtype:
        return False
    if len(b.shape) == 1:
        # As a row times a matrix, a product with a vector fills the tiles.
        a, b = builder.reshaped(b, (1, b.size)), _rows(builder, a).permuted([1, 0])
    elif len(b.shape) == 2 or len(a.shape) == 1:
        a = _rows(builder, a)
    _multiply(builder, a, b, *builder.results(call))
    return True


def projected(builder: Builder, x: Value, weight: Value, result: View | None = None) -> View:
    """`x @ weight.T`."""
    result = result or builder.new((*x.shape[:-1], weight.shape[0]), x.dtype)
    _multiply(
        builder, _rows(builder, builder.view(x)), builder.view(weight).permuted([1, 0]), result
    )
    return result


@on_floats("linear(x, weight, bias)")
def _linear(call: Call, builder: Builder, x: Value, weight: Value, bias: Value | None) -> bool:
    if bias is None:
        projected(builder, x, weight, *builder.results(call))
    else:
        terms = [projected(builder, x, weight), builder.view(bias)]
        builder.map(binary("{0} + {1}", x.dtype), terms, builder.results(call))
    return True
