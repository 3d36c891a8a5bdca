"""The tangent of one call: from `result`, from `kind`, or by transposing the backward formula."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from runtime import dispatch, engine
from runtime.gradients import ZERO, Expected, Gradients, fitted
from runtime.operator import Operator
from runtime.recording import mode, switched
from runtime.registry import ops
from runtime.tensor import Tensor


def tangents(
    operator: Operator, primals: list[Any], outputs: list[Tensor], moving: dict[str, Any]
) -> Sequence[Any]:
    """A tangent, or None, for each differentiable output."""
    backward = operator.backward
    assert backward is not None
    payloads = [t._payload for t in (*dispatch.tensors_in(primals), *outputs)]
    is_complex = dispatch.has_complex(
        operator, [*payloads, *(p for p in primals if type(p) is complex)]
    )
    rule = backward.forward_mode
    if rule == "formula":
        return backward.tangent([moving.get(name) for name in backward.inputs], primals, outputs)
    if rule == "linear":
        arguments = list(primals)
        for name, at in zip(backward.inputs, operator.input_positions, strict=True):
            arguments[at] = or_zeros(moving.get(name), primals[at])
        results = operator.unpacked(dispatch.general_call(operator, arguments))
        return [results[at] for at in operator.differentiable_outputs(len(results))]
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
    return _transposed(operator, outputs, flat, wanted, saved, options)


def _like(tangent: Tensor, output: Tensor) -> Tensor:
    if tangent._payload.shape != output._payload.shape:
        return ops.expand(tangent, output.shape)
    return tangent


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


def or_zeros(tangent: Any, primal: Any) -> Any:
    if type(primal) is list:
        return list(map(or_zeros, tangent or [None] * len(primal), primal))
    if tangent is None and primal is not None:
        return ops.zeros(primal.shape, dtype=primal.dtype)
    return tangent


def _transposed(
    operator: Operator,
    outputs: list[Tensor],
    flat: list[Any],
    wanted: Any,
    saved: Any,
    options: Any,
) -> Sequence[Any]:
    """The backward formula is linear in `grad`, and its own backward is then the Jacobian.

    That holds over the reals, so it is right for functions that are not holomorphic too.
    """
    assert operator.backward is not None
    live = [outputs[at] for at in operator.differentiable_outputs(len(outputs))]
    recording = mode.enabled
    with switched(enabled=True, observers=(), monitors=(), strong_zero=False):
        probes = {
            index: ops.ones(output.shape, dtype=output.dtype).requires_grad_()
            for index, output in enumerate(live)
            if output.dtype.kind in "fc"
        }
        several = operator.returns is list or len(live) > 1
        grad = Gradients.of_outputs(live, probes) if several else probes[0]
        grads = operator.backward.on_tensors(grad, wanted, saved, options)
        pairs = [
            (fitted(part, edge), tangent)
            for part, edge, tangent in zip(grads, wanted, flat, strict=True)
            if edge is not None and isinstance(part, Tensor) and part._edge is not None
        ]
        if not pairs:
            return [None] * len(live)
        keeps = recording and dispatch.is_recorded([*saved, *flat])
        found = engine.run(
            [part for part, _ in pairs],
            [tangent for _, tangent in pairs],
            list(probes.values()),
            retain_graph=True,
            create_graph=keeps,
            accumulate=False,
        )
    return [
        found.get(probes[index]._edge) if index in probes else None for index in range(len(live))
    ]
