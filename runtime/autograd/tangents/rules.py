"""The tangent of one call: from `result`, from `kind`, or by transposing the backward formula."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from runtime.autograd import engine
from runtime.autograd.zeros.transposition import transposed
from runtime.dispatch import byproducts, general
from runtime.dispatch.gradients import ZERO, Expected, or_zeros
from runtime.graph.recording import mode
from runtime.operators.operator import Operator
from runtime.operators.registry import ops
from runtime.tensor import Tensor


def tangents(
    operator: Operator, primals: list[Any], outputs: list[Tensor], given: list[Any]
) -> Sequence[Any]:
    """A tangent, or None, for each differentiable output, from the same for each argument."""
    backward = operator.backward
    assert backward is not None
    places = zip(backward.inputs, operator.input_positions, strict=True)
    moving = {name: given[at] for name, at in places if general.tensors_in([given[at]])}
    payloads = [t._payload for t in (*general.tensors_in(primals), *outputs)]
    is_complex = general.has_complex(
        operator, [*payloads, *(p for p in primals if type(p) is complex)]
    )
    if backward.byproducts:
        outputs = byproducts.among_outputs(operator, general.tensors_in(primals), outputs)
    rule = backward.forward_mode
    if rule == "formula":
        return backward.tangent([moving.get(name) for name in backward.inputs], primals, outputs)
    if rule == "linear":
        return by_linearity(operator, primals, given)
    if refused := [name for name in moving if name in backward.opaque_inputs]:
        raise RuntimeError(
            f"forward mode needs a `result` formula, since the gradient of `{refused[0]}` goes "
            "through an opaque call"
        )
    saved, options = operator.what_is_saved(primals, outputs, moving)
    flat = _flat(operator, primals, moving)
    wanted = [None if tangent is None else Expected(tangent) for tangent in flat]
    if rule == "pointwise" and not is_complex:
        # The Jacobian is diagonal, so it is its own transpose.
        total = None
        for at, tangent in enumerate(flat):
            if tangent is not None:
                only = [edge if index == at else None for index, edge in enumerate(wanted)]
                tangent = _like(tangent, outputs[0])
                term = backward.on_tensors(tangent, only, saved, options)[at]
                if term is not None and term is not ZERO:
                    total = term if total is None else total + term
        return [total]
    live = [outputs[at]._payload for at in operator.differentiable_outputs(len(outputs))]
    several = operator.returns is list or len(live) > 1
    return transposed(engine.gradients, backward, live, several, flat, saved, options)


def by_linearity(operator: Operator, primals: list[Any], given: list[Any]) -> list[Tensor]:
    """An operator that is jointly linear in its inputs is its own derivative."""
    arguments = [*primals]
    for at in operator.input_positions:
        arguments[at] = given[at] if type(given[at]) is Tensor else or_zeros(given[at], primals[at])
    results = operator.call(arguments)
    if operator.returns is None:
        return [results]
    return [results[at] for at in operator.differentiable_outputs(len(results))]


def by_product_rule(
    product: Callable[[list[Any]], Any],
    factors: Sequence[int],
    primals: list[Any],
    given: list[Any],
) -> Any:
    """The sum of the products in which one factor has given way to its tangent."""
    total = None
    for at in factors:
        if given[at] is not None:
            term = product([*primals[:at], given[at], *primals[at + 1 :]])
            total = term if total is None else total + term
    return total


def _like(tangent: Tensor, output: Tensor) -> Tensor:
    # A trace would have to guard on the sizes that it compared.
    if mode.interceptor is None and tangent._payload.shape == output._payload.shape:
        return tangent
    return ops.expand(tangent, output.shape)


def _flat(operator: Operator, primals: list[Any], moving: dict[str, Any]) -> list[Any]:
    """A tangent, or None, for each edge."""
    flat: list[Any] = []
    for at in operator.input_positions:
        tangent = moving.get(operator.names[at])
        if type(primals[at]) is list:
            flat += tangent or [None] * len(primals[at])
        else:
            flat.append(tangent)
    return flat
