"""The table of hand-written routines, and the operators that each serves.

A routine adds its steps to the builder, or returns False to leave the call to the general rules.
Most fill a C template with the call's shapes, as constants.
"""

from collections.abc import Callable, Sequence

import numpy as np

from gradsmith._compiler import ir
from gradsmith._compiler.backends.c.builder import Builder, fits
from gradsmith._compiler.backends.c.routines import (
    attention,
    copies,
    integers,
    lookups,
    matrices,
    products,
    recurrent,
    rows,
    windows,
)

_Routine = Callable[..., bool]  # It takes the builder, the call, and the options of its row.
_Row = tuple[str, _Routine, dict[str, object]]

_INTEGERS: list[_Row] = [
    ("floor_divide", integers.arithmetic, {"form": "gs_quotient({0}, {1})"}),
    ("remainder", integers.arithmetic, {"form": "gs_remainder({0}, {1})"}),
    ("pow", integers.arithmetic, {"form": "integer_power({0}, {1})", "divides": False}),
]
# For floats in long rows that lie last. On any others, the entry's composite is faster.
_ROWS: list[_Row] = [
    ("softmax", rows.softmax, {}),
    ("log_softmax", rows.softmax, {"logarithm": True}),
    ("_shares", rows.softmax, {"whole": True}),
    ("logsumexp", rows.softmax, {"whole": True, "logarithm": True}),
    ("_softmax_backward", rows.softmax, {"template": "softmax_backward"}),
    ("_log_softmax_backward", rows.softmax, {"template": "softmax_backward", "logarithm": True}),
    ("_standardize", rows.standardize, {"is_forward": True}),
    ("_standardize_backward", rows.standardize, {"is_forward": False}),
]
# For floats.
_TEMPLATES: list[_Row] = [
    ("matmul | mm | bmm | mv | dot | _project", products.matmul, {}),
    ("linear", products.linear, {}),
    ("_outer_sum", products.outer_sum, {}),
    ("_cross_entropy", rows.cross_entropy, {"is_forward": True}),
    ("_cross_entropy_backward", rows.cross_entropy, {"is_forward": False}),
    ("cumsum", rows.running_sum, {"reverse": False}),
    ("_reverse_cumsum", rows.running_sum, {"reverse": True}),
    ("argmax", rows.position, {"beats": ">"}),
    ("argmin", rows.position, {"beats": "<"}),
    ("_arg_extreme(_, _, True, False)", rows.position, {"beats": ">"}),
    ("_arg_extreme(_, _, False, False)", rows.position, {"beats": "<"}),
    ("prod", matrices.columns, {"job": "product"}),
    ("_cofactors", matrices.columns, {"job": "product_of_others"}),
    ("cumprod", matrices.columns, {"job": "running_product"}),
    ("_cumprod_backward", matrices.columns, {"job": "running_product_backward"}),
    ("_convolve", matrices.convolve, {}),
    ("_insertion_points", matrices.insertion_points, {}),
    ("_finite", matrices.finite, {}),
    ("_attention", attention.attention, {"is_forward": True}),
    ("_attention_backward", attention.attention, {"is_forward": False}),
    ("_lstm | _gru", recurrent.through_time, {"is_forward": True}),
    ("_lstm_backward | _gru_backward", recurrent.through_time, {"is_forward": False}),
    ("_convolution", windows.convolution, {"makes": "OUTPUT"}),
    ("_convolution_transposed", windows.convolution, {"makes": "IMAGE"}),
    ("_convolution_weight", windows.convolution, {"makes": "WEIGHT"}),
    ("_max_pool", windows.max_pool, {"is_forward": True}),
    ("_spread_chosen", windows.max_pool, {"is_forward": False}),
    ("_avg_pool", windows.avg_pool, {"transposed": False}),
    ("_avg_pool_backward", windows.avg_pool, {"transposed": True}),
]
# For square matrices of floats: the job of c/algebra.h, its options, and any choice of operands.
_SQUARES: list[tuple[str, str, Sequence[str | bool], Sequence[str]]] = [
    ("_solve", "solve", (), ()),
    ("linalg_inv", "invert", [True], ()),
    ("_inverse_or_nan", "invert", [False], ()),
    ("_solve_triangular", "solve_triangular", ["upper", "unit"], ()),
    ("linalg_lu_factor(_, True)", "lu_factor", (), ()),
    ("_solve_factored", "solve_factored", ["adjoint"], ["other", "packed", "pivots"]),
    ("linalg_det", "determinant", (), ()),
    ("linalg_slogdet", "signed_logarithm", (), ()),
    ("_cofactor_matrix", "cofactor_matrix", (), ()),
    ("linalg_cholesky_ex", "cholesky", ["upper", "check_errors"], ()),
    ("_cholesky_solve", "cholesky_solve", (), ()),
    ("_mirrored_lower", "mirrored", (), ()),
    ("_lower_factor", "only_lower", (), ()),
    ("_nonzero_diagonal", "nonzero_diagonal", (), ()),
]
_TEMPLATES += [
    (pattern, matrices.square, {"job": job, "options": options, "operands": operands})
    for pattern, job, options, operands in _SQUARES
]


def lower(builder: Builder, call: ir.Call) -> bool:
    return bool(_RULES.apply(call, builder))


def suits(call: ir.Call) -> bool:
    """Whether there is a routine that is to be preferred to the call's composite."""
    if copies.RULES.covers(call) or lookups.RULES.covers(call):
        return True
    return _RULES.covers(call) and (not _BY_ROWS.fits(call) or rows.has_long_rows(call))


def _can_be_held(call: ir.Call) -> bool:
    return all(map(fits, (*call.operands, *call.outputs)))


def _is_on_floats(call: ir.Call) -> bool:
    """Only results that are kept for a backward kernel may be empty."""
    first = call.operands[0]
    if first.dtype not in (np.float32, np.float64) or not call.outputs[0].size:
        return False
    for name, argument in zip(call.operator.names, call.arguments, strict=True):
        if isinstance(argument, ir.Value) and name != "kept" and not argument.size:
            return False
    kinds = (first.dtype, *map(np.dtype, (np.int64, np.int32, np.uint8, bool)))
    return all(value.dtype in kinds for value in (*call.operands, *call.outputs))


def _declare(
    applies: Callable[[ir.Call], bool], pattern: str, routine: _Routine, options: dict[str, object]
) -> None:
    _RULES.on(pattern)(lambda call, builder: applies(call) and routine(builder, call, **options))


_RULES = ir.Rules[bool]()
_BY_ROWS = ir.Pattern(" | ".join(pattern for pattern, _, _ in _ROWS))
for _row in _INTEGERS:
    _declare(_can_be_held, *_row)
for _row in _ROWS + _TEMPLATES:
    _declare(_is_on_floats, *_row)
