"""Convolution and pooling."""

import math

import numpy as np

from gradsmith._compiler.backends.c.builder import Builder
from gradsmith._compiler.backends.c.elements import binary
from gradsmith._compiler.backends.c.loops import tasks_for
from gradsmith._compiler.backends.c.routines.rules import on_floats
from gradsmith._compiler.backends.c.steps import Shape, scratch
from gradsmith._compiler.ir import Call, Value

_MOST_SCRATCH = 1 << 22  # Elements for each worker. NumPy's kernels work in blocks.
_WIDEST_POOL = 1 << 14  # A row of choices lies on the stack.
_WEIGHTS_FOR_POINT = 256  # With more, one product over the whole batch beats one for each image.


def _geometry(call: Call, size: Shape, output: Shape, kernel: Shape) -> dict[str, int]:
    """A window over one axis is one over an image of one row."""
    named = {"stride", "padding", "dilation"}.intersection(call.operator.names)
    options = {name: call.argument(name) for name in named}
    options.update(size=size, output=output, kernel=kernel)
    pairs = {name: (int(name != "padding"), *sizes)[-2:] for name, sizes in options.items()}
    return {
        f"{name}_{axis}": pair[at] for name, pair in pairs.items() for at, axis in enumerate("yx")
    }


@on_floats("_convolution(image, weight, bias)", makes="OUTPUT")
@on_floats("_convolution_transposed(output, weight)", makes="IMAGE")
@on_floats("_convolution_weight(output, image)", makes="WEIGHT")
def _convolution(
    call: Call, builder: Builder, makes: str, bias: Value | None = None, **given: Value
) -> bool:
    """Two of the image, the weight and the output are given, and the third is the result."""
    first, second, result = *call.operands[:2], call.outputs[0]
    image, weight, output = (given.get(name, result) for name in ("image", "weight", "output"))
    groups = call.argument("groups")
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
    partial = [scratch(tasks * weight.size, first.dtype)] * (result is weight)
    target = builder.define(result) if bias is None else builder.new(result.shape, first.dtype)
    builder.routine(
        "convolution",
        [builder.dense(first), builder.dense(second)],
        [target, scratch(tasks * room, first.dtype), *partial],
        result=makes,
        **dict(samples=samples, groups=groups, filters=filters, channels=channels),
        **dict(taps=taps, points=points, pitch=pitch, room=room, tasks=tasks, **sizes),
    )
    if bias is not None:
        shifts = builder.reshaped(builder.view(bias), (bias.size, *[1] * (len(result.shape) - 2)))
        builder.map(binary("{0} + {1}", first.dtype), [target, shifts], builder.results(call))
    return True


@on_floats("_max_pool", is_forward=True)
@on_floats("_spread_chosen", is_forward=False)
def _max_pool(call: Call, builder: Builder, is_forward: bool) -> bool:
    kernel = call.argument("kernel_size")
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
        builder.results(call),
        planes=planes,
        tasks=tasks_for(8 * choice.size * math.prod(kernel), planes),
        **_geometry(call, image.shape[-len(kernel) :], choice.shape[-len(kernel) :], kernel),
    )
    return True


@on_floats("_avg_pool", transposed=False)
@on_floats("_avg_pool_backward", transposed=True)
def _avg_pool(call: Call, builder: Builder, transposed: bool) -> bool:
    kernel = call.argument("kernel_size")
    image, means = (*call.operands, *call.outputs)[:: -1 if transposed else 1]
    if len(kernel) > 2:
        return False
    planes = math.prod(image.shape[: -len(kernel)])
    builder.routine(
        "avg_pool",
        [builder.dense(call.operands[0])],
        builder.results(call),
        transposed=transposed,
        divisor=call.argument("divisor") or 0,
        counts_padding=call.argument("count_include_pad"),
        planes=planes,
        tasks=tasks_for(8 * means.size * math.prod(kernel), planes),
        **_geometry(call, image.shape[-len(kernel) :], means.shape[-len(kernel) :], kernel),
    )
    return True
