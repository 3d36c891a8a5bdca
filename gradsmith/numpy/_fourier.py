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
from gradsmith.numpy._ufuncs import reduced_axes
from runtime.operators.registry import ops


def _line(name: str) -> Callable[..., Any]:
    def transform(
        a: ArrayLike,
        n: int | None = None,
        axis: int = -1,
        norm: str | None = None,
        out: Array | None = None,
    ) -> Array:
        a = inexact(a)
        axis = normalize_axis_index(axis, a.ndim)
        return deliver(wrap(getattr(ops, f"fft_{name}")(a._tensor, n, axis, norm)), out)

    return transform


for _name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"):
    implements(getattr(np.fft, _name))(_line(_name))


def _grid(name: str, default: Axes | None) -> Callable[..., Any]:
    def transform(
        a: ArrayLike,
        s: Sequence[int] | None = None,
        axes: Axes | None = default,
        norm: str | None = None,
        out: Array | None = None,
    ) -> Array:
        a = inexact(a)
        if axes is None:
            axes = range(a.ndim) if s is None else range(-len(s), 0)
        axes = normalize_axis_tuple(axes, a.ndim)
        return deliver(wrap(getattr(ops, f"fft_{name}n")(a._tensor, s, axes, norm)), out)

    return transform


for _name in ("fft", "ifft", "rfft", "irfft"):
    implements(getattr(np.fft, f"{_name}2"))(_grid(_name, (-2, -1)))
    implements(getattr(np.fft, f"{_name}n"))(_grid(_name, None))


@implements(np.fft.fftshift)
def fftshift(x: ndarray, axes: Axes | None = None) -> ndarray:
    return wrap(ops.fft_fftshift(x._tensor, reduced_axes(axes, x.ndim)))


@implements(np.fft.ifftshift)
def ifftshift(x: ndarray, axes: Axes | None = None) -> ndarray:
    return wrap(ops.fft_ifftshift(x._tensor, reduced_axes(axes, x.ndim)))
