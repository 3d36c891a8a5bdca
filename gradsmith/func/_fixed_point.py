"""A solver's answer, differentiated by the implicit function theorem.

Let x* = f(x*), let J be the Jacobian of f at x*, and hold both constant. The Newton step
x + (I - J)^-1 (f(x) - x) leaves the value x* alone, and makes one more of its derivatives right, by
whatever f depends on. So k steps give k orders, in either mode, and f may be any closure. A
remainder of value zero stands for the orders after those, and refuses to be differentiated so far.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gradsmith.autograd.function import Function
from gradsmith.func import _trees
from gradsmith.func._boundary import Boundary
from runtime.autograd import engine
from runtime.autograd.forward_mode import has_tangent
from runtime.errors import BadType, BadValue, describe
from runtime.graph.recording import mode, switched
from runtime.operators.registry import ops
from runtime.tensor import Tensor, make, wrap


def fixed_point(
    func: Callable[..., Any],
    x0: Any,
    *args: Any,
    solver: Callable[[Callable[[Any], Any], Any], Any] | None = None,
    tol: float | None = None,
    max_iter: int = 10_000,
    order: int | None = None,
) -> Any:
    """The `x` for which `x == func(x, *args)`, found from `x0`, which may be a nest.

    It is differentiable by `args` and by whatever `func` closes over, and no iteration is kept.
    By default `func` is iterated until it moves `x` by less than `tol` of its size. In place of
    that, `solver(step, start)` may return the fixed point of `step`; all three deal in flat
    ndarrays. Derivatives are right up to `order`, and an error beyond it. The default is 2, or as
    many as the enclosing transforms need.
    """
    order = max(2, mode.transforms, len(mode.levels)) if order is None else order
    if order < 1 or max_iter < 1:
        raise BadValue("fixed_point: order and max_iter must be at least 1")
    boundary = Boundary("fixed_point", (x0, args))
    parts = [boundary.tensor(leaf, "x0") for leaf in _trees.leaves(x0)]
    if not parts or not all(part.is_floating_point() for part in parts):
        raise BadType("fixed_point: x0 must hold real floating-point values")
    sizes = [part.numel() for part in parts]

    def unpacked(x: Tensor) -> list[Tensor]:
        pieces = zip(ops.split(x, sizes), parts, strict=True)
        return [ops._cast(ops.reshape(piece, part.shape), part.dtype) for piece, part in pieces]

    def step(x: Tensor) -> Tensor:
        with boundary.inside():
            result = boundary.call(func, (boundary.shown(x0, unpacked(x)), *args))
        leaves = _trees.leaves_like(x0, result, "fixed_point: the function's result")
        images = [boundary.tensor(leaf, "the function's result") for leaf in leaves]
        for image, part in zip(images, parts, strict=True):
            if image.shape != part.shape or image.is_complex():
                raise BadValue(
                    f"fixed_point: the function maps {describe(part)} to {describe(image)}"
                )
        return ops._cast(_joined(images), x.dtype)

    def on_arrays(values: Any) -> Any:
        with switched(enabled=False):
            return _values(step(wrap(np.array(values, start.dtype))))

    start = _values(_joined(parts))
    precision = max(float(np.finfo(part.dtype.dtype).eps) for part in parts)
    tol = precision**0.75 if tol is None else tol
    answer = _solution(on_arrays, start, solver, tol, max_iter)
    x = wrap(answer)
    image = step(x)
    if image._edge is not None or has_tangent(image):
        system = _Linearisation(step, answer, precision)
        change = image - image.detach()
        x = x + _Solve.apply(change, system, False)
        for _ in range(order - 1):
            residual = step(x) - x
            x = x + _Solve.apply(residual - residual.detach(), system, False)
        x = x + _Remainder.apply(change, order, order)
    boundary.look_outside([x])
    return boundary.returned_like(x0, unpacked(x), fresh=True)


def _joined(tensors: list[Tensor]) -> Tensor:
    return ops.cat([ops.reshape(tensor, (-1,)) for tensor in tensors])


def _values(tensor: Tensor) -> Any:
    return np.array(tensor._array if tensor._box is None else tensor._box.concrete("fixed_point"))


def _solution(step: Any, start: Any, solver: Any, tol: float, max_iter: int) -> Any:
    if solver is None:
        x, floor = start, 0.0
        for _ in range(max_iter):
            previous, x = x, step(x)
            moved = float(np.abs(x - previous).max(initial=0))
            # A fixed point at zero has no size of its own, so the first move sets a floor.
            floor = floor or tol * moved
            if not math.isfinite(moved):
                break
            if moved <= tol * max(np.abs(x).max(initial=0), floor):
                return x
        raise RuntimeError(
            f"fixed_point: the iteration did not converge: its last step moved x by {moved:.3g}. "
            "Raise max_iter or tol, damp the function, or pass a solver."
        )
    x = np.array(solver(step, start.copy()), start.dtype)
    if x.shape != start.shape:
        raise BadValue(f"fixed_point: the solver must return shape {start.shape}, got {x.shape}")
    moved = np.abs(step(x) - x).max(initial=0)
    if not moved <= math.sqrt(tol) * max(1, np.abs(x).max(initial=0)):
        raise RuntimeError(
            f"fixed_point: the solver's answer is none: func moves it by {moved:.3g}"
        )
    return x


class _Linearisation:
    """Solves with I - J and its transpose, by products with J, which is never formed."""

    def __init__(self, step: Callable[[Tensor], Tensor], point: Any, precision: float) -> None:
        self.rtol = precision**0.7
        with switched(enabled=True):
            self.point = wrap(point.copy()).requires_grad_()
            image = step(self.point)
        self.image = make(_values(image), image._edge)
        self.transposed: tuple[Tensor, Tensor] | None = None

    def _pull(self, root: Tensor, seed: Tensor, target: Tensor, create_graph: bool) -> Tensor:
        found = {}
        if root._edge is not None:
            found = engine.run(
                [root],
                [seed],
                [target],
                retain_graph=True,
                create_graph=create_graph,
                accumulate=False,
            )
        return found[target._edge] if found else ops.zeros_like(target)

    def _product(self, vector: Any, transpose: bool) -> Any:
        seed = wrap(vector.astype(self.point._array.dtype))
        if transpose:
            return _values(self._pull(self.image, seed, self.point, False))
        if self.transposed is None:  # The pullback is linear, and its own pullback is J.
            probe = ops.ones_like(self.point).requires_grad_()
            self.transposed = self._pull(self.image, probe, self.point, True), probe
        return _values(self._pull(self.transposed[0], seed, self.transposed[1], False))

    def solve(self, right: Any, transpose: bool) -> Any:
        from scipy.sparse.linalg import LinearOperator, gmres

        scale = np.abs(right).max(initial=0)
        if scale == 0 or not math.isfinite(scale):
            return right * scale
        size = right.size
        matrix = LinearOperator(
            (size, size), lambda v: v - self._product(v, transpose), dtype=float
        )
        unit = right.astype(float) / scale
        found, _ = gmres(matrix, unit, rtol=self.rtol, restart=min(size, 200), maxiter=10)
        miss = np.linalg.norm(matrix @ found - unit) / np.linalg.norm(unit)
        if not miss <= math.sqrt(self.rtol):
            raise RuntimeError(
                "fixed_point: the derivative does not exist or cannot be found, since I - J is "
                f"singular or nearly so at the fixed point (relative residual {miss:.3g})"
            )
        return (found * scale).astype(right.dtype)


class _Solve(Function):
    """The linear map (I - J)^-1, or its transpose."""

    @staticmethod
    def forward(ctx: Any, right: Tensor, system: _Linearisation, transpose: bool) -> Tensor:
        ctx.system, ctx.transpose = system, transpose
        return wrap(system.solve(_values(right), transpose))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
        return _Solve.apply(grad, ctx.system, not ctx.transpose), None, None

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, *_: None) -> Tensor:
        return _Solve.apply(tangent, ctx.system, ctx.transpose)


class _Remainder(Function):
    """A scalar that is zero, as are its next `zeros` derivatives. The one after is not known."""

    @staticmethod
    def forward(ctx: Any, change: Tensor, zeros: int, order: int) -> Tensor:
        ctx.save_for_backward(change)
        ctx.zeros, ctx.order = zeros, order
        return ops.zeros((), dtype=change.dtype)

    @staticmethod
    def slope(ctx: Any) -> Tensor:
        if not ctx.zeros:
            raise RuntimeError(
                f"fixed_point was prepared for derivatives up to order {ctx.order}. Pass "
                f"order={ctx.order + 1} or more."
            )
        return _Remainder.apply(*ctx.saved_tensors, ctx.zeros - 1, ctx.order)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
        return ops.expand(grad * _Remainder.slope(ctx), ctx.saved_tensors[0].shape), None, None

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, *_: None) -> Tensor:
        return ops.sum(tangent) * _Remainder.slope(ctx)
