"""`implicit` and `fixed_point`: answers that are differentiated by the equation that they solve."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gradsmith.func import _trees
from gradsmith.func._boundary import Boundary
from gradsmith.func._implicit import Array, Map, depth, limited, moves, newton_steps, values
from gradsmith.func._linearisation import inverse_at_root
from runtime.errors import BadType, BadValue, describe
from runtime.graph.recording import switched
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
    slack = tol * (1 + np.abs(unknowns.start).max(initial=0))
    return unknowns.answer(unknowns.call, unknowns.start, slack)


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

    def on_arrays(x: Array) -> Array:
        with switched(enabled=False):
            return values(unknowns.call(wrap(np.array(x, unknowns.start.dtype))))

    precision = max(float(np.finfo(part.dtype.dtype).eps) for part in unknowns.parts)
    tol = precision**0.75 if tol is None else tol
    found = _solution(on_arrays, unknowns.start, solver, tol, max_iter)
    return unknowns.answer(lambda x: unknowns.call(x) - x, found, math.inf)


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
        self.start = values(_joined(self.parts))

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

    def answer(self, residual: Map, found: Array, slack: float) -> Any:
        x = wrap(found)
        first = residual(x)
        if moves(first):
            order = self.order
            reason = (
                f"derivatives were prepared up to order {order}. Pass order={order + 1} or more"
            )
            try:
                x = newton_steps(residual, x, first, inverse_at_root(residual, found, slack), order)
            except NoDerivative as failure:
                order, reason = 0, f"there is no derivative, since {failure}"
            x = limited(x, first, order, f"{self.name}: {reason}.")
        self.boundary.look_outside([x])
        return self.boundary.returned_like(self.nest, self.unpacked(x), fresh=True)


def _joined(tensors: list[Tensor]) -> Tensor:
    return ops.cat([ops.reshape(tensor, (-1,)) for tensor in tensors])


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
