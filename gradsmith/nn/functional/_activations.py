"""Activation functions."""

import warnings

from numpy.typing import DTypeLike

from gradsmith.nn.functional._arguments import per_channel, require_floating
from runtime.operators.registry import ops
from runtime.tensor import Tensor

# The constants for which SELU keeps a mean of 0 and a variance of 1 (Klambauer et al., 2017).
SELU_ALPHA = 1.6732632423543772
SELU_SCALE = 1.0507009873554805


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """max(x, 0)."""
    return ops.relu_(input) if inplace else ops.relu(input)


def relu_(input: Tensor) -> Tensor:
    """`relu` in place."""
    return ops.relu_(input)


def leaky_relu_(input: Tensor, negative_slope: float = 0.01) -> Tensor:
    """`leaky_relu` in place."""
    return ops.leaky_relu_(_real(input), negative_slope)


def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """x where it is positive, and `negative_slope * x` elsewhere."""
    return (ops.leaky_relu_ if inplace else ops.leaky_relu)(_real(input), negative_slope)


def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """`leaky_relu` with a learnt slope: one in all, or one for each channel."""
    if weight.ndim > 1 or (weight.numel() != 1 and input.ndim < 2):
        raise RuntimeError(
            f"prelu: a weight of shape {tuple(weight.shape)} does not fit an input of shape "
            f"{tuple(input.shape)}"
        )
    slope = (
        weight.reshape(()) if weight.numel() == 1 else per_channel(weight, input, "prelu: weight")
    )
    return ops._prelu(_real(input), slope)


def rrelu(
    input: Tensor,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    inplace: bool = False,
) -> Tensor:
    """`leaky_relu` with slopes drawn uniformly in training, and their mean otherwise."""
    if lower > upper:
        raise RuntimeError(f"rrelu: lower ({lower}) must not be greater than upper ({upper})")
    if not training:
        return leaky_relu(input, (lower + upper) / 2, inplace)
    factor = ops.where(input > 0, 1.0, lower + (upper - lower) * ops.rand_like(input))
    return input.mul_(factor) if inplace else input * factor


def threshold(input: Tensor, threshold: float, value: float, inplace: bool = False) -> Tensor:
    """x where it exceeds `threshold`, and `value` elsewhere."""
    return (input.masked_fill_ if inplace else input.masked_fill)(input <= threshold, value)


def hardtanh(
    input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False
) -> Tensor:
    """x clamped to an interval. Unlike `clamp`, it passes no gradient on the bounds."""
    if min_val > max_val:
        raise ValueError(f"hardtanh: min_val ({min_val}) must not exceed max_val ({max_val})")
    if not input.is_floating_point():
        min_val, max_val = int(min_val), int(max_val)
    return (ops.hardtanh_ if inplace else ops.hardtanh)(_real(input), min_val, max_val)


def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    """x clamped to [0, 6]."""
    return hardtanh(input, 0, 6, inplace)


