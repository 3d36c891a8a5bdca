"""Activation functions and dropout, as layers."""

from __future__ import annotations

from typing import Any

from numpy.typing import DTypeLike

from gradsmith import _core as gs
from gradsmith.nn import functional as F
from gradsmith.nn import init
from gradsmith.nn._module import Module
from gradsmith.nn._thin import Thin, calls
from runtime.devices import DeviceLike
from runtime.tensor import Parameter, Tensor


@calls(F.relu)
class ReLU(Thin):
    inplace: bool = False


@calls(F.relu6)
class ReLU6(Thin):
    inplace: bool = False


@calls(F.leaky_relu)
class LeakyReLU(Thin):
    negative_slope: float = 0.01
    inplace: bool = False


@calls(F.elu)
class ELU(Thin):
    alpha: float = 1.0
    inplace: bool = False


@calls(F.celu)
class CELU(Thin):
    alpha: float = 1.0
    inplace: bool = False


@calls(F.selu)
class SELU(Thin):
    inplace: bool = False


@calls(F.gelu)
class GELU(Thin):
    approximate: str = "none"


@calls(F.silu)
class SiLU(Thin):
    inplace: bool = False


@calls(F.mish)
class Mish(Thin):
    inplace: bool = False


@calls(F.glu)
class GLU(Thin):
    dim: int = -1


@calls(F.sigmoid)
class Sigmoid(Thin):
    pass


@calls(F.logsigmoid)
class LogSigmoid(Thin):
    pass


@calls(F.tanh)
class Tanh(Thin):
    pass


@calls(F.softplus)
class Softplus(Thin):
    beta: float = 1.0
    threshold: float = 20.0


@calls(F.softsign)
class Softsign(Thin):
    pass


@calls(F.hardsigmoid)
class Hardsigmoid(Thin):
    inplace: bool = False


@calls(F.hardswish)
class Hardswish(Thin):
    inplace: bool = False


@calls(F.hardtanh)
class Hardtanh(Thin):
    min_val: float = -1.0
    max_val: float = 1.0
    inplace: bool = False


@calls(F.hardshrink)
class Hardshrink(Thin):
    lambd: float = 0.5


@calls(F.softshrink)
class Softshrink(Thin):
    lambd: float = 0.5


@calls(F.tanhshrink)
class Tanhshrink(Thin):
    pass


@calls(F.threshold)
class Threshold(Thin):
    threshold: float
    value: float
    inplace: bool = False


@calls(F.softmax)
class Softmax(Thin):
    dim: int | None = None


@calls(F.softmin)
class Softmin(Thin):
    dim: int | None = None


@calls(F.log_softmax)
class LogSoftmax(Thin):
    dim: int | None = None


class Softmax2d(Module):
    """Softmax over the channels of images."""

    def forward(self, input: Tensor) -> Tensor:
        if input.dim() not in (3, 4):
            raise ValueError(f"Softmax2d expects 3D or 4D input, got {input.dim()}D")
        return F.softmax(input, -3)


class PReLU(Module):
    """A leaky ReLU that learns its negative slope: one in all, or one for each channel."""

    def __init__(
        self,
        num_parameters: int = 1,
        init: float = 0.25,
        device: DeviceLike = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__()
        self.num_parameters, self.init = num_parameters, init
        self.weight = Parameter(gs.empty(num_parameters, device=device, dtype=dtype))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        init.constant_(self.weight, self.init)

    def forward(self, input: Tensor) -> Tensor:
        return F.prelu(input, self.weight)

    def extra_repr(self) -> str:
        return f"num_parameters={self.num_parameters}"


class _Random(Thin):
    """A layer that is random only while training."""

    def _options(self) -> dict[str, Any]:
        return super()._options() | {"training": self.training}


@calls(F.rrelu)
class RReLU(_Random):
    lower: float = 1 / 8
    upper: float = 1 / 3
    inplace: bool = False


@calls(F.dropout)
class _Dropout(_Random):
    p: float = 0.5
    inplace: bool = False
    _quiet = ()

    def __post_init__(self, *init_only: Any) -> None:
        if not 0 <= self.p <= 1:
            raise ValueError(f"dropout probability has to be between 0 and 1, but got {self.p}")


@calls(F.dropout)
class Dropout(_Dropout):
    pass


@calls(F.dropout1d)
class Dropout1d(_Dropout):
    pass


@calls(F.dropout2d)
class Dropout2d(_Dropout):
    pass


@calls(F.dropout3d)
class Dropout3d(_Dropout):
    pass


@calls(F.alpha_dropout)
class AlphaDropout(_Dropout):
    pass


@calls(F.feature_alpha_dropout)
class FeatureAlphaDropout(_Dropout):
    pass
