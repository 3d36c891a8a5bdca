"""An operator that is linear in each input has a `forward` that gives small tangents too."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from runtime.autograd.diagonals import FEW, Small
from runtime.dispatch.boxes import Interpreter
from runtime.memory.ownership import fresh
from runtime.operators.operator import Operator
from runtime.scopes import QUIET
from runtime.tensor import Tensor

_KEEP_A_FLOAT = (None, "same", "common", "float", "real")


def on_small(level: Interpreter, operator: Operator, given: Sequence[Any]) -> Small | None:
    """The box for a call whose operands and result are all small, or else None."""
    if operator.tensor_positions != operator.input_positions:
        return None
    values, moving, dtypes = [*given], [], set()
    for at, kind in enumerate(operator.types):
        value = given[at]
        if kind != "Tensor":
            if kind.startswith("Tensor"):
                return None
            try:
                values[at] = operator.converters[at](value)
            except TypeError:
                return None
            continue
        if type(value) is not Tensor or value._edge is not None:
            return None
        if (box := value._box) is None and value._array.size < FEW * FEW:
            values[at] = value._array
        elif type(box) is Small and box.interpreter is level and not box.is_lent:
            values[at] = box.value
            moving.append((at, box.slope))
        else:
            return None
        dtypes.add(values[at].dtype)
    if not moving or len(dtypes) > 1 or operator.promotion not in _KEEP_A_FLOAT:
        return None
    result = fresh(operator.forward(*values))
    if result.ndim > 1 or result.size >= FEW or result.dtype not in dtypes:
        return None
    slope = QUIET.copy().run(_slope, operator, values, moving)
    return Small(level, result if result.ndim else result[()], slope) if is_full(slope) else None


def _slope(operator: Operator, values: list[Any], moving: list[tuple[int, Any]]) -> Any:
    total = None
    for at, slope in moving:
        term = fresh(operator.forward(*values[:at], slope, *values[at + 1 :]))
        total = term if total is None else total + term
    return total


def is_full(tangent: Any) -> bool:
    """Whether it is a number or a short vector, with no zero and no NaN."""
    if tangent.ndim > 1 or tangent.size >= FEW:
        return False
    product = math.prod(tangent.tolist()) if tangent.ndim else tangent.item()
    return bool(product and product == product)
