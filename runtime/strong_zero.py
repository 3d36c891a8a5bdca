"""Under `strong_zero`, an incoming gradient of exactly zero gives zero, even against NaN."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from runtime.gradients import ZERO, Gradients
from runtime.graph import Node
from runtime.registry import ops
from runtime.saved import buffers_of, each_saved
from runtime.tensor import ARRAYS, Tensor

_PROBES = (0.375, 0.8125, -0.625)


def run(node: Node, grad: Any, values: Any, body: Callable[..., Sequence[Any]]) -> Sequence[Any]:
    """`body(grad, values)`, less the NaNs that come from zero times something not finite."""
    results = body(grad, values)
    incoming = [g for g in grad if g is not None] if type(grad) is Gradients else [grad]
    if node.pointwise and len(incoming) == 1:
        return [_masked(result, incoming[0]) for result in results]
    if not any(_has_nan(result) for result in results):
        return results
    if not any(np.any(_values(g)) for g in incoming):
        return [ZERO] * len(results)
    if node.pointwise:
        return _by_output(grad, values, body)
    if all(np.isfinite(array).all() for array in buffers_of(values)):
        return results
    # No formula says which saved element meets which incoming one, so ask the body: an entry that
    # is the same whatever stands in for the values that are not finite met them only with zeros.
    trials = [body(grad, each_saved(values, _replacing(probe))) for probe in _PROBES]
    return [_mended(*versions) for versions in zip(results, *trials, strict=True)]


def _values(grad: Any) -> Any:
    return grad.detach().numpy() if isinstance(grad, Tensor) else grad


def _is_dense(result: Any) -> bool:
    return isinstance(result, (Tensor, *ARRAYS))


def _has_nan(result: Any) -> bool:
    return _is_dense(result) and bool(np.isnan(_values(result)).any())


def _masked(result: Any, grad: Any) -> Any:
    if not _is_dense(result):
        return result
    # Finite entries are left alone, since they still vary with `grad` to second order.
    where = ops.where if isinstance(result, Tensor) else np.where
    return where((grad == 0) & (result != result), 0, result)


def _by_output(grads: Gradients, values: Any, body: Any) -> Sequence[Any]:
    totals: list[Any] = []
    for index, grad in enumerate(grads):
        if grad is not None:
            alone = Gradients(grads.likes, grads.tensors)
            alone[index] = grad
            parts = [_masked(result, grad) for result in body(alone, values)]
            totals = [
                (
                    total + part
                    if _is_dense(total) and _is_dense(part)
                    else part if _is_dense(part) else total
                )
                for total, part in zip(totals or [ZERO] * len(parts), parts, strict=True)
            ]
    return totals


def _replacing(probe: float) -> Callable[[Any], Any]:
    def replace(value: Any) -> Any:
        if not isinstance(value, ARRAYS) or value.dtype.kind not in "fc":
            return value
        return np.where(np.isfinite(value), value, probe)

    return replace


def _mended(result: Any, first: Any, second: Any, negative: Any) -> Any:
    if not _has_nan(result):
        return result
    where = ops.where if isinstance(result, Tensor) else np.where
    # A root or a logarithm makes NaN of the negative probe, which then says nothing.
    steady = (first == second) & ((first == negative) | (negative != negative))
    return where((result != result) & steady, first, result)
