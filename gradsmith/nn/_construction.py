"""What layers with parameters share: making them, filling them, and showing their options."""

from __future__ import annotations

import math
from typing import Any

from numpy.typing import DTypeLike

from gradsmith import _core as gs
from gradsmith.nn import init
from gradsmith.nn._module import Module
from runtime.devices import DeviceLike
from runtime.tensor import Parameter, Tensor


def new_parameter(
    shape: Any, device: DeviceLike, dtype: DTypeLike | None, wanted: bool = True
) -> Any:
    """An uninitialised parameter, or None where it is not `wanted`."""
    return Parameter(gs.empty(shape, device=device, dtype=dtype)) if wanted else None


def fill_by_fan_in(fan_in: int, *tensors: Tensor | None) -> None:
    """The default of most layers: uniform within ±1/√fan_in."""
    bound = 1 / math.sqrt(fan_in) if fan_in else 0.0
    for tensor in tensors:
        if tensor is not None:
            init.uniform_(tensor, -bound, bound)


def changed_options(module: Module, **defaults: Any) -> str:
    """For `extra_repr`: ", name=value" for each attribute that differs from its default."""
    values = {name: getattr(module, name) for name in defaults}
    return "".join(f", {name}={value}" for name, value in values.items() if value != defaults[name])
