"""Products whose lengths vary, as sums that fuse with the loops around them."""

from gradsmith._compiler import ir
from gradsmith._compiler.backends.c.builder import Builder, sliced
from gradsmith._compiler.backends.c.elements import binary
from gradsmith._compiler.ir import Call, Value

RULES = ir.Rules[bool]()


@RULES.on("(matmul | mm | bmm | mv | dot | _project)(a, b)")
def _product(call: Call, builder: Builder, a: Value, b: Value) -> bool | None:
    result, left, right = call.outputs[0], builder.view(a), builder.view(b)
    if call.is_static or not a.dtype == b.dtype == result.dtype or a.dtype.kind not in "fi":
        return None
    left = sliced(left, (..., None) if len(a.shape) > 1 else (None, ..., None))
    right = sliced(right, (..., None, slice(None), slice(None) if len(b.shape) > 1 else None))
    builder.require(left.shape[-2], "==", right.shape[-2])
    shape = builder.common_shape([left, right])
    reads = [builder.fitted(left, shape), builder.fitted(right, shape)]
    kept = (*shape[:-2], 1, shape[-1])
    total = builder.combined("sum", binary("{0} * {1}", a.dtype), reads, kept, a.dtype)
    builder.views[result] = builder.reshaped(total, builder.shape(result))
    return True
