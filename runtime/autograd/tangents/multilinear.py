"""An operator that is linear in each input has a `forward` that gives small tangents too."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from runtime.autograd.tangents.diagonals import FEW, Small
from runtime.autograd.tangents.rules import by_product_rule
from runtime.dispatch.boxes import Interpreter
from runtime.memory.ownership import fresh
from runtime.operators.operator import Operator
from runtime.operators.promotion import keeps_floats
from runtime.scopes import QUIET
from runtime.tensor import Array, Tensor


def on_small(level: Interpreter, operator: Operator, given: Sequence[Any]) -> Small | None:
    """The box for a call whose operands and result are all small, or else None."""
    if operator.tensor_positions != operator.input_positions:
        return None
    values, dtypes = [*given], set()
    slopes: list[Any] = [None] * len(given)
    is_moving = False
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
            values[at], slopes[at], is_moving = box.value, box.slope, True
        else:
            return None
        dtypes.add(values[at].dtype)
    if not is_moving or len(dtypes) > 1 or not keeps_floats(operator.promotion):
        return None
    result = fresh(operator.forward(*values))
    if result.ndim > 1 or result.size >= FEW or result.dtype not in dtypes:
        return None

    def product(factors: list[Any]) -> Any:
        return fresh(operator.forward(*factors))

    slope = QUIET.copy().run(by_product_rule, product, operator.input_positions, values, slopes)
    return Small(level, result if result.ndim else result[()], slope) if is_full(slope) else None


def is_full(tangent: Array) -> bool:
    """Whether it is a number or a short vector, with no zero and no NaN."""
    if tangent.ndim > 1 or tangent.size >= FEW:
        return False
    product = math.prod(tangent.tolist()) if tangent.ndim else tangent.item()
    return bool(product and product == product)
