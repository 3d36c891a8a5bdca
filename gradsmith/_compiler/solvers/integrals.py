"""The derivative of an integral over [0, 1], which is the integral of the derivative."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gradsmith._compiler.ir.recipes import Argument, Invocation, Output, Recipe
from gradsmith._compiler.solvers import watching
from gradsmith._compiler.solvers.callbacks import Callback, sketched
from gradsmith._compiler.solvers.closures import traced
from gradsmith._compiler.solvers.nodes import Pass, Solver, flattened, unflattened
from runtime.kernels import integrals
from runtime.tensor import Tensor


class _Family(NamedTuple):
    """What an integral shares with its derivatives. Each has more arguments after the same first."""

    original: Callback
    tolerance: float
    is_infinite: bool
    first: int  # How many arguments come before the invariants: none, or SciPy's value and error.


def integral(
    integrand: Callable[[Any, Any], Any], tolerance: float, is_infinite: bool, *known: Tensor
) -> Tensor:
    """Of a function from u and 1 - u to a real vector. Its value and its error may be known."""
    closure = traced(integrand, np.array(0.4871), np.array(0.5129))
    callback, invariants = closure.callback, closure.invariants
    family = _Family(callback, tolerance, is_infinite, len(known))
    function = callback.function("integrand", family.first, 2)
    call = Argument(0) if known else Invocation(integrals.integral, (function, *family[1:3]))
    return _node(call, callback, family)(*known, *invariants)[0]


def _node(call: Invocation | Argument, callback: Callback, family: _Family) -> Solver:
    first = family.first
    count = first + len(callback.examples) - 2

    def rule(given: Pass) -> dict[int, Tensor]:
        chosen = [at for at in given.chosen if at >= first]
        inputs = [at - first + 2 for at in chosen]
        node = callback.once(("integral", *inputs), lambda: _derivative(callback, inputs, family))
        (total,) = node(*given.arguments, *given.grads)
        return dict(
            zip(chosen, unflattened(total, [given.arguments[at] for at in chosen]), strict=True)
        )

    return Solver("integral", count, Recipe(call, (Output(callback.graph.outputs[0].shape),)), rule)


def _derivative(callback: Callback, chosen: list[int], family: _Family) -> Solver:
    """Its last argument is the cotangent."""
    first, pulled = family.first, callback.pulled(chosen)
    examples = [*callback.examples, pulled.examples[0]]
    slope = sketched(lambda *given: [flattened(pulled(given[-1], *given[:-1]))], examples)
    options: dict[str, object] = {
        "original": family.original.function("integrand", first, 2),
        "known": (Argument(0), Argument(1)) if first else None,
        "factor": Argument(first + len(examples) - 3),
    }
    is_kink = callback is not family.original
    if (marked := watching.watched(callback, chosen, is_kink)) is not None:
        place = [examples[0], examples[1][None], *examples[2:-1]]
        on_points = sketched(lambda u, v, *rest: marked(u, v[0], *rest), place)
        options["visit"] = watching.watch(
            on_points.function("switches", first, 2, True), 1, is_kink, integrals.REMEDY
        )
    arguments = slope.function("slope", first, 2), *family[1:3]
    return _node(Invocation(integrals.integral, arguments, options), slope, family)
