"""Checks of values that also hold where Python cannot see the values."""

from __future__ import annotations

from collections.abc import Callable

from runtime.dispatch.boxes import is_batched
from runtime.graph.recording import mode
from runtime.methods.values import values_of
from runtime.operators.registry import ops
from runtime.tensor import Tensor


def checked(
    value: Tensor, valid: Tensor, message: str, error: Callable[[str], Exception] = ValueError
) -> Tensor:
    """`value`, unless an element of `valid` is false.

    A compiled function drops the calls whose results it does not use. So in a trace the result
    depends on the check, and the caller must go on with it in place of `value`.
    """
    if mode.interceptor is not None:
        return value.masked_fill(ops._never(~valid.all(), message), 0)
    if is_batched(valid):
        ops._never(~valid, message)
    elif not values_of(valid, "a check").all():
        raise error(message)
    return value
