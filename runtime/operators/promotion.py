"""The one place that decides which dtype an operator's operands are brought to."""

from __future__ import annotations

from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from runtime import dtypes
from runtime.dtypes import NUMBERS

# Set while a pack's operator runs for NumPy code, whose rules of promotion it then follows.
by_numpy: ContextVar[bool] = ContextVar("by_numpy", default=False)
_INFERRED = frozenset((None, "common", "float", "real", "same"))


def keeps_floats(rule: str | None) -> bool:
    """Whether operands that all have one real floating dtype keep it. Short paths ask only this."""
    return rule in _INFERRED


def common_dtype(rule: str | None, operands: Sequence[Any]) -> np.dtype[Any]:
    """The dtype for these payloads and Python numbers, under an entry's `promote` rule."""
    found, has_complex = set(), False
    for operand in operands:
        if type(operand) not in NUMBERS:
            found.add(operand.dtype)
        elif type(operand) is complex:
            has_complex = True
    if rule not in _INFERRED:  # It names a dtype.
        fixed = np.dtype(rule)
        given = dtypes.result_type(operands)
        if not dtypes.can_cast(given, fixed):
            raise TypeError(f"it computes in {fixed}, which cannot hold {given} values")
        return fixed
    if len(found) == 1:
        (only,) = found
        if (only.kind == "f" and not has_complex) or (only.kind == "c" and rule != "real"):
            return only
    if rule == "same" and len(found) > 1:
        names = " and ".join(sorted(dtype.name for dtype in found))
        raise TypeError(f"expected one dtype, not {names}; cast an operand with .to(dtype)")
    if by_numpy.get():
        numbers = [operand for operand in operands if type(operand) in NUMBERS]
        dtype, inexact = np.result_type(*found, *numbers), np.dtype(np.float64)
    else:
        dtype, inexact = dtypes.result_type(operands), dtypes.default_dtype()
    if rule == "real" and dtype.kind == "c":
        raise TypeError("complex numbers have no order")
    return inexact if rule == "float" and dtype.kind not in "fc" else dtype
