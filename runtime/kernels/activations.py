"""Activation functions that are worth a kernel: the rectifiers, SiLU and GELU."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from runtime.kernels import buffers, layouts, threads

# These kernels take pooled results and block their own work, so the runtime must not block it too.
WALKS_OWN_BLOCKS = True

_BLOCK = 1 << 15  # Elements. A few blocks stay in the second-level cache together.
_SHARED_BLOCK = 1 << 17  # Threads wait for each other between NumPy's calls, so make fewer.
_SHARE = 1 << 17  # Elements, for each thread at the least.
_INTEGER_OF_SIZE = {size: np.dtype(f"i{size}") for size in (1, 2, 4, 8)}

_INVERSE_ROOT_TWO_PI = 1 / math.sqrt(2 * math.pi)
# The normal distribution's density over its tail, as the continued fraction
#     a + b0 + c1 / (a + b1 + c2 / (a + b2 + c3 / (a + b3))),
# listed from the inside out. It is a minimax fit on 0 <= a <= 14.5, where float32 underflows. Its
# relative error is 1.5e-7 (1 + a^2 / 2), which is what rounding a^2 does to the density anyway.
_INNERMOST_SHIFT = np.float32(-0.554910306716737)
_FRACTION = np.array(
    [
        (25.61873354244187, 6.485982270544577),
        (-7.340236628697124, 1.1740932087977631),
        (1.088160775470203, -0.0027794784183265975),
    ],
    np.float32,
)
# 1 + tanh(u) = 2 sigmoid(2 u), so the tanh form of GELU is x sigmoid(LINEAR x + CUBIC x^3).
TANH_LINEAR = 2 * math.sqrt(2 / math.pi)
TANH_CUBIC = 0.044715 * TANH_LINEAR
TANH_SATURATED = 30.0  # Beyond this the sigmoid is 0 or 1 even in float64.


def gate(values: np.ndarray, mask: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """`np.where(mask, values, 0)` for arrays of one shape, ten times faster.

    The bits are multiplied as integers, so that a closed gate stops infinities and NaN too.
    """
    if out is None:
        out = layouts.empty_like(mask, values.dtype)
    if values.itemsize in _INTEGER_OF_SIZE:
        bits = _INTEGER_OF_SIZE[values.itemsize]
        np.multiply(values.view(bits), mask, out.view(bits))
    else:
        out[...] = np.where(mask, values, 0)
    return out


def relu(x: np.ndarray) -> np.ndarray:
    kind = x.dtype.kind
    if kind in "bc":
        raise TypeError(f"expected real numbers, got {x.dtype}")
    if x.size < _BLOCK // 8 or kind != "f":
        return np.maximum(x, _zero(x.dtype))
    # `maximum` does not vectorise over a scalar.
    return x.clip(0, np.inf, layouts.empty_like(x))


def relu_backward(grad: np.ndarray, result: np.ndarray) -> np.ndarray:
    if result.size < _BLOCK and result.ndim:  # `gate` without the pool and its layouts.
        bits = grad.view(_INTEGER_OF_SIZE[grad.itemsize])
        return np.multiply(bits, result != _zero(result.dtype)).view(grad.dtype)
    grad, result = _broadcast(grad, result)
    mask = np.not_equal(result, 0, layouts.empty_like(result, np.bool_))
    return gate(layouts.arranged_like(grad, result), mask)


def scale(values: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """The product, in the layout of `factors`."""
    if not isinstance(factors, np.ndarray) or factors.size < _BLOCK:
        return factors * values
    return _in_blocks(np.multiply, [factors, values])[0]


def dropout(x: np.ndarray, kept: np.ndarray, factor: float) -> np.ndarray:
    x, kept = _broadcast(x, kept)
    result = np.multiply(x, kept, layouts.empty_like(x))
    result *= factor
    return result


def leaky_scale(values: np.ndarray, x: np.ndarray, slope: float) -> np.ndarray:
    """`values` where `x` is positive and `slope * values` elsewhere."""
    if not 0 <= slope <= 1:
        return np.where(x > 0, values, values * slope)
    values, x = _broadcast(values, x)
    factor = np.greater(x, 0, layouts.empty_like(x, values.dtype))
    factor.clip(slope, 1, factor)
    return np.multiply(factor, values, factor)


@np.errstate(all="ignore")
def gelu(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`x Phi(x)` and its slope, which shares nearly all of the work."""
    if x.dtype == np.float64:
        from scipy.special import ndtr

        cdf = ndtr(x)
        return x * cdf, cdf + x * np.exp(-0.5 * x * x) * _INVERSE_ROOT_TWO_PI
    if x.dtype == np.float16:
        value, slope = gelu(x.astype(np.float32))
        return value.astype(x.dtype), slope.astype(x.dtype)

    def block(source: np.ndarray, cdf: np.ndarray, density: np.ndarray) -> None:
        size = np.abs(source, density)
        ratio = np.add(size, _INNERMOST_SHIFT, cdf)
        for numerator, shift in _FRACTION:
            np.divide(numerator, ratio, ratio)
            ratio += shift
            ratio += size
        np.square(size, size)
        size *= -0.5
        np.exp(size, density)
        density *= _INVERSE_ROOT_TWO_PI
        tail = np.divide(density, ratio, ratio)
        # |1 - tail| on the right and |0 - tail| on the left, where it keeps its relative accuracy.
        np.subtract(source > 0, tail, cdf)
        np.abs(cdf, cdf)
        density *= source
        density += cdf
        cdf *= source

    value, slope = _in_blocks(block, [x], results=2)
    return value, slope


