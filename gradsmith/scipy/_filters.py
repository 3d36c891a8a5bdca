"""The linear filters of `scipy.signal`."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import signal

from gradsmith.frontend import original
from gradsmith.frontend.assumptions import assumed
from gradsmith.frontend.registry import implements
from gradsmith.numpy._array import Array, lift, wrap
from gradsmith.numpy._shapes import moveaxis
from gradsmith.scipy._operands import tensors
from runtime.operators.registry import ops

_PADDING: dict[str, Any] = {"fill": "constant", "wrap": "wrap", "symm": "symmetric"}


def _widened(x: Array, length: int) -> Array:
    return np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, length - x.shape[-1])])


def _convolved(taps: Array, x: Array, length: int) -> Array:
    """Along the last axis, in full. Zeros keep the rows apart, so that one call does them all."""
    rows = _widened(x, length)
    return np.convolve(rows.reshape(-1), taps)[: rows.size].reshape(rows.shape)


@implements(signal.lfilter)
def _lfilter(
    b: ArrayLike, a: ArrayLike, x: ArrayLike, axis: int = -1, zi: ArrayLike | None = None
) -> Any:
    """The output y solves a * y = b * x + zi, and what is left beyond its end is the final state."""
    b, a, x = (np.atleast_1d(wrap(tensor)) for tensor in tensors(b, a, x))
    b, a, x = b / a[0], a / a[0], moveaxis(x, axis, -1)
    count, memory = x.shape[-1], max(len(a), len(b)) - 1
    driven = _convolved(b, x, count + memory)
    if zi is not None:
        zi = moveaxis(lift(zi), axis, -1)
        if zi.shape[-1] != memory or zi.ndim != x.ndim:
            raise ValueError(
                f"lfilter: zi must have {x.ndim} axes, and {memory} values along `axis`"
            )
        driven = driven + _widened(zi, count + memory)
    columns = driven[..., :count].reshape(-1, count).T
    y = wrap(ops._recursive_filter(*tensors(columns, a))).T.reshape(x.shape)
    if zi is None:
        return moveaxis(y, -1, axis)
    left_over = (driven - _convolved(a, y, count + memory))[..., count:]
    return moveaxis(y, -1, axis), moveaxis(left_over, -1, axis)


@implements(signal.lfilter_zi)
def _lfilter_zi(b: ArrayLike, a: ArrayLike) -> Array:
    """The state in which an input of 1 has always given the filter's gain."""
    b, a = np.atleast_1d(lift(b)), np.atleast_1d(lift(a))
    length = max(len(a), len(b))
    terms = (_widened(b, length) - _widened(a, length) * b.sum() / a.sum()) / a[0]
    return np.cumsum(terms[:0:-1])[::-1]


@implements(signal.sosfilt)
def _sosfilt(sos: ArrayLike, x: ArrayLike, axis: int = -1, zi: ArrayLike | None = None) -> Any:
    if lift(sos).shape[-1] != 6:
        raise ValueError("sos array must be shape (n_sections, 6)")
    states = []
    for at, section in enumerate(np.atleast_2d(lift(sos))):
        x = _lfilter(section[:3], section[3:], x, axis, None if zi is None else lift(zi)[at])
        if zi is not None:
            x, state = x
            states.append(state)
    return x if zi is None else (x, np.stack(states))


@implements(signal.sosfiltfilt)
def _sosfiltfilt(
    sos: ArrayLike,
    x: ArrayLike,
    axis: int = -1,
    padtype: str | None = "odd",
    padlen: int | None = None,
) -> Array:
    sos, x = np.atleast_2d(lift(sos)), moveaxis(lift(x), axis, -1)
    if padlen is None:  # A section of the first order counts for one tap less.
        zeros = (sum(bool(assumed(tap == 0)) for tap in sos[:, at]) for at in (2, 5))
        padlen = 3 * (2 * len(sos) + 1 - min(zeros))
    edge = padlen if padtype else 0
    if x.shape[-1] <= edge:
        raise ValueError(f"The length of the input vector x must be greater than padlen, {edge}.")
    if edge:
        ends = {"odd": (2, -1), "even": (0, 1), "constant": (1, 0)}[str(padtype)]
        before = ends[0] * x[..., :1] + ends[1] * x[..., edge:0:-1]
        after = ends[0] * x[..., -1:] + ends[1] * x[..., -2 : -edge - 2 : -1]
        x = np.concatenate([before, x, after], -1)
    gains = np.cumprod(np.concatenate([[1], sos[:-1, :3].sum(1) / sos[:-1, 3:].sum(1)]))
    rest = np.stack([_lfilter_zi(row[:3], row[3:]) for row in sos]) * gains[:, None]
    rest = rest.reshape(len(sos), *[1] * (x.ndim - 1), 2)
    for _ in range(2):
        x = _sosfilt(sos, x, -1, rest * x[..., :1])[0][..., ::-1]
    return moveaxis(x[..., edge : x.shape[-1] - edge], -1, axis)


@implements(signal.convolve)
def _convolve(in1: ArrayLike, in2: ArrayLike, mode: str = "full", method: str = "auto") -> Array:
    in1, in2 = lift(in1), lift(in2)
    if in1.ndim == in2.ndim == 1 and method != "fft" and (mode != "same" or len(in1) >= len(in2)):
        return np.convolve(in1, in2, mode)  # type: ignore[call-overload]
    return original(signal.fftconvolve)(in1, in2, mode)


@implements(signal.correlate)
def _correlate(in1: ArrayLike, in2: ArrayLike, mode: str = "full", method: str = "auto") -> Array:
    return _convolve(in1, np.flip(lift(in2)).conj(), mode, method)


def _in_a_plane(
    is_correlation: bool,
    /,
    in1: ArrayLike,
    in2: ArrayLike,
    mode: str = "full",
    boundary: str = "fill",
    fillvalue: ArrayLike = 0,
) -> Any:
    in1, in2 = lift(in1), lift(in2)
    if in1.ndim != 2 or in2.ndim != 2 or mode not in ("full", "same", "valid"):
        return NotImplemented
    if mode != "valid":
        widths = [(n - 1, n - 1) if mode == "full" else (n // 2, (n - 1) // 2) for n in in2.shape]
        widths = [(after, before) for before, after in widths] if is_correlation else widths
        outside = np.pad(np.zeros(in1.shape, bool), widths, constant_values=boundary == "fill")
        in1 = np.where(outside, fillvalue, np.pad(in1, widths, _PADDING[boundary]))
    return (_correlate if is_correlation else _convolve)(in1, in2, "valid")


implements(signal.convolve2d)(partial(_in_a_plane, False))
implements(signal.correlate2d)(partial(_in_a_plane, True))
