"""Convolutions and their transposes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar

from numpy.typing import DTypeLike

from gradsmith.nn import functional as F
from gradsmith.nn._construction import changed_options, fill_by_fan_in, new_parameter
from gradsmith.nn._module import Module
from gradsmith.nn.functional._arguments import Ints
from runtime.devices import DeviceLike
from runtime.tensor import Tensor


class _Filters(Module):
    """The options and parameters that a convolution and its transpose share."""

    _axes: ClassVar[int]
    _function: ClassVar[Callable[..., Tensor]]
    transposed: ClassVar[bool] = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Ints | str = 0,
        dilation: Ints = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: DeviceLike = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__()
        if groups <= 0:
            raise ValueError(f"groups must be a positive integer, not {groups}")
        for name, channels in (("in_channels", in_channels), ("out_channels", out_channels)):
            if channels % groups:
                raise ValueError(f"{name} must be divisible by groups: {channels} and {groups}")
        modes = ("zeros",) if self.transposed else ("zeros", "reflect", "replicate", "circular")
        if padding_mode not in modes:
            raise ValueError(f"padding_mode must be one of {modes}, not {padding_mode!r}")
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size = self._per_axis("kernel_size", kernel_size)
        self.stride = self._per_axis("stride", stride)
        self.dilation = self._per_axis("dilation", dilation)
        self.output_padding = (0,) * self._axes
        self.padding_mode = padding_mode
        self.padding: Any = padding
        if not isinstance(padding, str):
            self.padding = self._per_axis("padding", padding)
        elif self.transposed or padding not in ("same", "valid"):
            raise ValueError(f"{padding=} is not valid for {type(self).__name__}")
        elif padding == "same" and set(self.stride) != {1}:
            raise ValueError("padding='same' is not supported for strided convolutions")
        first, second = (
            (in_channels, out_channels) if self.transposed else (out_channels, in_channels)
        )
        self.weight = new_parameter((first, second // groups, *self.kernel_size), device, dtype)
        self.register_parameter("bias", new_parameter(out_channels, device, dtype, bias))
        self.reset_parameters()

    def _per_axis(self, name: str, value: Any) -> tuple[int, ...]:
        sizes = tuple(value) if isinstance(value, Iterable) else (value,)
        if len(sizes) not in (1, self._axes):
            raise ValueError(f"{name} of {type(self).__name__} needs {self._axes} sizes: {value}")
        return sizes * (self._axes // len(sizes))

    def _spans(self) -> list[int]:
        """The distance between a filter's first and last taps, on each axis."""
        return [d * (k - 1) for d, k in zip(self.dilation, self.kernel_size, strict=True)]

    def reset_parameters(self) -> None:
        fill_by_fan_in(math.prod(self.weight.shape[1:]), self.weight, self.bias)

    def extra_repr(self) -> str:
        zeros, ones = (0,) * self._axes, (1,) * self._axes
        return (
            f"{self.in_channels}, {self.out_channels}, "
            f"kernel_size={self.kernel_size}, stride={self.stride}"
            + changed_options(self, padding=zeros, dilation=ones, output_padding=zeros, groups=1)
            + (", bias=False" if self.bias is None else "")
            + changed_options(self, padding_mode="zeros")
        )


class _Conv(_Filters):
    def _widths(self) -> list[int]:
        """The padding as `pad` takes it: before and after, from the last axis."""
        if self.padding == "same":
            pairs = [(span // 2, span - span // 2) for span in self._spans()]
        else:
            pairs = [
                (p, p) for p in ((0,) * self._axes if self.padding == "valid" else self.padding)
            ]
        return [width for pair in reversed(pairs) for width in pair]

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        # Subclasses that mask or standardise their weight call this, as they do in PyTorch.
        padding = self.padding
        if self.padding_mode != "zeros":
            input, padding = F.pad(input, self._widths(), self.padding_mode), 0
        convolve = type(self)._function
        return convolve(input, weight, bias, self.stride, padding, self.dilation, self.groups)

    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.weight, self.bias)


class _ConvTranspose(_Filters):
    transposed = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Ints = 0,
        output_padding: Ints = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Ints = 1,
        padding_mode: str = "zeros",
        device: DeviceLike = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        options = (stride, padding, dilation, groups, bias, padding_mode, device, dtype)
        super().__init__(in_channels, out_channels, kernel_size, *options)
        self.output_padding = self._per_axis("output_padding", output_padding)

    def _padding_for(self, input: Tensor, output_size: Sequence[int]) -> tuple[int, ...]:
        if len(output_size) not in (self._axes, input.dim()):
            raise ValueError(
                f"output_size needs {self._axes} or {input.dim()} sizes: {output_size}"
            )
        extra = []
        for axis, span in enumerate(self._spans(), -self._axes):
            stride, wanted = self.stride[axis], output_size[axis]
            least = (input.shape[axis] - 1) * stride - 2 * self.padding[axis] + span + 1
            if not least <= wanted < least + stride:
                raise ValueError(
                    f"an output size of {wanted} is out of reach on axis {axis}: "
                    f"this input gives {least} to {least + stride - 1}"
                )
            extra.append(wanted - least)
        return tuple(extra)

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        extra = (
            self.output_padding if output_size is None else self._padding_for(input, output_size)
        )
        options = (self.stride, self.padding, extra, self.groups, self.dilation)
        return type(self)._function(input, self.weight, self.bias, *options)


class Conv1d(_Conv):
    """Learned filters over inputs of shape (batch, channels, length)."""

    _axes, _function = 1, F.conv1d


class Conv2d(_Conv):
    """Learned filters over inputs of shape (batch, channels, height, width)."""

    _axes, _function = 2, F.conv2d


class Conv3d(_Conv):
    """Learned filters over inputs of shape (batch, channels, depth, height, width)."""

    _axes, _function = 3, F.conv3d


class ConvTranspose1d(_ConvTranspose):
    """The adjoint of `Conv1d`."""

    _axes, _function = 1, F.conv_transpose1d


class ConvTranspose2d(_ConvTranspose):
    """The adjoint of `Conv2d`."""

    _axes, _function = 2, F.conv_transpose2d


class ConvTranspose3d(_ConvTranspose):
    """The adjoint of `Conv3d`."""

    _axes, _function = 3, F.conv_transpose3d
