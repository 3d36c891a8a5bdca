"""Under `strong_zero`, an incoming gradient of exactly zero gives zero, even against NaN."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from runtime.gradients import ZERO, Gradients
from runtime.graph import Node
from runtime.registry import ops
from runtime.saved import buffers_of, each_saved
from runtime.tensor import ARRAYS, Tensor, wrap

_PROBES = (0.375, 0.8125, -0.625)


def mark(node: Node) -> None:
    """Make the rule hold for this node in every pass."""
    node.extend().strong_zero = True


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
    # No formula says which saved element meets which incoming one, so the body is asked.
    if not all(np.isfinite(array).all() for array in buffers_of(values)):
        trials = [body(grad, _probed(values, probe, everywhere=False)) for probe in _PROBES]
        results = [_mended(*versions) for versions in zip(results, *trials, strict=True)]
    if any(_has_nan(result) for result in results):  # The body made them, as by 0 / 0.
        generic = _probed(values, _PROBES[0], everywhere=True)
        dense = grad.mapped(_dense, grad.tensors) if type(grad) is Gradients else _dense(grad)
        trials = [body(grad, generic), body(dense, generic)]
        results = [_cleared(*versions) for versions in zip(results, *trials, strict=True)]
    return results


def _values(grad: Any) -> Any:
    payload = grad._payload if isinstance(grad, Tensor) else grad
    return payload if isinstance(payload, ARRAYS) else payload.concrete("strong_zero")


def _is_dense(result: Any) -> bool:
    return isinstance(result, (Tensor, *ARRAYS))


def _has_nan(result: Any) -> bool:
    return _is_dense(result) and bool(np.isnan(_values(result)).any())


def _masked(result: Any, grad: Any) -> Any:
    if not _is_dense(result):
        return result
    # Finite entries are left alone, since they still vary with `grad` to second order.
    return _where((grad == 0) & (result != result), 0, result)


def _by_output(grads: Gradients, values: Any, body: Any) -> Sequence[Any]:
    totals: list[Any] = []
    for index, grad in enumerate(grads):
        if grad is not None:
            alone = Gradients(grads.likes, grads.tensors)
            alone[index] = grad
            parts = [_masked(result, grad) for result in body(alone, values)]
            totals = list(map(_sum, totals, parts)) if totals else parts
    return totals


def _sum(total: Any, part: Any) -> Any:
    if not _is_dense(part):
        return total
    return total + part if _is_dense(total) else part


def _irregular(like: Any) -> Any:
    """Numbers in (0.5, 1.5) with no ties, so that they are not a singular point themselves."""
    return np.random.default_rng(0).uniform(0.5, 1.5, like.shape).astype(like.dtype)


def _dense(grad: Any) -> Any:
    return wrap(_irregular(grad._payload)) if isinstance(grad, Tensor) else _irregular(grad)


def _probed(values: Any, probe: float, everywhere: bool) -> Any:
    """Saved values with numbers near `probe` in place of all, or of those that are not finite."""

    def replace(value: Any) -> Any:
        if not isinstance(value, ARRAYS) or value.dtype.kind not in "fc":
            return value
        return np.where(np.isfinite(value) & (not everywhere), value, probe * _irregular(value))

    return each_saved(values, replace)


def _mended(result: Any, first: Any, second: Any, negative: Any) -> Any:
    """An entry that is the same whatever stands in for NaN and infinity met them only with zeros."""
    if not _has_nan(result):
        return result
    # A root or a logarithm makes NaN of the negative probe, which then says nothing.
    steady = (first == second) & ((first == negative) | (negative != negative))
    return _where((result != result) & steady, first, result)


def _cleared(result: Any, with_zeros: Any, without: Any) -> Any:
    """An entry that the incoming zeros make zero at an ordinary point depends on them alone."""
    if not _has_nan(result):
        return result
    return _where((result != result) & (with_zeros == 0) & (without != 0), 0, result)


def _where(condition: Any, chosen: Any, result: Any) -> Any:
    return (ops.where if isinstance(result, Tensor) else np.where)(condition, chosen, result)
