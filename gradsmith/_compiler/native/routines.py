"""Calls that a C template runs. Each template is filled with its shapes, as constants."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gradsmith._compiler.ir import Call, Value
from gradsmith._compiler.native.builder import Builder
from gradsmith._compiler.native.elements import binary, literal
from gradsmith._compiler.native.loops import tasks_for
from gradsmith._compiler.native.steps import Buffer, View

_BLAS_FROM = 1 << 18  # Multiplications. Below this, packing costs BLAS more than it gains.
_LARGE_STRIDED_ROWS = 1 << 12  # NumPy is faster across rows that are not contiguous.
_MOST_SCRATCH = 1 << 22  # Elements for each worker. NumPy's kernels work in blocks.
_WIDEST_POOL = 1 << 14  # A row of choices lies on the stack.
_WEIGHTS_FOR_POINT = 256  # With more, one product over the whole batch beats one for each image.
_QUERIES_PER_BLOCK = 64


def lower(builder: Builder, call: Call) -> bool:
    """Only results that are kept for a backward kernel may be empty."""
    first = call.operands[0]
    if first.dtype not in (np.float32, np.float64) or not call.outputs[0].size:
        return False
    for name, argument in zip(call.operator.names, call.arguments, strict=True):
        if isinstance(argument, Value) and name != "kept" and not argument.size:
            return False
    kinds = (first.dtype, np.dtype(np.int64), np.dtype(np.uint8))
    if any(value.dtype not in kinds for value in (*call.operands, *call.outputs)):
        return False
    return RULES[call.operator.name](builder, call)


def _scratch(count: int, dtype: Any) -> View:
    return Buffer((count,), np.dtype(dtype)).whole()


def _results(builder: Builder, call: Call) -> list[View]:
    return [builder.define(value) for value in call.outputs]


def _multiply(builder: Builder, a: View, b: View, result: View) -> None:
    """`a @ b`, for matrices or stacks of them."""
    (m, k), n = a.shape[-2:], b.shape[-1]
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    count = math.prod(batch)
    operands = []
    for view in (a, b):
        if m * n * k >= _BLAS_FROM and (1 not in view.strides[-2:] or min(view.strides[-2:]) <= 0):
            view = builder.dense(view)
        matrix = view.shape[-2:]
        operands.append(builder.reshaped(view.broadcast(batch + matrix), (count, *matrix)))
    a, b = operands
    large = m * n * k >= _BLAS_FROM
    builder.routine(
        "matmul",
        operands,
        [result],
        large=large,
        tasks=1 if large else tasks_for(count * m * n * k // 4, count),
        **dict(count=count, m=m, n=n, k=k),
        **dict(
            zip(["a_batch", "am", "ak", "b_batch", "bk", "bn"], a.strides + b.strides, strict=True)
        ),
    )


def _rows(builder: Builder, view: View) -> View:
    return builder.reshaped(view, (math.prod(view.shape[:-1]), view.shape[-1]))


def _matmul(builder: Builder, call: Call) -> bool:
    a, b = map(builder.view, call.operands)
    if a.dtype != b.dtype:
        return False
    if len(b.shape) == 1:
        # As a row times a matrix, a product with a vector fills the tiles.
        a, b = builder.reshaped(b, (1, b.size)), _rows(builder, a).permuted([1, 0])
    elif len(b.shape) == 2 or len(a.shape) == 1:
        a = _rows(builder, a)
    if 1 in (a.shape[-2], b.shape[-1]) and a.size * b.shape[-1] >= _BLAS_FROM >> 4:
        return False  # NumPy has BLAS's products with vectors.
    _multiply(builder, a, b, *_results(builder, call))
    return True


def _linear(builder: Builder, call: Call) -> bool:
    (x, weight, bias), result = call.arguments, call.outputs[0]
    product = builder.define(result) if bias is None else Buffer(result.shape, x.dtype).whole()
    _multiply(
        builder, _rows(builder, builder.view(x)), builder.view(weight).permuted([1, 0]), product
    )
    if bias is not None:
        terms = [product, builder.view(bias)]
        builder.map(binary("{0} + {1}", x.dtype), terms, _results(builder, call))
    return True


def _outer_sum(builder: Builder, call: Call) -> bool:
    a, b = (_rows(builder, builder.view(value)) for value in call.operands)
    _multiply(builder, a.permuted([1, 0]), b, *_results(builder, call))
    return True


def _along(shape: Sequence[int], dims: Any) -> dict[str, int] | None:
    """The sizes before, of and after some adjacent axes. None stands for all."""
    if not shape:
        return None
    axes = sorted(dim % len(shape) for dim in dims or range(len(shape)))
    start, end = axes[0], axes[-1] + 1
    outer, n, inner = (math.prod(shape[a:b]) for a, b in ((0, start), (start, end), (end, None)))
    return dict(outer=outer, n=n, inner=inner) if end - start == len(axes) else None


def _softmax(builder: Builder, call: Call) -> bool:
    name, source, dim = call.operator.name, call.operands[0], call.argument("dim")
    sizes = _along(source.shape, [dim] if isinstance(dim, int) else dim)
    if sizes is None or (sizes["inner"] > 1 and source.size >= _LARGE_STRIDED_ROWS):
        return False
    if any(value.shape != source.shape for value in call.operands):
        return False
    builder.routine(
        "softmax_backward" if name.endswith("backward") else "softmax",
        [*map(builder.dense, call.operands)],
        _results(builder, call),
        logarithm="log" in name,
        whole=name in ("logsumexp", "_shares"),
        tasks=tasks_for(16 * source.size, sizes["outer"]),
        **sizes,
    )
    return True


def _cross_entropy(builder: Builder, call: Call) -> bool:
    scores, labels = call.argument("self"), call.argument("target")
    is_forward = call.operator.name == "_cross_entropy"
    slopes = call.outputs[1] if is_forward else call.argument("slopes")
    if labels.dtype != np.int64 or slopes.shape != scores.shape:
        return False
    (rows, n), reduction = scores.shape, call.argument("reduction")
    reads = [scores, labels] if is_forward else [slopes, labels, call.arguments[0]]
    builder.routine(
        call.operator.name[1:],
        [*map(builder.dense, reads)],
        [*_results(builder, call), *[_scratch(rows, scores.dtype)] * is_forward],
        ignored=literal(np.int64(call.argument("ignore_index"))),
        each=reduction == "none",
        mean=reduction == "mean",
        tasks=tasks_for((16 if is_forward else 4) * scores.size, rows),
        **dict(rows=rows, n=n),
    )
    return True


def _standardize(builder: Builder, call: Call) -> bool:
    x, weight = call.argument("self"), call.argument("weight")
    is_forward = call.operator.name == "_standardize"
    bias = call.argument("bias") if is_forward else None
    dims = call.argument("dims")
    sizes = _along(x.shape, dims) if dims else None
    if (
        sizes is None
        or sizes["inner"] > 1
        or min(d % len(x.shape) for d in dims) + len(dims) != len(x.shape)
    ):
        return False
    if any(p is not None and p.shape != x.shape[-len(dims) :] for p in (weight, bias)):
        return False
    if not is_forward and call.arguments[0].shape != x.shape:
        return False
    others = [bias] if is_forward else map(call.argument, ["grad_output", "average", "variance"])
    reads = [builder.dense(value or x) for value in (x, weight, *others)]
    tasks, writes = tasks_for(16 * x.size, sizes["outer"]), _results(builder, call)
    builder.routine(
        call.operator.name[1:],
        reads,
        writes if is_forward else [*writes, _scratch(tasks * sizes["n"], np.float64)],
        weighted=weight is not None,
        biased=bias is not None,
        center=call.argument("center"),
        eps=literal(x.dtype.type(call.argument("eps"))),
        tasks=tasks,
        **sizes,
    )
    return True


def _attention(builder: Builder, call: Call) -> bool:
    """The backward computes the weights afresh, as NumPy's kernel does when nothing is kept."""
    is_forward = call.operator.name == "_attention"
    names = ["query", "key", "value", *["grad_output"] * (not is_forward)]
    query, key, value = map(call.argument, names[:3])
    (queries, depth), (keys, width) = query.shape[-2:], value.shape[-2:]
    padded = keys + -keys % 32 + 16
    room = padded * (depth + width + 2 * _QUERIES_PER_BLOCK)
    if call.argument("mask") is not None or room > _MOST_SCRATCH:
        return False
    if is_forward and builder.readers[call.outputs[1]] - {"_attention_backward"}:
        return False
    leading = (query.shape[0], math.prod(query.shape[1:-2]))

    def by_heads(view: View) -> View:
        view = view if view.strides[-1] == 1 else builder.dense(view)
        return builder.reshaped(view, leading + view.shape[-2:])

    reads = [by_heads(builder.view(call.argument(name))) for name in names]
    results = call.outputs[:1] if is_forward else call.outputs
    for result in results:
        if len(result.shape) == 4 and reads[0].strides[1] < reads[0].strides[2]:
            # Heads that were split from one row are usually joined again, which is then free.
            shape = tuple(result.shape[axis] for axis in (0, 2, 1, 3))
            builder.views[result] = Buffer(shape, result.dtype).whole().permuted([0, 2, 1, 3])
        else:
            builder.define(result)
    if is_forward:
        builder.views[call.outputs[1]] = builder.constant(np.empty(0, query.dtype))
    writes = [by_heads(builder.view(result)) for result in results]
    count = math.prod(leading)
    tasks = tasks_for(count * queries * keys * (depth + width) // 4, count)
    builder.routine(
        "attention",
        reads,
        [*writes, _scratch(tasks * room, query.dtype)],
        backward=not is_forward,
        strides=", ".join("{{{}, {}, {}}}".format(*view.strides) for view in (*reads, *writes)),
        causal=call.argument("causal"),
        scale=literal(query.dtype.type(call.argument("scale"))),
        **dict(count=count, heads=leading[1], queries=queries, keys=keys, depth=depth),
        **dict(width=width, padded=padded, room=room, block=_QUERIES_PER_BLOCK, tasks=tasks),
    )
    return True


def _geometry(call: Call, size: Any, output: Any, kernel: Any) -> dict[str, int]:
    """A window over one axis is one over an image of one row."""
    named: list[str] = [
        name for name in ("stride", "padding", "dilation") if name in call.operator.names
    ]
    options = {name: call.argument(name) for name in named}
    options.update(size=size, output=output, kernel=kernel)
    pairs = {name: (int(name != "padding"), *sizes)[-2:] for name, sizes in options.items()}
    return {
        f"{name}_{axis}": pair[at] for name, pair in pairs.items() for at, axis in enumerate("yx")
    }


def _convolution(builder: Builder, call: Call) -> bool:
    first, second, result = *call.operands[:2], call.outputs[0]
    name, groups = call.operator.name, call.argument("groups")
    image, weight, output = {
        "_convolution": (first, second, result),
        "_convolution_transposed": (result, second, first),
        "_convolution_weight": (second, result, first),
    }[name]
    samples, filters, channels = image.shape[0], weight.shape[0] // groups, weight.shape[1]
    taps, points = math.prod(weight.shape[1:]), math.prod(output.shape[2:])
    pitch = points + -points % 32 + 16
    if len(weight.shape) not in (3, 4) or len(image.shape) != len(weight.shape):
        return False
    sizes = _geometry(call, image.shape[2:], output.shape[2:], weight.shape[2:])
    for axis in "yx":
        reach = (sizes[f"output_{axis}"] - 1) * sizes[f"stride_{axis}"]
        reach += (sizes[f"kernel_{axis}"] - 1) * sizes[f"dilation_{axis}"] + 1
        sizes[f"frame_{axis}"] = max(reach, sizes[f"size_{axis}"] + sizes[f"padding_{axis}"])
    room = taps * pitch + sizes["frame_y"] * sizes["frame_x"] * channels
    room += -room % 16
    if room > _MOST_SCRATCH or any(value.dtype != first.dtype for value in call.operands):
        return False
    if points * _WEIGHTS_FOR_POINT < filters * taps:
        return False
    tasks = min(8, tasks_for(output.size * taps // 4, samples))
    partial = [_scratch(tasks * weight.size, first.dtype)] * (result is weight)
    bias = call.argument("bias") if name == "_convolution" else None
    target = builder.define(result) if bias is None else Buffer(result.shape, first.dtype).whole()
    builder.routine(
        "convolution",
        [builder.dense(first), builder.dense(second)],
        [target, _scratch(tasks * room, first.dtype), *partial],
        result="OUTPUT" if result is output else "IMAGE" if result is image else "WEIGHT",
        **dict(samples=samples, groups=groups, filters=filters, channels=channels),
        **dict(taps=taps, points=points, pitch=pitch, room=room, tasks=tasks, **sizes),
    )
    if bias is not None:
        shifts = builder.reshaped(builder.view(bias), (bias.size, *[1] * (len(result.shape) - 2)))
        builder.map(binary("{0} + {1}", first.dtype), [target, shifts], _results(builder, call))
    return True


def _max_pool(builder: Builder, call: Call) -> bool:
    kernel, is_forward = call.argument("kernel_size"), call.operator.name == "_max_pool"
    image, choice = (
        (call.operands[0], call.outputs[1]) if is_forward else (call.outputs[0], call.operands[1])
    )
    if len(kernel) > 2 or choice.dtype != np.uint8 or choice.shape[-1] > _WIDEST_POOL:
        return False
    if not is_forward and call.operands[0].shape != choice.shape:
        return False
    planes = math.prod(image.shape[: -len(kernel)])
    builder.routine(
        "max_pool" if is_forward else "spread_chosen",
        [*map(builder.dense, call.operands)],
        _results(builder, call),
        planes=planes,
        tasks=tasks_for(8 * choice.size * math.prod(kernel), planes),
        **_geometry(call, image.shape[-len(kernel) :], choice.shape[-len(kernel) :], kernel),
    )
    return True


def _avg_pool(builder: Builder, call: Call) -> bool:
    kernel, transposed = call.argument("kernel_size"), call.operator.name != "_avg_pool"
    image, means = (*call.operands, *call.outputs)[:: -1 if transposed else 1]
    if len(kernel) > 2:
        return False
    planes = math.prod(image.shape[: -len(kernel)])
    builder.routine(
        "avg_pool",
        [builder.dense(call.operands[0])],
        _results(builder, call),
        transposed=transposed,
        divisor=call.argument("divisor") or 0,
        counts_padding=call.argument("count_include_pad"),
        planes=planes,
        tasks=tasks_for(8 * means.size * math.prod(kernel), planes),
        **_geometry(call, image.shape[-len(kernel) :], means.shape[-len(kernel) :], kernel),
    )
    return True


def _lookup(builder: Builder, call: Call) -> bool:
    """Reading, or adding into, the slices at integer indices along adjacent axes."""
    name, source, result = call.operator.name, call.operands[0], call.outputs[0]
    adds = name not in ("embedding", "index", "index_select")
    table, indices = result if adds else source, call.operands[1:]
    wraps = name in ("index", "_index_backward")
    if wraps:
        axes = [at for at, index in enumerate(call.argument("indices")) if index is not None]
    else:
        axes = [call.argument("dim") if "select" in name else 0]
    sizes = _along(table.shape, axes) if axes else None
    if sizes is None or any(index.dtype != np.int64 or not index.size for index in indices):
        return False
    shape = np.broadcast_shapes(*[index.shape for index in indices])
    if sizes["outer"] * math.prod(shape) * sizes["inner"] != (source if adds else result).size:
        return False
    positions = [builder.dense(builder.view(index).broadcast(shape)) for index in indices]
    builder.routine(
        "lookup",
        [builder.dense(source), *positions],
        [*_results(builder, call), _scratch(math.prod(shape), np.int64)],
        extents=", ".join(str(table.shape[axis]) for axis in axes),
        **dict(axes=len(axes), count=math.prod(shape), adds=adds, wraps=wraps, **sizes),
    )
    return True


def _each(names: str, rule: Callable[[Builder, Call], bool]) -> dict[str, Any]:
    return dict.fromkeys(names.split(), rule)


RULES: dict[str, Callable[[Builder, Call], bool]] = {
    **_each("matmul _matmul_ufunc mm bmm mv dot _project", _matmul),
    **_each("softmax log_softmax _softmax_backward _log_softmax_backward", _softmax),
    **_each("logsumexp _shares", _softmax),
    **_each("_cross_entropy _cross_entropy_backward", _cross_entropy),
    **_each("_standardize _standardize_backward", _standardize),
    **_each("_attention _attention_backward", _attention),
    **_each("_convolution _convolution_transposed _convolution_weight", _convolution),
    **_each("_max_pool _spread_chosen", _max_pool),
    **_each("_avg_pool _avg_pool_backward", _avg_pool),
    **_each("embedding _add_rows index _index_backward", _lookup),
    **_each("index_select _index_select_backward", _lookup),
    "linear": _linear,
    "_outer_sum": _outer_sum,
}
