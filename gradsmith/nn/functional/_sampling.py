"""Reading images at arbitrary positions, as spatial transformers and warping do."""

import itertools
from collections.abc import Sequence

from runtime.operators.registry import ops
from runtime.tensor import Tensor


def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool | None = None) -> Tensor:
    """The `grid_sample` positions of images of shape `size`, under the affine maps `theta`."""
    rank = len(size) - 2
    if rank not in (2, 3) or theta.shape != (size[0], rank, rank + 1):
        raise ValueError(
            f"affine_grid: theta of shape {tuple(theta.shape)} does not fit size {tuple(size)}: "
            "expected (N, 2, 3) for (N, C, H, W), or (N, 3, 4) for (N, C, D, H, W)"
        )
    theta = theta.reshape(size[0], *(1,) * rank, rank, rank + 1)
    grid = theta[..., rank]
    for column, n in enumerate(reversed(size[2:])):
        centres = 2 * ops.arange(n, dtype=theta.dtype) + 1 - n
        centres = centres / (max(n - 1, 1) if align_corners else n)
        grid = grid + theta[..., column] * centres.reshape(n, *(1,) * (column + 1))
    return grid


def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    """The values of images or volumes at the (x, y[, z]) positions in `grid`, each in [-1, 1].

    The modes are "bilinear" and "nearest". Outside lie "zeros", the "border" or its "reflection".
    """
    if mode not in ("bilinear", "nearest"):
        raise NotImplementedError(
            f"grid_sample: mode must be 'bilinear' or 'nearest', got {mode!r}"
        )
    if padding_mode not in ("zeros", "border", "reflection"):
        raise ValueError(f"grid_sample: unknown padding_mode {padding_mode!r}")
    rank = input.ndim - 2
    if (
        rank not in (2, 3)
        or grid.ndim != input.ndim
        or (len(grid), grid.shape[-1]) != (len(input), rank)
    ):
        raise RuntimeError(
            f"grid_sample: a grid of shape {tuple(grid.shape)} does not fit an input of shape "
            f"{tuple(input.shape)}"
        )
    batch, channels, *size = input.shape
    along_axes = [
        _neighbours(_pixel_position(axis, n, padding_mode, bool(align_corners)), n, mode)
        for axis, n in zip(grid.flatten(1, -2).unsqueeze(1).unbind(-1)[::-1], size, strict=True)
    ]
    # Every position outside reads from a border of zeros.
    pixels = ops._constant_pad(input, (1, 1) * rank, 0).flatten(2)
    terms = []
    for corner in itertools.product(*along_axes):
        index, weight = corner[0]
        for (position, share), n in zip(corner[1:], size[1:], strict=True):
            index, weight = index * (n + 2) + position, weight * share
        terms.append(pixels.gather(2, index.expand(batch, channels, -1)) * weight)
    return sum(terms[1:], terms[0]).reshape(batch, channels, *grid.shape[1:-1])


def _pixel_position(coordinate: Tensor, n: int, padding_mode: str, align_corners: bool) -> Tensor:
    if padding_mode == "reflection":  # A triangle wave, which is the identity on [-1, 1].
        coordinate = ((coordinate - 1) % 4 - 2).abs() - 1
    position = (coordinate * (n - 1 if align_corners else n) + (n - 1)) / 2
    return position if padding_mode == "zeros" else ops.hardtanh(position, 0, n - 1)


def _neighbours(position: Tensor, n: int, mode: str) -> list[tuple[Tensor, Tensor]]:
    """The indices into the bordered axis that a position reads, each with its weight."""

    def index(pixel: Tensor) -> Tensor:
        return pixel.nan_to_num(-1).clamp(-1, n).long() + 1

    if mode == "nearest":
        return [(index(position.detach().round()), 1 + 0 * position)]
    below = position.detach().floor()
    return [(index(below), below + 1 - position), (index(below + 1), position - below)]