@np.errstate(all="ignore")
def gelu_tanh(x: np.ndarray) -> np.ndarray:
    def block(source: np.ndarray, out: np.ndarray) -> None:
        np.square(source, out)
        np.divide(source, _inverse_gate(source, out, out), out)

    return _in_blocks(block, [x])[0]


@np.errstate(all="ignore")
def gelu_tanh_backward(grad: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Computed afresh: it is cheap, and a saved slope would be among a model's largest arrays."""
    if x.dtype == np.float16:
        return gelu_tanh_backward(grad.astype(np.float32), x.astype(np.float32)).astype(x.dtype)

    def block(
        source: np.ndarray,
        incoming: np.ndarray,
        out: np.ndarray,
        bounded: np.ndarray,
        opening: np.ndarray,
    ) -> None:
        source.clip(-TANH_SATURATED, TANH_SATURATED, bounded)
        np.square(bounded, out)
        np.divide(1, _inverse_gate(bounded, out, opening), opening)
        out *= 3 * TANH_CUBIC
        out += TANH_LINEAR
        out *= bounded
        out *= np.subtract(1, opening, bounded)
        out += 1
        out *= opening
        out *= incoming

    return _in_blocks(block, [x, grad], spare=2)[0]


@np.errstate(all="ignore")
def silu(x: np.ndarray) -> np.ndarray:
    def block(source: np.ndarray, out: np.ndarray) -> None:
        np.exp(np.negative(source, out), out)
        out += 1
        np.divide(source, out, out)

    return _in_blocks(block, [x])[0]


@np.errstate(all="ignore")
def silu_backward(grad: np.ndarray, x: np.ndarray) -> np.ndarray:
    """`grad s (1 + x (1 - s))`, where s is the sigmoid of x."""

    def block(
        source: np.ndarray, incoming: np.ndarray, out: np.ndarray, opening: np.ndarray
    ) -> None:
        np.exp(np.negative(source, opening), opening)
        opening += 1
        np.divide(1, opening, opening)
        np.subtract(1, opening, out)
        out *= source
        out += 1
        out *= opening
        out *= incoming

    return _in_blocks(block, [x, grad], spare=1)[0]


def _inverse_gate(x: np.ndarray, square: np.ndarray, out: np.ndarray) -> np.ndarray:
    """1 + exp(-LINEAR x - CUBIC x^3)."""
    np.multiply(square, -TANH_CUBIC, out)
    out -= TANH_LINEAR
    out *= x
    np.exp(out, out)
    out += 1
    return out


@functools.cache
def _zero(dtype: np.dtype) -> np.ndarray:
    """Converting a Python number takes a third of a call on a small array."""
    return np.zeros((), dtype)


def _broadcast(a: np.ndarray, b: np.ndarray) -> Sequence[Any]:
    return (a, b) if a.shape == b.shape else np.broadcast_arrays(a, b)


def _in_blocks(
    work: Callable[..., object], inputs: Sequence[Any], results: int = 1, spare: int = 0
) -> list[np.ndarray]:
    """New arrays, laid out as the first input is, which `work` fills a piece at a time.

    It takes matching pieces of the inputs and the results, and then `spare` ones of scratch memory.
    """
    if inputs[0].dtype.kind != "f":
        raise TypeError(f"this activation needs floating-point numbers, got {inputs[0].dtype}")
    if not any([isinstance(x, np.ndarray) for x in inputs]):  # One element is its own piece.
        made = [np.empty_like(inputs[0]) for _ in range(results + spare)]
        work(*inputs, *made)
        return made[:results]
    model, *others = _broadcast(*inputs) if len(inputs) > 1 else inputs
    made = [layouts.empty_like(model) for _ in range(results)]
    lines = [layouts.flat(array, model) for array in (model, *others, *made)]
    workers = threads.count(model.size // _SHARE)
    step = _BLOCK if workers == 1 else _SHARED_BLOCK

    def piece(start: int) -> None:
        pieces = [line[start : start + step] for line in lines]
        work(*pieces, *buffers.empty((spare, len(pieces[0])), model.dtype))

    threads.each(piece, range(0, model.size, step), workers, uses_blas=False)
    return made
