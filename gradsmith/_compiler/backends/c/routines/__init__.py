"""Calls that a C template runs. Each template is filled with its shapes, as constants."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gradsmith._compiler.backends.c.builder import Builder
from gradsmith._compiler.backends.c.routines import attention, lookups, products, rows, windows
from gradsmith._compiler.ir import Call, Value


def lower(builder: Builder, call: Call) -> bool:
    """Only results that are kept for a backward kernel may be empty."""
    first = call.operands[0]
    if first.dtype not in (np.float32, np.float64) or not call.outputs[0].size:
        return False
    for name, argument in zip(call.operator.names, call.arguments, strict=True):
        if isinstance(argument, Value) and name != "kept" and not argument.size:
            return False
    kinds = (first.dtype, *map(np.dtype, (np.int64, np.int32, np.uint8, bool)))
    if any(value.dtype not in kinds for value in (*call.operands, *call.outputs)):
        return False
    return RULES[call.operator.name](builder, call)


def _each(names: str, rule: Callable[[Builder, Call], bool]) -> dict[str, Any]:
    return dict.fromkeys(names.split(), rule)


RULES: dict[str, Callable[[Builder, Call], bool]] = {
    **_each("matmul _matmul_ufunc mm bmm mv dot _project", products.matmul),
    **_each("softmax log_softmax _softmax_backward _log_softmax_backward", rows.softmax),
    **_each("logsumexp _shares", rows.softmax),
    **_each("_cross_entropy _cross_entropy_backward", rows.cross_entropy),
    **_each("_standardize _standardize_backward", rows.standardize),
    **_each("_attention _attention_backward", attention.attention),
    **_each("_convolution _convolution_transposed _convolution_weight", windows.convolution),
    **_each("_max_pool _spread_chosen", windows.max_pool),
    **_each("_avg_pool _avg_pool_backward", windows.avg_pool),
    **_each("embedding _add_rows index _index_backward", lookups.lookup),
    **_each("index_select _index_select_backward", lookups.lookup),
    **_each("gather _gather_backward _scatter_add", lookups.gather),
    **_each("cumsum _reverse_cumsum", rows.running_sum),
    **_each("argmax argmin", rows.position),
    "linear": products.linear,
    "_outer_sum": products.outer_sum,
}
