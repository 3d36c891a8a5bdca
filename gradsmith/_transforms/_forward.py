"""Forward mode: `jvp`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from gradsmith._transforms import _staging, _trees
from gradsmith._transforms._boundary import Boundary
from runtime import kernels
from runtime.autograd import forward_mode
from runtime.dispatch import general
from runtime.dispatch.gradients import or_zeros
from runtime.errors import BadType, describe
from runtime.operators.registry import ops
from runtime.tensor import Tensor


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
    inputs = boundary.inputs(primals)
    with boundary.inside(), forward_mode.dual_level() as level:
        result = boundary.call(func, boundary.shown(primals, map(level.dual, inputs, directions)))
        output, duals, aux = boundary.split(result, has_aux)
        values, slopes = list(map(level.primal, duals)), list(map(level.tangent, duals))
    for slope in slopes:
        if slope is not None and slope._box is None:
            kernels.spectra.refuse_marked(slope._array)
    boundary.look_outside([*values, *slopes, *_trees.leaves(aux)])
    copies = or_zeros(general.each_tensor(slopes, ops.clone), values)
    results = (
        boundary.returned_like(output, values),
        boundary.returned_like(output, copies, fresh=True),
    )
    return (*results, boundary.returned_aux(aux, level.primal)) if has_aux else results


def tangents_for(
    boundary: Boundary, primals: Sequence[object], tangents: Sequence[object]
) -> list[Tensor]:
    if not isinstance(primals, tuple | list):
        raise BadType(
            f"{boundary.name}: primals must be a tuple with one item for each argument, got "
            f"{describe(primals)}. Write (x,) for one."
        )
    partners = [boundary.tensor(leaf, "a primal") for leaf in _trees.leaves(primals)]
    return boundary.directions(primals, tangents, partners, "tangents")
