"""How a person would write common operators in NumPy.

A kernel checks its arguments and picks a fast way for large arrays. In an export the checks have
been made and the shapes are known, so the plain call says the same and reads better.
"""

from __future__ import annotations

from collections.abc import Sequence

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


@IDIOMS.on("sum(terms, _, _, None)")
def _sum(node: ir.Call, emitter: Emitter, terms: ir.Value, method: str = "sum") -> Text | None:
    if terms.dtype.char not in "dD" or not terms.shape:
        return None
    axes = kernels.axes.reduced(len(terms.shape), node.argument("dim"))
    options = [] if len(axes) == len(terms.shape) else [f"axis={axes if axes[1:] else axes[0]}"]
    options += ["keepdims=True"] * node.argument("keepdim")
    return called(f"{emitter.text(terms):tight}.{method}", *options)


@IDIOMS.on("mean(terms, _, _, None)")
def _mean(node: ir.Call, emitter: Emitter, terms: ir.Value) -> Text | None:
    """NumPy's warns if there is nothing to average."""
    return _sum(node, emitter, terms, "mean") if terms.is_static and terms.size else None


@IDIOMS.on("reshape | squeeze | unsqueeze | flatten")
def _reshape(node: ir.Call, emitter: Emitter) -> Text | None:
    if not node.is_static:
        return None
    sizes = node.outputs[0].shape or [()]
    return called(f"{emitter.array(node.operands[0]):tight}.reshape", *sizes)


@IDIOMS.on("expand(x)")
def _repeated(node: ir.Call, emitter: Emitter, x: ir.Value) -> Text | None:
    if not node.is_static:
        return None
    return called("np.broadcast_to", emitter.text(x), node.outputs[0].shape)


@IDIOMS.on("_spread(x, _, dim)")
def _spread(node: ir.Call, emitter: Emitter, x: ir.Value, dim: Sequence[int] | None) -> Text | None:
    if node.is_static and x.shape:
        kept = kernels.axes.kept_shape(shape := node.outputs[0].shape, dim)
        if kept != (1,) * (len(kept) - len(x.shape)) + x.shape:
            reshaped = called(f"{emitter.text(x):tight}.reshape", *kept)
            return called("np.broadcast_to", reshaped, shape)
    return _repeated(node, emitter, x)


@IDIOMS.on("permute(x, order)")
def _permuted(node: ir.Call, emitter: Emitter, x: ir.Value, order: Sequence[int]) -> Text | None:
    return Text(f"{emitter.text(x):tight}.T") if len(x.shape) == 2 and order[0] % 2 else None


@IDIOMS.on("transpose(x)")
def _transposed(node: ir.Call, emitter: Emitter, x: ir.Value) -> Text | None:
    if (ndim := len(x.shape)) < 2:
        return None
    first, second = (axis % ndim for axis in node.arguments[1:])
    if ndim == 2 and first != second:
        return Text(f"{emitter.text(x):tight}.T")
    return called(f"{emitter.text(x):tight}.swapaxes", first, second)


@IDIOMS.on("cat(parts)")
def _joined(
    node: ir.Call, emitter: Emitter, parts: list[ir.Value], function: str = "np.concatenate"
) -> Text | None:
    if len({len(part.shape) for part in parts}) > 1:
        return None
    dim = node.argument("dim")
    return called(function, _written(parts, emitter), *([f"axis={dim}"] if dim else []))


@IDIOMS.on("stack(parts)")
def _stacked(node: ir.Call, emitter: Emitter, parts: list[ir.Value]) -> Text | None:
    if parts[0].shape:
        return _joined(node, emitter, parts, "np.stack")
    return called("np.array", _written(parts, emitter))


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
