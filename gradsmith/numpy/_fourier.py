"""`numpy.fft`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import ArrayLike

from gradsmith.numpy._array import Array, deliver, inexact, ndarray, wrap
from gradsmith.numpy._options import Axes
from gradsmith.numpy._registry import implements
from runtime.operators.registry import ops

_OPPOSITE = {None: "forward", "backward": "forward", "ortho": "ortho", "forward": "backward"}


def _line(name: str) -> Callable[..., Any]:
    def transform(
        a: ArrayLike,
        n: int | None = None,
        axis: int = -1,
        norm: str | None = None,
        out: Array | None = None,
    ) -> Any:
        a = inexact(a)
        axis = normalize_axis_index(axis, a.ndim)
        return deliver(wrap(getattr(ops, f"fft_{name}")(a._tensor, n, axis, norm)), out)

    return implements(getattr(np.fft, name))(transform)


fft, ifft, rfft, irfft = map(_line, ("fft", "ifft", "rfft", "irfft"))


@implements(np.fft.hfft)
def hfft(
    a: ArrayLike,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    out: Array | None = None,
) -> Any:
    return irfft(inexact(a).conj(), n, axis, _OPPOSITE.get(norm, norm), out)


@implements(np.fft.ihfft)
def ihfft(
    a: ArrayLike,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    out: Array | None = None,
) -> Any:
    return deliver(rfft(a, n, axis, _OPPOSITE.get(norm, norm)).conj(), out)


def _grid(name: str, default: Any) -> Callable[..., Any]:
    def transform(
        a: ArrayLike,
        s: Sequence[int] | None = None,
        axes: Any = default,
        norm: str | None = None,
        out: Array | None = None,
    ) -> Any:
        a = inexact(a)
        if axes is None:
            axes = range(a.ndim) if s is None else range(-len(s), 0)
        axes = normalize_axis_tuple(axes, a.ndim)
        return deliver(wrap(getattr(ops, f"fft_{name}n")(a._tensor, s, axes, norm)), out)

    return transform


for _name in ("fft", "ifft", "rfft", "irfft"):
    implements(getattr(np.fft, f"{_name}2"))(_grid(_name, (-2, -1)))
    implements(getattr(np.fft, f"{_name}n"))(_grid(_name, None))


def _shift(direction: int) -> Callable[..., Any]:
    def shift(x: ndarray, axes: Axes | None = None) -> Any:
        axes = tuple(range(x.ndim)) if axes is None else normalize_axis_tuple(axes, x.ndim)
        return np.roll(x, [direction * (x.shape[at] // 2) for at in axes], axes)

    return shift


implements(np.fft.fftshift)(_shift(1))
implements(np.fft.ifftshift)(_shift(-1))
