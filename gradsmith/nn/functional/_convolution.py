"""Convolutions, their transposes, and the patches that they work on."""

from gradsmith.nn.functional._arguments import Ints, in_each_rank, is_batched, per_axis, per_channel
from runtime.operators.registry import ops
from runtime.tensor import Tensor


def unfold(
    input: Tensor, kernel_size: Ints, dilation: Ints = 1, padding: Ints = 0, stride: Ints = 1
) -> Tensor:
    """The patches of images, as the columns of one matrix for each image."""
    if not is_batched(input, 2, "unfold"):
        return unfold(input.unsqueeze(0), kernel_size, dilation, padding, stride).squeeze(0)
    kernel = per_axis(kernel_size, 2, "kernel_size")
    return ops._im2col(input, kernel, *_geometry(2, stride, padding, dilation))


def fold(
    input: Tensor,
    output_size: Ints,
    kernel_size: Ints,
    dilation: Ints = 1,
    padding: Ints = 0,
    stride: Ints = 1,
) -> Tensor:
    """Add patches into images: the transpose of `unfold`."""
    if not is_batched(input, 1, "fold"):
        return fold(
            input.unsqueeze(0), output_size, kernel_size, dilation, padding, stride
        ).squeeze(0)
    size, kernel = per_axis(output_size, 2, "output_size"), per_axis(kernel_size, 2, "kernel_size")
    return ops._col2im(input, size, kernel, *_geometry(2, stride, padding, dilation))


def _conv(
    rank: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Ints | str = 0,
    dilation: Ints = 1,
    groups: int = 1,
) -> Tensor:
    """Cross-correlate an input of shape ([batch,] channels, {axes}) with `weight`."""
    name = f"conv{rank}d"
    batched = is_batched(input, rank, name)
    kernel = _kernel_size(weight, rank, name)
    stride, widths, dilation = _geometry(
        rank, stride, 0 if isinstance(padding, str) else padding, dilation
    )
    if padding == "same":
        if any(s != 1 for s in stride):
            raise RuntimeError(f"{name}: padding='same' needs a stride of 1, got {stride}")
        totals = [d * (k - 1) for k, d in zip(kernel, dilation, strict=True)]
        widths = tuple(total // 2 for total in totals)
        if any(total % 2 for total in totals):  # The odd element goes after the input.
            input = ops._constant_pad(
                input, [w for total in totals[::-1] for w in (0, total % 2)], 0
            )
    elif isinstance(padding, str) and padding != "valid":
        raise RuntimeError(f"{name}: padding must be 'valid', 'same' or integers, got {padding!r}")
    result = ops._convolution(
        input if batched else input.unsqueeze(0), weight, bias, stride, widths, dilation, groups
    )
    return result if batched else result.squeeze(0)


def _conv_transpose(
    rank: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Ints = 0,
    output_padding: Ints = 0,
    groups: int = 1,
    dilation: Ints = 1,
) -> Tensor:
    """The transpose of `conv{rank}d` in its input."""
    name = f"conv_transpose{rank}d"
    batched = is_batched(input, rank, name)
    kernel = _kernel_size(weight, rank, name)
    stride, padding, dilation = _geometry(rank, stride, padding, dilation)
    if min(*stride, *dilation) < 1 or min(padding) < 0:
        raise RuntimeError(
            f"{name}: stride {stride} and dilation {dilation} must be positive, and padding "
            f"{padding} not negative"
        )
    extra = per_axis(output_padding, rank, "output_padding")
    if not all(0 <= e < max(s, d) for e, s, d in zip(extra, stride, dilation, strict=True)):
        raise RuntimeError(
            f"{name}: output_padding {extra} must be smaller than either stride {stride} or "
            f"dilation {dilation}, and not negative"
        )
    size = tuple(
        (n - 1) * s - 2 * p + d * (k - 1) + 1 + e
        for n, k, s, p, d, e in zip(
            input.shape[-rank:], kernel, stride, padding, dilation, extra, strict=True
        )
    )
    if min(size) < 1:
        raise RuntimeError(f"{name}: padding {padding} leaves an output of size {size}")
    input = input if batched else input.unsqueeze(0)
    # An output padding of a stride or more makes room for further windows, which hold zeros.
    if any(e >= s for e, s in zip(extra, stride, strict=True)):
        widths = [w for e, s in zip(extra[::-1], stride[::-1], strict=True) for w in (0, e // s)]
        input = ops._constant_pad(input, widths, 0)
    result = ops._convolution_transposed(input, weight, size, stride, padding, dilation, groups)
    if bias is not None:
        result = result + per_channel(bias, result, f"{name}: bias")
    return result if batched else result.squeeze(0)


conv1d, conv2d, conv3d = in_each_rank(_conv)
conv_transpose1d, conv_transpose2d, conv_transpose3d = in_each_rank(_conv_transpose)


def _kernel_size(weight: Tensor, rank: int, name: str) -> tuple[int, ...]:
    if weight.ndim != rank + 2:
        raise RuntimeError(
            f"{name}: expected a {rank + 2}D weight, got shape {tuple(weight.shape)}"
        )
    return tuple(weight.shape[2:])


def _geometry(
    rank: int, stride: Ints, padding: Ints, dilation: Ints
) -> tuple[tuple[int, ...], tuple[int, ...], tuple[int, ...]]:
    return (
        per_axis(stride, rank, "stride"),
        per_axis(padding, rank, "padding"),
        per_axis(dilation, rank, "dilation"),
    )
