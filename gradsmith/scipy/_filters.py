"""The linear filters of `scipy.signal`."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import signal

from gradsmith.frontend import original
from gradsmith.frontend.registry import implements
from gradsmith.func._implicit import Array
from gradsmith.numpy._array import lift
from gradsmith.scipy._solvers.systems import plain, solution

_PADDING: dict[str, Any] = {"fill": "constant", "wrap": "wrap", "symm": "symmetric"}


def _widened(x: Any, length: int) -> Any:
    return np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, length - x.shape[-1])])


def _convolved(taps: Any, x: Any, length: int) -> Any:
    """Along the last axis, in full. Zeros keep the rows apart, so that one call does them all."""
    rows = _widened(x, length)
    return np.convolve(rows.reshape(-1), taps)[: rows.size].reshape(rows.shape)


@implements(signal.lfilter)
def _lfilter(b: Any, a: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    """The output y solves a * y = b * x + zi, and what is left beyond its end is the final state."""
    found = signal.lfilter(*plain((b, a, x)), axis, plain(zi))
    b, a, x = np.atleast_1d(lift(b)), np.atleast_1d(lift(a)), np.moveaxis(lift(x), axis, -1)
    b, a, count = b / a[0], a / a[0], x.shape[-1]
    length, feedback = count + max(len(a), len(b)) - 1, plain(a)
    driven = _convolved(b, x, length)
    if zi is not None:
        driven = driven + _widened(np.moveaxis(lift(zi), axis, -1), length)

    def left_over(y: Any) -> Any:
        return driven - _convolved(a, y, length)

    def solve(right: Array, adjoint: bool) -> Any:
        if adjoint:
            return -signal.lfilter([1], feedback.conj(), right[..., ::-1])[..., ::-1]
        return -signal.lfilter([1], feedback, right)

    known = np.moveaxis(found if zi is None else found[0], axis, -1)
    y = solution("scipy.signal.lfilter", known, lambda y: left_over(y)[..., :count], solve)
    output = np.moveaxis(y, -1, axis)
    return output if zi is None else (output, np.moveaxis(left_over(y)[..., count:], -1, axis))


@implements(signal.lfilter_zi)
def _lfilter_zi(b: Any, a: Any) -> Any:
    """The state in which an input of 1 has always given the filter's gain."""
    b, a = np.atleast_1d(lift(b)), np.atleast_1d(lift(a))
    length = max(len(a), len(b))
    terms = (_widened(b, length) - _widened(a, length) * b.sum() / a.sum()) / a[0]
    return np.cumsum(terms[:0:-1])[::-1]


@implements(signal.sosfilt)
def _sosfilt(sos: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    signal.sosfilt(*plain((sos, x)), axis, plain(zi))  # It checks the arguments.
    states = []
    for at, section in enumerate(np.atleast_2d(lift(sos))):
        x = _lfilter(section[:3], section[3:], x, axis, None if zi is None else lift(zi)[at])
        if zi is not None:
            x, state = x
            states.append(state)
    return x if zi is None else (x, np.stack(states))


@implements(signal.convolve)
def _convolve(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Any:
    in1, in2 = lift(in1), lift(in2)
    if in1.ndim == in2.ndim == 1 and method != "fft" and (mode != "same" or len(in1) >= len(in2)):
        return np.convolve(in1, in2, mode)  # type: ignore[call-overload]
    return original(signal.fftconvolve)(in1, in2, mode)


@implements(signal.correlate)
def _correlate(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Any:
    return _convolve(in1, np.flip(lift(in2)).conj(), mode, method)


@implements(signal.convolve2d)
def _convolve2d(
    in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0
) -> Any:
    in1, in2 = lift(in1), lift(in2)
    if in1.ndim != 2 or in2.ndim != 2 or mode not in ("full", "same", "valid"):
        return NotImplemented
    if mode != "valid":
        widths = [(n - 1, n - 1) if mode == "full" else (n // 2, (n - 1) // 2) for n in in2.shape]
        outside = np.pad(np.zeros(in1.shape, bool), widths, constant_values=boundary == "fill")
        in1 = np.where(outside, fillvalue, np.pad(in1, widths, _PADDING[boundary]))
    return _convolve(in1, in2, "valid")
