"""`implicit` and `fixed_point`: answers that are differentiated by the equation that they solve."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gradsmith._transforms import _trees
from gradsmith._transforms._boundary import Boundary
from gradsmith._transforms._implicit import Array, Map, depth, limited, moves, newton_steps, values
from gradsmith._transforms._linearisation import inverse_at_root
from runtime import kernels
from runtime.dispatch.boxes import detach
from runtime.errors import BadType, BadValue, describe
from runtime.graph.recording import mode, switched
from runtime.kernels.implicit import NoDerivative
from runtime.operators.registry import ops
from runtime.tensor import Tensor, wrap


def implicit(
    residual: Callable[..., Any], x: Any, *args: Any, tol: float = 1e-4, order: int | None = None
) -> Any:
    """`x`, which any solver has found so that `residual(x, *args)` is zero, with its derivatives.

    `x` may be a nest, and the residual is nested like it. The result is differentiable by `args`
    and by whatever `residual` closes over. Asking for a derivative is an error if `x` is further than
    `tol * (1 + abs(x).max())` from a simple root. `order` is as for `fixed_point`.
    """
    unknowns = _Unknowns("implicit", residual, x, args, order)
    start = unknowns.start
    slack = tol * (1 + ops.amax(ops.abs(start))) if start.numel() else wrap(np.zeros(()))
    return unknowns.answer(unknowns.call, start, slack)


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
    if max_iter < 1:
        raise BadValue("fixed_point: max_iter must be at least 1")
    unknowns = _Unknowns("fixed_point", func, x0, args, order)

    start = unknowns.start

    def on_arrays(x: Array) -> Array:
        with switched(enabled=False):
            return values(unknowns.call(wrap(np.array(x, start._payload.dtype))))

    precision = max(float(np.finfo(part.dtype.dtype).eps) for part in unknowns.parts)
    tol = precision**0.75 if tol is None else float(tol)
    if solver is not None:
        found = wrap(_solution(on_arrays, values(start), solver, tol))
    elif mode.interceptor is None:
        step: Any = lambda x: (on_arrays(x), None)  # noqa: E731
        found = wrap(*kernels.implicit.fixed_point(step, values(start), tol, max_iter))
    else:
        from gradsmith._compiler.solvers import roots

        given = unknowns.call, start, [start], [start._payload]
        (found,) = roots.inspected(kernels.implicit.fixed_point, *given, tol, max_iter)
    return unknowns.answer(lambda x: unknowns.call(x) - x, found, wrap(np.array(math.inf)))


class _Unknowns:
    """A nest of unknowns and a user's function of it, as one vector and a function of that."""

    def __init__(
        self, name: str, function: Callable[..., Any], nest: Any, args: Any, order: int | None
    ) -> None:
        self.name, self.function, self.nest, self.args = name, function, nest, args
        self.order = max(2, depth()) if order is None else order
        if self.order < 1:
            raise BadValue(f"{name}: order must be at least 1")
        self.boundary = Boundary(name, (nest, args))
        self.parts = [self.boundary.tensor(leaf, "an unknown") for leaf in _trees.leaves(nest)]
        if not self.parts or not all(part.is_floating_point() for part in self.parts):
            raise BadType(f"{name}: the unknowns must hold real floating-point values")
        self.start = ops.clone(detach(_joined(self.parts)))

    def unpacked(self, x: Tensor) -> list[Tensor]:
        pieces = zip(ops.split(x, [part.numel() for part in self.parts]), self.parts, strict=True)
        return [ops._cast(ops.reshape(piece, part.shape), part.dtype) for piece, part in pieces]

    def call(self, x: Tensor) -> Tensor:
        boundary = self.boundary
        with boundary.inside():
            shown = boundary.shown(self.nest, self.unpacked(ops.clone(x)))
            result = boundary.call(self.function, (shown, *self.args))
        leaves = _trees.leaves_like(self.nest, result, f"{self.name}: the function's result")
        images = [boundary.tensor(leaf, "the function's result") for leaf in leaves]
        for image, part in zip(images, self.parts, strict=True):
            if image.shape != part.shape or image.is_complex():
                raise BadValue(
                    f"{self.name}: the function maps {describe(part)} to {describe(image)}"
                )
        return ops._cast(_joined(images), x.dtype)

    def answer(self, residual: Map, x: Tensor, slack: Tensor) -> Any:
        if mode.interceptor is None:
            x = self._recorded(residual, x, float(values(slack)))
        else:
            from gradsmith._compiler.solvers import roots

            x = roots.root(residual, x, slack)
        self.boundary.look_outside([x])
        return self.boundary.returned_like(self.nest, self.unpacked(x), fresh=True)

    def _recorded(self, residual: Map, x: Tensor, slack: float) -> Tensor:
        if not moves(first := residual(x)):
            return x
        order = self.order
        reason = f"derivatives were prepared up to order {order}. Pass order={order + 1} or more"
        try:
            x = newton_steps(residual, x, first, inverse_at_root(residual, values(x), slack), order)
        except NoDerivative as failure:
            order, reason = 0, f"there is no derivative, since {failure}"
        return limited(x, first, order, f"{self.name}: {reason}.")


def _joined(tensors: list[Tensor]) -> Tensor:
    return ops.cat([ops.reshape(tensor, (-1,)) for tensor in tensors])


def _solution(step: Callable[[Array], Array], start: Array, solver: Any, tol: float) -> Array:
    x = np.array(solver(step, start.copy()), start.dtype)
    if x.shape != start.shape:
        raise BadValue(f"fixed_point: the solver must return shape {start.shape}, got {x.shape}")
    moved = np.abs(step(x) - x).max(initial=0)
    if not moved <= math.sqrt(tol) * max(1, np.abs(x).max(initial=0)):
        raise RuntimeError(
            f"fixed_point: the solver's answer is none: func moves it by {moved:.3g}"
        )
    return x
