"""Layers that move, pad or resample values, and learn nothing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from gradsmith.nn import functional as F
from gradsmith.nn._module import Module
from gradsmith.nn._thin import Thin, calls
from gradsmith.nn.functional._arguments import Ints
from runtime.tensor import Tensor


class Identity(Module):
    """Returns its input. It takes any arguments, so that it can stand in for any layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, input: Any) -> Any:
        return input


def _flatten(input: Tensor, start_dim: int, end_dim: int) -> Tensor:
    return input.flatten(start_dim, end_dim)


def _unflatten(input: Tensor, dim: int, unflattened_size: Sequence[int]) -> Tensor:
    return input.unflatten(dim, unflattened_size)


@calls(_flatten)
class Flatten(Thin):
    start_dim: int = 1
    end_dim: int = -1


@calls(_unflatten)
class Unflatten(Thin):
    dim: int
    unflattened_size: Sequence[int]


@calls(F.pixel_shuffle)
class PixelShuffle(Thin):
    upscale_factor: int


@calls(F.pixel_unshuffle)
class PixelUnshuffle(Thin):
    downscale_factor: int


@calls(F.unfold)
class Unfold(Thin):
    kernel_size: Ints
    dilation: Ints = 1
    padding: Ints = 0
    stride: Ints = 1


@calls(F.fold)
class Fold(Thin):
    output_size: Ints
    kernel_size: Ints
    dilation: Ints = 1
    padding: Ints = 0
    stride: Ints = 1


@calls(F.interpolate)
class Upsample(Thin):
    size: Ints | None = None
    scale_factor: float | Sequence[float] | None = None
    mode: str = "nearest"
    align_corners: bool | None = None
    recompute_scale_factor: bool | None = None
    _quiet = ("size", "scale_factor", "align_corners", "recompute_scale_factor")


class UpsamplingNearest2d(Upsample):
    """`Upsample` in mode "nearest"."""

    def __init__(self, size: Ints | None = None, scale_factor: Any = None) -> None:
        super().__init__(size, scale_factor, "nearest")


class UpsamplingBilinear2d(Upsample):
    """`Upsample` in mode "bilinear", with aligned corners."""

    def __init__(self, size: Ints | None = None, scale_factor: Any = None) -> None:
        super().__init__(size, scale_factor, "bilinear", align_corners=True)


class _Pad(Module):
    """`padding` is one width for every side, or (before, after) pairs from the last axis."""

    _axes: ClassVar[int]
    _mode: ClassVar[str]
    value: float | None = None

    def __init__(self, padding: Ints) -> None:
        super().__init__()
        self.padding = (
            tuple(padding) if isinstance(padding, Sequence) else (padding,) * 2 * self._axes
        )

    def forward(self, input: Tensor) -> Tensor:
        return F.pad(input, self.padding, self._mode, self.value)

    def extra_repr(self) -> str:
        if self.value is None:
            return str(self.padding)
        return f"padding={self.padding}, value={self.value}"


class _ConstantPad(_Pad):
    _mode = "constant"

    def __init__(self, padding: Ints, value: float) -> None:
        super().__init__(padding)
        self.value = value


class ConstantPad1d(_ConstantPad):
    _axes = 1


class ConstantPad2d(_ConstantPad):
    _axes = 2


class ConstantPad3d(_ConstantPad):
    _axes = 3


class ZeroPad1d(_Pad):
    _axes, _mode = 1, "constant"


class ZeroPad2d(_Pad):
    _axes, _mode = 2, "constant"


class ZeroPad3d(_Pad):
    _axes, _mode = 3, "constant"


class ReflectionPad1d(_Pad):
    _axes, _mode = 1, "reflect"


class ReflectionPad2d(_Pad):
    _axes, _mode = 2, "reflect"


class ReflectionPad3d(_Pad):
    _axes, _mode = 3, "reflect"


class ReplicationPad1d(_Pad):
    _axes, _mode = 1, "replicate"


class ReplicationPad2d(_Pad):
    _axes, _mode = 2, "replicate"


class ReplicationPad3d(_Pad):
    _axes, _mode = 3, "replicate"


class CircularPad1d(_Pad):
    _axes, _mode = 1, "circular"


class CircularPad2d(_Pad):
    _axes, _mode = 2, "circular"


class CircularPad3d(_Pad):
    _axes, _mode = 3, "circular"
