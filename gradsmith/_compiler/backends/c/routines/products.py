"""Matrix products."""

import math

import numpy as np

from gradsmith._compiler.backends.c.builder import Builder
from gradsmith._compiler.backends.c.elements import COPY, binary
from gradsmith._compiler.backends.c.loops import tasks_for
from gradsmith._compiler.backends.c.steps import Buffer, View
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
    terms = Buffer((parts, m, n), a.dtype).whole()
    _multiply(builder, a, b, terms)
    builder.map(COPY, [terms], [builder.reshaped(result, (m, n)).broadcast(terms.shape)], "sum")


def _rows(builder: Builder, view: View) -> View:
    return builder.reshaped(view, (math.prod(view.shape[:-1]), view.shape[-1]))


def matmul(builder: Builder, call: Call) -> bool:
    a, b = map(builder.view, call.operands)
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
    result = result or Buffer((*x.shape[:-1], weight.shape[0]), x.dtype).whole()
    _multiply(
        builder, _rows(builder, builder.view(x)), builder.view(weight).permuted([1, 0]), result
    )
    return result


def linear(builder: Builder, call: Call) -> bool:
    x, weight, bias = call.arguments
    if bias is None:
        projected(builder, x, weight, *builder.results(call))
    else:
        terms = [projected(builder, x, weight), builder.view(bias)]
        builder.map(binary("{0} + {1}", x.dtype), terms, builder.results(call))
    return True


def outer_sum(builder: Builder, call: Call) -> bool:
    a, b = (_rows(builder, builder.view(value)) for value in call.operands)
    _multiply(builder, a.permuted([1, 0]), b, *builder.results(call))
    return True
