"""Elementary functions and slopes that keep their relative accuracy far from the origin."""

import math

import numpy as np

# NumPy vectorises exp and not cosh. Below this size, the number of calls matters more.
_VECTORISED = 1 << 9


@np.errstate(over="ignore")
def sigmoid(x: np.ndarray) -> np.ndarray:
    if x.dtype.kind == "c":
        left = x.real < 0
        decay = np.exp(np.where(left, x, -x))
        return np.where(left, decay, 1) / (1 + decay)
    if x.size < _VECTORISED:
        return np.reciprocal(np.exp(-x) + 1.0)
    work = np.negative(x)
    np.exp(work, out=work)
    work += 1
    return np.divide(1, work, out=work)


def sigmoid_backward(grad: np.ndarray, x: np.ndarray) -> np.ndarray:
    """`grad / (2 + 2 cosh(x))`."""
    if x.dtype.kind == "c":
        decay = np.exp(np.where(x.real < 0, x, -x))
        return grad * (decay / (1 + decay) ** 2)
    if x.size < _VECTORISED:
        half = np.cosh(x) + 1.0
        return grad / (half + half)
    work = np.exp(x)
    work += 1 / work
    work += 2
    return grad / work


def tanh_backward(grad: np.ndarray, x: np.ndarray) -> np.ndarray:
    """`grad / cosh(x) ** 2`."""
    if x.dtype.kind == "c":
        return sigmoid_backward(4 * grad, x + x)
    if x.size < _VECTORISED:
        cosh = np.cosh(x)
        return grad / cosh / cosh
    sech = np.exp(x)
    sech += 1 / sech
    np.divide(2, sech, out=sech)
    return grad * sech * sech


def root(x: np.ndarray, sign: int) -> np.ndarray:
    """`sqrt(1 + sign * x * x)`. A complex `x` may be so large that its square is out of range."""
    scale = np.where(abs(x) > 2.0**32, abs(x), 1) if x.dtype.kind == "c" else 1
    one, x = (1 / scale, x / scale) if x.dtype.kind == "c" else (1, x)
    return np.sqrt(one * one + x * x if sign > 0 else (one - x) * (one + x)) * scale


def sinc(x: np.ndarray) -> np.ndarray:
    # Near 0 the quotient is 1 to the last bit, so any tiny angle can stand in for 0 itself.
    angle = np.where(x == 0, np.finfo(x.dtype).eps, math.pi * x)
    return np.sin(angle) / angle


@np.errstate(all="ignore")
def sinc_derivative(x: np.ndarray, order: int) -> np.ndarray:
    """With t = pi x, differentiating t f = sin t gives t f(n) + n f(n-1) = sin(n) t.

    That recurrence cancels where |t| < n, and there the Taylor series converges quickly.
    """
    t = math.pi * np.asarray(x, np.promote_types(x.dtype, np.float64))
    sine, cosine = np.sin(t), np.cos(t)
    value = sine / t
    for n in range(1, order + 1):
        sine, cosine = cosine, -sine
        value = (sine - n * value) / t
    value = np.asarray(value)
    near = abs(t) < order
    small = t[near]
    square, series = small * small, 0
    for power in reversed(range(order % 2, 20 + 4 * order, 2)):
        sign = -1 if (power + order) % 4 else 1
        series = series * square + sign / (math.factorial(power) * (power + order + 1))
    value[near] = series * small if order % 2 else series
    return (value * math.pi**order).astype(x.dtype)
