"""Matrix products."""

import math

import numpy as np

from gradsmith._compiler.ir import Call
from gradsmith._compiler.native.builder import Builder
from gradsmith._compiler.native.elements import binary
from gradsmith._compiler.native.loops import tasks_for
from gradsmith._compiler.native.steps import Buffer, View

_BLAS_FROM = 1 << 18  # Multiplications. Below this, packing costs BLAS more than it gains.


def _multiply(builder: Builder, a: View, b: View, result: View) -> None:
    """`a @ b`, for matrices or stacks of them."""
    (m, k), n = a.shape[-2:], b.shape[-1]
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    count = math.prod(batch)
    operands = []
    for view in (a, b):
        if m * n * k >= _BLAS_FROM and (1 not in view.strides[-2:] or min(view.strides[-2:]) <= 0):
            view = builder.dense(view)
        matrix = view.shape[-2:]
        operands.append(builder.reshaped(view.broadcast(batch + matrix), (count, *matrix)))
    a, b = operands
    large = m * n * k >= _BLAS_FROM
    builder.routine(
        "matmul",
        operands,
        [result],
        large=large,
        tasks=1 if large else tasks_for(count * m * n * k // 4, count),
        **dict(count=count, m=m, n=n, k=k),
        **dict(
            zip(["a_batch", "am", "ak", "b_batch", "bk", "bn"], a.strides + b.strides, strict=True)
        ),
    )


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
    if 1 in (a.shape[-2], b.shape[-1]) and a.size * b.shape[-1] >= _BLAS_FROM >> 4:
        return False  # NumPy has BLAS's products with vectors.
    _multiply(builder, a, b, *builder.results(call))
    return True


def linear(builder: Builder, call: Call) -> bool:
    (x, weight, bias), result = call.arguments, call.outputs[0]
    product = builder.define(result) if bias is None else Buffer(result.shape, x.dtype).whole()
    _multiply(
        builder, _rows(builder, builder.view(x)), builder.view(weight).permuted([1, 0]), product
    )
    if bias is not None:
        terms = [product, builder.view(bias)]
        builder.map(binary("{0} + {1}", x.dtype), terms, builder.results(call))
    return True


def outer_sum(builder: Builder, call: Call) -> bool:
    a, b = (_rows(builder, builder.view(value)) for value in call.operands)
    _multiply(builder, a.permuted([1, 0]), b, *builder.results(call))
    return True
