"""Forward mode: `jvp`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from gradsmith.func import _staging, _trees
from gradsmith.func._boundary import Boundary
from runtime import kernels
from runtime.autograd import forward_mode
from runtime.dispatch import general
from runtime.dispatch.gradients import or_zeros
from runtime.errors import BadType, describe
from runtime.operators.registry import ops
from runtime.tensor import Tensor


class Pushforward:
    """One call of a function on dual tensors, at a level of its own. None is a zero tangent."""

    def __init__(
        self,
        boundary: Boundary,
        function: Callable[[Any], Any],
        inputs: Any,
        tangents: Sequence[Tensor | None],
        has_aux: bool,
    ) -> None:
        primals = boundary.inputs(inputs)
        with boundary.inside(), forward_mode.dual_level() as level:
            result = function(boundary.shown(inputs, map(level.dual, primals, tangents)))
            self.output, outputs, self.aux = boundary.split(result, has_aux)
            self.level = level
            self.outputs = [level.primal(output) for output in outputs]
            self.slopes = [level.tangent(output) for output in outputs]
        for slope in self.slopes:
            if slope is not None and slope._box is None:
                kernels.spectra.refuse_marked(slope._array)
        boundary.look_outside([*self.outputs, *self.slopes, *_trees.leaves(self.aux)])

    def tangents(self) -> list[Tensor]:
        return or_zeros(general.each_tensor(self.slopes, ops.clone), self.outputs)


def jvp(
    func: Callable[..., Any],
    primals: Sequence[Any],
    tangents: Sequence[Any],
    *,
    has_aux: bool = False,
) -> tuple[Any, ...]:
    """`func(*primals)` and its derivative along `tangents`, and `aux` last if `has_aux`."""
    run = functools.partial(_jvp, func, has_aux)
    return _staging.staged(run, func, ("jvp", has_aux), (0, 1))(primals, tangents)


def _jvp(
    func: Callable[..., Any], has_aux: bool, primals: Sequence[Any], tangents: Sequence[Any]
) -> tuple[Any, ...]:
    boundary = Boundary("jvp", (primals, tangents))
    directions = tangents_for(boundary, primals, tangents)
    pushed = Pushforward(
        boundary, functools.partial(boundary.call, func), primals, directions, has_aux
    )
    results = (
        boundary.returned_like(pushed.output, pushed.outputs),
        boundary.returned_like(pushed.output, pushed.tangents(), fresh=True),
    )
    return (
        (*results, boundary.returned_aux(pushed.aux, pushed.level.primal)) if has_aux else results
    )


def tangents_for(boundary: Boundary, primals: Any, tangents: Any) -> list[Tensor]:
    if not isinstance(primals, tuple | list):
        raise BadType(
            f"{boundary.name}: primals must be a tuple with one item for each argument, got "
            f"{describe(primals)}. Write (x,) for one."
        )
    partners = [boundary.tensor(leaf, "a primal") for leaf in _trees.leaves(primals)]
    return boundary.directions(primals, tangents, partners, "tangents")
