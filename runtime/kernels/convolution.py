"""Convolution in any number of dimensions, and its two gradients, as matrix products.

The patches under the kernel become the columns of a matrix, a band of output rows at a time, so
that it stays in the cache. The batch axis lies last in memory, in the results too: a patch element
is then a long run to copy, and the whole batch takes one product.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from runtime.kernels import buffers, layouts, windows

Sizes = tuple[int, ...]

_BAND_BYTES = 1 << 20
_SHORT_RUN = 8
_FEW_FILTERS = 64
_FEWEST_COLUMNS = 512  # With fewer, BLAS spends its time repacking the weight.


def convolution(
    x: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    groups: int,
) -> Any:
    _check(x, weight, bias, groups, weight.shape[1] * groups, len(weight))
    kernel = weight.shape[2:]
    output = windows.output_size(x.shape[2:], kernel, stride, padding, dilation)
    result = buffers.empty((len(weight), *output, len(x)), x.dtype)
    matrix = _grouped(result, groups)
    shared = _rows_share_strips(len(x), len(weight) // groups, kernel, output, stride, dilation)
    filters = _grouped(_dense(weight.swapaxes(1, 2) if shared else weight), groups)[:, None]
    gather = _strip_columns if shared else _patch_columns
    for span, columns in gather(_padded(x, padding), kernel, output, stride, dilation, groups):
        np.matmul(filters, columns, _split(matrix[..., span], columns))
        if bias is not None:
            matrix[..., span] += bias.reshape(groups, -1, 1)
    return _batch_first(result)


def input_gradient(
    grad: np.ndarray,
    weight: np.ndarray,
    size: Sizes,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    groups: int,
) -> Any:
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
    for band, span, columns in _bands(_patches(padded, kernel, output, stride, dilation)):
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
) -> Any:
    """The transpose of `convolution` in its weight."""
    filters, channels, output = grad.shape[1], x.shape[1] // groups, grad.shape[2:]
    matrix = _grouped(_batch_last(grad), groups)
    shared = _rows_share_strips(len(x), filters // groups, kernel, output, stride, dilation)
    gather = _strip_columns if shared else _patch_columns
    total = buffers.zeros((groups, channels * math.prod(kernel), filters // groups), x.dtype)
    if filters // groups > _FEW_FILTERS:  # BLAS threads few better as columns than as rows.
        total = total.reshape(groups, filters // groups, total.shape[1]).swapaxes(1, 2)
    term = layouts.empty_like(total)
    for span, columns in gather(_padded(x, padding), kernel, output, stride, dilation, groups):
        pieces = _split(matrix[..., span], columns).swapaxes(2, 3)
        for row in range(columns.shape[1]):
            total += np.matmul(columns[:, row], pieces[:, row], term)
    total = total.swapaxes(1, 2)
    if shared:
        return buffers.copy(total.reshape(filters, kernel[0], channels, *kernel[1:]).swapaxes(1, 2))
    return _dense(total).reshape(filters, channels, *kernel)


def unfold(x: np.ndarray, kernel: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes) -> Any:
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
) -> Any:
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


def _batch_first(x: np.ndarray) -> Any:
    return x.transpose(-1, *range(x.ndim - 1))


def _batch_last(x: np.ndarray) -> Any:
    return _dense(x.transpose(*range(1, x.ndim), 0))


def _dense(x: np.ndarray) -> Any:
    return x if x.flags.c_contiguous else buffers.copy(x)


def _copy_runs(target: np.ndarray, source: np.ndarray) -> None:
    """Copy arrays whose last axis is dense. If it is short, it moves as a single element."""
    if 1 < source.shape[-1] < _SHORT_RUN:
        run = f"V{source.shape[-1] * source.itemsize}"
        target, source = target.view(run), source.view(run)
    target[...] = source


def _interior(size: Sizes, padding: Sizes) -> tuple[slice, ...]:
    return (slice(None), *(slice(p, p + n) for n, p in zip(size, padding, strict=True)))


def _padded(x: np.ndarray, padding: Sizes) -> Any:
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
) -> Any:
    """A view with the axes (channel, *position in the kernel, *window, batch)."""
    channel, *steps, sample = padded.strides
    within = (step * d for step, d in zip(steps, dilation, strict=True))
    between = (step * s for step, s in zip(steps, stride, strict=True))
    shape = (len(padded), *kernel, *output, padded.shape[-1])
    return as_strided(padded, shape, (channel, *within, *between, sample))


def _bands(patches: Any) -> Iterator[tuple[Any, slice, Any]]:
    """For each band of output rows: its patches, its columns' range and dense memory for them."""
    axis = patches.ndim // 2
    height, width = math.prod(patches.shape[:axis]), math.prod(patches.shape[axis + 1 :])
    wanted = max(_FEWEST_COLUMNS, _BAND_BYTES // max(1, height * patches.itemsize))
    rows = patches.shape[axis]
    step = min(rows, -(-wanted // max(1, width)))
    scratch = buffers.empty((height * step * width,), patches.dtype)
    for start in range(0, rows, step):
        band = patches[(*(slice(None),) * axis, slice(start, start + step))]
        span = slice(start * width, (start + step) * width)
        yield band, span, scratch[: band.size].reshape(band.shape)


def _patch_columns(
    padded: Any, kernel: Sizes, output: Sizes, stride: Sizes, dilation: Sizes, groups: int
) -> Iterator[tuple[slice, Any]]:
    """For each band, its range of columns and an array (group, 1, patch element, column)."""
    for band, span, columns in _bands(_patches(padded, kernel, output, stride, dilation)):
        _copy_runs(columns, band)
        yield span, _stacked(columns, groups)[:, None]


def _rows_share_strips(
    batch: int, filters: int, kernel: Sizes, output: Sizes, stride: Sizes, dilation: Sizes
) -> bool:
    """Whether patches overlap from row to row, and a row repays repacking the filters for it."""
    overlap = dilation[0] == 1 and stride[0] < kernel[0]
    return overlap and batch * math.prod(output[1:]) >= max(_FEWEST_COLUMNS // 8, 2 * filters)


def _strip_columns(
    padded: Any, kernel: Sizes, output: Sizes, stride: Sizes, dilation: Sizes, groups: int
) -> Iterator[tuple[slice, Any]]:
    """Like `_patch_columns`, with the axes (group, output row, patch element, column of the row).

    Each input row is unfolded once, along the other axes, into a strip. The patches of an output
    row are consecutive strips, so its matrix is a view, and the kernel's first axis comes before
    the channel within a patch.
    """
    rank, tall, step = len(kernel), kernel[0], stride[0]
    every_row = (padded.shape[1], *output[1:])
    source = _patches(padded, (1, *kernel[1:]), every_row, (1, *stride[1:]), dilation)[:, 0]
    source = source.reshape(groups, len(padded) // groups, *source.shape[1:])
    source = np.moveaxis(source, rank + 1, 1)
    height, width = math.prod(source.shape[2 : rank + 2]), math.prod(source.shape[rank + 2 :])
    fitting = _BAND_BYTES // max(1, groups * height * width * padded.itemsize * step)
    count = min(output[0], max(2 * tall, fitting))
    strips = buffers.empty((groups, (count - 1) * step + tall, *source.shape[2:]), padded.dtype)
    item = padded.itemsize
    strides = (strips.strides[0], step * height * width * item, width * item, item)
    for start in range(0, output[0], count):
        rows = min(count, output[0] - start)
        needed = (rows - 1) * step + tall
        _copy_runs(strips[:, :needed], source[:, start * step : start * step + needed])
        span = slice(start * width, (start + rows) * width)
        yield span, as_strided(strips, (groups, rows, tall * height, width), strides)


def _split(matrix: np.ndarray, columns: np.ndarray) -> Any:
    """`matrix`, cut side by side into one piece for each of the matrices in `columns`."""
    return matrix.reshape(*matrix.shape[:2], columns.shape[1], columns.shape[3]).swapaxes(1, 2)


def _grouped(x: np.ndarray, groups: int) -> Any:
    """One matrix for each group, with a row for each of its share of the first axis."""
    return x.reshape(groups, len(x) // groups, math.prod(x.shape[1:]))


def _stacked(columns: np.ndarray, groups: int) -> Any:
    axis = columns.ndim // 2
    height, width = math.prod(columns.shape[:axis]), math.prod(columns.shape[axis:])
    return columns.reshape(groups, height // groups, width)
