"""The arguments of discrete Fourier transforms. SciPy computes the transforms."""

from collections.abc import Sequence

import numpy as np
import scipy.fft

_OPPOSITE = {None: "forward", "backward": "forward", "forward": "backward", "ortho": "ortho"}


def opposite(norm: str | None) -> str:
    """The `norm` under which the transform in the other direction has the same scale."""
    if norm not in _OPPOSITE:
        raise ValueError("norm must be 'backward', 'forward' or 'ortho'")
    return _OPPOSITE[norm]


def extent(
    shape: Sequence[int],
    sizes: tuple[int, ...] | None,
    dims: tuple[int, ...],
    from_half: bool = False,
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The axes to transform, and the length of the signal along each.

    With `from_half`, the last of those axes holds only the non-negative frequencies.
    """
    if dims is None:
        dims = range(-len(shape if sizes is None else sizes), 0)
    axes = np.lib.array_utils.normalize_axis_tuple(tuple(dims), len(shape), "dim")
    sizes = (-1,) * len(axes) if sizes is None else sizes
    if len(sizes) != len(axes):
        raise ValueError("s and dim must have the same length")
    natural = [shape[axis] for axis in axes]
    if from_half and axes:
        natural[-1] = 2 * (natural[-1] - 1)
    lengths = tuple(own if size == -1 else size for own, size in zip(natural, sizes, strict=True))
    if min(lengths, default=1) < 1:
        raise ValueError(f"a transform needs at least one point, not {min(lengths)}")
    return axes, lengths


def transform(x: np.ndarray, axes: tuple[int, ...], norm: str | None, inverse: bool) -> np.ndarray:
    if not axes:
        opposite(norm)
        return x.astype(np.promote_types(x.dtype, np.complex64))
    if len(axes) == 1:
        return (scipy.fft.ifft if inverse else scipy.fft.fft)(x, None, axes[0], norm)
    return (scipy.fft.ifftn if inverse else scipy.fft.fftn)(x, None, axes, norm)


def to_half(x: np.ndarray, axes: tuple[int, ...], norm: str | None) -> np.ndarray:
    if x.dtype.kind == "c":
        raise TypeError("expected a real tensor")
    if len(axes) == 1:
        return scipy.fft.rfft(x, None, axes[0], norm)
    return scipy.fft.rfftn(x, None, axes, norm)


def from_half(x: np.ndarray, axes: tuple[int, ...], norm: str | None, length: int) -> np.ndarray:
    if len(axes) == 1:
        return scipy.fft.irfft(x, length, axes[0], norm)
    return scipy.fft.irfftn(x, [*(x.shape[axis] for axis in axes[:-1]), length], axes, norm)


def scale_paired(x: np.ndarray, axis: int, length: int, factor: float) -> np.ndarray:
    """Scale the frequencies that also stand for their negatives: all but 0 and Nyquist's."""
    result = np.array(x)
    result.swapaxes(axis, 0)[1 : (length + 1) // 2] *= factor
    return result


def frequencies(count: int, spacing: float, dtype: np.dtype, half: bool) -> np.ndarray:
    if count < 0 or dtype.kind not in "fc":
        raise ValueError("expected a count that is not negative, and a floating-point dtype")
    cycles = np.arange(count // 2 + 1 if half else count)
    if not half:
        cycles[(count + 1) // 2 :] -= count
    with np.errstate(all="ignore"):
        return (cycles / (count * spacing)).astype(dtype)
