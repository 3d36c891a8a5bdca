"""The loops over time of LSTMs and GRUs."""

import numpy as np

from gradsmith._compiler.backends.c.builder import Builder
from gradsmith._compiler.backends.c.loops import tasks_for
from gradsmith._compiler.backends.c.routines import products
from gradsmith._compiler.backends.c.routines.rules import on_floats
from gradsmith._compiler.backends.c.steps import scratch
from gradsmith._compiler.ir import Call

_PANEL = 32  # Columns of the weight that lie together.
_ROWS = 16  # Samples for each task, which reads the whole weight at every step.


@on_floats("_lstm | _gru", is_forward=True)
@on_floats("_lstm_backward | _gru_backward", is_forward=False)
def _through_time(call: Call, builder: Builder, is_forward: bool) -> bool:
    given = dict(zip(call.operator.names, call.arguments, strict=True))
    weight, (steps, batch, _) = given["weight"], call.operands[0].shape
    (rows, width), dtype = weight.shape, weight.dtype
    if any(value.dtype != dtype for value in call.operands):
        return False
    if any(given[name].shape != (batch, width) for name in ("hidden", "cell") if name in given):
        return False
    given.setdefault("cell", given["hidden"])  # A GRU reads neither this nor `cells`.
    if is_forward:
        bias = given.get("bias")
        gates = given.get("gates") or products.projected(builder, given["input"], given["entering"])
        reads = [*map(builder.dense, [gates, given["hidden"], given["cell"]])]
        reads.append(builder.dense(bias) if bias else builder.constant(np.zeros(rows, dtype)))
    else:
        names = ["grad_hiddens", "grad_cells", "cell", "hiddens", "cells", "kept"]
        reads = [builder.dense(given.get(name, given["hiddens"])) for name in names]
    pieces = max(batch // _ROWS, min(2, 2 * batch // _ROWS), 1)
    padded = width + -width % _PANEL
    builder.routine(
        "recurrent" if is_forward else "recurrent_backward",
        [builder.dense(weight), *reads],
        [scratch(rows * padded, dtype), *builder.results(call)],
        tasks=tasks_for(steps * batch * weight.size // 4, min(8, pieces)),
        **dict(steps=steps, batch=batch, width=width, gates=rows // width),
        **dict(panel=_PANEL, padded=padded),
    )
    return True
