"""The calls that go one of several ways, so that a function of them may jump or have a kink."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import Any

from runtime.facts import Facts, Typed
from runtime.operators.operator import Operator
from runtime.operators.registry import ops
from runtime.tensor import Tensor


class Kind(enum.Enum):
    JUMP = enum.auto()
    KINK = enum.auto()


def kind_of(
    operator: Operator, arguments: Sequence[Any], outputs: Sequence[Typed | Any]
) -> Kind | None:
    """As the entry's `switch` says. An output that holds integers or booleans can only jump."""
    if any(output.dtype.kind not in "fc" for output in outputs):
        return Kind.JUMP
    if operator.switch is None:
        return None
    return Kind.KINK if operator.switch == "kink" else Kind.JUMP


def outcome_of(operator: Operator, arguments: Sequence[Any], outputs: Sequence[Tensor]) -> Tensor:
    """Which way each element of such a call has gone."""
    for output in outputs:
        if output.dtype.kind not in "fc":
            return output
    first, result = arguments[0], outputs[0]
    if operator.switch == "wrap":
        return ops.round((first - result) / (arguments[1] if arguments[1:] else 1))
    if operator.switch == "cut":
        return result < 0
    if operator.switch == "kink":
        if "reduction" in operator.kind and result.ndim < first.ndim:
            for axis in sorted(Facts(operator, arguments).places["dim"]):
                result = ops.unsqueeze(result, axis)
        return result == first
    return result.real if result.is_complex() else result
