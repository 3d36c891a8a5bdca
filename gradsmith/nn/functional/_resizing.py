"""Padding, interpolation and other changes of an image's size."""

from collections.abc import Sequence

from gradsmith.nn.functional._arguments import Ints, per_axis
from gradsmith.nn.functional._pooling import _adaptive_average
from runtime.operators.registry import ops
from runtime.tensor import Tensor

# The filter along each axis, and the number of axes, of the modes that blend their neighbours.
_BLENDING = {
    "linear": ("linear", 1),
    "bilinear": ("linear", 2),
    "trilinear": ("linear", 3),
    "bicubic": ("cubic", 2),
}


def pad(
    input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> Tensor:
    """Pad by a (before, after) pair for each axis, from the last backwards. Negative widths crop.

    The modes are "constant", "reflect", "replicate" and "circular".
    """
    if mode == "constant":
        return ops._constant_pad(input, pad, 0 if value is None else value)
    if mode not in ("reflect", "replicate", "circular"):
        raise NotImplementedError(f"pad: unknown mode {mode!r}")
    if value:
        raise RuntimeError(f"pad: mode {mode!r} takes no value")
    if len(pad) % 2 or not 0 < len(pad) <= 2 * input.ndim:
        raise RuntimeError(
            f"pad: expected two widths for each of 1 to {input.ndim} dimensions, got {pad}"
        )
    for pair in range(len(pad) // 2):
        input = _pad_along(input, input.ndim - 1 - pair, pad[2 * pair], pad[2 * pair + 1], mode)
    return input


def interpolate(
    input: Tensor,
    size: Ints | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resize the axes after batch and channels, to `size` or by `scale_factor`.

    The modes are "nearest", "nearest-exact", "linear", "bilinear", "trilinear", "bicubic", "area".
    """
    old = tuple(input.shape[2:])
    kind, rank = _BLENDING.get(mode, (mode, len(old)))
    if mode not in (*_BLENDING, "nearest", "nearest-exact", "area"):
        raise NotImplementedError(f"interpolate: unknown mode {mode!r}")
    if rank != len(old) or not old:
        raise NotImplementedError(f"interpolate: mode {mode!r} does not fit a {input.ndim}D input")
    if align_corners is not None and mode not in _BLENDING:
        raise ValueError(f"interpolate: align_corners has no meaning for mode {mode!r}")
    if antialias and mode not in ("bilinear", "bicubic"):
        raise ValueError("interpolate: antialias needs mode 'bilinear' or 'bicubic'")
    new, steps = _sizes_and_steps(old, size, scale_factor, bool(recompute_scale_factor))
    if mode == "area":
        return _adaptive_average(input, new)
    for dim, (source, target, step) in enumerate(zip(old, new, steps, strict=True), 2):
        # Where a factor was rounded to the same or to twice the size, PyTorch forgets it.
        if (target == source and (kind in ("nearest", "linear") or antialias)) or (
            target == 2 * source and kind == "nearest"
        ):
            step = source / target
        input = ops._resample(
            input, dim, source, target, kind, step, bool(align_corners), antialias, False
        )
    return input


def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """Turn each r * r channels into blocks of r by r pixels."""
    r = upscale_factor
    if input.ndim < 3 or r < 1 or input.shape[-3] % (r * r):
        raise RuntimeError(
            f"pixel_shuffle: expected channels divisible by the square of {r} on the third axis "
            f"from the end, got shape {tuple(input.shape)}"
        )
    *batch, channels, height, width = input.shape
    channels //= r * r
    blocks = input.reshape(*batch, channels, r, r, height, width).movedim((-4, -3), (-3, -1))
    return ops.clone(blocks).reshape(*batch, channels, height * r, width * r)


def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """The inverse of `pixel_shuffle`."""
    r = downscale_factor
    if input.ndim < 3 or r < 1 or input.shape[-2] % r or input.shape[-1] % r:
        raise RuntimeError(
            f"pixel_unshuffle: expected (..., channels, height, width) with both sizes divisible "
            f"by {r}, got shape {tuple(input.shape)}"
        )
    *batch, channels, height, width = input.shape
    height, width = height // r, width // r
    blocks = input.reshape(*batch, channels, height, r, width, r).movedim((-3, -1), (-4, -3))
    return ops.clone(blocks).reshape(*batch, channels * r * r, height, width)


def channel_shuffle(input: Tensor, groups: int) -> Tensor:
    """Interleave the channels of `groups` equal groups."""
    if input.ndim < 3 or groups < 1 or input.shape[1] % groups:
        raise RuntimeError(
            f"channel_shuffle: the channels of shape {tuple(input.shape)} cannot form {groups} groups"
        )
    split = input.unflatten(1, (groups, input.shape[1] // groups))
    return ops.clone(split.transpose(1, 2)).flatten(1, 2)


def _pad_along(input: Tensor, dim: int, before: int, after: int, mode: str) -> Tensor:
    if mode == "circular":  # It wraps what is left after cropping. The others pad, and then crop.
        input, before, after = _crop(input, dim, before, after), max(before, 0), max(after, 0)
    n, left, right = input.shape[dim], max(before, 0), max(after, 0)
    if n == 0 or (mode != "replicate" and max(left, right) > n - (mode == "reflect")):
        raise RuntimeError(
            f"pad: widths ({before}, {after}) are too large to {mode!r}-pad dimension {dim}, "
            f"of size {n}"
        )
    if mode == "circular":
        head, tail = input.narrow(dim, n - left, left), input.narrow(dim, 0, right)
    elif mode == "reflect":
        head = input.narrow(dim, 1, left).flip(dim)
        tail = input.narrow(dim, n - 1 - right, right).flip(dim)
    else:
        outer, inner = input.shape[:dim], input.shape[dim + 1 :]
        head = input.narrow(dim, 0, 1).expand(*outer, left, *inner)
        tail = input.narrow(dim, n - 1, 1).expand(*outer, right, *inner)
    return _crop(ops.cat([head, input, tail], dim), dim, before, after)


def _crop(input: Tensor, dim: int, before: int, after: int) -> Tensor:
    if before >= 0 and after >= 0:
        return input
    untouched = (0, 0) * (input.ndim - 1 - dim)
    return ops._constant_pad(input, (*untouched, min(before, 0), min(after, 0)), 0)


def _sizes_and_steps(
    old: tuple[int, ...],
    size: Ints | None,
    scale_factor: float | Sequence[float] | None,
    recompute: bool,
) -> tuple[tuple[int, ...], list[float]]:
    """The new size, and along each axis the distance between new positions, in old ones."""
    if (size is None) == (scale_factor is None):
        raise ValueError("interpolate: give exactly one of size and scale_factor")
    if scale_factor is None:
        if recompute:
            raise ValueError("interpolate: recompute_scale_factor has no meaning beside size")
        new, factors = per_axis(size, len(old), "size"), []
    else:
        factors = (
            list(scale_factor) if isinstance(scale_factor, Sequence) else [scale_factor] * len(old)
        )
        if len(factors) != len(old):
            raise ValueError(f"interpolate: expected {len(old)} scale factors, got {scale_factor}")
        new = tuple(int(n * factor) for n, factor in zip(old, factors, strict=True))
    if min(*old, *new) < 1:
        raise RuntimeError(f"interpolate: sizes must be positive, got {old} to {new}")
    if factors and not recompute:
        return new, [1 / factor for factor in factors]
    return new, [source / target for source, target in zip(old, new, strict=True)]
