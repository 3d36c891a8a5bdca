"""The derivatives of an answer that some solver has found, by the implicit function theorem.

Let F(x*) = 0, let J be the Jacobian of F at x*, and hold both constant. The Newton step
x - J^-1 F(x), with the value of F taken away, leaves the value x* alone and makes one more of its
derivatives right, by whatever F depends on. So k steps give k orders, in either mode, and F may be
any closure. F is never called later, when what it closes over may have changed. A remainder of value
zero stands for the orders after those, and refuses to be differentiated so far.
"""

from __future__ import annotations

import contextvars
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradsmith.autograd._context import FunctionCtx
from gradsmith.autograd.function import Function
from runtime.dispatch.boxes import detach, has_tangent
from runtime.graph.recording import mode
from runtime.operators.registry import ops
from runtime.tensor import Tensor, wrap

Array = NDArray[Any]
Map = Callable[[Tensor], Tensor]
# A linear map on plain arrays, or its adjoint if the second argument is true.
Product = Callable[[Array, bool], Array]
# Whether a pass is one of our own, which reads gradients and none of their tangents.
probing = contextvars.ContextVar("probing", default=False)


def depth() -> int:
    """The highest derivative that the transforms under way can ask for."""
    return max(1, mode.transforms, len(mode.levels))


def moves(tensor: Tensor) -> bool:
    return tensor._edge is not None or has_tangent(tensor)


def values(tensor: Tensor) -> Array:
    return np.array(tensor._array if tensor._box is None else tensor._box.concrete("a solver"))


def newton_steps(residual: Map, x: Tensor, first: Tensor, inverse: Map, order: int) -> Tensor:
    """The constant `x` with `order` derivatives. `first` is `residual(x)`, and `inverse` is J^-1."""
    for step in range(order):
        miss = residual(x) if step else first
        x = x - inverse(miss - detach(miss))
    return x


def limited(x: Tensor, cause: Tensor, order: int, reason: str) -> Tensor:
    """`x`, whose derivatives beyond `order`, by whatever `cause` depends on, raise `reason`."""
    return x + _Remainder.apply(cause, x.dtype, order, reason) if moves(cause) else x


def undefined(x: Tensor, cause: Tensor, reason: str) -> Tensor:
    """A by-product with no derivative. Forward mode cannot know if it is used, so there it is NaN."""
    return x + _Undefined.apply(cause, x.dtype, 0, reason) if moves(cause) else x


def linear(product: Product) -> Map:
    """A constant linear map as a function of tensors, with all its derivatives."""
    return lambda x: _Linear.apply(x, product, False)


def solving(solve: Product) -> Map:
    """`linear` for the inverse of a matrix. In value each Newton step is zero, and needs no solve."""

    def product(right: Array, adjoint: bool) -> Array:
        if not right.any() or not np.isfinite(right).all():
            return np.asarray(right * np.abs(right).max(initial=0))
        return np.reshape(solve(right, adjoint), right.shape)

    return linear(product)


class _Linear(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, product: Product, adjoint: bool) -> Tensor:
        ctx.product, ctx.adjoint = product, adjoint
        given = values(x)
        return wrap(np.array(product(given, adjoint), given.dtype))

    @staticmethod
    def backward(ctx: FunctionCtx, grad: Tensor) -> tuple[Any, ...]:
        return _Linear.apply(grad, ctx.product, not ctx.adjoint), None, None

    @staticmethod
    def jvp(ctx: FunctionCtx, tangent: Tensor, *_: None) -> Tensor:
        return _Linear.apply(tangent, ctx.product, ctx.adjoint)


class _Remainder(Function):
    """A scalar that is zero, as are its next `zeros` derivatives. The one after is not known."""

    @staticmethod
    def forward(ctx: Any, cause: Tensor, dtype: Any, zeros: int, reason: str) -> Tensor:
        ctx.save_for_backward(cause)
        ctx.dtype, ctx.zeros, ctx.reason = dtype, zeros, reason
        return ops.zeros((), dtype=dtype)

    @staticmethod
    def slope(ctx: FunctionCtx, factor: Tensor, dtype: np.dtype) -> Tensor:
        if not ctx.zeros:
            raise RuntimeError(ctx.reason)
        # A zero that depends on both, and stays zero whatever their values are.
        rest = _Remainder.apply(*ctx.saved_tensors, dtype, ctx.zeros - 1, ctx.reason)
        return rest * ops._cast(ops.sum(ops.nan_to_num(ops.real(factor), 0.0, 0.0, 0.0)), dtype)

    @staticmethod
    def backward(ctx: FunctionCtx, grad: Tensor) -> tuple[Any, ...]:
        (cause,) = ctx.saved_tensors
        return ops.expand(_Remainder.slope(ctx, grad, cause.dtype), cause.shape), None, None, None

    @staticmethod
    def jvp(ctx: FunctionCtx, tangent: Tensor, *_: None) -> Tensor:
        if probing.get():
            return ops.zeros((), dtype=ctx.dtype)
        return _Remainder.slope(ctx, tangent, ctx.dtype)


class _Undefined(_Remainder):
    @staticmethod
    def jvp(ctx: FunctionCtx, tangent: Tensor, *_: None) -> Tensor:
        return ops.full((), math.nan, dtype=ctx.dtype)
