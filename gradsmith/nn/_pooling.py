"""Pooling layers."""

from __future__ import annotations

from typing import Any

from gradsmith.nn import functional as F
from gradsmith.nn._thin import Thin, calls
from gradsmith.nn.functional._arguments import Ints
from gradsmith.nn.functional._pooling import OutputSize
from runtime.tensor import Tensor


class _Windows(Thin):
    """By default the windows do not overlap."""

    kernel_size: Ints
    stride: Ints | None
    _quiet = (*Thin._quiet, "count_include_pad")

    def __post_init__(self, *init_only: Any) -> None:
        if self.stride is None:
            self.stride = self.kernel_size


@calls(F.max_pool1d)
class _MaxPool(_Windows):
    kernel_size: Ints
    stride: Ints | None = None
    padding: Ints = 0
    dilation: Ints = 1
    return_indices: bool = False
    ceil_mode: bool = False


@calls(F.max_pool1d)
class MaxPool1d(_MaxPool):
    pass


@calls(F.max_pool2d)
class MaxPool2d(_MaxPool):
    pass


@calls(F.max_pool3d)
class MaxPool3d(_MaxPool):
    pass


@calls(F.max_unpool1d)
class _MaxUnpool(_Windows):
    kernel_size: Ints
    stride: Ints | None = None
    padding: Ints = 0

    def forward(self, input: Tensor, indices: Tensor, output_size: Any = None) -> Tensor:
        return super().forward(input, indices, output_size=output_size)


@calls(F.max_unpool1d)
class MaxUnpool1d(_MaxUnpool):
    pass


@calls(F.max_unpool2d)
class MaxUnpool2d(_MaxUnpool):
    pass


@calls(F.avg_pool1d)
class _AvgPool(_Windows):
    kernel_size: Ints
    stride: Ints | None = None
    padding: Ints = 0
    ceil_mode: bool = False
    count_include_pad: bool = True


@calls(F.avg_pool1d)
class AvgPool1d(_AvgPool):
    pass


@calls(F.avg_pool2d)
class AvgPool2d(_AvgPool):
    divisor_override: int | None = None


@calls(F.avg_pool3d)
class AvgPool3d(_AvgPool):
    divisor_override: int | None = None


@calls(F.lp_pool1d)
class _LPPool(_Windows):
    norm_type: float
    kernel_size: Ints
    stride: Ints | None = None
    ceil_mode: bool = False


@calls(F.lp_pool1d)
class LPPool1d(_LPPool):
    pass


@calls(F.lp_pool2d)
class LPPool2d(_LPPool):
    pass


@calls(F.adaptive_avg_pool1d)
class AdaptiveAvgPool1d(Thin):
    output_size: OutputSize


@calls(F.adaptive_avg_pool2d)
class AdaptiveAvgPool2d(Thin):
    output_size: OutputSize


@calls(F.adaptive_avg_pool3d)
class AdaptiveAvgPool3d(Thin):
    output_size: OutputSize


@calls(F.adaptive_max_pool1d)
class AdaptiveMaxPool1d(Thin):
    output_size: OutputSize
    return_indices: bool = False


@calls(F.adaptive_max_pool2d)
class AdaptiveMaxPool2d(Thin):
    output_size: OutputSize
    return_indices: bool = False


@calls(F.adaptive_max_pool3d)
class AdaptiveMaxPool3d(Thin):
    output_size: OutputSize
    return_indices: bool = False
