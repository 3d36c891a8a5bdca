"""Batch, instance, layer, group and RMS normalisation."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

from numpy.typing import DTypeLike

from gradsmith import _core as gs
from gradsmith.nn import functional as F
from gradsmith.nn import init
from gradsmith.nn._construction import new_parameter
from gradsmith.nn._module import Module
from gradsmith.nn._thin import Thin, calls
from runtime.devices import DeviceLike, check_device
from runtime.tensor import Tensor


def _as_shape(shape: Any) -> tuple[int, ...]:
    return tuple(shape) if isinstance(shape, Iterable) else (shape,)


class _Affine(Module):
    """A normalisation that may be followed by a learned scale and shift."""

    def __init__(
        self, shape: Any, affine: bool, bias: bool, device: DeviceLike, dtype: DTypeLike | None
    ) -> None:
        super().__init__()
        check_device(device)
        self.register_parameter("weight", new_parameter(shape, device, dtype, affine))
        self.register_parameter("bias", new_parameter(shape, device, dtype, affine and bias))

    def reset_parameters(self) -> None:
        if self.weight is not None:
            init.ones_(self.weight)
        if getattr(self, "bias", None) is not None:
            init.zeros_(self.bias)


class _RunningNorm(_Affine):
    """Normalises each channel, and may keep running statistics for use in `eval` mode."""

    _ranks: ClassVar[tuple[int, ...]]

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: DeviceLike = None,
        dtype: DTypeLike | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(num_features, affine, bias, device, dtype)
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        statistics = {
            "running_mean": gs.empty(num_features, dtype=dtype),
            "running_var": gs.empty(num_features, dtype=dtype),
            "num_batches_tracked": gs.tensor(0),
        }
        for name, buffer in statistics.items():
            self.register_buffer(name, buffer if track_running_stats else None)
        self.reset_parameters()

    def reset_running_stats(self) -> None:
        if self.track_running_stats:
            init.zeros_(self.running_mean)
            init.ones_(self.running_var)
            init.zeros_(self.num_batches_tracked)

    def reset_parameters(self) -> None:
        self.reset_running_stats()
        super().reset_parameters()

    def _check_rank(self, input: Tensor) -> None:
        if input.dim() not in self._ranks:
            expected = " or ".join(f"{rank}D" for rank in self._ranks)
            raise ValueError(f"expected {expected} input (got {input.dim()}D input)")

    def extra_repr(self) -> str:
        return (
            f"{self.num_features}, eps={self.eps}, momentum={self.momentum}, affine={self.affine}, "
            f"bias={self.bias is not None}, track_running_stats={self.track_running_stats}"
        )


class _BatchNorm(_RunningNorm):
    def forward(self, input: Tensor) -> Tensor:
        self._check_rank(input)
        mean, var, momentum = self.running_mean, self.running_var, self.momentum or 0.0
        if self.training and not self.track_running_stats:
            mean = var = None
        counts = self.training and mean is not None
        if counts and self.momentum is None:
            momentum = 1 / (self.num_batches_tracked.item() + 1)  # The mean over all batches.
        from_batch = self.training or mean is None
        output = F.batch_norm(
            input, mean, var, self.weight, self.bias, from_batch, momentum, self.eps
        )
        if counts:
            self.num_batches_tracked.add_(1)
        return output


class BatchNorm1d(_BatchNorm):
    """Normalises each channel of (batch, channels[, length]) over the other axes."""

    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    """Normalises each channel of (batch, channels, height, width) over the other axes."""

    _ranks = (4,)


class BatchNorm3d(_BatchNorm):
    """Normalises each channel of (batch, channels, depth, height, width) over the other axes."""

    _ranks = (5,)


class _InstanceNorm(_RunningNorm):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: DeviceLike = None,
        dtype: DTypeLike | None = None,
        *,
        bias: bool = True,
    ) -> None:
        options = (eps, momentum, affine, track_running_stats, device, dtype)
        super().__init__(num_features, *options, bias=bias)

    def forward(self, input: Tensor) -> Tensor:
        self._check_rank(input)
        batched = input.dim() == self._ranks[1]
        batch = input if batched else input.unsqueeze(0)
        if self.affine and batch.shape[1] != self.num_features:
            raise ValueError(f"expected {self.num_features} channels, got {batch.shape[1]}")
        from_input = self.training or not self.track_running_stats
        tensors = (self.running_mean, self.running_var, self.weight, self.bias)
        output = F.instance_norm(batch, *tensors, from_input, self.momentum or 0.0, self.eps)
        return output if batched else output.squeeze(0)


class InstanceNorm1d(_InstanceNorm):
    """Normalises each channel of each sequence."""

    _ranks = (2, 3)


class InstanceNorm2d(_InstanceNorm):
    """Normalises each channel of each image."""

    _ranks = (3, 4)


class InstanceNorm3d(_InstanceNorm):
    """Normalises each channel of each volume."""

    _ranks = (4, 5)


class LayerNorm(_Affine):
    """Normalises over the trailing axes, whose sizes are `normalized_shape`."""

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: DeviceLike = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        shape = _as_shape(normalized_shape)
        super().__init__(shape, elementwise_affine, bias, device, dtype)
        self.normalized_shape, self.eps, self.elementwise_affine = shape, eps, elementwise_affine
        self.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        return F.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return (
            f"{self.normalized_shape}, eps={self.eps}, "
            f"elementwise_affine={self.elementwise_affine}, bias={self.bias is not None}"
        )


class RMSNorm(_Affine):
    """Divides by the root mean square over the trailing axes."""

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: DeviceLike = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        shape = _as_shape(normalized_shape)
        super().__init__(shape, elementwise_affine, False, device, dtype)
        del self.bias
        self.normalized_shape, self.eps, self.elementwise_affine = shape, eps, elementwise_affine
        self.reset_parameters()

    def forward(self, x: Tensor) -> Tensor:
        return F.rms_norm(x, self.normalized_shape, self.weight, self.eps)

    def extra_repr(self) -> str:
        return (
            f"{self.normalized_shape}, eps={self.eps}, "
            f"elementwise_affine={self.elementwise_affine}"
        )


class GroupNorm(_Affine):
    """Normalises each group of channels of each sample."""

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: DeviceLike = None,
        dtype: DTypeLike | None = None,
        *,
        bias: bool = True,
    ) -> None:
        if num_groups <= 0 or num_channels % num_groups:
            raise ValueError(f"{num_channels=} must be divisible by {num_groups=}")
        super().__init__(num_channels, affine, bias, device, dtype)
        self.num_groups, self.num_channels = num_groups, num_channels
        self.eps, self.affine = eps, affine
        self.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        return F.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return (
            f"{self.num_groups}, {self.num_channels}, eps={self.eps}, affine={self.affine}, "
            f"bias={self.bias is not None}"
        )


@calls(F.local_response_norm)
class LocalResponseNorm(Thin):
    size: int
    alpha: float = 1e-4
    beta: float = 0.75
    k: float = 1.0
