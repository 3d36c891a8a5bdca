"""Integer divisions and powers, whose kernels look at values before they compute."""

import numpy as np

from gradsmith._compiler.backends.c.builder import Builder
from gradsmith._compiler.backends.c.elements import C_TYPES, binary
from gradsmith._compiler.backends.c.steps import Buffer
from gradsmith._compiler.ir import Call, Value


def arithmetic(builder: Builder, call: Call, form: str, divides: bool = True) -> bool:
    result = call.outputs[0]
    if result.dtype.kind != "i" or any(value.dtype != result.dtype for value in call.operands):
        return False
    first, second = (
        builder.view(x) if isinstance(x, Value) else builder.constant(np.array(x, result.dtype))
        for x in call.arguments
    )
    known = second.buffer.constant
    if divides and (known is None or not known.all()):
        given, second = builder.dense(second), Buffer(second.shape, second.dtype).whole()
        builder.routine("divisor", [given], [second], count=second.size)
    formula = binary(f"({C_TYPES[result.dtype]}){form}", result.dtype)
    builder.map(formula, [first, second], builder.results(call))
    return True