def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """x where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""
    return (ops.elu_ if inplace else ops.elu)(_real(input), alpha)


def selu(input: Tensor, inplace: bool = False) -> Tensor:
    """`elu`, scaled so that it keeps standardised inputs standardised."""
    return (ops.elu_ if inplace else ops.elu)(_real(input), SELU_ALPHA, SELU_SCALE)


def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """x where it is positive, and `alpha * (exp(x / alpha) - 1)` elsewhere."""
    if alpha == 0:
        raise RuntimeError("celu: alpha must not be zero")
    return (ops.elu_ if inplace else ops.elu)(_real(input), alpha, 1.0, 1 / alpha)


def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """x times the normal distribution function of x, or its approximation by "tanh"."""
    if approximate == "none":
        return ops._gelu(input)[0]
    if approximate == "tanh":
        return ops._gelu_tanh(input)
    raise RuntimeError(f"gelu: approximate must be 'none' or 'tanh', got {approximate!r}")


def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """x sigmoid(x)."""
    return ops.silu_(input) if inplace else ops.silu(input)


def mish(input: Tensor, inplace: bool = False) -> Tensor:
    """x tanh(softplus(x))."""
    if inplace:
        return input.copy_(mish(input.clone()))
    return input * ops.softplus(_real(input)).tanh()


def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    """x / 6 + 1 / 2, clamped to [0, 1]."""
    return ops.hardsigmoid_(_real(input)) if inplace else ops.hardsigmoid(_real(input))


def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    """x hardsigmoid(x)."""
    return ops.hardswish_(_real(input)) if inplace else ops.hardswish(_real(input))


def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """log(1 + exp(beta x)) / beta, and x itself where `beta * x` exceeds `threshold`."""
    return ops.softplus(_real(input), beta, threshold)


def logsigmoid(input: Tensor) -> Tensor:
    """log(sigmoid(x)), accurate at both ends."""
    return ops.log_sigmoid(_real(input))


def softsign(input: Tensor) -> Tensor:
    """x / (1 + |x|)."""
    return ops.softsign(input)


def hardshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """Zero where |x| is at most `lambd`, and x elsewhere."""
    return input.masked_fill(input.abs() <= lambd, 0)


def softshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """x moved towards zero by `lambd`, stopping there."""
    if lambd < 0:
        raise RuntimeError(f"softshrink: lambd must not be negative, got {lambd}")
    return input - input.clamp(-lambd, lambd)


def tanhshrink(input: Tensor) -> Tensor:
    """x - tanh(x)."""
    return ops._tanhshrink(input)


def sigmoid(input: Tensor) -> Tensor:
    """1 / (1 + exp(-x))."""
    return input.sigmoid()


def tanh(input: Tensor) -> Tensor:
    """The hyperbolic tangent."""
    return input.tanh()


def glu(input: Tensor, dim: int = -1) -> Tensor:
    """The first half along `dim`, times the sigmoid of the second."""
    if input.ndim == 0 or input.size(dim) % 2:
        raise RuntimeError(f"glu: dimension {dim} of shape {tuple(input.shape)} cannot be halved")
    half = input.size(dim) // 2
    value, gate = input.split([half, half], dim)
    return value * gate.sigmoid()


def softmax(input: Tensor, dim: int | None = None, *, dtype: DTypeLike | None = None) -> Tensor:
    """exp(x), scaled to sum to 1 along `dim`."""
    return ops.softmax(input, _implicit_dim(input, "softmax") if dim is None else dim, dtype)


def softmin(input: Tensor, dim: int | None = None, *, dtype: DTypeLike | None = None) -> Tensor:
    """softmax(-x)."""
    return ops.softmax(-input, _implicit_dim(input, "softmin") if dim is None else dim, dtype)


def log_softmax(input: Tensor, dim: int | None = None, *, dtype: DTypeLike | None = None) -> Tensor:
    """The logarithm of `softmax`, computed without underflow."""
    return ops.log_softmax(
        input, _implicit_dim(input, "log_softmax") if dim is None else dim, dtype
    )


def gumbel_softmax(
    logits: Tensor, tau: float = 1.0, hard: bool = False, *, dim: int = -1
) -> Tensor:
    """A relaxed categorical sample. With `hard` it is one-hot, and has the relaxed gradient."""
    require_floating(logits, "gumbel_softmax")
    noise = -(-ops.rand_like(logits).log()).log()
    soft = ops.softmax((logits + noise) / tau, dim)
    if not hard:
        return soft
    chosen = soft.new_zeros(soft.shape).scatter(dim, soft.argmax(dim, keepdim=True), 1.0)
    return chosen + (soft - soft.detach())


def _real(input: Tensor) -> Tensor:
    """NumPy would order complex numbers by their real parts, and give a meaningless result."""
    if input.dtype.kind == "c":
        raise RuntimeError(f"this activation needs real numbers, got {input.dtype}")
    return input


def _implicit_dim(input: Tensor, name: str) -> int:
    dim = 0 if input.ndim in (0, 1, 3) else 1
    warnings.warn(f"{name} without dim takes dim={dim} here: pass it explicitly", stacklevel=3)
    return dim
