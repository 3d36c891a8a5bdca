"""How a person would write common operators in NumPy.

A kernel checks its arguments and picks a fast way for large arrays. In an export the checks have
been made and the shapes are known, so the plain call says the same and reads better.
"""

from __future__ import annotations

from gradsmith._compiler import ir
from gradsmith._compiler.backends.python.emitter import Emitter
from gradsmith._compiler.backends.python.spelling import (
    PRODUCT,
    SIGN,
    TIGHT,
    Text,
    called,
    dtype_name,
    infix,
    literal,
)
from runtime import kernels

IDIOMS = ir.Rules[Text]()


def _written(argument: object, emitter: Emitter) -> Text:
    return literal(argument, emitter.text)


def _dtype(value: ir.Value) -> list[str]:
    return [] if value.dtype.char == "d" else [dtype_name(value.dtype)]


@IDIOMS.on("full")
def _full(node: ir.Call, emitter: Emitter) -> Text | None:
    (size, fill, _), value = node.arguments, node.outputs[0]
    if not size:
        return called(dtype_name(value.dtype), _written(fill, emitter))
    shape = _written(size[0] if len(size) == 1 else size, emitter)
    if repr(fill) in ("0", "0.0", "1", "1.0"):
        return called("np.ones" if fill else "np.zeros", shape, *_dtype(value))
    return called("np.full", shape, _written(fill, emitter), dtype_name(value.dtype))


@IDIOMS.on("sum | mean")
def _reduction(node: ir.Call, emitter: Emitter) -> Text | None:
    terms, dim, keepdim, dtype = node.arguments
    is_mean = node.operator.name == "mean"  # NumPy's warns if there is nothing to average.
    if dtype or terms.dtype.char not in "dD" or not terms.shape:
        return None
    if is_mean and not (terms.is_static and terms.size):
        return None
    axes = kernels.axes.reduced(len(terms.shape), dim)
    options = [] if len(axes) == len(terms.shape) else [f"axis={axes if axes[1:] else axes[0]}"]
    method = f"{emitter.text(terms):tight}.{node.operator.name}"
    return called(method, *options, *["keepdims=True"] * keepdim)


@IDIOMS.on("reshape | squeeze | unsqueeze | flatten")
def _reshape(node: ir.Call, emitter: Emitter) -> Text | None:
    if not node.is_static:
        return None
    sizes = node.outputs[0].shape or [()]
    return called(f"{emitter.array(node.operands[0]):tight}.reshape", *sizes)


@IDIOMS.on("expand | _spread")
def _repeated(node: ir.Call, emitter: Emitter) -> Text | None:
    source, shape = node.operands[0], node.outputs[0].shape
    if not node.is_static:
        return None
    text = emitter.text(source)
    if node.operator.name == "_spread" and source.shape:
        kept = kernels.axes.kept_shape(shape, node.arguments[2])
        if kept != (1,) * (len(kept) - len(source.shape)) + source.shape:
            text = called(f"{text:tight}.reshape", *kept)
    return called("np.broadcast_to", text, shape)


@IDIOMS.on("transpose | permute")
def _transposed(node: ir.Call, emitter: Emitter) -> Text | None:
    source, ndim = node.operands[0], len(node.operands[0].shape)
    if ndim < 2:
        return None
    if node.operator.name == "permute":
        is_plain = ndim == 2 and node.arguments[1][0] % 2 == 1
        return Text(f"{emitter.text(source):tight}.T") if is_plain else None
    first, second = (axis % ndim for axis in node.arguments[1:])
    text = f"{emitter.text(source):tight}"
    return (
        Text(f"{text}.T")
        if ndim == 2 and first != second
        else called(f"{text}.swapaxes", first, second)
    )


@IDIOMS.on("stack | cat")
def _joined(node: ir.Call, emitter: Emitter) -> Text | None:
    parts, dim = node.arguments
    if len({len(part.shape) for part in parts}) > 1:
        return None
    function = "np.concatenate" if node.operator.name == "cat" else "np.stack"
    if function == "np.stack" and not parts[0].shape:
        return called("np.array", _written(parts, emitter))
    return called(function, _written(parts, emitter), *([f"axis={dim}"] if dim else []))


@IDIOMS.on("matmul | mm")
def _product(node: ir.Call, emitter: Emitter) -> Text | None:
    left, right = node.operands
    return infix(emitter.text(left), "@", PRODUCT, emitter.text(right))


@IDIOMS.on("index")
def _index(node: ir.Call, emitter: Emitter) -> Text | None:
    whole, indices = node.arguments
    if not whole.shape or not indices:
        return None
    items = ", ".join(":" if index is None else emitter.text(index).code for index in indices)
    return Text(f"{emitter.text(whole):tight}[{items}]")


@IDIOMS.on("where.self")
def _where(node: ir.Call, emitter: Emitter) -> Text | None:
    if not node.outputs[0].shape:
        return None
    return called("np.where", *map(emitter.text, node.operands))


@IDIOMS.on("_cast")
def _cast(node: ir.Call, emitter: Emitter) -> Text | None:
    source, dtype = node.operands[0], node.outputs[0].dtype
    if dtype.kind not in "fc":
        return None
    real = ".real" if source.dtype.kind == "c" and dtype.kind == "f" else ""
    return called(f"{emitter.array(source):tight}{real}.astype", dtype_name(dtype))


@IDIOMS.on("pow.Scalar")
def _power(node: ir.Call, emitter: Emitter) -> Text | None:
    base, exponent = node.arguments
    if base.dtype.kind != "f" or type(exponent) not in (int, float) or emitter.is_float(base):
        return None
    return Text(f"{emitter.text(base).at(TIGHT)} ** {_written(exponent, emitter)}", SIGN)
