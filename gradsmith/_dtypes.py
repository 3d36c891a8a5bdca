"""Questions about dtypes: their limits, and what they promote to."""

from __future__ import annotations

from typing import Any

import numpy as np

from runtime import dtypes
from runtime.dtypes import DType, public_dtype, scalar_type
from runtime.operators.arguments import as_tensor
from runtime.tensor import Tensor


class finfo:
    """The limits of a floating-point dtype, as Python numbers."""

    def __init__(self, dtype: Any = None) -> None:
        dtype = dtypes.default_dtype() if dtype is None else scalar_type(dtype)
        if dtype.kind not in "fc":
            raise TypeError(f"finfo: {dtype} is not a floating-point dtype. Use iinfo.")
        limits = np.finfo(dtype)
        self.dtype, self.bits = limits.dtype.name, limits.bits
        self.min, self.max, self.eps = float(limits.min), float(limits.max), float(limits.eps)
        self.tiny = self.smallest_normal = float(limits.tiny)
        self.resolution = 10.0**-limits.precision

    def __repr__(self) -> str:
        return f"finfo(min={self.min:g}, max={self.max:g}, eps={self.eps:g}, dtype={self.dtype})"


class iinfo:
    """The limits of an integer dtype."""

    def __init__(self, dtype: Any) -> None:
        if dtype is None or scalar_type(dtype).kind not in "iu":
            raise TypeError(f"iinfo: {dtype} is not an integer dtype. Use finfo.")
        limits = np.iinfo(scalar_type(dtype))
        self.dtype, self.bits = limits.dtype.name, limits.bits
        self.min, self.max = limits.min, limits.max

    def __repr__(self) -> str:
        return f"iinfo(min={self.min}, max={self.max}, dtype={self.dtype})"


def promote_types(type1: DType, type2: DType) -> DType:
    """The dtype of arithmetic on tensors of these two."""
    return public_dtype(dtypes.promote_types(scalar_type(type1), scalar_type(type2)))


def result_type(tensor1: Any, tensor2: Any) -> DType:
    """The dtype of arithmetic on these tensors or numbers."""
    operands = map(as_tensor, (tensor1, tensor2))
    payloads = [value._payload if isinstance(value, Tensor) else value for value in operands]
    return public_dtype(dtypes.result_type(payloads))


def can_cast(from_: DType, to: DType) -> bool:
    """Whether a result of one dtype may be stored in a tensor of the other."""
    return dtypes.can_cast(scalar_type(from_), scalar_type(to))
