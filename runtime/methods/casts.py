# mypy: disable-error-code="misc"
"""Changes of dtype and device."""

from __future__ import annotations

import builtins
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from runtime.devices import (
    CONTIGUOUS_FORMAT,
    CPU,
    Device,
    DeviceLike,
    check_device,
    check_memory_format,
)
from runtime.dtypes import scalar_type
from runtime.errors import BadType, describe
from runtime.operators.registry import ops
from runtime.tensor import Tensor


def _cast_to(name: str) -> Callable[[Any], Tensor]:
    dtype = np.dtype(name)

    def cast(self: Tensor) -> Tensor:
        return self if self._payload.dtype == dtype else ops._cast(self, dtype)

    cast.__doc__ = f"This tensor as {name}."
    return cast


class Casts:
    is_cpu = True
    is_cuda = False
    is_sparse = False

    @property
    def device(self) -> Device:
        return CPU

    def cpu(self: Tensor) -> Tensor:
        return self

    def cuda(
        self: Tensor, device: DeviceLike = None, non_blocking: builtins.bool = False
    ) -> Tensor:
        """Raises, since there is only the CPU."""
        return self.to("cuda")

    def resolve_conj(self: Tensor) -> Tensor:
        """This tensor, since a conjugate is always computed at once."""
        return self

    def to(
        self: Tensor,
        *targets: Any,
        dtype: DTypeLike | None = None,
        device: DeviceLike = None,
        non_blocking: builtins.bool = False,
        copy: builtins.bool = False,
        memory_format: str | None = None,
    ) -> Tensor:
        """This tensor with a dtype, on a device, or like another. Itself, if it is that already."""
        check_device(device)
        check_memory_format(memory_format)
        for target in targets:
            if target is None or isinstance(target, str | Device) or type(target) is int:
                check_device(target)
            elif dtype is not None:
                raise BadType(f"to: got {describe(target)} as well as the dtype {dtype}")
            else:
                dtype = target.dtype if isinstance(target, Tensor) else target
        if dtype is not None and scalar_type(dtype) != self._payload.dtype:
            self, copy = ops._cast(self, dtype), False
        if copy:
            return self.clone(memory_format=memory_format)
        return self.contiguous() if memory_format == CONTIGUOUS_FORMAT else self

    def type_as(self: Tensor, other: Tensor) -> Tensor:
        if not isinstance(other, Tensor):
            raise BadType(f"type_as: expected a Tensor, got {describe(other)}")
        return self.to(other)

    def type(self: Tensor, dtype: DTypeLike) -> Tensor:
        """This tensor with a dtype, or with that of a constructor such as `FloatTensor`."""
        return self.to(dtype=getattr(dtype, "makes", dtype))

    half = _cast_to("float16")
    float = _cast_to("float32")
    double = _cast_to("float64")
    cfloat = _cast_to("complex64")
    cdouble = _cast_to("complex128")
    bool = _cast_to("bool")
    byte = _cast_to("uint8")
    char = _cast_to("int8")
    short = _cast_to("int16")
    int = _cast_to("int32")
    long = _cast_to("int64")
