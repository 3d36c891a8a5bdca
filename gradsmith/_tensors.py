"""Functions on tensors that are not operators, and the constructors that name a dtype."""

from __future__ import annotations

from typing import Any, TypeGuard

import numpy as np

from runtime.devices import Device, check_device
from runtime.dtypes import DType, public_dtype
from runtime.methods import creation
from runtime.operators.arguments import ints
from runtime.operators.arguments import is_wrapped as is_wrapped
from runtime.tensor import Size, Tensor


def is_tensor(value: object) -> TypeGuard[Tensor]:
    return isinstance(value, Tensor)


def is_floating_point(input: Tensor) -> bool:
    return input.is_floating_point()


def is_complex(input: Tensor) -> bool:
    return input.is_complex()


def numel(input: Tensor) -> int:
    return input.numel()


def detach(input: Tensor) -> Tensor:
    return input.detach()


def broadcast_shapes(*shapes: Any) -> Size:
    """The shape that tensors of these shapes broadcast to."""
    return Size(np.broadcast_shapes(*map(ints, shapes)))


class _Typed(type):
    """Calling such a class makes a Tensor, and a Tensor of its dtype counts as an instance."""

    makes: DType

    def __call__(cls, *sizes_or_data: object, device: Device | str | int | None = None) -> Tensor:
        check_device(device)
        return creation.from_sizes_or_data(sizes_or_data, cls.makes)

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, Tensor) and value.dtype is cls.makes


def _typed(name: str, dtype: str) -> Any:
    return _Typed(name, (), {"makes": public_dtype(dtype), "__doc__": f"Makes a {dtype} Tensor."})


FloatTensor = _typed("FloatTensor", "float32")
DoubleTensor = _typed("DoubleTensor", "float64")
LongTensor = _typed("LongTensor", "int64")
IntTensor = _typed("IntTensor", "int32")
ByteTensor = _typed("ByteTensor", "uint8")
BoolTensor = _typed("BoolTensor", "bool")
