"""The derivative of a root. It takes a linear solve, whose answer is a root too."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from gradsmith._compiler.ir.recipes import Argument, Invocation, Output, Recipe
from gradsmith._compiler.solvers.callbacks import Callback, Closure, example_of, sketched
from gradsmith._compiler.solvers.closures import traced
from gradsmith._compiler.solvers.nodes import Pass, Solver
from gradsmith._transforms._boundary import for_numpy
from runtime.facts import Typed
from runtime.kernels import implicit
from runtime.tensor import Tensor

Map = Callable[[Tensor], Tensor]


def _closure(function: Map, point: np.ndarray) -> Closure:
    return traced(lambda x: for_numpy(function(x.__gradsmith_tensor__()), True), point)


def _linearised(callback: Callback, first: int) -> Invocation:
    functions = [callback.function("residual", first, 1)]
    functions.append(callback.pulled([0]).function("times_jacobian", first, 2))
    if callback.examples[0].size > implicit.DENSE:
        functions.append(callback.pushed([0]).function("jacobian_times", first, 2))
    return Invocation(implicit.linearised, tuple(functions))


def root(residual: Map, x: Tensor, slack: Tensor) -> Tensor:
    """The constant vector `x`, with its derivatives if a simple root lies within `slack` of it."""
    closure = _closure(residual, example_of(x))
    callback = closure.callback
    if callback.graph.outputs[0].shape != x.shape:
        raise implicit.NoDerivative("there are not as many equations as unknowns")
    answer = _answer("root", Argument(0), callback, 2, Argument(3))
    return answer(x, slack, *closure.invariants)[0]


def _answer(
    name: str, call: Invocation | Argument, residual: Callback, first: int, slack: Argument | float
) -> Solver:
    """`residual` takes the answer, and then the arguments from position `first`."""
    count = first + len(residual.examples) - 1

    def adjoint() -> Solver:
        """Its arguments are the gradient, the answer, and ours."""

        def miss(found: Tensor, grad: Tensor, x: Tensor, *ours: Tensor) -> list[Tensor]:
            return [residual.pulled([0])(found, x, *ours[first:])[0] - grad]

        x, *invariants = residual.examples
        examples = [x, x, x, *([x, np.zeros(())] if first else []), *invariants]
        solve = (_linearised(residual, 2 + first), Argument(1), Argument(0), slack)
        return _answer(
            "adjoint", Invocation(implicit.adjoint, solve), sketched(miss, examples), 0, math.inf
        )

    def rule(given: Pass) -> dict[int, Tensor]:
        (x,), arguments = given.results, given.arguments
        chosen = [at for at in given.chosen if at >= first]
        (found,) = residual.once("adjoint", adjoint)(*given.grads, x, *arguments)
        grads = residual.pulled([at - first + 1 for at in chosen])(-found, x, *arguments[first:])
        return dict(zip(chosen, grads, strict=True))

    like = residual.examples[0]
    return Solver(name, count, Recipe(call, (Output(like.shape, like.dtype),)), rule)


def inspected(
    kernel: Callable[..., object],
    function: Map,
    point: Tensor,
    arrays: Sequence[Tensor],
    likes: Sequence[Typed | np.ndarray],
    *options: float,
) -> list[Tensor]:
    """What a kernel makes of a linearised function and some arrays. It has no derivative."""
    closure = _closure(function, example_of(point))
    callback, invariants = closure.callback, closure.invariants
    given = _linearised(callback, len(arrays)), *map(Argument, range(len(arrays))), *options
    call = Invocation(kernel, given)
    outputs = tuple(Output(x.shape, x.dtype, (at,)) for at, x in enumerate(likes))
    solver = Solver(kernel.__name__, len(arrays) + len(invariants), Recipe(call, outputs))
    return solver(*arrays, *invariants)
