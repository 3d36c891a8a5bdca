"""The operators that go one of several ways, so that a function of them may jump or have a kink."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import Any

from runtime.facts import Typed
from runtime.operators.operator import Operator
from runtime.operators.registry import ops
from runtime.tensor import Tensor

_STEPS = frozenset("sign sgn floor ceil round rint trunc floor_divide heaviside".split())
_WRAPS = frozenset("remainder fmod frac".split())
_CUTS = frozenset("copysign atan2 angle".split())
_KINKS = frozenset(
    "abs fabs relu leaky_relu hardtanh maximum minimum fmax fmin clamp clamp_min clamp_max "
    "amax amin max min".split()
)


class Kind(enum.Enum):
    JUMP = enum.auto()
    KINK = enum.auto()


def _name(operator: Operator) -> str:
    return operator.name.strip("_").removesuffix("_ufunc")


def kind_of(
    operator: Operator, arguments: Sequence[Any], outputs: Sequence[Typed | Any]
) -> Kind | None:
    name = _name(operator)
    is_rounded = "rounding_mode" in operator.names and arguments[-1] is not None
    is_discrete = any(output.dtype.kind not in "fc" for output in outputs)
    if is_discrete or is_rounded or name in _STEPS or name in _WRAPS or name in _CUTS:
        return Kind.JUMP
    return Kind.KINK if name in _KINKS else None


def outcome_of(operator: Operator, arguments: Sequence[Any], outputs: Sequence[Tensor]) -> Tensor:
    """Which way each element of such a call has gone."""
    name, first, result = _name(operator), arguments[0], outputs[0]
    for output in outputs:
        if output.dtype.kind not in "fc":
            return output
    if name in _WRAPS:
        return ops.round((first - result) / (arguments[1] if name != "frac" else 1))
    if name in _CUTS:
        return result < 0
    if name in _KINKS:
        if "pointwise" in operator.kind:
            return result == first
        return (ops.argmax if "max" in name else ops.argmin)(first)
    return result.real if result.is_complex() else result
