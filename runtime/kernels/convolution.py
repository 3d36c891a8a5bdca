"""Convolution in any number of dimensions, and its two gradients, as matrix products.

The patches under the kernel become the columns of a matrix, a tile of the output at a time, so
that it stays in the cache. The batch axis lies last in memory, in the results too: a patch element
is then a long run to copy, and the whole batch takes one product.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from runtime.kernels import buffers, layouts, threads, windows

Sizes = tuple[int, ...]

_BAND_BYTES = 1 << 20
_SHORT_RUN = 8
_FEW_FILTERS = 64
_FEWEST_COLUMNS = 512  # With fewer, BLAS spends its time repacking the weight.
# Multiplications. OpenBLAS runs a product up to this size on one thread and packs nothing, which is
# twice as fast for few filters. So their tiles are that narrow, and threads share the tiles.
_UNPACKED = 1_000_000
_NARROWEST = 96  # Columns.
_SHARE = 1 << 24  # Multiplications, for each thread at the least.


class _Tile(NamedTuple):
    rows: slice
    span: slice  # Of the columns in each of those rows.
    source: np.ndarray
    arranged: Callable[[np.ndarray], np.ndarray]

    def columns(self) -> np.ndarray:
        """The patches, with the axes (group, row, patch element, column)."""
        dense = buffers.empty(self.source.shape, self.source.dtype)
        _copy_runs(dense, self.source)
        return self.arranged(dense)

    def of(self, matrix: np.ndarray) -> np.ndarray:
        """Its part of an array (group, filter, row, column), with the axes in the same order."""
        return matrix[:, :, self.rows, self.span].swapaxes(1, 2)


def convolution(
    x: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    groups: int,
) -> np.ndarray:
    _check(x, weight, bias, groups, weight.shape[1] * groups, len(weight))
    kernel = weight.shape[2:]
    output = windows.output_size(x.shape[2:], kernel, stride, padding, dilation)
    result = buffers.empty((len(weight), *output, len(x)), x.dtype)
    each = len(weight) // groups
    shared = _rows_share_strips(len(x), each, kernel, output, stride, dilation)
    matrix = _by_rows(result, groups, shared)
    filters = _grouped(_dense(weight.swapaxes(1, 2) if shared else weight), groups)[:, None]
    cut = _strip_tiles if shared else _patch_tiles
    tiles = list(cut(_padded(x, padding), kernel, output, stride, dilation, groups, each))

    def fill(tile: _Tile) -> None:
        part = np.matmul(filters, tile.columns(), tile.of(matrix))
        if bias is not None:
            part += bias.reshape(groups, 1, -1, 1)

    threads.each(fill, tiles, _workers(result, groups, filters.shape[-1]))
    return _batch_first(result)


def input_gradient(
    grad: np.ndarray,
    weight: np.ndarray,
    size: Sizes,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    groups: int,
) -> np.ndarray:
    """The transpose of `convolution` in its input, whose spatial axes have the given `size`."""
    _check(grad, weight, None, groups, len(weight), len(weight))
    kernel, output, channels = weight.shape[2:], grad.shape[2:], weight.shape[1] * groups
    margin = tuple(d * (k - 1) - p for k, p, d in zip(kernel, padding, dilation, strict=True))
    if (
        all(s == 1 and m >= 0 for s, m in zip(stride, margin, strict=True))
        and all(n == o + m - p for n, o, m, p in zip(size, output, margin, padding, strict=True))
        and _rows_share_strips(len(grad), weight.shape[1], kernel, size, stride, dilation)
        and 0 < len(weight) <= kernel[0] * channels
    ):
        # A convolution with the mirrored kernel then moves less memory than adding patches back.
        mirrored = np.flip(weight, tuple(range(2, weight.ndim)))
        mirrored = mirrored.reshape(groups, -1, *weight.shape[1:]).swapaxes(1, 2)
        mirrored = mirrored.reshape(channels, -1, *kernel)
        return convolution(grad, mirrored, None, stride, margin, dilation, groups)
    extent = tuple(n + 2 * p for n, p in zip(size, padding, strict=True))
    padded = buffers.zeros((channels, *extent, len(grad)), grad.dtype)
    filters = _grouped(_dense(weight), groups).swapaxes(1, 2)
    matrix = _grouped(_batch_last(grad), groups)
    # With gaps between windows, NumPy's inner loop is the batch, unless it is given one sample.
    runs = range(len(grad)) if stride[-1] > 1 and len(grad) < _SHORT_RUN else [slice(None)]
    for band, span in _bands(_patches(padded, kernel, output, stride, dilation)):
        columns = buffers.empty(band.shape, band.dtype)
        np.matmul(filters, matrix[..., span], _stacked(columns, groups))
        for position in np.ndindex(kernel):  # Patches overlap, but no position does with itself.
            for samples in runs:
                tap = (slice(None), *position, ..., samples)
                band[tap] += columns[tap]
    return _batch_first(padded[_interior(size, padding)])


def weight_gradient(
    grad: np.ndarray,
    x: np.ndarray,
    kernel: Sizes,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    groups: int,
) -> np.ndarray:
    """The transpose of `convolution` in its weight."""
    filters, channels, output = grad.shape[1], x.shape[1] // groups, grad.shape[2:]
    each, taps, grad = filters // groups, channels * math.prod(kernel), _batch_last(grad)
    shared = _rows_share_strips(len(x), each, kernel, output, stride, dilation)
    matrix = _by_rows(grad, groups, shared)
    cut = _strip_tiles if shared else _patch_tiles
    tiles = list(cut(_padded(x, padding), kernel, output, stride, dilation, groups, each))
    terms: dict[int, np.ndarray] = {}

    def multiply(at: int) -> None:
        terms[at] = (tiles[at].columns() @ tiles[at].of(matrix).mT).sum(1)

    total = buffers.zeros((groups, taps, each), x.dtype)
    if _widest(each * taps):
        threads.each(multiply, range(len(tiles)), _workers(grad, groups, taps))
        for at in range(len(tiles)):  # In order, so that the sum does not depend on the threads.
            total += terms[at]
    else:
        if each > _FEW_FILTERS:  # BLAS threads few better as columns than as rows.
            total = total.reshape(groups, each, taps).swapaxes(1, 2)
        term = layouts.empty_like(total)
        for tile in tiles:
            columns, pieces = tile.columns(), tile.of(matrix).mT
            for row in range(columns.shape[1]):
                total += np.matmul(columns[:, row], pieces[:, row], term)
    total = total.swapaxes(1, 2)
    if shared:
        return buffers.copy(total.reshape(filters, kernel[0], channels, *kernel[1:]).swapaxes(1, 2))
    return _dense(total).reshape(filters, channels, *kernel)


def unfold(
    x: np.ndarray, kernel: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes
) -> np.ndarray:
    """The patches of `x`, of shape (batch, channels * kernel positions, windows)."""
    size = x.shape[2:]
    output = windows.output_size(size, kernel, stride, padding, dilation)
    taps = windows.taps(size, output, kernel, stride, padding, dilation)
    result = buffers.zeros((*x.shape[:2], len(taps), *output), x.dtype)
    for position, (into, covered) in enumerate(taps):
        result[:, :, position][into] = x[covered]
    return result.reshape(len(x), x.shape[1] * len(taps), math.prod(output))


def fold(
    patches: np.ndarray, size: Sizes, kernel: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes
) -> np.ndarray:
    """The transpose of `unfold`."""
    output = windows.output_size(size, kernel, stride, padding, dilation)
    taps = windows.taps(size, output, kernel, stride, padding, dilation)
    batch, rows, count = patches.shape
    if rows % len(taps) or count != math.prod(output):
        raise ValueError(
            f"fold: expected a multiple of {len(taps)} rows and {math.prod(output)} patches "
            f"for an output of size {size}, got {rows} rows and {count} patches"
        )
    patches = patches.reshape(batch, rows // len(taps), len(taps), *output)
    result = buffers.zeros((*patches.shape[:2], *size), patches.dtype)
    for position, (into, covered) in enumerate(taps):
        result[covered] += patches[:, :, position][into]
    return result


def _check(
    x: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray | None,
    groups: int,
    inputs: int,
    filters: int,
) -> None:
    if groups < 1 or filters % groups:
        raise ValueError(f"a weight of shape {weight.shape} cannot be split into {groups} groups")
    if x.shape[1] != inputs:
        raise ValueError(
            f"with groups={groups} and a weight of shape {weight.shape}, expected the "
            f"input of shape {x.shape} to have {inputs} channels, but got {x.shape[1]}"
        )
    if bias is not None and bias.shape != (filters,):
        raise ValueError(f"expected a bias of shape ({filters},), got {bias.shape}")
    if x.dtype != weight.dtype or (bias is not None and bias.dtype != x.dtype):
        found = ", ".join(str(a.dtype) for a in (x, weight, bias) if a is not None)
        raise TypeError(f"input, weight and bias must have the same dtype, got {found}")


def _batch_first(x: np.ndarray) -> np.ndarray:
    return x.transpose(-1, *range(x.ndim - 1))


def _batch_last(x: np.ndarray) -> np.ndarray:
    return _dense(x.transpose(*range(1, x.ndim), 0))


def _dense(x: np.ndarray) -> np.ndarray:
    return x if x.flags.c_contiguous else buffers.copy(x)


def _copy_runs(target: np.ndarray, source: np.ndarray) -> None:
    """Copy arrays whose last axis is dense. If it is short, it moves as a single element."""
    if 1 < source.shape[-1] < _SHORT_RUN:
        run = f"V{source.shape[-1] * source.itemsize}"
        target, source = target.view(run), source.view(run)
    target[...] = source


def _interior(size: Sizes, padding: Sizes) -> tuple[slice, ...]:
    return (slice(None), *(slice(p, p + n) for n, p in zip(size, padding, strict=True)))


def _padded(x: np.ndarray, padding: Sizes) -> np.ndarray:
    """`x` with its batch axis last, in a border of zeros."""
    if not any(padding):
        return _batch_last(x)
    batch, channels, *size = x.shape
    result = buffers.zeros(
        (channels, *(n + 2 * p for n, p in zip(size, padding, strict=True)), batch), x.dtype
    )
    _batch_first(result[_interior(x.shape[2:], padding)])[...] = x
    return result


def _patches(
    padded: np.ndarray, kernel: Sizes, output: Sizes, stride: Sizes, dilation: Sizes
) -> np.ndarray:
    """A view with the axes (channel, *position in the kernel, *window, batch)."""
    channel, *steps, sample = padded.strides
    within = (step * d for step, d in zip(steps, dilation, strict=True))
    between = (step * s for step, s in zip(steps, stride, strict=True))
    shape = (len(padded), *kernel, *output, padded.shape[-1])
    return as_strided(padded, shape, (channel, *within, *between, sample))


def _widest(weights: int) -> int:
    """The columns of a tile that BLAS does not pack, or 0 if there would be too few."""
    return columns if (columns := _UNPACKED // max(1, weights)) >= _NARROWEST else 0


def _workers(output: np.ndarray, groups: int, taps: int) -> int:
    """For many filters, BLAS's own threads do better."""
    is_narrow = _widest(len(output) // groups * taps)
    return threads.count(output.size * taps // _SHARE) if is_narrow else 1


def _bands(patches: np.ndarray) -> Iterator[tuple[np.ndarray, slice]]:
    """For each band of output rows, its patches and its columns' range."""
    axis = patches.ndim // 2
    height, width = math.prod(patches.shape[:axis]), math.prod(patches.shape[axis + 1 :])
    wanted = max(_FEWEST_COLUMNS, _BAND_BYTES // max(1, height * patches.itemsize))
    rows = patches.shape[axis]
    step = min(rows, -(-wanted // max(1, width)))
    for start in range(0, rows, step):
        band = patches[(*(slice(None),) * axis, slice(start, start + step))]
        yield band, slice(start * width, (start + step) * width)


def _patch_tiles(
    padded: np.ndarray,
    kernel: Sizes,
    output: Sizes,
    stride: Sizes,
    dilation: Sizes,
    groups: int,
    filters: int,
) -> Iterator[_Tile]:
    """Bands of the output, all of which counts as one row."""
    for band, span in _bands(_patches(padded, kernel, output, stride, dilation)):
        yield _Tile(slice(None), span, band, lambda dense: _stacked(dense, groups)[:, None])


def _rows_share_strips(
    batch: int, filters: int, kernel: Sizes, output: Sizes, stride: Sizes, dilation: Sizes
) -> bool:
    """Whether patches overlap from row to row, and a row repays repacking the filters for it."""
    overlap = dilation[0] == 1 and stride[0] < kernel[0]
    return overlap and batch * math.prod(output[1:]) >= max(_FEWEST_COLUMNS // 8, 2 * filters)


def _strip_tiles(
    padded: np.ndarray,
    kernel: Sizes,
    output: Sizes,
    stride: Sizes,
    dilation: Sizes,
    groups: int,
    filters: int,
) -> Iterator[_Tile]:
    """Each input row is unfolded once, along the other axes, into a strip.

    The patches of an output row are consecutive strips, so its matrix is a view, and the kernel's
    first axis comes before the channel within a patch.
    """
    rank, tall, step, item = len(kernel), kernel[0], stride[0], padded.itemsize
    every_row = (padded.shape[1], *output[1:])
    source = _patches(padded, (1, *kernel[1:]), every_row, (1, *stride[1:]), dilation)[:, 0]
    source = source.reshape(groups, len(padded) // groups, *source.shape[1:])
    source = np.moveaxis(source, rank + 1, 1)
    height, across = math.prod(source.shape[2 : rank + 2]), source.shape[rank + 2]
    unit = math.prod(source.shape[rank + 3 :])
    taken = min(across, _widest(filters * tall * height) // max(1, unit) or across)
    taken -= taken % 2 * (2 < taken < across)  # An even number fills more vectors.
    fitting = _BAND_BYTES // max(1, 2 * groups * height * taken * unit * item * step)
    count = min(output[0], max(4 * tall if taken < across else 2 * tall, fitting))
    count = -(-output[0] // -(-output[0] // count))

    def arranged(strips: np.ndarray) -> np.ndarray:
        rows, width = (strips.shape[1] - tall) // step + 1, strips.shape[rank + 2] * unit
        strides = (strips.strides[0], step * height * width * item, width * item, item)
        return np.ndarray((groups, rows, tall * height, width), strips.dtype, strips, 0, strides)

    for top, left in itertools.product(range(0, output[0], count), range(0, across, taken)):
        bottom = min(top + count, output[0])
        strips = source[:, top * step : (bottom - 1) * step + tall]
        strips = strips[(*[slice(None)] * (rank + 2), slice(left, left + taken))]
        yield _Tile(slice(top, bottom), slice(left * unit, (left + taken) * unit), strips, arranged)


def _by_rows(x: np.ndarray, groups: int, has_rows: bool) -> np.ndarray:
    """An output with its batch last, as (group, filter, row, column)."""
    rows = x.shape[1] if has_rows else 1
    return x.reshape(groups, len(x) // groups, rows, math.prod(x.shape[1:]) // rows)


def _grouped(x: np.ndarray, groups: int) -> np.ndarray:
    """One matrix for each group, with a row for each of its share of the first axis."""
    return x.reshape(groups, len(x) // groups, math.prod(x.shape[1:]))


def _stacked(columns: np.ndarray, groups: int) -> np.ndarray:
    axis = columns.ndim // 2
    height, width = math.prod(columns.shape[:axis]), math.prod(columns.shape[axis:])
    return columns.reshape(groups, height // groups, width)
